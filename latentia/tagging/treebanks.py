"""Train, apply and evaluate a tagger on treebanks."""

from collections.abc import Sequence
from typing import NamedTuple

from latentia.tagging.conllu import Treebank, TreebankWord
from latentia.tagging.tagger import Tagger


class TaggingAccuracy(NamedTuple):
    """The fields are the keys of `latentia tag score --json`."""

    accuracy: float
    words: int
    unseen_accuracy: float | None  # None if every word occurred in training
    unseen: int


def train_tagger(sentences: Sequence[Sequence[TreebankWord]], column: str = "upos") -> Tagger:
    """Train on `sentences`, whose tags were read from the CoNLL-U field `column`."""
    return Tagger.train(_list_forms(sentences), [[word.tag for word in sentence] for sentence in sentences], column)


def tag_treebank(tagger: Tagger, treebank: Treebank) -> list[str]:
    """Return the predicted tag of each of `treebank.words`."""
    return [tag for tags in tagger.tag(_list_forms(treebank.sentences)) for tag in tags]


def compute_accuracy(tagger: Tagger, treebank: Treebank) -> TaggingAccuracy:
    """Compare the predicted tags with those of `treebank`, on all words and on those absent from the training data."""
    words = treebank.words
    matches = [word.tag == tag for word, tag in zip(words, tag_treebank(tagger, treebank), strict=True)]
    unseen = [is_match for word, is_match in zip(words, matches, strict=True) if not tagger.has_word(word.form)]
    unseen_accuracy = sum(unseen) / len(unseen) if unseen else None
    return TaggingAccuracy(sum(matches) / len(matches), len(matches), unseen_accuracy, len(unseen))


def _list_forms(sentences: Sequence[Sequence[TreebankWord]]) -> list[list[str]]:
    return [[word.form for word in sentence] for sentence in sentences]
