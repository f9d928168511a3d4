"""The emission distributions p(x | z) that mixtures and HMMs share."""

from collections.abc import Callable, Mapping
from math import prod

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from latentia.models.parameters import Prior, declare_positive, declare_probability, declare_simplex

# Maps the states (one tensor for each latent) and the number of trials to the distribution of one row.
type Emission = Callable[[tuple[Tensor, ...], Tensor | None], dist.Distribution]


def declare_emission(
    x: Tensor, states: tuple[int, ...], family: str, covariance: str, V: int | None, prior: Prior
) -> Emission:
    """Declare the parameters of `family`, with leading axes `states`: (K,) or (K, M). `x` has shape (N,) or (N, D)."""
    columns = x.shape[1:]
    if family == "gaussian" and prior is not None:
        return declare_conjugate_gaussian(x, states, covariance, prior)
    if family == "gaussian":
        return declare_gaussian(x, states, covariance)
    if family == "poisson":
        rates = declare_positive("rates", compute_initial_quantiles(x, states) + 0.5, prior)
        return lambda z, _: dist.Poisson(rates[z]).to_event(len(columns))
    if family == "categorical":
        shape = (*states, *columns, V or int(x.nan_to_num().max()) + 1)
        table = declare_simplex("probs", torch.rand(shape).softmax(-1), prior)
        return lambda z, _: dist.Categorical(table[z]).to_event(len(columns))
    if family == "multinomial":  # the density reads each row's own total; `total_count` is only for sampling
        table = declare_simplex("probs", torch.rand(states + columns).softmax(-1), prior)
        total_count = int(x.detach().numpy().sum(-1).max())
        return lambda z, _: dist.Multinomial(total_count, table[z], validate_args=False)
    probs = declare_probability("probs", 0.25 + torch.rand(states + columns) / 2, prior)
    if family == "bernoulli":
        return lambda z, _: dist.Bernoulli(probs[z]).to_event(len(columns))
    if family == "binomial":
        return lambda z, trials: dist.Binomial(trials, probs[z]).to_event(len(columns))
    raise ValueError(f"unknown family {family!r}")


def declare_gaussian(x: Tensor, states: tuple[int, ...], covariance: str) -> Emission:
    """Declare `means` and `covariances`, which are initialised from the quantiles and the variance of `x`."""
    variance = (x - x.nanmean(0)).square().nanmean(0)
    variance = torch.where(variance > 0, variance, 1.0)
    means = pyro.param("means", lambda: compute_initial_quantiles(x, states))

    def declare_covariances(
        initial: Tensor, constraint: constraints.Constraint
    ) -> Callable[[tuple[Tensor, ...]], Tensor]:
        if covariance == "tied":
            shared = pyro.param("covariances", initial, constraint=constraint)
            return lambda _: shared
        axes = states[:1] if covariance == "state_tied" else states
        by_state = pyro.param(
            "covariances", lambda: initial.expand(axes + initial.shape).clone(), constraint=constraint
        )
        return lambda z: by_state[z[: len(axes)]]

    if x.dim() == 1 or covariance == "diagonal":
        v = declare_covariances(variance, constraints.positive)
        return lambda z, _: dist.Normal(means[z], v(z).sqrt()).to_event(x.dim() - 1)
    if covariance == "spherical":
        v = declare_covariances(variance.mean(), constraints.positive)
        return lambda z, _: dist.Normal(means[z], v(z).sqrt().unsqueeze(-1)).to_event(1)
    if covariance in ("full", "tied", "state_tied"):
        sigma = declare_covariances(variance.diag(), constraints.positive_definite)
        return lambda z, _: dist.MultivariateNormal(means[z], sigma(z))
    raise ValueError(f"unknown covariance {covariance!r}")


def declare_conjugate_gaussian(
    x: Tensor, states: tuple[int, ...], covariance: str, prior: Mapping[str, Tensor]
) -> Emission:
    """Sample from a normal-Wishart or normal-gamma prior: Λ first, then μ ~ N(`centre`, (`count` Λ)⁻¹).

    `count` is a pseudo-count: the prior on a mean is worth that many rows at `centre`.
    """
    centre, count = prior["centre"], prior["count"]
    axes = () if covariance == "tied" else states  # that index the precisions
    # `build_plan_inputs` supplies the local `counts` by that name.
    if x.dim() == 2 and covariance in ("full", "tied"):
        df, scale = prior["df"], prior["scale"]
        precisions = pyro.sample("precisions", dist.Wishart(df, scale).expand(axes).to_event())
        counts = count[..., None, None] if count.dim() else count
        mean_prior = dist.MultivariateNormal(centre, precision_matrix=counts * precisions)
        means = pyro.sample("means", mean_prior.expand(states).to_event())
        return lambda z, _: dist.MultivariateNormal(means[z], precision_matrix=precisions[z[: len(axes)]])
    is_spherical = x.dim() == 2 and covariance == "spherical"
    precisions = declare_positive("precisions", torch.ones(axes if is_spherical else axes + x.shape[1:]), prior)
    column_precisions = precisions.unsqueeze(-1) if is_spherical else precisions
    counts = count.unsqueeze(-1) if count.dim() and x.dim() == 2 else count
    mean_prior = dist.Normal(centre, (counts * column_precisions).rsqrt())
    means = pyro.sample("means", mean_prior.expand(states + x.shape[1:]).to_event())
    return lambda z, _: dist.Normal(means[z], column_precisions[z[: len(axes)]].rsqrt()).to_event(x.dim() - 1)


def compute_initial_quantiles(x: Tensor, states: tuple[int, ...]) -> Tensor:
    """Return evenly spaced quantiles of each column of `x`, with shape `states` + (D,), to break the symmetry."""
    levels = (torch.arange(prod(states), dtype=x.dtype) + 0.5) / prod(states)
    return x[:: 1 + len(x) // 100_000].nanquantile(levels, dim=0).reshape(states + x.shape[1:])
