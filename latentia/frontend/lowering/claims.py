"""Turn a goal into a claim for the verifier, under one reading."""

from collections.abc import Mapping
from copy import replace

from sympy import Mul

from latentia.algebra.terms import Identity, Term, get_shape, make_transpose
from latentia.frontend.conventions import is_greek
from latentia.frontend.errors import ParseError, ShapeError
from latentia.frontend.lowering import differentials, expectations, probability  # noqa: F401 (they register lowerings)
from latentia.frontend.lowering.operators import describe_shape, get_unit_axes, lower_condition
from latentia.frontend.lowering.proportionality import find_varying
from latentia.frontend.lowering.reading import TOP, Reading, RestartLowering, Scope
from latentia.frontend.semantics.environment import Environment, get_key, is_numeric
from latentia.frontend.semantics.events import parse_query
from latentia.frontend.semantics.goals import CONST, Goal, Premise, find_unknowns, get_objective, is_optimum
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.ranges import match_interval
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import iter_factors
from latentia.frontend.syntax.trees import format_node, get_default, make_number, split_tag, substitute_node
from latentia.verifier.claims import Claim, Fact, Relation
from latentia.verifier.instances import match_simplex_constraint
from latentia.verifier.slicing import collect_dependencies


def _is_posterior_density(left: Node, right: Node, reading: Reading) -> bool:
    query, parts = parse_query(left, reading.table), list(iter_factors(right))
    if not query.bases[1] & set(reading.table.observed) or not all(map(is_greek, query.bases[0])):
        return False
    named = all(isinstance(part, ast.NamedDensity) and set(part.text) & set("|;") for part in parts)
    return named and sorted(part.children[1].text for part in parts) == sorted(query.bases[0])


def get_relation(goal: Goal, reading: Reading) -> tuple[Node, Relation, Node]:
    """Return the two sides and the relation that is claimed between them."""
    a, sign, b = goal.left, goal.sign, goal.right
    if is_optimum(get_default(a)) and is_optimum(get_default(b)):
        return get_objective(get_default(a)), "↑", get_objective(get_default(b))
    if sign in "≤≥<>":
        return a, sign, b  # type: ignore[return-value]
    if CONST in (*iter_factors(a), *iter_factors(b)) and CONST not in (a, b):
        return substitute_node(a, CONST, make_number(1)), "∝", substitute_node(b, CONST, make_number(1))
    if isinstance(a, ast.Probability) and sign == "=" and _is_posterior_density(a, b, reading):
        return a, "∝", b  # two densities that are proportional are equal
    if sign == "∝":
        logs = any(part.text == r"\log" for part in (*a.nodes, *b.nodes))
        return a, "≐" if logs and reading.choose("∝ for logarithms") else "∝", b
    if sign == "=" and Cue.UP_TO_CONSTANT in goal.cues and CONST not in (*a.nodes, *b.nodes) and not goal.premise:
        relations: tuple[Relation, ...] = "=", "≐", "∝"
        return a, relations[reading.choose("dropped constants", len(relations))], b
    return a, "≐" if sign == "≐" or CONST in (*a.nodes, *b.nodes) else "=", b


def lower_sides(reading: Reading, a: Node, b: Node, scope: Scope) -> tuple[Term, Term]:
    lhs, rhs = reading.lower(a, scope), reading.lower(b, scope)
    if lhs == 0 or rhs == 0 or get_unit_axes(lhs) == get_unit_axes(rhs):
        if isinstance(rhs, Identity) and get_shape(lhs):
            rhs = Identity(get_shape(lhs)[0])
        return lhs, rhs
    listed = any(isinstance(side, ast.List) for side in (a, b))
    if get_unit_axes(lhs) == get_unit_axes(rhs)[::-1] and (
        listed or any(isinstance(part, ast.Derivative) for part in reading.nodes)
    ):
        return lhs, make_transpose(rhs)  # a gradient may be a row or a column
    raise ShapeError(f"the left side is a {describe_shape(lhs)} and the right side is a {describe_shape(rhs)}")


def build_scope(goal: Goal, reading: Reading) -> Scope:
    """In "hence μ^new = ...", μ^new is the μ that the equation is solved for."""
    if (premise := goal.premise) is None:
        return TOP
    stems = {stem for stem, _ in reading.unknowns} | {premise.variable.text}
    inside = {(s.text, s.tag) for pair in premise.equations for t in pair for s in t.nodes if isinstance(s, ast.Symbol)}
    nodes = (goal.head, goal.left, goal.right)
    tags = [s.tag for t in nodes for s in t.nodes if isinstance(s, ast.Symbol) and s.text in stems]
    similar = [t for t in tags if split_tag(t)[0] == split_tag(premise.variable.tag)[0]]
    tag = next(iter(tags[:1] * premise.presumed or similar), premise.variable.tag)  # λ_1 may be the next λ
    if tag == premise.variable.tag or (premise.variable.text, tag) in inside:
        return TOP
    others = reading.table.parameter_stems if not reading.choose("other updates") else set()
    return TOP.rename_versions({(stem, tag): (stem, premise.variable.tag) for stem in stems | others})


