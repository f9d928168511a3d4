"""Mixtures: each row picks a component, and the component emits the row."""

from collections.abc import Mapping

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from latentia.models.emissions import declare_emission
from latentia.models.parameters import Prior, declare_simplex


def mixture(
    x: Tensor,
    K: int,
    family: str = "gaussian",
    covariance: str = "full",
    trials: Tensor | int | None = None,
    V: int | None = None,
    prior: Prior = None,
) -> None:
    """p(x, z) = Π_n π[z_n] p(x_n | z_n), for x of shape N or N × D."""
    if prior is not None and "stick_concentration" in prior:
        return stick_breaking_gmm(x, K, covariance, prior)
    weights = declare_simplex("weights", torch.ones(K) / K, prior)
    emit = declare_emission(x, (K,), family, covariance, V, prior)
    trials = None if trials is None else torch.as_tensor(trials).expand(x.shape).clone()
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("x", emit((z,), trials), obs=x)


def stick_breaking_gmm(x: Tensor, K: int, covariance: str, prior: Mapping[str, Tensor]) -> None:
    """A Gaussian mixture with π[k] = v[k] Π_{j<k} (1 − v[j]) and v[k] ~ Beta(1, α): a truncated Dirichlet process.

    π enters as a factor on a uniform z, which keeps v conjugate. `prior` also holds the constants:
    `one` = 1, `uniform`[k] = 1/K, `equal`[k, j] = [j = k] and `before`[k, j] = [j < k].
    """
    beta = dist.Beta(prior["one"], prior["stick_concentration"])
    sticks = pyro.sample("sticks", beta.expand([K]).to_event(1))
    emit = declare_emission(x, (K,), "gaussian", covariance, None, prior)
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(prior["uniform"]), infer={"enumerate": "parallel"})
        log_weight = (prior["equal"][z] * sticks.log() + prior["before"][z] * (1 - sticks).log()).sum(-1)
        pyro.factor("weight", log_weight - prior["uniform"][z].log())
        pyro.sample("x", emit((z,), None), obs=x)


def gmm(x: Tensor, K: int, covariance: str = "full", prior: Prior = None) -> None:
    """p(x, z) = Π_n π[z_n] N(x_n | μ[z_n], Σ[z_n]), with a full, tied, diagonal or spherical covariance."""
    mixture(x, K, "gaussian", covariance, prior=prior)
