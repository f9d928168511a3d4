"""An equation that is no identity may still state the model, or give a name a new meaning."""

from dataclasses import replace

from latentia.checker.attempts import Attempt
from latentia.checker.definitions import CONSTRAINT, MODEL, define_name
from latentia.checker.evidence import refute_attempt
from latentia.checker.references import compare_density, match_gaussian
from latentia.checker.rounding import is_literal
from latentia.checker.verdicts import Code, Finding
from latentia.frontend.lowering.probability import INDEPENDENT, MARKOV
from latentia.frontend.semantics import model
from latentia.frontend.semantics.environment import Environment, get_key, is_numeric
from latentia.frontend.semantics.events import Query
from latentia.frontend.semantics.goals import CONST
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link, Statement, is_formal, is_functional, is_name, is_statistic
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE
from latentia.frontend.syntax.trees import format_node, get_default, make_number


def is_unrelated(attempt: Attempt) -> bool:
    """Whether each side has a free symbol that the other lacks."""
    left, right = attempt.side_leaves
    return attempt.claim is None or bool(right - left and left - right)


def is_circular(env: Environment, name: Node, body: Node) -> bool:
    return any(get_key(symbol) == get_key(name) for symbol in env.iter_dependencies(body))


def _restate_model(env: Environment, link: Link, attempt: Attempt, query: Query, logarithm: bool) -> Finding | None:
    table, right = env.table, link.goal.right
    is_joint = table.hidden in query.bases[0] and len(query.bases[0]) > 1 and bool(table.state)
    was_assumed = any(old.assumed and (is_joint or old.query.bases == query.bases) for old in env.laws)
    if was_assumed and not right.has_node(ast.Probability):
        model.record_law(env, query, logarithm, right, link.line)
        return MODEL
    independences = attempt.reading.assumes.keys() & {INDEPENDENT, MARKOV} - env.independences
    is_whole = not table.state or any(node.text == r"\prod" for node in right.nodes)
    if is_whole and independences and model.match_factorization(query, logarithm, right, table) is not None:
        env.independences |= independences
        return MODEL
    return None


def find_circular_confirmation(env: Environment, link: Link, attempt: Attempt) -> Finding | None:
    """Return `given` for a link that holds only because it states what had been assumed."""
    goal, table, left = link.goal, env.table, get_default(link.goal.left)
    if law := model.match_probability(left, table) if goal.sign not in "<>≤≥≐" else None:
        return _restate_model(env, link, attempt, *law)
    if isinstance(left, (ast.NamedDensity, ast.Call)) and is_formal(left) and not env.has_function(left):
        is_expanded = any(
            isinstance(n, (ast.Reduction, ast.Expectation, ast.Integration)) for n in goal.right.nodes[:2]
        )
        is_gaussian = isinstance(left, ast.NamedDensity) and match_gaussian(left, goal.right, table)
        if is_gaussian or goal.sign == ":=" or (is_functional(left) and is_expanded):
            return replace(define_name(env, link, left, goal.right), message="agrees with the usual definition")
    law = model.match_probability(left.children[2], table) if left.text == r"\sum" and goal.right == ONE else None
    return CONSTRAINT if law and law[0].role == "guide" else None


def record_kernel(env: Environment, link: Link, attempt: Attempt, query: Query, logarithm: bool) -> Finding | None:
    """Record a probability that was not known in full, and is now given but for its normalising constant."""
    goal, (left, right) = link.goal, attempt.side_leaves
    is_loose = CONST in goal.right.nodes and goal.sign == "=" if logarithm else goal.sign == "∝"
    is_known = query.role == "guide" and any(law.query == query for law in env.laws)
    if not attempt.claim or not is_loose or is_known or goal.right.has_node(ast.Probability):
        return None
    if not (left & attempt.reading.tables.keys() or right - left):
        return None
    body = goal.right if logarithm else ast.Multiply(ast.Function(CONST, text=r"\exp"), goal.right)
    model.record_law(env, query, logarithm, body, link.line)
    if query.role == "model" and not model.is_causal(query, env.table):
        return Finding(Code.UNTESTED_RESULT, "a posterior, whose prior and likelihood are not stated in full")
    return replace(MODEL, message="states the model, up to a constant")


