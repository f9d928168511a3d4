"""Traces terms into straight-line scalar programs, with reverse-mode derivatives, for fast repeated evaluation.

A program runs on a batch of float64 points or on one high-precision point. It only searches for roots and
counterexamples: `evaluation.py` confirms what it finds, so nothing here is trusted.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import gmpy2
import numpy as np
import sympy
from gmpy2 import mpfr
lazy from scipy import special

from latentia.algebra.evaluation import FUNCTIONS, Cell, Valuation, to_integer
from latentia.algebra.multiprecision import Value, is_matrix, list_entries, raise_to_power

type FloatArray = np.ndarray[Any, np.dtype[np.float64]]


class Operation(NamedTuple):
    """A scalar function, in both precisions. `derivative` maps a unary function's operand and result to a node."""

    precise: Callable[..., Value]
    batched: Callable[..., Any]
    derivative: Callable[[TapeNode, TapeNode], Value] | None = None


ADD = Operation(operator.add, np.add)
MULTIPLY = Operation(operator.mul, np.multiply)
RECIPROCAL = Operation(lambda x: 1 / mpfr(x), np.reciprocal, lambda x, y: -(y * y))
_ALIAS = Operation(operator.pos, np.positive, lambda x, y: 1)


@cache
def _make_polygamma(order: int) -> Operation:
    return Operation(
        partial(FUNCTIONS[sympy.polygamma], order),
        lambda x: special.polygamma(order, x),
        lambda x, y: x.apply_operation(_make_polygamma(order + 1)),
    )


_OPERATIONS: dict[type, Operation] = {
    sympy.log: Operation(gmpy2.log, np.log, lambda x, y: 1 / x),
    sympy.exp: Operation(gmpy2.exp, np.exp, lambda x, y: y),
    sympy.sin: Operation(gmpy2.sin, np.sin, lambda x, y: x.apply_operation(_OPERATIONS[sympy.cos])),
    sympy.cos: Operation(gmpy2.cos, np.cos, lambda x, y: -x.apply_operation(_OPERATIONS[sympy.sin])),
    sympy.tanh: Operation(gmpy2.tanh, np.tanh, lambda x, y: 1 - y * y),
    sympy.sign: Operation(gmpy2.sign, np.sign, lambda x, y: 0),
    sympy.Abs: Operation(abs, np.abs, lambda x, y: x.apply_operation(_OPERATIONS[sympy.sign])),
    sympy.gamma: Operation(
        gmpy2.gamma, lambda x: special.gamma(x), lambda x, y: y * x.apply_operation(_make_polygamma(0))
    ),
    sympy.loggamma: Operation(
        gmpy2.lngamma, lambda x: special.gammaln(x), lambda x, y: x.apply_operation(_make_polygamma(0))
    ),
}


