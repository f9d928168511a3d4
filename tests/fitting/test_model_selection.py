"""BIC compares likelihoods of the same rows, although a fit may omit gross outliers."""

import json

import numpy as np
import pytest
from scipy import stats

import latentia
from latentia.cli import main
from latentia.errors import InputError
from latentia.fitting.model_selection import select_by_bic

pytestmark = pytest.mark.filterwarnings("ignore:outliers far from")
OUTLIER_ROW = 100


def generate_rows():
    """Two large clusters, a distant cluster in the first 8 rows, and a gross outlier."""
    x = np.random.default_rng(0).normal(size=(1000, 2)) + 6 * (np.arange(1000)[:, None] % 2)
    x[:8] += 1e3
    x[OUTLIER_ROW] = 1e8
    return x


def compute_gaussian_log_likelihood(x):
    return stats.multivariate_normal(x.mean(0), np.cov(x.T, bias=True)).logpdf(x).sum()


def test_select_by_bic_rejects_fits_of_different_rows():
    one, three = (latentia.fit("gmm", generate_rows(), K) for K in (1, 3))
    assert one.omitted_rows == [*range(8), OUTLIER_ROW] and three.omitted_rows == [OUTLIER_ROW]
    with pytest.raises(InputError, match="different outliers"):
        select_by_bic([one, three])


def test_fences_reproduce_omitted_rows_in_memory_and_in_shards():
    x = generate_rows()
    fences = latentia.fit("gmm", x, 3).fences
    expected = compute_gaussian_log_likelihood(np.delete(x, OUTLIER_ROW, 0))
    for data in x, latentia.Shards(np.split(x, 4)):
        fit = latentia.fit("gmm", data, 1, fences=fences)
        assert fit.omitted_rows == [OUTLIER_ROW] and fit.log_likelihood == pytest.approx(expected)


def test_command_fits_every_state_count_to_same_rows(tmp_path, capsys):
    x, table = generate_rows(), tmp_path / "table.csv"
    np.savetxt(table, x, "%.17g", ",", header="a,b", comments="")
    assert main(["fit", "gmm", str(table), "-k", "1..3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    expected = compute_gaussian_log_likelihood(np.delete(x, OUTLIER_ROW, 0))
    assert result["candidates"][0]["log_likelihood"] == pytest.approx(expected)
    assert result["K"] == 3 and result["diagnostics"]["outlier_rows"] == [OUTLIER_ROW]
