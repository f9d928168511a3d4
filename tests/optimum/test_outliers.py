"""A gross outlier is named, and does not take a state from the other rows."""

import numpy as np
import pytest

import latentia
from latentia.cli import main
from latentia.fitting.warnings import FitWarning

pytestmark = pytest.mark.filterwarnings("error")


def generate_two_clusters():
    """Two clusters in runs of 50 rows, so that the rows are also a chain."""
    return np.random.default_rng(0).normal(size=(1000, 2)) + 5 * (np.arange(1000)[:, None] // 50 % 2)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "tied"])
@pytest.mark.parametrize(
    "outliers",
    [
        {7: [99999, 99999]},
        {0: [1, -1e12]},
        {3: [-9999, 0], 500: [-9999, 5], 999: [-9999, 1]},
        {1: [1e9, 0], 2: [3e3, 3e3]},
    ],
)
def test_fit_equals_that_of_the_other_rows(covariance, outliers):
    x, rows = generate_two_clusters(), list(outliers)
    expected = latentia.fit("gmm", np.delete(x, rows, 0), 2, covariance)
    x[rows] = list(outliers.values())
    with pytest.warns(FitWarning, match=f"rows? {', '.join(str(row + 1) for row in rows)} .* as missing"):
        fit = latentia.fit("gmm", x, 2, covariance)
    assert fit.diagnostics["outlier_rows"] == rows
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    assert np.isfinite(x).all() and len(fit.decode()["z"]) == len(x)


def test_outlier_keeps_its_time_step_in_a_chain():
    x = generate_two_clusters()
    x[70] = np.nan
    expected = latentia.fit("hmm", x, None, 2, "gaussian")
    x[70] = 99999
    with pytest.warns(FitWarning, match="row 71 "):
        fit = latentia.fit("hmm", x, None, 2, "gaussian")
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)


def test_outlying_count_is_omitted():
    x = np.random.default_rng(0).poisson(np.repeat([2, 12], 300))
    expected = latentia.fit("mixture", x[:-1], 2, "poisson")
    x[-1] = 99999
    with pytest.warns(FitWarning, match="row 600 "):
        fit = latentia.fit("mixture", x, 2, "poisson")
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)


def test_outlier_in_a_shard_is_named_by_its_row_in_all_the_data():
    x = generate_two_clusters()
    expected = latentia.fit("gmm", np.delete(x, 640, 0), 2)
    x[640] = 99999
    with pytest.warns(FitWarning, match="row 641 "):
        fit = latentia.fit("gmm", latentia.Shards(np.split(x, 4)), 2)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)


def test_single_start_fits_the_outlier_and_names_it():
    x = generate_two_clusters()
    x[5] = 99999
    with pytest.warns(FitWarning, match="row 6 .* fitted"):
        fit = latentia.fit("gmm", x, 2, "tied", n_init=1)
    assert fit.params["weights"] @ fit.params["means"] == pytest.approx(x.mean(0))


def test_far_cluster_and_heavy_tail_are_not_outliers():
    x = generate_two_clusters()
    x[:8] += 1e4
    for data in x, np.random.default_rng(0).lognormal(0, 2, 2000):
        fit = latentia.fit("gmm", data, 3)
        assert not fit.diagnostics and fit.score() == pytest.approx(fit.log_likelihood)


@pytest.mark.filterwarnings("default")
def test_command_names_the_outlier_and_saves_it(tmp_path, capsys):
    x, table, saved = generate_two_clusters(), tmp_path / "table.csv", tmp_path / "saved.fit"
    x[41] = 99999
    np.savetxt(table, x, "%.3f", ",", header="a,b", comments="")
    assert main(["fit", "gmm", str(table), "-k", "2", "--save", str(saved)]) == 0
    assert "row 43 of the table, treated as missing" in capsys.readouterr().out
    fit = latentia.load(saved)
    assert fit.diagnostics["outlier_rows"] == [41] and fit.params["weights"] == pytest.approx([0.5, 0.5], abs=0.01)
