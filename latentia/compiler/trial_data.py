"""Small random data and parameters for a program. A plan's sizes are symbols, so these suffice to test it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from sympy import Symbol, Tuple

from latentia.algebra.terms import Term, Var
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.program import Program, Quantity, widen_range
from latentia.inference.plans.operations import LINKS
from latentia.inference.problem import Params

MAX_COUNT = 5
MIN_INNER_LENGTH = 5  # a loop's first two and last two steps may have sites of their own


@dataclass(frozen=True)
class TrialData:
    values: Mapping[str, Any]  # the sizes and the complete data, by their names in the formulas
    is_observed: Mapping[str, Any]  # for the data with missing entries: False where the plan is given NaN
    params: Params
    other_params: Params  # an independent draw

    def get_incomplete_values(self) -> dict[str, Any]:
        incomplete = {name: self.values[name].astype(float) for name in self.is_observed}
        for name, array in incomplete.items():
            array[~self.is_observed[name]] = np.nan
        return {**self.values, **incomplete}


def generate_trial_data(algorithm: DerivedAlgorithm, row_count: int, upper_bound: float) -> TrialData:
    """Draw about `row_count` rows. Real values are positive and below `upper_bound`, since any may scale a rate."""
    program, rng = algorithm.program, np.random.default_rng(row_count)
    sizes = _choose_sizes(program, row_count)
    data = {quantity.var.name: _draw_array(quantity, sizes, upper_bound, rng) for quantity in program.data}
    for fact in program.facts:  # successes ≤ trials, and dimension − 1 < degrees of freedom
        if isinstance(fact.rhs, Var) and fact.rhs.name in data:
            data[fact.rhs.name] = data[fact.rhs.name] + MAX_COUNT + 1
        elif isinstance(fact.lhs, Var) and fact.lhs.name in data and fact.rhs.is_number:
            data[fact.lhs.name] = data[fact.lhs.name] % (int(fact.rhs) + 1)
    degrees_of_freedom = {p.hyperparameters[-1] for p in algorithm.posteriors if p.family == "wishart"}

    def draw_params() -> Params:
        return {
            quantity.name: LINKS[quantity.link].inverse(
                _draw_array(quantity, sizes, upper_bound, rng) + MAX_COUNT * (quantity in degrees_of_freedom)
            )
            for quantity in algorithm.parameters
        }

    is_observed = {
        var.name: rng.random(data[var.name].shape[: len(var.indices)]) < 0.8 for var in _find_optional_data(program)
    }
    return TrialData({symbol.name: n for symbol, n in sizes.items()} | data, is_observed, draw_params(), draw_params())


def _choose_sizes(program: Program, row_count: int) -> dict[Symbol, int]:
    """Sizes alternate between 2 and 3, so that most swapped axes also fail to broadcast."""
    symbols = sorted(Tuple(*program.letters).free_symbols, key=str)
    sizes = dict(zip(symbols, cycle((2, 3) if len(program.latents) <= 3 else (2,)), strict=False))
    for quantity in (*program.data, *program.parameters):  # an axis may be shorter than its size, as K − 1 is
        for length in (span.hi - span.lo + 1 for span in quantity.ranges):
            sizes |= {symbol: sizes[symbol] + max(0, 2 - int(length.xreplace(sizes))) for symbol in length.free_symbols}
    outermost, *inner = (widen_range(span, program).hi for span in program.rows)
    sizes |= dict.fromkeys(Tuple(*inner).free_symbols, MIN_INNER_LENGTH)
    return sizes | dict.fromkeys(outermost.free_symbols, max(4, row_count // MIN_INNER_LENGTH ** len(inner)))


def _draw_array(quantity: Quantity, sizes: Mapping[Symbol, int], upper_bound: float, rng: np.random.Generator) -> Any:
    def evaluate_size(term: Term) -> int:
        return int(term.xreplace(sizes))

    event_shape = quantity.var.shape[: 1 if quantity.var.shape[1:] == (1,) else 2]
    shape = tuple(map(evaluate_size, (*(span.hi - span.lo + 1 for span in quantity.ranges), *event_shape)))
    array = rng.uniform(0.2, upper_bound, shape)
    match quantity.declaration.domain:
        case "choice":  # every value occurs if the array is large enough, starting from the largest
            low, high = (evaluate_size(bound) - quantity.numbered for bound in quantity.bounds)
            return rng.permutation(high - np.arange(array.size) % (high - low + 1)).reshape(shape)
        case "count":
            return rng.integers(1, MAX_COUNT + 1, shape).astype(float)
        case "unit":
            return rng.uniform(0.15, 0.85, shape)
        case "definite" | "symmetric":
            return array @ array.mT / shape[-1] + np.eye(shape[-1])
        case "triangular":
            return np.tril(array)
    return array / array.sum(-1, keepdims=True) if quantity.simplex else array


def _find_optional_data(program: Program) -> list[Var]:
    """The observations that may be missing: those that the program reads nowhere but as one site's value."""
    reads = [var.name for site in program.sites for var in site.factor.atoms(Var)]
    data_names = {quantity.var.name for quantity in program.data}
    subjects = (site.subject for site in program.sites if program.has_missing_values and isinstance(site.subject, Var))
    return [var for var in subjects if var.name in data_names and reads.count(var.name) == 1]
