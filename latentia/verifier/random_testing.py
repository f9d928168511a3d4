"""The verdict on a claim: first a search for a counterexample on random instances, then a search for a proof."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from random import Random
from typing import NamedTuple

from sympy import Abs, Pow, S, Symbol, Tuple, log

from latentia.algebra.assumptions import is_positive
from latentia.algebra.document_terms import CaseDistinction, Extremum, UninterpretedFunction
from latentia.algebra.evaluation import EvaluationBudget, EvaluationLimitError
from latentia.algebra.multiprecision import (
    DomainError,
    IndexOutOfRangeError,
    NonRealError,
    NumericalMethodError,
    ShapeMismatchError,
    UndefinedValueError,
    Value,
    use_high_precision,
)
from latentia.algebra.terms import AtMost, Binder, Delta, Paths, Term, Var
from latentia.verifier.claims import Claim, Reason, Verdict
from latentia.verifier.comparison import (
    INEQUALITIES,
    CounterexampleError,
    UndefinedSideError,
    assign_claimed_optimum,
    check_instance,
    has_equations,
    is_explicit,
    search_batches,
)
from latentia.verifier.instances import (
    RandomInstance,
    UnsatisfiedContextError,
    is_equation,
    is_satisfied,
    list_size_assignments,
    match_simplex_constraint,
)
from latentia.verifier.proof_search import build_assumptions, prove_claim
from latentia.verifier.root_finding import solve_instance
from latentia.verifier.slicing import (
    collect_dependencies,
    get_free_symbols,
    limit_path_count,
    list_path_sizes,
    list_size_symbols,
    slice_context,
)

# Costs are in the units of an `EvaluationBudget`.
MAX_EVALUATION_COST = 1_500_000  # for one claim
EQUALITY_SEARCH_COST = 4_000  # instances beyond the required ones are tried up to this cost
INEQUALITY_SEARCH_COST = 40_000  # the same for a claim that may fail only at extreme values
CONTEXT_SEARCH_COST = 15_000  # past this, four instances without a root end the test
FIRST_INSTANCE_DIVISOR = 4
MIN_INSTANCE_COUNT = 3  # on which a checked claim has held
MAX_READABLE_MAGNITUDE = 1e6  # a counterexample with a larger side is reported only if no smaller one is found
# A side beyond these magnitudes is taken for a division by rounding error: at a root, and at values near 1.
MAX_MAGNITUDE_AT_ROOT, MAX_MAGNITUDE_NEAR_ONE = 1e12, 1e25

_COST_LIMIT = Verdict("undecided", "evaluation exceeded its cost limit", reason=Reason.COST_LIMIT)
_EMPTY_RANGE = Verdict("undecided", "its index ranges are empty", reason=Reason.EMPTY_RANGE)
_UNSATISFIED_CONTEXT = Verdict(
    "undecided", "no instance was found that satisfies what is given", reason=Reason.UNSATISFIED_CONTEXT
)
_ILL_CONDITIONED = Verdict("undecided", "a side is too large to evaluate reliably", reason=Reason.UNDEFINED_VALUE)
_IMPLICIT_OPTIMUM = Verdict("undecided", "the claimed optimum depends on itself", reason=Reason.UNDEFINED_VALUE)
_ERROR_REASONS = {IndexOutOfRangeError: Reason.INDEX_OUT_OF_RANGE, ShapeMismatchError: Reason.SHAPE_MISMATCH}


def verify_claim(claim: Claim) -> Verdict:
    """Return proved, checked, wrong or undecided. A proof counts only if the claim also holds on random instances.

    >>> from latentia.algebra.terms import Var
    >>> x = Var("x")
    >>> verify_claim(Claim((x + 1) ** 2, "=", x**2 + 1)).kind
    'wrong'
    """
    verdict = check_claim(claim)
    return try_proof(claim, verdict) if verdict.kind == "checked" else verdict


def try_proof(claim: Claim, checked: Verdict) -> Verdict:
    """Return a proved verdict if a proof of `claim` is found, else `checked`."""
    rules = prove_claim(claim)
    return checked if rules is None else Verdict("proved", rules=rules, reason=Reason.PROOF)


class _CachedVerdict(NamedTuple):
    verdict: Verdict
    cost: int


def check_claim(claim: Claim, budget: EvaluationBudget | None = None) -> Verdict:
    """Return checked, wrong or undecided, from random instances alone.

    The result is cached per sliced claim. A cached result is charged to `budget` too, so the cache changes no verdict.
    """
    budget = budget or EvaluationBudget(MAX_EVALUATION_COST)
    verdict, cost = _check_sliced_claim(slice_context(claim), budget.limit - budget.spent)
    budget.spent += cost
    return verdict


@lru_cache(maxsize=1 << 12)
def _check_sliced_claim(claim: Claim, max_cost: float) -> _CachedVerdict:
    if claim.objective and not claim.given.imposed and not is_explicit(claim):
        return _CachedVerdict(_IMPLICIT_OPTIMUM, 0)
    test = _RandomTest(claim, EvaluationBudget(max_cost))
    with use_high_precision():
        return _CachedVerdict(test.run_instances(), test.budget.spent)


class _RandomTest:
    """The state of one claim's test. Each required size assignment is tried until it holds; then sizes are drawn."""

    def __init__(self, claim: Claim, budget: EvaluationBudget) -> None:
        self.claim, self.budget, self.size_symbols = claim, budget, list_size_symbols(claim)
        self.assignments = [limit_path_count(claim, sizes) for sizes in list_size_assignments(self.size_symbols)]
        self.max_cost = budget.limit
        self.pending = list(range(len(self.assignments)))  # the assignments on which the claim has not yet held
        self.needs_extreme_values = claim.relation in INEQUALITIES or _has_distant_breakpoint(claim)
        self.has_equations, self.is_batch_searched = has_equations(claim), False
        self.has_distant_domain = False  # as log(x − 5) has: no default draw is in it
        self.held_count, self.failure = 0, _EMPTY_RANGE
        self.errors: list[Exception] = []  # one for each instance that could not be tested
        self.large_counterexample: CounterexampleError | None = None

    def run_instances(self) -> Verdict:
        try:
            seed = 0
            while not self._is_finished(seed):
                # The first instance to hold is the cheapest of at least three, so a costly one predicts a failure.
                self.budget.limit = self.max_cost if self.held_count else self.max_cost / FIRST_INSTANCE_DIVISOR
                if verdict := self._try_instance(seed):
                    return verdict
                seed += 1
                if seed == 4 * len(self.assignments) and not self.held_count and not self.has_equations:
                    self.has_distant_domain = all(isinstance(error, DomainError) for error in self.errors)
        except EvaluationLimitError:
            self.failure = _COST_LIMIT
            if self.pending and not self.claim.given.imposed:
                self.held_count = 0
        if self.large_counterexample:
            return self.large_counterexample.verdict
        if self.held_count >= MIN_INSTANCE_COUNT:
            return Verdict("checked", f"held on {self.held_count} random instances", reason=Reason.RANDOM_INSTANCES)
        one_sided = [error for error in self.errors if isinstance(error, UndefinedSideError)]
        is_always_one_sided = not self.held_count and len(one_sided) == len(self.errors) >= MIN_INSTANCE_COUNT
        if is_always_one_sided and not self.has_equations and _is_always_undefined(self.claim, one_sided):
            return one_sided[0].verdict
        return self.failure

    def _is_finished(self, seed: int) -> bool:
        if self.has_distant_domain:
            return seed >= 60 or self.held_count >= 6 or self.budget.spent > INEQUALITY_SEARCH_COST
        if not self.held_count:
            if self.failure is _UNSATISFIED_CONTEXT and seed > 3 and self.budget.spent > CONTEXT_SEARCH_COST:
                return True
            if sum(isinstance(error, NumericalMethodError) for error in self.errors) > 1:
                return True
            depends_on_values = any(isinstance(e, DomainError | UnsatisfiedContextError) for e in self.errors)
            return seed >= (4 if depends_on_values else 2) * len(self.assignments)
        if self.pending and seed < 4 * len(self.assignments):
            return False
        is_searching = self.needs_extreme_values and not self.is_batch_searched
        if self.held_count < MIN_INSTANCE_COUNT:
            return seed >= (60 if is_searching else 24)
        if is_searching:
            return seed >= 60 or self.budget.spent > INEQUALITY_SEARCH_COST
        return seed >= 12 or self.budget.spent > EQUALITY_SEARCH_COST * (1 + 4 * self.needs_extreme_values)

    def _try_instance(self, seed: int) -> Verdict | None:
        """Test one instance, and return a verdict if it ends the test."""
        claim, instance, assignment = self.claim, None, None
        if self.pending and seed < 4 * len(self.assignments):
            assignment = self.pending[seed % len(self.pending) if self.errors else 0]
            sizes = self.assignments[assignment]
        else:
            max_size = 4 ** (seed % 4 + 1) if claim.relation in INEQUALITIES and not _has_loops(claim) else 4
            sizes = limit_path_count(claim, {s: Random(f"{seed}{s}").randint(2, max_size) for s in self.size_symbols})
        spread = (0, 2, 5)[seed % 3] if self.needs_extreme_values and assignment is None else 0
        spread = 5 if self.has_distant_domain else spread
        try:
            instance = _build_instance(claim, sizes, seed, self.budget, spread)
            if not check_instance(claim, instance):
                self.errors.append(UndefinedValueError())
                return None
            if not instance.cells and not self.size_symbols:
                return Verdict("checked", "holds by arithmetic", reason=Reason.ARITHMETIC)
            if not self.held_count and not claim.varying and instance.find_violation(claim.given.imposed) is not None:
                raise UnsatisfiedContextError  # the interpreter rejects the root of the traced equations
            if claim.relation in INEQUALITIES and not self.has_equations and assignment is not None:
                self.is_batch_searched = search_batches(claim, instance)
        except CounterexampleError as error:
            assert instance is not None
            return self._confirm_counterexample(error, instance)
        except UndefinedValueError as error:
            self.errors.append(error)
            reason = _ERROR_REASONS.get(type(error), Reason.UNDEFINED_VALUE)
            self.failure = Verdict("undecided", str(error), reason=reason)
        except UnsatisfiedContextError as error:
            self.errors.append(error)
            self.failure = _UNSATISFIED_CONTEXT
        else:
            self.held_count += 1
            self.pending = [n for n in self.pending if n != assignment]
        return None

    def _confirm_counterexample(self, error: CounterexampleError, instance: RandomInstance) -> Verdict | None:
        """Return the verdict of `error`, unless its instance is no root, is ill-conditioned or is hard to read."""
        if not instance.cells or error.magnitude <= MAX_READABLE_MAGNITUDE:
            is_reliable = True
        else:
            max_magnitude = MAX_MAGNITUDE_AT_ROOT if self.has_equations else MAX_MAGNITUDE_NEAR_ONE
            is_reliable = error.magnitude <= max_magnitude or bool(instance.spread and not self.has_equations)
        try:
            is_root = bool(self.claim.varying or error.verdict.reason is Reason.NOT_OPTIMAL) or (
                instance.find_violation(self.claim.given.imposed) is None
            )
        except UndefinedValueError:
            is_root = False
        if not is_reliable or not is_root:
            self.errors.append(UnsatisfiedContextError())
            self.failure = _ILL_CONDITIONED if is_root else _UNSATISFIED_CONTEXT
            return None
        if not instance.cells or error.magnitude <= MAX_READABLE_MAGNITUDE:
            return error.verdict
        self.errors.append(error)
        if not self.large_counterexample or error.magnitude < self.large_counterexample.magnitude:
            self.large_counterexample = error
        return None


