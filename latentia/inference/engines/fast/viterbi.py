"""Viterbi decoding from precomputed emission log-probabilities."""

from latentia.inference.engines.fast.chain import ChainEngine
from latentia.inference.problem import MarkovChain, Problem
from latentia.runtime.array_types import Array, Integers


def run_viterbi(
    log_start: Array, log_transition: Array, log_emissions: Array, lengths: Integers
) -> tuple[Integers, Array]:
    """Return the most probable states (N,) and each sequence's joint log-probability.

    `log_start` is (J,), `log_transition` is (J, J), `log_emissions` is (N, J), and `lengths` sum to N.
    """
    chain = MarkovChain(lengths, lambda _: log_start, lambda _: log_transition)
    problem = Problem(
        structure="chain",
        row_count=len(log_emissions),
        latents={"z": len(log_start)},
        factors=(),
        chain=chain,
        base=log_emissions,
        parameters={},
        initial={},
        m_step=lambda _statistics, params, _fixed: params,
        by_site=dict,
    )
    return ChainEngine(problem, chain).find_best_states({})
