"""The hidden states inside a `dist.DiscreteHMM` site, which Pyro sums out without exposing them."""

import pyro.distributions as dist
from torch import Tensor

from latentia.inference.engines.enumeration import compute_log_sum_exp
from latentia.lifting.execution import Message, compute_site_log_density, split_site_mask


def get_chain_shape(site: Message) -> tuple[int, int] | None:
    """Return the step count T and the state count K if `site` observes a `DiscreteHMM`, else None."""
    base, _ = split_site_mask(site)
    if type(base) is not dist.DiscreteHMM:
        return None
    return site["value"].shape[-base.event_dim], base.transition_logits.shape[-1]


def compute_probed_density(site: Message, probe: Tensor, hard: bool) -> Tensor:
    """Return the log-density of `site` with `probe` (… × T × K) added to its emissions; if `hard`, its maximum.

    Its gradient with respect to `probe` is the posterior of the state at each step.
    """

    def eliminate_state(logits: Tensor, axis: int) -> Tensor:
        return logits.max(axis).values if hard else compute_log_sum_exp(logits, axis)

    def run_forward(hmm: dist.DiscreteHMM, value: Tensor) -> Tensor:
        emissions = hmm.observation_dist.log_prob(value.unsqueeze(-hmm.event_dim)) + probe
        first, *rest = (hmm.transition_logits + emissions.unsqueeze(-2)).unbind(-3)
        # A transition precedes the first emission. The state before it is not reported, so it is always summed out.
        message = compute_log_sum_exp(hmm.initial_logits.unsqueeze(-1) + first, -2)
        for step in rest:
            message = eliminate_state(message.unsqueeze(-1) + step, -2)
        return eliminate_state(message, -1)

    return compute_site_log_density(site, run_forward)
