"""The files in `version1/`: how each was written, and what is read from it.

Release 0.1.0 wrote them and `expected.json` by running this module as a script. Never write them with a later release.
"""

import json
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

import latentia
from latentia.api.aligning import Aligner
from latentia.cli import main

DIRECTORY = Path(__file__).with_name("version1")
POINTS = np.sin(np.arange(120.0) ** 2).reshape(60, 2) + np.repeat([[0, 0], [3, 1]], 30, axis=0)
COUNTS = np.arange(60) % 4 + np.repeat([0, 7, 0], 20)
PAIRS = [("das haus", "the house"), ("das buch", "the book"), ("ein buch", "a book"), ("ein häuschen", "a cottage")]
INPUTS = {
    "weather.csv": "day,sky\n"
    + "".join(f"{'ab'[n // 20]},{('sun', 'rain', 'fog')[n * n % 7 % 3]}\n" for n in range(40)),
    "points.csv": "u,v\n" + "".join(f"{u:.4f},{v:.4f}\n" for u, v in POINTS),
    "train.conllu": "".join(
        f"1\t{noun}\t_\tNOUN\t_\t_\t_\t_\t_\t_\n2\t{verb}\t_\tVERB\t_\t_\t_\t_\t_\t_\n\n"
        for noun, verb in [("dogs", "walked"), ("cats", "jumped"), ("owls", "hooted")]
    ),
    "text.txt": "birds hopped\nwalked dogs\n",
}
FITS = {
    "em.fit": (("gmm", POINTS, 2), {}),
    "hard.fit": (("gmm", POINTS, 2, "spherical"), {"method": "hard"}),
    "map.fit": (("gmm", POINTS, 2, "diagonal"), {"method": "map"}),
    "vb.fit": (("gmm", POINTS, 2), {"method": "vb"}),
    "gibbs.fit": (("gmm", POINTS, 2), {"method": "gibbs", "chains": 2, "draws": 10, "warmup": 5}),
    "hmm.fit": (("hmm", COUNTS, [40, 20], 2, "poisson"), {}),
}
ALIGNERS = {
    "ibm1.aligner": {},
    "diagonal.aligner": {"diagonal": True, "learn_tension": True, "variational": True, "reverse": True},
    "ibm2.aligner": {"model": "ibm2"},
    "hmm.aligner": {"model": "hmm"},
}
COMMANDS = {
    "symbols.fit": ("fit hmm weather.csv -k 2 --sequence day --save", "predict {} weather.csv"),
    "table.fit": ("fit gmm points.csv -k 2 --save", "predict {} points.csv"),
    "upos.tagger": ("tag train train.conllu --save", "tag run {} text.txt --text"),
}


def model_counts(counts):
    import pyro
    import torch
    from pyro.distributions import Categorical, Poisson, constraints

    weights = pyro.param("weights", torch.ones(2) / 2, constraint=constraints.simplex)
    rates = pyro.param("rates", torch.tensor([1.0, 5.0]), constraint=constraints.positive)
    with pyro.plate("rows", len(counts)):
        pyro.sample("counts", Poisson(rates[pyro.sample("z", Categorical(weights))]), obs=counts)


def run_command(command, *paths):
    with redirect_stdout(StringIO()) as output:
        assert main([*command.split(), *paths]) == 0
    return output.getvalue()


def write_inputs():
    for name, text in INPUTS.items():
        Path(name).write_text(text, encoding="utf-8")


def fit_with_checkpoint(path, **options):
    return latentia.fit("gmm", POINTS, 2, checkpoint=path, **options)


def describe_fit(fit, *data):
    arrays = {**fit.params, **{f"draws of {name}": draws for name, draws in fit.samples.items()}, **fit.hyperparameters}
    return {
        **{name: array.tolist() for name, array in arrays.items()},
        "facts": [fit.log_likelihood, fit.bic, fit.n_iter, fit.converged, *fit.history],
        "scores": fit.scores(*data).tolist(),
        "states": fit.decode(*data)["z"].tolist(),
    }


def read_results(name):
    """Return what a user gets from the saved file `name` in the working directory, in JSON's types."""
    if name in FITS:
        return describe_fit(latentia.load(name), *((COUNTS, [40, 20]) if name == "hmm.fit" else (POINTS,)))
    if name == "program.fit":
        return describe_fit(latentia.load(name, model_counts), COUNTS.astype(float))
    if name in ALIGNERS:
        aligner = Aligner.load(name)
        links = [f"{i}-{j}" for pair in aligner.align(PAIRS).links for i, j in pair]
        return {"links": " ".join(links), "posterior": aligner.posterior("ein haus", "a house").tolist()}
    return {"output": run_command(COMMANDS[name][1].format(name))}


def write_files():
    write_inputs()
    for name, (arguments, options) in FITS.items():
        latentia.fit(*arguments, **options).save(name)
    latentia.fit(model_counts, COUNTS.astype(float)).save("program.fit")
    for name, options in ALIGNERS.items():
        latentia.align(PAIRS, **options).aligner.save(name)
    for name, (command, _) in COMMANDS.items():
        run_command(command, name)
    expected = {name: read_results(name) for name in (*FITS, "program.fit", *ALIGNERS, *COMMANDS)}
    fit_with_checkpoint("interrupted.checkpoint", n_init=1, max_iter=2)
    expected["interrupted.checkpoint"] = {"log_likelihood": latentia.fit("gmm", POINTS, 2, n_init=1).log_likelihood}
    Path("expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
    for name in INPUTS:
        Path(name).unlink()


if __name__ == "__main__":
    with chdir(sys.argv[1]):
        write_files()
