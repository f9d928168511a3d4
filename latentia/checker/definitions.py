"""Statements that say what the symbols mean. They are recorded in the environment, and mostly `given`."""

from copy import replace

from latentia.checker.detectors import review_confirmation
from latentia.checker.evidence import confirm_attempt, make_finding, refute_attempt
from latentia.checker.references import compare_definition
from latentia.checker.search import search_readings
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.conventions import strip_font
from latentia.frontend.semantics import model
from latentia.frontend.semantics.constraints import Constraint, Rank
from latentia.frontend.semantics.environment import Environment, get_key, is_numeric
from latentia.frontend.semantics.goals import get_objective
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import EQUALS, Link, Statement, StatementKind, is_formal, match_definition
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ZERO, match_simplex
from latentia.frontend.syntax.trees import format_node, get_default, make_number, make_symbol

DECLARED = Finding(Code.DECLARATION, "a statement about the symbols")
MODEL = Finding(Code.MODEL, "states the model")
CONSTRAINT = Finding(Code.CONSTRAINT, "a constraint")


def _list_literal_entries(body: Node) -> tuple[Node, ...]:
    """Return the numbers in a written row or column."""
    body = get_default(body.operand if isinstance(body, ast.Transposed) else body)
    if isinstance(body, ast.Matrix) and body.children and 1 in (len(body.children), len(body.children[0].children)):
        return tuple(item for row in body.children for item in row.children) * is_numeric(body)
    return body.children * is_numeric(body) if isinstance(body, (ast.List, ast.Set)) else ()


def define_name(env: Environment, link: Link, name: Node, body: Node, unverified: bool = False) -> Finding:
    """Record that `name` stands for `body`. If `unverified`, the link may be a claim that could not be tested."""
    table, finding = env.table, Finding(Code.DEFINITION, f"defines {format_node(name)}")
    clause = replace(link.make_clause(name, body), unverified=unverified)
    if not isinstance(name, ast.Symbol):
        env.add_clause(clause)
        return finding
    stem, count = table.arrays.get(name.text) or strip_font(name.text), len(name.children) + 1
    stem = stem if (stem, count) in table.families else stem.lower()
    has_members = (stem, count) in table.families and not any(map(table.shapes.get, ((stem, count), name.family)))
    if has_members and (entries := _list_literal_entries(body)):  # x = (1, 2, 3) gives x_1, x_2 and x_3
        for n, entry in enumerate(entries, 1):
            define_name(env, link, ast.Symbol(*name.children, make_number(n), text=stem, tag=name.tag), entry)
    elif name not in body.nodes:  # else an assignment such as x ← x + 1
        env.add_clause(clause)
        if clause.numeric:
            env.record_sizes(name, get_default(body))
        elif table.domains.get(name.family) == "definite" and isinstance(body, ast.Matrix):  # Sylvester's criterion
            for n in range(1, len(body.children) + 1):
                minor = body.with_children(*(row.with_children(*row.children[:n]) for row in body.children[:n]))
                env.facts.append((ast.Function(minor, text=r"\det"), ">", ZERO))
        if clause.held and (axis := model.find_normalized_axis(name, body, table)) is not None:
            table.simplexes.add_constraints([Constraint(name.family, (axis,), Rank.CONVENTION, name)])
            table.domains.add_constraints([Constraint(name.family, "unit", Rank.DECLARATION, name)], shadow=True)
    return finding


def _record_declaration(env: Environment, link: Link) -> Finding:
    """A bound on a defined quantity is a claim. If it does not follow, and opens its chain, it is a new fact."""
    a, sign, b = link.goal.left, link.goal.sign, link.goal.right
    if sign in "<≤" and isinstance(a, ast.Number):
        a, sign, b = b, {"<": ">", "≤": "≥"}[sign], a
    if sign in "<>≤≥" and isinstance(a, ast.Symbol) and env.is_defined(a):
        clause = env.clauses[get_key(a)][-1]
        attempt = None if link.inline or clause.numeric else search_readings(env, link.goal)
        if attempt and attempt.confirmed:
            return review_confirmation(env, attempt) or confirm_attempt(env, attempt)
        if attempt and (link.is_result or not link.first):
            return refute_attempt(env, attempt)
        env.facts += [] if clause.held or clause.numeric else [(a, sign, b)]
    if sign == "=" and isinstance(a, ast.Symbol) and a.text in env.table.sizes and b.text.isdigit():
        env.counts[get_key(a)] = int(b.text)
    return DECLARED


