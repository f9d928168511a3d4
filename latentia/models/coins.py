"""Two teaching examples, each with the initial values of its textbook."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from latentia.models.parameters import Prior, declare_probability, declare_simplex


def two_coins(heads: Tensor, tosses: Tensor | int, prior: Prior = None) -> None:
    """Each round picks one of two coins uniformly, and tosses it `tosses` times. `heads` has shape (N,)."""
    probs = declare_probability("probs", torch.tensor([0.6, 0.5]), prior)
    tosses = torch.as_tensor(tosses).expand(heads.shape).clone()
    with pyro.plate("rounds", len(heads)):
        z = pyro.sample("z", dist.Categorical(torch.ones(2) / 2), infer={"enumerate": "parallel"})
        pyro.sample("heads", dist.Binomial(tosses, probs[z]), obs=heads)


def three_coins(y: Tensor, prior: Prior = None) -> None:
    """A hidden toss of the first coin selects which of two others is tossed. `y` has shape (N,), with 1 for heads."""
    weights = declare_simplex("weights", torch.tensor([0.4, 0.6]), prior)
    probs = declare_probability("probs", torch.tensor([0.6, 0.7]), prior)
    with pyro.plate("tosses", len(y)):
        z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
        pyro.sample("y", dist.Bernoulli(probs[z]), obs=y)
