"""Generate the Python source of a plan from a `DerivedAlgorithm`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product, zip_longest
from typing import Any

from sympy import Add, Mul, S, Tuple, exp

from latentia.algebra import substitution
from latentia.algebra.assumptions import Assumptions, VariableInfo
from latentia.algebra.differentiation import compute_gradient
from latentia.algebra.equations import compute_hessian_block, simplify_term
from latentia.algebra.substitution import collect_variable_names, substitute_symbols
from latentia.algebra.terms import AtMost, Delta, Identity, IndexRange, Sum, Term, Var, get_shape, make_index
from latentia.compiler.codegen import ModuleBuilder
from latentia.derivations.conjugacy import build_log_prior
from latentia.derivations.em import DerivedAlgorithm, create_builder
from latentia.derivations.likelihood import get_row_states, substitute_states
from latentia.derivations.maximisation import Update
from latentia.derivations.program import Program, Quantity, UnliftableError, reduce_over, widen_range
from latentia.derivations.statistics import SiteTerm
from latentia.distributions import FAMILIES
from latentia.inference.plans.plan import Plan, PosteriorPlan, RowUpdate, SitePlan, StatisticPlan, UpdatePlan, ValuePlan
from latentia.verifier.proof_search import build_assumptions


def generate_plan_source(algorithm: DerivedAlgorithm) -> str:
    program = algorithm.program
    if not program.lags <= {program.shift_back(latent.var) for latent in program.latents}:
        raise UnliftableError(f"site {program.latents[0].name!r}: the latents do not form a first-order chain")
    module = ModuleBuilder(
        _build_plan_assumptions(algorithm), frozenset(q.var.name for q in program.data if q.numbered)
    )
    rows, state_ranges = program.rows, [s for _, s in get_row_states(program)]
    axes = [widen_range(s, program) for s in state_ranges]
    is_alignment = any(
        _has_state_dependent_data(site_term) or _classify_site(site_term, program, False) == "pair"
        for site_term in algorithm.site_terms
    )
    state_mask = Mul(*(AtMost(s.index, s.hi) for s, axis in zip(state_ranges, axes, strict=True) if s != axis))
    # `f` returns a `FunctionName` where the plan's types have a callable.
    f: Any = module.add_function
    plan = Plan(
        structure="alignment" if is_alignment else "chain" if program.lags else "points",
        is_chain=bool(program.lags),
        levels=tuple(f(s.hi - s.lo + 1, (), rows[:n]) for n, s in enumerate(rows)),
        latents=tuple(latent.name for latent in program.latents),
        state_counts=f([_get_length(s) for s in axes]),
        state_mask=None if state_mask == 1 else f(state_mask, axes, rows),
        weight=None if program.weight == 1 else f(program.weight, (), rows[: -1 if program.lags else None]),
        data=tuple(_build_value_plan(q, f) for q in program.data),
        parameters=tuple(_build_value_plan(q, f) for q in algorithm.parameters),
        sites=tuple(
            _build_site_plan(site_term, _classify_site(site_term, program, is_alignment), program, axes, module)
            for site_term in algorithm.site_terms
        ),
        objective=f(algorithm.objective),
        updates=tuple(
            _build_update_plan(u, algorithm, module) for u in algorithm.updates if u.parameter in algorithm.parameters
        ),
        penalty=None if algorithm.penalty is None else f(algorithm.penalty),
        posteriors=tuple(
            PosteriorPlan(
                _build_value_plan(p.parameter, f),
                p.family,
                f(p.arguments, p.parameter.ranges),
                mean and f(mean, p.parameter.ranges),
            )
            for p, mean in zip_longest(algorithm.posteriors, algorithm.posterior_means)
        ),
        log_prior=f(build_log_prior(create_builder(program), program)),
    )
    return module.render_source(plan)


def generate_row_update_source(algorithm: DerivedAlgorithm, name: str) -> str:
    """Return the source of the `RowUpdate` for the table `name`, whose entries may be stored in any order."""
    update = next(u for u in algorithm.updates if u.parameter.name.startswith(name))
    site_term = next(
        s for s in algorithm.site_terms if update.parameter.var.name in collect_variable_names(s.decomposition.kernel)
    )
    entry = exp(substitution.replace_variables(site_term.decomposition.kernel, {update.parameter.var: update.formula}))
    (total,) = entry.atoms(Sum)
    priors = {q.var: Var("prior") for q in algorithm.program.data}
    module = ModuleBuilder(
        Assumptions({n: VariableInfo(Var(n), (), "real") for n in ("count", "prior", "total")}), frozenset()
    )
    summand, entry = (
        substitution.replace_variables(term, {site_term.statistics[0].var: Var("count"), **priors})
        for term in (total.body, entry.xreplace({total: Var("total")}))
    )
    f: Any = module.add_function
    return module.render_source(RowUpdate(f(summand), f(entry)))


def _build_plan_assumptions(algorithm: DerivedAlgorithm) -> Assumptions:
    assumptions = build_assumptions(algorithm.program.context)
    variables = dict(assumptions.variables) | {
        q.var.name: VariableInfo(q.var, q.ranges, q.declaration.domain) for q in algorithm.parameters
    }
    for site_term in algorithm.site_terms:
        variables |= {s.var.name: VariableInfo(s.var, s.cells, "real") for s in site_term.statistics}
    return replace(assumptions, variables=variables)


def _get_length(s: IndexRange) -> Term:
    return s.hi - s.lo + 1


def _has_state_dependent_data(site_term: SiteTerm) -> bool:
    data = Tuple(
        *site_term.decomposition.features.values(),
        *site_term.decomposition.codes.values(),
        substitute_states(site_term.site.mask, site_term.states),
    )
    return any(s.index in data.free_symbols for _, s in site_term.states)


def _build_value_plan(quantity: Quantity, f: Any) -> ValuePlan:
    var, domain = quantity.var, quantity.declaration.domain
    shape = [*map(_get_length, quantity.ranges), *var.shape[: 1 if var.shape[1:] == (1,) else 2]]
    constraint: Any = (
        "simplex" if quantity.simplex else domain if domain in ("positive", "unit", "definite") else "real"
    )
    return ValuePlan(quantity.name, var.name, f(shape), constraint, quantity.link, len(shape) - len(quantity.ranges))


def _classify_site(site_term: SiteTerm, program: Program, is_alignment: bool) -> str:
    """Return the `SitePlan.role`. A fast engine handles "start" and "transition" as tables over the first latent."""
    site, decomposition, z, time = site_term.site, site_term.decomposition, program.latents[0].var, program.rows[-1]
    is_data_free = (
        not (is_alignment or decomposition.features or decomposition.codes)
        and decomposition.base == 0
        and len(site.ranges) == len(program.rows)
    )
    is_table = is_data_free and all(cell.name == z.name for cell, _ in site_term.states)
    present = _build_presence_mask(site_term, program)
    if any(cell in program.lags for cell, _ in site_term.states):
        return "transition" if is_table and present == AtMost(time.lo + 1, time.index) else "pair"
    return (
        "start" if program.lags and is_table and site_term.states and present == AtMost(time.index, time.lo) else "row"
    )


def _build_presence_mask(site_term: SiteTerm, program: Program) -> Term:
    """Return the indicator of the rows and columns that a site covers. An outer site is assigned to the first row."""
    site_ranges = {s.index: s for s in site_term.site.ranges}
    full_ranges = [*program.rows, *(widen_range(s, program) for s in program.get_column_ranges(site_term.site))]
    limits = [(site_ranges.get(s.index, s._replace(hi=s.lo)), s) for s in full_ranges]
    lower_masks = (AtMost(s.lo, s.index) for s, full in limits if s.lo != full.lo)
    upper_masks = (AtMost(s.index, s.hi) for s, full in limits if s.hi != full.hi)
    return Mul(*lower_masks, *upper_masks, substitute_states(site_term.site.mask, site_term.states))


def _build_site_plan(
    site_term: SiteTerm, role: Any, program: Program, state_ranges: Sequence[IndexRange], module: ModuleBuilder
) -> SitePlan:
    site, decomposition, rows = site_term.site, site_term.decomposition, program.rows
    f: Any = module.add_function
    present = _build_presence_mask(site_term, program)
    columns = [widen_range(s, program) for s in program.get_column_ranges(site)]
    previous_ranges = [
        widen_range(
            dict(site_term.states).get(program.shift_back(z.var), s._replace(index=make_index(f"_{s.index}"))), program
        )
        for z, s in zip(program.latents, state_ranges, strict=True)
    ]
    by_role = {
        "row": state_ranges,
        "pair": [*previous_ranges, *state_ranges],
        "start": state_ranges[:1],
        "transition": [previous_ranges[0], state_ranges[0]],
    }
    row_axes = [*by_role[role], *columns]
    cells = [*row_axes, *decomposition.codes]
    degree: Any = 2 if decomposition.is_quadratic else int(bool(decomposition.features))
    subject_names = collect_variable_names(site.subject)
    is_observed = subject_names and subject_names <= {q.var.name for q in program.data}
    kept_axes = {s.index: n for n, s in enumerate(cells) if s.index in {cell.index for cell in site_term.cells}}
    return SitePlan(
        name=site.name,
        role=role,
        degree=degree,
        columns=f([_get_length(s) for s in columns]),
        codes=f([value - s.lo for s, value in decomposition.codes.items()], row_axes, rows),
        symbols=f([_get_length(s) for s in decomposition.codes]),
        features=f(list(decomposition.features.values()), row_axes, rows),
        vectors=tuple(bool(u.shape) for u in decomposition.features),
        widths=f([u.shape[0] if u.shape else S.One for u in decomposition.features]),
        present=None if present == 1 or role in ("start", "transition") else f(present, row_axes, rows),
        subject=f(site.subject, row_axes, rows) if is_observed else None,
        support=family.support if (family := FAMILIES.get(site.family)) and not family.is_componentwise else "count",
        base=None if decomposition.base == 0 else f(decomposition.base, row_axes, rows),
        kernel=None if decomposition.kernel == 0 else _emit_kernel(site_term, cells, module),
        kept_axes=tuple(kept_axes.values()),
        statistics=tuple(
            StatisticPlan(s.var.name, s.feature_indices, tuple(list(kept_axes).index(cell.index) for cell in s.cells))
            for s in site_term.statistics
        ),
        integrable=decomposition.is_quadratic and list(decomposition.features.values()) == [site.subject],
    )


def _emit_kernel(site_term: SiteTerm, cells: Sequence[IndexRange], module: ModuleBuilder) -> Any:
    """Emit the kernel and its derivatives by the features: at each cell's centre if it is quadratic, else at zero."""
    kernel, placeholders = site_term.decomposition.kernel, list(site_term.decomposition.features)
    assumptions = module.assumptions.enter_ranges(*cells)
    gradients = [simplify_term(compute_gradient(kernel, u, assumptions), assumptions) for u in placeholders]
    if not site_term.decomposition.is_quadratic:
        return module.add_function([kernel.xreplace(dict.fromkeys(placeholders, S.Zero)), *gradients], cells)
    blocks = [
        _expand_scalar_block(compute_hessian_block(kernel, a, b, assumptions), a, b)
        for a, b in product(placeholders, repeat=2)
    ]
    centres = {u: Var(f"u{n}", (s.index for s in cells), u.shape) for n, u in enumerate(placeholders)}
    assumptions = replace(
        module.assumptions,
        variables={
            **module.assumptions.variables,
            **{c.name: VariableInfo(c, tuple(cells), "real") for c in centres.values()},
        },
    )
    return replace(module, assumptions=assumptions).add_function(
        [term.xreplace(centres) for term in (kernel, *gradients, *blocks)], cells
    )


