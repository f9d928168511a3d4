"""Valid Pyro programs that use structural zeros, module-local parameters or `DiscreteHMM`."""

from itertools import product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.nn import PyroModule, PyroParam
from scipy import optimize, special, stats

import latentia
from latentia.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:this is slow")

# The distribution given the 0/1 latent, SciPy's for an active row, and the upper bound of its parameter.
ZERO_INFLATED = {
    "poisson": (lambda z, rate: dist.Poisson(z * rate), stats.poisson, 10),
    "poisson_where": (lambda z, rate: dist.Poisson(torch.where(z == 1, rate, 0.0)), stats.poisson, 10),
    "binomial": (lambda z, p: dist.Binomial(6, z * p), lambda p: stats.binom(6, p), 0.99),
}


@pytest.mark.parametrize("engine", ["auto", "pyro"])
@pytest.mark.parametrize("family", ZERO_INFLATED)
def test_zero_inflated_model_reaches_the_maximum_likelihood(family, engine):
    make_distribution, make_reference, upper_bound = ZERO_INFLATED[family]
    rng = np.random.default_rng(3)
    counts = rng.binomial(6, 0.35, 150) * (rng.random(150) < 0.7) * 1.0

    def model(counts):
        share = pyro.param("share", torch.tensor(0.5), constraint=constraints.unit_interval)
        constraint = constraints.positive if upper_bound > 1 else constraints.unit_interval
        theta = pyro.param("theta", torch.tensor(0.6), constraint=constraint)
        with pyro.plate("rows", len(counts)):
            pyro.sample("counts", make_distribution(pyro.sample("z", dist.Bernoulli(share)), theta), obs=counts)

    def compute_loss(point):
        share, theta = point
        return -np.log(share * make_reference(theta).pmf(counts) + (1 - share) * (counts == 0)).sum()

    expected = optimize.minimize(compute_loss, [0.5, 0.5], bounds=[(0.01, 0.99), (0.01, upper_bound)])
    fit = latentia.fit(model, counts, engine=engine)
    assert fit.log_likelihood == pytest.approx(-expected.fun, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(-compute_loss([fit.params["share"], fit.params["theta"]]), abs=1e-9)
    assert fit.posterior()["z"][counts > 0, 0].max() == 0
    assert fit.decode()["z"][counts > 0].min() == 1


class Emission(PyroModule):
    def __init__(self):
        super().__init__()
        self.means = PyroParam(torch.tensor([-1.0, 1.0]))
        self.scales = PyroParam(torch.ones(2), constraints.positive)

    def forward(self, z, x, name="x"):
        pyro.sample(name, dist.Normal(self.means[z], self.scales[z]), obs=x)


class Mixture(PyroModule):
    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(2))
        self.emission = Emission()

    def forward(self, x):
        with pyro.plate("rows", len(x)):
            self.emission(pyro.sample("z", dist.Categorical(logits=self.logits)), x)


def make_clusters():
    return np.random.default_rng(0).normal(size=60) + 6 * (np.arange(60) % 3 == 0)


@pytest.mark.parametrize("engine", ["auto", "pyro"])
def test_module_local_parameters_are_fitted(engine):
    with pyro.settings.context(module_local_params=True):
        x, module = make_clusters(), Mixture()
        fit = latentia.fit(module, x, engine=engine)
    assert fit.params.keys() == {"logits", "emission.means", "emission.scales"}
    densities = stats.norm(fit.params["emission.means"], fit.params["emission.scales"]).pdf(x[:, None])
    assert fit.log_likelihood == pytest.approx(np.log(densities @ special.softmax(fit.params["logits"])).sum())
    assert fit.log_likelihood == pytest.approx(latentia.fit("gmm", x, 2).log_likelihood, abs=1e-4)
    assert module.emission.means.tolist() == [-1, 1]


def test_module_local_parameters_with_one_name_are_not_tied():
    with pyro.settings.context(module_local_params=True):
        first, second = Emission(), Emission()

    def model(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Categorical(torch.ones(2)))
            first(z, x)
            second(z, -x, "y")

    with pyro.settings.context(module_local_params=True), pytest.raises(InputError, match="named 'means'"):
        latentia.fit(model, make_clusters())


INITIAL = np.array([0.7, 0.2, 0.1])
TRANSITIONS = np.array(
    [[[0.6, 0.4, 0.0], [0.1, 0.5, 0.4], [0.3, 0.2, 0.5]], [[0.1, 0.2, 0.7], [0.8, 0.1, 0.1], [0.25, 0.7, 0.05]]]
)


@pytest.mark.parametrize("regime_count", [1, 2])
def test_discrete_hmm_states_match_brute_force(regime_count):
    def model(x):
        means = pyro.param("means", torch.tensor([-1.0, 0.0, 1.5]))
        with pyro.plate("sequences", len(x)):
            regime = pyro.sample("regime", dist.Categorical(torch.ones(2))) if regime_count > 1 else 0
            transition = torch.tensor(TRANSITIONS).log()[regime].unsqueeze(-3)
            pyro.sample("x", dist.DiscreteHMM(torch.tensor(INITIAL).log(), transition, dist.Normal(means, 1)), obs=x)

    x = np.random.default_rng(1).normal(size=(5, 4))
    fit = latentia.fit(model, x, max_iter=2, tol=0)
    posterior, decoded = fit.posterior()["x"], fit.decode()["x"]
    paths = np.array(list(product(range(3), repeat=4)))
    transitions = TRANSITIONS[:regime_count]
    prior = (INITIAL @ transitions)[:, paths[:, 0]] * transitions[:, paths[:, :-1], paths[:, 1:]].prod(-1)
    for index, sequence in enumerate(x):
        joint = prior * stats.norm(fit.params["means"][paths]).pdf(sequence).prod(-1)
        expected = np.einsum("rp,ptk->tk", joint / joint.sum(), np.eye(3)[paths])
        np.testing.assert_allclose(posterior[index], expected, atol=1e-12)
        assert decoded[index].tolist() == paths[joint.max(0).argmax()].tolist()
