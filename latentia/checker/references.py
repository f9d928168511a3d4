"""Compare a definition that names a standard quantity with the true one."""

from copy import replace
from itertools import permutations

from latentia.checker.attempts import Attempt
from latentia.checker.evidence import confirm_attempt, make_finding, refute_attempt
from latentia.checker.repair import Cause, find_repair
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Code, Finding
from latentia.distributions import FAMILIES, DistributionFamily
from latentia.frontend import conventions
from latentia.frontend.semantics import model
from latentia.frontend.semantics.environment import Environment, get_key
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.semantics.usage import iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE, TWO, ZERO, get_variable, is_exponential
from latentia.frontend.syntax.trees import (
    get_default,
    make_number,
    make_sum,
    make_symbol,
    rewrite_nodes,
    split_arguments,
)


def match_gaussian(name: Node, body: Node, table: SymbolTable) -> Node | None:
    """Return the Gaussian density that `body` resembles: one exponential of a difference, and a factor with π."""
    exponents = [node.children[-1] for node in body.nodes if is_exponential(node)]
    constants = {make_symbol(conventions.PI), make_symbol(conventions.EULER)}
    pis = [symbol for symbol in body.find_all(ast.Symbol) if symbol.text == conventions.PI]
    if not isinstance(name, ast.Application) or len(exponents) != 1 or not pis or not set(pis) <= constants:
        return None
    sums = {
        node for node in exponents[0].find_all(ast.Add) if [type(term) for term in node.children[1:]] == [ast.Negate]
    }
    if body.has_node(ast.Reduction, ast.Application) or isinstance(get_default(body), ast.Add) or len(sums) != 1:
        return None
    (difference,) = sums
    x, mean = difference.children[0], difference.children[1].children[0]

    def collect_spreads(node: Node) -> set[Node]:
        if isinstance(node, ast.Symbol):
            return set() if node.text in table.sizes or node in constants else {node}
        return set() if node == difference else set[Node]().union(*map(collect_spreads, node.children))

    events = (event.right if isinstance(event, ast.Relation) else event for event in split_arguments(name)[0])
    spreads = collect_spreads(exponents[0])
    if len(spreads) != 1 or not isinstance(x, ast.Symbol) or x.text not in {get_variable(e).text for e in events}:
        return None
    (spread,) = spreads
    is_squared = spread.text in conventions.STANDARD_DEVIATIONS and ast.Power(spread, TWO) in body.nodes
    if spread.text in conventions.PRECISIONS:
        spread = ast.Power(spread, make_number(-1))
    elif is_squared or spread.text == conventions.SCALE:
        spread = ast.Choice(ast.Power(spread, TWO), ast.Multiply(spread), text="spread")
    return ast.NamedDensity(make_symbol(conventions.NORMALS[0] + "^{}"), x, mean, spread, text="|,", tag="normal")


def _compare_gaussian(env: Environment, link: Link, name: Node, body: Node, logarithm: bool) -> Finding | None:
    """Check a formula that resembles a Gaussian density, or if `logarithm` the logarithm of one."""
    density = match_gaussian(name, ast.Function(body, text=r"\exp") if logarithm else body, env.table)
    if density is None:
        return None
    reference = ast.Function(density, text=r"\log") if logarithm else density
    attempt = search_readings(env, replace(link.goal, left=reference, right=body))
    if attempt.confirmed:
        return Finding(Code.DEFINITION, "a Gaussian density, as it should be")
    if attempt.refuted and (repair := find_repair(env, attempt)) and not repair.removes:
        finding = refute_attempt(env, attempt, repair)
        return replace(finding, message="this is not the Gaussian density: " + finding.message)
    return None


