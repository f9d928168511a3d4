"""Why a counterexample may be no fault of the step. Each reason names the fact that is missing."""

import re
from collections.abc import Iterator

from latentia.checker.attempts import Attempt
from latentia.checker.verdicts import Caveat, Reservation
from latentia.frontend.lowering.probability import UNSTATED
from latentia.frontend.semantics.environment import is_numeric
from latentia.frontend.semantics.ranges import VALUE
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import iter_bound
from latentia.frontend.syntax.trees import format_node
from latentia.verifier.claims import Claim
from latentia.verifier.random_testing import is_constant_at_fixed_sizes
from latentia.verifier.slicing import get_free_symbols, list_size_symbols


def _format_names(names: list[str]) -> str:
    return ", ".join(re.sub(r"#\d", "·", name).replace("{}", "") for name in names[:3])


def _find_untied_symbol(attempt: Attempt, claim: Claim, left: set[str], right: set[str]) -> Reservation | None:
    """`left` and `right` are the free families of the two sides."""
    reading, hidden = attempt.reading, attempt.reading.table.hidden
    only_left, only_right = sorted(left - right), sorted(right - left)
    are_tables = bool(left and right) and left | right <= reading.tables.keys() | attempt.parameters
    written = [set(side.find_all(ast.Symbol)) for side in (attempt.goal.left, attempt.goal.right)]
    if written[0] and written[1] <= written[0] and not is_numeric(attempt.goal.right) and not (only_left and right):
        return None  # what seems free on one side only has cancelled on the other
    if only_right:
        message = f"nothing stated ties {_format_names(only_right)} to {_format_names(only_left) or 'the other side'}"
        return Reservation(Caveat.MISSING_FACT, message)
    if only_left and (not right or reading.tables.keys() & only_left) and not is_constant_at_fixed_sizes(claim):
        message = f"it depends on {_format_names(only_left[:1])}, whose value is not stated"
        return Reservation(Caveat.PREMISE if are_tables else Caveat.MISSING_FACT, message)
    keys = {name: reading.keys[name] for name in only_left if name in reading.keys}
    if any(key[0] == hidden for key in keys.values()):
        summed = {v.text for node in attempt.goal.left.find_all(ast.Reduction) for v in iter_bound(node)}
        is_free = hidden in attempt.goal.left.letters - summed
        return Reservation(Caveat.MISSING_FACT, f"{hidden} is free on the left side only") if is_free else None
    if not reading.differentiating and (unused := [name for name, key in keys.items() if key in reading.env.clauses]):
        return Reservation(Caveat.MISSING_FACT, f"the definition of {_format_names(unused[:1])} could not be used")
    return None


def _iter_range_problems(attempt: Attempt, claim: Claim, has_right_leaves: bool) -> Iterator[str]:
    goal, table, witness = attempt.goal, attempt.reading.table, attempt.verdict.witness
    alphabets = {hi.text for (*_, axis), (_, hi) in table.ranges.slots.items() if axis == VALUE}
    invented, sizes = sorted((table.ranges.invented - alphabets) & witness.keys()), list_size_symbols(claim)
    if invented and len(sizes) > 1 and any(witness.get(size.name, 2) != 2 for size in sizes):
        yield f"it fails only where sizes differ, and the range that ends in {invented[0]} is not stated"
    left, right = ({s for s in get_free_symbols(side) if not s.is_positive} for side in (claim.lhs, claim.rhs))
    written = goal.left.letters - {table.hidden} if goal.left != goal.head else set()  # lost in the middle of a chain
    can_lose = has_right_leaves and not isinstance(goal.left, ast.Derivative)
    if right - left or (can_lose and any(index.name not in written for index in left - right)):
        yield f"the index {min(map(str, left ^ right))} is free on one side only"
    ranged = {node.text for _, hi in table.ranges.slots.values() for node in hi.nodes}
    runs = (node for node in attempt.reading.nodes if isinstance(node, ast.Run))
    if unknown := sorted({s.text for run in runs for s in run.last.nodes if s.bare} & table.sizes - ranged):
        yield f"it is not stated what {unknown[0]} counts"


def iter_reservations(attempt: Attempt) -> Iterator[Reservation]:
    claim, reading, goal = attempt.claim, attempt.reading, attempt.goal
    assert claim is not None
    left, right = attempt.side_leaves
    for name in sorted(reading.uninterpreted.keys() & (left | right)):
        yield Reservation(Caveat.MISSING_FACT, reading.uninterpreted[name])
    laws = [set(side.find_all(ast.Probability)) for side in (goal.left, goal.right)]
    for message in reading.caveats:
        if message is not UNSTATED:
            yield Reservation(Caveat.MISSING_FACT, message)
        elif not laws[0] or laws[0] != laws[1]:  # else no independence could tell the sides apart
            yield Reservation(Caveat.CONDITION, message)
    if attempt.numeric:
        return
    if reservation := _find_untied_symbol(attempt, claim, left, right):
        yield reservation
    messages = [f"the value of {cell} is not stated" for cell in attempt.unset[:1]]
    keys = {reading.keys[name] for name in left | right if name in reading.keys}
    if goal.premise and (both := [x for x in reading.table.observed if {(x, "", 0), (x, "", 1)} <= keys]):
        messages.append(f"{both[0]} stands both with and without an index")
    messages += _iter_range_problems(attempt, claim, bool(right))
    yield from (Reservation(Caveat.MISSING_FACT, message) for message in messages)
    if attempt.has_zero_derivative:
        variable = format_node(goal.left.children[-1])
        yield Reservation(Caveat.DECISIVE, f"nothing stated makes the left side depend on {variable}")
    if not attempt.exhaustive:
        yield Reservation(Caveat.READING, "not every reading of it could be evaluated: add brackets")
