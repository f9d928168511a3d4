"""The mapping between a Pyro program's latent sites and the rows that engines run on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentia.inference.plans.operations import RowIndex
from latentia.lifting.loop_rolling import LoopIndex, RolledLatent
from latentia.lifting.tracing import ProgramTrace
from latentia.runtime.array_types import Integers


@dataclass(frozen=True)
class SiteLayout:
    """Locates each step of `latents` on a padded grid of plates and loops, from which `rows` selects."""

    latents: Sequence[RolledLatent]
    steps: Mapping[str, LoopIndex]  # of the sites that are in the latents' loops
    rows: RowIndex

    @cached_property
    def site_names(self) -> dict[LoopIndex, list[str]]:
        """The names of the latent sites at each step."""
        names_by_step = defaultdict(list)
        for latent in self.latents:
            for name, step in latent.steps.items():
                names_by_step[step].append(name)
        return names_by_step

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """The padded shape of the rows: the program's plates, then its loops."""
        latent = self.latents[0]
        return (*(latent.record.shape[d] for d in self.row_dims), *(loop.axis.length for loop in latent.loops))

    @cached_property
    def row_dims(self) -> list[int]:
        return self.latents[0].record.row_dims

    def get_step_index(self, step: LoopIndex) -> Any:
        """Return the index that selects `step` from an array of shape `grid`."""
        return (*(slice(None),) * len(self.row_dims), *step, ...)

    def get_recorded_states(self, trace: ProgramTrace) -> Integers:
        """Return each row's joint state (N) in `trace`."""
        states = [self.rows.select_rows(grid) for grid in self.get_recorded_grids(trace).values()]
        return np.ravel_multi_index(states, [latent.value_axis.length for latent in self.latents])

    def get_recorded_grids(self, trace: ProgramTrace) -> dict[str, Integers]:
        """Return each latent's values in `trace`, with shape `grid`."""
        values, grids = {record.name: record.arguments["value"].value.numpy() for record in trace.latents}, {}
        for latent in self.latents:
            grid = grids[latent.name] = np.zeros(self.grid, int)
            for name, step in latent.steps.items():
                value = values[name].argmax(-1) if latent.record.family == "OneHotCategorical" else values[name]
                slot = grid[self.get_step_index(step)]
                slot[...] = np.moveaxis(value, self.row_dims, range(len(self.row_dims))).reshape(slot.shape)
        return grids

    def split_by_site(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Reshape `arrays` (N × …, by latent) to each site's shape, padded with 0.0 or −1.

        The sites `z_0`, `z_1`, ... of a loop are also returned stacked, as "z".
        """
        by_name = {}
        for latent in (latent for latent in self.latents if latent.name in arrays):
            array = arrays[latent.name]
            grid = np.full((*self.grid, *array.shape[1:]), -(array.dtype.kind != "f"), array.dtype)
            grid[self.rows.positions] = array
            by_name[latent.name] = grid
            for name, step in latent.steps.items():
                part = np.moveaxis(
                    grid[self.get_step_index(step)], np.argsort(self.row_dims), range(len(self.row_dims))
                )
                by_name[name] = part.reshape((*latent.record.shape, *array.shape[1:]))
        return by_name
