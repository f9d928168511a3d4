"""Documents whose lines say what they expect: a line that ends in `%% wrong` must get that verdict."""

import re

from latentia.api.checking import check

CONFIRMED = {"proved", "checked"}


def steps_of(text, **options):
    steps = check(text=re.sub(r"%%.*", "", text), **options).steps
    assert [step.message for step in steps if step.code == "internal-error"] == []
    return steps


def mismatches(text, **options):
    steps, found = steps_of(text, **options), []
    expected = [(n, m[1]) for n, line in enumerate(text.split("\n"), 1) if (m := re.search(r"%% (\w+)", line))]
    assert expected
    for line, wanted in expected:
        last = [step for step in steps if step.line == line][-1]
        if last.verdict not in (CONFIRMED if wanted == "ok" else {wanted}):
            found.append((line, wanted, last.verdict, last.message))
    return found
