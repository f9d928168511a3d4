"""Expectation-maximisation as the textbook states it, for any model.

    E-step   q(z) = p(z | x, θ), summarised by the expected sufficient statistics
    M-step   θ' = argmax E_q[log p(x, z | θ')], by the updates derived from the model

No iteration lowers log p(x | θ). For two clusters, from a poor start:

>>> import latentia
>>> init = {"weights": [0.5, 0.5], "means": [5, 8], "covariances": 9}
>>> fit = latentia.fit("gmm", [1.0, 2.0, 3.0, 11.0, 12.0, 13.0], 2, init=init, max_iter=0)
>>> em = EM(fit.em.problem, fit.em.engine)
>>> state = em.init(fit.params)
>>> for _ in range(20):
...     state = em.step(state)
>>> state.params["means"].round(3).tolist()
[2.0, 12.0]

The same loop is MAP estimation if the problem has a prior, and variational Bayes if its parameters are those of q(θ).
`latentia.fit` adds safeguards.py, acceleration.py and convergence.py to it in runs.py, and then multistart.py.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentia.inference.problem import Engine, Params, Problem
from latentia.inference.statistics import Statistics


class EMState(NamedTuple):
    """One iteration. The E-step yields the log-likelihood as a by-product, so all of this costs one pass."""

    params: Params
    objective: float  # the log-likelihood at `params`, plus any penalty
    statistics: Statistics  # from the E-step at `params`
    next_params: Params  # from the M-step on `statistics`


@dataclass(frozen=True)
class EM:
    """An `Algorithm` that maximises the objective of `problem`."""

    problem: Problem
    engine: Engine
    fixed: Collection[str] = ()  # the parameters that the M-step leaves unchanged
    hard: bool = False  # whether q(z) is a point mass on the most probable states

    def init(self, params: Params) -> EMState:
        """Run the E-step at `params`, and the M-step on its statistics."""
        statistics, log_likelihood = self.run_e_step(params)
        if not np.isfinite(log_likelihood):  # the posterior is undefined
            return EMState(params, float(log_likelihood), statistics, params)
        next_params = self.run_m_step(statistics, params)
        return EMState(params, float(log_likelihood + self.problem.compute_penalty(params)), statistics, next_params)

    def step(self, state: EMState) -> EMState:
        """Move to the parameters that the last M-step returned."""
        return self.init(state.next_params)

    def run_e_step(self, params: Params) -> tuple[Statistics, float]:
        """Return the expected sufficient statistics under p(z | x, `params`), and log p(x | `params`)."""
        return self.engine.run_e_step(params, self.hard)

    def run_m_step(self, statistics: Statistics, params: Params) -> Params:
        """Maximise the expected complete-data log-likelihood. An entry with no data keeps its value in `params`."""
        return self.problem.m_step(statistics, params, self.fixed)
