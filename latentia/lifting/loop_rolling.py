"""Loop rolling: the sites `z_0`, `z_1`, ... of an unrolled Python loop become one site with an index."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from latentia.derivations.program import UnliftableError
from latentia.lifting.tensors import DataArray, TensorAxis
from latentia.lifting.tracing import SiteRecord

LoopIndex = tuple[int, ...]  # the zero-based counter of each enclosing loop
LoopBound = tuple[int, bool]  # an offset, and whether it is from the loop's last step rather than its first
MIN_LOOP_LENGTH = 3  # fewer numbered sites are lifted individually
MAX_PEELED_STEP_COUNT = 2  # steps at either end of a loop that may differ from the rest
MAX_UNROLLED_SITE_COUNT = 50  # sites of an irregular loop that may be lifted individually


@dataclass(frozen=True, eq=False)
class RolledLoop:
    axis: TensorAxis
    lengths: DataArray | None = None  # for a ragged loop, its length at each step of the outermost loop

    def get_length(self, outer: LoopIndex) -> int:
        return self.axis.length if self.lengths is None else int(self.lengths.array[outer[0]])


@dataclass(frozen=True, eq=False)
class RolledLatent:
    """A discrete latent variable, with the sites of all its steps."""

    name: str
    loops: tuple[RolledLoop, ...]
    steps: dict[str, LoopIndex]  # by site
    record: SiteRecord
    value_axis: TensorAxis


@dataclass(frozen=True, eq=False)
class SiteGroup:
    """Executions of a sample statement that differ only in their step."""

    records: tuple[SiteRecord, ...]
    loops: tuple[RolledLoop, ...]
    steps: tuple[LoopIndex, ...]
    bounds: tuple[tuple[LoopBound, LoopBound], ...]

    @property
    def name(self) -> str:
        return strip_counters(self.records[0].name) if self.loops else self.records[0].name


def get_name_pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def strip_counters(name: str) -> str:
    return re.sub(r"[\W_]*\d+[\])]?", "", name) or name


def parse_counters(name: str) -> LoopIndex:
    return tuple(map(int, re.findall(r"\d+", name)))


def count_latent_values(record: SiteRecord) -> int:
    """Return the size of the support of the latent site `record`."""
    if record.family not in ("Categorical", "OneHotCategorical", "Bernoulli"):
        raise UnliftableError(f"site {record.name!r}: a latent must be categorical or Bernoulli, not {record.family}")
    return 2 if record.family == "Bernoulli" else record.arguments["probs"].value.shape[-1]


def _get_signature(record: SiteRecord) -> tuple[object, ...]:
    return record.family, record.shape, record.plates, count_latent_values(record)


def roll_latents(records: Sequence[SiteRecord]) -> list[RolledLatent]:
    """Group the latent sites `records` into variables by the counters in their names, in order of first execution."""
    families = defaultdict(list)
    for record in records:
        families[get_name_pattern(record.name), _get_signature(record)].append(record)
    by_name, latents, assigned_names = {record.name: record for record in records}, [], set()
    loops_by_steps: dict[frozenset[LoopIndex], tuple[RolledLoop, ...]] = {}
    for members in sorted(families.values(), key=len, reverse=True):
        members = [record for record in members if record.name not in assigned_names]
        if len(members) < MIN_LOOP_LENGTH:
            latents += [
                RolledLatent(record.name, (), {record.name: ()}, record, _build_value_axis(record))
                for record in members
            ]
            continue
        numbered = {record.name: parse_counters(record.name) for record in members}
        # A latent with as many steps is a parallel chain, not this chain's initial site.
        parallel = {record.name for family in families.values() if len(family) >= len(members) for record in family}
        numbered |= {
            name: step for name, step in _find_initial_sites(members, numbered, by_name).items() if name not in parallel
        }
        assigned_names |= set(numbered)
        steps = _normalise_counters(list(numbered.values()))
        loops = loops_by_steps.setdefault(frozenset(steps), _extend_loops((), steps))
        if set(steps) != set(_iter_steps(loops, (((0, False), (0, True)),) * len(loops))):
            raise UnliftableError(
                f"site {members[0].name!r}: the numbers in its name are not consecutive loop counters"
            )
        latents.append(
            RolledLatent(
                strip_counters(members[0].name),
                loops,
                dict(zip(numbered, steps, strict=True)),
                members[0],
                _build_value_axis(members[0]),
            )
        )
    order = {name: n for n, name in enumerate(by_name)}
    return sorted(latents, key=lambda latent: min(order[name] for name in latent.steps))


def roll_numbered_latents(records: Sequence[SiteRecord]) -> list[RolledLatent]:
    """Group latent sites that are known to be numbered from 0 in at most one loop, which may be of any length."""
    families = defaultdict(list)
    for record in records:
        families[strip_counters(record.name)].append(record)
    loops = tuple(RolledLoop(TensorAxis(last + 1)) for last in parse_counters(records[-1].name))
    return [
        RolledLatent(
            name, loops, {d.name: parse_counters(d.name) for d in members}, members[0], _build_value_axis(members[0])
        )
        for name, members in families.items()
    ]


def _build_value_axis(record: SiteRecord) -> TensorAxis:
    return (
        TensorAxis(2, is_fixed=True, lo=0) if record.family == "Bernoulli" else TensorAxis(count_latent_values(record))
    )


def _find_initial_sites(
    members: Sequence[SiteRecord], numbered: dict[str, LoopIndex], by_name: dict[str, SiteRecord]
) -> dict[str, LoopIndex]:
    """Return the index of each site, such as `z_init`, that precedes the first numbered step of a chain."""
    chain_heads = [record for record in members if len(record.latent_names & numbered.keys()) == 1]
    return {
        name: (*numbered[record.name][:-1], numbered[record.name][-1] - 1)
        for record in (chain_heads if len(chain_heads) < len(members) else ())
        for name in record.latent_names - {record.name}
        if _get_signature(by_name[name]) == _get_signature(record)
    }


def _normalise_counters(numbers: Sequence[LoopIndex]) -> list[LoopIndex]:
    """Shift each counter in `numbers` to start at 0, and drop those that are constant."""
    table = np.array(numbers, dtype=int)
    table = table - table.min(0)
    return list(map(tuple, table[:, table.any(0)].tolist()))


def _extend_loops(outer: tuple[RolledLoop, ...], steps: Sequence[LoopIndex]) -> tuple[RolledLoop, ...]:
    """Return the loops `outer`, followed by a new loop for each remaining counter of `steps`."""
    table, loops = np.array(steps, dtype=int).reshape(len(steps), -1), list(outer)
    for column in table.T[len(outer) :]:
        lengths = np.zeros(loops[0].axis.length if loops else 1, dtype=int)
        np.maximum.at(lengths, table[:, 0] if loops else np.zeros_like(column), column + 1)
        axis = TensorAxis(int(lengths.max()))
        is_ragged = 1 <= lengths.min() < lengths.max()
        loops.append(
            RolledLoop(axis, DataArray("lengths", lengths, (loops[0].axis,), limited_axis=axis) if is_ragged else None)
        )
    return tuple(loops)


def _iter_steps(
    loops: Sequence[RolledLoop], bounds: Sequence[tuple[LoopBound, LoopBound]], outer: LoopIndex = ()
) -> Iterator[LoopIndex]:
    """Yield the indices that the nested `loops` run through within `bounds`, each prefixed by `outer`."""
    if not loops:
        yield outer
        return
    lo, hi = (loops[0].get_length(outer) - 1 - offset if from_end else offset for offset, from_end in bounds[0])
    for position in range(lo, hi + 1):
        yield from _iter_steps(loops[1:], bounds[1:], (*outer, position))


def _infer_loop_bounds(
    loops: Sequence[RolledLoop], steps: Sequence[LoopIndex]
) -> tuple[tuple[LoopBound, LoopBound], ...] | None:
    """Return the bounds within which `loops` run through exactly `steps`, or None if there are none."""
    candidates = []
    for n, loop in enumerate(loops):
        from_start, from_end = [step[n] for step in steps], [loop.get_length(step) - 1 - step[n] for step in steps]
        first, last = (min(from_start), False), (min(from_end), True)
        ranges = [(first, first), (last, last)] if len(steps) == 1 else [(first, last), (first, first), (last, last)]
        candidates.append([pair for pair in ranges if all(0 <= offset <= MAX_PEELED_STEP_COUNT for offset, _ in pair)])
    expected_steps = sorted(steps)
    return next((bounds for bounds in product(*candidates) if list(_iter_steps(loops, bounds)) == expected_steps), None)


def group_sites(records: Iterable[SiteRecord], latents: Sequence[RolledLatent]) -> list[SiteGroup]:
    """Group `records` whose names, shapes, argument structures and lags agree, and infer each group's loops."""
    latent_by_site = {name: latent for latent in latents for name in latent.steps}
    by_signature = defaultdict(list)
    for record in records:
        step = max((latent_by_site[name].steps[name] for name in record.latent_names), default=())
        lags = frozenset(
            (latent_by_site[name], tuple(a - b for a, b in zip(step, latent_by_site[name].steps[name], strict=False)))
            for name in record.latent_names
        )
        structures = tuple((key, node.structure_hash) for key, node in record.arguments.items())
        by_signature[
            get_name_pattern(record.name), record.kind, record.family, record.shape, record.plates, structures, lags
        ].append((record, step))
    loops = next((latent.loops for latent in latents if latent.loops), ())
    columns = (zip(*members, strict=True) for members in by_signature.values())
    return [group for group_records, steps in columns for group in _roll_group(group_records, steps, loops)]


