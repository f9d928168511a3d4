"""Inputs on which raw moments cancel or scaled recursions underflow."""

import math

import numpy as np
import pytest
from fast import handmade, naive

from latentia.inference.engines import fast

LEFT_TO_RIGHT = [0.5, 0.5], [[0.9, 0.1], [0, 1]]


def build_gaussian_chain(x, means, start, A):
    references = [handmade.make_scalar_normal(means, 1, x)]
    return handmade.build_problem(len(x), [len(means)], references, ([len(x)], start, A)), references


@pytest.mark.parametrize(
    ("x", "means", "published"), [([40, 0, 0], [0, 40], -803.660684), ([4] * 100 + [0] * 200, [0, 4], -1107.877464)]
)
def test_immediate_and_gradual_underflow(x, means, published):
    problem, references = build_gaussian_chain(x, means, *LEFT_TO_RIGHT)
    engine = fast.build_engine(problem)
    assert engine.run_e_step({})[1] == pytest.approx(published, abs=1e-6)
    naive.assert_engine_matches(engine, naive.run_forward_backward(problem, references))


def test_path_that_underflows_in_both_directions():
    problem, references = build_gaussian_chain([0] * 150 + [4] * 400 + [0] * 150, [0, 4], [0.5, 0.5], np.eye(2))
    naive.assert_engine_matches(fast.build_engine(problem), naive.run_forward_backward(problem, references))
    assert fast.build_engine(problem).decode({}).all()


@pytest.mark.parametrize("seed", range(40))
def test_extreme_probabilities(seed):
    """Zeros and small probabilities on both sides of the threshold between the scaled and log-space recursions."""
    rng = np.random.default_rng(seed)

    def sample_probabilities(*shape):
        tiny = 10.0 ** -rng.uniform(0, rng.choice([30, 79, 160, 300]), shape) * (rng.random(shape) > 0.3 * (seed % 2))
        return np.where(rng.random(shape) < 0.4, rng.random(shape), tiny) + np.eye(*shape) * 0.1

    emission = sample_probabilities(3, 4)
    emission[0, emission.max(0) == 0] = 0.1
    references = [handmade.make_table_factor("x", emission[:, None], rng.integers(4, size=(12, 1)))]
    problem = handmade.build_problem(
        12, [3], references, ([6, 1, 5], sample_probabilities(1, 3)[0], sample_probabilities(3, 3))
    )
    naive.assert_engine_matches(fast.build_engine(problem), naive.run_brute_force(problem, references))


def test_unreachable_state_has_zero_weight_and_is_never_decoded():
    problem, _ = build_gaussian_chain([0, 9, 90, 0], [0, 9, 90], [1, 0, 0], [[0.5, 0.5, 0], [0, 1, 0], [0.2, 0.3, 0.5]])
    engine = fast.build_engine(problem)
    statistics, _ = engine.run_e_step({})
    assert statistics["x"].weight[2] == statistics["transition"].weight[1, 0] == 0
    assert engine.decode({}).tolist() == [0, 1, 1, 1]