def compare_density(env: Environment, link: Link, name: Node, body: Node, logarithm: bool = False) -> Finding | None:
    """Check a formula that resembles a Gaussian density, or that the prose calls the density of one family."""
    if finding := _compare_gaussian(env, link, name, body, logarithm):
        return finding
    families = [FAMILIES[family] for family in link.chain.prose.families]
    if len(families) != 1 or not isinstance(name, ast.Application) or body.has_node(ast.Reduction, ast.Application):
        return None
    (family,), (event, *others) = families, split_arguments(name)[0]
    x = event.right if isinstance(event, ast.Relation) else event
    constants = (x, make_symbol(conventions.PI), make_symbol(conventions.EULER))
    parameters = [symbol for symbol in dict.fromkeys(iter_operands(body)) if symbol not in constants]
    if others or x not in body.nodes or family.rank or family.bounds or len(parameters) != len(family.parameters):
        return None
    attempts = []
    for order in permutations(parameters):
        density = ast.NamedDensity(
            make_symbol(family.latex + "^{}"), x, *order, text="|" + "," * (len(order) - 1), tag=family.name
        )
        attempts.append(
            search_readings(
                env, replace(link.goal, left=ast.Function(density, text=r"\log") if logarithm else density, right=body)
            )
        )
        if attempts[-1].confirmed:
            return Finding(Code.DEFINITION, f"the {family.name} density, as it should be")
    # Another parametrization also differs from the reference, so any repair but a sign gives only a warning.
    for attempt in (attempt for attempt in attempts if attempt.refuted):
        if (repair := find_repair(env, attempt)) and not repair.removes and family.name not in ("geometric", "pareto"):
            finding = refute_attempt(env, attempt, repair)
            code = finding.code if repair.cause is Cause.SIGN else Code.REFERENCE_MISMATCH
            return replace(finding, code=code, message=f"this is not the {family.name} density: {finding.message}")
    return _check_total(env, link, x, body, family) if not logarithm else None


def _check_total(env: Environment, link: Link, x: Node, body: Node, family: DistributionFamily) -> Finding | None:
    """Warn if the mass function `body` of a binary or a count variable does not sum to one."""
    if family.name not in ("bernoulli", "poisson") or not x.bare:
        return None
    upper = ONE if family.support == "binary" else ast.Word(text="∞")
    total = ast.Reduction(ast.List(ast.Relation(x, ZERO, text="=")), upper, body, text=r"\sum")
    attempt = search_readings(env, replace(link.goal, left=total, right=ONE))
    if not attempt.refuted or attempt.reading.uninterpreted:
        return None
    message = f"it is called a {family.name} distribution, but sums to {attempt.verdict.witness['left']}"
    return make_finding(attempt, Code.REFERENCE_MISMATCH, message)


def _report_comparison(env: Environment, attempt: Attempt, quantity: str) -> Finding | None:
    if attempt.confirmed:
        return replace(confirm_attempt(env, attempt), message=f"it is {quantity}")
    if not attempt.refuted or attempt.reading.uninterpreted or attempt.reading.caveats:
        return None
    if (repair := find_repair(env, attempt)) and not repair.removes:
        finding = refute_attempt(env, attempt, repair)
        return replace(finding, message=f"this is not {quantity}: {finding.message}")
    return make_finding(attempt, Code.REFERENCE_MISMATCH, f"it differs from {quantity}: {attempt.verdict.message}")


def _collect_stems(node: Node, table: SymbolTable) -> set[str]:
    return {s.text for s in node.find_all(ast.Symbol) if not table.is_index(s) and s.text not in table.sizes}


def _compare_responsibility(env: Environment, link: Link, name: Node, body: Node) -> Finding | None:
    clause = env.presumed.get(get_key(replace(name, tag="")))
    if not clause or clause.line == link.line or not all(index.bare for index in name.children):
        return None
    stems, expected = _collect_stems(body, env.table) - {conventions.EULER}, _collect_stems(clause.body, env.table)
    versions = {symbol.tag for symbol in body.find_all(ast.Symbol)} - {"", "'"}
    if not isinstance(get_default(body), ast.Fraction) or not stems <= expected or len(versions) > 1:
        return None
    if body.has_node(ast.Probability, ast.Call):
        return None
    reference = rewrite_nodes(clause.body, dict(zip(clause.head.children, name.children, strict=True)).get)
    current = model.strip_version(body, versions.pop()) if versions else body
    attempt = search_readings(env, replace(link.goal, left=reference, sign="=", right=current))
    quantity = f"the responsibility in the mixture of line {clause.line}"
    return _report_comparison(env, attempt, quantity) if attempt.confirmed or body.has_node(ast.NamedDensity) else None


