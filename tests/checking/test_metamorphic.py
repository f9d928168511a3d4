"""Edits that keep a document's meaning keep its verdicts."""

import re

import pytest
from checking.labelled_corpus import DOCUMENTS, list_outcomes

# No section of a pair uses what the other states, although some pairs reuse a letter.
SECTION_PAIRS = [
    ("exponential-mixture.md", "logistic-loss.md"),
    ("weighted-least-squares.md", "sample-moments.md"),
    ("weighted-least-squares.md", "exponential-mixture.md"),
    ("evidence-bound.md", "named-moments.md"),
    ("two-urns.md", "logistic-loss.md"),
    ("gamma-posterior.tex", "matrix-identities.tex"),
    ("markov-chain.tex", "gamma-posterior.tex"),
]


def rename_symbol(text, old, new):
    """Rename `old` in the formulas of `text`, where the corpus sets each letter apart from the next."""
    letter = re.compile(
        rf"(?<![\\A-Za-z]){re.escape(old)}(?![A-Za-z])" if len(old) == 1 else rf"{re.escape(old)}(?![a-z])"
    )
    renamed = letter.sub(lambda _: f" {new}" if len(old) > 1 else new, text)
    assert renamed != text and not re.search(rf"(?<![\\A-Za-z]){re.escape(new)}(?![A-Za-z])", text)
    return renamed


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("exponential-mixture.md", r"\pi", r"\eta"),
        ("exponential-mixture.md", r"\lambda", r"\sigma"),
        ("exponential-mixture.md", "r", "u"),
        ("exponential-mixture.md", "M", "S"),
        ("weighted-least-squares.md", "W", "G"),
        ("weighted-least-squares.md", r"\beta", r"\pi"),
        ("logistic-loss.md", "g", r"\sigma"),
        ("logistic-loss.md", "g", r"\phi"),
        ("logistic-loss.md", "c", "y"),
        ("sample-moments.md", "v", "w"),
        ("sample-moments.md", "h", r"\sigma"),
        ("named-moments.md", "V", "Y"),
        ("gamma-posterior.tex", r"\tau", r"\omega"),
        ("matrix-identities.tex", "F", "S"),
        ("matrix-identities.tex", "C", "B"),
        ("two-urns.md", "w", r"\theta"),
    ],
)
def test_renaming_a_declared_symbol_changes_no_verdict(name, old, new):
    assert list_outcomes(rename_symbol(DOCUMENTS[name], old, new)) == list_outcomes(DOCUMENTS[name])


@pytest.mark.parametrize(("first", "second"), [*SECTION_PAIRS, *(pair[::-1] for pair in SECTION_PAIRS)])
def test_appending_an_unrelated_section_changes_no_verdict(first, second):
    expected = list_outcomes(DOCUMENTS[first])
    assert list_outcomes(f"{DOCUMENTS[first]}\n{DOCUMENTS[second]}")[: len(expected)] == expected


@pytest.mark.parametrize(("first", "second"), SECTION_PAIRS)
def test_reordering_independent_sections_changes_no_verdict(first, second):
    forward = list_outcomes(f"{DOCUMENTS[first]}\n{DOCUMENTS[second]}")
    first_count = len(list_outcomes(DOCUMENTS[first]))
    assert list_outcomes(f"{DOCUMENTS[second]}\n{DOCUMENTS[first]}") == forward[first_count:] + forward[:first_count]
