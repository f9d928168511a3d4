"""Bind a `Plan` to data, which gives the `Problem` that the engines run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.inference.plans.m_step import MStep
from latentia.inference.plans.operations import BLOCK_SIZE, PackedArray, RowIndex, RowSlice
from latentia.inference.plans.plan import Formula, Plan, SitePlan
from latentia.inference.problem import Expansion, Factor, MarkovChain, Parameter, Params, Problem
from latentia.limits import MAX_STATE_COUNT, MAX_TABLE_SIZE, check_limit
from latentia.runtime.array_types import Array

type Values = Mapping[str, Any]  # sizes and arrays, by their names in the formulas

# The constraint on a program's parameter, by the link from it to the parameter in the formulas.
LINK_DOMAINS = {
    "exp": "real",
    "sigmoid": "real",
    "softplus": "real",
    "softmax": "real",
    "normalise": "positive",
    "gram": "cholesky",
}
SUPPORTS: dict[str, tuple[Callable[[Array], Any], str]] = {
    "real": (np.isfinite, "a finite number"),
    "positive": (lambda x: (x >= 0) & (x < np.inf), "a positive number"),
    "unit": (lambda x: (x > 0) & (x < 1), "between 0 and 1"),
    "binary": (lambda x: (x == 0) | (x == 1), "0 or 1"),
    "count": (lambda x: (x >= 0) & (x < np.inf) & (x == np.rint(x)), "a non-negative integer"),
}


def build_row_index(plan: Plan, values: Values) -> RowIndex:
    rows = RowIndex()
    for level in plan.levels:
        rows = RowIndex(rows, np.broadcast_to(level(values, rows), rows.size).astype(np.intp))
    return rows


def build_problem(
    plan: Plan, values: Values, rows: RowIndex, initial: Params | None, by_site: Callable[..., Any]
) -> Problem:
    """Validate the data in `values` against `plan`, and precompute all that does not depend on the parameters."""
    state_counts = plan.state_counts(values)
    check_limit("the joint state count", prod(state_counts), MAX_STATE_COUNT)
    scope = partial(plan.build_scope, values)
    factors, names = [], list[str]()
    bases = defaultdict[str, list[Array]](list)
    with np.errstate(all="ignore"):
        for site in plan.sites:
            name: str = site.role
            if site.role in ("row", "pair"):
                repeats = sum(n.rstrip("'") == site.name for n in names) + (site.name in ("start", "transition"))
                name, states = site.name + "'" * repeats, site.get_state_shape(state_counts)
                factor, base = _bind_site(site, name, values, rows, states, plan.structure == "alignment", scope)
                factors += [factor] if factor else []
                bases[site.role] += [] if base is None else [base]
            names.append(name)
        if plan.state_mask:
            bases["row"].append(_flatten_states(np.log(plan.state_mask(values, rows)), rows.size, state_counts))
    totals = {role: sum(parts[1:], parts[0]) for role, parts in bases.items() if parts}

    def bind_log_table(role: str, rank: int) -> Callable[[Params], Array]:
        sites = [site for site in plan.sites if site.role == role]
        return partial(_compute_log_table, sites, scope, state_counts[:1] * rank)

    chain = (
        MarkovChain(rows.counts, bind_log_table("start", 1), bind_log_table("transition", 2), totals.get("pair"))
        if plan.is_chain
        else None
    )
    units = rows.outer if chain else rows
    assert units is not None
    constraints: Any = {p.name: LINK_DOMAINS.get(p.link, p.constraint) for p in plan.parameters}
    return Problem(
        structure=plan.structure,
        row_count=rows.size,
        latents=dict(zip(plan.latents, state_counts, strict=True)),
        factors=tuple(factors),
        chain=chain,
        base=totals.get("row"),
        parameters={p.name: Parameter(p.shape(values), constraints[p.name]) for p in plan.parameters},
        initial=initial,
        m_step=MStep(plan, values, tuple(names)),
        by_site=by_site,
        penalty=plan.penalty and partial(_compute_penalty, plan, values),
        weights=plan.weight and np.broadcast_to(plan.weight(values, units), units.size).astype(float),
    )


def _compute_penalty(plan: Plan, values: Values, params: Params) -> float:
    assert plan.penalty is not None
    with np.errstate(all="ignore"):
        return float(plan.penalty(plan.build_scope(values, params)))


def _compute_log_table(
    sites: Sequence[SitePlan], scope: Callable[[Params], Values], shape: tuple[int, ...], params: Params
) -> Array:
    with np.errstate(all="ignore"):
        return sum((site.kernel(scope(params))[0] for site in sites if site.kernel), np.zeros(shape))


def _flatten_states(array: Any, row_count: int, states: tuple[int, ...]) -> Array:
    """Reshape `array` from (N, *states) to (N, K), or to (N, 1) if it does not depend on the state."""
    shape = states if prod(np.shape(array)[1:]) > 1 else (1,) * len(states)
    return np.broadcast_to(array, (row_count, *shape)).reshape(row_count, -1)


class _BoundSite(NamedTuple):
    factor: Factor | None  # None if the site has no kernel
    base: Array | None  # (N, K) or (N, 1): the part of the log-density that has no parameter


def _bind_site(
    site: SitePlan,
    name: str,
    values: Values,
    rows: RowIndex,
    states: tuple[int, ...],
    is_alignment: bool,
    scope: Callable[[Params], Values],
) -> _BoundSite:
    """Validate the data of `site`, and evaluate all that does not depend on the parameters."""
    columns, symbols = site.columns(values), site.symbols(values)
    # Only in an alignment do the data that a site reads depend on the state.
    full_shape = (rows.size, *(states if is_alignment else (1,) * len(states)), *columns)
    flat_shape = (rows.size, *((prod(states),) if is_alignment else ()), prod(columns))

    is_absent = np.asarray(site.present(values, rows) == 0 if site.present else False)
    if site.subject:
        subject = np.atleast_1d(_evaluate_without_widening(site.subject, values, rows))
        is_absent = _validate_observations(site, subject, is_absent, len(full_shape))
    base = _compute_base(site, values, rows, states, is_absent) if site.base else None
    if site.kernel is None:
        return _BoundSite(None, base)

    features = _build_features(site, values, rows, full_shape, is_absent)
    if features is not None:
        features = features.reshape(*flat_shape, -1)
    codes = _combine_codes(site, values, rows, is_absent)
    if is_absent.any() and (codes is not None or features is None):
        codes = np.where(is_absent, -1, 0 if codes is None else codes)
    if codes is not None:
        codes = np.broadcast_to(np.asarray(codes).astype(np.intp, copy=False), full_shape).reshape(flat_shape)

    if is_alignment and not any(axis < len(states) for axis in site.kept_axes):
        states = (1,) * len(states)
    cells, feature_count = (prod(states), prod(columns), prod(symbols)), sum(site.widths(values))
    statistics_size = prod(cells) * feature_count**site.degree
    check_limit(f"the size of the sufficient statistics of site {site.name!r}", statistics_size, MAX_TABLE_SIZE)
    axes = (*states, *columns, *symbols)
    expand = partial(_expand_kernel, site, scope, axes, cells, site.get_feature_slices(values), feature_count)
    return _BoundSite(Factor(name, cells, site.degree, features, codes, expand, site.role == "pair"), base)


def _build_features(site: SitePlan, values: Values, rows: RowIndex, shape: tuple[int, ...], is_absent: Any) -> Any:
    """Return the features with shape (*shape, F) and NaN where `is_absent`; None if there are none."""
    parts = [np.asarray(part) for part in _evaluate_without_widening(site.features, values, rows)]
    if not parts:
        return None
    parts = [part.astype(float) if part.dtype == bool else part for part in parts]
    blocks = [part[..., 0] if vector else part[..., None] for part, vector in zip(parts, site.vectors, strict=True)]
    blocks = [np.broadcast_to(block, (*shape, block.shape[-1])) for block in blocks]
    features = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, -1, dtype=float)
    if not site.integrable and not np.isfinite(features.sum()):
        is_invalid = ~np.isfinite(features).all(-1) & ~is_absent
        if is_invalid.any():
            raise _build_row_error(site, is_invalid, "a missing or infinite covariate")
    if not is_absent.any() or (site.integrable and not site.present):  # the absent entries are NaN already
        return features
    return np.where(is_absent[..., None], np.float64(np.nan), features)


def _combine_codes(site: SitePlan, values: Values, rows: RowIndex, is_absent: Any) -> Any:
    """Return the codes of `site` as one row-major index for each entry; None if it has no codes."""
    codes: Any = None
    for code, count in zip(site.codes(values, rows), site.symbols(values), strict=True):
        if not 0 <= np.min(code) <= np.max(code) < count:
            is_invalid = ~((code >= 0) & (code < count)) & ~is_absent
            if is_invalid.any():
                symbol = np.broadcast_to(code, is_invalid.shape)[is_invalid][0]
                description = f"the symbol {symbol:g}, but the symbols run from 0 to {count - 1}"
                raise _build_row_error(site, is_invalid, description)
        codes = code if codes is None else codes * count + code
    return codes


def _evaluate_without_widening(formula: Formula, values: Values, rows: RowIndex) -> Any:
    """Evaluate `formula` on all `rows`. Data keep a narrow dtype if a trial on one row returns only views of them."""
    narrow = {
        name: x for name, x in values.items() if isinstance(x, PackedArray) and x.dtype and x.rows.dtype != x.dtype
    }
    if narrow:
        trial = {name: PackedArray(x.rows[:1].astype(x.dtype)) for name, x in narrow.items()}
        trial_result = formula({**values, **trial}, RowSlice(rows, slice(0, 1)))
        results = trial_result if isinstance(trial_result, tuple) else (trial_result,)
        if all(any(np.may_share_memory(result, x.rows) for x in trial.values()) for result in results):
            values = {**values, **{name: PackedArray(x.rows) for name, x in narrow.items()}}
    return formula(values, rows)


def _compute_base(site: SitePlan, values: Values, rows: RowIndex, states: tuple[int, ...], is_absent: Any) -> Array:
    """Return the parameter-free part of the log-density of `site`, with shape (N, K) or (N, 1)."""
    assert site.base is not None
    columns, base = site.columns(values), None
    for part in rows.split_blocks(prod(columns)):
        terms = np.where(
            is_absent[part.rows] if is_absent.shape[:1] == (rows.size,) else is_absent, 0.0, site.base(values, part)
        )
        terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, (1,) * (len(states) + 1) + columns))
        block = _flatten_states(terms.sum(tuple(range(len(states) + 1, terms.ndim))), part.size, states)
        base = np.empty((rows.size, block.shape[1])) if base is None else base
        base[part.rows] = block
    assert base is not None
    row_maxima = base.max(1)  # a row need only be possible in one state
    if (is_invalid := ~np.isfinite(row_maxima) if site.subject else np.isnan(row_maxima)).any():
        raise _build_row_error(site, is_invalid, "a value that its distribution cannot produce")
    return base


def _validate_observations(site: SitePlan, subject: Any, is_absent: Any, rank: int) -> Any:
    """Return `is_absent` plus the missing entries of `subject`. Raise `InputError` for a value outside the support."""
    event_axes = tuple(range(rank, subject.ndim))
    is_in_support, description = SUPPORTS[site.support]
    if (site.support == "real" and np.isfinite(subject.sum())) or (
        site.support == "count" and subject.dtype.kind in "iu" and subject.min() >= 0
    ):
        return is_absent
    is_missing = np.isnan(subject)
    is_absent = is_absent | is_missing.all(event_axes)
    is_invalid = np.concatenate(
        [~is_in_support(block) for block in np.array_split(subject, 1 + subject.size // BLOCK_SIZE)]
    )
    is_invalid[is_missing] = not site.integrable
    is_invalid = is_invalid > is_absent[(..., *(None,) * len(event_axes))]
    if is_invalid.any():
        value = np.broadcast_to(subject, is_invalid.shape)[is_invalid][0]
        raise _build_row_error(site, is_invalid, f"{value:g}, which is not {description}")
    return is_absent


def _build_row_error(site: SitePlan, is_invalid: Any, description: str) -> InputError:
    return InputError(f"site {site.name!r}: row {np.argwhere(is_invalid)[0, 0] + 1} has {description}")


def _expand_kernel(
    site: SitePlan,
    scope: Callable[[Params], Values],
    axes: tuple[int, ...],
    cells: tuple[int, int, int],
    feature_slices: Sequence[slice | int],
    feature_count: int,
    params: Params,
    centre: Array,
) -> Expansion:
    """Return the kernel's Taylor expansion in the features at `params`, about `centre` of shape (*cells, F)."""
    assert site.kernel is not None
    values = scope(params)
    if site.degree == 2:
        centres = np.empty((*axes, feature_count))
        centres.reshape(*cells, feature_count)[...] = centre
        values = {**values, **{f"u{n}": centres[..., index] for n, index in enumerate(feature_slices)}}
    with np.errstate(all="ignore"):
        kernel_value, *derivatives = site.kernel(values)
    value, gradient = np.empty(axes), np.empty((*axes, feature_count))
    value[...] = kernel_value
    for index, gradient_block in zip(feature_slices, derivatives, strict=False):
        gradient[..., index] = _flatten_vector(gradient_block, index)
    if site.degree < 2:
        return Expansion(value.reshape(cells), gradient.reshape(*cells, feature_count), None)
    hessian = np.empty((*axes, feature_count, feature_count))
    for (a, b), block in zip(product(feature_slices, repeat=2), derivatives[len(feature_slices) :], strict=True):
        hessian[..., a, b] = _flatten_vector(block, a, b)
    return Expansion(
        value.reshape(cells),
        gradient.reshape(*cells, feature_count),
        hessian.reshape(*cells, feature_count, feature_count),
    )


def _flatten_vector(value: Any, *indices: slice | int) -> Any:
    """Drop the unit axis of a row or column vector `value`, which is to be stored at `indices`."""
    is_vector = sum(isinstance(index, slice) for index in indices) == 1 and np.ndim(value)
    return value.reshape(*value.shape[:-2], -1) if is_vector else value
