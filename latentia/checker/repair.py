"""Small edits that might repair a wrong step, and the search for one that does."""

from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from latentia.algebra.evaluation import EvaluationBudget
from latentia.checker.attempts import READING_BUDGET, Attempt, lower_attempt, refill_budget, run_attempt
from latentia.frontend import conventions
from latentia.frontend.errors import LimitExceededError, ParseError, ShapeError
from latentia.frontend.lowering.claims import build_scope, get_relation, lower_sides
from latentia.frontend.lowering.reading import RestartLowering
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import ONE, TWO, ZERO, is_exponential
from latentia.frontend.syntax.trees import (
    EMPTY,
    iter_variants,
    make_number,
    make_product,
    make_sum,
    shift_index,
    split_offset,
)
from latentia.verifier.random_testing import filter_candidates

MAX_EDITS = 160
HALF = ast.Fraction(ONE, TWO)
MIRRORED_SIGNS = {"≤": "≥", "≥": "≤", "<": ">", ">": "<"}


class Cause(StrEnum):
    """The causes that affect a verdict. Any other cause is only displayed."""

    SIGN = "a sign is wrong"
    EXTRA_FACTOR = "a factor is too many"
    EXTRA_TERM = "a term is too many"
    OFF_BY_ONE = "a constant is off by one"


@dataclass(frozen=True)
class Repair:
    cause: str
    goal: Goal

    @property
    def removes(self) -> bool:
        """Whether the edit removes something, as a true step that rests on an unstated fact may also seem to."""
        return self.cause in (Cause.EXTRA_FACTOR, Cause.EXTRA_TERM, Cause.OFF_BY_ONE)


def _negate_node(node: Node) -> Node:
    return node.operand if isinstance(node, ast.Negate) else ast.Negate(node)


def _scale_node(node: Node, by: Node) -> Node:
    return ast.Negate(_scale_node(node.operand, by)) if isinstance(node, ast.Negate) else ast.Multiply(by, node)


def _edit_children(node: Node, *edits: Callable[[Node], Node]) -> Iterator[Node]:
    for n, child in enumerate(node.children):
        for edit in edits:
            yield node.with_children(*node.children[:n], edit(child), *node.children[n + 1 :])


def _edit_signs(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.Add):
        yield from _edit_children(node, _negate_node)
    elif isinstance(node, ast.Negate):
        yield node.operand
    elif is_exponential(node):
        yield node.with_children(*node.children[:-1], _negate_node(node.children[-1]))


def _edit_factors(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.Add):
        yield from _edit_children(node, lambda child: _scale_node(child, TWO), lambda child: _scale_node(child, HALF))
    elif is_exponential(node):
        yield from (node.with_children(*node.children[:-1], _scale_node(node.children[-1], by)) for by in (TWO, HALF))


def _edit_powers(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.Power):
        base, exponent = node.children
        yield base
        if (linear := split_offset(exponent)) and linear[0] is None:
            yield from (
                node.with_children(base, make_number(n))
                for n in (linear[1] + 1, linear[1] - 1, 2 * linear[1])
                if n not in (0, 1)
            )
        yield node.with_children(base, _negate_node(exponent))
    elif isinstance(node, ast.Function) and node.text == r"\sqrt":
        yield node.operand
    elif isinstance(node, (ast.Multiply, ast.Fraction)) or node.text == r"\log":
        for n, child in enumerate(node.children):
            if isinstance(child, (ast.Add, ast.Norm, ast.Abs)) or (
                isinstance(child, ast.Symbol) and child.text in conventions.POWERED
            ):
                for edit in (
                    ast.Power(child, TWO),
                    ast.Power(child, make_number(-1)),
                    ast.Function(child, text=r"\sqrt"),
                ):
                    yield node.with_children(*node.children[:n], edit, *node.children[n + 1 :])


def _edit_brackets(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.InvisibleGroup):
        yield node.children[1]
    if isinstance(node, ast.Add):
        for n, child in enumerate(node.children[:-1]):
            while isinstance(child, ast.Choice):
                child = child.children[0]
            inner = child.operand if isinstance(child, ast.Negate) else child
            if isinstance(inner, ast.Multiply):
                grouped = ast.Multiply(
                    inner.children[0], ast.Add(make_product(list(inner.children[1:])), *node.children[n + 1 :])
                )
                yield ast.Add(*node.children[:n], ast.Negate(grouped) if isinstance(child, ast.Negate) else grouped)


