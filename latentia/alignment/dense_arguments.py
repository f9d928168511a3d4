"""A small parallel corpus as the padded arguments of a Pyro alignment model. `align` handles large corpora."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from latentia.alignment.formats.corpora import read_corpus
from latentia.errors import InputError

MAX_DENSE_SIZE = 2_000_000  # the limit on entries in the translation table, and on possible links in the padded pairs


class DenseCorpus(NamedTuple):
    arguments: dict[str, Any]  # "source" and "target", each (pairs, longest length), and their lengths
    words: dict[str, Sequence[str]]  # each side's vocabulary, by index
    skipped_lines: list[int]  # the numbers of lines with an empty side


def read_dense_corpus(path: str) -> DenseCorpus:
    """Read the corpus at `path`. Each source sentence gets NULL at position 0."""
    corpus = read_corpus(path)
    if not (kept := (corpus.source.lengths > 0) & (corpus.target.lengths > 0)).any():
        raise InputError(f"{path} has no pair with words on both sides")
    source, target = corpus.source.mask_sentences(kept), corpus.target.mask_sentences(kept)
    link_count = kept.sum() * (source.lengths.max() + 1) * target.lengths.max()
    if (size := max(len(source.vocabulary) * len(target.vocabulary), link_count)) > MAX_DENSE_SIZE:
        raise InputError(
            f"{path} needs a dense table of {size:,} entries, above fit's limit of {MAX_DENSE_SIZE:,}. "
            f"Use: latentia align -i {path}"
        )
    arguments, words = dict[str, Any](), dict[str, Sequence[str]]()
    for name, side, null in ("source", source, 1), ("target", target, 0):
        word_ids, indices = np.unique(np.r_[[0] * null, side.words].astype(np.intp), return_inverse=True)
        lengths = side.lengths[kept]
        padded = np.zeros((len(lengths), null + lengths.max()), np.intp)
        padded[:, null:][np.arange(lengths.max()) < lengths[:, None]] = indices[null:]
        arguments |= {name: padded, f"{name}_lengths": lengths.astype(np.intp) + null}
        words[name] = [side.vocabulary[word_id] if word_id else "NULL" for word_id in word_ids]
    return DenseCorpus(arguments, words, (np.flatnonzero(~kept) + 1).tolist())
