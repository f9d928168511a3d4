"""The documents in corpus/, written for these tests and model-labelled.

A line that ends in `%% ok`, `%% wrong` or `%% given` holds a true claim, an error, or something that claims nothing.
"""

import re
from functools import cache
from pathlib import Path

from latentia.api.checking import check

DOCUMENTS = {
    path.name: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).with_name("corpus").iterdir())
}
LABEL = re.compile(r"%% (\w+)$", re.M)


@cache
def check_labelled_text(text):
    return check(text=LABEL.sub("", text)).steps


def list_outcomes(text):
    """Return the label of each labelled line of `text`, with the verdict on that line's last step."""
    verdicts = {step.line: step.verdict for step in check_labelled_text(text)}
    labels = ((number, LABEL.search(line)) for number, line in enumerate(text.split("\n"), 1))
    return [(label[1], verdicts.get(number, "absent")) for number, label in labels if label]
