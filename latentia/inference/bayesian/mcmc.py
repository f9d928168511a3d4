"""What the samplers share: running the chains, and diagnosing whether they have mixed."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.inference.algorithm import Algorithm, iter_states
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array

MAX_SAMPLE_SIZE = 10**8  # numbers in all the draws together
MAX_R_HAT = 1.05  # below which the chains count as mixed


class PosteriorDraw(NamedTuple):
    params: Params
    log_density: float
    diverged: bool = False


@dataclass(frozen=True)
class SamplingSchedule:
    chains: int = 2
    draws: int = 1000  # kept from each chain
    warmup: int = 300  # discarded from each chain


class MixingDiagnostics(NamedTuple):
    """One value for each entry that is not constant."""

    r_hat: Array
    effective_sample_size: Array


class MCMCResult(NamedTuple):
    samples: Params  # each is chains × draws × the parameter's shape
    log_density: Array  # chains × draws
    divergences: int

    def compute_diagnostics(self) -> dict[str, Any]:
        """Return the largest R-hat and the smallest effective sample size over all entries."""
        r_hats, sizes = zip(*map(compute_mixing_diagnostics, self.samples.values()), strict=True)
        max_r_hats = [float(r_hat.max(initial=1)) for r_hat in r_hats]
        return {
            "r_hat": max(max_r_hats),
            "slowest": list(self.samples)[np.argmax(max_r_hats)],
            "effective_draws": min(float(size.min(initial=self.log_density.size)) for size in sizes),
            "divergences": self.divergences,
        }


def run_chains(
    sampler: Algorithm[np.random.Generator, Any],
    start: Params,
    schedule: SamplingSchedule,
    seed: int,
    on_draw: Callable[[float], object],
) -> MCMCResult:
    """Run each chain in turn. `on_draw` receives each draw's log-density.

    A state of `sampler` has a `PosteriorDraw` as its `draw`, in the shapes of `start`. It also owns the chain's random
    generator, so it is stepped only once.
    """
    shape = schedule.chains, schedule.draws
    if (size := schedule.chains * schedule.draws * sum(map(np.size, start.values()))) > MAX_SAMPLE_SIZE:
        raise InputError(
            f"chains={schedule.chains} and draws={schedule.draws} would store {size:.2g} numbers, and the limit is "
            f"{MAX_SAMPLE_SIZE:.0g}. Ask for fewer draws."
        )
    samples = {name: np.empty((*shape, *np.shape(value))) for name, value in start.items()}
    log_density, divergences = np.empty(shape), 0
    for chain, rng in enumerate(np.random.default_rng(seed).spawn(schedule.chains)):
        states = islice(iter_states(sampler, sampler.init(rng)), schedule.warmup + schedule.draws)
        for index, draw in enumerate((state.draw for state in states), -schedule.warmup):
            on_draw(draw.log_density)
            if index >= 0:
                log_density[chain, index] = draw.log_density
                divergences += draw.diverged
                for name, value in draw.params.items():
                    samples[name][chain, index] = value
    return MCMCResult(samples, log_density, divergences)


def compute_mixing_diagnostics(samples: Array) -> MixingDiagnostics:
    """Return split R-hat and the effective sample size of chains × draws × ... `samples`.

    As in Gelman and others' Bayesian Data Analysis, autocorrelations are summed in pairs while those stay positive.
    arviz-stats gives the same R-hat, but is slower to import and to run, and has no R-hat for a single chain.
    """
    n = samples.shape[1] // 2
    halves = np.concatenate([samples[:, :n], samples[:, -n:]]).reshape(2 * len(samples), n, -1)
    halves = halves[..., np.ptp(halves, (0, 1)) > 0]
    halves = (halves - halves.mean((0, 1))) / np.ptp(halves, (0, 1))
    within_variance = halves.var(1, ddof=1).mean(0) + 1e-300
    total_variance = within_variance * (n - 1) / n + halves.mean(1).var(0, ddof=1)
    power = np.abs(np.fft.rfft(halves - halves.mean(1, keepdims=True), 2 * n, 1)) ** 2
    correlations = 1 - (within_variance - np.fft.irfft(power.mean(0), 2 * n, 0)[: n // 2 * 2] / n) / total_variance
    correlations[0] = 1
    pair_sums = np.maximum(np.minimum.accumulate(correlations[::2] + correlations[1::2]), 0)
    draw_count = len(halves) * n
    autocorrelation_time = np.maximum(2 * pair_sums.sum(0) - 1, 1 / np.log10(draw_count))
    return MixingDiagnostics(np.sqrt(total_variance / within_variance), draw_count / autocorrelation_time)
