"""Spelling features: prefixes that group a word's inflections, and signatures that detect cognates."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from anyascii import anyascii
from numpy.typing import NDArray

from latentia.alignment.corpus import compute_offsets

Signatures = NDArray[np.uint64]
SIGNATURE_WORD_COUNT = 4  # of 64 bits, in a signature


def fold_case(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()


def get_prefix(word: str, letters: int | None) -> str:
    """Return the first `letters` letters of `word`. A Chinese, Japanese or Korean character counts as three.

    >>> get_prefix("maisons", 5), get_prefix("学校教育", 5), get_prefix("학교에서", 3)
    ('maiso', '学校', '학')
    """
    if letters is None or max(word, default="") < "\u1100":
        return word[:letters]
    for count, character in enumerate(word, 1):
        letters -= 3 if unicodedata.east_asian_width(character) == "W" else 1
        if letters <= 0:
            return word[:count]
    return word


def compute_signatures(words: Sequence[str]) -> Signatures:
    """Return each word's set of transliterated letter bigrams, hashed to bits, shape (words, SIGNATURE_WORD_COUNT)."""
    padded = [f" {word if word.isascii() else anyascii(word).lower()} " for word in words]
    letters = np.frombuffer("".join(padded).encode(), np.uint8).astype(np.uint64)
    lengths = np.array([len(word) for word in padded])
    bit = (letters * 128 + np.roll(letters, -1)) * 2654435761 >> 16 & (64 * SIGNATURE_WORD_COUNT - 1)
    inside = np.ones(len(letters), bool)
    inside[compute_offsets(lengths)[1:] - 1] = False
    signatures, word = (
        np.zeros((len(words), SIGNATURE_WORD_COUNT), np.uint64),
        np.repeat(np.arange(len(words)), lengths - 1),
    )
    np.bitwise_or.at(signatures, (word, bit[inside] >> 6), 1 << (bit[inside] & 63))
    return signatures
