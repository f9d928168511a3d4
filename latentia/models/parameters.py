"""A parameter is a `pyro.param`. Given a prior, it is a `pyro.sample` from the conjugate family instead."""

from collections.abc import Mapping

import pyro
import pyro.distributions as dist
from pyro.distributions import constraints
from torch import Tensor

type Prior = Mapping[str, Tensor] | None  # hyperparameters, by name


def declare_simplex(name: str, initial: Tensor, prior: Prior) -> Tensor:
    """Declare a table that sums to one on its last axis. Its Dirichlet prior is symmetric by default."""
    if prior is None:
        return pyro.param(name, initial, constraint=constraints.simplex)
    key = f"{name}_concentration" if f"{name}_concentration" in prior else "concentration"
    return pyro.sample(name, dist.Dirichlet(prior[key].expand(initial.shape)).to_event(initial.dim() - 1))


def declare_probability(name: str, initial: Tensor, prior: Prior) -> Tensor:
    """Declare independent probabilities, with a symmetric beta prior."""
    if prior is None:
        return pyro.param(name, initial, constraint=constraints.unit_interval)
    concentration = prior["concentration"]
    return pyro.sample(name, dist.Beta(concentration, concentration).expand(initial.shape).to_event())


def declare_positive(name: str, initial: Tensor, prior: Prior) -> Tensor:
    """Declare rates or precisions, with a gamma prior."""
    if prior is None:
        return pyro.param(name, initial, constraint=constraints.positive)
    shape, rate = prior["shape"], prior["rate"]
    return pyro.sample(name, dist.Gamma(shape, rate).expand(initial.shape).to_event())
