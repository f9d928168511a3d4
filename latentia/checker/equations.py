"""Equations that are imposed ("set to zero"), and the steps that follow from them."""

from dataclasses import dataclass, field, replace

from latentia.checker.attempts import Attempt, refill_budget
from latentia.checker.caveats import iter_reservations
from latentia.checker.evidence import confirm_attempt, refute_attempt
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics.environment import Environment, is_numeric
from latentia.frontend.semantics.goals import Equation, Goal, Premise, find_unknowns
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link, is_name, match_definition
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ZERO, get_variable, iter_factors, iter_summands
from latentia.frontend.syntax.trees import EMPTY, get_default, split_tag

MAX_RECENT = 12  # equations that a step may follow from
IMPOSED = Finding(Code.IMPOSED_EQUATION, "an equation that is imposed")


@dataclass
class Imposition:
    """An equation in `variable`, and the lines that were wrongly drawn from it."""

    equation: Equation
    variable: Node
    line: int
    table: SymbolTable  # identifies its section
    stated: bool = True  # else it is a derivative that the author has only worked out
    hypothetical: bool = False  # it is an equation that could not be decided
    errors: list[Equation] = field(default_factory=list)


def _list_symbols(*nodes: Node) -> list[ast.Symbol]:
    return [symbol for node in nodes for symbol in node.find_all(ast.Symbol)]


def is_iterative(env: Environment, name: Node, formula: Node, objective: Node) -> bool:
    """Whether `formula` steps from another version of `name`, so that it is no stationary point of `objective`."""
    used, held = (
        {s.tag for s in env.iter_dependencies(node) if s.text == name.text and s.tag and "^" in s.form}
        for node in (formula, objective)
    )
    operands = (factor for term in iter_summands(formula) for factor in iter_factors(term))  # θ − η g, or θ g
    current = (s for s in operands if s.family == name.family and not split_tag(s.tag)[1])
    is_step = bool(split_tag(name.tag)[1]) and any(split_tag(s.tag)[0] == split_tag(name.tag)[0] for s in current)
    return is_step or not used - {name.tag} <= held


