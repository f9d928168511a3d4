"""The Pharaoh link format: one line per pair, and a 0-based `i-j` per link. In gold files `i?j` is a possible link."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from latentia.alignment.corpus import CorpusSide, compute_offsets
from latentia.alignment.formats.corpora import Bytes, read_side
from latentia.alignment.links import MAX_POSITION_COUNT, LinkArray, Links
from latentia.errors import InputError
from latentia.runtime.array_types import Integers
from latentia.runtime.jit import inlined, kernel

_LINK = re.compile(r"([0-9]{1,9})([-?p])([0-9]{1,9})")
_CHUNK_LINE_COUNT = 2**13
_SPACE, _NEWLINE, _DASH, _ZERO = b" \n-0"


class GoldLinks(NamedTuple):
    sure: Links
    possible: Links  # includes the sure links


def read_links(path: str | Path) -> Links:
    return _parse_links(read_side(path), path).possible


def read_gold(path: str | Path) -> GoldLinks:
    """Read gold links. Trailing blank lines are dropped, since as pairs they would make every predicted link wrong."""
    side = read_side(path)
    return _parse_links(side.slice_sentences(0, int(np.searchsorted(side.bounds, side.bounds[-1]))), path)


def _parse_links(side: CorpusSide, path: str | Path) -> GoldLinks:
    points, sure = np.zeros((len(side.vocabulary), 2), np.uint16), np.zeros(len(side.vocabulary), bool)
    for word_id, word in enumerate(side.vocabulary[1:], 1):
        if not (match := _LINK.fullmatch(word)) or max(int(match[1]), int(match[3])) >= MAX_POSITION_COUNT:
            line = np.searchsorted(side.bounds, np.argmax(side.words == word_id), "right")
            raise InputError(f"{path}, line {line}: {word!r:.40} is not a link such as 3-4, or 3?4 for a possible one")
        points[word_id], sure[word_id] = (int(match[1]), int(match[3])), match[2] == "-"
    kept = sure[side.words]
    sure_links = Links(points[side.words[kept]], compute_offsets(kept)[side.bounds])
    return GoldLinks(sure_links, Links(points[side.words], side.bounds))


def format_links(links: Links) -> Iterator[str]:
    """Yield the text of `links` in chunks of complete lines."""
    for first in range(0, len(links), _CHUNK_LINE_COUNT):
        bounds = links.bounds[first : first + _CHUNK_LINE_COUNT + 1]
        text = np.empty(12 * (bounds[-1] - bounds[0]) + len(bounds), np.uint8)
        yield str(text.data[: _write_links(links.points, bounds, text)], "ascii")


@kernel
def _write_links(points: LinkArray, bounds: Integers, text: Bytes) -> int:
    """Write `points` (links, 2) to `text` as ASCII, and return the byte count."""
    end = 0
    for s in range(len(bounds) - 1):
        for k in range(bounds[s], bounds[s + 1]):
            end = _write_digits(points[k, 0], text, end)
            text[end] = _DASH
            end = _write_digits(points[k, 1], text, end + 1)
            text[end] = _SPACE
            end += 1
        end -= bounds[s] < bounds[s + 1]
        text[end] = _NEWLINE
        end += 1
    return end


@inlined
def _write_digits(number: int, text: Bytes, start: int) -> int:
    """Write `number` (below 100,000) in decimal at text[start:], and return the end offset."""
    end, rest = start + 1 + (number >= 10) + (number >= 100) + (number >= 1000) + (number >= 10000), np.int64(number)
    for k in range(end - 1, start - 1, -1):
        text[k], rest = _ZERO + rest % 10, rest // 10
    return end
