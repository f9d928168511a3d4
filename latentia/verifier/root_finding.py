"""Moves an instance onto a root of its equations, by a damped Newton method.

The equations are traced once. Jacobians come from one float64 batch, and residuals from the same program at high
precision. Equations that cannot be traced are interpreted, with Broyden updates between Jacobians.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from latentia.algebra.evaluation import Cell, Valuation, compile_cell_lookup
from latentia.algebra.multiprecision import UndefinedValueError, Value, is_matrix, to_float
from latentia.algebra.tape import FloatArray
from latentia.algebra.terms import Var
from latentia.verifier.claims import Claim, Fact
from latentia.verifier.instances import RandomInstance, UnsatisfiedContextError, evaluate_sides, pair_entries
from latentia.verifier.parametrization import Parametrization, trace_function

RESIDUAL_TOLERANCE = 1e-37
MAX_ROOT_MAGNITUDE = 1e5  # many gradients also vanish at infinity, which is no root
MIN_POSITIVE_VALUE = 1e-12
START_COUNT = 3
MAX_ITERATION_COUNT = 70
MAX_SHORT_STEP_COUNT = 5  # the line search keeps shortening steps on the way to the boundary of a domain
MAX_CACHED_RESULT_COUNT = 512


class _NewtonResult(NamedTuple):
    point: Value
    is_root: bool
    cost: int


_RESULTS: dict[object, _NewtonResult] = {}


class EquationSystem:
    """The residuals of `equations` as a function of the cells of the variables named in `unknowns`."""

    def __init__(self, instance: RandomInstance, equations: Sequence[Fact], unknowns: Collection[str]) -> None:
        self.instance = instance
        self.cases = [(fact, scope) for fact in equations for scope in instance.iter_cases(fact)]
        traced = trace_function(instance, lambda cell: cell[0] in unknowns, self._evaluate_equations)
        self.program = traced.program if traced else None
        self.parametrization = traced.parametrization if traced else Parametrization(instance)
        if not traced:
            with instance.bind_cells(()) as reads:
                self._evaluate_equations(instance)
            for cell in reads:
                if cell[0] in unknowns:
                    self.parametrization.add_cell(cell)
        self.domains = {cell: self.parametrization.get_domain(cell) for cell in self.parametrization.coordinates}
        self.lower_bounds = np.full(self.parametrization.dimension, -MAX_ROOT_MAGNITUDE)
        self.upper_bounds, self.definite_blocks = -self.lower_bounds, []
        for cell, coordinates in self.parametrization.coordinates.items():
            if self.domains[cell] == "definite" and coordinates.ndim:
                self.definite_blocks.append(coordinates)
            elif self.domains[cell] in ("positive", "unit", "definite"):
                self.lower_bounds[coordinates] = MIN_POSITIVE_VALUE
                self.upper_bounds[coordinates] = 1 if self.domains[cell] == "unit" else MAX_ROOT_MAGNITUDE

    def _evaluate_equations(self, valuation: Valuation) -> list[Value]:
        pairs = []
        for n, (fact, scope) in enumerate(self.cases):  # cached, since most equations do not read the cell last moved
            pairs += valuation.get_or_compute((self, n), lambda: pair_entries(*evaluate_sides(valuation, fact, scope)))  # noqa: B023
        return [x - y for x, y in pairs]

    def is_in_domain(self, point: FloatArray) -> bool:
        is_within_bounds = ((self.lower_bounds < point) & (point < self.upper_bounds)).all()
        return bool(is_within_bounds) and all(np.linalg.eigvalsh(point[block])[0] > 0 for block in self.definite_blocks)

    def compute_residuals(self, point: Value) -> Value:
        """Return the high-precision residuals at `point`, which are NaN if the equations are undefined there."""
        if self.program:
            self.instance.budget.add_cost(self.program.estimate_cost())
            return np.array(self.program.evaluate_precisely(point), dtype=object)
        cells = self.parametrization.to_cells(point)
        changed = {cell: x for cell, x in cells.items() if not np.array_equal(x, self.instance.cells[cell])}
        with self.instance.bind_cells(list(changed)), suppress(UndefinedValueError):
            self.instance.cells.update(changed)
            return np.array(self._evaluate_equations(self.instance), dtype=object)
        return np.array([mpfr("nan")])

    def estimate_jacobian(self, point: Value, residuals: Value, coordinates: Sequence[int]) -> FloatArray:
        """Return the finite-difference Jacobian at `point`, shape (residuals, coordinates)."""
        directions = np.identity(len(point))[coordinates]
        if not self.program:
            self.instance.cells.update(self.parametrization.to_cells(point))
            step = 2.0**-40
            return (
                np.array(
                    [
                        to_float(self.compute_residuals(point + (step * d).astype(object)) - residuals)
                        for d in directions
                    ]
                ).T
                / step
            )
        center = to_float(point)
        steps = 5e-6 * (abs(center) + 0.1 * (self.lower_bounds < 0))[coordinates]
        self.instance.budget.add_cost(self.program.estimate_cost(2 * len(steps)))
        offsets = directions.T * steps
        values = self.program.evaluate_batch(center[:, None] + np.hstack([offsets, -offsets]))
        with np.errstate(invalid="ignore"):
            return (values[:, : len(steps)] - values[:, len(steps) :]) / (2 * steps)

    def run_newton(self, cells: Collection[Cell], max_iteration_count: int) -> bool:
        """Move `cells` toward a root, and return whether one was reached."""
        coordinates = sorted({int(n) for cell in cells for n in self.parametrization.coordinates[cell].flat})
        start, budget = self.parametrization.read_point(), self.instance.budget
        # Claims that follow from one premise, and the readings of one claim, solve the same system from the same start.
        key = self.program and (
            self.program.signature,
            *self.domains.values(),
            *start,
            *coordinates,
            max_iteration_count,
        )
        if result := _RESULTS.get(key):
            budget.add_cost(result.cost)
        else:
            result = self._iterate_newton(start, coordinates, max_iteration_count)
            if key:
                _RESULTS[key] = result
                if len(_RESULTS) > MAX_CACHED_RESULT_COUNT:
                    _RESULTS.clear()
        self.instance.cells.update(self.parametrization.to_cells(result.point))
        return result.is_root

    def _iterate_newton(self, point: Value, coordinates: Sequence[int], max_iteration_count: int) -> _NewtonResult:
        initial_cost = self.instance.budget.spent
        residuals, jacobian, short_step_count = self.compute_residuals(point), None, 0
        for _ in range(max_iteration_count):
            error = _compute_norm(residuals)
            if not error >= RESIDUAL_TOLERANCE or not coordinates or short_step_count > MAX_SHORT_STEP_COUNT:
                break
            is_fresh = jacobian is None or (self.program is not None and error > 1e-8)
            if jacobian is None or is_fresh:
                jacobian = self.estimate_jacobian(point, residuals, coordinates)
                jacobian[~np.isfinite(jacobian)] = 0
            direction = np.zeros(len(point))
            direction[coordinates] = np.linalg.lstsq(jacobian, -to_float(residuals), rcond=1e-9)[0]
            center = to_float(point)
            for damping in 0.5 ** np.arange(8 if is_fresh else 1):
                if not self.is_in_domain(center + (step := damping * direction)):
                    continue
                new_residuals = self.compute_residuals(new_point := point + step.astype(object))
                if _compute_norm(new_residuals) < error * (1 - damping / (20 if is_fresh else 3)):
                    step = step[coordinates]
                    jacobian += np.outer(to_float(new_residuals - residuals) - jacobian @ step, step) / (step @ step)
                    point, residuals, short_step_count = new_point, new_residuals, short_step_count + (damping < 0.3)
                    break
            else:
                if is_fresh:
                    break
                jacobian = None
        is_root = _compute_norm(residuals) < RESIDUAL_TOLERANCE
        return _NewtonResult(point, is_root, self.instance.budget.spent - initial_cost)

    def initialize_from_claim(self, claim: Claim) -> set[str]:
        """Start near the value that `claim` proposes, and return the names of the variables that were set.

        Unless `claim.proposes_root`, the start is offset, so that a continuum of other roots is not missed.
        """
        if not isinstance(claim.lhs, Var) or claim.relation != "=":
            return set()
        locate_cell, proposed = compile_cell_lookup(claim.lhs), {}
        point = to_float(self.parametrization.read_point())
        for n, scope in enumerate(self.instance.iter_cases(claim)):
            with suppress(UndefinedValueError):
                cell, value = locate_cell(self.instance, scope), self.instance.evaluate_term(claim.rhs, scope)
                coordinates = self.parametrization.coordinates.get(cell)
                if coordinates is None or np.shape(value) != coordinates.shape:
                    continue
                value = value * mpfr(1 if claim.proposes_root else 1 + 0.002 / (1 + n))
                candidate = point.copy()
                candidate[coordinates] = entries = to_float(value)
                if self.is_in_domain(candidate) and np.allclose(candidate[coordinates], entries, 1e-12, 1e-30):
                    proposed[cell] = value
                elif not is_matrix(value) and value == 0:
                    raise UnsatisfiedContextError  # the root is on the boundary, as when a category is never observed
        self.instance.cells.update(proposed)
        return {name for name, _ in proposed}


def _compute_norm(residuals: Value) -> float:
    return math.hypot(*residuals)


def solve_instance(
    instance: RandomInstance, equations: Sequence[Fact], unknowns: Collection[str], claim: Claim
) -> None:
    """Set the cells of `unknowns` to a root of `equations`, or raise `UnsatisfiedContextError`."""
    system = EquationSystem(instance, equations, unknowns)
    for attempt in range(START_COUNT):
        if attempt:
            instance.reset_cells(system.domains)
            for cell, domain in system.domains.items():  # Newton's method converges to a variance from below
                if domain in ("positive", "definite"):
                    instance.cells[cell] = instance.get_cell(cell) / 3**attempt
            instance.normalize_simplexes()
        initialized = set() if attempt else system.initialize_from_claim(claim)
        real_cells = [
            cell for cell, domain in system.domains.items() if domain == "real" and cell[0] not in initialized
        ]
        with suppress(np.linalg.LinAlgError):
            # Lagrange multipliers enter linearly, and starting from the wrong sign diverges, so they are solved first.
            if 0 < len(real_cells) < len(system.domains):
                system.run_newton(real_cells, 6 if initialized and claim.proposes_root else 1)
            if system.run_newton(system.domains, MAX_ITERATION_COUNT):
                return
    raise UnsatisfiedContextError
