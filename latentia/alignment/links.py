"""Links between the positions of sentence pairs: storage, symmetrisation and scoring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.alignment.corpus import Corpus, compute_offsets
from latentia.errors import InputError
from latentia.runtime.array_types import Integers
from latentia.runtime.jit import inlined, kernel

SYMMETRISATION_METHODS = "intersection", "union", "grow-diag", "grow-diag-final", "grow-diag-final-and"
MAX_POSITION_COUNT = 2**16  # no sentence is longer
LinkArray = NDArray[np.uint16]


@dataclass(frozen=True, eq=False, repr=False)
class Links(Sequence[list[tuple[int, int]]]):
    """For each pair, a list of (left position, right position), from 0."""

    points: LinkArray  # links × 2
    bounds: Integers

    @staticmethod
    def from_lists(pairs: Iterable[Iterable[tuple[int, int]]]) -> Links:
        if isinstance(pairs, Links):
            return pairs
        lists = [list(pair) for pair in pairs]
        points = [point for pair in lists for point in pair]
        for point in points:
            if np.shape(point) != (2,) or not all(
                isinstance(i, int | np.integer) and 0 <= i < MAX_POSITION_COUNT for i in point
            ):
                raise InputError(f"{point!r} is not a link: two positions from 0 to {MAX_POSITION_COUNT - 1}")
        return Links(
            np.array(points, np.uint16).reshape(-1, 2), compute_offsets(np.array([len(pair) for pair in lists], int))
        )

    @staticmethod
    def from_best_positions(corpus: Corpus, best: Integers) -> Links:
        """Build links from each target word's source position in `best`, where 0 is NULL."""
        links = Links(np.empty((np.count_nonzero(best), 2), np.uint16), np.zeros(len(corpus) + 1, np.int64))
        _collect_links(best, corpus.target.bounds, links.points, links.bounds)
        return links

    @staticmethod
    def from_coordinates(pair: Integers, i: Integers, j: Integers, pair_count: int) -> Links:
        return Links.from_keys(_encode_keys(pair, i, j), pair_count)

    @staticmethod
    def join_parts(parts: Sequence[Links]) -> Links:
        sizes = np.concatenate([np.diff(part.bounds) for part in parts])
        return Links(np.concatenate([part.points for part in parts]), compute_offsets(sizes))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        selected = range(len(self))[index]
        if isinstance(selected, range):
            return [self[pair] for pair in selected]
        return [(i, j) for i, j in self.points[self.bounds[selected] : self.bounds[selected + 1]].tolist()]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Links):
            return np.array_equal(self.bounds, other.bounds) and np.array_equal(self.points, other.points)
        return list(self) == other

    def __repr__(self) -> str:
        return f"Links({self[:3]}{f' and {len(self) - 3} more pairs' * (len(self) > 3)})"

    @property
    def swapped(self) -> Links:
        return Links(self.points[:, ::-1].copy(), self.bounds)

    def encode_keys(self) -> Integers:
        """Return an integer for each distinct link, sorted by pair, left position and right position."""
        return _encode_keys(np.repeat(np.arange(len(self)), np.diff(self.bounds)), *self.points.T)

    @staticmethod
    def from_keys(keys: Integers, pair_count: int) -> Links:
        points = np.stack([(keys // MAX_POSITION_COUNT).astype(np.uint16), keys.astype(np.uint16)], 1)
        return Links(points, np.searchsorted(keys, np.arange(pair_count + 1) * MAX_POSITION_COUNT**2))


def _encode_keys(pair: Integers, i: Integers, j: Integers) -> Integers:
    return _sort_unique((pair * MAX_POSITION_COUNT + i) * MAX_POSITION_COUNT + j)


def _sort_unique(keys: Integers) -> Integers:
    keys = np.sort(keys)  # np.unique hashes, which is many times slower
    return keys[np.diff(keys, prepend=-1) > 0]


@kernel
def _collect_links(best: Integers, words: Integers, points: LinkArray, bounds: Integers) -> None:
    count = 0
    for s in range(len(words) - 1):
        for j, i in enumerate(best[words[s] : words[s + 1]]):
            if i:
                points[count, 0], points[count, 1] = i - 1, j
                count += 1
        bounds[s + 1] = count


def symmetrize_links(forward: Links, reverse: Links, method: str) -> Links:
    """Combine `forward` and `reverse` by `method`. Both have the left position first."""
    if method not in SYMMETRISATION_METHODS:
        raise InputError(
            f"unknown symmetrisation method {method!r}: expected one of {', '.join(SYMMETRISATION_METHODS)}"
        )
    if len(forward) != len(reverse):
        raise InputError(f"the two directions have links for {len(forward)} and {len(reverse)} pairs")
    directions = forward.encode_keys(), reverse.encode_keys()
    keys = _sort_unique(np.concatenate(directions))
    union, membership = Links.from_keys(keys, len(forward)), np.zeros((2, len(keys)), bool)
    for is_member, direction_keys in zip(membership, directions, strict=True):
        is_member[np.searchsorted(keys, direction_keys)] = True
    kept = membership.any(0) if method == "union" else membership.all(0)
    if method.startswith("grow"):
        ends = {"grow-diag": 3, "grow-diag-final": 1, "grow-diag-final-and": 2}[method]
        _extend_diagonally(union.points, union.bounds, membership, ends, np.zeros((2, MAX_POSITION_COUNT), bool), kept)
    return Links.from_keys(keys[kept], len(forward))


@kernel
def _extend_diagonally(
    union: LinkArray, bounds: Integers, membership: NDArray[Any], ends: int, aligned: NDArray[Any], kept: NDArray[Any]
) -> None:
    """Grow `kept` within the union. The final step adds each direction's points that have `ends` ends unaligned."""
    for s in range(len(bounds) - 1):
        first, last = bounds[s], bounds[s + 1]
        for k in range(first, last):
            if kept[k]:
                _add_link(union, k, aligned, kept)
        grown = True
        while grown:
            grown = False
            for k in range(first, last):
                if _count_unaligned_ends(union, k, aligned) and _has_kept_neighbour(
                    union[first:last], k - first, kept[first:last]
                ):
                    _add_link(union, k, aligned, kept)
                    grown = True
        for direction in range(2):
            for k in range(first, last):
                if membership[direction, k] and _count_unaligned_ends(union, k, aligned) >= ends:
                    _add_link(union, k, aligned, kept)
        for k in range(first, last):
            aligned[0, union[k, 0]] = aligned[1, union[k, 1]] = False


@inlined
def _add_link(union: LinkArray, k: int, aligned: NDArray[Any], kept: NDArray[Any]) -> None:
    kept[k] = aligned[0, union[k, 0]] = aligned[1, union[k, 1]] = True


@inlined
def _count_unaligned_ends(union: LinkArray, k: int, aligned: NDArray[Any]) -> int:
    return 2 - aligned[0, union[k, 0]] - aligned[1, union[k, 1]]


@inlined
def _has_kept_neighbour(union: LinkArray, k: int, kept: NDArray[Any]) -> bool:
    """Return whether one of link `k`'s eight neighbours is kept. `union` is sorted, so the search is local."""
    i, j = np.int64(union[k, 0]), np.int64(union[k, 1])
    for step in -1, 1:
        other = k + step
        while 0 <= other < len(union) and abs(union[other, 0] - i) <= 1:
            if kept[other] and abs(union[other, 1] - j) <= 1:
                return True
            other += step
    return False


class Accuracy(NamedTuple):
    """Och and Ney's measures. Precision accepts possible links; recall requires only the sure ones."""

    error_rate: float
    precision: float
    recall: float


def compute_accuracy(links: Links, sure: Links, possible: Links) -> Accuracy:
    """Score the first `len(sure)` pairs of `links`."""
    if len(links) < len(sure):
        raise InputError(f"there are gold links for {len(sure)} pairs, but links for only {len(links)}")
    predicted = Links(links.points[: links.bounds[len(sure)]], links.bounds[: len(sure) + 1]).encode_keys()
    sure_keys = sure.encode_keys()
    if not len(sure_keys):
        raise InputError("the gold links hold no sure link, so there is nothing to score against")
    hits, allowed = (
        int(np.isin(predicted, gold).sum()) for gold in (sure_keys, np.concatenate([sure_keys, possible.encode_keys()]))
    )
    return Accuracy(
        1 - (hits + allowed) / (len(predicted) + len(sure_keys)),
        allowed / max(1, len(predicted)),
        hits / len(sure_keys),
    )
