"""Gaussian log-likelihoods stay accurate when a covariance is ill-conditioned."""

import numpy as np
import pytest

import latentia
from latentia.inference.plans import operations
from latentia.inference.plans.operations import invert_matrices


@pytest.mark.parametrize("noise", [1e-3, 1e-4, 1e-5])
@pytest.mark.parametrize(("column_count", "rank"), [(4, 2), (22, 10)])
def test_log_likelihood_of_nearly_collinear_columns_matches_svd(column_count, rank, noise):
    rng, row_count = np.random.default_rng(0), 500
    x = rng.normal(rng.normal(size=(row_count, rank)) @ rng.normal(size=(rank, column_count)) / rank**0.5, noise)
    variances = np.linalg.svdvals(x - x.mean(0)) ** 2 / row_count
    expected = -row_count / 2 * np.log(2 * np.pi * np.e * variances).sum()
    assert latentia.fit("gmm", x, 1).log_likelihood == pytest.approx(expected, abs=1e-12 / noise**2)


def test_checkpoint_written_with_lu_inverses_resumes_to_the_accurate_fit(tmp_path, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / "journal"
    x = rng.normal((rng.normal(size=(400, 2)) + np.arange(400)[:, None] % 2 * 6) @ rng.normal(size=(2, 4)), 1e-3)
    expected = latentia.fit("gmm", x, 2, n_init=1)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="converge"):
        patch.setattr(operations, "MAX_LU_VARIANCE_INFLATION", np.inf)
        latentia.fit("gmm", x, 2, n_init=1, max_iter=1, checkpoint=path)
    np.testing.assert_array_equal(latentia.fit("gmm", x, 2, n_init=1, checkpoint=path).history, expected.history)
    contents = path.read_bytes()
    np.testing.assert_array_equal(latentia.fit("gmm", x, 2, n_init=1, checkpoint=path).history, expected.history)
    assert path.read_bytes() == contents


def test_ill_conditioned_stack_may_mix_definite_indefinite_and_asymmetric_matrices():
    matrices = np.array([[[1, 0.9999], [0.9999, 1]], [[1, 1.0001], [1.0001, 1]], [[1, 2], [0.49995, 1]]])
    np.testing.assert_allclose(invert_matrices(matrices) @ matrices, np.broadcast_to(np.eye(2), (3, 2, 2)), atol=1e-10)