def _record_independence(
    env: Environment, link: Link, query: Query, logarithm: bool, parents: dict[str, tuple[str, ...]]
) -> Finding | None:
    """An independence is a part of the model, unless the model of its variables is complete already."""
    variables = query.bases[0] | query.bases[1]
    is_chained = env.table.state in parents and any(event.form == "member" for event in query.left)
    is_complete = variables <= env.parents.keys() or (is_chained and (len(parents) > 1 or bool(env.laws)))
    if is_complete and query.role == "model":
        return None
    if query.role == "model" and len(parents) > 1:
        env.parents |= dict.fromkeys(query.bases[1], ()) | parents
    elif len(parents) > 1:
        model.record_law(env, query, logarithm, link.goal.right, link.line)
    return replace(MODEL, message="states an independence")


def _repeats_law(env: Environment, query: Query) -> bool:
    """Whether the document has given this very probability a complete formula already."""
    laws = (law for law in env.laws if not law.assumed and law.query.left == query.left)
    return any(
        (law.query.head, law.query.bases) == (query.head, query.bases)
        and {node.text for node in law.body.nodes}.isdisjoint(
            {model.make_constant(law.line).text, *env.table.multipliers}
        )
        for law in laws
    )


def record_probability(env: Environment, link: Link, attempt: Attempt, query: Query, logarithm: bool) -> Finding | None:
    """Take p(...) = formula as a part of the model, if it can be one. None leaves it a claim that failed."""
    goal, table, (left, right) = link.goal, env.table, attempt.side_leaves
    tables, is_guide, is_causal = set(attempt.reading.tables), query.role == "guide", model.is_causal(query, table)
    parents = model.match_factorization(query, logarithm, goal.right, table)
    if parents is not None and link.first and right <= tables | left and left & tables:
        return _record_independence(env, link, query, logarithm, parents)
    clauses = (clause for node in goal.right.nodes for clause in env.clauses.get(get_key(node), ()))
    if not is_guide and any(clause.body.has_node(ast.Probability) for clause in clauses):
        return None  # a model is not stated in terms of its own probabilities
    if is_guide and any(call.head == query.head for call in goal.right.find_all(ast.Probability)):
        return Finding(Code.NOT_UNDERSTOOD, f"the joint distribution behind {format_node(query.head)} is not stated")
    unknown = tables | attempt.reading.uninterpreted.keys()
    is_explicit = bool(right - unknown - left) or not right & tables or is_guide
    is_repeat = attempt.claim is not None and right <= left and _repeats_law(env, query)
    is_unset = attempt.claim is None and not any(law.query.bases[0] & query.bases[0] for law in env.laws)
    is_free = is_unset or (bool(left & unknown) and not is_repeat)
    laws = [law for law in env.laws if law.query.bases[0] & query.bases[0]]
    is_new = is_unrelated(attempt) or (bool(right) and not left)
    if link.first and not is_new and not link.is_result and laws and env.inherited.issuperset(laws):
        is_new = not refute_attempt(env, attempt).fix  # a new section may start a new model, but a miscopy is wrong
    is_replaced = attempt.claim and is_new and is_causal and not goal.right.has_node(ast.Probability)
    is_choice = is_guide and link.first and (is_unrelated(attempt) or goal.sign != "=")
    is_value = is_literal(goal.right) and model.is_factor(query, table)
    if not ((is_free and is_explicit) or is_replaced or is_choice or is_value):
        return refute_attempt(env, attempt, is_tentative=not is_repeat) if is_guide and link.first else None
    is_first = not any(
        law.query.bases[0] & (query.bases[0] | query.bases[1]) for law in env.laws if law not in env.inherited
    )
    is_discriminative = is_first and not (
        model.is_posterior(query) or goal.right.has_node(ast.Probability) or table.state
    )
    if not (is_causal or is_guide or is_discriminative or is_numeric(goal.right)):
        return None
    call = get_default(get_default(goal.left).children[0] if logarithm else goal.left)
    comparison = compare_density(env, link, call, goal.right, logarithm)
    model.record_law(env, query, logarithm, goal.right, link.line)
    return comparison or replace(MODEL, message=f"sets {format_node(query.head)}" if is_guide else MODEL.message)


