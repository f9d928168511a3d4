"""The HMM trained by agreement."""

from collections import Counter

import numpy as np
import pytest
from alignment.textbook import make_translated_pairs, run_forward_backward
from numpy.testing import assert_allclose

from latentia.alignment import agreement
from latentia.alignment.agreement import (
    BACKOFF_PSEUDO_COUNTS,
    COGNATE_PRIOR,
    DICE_THRESHOLD,
    NULL_PRIOR,
    PREFIX_LENGTHS,
    AgreementEStep,
)
from latentia.alignment.derived_updates import get_row_normalizer
from latentia.alignment.inputs import load_corpus
from latentia.alignment.spelling import compute_signatures
from latentia.api.aligning import align, score


def compute_dice(a, b):
    x, y = compute_signatures([a, b])
    return 2 * np.bitwise_count(x & y).sum() / (np.bitwise_count(x).sum() + np.bitwise_count(y).sum())


def test_round_matches_derived_leave_one_out_update():
    pairs = [([*e, "radio"], [*f, "радио"]) for e, f in make_translated_pairs(12, word_count=20)[0]]
    corpus, block_counts, update = load_corpus(pairs), {}, get_row_normalizer()
    model = agreement.build_untrained_model(corpus, 0.2, update)
    for _ in range(2):
        model, _ = agreement.update_model(model, {0: corpus}, block_counts)
    old = np.zeros(corpus.cell_offsets[-1])
    old[block_counts[0].cells] = block_counts[0].weights
    links = [
        old[a:b].reshape(len(f), -1)[:, 1:].T
        for (_, f), a, b in zip(pairs, corpus.cell_offsets, corpus.cell_offsets[1:], strict=False)
    ]

    def compute_posterior(pairs, links, estimates, language):
        """Return the posterior of the first pair, with its second side as the target."""
        joint, linked, frequency, aligned = Counter(), Counter(), Counter(), Counter()
        for (source, target), weights in zip(pairs, links, strict=True):
            frequency.update((k, f[:k]) for f in target for k in PREFIX_LENGTHS)
            for (i, j), weight in np.ndenumerate(weights):
                aligned[target[j]] += weight
                for k in PREFIX_LENGTHS:
                    joint[k, source[i][:k], target[j][:k]] += weight
                    linked[k, source[i][:k]] += weight
        (source, target), left_out, words = pairs[0], links[0], sum(len(f) for _, f in pairs)
        emission, rate = np.zeros((len(target), len(source) + 1)), (words - aligned.total() + 1) / (words + 2)
        for j, f in enumerate(target):
            unlinked = frequency[None, f] - 1 - (aligned[f] - left_out[:, j].sum())
            emission[j, 0] = 0.2 * (unlinked / rate + NULL_PRIOR) / (frequency[None, f] - 1 + NULL_PRIOR)
            for i, e in enumerate(source):
                ratio = (
                    1
                    + COGNATE_PRIOR
                    * (max(0, compute_dice(e, f) - DICE_THRESHOLD) / (1 - DICE_THRESHOLD)) ** 2
                    * words
                    / frequency[None, f]
                )
                for k, alpha in zip(PREFIX_LENGTHS, np.multiply(BACKOFF_PSEUDO_COUNTS, model.prior_scale), strict=True):
                    p, others = frequency[k, f[:k]] / words, joint[k, e[:k], f[:k]] - left_out[i, j]
                    ratio = (
                        update.compute_entry(others + alpha * p * ratio, linked[k, e[:k]] - left_out[i].sum() + alpha)
                        / p
                    )
                emission[j, i + 1] = 0.8 * ratio
        jump_classes = [0, *(estimates.jump_class[language.stem_indices[-1][f]] for f in target), 0]
        jumps = estimates.jumps[0, jump_classes[1:]] * estimates.jumps[1, jump_classes[:-1]]
        return run_forward_backward(emission, jumps / jumps.sum(1, keepdims=True), closed=True)[1][:, 1:]

    forward = compute_posterior(pairs, links, model.stem_parameters[1], model.vocabularies[1])
    reverse = compute_posterior(
        [p[::-1] for p in pairs], [w.T for w in links], model.stem_parameters[0], model.vocabularies[0]
    )
    cells, _, sides = AgreementEStep(model, corpus)(corpus, block_counts[0], count_jumps=True)
    assert_allclose(cells[: corpus.cell_offsets[1]].reshape(len(forward), -1)[:, 1:], forward * reverse.T, atol=1e-4)
    for side in sides:  # a jump for each linked word, and one to end each pair
        assert side.linked.sum() + len(pairs) <= side.jump_counts[0].sum() <= len(side.words) + len(pairs)


def test_agreement_halves_directed_error_on_inflected_corpus():
    pairs, gold = make_translated_pairs(400)
    plain = align(pairs, diagonal=True, learn_tension=True, variational=True, symmetrise="grow-diag-final-and")
    assert score(align(pairs, model="hmm").links, gold).error_rate < score(plain.links, gold).error_rate / 2


def test_subsampled_early_rounds_keep_error_low(monkeypatch):
    pairs, gold = make_translated_pairs(1500)
    monkeypatch.setattr(agreement, "BLOCK_CELL_COUNT", 2000)
    assert score(align(pairs, model="hmm").links, gold).error_rate < 0.02


@pytest.fixture(scope="module")
def trained():
    pairs, _ = make_translated_pairs(500)
    return pairs, align(pairs, model="hmm")


def test_swapping_sides_swaps_links(trained):
    pairs, result = trained
    swapped = align([pair[::-1] for pair in pairs], model="hmm").links
    assert score(swapped.swapped, result.links).error_rate < 1e-3


def test_links_are_case_insensitive(trained):
    pairs, result = trained
    mixed_case = [([e.upper() if k % 2 else e for e in source], target) for k, (source, target) in enumerate(pairs)]
    assert align(mixed_case, model="hmm").links == result.links


def test_unseen_words_are_linked_by_spelling_and_by_stem(trained):
    pairs, result = trained
    assert result.aligner.align([("Washington 1987 Berlin", "Берлин 1987 Вашингтон")]).links == [
        [(0, 2), (1, 1), (2, 0)]
    ]
    common = [word for word, _ in Counter(e for source, _ in pairs for e in source).most_common(1)]
    unseen = result.aligner.translations(common[0])[0][0][:6] + "ях"
    for index, target in enumerate([[unseen, "шшш"], ["шшш", unseen]]):
        assert result.aligner.posterior(common[:1], target).argmax() == index


def test_links_are_cells_above_threshold(trained):
    pairs, result = trained
    for pair, links in zip(pairs[:20], result.links, strict=False):
        assert [tuple(cell) for cell in np.argwhere(result.aligner.posterior(*pair) > 0.4)] == links
