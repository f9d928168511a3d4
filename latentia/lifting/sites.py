"""Turn a group of executed sites into symbolic factors over index ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sympy import Mul, Pow, S

from latentia.algebra.assumptions import Assumptions
from latentia.algebra.equations import simplify_term
from latentia.algebra.terms import AtMost, Delta, IndexRange, Term, Var
from latentia.derivations.program import Site, UnliftableError
from latentia.distributions import Density
from latentia.lifting.distributions import build_density_factors, get_event_rank, unify_event_axes
from latentia.lifting.interpreter import ArgumentInterpreter, VariableTable, get_loop_position
from latentia.lifting.loop_rolling import MAX_PEELED_STEP_COUNT, SiteGroup
from latentia.lifting.tensors import SymbolicTensor, TensorAxis, broadcast_tensors, permute_axes


@dataclass(frozen=True)
class AlignedGroup:
    """A group's arguments, broadcast to common axes. Read entries only after all axes are unified and named."""

    group: SiteGroup
    axes: tuple[TensorAxis | None, ...]
    tensors: Mapping[str, SymbolicTensor]


class ScaledSite(NamedTuple):
    site: Site
    scale: Term  # from `poutine.scale`
    is_prior: bool


def align_group(group: SiteGroup, variables: VariableTable) -> AlignedGroup:
    """Interpret the arguments of `group`, and broadcast them to the site's axes, which unifies those."""
    record = group.records[0]
    site_axes, tensors = variables.build_site_axes(record.shape, record.plates, record.event_dim_count), {}
    for key in (key for key in record.arguments if (record.family, key) != ("Unit", "value")):
        interpreter = ArgumentInterpreter(variables, group, is_padding_mask=key == "mask" and record.kind == "latent")
        tensor = interpreter([member.arguments[key] for member in group.records])
        if key == "scale factor":  # a scale has batch dimensions only
            tensor = permute_axes(tensor, [*range(len(tensor.axes)), *[None] * record.event_dim_count])
        template = SymbolicTensor((*site_axes, *(None,) * get_event_rank(record.family, key)), lambda *_: S.Zero)
        tensors[key] = broadcast_tensors(tensor, template)[0]
        if len(tensors[key].axes) > len(template.axes):
            raise UnliftableError(f"its {key} has {len(tensors[key].axes)} dimensions; expected {len(template.axes)}")
        for axis, outer in zip(tensors[key].axes, site_axes, strict=False):
            if axis and not outer:
                axis.require_fixed_length()
    unify_event_axes(record.family, tensors)
    for loop in group.loops:
        if loop.lengths:
            variables.build_data_tensor(loop.lengths)
    return AlignedGroup(group, site_axes, tensors)


def build_loop_ranges(group: SiteGroup, variables: VariableTable) -> list[IndexRange]:
    ranges = []
    for loop, bounds in zip(group.loops, group.bounds, strict=True):
        i, first, last = loop.axis.build_range(loop.axis.root.index_symbol)
        if loop.lengths is not None:
            last = variables.build_data_tensor(loop.lengths).get_entry(get_loop_position(group.loops[0]))
        ranges.append(IndexRange(i, *(last - offset if from_end else first + offset for offset, from_end in bounds)))
    return ranges


def build_sites(aligned_group: AlignedGroup, variables: VariableTable) -> list[ScaledSite]:
    """Return the factors of `aligned_group`. Their ranges are its plates, then its loops, then its other dimensions."""
    group, record = aligned_group.group, aligned_group.group.records[0]
    loop_ranges = build_loop_ranges(group, variables)
    ranges: dict[int, IndexRange] = {}
    event_indices = [
        a.root.index_symbol
        for tensor in aligned_group.tensors.values()
        for a in tensor.axes[len(aligned_group.axes) :]
        if a
    ]
    for d in record.row_dims:
        axis = aligned_group.axes[d]
        assert axis is not None
        ranges[d] = axis.build_range(
            axis.choose_index([*event_indices, *(s.index for s in (*loop_ranges, *ranges.values()))])
        )
    positions = [ranges[d].index - ranges[d].lo if d in ranges else S.Zero for d in range(len(aligned_group.axes))]
    tensors = dict(aligned_group.tensors)
    mask, scale = (
        tensors.pop(key).get_entry(*positions) if key in tensors else S.One for key in ("mask", "scale factor")
    )
    plate_count = len(record.plates)
    outer = (*list(ranges.values())[:plate_count], *loop_ranges, *list(ranges.values())[plate_count:])
    scaled_sites = []
    for factor in build_density_factors(record.family, tensors, positions):
        if any(s.index == other.index for s in factor.ranges for other in outer):
            raise UnliftableError("its event dimension is also one of its plates or loops")
        site = Site(
            group.name, (*outer, *factor.ranges), factor.density, factor.subject, factor.family, factor.arguments, mask
        )
        scaled_sites.append(ScaledSite(site, scale, record.kind == "prior"))
    return scaled_sites


def convert_masks_to_bounds(site: Site, assumptions: Assumptions) -> Site:
    """Replace a mask of `site` of the form [t ≤ T_n] or [t + 1 ≤ T_n] with an upper bound on the range of t."""
    ranges, factors = list(site.ranges), list(Mul.make_args(site.mask))
    for n, s in enumerate(ranges):
        ends = [
            (f, c)
            for f in factors
            for c in range(MAX_PEELED_STEP_COUNT + 1)
            if is_length_indicator(f, s.index + c, s.hi + c, assumptions)
        ]
        for factor, c in ends[:1]:
            if factor.args[1].free_symbols <= {outer.index for outer in ranges[:n]}:
                ranges[n] = IndexRange(s.index, s.lo, factor.args[1] - c)
                factors.remove(factor)
    mask = simplify_term(Mul(*factors), bind_scope(assumptions, ranges))
    return replace(
        site, ranges=tuple(ranges), mask=mask, padded_ranges=site.ranges if tuple(ranges) != site.ranges else ()
    )


def is_length_indicator(factor: Term, position: Term, limit: Term, assumptions: Assumptions) -> bool:
    """Return whether `factor` is [`position` ≤ T_n] for lengths T_n that are at most `limit`."""
    if not isinstance(factor, AtMost) or factor.args[0] != position or not isinstance(length := factor.args[1], Var):
        return False
    return assumptions.variables[length.name].bounds == (S.One, limit)


def bind_scope(assumptions: Assumptions, ranges: Sequence[IndexRange]) -> Assumptions:
    return replace(assumptions, scope=tuple(ranges))


def simplify_site(site: Site, assumptions: Assumptions) -> Site:
    """Simplify the arguments of `site`, removing artefacts of broadcasting and normalisation such as 1 / Σ_k π_k."""
    scope = bind_scope(assumptions, site.ranges)
    arguments = tuple(_simplify_argument(term, scope) if term.is_commutative else term for term in site.arguments)
    if isinstance(site.density, Density):
        return replace(site, density=Density(site.family, site.subject, *arguments), arguments=arguments)
    if site.family in ("categorical", "multinomial"):
        density = arguments[0] ** (site.subject if site.family == "multinomial" else 1)
        return replace(site, density=density, arguments=arguments)
    return site


def _simplify_argument(term: Term, assumptions: Assumptions) -> Term:
    """Simplify `term`, keeping each factor with an indicator in its exponent as a power."""
    gated = [f for f in Mul.make_args(term) if isinstance(f, Pow) and f.exp.has(Delta, AtMost)]
    rest = Mul(*(f for f in Mul.make_args(term) if f not in gated))
    return Mul(simplify_term(rest, assumptions), *(simplify_term(f.base, assumptions) ** f.exp for f in gated))