def test_impossible_sequence_does_not_affect_others():
    references = [handmade.make_table_factor("x", np.eye(2)[:, None], np.array([[0], [1], [1], [0], [1]]))]
    engine = fast.build_engine(handmade.build_problem(5, [2], references, ([2, 3], *LEFT_TO_RIGHT)))
    naive.assert_close(engine.compute_scores({}), [math.log(0.05), -math.inf])
    for hard in False, True:
        statistics, log_likelihood = engine.run_e_step({}, hard)
        assert log_likelihood == -math.inf
        naive.assert_close(statistics["transition"].weight, [[0, 1], [0, 0]])


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize(("K", "C", "F"), [(2, 1, 3), (2, 3, 1), (12, 2, 1)])
@pytest.mark.parametrize(
    ("offset", "separation", "sigma", "displacement"),
    [
        (1e8, 3, 1, 0),
        (0, 1e8, 1, 0),
        (0, 1e8, 1e-3, 0),
        (0, 1e4, 1, 0),
        (0, 30, 1, 0),
        (1e8, 3, 1, 1e8),
        (0, 3e-9, 1e-9, 0),
    ],
)
def test_moments_are_accurate_far_from_origin(offset, separation, sigma, displacement, K, C, F, chain):
    """`displacement` is the components' distance from their data, and is added to their standard deviation."""
    rng = np.random.default_rng(0)
    means = offset + separation * rng.normal(size=(K, C, 1, F))
    x = means[np.arange(48) % K, :, 0] + sigma * rng.normal(size=(48, C, F))
    covariance = np.broadcast_to((sigma + displacement) ** 2 * (np.eye(F) + 0.3), (K, C, 1, F, F))
    references = [handmade.make_normal_factor("x", means - displacement, covariance, x)]
    problem = handmade.build_problem(
        48, [K], references, ([2] * 24, np.ones(K) / K, np.ones((K, K)) / K) if chain else None
    )
    expected = naive.run_brute_force(problem, references)
    statistics, log_likelihood = fast.build_engine(problem).run_e_step({})
    naive.assert_close(log_likelihood, expected.log_likelihood)
    actual, exact = statistics["x"], expected.statistics["x"]
    naive.assert_close(actual.scatter / sigma**2, exact.scatter / sigma**2)
    assert np.all(abs(actual.mean - exact.mean) <= 1e-9 * sigma + 2 * np.spacing(abs(exact.mean)))


def test_regression_with_noise_far_below_data_range():
    rng = np.random.default_rng(0)
    slopes, x = np.array([[2.0], [-0.7]]), rng.normal(size=40) * 1e4
    y = slopes[np.arange(40) % 2, 0] * x + 0.3 * rng.normal(size=40)
    references = [handmade.make_regression_factor("y", slopes, np.zeros(2), 0.3, np.column_stack([y, x])[:, None])]
    problem = handmade.build_problem(40, [2], references)
    naive.assert_close(fast.build_engine(problem).compute_scores({}), naive.run_brute_force(problem, references).scores)


def test_constant_feature_has_zero_scatter():
    references = [handmade.make_scalar_normal([0.0, 5.0], 4.0, np.full(50, 0.1))]
    moments = fast.build_engine(handmade.build_problem(50, [2], references)).run_e_step({})[0]["x"]
    assert np.all((moments.scatter >= 0) & (moments.scatter < 1e-30))
    np.testing.assert_allclose(moments.mean, 0.1, rtol=1e-15)


def test_distant_component_keeps_relative_accuracy():
    references = [
        handmade.make_normal_factor(
            "x",
            np.array([0.0, 9.0]).repeat(9).reshape(2, 1, 1, 9),
            np.tile(np.eye(9), (2, 1, 1, 1, 1)),
            np.random.default_rng(0).normal(size=(90, 1, 9)),
        )
    ]
    problem = handmade.build_problem(90, [2], references)
    actual, expected = (
        fast.build_engine(problem).run_e_step({})[0]["x"],
        naive.run_brute_force(problem, references).statistics["x"],
    )
    assert 0 < expected.weight[1] < 1e-100
    naive.assert_close(actual.mean, expected.mean)
    naive.assert_close(actual.scatter[1] / expected.weight[1], expected.scatter[1] / expected.weight[1])


@pytest.mark.parametrize("chain", [None, ([3], *LEFT_TO_RIGHT)])
def test_nan_parameter_propagates_or_raises(chain):
    engine = fast.build_engine(
        handmade.build_problem(3, [2], [handmade.make_scalar_normal([0, np.nan], 1, [0, 1, 2])], chain)
    )
    assert math.isnan(engine.run_e_step({})[1])
    for call in (
        engine.decode,
        lambda p: engine.run_e_step(p, True),
        lambda p: engine.sample_states(p, np.random.default_rng(0)),
    ):
        with pytest.raises(FloatingPointError):
            call({})
