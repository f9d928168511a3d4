"""A model with values for its parameters, applied to data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.compiler.bound_model import BoundModel
from latentia.compiler.driver import bind_model
from latentia.compiler.model_registry import Model, find_built_in
from latentia.errors import InputError
from latentia.fitting.engine_selection import choose_engine
from latentia.fitting.inputs import validate_params
from latentia.inference.degeneracy import explain_zero_probability
from latentia.inference.problem import Engine, Params, Problem
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.threads import serial_blas

BySite = Mapping[str, NDArray[Any]]
MAX_AVERAGED_DRAWS = 200  # each costs an E-step
_ENGINE_METHODS = {  # the method that each query needs, which some engines lack
    "scores": "compute_scores",
    "posterior": "compute_posterior",
    "filter": "compute_filtered",
    "decode": "decode",
    "best": "find_best_states",
    "sample_states": "sample_states",
}


class BestStates(NamedTuple):
    states: BySite
    log_probabilities: Array  # of the states jointly with the data, for each row or sequence


class _PreparedQuery(NamedTuple):
    problem: Problem
    engine: Any
    params: Params


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor:
    """Each method takes the model's arguments, or none to mean the data that were fitted.

    A built-in remembers its settings, such as K, so new data alone suffice. Under "vb" the states are those of q(z).
    Given samples, their probabilities are averaged over draws. Everything else uses `params`, the posterior means.
    """

    fitted: ClassVar[bool] = False  # whether a shape mismatch is an error in the data, not in `params`
    model: Model
    params: Params
    method: str = "em"
    hyperparameters: Params = field(default_factory=dict)  # of q(θ), under "vb"
    samples: Params = field(default_factory=dict)  # of a sampler: each is chains × draws × the parameter's shape
    settings: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "fast"  # the engine's name, a colon, and why it was chosen
    columns: tuple[str, ...] = ()  # of the data frame that was fitted
    bound: BoundModel | None = field(default=None, repr=False)
    variational: BoundModel | None = field(default=None, repr=False)  # the same data, for the hyperparameters
    labels: Integers | None = field(default=None, repr=False)  # of the data that were fitted

    def bind_data(self, *args: Any, **kwargs: Any) -> Predictor:
        """Return the same parameters bound to other data, so that several queries bind them only once."""
        variational = self._bind_arguments(args, kwargs, True) if self.hyperparameters else None
        return replace(self, bound=self._bind_arguments(args, kwargs), variational=variational, labels=None)

    def score(self, *args: Any, **kwargs: Any) -> float:
        """Return the log-likelihood of all the data. Each row counts once, whatever weight it was fitted with."""
        return float(self.scores(*args, **kwargs).sum())

    def scores(self, *args: Any, **kwargs: Any) -> Array:
        """Return the log-likelihood of each row, or of each sequence."""
        _, engine, params = self._prepare_query(args, kwargs, "scores")
        return engine.compute_scores(params)

    def posterior(self, *args: Any, **kwargs: Any) -> BySite:
        """Return the probability of each latent's values, on the last axis, given all the data."""
        problem, engine, params = self._prepare_query(args, kwargs, "posterior")
        return compute_marginals(problem, self._compute_posterior_average(engine.compute_posterior, params))

    def filter(self, *args: Any, **kwargs: Any) -> BySite:
        """Return the probability of each latent's values, on the last axis, given the sequence up to that step."""
        problem, engine, params = self._prepare_query(args, kwargs, "filter")
        return compute_marginals(problem, self._compute_posterior_average(engine.compute_filtered, params))

    def decode(self, *args: Any, **kwargs: Any) -> BySite:
        """Return the jointly most probable states: for a chain, the Viterbi path."""
        problem, engine, params = self._prepare_query(args, kwargs, "decode")
        if self.samples and problem.chain is None and problem.structure != "unknown":
            return _split_joint_states(
                problem, self._compute_posterior_average(engine.compute_posterior, params).argmax(1)
            )
        return _split_joint_states(problem, engine.decode(params))

    def best(self, *args: Any, **kwargs: Any) -> BestStates:
        """Return the states of `decode`, and their log-probability jointly with the data, for each row or sequence."""
        problem, engine, params = self._prepare_query(args, kwargs, "best")
        states, scores = engine.find_best_states(params)
        return BestStates(_split_joint_states(problem, states), scores)

    def sample_states(self, *args: Any, seed: int | None = None, **kwargs: Any) -> BySite:
        """Draw states from their joint posterior: for a chain, a whole path."""
        problem, engine, params = self._prepare_query(args, kwargs, "sample_states")
        return _split_joint_states(problem, engine.sample_states(params, np.random.default_rng(seed)))

    def sample(self, *args: Any, seed: int | None = None, **kwargs: Any) -> BySite:
        """Draw new data and their states, in the shape of the data given, whose values are ignored."""
        if built_in := find_built_in(self.model):
            built_in.require_generative(self.params)
        bound = self._bind_arguments(args, kwargs)
        seed = int(np.random.default_rng(seed).integers(2**31))
        return bound.simulate(validate_params(bound.problem, self.params, self.fitted), seed)

    def _prepare_query(self, args: tuple, kwargs: Mapping[str, Any], query: str) -> _PreparedQuery:
        is_variational = bool(self.hyperparameters) and query != "scores"
        bound = self._bind_arguments(args, kwargs, is_variational)
        values = self.hyperparameters if is_variational else self.params
        problem = bound.problem if args or kwargs else replace(bound.problem, labels=self.labels)
        if missing_names := problem.parameters.keys() - values.keys():
            raise InputError(f"params has no values for {', '.join(sorted(missing_names))}")
        use_pyro = self.engine.startswith("pyro") and query in ("scores", "posterior", "decode")
        engine = choose_engine(bound, "pyro" if use_pyro else "auto", self.method).build(problem)
        if not hasattr(engine, _ENGINE_METHODS[query]):
            raise InputError(f"{query} is not available for this model")
        with serial_blas:  # else a BLAS thread keeps spinning during the E-step
            params = validate_params(problem, values, self.fitted)
        if query != "scores":
            _require_possible(problem, engine, params)
        return _PreparedQuery(problem, engine, params)

    def _compute_posterior_average(self, compute_probabilities: Callable[[Params], Array], params: Params) -> Array:
        if not self.samples:
            return compute_probabilities(params)
        shape = next(iter(self.samples.values())).shape[:2]
        indices = list(np.ndindex(shape))[:: max(1, shape[0] * shape[1] // MAX_AVERAGED_DRAWS)]
        draws = (
            {**params, **{name: np.array(samples[index]) for name, samples in self.samples.items()}}
            for index in indices
        )
        return reduce(iadd, map(compute_probabilities, draws)) / len(indices)

    def _bind_arguments(self, args: tuple, kwargs: Mapping[str, Any], is_variational: bool = False) -> BoundModel:
        if not args and not kwargs:
            if (bound := self.variational if is_variational else self.bound) is None:
                raise InputError(
                    "a fit that was saved, or made from shards or batches, does not hold its data: pass the data"
                )
            return bound
        method = "vb" if is_variational else get_derivation_method(self.model, self.method)
        args = tuple(map(self._reorder_columns, args))
        kwargs = {name: self._reorder_columns(value) for name, value in kwargs.items()}
        if built_in := find_built_in(self.model):
            return bind_model(built_in.name, (), {**self.settings, **built_in.bind_arguments(args, kwargs)}, method)
        return bind_model(self.model, args, kwargs, method)

    def _reorder_columns(self, data: Any) -> Any:
        """Return `data` with its columns in the fitted order, if it is a data frame."""
        if not self.columns or not hasattr(data, "columns"):
            return data
        labels = {str(name): name for name in data.columns}
        if missing_names := [name for name in self.columns if name not in labels]:
            if not find_built_in(self.model):  # a program may take several frames
                return data
            raise InputError(f"the data frame lacks the fitted columns {', '.join(missing_names)}")
        return data[[labels[name] for name in self.columns]]


def get_derivation_method(model: Model, method: str) -> str:
    """Return the derivation that has point values of the parameters. A built-in's depend on whether it has a prior."""
    return "em" if method in ("em", "hard") or (method == "vb" and not find_built_in(model)) else "map"


def _require_possible(problem: Problem, engine: Engine, params: Params) -> None:
    """Raise `InputError` if some data have probability 0, since their posterior is undefined."""
    zeros = np.zeros(1)
    parts = (part for factor in problem.factors if factor.degree < 2 for part in factor.expand(params, zeros)[:2])
    if problem.labels is not None or any(np.isneginf(part).any() for part in parts):
        indices = np.flatnonzero(np.isneginf(engine.compute_scores(params)))
        if len(indices):
            unit = "row" if problem.chain is None else "sequence"
            raise InputError(f"{unit} {indices[0]} has probability 0: {explain_zero_probability(problem, params)}")


def compute_marginals(problem: Problem, joint: Array) -> BySite:
    """Return each latent's marginal from the N × K `joint` probabilities, in the shape of its site."""
    if len(problem.latents) == 1:
        return problem.by_site(dict.fromkeys(problem.latents, joint))
    table, axes = joint.reshape(problem.row_count, *problem.latents.values()), range(1, len(problem.latents) + 1)
    others = (tuple(other for other in axes if other != axis) for axis in axes)
    return problem.by_site(
        {name: table.sum(summed_axes) for name, summed_axes in zip(problem.latents, others, strict=True)}
    )


def _split_joint_states(problem: Problem, joint: Integers) -> BySite:
    parts = [joint] if len(problem.latents) == 1 else np.unravel_index(joint, tuple(problem.latents.values()))
    return problem.by_site(dict(zip(problem.latents, parts, strict=True)))
