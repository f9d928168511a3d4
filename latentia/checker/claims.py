"""Check the links that claim something: as an identity, then as a consequence, then as what their kind allows."""

from collections.abc import Sequence
from dataclasses import replace

from latentia.checker import fallbacks
from latentia.checker.attempts import Attempt, refill_budget, run_attempt
from latentia.checker.definitions import MODEL, define_name
from latentia.checker.detectors import detect_lost_dependence, review_confirmation
from latentia.checker.equations import IMPOSED, Equations
from latentia.checker.evidence import confirm_attempt, refute_attempt
from latentia.checker.identification import check_identification
from latentia.checker.model_updates import Update, compare_with_model
from latentia.checker.optima import check_argmax, check_update
from latentia.checker.rounding import check_drift
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics import model
from latentia.frontend.semantics.environment import Environment, get_key, is_numeric
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import (
    EQUALS,
    Link,
    Statement,
    StatementKind,
    is_estimate,
    is_name,
    is_statistic,
    match_definition,
)
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ZERO, get_variable
from latentia.frontend.syntax.trees import EMPTY, format_node, get_default, split_tag
from latentia.verifier.claims import Reason


class ClaimChecker:
    def __init__(self, env: Environment, updates: Sequence[Update]) -> None:
        self.env, self.updates, self.equations = env, updates, Equations(env)
        self.parameter_findings: dict[tuple[Node, int], Finding] = {}  # on definitions below, by name and line
        # The driver keeps these up to date for the chain in hand.
        self.introduces_model = False  # it is the first to spell out a mixture or a Markov chain
        self.precedes_implication = False
        self.error: tuple[Node, int] | None = None  # the left side and the line of the link before, if it was wrong
        self.previous: Attempt | None = None  # how the link before was confirmed

    def check_claim(self, link: Link, statement: Statement) -> Finding:
        goal, env, kind = link.goal, self.env, statement.kind
        if kind is StatementKind.OPTIMUM:
            return check_argmax(env, link, statement.name)
        law = model.match_probability(goal.left, env.table) if kind is StatementKind.PROBABILITY else None
        if law and link.first and goal.sign != "∝" and self.introduces_model and model.is_causal(law[0], env.table):
            model.record_law(env, *law, goal.right, link.line)
            return MODEL
        if law and link.first and (finding := detect_lost_dependence(env, link)):
            return finding
        if law and link.first and (finding := check_identification(env, link, *law, self.parameter_findings)):
            return finding
        attempt = search_readings(env, goal)
        refill_budget(env)
        if attempt.verdict.kind == "unread":
            return refute_attempt(env, attempt)
        if attempt.confirmed:
            return self._confirm_link(link, attempt)
        if goal.sign in EQUALS:
            if self.error and not link.first and search_readings(env, replace(goal, left=self.error[0])).confirmed:
                message = f"its right side is correct, but its left side has the error of line {self.error[1]}"
                return Finding(Code.AFTER_ERROR, message)
            if finding := self.equations.check_consequence(link):
                self._record_solution(link, finding)
                return finding
        if law and link.first and (finding := fallbacks.record_kernel(env, link, attempt, *law)):
            return finding
        if goal.sign in EQUALS and (finding := self._reinterpret_equation(link, statement, attempt)):
            return finding
        is_antecedent = link.first and self.precedes_implication
        is_antecedent &= not is_name(goal.left) and not isinstance(get_default(goal.left), ast.Derivative)
        return refute_attempt(env, attempt, is_tentative=link.inline or goal.sign == "≈" or is_antecedent)

    def _reinterpret_equation(self, link: Link, statement: Statement, attempt: Attempt) -> Finding | None:
        env, name = self.env, statement.name
        if law := model.match_probability(link.goal.left, env.table):
            is_subject = link.first or is_name(link.goal.head)
            return fallbacks.record_probability(env, link, attempt, *law) if is_subject else None
        if link.first and (finding := fallbacks.introduce_symbol(env, link, attempt)):
            return finding
        if statement.kind is StatementKind.UPDATE:
            has_formula = env.is_defined(name) and not env.clauses[get_key(name)][-1].numeric
            is_inverse = link.goal.left != name and env.is_defined(name) and is_numeric(statement.body)
            if not is_inverse and (not has_formula or fallbacks.is_unrelated(attempt)):
                return self._check_update(link, name, statement.body)
        return fallbacks.redefine_name(env, link, attempt, statement) if name != EMPTY else None

    def _check_update(self, link: Link, name: Node, body: Node) -> Finding:
        env, table, is_estimated = self.env, self.env.table, is_statistic(body, self.env)
        finding = check_update(env, link, name)
        if not finding and self.updates and is_estimated:
            finding = compare_with_model(env, link.goal, name, self.updates)
        if finding and finding.verdict == "wrong":
            return finding
        is_reparametrization = all(
            is_greek(s.text) or s.text in table.notation.indices for s in body.find_all(ast.Symbol)
        )
        is_setting = not finding and name.text not in table.multipliers and not link.inline
        is_definition = name.tag or (not is_estimated and (is_setting or is_reparametrization))
        if is_definition and not link.chain.implied and not fallbacks.is_circular(env, name, body):
            define_name(env, link, name, body)
        if not (finding := finding or self.equations.unsettled):
            is_announced = is_estimate(name) or link.goal.sign == "←" or link.has_cue(Cue.UPDATE)
            finding = Finding(Code.DEFINITION, f"sets {format_node(name)}", solved=True)
            is_named = link.goal.sign == ":=" and not body.has_node(ast.Reduction)
            if (is_estimated or is_announced) and not (is_numeric(body) or body.bare or is_named or link.chain.aside):
                message = f"an update of {format_node(name)}, which could not be tested against a stated objective"
                finding = replace(finding, code=Code.UNTESTED_RESULT, message=message)
        self._record_solution(link, finding)
        return finding

    def _record_solution(self, link: Link, finding: Finding) -> None:
        """Record a parameter's value at the optimum. A new version of the parameter is defined by it."""
        goal, env = link.goal, self.env
        name, body = match_definition(goal.left if link.first else goal.head, goal.right) or (EMPTY, EMPTY)
        if finding.verdict == "wrong" or finding.code is Code.IMPOSED_EQUATION or not isinstance(name, ast.Symbol):
            return
        if any(get_key(symbol) == get_key(name) for symbol in body.find_all(ast.Symbol)):
            return
        labels, version = split_tag(name.tag)
        if version and link.first:
            define_name(env, link, name, body)
        key = name.text, labels, len(name.children)
        env.solved[key] = [link.make_clause(name, body), *(c for c in env.solved.get(key, [])[:1] if c.head != name)]

    def _confirm_link(self, link: Link, attempt: Attempt) -> Finding:
        goal, env, head = link.goal, self.env, get_default(link.goal.head)
        if finding := fallbacks.find_circular_confirmation(env, link, attempt) if link.first else None:
            return finding
        variable = get_variable(head.children[1]) if isinstance(head, ast.Derivative) else EMPTY
        if goal.right == ZERO and variable.text in env.table.multipliers:
            return IMPOSED
        scopes = {label: n for label, n in attempt.choices.items() if label.startswith("either")}
        previous = None if link.first else self.previous
        is_reread = previous and any(previous.choices.get(label, n) != n for label, n in scopes.items())
        if previous and is_reread and not run_attempt(env, previous.goal, previous.choices | scopes).confirmed:
            message = "it holds only if its left side is read otherwise than above: add brackets"
            return Finding(Code.AMBIGUOUS_READING, message)
        if attempt.numeric and attempt.verdict.reason is Reason.ARITHMETIC:
            env.exact.add(goal.right)
        if previous and previous.numeric and attempt.claim:
            drift = check_drift(attempt.reading, attempt.claim, previous.goal.left, goal.left, goal.right)
            if drift:
                return Finding(Code.COUNTEREXAMPLE, drift.message, witness=drift.witness)
        result = review_confirmation(env, attempt) or confirm_attempt(env, attempt)
        if result.confirmed:
            env.preferred |= scopes
            self.previous = attempt
        return result
