"""Every derivation prints in every format."""

import random
from itertools import product

import example_programs
import pytest

import latentia
from latentia.reports.derivations import FORMATS
from latentia.reports.formulas import measure_width, render_plain_text, wrap_formula


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (r"\sqrt{\frac{S_{k}}{N_{k}}}", "√(S_k/N_k)"),
        (r"\sqrt{\sigma_{k}^{2}} \, \sqrt{2}", "√(σ_k²) √2"),
        (r"\frac 1 2", "1/2"),
        (r"\binom{n}{k}", "C(n, k)"),
        (r"\unknown{x}", "unknownx"),
    ],
)
def test_plain_text(formula, expected):
    assert render_plain_text(formula) == expected


def test_any_token_sequence_has_a_text_and_a_width():
    macros = "frac", "sqrt", "hat", "mathbb", "binom", "left", "right", "href", "overline"
    tokens = [*"{}_^ x2()\\", " + ", r" \, ", *(f"\\{name}" for name in macros)]
    rng = random.Random(0)
    for _ in range(500):
        formula = "".join(rng.choices(tokens, k=rng.randrange(30)))
        assert render_plain_text(formula).count("x") == formula.count("x")
        assert measure_width(formula) >= 0
        assert "".join(wrap_formula(formula, 5)).count("x") == formula.count("x")


PROGRAMS = example_programs.CLOSED_FORM | example_programs.NUMERICAL | example_programs.BAYESIAN
CASES = [(name, "em") for name in PROGRAMS] + list(product(example_programs.BAYESIAN, ("map", "vb", "gibbs")))


@pytest.mark.parametrize(("name", "method"), CASES)
def test_derivation_prints_in_every_format(name, method, monkeypatch):
    monkeypatch.setattr("latentia.api.deriving.verify_steps", tuple)  # verification takes most of the time
    model, args = PROGRAMS[name]
    derivation = latentia.derive(model, *args, method=method)
    documents = {kind: derivation.format(kind) for kind in FORMATS}
    assert all(f"{len(derivation.steps)} steps" in document for document in documents.values())
    assert "\\" not in documents["text"]
    for row in documents["latex"].split("\\\\\n"):
        assert row.count(r"\left") == row.count(r"\right")