class Equations:
    def __init__(self, env: Environment) -> None:
        self.env = env
        self.impositions: list[Imposition] = []
        self.unsettled: Finding | None = None  # the step in hand solves an equation, and was not seen to follow

    def record_derivative(self, derivative: Node, line: int) -> None:
        """Authors often go from a derivative straight to its root."""
        variable = get_variable(get_default(derivative.children[-1]))
        is_first_order = len(derivative.children) == 2 and isinstance(variable, ast.Symbol)
        if is_first_order and variable.text not in self.env.table.multipliers:
            self.impositions = [old for old in self.impositions if old.stated or old.equation[0] != derivative]
            self.impositions.append(Imposition((derivative, ZERO), variable, line, self.env.table, False))

    def record_hypothesis(self, link: Link) -> None:
        """An equation that could not be decided may still be the premise of a result that comes next."""
        goal = link.goal
        if not ast.List(goal.left, goal.right).has_node(
            ast.Application, ast.Expectation, ast.Integration, ast.Derivative
        ):
            variable = self._choose_variable(goal)
            item = Imposition((goal.left, goal.right), variable, link.line, self.env.table, hypothetical=True)
            self.impositions += [item] if isinstance(variable, ast.Symbol) else []

    def is_continued_by(self, link: Link) -> bool:
        """Whether `link` is announced as the solution of an earlier equation, so that it is no definition."""
        if not link.chain.implied and not link.is_result:
            return False
        items = self.find_premises(link.goal)
        return any(link.chain.implied or link.goal.left in ast.List(*item.equation).nodes for item in items)

    def find_premises(self, goal: Goal) -> list[Imposition]:
        """Return the equations that `goal` may follow from, the likeliest first."""
        env, table = self.env, self.env.table
        if not self.impositions or isinstance(get_default(goal.head), (ast.Probability, ast.Expectation)):
            return []
        stems = {symbol.text for symbol in _list_symbols(goal.left, goal.right)}
        if is_name(goal.left) and goal.left == goal.head and not goal.right.has_node(ast.Probability, ast.Expectation):
            stems |= {s.text for s in env.iter_dependencies(goal.left)} - table.multipliers  # its value at the optimum

        def get_unknowns(item: Imposition) -> set[str]:
            return {item.variable.text, *(stem for stem, _ in find_unknowns(env, item.variable))}

        def is_relevant(item: Imposition) -> bool:
            if item.hypothetical:
                symbols = {symbol.text for symbol in _list_symbols(*item.equation)}
                return goal.announced and item is self.impositions[-1] and item.table is table and stems <= symbols
            sides = (env.results[side].form if side in env.results else side for side in item.equation)
            mentioned = (symbol.text for side in sides for symbol in env.iter_dependencies(side))
            return bool(stems & get_unknowns(item)) or not (stems & table.multipliers).isdisjoint(mentioned)

        candidates = [
            item
            for item in reversed(self.impositions[-MAX_RECENT:])
            if goal.at_solution or item.table is table
            if is_relevant(item)
        ]
        name = (match_definition(goal.head, goal.right) or [EMPTY])[0]
        is_multiplier = name.text in table.multipliers and not name.tag
        if not isinstance(name, ast.Symbol) or is_multiplier or name.text not in table.parameter_stems:
            return candidates[:2]

        def is_solved_by(item: Imposition) -> bool:
            variable, literals = item.variable, (i for i in item.variable.children if isinstance(i, ast.Number))
            is_member = bool(name.children or not variable.children) and set(literals) <= set(name.children)
            is_same = name.text in get_unknowns(item) and split_tag(variable.tag)[0] == split_tag(name.tag)[0]
            return is_member and is_same and not is_iterative(env, name, goal.right, item.equation[0])

        return list(filter(is_solved_by, candidates))[:2]

    def _choose_variable(self, goal: Goal) -> Node:
        """Return what an imposed equation is to be solved for."""
        env, table = self.env, self.env.table
        for side in map(get_default, (goal.head, goal.left, goal.right)):
            if isinstance(side, ast.Derivative):
                return get_variable(get_default(side.children[-1]))
        free = [s for s in _list_symbols(goal.left, goal.right) if s.tag or not env.is_defined(s)]
        free = [s for s in free if s.text not in table.sizes and not table.is_index(s) and not table.is_discrete(s)]
        recent = [item.variable.text for item in self.impositions if not item.hypothetical]

        def rank_symbol(symbol: Node) -> tuple[object, ...]:
            stem, is_parameter = symbol.text, symbol.text in table.parameter_stems
            is_new = symbol.tag not in ("", "old", "t", "0") and is_parameter
            is_pending = stem in recent and not any(key[0] == stem for key in env.solved)
            recency = recent.index(stem) if stem in recent else -1
            return stem not in table.multipliers, is_new, is_pending, recency, is_parameter, is_greek(stem)

        return max(free, key=rank_symbol, default=EMPTY)

    def _impose_equation(self, goal: Goal, line: int) -> Finding:
        head, variable = get_default(goal.head), self._choose_variable(goal)
        a, b = (goal.right, goal.left) if goal.left == ZERO else (goal.left, goal.right)
        if isinstance(head, ast.Derivative) and b == ZERO and head in self.env.results:
            a = head
        if isinstance(variable, ast.Symbol):
            a = get_default(a) if isinstance(get_default(a), ast.Derivative) else a
            self.impositions.append(Imposition((a, b), variable, line, self.env.table))
        return IMPOSED

    def _check_set_to_zero(self, goal: Goal, item: Imposition, line: int) -> Finding:
        """An equation after a derivative is that derivative set to zero, and may have been rearranged as well."""
        env, side = self.env, goal.right if goal.left == ZERO else goal.left
        self._impose_equation(goal, line)
        if search_readings(env, replace(goal, left=item.equation[0], right=side)).confirmed:
            return IMPOSED
        attempt = search_readings(env, replace(goal, premise=Premise((item.equation,), item.variable, item.line)))
        if attempt.confirmed:
            return replace(IMPOSED, message=f"{IMPOSED.message}, and that agrees with line {item.line}")
        finding = refute_attempt(env, attempt, is_tentative=True)
        return replace(finding, solved=True) if finding.verdict == "wrong" else IMPOSED

    def _retarget_premise(self, premise: Premise, goal: Goal) -> Premise:
        """An equation that names no variable is solved for the one that its conclusion isolates."""
        name = (match_definition(goal.left, goal.right) or [EMPTY])[0]
        if isinstance(premise.equations[0][0], ast.Derivative) or name.text in self.env.table.multipliers:
            return premise
        symbols = _list_symbols(*(side for equation in premise.equations for side in equation))
        variable = next((s for s in symbols if s.family == name.family and not self.env.is_defined(s)), None)
        return replace(premise, variable=variable) if variable and variable.text != premise.variable.text else premise

    def _test_premises(self, goal: Goal, items: list[Imposition]) -> tuple[Attempt | None, bool]:
        """Return the attempt that confirms `goal`, or else the first; and whether an earlier error obscures it."""
        first, is_obscured = None, False
        for item in items:
            premises = [Premise((item.equation,), item.variable, item.line)]
            for error in item.errors[-1:]:
                premises += [Premise((error,), item.variable, item.line, flag) for flag in (True, False)]
                premises.append(Premise((item.equation, error), item.variable, item.line, False))
            for n, premise in enumerate(premises):
                refill_budget(self.env)
                attempt = search_readings(self.env, replace(goal, premise=self._retarget_premise(premise, goal)))
                if attempt.confirmed:
                    return attempt, False
                first = first or attempt
                is_obscured |= n == 1 and (not attempt.refuted or any(iter_reservations(attempt)))
        return first, is_obscured

    def check_consequence(self, link: Link) -> Finding | None:
        """Check an equation that is no identity, if it is imposed or may follow from one that was."""
        goal, env, implied, multipliers = link.goal, self.env, link.chain.implied, self.env.table.multipliers
        if link.first and goal.right.text in multipliers and is_name(goal.right) and not is_name(goal.left):
            goal = replace(goal, left=goal.right, right=goal.left, head=goal.right)
        sides, self.unsettled = [get_default(side) for side in (goal.left, goal.right)], None
        has_zero = ZERO in sides and not all(map(is_numeric, sides))
        has_derivative = any(isinstance(side, ast.Derivative) for side in (*sides, get_default(goal.head)))
        if goal.sign == "!=" or (has_zero and has_derivative):
            return self._impose_equation(goal, link.line)
        items = [] if has_derivative else self.find_premises(goal)
        opens_equation = has_zero and link.first and not implied
        if opens_equation and items and not items[0].stated:
            return self._check_set_to_zero(goal, items[0], link.line)
        attempt, is_obscured = self._test_premises(goal, items)
        if attempt and attempt.confirmed:
            finding = replace(confirm_attempt(env, attempt), solved=True)
            lines = (
                item.line
                for item in items
                if item.hypothetical and attempt.goal.premise and item.line == attempt.goal.premise.line
            )
            return replace(finding, assumes=(*finding.assumes, *(f"line {line}, as written" for line in lines)))
        if is_obscured and implied:
            return Finding(
                Code.AFTER_ERROR, "it comes after an error, and could not be tested on that line", solved=True
            )
        name = (match_definition(goal.left, goal.right) or [EMPTY])[0]
        if attempt and (implied or not link.has_cue(Cue.OTHER_ESTIMATOR)):
            item, solves = items[0], name.text in (items[0].variable.text, *multipliers)
            if solves or ((implied or item.stated) and (link.first or match_definition(goal.head, goal.right))):
                is_formula = solves and not is_numeric(goal.right)
                is_certain = (
                    not item.hypothetical
                    and (is_formula or (implied and item is self.impositions[-1]))
                    and not item.errors
                )
                finding = replace(refute_attempt(env, attempt, is_tentative=not is_certain), solved=True)
                if finding.verdict == "wrong" or implied:
                    item.errors.append((goal.left, goal.right))
                    return finding
                self.unsettled = finding if is_formula and goal.sign == "=" else None
        is_defined = name != EMPTY and (not isinstance(name, ast.Symbol) or env.is_defined(name))
        return self._impose_equation(goal, link.line) if opens_equation and not is_defined else None
