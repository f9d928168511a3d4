"""Steps between numbers. A decimal is right if the exact value rounds or truncates to it."""

from collections.abc import Iterator, Sequence
from copy import replace
from decimal import Decimal

import gmpy2
from gmpy2 import mpfr

from latentia.algebra.multiprecision import (
    UndefinedValueError,
    Value,
    is_close,
    is_matrix,
    list_entries,
    use_high_precision,
)
from latentia.algebra.terms import Term
from latentia.frontend.lowering.reading import Reading
from latentia.frontend.semantics.environment import is_numeric
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import get_default, iter_variants
from latentia.verifier.claims import Claim, Reason, Verdict
from latentia.verifier.instances import pair_entries, to_json_value
from latentia.verifier.random_testing import evaluate_constants

MAX_DRIFT = 0.03  # of a value: more than the rounding of its parts to three digits explains


def count_decimals(number: Node) -> int:
    return len(number.text.partition(".")[2])


def _count_digits(number: Node) -> int:
    return len(number.text.replace(".", "").lstrip("0"))


def is_literal(node: Node) -> bool:
    """Whether a side is a written number, such as −3.42, 5% or 1.2 · 10⁻³, or a table of them."""
    if isinstance(node, (ast.Negate, ast.Matrix, ast.List)):
        return all(map(is_literal, node.children))
    scaled = isinstance(node, ast.Multiply) and len(node.children) == 2 and isinstance(node.children[1], ast.Power)
    scaled = (scaled and node.children[1].children[0].text == "10") or (
        isinstance(node, ast.Fraction) and node.tag == "%"
    )
    return isinstance(node, ast.Number) or (scaled and isinstance(node.children[0], ast.Number))


def has_decimals(node: Node) -> bool:
    return any(isinstance(part, ast.Number) and count_decimals(part) for part in node.nodes)


def _iter_rounded_up(reading: Reading, node: Node, other: Node, sign: str) -> Iterator[Node]:
    """Yield the node with each decimal that may have been rounded raised by one in its last place."""
    given = [clause.body for clauses in reading.env.clauses.values() for clause in clauses if clause.exact]
    exact = {
        part for body in (other, *given) for part in body.nodes if isinstance(part, ast.Number)
    } | reading.env.exact

    def round_up(part: Node) -> Iterator[Node]:
        if not isinstance(part, ast.Number):
            return
        unbound = part not in exact and count_decimals(part) and (_count_digits(part) > 1 or sign == "≈")
        if node.tag == "%" and part is not node.children[0]:
            return
        if (
            is_literal(node)
            and (
                node.tag == "%" or count_decimals(part) or (sign == "≈" and isinstance(node, (ast.Number, ast.Negate)))
            )
        ) or unbound:
            yield ast.Number(text=f"{Decimal(part.text) + Decimal(1).scaleb(-count_decimals(part)):f}")

    return iter_variants(node, round_up)


def _is_within_rounding(exact: Value, written: Value, rounded_up: Sequence[Value]) -> bool:
    for n, (x, y) in enumerate(pair_entries(exact, written)):
        steps = [list_entries(other)[n] - y for other in rounded_up]
        lo, hi = (sum(pick(-step / 2, step * (1 - 1e-12)) for step in steps) for pick in (min, max))
        if not (lo <= x - y <= hi or is_close(x - y, lo) or is_close(x - y, hi) or is_close(x, y)):
            return False
    return True


def format_decimal(value: Value, like: Node) -> str:
    """Return a number to as many places as the author gave."""
    numbers = [part for part in like.nodes if isinstance(part, ast.Number)]
    if (
        len(list_entries(value)) == 1
        and len(numbers) == 1
        and count_decimals(numbers[0])
        and abs(list_entries(value)[0]) < 1e15
    ):
        text = f"{float(list_entries(value)[0]):.{count_decimals(numbers[0])}f}"
        if float(text):
            return text
    return str(to_json_value(value))


