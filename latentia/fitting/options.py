"""The arguments of `latentia.fit`, as records. Its docstring describes each field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentia.compiler.model_registry import Model
from latentia.fitting.result import Fit
from latentia.inference.bayesian.mcmc import SamplingSchedule
from latentia.inference.outliers import Fence
from latentia.inference.problem import Problem


@dataclass(frozen=True)
class FitInputs:
    """What to fit: `model(*args, **kwargs)`, with the rows' weights and labels."""

    model: Model
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    weights: Any = None
    labels: Any = None
    transform: Callable[[Problem], Problem] | None = None


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """How to fit it."""

    method: str
    engine: str
    init: Mapping[str, Any] | Fit
    fixed: frozenset[str]
    fixed_values: Mapping[str, Any]  # for those of `fixed` that were given with a value
    n_init: int | None
    max_iter: int
    tol: float
    accelerate: bool
    ridge: float
    schedule: SamplingSchedule
    seed: int
    fences: Sequence[Fence] | None
    progress: bool
    client: Any
    checkpoint: str | Path | None

    @property
    def is_sampling(self) -> bool:
        return self.method in ("gibbs", "nuts")

    @property
    def is_maximum_likelihood(self) -> bool:
        """Whether the method is EM or hard EM, to which a built-in adds no prior."""
        return self.method in ("em", "hard")
