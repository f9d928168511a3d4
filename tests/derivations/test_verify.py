"""The three routes agree, and would not if one of them were wrong."""

from dataclasses import replace

import example_programs
import numpy as np
import pytest

import latentia
from latentia.cli import main
from latentia.compiler.model_registry import BUILT_INS
from latentia.inference.plans.m_step import MStep
from latentia.testing import verification

FORMS = [
    *(("gmm", {"covariance": kind}) for kind in ("scalar", "tied", "diagonal", "spherical")),
    *(("mixture", {"family": family}) for family in ("poisson", "bernoulli", "binomial", "categorical")),
    ("hmm", {"family": "gaussian"}),
    ("hmm", {"covariance": "diagonal", "M": 2}),
    ("hmm", {"family": "poisson", "stop": True}),
]
USER_PROGRAMS = example_programs.CLOSED_FORM | example_programs.NUMERICAL


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in BUILT_INS), *FORMS], ids=str)
def test_built_ins(name, options):
    agreement = latentia.verify(name, kwargs=options)
    assert agreement.ok, agreement
    assert agreement.engine.startswith("fast")
    assert (("formulas", "align") in agreement.gaps) == name.startswith(("ibm", "hmm_"))


@pytest.mark.parametrize("name", USER_PROGRAMS)
def test_user_programs_verify(name):
    model, args = USER_PROGRAMS[name]
    agreement = latentia.verify(model, *args)
    assert agreement.ok, agreement
    assert agreement.engine.startswith("fast")


def test_verify_truncates_rows_but_not_a_sequence():
    rng = np.random.default_rng(0)
    truncated = latentia.verify("gmm", rng.normal(size=(5000, 2)), 2)
    assert (truncated.ok, truncated.rows) == (True, verification.MAX_ROW_COUNT)
    untruncated = latentia.verify(example_programs.poisson_hmm, rng.poisson(3, 40) * 1.0)
    assert (untruncated.ok, untruncated.rows) == (True, 40)


def test_both_reference_routes_detect_a_wrong_m_step(monkeypatch, capsys):
    original_call = MStep.__call__
    monkeypatch.setattr(MStep, "__call__", lambda *args: (p := original_call(*args)) | {"means": p["means"] + 1e-7})
    gaps = latentia.verify("gmm").gaps
    assert min(gaps["formulas", "fit"].step, gaps["Pyro", "fit"].step) > 1e-8 > gaps["formulas", "Pyro"].step
    assert main(["verify", "gmm"]) == 1
    assert "DISAGREEMENT" in capsys.readouterr().out


def test_autograd_detects_a_wrong_formula(monkeypatch):
    def derive_corrupted(*args):
        ready, outcome = derived(*args)
        *others, last = outcome.updates
        return ready, replace(outcome, updates=(*others, replace(last, formula=last.formula * 1.0001)))

    derived = verification.derive_and_compile
    monkeypatch.setattr(verification, "derive_and_compile", derive_corrupted)
    gaps = latentia.verify("gmm").gaps
    assert gaps["formulas", "Pyro"].step > 1e-6 > gaps["Pyro", "fit"].step