def evaluate_constants(claim: Claim, terms: Sequence[Term]) -> list[Value] | None:
    """Return the values of `terms` in the context of `claim`, if they are the same on every instance."""
    claim, rows = slice_context(replace(claim, lhs=Tuple(*terms), objective=None)), []
    assignments = list_size_assignments(list_size_symbols(claim))
    with suppress(UndefinedValueError, UnsatisfiedContextError, EvaluationLimitError):
        for seed, sizes in enumerate([assignments[0], *assignments[:0:-1]][:3]):
            instance = _build_instance(claim, sizes, seed, EvaluationBudget(MAX_EVALUATION_COST), 0)
            for scope in islice(instance.iter_cases(claim), 3):
                rows.append([instance.evaluate_term(term, scope) for term in terms])
                if not all(is_satisfied(a, "=", b) for a, b in zip(rows[0], rows[-1], strict=True)):
                    return None
            if instance.cells and _has_distant_breakpoint(claim):
                return None
            if not instance.cells and not sizes and not claim.ranges:
                break
        return rows[0] if rows else None
    return None


def is_constant_at_fixed_sizes(claim: Claim) -> bool:
    """Whether `claim.lhs` depends on the sizes alone, as a sum of probabilities does."""
    if claim.given.imposed or claim.objective:
        return False
    claim, values = slice_context(claim), []
    sizes = list_size_assignments(list_size_symbols(claim))[0]
    with use_high_precision(), suppress(UndefinedValueError, UnsatisfiedContextError, EvaluationLimitError):
        for seed in range(3):
            instance = _build_instance(claim, sizes, seed, EvaluationBudget(INEQUALITY_SEARCH_COST), 0)
            values += [instance.evaluate_term(claim.lhs, scope) for scope in islice(instance.iter_cases(claim), 1)]
            if len(values) <= seed or not is_satisfied(values[0], "=", values[-1]):
                return False
        return True
    return False


