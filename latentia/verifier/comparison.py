"""Tests a claim on one instance at high precision, and describes a counterexample."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from random import Random
from typing import NamedTuple

import gmpy2
from gmpy2 import mpfr
from sympy import Tuple, polygamma

from latentia.algebra.document_terms import GaussianExpectation, InfiniteSeries, Integral
from latentia.algebra.evaluation import Cell, Scope, compile_cell_lookup, get_scope_key
from latentia.algebra.multiprecision import (
    TOLERANCE,
    DomainError,
    UndefinedValueError,
    Value,
    broadcast_values,
    has_positive_eigenvalues,
    is_close,
    is_matrix,
    list_entries,
    to_scalar,
)
from latentia.algebra.terms import Deriv, Var
from latentia.distributions import FamilyExpectation
from latentia.verifier.batch_search import propose_violation
from latentia.verifier.claims import Claim, Reason, Verdict
from latentia.verifier.instances import (
    RandomInstance,
    UnsatisfiedContextError,
    format_cell,
    is_equation,
    is_satisfied,
    pair_entries,
    to_json_value,
)
from latentia.verifier.slicing import collect_dependencies, get_free_symbols

INEQUALITIES = ("≤", "≥", "<", ">")
MAX_CASE_COUNT = 12  # assignments to the free indices that are tested on one instance
VARIATION_COUNT = 6  # values of the varying variables that are compared
PERTURBATION_SIZES = 1e-9, -1e-9, 0.02, -0.02, 1, 1, 1, 1  # fractions of the way from an optimum to a random point


class CounterexampleError(Exception):
    """An instance ends the test with `verdict`. `magnitude` is the largest finite entry of the two sides."""

    def __init__(self, verdict: Verdict, magnitude: float = 0) -> None:
        self.verdict, self.magnitude = verdict, magnitude


class UndefinedSideError(DomainError):
    """One side has no real value where the other has one. `verdict` applies if that is so on every instance."""

    def __init__(self, cause: DomainError, verdict: Verdict) -> None:
        super().__init__(str(cause))
        self.cause, self.verdict = cause, verdict


class Observation(NamedTuple):
    """The two sides in one scope, and the cells that they read."""

    scope: Scope
    reads: Mapping[Cell, Value]
    left: Value
    right: Value

    @property
    def magnitude(self) -> float:
        entries = (*list_entries(self.left), *list_entries(self.right))
        return max((float(abs(mpfr(x))) for x in entries if gmpy2.is_finite(mpfr(x))), default=0)


def list_tested_cases(claim: Claim, instance: RandomInstance) -> list[Scope]:
    cases = list(instance.iter_cases(claim))
    if len(cases) <= MAX_CASE_COUNT:
        return cases
    return [cases[0], cases[-1], *Random(instance.seed).sample(cases[1:-1], MAX_CASE_COUNT - 2)]


def check_instance(claim: Claim, instance: RandomInstance) -> bool:
    """Return whether any case of `claim` could be tested on `instance`. Raise `CounterexampleError` if one fails."""
    cases = list_tested_cases(claim, instance)
    if claim.relation in ("∝", "≐", "↑"):
        return _check_variations(claim, instance, cases)
    observation, last_error = None, None
    for scope in cases:
        try:
            observation = _check_case(claim, instance, scope)
        except UndefinedValueError as error:
            if not claim.partial:
                raise
            last_error = error
    if observation is None and last_error:
        raise last_error
    if observation and instance.spread and not last_error and not has_equations(claim) and not claim.objective:
        with suppress(UndefinedValueError):
            _minimize_margin(claim, instance, observation)
    if observation and claim.objective:
        _check_optimality(claim, instance, cases)
    return observation is not None


def has_equations(claim: Claim) -> bool:
    """Whether instances of `claim` come from root finding."""
    return bool(claim.given.imposed) or any(map(is_equation, claim.given.facts))


def _evaluate_observation(claim: Claim, instance: RandomInstance, scope: Scope) -> Observation:
    values, errors = {}, {}
    with instance.bind_cells(()) as reads:
        for side, term in ("left", claim.lhs), ("right", claim.rhs):
            try:
                value = instance.evaluate_term(term, scope)
                pair_entries(value, value)
                values[side] = value
            except DomainError as error:
                errors[side] = error
    if not errors:
        return Observation(scope, reads, values["left"], values["right"])
    side, cause = errors.popitem()
    if errors:
        raise cause
    ((other_side, value),) = values.items()
    message = f"the {side} side has no value ({cause}), and the {other_side} side is {to_json_value(value)}"
    witness = _build_witness(claim, instance, Observation(scope, reads, value, value)) | {side: "undefined"}
    raise UndefinedSideError(cause, Verdict("wrong", message, witness=witness, reason=Reason.UNDEFINED_SIDE))


def _check_case(claim: Claim, instance: RandomInstance, scope: Scope, is_extreme: bool = False) -> Observation:
    observation = _evaluate_observation(claim, instance, scope)
    relation = claim.relation
    if instance.spread or is_extreme:  # at extreme values a strict inequality can be tighter than the precision
        relation = "≤" if relation == "<" else "≥" if relation == ">" else relation
    if not is_satisfied(observation.left, relation, observation.right):
        left, right = to_json_value(observation.left), to_json_value(observation.right)
        message = f"the left side is {left} and the right side is {right}"
        witness = _build_witness(claim, instance, observation)
        verdict = Verdict("wrong", message, witness=witness, reason=Reason.COUNTEREXAMPLE)
        raise CounterexampleError(verdict, observation.magnitude)
    if relation == "=" and _is_hidden_by_tolerance(claim, observation):
        raise UndefinedValueError("both sides are too small to compare")
    return observation


def _is_hidden_by_tolerance(claim: Claim, observation: Observation) -> bool:
    """Whether the sides differ by less than the tolerance for finite differences, though no such error is present."""
    pairs = pair_entries(observation.left, observation.right)
    if not any(abs(x - y) > 1e-70 + TOLERANCE * abs(x) for x, y in pairs) or has_equations(claim):
        return False
    terms = Tuple(claim.lhs, claim.rhs, *(definition.body for definition in claim.given.definitions))
    return not terms.has(Deriv, polygamma, Integral, InfiniteSeries, GaussianExpectation, FamilyExpectation)


def search_batches(claim: Claim, instance: RandomInstance) -> bool:
    """Search for a violation of the inequality `claim` in float64, and confirm it. Return whether that was possible."""
    scopes = list_tested_cases(claim, instance)
    cells = propose_violation(claim, instance, scopes)
    if cells:
        instance.cells.update(cells)
        instance.normalize_simplexes()
        with suppress(UndefinedValueError):
            if _are_in_domain(instance, list(cells)) and instance.find_violation(claim.given.facts) is None:
                for scope in scopes:
                    _check_case(claim, instance, scope, is_extreme=True)
    return cells is not None


def _are_in_domain(instance: RandomInstance, cells: Sequence[Cell]) -> bool:
    """Whether each of `cells` is in the closure of its declared domain, or the interior if it is a matrix."""
    for cell in cells:
        value, domain = instance.get_cell(cell), instance.get_declaration(cell[0]).domain
        if domain in ("symmetric", "definite") and is_matrix(value):
            if not is_satisfied(value, "=", value.T) or (domain == "definite" and not has_positive_eigenvalues(value)):
                return False
        elif domain in ("positive", "definite", "unit") and not all(
            x >= 0 and (x <= 1 or domain != "unit") for x in list_entries(value)
        ):
            return False
    return True


def _minimize_margin(claim: Claim, instance: RandomInstance, observation: Observation) -> None:
    """Search for a violation by redrawing one cell at a time, keeping each draw that brings the sides closer."""

    def compute_margin(observed: Observation) -> Value:
        return min(abs(x - y) for x, y in pair_entries(observed.left, observed.right))

    margin, scope = compute_margin(observation), observation.scope
    for cell in Random(instance.seed).choices(list(observation.reads), k=6) if observation.reads else ():
        saved_cells = dict(instance.cells)
        instance.reset_cells([cell])
        instance.sample_until_satisfied(claim.given.facts)
        if any(index_range.hi.has(Var) for index_range in claim.ranges) and scope not in instance.iter_cases(claim):
            return
        if (new_margin := compute_margin(_check_case(claim, instance, scope))) < margin:
            margin = new_margin
        else:
            instance.cells = saved_cells


def assign_claimed_optimum(claim: Claim, instance: RandomInstance) -> None:
    """Set the variable `claim.lhs` to `claim.rhs`, which must be feasible and must not depend on it."""
    locate_cell, values = compile_cell_lookup(claim.lhs), {}
    for scope in instance.iter_cases(claim):
        cell = locate_cell(instance, scope)
        values[cell] = broadcast_values(instance.get_cell(cell), instance.evaluate_term(claim.rhs, scope))[1]
    instance.cells.update(values)
    if not _are_in_domain(instance, list(values)) or instance.find_violation(claim.given.facts) is not None:
        raise UnsatisfiedContextError


def is_explicit(claim: Claim) -> bool:
    """Whether `claim.rhs` is independent of the variable `claim.lhs`, unlike that of a fixed-point equation."""
    return claim.lhs.name not in collect_dependencies([claim.rhs], claim.given)


def _iter_perturbations(claim: Claim, instance: RandomInstance, cell: Cell) -> Iterator[float]:
    """Move `cell` to feasible points near and far, yielding each move's size. The instance is restored each time."""
    optimum = dict(instance.cells)
    is_integer = instance.get_declaration(cell[0]).domain in ("choice", "count")
    simplex = next((cells for cells in instance.iter_simplexes() if cell in cells), [cell])
    for size in [1] * 12 if is_integer else PERTURBATION_SIZES:
        if size > 0:  # a negative size reverses the direction before it
            instance.reset_cells(simplex)
            instance.normalize_simplexes()
            target = {member: instance.get_cell(member) for member in simplex}
        instance.cells.update({m: optimum[m] + (target[m] - optimum[m]) * size for m in simplex})
        try:
            is_feasible = _are_in_domain(instance, simplex) and instance.find_violation(claim.given.facts) is None
        except UndefinedValueError:
            is_feasible = False
        if is_feasible:
            yield size
        instance.cells.update(optimum)


