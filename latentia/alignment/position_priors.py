"""Model 2's prior over positions, a(i | j, n, m): a full table, or a softmax of the distance from the diagonal."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentia.alignment.corpus import Corpus, compute_offsets, compute_positions
from latentia.runtime.array_types import Array, Integers

TENSION_BOUNDS = -200.0, 200.0  # Q is unbounded on a corpus whose links are all on the diagonal
_BASE = 2**32


@dataclass(frozen=True)
class PairShapes:
    """The distinct lengths (n, m) of some pairs. Each has m *rows*, one for each j, and each row has n + 1 cells."""

    keys: Integers  # sorted

    @staticmethod
    def from_corpus(corpus: Corpus) -> PairShapes:
        return PairShapes(np.unique(_encode_lengths(corpus)))

    def find_indices(self, corpus: Corpus) -> Integers:
        """Return the index in `keys` of each pair of `corpus`."""
        return np.searchsorted(self.keys, _encode_lengths(corpus))

    @cached_property
    def n(self) -> Integers:
        return self.keys // _BASE

    @cached_property
    def m(self) -> Integers:
        return self.keys % _BASE

    @cached_property
    def cell_offsets(self) -> Integers:
        return compute_offsets((self.n + 1) * self.m)

    @cached_property
    def rows(self) -> tuple[Integers, Integers, Integers]:
        """Each row's n, m and j, from 1."""
        return np.repeat(self.n, self.m), np.repeat(self.m, self.m), compute_positions(self.m) + 1

    def build_uniform_table(self, null: bool) -> Array:
        """Return IBM 1's prior as a flat table of cells."""
        widths = self.rows[0] + 1
        table = np.repeat(1 / (widths - (not null)), widths)
        table[compute_offsets(widths)[:-1]] *= null
        return table

    def build_diagonal_table(self, tension: float, p_null: float) -> Array:
        """Return the diagonal prior as a flat table of cells."""
        prior, widths = DiagonalPrior(self).factorize_prior(tension, p_null), self.rows[0] + 1
        i, row = compute_positions(widths), np.repeat(np.arange(len(widths)), widths)
        both = prior.scales[row, :2] * prior.source_factors[prior.starts[widths[row] - 1] + i]
        return np.where(i, abs(both.min(1)), p_null)

    def copy_shared_rows(self, table: Array, other: PairShapes, output: Array) -> Array:
        """Copy `table` into `output`, which is laid out for `other`, for the shapes that both have."""
        for index, other_index in zip(*np.intersect1d(self.keys, other.keys, return_indices=True)[1:], strict=True):
            output[other.cell_offsets[other_index] : other.cell_offsets[other_index + 1]] = table[
                self.cell_offsets[index] : self.cell_offsets[index + 1]
            ]
        return output


def _encode_lengths(corpus: Corpus) -> Integers:
    return corpus.source.lengths * _BASE + corpus.target.lengths


class FactoredPrior(NamedTuple):
    """exp(−λ|x − y|) = min(exp(λx) exp(−λy), exp(−λx) exp(λy)), which avoids an exponential per cell.

    For λ < 0 it is the max, so the scales are then negated and the min is taken in absolute value.
    """

    p_null: float
    scales: Array  # for each row: exp(∓λ j/m) (1 − p_null) / Z, and j/m
    source_factors: Array  # for each n and each i in 0..n: exp(±λ i/n)
    starts: Integers  # the offset of each n in `source_factors`


class DiagonalPrior:
    """p(i | j, n, m) = (1 − p_null) exp(−λ|i/n − j/m|) / Z, where λ is the tension."""

    def __init__(self, shapes: PairShapes) -> None:
        n, m, j = shapes.rows
        self.lengths, length_index = np.unique(n, return_inverse=True)
        self.y, below = j / m, j * n // m
        # For each side of the diagonal: the number of positions, and the distance to the nearest.
        self.sides = [(below, self.y - below / n), (n - below, (below + 1) / n - self.y)]
        self.steps = np.arange(n.max(initial=0)) / self.lengths[:, None]
        self.ends = [length_index * (self.steps.shape[1] + 1) + count for count, _ in self.sides]

    def compute_moments(self, tension: float) -> tuple[Array, Array, Array]:
        """Return each row's sums over i of exp(−λd), d exp(−λd) and d² exp(−λd), where d = |i/n − j/m|."""
        terms = np.exp(-tension * self.steps) * self.steps ** np.arange(3)[:, None, None]
        partial = np.pad(terms.cumsum(2), ((0, 0), (0, 0), (1, 0))).reshape(3, -1)
        Z, first, second = np.zeros((3, len(self.y)))
        for ends, (_, offset) in zip(self.ends, self.sides, strict=True):
            a, b, c = partial.take(ends, 1) * np.exp(-tension * offset)
            Z += a
            first += b + offset * a
            second += c + offset * (2 * b + offset * a)
        return Z, first, second

    def factorize_prior(self, tension: float, p_null: float) -> FactoredPrior:
        signs, widths = np.array([tension, -tension]), self.lengths + 1
        scales = np.exp(-signs * self.y[:, None]) * ((1 - p_null) / self.compute_moments(tension)[0])[:, None]
        scales = np.column_stack([np.copysign(scales, tension), self.y])
        starts = np.zeros(widths.max(initial=0), np.int64)
        starts[self.lengths] = compute_offsets(widths)[:-1]
        return FactoredPrior(
            p_null,
            scales,
            np.exp(signs * (compute_positions(widths) / np.repeat(self.lengths, widths))[:, None]),
            starts,
        )

    def optimize_tension(self, linked: Array, distance: float, tension: float) -> float:
        """Maximise the concave Q(λ) = −λ distance − Σ linked log Z(λ) by Newton's method with bisection.

        `linked` is each row's expected number of links, and `distance` their expected total distance.
        """
        low, high = TENSION_BOUNDS
        for _ in range(100):
            Z, first, second = self.compute_moments(tension)
            mean = first / Z
            gradient, curvature = (linked * mean).sum() - distance, (linked * (second / Z - mean**2)).sum()
            if abs(gradient) <= 1e-13 * linked.sum() or high - low < 1e-12:
                break
            low, high = (tension, high) if gradient > 0 else (low, tension)
            step = gradient / curvature if curvature > 0 else np.inf
            tension = tension + step if low < tension + step < high else (low + high) / 2
            if abs(step) < 1e-6:  # the next would be about its square
                break
        return float(tension)