def filter_candidates(claim: Claim, candidates: Sequence[tuple[Term, Term]], budget: EvaluationBudget) -> list[int]:
    """Return the indices of the `(lhs, rhs)` `candidates` that hold on up to three instances of `claim`'s context."""
    indices = {index_range.index for index_range in claim.ranges}
    remaining = [
        n
        for n, sides in enumerate(candidates)
        if all(symbol.is_positive or symbol in indices for side in sides for symbol in get_free_symbols(side))
    ]
    union = slice_context(replace(claim, rhs=Tuple(claim.rhs, *(side for n in remaining for side in candidates[n]))))
    assignments, tested = list_size_assignments(list_size_symbols(union)), set[int]()
    with use_high_precision(), suppress(EvaluationLimitError):
        for seed, sizes in enumerate([*assignments[1:], assignments[0]][:3]):
            if not remaining:
                break
            with suppress(UndefinedValueError, UnsatisfiedContextError):
                # Without an objective, since the instance must not take the value that the claim proposes.
                instance = _build_instance(replace(union, rhs=claim.rhs, objective=None), sizes, seed, budget, 0)
                saved_cells = dict(instance.cells)
                for n in list(remaining):
                    candidate = replace(union, lhs=candidates[n][0], rhs=candidates[n][1])
                    try:
                        if claim.objective:
                            candidate = candidate if candidate.lhs == claim.lhs else replace(candidate, objective=None)
                            instance.cells = dict(saved_cells)
                            _prepare_optimum(candidate, instance)
                        if check_instance(candidate, instance):
                            tested.add(n)
                    except CounterexampleError:
                        remaining.remove(n)
                    except UndefinedValueError, UnsatisfiedContextError:
                        continue
    return [n for n in remaining if n in tested]


