"""The result of `latentia.fit`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from latentia.compiler.model_registry import BUILT_INS, Model, find_built_in
from latentia.errors import InputError
from latentia.fitting.prediction import Predictor
from latentia.formats import saved
from latentia.inference.bayesian.conjugate import draw_parameters
from latentia.inference.bayesian.mcmc import MAX_SAMPLE_SIZE
from latentia.inference.curvature.information import compute_standard_errors
from latentia.inference.outliers import Fence
from latentia.inference.problem import Params
from latentia.inference.safeguards import GuardedEM
from latentia.inference.stepwise import StepwiseState
from latentia.reports.fits import describe_fit
from latentia.runtime.array_types import Array

OBJECTIVES = {
    "em": "log-likelihood",
    "hard": "log-likelihood with the likeliest states",
    "map": "log-likelihood + log-prior",
    "vb": "evidence lower bound",
    "gibbs": "log-joint of each draw, up to a constant",
    "nuts": "log-likelihood + log-prior of each draw",
}
_COUNT_FIELDS = "e_steps", "rows", "n_parameters", "collapsed"
_HEADER_FIELDS = "settings", "engine", "method", "log_likelihood", "converged", *_COUNT_FIELDS, "diagnostics"
_ARRAY_FIELDS = "params", "hyperparameters", "samples"
_VARIATIONAL_DRAW_COUNT = 4000  # draws that represent a variational posterior


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fit(Predictor):
    fitted: ClassVar[bool] = True
    history: Array  # the objective at the start and after every step; of a sampler, at every draw of each chain
    log_likelihood: float  # of all the data, at `params`
    converged: bool
    e_steps: int  # over all the starts
    rows: float  # or their total weight
    n_parameters: int
    collapsed: int  # directions in which only an automatic ridge keeps a variance above 0
    diagnostics: Mapping[str, Any] = field(default_factory=dict)  # a sampler's, or the gross outliers
    table: Mapping[str, Any] = field(default_factory=dict)  # how the command line read its table
    fences: tuple[Fence, ...] = ()  # outside which rows were treated as missing; not saved
    em: GuardedEM | None = None  # on the data that were fitted
    stepwise_state: StepwiseState | None = None  # from which `partial_fit` continues

    @property
    def objective(self) -> str:
        """The name of the quantity that the method maximises, and that `history` records."""
        return OBJECTIVES[self.method]

    @property
    def omitted_rows(self) -> list[int]:
        """The indices of the gross outliers that were treated as missing."""
        return self.diagnostics["outlier_rows"] if self.diagnostics.get("outliers_omitted") else []

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def bic(self) -> float:
        """−2 log-likelihood + parameters × log rows. Lower is better."""
        return float(self.n_parameters * np.log(self.rows) - 2 * self.log_likelihood)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    def drop_data(self) -> Fit:
        """Return a copy that holds no reference to the fitted data."""
        return replace(self, bound=None, variational=None, labels=None, em=None)

    def standard_errors(self) -> Params:
        """Return the standard error of each entry of `params`: from the Hessian, or the posterior standard deviation.

        It is 0 for a fixed entry, and NaN for one that is on a boundary or is not identified.
        """
        if self.samples or self.hyperparameters:
            draws = self.get_draws()
            return {name: draws[name].std((0, 1)) if name in draws else 0 * x for name, x in self.params.items()}
        if self.em is None:
            raise InputError("a saved fit does not hold its data: fit again with init= to get standard errors")
        if self.method == "hard" or self.em.ridge:
            raise InputError("standard errors need a maximum of the likelihood, which hard EM or a ridge does not find")
        if not self.converged:
            raise InputError("standard errors need a maximum, and this fit has not converged. Raise max_iter.")
        return compute_standard_errors(self.em, self.params)

    def to_arviz(self) -> Any:
        """Return the draws as an `xarray.DataTree` in ArviZ's layout."""
        draws = self.get_draws()
        try:
            import arviz
        except ImportError as error:
            raise InputError("to_arviz needs ArviZ: pip install 'latentia[arviz]'") from error
        groups = {"posterior": dict(draws)}
        if self.samples:
            groups["sample_stats"] = {"lp": self.history.reshape(self.diagnostics["chains"], -1)}
        return arviz.from_dict(groups)

    def get_draws(self) -> Params:
        """Return a sampler's draws, or 4000 from q(θ). Each is chains × draws × the parameter's shape."""
        if self.samples:
            return self.samples
        if not self.hyperparameters:
            raise InputError(f"method {self.method!r} has no posterior to draw from: fit by vb, gibbs or nuts")
        m_step: Any = self._bind_arguments((), {}, is_variational=True).problem.m_step
        values, rng = m_step.plan.build_scope(m_step.constants, self.hyperparameters), np.random.default_rng(0)
        count = min(_VARIATIONAL_DRAW_COUNT, 1 + MAX_SAMPLE_SIZE // sum(map(np.size, self.params.values())))
        draws = [draw_parameters(m_step, values, rng) for _ in range(count)]
        return {name: np.array([[draw[name] for draw in draws]]) for name in draws[0]}

    def to_dict(self, errors: bool = False) -> dict[str, Any]:
        """Return the fit in JSON's types, with standard errors if `errors` or if it has samples. NaN becomes None."""
        standard_errors = self.standard_errors() if errors or self.samples else {}
        name = self.model if isinstance(self.model, str) else getattr(self.model, "__name__", "a program")
        return {
            "model": name,
            **{key: getattr(self, key) for key in (*_HEADER_FIELDS, "objective", "n_iter", "bic")},
            "objective_value": None if self.samples else float(self.history[-1]),
            "columns": list(self.columns),
            "params": {name: value.tolist() for name, value in self.params.items()},
            "hyperparameters": {name: value.tolist() for name, value in self.hyperparameters.items()},
            "standard_errors": {
                name: np.where(np.isnan(x), np.array(None), x).tolist() for name, x in standard_errors.items()
            },
        }

    def __repr__(self) -> str:
        return describe_fit(self.to_dict())

    def save(self, path: str | Path) -> None:
        """Write the fit, without its data, for `latentia.load`."""
        header = {key: value for key, value in self.to_dict().items() if key in (*_HEADER_FIELDS, "model", "columns")}
        built_in = find_built_in(self.model)
        header |= {"built_in": built_in and built_in.name, "history": self.history.tolist(), "table": self.table}
        arrays = {f"{group}/{name}": value for group in _ARRAY_FIELDS for name, value in getattr(self, group).items()}
        saved.write_archive(path, "fit", header, arrays)

    @staticmethod
    def read_file(path: str | Path, model: Model | None) -> Fit:
        """Read the file that `save` wrote. `model` is required unless it is a built-in."""
        with saved.open_archive(path, "fit") as (header, arrays):
            if model is None and header["built_in"] not in BUILT_INS:
                raise InputError(
                    f"{path} is a fit of your own program {header['model']!r}. A saved fit never runs code, so name "
                    "the program again: load(path, model), or --model file.py:function"
                )
            groups: dict[str, Any] = {group: {} for group in _ARRAY_FIELDS}
            for key, value in arrays.items():
                group, name = key.split("/", 1)
                groups[group][name] = value
            return Fit(
                model=model or header["built_in"],
                **groups,
                history=np.array(header["history"], float),
                columns=tuple(header["columns"]),
                table=dict(header["table"]),
                **{key: header[key] for key in _HEADER_FIELDS},
            )
