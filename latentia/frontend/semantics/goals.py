"""What is asked of one step: its two sides, and the equations that it may follow from."""

from dataclasses import dataclass

from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics.environment import Environment, Name, get_key
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import EMPTY

CONST = ast.Word(text=r"\const")
OPTIMA = (r"\argmax", r"\argmin")
Equation = tuple[Node, Node]


@dataclass(frozen=True)
class Premise:
    """Equations that a step may follow from, and the variable that they are solved for."""

    equations: tuple[Equation, ...]
    variable: Node
    line: int
    constrained: bool = True  # weights that sum to one still do
    presumed: bool = False  # the equation is inferred, and the step need only be one of its solutions


@dataclass(frozen=True)
class Goal:
    left: Node
    sign: str
    right: Node
    head: Node  # the first side of its chain
    conditions: tuple[Node, ...] = ()  # such as "for i ≠ j"
    premise: Premise | None = None
    next_variable: Node = EMPTY  # the variable of the next derivative, for what "const" is constant in
    varying: tuple[Node, ...] = ()  # what the prose says that "const" is constant in
    cues: frozenset[Cue] = frozenset()
    announced: bool = False  # it follows an arrow or a "hence"
    at_solution: bool = False  # it may be about the parameters' values at an optimum, and not about all values


def is_optimum(node: Node) -> bool:
    return isinstance(node, ast.Reduction) and node.text in OPTIMA


def get_objective(node: Node) -> Node:
    return node.children[2] if node.text == OPTIMA[0] else ast.Negate(node.children[2])


def find_unknowns(env: Environment, variable: Node) -> set[Name]:
    """Solving for Λ = Σ⁻¹ is solving for Σ."""
    clauses = env.clauses.get(get_key(variable), [])
    if clauses and not variable.tag and not any(isinstance(p, ast.Reduction) for p in clauses[-1].body.nodes):
        inner = {(s.text, s.tag) for s in clauses[-1].body.nodes if isinstance(s, ast.Symbol) and is_greek(s.text)}
        if len(inner) == 1:
            return inner
    return {(variable.text, variable.tag)}
