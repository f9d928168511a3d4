"""Hand-written steps, right and wrong, against the derived ones."""

import example_programs
import numpy as np
import pytest
import torch
from nltk.translate import AlignedSent, IBMModel1
from scipy import stats

import latentia
from latentia.errors import InputError
from latentia.testing.assertions import Mismatch, VariantWarning

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=(60, 2)) * [1, 30] + np.repeat([[0, 0], [3, 100]], 30, 0)
# No sentence repeats a word.
PAIRS = [[0, 1, 2], [0, 1, 3], [0, 4, 3]], [[0, 1, 2], [0, 2, 3], [3, 2, 1]], [3, 3, 3], [3, 3, 2]


def compute_responsibilities(params, x, K):
    components = zip(params["weights"], params["means"], params["covariances"], strict=True)
    joint = np.stack([w * np.atleast_1d(stats.multivariate_normal(m, c).pdf(x)) for w, m, c in components], 1)
    return joint / joint.sum(1, keepdims=True), np.log(joint.sum(1)).sum()


def make_gmm_step(old_mean=False, bessel=0, ridge=0, repeat_e_step=False, keep_weights=False):
    def step(params, x, K):
        r = compute_responsibilities(params, x, K)[0]
        weights, means = r.mean(0), r.T @ x / r.sum(0)[:, None]
        if repeat_e_step:
            r = compute_responsibilities(params | {"weights": weights, "means": means}, x, K)[0]
        residuals = x[:, None] - (params["means"] if old_mean else means)
        covariances = np.einsum("nk,nki,nkj->kij", r, residuals, residuals) / (r.sum(0) - bessel)[:, None, None]
        covariances += ridge * np.eye(x.shape[1])
        return {"weights": params["weights"] if keep_weights else weights, "means": means, "covariances": covariances}

    return step


def test_a_correct_step_passes():
    result = latentia.assert_step("gmm", make_gmm_step(), X, 2)
    assert result.cases == 25 and not result.variant


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"old_mean": True}, "'covariances' is taken about the old 'means'"),
        ({"repeat_e_step": True}, "E-step is repeated"),
    ],
)
def test_a_valid_variant_is_named(change, name):
    with pytest.warns(VariantWarning, match=name):
        assert name in latentia.assert_step("gmm", make_gmm_step(**change), X, 2, cases=6).variant
    with pytest.raises(Mismatch, match="valid variant"):
        latentia.assert_step("gmm", make_gmm_step(**change), X, 2, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bessel": 1}, r"covariances\[0, 0, 0\] is"),
        ({"bessel": 0.01, "old_mean": True}, "covariances"),
        ({"ridge": 0.1}, "larger by 0.1"),
        ({"keep_weights": True}, r"say fixed=\['weights'\]"),
    ],
)
def test_wrong_step_shrinks_to_two_values(change, message):
    with pytest.raises(Mismatch, match=message) as caught:
        latentia.assert_step("gmm", make_gmm_step(**change), X, 2)
    assert caught.value.arguments[0].shape == (2, 1)


def test_fixed_parameter_is_not_compared():
    assert (
        latentia.assert_step(
            "gmm", make_gmm_step(keep_weights=True), X, 2, fixed={"weights": [0.3, 0.7]}, cases=4
        ).cases
        == 4
    )


def test_e_step_checks_posterior_and_log_likelihood():
    assert latentia.assert_e_step("gmm", compute_responsibilities, X, 2, cases=6).cases == 6
    with pytest.raises(Mismatch, match=r"z\[0, 0\] is"):
        latentia.assert_e_step("gmm", lambda p, x, K: compute_responsibilities(p | {"weights": [1, 1]}, x, K)[0], X, 2)
    with pytest.raises(Mismatch, match="log-likelihood is"):
        latentia.assert_e_step("gmm", lambda p, x, K: compute_responsibilities(p, x, K)[1] / len(x), X, 2)


