"""Searches for a violation of an inequality on batches of float64 points. The caller confirms the result."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from latentia.algebra.evaluation import Cell, Scope, Valuation
from latentia.algebra.multiprecision import Value
from latentia.algebra.tape import FloatArray
from latentia.verifier.claims import Claim, Fact
from latentia.verifier.instances import RandomInstance, evaluate_sides, pair_entries
from latentia.verifier.parametrization import Parametrization, trace_function

BATCH_SIZE = 256
GENERATION_COUNT = 4  # each batch after the first mutates the best points of the one before
ELITE_COUNT = 8


def _draw_points(parametrization: Parametrization, rng: np.random.Generator) -> FloatArray:
    """Return points (dimension, BATCH_SIZE) in the cells' domains, from short decimals to extreme values."""
    spreads = np.linspace(0, 3, BATCH_SIZE) ** 2
    size = parametrization.dimension, BATCH_SIZE
    points = rng.uniform(0.2, 2.2, size) * np.exp(spreads * rng.uniform(-1, 1, size))
    signs = rng.choice((-1, 1), size)
    for cell, coordinates in parametrization.coordinates.items():
        domain = parametrization.get_domain(cell)
        if domain == "unit":
            points[coordinates] /= 1 + points[coordinates]
        elif domain == "definite" and coordinates.ndim:
            factors = (
                rng.standard_normal((BATCH_SIZE, *coordinates.shape))
                * np.sqrt(points[coordinates.diagonal()]).T[:, None]
            )
            points[coordinates] = np.moveaxis(factors @ factors.mT + 1e-3 * np.identity(len(coordinates)), 0, -1)
        elif domain in ("real", "symmetric"):
            points[coordinates] *= signs[coordinates]
    return points


def _list_ordered_sides(valuation: Valuation, statement: Claim | Fact, scope: Scope) -> list[Value]:
    """Return each entry of the lesser side of the inequality `statement`, followed by that of the greater side."""
    a, b = evaluate_sides(valuation, statement, scope)
    return [
        x for pair in (pair_entries(a, b) if statement.relation in ("≤", "<") else pair_entries(b, a)) for x in pair
    ]


def propose_violation(claim: Claim, instance: RandomInstance, scopes: Sequence[Scope]) -> dict[Cell, Value] | None:
    """Return values for the continuous cells at which the inequality `claim` seems to fail in one of `scopes`.

    The result is empty if no point seems to fail, and None if `claim` cannot be traced.
    """
    constraints = [(f, scope) for f in claim.given.facts if f.relation != "=" for scope in instance.iter_cases(f)]
    simplexes, claim_size = list(instance.iter_simplexes()), 0

    def is_continuous(cell: Cell) -> bool:
        return instance.get_declaration(cell[0]).domain not in ("choice", "count", "triangular")

    def evaluate_inequalities(valuation: Valuation) -> list[Value]:
        nonlocal claim_size
        for cell in (cell for cells in simplexes for cell in cells):
            valuation.get_cell(cell)
        sides = [x for scope in scopes for x in _list_ordered_sides(valuation, claim, scope)]
        claim_size = len(sides) // 2
        return sides + [x for fact, scope in constraints for x in _list_ordered_sides(valuation, fact, scope)]

    if (traced := trace_function(instance, is_continuous, evaluate_inequalities)) is None:
        return None
    parametrization, program = traced
    if not parametrization.dimension:
        return None
    groups = [
        [parametrization.coordinates[cell] for cell in cells] for cells in simplexes if all(map(is_continuous, cells))
    ]
    owners = np.empty(parametrization.dimension, dtype=int)  # a mutation replaces whole cells, to stay in their domains
    for n, coordinates in enumerate(parametrization.coordinates.values()):
        owners[coordinates] = n
    rng, elite = np.random.default_rng(instance.seed), None
    for _ in range(GENERATION_COUNT):
        points = _draw_points(parametrization, rng)
        if elite is not None:
            is_mutated = rng.random((owners[-1] + 1, BATCH_SIZE)) < min(0.5, 2 / (owners[-1] + 1))
            points = np.where(is_mutated[owners], points, np.tile(elite, BATCH_SIZE // ELITE_COUNT))
        for group in groups:
            points[group] /= points[group].sum(0)
        instance.budget.add_cost(program.estimate_cost(BATCH_SIZE) + 20 * parametrization.dimension)
        values = program.evaluate_batch(points)
        with np.errstate(all="ignore"):
            margins = (values[1::2] - values[::2]) / (abs(values[1::2]) + abs(values[::2]) + 1e-3)
        is_feasible = (margins[claim_size:] >= 0).all(0) & np.isfinite(margins).all(0)
        scores = np.where(is_feasible, margins[:claim_size].min(0), np.inf)
        if len(violations := np.flatnonzero(scores < -1e-7)):  # the first has the least extreme values
            return parametrization.to_cells(
                np.array([mpfr(f"{x:.6g}") for x in points[:, violations[0]]], dtype=object)
            )
        elite = points[:, np.argsort(scores, kind="stable")[:ELITE_COUNT]]
    return {}
