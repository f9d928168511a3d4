"""Time Latentia's estimators beside scikit-learn, hmmlearn, pomegranate and dynamax, and print Markdown tables.

    python benchmarks/speed.py                   # everything
    python benchmarks/speed.py gmm-2d fit-hmm    # some workloads; --help lists them

All run in float64 from the same start, with as many threads as they like. A step's time is the difference between a
longer fit and a fit of one step, so no one's set-up counts. The exit status is 1 if results disagree.
"""

import argparse
import logging
import os
import pickle
import statistics
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import footprint
import numpy as np
from environments import get_peer_python
from measurement import PEER_STEPS, measure_implementation
from peers import list_peers
from reporting import format_ms, format_ratio, print_header, print_row, time_call
from workloads import FITS, STEPS, generate_case

from latentia import estimators

TOLERANCE = 1e-6  # on parameters. pomegranate's HMM keeps some sums in float32, and is allowed its square root
SAME_LIKELIHOOD = 0.1  # nats


class Latentia:
    name = "Latentia"

    def __init__(self, case):
        self.case = case
        self.data = (case.X,) if case.lengths is None else (case.X, case.lengths)

    def build_estimator(self, **options):
        workload = self.case.workload
        if workload.emission == "categorical":
            return estimators.CategoricalHMM(workload.K, n_features=workload.D, **options)
        kind = estimators.GaussianHMM if workload.lengths else estimators.GaussianMixture
        return kind(workload.K, covariance_type=workload.emission, **options)

    def fit(self, steps):
        case, textbook = self.case, {"tol": 0, "n_init": 1, "accelerate": False, "max_iter": steps}
        if case.lengths is None:
            start = {"weights_init": case.weights, "means_init": case.emissions, "precisions_init": case.covariances}
            self.model = self.build_estimator(**textbook, **start)
            return self.model.fit(case.X).means_
        self.model = model = self.build_estimator(**textbook, init_params="")
        model.startprob_, model.transmat_ = case.weights, case.transitions
        if case.covariances is None:
            model.emissionprob_ = case.emissions
            return model.fit(*self.data).emissionprob_
        model.means_, model.covars_ = case.emissions, case.covariances
        return model.fit(*self.data).means_

    def decode(self):
        return self.model.predict(*self.data)

    def compute_posterior(self):
        return self.model.predict_proba(*self.data)


def find_disagreement(ours, theirs):
    """What differs, if anything. Rounding may break a tie between two paths either way."""
    if not np.abs(ours.params - theirs.params).max() <= (TOLERANCE if theirs.same_model else TOLERANCE**0.5):
        return f"{theirs.name}: one step"
    if theirs.same_model and not np.abs(ours.final_params - theirs.final_params).max() <= TOLERANCE:
        return f"{theirs.name}: {PEER_STEPS} steps"
    if theirs.same_model and np.mean(ours.states != theirs.states) > 1e-3:
        return f"{theirs.name}: states"
    return None


def measure_peers(name, case, all_peers, predict=True):
    """Return a `Result` for each peer that can run the workload `name`. dynamax needs sequences of one length."""
    workload = case.workload
    peers = [peer for peer in list_peers(workload) if all_peers or peer.name not in workload.slow]
    results = [measure_implementation(peer(case), predict=predict) for peer in peers]
    if len(set(workload.lengths)) == 1 and (python := get_peer_python("dynamax")):
        command = python, Path(__file__).with_name("dynamax_peer.py"), name
        results.append(pickle.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    return results


def time_steps(names, all_peers):
    print_header("workload", "EM step, ms", "peers, ms", "step (5×)", "decode (3×)", "posterior (3×)", "results")
    gains, agreed = [], True
    for name in names:
        case = generate_case(workload := STEPS[name])
        ours, theirs = measure_implementation(Latentia(case), steps=11), measure_peers(name, case, all_peers)
        disagreements = [find_disagreement(ours, result) for result in theirs]
        gains.append(min(result.step for result in theirs) / ours.step)
        agreed &= not any(disagreements)
        times = ", ".join(
            f"{result.name} {format_ms(result.step)}" for result in sorted(theirs, key=lambda each: each.step)
        )
        predictions = [
            f"{format_ms(mine)} ms, {format_ratio(min(getattr(result, task) for result in theirs) / mine, 3)}"
            for task, mine in (("decode", ours.decode), ("posterior", ours.posterior))
        ]
        verdict = "DIFFER from " + "; ".join(filter(None, disagreements)) if any(disagreements) else "agree"
        print_row(workload.title, format_ms(ours.step), times, format_ratio(gains[-1], 5), *predictions, verdict)
    print_row("geometric mean (10×)", "", "", format_ratio(statistics.geometric_mean(gains), 10), "", "", "")
    return agreed


def run_to_likelihood(peer, target, timeout=8.0):
    """A peer's steps and seconds from its own starts, restarting until it gets there or reaches `timeout`."""
    steps, seconds = 0, 0.0
    for seed in range(100):
        run_em = partial(peer.run_from_default_start, seed, SAME_LIKELIHOOD / 30)
        taken, history = time_call(run_em, budget=0)
        if history.max() >= target:  # it is told when to stop
            needed = int(np.argmax(history >= target)) + 1
            return steps + needed, seconds + time_call(partial(run_em, needed))[0], True
        steps, seconds = steps + len(history), seconds + taken
        if seconds > timeout:
            break
    return steps, seconds, False


def time_fits(names, all_peers):
    """The last column is a harder test: the peer's start is free, and its steps run at the fastest peer's rate."""
    print_header(
        "default fit", "Latentia, ms", "peer's run to that likelihood", "gain (2×)", "gain over its steps alone"
    )
    for name in names:
        case = generate_case(workload := FITS[name])
        ours, reference = Latentia(case), list_peers(workload)[0](case)
        seconds, model = time_call(
            lambda ours=ours: ours.build_estimator(random_state=0).fit(*ours.data), min_repeats=2
        )
        total = model.score(*ours.data) * (1 if workload.lengths else workload.rows)
        steps, theirs, reached = run_to_likelihood(reference, total - SAME_LIKELIHOOD)
        bare = steps * min(result.step for result in measure_peers(name, case, all_peers, predict=False))
        more = "" if reached else "over "
        run = f"{reference.name}, {more}{steps} steps, {format_ms(theirs)} ms"
        print_row(
            workload.title,
            format_ms(seconds),
            run,
            more + format_ratio(theirs / seconds, 2),
            f"{more}{bare / seconds:.1f}×",
        )


def main():
    choices = [*STEPS, *FITS, *footprint.MEASURES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(choices))
    parser.add_argument("--all-peers", action="store_true", help="also run the peers that are far behind (slow)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(choices):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    steps, fits, others = (
        [name for name in group if name in (arguments.names or choices)] for group in (STEPS, FITS, footprint.MEASURES)
    )
    warnings.simplefilter("ignore")  # everyone warns that a few steps did not converge
    logging.disable(logging.WARNING)
    print(f"{os.cpu_count()} processors. Each gain is over the fastest peer at that task; targets are in brackets.")
    agreed = time_steps(steps, arguments.all_peers) if steps else True
    if fits:
        time_fits(fits, arguments.all_peers)
    if others:
        print_header("measure", "value", "limit")
        for title, value, limit, unit in (line for name in others for line in footprint.MEASURES[name]()):
            print_row(title, f"{value:.3g} {unit}" + ("" if value < limit else " (missed)"), f"{limit} {unit}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