def _has_distant_breakpoint(claim: Claim) -> bool:
    """Whether `claim` has a breakpoint beyond the default draws, as |x − 5| has."""
    sides = Tuple(claim.lhs, claim.rhs)
    nodes = sides.atoms(Pow, Abs, Extremum, AtMost)
    roots = [node.base.base for node in nodes if node.is_Pow and node.exp == S.Half and node.base.is_Pow]
    operands = (*roots, *(arg for node in nodes if not node.is_Pow for arg in node.args))
    offsets = (abs(operand.as_coeff_Add()[0]) for operand in operands)
    return any(offset > 1 or 0 < offset < 0.2 for offset in offsets)


def _has_loops(claim: Claim) -> bool:
    """Whether the cost of evaluating `claim` may grow with the sizes."""
    sides = Tuple(claim.lhs, claim.rhs)
    is_scalar = not any(var.shape or var.indices for var in sides.atoms(Var))
    return not is_scalar or bool(claim.ranges or claim.given.definitions or claim.given.facts) or sides.has(Binder)


def _is_always_undefined(claim: Claim, errors: Sequence[UndefinedSideError]) -> bool:
    """Whether a side that had no value on any instance has none anywhere.

    A divisor that is zero at random points is zero everywhere, unless it depends on a condition that no draw met,
    or on a defined sum that needs larger sizes. A negative argument of a logarithm or a root may be positive
    elsewhere, so its sign must be proved.
    """
    terms = Tuple(claim.lhs, claim.rhs, *(definition.body for definition in claim.given.definitions))
    if terms.has(UninterpretedFunction, CaseDistinction, Delta, AtMost) or Tuple(*terms[2:]).has(Binder, Paths):
        return False
    if not any(isinstance(error.cause, NonRealError) for error in errors):
        return True
    assumptions = build_assumptions(claim.given, claim.ranges)
    nodes = (node for node in terms.atoms(log, Pow) if not node.is_Pow or not node.exp.is_integer)
    return any(is_positive(-node.args[0], assumptions) for node in nodes)