def _edit_transposes(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.Multiply):
        flipped = [n for n, child in enumerate(node.children) if isinstance(child, ast.Transposed)]
        for n in flipped:
            yield node.with_children(*node.children[:n], node.children[n].children[0], *node.children[n + 1 :])
            for m in (n - 1, n + 1):
                if 0 <= m < len(node.children):
                    children = list(node.children)
                    children[n], children[m] = children[n].children[0], ast.Transposed(children[m])
                    yield node.with_children(*children)
        if not flipped:
            yield from (
                t
                for t in _edit_children(node, lambda k: ast.Transposed(k) if isinstance(k, ast.Add) else k)
                if t != node
            )


def _drop_children(node_class: type[Node], node: Node) -> Iterator[Node]:
    if isinstance(node, node_class) and len(node.children) > 1:
        yield from (node.with_children(*node.children[:n], *node.children[n + 1 :]) for n in range(len(node.children)))


def _edit_constants(node: Node) -> Iterator[Node]:
    if isinstance(node, ast.Add):
        yield from (node.with_children(*node.children, make_number(n)) for n in (-1, 1))


def _iter_edits(side: Node, other: Node, table: SymbolTable, shape_error: bool) -> Iterator[tuple[str, Node]]:
    nodes = [*side.nodes, *other.nodes]
    letters = list(
        dict.fromkeys(s for p in nodes if isinstance(p, ast.Symbol) for i in p.children for s in i.nodes if s.bare)
    )
    letters = [s for s in letters if s.text not in table.sizes][:5]
    counts = [s for s in dict.fromkeys(table.symbols) if s.text in table.sizes and not s.tag and len(s.children) < 2]

    def edit_indices(node: Node) -> Iterator[Node]:
        if isinstance(node, ast.Symbol) and len(node.children) > 1:
            yield node.with_children(*node.children[:-2], *node.children[:-3:-1])
        for n, child in enumerate(node.children) if isinstance(node, ast.Symbol) else ():
            base = (split_offset(child) or (None,))[0]
            moved = (
                [shift_index(child, 1), shift_index(child, -1)] if base and base.text in table.notation.stepped else []
            )
            for new in [*moved, *(s for s in letters if child.bare and s != child)]:
                yield node.with_children(*node.children[:n], new, *node.children[n + 1 :])

    def edit_limits(node: Node) -> Iterator[Node]:
        if isinstance(node, ast.Reduction) and node.upper != EMPTY and len(node.lower.children) == 1:
            (item,), top, body = node.lower.children, node.upper, node.body
            for by in (1, -1):
                yield node.with_children(node.lower, shift_index(top, by), body)
                if isinstance(item, ast.Relation) and item.text == "=":
                    yield node.with_children(
                        ast.List(item.with_children(item.left, shift_index(item.right, by))), top, body
                    )

    def swap_sizes(node: Node) -> Iterator[Node]:
        if isinstance(node, ast.Symbol) and node.text in table.sizes and not node.tag:
            yield from (
                s for s in counts[:8] if s != node and {k.text for k in s.children} <= {k.text for k in letters}
            )

    def shift_sizes(node: Node) -> Iterator[Node]:
        if node.bare and node.text in table.sizes:
            yield from (shift_index(node, by) for by in (-1, 1))

    def add_sums(node: Node) -> Iterator[Node]:
        unbound = [i for i in letters if i.letter in node.letters & side.letters - other.letters]
        if isinstance(node, (ast.Multiply, ast.Fraction, ast.Symbol)) or node is side:
            yield from (make_sum([i], node) for i in unbound)
        if node.text == r"\sum" and len(node.children[0].children) == 1:
            yield from (make_sum([i], node.children[2]) for i in unbound)

    def swap_reductions(node: Node) -> Iterator[Node]:
        if isinstance(node, ast.Reduction) and node.text in (r"\sum", r"\prod") and next(iter_bound(node), None):
            yield replace(node, text=r"\sum" if node.text == r"\prod" else r"\prod")

    if shape_error:
        yield from (("a transpose is missing or misplaced", node) for node in iter_variants(side, _edit_transposes))
    yield from (
        ("a bracket is missing", node)
        for node in iter_variants(side, lambda t: _edit_brackets(t) if isinstance(t, ast.InvisibleGroup) else iter(()))
    )
    yield "the sign is wrong", _negate_node(side)
    for by, name in ((TWO, "2"), (HALF, "1/2"), (ast.Negate(TWO), "−2"), (ast.Negate(HALF), "−1/2")):
        yield f"a factor of {name} is missing", _scale_node(side, by)
    yield "a square is missing", ast.Power(side, TWO)
    for cause, edit in (
        (Cause.SIGN, _edit_signs),
        ("a factor of 2 is missing or too many", _edit_factors),
        ("a count is the wrong one", swap_sizes),
        ("a count is off by one", shift_sizes),
        ("an index is wrong", edit_indices),
        ("a sum is missing, or runs over the wrong index", add_sums),
        ("a power is wrong", _edit_powers),
        ("a limit of a sum or a product is off by one", edit_limits),
        ("a transpose is missing or misplaced", _edit_transposes),
        ("a bracket is missing", _edit_brackets),
        ("a sum and a product are confused", swap_reductions),
        (Cause.OFF_BY_ONE, _edit_constants),
        (Cause.EXTRA_FACTOR, lambda node: _drop_children(ast.Multiply, node)),
        (Cause.EXTRA_TERM, lambda node: _drop_children(ast.Add, node)),
    ):
        yield from ((cause, node) for node in islice(iter_variants(side, edit), MAX_EDITS // 4))


def find_repair(env: Environment, attempt: Attempt) -> Repair | None:
    """Return the first small edit under which the step holds."""
    if attempt.default and attempt.default.verdict.kind == "wrong" and (edit := find_repair(env, attempt.default)):
        return edit
    goal, table = attempt.goal, env.table
    refill_budget(env)
    edits = [
        Repair("the inequality points the wrong way", replace(goal, sign=MIRRORED_SIGNS[s]))
        for s in [goal.sign]
        if s in MIRRORED_SIGNS
    ]
    if not edits:
        if (goal.right == ZERO and goal.premise) or (goal.right == ONE and goal.left.text == r"\sum"):
            left = islice(_iter_edits(goal.left, goal.right, table, attempt.shape_error is not None), MAX_EDITS)
            edits = [Repair(cause, replace(goal, left=node)) for cause, node in left]
        else:
            right = islice(_iter_edits(goal.right, goal.left, table, attempt.shape_error is not None), MAX_EDITS)
            edits = [Repair(cause, replace(goal, right=node)) for cause, node in right]
        if isinstance(goal.left, (ast.Symbol, ast.Power)) and goal.premise:
            squared = goal.left.base if isinstance(goal.left, ast.Power) else ast.Power(goal.left, TWO)
            edits.insert(0, Repair("a square is missing or too many", replace(goal, left=squared)))
        edits = [e for e in edits if e.goal.left != e.goal.right]
        edits = _filter_repairs(env, attempt, edits)
    return next((edit for edit in edits[:4] if run_attempt(env, edit.goal, attempt.choices).confirmed), None)


def _filter_repairs(env: Environment, attempt: Attempt, edits: list[Repair]) -> list[Repair]:
    """Return the edits that hold on one instance, which is built once for all of them."""
    if attempt.numeric:
        return [
            edit for edit in edits[:40] if not edit.removes and run_attempt(env, edit.goal, attempt.choices).confirmed
        ]
    claim, reading = attempt.claim, attempt.reading
    if claim is None:
        fitting = (edit for edit in edits if lower_attempt(env, edit.goal, attempt.choices).claim is not None)
        return list(islice(fitting, 4))
    scope, pairs, kept = build_scope(attempt.goal, reading), [], []
    for edit in edits:
        try:
            a, _, b = get_relation(edit.goal, reading)
            pairs.append(lower_sides(reading, a, b, scope))
            kept.append(edit)
        except ShapeError, ParseError, RestartLowering, LimitExceededError:
            continue
    given = replace(reading.build_context(), imposed=claim.given.imposed, unknowns=claim.given.unknowns)
    return [kept[n] for n in filter_candidates(replace(claim, given=given), pairs, EvaluationBudget(READING_BUDGET))]
