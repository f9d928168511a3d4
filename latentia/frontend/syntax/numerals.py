"""Numerals: decimal commas, thousands separators, exponent notation and mixed numbers."""

import re
from decimal import Decimal

from latentia.frontend.errors import ParseError
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node

MAX_DIGIT_COUNT = 60

_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def list_numeral_readings(numeral: str, exponent: str = "") -> list[Node]:
    """Return each value that `numeral` × 10^`exponent` may have. A comma marks thousands or the decimals.

    >>> [node.text for node in list_numeral_readings("12,500")]
    ['12500', '12.500']
    """
    texts = [numeral.replace(",", "")] if _THOUSANDS.fullmatch(numeral) else []
    if (decimal := numeral.replace(",", ".")).count(".") <= 1:
        texts.append(decimal)
    if not texts or not numeral.isascii():
        raise ParseError(f"the number {numeral[:MAX_DIGIT_COUNT]} is not well formed")
    if exponent:
        texts = [f"{Decimal(f'{text}e{exponent}'):f}" for text in texts]
    if len(texts[0]) > MAX_DIGIT_COUNT:
        raise ParseError(f"a number has more than {MAX_DIGIT_COUNT} digits")
    return [ast.Number(text=text) for text in texts]


def is_mixed_number(integer: Node, fraction: Node) -> bool:
    r"""Whether `integer` followed by `fraction` may mean their sum, as in 3\frac12."""
    parts = integer, *fraction.children
    if not isinstance(fraction, ast.Fraction) or fraction.tag:
        return False
    return all(isinstance(part, ast.Number) and part.text.isdigit() for part in parts) and (
        0 < int(fraction.numerator.text) < int(fraction.denominator.text)
    )
