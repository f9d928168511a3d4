"""Parallel corpora: `left ||| right` or two tab-separated columns on each line, or two line-aligned files.

Words are delimited by spaces and tabs. As in fast_align, a word is a byte string; invalid UTF-8 is decoded with
surrogate escapes.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentia.alignment.corpus import NULL, Corpus, CorpusSide, WordIds, compute_offsets
from latentia.errors import InputError
from latentia.formats.text import read_tokens
from latentia.runtime.array_types import Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.threads import map_parallel

Bytes = NDArray[np.uint8]
Sentence = str | Sequence[str]
_SPACE, _TAB, _NEWLINE, _RETURN, _BAR = b" \t\n\r|"
_NO_SEPARATOR, _TOO_MANY_TABS = -1, -2


def read_corpus(path: str | Path) -> Corpus:
    """Read a file with one sentence pair per line."""
    text, starts, ends = _split_lines(read_tokens(path))
    left_ends, right_starts = np.empty_like(starts), np.empty_like(starts)
    _find_separators(text, starts, ends, left_ends, right_starts)
    for line in np.flatnonzero(left_ends < 0)[:1]:
        if left_ends[line] == _TOO_MANY_TABS:
            raise InputError(f"{path}, line {line + 1}: more than two columns; expected one sentence per side")
        raise InputError(
            f"{path}, line {line + 1}: no separator. Put ' ||| ', with its spaces, or a tab between the two sides."
        )
    return Corpus(
        *map_parallel(lambda spans: _tokenize_side(text, *spans), [(starts, left_ends), (right_starts, ends)])
    )


def read_side(path: str | Path) -> CorpusSide:
    """Read a file with one sentence per line."""
    return _tokenize_side(*_split_lines(read_tokens(path)))


def build_side(sentences: Iterable[Sentence]) -> CorpusSide:
    """Index `sentences`. A string is tokenised like a line of a file; a list of words is used as it is."""
    word_ids, words, lengths = {NULL: 0}, [], []
    for sentence_number, sentence in enumerate(sentences, 1):
        tokens: Any = sentence
        if isinstance(sentence, str):
            tokens = [word for word in sentence.translate(_BLANKS).split(" ") if word]
        if not isinstance(tokens, list | tuple | np.ndarray) or not all(isinstance(w, str) and w for w in tokens):
            raise InputError(f"sentence {sentence_number} is neither a string nor a list of words: {sentence!r:.60}")
        words += [word_ids.setdefault(word, len(word_ids)) for word in tokens]
        lengths.append(len(tokens))
    return CorpusSide(np.array(words, np.uint32), compute_offsets(np.array(lengths, int)), list(word_ids))


_BLANKS = str.maketrans("\t\r\n", "   ")


def pair_sides(left: CorpusSide, right: CorpusSide, names: Sequence[object]) -> Corpus:
    """Return the corpus of two sides of equal length. `names` identifies them in the error message."""
    sizes = len(left.lengths), len(right.lengths)
    if sizes[0] != sizes[1]:
        longer = int(sizes[1] > sizes[0])
        raise InputError(
            f"{names[longer]}, line {min(sizes) + 1}: nothing to pair it with. "
            f"It has {max(sizes)} lines, and {names[1 - longer]} has {min(sizes)}."
        )
    return Corpus(left, right)


def _split_lines(text: bytes) -> tuple[Bytes, Integers, Integers]:
    """Return `text` as bytes that end with a newline, and the start and end offset of each line."""
    data = np.frombuffer(text if text[-1:] in b"\n" else text + b"\n", np.uint8)
    ends = np.flatnonzero(data == _NEWLINE)
    return data, np.concatenate([[0], ends + 1])[:-1], ends


@inlined
def _is_blank(byte: int) -> bool:
    return byte <= _SPACE and (byte == _SPACE or byte == _TAB or byte == _NEWLINE or byte == _RETURN)  # noqa: SIM109


@kernel
def _find_separators(
    text: Bytes, starts: Integers, ends: Integers, left_ends: Integers, right_starts: Integers
) -> None:
    """Split each line at its first `|||` token, or else at its tab. A blank line is a pair of empty sentences.

    For an invalid line, `left_ends` is `_NO_SEPARATOR` or `_TOO_MANY_TABS`.
    """
    for line in range(len(starts)):
        start, end = starts[line], ends[line]
        for k in range(start, end - 2):
            is_separator = text[np.uint64(k)] == _BAR and text[k + 1] == _BAR and text[k + 2] == _BAR
            if is_separator and _is_blank(text[k + 3]) and (k == start or _is_blank(text[k - 1])):
                left_ends[line], right_starts[line] = k, k + 3
                break
        else:
            tab, tab_count, column, has_words = _NO_SEPARATOR, 0, 0, False
            for k in range(start, end):
                if text[k] == _TAB:
                    tab, tab_count = tab if tab_count else k, tab_count + 1
                elif not _is_blank(text[k]):
                    column, has_words = tab_count, True
            left_ends[line] = right_starts[line] = end if not has_words else _TOO_MANY_TABS if column > 1 else tab


def _tokenize_side(text: Bytes, starts: Integers, ends: Integers) -> CorpusSide:
    words, bounds = np.empty((ends - starts + 1).sum() // 2, np.uint32), np.zeros(len(starts) + 1, np.int64)
    slot_count = 2**12 if len(words) < 2**16 else 2**18
    while True:
        slots, spans = np.zeros(slot_count, np.uint32), np.zeros((slot_count // 2, 2), np.int64)
        if vocabulary_size := _assign_word_ids(text, starts, ends, slots, spans, words, bounds):
            break
        slot_count *= 8
    view = text.data
    return CorpusSide(
        words[: bounds[-1]].copy(),
        bounds,
        [str(view[a:b], "utf-8", "surrogateescape") for a, b in spans[:vocabulary_size].tolist()],
    )


@kernel
def _assign_word_ids(
    text: Bytes, starts: Integers, ends: Integers, slots: WordIds, spans: Integers, words: WordIds, bounds: Integers
) -> int:
    """Assign ids from 1 in order of first occurrence. Return the vocabulary size, or 0 if `spans` is too short.

    `slots` is an open-addressing hash table of ids, and spans[id] holds a word's start and end offsets in `text`.
    """
    vocabulary_size, token_count, mask = 1, 0, len(slots) - 1
    for line in range(len(starts)):
        k = starts[line]
        while k < ends[line]:
            first, word_hash = k, 0
            while not _is_blank(text[np.uint64(k)]):
                word_hash = (word_hash ^ text[np.uint64(k)]) * 0x2545F4914F6CDD1D
                k += 1
            if k > first:
                slot = (word_hash >> 32) & mask
                while slots[slot] and not _is_same_word(text, first, k, spans[slots[slot], 0], spans[slots[slot], 1]):
                    slot = (slot + 1) & mask
                if not slots[slot]:
                    if vocabulary_size == len(spans):
                        return 0
                    slots[slot], spans[vocabulary_size, 0], spans[vocabulary_size, 1] = vocabulary_size, first, k
                    vocabulary_size += 1
                words[token_count] = slots[slot]
                token_count += 1
            k += 1
        bounds[line + 1] = token_count
    return vocabulary_size


@inlined
def _is_same_word(text: Bytes, start: int, end: int, other: int, other_end: int) -> bool:
    """Return whether text[start:end] equals text[other:other_end]."""
    if end - start != other_end - other:
        return False
    k = 0
    while k < end - start and text[np.uint64(start + k)] == text[np.uint64(other + k)]:
        k += 1
    return k == end - start
