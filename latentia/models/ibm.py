"""Word alignment: each target word picks a source position, and the word there translates into it.

`source` (N, L) and `target` (N, M) hold word ids, padded with any id; the lengths have shape (N,). Each source
sentence starts with NULL, id 0, which its length includes. The vocabularies have U and V words.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.ops.indexing import Vindex
from torch import Tensor

from latentia.limits import MAX_TABLE_SIZE, check_limit
from latentia.models.parameters import Prior, declare_simplex


def ibm1(
    source: Tensor,
    target: Tensor,
    source_lengths: Tensor,
    target_lengths: Tensor,
    p_source: Tensor | None = None,
    U: int | None = None,
    V: int | None = None,
    prior: Prior = None,
) -> None:
    """IBM Model 1: p(e, f, a) = P(e) Π_j t[e[a_j], f_j] / l, so every position is as likely as any other.

    `p_source` is P(e), from any language model; the default of 1 makes the likelihood p(f | e).
    """
    translation = declare_translation_table(source, target, U, V, prior)
    p_source = torch.tensor([1.0] * len(source)) if p_source is None else p_source
    is_in_sentence = torch.arange(source.shape[1]) < source_lengths[:, None, None]
    with pyro.plate("pairs", len(source), dim=-2) as n:
        pyro.factor("source", p_source.log()[:, None])
        sample_target_words(source, target, target_lengths, n, is_in_sentence.double(), translation)


def ibm2(
    source: Tensor,
    target: Tensor,
    source_lengths: Tensor,
    target_lengths: Tensor,
    U: int | None = None,
    V: int | None = None,
) -> None:
    """IBM Model 2: a table gives p(a_j | l, m, j). It starts at zero beyond the sentence, and EM preserves zeros."""
    translation, L, M = declare_translation_table(source, target, U, V), source.shape[1], target.shape[1]
    check_limit("the size of the position table, L × L × M × M,", (L * M) ** 2, MAX_TABLE_SIZE, "use ibm2_diagonal")
    uniform = torch.ones(L, L).tril() / torch.arange(1, L + 1)[:, None]
    position = declare_simplex("position", uniform[:, None, None].repeat(1, M, M, 1), None)
    with pyro.plate("pairs", len(source), dim=-2) as n:
        position_probs = position[source_lengths - 1, target_lengths - 1]
        sample_target_words(source, target, target_lengths, n, position_probs, translation)


def ibm2_diagonal(
    source: Tensor,
    target: Tensor,
    source_lengths: Tensor,
    target_lengths: Tensor,
    p_null: float = 0.08,
    U: int | None = None,
    V: int | None = None,
) -> None:
    """fast_align's Model 2: p(a_j = 0) = `p_null`, and otherwise p(a_j = i) ∝ exp(−tension × |i / l − j / m|)."""
    translation = declare_translation_table(source, target, U, V)
    tension = pyro.param("tension", torch.tensor(4.0))
    i, j = torch.arange(source.shape[1]), torch.arange(1, target.shape[1] + 1)[:, None]
    length = source_lengths[:, None, None]
    distance = (i / (length - 1) - j / target_lengths[:, None, None]).abs()  # (N, M, L)
    score, is_null, is_in_sentence = torch.exp(-tension * distance), (i == 0).long(), i < length
    word_probs = score / (score * (i >= 1) * is_in_sentence).sum(-1, keepdim=True)
    position_probs = is_in_sentence * p_null**is_null * ((1 - p_null) * word_probs) ** (1 - is_null)
    with pyro.plate("pairs", len(source), dim=-2) as n:
        sample_target_words(source, target, target_lengths, n, position_probs, translation)


def hmm_alignment(
    source: Tensor,
    target: Tensor,
    source_lengths: Tensor,
    target_lengths: Tensor,
    p_null: float = 0.08,
    reach: int = 8,
    U: int | None = None,
    V: int | None = None,
) -> None:
    """The HMM alignment model: a word comes from NULL and keeps the previous position, or jumps from that position.

    A state is a position, plus L if the word comes from NULL. Jumps of `reach` or more share one bucket, whose
    probability is divided evenly. The model is deficient: the probability of a jump off the sentence is lost, which
    is what gives the update of `jump` a closed form.
    """
    translation, L = declare_translation_table(source, target, U, V), source.shape[1]
    check_limit("the size of the jump table, 2 × reach + 1,", 2 * reach + 1, MAX_TABLE_SIZE)
    jump = declare_simplex("jump", torch.ones(2 * reach + 1) / (2 * reach + 1), None)

    position, is_linked = torch.arange(2 * L) % L, torch.tensor([True] * L + [False] * L)  # of each state
    words = torch.cat([source, torch.zeros_like(source)], 1)  # (N, 2L)
    bucket = (position - position[:, None] + reach).clamp(0, 2 * reach)  # (2L, 2L), from a state to the next
    is_reachable = (is_linked & (position >= 1) & (position < source_lengths[:, None])).double()  # (N, 2L)
    is_same_bucket = (bucket[:, :, None] == bucket[:, None]).double()
    bucket_size = torch.einsum("nu,stu->nst", is_reachable, is_same_bucket).clamp(min=1)
    jump_weights = (1 - p_null) * is_reachable[:, None] / bucket_size
    weights = torch.where(is_linked, jump_weights, p_null * (position == position[:, None]))  # (N, 2L, 2L)

    state = 0
    with pyro.plate("pairs", len(source)) as n:
        for j in pyro.markov(range(target.shape[1])):
            with poutine.mask(mask=j < target_lengths):
                previous = state
                state = pyro.sample(f"a_{j}", dist.Categorical(weights[n, previous]), infer={"enumerate": "parallel"})
                pyro.factor(f"unnormalised_{j}", weights[n, previous].sum(-1).log())  # undoes Categorical's division
                pyro.sample(f"jump_{j}", dist.Categorical(jump).mask(is_linked[state]), obs=bucket[previous, state])
                pyro.sample(f"f_{j}", dist.Categorical(translation[words[n, state]]), obs=target[:, j])


def declare_translation_table(
    source: Tensor, target: Tensor, U: int | None, V: int | None, prior: Prior = None
) -> Tensor:
    """Declare t[e, f] = p(f | e), with shape (U, V). The sizes default to the largest ids plus one."""
    U, V = U or int(source.max()) + 1, V or int(target.max()) + 1
    check_limit("the size of the translation table, U × V,", U * V, MAX_TABLE_SIZE, "latentia.align keeps a sparse one")
    return declare_simplex("translation", torch.ones(U, V) / V, prior)


def sample_target_words(
    source: Tensor, target: Tensor, lengths: Tensor, n: Tensor, position_probs: Tensor, t: Tensor
) -> None:
    """For each target word of pair `n` independently, sample a source position a, then a translation from `t`.

    `position_probs` broadcasts to (N, M, L), and need not be normalised.
    """
    with pyro.plate("words", target.shape[1], dim=-1) as j, poutine.mask(mask=j < lengths[:, None]):
        a = pyro.sample("a", dist.Categorical(position_probs), infer={"enumerate": "parallel"})
        pyro.sample("f", dist.Categorical(t[Vindex(source)[n[:, None], a]]), obs=target)
