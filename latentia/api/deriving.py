"""`latentia.derive`."""

from collections.abc import Mapping
from typing import Any

from latentia.compiler.model_loading import fill_example_arguments
from latentia.compiler.model_registry import Model
from latentia.compiler.program_derivation import derive_model
from latentia.derivations.em import derive_e_step
from latentia.derivations.methods import METHODS
from latentia.derivations.steps import verify_steps
from latentia.errors import InputError
from latentia.reports.derivation_result import Derivation


def derive(model: Model, *args: Any, method: str = "em", kwargs: Mapping[str, Any] | None = None) -> Derivation:
    """Derive `method` for `model(*args, **kwargs)` with symbolic sizes, and verify every step.

    The data serve only to trace the program. A built-in needs none, and takes its options from `kwargs`.

    >>> derive("mixture", kwargs={"family": "poisson"}).updates["rates"]
    S_{k}/N_{k}
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    name, model, kwargs = fill_example_arguments(model, args, kwargs or {})
    algorithm = derive_model(model, args, kwargs, method)
    return Derivation(name, verify_steps([*derive_e_step(algorithm.program), *algorithm.steps]), algorithm)