def introduce_symbol(env: Environment, link: Link, attempt: Attempt) -> Finding | None:
    """Take L Lᵀ = Σ or E[x] = μ as the introduction of the symbol on the right."""
    goal, table, left = link.goal, env.table, get_default(link.goal.left)
    is_variance = isinstance(left, ast.Call) and left.head.text in (r"\Var", r"\Cov")
    is_parameter = goal.right.bare and goal.right.text in table.parameter_stems and not env.is_defined(goal.right)
    is_formula = is_parameter and not (is_name(left) and not is_variance) and not is_statistic(left, env)
    if is_formula and is_unrelated(attempt) and not is_circular(env, goal.right, left):
        return define_name(env, link, goal.right, left)
    fresh = {s for s in goal.right.find_all(ast.Symbol) if not table.is_index(s) and get_key(s) not in env.seen_keys}
    moments = (node for node in goal.right.nodes if isinstance(node, (ast.Expectation, ast.Call)))
    fresh -= {node for root in (left, *moments) for node in root.nodes}
    is_moment = (is_variance or isinstance(left, ast.Expectation)) and goal.sign == "=" and not link.chain.implied
    if is_moment and len(fresh) == 1 and attempt.claim and not attempt.claim.ranges:
        env.facts.append((left, "=", goal.right))
        return Finding(Code.DEFINITION, f"introduces {format_node(fresh.pop())}")
    return None


def _shadow_definition(env: Environment, link: Link, attempt: Attempt, name: Node, body: Node) -> Finding:
    """A new section may reuse a name. If a small edit makes the two definitions agree, it is a miscopy instead."""
    finding, (left, right) = refute_attempt(env, attempt), attempt.side_leaves
    if finding.fix:
        return finding
    define_name(env, link, name, body)
    if left != right or link.has_cue(Cue.DEFINITION):
        return Finding(Code.REDEFINITION, f"gives {format_node(name)} a new meaning in this section")
    message = f"it differs from the definition of {format_node(name)} in an earlier section"
    return Finding(Code.REFERENCE_MISMATCH, message) if attempt.refuted else finding


def redefine_name(env: Environment, link: Link, attempt: Attempt, statement: Statement) -> Finding | None:
    """Take `name` = `body` as a new meaning of the name, if it can be one."""
    goal, table, name, body = link.goal, env.table, statement.name, statement.body
    is_inverse = isinstance(goal.left, ast.Power) and goal.left.exponent == make_number(-1) and env.is_defined(name)
    if not (isinstance(name, ast.Symbol) or is_formal(name)):
        return None
    if (is_inverse or isinstance(name, ast.NamedDensity)) and is_numeric(body):
        return None
    is_divergence = isinstance(name, ast.Call) and is_functional(name) and not env.has_function(name)
    if isinstance(name, ast.NamedDensity) or (is_divergence and not attempt.refuted):
        finding = refute_attempt(env, attempt, is_tentative=True) if attempt.refuted else None
        definition = define_name(env, link, name, body)
        if finding and finding.verdict == "wrong":
            return finding
        message = f"it was not shown to be the usual {format_node(name)}. From here on it is taken as the definition"
        return (
            definition if goal.sign == ":=" or link.has_cue(Cue.DEFINITION) else Finding(Code.UNTESTED_RESULT, message)
        )
    previous, is_size = env.lookup_clauses(name)[-1:], table.is_size(name)
    has_new_symbol = attempt.claim is None or not attempt.side_leaves[1] <= attempt.side_leaves[0]
    is_setting = link.inline and not link.is_result and isinstance(body, ast.Power) and len(link.chain.signs) == 1
    had_value = isinstance(name, ast.Symbol) and any(is_literal(c.body) and c.exact for c in previous)
    if (
        (had_value and (is_literal(body) or is_setting or not is_numeric(body)))
        or goal.sign == "←"
        or (goal.sign == ":=" and (has_new_symbol or is_size))
        or (link.inline and not is_numeric(body) and (is_unrelated(attempt) or is_size))
    ):
        if (goal.sign == ":=" or not is_size) and not table.is_index(name):
            define_name(env, link, name, body)
        return Finding(Code.REDEFINITION, f"gives {format_node(name)} a new meaning")
    if is_numeric(body) or is_size or table.is_index(name):
        return None
    if attempt.unset and name.children and all(isinstance(index, ast.Number) for index in name.children):
        return define_name(env, link, name, body)  # a member that the general formula does not reach
    if previous and link.inline and not link.is_result and isinstance(name, ast.Call):
        define_name(env, link, name, body, unverified=True)
        return Finding(Code.POSSIBLE_CONDITION, f"it may be another choice of {format_node(name)}", solved=True)
    if previous and previous[0] in env.inherited and not (link.is_result or has_new_symbol):
        return _shadow_definition(env, link, attempt, name, body)
    if not has_new_symbol:
        return None
    finding = refute_attempt(env, attempt)
    if finding.verdict != "undecided" or is_circular(env, name, body):
        return finding
    define_name(env, link, name, body, unverified=True)
    message = f"{finding.message}. From here on it is taken as the definition"
    return replace(finding, message=message, uses_unconfirmed_line=False, solved=True)
