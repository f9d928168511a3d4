"""Floors on the labelled corpus. Raise them when the checker improves."""

from collections import Counter

import pytest
from checking.labelled_corpus import DOCUMENTS, check_labelled_text, list_outcomes

MIN_CONFIRMED_COUNT = 41
MIN_REFUTED_COUNT = 18
FALSE_OUTCOMES = {("ok", "wrong"), ("given", "wrong"), ("wrong", "proved"), ("wrong", "checked"), ("wrong", "given")}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_no_verdict_is_false(name):
    outcomes, steps = list_outcomes(DOCUMENTS[name]), check_labelled_text(DOCUMENTS[name])
    assert not FALSE_OUTCOMES & set(outcomes)
    assert sum(step.verdict == "wrong" for step in steps) == outcomes.count(("wrong", "wrong"))


def test_enough_claims_are_decided():
    counts = Counter(outcome for text in DOCUMENTS.values() for outcome in list_outcomes(text))
    assert counts["ok", "proved"] + counts["ok", "checked"] >= MIN_CONFIRMED_COUNT, counts
    assert counts["wrong", "wrong"] >= MIN_REFUTED_COUNT, counts
