"""Claims that a formula is an optimum: an argmax, or an update that is stated without a derivation."""

from copy import replace
from itertools import islice

from latentia.checker.attempts import Attempt, refill_budget
from latentia.checker.equations import is_iterative
from latentia.checker.evidence import STATIONARY, confirm_attempt, make_finding, refute_attempt
from latentia.checker.repair import find_repair
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics import model
from latentia.frontend.semantics.environment import Environment, is_numeric
from latentia.frontend.semantics.goals import Goal, Premise, get_objective
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import ONE, ZERO
from latentia.frontend.syntax.trees import format_node, format_relation, make_sum, rewrite_nodes, substitute_node

MAX_CANDIDATES = 8  # objectives that an update may belong to


def _make_stationarity(objective: Node, variable: Node, line: int, presumed: bool = False) -> Premise:
    return Premise(((ast.Derivative(objective, variable), ZERO),), variable, line, presumed=presumed)


def _test_direction(env: Environment, objective: Node, variable: Node, value: Node, sign: str) -> Attempt:
    """Test that `value` is a maximum (`sign` ≥) or a minimum (≤): by search where possible, or else by curvature."""
    refill_budget(env)
    is_free = variable in objective.nodes and all(index.letters <= objective.letters for index in variable.children)
    if is_free and variable.family not in env.table.simplexes:
        return search_readings(env, Goal(substitute_node(objective, variable, value), sign, objective, objective))
    curvature = ast.Function(ast.Derivative(objective, variable, variable), text=r"\tr")
    return search_readings(
        env, Goal(ZERO, sign, curvature, variable, premise=_make_stationarity(objective, variable, 0))
    )


def check_argmax(env: Environment, link: Link, optimum: Node) -> Finding:
    """Check `optimum` = a closed form. A stationary point is no optimum until curvature or search says so."""
    goal, objective = link.goal, get_objective(optimum)
    name = goal.head if isinstance(goal.head, ast.Symbol) else None
    if (variable := next(iter_bound(optimum), name)) is None:
        return Finding(Code.NOT_UNDERSTOOD, "it does not say what the optimum is over")
    variable = replace(name, tag=variable.tag) if name and name.text == variable.text else variable
    premise = _make_stationarity(objective, variable, link.line)
    attempt = search_readings(env, replace(goal, left=variable, head=variable, premise=premise))
    if not attempt.confirmed:
        return replace(refute_attempt(env, attempt, is_tentative=True), reading="")
    if (maximum := _test_direction(env, objective, variable, goal.right, "≥")).confirmed:
        finding = make_finding(attempt, Code.RANDOM_TEST, "it is the stationary point, and the optimum")
    elif maximum.refuted and _test_direction(env, objective, variable, goal.right, "≤").confirmed:
        message = f"the stationary point is the {'minimum' if optimum.text == r'\argmax' else 'maximum'}"
        finding = Finding(Code.NOT_AN_OPTIMUM, message, witness=maximum.verdict.witness)
    else:
        finding = Finding(Code.UNTESTED_RESULT, "it is a stationary point, but was not shown to be the optimum")
    return replace(finding, reading="")


def _check_normalization(env: Environment, link: Link, name: Node) -> Finding | None:
    """An update of weights that sum to one must sum to one. It is wrong if a small edit makes it do so."""
    goal, axes = link.goal, env.table.simplexes.get(name.family, ())
    if goal.left != name or len(axes) != 1 or not (index := name.children[axes[0]]).bare:
        return None
    attempt = search_readings(env, Goal(ONE, "=", make_sum([index], goal.right), ONE))
    repair = find_repair(env, attempt) if attempt.refuted and not attempt.reading.uninterpreted else None
    if not repair or repair.removes or repair.goal.right.children[:1] != attempt.goal.right.children[:1]:
        return None
    if repair.goal.right.text != attempt.goal.right.text:  # the edit is to the sum that was added here
        return None
    total = attempt.verdict.witness["right"]
    message = f"{repair.cause}: it sums to {total} over {format_node(index)}, and not to 1"
    fix = format_relation(name, goal.sign, repair.goal.right.children[2])
    return replace(
        make_finding(attempt, Code.COUNTEREXAMPLE, message), reading="", witness=attempt.verdict.witness, fix=fix
    )


def _build_mixture_objective(env: Environment, name: Node, formula: Node) -> Node | None:
    """Return Σ_n Σ_k r_nk log(w_k f_k(x_n)) for the mixture that has the parameter `name`, in `formula`'s letters."""
    table, symbols = env.table, list(env.iter_dependencies(formula))
    mixture = next(
        (pair for pair in env.mixtures[::-1] if any(s.family == name.family for s in ast.List(*pair).nodes)), None
    )
    share = next((s for s in symbols if len(set(s.children)) == 2 and all(i.bare for i in s.children)), None)
    if (
        not mixture
        or not share
        or not isinstance(mixture[1], ast.NamedDensity)
        or name.children[0] not in share.children
    ):
        return None
    (weight, component), k = mixture, name.children[0]
    n, x = next(index for index in share.children if index != k), component.children[1]
    if is_greek(x.text) or table.is_index(x) or share.text == x.text:
        return None
    data = next((s for s in symbols if s.text == x.text and s.children == (n,)), None)
    renaming = {weight.children[0]: k, x: data or x}
    terms = [ast.Function(rewrite_nodes(part, renaming.get), text=r"\log") for part in mixture[: 2 if data else 1]]
    return make_sum([n, k], ast.Multiply(share, ast.Add(*terms)))