def lower_goal(goal: Goal, reading: Reading) -> Claim:
    a, relation, b = get_relation(goal, reading)
    reading.proportional, scope = relation in ("∝", "≐", "↑"), build_scope(goal, reading)
    imposed = _lower_premise(goal.premise, reading, scope) if goal.premise else []
    outer, reading.free = reading.free, {}
    reading.clear_cache()
    lhs, rhs = lower_sides(reading, a, b, scope)
    for test in (test for test in goal.conditions if test.children[0] not in reading.ranges):
        if {format_node(s) for s in test.nodes if s.bare and reading.table.is_index(s)} <= set(reading.free):
            switch = lower_condition(reading, test, scope)
            lhs, rhs = Mul(switch, lhs), Mul(switch, rhs)
    spans, reading.free = tuple(reading.free.values()), outer | reading.free
    local = dict(reading.free)
    _lower_facts(reading)
    reading.free = local
    varying = find_varying(goal, reading, lhs, rhs) if reading.proportional else ()
    given = reading.build_context()
    if goal.premise:
        names = collect_dependencies([side for fact in imposed for side in (fact.lhs, fact.rhs)], given)
        keys = {name: reading.keys[name] for name in sorted(names) if name in reading.keys}
        unknown = [name for name, key in keys.items() if key[:2] in reading.unknowns]
        if not unknown:
            raise ParseError("the equation does not mention what it is solved for")
        simplexes = [f for f in given.facts if (result := match_simplex_constraint(f)) and result[0].name in unknown]
        if simplexes and goal.premise.constrained:
            unknown += [name for name, key in keys.items() if key[0] in (*reading.table.multipliers, "multiplier")]
        elif simplexes:
            given = replace(given, facts=tuple(f for f in given.facts if f not in simplexes))
        unknowns = tuple(reading.declarations[name].var for name in dict.fromkeys(unknown))
        given = replace(given, imposed=tuple(imposed), unknowns=unknowns)
    proposes_root = bool(goal.premise and goal.premise.presumed)
    return Claim(lhs, relation, rhs, given, spans, varying=varying, partial=True, proposes_root=proposes_root)


def _lower_premise(premise: Premise, reading: Reading, scope: Scope) -> list[Fact]:
    facts, table = [], reading.table
    for a, b in premise.equations:
        reading.free = {}
        reading.clear_cache()
        lhs, rhs = lower_sides(reading, a, b, scope)
        if isinstance(a, ast.Derivative) and (
            fixed := reading.free.keys() - {format_node(s) for s in a.children[-1].nodes}
        ):
            reading.fixed |= fixed
            raise RestartLowering
        positions = table.simplexes.get(premise.variable.family)
        stems = {
            reading.keys[name][0]
            for name in collect_dependencies([lhs, rhs], reading.build_context())
            if name in reading.keys
        }
        if positions and b == make_number(0) and isinstance(a, ast.Derivative) and not stems & table.multipliers:
            at = [reading.lower(i) for n, i in enumerate(premise.variable.children) if n not in positions]
            multiplier = reading.declare_family("multiplier", r"\lambda" + "_{#1}" * bool(at), "real", len(at))
            reading.keys[multiplier.name] = ("multiplier", "", len(at))
            rhs = multiplier.at(*at)
        facts.append(Fact(lhs, "=", rhs, tuple(reading.free.values())))
    return facts


def _lower_facts(reading: Reading) -> None:
    """Stated inequalities, and what an argmax promises, where they affect this step."""
    env = reading.env
    present = {get_key(s) for s in reading.nodes if isinstance(s, ast.Symbol)}

    def is_relevant(node: Node) -> bool:
        return any(
            get_key(s) in reading.used_keys
            for s in node.nodes
            if isinstance(s, ast.Symbol) and not reading.table.is_index(s)
        )

    facts = [(a, sign, b) for a, sign, b in env.facts if is_relevant(a) or (sign == "=" and is_relevant(b))]
    if not reading.inequality and not reading.unknowns:  # an identity needs no bound on a quantity that is defined
        facts = [link for link in facts if link[1] == "=" or get_key(link[0]) not in env.clauses]
    for best, optimum in env.optima.items():
        formal = next(iter_bound(optimum), None)
        if get_key(best) in present and formal is not None and formal.bare and best.bare:
            alternatives = dict.fromkeys(s for s in reading.nodes if s.bare and s.text == formal.text and s != best)
            facts += [
                (
                    substitute_node(get_objective(optimum), formal, best),
                    "≥",
                    substitute_node(get_objective(optimum), formal, r),
                )
                for r in alternatives
            ]
    for a, sign, b in facts:
        reading.free = {}
        reading.clear_cache()
        lhs, rhs = lower_sides(reading, a, b, TOP) if sign == "=" else (reading.lower(a), reading.lower(b))
        if sign == "=" or not (get_shape(lhs) or get_shape(rhs)):
            reading.facts.append(Fact(lhs, sign, rhs, tuple(reading.free.values())))  # type: ignore[arg-type]


def create_reading(env: Environment, goal: Goal, choices: Mapping[str, int]) -> Reading:
    equations = [node for pair in goal.premise.equations for node in pair] if goal.premise else []
    reading = Reading(env, choices, [goal.left, goal.right, *equations])
    reading.numeric_side = any(
        is_numeric(side) and side not in (make_number(0), make_number(1)) for side in (goal.left, goal.right)
    )
    reading.at_solution = goal.at_solution or goal.premise is not None
    has_moment = any(isinstance(node, ast.Expectation) or node.text in (r"\Var", r"\Cov") for node in reading.nodes)
    reading.may_be_independent = has_moment and Cue.INDEPENDENT in goal.cues
    reading.inequality = goal.sign in "≤≥<>"
    reading.ranges = {
        c.children[0]: bounds for c in goal.conditions if c.text in "=∈" and (bounds := match_interval(c.children[1]))
    }
    if goal.premise:
        reading.differentiating, reading.unknowns = True, find_unknowns(env, goal.premise.variable)
    if (result := env.results.get(goal.left)) and result.form == goal.right:
        reading.uncarried.add(goal.left)
    return reading
