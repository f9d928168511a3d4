"""Load a corpus or links from files or lists."""

import os
import warnings
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from latentia.alignment.corpus import Corpus
from latentia.alignment.formats.corpora import Sentence, build_side, pair_sides, read_corpus, read_side
from latentia.alignment.formats.links import read_links
from latentia.alignment.links import Links
from latentia.errors import InputError

FilePath = str | Path
CorpusInput = FilePath | Corpus | Iterable[Any]
LinksInput = FilePath | Iterable[Iterable[tuple[int, int]]]


def load_links(links: LinksInput) -> Links:
    return read_links(links) if isinstance(links, str | Path) else Links.from_lists(links)


def load_corpus(corpus: CorpusInput, right: CorpusInput | None = None) -> Corpus:
    if isinstance(corpus, Corpus):
        return corpus
    if right is not None:
        inputs: list[Any] = [corpus, right]
        is_file = [isinstance(side, str | os.PathLike) for side in inputs]
        sides = [read_side(side) if file else build_side(side) for side, file in zip(inputs, is_file, strict=True)]
        return pair_sides(
            sides[0], sides[1], [corpus if is_file[0] else "the left side", right if is_file[1] else "the right side"]
        )
    if isinstance(corpus, str | os.PathLike):
        return read_corpus(corpus)
    pairs = list(starmap(_validate_pair, enumerate(corpus, 1)))
    return Corpus(build_side(left for left, _ in pairs), build_side(right for _, right in pairs))


def _validate_pair(line: int, pair: Any) -> Sequence[Sentence]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise InputError(f"pair {line} is not (left, right): {pair!r:.60}")
    return list(pair)


def mask_unalignable_pairs(corpus: Corpus, max_length: int) -> Corpus:
    """Empty the pairs with an empty side or over `max_length` words, so that the others keep their line numbers."""
    n, m = corpus.source.lengths, corpus.target.lengths
    empty, long = np.minimum(n, m) == 0, np.maximum(n, m) > max_length
    _warn_about_lines(empty, "no links, as a side is empty")
    _warn_about_lines(
        long & ~empty, f"no links, as a side has more than {max_length} words; max_length (--max-length) sets the limit"
    )
    for side in corpus.sides:
        if "|||" in side.vocabulary:
            pairs = np.searchsorted(side.bounds, np.flatnonzero(side.words == side.vocabulary.index("|||")), "right")
            _warn_about_lines(np.bincount(pairs - 1) > 0, "a further ||| is taken as a word, like all that follows it")
    kept = ~(empty | long)
    return corpus if kept.all() else Corpus(corpus.source.mask_sentences(kept), corpus.target.mask_sentences(kept))


def _warn_about_lines(affected: Any, message: str) -> None:
    if lines := (np.flatnonzero(affected) + 1).tolist():
        listed = ", ".join(map(str, lines[:5])) + f" and {len(lines) - 5} more" * (len(lines) > 5)
        warnings.warn(f"line{'s' * (len(lines) > 1)} {listed}: {message}", stacklevel=4)
