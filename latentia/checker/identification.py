"""Parameters that are read off a kernel: q(τ) = Gamma(τ | a_N, b_N), where a_N = ... and b_N = ..."""

from dataclasses import replace

from latentia.checker.caveats import iter_reservations
from latentia.checker.evidence import confirm_attempt, refute_attempt
from latentia.checker.repair import find_repair
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Caveat, Code, Finding
from latentia.frontend.semantics import model
from latentia.frontend.semantics.environment import Environment, get_key
from latentia.frontend.semantics.events import Query
from latentia.frontend.semantics.statements import Link
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import iter_factors
from latentia.frontend.syntax.trees import format_node, get_default, rewrite_nodes


def check_identification(
    env: Environment, link: Link, query: Query, logarithm: bool, findings: dict[tuple[Node, int], Finding]
) -> Finding | None:
    """Test a named density whose parameters are defined just below. Each definition gets an entry in `findings`."""
    goal, density = link.goal, get_default(link.goal.right)
    ahead = (env.ahead.get(get_key(s), (None, False)) for s in density.find_all(ast.Symbol) if not env.is_defined(s))
    clauses = {clause.head: clause for clause, is_near in ahead if clause and is_near and clause.head in density.nodes}
    are_densities = all(isinstance(factor, ast.NamedDensity) for factor in iter_factors(density))
    has_kernel = any(law.query == query for law in env.laws) or not model.is_causal(query, env.table)
    if not are_densities or logarithm or not clauses or not has_kernel:
        return None
    expanded = rewrite_nodes(density, lambda node: clauses[node].body if node in clauses else None)
    attempt = search_readings(env, replace(goal, sign="∝", right=expanded))
    if attempt.confirmed:
        finding = replace(confirm_attempt(env, attempt), reading="")
        message = f"it is the parameter of the density of line {link.line}"
        findings |= {(name, clause.line): replace(finding, message=message) for name, clause in clauses.items()}
    elif not attempt.refuted or any(item.caveat > Caveat.CONDITION for item in iter_reservations(attempt)):
        return None
    else:
        repair = find_repair(env, attempt)
        blamed = [name for name, clause in clauses.items() if not repair or clause.body not in repair.goal.right.nodes]
        message = f"the density of line {link.line} does not match its kernel: {attempt.verdict.message}"
        finding = refute_attempt(env, attempt, repair) if repair else Finding(Code.REFERENCE_MISMATCH, message)
        findings |= {(name, clauses[name].line): finding for name in blamed}
        if blamed:
            finding = Finding(Code.AFTER_ERROR, f"it fails with {', '.join(map(format_node, blamed))} as defined below")
    if query.role == "guide":
        model.record_law(env, query, logarithm, density, link.line)
    return finding
