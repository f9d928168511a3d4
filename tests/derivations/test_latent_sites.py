"""A latent variable is summed out, integrated out or refused by name. It is never fitted as a parameter."""

from itertools import product

import example_programs
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO, config_enumerate
from scipy import special

import latentia
from latentia.compiler.program_calls import build_call
from latentia.errors import InputError
from latentia.lifting.continuous_latents import find_continuous_latents
from latentia.lifting.tracing import trace_program

GROUP = torch.arange(12) % 4
Y = torch.linspace(-2, 2, 12) + GROUP


def sample_in_plate(scale):
    with pyro.plate("groups", 4):
        return pyro.sample("effect", dist.Normal(0.0, scale))


def sample_as_event(scale):
    return pyro.sample("effect", dist.Normal(0.0, scale).expand([4]).to_event(1))


def declare_scale():
    return pyro.param("scale", torch.tensor(1.0), constraint=example_programs.POSITIVE)


def sample_scale():
    return pyro.sample("scale", dist.HalfNormal(1.0))


RANDOM_EFFECTS = {
    "centred": lambda: sample_in_plate(declare_scale()),
    "non-centred": lambda: declare_scale() * sample_in_plate(1.0),
    "fixed prior": lambda: sample_in_plate(1.0),
    "no plate": lambda: sample_as_event(declare_scale().sqrt()),
    "hyperprior": lambda: sample_as_event(sample_scale()),
}


def build_mixed_model(sample_effects):
    def model(y, group):
        effects, mean = sample_effects(), pyro.param("mean", torch.tensor(0.0))
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(mean + effects[group], 1.0), obs=y)

    return model


@pytest.mark.parametrize("method", ["em", "hard", "map", "vb", "gibbs", "nuts"])
@pytest.mark.parametrize("name", RANDOM_EFFECTS)
def test_a_random_effect_is_refused_by_name(name, method):
    with pytest.raises(InputError, match="site 'effect' is a continuous latent"):
        latentia.fit(build_mixed_model(RANDOM_EFFECTS[name]), Y, GROUP, method=method)


@pytest.mark.parametrize("is_coefficient", [False, True])
def test_event_with_one_value_per_row_is_latent_unless_contracted(is_coefficient):
    def model(y):
        effect = pyro.sample("effect", dist.Normal(0.0, 1.0).expand([len(y)]).to_event(1))
        mean = torch.eye(len(y)) @ effect if is_coefficient else effect + 1
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(mean, declare_scale()), obs=y)

    expected = {} if is_coefficient else {"effect": "it has one value for each of the 12 rows"}
    assert find_continuous_latents(trace_program(build_call(model, (Y,), {}))) == expected


def test_a_short_random_walk_is_refused_by_name():
    def model(y):
        level = 0.0
        for t in range(len(y)):
            level = pyro.sample(f"level_{t}", dist.Normal(level, 1.0))
            pyro.sample(f"y_{t}", dist.Normal(level, declare_scale()), obs=y[t])

    with pytest.raises(InputError, match="site 'level_0' is a continuous latent"):
        latentia.fit(model, Y[:5])


def test_parameters_with_fixed_priors_are_not_latents():
    def polynomial(y):
        coefficients = [pyro.sample(f"beta_{power}", dist.Normal(0.0, 1.0)) for power in range(3)]
        with pyro.plate("rows", len(y)):
            pyro.sample("y", dist.Normal(sum(c * GROUP**n for n, c in enumerate(coefficients)), 1.0), obs=y)

    for model, args in [*example_programs.BAYESIAN.values(), (polynomial, [Y])]:
        assert find_continuous_latents(trace_program(build_call(model, tuple(args), {}))) == {}


def lda(words):
    concentration = pyro.param("concentration", torch.ones(2), constraint=example_programs.POSITIVE)
    topics = pyro.param("topics", example_programs.make_random_simplex(2, 4), constraint=example_programs.SIMPLEX)
    with pyro.plate("documents", words.shape[0], dim=-2):
        proportions = pyro.sample("proportions", dist.Dirichlet(concentration))
        with pyro.plate("tokens", words.shape[1], dim=-1):
            pyro.sample("words", dist.Categorical(topics[pyro.sample("z", dist.Categorical(proportions))]), obs=words)


