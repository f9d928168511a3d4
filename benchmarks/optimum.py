"""How often the default fit reaches the log-likelihood of the parameters that generated the data.

    python benchmarks/optimum.py [--first-seed 1000] [--seeds 8] [KIND ...]

Each seed gives one data set of each kind. The search was tuned on seeds below 100. The generating log-likelihood is
computed by SciPy and hmmlearn. To measure another version of Latentia, put it on PYTHONPATH.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from scipy import special, stats

import latentia

TARGET_SHARE = 0.95
RARE_STATE_SHARE = 0.003


class DataSet(NamedTuple):
    description: str
    call: tuple  # the arguments of `latentia.fit`
    states: np.ndarray  # N: the generating state of each row
    log_likelihood: float  # of the generating parameters


def draw_centres(rng, count, dimension, separation):
    """count × dimension: uniform in a cube, which grows until the points are at least `separation` apart."""
    centres, side = [], separation
    while len(centres) < count:
        candidate = rng.uniform(0, side, dimension)
        if all(np.linalg.norm(candidate - centre) >= separation for centre in centres):
            centres.append(candidate)
        else:
            side *= 1.02
    return rng.permutation(centres)


def draw_sizes(rng, count):
    """Cluster sizes from 5,000 down to 20, log-uniform between them."""
    return np.array([5000, *np.exp(rng.uniform(np.log(20), np.log(5000), count - 2)).astype(int), 20])


def draw_covariances(rng, count, dimension, covariance):
    """count × dimension × dimension, with standard deviations from 0.6 to 1.4 along the principal axes."""
    scales = rng.uniform(
        0.6, 1.4, (1 if covariance == "tied" else count, 1 if covariance == "spherical" else dimension)
    )
    roots = np.eye(dimension) * scales[:, None, :]
    if covariance in ("full", "tied"):
        roots = np.linalg.qr(rng.normal(size=roots.shape)).Q @ roots
    return np.broadcast_to(roots @ roots.mT, (count, dimension, dimension))


def sample_mixture(rng, sizes, components):
    """Return the shuffled rows, their states and the log-likelihood, for frozen SciPy distributions."""
    states = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    width = np.size(components[0].rvs(random_state=rng))
    x, log_densities = np.empty((len(states), width)), []
    for state, (size, component) in enumerate(zip(sizes, components, strict=True)):
        shape = (size, width) if hasattr(component, "logpmf") else size
        x[states == state] = component.rvs(shape, random_state=rng).reshape(size, width)
    for component in components:
        log_densities.append(component.logpmf(x).sum(1) if hasattr(component, "logpmf") else component.logpdf(x))
    return x, states, special.logsumexp(np.transpose(log_densities) + np.log(sizes / sizes.sum()), 1).sum()


def generate_small_clusters(covariance, rng, max_count=20):
    count, dimension = int(rng.integers(4, max_count + 1)), int(rng.choice([2, 3, 5, 10]))
    separation = rng.uniform(5, 10)
    means = draw_centres(rng, count, dimension, separation)
    components = list(
        map(stats.multivariate_normal, means, draw_covariances(rng, count, dimension, covariance), strict=True)
    )
    x, states, log_likelihood = sample_mixture(rng, draw_sizes(rng, count), components)
    description = f"K={count}, D={dimension}, separation {separation:.1f}"
    return DataSet(description, ("gmm", x, count, covariance), states, log_likelihood)


def generate_noise_columns(covariance, rng):
    count, informative, noise = int(rng.integers(2, 6)), int(rng.integers(1, 4)), int(rng.choice([10, 20, 30]))
    means = np.pad(draw_centres(rng, count, informative, rng.uniform(5, 8)), ((0, 0), (0, noise)))
    order, units = rng.permutation(informative + noise), np.exp(rng.normal(size=informative + noise))
    components = [stats.multivariate_normal(mean[order] * units, np.diag(units**2)) for mean in means]
    x, states, log_likelihood = sample_mixture(rng, rng.integers(200, 1000, count), components)
    description = f"K={count}, {informative} informative and {noise} noise columns"
    return DataSet(description, ("gmm", x, count, covariance), states, log_likelihood)


def generate_poisson_clusters(rng):
    count, dimension = int(rng.integers(4, 13)), int(rng.choice([1, 3, 6]))
    rates = (1 + draw_centres(rng, count, dimension, rng.uniform(5, 8)) / 2) ** 2  # √x has standard deviation ½
    x, states, log_likelihood = sample_mixture(rng, draw_sizes(rng, count), list(map(stats.poisson, rates)))
    return DataSet(f"K={count}, D={dimension}", ("mixture", x, count, "poisson"), states, log_likelihood)


def generate_rare_state(family, rng, step_counts=(20_000, 50_000, 100_000)):
    """A chain whose last state has RARE_STATE_SHARE of the steps in expectation."""
    count, dimension, step_count = int(rng.integers(3, 7)), int(rng.integers(1, 4)), int(rng.choice(step_counts))
    durations = np.append(rng.uniform(20, 100, count - 1), rng.uniform(3, 15))
    shares = np.append(np.full(count - 1, (1 - RARE_STATE_SHARE) / (count - 1)), RARE_STATE_SHARE)
    # Symmetric flows between states make `shares` the stationary distribution.
    exits = shares / durations
    flows = np.minimum.outer(exits, exits) / (count - 1)
    transition = flows / shares[:, None] * (1 - np.eye(count))
    transition += np.diag(1 - transition.sum(1))
    states, cumulative = [0], transition.cumsum(1).tolist()
    for uniform in rng.random(step_count - 1).tolist():
        states.append(sum(bound < uniform for bound in cumulative[states[-1]][:-1]))
    centres = draw_centres(rng, count, dimension, rng.uniform(3, 5))
    if family == "poisson":
        oracle = PoissonHMM(count)
        oracle.lambdas_ = (1 + centres / 2) ** 2
        x = rng.poisson(oracle.lambdas_[states])
    else:
        oracle = GaussianHMM(count, "diag")
        oracle.means_, oracle.covars_ = centres, np.ones_like(centres)
        x = rng.normal(centres[states])
    oracle.startprob_, oracle.transmat_ = shares, transition
    description = f"K={count}, D={dimension}, {step_count} steps"
    return DataSet(description, ("hmm", x, None, count, family), np.array(states), oracle.score(x))


KINDS = {
    **{f"small-{name}": partial(generate_small_clusters, name) for name in ("full", "diagonal", "spherical", "tied")},
    "small-poisson": generate_poisson_clusters,
    **{f"noise-{name}": partial(generate_noise_columns, name) for name in ("full", "diagonal")},
    **{f"rare-{name}": partial(generate_rare_state, name) for name in ("gaussian", "poisson")},
}


def generate_data_set(kind, seed):
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", choices=KINDS, help=", ".join(KINDS))
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=8, help="data sets of each kind")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    outcomes = []
    print("| kind | reached | E-steps, median | CPU seconds, median |\n|---|---|---|---|")
    for kind in options.kinds or KINDS:
        e_steps, seconds = [], []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            data = generate_data_set(kind, seed)
            started = time.process_time()
            fit = latentia.fit(*data.call)
            seconds.append(time.process_time() - started)
            e_steps.append(fit.e_steps)
            # A fit that owes its likelihood to a collapsed state or to omitted rows does not count.
            is_regular = not (fit.collapsed or fit.diagnostics)
            outcomes.append(is_regular and fit.log_likelihood >= data.log_likelihood)
            if not outcomes[-1]:
                deficit = data.log_likelihood - fit.log_likelihood
                print(f"{kind}, seed {seed} ({data.description}): deficit {deficit:.1f}", file=sys.stderr)
        reached = sum(outcomes[-options.seeds :])
        print(
            f"| {kind} | {reached} of {options.seeds} | {np.median(e_steps):.0f} | {np.median(seconds):.2f} |",
            flush=True,
        )
    print(f"| all | {sum(outcomes)} of {len(outcomes)}, {np.mean(outcomes):.1%} (target {TARGET_SHARE:.0%}) | | |")
    return int(np.mean(outcomes) < TARGET_SHARE)


if __name__ == "__main__":
    sys.exit(main())