@pytest.mark.parametrize("result", [None, {"means": 0}, ()])
def test_result_of_wrong_type_fails(result):
    for check in latentia.assert_step, latentia.assert_e_step:
        with pytest.raises((InputError, Mismatch)):
            check("gmm", lambda *_: result, X, 2)


def list_sentence_pairs(source, target, source_lengths, target_lengths):
    return [(e[:l], f[:m]) for e, f, l, m in zip(source, target, source_lengths, target_lengths, strict=True)]


def run_nltk_step(params, *pairs):
    corpus, table = [AlignedSent(f, e[1:]) for e, f in list_sentence_pairs(*pairs)], params["translation"]
    model = IBMModel1(corpus, 0)
    for (e, f), value in np.ndenumerate(table):
        model.translation_table[f][e or None] = value
    model.train(corpus)
    new = np.array([[model.translation_table[f][e or None] for f in range(table.shape[1])] for e in range(len(table))])
    return {"translation": np.where(new == table, 0, new)}  # it leaves alone the pairs of words that never meet


def run_ibm1_step(params, *pairs):
    table, counts = params["translation"], np.zeros_like(params["translation"])
    for e, f in list_sentence_pairs(*pairs):
        for word in f:
            np.add.at(counts, (e, word), table[e, word] / table[e, word].sum())
    return {"translation": counts / counts.sum(1, keepdims=True)}


def test_nltk_miscounts_repeated_words():
    with pytest.raises(Mismatch, match="repeated in target") as caught:
        latentia.assert_step("ibm1", run_nltk_step, *PAIRS)
    words = [word for _, target in list_sentence_pairs(*caught.value.arguments) for word in target]
    assert len(words) == 3 and len(set(words)) == 2
    assert latentia.assert_step("ibm1", run_ibm1_step, *PAIRS, cases=10).cases == 10


def make_baum_welch_step(ignore_lengths):
    def step(params, x, lengths, K):
        start, A, B = params["start"], params["transition"], params["probs"]
        starts, transitions, emissions = np.zeros_like(start), np.zeros_like(A), np.zeros_like(B)
        for y in [x] if ignore_lengths else np.split(x, np.cumsum(lengths)[:-1]):
            alpha, beta = [start * B[:, y[0]]], [np.ones(K)]
            for t in range(1, len(y)):
                alpha.append(alpha[-1] @ A * B[:, y[t]])
                beta.insert(0, A @ (B[:, y[-t]] * beta[0]))
            alpha, beta = np.array(alpha) / alpha[-1].sum(), np.array(beta)
            starts += alpha[0] * beta[0]
            transitions += A * (alpha[:-1].T @ (B[:, y[1:]].T * beta[1:]))
            np.add.at(emissions.T, y, alpha * beta)
        counts = {"start": starts, "transition": transitions, "probs": emissions}
        return {name: table / table.sum(-1, keepdims=True) for name, table in counts.items()}

    return step


def test_ignored_sequence_boundaries_are_detected():
    x, lengths = np.random.default_rng(0).integers(3, size=40), np.array([10, 25, 5])
    assert latentia.assert_step("hmm", make_baum_welch_step(ignore_lengths=False), x, lengths, 2).cases == 25
    with pytest.raises(Mismatch) as caught:
        latentia.assert_step("hmm", make_baum_welch_step(ignore_lengths=True), x, lengths, 2)
    assert caught.value.arguments[1].tolist() == [1, 1]


def test_a_users_program_in_float32():
    def step(params, t, state_offset=0):
        r = torch.stack([1 - params["p"], params["p"]]) * params["rate"] * torch.exp(-params["rate"] * t[:, None])
        r = r / r.sum(1, keepdim=True)
        return {"p": r[:, 1 - state_offset].mean(), "rate": r.sum(0) / (t @ r)}

    model, args = example_programs.CLOSED_FORM["exponential_mixture"]
    assert latentia.assert_step(model, step, *args, cases=8).cases == 8
    with pytest.raises(Mismatch, match="p is") as caught:
        latentia.assert_step(model, lambda params, t: step(params, t, state_offset=1), *args)
    assert len(caught.value.arguments[0]) == 1
