"""Word alignment: train on a corpus, align it or new text, symmetrise links and score them."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from latentia.alignment import agreement, directed
from latentia.alignment.agreement import AgreementModel
from latentia.alignment.corpus import Corpus
from latentia.alignment.derived_updates import get_row_normalizer
from latentia.alignment.directed import DirectedModel
from latentia.alignment.formats import lexicons, saved_models
from latentia.alignment.formats.corpora import Sentence
from latentia.alignment.formats.links import read_gold
from latentia.alignment.inputs import CorpusInput, FilePath, LinksInput, load_corpus, load_links, mask_unalignable_pairs
from latentia.alignment.links import Accuracy, Links, compute_accuracy, symmetrize_links
from latentia.alignment.settings import AlignerSettings
from latentia.alignment.sparse_table import Lexicon
from latentia.alignment.spelling import fold_case
from latentia.errors import InputError
from latentia.formats import saved
from latentia.reports.progress import track_progress
from latentia.runtime.array_types import Array


@dataclass(frozen=True)
class Alignment:
    links: Links
    scores: Array  # of each pair; NaN for one that was left out
    aligner: Aligner = field(repr=False)
    history: tuple[float, ...] = ()  # the log-likelihood before each update; with agreement, the mean score


def align(
    corpus: CorpusInput, right: CorpusInput | None = None, *, progress: bool = False, client: Any = None, **options: Any
) -> Alignment:
    """Train on a corpus and align it. The options are the fields of `AlignerSettings`.

    The corpus is a file or a list of (left, right); with `right`, each side is a file or a list of sentences.
    A sentence is a string or a list of words.

    >>> pairs = [("das haus", "the house"), ("das buch", "the book"), ("ein buch", "a book")]
    >>> align(pairs).links[1]
    [(0, 0), (1, 1)]
    """
    if unknown := options.keys() - {option.name for option in fields(AlignerSettings)}:
        raise InputError(f"align has no option {min(unknown)!r}")
    settings = AlignerSettings(**options)
    if settings.uses_agreement and client is not None:
        raise InputError("agreement keeps each pair's links between rounds, so it runs on one machine only")
    parallel_text = mask_unalignable_pairs(load_corpus(corpus, right), settings.max_length)
    if not len(parallel_text.source.words):
        raise InputError("the corpus has no pair with words on both sides")
    history: list[float] = []
    models: AgreementModel | list[DirectedModel]
    steps = (
        settings.update_count
        if settings.uses_agreement
        else len(settings.build_training_config().stages) * len(settings.directions)
    )
    with track_progress(
        history, progress, "objective {:.6g}", desc="aligning", total=steps + 1, unit=" passes"
    ) as report:
        if settings.uses_agreement:
            models = agreement.train_by_agreement(
                parallel_text, settings.update_count, settings.null_probability, get_row_normalizer(), report
            )
        else:
            models = [
                directed.train_directed(
                    _swap_if_reversed(parallel_text, reverse), settings.build_training_config(), report, client
                )
                for reverse in settings.directions
            ]
        return replace(Aligner(settings, models).decode(parallel_text), history=tuple(history))


@dataclass(frozen=True)
class Aligner:
    """A trained model. The links of a pair do not depend on the other pairs."""

    settings: AlignerSettings
    models: AgreementModel | list[DirectedModel] = field(repr=False)

    def align(self, corpus: CorpusInput, right: CorpusInput | None = None) -> Alignment:
        return self.decode(mask_unalignable_pairs(load_corpus(corpus, right), self.settings.max_length))

    def decode(self, text: Corpus) -> Alignment:
        if not len(text.source.words):
            links, scores = Links.from_lists([[]] * len(text)), np.zeros(len(text))
        elif isinstance(self.models, AgreementModel):
            links, scores = self.models.decode(text, self.settings.link_threshold)
        else:
            decoded = [(reverse, *model.decode(_swap_if_reversed(text, reverse))) for reverse, model in self._directed]
            directions = [links.swapped if reverse else links for reverse, links, _ in decoded]
            links = (
                symmetrize_links(directions[0], directions[1], self.settings.symmetrise)
                if self.settings.symmetrise
                else directions[0]
            )
            scores = np.mean([scores for _, _, scores in decoded], 0)
        return Alignment(links, np.where(text.source.lengths > 0, scores, np.nan), self)

    def posterior(self, left: Sentence, right: Sentence) -> Array:
        """Return the probability of each link, shape (left words, right words), averaged over the directions."""
        pair = load_corpus([left], [right])
        n, m = len(pair.source.words), len(pair.target.words)
        if not 0 < min(n, m) <= max(n, m) <= self.settings.max_length:
            raise InputError(f"each side must have from 1 to {self.settings.max_length} words, not {n} and {m}")
        if isinstance(self.models, AgreementModel):
            return self.models.compute_posterior(pair).reshape(m, -1)[:, 1:].T
        cells = [
            (reverse, model.compute_posterior(_swap_if_reversed(pair, reverse))) for reverse, model in self._directed
        ]
        return np.mean([p.reshape(n, -1)[:, 1:] if reverse else p.reshape(m, -1)[:, 1:].T for reverse, p in cells], 0)

    def plot(self, left: Sentence, right: Sentence) -> Any:
        """Return a matplotlib figure of the posterior, with the decoded links marked."""
        from latentia.alignment.plots import plot_posterior

        pair, posterior = load_corpus([left], [right]), self.posterior(left, right)
        source, target = (  # matplotlib rejects the surrogate escapes that stand for bytes outside UTF-8
            [word.encode(errors="surrogateescape").decode(errors="replace") for word in side.get_sentence(0)]
            for side in pair.sides
        )
        return plot_posterior(source, target, posterior, self.decode(pair).links[0])

    def translations(self, word: str, count: int = 5, reverse: bool | None = None) -> list[tuple[str, float]]:
        """Return the `count` most probable translations of `word`, from the left side or with `reverse` the right."""
        lexicon = self.lexicon(reverse)
        form = fold_case(word) if isinstance(self.models, AgreementModel) else word
        if form not in lexicon.source:
            side = "right" if (self.settings.reverse if reverse is None else reverse) else "left"
            raise InputError(f"{word!r} was not on the {side} side of the training text")
        entries = np.flatnonzero(lexicon.rows == lexicon.source.index(form))
        best = entries[np.argsort(-lexicon.probabilities[entries], kind="stable")[:count]]
        return [(lexicon.target[lexicon.columns[k]], float(lexicon.probabilities[k])) for k in best]

    def lexicon(self, reverse: bool | None = None) -> Lexicon:
        is_reversed = bool(self.settings.reverse if reverse is None else reverse)
        if is_reversed not in self._lexicons:
            if isinstance(self.models, AgreementModel):
                self._lexicons[is_reversed] = self.models.build_lexicon(is_reversed)
            elif is_reversed in self.settings.directions:
                self._lexicons[is_reversed] = dict(self._directed)[is_reversed].build_lexicon()
            else:
                raise InputError(
                    f"this model was trained {'without' if is_reversed else 'with'} reverse (-r), one way only"
                )
        return self._lexicons[is_reversed]

    def save(self, path: FilePath) -> None:
        header, arrays = saved_models.pack_models(self.models)
        settings = {name: np.array(value).item() for name, value in asdict(self.settings).items()}
        saved.write_archive(path, "word aligner", {"settings": settings, **header}, arrays)

    @staticmethod
    def load(path: FilePath) -> Aligner:
        with saved.open_archive(path, "word aligner") as (header, arrays):
            settings = AlignerSettings(**header["settings"])
            if settings.uses_agreement:
                return Aligner(
                    settings,
                    saved_models.unpack_agreement_model(
                        header, arrays, settings.null_probability, get_row_normalizer()
                    ),
                )
            indices, null = range(len(settings.directions)), bool(settings.null)
            return Aligner(
                settings,
                [
                    saved_models.unpack_directed_model(header, arrays, k, null, settings.null_probability)
                    for k in indices
                ],
            )

    @staticmethod
    def from_table(path: FilePath, length_ratio: float = 1.0, **options: Any) -> Aligner:
        """Load IBM 1 or the diagonal model from the translation table at `path`, in fast_align's format."""
        settings = AlignerSettings(**options)
        if settings.program not in ("ibm1", "ibm2_diagonal") or settings.symmetrise:
            raise InputError("a table of translations makes only ibm1 or the diagonal model, in one direction")
        return Aligner(
            settings,
            [directed.build_from_lexicon(lexicons.read_lexicon(path), settings.build_training_config(), length_ratio)],
        )

    @cached_property
    def _lexicons(self) -> dict[bool, Lexicon]:
        return {}

    @property
    def _directed(self) -> list[tuple[bool, DirectedModel]]:
        assert isinstance(self.models, list)
        return list(zip(self.settings.directions, self.models, strict=True))


def symmetrise(forward: LinksInput, reverse: LinksInput, method: str = "grow-diag-final-and") -> Links:
    """Combine two directions' links by `method`. Each is a file or a list, with the left position first."""
    return symmetrize_links(load_links(forward), load_links(reverse), method)


def score(links: LinksInput, gold: LinksInput, possible: LinksInput = ()) -> Accuracy:
    """Score `links` against `gold`, which covers the first pairs. A gold file marks its possible links as `i?j`."""
    sure, allowed = read_gold(gold) if isinstance(gold, str | Path) else (Links.from_lists(gold), load_links(possible))
    return compute_accuracy(load_links(links), sure, allowed)


def _swap_if_reversed(corpus: Corpus, reverse: bool) -> Corpus:
    return corpus.swapped if reverse else corpus
