"""Differentials: d f(X) is the derivative of f(X + ε dX) by ε, at ε = 0."""

from dataclasses import replace

from sympy import S

from latentia.algebra.terms import Deriv, Term, Var
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.reading import Reading, Scope, register_lowering
from latentia.frontend.lowering.symbols import lower_indices
from latentia.frontend.semantics.environment import get_key
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node
from latentia.verifier.claims import Declaration


def _declare_increment(reading: Reading, symbol: Node, scope: Scope) -> Var:
    """Return dX, a free quantity of the shape of X. It is symmetric if X is."""
    var = reading.lower(symbol, scope)
    if not isinstance(var, Var) or var.name not in reading.keys:
        raise ParseError(f"{format_node(symbol)} is not a free quantity")
    declaration = reading.declarations[var.name]
    increment = declaration.var.with_name(reading.get_name(("increment", var.name), f"d{var.name}"))
    domain = "symmetric" if declaration.domain in ("symmetric", "definite") else "real"
    reading.declarations.setdefault(increment.name, replace(declaration, var=increment, domain=domain, bounds=None))  # type: ignore[arg-type]
    return increment.at(*var.indices)


@register_lowering(ast.Differential)
def _lower_differential(reading: Reading, node: ast.Differential, scope: Scope) -> Term:
    """Return the symbols that vary are those whose own differentials occur in the step."""
    differentials = (part for part in reading.nodes if isinstance(part, ast.Differential))
    varied = [part.variable for part in differentials if isinstance(part.variable, ast.Symbol)]
    varied = [symbol for symbol in dict.fromkeys(varied) if not reading.env.is_defined(symbol)]
    if node.variable in varied:
        return _declare_increment(reading, node.variable, scope)
    if node.variable.has_node(ast.Differential) or not varied:
        raise ParseError("it is not clear what varies in a differential")
    step, inner = Var(reading.get_name("step", r"_\epsilon")), scope
    reading.declarations.setdefault(step.name, Declaration(step, (), "choice", (S.Zero, S.Zero)))
    for symbol in varied:
        moved = reading.lower(symbol, scope) + step * _declare_increment(reading, symbol, scope)
        inner = inner.bind_member(get_key(symbol), lower_indices(reading, symbol, scope), moved)
    return Deriv(reading.lower(node.variable, inner), step)
