"""Expected statistics are additive, so the E-step on all the data is the sum of the E-steps on its shards."""

from operator import methodcaller
from typing import Any

from latentia.inference.statistics import Statistics, add_statistics
from latentia.runtime.shards import ShardPool


def run_sharded_e_step(engines: ShardPool, params: Any, hard: bool = False) -> tuple[Statistics, float]:
    """Run the E-step of each of `engines`, and return the total statistics and log-likelihood."""
    return engines.reduce_shards(methodcaller("run_e_step", params, hard), _add_results)


def _add_results(a: tuple[Statistics, float], b: tuple[Statistics, float]) -> tuple[Statistics, float]:
    return add_statistics(a[0], b[0]), a[1] + b[1]
