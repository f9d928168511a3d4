"""What an EM step costs with weights, labels, missing values, other emissions, and a user's program.

python benchmarks/options.py
"""

import logging
import runpy
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from hmmlearn import hmm
from reporting import format_ms, format_ratio, print_header, print_row, time_call
from sklearn.mixture import GaussianMixture
from workloads import Workload, generate_case

import latentia

EXAMPLE_PROGRAMS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "example_programs.py"))
RNG = np.random.default_rng(0)


def time_step(*args, **options):
    """Seconds for an E-step and an M-step."""
    fit = latentia.fit(*args, n_init=1, max_iter=3, accelerate=False, **options)
    return time_call(lambda: fit.em.init(fit.params), min_repeats=3, budget=0.3)[0]


def time_peer_step(model, m_step, *data):
    """From one M-step to the next, which leaves out its start."""
    times, real = [], getattr(model, m_step)
    setattr(model, m_step, lambda *args, **options: (real(*args, **options), times.append(time.perf_counter())))
    model.fit(*data)
    return np.diff(times).min()


def add_missing_values(x, share):
    return np.where(RNG.random(x.shape) < share, np.nan, x)


def time_options():
    print_header("mixture, N=200k, K=8", "EM step, ms", "times the plain step")
    for D, covariance in (8, "full"), (30, "full"), (30, "diag"):
        x = generate_case(Workload("", 8, D, covariance, 200_000)).X
        plain = time_step("gmm", x, 8, covariance)
        for title, data, extras in (
            ("weights", x, {"weights": RNG.random(len(x))}),
            ("a tenth labelled", x, {"labels": RNG.integers(-72, 8, len(x)).clip(-1)}),
            ("hard EM", x, {"method": "hard"}),
            ("1% missing", add_missing_values(x, 0.01), {}),
            ("20% missing", add_missing_values(x, 0.2), {}),
        ):
            seconds = time_step("gmm", data, 8, covariance, **extras)
            print_row(f"D={D}, {covariance}, {title}", format_ms(seconds), f"{seconds / plain:.1f}")


def time_emissions():
    print_header("other emissions", "EM step, ms", "peer, ms", "gain (5×)")
    x, lengths = generate_case(Workload("", 20, 30, "full", 50_000)).X, [500] * 40
    counts, frames = RNG.poisson(np.exp(x[:20_000, :5] / 2)), x[:20_000, :13].copy()

    for kind in "tied", "spherical":
        peer = GaussianMixture(20, covariance_type=kind, tol=0, max_iter=4, init_params="random_from_data")
        ours, theirs = time_step("gmm", x, 20, kind), time_peer_step(peer, "_m_step", x)
        print_row(
            f"mixture, N=50k, D=30, K=20, {kind}",
            format_ms(ours),
            f"scikit-learn {format_ms(theirs)}",
            format_ratio(theirs / ours, 5),
        )
    limits = {"n_iter": 3, "tol": -np.inf, "implementation": "scaling", "random_state": 0}
    for title, data, settings, peer in (
        ("K=6, 5 Poisson counts", counts, {"K": 6, "family": "poisson"}, hmm.PoissonHMM(6, **limits)),
        (
            "K=8, 4 diagonal Gaussians each, D=13",
            frames,
            {"K": 8, "family": "gaussian", "covariance": "diag", "M": 4},
            hmm.GMMHMM(8, 4, **limits),
        ),
    ):
        ours, theirs = (
            time_step("hmm", data, lengths, kwargs=settings),
            time_peer_step(peer, "_do_mstep", data, lengths),
        )
        print_row(
            f"chain, 40×500, {title}", format_ms(ours), f"hmmlearn {format_ms(theirs)}", format_ratio(theirs / ours, 5)
        )


def time_programs():
    print_header("a user's program", "EM step, ms", "the built-in of that size, ms", "ratio (at most 1.5)")
    N = 200_000
    x, ratings = torch.tensor(RNG.normal(size=(N, 4))), torch.tensor(RNG.integers(3, size=(N, 4)))
    answers, asked = (x > 0).double(), ratings > 0
    for name, args, built_in in (
        ("regression_mixture", (x[:, :3].clone(), x[:, 3].clone()), ("gmm", x, 2)),
        ("latent_class_model", (answers, asked), ("mixture", answers.where(asked, torch.nan), 2, "bernoulli")),
        ("dawid_skene", (ratings,), ("mixture", ratings, 2, "categorical")),
        ("multinomial_mixture", (ratings.double(),), ("mixture", ratings, 2, "poisson")),
        (
            "masked_hmm",
            (x.reshape(-1, 50), torch.ones(N * 4 // 50, 50, dtype=bool)),
            ("hmm", x.ravel(), [50] * (N * 4 // 50), 2, "gaussian"),
        ),
    ):
        ours, theirs = time_step(EXAMPLE_PROGRAMS[name], *args), time_step(*built_in)
        print_row(
            name, format_ms(ours), format_ms(theirs), f"{ours / theirs:.2f}" + " (missed)" * (ours > 1.5 * theirs)
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    time_options()
    time_emissions()
    time_programs()
