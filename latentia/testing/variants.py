"""Recognise valid variants of the EM step, which never lower the likelihood.

Any increase of Q suffices. So a step may maximise Q over one block of parameters at a time, with the later blocks at
their old values, and may repeat the E-step between blocks (ECM: Meng and Rubin 1993).
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count, takewhile

from latentia.inference.em import EMState
from latentia.inference.problem import Params
from latentia.inference.safeguards import GuardedEM
from latentia.inference.statistics import Statistics

type ParameterComparator = Callable[[str, Params, Params], bool]  # whether the two agree on the named parameter
_MAX_BLOCK_ATTEMPTS = 2000


def detect_variant(step: GuardedEM, state: EMState, actual: Params, is_close: ParameterComparator) -> list[str] | None:
    """Describe how the block-wise update that gives `actual` differs from `step`, or return None if none gives it."""
    attempts = count()

    def update_block(block: Collection[str], statistics: Statistics, params: Params) -> Params:
        return replace(step, fixed=params.keys() - set(block)).run_m_step(statistics, params)

    def list_stale_inputs(
        block: Sequence[str], later_names: Sequence[str], statistics: Statistics, params: Params
    ) -> list[str]:
        """Describe each update in `block` that would change if it used the new value of a later parameter."""
        stale = update_block(block, statistics, params)
        fresh = {later: update_block(block, statistics, {**params, later: actual[later]}) for later in later_names}
        return [
            f"{name!r} is taken about the old {later!r}"
            for name in block
            for later in later_names
            if not is_close(name, stale, fresh[later])
        ]

    def match_blocks(
        pending: Sequence[str], params: Params, statistics: Statistics, repeat_e_step: bool
    ) -> list[str] | None:
        """Search for an order of blocks of `pending`. With `repeat_e_step`, an E-step may follow any block."""
        for block in takewhile(lambda _: next(attempts) < _MAX_BLOCK_ATTEMPTS, _iter_blocks(pending)):
            new_params, rest = update_block(block, statistics, params), [name for name in pending if name not in block]
            if not all(is_close(name, actual, new_params) for name in block):
                continue
            departures = match_blocks(rest, new_params, statistics, repeat_e_step) if rest else []
            if departures is None and repeat_e_step and (new_statistics := step.init(new_params).statistics):
                departures = match_blocks(rest, new_params, new_statistics, repeat_e_step)
                if departures is not None:
                    departures.insert(0, f"the E-step is repeated after {block[-1]!r} is updated")
            if departures is not None:
                return [*list_stale_inputs(block, rest, statistics, params), *departures]
        return None

    free_names = [name for name in state.params if name not in step.fixed]
    matches = (
        match_blocks(free_names, state.params, state.statistics, repeat_e_step) for repeat_e_step in (False, True)
    )
    return next((match for match in matches if match is not None), None)


def _iter_blocks(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield subsets of `names`, largest first. For more than 6 names, yield only the whole set and the singletons."""
    for size in range(len(names), 0, -1) if len(names) <= 6 else (len(names), 1):
        yield from combinations(names, size)