def _check_mixture_update(env: Environment, link: Link, name: Node) -> Finding | None:
    """With no objective stated, an update of a mixture's parameter is compared with EM's. Only a repair refutes."""
    is_member = len(name.children) == 1 and name.children[0].bare and not link.has_cue(Cue.OTHER_ESTIMATOR)
    objective = _build_mixture_objective(env, name, link.goal.right) if is_member else None
    if objective is None or is_iterative(env, name, link.goal.right, objective):
        return None
    refill_budget(env)
    premise = _make_stationarity(objective, replace(name, tag=""), link.line, presumed=True)
    if (attempt := search_readings(env, replace(link.goal, premise=premise))).confirmed:
        return replace(confirm_attempt(env, attempt), message="it is the M-step of the mixture above")
    repair = find_repair(env, attempt) if attempt.refuted and not attempt.reading.uninterpreted else None
    if not repair or repair.removes:
        return None
    finding = refute_attempt(env, attempt, repair)
    message = f"{repair.cause}: it is not the M-step of the mixture above, where {attempt.verdict.message}"
    return replace(finding, message=message) if finding.verdict == "wrong" else None


def _list_likelihoods(env: Environment, link: Link, name: Node) -> list[tuple[Node, int]]:
    """Return Σ_i log p(x_i) with the line of its law, if `link` is called a maximum-likelihood estimate of `name`."""
    table, is_named = env.table, link.has_cue(Cue.OPTIMUM) or "ML" in name.tag.upper()
    data = [s for s in env.iter_dependencies(link.goal.right) if s.text in table.observed and len(s.children) == 1]
    if not is_named or not data or table.latent or name.text in table.random or not data[0].children[0].bare:
        return []
    laws = [law for law in env.laws if law.query.bases[0] == {data[0].text} and law not in env.inherited][-1:]
    objective = make_sum(list(data[0].children), ast.Function(ast.Probability(model.P, data[0]), text=r"\log"))
    return [(objective, law.line) for law in laws if any(node.family == name.family for node in law.body.nodes)]


def _check_stationarity(env: Environment, link: Link, name: Node) -> Finding | None:
    goal, variable, failed = link.goal, replace(name, tag=""), list[Attempt]()
    candidates = list(islice(env.iter_objectives(name), MAX_CANDIDATES)) or _list_likelihoods(env, link, name)
    objectives = (pair for pair in candidates if not is_iterative(env, name, goal.right, pair[0]))
    for objective, line in islice(objectives, 2):
        if env.has_kinks(objective):  # its derivative is zero on plateaus too
            tests = (_test_direction(env, objective, variable, goal.right, sign) for sign in "≥≤")
            if variable in objective.nodes and goal.left == name and all(test.refuted for test in tests):
                return Finding(Code.REFERENCE_MISMATCH, f"it is no optimum of the objective of line {line}")
            continue
        refill_budget(env)
        attempt = search_readings(env, replace(goal, premise=_make_stationarity(objective, variable, line, True)))
        if attempt.confirmed:
            message = f"it is the stationary point of the objective of line {line}"
            return replace(confirm_attempt(env, attempt), message=message)
        failed.append(attempt)
    refuted = [attempt for attempt in failed if attempt.refuted or attempt.shape_error]
    if not refuted or link.has_cue(Cue.OTHER_ESTIMATOR):
        return None
    repair = find_repair(env, refuted[0])
    is_named = link.has_cue(Cue.OPTIMUM) or any(kind in name.tag.upper() for kind in ("MAP", "ML"))
    # An update that is smoothed, or made unbiased, differs from the optimum by an edit that removes something.
    is_tentative = len(refuted) < len(failed) or (bool(repair and repair.removes) and not is_named)
    finding = refute_attempt(env, refuted[0], repair, is_tentative)
    supposed = finding.supposed - {STATIONARY} if is_named else finding.supposed
    return replace(finding, supposed=supposed) if finding.verdict == "wrong" or finding.warnings else None


def check_update(env: Environment, link: Link, name: Node) -> Finding | None:
    """Compare an update of `name` with the stationary point of an objective above it, and with its constraint."""
    right = link.goal.right
    has_members = any(node.children and env.is_defined(node) for node in right.nodes)
    if is_numeric(right) or not (has_members or right.has_node(ast.Reduction, ast.Fraction, ast.Transposed)):
        return None
    finding = _check_stationarity(env, link, name) or _check_mixture_update(env, link, name)
    finding = finding or _check_normalization(env, link, name)
    return finding and replace(finding, solved=True)
