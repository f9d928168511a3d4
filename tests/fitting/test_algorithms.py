"""The `init`/`step` algorithms, the stopping rule of hard EM, and each constraint's bijector."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import pytest
from scipy import stats

import latentia
from latentia.inference.algorithm import iter_states
from latentia.inference.constraints import DOMAINS
from latentia.inference.em import EM
from latentia.inference.problem import Engine
from latentia.inference.runs import EMRun
from latentia.inference.safeguards import GuardedEM

X = np.random.default_rng(0).normal(np.repeat([0.0, 3.0], 30))
INIT = {"weights": [0.4, 0.6], "means": [-1.0, 1.0], "covariances": [1.0, 2.0]}


def test_textbook_em_matches_direct_implementation():
    fit = latentia.fit("gmm", X, 2, init=INIT, max_iter=0)
    em = EM(fit.em.problem, fit.em.engine)
    weights, means, variances = map(np.array, INIT.values())
    for state in islice(iter_states(em, em.init(fit.params)), 5):
        joint = weights * stats.norm.pdf(X[:, None], means, np.sqrt(variances))
        responsibilities = joint / joint.sum(1, keepdims=True)
        counts = responsibilities.sum(0)
        weights, means = counts / len(X), X @ responsibilities / counts
        variances = (responsibilities * (X[:, None] - means) ** 2).sum(0) / counts
        np.testing.assert_allclose([state.params[name] for name in INIT], [weights, means, variances], rtol=1e-10)


@dataclass
class AlternatingEngine:
    """Adds a rounding error of alternating sign to each log-likelihood."""

    engine: Engine

    def __post_init__(self):
        self.errors = cycle([1e-11, -1e-11])

    def run_e_step(self, params, hard=False):
        statistics, log_likelihood = self.engine.run_e_step(params, hard)
        return statistics, log_likelihood + next(self.errors)


def test_hard_em_converges_when_objective_alternates_by_rounding():
    fit = latentia.fit("gmm", X, 2, init=INIT, method="hard")
    em = GuardedEM(fit.em.problem, AlternatingEngine(fit.em.engine), hard=True)
    run = EMRun(em, fit.params, accelerate=False).run_until_converged(1e-10, 100)
    assert run.converged and len(run.history) <= 3


@pytest.mark.parametrize("name", DOMAINS)
def test_bijector_is_consistent_with_finite_differences(name):
    domain, rng, shape = DOMAINS[name], np.random.default_rng(0), (3, 3)
    start = domain.move(domain.make_neutral_value(shape), rng.normal(0, 0.5, shape))
    mask = domain.get_free_mask(start)
    directions = 1e-6 * np.eye(mask.size)[mask.ravel()].reshape(-1, *shape)

    def compute_jacobian(step):
        return np.array([domain.move(start, step + d) - domain.move(start, step - d) for d in directions]) / 2e-6

    step, gradient = rng.normal(0, 0.5, shape) * mask, rng.normal(size=shape)
    value = domain.move(start, step)
    assert domain.find_violation(value) is None
    assert domain.count_free_values(start, value) == mask.sum()
    np.testing.assert_allclose(domain.compute_step(start, value)[mask], step[mask])
    expected_vjp = (compute_jacobian(step) * gradient).sum((1, 2))
    np.testing.assert_allclose(domain.compute_vjp(start, step, value, gradient)[mask], expected_vjp, atol=1e-7)

    # The log-determinant is defined up to a constant, so compare its change from the start.
    origin = np.zeros(shape)
    expected = [np.linalg.slogdet(compute_jacobian(point)[:, mask])[1] for point in (origin, step)]
    actual = [domain.compute_log_jacobian(point, domain.move(start, point)).log_determinant for point in (origin, step)]
    assert np.diff(actual) == pytest.approx(np.diff(expected), abs=1e-7)