def check_rounding(reading: Reading, claim: Claim, left: Node, sign: str, right: Node) -> Verdict | None:
    """Return the verdict on an equation, if both its sides are fixed numbers."""
    if not (sign == "≈" or reading.numeric_side or has_decimals(left) or has_decimals(right)):
        return None
    lhs, rhs = claim.lhs, claim.rhs
    if is_literal(left) and not is_literal(right) and not is_numeric(right):
        left, right, lhs, rhs = right, left, rhs, lhs
    rounded_up = [reading.lower(node) for node in list(_iter_rounded_up(reading, right, left, sign))[:40]]
    with use_high_precision():
        try:
            if (
                values := evaluate_constants(replace(claim, given=reading.build_context()), [lhs, rhs, *rounded_up])
            ) is None:
                return None
            exact, written, *others = values
            if _is_within_rounding(exact, written, ()):
                return Verdict("checked", "holds by arithmetic", reason=Reason.ARITHMETIC)
            if (
                not is_literal(right)
                and sign == "="
                and all(is_close(x * 10**4, gmpy2.rint(x * mpfr(10**4))) for x in list_entries(exact))
            ):
                others = []  # nothing needed rounding
            others = [x.T if getattr(x, "shape", ()) != getattr(written, "shape", ()) else x for x in others]
            if _is_within_rounding(exact, written, others):
                return Verdict("checked", f"the exact value is {to_json_value(exact, 8)}", reason=Reason.ROUNDED_VALUE)
            if sign == "≈" and not has_decimals(right) and not is_literal(right):
                return Verdict(
                    "undecided", f"{to_json_value(exact)} is said to be near {to_json_value(written)}, but not how near"
                )
            message = f"the left side is {to_json_value(exact)} and the right side is {to_json_value(written)}"
            if is_literal(right):
                message = f"the value is {format_decimal(exact, right)}, not {format_decimal(written, right)}"
                message += _describe_early_rounding(reading, claim, left, written, others)
        except UndefinedValueError:
            return None
        return Verdict(
            "wrong", message, witness={"left": to_json_value(exact, 10), "right": to_json_value(written, 10)}
        )


def check_drift(reading: Reading, claim: Claim, exact: Node, left: Node, right: Node) -> Verdict | None:
    """Return a result that is right from coarsely rounded figures, but has more digits than they do, and is far off."""
    given = [_count_digits(part) for part in left.nodes if isinstance(part, ast.Number) and count_decimals(part)]
    if not isinstance(right, ast.Number) or not given or _count_digits(right) <= max(given):
        return None
    with use_high_precision():
        term = reading.lower(exact)
        value, *_ = evaluate_constants(replace(claim, given=reading.build_context()), [term]) or [None]
        if (
            value is None
            or is_matrix(value)
            or abs(value - mpfr(right.text)) <= abs(value) * MAX_DRIFT + 10 ** -count_decimals(right)
        ):
            return None
        message = f"the value is {format_decimal(value, right)}, not {right.text}"
        message += ". The cause is early rounding, in the step before"
        return Verdict("wrong", message, witness={"left": to_json_value(value, 10), "right": float(right.text)})


def _describe_early_rounding(
    reading: Reading, claim: Claim, left: Node, written: Value, rounded_up: Sequence[Value]
) -> str:
    """Whether rounding too early gives the written number."""
    again = Reading(reading.env, reading.choices, [left])
    again.numeric_side = again.rounding = True
    term: Term = again.lower(left)
    values = evaluate_constants(replace(claim, given=again.build_context()), [term])
    if values and _is_within_rounding(values[0], written, rounded_up):
        used = [r for name, r in reading.env.results.items() if r.rounded and name in left.nodes]
        numbers = [number.text for result in used if result.rounded for number in result.rounded.find_all(ast.Number)]
        source = f" to {numbers[0]}" if numbers else ""
        return f". The cause is early rounding: that is what comes of a value that was already rounded{source}"
    if isinstance((ratio := get_default(left)), ast.Fraction):
        parts = [reading.lower(child) for child in ratio.children]
        for digits in (
            range(1, 6) if (values := evaluate_constants(replace(claim, given=reading.build_context()), parts)) else ()
        ):
            top, bottom = (gmpy2.rint(list_entries(x)[0] * 10**digits) for x in values or ())
            if bottom and _is_within_rounding(top / bottom, written, rounded_up):
                kept = " / ".join(f"{x / 10**digits:.{digits}f}" for x in (top, bottom))
                return f". The cause is early rounding: that is what comes of {kept}"
    return ""