def _check_gaussian_moments(env: Environment, link: Link, density: ast.NamedDensity) -> Finding | None:
    """Test the mean and the covariance of y ∼ N(m, S), where y is a formula in variables with stated laws."""
    goal, variable = link.goal, link.goal.left
    moments = ast.Expectation(variable, ast.List()), ast.Call(make_symbol(r"\Cov"), variable)
    for moment, parameter in zip(moments, density.children[1:], strict=True):
        attempt = search_readings(env, replace(goal, left=moment, sign="=", right=parameter, head=moment))
        if not attempt.confirmed:
            is_ambiguous = parameter.bare and not env.table.is_matrix(parameter)  # it may be a standard deviation
            finding = refute_attempt(env, attempt, is_tentative=True)
            return finding if finding.verdict == "wrong" and not is_ambiguous else None
    return make_finding(attempt, Code.UNTESTED_RESULT, "its mean and covariance are right; its shape is not tested")


def _record_sampling(env: Environment, link: Link) -> Finding:
    """x ∼ law is a part of the model, unless x is a formula in other variables: then its law is a result."""
    variable, law = get_default(link.goal.left), get_default(link.goal.right)
    is_formula = (
        env.is_defined(variable) if isinstance(variable, ast.Symbol) else not isinstance(variable, (ast.List, ast.Run))
    )
    if not is_formula or not isinstance(law, ast.NamedDensity) or link.has_cue(Cue.DEFINITION):
        model.record_sampling(env, variable, law, link.line)
        is_new = get_key(variable) not in env.seen_keys and not variable.tag
        return DECLARED if is_new and link.is_result else MODEL  # "then" also orders the steps of a generative story
    is_gaussian = law.tag == "normal" and len(law.children) == 3
    finding = _check_gaussian_moments(env, link, law) if is_gaussian else None
    return finding or Finding(Code.UNTESTED_RESULT, "the distribution of a function of random variables is not derived")


def record_statement(env: Environment, link: Link, statement: Statement) -> Finding | None:
    """Record a statement that cannot be false. Return None for any other."""
    goal, name, body = link.goal, statement.name, statement.body
    match statement.kind:
        case StatementKind.SAMPLING:
            return _record_sampling(env, link)
        case StatementKind.REMARK:
            return DECLARED
        case StatementKind.DECLARATION:
            return _record_declaration(env, link)
        case StatementKind.FACT:
            env.facts.append((goal.left, goal.sign, goal.right))
            return DECLARED
        case StatementKind.CONSTRAINT:
            return CONSTRAINT
        case StatementKind.DEFINITION:
            comparison = compare_definition(env, link, name, body)
            finding = define_name(env, link, name, body)
            return comparison or finding
        case StatementKind.PARAMETRIZATION if law := model.match_probability(body, env.table):
            model.record_law(env, *law, name, link.line)
            return MODEL
        case StatementKind.OPTIMUM_NAME:
            env.optima |= {name: body} if isinstance(name, ast.Symbol) else {}
            env.objectives.append((get_objective(body), link.line))
            return Finding(Code.DEFINITION, "names an optimum")
    return None


def record_annotation(env: Environment, link: Link, statement: Statement) -> None:
    """Record what a `given` annotation states. It is never tested, and never ignored."""
    a, sign, b = get_default(link.goal.left), link.goal.sign, link.goal.right
    law, definition = model.match_probability(a, env.table), match_definition(a, b)
    is_name = definition and (isinstance(definition[0], ast.Symbol) or is_formal(definition[0]))
    if law and sign in EQUALS:
        if (parents := model.match_factorization(*law, b, env.table)) and law[0].role == "model":
            env.parents |= parents if len(parents) > 1 else {}
        else:
            model.record_law(env, *law, b, link.line)
    elif record_statement(env, link, statement):
        return
    elif sign in EQUALS and definition and is_name and definition[0] not in env.iter_dependencies(b):
        define_name(env, link, *definition)
    elif not match_simplex(a, sign, b) and not (a.text == r"\sum" and isinstance(a.children[2], ast.Probability)):
        env.facts.append((a, "=" if sign in EQUALS else sign, b))
