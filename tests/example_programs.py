"""Pyro programs that are not built in, in the various styles that users write, each with a small data set.

`CLOSED_FORM`, `NUMERICAL` and `BAYESIAN` map a program's name to it and its arguments, by the kind of its M-step.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions import constraints
from pyro.infer import config_enumerate
from pyro.nn import PyroModule, PyroParam
from pyro.ops.indexing import Vindex

SIMPLEX, POSITIVE, UNIT = constraints.simplex, constraints.positive, constraints.unit_interval


def make_random_simplex(*shape):
    return torch.rand(shape).add(0.5).softmax(-1)


def regression_mixture(X, y, K=2):
    weights = pyro.param("weights", torch.ones(K) / K, constraint=SIMPLEX)
    beta = pyro.param("beta", torch.randn(K, X.shape[1]))
    sigma = pyro.param("sigma", torch.ones(K), constraint=POSITIVE)
    with pyro.plate("data", len(y)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("y", dist.Normal((X * beta[z]).sum(-1), sigma[z]), obs=y)


@config_enumerate
def line_mixture(x, y):
    logits = pyro.param("logits", torch.zeros(2))
    a, b = pyro.param("a", torch.tensor([-1.0, 1.0])), pyro.param("b", torch.tensor([0.5, -0.5]))
    log_scale = pyro.param("log_scale", torch.tensor(0.0))
    with pyro.plate("data", len(x)):
        z = pyro.sample("z", dist.Categorical(logits=logits))
        pyro.sample("y", dist.Normal(a[z] + b[z] * x, log_scale.exp()), obs=y)


def exponential_mixture(t):
    assert (t > 0).all()
    p = pyro.param("p", torch.tensor(0.4), constraint=UNIT)
    rate = pyro.param("rate", torch.tensor([0.5, 3.0]), constraint=POSITIVE)
    with pyro.plate("n", t.size(0)):
        fast = pyro.sample("fast", dist.Bernoulli(p), infer={"enumerate": "parallel"})
        pyro.sample("t", dist.Exponential(rate[fast.long()]), obs=t)


def latent_class_model(answers, asked, K=2):
    N, D = answers.shape
    classes = pyro.param("classes", torch.full((K,), 1 / K), constraint=SIMPLEX)
    yes = pyro.param("yes", 0.2 + 0.6 * torch.rand(K, D), constraint=UNIT)
    people, items = pyro.plate("people", N, dim=-2), pyro.plate("items", D, dim=-1)
    with people:
        c = pyro.sample("c", dist.Categorical(classes))
        with items as d, poutine.mask(mask=asked):
            pyro.sample("answers", dist.Bernoulli(Vindex(yes)[c, d]), obs=answers)


def plsa(document, word, K=2):
    theta = pyro.param("theta", make_random_simplex(int(document.max()) + 1, K), constraint=SIMPLEX)
    phi = pyro.param("phi", make_random_simplex(K, int(word.max()) + 1), constraint=SIMPLEX)
    with pyro.plate("tokens", len(word)):
        topic = pyro.sample("topic", dist.Categorical(theta[document]))
        pyro.sample("word", dist.Categorical(phi[topic]), obs=word)


def plsa_in_plates(words, K=2):
    theta = pyro.param("theta", make_random_simplex(len(words), K), constraint=SIMPLEX)
    phi = pyro.param("phi", make_random_simplex(K, int(words.max()) + 1), constraint=SIMPLEX)
    with pyro.plate("documents", words.shape[0], dim=-2), pyro.plate("words", words.shape[1], dim=-1):
        topic = pyro.sample("topic", dist.Categorical(theta.unsqueeze(-2)))
        pyro.sample("word", dist.Categorical(phi[topic]), obs=words)


def poisson_hmm(counts, K=2):
    initial = pyro.param("initial", make_random_simplex(K), constraint=SIMPLEX)
    A = pyro.param("A", make_random_simplex(K, K), constraint=SIMPLEX)
    rates = pyro.param("rates", torch.linspace(1, 4, K), constraint=POSITIVE)
    probs = initial
    for t, count in enumerate(counts):
        z = pyro.sample(f"state{t}", dist.Categorical(probs))
        pyro.sample(f"count{t}", dist.Poisson(rates[z]), obs=count)
        probs = A[z]


def autoregressive_hmm(y, K=2):
    A = pyro.param("A", make_random_simplex(K, K), constraint=SIMPLEX)
    a, c = pyro.param("a", torch.linspace(-0.5, 0.5, K)), pyro.param("c", torch.zeros(K))
    sigma = pyro.param("sigma", torch.ones(K), constraint=POSITIVE)
    z = pyro.sample("z_init", dist.Categorical(torch.ones(K) / K))
    for t in pyro.markov(range(1, len(y))):
        z = pyro.sample(f"z_{t}", dist.Categorical(A[z]))
        pyro.sample(f"y_{t}", dist.Normal(c[z] + a[z] * y[t - 1], sigma[z]), obs=y[t])


def vector_autoregressive_hmm(y, K=2):
    D = y.shape[1]
    start, A = (
        pyro.param("start", make_random_simplex(K), constraint=SIMPLEX),
        pyro.param("A", make_random_simplex(K, K), constraint=SIMPLEX),
    )
    F = pyro.param("F", 0.3 * torch.randn(K, D, D))
    L = pyro.param("L", torch.eye(D), constraint=constraints.lower_cholesky)
    for t in pyro.markov(range(1, len(y))):
        z = pyro.sample(f"z_{t}", dist.Categorical(start if t == 1 else A[z]))  # noqa: F821
        pyro.sample(f"y_{t}", dist.MultivariateNormal(F[z] @ y[t - 1], scale_tril=L), obs=y[t])


def ragged_hmm(sequences, K=2):
    A, B = (
        pyro.param("A", make_random_simplex(K, K), constraint=SIMPLEX),
        pyro.param("B", make_random_simplex(K, 3), constraint=SIMPLEX),
    )
    for s in pyro.plate("sequences", len(sequences)):
        z = 0
        for t in pyro.markov(range(len(sequences[s]))):
            z = pyro.sample(f"z_{s}_{t}", dist.Categorical(A[z]))
            pyro.sample(f"x_{s}_{t}", dist.Categorical(B[z]), obs=sequences[s][t])


def masked_hmm(x, real, K=2):
    start, A = pyro.param("start", torch.zeros(K)), pyro.param("A", torch.randn(K, K))
    loc, precision = pyro.param("loc", torch.arange(K) * 1.0), pyro.param("tau", torch.ones(K), constraint=POSITIVE)
    z = None
    with pyro.plate("batch", x.shape[0]):
        for t in pyro.markov(range(x.shape[1])):
            with poutine.mask(mask=real[:, t]):
                z = pyro.sample(f"z{t}", dist.Categorical(logits=start if z is None else A[z]))
                pyro.sample(f"x{t}", dist.Normal(loc[z], precision[z].rsqrt()), obs=x[:, t])


def mixed_type_mixture(height, visits, exposure, tries):
    weights = pyro.param("weights", torch.ones(2), constraint=POSITIVE)
    mu, s = pyro.param("mu", torch.tensor([0.0, 1.0])), pyro.param("s", torch.ones(2), constraint=POSITIVE)
    rate = pyro.param("rate", torch.tensor([1.0, 2.0]), constraint=POSITIVE)
    odds = pyro.param("odds", torch.tensor([-0.5, 0.5]))
    with pyro.plate("n", len(height)):
        z = pyro.sample("z", dist.Categorical(weights / weights.sum()))
        pyro.sample("height", dist.LogNormal(mu[z], s[z]), obs=height)
        pyro.sample("visits", dist.Poisson(rate[z] * exposure), obs=visits)
        pyro.sample("tries", dist.Geometric(logits=odds[z]), obs=tries)


def multinomial_mixture(counts, K=2):
    weights = pyro.param("weights", make_random_simplex(K), constraint=SIMPLEX)
    topics = pyro.param("topics", make_random_simplex(K, counts.shape[1]), constraint=SIMPLEX)
    with pyro.plate("documents", len(counts)):
        z = pyro.sample("z", dist.OneHotCategorical(weights))
        pyro.sample("counts", dist.Multinomial(1, z @ topics, validate_args=False), obs=counts)


def dawid_skene(ratings, K=2):
    """Each rater has a confusion matrix."""
    prior = pyro.param("prior", make_random_simplex(K), constraint=SIMPLEX)
    confusion = pyro.param("confusion", make_random_simplex(ratings.shape[1], K, 3), constraint=SIMPLEX)
    with pyro.plate("items", len(ratings)):
        truth = pyro.sample("truth", dist.Categorical(prior))
        for j in range(ratings.shape[1]):
            pyro.sample(f"rating_{j}", dist.Categorical(confusion[j, truth]), obs=ratings[:, j])


def contaminated_normal(x, weight):
    share = pyro.param("share", torch.tensor(0.2), constraint=UNIT)
    centre = pyro.param("centre", torch.tensor(0.0))
    narrow, wide = (
        pyro.param(name, torch.tensor(v), constraint=POSITIVE) for name, v in [("narrow", 1.0), ("wide", 3.0)]
    )
    with pyro.plate("n", len(x)), poutine.scale(scale=weight):
        odd = pyro.sample("odd", dist.Bernoulli(share))
        pyro.sample("x", dist.Normal(centre, torch.where(odd == 1, wide, narrow)), obs=x)


class SegmentModule(PyroModule):
    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(2))
        self.alternative = PyroParam(torch.tensor([1.5]))
        self.scale = PyroParam(torch.ones(2, 1), POSITIVE)

    def forward(self, x, treated, visits):
        rate = pyro.param("rate", torch.tensor([1.0, 2.0]), constraint=POSITIVE)
        boosted = pyro.param("boosted", torch.tensor(3.0), constraint=POSITIVE)
        locs = torch.cat([torch.zeros(1), self.alternative])
        with pyro.plate("n", len(x)):
            z = pyro.sample("z", dist.Categorical(logits=self.logits))
            pyro.sample("x", dist.Normal(locs[z].unsqueeze(-1), self.scale[z]).to_event(1), obs=x)
            one_hot = torch.nn.functional.one_hot(z, 2).float()
            pyro.sample("visits", dist.Poisson(torch.where(treated, boosted, one_hot @ rate)), obs=visits)


def semi_supervised_mixture(known, labels, x):
    weights = pyro.param("weights", make_random_simplex(2), constraint=SIMPLEX)
    mu = pyro.param("mu", torch.tensor([-1.0, 1.0]))
    for part, values, y in ("known", known, labels), ("unknown", x, None):
        with pyro.plate(part, len(values)):
            z = pyro.sample(f"{part} class", dist.Categorical(weights), obs=y)
            pyro.sample(f"{part} x", dist.Normal(mu[z], 1.0), obs=values)


def input_output_hmm(action, y):
    """An input selects the transition matrix."""
    A = pyro.param("A", make_random_simplex(3, 2, 2), constraint=SIMPLEX)
    loc, z = pyro.param("loc", torch.tensor([-1.0, 1.0])), 0
    for t in pyro.markov(range(len(y))):
        z = pyro.sample(f"z{t}", dist.Categorical(Vindex(A)[action[t], z]))
        pyro.sample(f"y{t}", dist.Normal(loc[z], 1.0), obs=y[t])


def gamma_mixture(x, K=2):
    weights = pyro.param("weights", make_random_simplex(K), constraint=SIMPLEX)
    shape = pyro.param("shape", torch.linspace(1, 3, K), constraint=POSITIVE)
    rate = pyro.param("rate", torch.ones(K), constraint=POSITIVE)
    with pyro.plate("n", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Gamma(shape[z], rate[z]), obs=x)


def mixture_of_experts(x, y):
    """The gate is a logistic regression, which has no closed_form form."""
    gate = pyro.param("gate", torch.tensor(0.3))
    slope = pyro.param("slope", torch.tensor([-1.0, 1.0]))
    with pyro.plate("n", len(x)):
        z = pyro.sample("z", dist.Bernoulli(logits=gate * x))
        pyro.sample("y", dist.Normal(slope[z.long()] * x, 0.5), obs=y)


def bayesian_gmm(x, K=2):
    D = x.shape[1]
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((K,), 2.0)))
    with pyro.plate("components", K):
        precision = pyro.sample("precision", dist.Wishart(D + 2.0, torch.eye(D)))
        means = pyro.sample("means", dist.MultivariateNormal(torch.zeros(D), precision_matrix=0.5 * precision))
    with pyro.plate("data", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.MultivariateNormal(means[z], precision_matrix=precision[z]), obs=x)


def normal_gamma_mixture(x, K=2):
    weights = pyro.sample("weights", dist.Dirichlet(2 * torch.ones(K)))
    with pyro.plate("components", K):
        tau = pyro.sample("tau", dist.Gamma(3.0, 2.0))
        mu = pyro.sample("mu", dist.Normal(1.0, (0.5 * tau).rsqrt()))
    with pyro.plate("data", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(mu[z], 1 / tau[z].sqrt()), obs=x)


def independent_prior_mixture(x, K=2):
    weights = pyro.param("weights", make_random_simplex(K), constraint=SIMPLEX)
    variance = pyro.sample("variance", dist.InverseGamma(3.0, 2.0))
    locs = pyro.sample("locs", dist.Normal(0.0, 3.0).expand([K]).to_event(1))
    with pyro.plate("data", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(locs[z], variance.sqrt()), obs=x)


def bayesian_regression_mixture(X, y, K=2):
    weights = pyro.sample("weights", dist.Dirichlet(2 * torch.ones(K)))
    beta = pyro.sample("beta", dist.Normal(0.0, 2.0).expand([K, X.shape[1]]).to_event(2))
    tau = pyro.sample("tau", dist.Gamma(2.0, 1.0).expand([K]).to_event(1))
    with pyro.plate("data", len(y)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("y", dist.Normal((X * beta[z]).sum(-1), tau[z] ** -0.5), obs=y)


def beta_binomial_mixture(heads):
    share = pyro.sample("share", dist.Beta(2.0, 3.0))
    bias = pyro.sample("bias", dist.Beta(torch.tensor([2.0, 5.0]), torch.tensor([5.0, 2.0])).to_event(1))
    with pyro.plate("rounds", len(heads)):
        z = pyro.sample("z", dist.Bernoulli(share))
        pyro.sample("heads", dist.Binomial(10, bias[z.long()]), obs=heads)


def bayesian_hmm(counts, K=2):
    start = pyro.sample("start", dist.Dirichlet(2 * torch.ones(K)))
    A = pyro.sample("A", dist.Dirichlet(2 + torch.eye(K)).to_event(1))
    rates = pyro.sample("rates", dist.Gamma(torch.linspace(2, 6, K), 1.0).to_event(1))
    z = None
    for t in pyro.markov(range(len(counts))):
        z = pyro.sample(f"z_{t}", dist.Categorical(start if z is None else A[z]))
        pyro.sample(f"x_{t}", dist.Poisson(rates[z]), obs=counts[t])


def _build_examples():
    def make_counts(value_count, *shape):
        return torch.randperm(torch.Size(shape).numel()).remainder(value_count).reshape(shape)

    x, y, X = torch.randn(12), torch.randn(12), torch.randn(12, 3)
    closed_form = [
        (regression_mixture, X, y),
        (line_mixture, x, y),
        (exponential_mixture, x.exp()),
        (latent_class_model, make_counts(2, 9, 3).float(), make_counts(5, 9, 3) > 0),
        (plsa, make_counts(3, 12), make_counts(4, 12)),
        (plsa_in_plates, make_counts(4, 3, 5)),
        (poisson_hmm, make_counts(5, 7).float()),
        (autoregressive_hmm, y[:9]),
        (vector_autoregressive_hmm, X[:10, :2]),
        (ragged_hmm, [make_counts(3, n) for n in (4, 1, 3)]),
        (masked_hmm, X.T[:, :4].clone(), torch.arange(4) < torch.tensor([[4], [2], [3]])),
        (mixed_type_mixture, x.exp(), make_counts(4, 12).float(), 0.5 + torch.rand(12), make_counts(3, 12).float()),
        (multinomial_mixture, make_counts(3, 6, 4).float()),
        (dawid_skene, make_counts(3, 8, 4)),
        (contaminated_normal, x, 0.5 + torch.rand(12)),
        (SegmentModule(), x[:, None], make_counts(3, 12) == 0, make_counts(5, 12).float()),
        (semi_supervised_mixture, y[:5], make_counts(2, 5), x),
        (input_output_hmm, make_counts(3, 9), y[:9]),
    ]
    numerical = [(gamma_mixture, x.exp()), (mixture_of_experts, x, y)]
    bayesian = [
        (bayesian_gmm, X[:, :2].clone()),
        (normal_gamma_mixture, x),
        (independent_prior_mixture, x),
        (bayesian_regression_mixture, X, y),
        (beta_binomial_mixture, make_counts(11, 6).float()),
        (bayesian_hmm, make_counts(7, 7).float()),
    ]
    return (
        {getattr(model, "__name__", "module"): (model, args) for model, *args in group}
        for group in (closed_form, numerical, bayesian)
    )


with torch.random.fork_rng():
    torch.manual_seed(0)
    CLOSED_FORM, NUMERICAL, BAYESIAN = _build_examples()