def _expand_scalar_block(term: Term, a: Var, b: Var) -> Term:
    return term * Identity(a.shape[0]) if a.shape and b.shape and not get_shape(term) else term


def _build_update_plan(update: Update, algorithm: DerivedAlgorithm, module: ModuleBuilder) -> UpdatePlan:
    parameter = update.parameter

    def emit_formula(term: Term | None) -> Any:
        return None if term is None else module.add_function(term, parameter.ranges)

    later_names = {u.parameter.var.name for u in algorithm.updates[algorithm.updates.index(update) :]}
    return UpdatePlan(
        name=parameter.name,
        gradient=emit_formula(update.gradient),
        expected_count=emit_formula(_derive_expected_count(parameter, algorithm, module.assumptions)),
        formula=emit_formula(update.formula),
        joint=emit_formula(update.joint),
        eliminated=update.eliminated,
        is_variational=any(parameter in posterior.hyperparameters for posterior in algorithm.posteriors),
        reads_later_update=update.solution is not None and bool(collect_variable_names(update.solution) & later_names),
    )


def _derive_expected_count(parameter: Quantity, algorithm: DerivedAlgorithm, assumptions: Assumptions) -> Term | None:
    """Return the expected number of rows whose density depends on each entry of `parameter`; None if not needed."""
    if parameter.simplex or algorithm.method != "em":  # an empty row is 0/0, and a prior determines an entry
        return None
    scope, counts = assumptions.enter_ranges(*parameter.ranges), []
    for site_term in algorithm.site_terms:
        for member in (var for var in site_term.decomposition.kernel.atoms(Var) if var.name == parameter.var.name):
            if {index for index in member.indices if index.is_Symbol} - {s.index for s in site_term.cells}:
                return None  # the density sums over the parameter's entries, so each row holds all of them
            targets = [scope.make_unique_index() for _ in parameter.ranges]
            indicator = Mul(*(Delta(i, j) for i, j in zip(member.indices, targets, strict=True)))
            count = reduce_over(Sum, site_term.statistics[0].var * indicator, site_term.cells)
            counts.append(substitute_symbols(count, dict(zip(targets, parameter.var.indices, strict=True))))
    return simplify_term(Add(*counts), scope)