def compute_lda_log_likelihood(concentration, topics, words):
    assignments = np.array(list(product(range(2), repeat=words.shape[1])))
    counts = np.eye(2)[assignments].sum(1)
    log_prior = special.betaln(*(concentration + counts).T) - special.betaln(*concentration)
    return np.log(topics[assignments, words[:, None]].prod(-1) @ np.exp(log_prior)).sum()


def test_variational_bayes_integrates_out_topic_proportions():
    rng, topics = np.random.default_rng(0), np.array([[0.7, 0.3, 0, 0], [0, 0, 0.4, 0.6]])
    words = np.array([rng.choice(4, 8, p=rng.dirichlet([0.5, 0.5]) @ topics) for _ in range(50)])
    fit = latentia.fit(lda, words, method="vb")
    exact = compute_lda_log_likelihood(fit.params["concentration"], fit.params["topics"], words)
    assert exact >= compute_lda_log_likelihood(np.full(2, 0.5), topics, words)
    assert exact - 0.01 < fit.log_likelihood <= exact + 1e-9  # the ELBO is tight where topics share no words
    assert fit.n_parameters <= 8
    for method in "em", "map":
        with pytest.raises(InputError, match="site 'proportions'"):
            latentia.fit(lda, words, method=method)
    with pytest.raises(InputError, match="site 'proportions'"):
        latentia.derive(lda, words)


@pytest.mark.parametrize("structure", ["pairs", "permutation"])
def test_a_site_that_couples_rows_is_refused_by_name(structure):
    def model(edges):
        table = pyro.param("table", torch.tensor([[0.7, 0.2], [0.3, 0.6]]), constraint=example_programs.UNIT)
        with pyro.plate("nodes", len(edges)):
            block = pyro.sample("block", dist.Categorical(torch.ones(2)))
            if structure == "permutation":
                return pyro.sample("edges", dist.Bernoulli(table[block, block[..., GROUP]]), obs=edges[0])
        with pyro.plate("sources", len(edges), dim=-2), pyro.plate("targets", len(edges), dim=-1):
            return pyro.sample("edges", dist.Bernoulli(table[block.unsqueeze(-1), block.unsqueeze(-2)]), obs=edges)

    with pytest.raises(InputError, match="site 'edges'"):
        latentia.fit(model, (GROUP[:, None] == GROUP).double())


@pytest.mark.filterwarnings("ignore:this is slow")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_batched", [False, True])
def test_a_masked_latent_that_is_still_read_is_summed_out_as_by_pyro(is_batched, seed):
    def model(y, is_present):
        transition = pyro.param(
            "transition", torch.tensor([[0.9, 0.1], [0.2, 0.8]]), constraint=example_programs.SIMPLEX
        )
        means, z = pyro.param("means", torch.tensor([0.0, 3.0])), 1
        for t in pyro.markov(range(len(y))):
            with poutine.mask(mask=is_present[t]):
                z = pyro.sample(f"z_{t}", dist.Categorical(transition[z]))
                pyro.sample(f"y_{t}", dist.Normal(means[z], 1.0), obs=y[t])

    def batched_model(y, is_present):
        with pyro.plate("batch", y.shape[1]):
            model(y, is_present)

    y, is_present = Y.reshape(6, 2), torch.arange(12).reshape(6, 2) % 5 != 4
    args = (y, is_present) if is_batched else (y[:, 0], is_present[:, 0])
    program = batched_model if is_batched else model
    with pyro.get_param_store().scope():
        expected = -TraceEnum_ELBO(max_plate_nesting=1).loss(config_enumerate(program), lambda *_: None, *args)
    assert latentia.fit(program, *args, max_iter=0, seed=seed).log_likelihood == pytest.approx(expected, rel=1e-6)
