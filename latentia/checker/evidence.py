"""From a tested attempt to a finding: confirm under the weakest assumptions, and refute under the strongest."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from latentia.checker.attempts import Attempt, lower_attempt, run_attempt
from latentia.checker.caveats import iter_reservations
from latentia.checker.repair import Cause, Repair, find_repair
from latentia.checker.verdicts import REFUTATIONS, Caveat, Code, Finding, Reservation
from latentia.frontend.errors import OperandShapeError
from latentia.frontend.lowering.reading import POSITIVE, SIGNED, SYMMETRIC
from latentia.frontend.semantics.environment import Environment, get_key
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node, format_relation, rewrite_nodes
from latentia.verifier.claims import Reason
from latentia.verifier.document_proofs import try_document_proof
from latentia.verifier.slicing import collect_dependencies, list_claim_terms

STATIONARY = "the updates are meant to maximise the objective above them"
MAX_SECTION_OPEN_RATIO = 0.25  # of undecided to confirmed steps, in a section whose reading can be trusted
MAX_DOCUMENT_OPEN_RATIO = 0.5
_REPAIRABLE = (Reason.INDEX_OUT_OF_RANGE, Reason.SHAPE_MISMATCH, Reason.OBJECTIVES_DIFFER)


def _apply_choices(node: Node, choices: Mapping[str, int]) -> Node:
    def select_option(part: Node) -> Node | None:
        is_choice = isinstance(part, ast.Choice)
        return _apply_choices(part.children[choices.get(f"either {part.text}", 0)], choices) if is_choice else None

    return rewrite_nodes(node, select_option)


def make_finding(attempt: Attempt, code: Code, message: str) -> Finding:
    goal, claim, reading = attempt.goal, attempt.claim, attempt.reading
    used = collect_dependencies(list_claim_terms(claim), claim.given) if claim else ()
    sides = [_apply_choices(side, attempt.choices) for side in (goal.left, goal.right)]
    left, right = (
        {s.text for s in side.nodes if get_key(s) in reading.env.clauses} for side in (goal.left, goal.right)
    )
    is_stationary = goal.premise and (goal.premise.presumed or attempt.confirmed)
    return Finding(
        code,
        message,
        format_relation(sides[0], goal.sign, sides[1]),
        tuple(text for text, name in reading.assumes.items() if not name or name in used),
        uses_unconfirmed_line=reading.uses_unconfirmed_line,
        supposed=frozenset(reading.supposed | ({STATIONARY} if is_stationary else set())),
        expanded=frozenset(left ^ right),
        needs_context=bool(reading.definitions or reading.tables or goal.premise or goal.left == goal.head),
    )


def _is_sign_sensitive(node: Node) -> bool:
    return isinstance(node, ast.Abs) or node.text in (r"\sqrt", r"\sgn", r"\max", r"\min")


def confirm_attempt(env: Environment, attempt: Attempt) -> Finding:
    """Return the finding for a claim that held, unless it held only because a sign was guessed."""
    assert attempt.claim is not None
    goal, reading = attempt.goal, attempt.reading
    is_sensitive = reading.inequality or any(map(_is_sign_sensitive, reading.nodes))
    unknown = reading.uninterpreted.keys() & set[str]().union(*attempt.side_leaves)
    calls = {node for node in reading.nodes if isinstance(node, ast.Call)}
    logged = {part for node in reading.nodes if node.text == r"\log" for part in node.nodes}
    if is_sensitive and unknown and not (logged and calls <= logged):  # it was drawn positive
        return make_finding(attempt, Code.NOT_UNDERSTOOD, reading.uninterpreted[min(unknown)])
    may_need_sign = reading.guessed_positive and is_sensitive
    if may_need_sign and not goal.premise and (signed := run_attempt(env, goal, attempt.choices | {SIGNED: 1})).refuted:
        names = ", ".join(sorted(reading.guessed_positive))
        return make_finding(signed, Code.UNSTATED_PREMISE, f"it needs {names} > 0, which is not stated")
    verdict = try_document_proof(attempt.claim, attempt.verdict)
    message = verdict.message or "by " + ", ".join(verdict.rules)
    message = f"follows from line {goal.premise.line}; {message}" if goal.premise else message
    return make_finding(attempt, Code.PROOF if verdict.kind == "proved" else Code.RANDOM_TEST, message)


def _is_nonconforming(env: Environment, attempt: Attempt) -> bool:
    """Whether a side that has transposes cannot be formed, though the side before it can, from the same symbols."""
    goal, shapes = attempt.goal, env.table.shapes
    left, right = ({s.family for s in side.nodes if shapes.get(s.family)} for side in (goal.left, goal.right))
    if not isinstance(attempt.shape_error, OperandShapeError) or not goal.right.has_node(ast.Transposed):
        return False
    previous = replace(goal, right=goal.left, premise=None)
    return right <= left | env.table.stated and lower_attempt(env, previous, {}).claim is not None


def _find_rescue(env: Environment, attempt: Attempt) -> str:
    """Return what the step would need in order to hold, if that is plausible though not stated."""
    goal, witness, table = attempt.goal, attempt.verdict.witness, env.table
    is_square = any(table.is_matrix(node) and node.text in table.restricted for node in attempt.reading.nodes)
    if is_square and run_attempt(env, goal, attempt.choices | {SYMMETRIC: 1}).confirmed:
        return "it holds if its matrices are symmetric, which is not stated"
    if attempt.reading.inequality and run_attempt(env, goal, attempt.choices | {POSITIVE: 1}).confirmed:
        return "it holds if its parameters are positive, which is not stated"
    if goal.sign in "<>" and witness["left"] == witness["right"] and not attempt.numeric:
        return f"the two sides can be equal: {attempt.verdict.message}"
    return ""


def _iter_context_reservations(env: Environment, attempt: Attempt, is_tentative: bool) -> Iterator[Reservation]:
    goal, reading, table = attempt.goal, attempt.reading, env.table
    if Cue.COUNTERFACTUAL in goal.cues:
        yield Reservation(Caveat.DECISIVE, "it does not hold, and the prose beside it seems to say so")
    if isinstance(goal.left, ast.Derivative) and goal.left.children[-1].family in table.eliminated:
        yield Reservation(Caveat.DECISIVE, "a derivative is taken with one weight eliminated, which is not followed")
    if reading.inequality and (messages := [*reading.uninterpreted.values(), *reading.caveats]):
        yield Reservation(Caveat.DECISIVE, messages[0])
    left, right = attempt.side_leaves  # a definition that both sides use acts as one free symbol
    if unparsed := sorted(reading.unparsed & (left ^ right if reading.definitions else left | right)):
        yield Reservation(Caveat.DECISIVE, reading.uninterpreted[unparsed[0]])
    sides = ast.List(goal.left, goal.right)
    factors = {child for node in sides.nodes if isinstance(node, (ast.Multiply, ast.Power)) for child in node.children}
    for head in (call.head for call in sides.find_all(ast.Call) if call.head in factors):
        yield Reservation(Caveat.DECISIVE, f"{format_node(head)} is read both as a function and as a number")
    if attempt.shape_error:  # β_0 beside β may be an intercept
        has_intercept = any(symbol.tag == "0" for symbol in sides.find_all(ast.Symbol))
        yield from [Reservation(Caveat.DECISIVE, attempt.verdict.message)] * (is_tentative or has_intercept)
    if attempt.numeric or not attempt.refuted:
        return
    if is_tentative:
        message = "it does not hold in general, and may be meant as a condition or an approximation"
        yield Reservation(Caveat.DECISIVE if reading.inequality else Caveat.CONDITION, message)
    failure = f"it fails on free symbols ({attempt.verdict.message}), but"
    if restricted := [node for node in reading.nodes if isinstance(node, ast.Symbol) and node.text in table.restricted]:
        caveat = Caveat.RESTRICTION if any(map(table.is_matrix, restricted)) else Caveat.PREMISE
        yield Reservation(caveat, f"{failure} the prose restricts {format_node(restricted[0])}")
    elif Cue.PREMISE in goal.cues and not goal.premise:
        yield Reservation(Caveat.PREMISE, f"{failure} the prose may state a premise")


def refute_attempt(
    env: Environment, attempt: Attempt, repair: Repair | None = None, is_tentative: bool = False
) -> Finding:
    """Return the finding for a claim that did not hold. If `is_tentative`, the step may be no identity at all."""
    goal, verdict, reading = attempt.goal, attempt.verdict, attempt.reading
    if verdict.kind == "unread":
        return Finding(Code.LIMIT_EXCEEDED, verdict.message)
    if not (attempt.refuted or attempt.shape_error or verdict.reason in _REPAIRABLE):
        return make_finding(attempt, Code.NOT_EVALUATED if attempt.claim else Code.NOT_UNDERSTOOD, verdict.message)
    if attempt.is_opaque or (reading.uninterpreted and not attempt.refuted):  # such a part may have any shape
        return make_finding(attempt, Code.NOT_UNDERSTOOD, next(iter(reading.uninterpreted.values())))
    if attempt.refuted and (message := _find_rescue(env, attempt)):
        return make_finding(attempt, Code.MISSING_FACT, message)
    reservations = list(iter_reservations(attempt)) if attempt.refuted else []
    if not attempt.refuted and not _is_nonconforming(env, attempt):
        reservations.append(Reservation(Caveat.MISSING_FACT, verdict.message))
    reservations += _iter_context_reservations(env, attempt, is_tentative)
    caveat, reason = max(reservations, key=lambda item: item.caveat, default=(Caveat.NONE, ""))
    if caveat is not Caveat.DECISIVE and (goal.sign != "≈" or attempt.numeric):
        repair = repair or find_repair(env, attempt)
    is_constrained = isinstance(goal.left, ast.Derivative) and goal.left.children[-1].family in env.table.simplexes
    if is_constrained and repair and repair.cause is Cause.EXTRA_TERM and caveat < Caveat.CONDITION:
        caveat, reason = Caveat.CONDITION, "it holds but for one term, which may come of eliminating a weight"
    is_repaired = repair is not None and (
        not repair.removes or (attempt.shape_error is not None and repair.cause is Cause.EXTRA_FACTOR)
    )
    if (code := REFUTATIONS[caveat][is_repaired]) is not Code.COUNTEREXAMPLE:
        return make_finding(attempt, code, reason)
    message = verdict.message
    if goal.premise and attempt.refuted:
        message = f"it does not follow from line {goal.premise.line}: at a solution, {message}"
    fix = format_relation(repair.goal.left, repair.goal.sign, repair.goal.right) if repair else ""
    code = Code.UNDEFINED_SIDE if verdict.reason is Reason.UNDEFINED_SIDE else code
    finding = make_finding(attempt, code, f"{repair.cause}: {message}" if repair else message)
    return replace(finding, witness=verdict.witness, fix=fix, rests_on_shapes=attempt.shape_error is not None)


def _count_outcomes(findings: Sequence[Finding]) -> tuple[int, int]:
    """Return the numbers of undecided or unread steps and of confirmed steps."""
    return sum(f.verdict in ("undecided", "unread") for f in findings), sum(f.confirmed for f in findings)


def _iter_section_doubts(findings: Sequence[Finding], corroborated: set[str]) -> Iterator[str]:
    """Yield, for each finding of one section, why its counterexample may show only a misreading, or ""."""
    corroborated.update(*(finding.supposed | finding.expanded for finding in findings if finding.confirmed))
    unexplained = [f for f in findings if f.verdict == "wrong" and not f.fix and f.witness.keys() - {"left", "right"}]
    failure_counts = Counter(name for finding in unexplained for name in finding.expanded - corroborated)
    open_count, confirmed_count = _count_outcomes(findings)
    open_count += len(unexplained) - 1 if open_count else 0
    is_misread = open_count > max(1, MAX_SECTION_OPEN_RATIO * confirmed_count)
    for finding in findings:
        supposed, names = sorted(finding.supposed - corroborated), sorted(finding.expanded)
        reasons = [f"it fails if {text}, which no other step confirms" for text in supposed]
        reasons += [f"it fails, as does every step that needs {name}" for name in names if failure_counts[name] > 2]
        if is_misread and finding.needs_context:
            reasons.append(f"it fails as it is read ({finding.message}), but much of its section is not understood")
        yield reasons[0] if reasons and finding in unexplained else ""


def review_findings(sections: Sequence[Sequence[Finding]]) -> Iterator[Finding]:
    """Withdraw each counterexample that may show only that its section, or the document, was misread."""
    findings, corroborated = [finding for section in sections for finding in section], set[str]()
    doubts = [doubt for section in sections for doubt in _iter_section_doubts(section, corroborated)]
    open_count, confirmed_count = _count_outcomes(findings)
    is_misread = open_count > max(4, MAX_DOCUMENT_OPEN_RATIO * confirmed_count)
    for finding, doubt in zip(findings, doubts, strict=True):
        is_arithmetic = finding.witness.keys() <= {"left", "right"} and not finding.expanded
        is_contextual = finding.rests_on_shapes or (finding.needs_context and not finding.fix and not is_arithmetic)
        if is_misread and finding.code is Code.COUNTEREXAMPLE and is_contextual and not doubt:
            doubt = f"it fails as it is read ({finding.message}), but much of the document is not understood"
        yield replace(finding, code=Code.UNCONFIRMED_READING, message=doubt) if doubt else finding
