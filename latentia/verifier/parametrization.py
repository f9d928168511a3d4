"""Cells of an instance as the coordinates of a point, and terms as traced functions of that point."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from latentia.algebra.evaluation import Cell, Valuation
from latentia.algebra.multiprecision import UndefinedValueError, Value, is_matrix, list_entries
from latentia.algebra.tape import ScalarProgram, ScalarTape, TapeNode, TracingValuation
from latentia.verifier.instances import RandomInstance


class Parametrization:
    """One coordinate per degree of freedom of some cells: a symmetric matrix has one per pair of mirrored entries."""

    def __init__(self, instance: RandomInstance) -> None:
        self.instance, self.dimension = instance, 0
        self.coordinates: dict[Cell, np.ndarray] = {}  # the coordinate of each entry, in the cell's shape

    def get_domain(self, cell: Cell) -> str:
        return self.instance.get_declaration(cell[0]).domain

    def add_cell(self, cell: Cell) -> None:
        shape = np.shape(self.instance.get_cell(cell))
        offsets = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        if shape and self.get_domain(cell) in ("symmetric", "definite"):
            offsets = np.unique(np.minimum(offsets, offsets.T), return_inverse=True)[1]
        self.coordinates[cell] = offsets + self.dimension
        self.dimension += int(offsets.max()) + 1

    def read_point(self) -> Value:
        """Return the instance's current values, shape (dimension,)."""
        point = np.empty(self.dimension, dtype=object)
        for cell, coordinates in self.coordinates.items():
            point[coordinates.ravel()] = list_entries(self.instance.get_cell(cell))
        return point

    def to_cells(self, point: Value) -> dict[Cell, Value]:
        return {cell: point[coordinates] for cell, coordinates in self.coordinates.items()}


class TracedFunction(NamedTuple):
    parametrization: Parametrization
    program: ScalarProgram


def trace_function(
    instance: RandomInstance, is_input: Callable[[Cell], bool], evaluate: Callable[[Valuation], Sequence[Value]]
) -> TracedFunction | None:
    """Trace `evaluate` as a function of the cells that it reads and that satisfy `is_input`.

    Return None if it branches on such a cell, integrates over one, or applies a function that the tape lacks.
    """
    parametrization, tape, inputs = Parametrization(instance), ScalarTape(), list[TapeNode]()

    def load_cell(cell: Cell) -> Value:
        value = instance.get_cell(cell)
        if not is_input(cell):
            return value
        if cell not in parametrization.coordinates:
            parametrization.add_cell(cell)
            inputs.extend(tape.add_input() for _ in range(parametrization.dimension - len(inputs)))
        coordinates = parametrization.coordinates[cell]
        return np.array(inputs, dtype=object)[coordinates] if is_matrix(value) else inputs[coordinates]

    try:
        outputs = evaluate(TracingValuation(instance, tape, load_cell))
    except TypeError, UndefinedValueError:  # the high-precision evaluator reports an undefined value itself
        return None
    instance.budget.add_cost(2 * len(tape.nodes))
    return TracedFunction(parametrization, ScalarProgram(tape, inputs, outputs))
