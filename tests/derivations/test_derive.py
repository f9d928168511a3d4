import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from functools import cache

import example_programs
import pyro
import pyro.distributions as dist
import pytest
import torch
from sympy import Add, Pow, S

import latentia
from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import make_size
from latentia.cli import main
from latentia.errors import InputError
from latentia.verifier.random_testing import verify_claim


@cache
def derive_cached(name, method="em", **options):
    return latentia.derive(name, method=method, kwargs=options)


def count_verdicts(d):
    return Counter(step.verdict.kind for step in d.steps if step.verdict.kind != "given")


@pytest.mark.parametrize("name", ["gmm", "hmm", "ibm1"])
def test_no_step_is_left_undecided_and_most_are_proved(name):
    counts = count_verdicts(derive_cached(name))
    assert counts.keys() <= {"proved", "checked"}
    assert counts["proved"] >= 0.8 * counts.total()


@pytest.mark.parametrize(
    ("name", "method"),
    [("gmm", "map"), ("gmm", "vb"), ("gmm", "gibbs"), ("ibm1", "vb"), ("ibm2", "em"), ("hmm_alignment", "em")],
)
def test_other_derivations_are_verified(name, method):
    d = derive_cached(name, method)
    assert count_verdicts(d).keys() <= {"proved", "checked"}
    assert not d.numerical


def iter_corruptions(claim):
    formula, first = claim.rhs, claim.ranges[0]
    yield "sign", Add(-formula.args[0], *formula.args[1:]) if formula.is_Add else -formula
    yield "factor", formula / 2
    yield "index", substitute_symbols(formula, {first.index: first.hi})
    divisors = {power: S.One for power in formula.atoms(Pow) if power.exp == -1 and power.is_commutative}
    yield "normaliser", formula.xreplace(divisors) if divisors else formula / first.hi


@pytest.mark.parametrize("name", ["gmm", "hmm", "ibm1"])
def test_every_corrupted_update_is_rejected(name):
    d = derive_cached(name)
    symbols = [var for var, _ in d.equations.values()]
    updates = [step.claim for step in d.steps if step.role == "hence" and step.claim.lhs in symbols]
    updates += [step.claim for step in d.steps if step.reason == "In terms of the data,"]
    assert len(updates) == 2 * len(d.program.parameters)
    for claim in updates:
        for kind, formula in iter_corruptions(claim):
            assert verify_claim(replace(claim, rhs=formula)).kind == "wrong", (kind, formula)


def test_the_log_sum_exp_gives_the_published_log_density():
    (step,) = (step for step in derive_cached("gmm").steps if step.reason.startswith("As a log-sum-exp"))
    x, *_ = derive_cached("gmm").program.data
    weights, means, covariances = derive_cached("gmm").program.parameters
    values = {
        x.var.name: lambda n: [2, 2],
        weights.var.name: lambda k: [0.3, 0.7][k - 1],
        means.var.name: lambda k: [[1, 3], [2, 4]][k - 1],
        covariances.var.name: lambda k: [[1, 0], [0, 1]],
    }
    sizes = {make_size("N"): 1, make_size("K"): 2, make_size("D"): 2}
    assert evaluate_term(step.claim.rhs, sizes, values) == pytest.approx(-3.42214184457, abs=1e-11)


def test_updates_are_in_order_and_in_the_programs_own_coordinates():
    assert list(derive_cached("gmm").updates) == ["weights", "means", "covariances"]
    model, args = example_programs.CLOSED_FORM["line_mixture"]
    d = latentia.derive(model, *args)
    assert d.updates["logits"].func.__name__ == "log"
    assert d.updates["logits"].args[0] == d.equations["logits"][1]
    assert list(d.updates)[-1] == "log_scale"


def test_gamma_shape_is_reported_as_numerical():
    model, args = example_programs.NUMERICAL["gamma_mixture"]
    d = latentia.derive(model, *args)
    assert (d.numerical, set(d.updates)) == (("shape",), {"weights", "rate"})
    assert "maximised numerically" in str(d)


def test_a_bayesian_method_needs_a_prior():
    model, args = example_programs.CLOSED_FORM["exponential_mixture"]
    with pytest.raises(InputError, match="no parameter has a prior"):
        latentia.derive(model, *args, method="vb")


def model_with_markup_names(x):
    name = r"<b>50%_$a$ & \input{x} `中`"
    rates = pyro.param(name, torch.tensor([1.0, 2.0]), constraint=dist.constraints.positive)
    with pyro.plate("n", len(x)):
        pyro.sample("x", dist.Poisson(rates[pyro.sample("z", dist.Categorical(torch.ones(2)))]), obs=x)


def test_parameter_names_are_escaped():
    d = latentia.derive(model_with_markup_names, torch.arange(5.0))
    assert "<b>" not in d.format("html")
    assert r"\input" not in d.format("latex")
    assert r"`` <b>50%_$a$ & \input{x} `中` ``" in d.format("markdown")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("name", ["gmm", "hmm", "ibm1", "hostile"])
def test_the_latex_compiles_within_its_margins(name, tmp_path):
    d = latentia.derive(model_with_markup_names, torch.arange(5.0)) if name == "hostile" else derive_cached(name)
    (tmp_path / "d.tex").write_text(d.format("latex"))
    run = subprocess.run(["pdflatex", "-halt-on-error", "d.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout


def test_derive_command_prints_updates(tmp_path, capsys):
    assert main(["derive", "gmm", "--covariance", "scalar", "--only", "update"]) == 0
    assert re.search(r"proved +⇒ μ_k = x̄_k", capsys.readouterr().out)
    (tmp_path / "t.csv").write_text("t\n0.5\n2\n0.1\n")
    assert (
        main(
            [
                "derive",
                f"{example_programs.__file__}:exponential_mixture",
                str(tmp_path / "t.csv"),
                "--format",
                "markdown",
            ]
        )
        == 0
    )
    assert r"\lambda_{k} = \frac{N_{k}}{S_{k}}" in capsys.readouterr().out
    assert main(["derive", f"{example_programs.__file__}:exponential_mixture"]) == 2
    assert "needs a TABLE" in capsys.readouterr().err
