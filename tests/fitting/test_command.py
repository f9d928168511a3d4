import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import latentia
from latentia.cli import main

IRIS = load_iris()
PROGRAM = """
import pyro, pyro.distributions as dist, torch
from pyro.distributions import constraints

def model(c, K):
    loc = pyro.param("loc", torch.linspace(1, 6, K))
    scale = pyro.param("scale", torch.ones(K), constraint=constraints.positive)
    weights = pyro.param("weights", torch.ones(K) / K, constraint=constraints.simplex)
    with pyro.plate("rows", len(c)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(loc[z], scale[z]), obs=c)

def example():
    return model, (torch.tensor([1.0, 2.0, 3.0, 21.0, 22.0, 23.0]), 2)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(IRIS.data, columns=list("abcd")).assign(species=IRIS.target_names[IRIS.target])
    frame.insert(0, "number", range(1, 151))
    frame.to_csv("iris.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")

    def run_command(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return run_command


def test_fit_save_and_predict(run):
    fit = run("fit gmm iris.csv -k 3 --json --save iris.fit")
    assert fit["log_likelihood"] == pytest.approx(-180.1855, abs=1e-3) and fit["converged"]
    rows = list(csv.DictReader(io.StringIO(run("predict iris.fit iris.csv")), delimiter=";"))
    expected = latentia.fit("gmm", IRIS.data, 3).posterior()["z"]
    np.testing.assert_allclose([float(row["p_1"].replace(",", ".")) for row in rows], expected[:, 1], atol=1e-9)
    assert rows[0]["species"] == "setosa"


def test_a_range_of_k_with_a_plot(run, tmp_path):
    assert run("fit gmm iris.csv -k 1..3 --json --plot iris.png")["K"] == 2
    assert (tmp_path / "iris.png").read_bytes().startswith(b"\x89PNG")


def test_labels_name_the_states(run):
    run("fit gmm iris.csv --labels species --covariance tied --save iris.fit")
    states = run("predict iris.fit iris.csv --json")["states"]
    assert (states == IRIS.target_names[IRIS.target]).sum() == 147  # as linear discriminant analysis


def test_interleaved_sequences_of_words(run, tmp_path):
    x = np.random.default_rng(0).binomial(2, np.repeat([0.1, 0.9] * 6, 10))
    words = np.array(["eat", "sleep", "study"])[x]
    table = pd.DataFrame({"who": ["p", "q"] * 60, "does": words.reshape(2, 60).T.ravel()})
    table.to_csv("diary.csv", index=False)
    expected = latentia.fit("hmm", x, [60, 60], 2)
    fit = run("fit hmm diary.csv -k 2 --sequence who --json --save diary.fit --plot diary.svg")
    assert fit["log_likelihood"] == pytest.approx(expected.log_likelihood)
    states = run("predict diary.fit diary.csv --json")["states"]
    assert states == expected.decode()["z"].reshape(2, 60).T.ravel().tolist()
    (tmp_path / "new.csv").write_text("who,does\np,eat\np,swim\n")
    assert "row 3, column 'does': 'swim' did not occur" in run("predict diary.fit new.csv", 2)


def test_a_frequency_table(run, tmp_path):
    (tmp_path / "counts.csv").write_text(
        "n,days\n" + "".join(f"{n},{days}\n" for n, days in enumerate([5, 4, 3, 2, 1]))
    )
    fit = run("fit mixture counts.csv -k 1 --family poisson --weights days --json --plot counts.png")
    assert fit["params"]["rates"] == pytest.approx([20 / 15])


def test_the_coins_and_a_small_corpus(run, tmp_path):
    (tmp_path / "coins.csv").write_text("tosses,heads\n" + "".join(f"{'H' * n:T<10},{n}\n" for n in (5, 9, 8, 4, 7)))
    for flag in "", "--trials 10":
        fit = run(f"fit two_coins coins.csv --json {flag}")
        assert fit["params"]["probs"] == pytest.approx([0.7968, 0.5196], abs=1e-4)
    (tmp_path / "pairs").write_text("das haus ||| the house\ndas buch ||| the book\n ||| no\nein buch ||| a book\n")
    assert "haus  house 1.000000" in run("fit ibm1 pairs")


def test_a_bayesian_fit_and_standard_errors(run):
    errors = run("fit gmm iris.csv -k 1 --errors --json")["standard_errors"]["means"][0]
    assert errors == pytest.approx(IRIS.data.std(0) / 150**0.5, rel=1e-4)
    fit = run("fit gmm iris.csv -k 2 --method vb --prior concentration=25 --json --save vb.fit --plot vb.png")
    assert sorted(fit["hyperparameters"]["weights.concentration"]) == pytest.approx([75, 125], abs=0.01)
    assert run("predict vb.fit iris.csv --json")["log_likelihood"] == pytest.approx(fit["log_likelihood"])
    assert "states relabelled" in run("fit gmm iris.csv -k 2 --method gibbs --draws 100 --warmup 10 --plot draws.png")


def test_a_users_program(run, tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAM)
    fit = run("fit mine.py:model iris.csv -k 2 --json --save mine.fit")
    assert fit["log_likelihood"] == pytest.approx(latentia.fit("gmm", IRIS.data[:, 2], 2).log_likelihood)
    assert "--model" in run("predict mine.fit iris.csv", 2)
    again = run("predict mine.fit iris.csv --model mine.py:model --json")
    assert again["log_likelihood"] == pytest.approx(fit["log_likelihood"])
    assert run("fit mine.py:example --json")["params"]["loc"] == pytest.approx([2, 22])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gmm iris.csv", "-k is needed"),
        ("gmm iris.csv -k 2 --columns a,e", "no column 'e'"),
        ("gmm iris.csv -k 2 --columns species", "row 2, column 'species'"),
        ("gmm iris.csv -k 2 --stop", "--stop does not apply"),
        ("mixture iris.csv -k 2 --family poisson", "row 2, column 'a': '5,1' is not a count"),
        ("gmm iris.csv -k 2 --save iris.csv", "would overwrite"),
        ("gmm absent.csv -k 2", "absent.csv"),
    ],
)
def test_unusable_input(run, line, message):
    assert message in run(f"fit {line}", 2)


def test_a_cached_built_in_needs_no_heavy_import(run):
    run("fit gmm iris.csv -k 2")
    script = (
        "import sys; from latentia.cli import main; main('fit gmm iris.csv -k 2'.split()); "
        "sys.exit(str({'torch', 'sympy', 'sklearn', 'pandas'} & set(sys.modules) or ''))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.endswith("others\n\n")
