"""Go through a document link by link, and give each its verdict."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from latentia.checker.claims import ClaimChecker
from latentia.checker.definitions import record_annotation, record_statement
from latentia.checker.evidence import review_findings
from latentia.checker.model_updates import Update, collect_letters
from latentia.checker.repair import MIRRORED_SIGNS
from latentia.checker.restatements import Restatements
from latentia.checker.rounding import has_decimals, is_literal
from latentia.checker.steps import CheckedStep
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.errors import LimitExceededError, ParseError, ShapeError
from latentia.frontend.lowering.reading import RestartLowering
from latentia.frontend.semantics import model
from latentia.frontend.semantics.analysis import Analysis, analyze_document
from latentia.frontend.semantics.chains import Chain
from latentia.frontend.semantics.environment import Clause, Environment, Result, get_key, is_numeric
from latentia.frontend.semantics.goals import CONST, Goal, is_optimum
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import EQUALS, Link, StatementKind, classify_link, is_name
from latentia.frontend.source.segments import Segment
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ZERO, is_constraint
from latentia.frontend.syntax.trees import EMPTY, format_relation, get_default, make_number, substitute_node

STEP_BUDGET = 700_000  # nodes evaluated for one step, over all its readings
_ASSUMPTIONS = (Code.DEFINITION, Code.REDEFINITION, Code.MODEL, Code.CONSTRAINT)


def check_segments(segments: Sequence[Segment], updates: Sequence[Update] = ()) -> list[CheckedStep]:
    """Return a step for each relation sign in `segments`, and for each part that could not be extracted."""
    analysis = analyze_document(segments)
    analysis.table.parameter_stems |= collect_letters(updates)
    order = {id(segment): n for n, segment in enumerate(segments)}
    pairs = list(Driver(analysis, updates).iter_findings())
    sections = [[finding for _, finding in group] for _, group in groupby(pairs, lambda pair: pair[0].chain.section)]
    steps = [
        (order[id(link.chain.segment)], _make_step(link, finding))
        for (link, _), finding in zip(pairs, review_findings(sections), strict=True)
    ]
    for n, segment in enumerate(segments):
        if segment.kind == "unread":
            steps.append(
                (
                    n,
                    CheckedStep(
                        segment.line, segment.cell, "unread", segment.text, "", file=segment.file, code=segment.code
                    ),
                )
            )
    return [step for _, step in sorted(steps, key=lambda pair: pair[0])]


def _make_step(link: Link, finding: Finding) -> CheckedStep:
    segment, goal = link.chain.segment, link.goal
    notes = [note for side in link.chain.sides[link.index + (not link.first) : link.index + 2] for note in side.notes]
    return CheckedStep(
        link.line,
        segment.cell,
        finding.verdict,
        "; ".join(filter(None, [finding.message, *dict.fromkeys(notes)])),
        finding.reading or format_relation(goal.left, goal.sign, goal.right) * (finding.verdict != "unread"),
        finding.assumes,
        finding.witness,
        finding.fix,
        segment.file,
        segment.kind == "inline",
        finding.code.value,
        finding.warnings,
    )


def _withhold_result(link: Link, finding: Finding) -> Finding:
    """`given` is only for what cannot be false, so a result that could not be tested is undecided."""
    goal = link.goal
    is_assumed = finding.code in _ASSUMPTIONS or (finding.code is Code.DECLARATION and goal.sign in "⊥→≠")
    right = get_default(goal.right)
    is_naming = is_literal(right) or is_optimum(right) or isinstance(right, (ast.Probability, ast.Expectation))
    is_naming |= any(map(is_constraint, right.find_all(ast.Add)))  # a Lagrangian is set up, not derived
    if not link.is_result or not is_assumed or (is_naming and finding.code is Code.DEFINITION):
        return finding
    message = f"it is presented as a result, but nothing stated determines it. It is taken as a {finding.code}"
    return replace(finding, code=Code.UNTESTED_RESULT, message=message)


class Driver:
    def __init__(self, analysis: Analysis, updates: Sequence[Update]) -> None:
        self.analysis, self.env = analysis, Environment(analysis.table)
        self.claims, self.restatements = ClaimChecker(self.env, updates), Restatements()
        self.annotated: set[tuple[Node, str, Node]] = set()  # what the `given` annotations so far state
        # The state of the chain in hand:
        self.head: Node = EMPTY
        self.result: Result | None = None
        self.is_sound = True  # every link since `head` was confirmed
        self.is_broken = False  # it has had a link that is no equation

    def iter_findings(self) -> Iterator[tuple[Link, Finding]]:
        env, chains = self.env, self.analysis.chains
        for at, chain in enumerate(chains):
            if (table := self.analysis.tables[at]) is not env.table:
                env.enter_section(table)
            if not chain.resumed and not chain.aside:
                self.head, self.is_sound, self.claims.previous = chain.sides[0].node, True, None
            env.ahead = self.analysis.find_definitions_ahead(at)
            self.claims.introduces_model = model.infer_model(env, [s.node for s in chain.sides], chain.signs[0].line)
            self.claims.precedes_implication = any(following.implied for following in chains[at + 1 : at + 2])
            for n, (a, sign, b) in enumerate(chain.links):
                link = Link(chain, n, self._make_goal(at, chain, a, sign, b))
                finding = self._check_link(link)
                if chain.origin == "read" and finding.verdict != "unread":
                    self.restatements.add_restatement(link, finding)
                    continue
                if not chain.aside:
                    self._record_result(link, finding)
                if chain.origin in ("display", "inline"):
                    yield link, self.restatements.apply_restatement(link, _withhold_result(link, finding))
                elif chain.origin != "label" and finding.verdict == "unread":
                    yield link, replace(finding, message=f"in the annotation, {finding.message}")
            sides = (side for a, sign, b in chain.links if sign not in "∈<>" for side in (a, b))
            env.seen_keys.update(get_key(node) for side in sides for node in side.nodes)

    def _make_goal(self, at: int, chain: Chain, left: Node, sign: str, right: Node) -> Goal:
        head = chain.sides[0].node if chain.aside else self.head
        core = get_default(head).children[0] if isinstance(get_default(head), (ast.Power, ast.Function)) else head
        is_about_value = is_name(core) or isinstance(get_default(core), (ast.Probability, ast.Derivative))
        is_announced = chain.implied or chain.prose.announces_result
        return Goal(
            left,
            sign,
            right,
            head,
            self.analysis.list_conditions(at),
            next_variable=self.analysis.find_next_variable(at),
            varying=chain.varying,
            cues=chain.prose.cues,
            announced=is_announced,
            at_solution=is_about_value or is_announced,
        )

    def _check_link(self, link: Link) -> Finding:
        """An exception costs one step, and never the document."""
        self.env.work = STEP_BUDGET
        try:
            return self._dispatch_link(link)
        except (ParseError, ShapeError, RestartLowering) as error:
            return Finding(Code.NOT_UNDERSTOOD, str(error) or "it could not be lowered")
        except (LimitExceededError, RecursionError) as error:
            return Finding(Code.LIMIT_EXCEEDED, str(error))
        except Exception as error:
            logging.getLogger(__name__).debug("internal error at line %d", link.line, exc_info=True)
            return Finding(Code.INTERNAL_ERROR, f"internal error ({type(error).__name__}: {error}): please report it")

    def _dispatch_link(self, link: Link) -> Finding:
        env, chain, goal = self.env, link.chain, link.goal
        errors = [side.error for side in chain.sides[link.index : link.index + 2] if side.error]
        if errors and (goal.sign not in "∈∼≻⊥⋄→≠" or chain.origin == "given"):
            return Finding(Code.PARSE_ERROR, errors[0])
        statement = classify_link(link, env, self.claims.equations.is_continued_by(link))
        if chain.origin == "given":
            record_annotation(env, link, statement)
            mirrored = MIRRORED_SIGNS.get(goal.sign, goal.sign)
            self.annotated |= {(goal.left, goal.sign, goal.right), (goal.right, mirrored, goal.left)}
            return Finding(Code.REPEATED_ANNOTATION, "")
        if (goal.left, goal.sign, goal.right) in self.annotated:
            return Finding(Code.REPEATED_ANNOTATION, "it repeats an annotation")
        if chain.origin == "read" and statement.kind is StatementKind.DEFINITION:
            return Finding(Code.DEFINITION, "")  # a restatement defines nothing
        finding = record_statement(env, link, statement) or self.claims.check_claim(link, statement)
        is_assumed = link.has_cue(Cue.HYPOTHESIS) and link.first and not chain.implied
        if is_assumed and finding.verdict in ("undecided", "wrong") and not is_numeric(ast.List(goal.left, goal.right)):
            finding = Finding(Code.CONSTRAINT, "a hypothesis", solved=True)
        return self.claims.parameter_findings.pop((statement.name, link.line), finding)

    def _record_result(self, link: Link, finding: Finding) -> None:
        """Record what the head of the chain has come to."""
        goal, env, verdict = link.goal, self.env, finding.verdict
        is_error = verdict == "wrong" and goal.sign in EQUALS and not finding.solved
        is_open = finding.code in (Code.MISSING_FACT, Code.POSSIBLE_CONDITION) and not finding.solved
        if is_open and link.first and goal.sign == "=" and len(link.chain.signs) == 1 and link.chain.origin != "read":
            self.claims.equations.record_hypothesis(link)
        self.claims.error = (goal.left, link.line) if is_error else None
        is_assumed = verdict == "given" or finding.code in (Code.UNTESTED_RESULT, Code.REFERENCE_MISMATCH)
        self.is_sound &= (finding.confirmed or is_assumed) and not finding.uses_unconfirmed_line
        is_derivative = isinstance(get_default(goal.head), ast.Derivative)
        head, law = (
            get_default(goal.head) if is_derivative else goal.head,
            model.match_probability(goal.head, env.table),
        )
        is_conditional = law and (law[0].given or model.is_posterior(law[0]))
        if law and is_conditional and law[0].bases[0] <= env.table.parameter_stems:  # a MAP estimate maximises it
            form = substitute_node(goal.right, CONST, make_number(int(not law[1])))
            env.objectives.append((form if law[1] else ast.Function(form, text=r"\log"), link.line))
        if link.first:
            self.result, self.is_broken = None, False
        self.is_broken |= goal.sign not in EQUALS or verdict == "unread" or is_optimum(get_default(goal.right))
        if self.is_broken or (goal.right == ZERO and is_derivative) or finding.solved:
            return
        if (
            has_decimals(goal.right)
            and is_literal(goal.right)
            and (self.result or self.is_sound)
            and verdict != "wrong"
        ):
            self.result = replace(self.result or Result(goal.left, link.line, self.is_sound), rounded=goal.right)
        elif goal.sign != "≈" or has_decimals(goal.right):
            self.result = Result(goal.right, link.line, self.is_sound)
        if is_derivative:
            self.claims.equations.record_derivative(head, link.line)
        if self.result is None:
            return
        is_defining = link.first and (is_assumed or any(c.line == link.line for c in env.lookup_clauses(head)))
        if is_derivative or ((is_name(head) or law) and not is_defining and CONST not in self.result.form.nodes):
            env.results[head] = self.result
        is_solved = isinstance(head, ast.Symbol) and any(key[0] == head.text for key in env.solved)
        if is_solved and is_numeric(self.result.form) and not env.is_defined(head):
            env.add_clause(Clause(head, self.result.form, link.line))  # a worked example goes on from its result
