"""Default fits of classic data sets against their published values, and the tagger on two treebanks.

    python benchmarks/reference.py DIRECTORY

DIRECTORY holds classic/, ud-ewt/ and ud-korean/; docs/fitting.md and docs/tagging.md say where they are published.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import latentia
from latentia.tagging.conllu import read_treebank
from latentia.tagging.tagger import Tagger

SEEDS = 20


def check_published_fits(classic):
    names = "faithful", "galaxies", "hasselblad", "earthquakes"
    faithful, galaxies, notices, quakes = (pd.read_csv(classic / f"{name}.csv") for name in names)
    poisson = {"kwargs": {"family": "poisson"}}
    weighted = {**poisson, "weights": notices["days"]}
    cases = [
        ("faithful, 2 Gaussians", -1130.26396, ("gmm", faithful, 2), {}),
        ("galaxies, 3 Gaussians", -203.1792, ("gmm", galaxies["velocity"] / 1000, 3), {}),
        ("Hasselblad, 2 Poissons", -1989.94586, ("mixture", notices["deaths"], 2), weighted),
        ("Hasselblad, one start", -1989.94586, ("mixture", notices["deaths"], 2), {**weighted, "n_init": 1}),
        ("earthquakes, 2 states", -341.87870, ("hmm", quakes["count"], None, 2), poisson),
        ("earthquakes, 3 states", -328.52748, ("hmm", quakes["count"], None, 3), poisson),
    ]
    for name, value, call, options in cases:
        latentia.fit(*call, **options)
        began = time.perf_counter()
        fits = [latentia.fit(*call, **options, seed=seed) for seed in range(SEEDS)]
        each = (time.perf_counter() - began) / SEEDS
        hits = sum(abs(fit.log_likelihood - value) < 5e-5 for fit in fits)
        steps = max(fit.e_steps for fit in fits)
        yield (
            hits == SEEDS,
            f"{name} | {value} from {hits} of {SEEDS} seeds, at most {steps} E-steps, {each * 1e3:.0f} ms",
        )


def check_ice_cream(classic):
    sheet = json.loads((classic / "icecream-reference.json").read_text())
    x = pd.read_csv(classic / "icecream.csv")["ice_creams"] - 1

    def convert_params(step):  # the spreadsheet's transitions include not stopping; ours are conditional on it
        stop = np.array(step["stop"])
        going_on = step["trans"] / (1 - stop[:, None])
        return {"start": step["start"], "transition": going_on, "stop": stop, "probs": step["emit"]}

    def fit_steps(steps):
        textbook = {"init": convert_params(sheet["iterations"][0]), "max_iter": steps, "tol": 0, "accelerate": False}
        with warnings.catch_warnings(action="ignore"):
            return latentia.fit("hmm", x, None, 2, kwargs={"stop": True}, **textbook)

    table, start = sheet["day_table_iteration_0"], fit_steps(0)
    alpha = np.array(table["alpha"])
    errors = [np.abs(start.posterior()["z"] - table["posterior"]).max()]
    errors.append(np.abs(start.filter()["z"] - alpha / alpha.sum(1, keepdims=True))[:-1].max())
    for step in sheet["iterations"][1:11]:
        fit = fit_steps(step["iteration"])
        errors += [np.abs(fit.params[name] - value).max() for name, value in convert_params(step).items()]
        errors += [abs(fit.log_likelihood - np.log(step["p_data"]))] if step.get("p_data") else []
    yield (
        max(errors) < 1e-9,
        f"ice cream | α, the posterior and 10 steps differ from the spreadsheet by {max(errors):.0e}",
    )


def check_tagger(directory):
    for name, split, target in ("ud-ewt", "train", 0.93), ("ud-korean", "dev", 0.717):
        train, test = (read_treebank(next((directory / name).glob(f"*-{part}.conllu*"))) for part in (split, "test"))
        began = time.perf_counter()
        tagger = Tagger.train(*([[word[field] for word in each] for each in train.sentences] for field in (0, 1)))
        trained = time.perf_counter()
        tags = [tag for each in tagger.tag([[word.form for word in each] for each in test.sentences]) for tag in each]
        timing = (
            f"trained in {trained - began:.1f} s, {len(tags)} words tagged in {time.perf_counter() - trained:.2f} s"
        )
        accuracy = np.mean([word.tag == tag for word, tag in zip(test.words, tags, strict=True)])
        yield accuracy >= target, f"{name}, {split} to test | {accuracy:.2%} UPOS, {timing}"


if __name__ == "__main__":
    data_directory, all_passed = Path(sys.argv[1]), True
    print("| data | result | target |\n|---|---|---|")
    for checks in (
        check_published_fits(data_directory / "classic"),
        check_ice_cream(data_directory / "classic"),
        check_tagger(data_directory),
    ):
        for passed, line in checks:
            print(f"| {line} | {'met' if passed else 'MISSED'} |", flush=True)
            all_passed &= passed
    sys.exit(not all_passed)
