"""Expected sufficient statistics: what every E-step returns, and all that an M-step reads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from latentia.runtime.array_types import Array


@dataclass(frozen=True)
class Moments:
    """The posterior weight in each cell, and the weighted mean and scatter of a factor's F features there.

    The scatter is Σ r (u − ū)(u − ū)ᵀ. Unlike a raw second moment it keeps its precision far from the origin.
    An empty cell has a finite mean, whose value does not matter.
    """

    weight: Array  # cells
    mean: Array  # cells × F
    scatter: Array | None = None  # cells × F × F, if the factor is quadratic

    @staticmethod
    def from_counts(weight: Array) -> Moments:
        return Moments(weight, np.zeros((*weight.shape, 0)))

    def reshape_cells(self, cells: tuple[int, ...]) -> Moments:
        F = self.mean.shape[-1]
        scatter = None if self.scatter is None else self.scatter.reshape(*cells, F, F)
        return Moments(self.weight.reshape(cells), self.mean.reshape(*cells, F), scatter)

    def merge_cells(self, axes: tuple[int, ...]) -> Moments:
        """Return the moments of the cells pooled along `axes`, which are dropped."""
        if not axes:
            return self
        total = self.weight.sum(axes, keepdims=True)
        fraction = np.divide(self.weight, total, out=np.zeros_like(self.weight), where=total > 0)
        mean = (fraction[..., None] * self.mean).sum(axes, keepdims=True)
        scatter = None
        if self.scatter is not None:
            offset = self.mean - mean
            scatter = (self.scatter + self.weight[..., None, None] * offset[..., :, None] * offset[..., None, :]).sum(
                axes
            )
        return Moments(total.squeeze(axes), mean.squeeze(axes), scatter)

    def __add__(self, other: Moments) -> Moments:
        """Return the moments of the union of two blocks of data.

        >>> a, b = (Moments(np.ones(1), np.array([[x]]), np.zeros((1, 1, 1))) for x in (1e9, 1e9 + 2))
        >>> (a + b).scatter.item()
        2.0
        """
        scatter = None if self.scatter is None or other.scatter is None else np.stack([self.scatter, other.scatter])
        return Moments(np.stack([self.weight, other.weight]), np.stack([self.mean, other.mean]), scatter).merge_cells(
            (0,)
        )


Statistics = Mapping[str, Moments]  # by factor


def add_statistics(a: Statistics, b: Statistics) -> Statistics:
    return {name: a[name] + b[name] for name in a}
