"""Hidden Markov models: each state depends on the one before it, and emits one row."""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from latentia.models.emissions import declare_emission
from latentia.models.parameters import Prior, declare_probability, declare_simplex

ENUMERATE = {"enumerate": "parallel"}


def hmm(
    x: Tensor,
    lengths: Tensor | None,
    K: int,
    family: str = "categorical",
    covariance: str = "full",
    trials: Tensor | int | None = None,
    V: int | None = None,
    M: int | None = None,
    stop: bool = False,
    prior: Prior = None,
) -> None:
    """p(x, z) = π[z_1] Π_t A[z_{t−1}, z_t] Π_t p(x_t | z_t) for each sequence.

    `x` has shape (Σ lengths,) or (Σ lengths, D): the sequences concatenated. With `M`, each state emits from a mixture
    of M components. With `stop`, each state has a probability of ending the sequence.
    """
    start = declare_simplex("start", torch.ones(K) / K, prior)
    transition = declare_simplex("transition", (torch.eye(K) + 1) / (K + 1), prior)
    if M:
        weights = declare_simplex("weights", torch.ones(K, M) / M, prior)
    emit = declare_emission(x, (K, M) if M else (K,), family, covariance, V, prior)
    if stop:
        stops = declare_probability("stop", torch.full((K,), 0.1), prior)

    lengths = torch.tensor([len(x)]) if lengths is None else torch.as_tensor(lengths)
    trials = None if trials is None else pad_sequences(torch.as_tensor(trials).expand(x.shape), lengths)
    x = pad_sequences(x, lengths)
    z = None
    with pyro.plate("sequences", len(lengths)):
        for t in pyro.markov(range(x.shape[1])):
            with poutine.mask(mask=t < lengths):
                z = pyro.sample(f"z_{t}", dist.Categorical(start if z is None else transition[z]), infer={**ENUMERATE})
                state = (z, pyro.sample(f"c_{t}", dist.Categorical(weights[z]), infer={**ENUMERATE})) if M else (z,)
                pyro.sample(f"x_{t}", emit(state, None if trials is None else trials[:, t]), obs=x[:, t])
                if stop:
                    pyro.sample(f"last_{t}", dist.Bernoulli(stops[z]), obs=(lengths == t + 1).double())


def pad_sequences(rows: Tensor, lengths: Tensor) -> Tensor:
    """Reshape concatenated `rows` (Σ lengths, ...) to (N, T, ...), padded with zeros."""
    return pad_sequence(rows.split(lengths.tolist()), batch_first=True)
