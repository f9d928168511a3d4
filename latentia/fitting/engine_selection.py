"""Which engine runs a problem's E-step."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from latentia.compiler.bound_model import BoundModel
from latentia.errors import InputError
from latentia.inference.engines import fast
from latentia.inference.engines.dense import DenseEngine
from latentia.inference.problem import Engine, Problem


class EngineChoice(NamedTuple):
    build: Callable[[Problem], Engine]
    name: Literal["fast", "pyro"]
    reason: str

    @property
    def description(self) -> str:
        """The value of `Fit.engine`."""
        return f"{self.name}: {self.reason}"


def choose_engine(bound: BoundModel, engine_name: str, method: str = "em") -> EngineChoice:
    """Return the fastest engine for `bound` if `engine_name` is "auto", or Pyro's enumeration if it is "pyro"."""
    if engine_name not in ("auto", "pyro"):
        raise InputError(f"engine must be auto or pyro, not {engine_name!r}")
    if method in ("vb", "gibbs") and engine_name == "pyro":
        raise InputError(f"method {method!r} does not run on Pyro's enumeration; nuts does")
    if bound.unliftable_reason:
        algorithm = "gradients" if method == "nuts" else "generalised EM"
        return EngineChoice(
            bound.reference, "pyro", f"{algorithm} by Pyro's enumeration, because {bound.unliftable_reason}"
        )
    if engine_name == "pyro":
        return EngineChoice(bound.reference, "pyro", "enumeration, as asked")
    if fast.get_unsupported_reason(bound.problem):
        reason = "the dense E-step, as the latents pick the data or the data the transitions"
        return EngineChoice(DenseEngine, "fast", reason)
    return EngineChoice(fast.build_engine, "fast", f"the compiled E-step for the structure {bound.problem.structure!r}")
