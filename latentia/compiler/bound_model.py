"""A model bound to its arguments: what the compiler hands to inference."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from latentia.errors import InputError
from latentia.inference.problem import Engine, Params, Problem


@dataclass(frozen=True)
class ContinuousLatents:
    """The continuous sample sites that are latent variables, and so must never be maximised over."""

    reasons: Mapping[str, str] = field(default_factory=dict)  # by site name: why it is not a parameter
    point_parameters: frozenset[str] = frozenset()  # the program's `pyro.param` names
    is_lifted: bool = True

    def require_integration(self, method: str, fixed: Collection[str] = ()) -> None:
        """Raise `InputError` unless `method` integrates out every such site that is not in `fixed`."""
        # A sampler holds each `pyro.param` at the joint mode, which maximises over the latents too.
        is_fully_bayesian = self.point_parameters <= set(fixed)
        integrates = {"vb": self.is_lifted, "gibbs": self.is_lifted and is_fully_bayesian, "nuts": is_fully_bayesian}
        for name, reason in self.reasons.items():
            if name not in fixed and not integrates.get(method):
                raise InputError(
                    f"site {name!r} is a continuous latent variable, since {reason}, and method={method!r} cannot "
                    "integrate it out. Use method='vb' if the model is conjugate and has a discrete latent, or give "
                    "every parameter a prior and use method='nuts'. If the site is meant as a parameter, declare it "
                    "with pyro.param, or sample it outside any plate from a fixed prior, with .to_event()."
                )


@dataclass(frozen=True)
class BoundModel:
    problem: Problem
    reference: Callable[[Problem], Engine]  # builds the engine that runs the E-step by Pyro's enumeration
    simulate: Callable[[Params, int], Mapping[str, Any]]  # samples every site, given the parameters and a seed
    unliftable_reason: str = ""  # empty if the program has a compiled plan
    continuous_latents: ContinuousLatents = field(default_factory=ContinuousLatents)
