"""Errors that random testing alone would confirm, because of what its instances leave out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from latentia.checker.attempts import Attempt, run_attempt
from latentia.checker.verdicts import Code, Finding
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.lowering.reading import MATRICES
from latentia.frontend.semantics import model
from latentia.frontend.semantics.constraints import Rank
from latentia.frontend.semantics.environment import Environment, get_key
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.operator_scopes import RUN_INDEX
from latentia.frontend.syntax.patterns import TWO, ZERO, get_variable
from latentia.frontend.syntax.trees import (
    format_node,
    get_default,
    make_number,
    make_symbol,
    rewrite_nodes,
    split_arguments,
)


def detect_lost_dependence(env: Environment, link: Link) -> Finding | None:
    """Detect p(x_1, ..., x_N) = Π p(x_i) where a shared parameter has a prior: it holds only given the parameter."""
    goal, table = link.goal, env.table
    law, product = model.match_probability(goal.left, table), get_default(goal.right)
    shared = [base for base in table.order if is_greek(base) and (base, "", 0) in env.seen_keys]
    shared = [base for base in shared if base in conventions.PARAMETERS or table.neighbors[base] & {*table.observed}]
    if not law or not shared or not isinstance(product, ast.Reduction) or product.text != r"\prod":
        return None
    symbols = [s for s in ast.List(goal.left, product).find_all(ast.Symbol) if s.text != RUN_INDEX]
    has_data = law[0].role == "model" and not (law[0].bases[0] | law[0].bases[1]).isdisjoint(table.observed)
    factor = model.match_probability(product.body, table)
    is_plain = (
        factor
        and factor[0].bases == law[0].bases
        and not factor[0].parameters
        and not any(is_greek(s.text) for s in symbols)
    )
    if not has_data or not is_plain or not law[0].bases[1] <= set(table.observed):
        return None
    message = f"the points are independent only given {shared[0]}, which has a prior and is integrated out here"
    return Finding(Code.UNSTATED_PREMISE, message)


def _iter_even_arguments(side: Node) -> Iterator[Node]:
    for node in side.nodes:
        if isinstance(node, ast.Abs) or (isinstance(node, ast.Power) and node.exponent == TWO):
            yield get_default(node.children[0])


def _detect_undefined_side(env: Environment, attempt: Attempt) -> Finding | None:
    """Detect log (x − μ)² = 2 log(x − μ), where one side has no value though the other has."""
    goal = attempt.goal
    for side, other in ((goal.right, goal.left), (goal.left, goal.right)):
        guarded = [
            {get_default(call.operand) for call in node.find_all(ast.Function) if call.text in (r"\log", r"\sqrt")}
            for node in (side, other)
        ]
        for argument in (node for node in _iter_even_arguments(other) if node in guarded[0] - guarded[1]):
            is_signed = isinstance(argument, ast.Add) or env.table.domains.get_rank(argument.family) > Rank.STRUCTURE
            if is_signed and argument.letters <= side.letters:
                test = run_attempt(env, Goal(argument, "≥", ZERO, argument), {})
                if test.refuted and not test.reading.uninterpreted:
                    message = f"one side has no value where {format_node(argument)} is negative, and the other has"
                    code = Code.UNSTATED_PREMISE if Cue.PREMISE in goal.cues else Code.UNDEFINED_SIDE
                    return Finding(code, message, witness=test.verdict.witness)
    return None


def _count_densities(node: Node, env: Environment) -> Counter[str]:
    """Return, for each variable, the power of 1 / (its unit of measure) in `node`."""
    get_base, node = env.table.get_base, get_default(node)
    counts = Counter[str]()
    if isinstance(node, ast.Probability):
        counts.update(get_base(get_variable(event)) for event in split_arguments(node)[0])
    elif isinstance(node, (ast.Multiply, ast.Fraction)):
        for n, child in enumerate(node.children):
            (counts.subtract if n and isinstance(node, ast.Fraction) else counts.update)(_count_densities(child, env))
    elif isinstance(node, (ast.Integration, ast.Reduction, ast.Expectation)):
        counts = _count_densities(node.body, env)
        variables = iter_bound(node) if isinstance(node, ast.Reduction) else node.children[3:]
        counts.subtract(map(get_base, variables))
    return counts


def _detect_unit_dependence(env: Environment, attempt: Attempt) -> Finding | None:
    """Detect an inequality that fails once a continuous variable changes its unit: a density can exceed 1."""
    goal, table = attempt.goal, env.table

    def expand_name(node: Node) -> Node | None:
        clauses = env.clauses.get(get_key(node), ()) if node.bare else ()
        return clauses[-1].body if clauses else None

    sides = [rewrite_nodes(side, expand_name) for side in (goal.left, goal.right)]
    whole = ast.List(*sides)
    events = [get_variable(event) for call in whole.find_all(ast.Probability) for event in split_arguments(call)[0]]
    bases = {table.get_base(v) for integral in whole.find_all(ast.Integration) for v in integral.children[3:]}
    if Cue.CONTINUOUS in goal.cues:
        summed = {table.get_base(v) for node in whole.find_all(ast.Reduction) for v in iter_bound(node)}
        bases |= set(map(table.get_base, events)) - summed
    is_opaque = whole.has_node(ast.NamedDensity, ast.Call) or any(env.is_defined(s) for s in whole.find_all(ast.Symbol))
    if not bases or env.laws or is_opaque or not all(event.bare for event in events):
        return None

    def rescale_logarithm(node: Node) -> Node | None:
        counts = _count_densities(node.children[0], env) if node.text == r"\log" else Counter()
        shifts = [
            ast.Multiply(make_number(5 * counts[b]), make_symbol(f"unit({b})")) for b in sorted(bases) if counts[b]
        ]
        return ast.Add(node, *shifts) if shifts else None

    left, right = (rewrite_nodes(side, rescale_logarithm) for side in sides)
    if not run_attempt(env, replace(goal, left=left, right=right), attempt.choices).refuted:
        return None
    return Finding(Code.UNSTATED_PREMISE, "it holds for probabilities, but fails for a density, which can exceed 1")


def _detect_commutation(env: Environment, attempt: Attempt) -> Finding | None:
    """Detect A B = B A, which holds for numbers, where every letter is one that usually names a matrix."""
    symbols = {node for node in attempt.reading.nodes if isinstance(node, ast.Symbol)}
    is_open = all(s.bare and s.text in conventions.MATRICES and s.family not in env.table.shapes for s in symbols)
    is_open &= not any(isinstance(node, (ast.Application, ast.Expectation)) for node in attempt.reading.nodes)
    if len(symbols) < 2 or not is_open or not run_attempt(env, attempt.goal, attempt.choices | {MATRICES: 1}).refuted:
        return None
    return Finding(Code.UNSTATED_PREMISE, "it holds for numbers but not for matrices, and the shapes are not stated")


def review_confirmation(env: Environment, attempt: Attempt) -> Finding | None:
    """Return a finding against a claim that held on every instance, if there is one."""
    if attempt.reading.inequality:
        return _detect_unit_dependence(env, attempt)
    return _detect_undefined_side(env, attempt) or _detect_commutation(env, attempt)
