"""A program is lifted correctly, or is rejected with a site's name and fitted by generalised EM."""

import example_programs
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.ops.indexing import Vindex
from scipy import stats

import latentia
from latentia.compiler.driver import bind_model
from latentia.errors import InputError
from latentia.fitting.warnings import FitWarning
from latentia.lifting import row_selection
from latentia.lifting.execution import ProgramCall
from latentia.lifting.tracing import trace_program


def switching_hmm(x):
    A = pyro.param("A", example_programs.make_random_simplex(2, 2), constraint=example_programs.SIMPLEX)
    early, late = pyro.param("early", torch.tensor([0.0, 1.0])), pyro.param("late", torch.tensor([0.0, 2.0]))
    z = 0
    for t in pyro.markov(range(len(x))):
        z = pyro.sample(f"z_{t}", dist.Categorical(A[z]))
        pyro.sample(f"x_{t}", dist.Normal((early if t < 50 else late)[z], 1.0), obs=x[t])


def test_branch_on_loop_counter_is_rejected():
    with pytest.raises(InputError, match=r"site 'x_\d': its distribution differs between the steps"):
        latentia.derive(switching_hmm, torch.zeros(120))


def student_t_mixture(x):
    loc = pyro.param("loc", torch.tensor([-1.0, 1.0]))
    with pyro.plate("n", len(x)):
        z = pyro.sample("z", dist.Categorical(torch.ones(2)))
        pyro.sample("x", dist.StudentT(4.0, loc[z], 1.0), obs=x)


def test_unliftable_program_falls_back_to_generalised_em():
    from scipy.optimize import minimize

    x = np.random.default_rng(0).standard_t(4, 60) + np.repeat([-3, 3], 30)
    with pytest.warns(FitWarning, match=r"site 'x'.*StudentT"):
        fit = latentia.fit(student_t_mixture, x)
    expected = minimize(lambda loc: -np.log(stats.t.pdf(x[:, None] - loc, 4).mean(1)).sum(), [-1, 1])
    assert fit.log_likelihood == pytest.approx(-expected.fun, abs=1e-5)
    assert "generalised EM" in fit.engine


def test_torch_module_parameters_are_fitted():
    net = torch.nn.Linear(1, 2)
    before = net.weight.clone()

    def model(x, y):
        pyro.module("net", net)
        with pyro.plate("n", len(y)):
            z = pyro.sample("z", dist.Categorical(torch.ones(2)))
            pyro.sample("y", dist.Normal(Vindex(net(x))[..., z], 0.1), obs=y)

    x = np.linspace(-1, 1, 40)
    init = {"net$$$weight": [[1.0], [-1.0]], "net$$$bias": [0.0, 1.0]}
    fit = latentia.fit(model, x[:, None], np.where(np.arange(40) % 2, 2 * x, 9 - 3 * x), init=init)
    assert fit.params["net$$$weight"].ravel() == pytest.approx([2, -3])
    assert torch.equal(net.weight, before)


def test_column_vector_is_not_broadcast_against_plate():
    t = np.linspace(0.1, 3, 8)
    with pytest.raises(InputError, match="no plate declares"):
        latentia.fit(example_programs.exponential_mixture, t[:, None])


def test_prior_on_square_table_uses_distinct_indices():
    model, args = example_programs.BAYESIAN["bayesian_hmm"]
    params = {"start": np.array([0.3, 0.7]), "A": np.array([[0.6, 0.4], [0.1, 0.9]]), "rates": np.array([1.0, 4.0])}
    rows = sum(stats.dirichlet.logpdf(row, a) for row, a in zip(params["A"], 2 + np.eye(2), strict=True))
    others = stats.dirichlet.logpdf(params["start"], [2, 2]) + stats.gamma.logpdf(params["rates"], [2, 6]).sum()
    assert bind_model(model, tuple(args), {}, "map").problem.penalty(params) == pytest.approx(rows + others)


def test_lifting_preserves_global_state():
    model, args = example_programs.CLOSED_FORM["exponential_mixture"]
    with pyro.get_param_store().scope():
        pyro.param("rate", torch.tensor([7.0, 7.0]))
        state = torch.get_rng_state()
        assert bind_model(model, tuple(args), {}).problem.initial["rate"].tolist() == [0.5, 3.0]
        assert {name: p.tolist() for name, p in pyro.get_param_store().items()} == {"rate": [7.0, 7.0]}
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_default_dtype() is torch.float32


def topic_mixture(word, emission):
    table = pyro.param(
        "table", example_programs.make_random_simplex(3, int(word.max()) + 1), constraint=example_programs.SIMPLEX
    )
    with pyro.plate("tokens", len(word)):
        pyro.sample("word", emission(table, pyro.sample("z", dist.Categorical(torch.ones(3)))), obs=word)


def make_overwritten_emission(table, z):
    copy = table.clone()
    rows = copy[z]
    copy.zero_()
    rows[:, 0] = 5.0
    return dist.Categorical(rows)


EMISSIONS = {
    "probs": lambda table, z: dist.Categorical(table[z]),
    "logits": lambda table, z: dist.Categorical(logits=(3 * table)[z]),
    "softmax": lambda table, z: dist.Categorical(table[z].softmax(dim=-1)),
    "softmax over rows": lambda table, z: dist.Categorical(table[z].softmax(0)),
    "two selections": lambda table, z: dist.Categorical(table[z] / table[2 - z]),
    "concatenated": lambda table, z: dist.Categorical(torch.cat([table[z], table[z] ** 2], -1)),
    "overwritten": make_overwritten_emission,
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_lazy_rows_match_eager_log_joint(monkeypatch, name):
    call = ProgramCall(topic_mixture, (torch.arange(40) % 7, EMISSIONS[name]), {})
    expected = trace_program(call).log_joint
    monkeypatch.setattr(row_selection, "MAX_EAGER_ENTRY_COUNT", 0)
    assert trace_program(call).log_joint == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("name", ["probs", "logits", "softmax"])
def test_large_vocabulary_is_not_copied_per_token(name):
    word = torch.arange(1_000_000) * 7 % 300_000  # its rows would take 2.4 TB
    recording = trace_program(ProgramCall(topic_mixture, (word, EMISSIONS[name]), {}))
    table, z = recording.trial["table"], recording.latents[0].arguments["value"].value
    log_p = table.log() if name == "probs" else (table * (3 if name == "logits" else 1)).log_softmax(-1)
    assert recording.log_joint == pytest.approx(float(log_p[z, word].sum()) - len(word) * np.log(3), rel=1e-12)


def test_prebuilt_distribution_is_scored_in_float64():
    noise, x = dist.Normal(torch.tensor(0.25), torch.tensor(3.0)), torch.tensor([0.5, 1.75])

    def model():
        pyro.sample("x", noise, obs=x)

    assert trace_program(ProgramCall(model, (), {})).log_joint == pytest.approx(
        stats.norm.logpdf([0.5, 1.75], 0.25, 3).sum(), 1e-14
    )