def _check_optimality(claim: Claim, instance: RandomInstance, cases: Sequence[Scope]) -> None:
    """Search for a value of `claim.lhs` with a better objective than its current one, with all else fixed."""
    assert claim.objective is not None
    objective, maximize = claim.objective
    for scope in cases[:: max(len(cases) // 2, 1)]:
        cell = compile_cell_lookup(claim.lhs)(instance, scope)
        claimed, best = instance.get_cell(cell), to_scalar(instance.evaluate_term(objective, scope))
        pair_entries(best, best)
        has_worse_point = False
        for size in _iter_perturbations(claim, instance, cell):
            try:
                value = to_scalar(instance.evaluate_term(objective, scope))
                is_better = not is_satisfied(value, "≤" if maximize else "≥", best)
            except UndefinedValueError:
                continue
            has_worse_point |= not is_better and not is_close(value, best)
            if is_better and is_explicit(claim):
                better = instance.get_cell(cell)
                digits = _count_distinguishing_digits(best, value)
                message = (
                    f"it is not the {'maximum' if maximize else 'minimum'}: the objective is "
                    f"{to_json_value(best, digits)} there and {to_json_value(value, digits)} at {format_cell(cell)} = "
                    f"{to_json_value(better, _count_distinguishing_digits(claimed, better))}"
                )
                reads = {other: x for other, x in instance.cells.items() if x is not None}
                witness = _build_witness(claim, instance, Observation(scope, reads, better, claimed))
                verdict = Verdict("wrong", message, witness=witness, reason=Reason.NOT_OPTIMAL)
                raise CounterexampleError(verdict, float(abs(value)))
            if is_better and size < 1:  # this root of a fixed-point equation is no local optimum, but another may be
                raise UnsatisfiedContextError
        if not has_worse_point and not claim.given.imposed:
            raise UndefinedValueError(f"no feasible change of {format_cell(cell)} was found to change the objective")


def _iter_variations(claim: Claim, instance: RandomInstance, scope: Scope) -> Iterator[Observation]:
    """Yield the two sides at several values of `claim.varying`, with everything else fixed."""
    indices = {get_scope_key(term) for term in claim.varying if term.is_Symbol}
    variables = [term for term in claim.varying if isinstance(term, Var)]
    single_cells = [
        var
        for var in variables
        if var.indices and {get_scope_key(s) for s in get_free_symbols(Tuple(*var.indices))} <= scope.keys()
    ]
    cells = [compile_cell_lookup(var)(instance, scope) for var in single_cells]
    names = {var.name for var in variables if var not in single_cells}
    scopes = [s for s in instance.iter_cases(claim) if all(s[k] == scope[k] for k in scope if k not in indices)]
    for n in range(VARIATION_COUNT if variables else len(scopes)):
        instance.reset_cells([*cells, *(cell for cell in instance.cells if cell[0] in names)])
        instance.normalize_simplexes()
        if instance.find_violation([*claim.given.facts, *claim.given.imposed]) is None:
            yield _evaluate_observation(claim, instance, scopes[n % len(scopes)])


def _check_variations(claim: Claim, instance: RandomInstance, cases: list[Scope]) -> bool:
    has_varied, last_error = False, UndefinedValueError("neither side depends on what varies")
    for scope in cases[:: max(len(cases) // 2, 1)]:
        try:
            observations = list(_iter_variations(claim, instance, scope))
            pairs = [pair for observed in observations for pair in pair_entries(observed.left, observed.right)]
        except UndefinedValueError as error:
            if not claim.partial:
                raise
            last_error = error
            continue
        has_varied |= any(not is_close(x, u) or not is_close(y, v) for (x, y), (u, v) in pairwise(pairs))
        if claim.relation != "↑":
            for first, second in pairwise(observations):
                _compare_observations(claim, instance, first, second)
        elif pairs and not _are_monotonically_related(pairs):
            message = "the two objectives differ by more than a rescaling or a logarithm"
            raise CounterexampleError(Verdict("undecided", message, reason=Reason.OBJECTIVES_DIFFER))
    if not has_varied:
        raise last_error
    return True


def _compare_observations(claim: Claim, instance: RandomInstance, first: Observation, second: Observation) -> None:
    """Raise `CounterexampleError` unless the sides keep their ratio ("∝") or their difference ("≐")."""
    entries = zip(pair_entries(first.left, first.right), pair_entries(second.left, second.right), strict=True)
    for (x, y), (u, v) in entries:
        if claim.relation == "∝":
            quantity, is_constant = "ratio", is_close(x * v, u * y)
            before, after = gmpy2.div(x, mpfr(y)), gmpy2.div(u, mpfr(v))
        else:
            quantity, is_constant, before, after = "difference", is_close(x + v, u + y), x - y, u - v
        if not is_constant:
            witness = _build_witness(claim, instance, first)
            changes = {
                k: entry for k, entry in _build_witness(claim, instance, second).items() if witness.get(k) != entry
            }
            values = f"{to_json_value(before)} and then {to_json_value(after)}"
            message = f"the {quantity} of the two sides is not constant: it is {values}"
            verdict = Verdict("wrong", message, witness=witness | {"then": changes}, reason=Reason.COUNTEREXAMPLE)
            raise CounterexampleError(verdict, max(first.magnitude, second.magnitude))


def _are_monotonically_related(pairs: list[tuple[Value, Value]]) -> bool:
    """Whether one side, or its logarithm, is an increasing affine function of the other."""
    for f, g in ((to_scalar, to_scalar), (gmpy2.log, to_scalar), (to_scalar, gmpy2.log)):
        points = sorted((f(x), g(y)) for x, y in pairs)
        if all(x == x and y == y for x, y in points):
            (x0, y0), (x1, y1) = points[0], points[-1]
            is_affine = all(is_close((y - y0) * (x1 - x0), (y1 - y0) * (x - x0)) for x, y in points)
            if is_affine and y1 >= y0 and is_close(x0, x1) == is_close(y0, y1):
                return True
    return False


def _count_distinguishing_digits(a: Value, b: Value) -> int:
    return next((digits for digits in range(6, 17) if to_json_value(a, digits) != to_json_value(b, digits)), 6)


def _build_witness(claim: Claim, instance: RandomInstance, observation: Observation) -> dict[str, object]:
    scope, reads, left, right = observation
    integers = {symbol.name: n for symbol, n in instance.size_assignment.items()}
    integers |= {index.name: scope[get_scope_key(index)] for index, _, _ in claim.ranges}
    if claim.given.imposed:  # the root depends on cells that the claim itself may never read
        reads = {cell: value for cell, value in instance.cells.items() if value is not None}
    digits = _count_distinguishing_digits(left, right)
    return {
        **{name: n for name, n in integers.items() if not name.startswith("_")},  # generated names start with "_"
        **{format_cell(cell): to_json_value(reads[cell]) for cell in sorted(reads)},
        "left": to_json_value(left, digits),
        "right": to_json_value(right, digits),
    }
