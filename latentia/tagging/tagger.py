"""A part-of-speech tagger: a bigram HMM estimated from tagged sentences and decoded by the Viterbi algorithm.

It has two language-independent extensions. The most frequent words get lexicalized states, since "to" and "of" have
different successors although both are prepositions. And a spelling model gives each word a prior over tags, which
is the only evidence for an unseen word.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from latentia.errors import InputError
from latentia.formats import saved
from latentia.inference.engines.fast.viterbi import run_viterbi
from latentia.runtime.array_types import Array, Integers
from latentia.tagging.spelling import SpellingModel

LEXICALIZED_WORD_COUNT = 100  # the most frequent words, which may get lexicalized states
MIN_LEXICALIZED_FREQUENCY = 20  # occurrences of a (word, tag) pair for it to become a state
MAX_RARE_FREQUENCY = 10  # the spelling model is trained on words of at most this frequency
SPELLING_PSEUDO_COUNT = 1.0  # the weight of the spelling prior, in occurrences of the word
MAX_TAG_COUNT = 300
_BATCH_SIZE = 500  # sentences decoded at a time

type Sentences = Sequence[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Tagger:
    tags: Sequence[str]
    words: Sequence[str]
    counts: Integers  # words × tags
    lexicalized_states: Sequence[tuple[str, int]]  # (lowercase word, tag index); numbered after the tags
    transition_counts: Array  # (states + 1) × (states + 1); the last index is the sentence boundary
    spelling: SpellingModel
    column: str  # the CoNLL-U field of the tags: "upos" or "xpos"

    @staticmethod
    def train(sentences: Sentences, tagged: Sentences, column: str = "upos") -> Tagger:
        """Estimate a tagger from `sentences` and their tags, `tagged`.

        >>> tagger = Tagger.train([["dogs", "walked"], ["cats", "jumped"]], [["NOUN", "VERB"]] * 2)
        >>> tagger.tag([["birds", "hopped"]])
        [['NOUN', 'VERB']]
        """
        pairs = [pair for columns in zip(sentences, tagged, strict=True) for pair in zip(*columns, strict=True)]
        words, tags = (_build_index(sorted(set(names))) for names in zip(*pairs, strict=True))
        if len(tags) > MAX_TAG_COUNT:
            raise InputError(f"there are {len(tags)} different tags, and the tagger takes at most {MAX_TAG_COUNT}")
        counts = np.zeros((len(words), len(tags)), np.int32)
        np.add.at(counts, tuple(np.array([(words[word], tags[tag]) for word, tag in pairs]).T), 1)

        keys = [(word.lower(), tags[tag]) for word, tag in pairs]
        common_words = dict(Counter(word for word, _ in keys).most_common(LEXICALIZED_WORD_COUNT))
        frequent_keys = (key for key, count in Counter(keys).items() if count >= MIN_LEXICALIZED_FREQUENCY)
        lexicalized = sorted(key for key in frequent_keys if key[0] in common_words)
        state_indices = {key: state for state, key in enumerate(lexicalized, len(tags))}
        boundary = len(tags) + len(lexicalized)
        offsets = np.cumsum([0, *map(len, sentences)])
        path = np.insert([state_indices.get(key, key[1]) for key in keys], offsets, boundary)
        transition_counts = np.zeros((boundary + 1, boundary + 1))
        np.add.at(transition_counts, (path[:-1], path[1:]), 1)

        is_rare = counts.sum(1) <= max(MAX_RARE_FREQUENCY, int(counts.sum(1).min()))
        spelling = SpellingModel.fit([word for word in words if is_rare[words[word]]], counts[is_rare])
        return Tagger(list(tags), list(words), counts, lexicalized, transition_counts, spelling, column)

    def tag(self, sentences: Sentences) -> list[list[str]]:
        tags = (
            self.tags[tag]
            for start in range(0, len(sentences), _BATCH_SIZE)
            for tag in self._decode(list(filter(None, sentences[start : start + _BATCH_SIZE])))
        )
        return [[next(tags) for _ in sentence] for sentence in sentences]

    def has_word(self, word: str) -> bool:
        return word in self._word_indices

    def save(self, path: str | Path) -> None:
        header = {
            "tags": self.tags,
            "words": self.words,
            "own": self.lexicalized_states,
            "clues": list(self.spelling.feature_indices),
        }
        arrays = {"counts": self.counts, "moves": self.transition_counts, "effects": self.spelling.coefficients}
        saved.write_archive(path, "tagger", {**header, "column": self.column}, arrays)

    @staticmethod
    def load(path: str | Path) -> Tagger:
        with saved.open_archive(path, "tagger") as (header, arrays):
            spelling = SpellingModel(_build_index(header["clues"]), arrays["effects"])
            lexicalized = [(word, tag) for word, tag in header["own"]]
            tags, words, column = header["tags"], header["words"], header["column"]
            return Tagger(tags, words, arrays["counts"], lexicalized, arrays["moves"], spelling, column)

    def _decode(self, sentences: Sentences) -> Integers:
        """Return the tag index of each token of the non-empty `sentences`, concatenated."""
        if not sentences:
            return np.zeros(0, int)
        tokens = [word for sentence in sentences for word in sentence]
        lengths = np.array([len(sentence) for sentence in sentences])
        vocabulary, log_transitions = _build_index(sorted(set(tokens))), self._log_transitions
        scores = self._compute_log_emissions(list(vocabulary))[[vocabulary[word] for word in tokens]]
        scores[np.cumsum(lengths) - 1] += log_transitions[:-1, -1]
        path = run_viterbi(log_transitions[-1, :-1], log_transitions[:-1, :-1], scores, lengths)[0]
        return self._state_tags[path]

    def _compute_log_emissions(self, words: Sequence[str]) -> Array:
        """Return log p(word | state) + const(word), as log p(state | word) − log p(state): words × states."""
        tag_probs = self.spelling.predict_proba(words)
        rows = np.array([self._word_indices.get(word, -1) for word in words])
        exact_counts = self.counts[rows] * (rows >= 0)[:, None]
        lowered, totals = self._lowercase_counts
        other_case_counts = totals[[lowered.get(word.lower(), -1) for word in words]] - exact_counts
        discount = np.minimum(1, 2 / np.maximum(other_case_counts.sum(1, keepdims=True), 1))  # to a total of 2 at most
        for counts in discount * other_case_counts, exact_counts:
            total = SPELLING_PSEUDO_COUNT + counts.sum(1, keepdims=True)
            tag_probs = (SPELLING_PSEUDO_COUNT * tag_probs + counts) / total
        state_probs = np.pad(tag_probs, ((0, 0), (0, len(self.lexicalized_states))))
        for row, word in enumerate(words):
            for state in self._states_by_word.get(word.lower(), ()):
                tag = self._state_tags[state]
                state_probs[row, state], state_probs[row, tag] = tag_probs[row, tag], 0
        with np.errstate(divide="ignore"):
            return np.log(state_probs / (self.transition_counts[:-1].sum(1) + 1))

    @cached_property
    def _log_transitions(self) -> Array:
        """(states + 1) × (states + 1), with Witten-Bell backoff from a state to its tag, and from a tag to unigrams."""

        def smooth_counts(counts: Array, backoff: Array, backoff_weight: float) -> Array:
            pseudo_count = backoff_weight * (counts > 0).sum(1, keepdims=True) + 1e-3
            return (counts + pseudo_count * backoff) / (counts.sum(1, keepdims=True) + pseudo_count)

        counts = self.transition_counts
        membership = np.eye(len(self.tags) + 1)[np.append(self._state_tags, len(self.tags))]  # states × tags
        state_totals = counts.sum(0) + 1
        tag_totals = state_totals @ membership
        tag_to_tag = smooth_counts(membership.T @ counts @ membership, tag_totals / tag_totals.sum(), 1)
        backoff = tag_to_tag @ membership.T * state_totals / (membership @ tag_totals)
        tag_to_state = smooth_counts(membership.T @ counts, backoff, 3)
        return np.log(smooth_counts(counts, membership @ tag_to_state, 3))

    @cached_property
    def _state_tags(self) -> Integers:
        return np.array([*range(len(self.tags)), *(tag for _, tag in self.lexicalized_states)])

    @cached_property
    def _word_indices(self) -> dict[str, int]:
        return _build_index(self.words)

    @cached_property
    def _lowercase_counts(self) -> tuple[dict[str, int], Integers]:
        """Each lowercase word's index, and its tag counts over all casings. The last row, for unseen words, is 0."""
        lowered = _build_index(list(dict.fromkeys(map(str.lower, self.words))))
        totals = np.zeros((len(lowered) + 1, len(self.tags)), int)
        np.add.at(totals, [lowered[word.lower()] for word in self.words], self.counts)
        return lowered, totals

    @cached_property
    def _states_by_word(self) -> dict[str, list[int]]:
        states: dict[str, list[int]] = {}
        for state, (word, _) in enumerate(self.lexicalized_states, len(self.tags)):
            states.setdefault(word, []).append(state)
        return states


def _build_index(names: Sequence[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}
