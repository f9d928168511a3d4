r"""The grammar of annotations: what follows `latentia:` in a comment, or one entry of a sidecar file.

given A = A^\top                            a fact
symbol \mu_k: parameter; shape D \times 1   what a symbol is
read a^2 - b^2 = (a - b)(a + b)             the next formula, restated in standard notation
model gmm                                   the model whose updates the document states
"""

import re
from typing import NamedTuple

from latentia.errors import InputError
from latentia.frontend.semantics.prose import Description
from latentia.frontend.source.segments import Segment

KEYWORDS = ("given", "symbol", "read", "model")
ROLES = ("index", "size", "parameter", "multiplier", "latent", "observed", "constant")
SHAPES = ("scalar", "vector", "matrix")
DOMAINS = {name: name for name in ("real", "positive", "unit", "count", "symmetric", "definite", "triangular")}
DOMAINS["discrete"] = "choice"
SPREADS = ("variance", "standard deviation", "precision")  # what the last argument of a Gaussian is
_WORDS = (*ROLES, *SHAPES, *DOMAINS, *SPREADS, "random", "unnormalized", "restricted")
_PHRASE = re.compile(r"shape .+\\times.+|sums to one over .+|.+=.+")


class Annotation(NamedTuple):
    keyword: str
    text: str


def _make_error(segment: Segment, message: str) -> InputError:
    return InputError(f"{segment.file + ':' if segment.file else 'line '}{segment.line}: {message}")


def parse_annotation(segment: Segment) -> Annotation:
    keyword, text = [*segment.text.split(maxsplit=1), "", ""][:2]
    if keyword not in KEYWORDS or not text:
        expected = "`given`, `symbol`, `read` or `model`"
        raise _make_error(segment, f"after `latentia:` comes {expected}, and then its argument")
    return Annotation(keyword, text)


def parse_description(segment: Segment) -> Description:
    """Parse a `symbol` annotation: a symbol, a colon, and properties separated by semicolons."""
    symbol, colon, text = parse_annotation(segment).text.partition(": ")
    if not colon:
        raise _make_error(segment, "expected `symbol NAME: PROPERTY; PROPERTY`")
    properties = tuple(" ".join(part.split()) for part in text.split(";") if part.strip())
    for name in properties:
        if name not in _WORDS and not _PHRASE.fullmatch(name):
            phrases = r"`shape D \times K`, `sums to one over k` or `k = 1, \dots, K`"
            raise _make_error(segment, f"unknown property `{name}`: expected {', '.join(_WORDS)}, {phrases}")
    return Description(symbol, properties)
