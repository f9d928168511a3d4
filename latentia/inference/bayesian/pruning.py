"""Pruning for variational Bayes. The ELBO penalises each active state, but no small step empties one that has rows."""

from dataclasses import replace

import numpy as np

from latentia.inference.degeneracy import get_state_sizes
from latentia.inference.multistart import TRIAL_STEPS, TRIAL_TOL, Multistart
from latentia.inference.runs import EMRun
from latentia.inference.statistics import Moments, Statistics

MAX_CANDIDATE_COUNT = 2  # the smallest active states that are tried


def prune_states(multistart: Multistart, run: EMRun) -> EMRun:
    """Rerun from `run` with one state emptied, and repeat while that raises the ELBO."""
    em, problem = run.em, run.em.problem
    if not (run.converged and problem.structure in ("points", "chain") and len(problem.latents) == 1):
        return run
    statistics = run.state.statistics
    sizes = get_state_sizes(statistics)
    active_states = [state for state in np.argsort(sizes) if sizes[state] > 0.01]
    for state in active_states[:-1][:MAX_CANDIDATE_COUNT]:
        with np.errstate(all="ignore"):
            start = em.run_m_step(_remove_state(statistics, state), run.state.params)
            candidate = EMRun(em, start, multistart.accelerate)
            candidate.run_until_converged(TRIAL_TOL, min(TRIAL_STEPS, multistart.max_iter), run.state.objective)
            if candidate.failed or candidate.state.objective <= run.state.objective + 0.01:
                continue
            candidate.run_until_converged(multistart.tol, multistart.max_iter)
            if candidate.converged and candidate.rank > run.rank:
                return prune_states(multistart, candidate)
    return run


def _remove_state(statistics: Statistics, state: int) -> Statistics:
    def clear_state(name: str, moments: Moments) -> Moments:
        mask = np.ones(moments.weight.shape)
        mask[state] = 0
        if name == "transition":
            mask[:, state] = 0
        scatter = None if moments.scatter is None else moments.scatter * mask[..., None, None]
        return replace(moments, weight=moments.weight * mask, scatter=scatter)

    return {name: clear_state(name, moments) for name, moments in statistics.items()}