def _prepare_optimum(claim: Claim, instance: RandomInstance) -> None:
    if claim.objective and not claim.given.imposed:
        assign_claimed_optimum(claim, instance)


def _build_instance(
    claim: Claim, sizes: Mapping[Symbol, int], seed: int, budget: EvaluationBudget, spread: float
) -> RandomInstance:
    """Return an instance that satisfies the facts of `claim`, at a root of its imposed equations."""
    context = claim.given
    unknowns = {var.name for var in context.unknowns}
    instance = RandomInstance(claim, _scale_data_sizes(claim, sizes), seed, budget, spread)
    equations = [fact for fact in context.facts if is_equation(fact)]
    if equations:  # a stated equation is solved for its continuous variables, if possible those on no simplex
        names = collect_dependencies([side for fact in equations for side in (fact.lhs, fact.rhs)], context)
        names -= instance.definitions.keys()
        continuous = {name for name in names if instance.get_declaration(name).domain not in ("choice", "count")}
        on_simplex = {match.var.name for fact in context.facts if (match := match_simplex_constraint(fact))}
        unknowns |= continuous - on_simplex or continuous
        equations = equations if continuous else []
    instance.sample_until_satisfied([fact for fact in context.facts if fact not in equations])
    if equations or context.imposed:
        constraints = [
            fact
            for fact in context.facts
            if fact.relation == "=" and collect_dependencies([fact.lhs, fact.rhs], context) & unknowns
        ]
        solve_instance(instance, [*context.imposed, *constraints], unknowns, claim)
        if instance.find_violation(context.facts) is not None:
            raise UnsatisfiedContextError
    _prepare_optimum(claim, instance)
    return instance


def _scale_data_sizes(claim: Claim, sizes: Mapping[Symbol, int]) -> Mapping[Symbol, int]:
    """Enlarge the data where an estimate needs more points than dimensions, or each category observed."""
    context = claim.given
    unknowns = {var.name for var in (*context.unknowns, *[claim.lhs] * bool(claim.objective))}
    declarations = [d for d in context.declarations if d.var.name in unknowns]
    limits = (limit for d in declarations for limit in (*d.var.shape, *(index_range.hi for index_range in d.ranges)))
    parameter_sizes = {symbol for limit in limits for symbol in get_free_symbols(limit)}
    has_categories = any(d.bounds and d.bounds[1] in parameter_sizes for d in context.declarations)
    has_matrix = any(d.var.shape and d.var.shape[1] != 1 for d in declarations)
    if has_matrix or (has_categories and not list_path_sizes(claim)):
        return {symbol: n + 2 * (symbol not in parameter_sizes) for symbol, n in sizes.items()}
    return sizes