def _list_data(body: Node, table: SymbolTable) -> list[Node]:
    symbols = (symbol for symbol in body.find_all(ast.Symbol) if table.get_base(symbol) in table.observed)
    return list(dict.fromkeys(symbols))


def _compare_likelihood(env: Environment, link: Link, body: Node) -> Finding | None:
    """Compare `body` with Π_i p(x_i) if it is a product, and else with its logarithm."""
    table, data, core = env.table, _list_data(body, env.table), get_default(body)
    if len(data) != 1 or len(data[0].children) != 1 or body.has_node(ast.Probability, ast.Call):
        return None
    (index,), laws = data[0].children, [law for law in env.laws if law.line != link.line]
    law = next((law for law in reversed(laws) if law.query.bases[0] == {data[0].text}), None)
    known = set[str]().union(
        *(_collect_stems(other.body, table) for other in laws), [conventions.PI, conventions.EULER]
    )
    if not law or index.letter in body.letters or not _collect_stems(body, table) <= known - set(table.latent):
        return None
    is_product, density = core.text == r"\prod", ast.Probability(model.P, data[0])
    total = make_sum([index], density if is_product else ast.Function(density, text=r"\log"))
    goal = replace(link.goal, left=replace(total, text=r"\prod") if is_product else total, sign="=", right=body)
    attempt = search_readings(env, goal)
    is_exact = (
        link.has_cue(Cue.LOG_LIKELIHOOD) and not isinstance(core, (ast.Fraction, ast.Multiply)) and not is_product
    )
    can_refute = is_exact and not law.assumed and law not in env.inherited
    if not attempt.confirmed and (not can_refute or search_readings(env, replace(goal, sign="≐")).confirmed):
        return None  # it may be an average, or lack its constants
    return _report_comparison(
        env, attempt, f"the {'' if is_product else 'log-'}likelihood of the model of line {law.line}"
    )


def _compare_lower_bound(env: Environment, link: Link, body: Node) -> Finding | None:
    data, heads = _list_data(body, env.table), {call.head.text for call in body.find_all(ast.Probability)}
    if (
        len(data) != 1
        or not data[0].bare
        or not heads & conventions.VARIATIONAL
        or env.laws
        or any(map(conventions.is_greek, env.table.random))
    ):
        return None
    evidence = ast.Function(ast.Probability(model.P, data[0]), text=r"\log")
    attempt = search_readings(env, replace(link.goal, left=body, sign="≤", right=evidence))
    if not attempt.refuted or attempt.reading.uninterpreted:
        return None
    if search_readings(env, replace(attempt.goal, left=ast.Negate(body))).confirmed:  # it is written as a loss
        return None
    return make_finding(attempt, Code.REFERENCE_MISMATCH, f"it is no lower bound: {attempt.verdict.message}")


def compare_definition(env: Environment, link: Link, name: Node, body: Node) -> Finding | None:
    """Return a finding if `name` = `body` is about a quantity whose true formula is known."""
    if finding := compare_density(env, link, name, body):
        return finding
    if link.has_cue(Cue.MODIFIED) or not link.first or link.chain.aside:
        return None
    if link.has_cue(Cue.LOWER_BOUND):
        return _compare_lower_bound(env, link, body)
    if link.has_cue(Cue.LOG_LIKELIHOOD) or (link.has_cue(Cue.LIKELIHOOD) and link.is_result):
        return _compare_likelihood(env, link, body)
    return _compare_responsibility(env, link, name, body) if isinstance(name, ast.Symbol) else None
