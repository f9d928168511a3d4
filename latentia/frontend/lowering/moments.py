"""Expectations under named distributions, which `distributions` evaluates exactly."""

from collections.abc import Collection

from latentia.algebra.document_terms import DiagonalMatrix, RowStack
from latentia.algebra.terms import Term, Var, get_shape
from latentia.distributions import Density, FamilyExpectation, make_expectation
from latentia.frontend.conventions import is_greek
from latentia.frontend.lowering.calculus import expand_definitions
from latentia.frontend.lowering.densities import lower_dirichlet
from latentia.frontend.lowering.reading import Reading, Scope
from latentia.frontend.lowering.symbols import build_index_ranges
from latentia.frontend.semantics.environment import Law, get_key
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import get_default
from latentia.verifier.slicing import collect_dependencies, get_free_symbols


def find_named_laws(reading: Reading, role: str) -> dict[str, Law]:
    """Return, for each variable, its latest law in the model or the guide (`role`), if that is a named density."""
    laws = {law.query.left[0].base: law for law in reading.env.laws if law.query.role == role}
    return {
        base: law
        for base, law in laws.items()
        if isinstance(get_default(law.body), ast.NamedDensity) and len(law.query.left) == 1 and not law.assumed
        if all(event.value is None for event in (*law.query.left, *law.query.given)) and not law.query.component
    }


def _list_families(reading: Reading, term: Term, base: str) -> list[str]:
    names = collect_dependencies([term], reading.build_context()) & reading.keys.keys()
    keys = ((name, ast.Symbol(text=reading.keys[name][0], tag=reading.keys[name][1])) for name in sorted(names))
    return [name for name, symbol in keys if reading.table.get_base(symbol) == base and not symbol.tag]


def _average_variable(reading: Reading, term: Term, law: Law, name: str, scope: Scope) -> Term | None:
    """Return the mean of `term` over the family `name`, whose members are independent with the law `law`."""
    body, variable, (stem, _, count) = get_default(law.body), law.query.left[0].variable, reading.keys[name]
    if body.tag == "dirichlet":
        return make_expectation(term, lower_dirichlet(reading, list(body.children[1:]), scope))
    if count != len(variable.children) or count > 1 or not all(index.bare for index in variable.children):
        return None

    def lower_law(*at: Term) -> Density | None:
        inner = scope.bind(get_key(variable.children[0]), at[0]) if at else scope
        density = expand_definitions(reading, reading.lower(body, inner))
        is_named = isinstance(density, Density) and getattr(density.args[1], "name", None) == name
        return density if is_named else None

    members = sorted((var for var in term.atoms(Var) if var.name == name), key=str)
    others = [var for var in term.atoms(Var) if var.name != name]
    is_explicit = name not in collect_dependencies(others, reading.build_context())
    if not count or (is_explicit and all(get_free_symbols(var) <= get_free_symbols(term) for var in members)):
        for at in [var.indices for var in members] if count else [()]:
            if (density := lower_law(*at)) is None:
                return None
            if density.family.name == "geometric" and reading.choose("a geometric variable counts trials", default=1):
                term = term.xreplace({density.args[1]: density.args[1] + 1}) if is_explicit else term
            term = make_expectation(term, density)
        return term
    # A sum over the members: two moments are all that a quadratic depends on, and nothing else is evaluated.
    ((_, lo, hi),), index = build_index_ranges(reading, stem, 1), scope.make_fresh_index("i", term)
    density = lower_law(index)
    if density is None or get_shape(density.args[1]) or not (density.family.mean and density.family.variance):
        return None
    moments = (density.family.mean(*density.parameters), density.family.variance(*density.parameters))
    stack, mean, variance = (RowStack(part, index, lo, hi) for part in (density.args[1], *moments))
    return FamilyExpectation(term, stack, Density("multivariate normal", stack, mean, DiagonalMatrix(variance)))


def lower_moment(reading: Reading, body: Node, role: str, bases: Collection[str], scope: Scope) -> Term | None:
    """Return the mean of `body` over those of `bases` that it depends on, or None if one has no named law."""
    table, laws = reading.table, find_named_laws(reading, role)
    term, is_averaged = reading.lower(body, scope), False
    for base in sorted(bases, key=table.get_causal_rank, reverse=True):  # an effect first, then its causes
        names = _list_families(reading, term, base)
        if names and is_averaged and role == "model" and is_greek(base) and not reading.choose("integrated"):
            continue  # a parameter is silently given
        if names and (base not in laws or base in reading.finite):
            return None
        for name in names:
            if (mean := _average_variable(reading, term, laws[base], name, scope)) is None:
                return None
            term, is_averaged = mean, True
    return term if is_averaged else None
