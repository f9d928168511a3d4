"""`latentia.fit`, `latentia.partial_fit` and `latentia.load`."""

import secrets
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latentia.compiler.model_loading import resolve_model
from latentia.compiler.model_registry import Model
from latentia.errors import InputError
from latentia.fitting.methods import METHODS
from latentia.fitting.options import FitInputs, FitOptions
from latentia.fitting.pipeline import run_fit
from latentia.fitting.result import Fit
from latentia.fitting.streaming import update_fit
from latentia.inference.bayesian.mcmc import SamplingSchedule
from latentia.inference.convergence import MAX_ITER, TOL
from latentia.inference.outliers import Fence
from latentia.inference.problem import Problem


def fit(
    model: Model,
    *args: Any,
    method: str = "em",
    engine: str = "auto",
    init: Mapping[str, ArrayLike] | Fit | None = None,
    fixed: Mapping[str, ArrayLike] | Collection[str] = (),
    weights: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    n_init: int | None = None,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    accelerate: bool = True,
    ridge: float = 0.0,
    chains: int = SamplingSchedule.chains,
    draws: int = SamplingSchedule.draws,
    warmup: int = SamplingSchedule.warmup,
    seed: int | None = 0,
    progress: bool = False,
    client: Any = None,
    checkpoint: str | Path | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: Callable[[Problem], Problem] | None = None,
    fences: Sequence[Fence] | None = None,
) -> Fit:
    """Fit `model(*args, **kwargs)`, a Pyro program or a built-in's name, by the algorithm derived for it.

    method      "em"; "hard", as in k-means and Viterbi training; or, with priors, "map", "vb", "gibbs" or "nuts"
    engine      "auto", or "pyro" for the reference E-step by Pyro's enumeration
    init        initial values for some or all parameters, or an earlier fit; they replace the program's own
    fixed       the parameters that are not updated: their names, or a mapping to their values
    weights     one weight for each row, or for each sequence
    labels      each row's state where it is known, else −1 or NaN
    n_init      the number of starts; by default one if initial values are given, else up to 12
    max_iter    the most EM steps from one start
    tol         stop when the estimated remaining gain in the objective, per row, is below this
    accelerate  whether to use Anderson acceleration
    ridge       added to every variance at each M-step
    chains      the number of a sampler's chains, each keeping `draws` after discarding `warmup`
    seed        the same seed gives the same fit; None draws one
    progress    whether to show a progress bar on standard error
    client      a `dask.distributed.Client`, among whose workers the rows are partitioned
    checkpoint  a file that records the progress; the same call resumes from it
    transform   applied to the model once it is bound to the data; the estimators add their priors by it
    fences      another fit's `fences`, to omit exactly the outliers that it omitted, or () to fit every row

    >>> f = fit("gmm", [1.0, 2.0, 3.0, 11.0, 12.0, 13.0], 2)
    >>> sorted(f.params["means"].round(6).tolist())
    [2.0, 12.0]
    """
    if not (isinstance(model, str) or callable(model)):
        raise InputError(f"the first argument is the model: a Pyro program or a built-in's name, not {type(model)}")
    if not isinstance(init, Mapping | Fit | None):
        raise InputError(f"init must map parameters' names to their values, or be an earlier fit, not {type(init)}")
    if seed is None and checkpoint is not None:
        raise InputError("a checkpoint needs a seed, so that the same starts can be generated again")
    options = FitOptions(
        method=method,
        engine=engine,
        init=init or {},
        fixed=frozenset([fixed] if isinstance(fixed, str) else fixed or ()),
        fixed_values=fixed if isinstance(fixed, Mapping) else {},
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        accelerate=accelerate,
        ridge=ridge,
        schedule=SamplingSchedule(chains, draws, warmup),
        seed=secrets.randbits(31) if seed is None else seed,
        fences=fences,
        progress=progress,
        client=client,
        checkpoint=checkpoint,
    )
    _validate_options(options)
    outcome = run_fit(FitInputs(resolve_model(model), args, dict(kwargs or {}), weights, labels, transform), options)
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=2)
    return outcome.fit


def partial_fit(
    earlier: Fit,
    *args: Any,
    weights: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    transform: Callable[[Problem], Problem] | None = None,
    **kwargs: Any,
) -> Fit:
    """Return the fit after one more batch of data, by stepwise EM. `earlier` is not modified.

    The likelihood of all the data is unknown, so `log_likelihood` is NaN. `history` has, for each batch after the
    first, its log-likelihood per row before the update.

    >>> f = fit("gmm", [1.0, 2.0, 3.0, 11.0, 12.0, 13.0], 2)
    >>> partial_fit(f, [2.0, 3.0, 4.0, 12.0, 13.0, 14.0]).params["means"].min().round(2).item()
    2.66
    """
    if earlier.stepwise_state is None:
        raise InputError("partial_fit continues a fit by em or hard EM, and not a saved one: fit a batch first")
    if not args and not kwargs:
        raise InputError("partial_fit needs a batch of data")
    return update_fit(earlier, FitInputs(earlier.model, args, kwargs, weights, labels, transform))


def load(path: str | Path, model: Model | None = None) -> Fit:
    """Read a saved fit. A fit of your own program needs that `model` again, since loading never executes code."""
    return Fit.read_file(path, None if model is None else resolve_model(model))


def _validate_options(options: FitOptions) -> None:
    method, schedule = options.method, options.schedule
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    n_init = 1 if options.n_init is None else options.n_init
    for name, count in {"n_init": n_init, "max_iter": options.max_iter, "seed": options.seed, **vars(schedule)}.items():
        minimum = {"n_init": 1, "chains": 1, "draws": 4}.get(name, 0)
        if not (isinstance(count, Integral) and int(count) >= minimum):
            raise InputError(f"{name} must be an integer of at least {minimum}, not {count!r}")
    for name, value in ("tol", options.tol), ("ridge", options.ridge):
        if not (isinstance(value, Real) and 0 <= value < np.inf):
            raise InputError(f"{name} must be a finite number that is not negative, not {value!r}")
    if not options.is_sampling and schedule != SamplingSchedule():
        raise InputError(f"chains, draws and warmup are for gibbs and nuts, not {method}")
    if options.fences and method != "em":
        raise InputError(f"fences are for em, not {method}")
    if options.is_sampling and options.ridge:
        raise InputError(f"ridge does not apply to {method}: the prior keeps each variance above 0")
    if options.is_sampling and (options.client is not None or options.checkpoint is not None):
        raise InputError(f"method {method!r} cannot use a cluster or a checkpoint")