def _roll_group(
    records: tuple[SiteRecord, ...], latent_steps: tuple[LoopIndex, ...], loops: tuple[RolledLoop, ...]
) -> list[SiteGroup]:
    """Roll `records` over the latents' `loops` and any loop that their own names count, or else one at a time."""
    site_counters = np.array(
        _normalise_counters([parse_counters(record.name) for record in records]), dtype=int
    ).reshape(len(records), -1)
    shared = np.array(latent_steps, dtype=int).reshape(len(records), -1)
    if (
        not shared.size
        and loops
        and site_counters.shape[1] == len(loops)
        and _infer_loop_bounds(loops, list(map(tuple, site_counters.tolist())))
    ):
        shared = site_counters  # the sites are in the latents' loops but read no latent
    outer = loops[: shared.shape[1]]
    extra_columns = [
        column
        for column in site_counters.T
        if not any(np.ptp(column - shared_column) == 0 for shared_column in shared.T)
    ]
    steps = list(map(tuple, np.column_stack([shared, *extra_columns]).tolist()))
    all_loops = _extend_loops(outer, steps)
    bounds = _infer_loop_bounds(all_loops, steps) if records[0].kind != "prior" or len(records) == 1 else None
    if bounds is not None and (outer or len(records) >= MIN_LOOP_LENGTH or not extra_columns):
        return [SiteGroup(records, all_loops, tuple(steps), bounds)]
    if len(records) == 1 or len(records) > MAX_UNROLLED_SITE_COUNT:
        raise UnliftableError(f"site {records[0].name!r}: its distribution differs between the steps of its loop")
    return [
        group
        for record, step in zip(records, latent_steps, strict=True)
        for group in _roll_group((record,), (step,), loops)
    ]