class TapeNode:
    """A scalar that depends on a tape's inputs. Arithmetic records nodes; any other use raises `TypeError`."""

    __slots__ = "index", "operands", "operation", "tape"

    def __init__(self, tape: ScalarTape, operation: Operation | None, operands: tuple[Value, ...]) -> None:
        self.tape, self.operation, self.operands, self.index = tape, operation, operands, len(tape.nodes)
        tape.nodes.append(self)

    def apply_operation(self, operation: Operation, *others: Value) -> TapeNode:
        """Return the node for `operation(self, *others)`, reusing an equal one."""
        key = id(operation), self, *others
        node = self.tape.subexpressions.get(key)
        if node is None:
            node = self.tape.subexpressions[key] = TapeNode(self.tape, operation, key[1:])
        return node

    def __add__(self, other: Value) -> Value:
        if type(other) is np.ndarray:
            return NotImplemented
        return self.apply_operation(ADD, other) if other else self

    def __mul__(self, other: Value) -> Value:
        if type(other) is np.ndarray:
            return NotImplemented
        return 0 if not other else self if other == 1 else self.apply_operation(MULTIPLY, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Value:
        return self * -1

    def __sub__(self, other: Value) -> Value:
        return self + -other

    def __rsub__(self, other: Value) -> Value:
        return -self + other

    def __truediv__(self, other: Value) -> Value:
        return self * _compute_reciprocal(other)

    def __rtruediv__(self, other: Value) -> Value:
        return _compute_reciprocal(self) * other


def _compute_reciprocal(x: Value) -> Value:
    return x.apply_operation(RECIPROCAL) if type(x) is TapeNode else raise_to_power(x, -1)


class ScalarTape:
    """The nodes recorded so far, each after its operands."""

    def __init__(self) -> None:
        self.nodes: list[TapeNode] = []
        self.subexpressions: dict[tuple[Value, ...], TapeNode] = {}

    def add_input(self) -> TapeNode:
        return TapeNode(self, None, ())

    def compute_gradient(self, output: Value, variables: Sequence[TapeNode]) -> list[Value]:
        """Record the derivative of `output` with respect to each of the consecutive nodes `variables`."""
        if type(output) is not TapeNode:
            return [0] * len(variables)
        adjoints: dict[TapeNode, Value] = dict.fromkeys(variables, 0)  # of the nodes that depend on the variables
        dependents = []
        for node in self.nodes[variables[-1].index + 1 : output.index + 1]:
            if node.operands and (node.operands[0] in adjoints or node.operands[-1] in adjoints):
                adjoints[node] = 0
                dependents.append(node)
        adjoints[output] = 1
        for node in reversed(dependents):
            if adjoint := adjoints[node]:
                assert node.operation is not None
                if node.operation.derivative:
                    partials = [node.operation.derivative(node.operands[0], node)]
                else:
                    partials = [1, 1] if node.operation is ADD else [*reversed(node.operands)]
                for operand, derivative in zip(node.operands, partials, strict=True):
                    if operand in adjoints:
                        adjoints[operand] += adjoint * derivative
        return [adjoints[variable] for variable in variables]


class TracingValuation(Valuation):
    """Evaluates terms to `TapeNode`s wherever they depend on a cell that `source` gives as nodes of `tape`."""

    def __init__(self, base: Valuation, tape: ScalarTape, source: Callable[[Cell], Value]) -> None:
        super().__init__({}, source, (), base.budget)
        self.sizes, self.definitions, self.tape = base.sizes, base.definitions, tape

    def apply_function(self, function: type, *arguments: Value) -> Value:
        if not any(type(argument) is TapeNode for argument in arguments):
            return super().apply_function(function, *arguments)
        operation = (
            _make_polygamma(to_integer(arguments[0])) if function is sympy.polygamma else _OPERATIONS.get(function)
        )
        if operation is None:
            raise TypeError(f"{function.__name__} cannot be traced")
        return arguments[-1].apply_operation(operation)

    def compute_power(self, base: Value, exponent: Value) -> Value:
        if type(base) is not TapeNode and type(exponent) is not TapeNode:
            return super().compute_power(base, exponent)
        if type(exponent) is not int:
            return self.apply_function(sympy.exp, exponent * self.apply_function(sympy.log, base))
        if exponent < 2:
            return (1, base)[exponent] if exponent >= 0 else 1 / self.compute_power(base, -exponent)
        root = self.compute_power(base, exponent // 2)
        return root * root * (base if exponent % 2 else 1)

    def invert_matrix(self, matrix: Value) -> tuple[Value, Value | None]:
        if not any(type(entry) is TapeNode for entry in matrix.flat):
            return super().invert_matrix(matrix)
        if id(matrix) not in self.inverses:
            self.inverses[id(matrix)] = matrix, _invert_without_pivoting(matrix)
        return self.inverses[id(matrix)][1]

    def compute_derivative(self, function: Callable[[Value], Value], point: Value) -> Value:
        # Aliases are distinct from the point's nodes, which other subterms may use.
        variables = [TapeNode(self.tape, _ALIAS, (entry,)) for entry in list_entries(point)]
        output = function(np.array(variables, dtype=object).reshape(point.shape) if is_matrix(point) else variables[0])
        jacobian = np.array([self.tape.compute_gradient(y, variables) for y in list_entries(output)], dtype=object)
        if not is_matrix(point):
            return jacobian.reshape(output.shape) if is_matrix(output) else jacobian.item()
        return jacobian.reshape(point.shape) if len(jacobian) == 1 else jacobian


def _invert_without_pivoting(matrix: Value) -> tuple[Value, Value]:
    """Return the determinant and the inverse of a matrix whose leading minors are not zero."""
    order, determinant = len(matrix), 1
    rows = [[*row, *(int(i == j) for j in range(order))] for i, row in enumerate(matrix.tolist())]
    for j in range(order):
        determinant, scale = determinant * rows[j][j], _compute_reciprocal(rows[j][j])
        pivot_row = [x * scale for x in rows[j][j + 1 :]]
        for i, row in enumerate(rows):
            factor = -row[j]
            row[j + 1 :] = (
                pivot_row if i == j else [x + factor * y for x, y in zip(row[j + 1 :], pivot_row, strict=True)]
            )
    return determinant, np.array([row[order:] for row in rows], dtype=object)


class _Stage(NamedTuple):
    """Applies `operation` to the registers in each row of `operands` (arity, count), filling the next `count`."""

    operation: Operation
    operands: list[list[int]]


class ScalarProgram:
    """The nodes that `outputs` need, grouped into stages of independent nodes with one operation.

    The registers hold the inputs, then the constants, then each stage's results.
    """

    def __init__(self, tape: ScalarTape, inputs: Sequence[TapeNode], outputs: Sequence[Value]) -> None:
        live = set(outputs)
        for node in reversed(tape.nodes):
            if node in live:
                live.update(node.operands)
        nodes = [node for node in tape.nodes if node.operands and node in live]
        operands = (*outputs, *(operand for node in nodes for operand in node.operands))
        self.constants = list(dict.fromkeys(x for x in operands if type(x) is not TapeNode))
        registers = {x: register for register, x in enumerate([*inputs, *self.constants])}
        depths, operation_ranks, stage_keys = dict.fromkeys(registers, 0), {}, {}  # type: ignore[var-annotated]
        for node in nodes:
            depth = depths[node] = 1 + max(depths[node.operands[0]], depths[node.operands[-1]])
            stage_keys[node] = depth, operation_ranks.setdefault(id(node.operation), len(operation_ranks))
        nodes.sort(key=stage_keys.__getitem__)
        registers.update({node: register for register, node in enumerate(nodes, len(registers))})
        self.stages = []
        for _, group in groupby(nodes, stage_keys.__getitem__):
            stage = list(group)
            columns = zip(*(node.operands for node in stage), strict=True)
            assert stage[0].operation is not None
            self.stages.append(_Stage(stage[0].operation, [[registers[x] for x in column] for column in columns]))
        self.outputs, self.register_count = [registers[x] for x in outputs], len(registers)
        stages = tuple((id(operation), *map(tuple, operands)) for operation, operands in self.stages)
        self.signature = stages, tuple(self.constants), tuple(self.outputs)  # equal for equal programs
        self._index_arrays = [[*map(np.array, stage.operands)] for stage in self.stages]
        self._float_constants = np.array(self.constants, dtype=float)[:, None]

    def evaluate_precisely(self, point: Sequence[Value]) -> list[Value]:
        registers = [*point, *self.constants]
        for operation, operands in self.stages:
            registers += map(operation.precise, *([registers[n] for n in column] for column in operands), strict=True)
        return [registers[n] for n in self.outputs]

    def evaluate_batch(self, points: FloatArray) -> FloatArray:
        """Map `points` (inputs, batch) to (outputs, batch). An undefined output is NaN or infinite."""
        registers = np.empty((self.register_count, points.shape[1]))
        start = len(points) + len(self.constants)
        registers[: len(points)], registers[len(points) : start] = points, self._float_constants
        with np.errstate(all="ignore"):
            for stage, columns in zip(self.stages, self._index_arrays, strict=True):
                result = stage.operation.batched(*[registers.take(column, 0) for column in columns])
                registers[start : (start := start + len(result))] = result
        return registers[self.outputs]

    def estimate_cost(self, batch_size: int | None = None) -> int:
        """Return the cost of a batch, or of one precise evaluation, in the units of an `EvaluationBudget`."""
        if batch_size is None:
            return len(self.stages) + self.register_count // 6
        return 3 * len(self.stages) + self.register_count * batch_size // 400
