"""One pass of `partial_fit` approaches the batch maximum of the likelihood."""

import numpy as np
import pytest
from scale.synthetic_data import make_blobs, make_sequences

import latentia
from latentia.errors import InputError
from latentia.estimators import CategoricalHMM, GaussianMixture


def test_partial_fit_averages_statistics():
    first, second = np.array([1.0, 2.0, 6.0]), np.array([3.0, 9.0, 15.0])
    earlier = latentia.fit("gmm", first, 1)
    later, share = latentia.partial_fit(earlier, second), 2**-0.6
    mean, square = ((1 - share) * np.mean(first**n) + share * np.mean(second**n) for n in (1, 2))
    assert (later.params["means"][0], later.params["covariances"][0]) == pytest.approx((mean, square - mean**2))
    assert (later.rows, earlier.params["means"][0]) == (6, 3)


def test_mixture_approaches_batch_maximum():
    x, model = make_blobs(20_001) + 1e7, GaussianMixture(3, random_state=0)
    best = GaussianMixture(3, random_state=0).fit(x).score(x)
    assert model.partial_fit(x[:50]).score(x) < best - 0.05
    for batch in np.split(x[50:], range(350, 20_000, 200)):  # the last has one row
        model.partial_fit(batch)
    assert best - 0.004 < model.score(x) <= best


def test_chain_keeps_structural_zeros_and_learns_new_symbol():
    model = CategoricalHMM(2, n_features=5, random_state=0, init_params="te")
    model.startprob_ = [1.0, 0.0]
    batches = [make_sequences(30, seed) for seed in range(40)]
    for number, (x, lengths) in enumerate(batches):
        x[::20] = 4 if number else x[::20]
        model.partial_fit(x, lengths)
    x, lengths = map(np.concatenate, zip(*batches, strict=True))
    assert model.startprob_.tolist() == [1, 0]
    best = latentia.fit("hmm", x, lengths, 2, fixed={"start": [1, 0]}).log_likelihood
    assert best - 0.005 * len(x) < model.score(x, lengths) <= best


@pytest.mark.filterwarnings("ignore:a variance collapsed")
def test_constant_column_with_fixed_parameter():
    x = make_blobs(300) * [1, 0]
    fit = latentia.fit("gmm", x[:100], 2, fixed={"weights": [0.25, 0.75]})
    fit = latentia.partial_fit(latentia.partial_fit(fit, x[100:200]), x[200:])
    assert np.isfinite(fit.score(x)) and fit.params["weights"].tolist() == [0.25, 0.75]


def test_invalid_batch_leaves_model_unchanged(tmp_path):
    model = GaussianMixture(3, random_state=0).partial_fit(make_blobs(100))
    means = model.means_
    with pytest.raises(InputError, match="finite"):
        model.partial_fit(make_blobs(10) + np.inf)
    assert model.means_ is means
    later = latentia.partial_fit(latentia.fit("gmm", make_blobs(100), 3), make_blobs(100, 1))
    later.save(tmp_path / "saved")
    assert latentia.load(tmp_path / "saved").score(make_blobs(9)) == later.score(make_blobs(9)) and repr(later)
    with pytest.raises(InputError, match="saved"):
        latentia.partial_fit(latentia.load(tmp_path / "saved"), make_blobs(10))
