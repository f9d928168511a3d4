"""A derived model bound to data: all that an engine needs, in NumPy alone.

The data are N rows: the points of a mixture, or the steps of all sequences end to end. A row's latents take
K joint states. Each factor of the model adds, for row n in state k and for each of its C columns,

    value[k, c, v] + gradient[k, c, v] · d + ½ dᵀ hessian[k, c, v] d,

where v = codes[n, c] and d = features[n, c] − centre[k, c, v]. That is exact about any centre.

    full Gaussian      C = 1, F = D, V = 1, degree 2        categorical        F = 0, V symbols, degree 0
    diagonal Gaussian  C = D, F = 1, V = 1, degree 2        mixing weights     C = 1, F = 0, V = 1, no codes
    Poisson            C = D, F = 1, V = 1, degree 1        binomial           F = 2: successes and failures
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from latentia.inference.constraints import DOMAINS, ConstraintName, ParameterDomain
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers

Params = Mapping[str, Array]  # by pyro.param name, in constrained space


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    constraint: ConstraintName  # a simplex lies along the last axis, a matrix along the last two

    @property
    def domain(self) -> ParameterDomain:
        return DOMAINS[self.constraint]


class Expansion(NamedTuple):
    """A factor's log-density about a centre. A value or gradient may be −∞, and 0 · −∞ is 0."""

    value: Array  # K × C × V
    gradient: Array  # K × C × V × F
    hessian: Array | None  # K × C × V × F × F, if the degree is 2


@dataclass(frozen=True)
class Factor:
    """One site of the model on every row. Its statistics have cells K × C × V.

    An entry is masked or missing, and adds nothing, if its code is −1 or all its features are NaN. Only a
    multivariate normal may have some NaN and some numbers; the engine integrates the NaN out.
    In an alignment the latent picks the data, so codes and features have a state axis after the rows.
    There a factor may be `lagged`: its states are the K × K pairs of the previous row's state and this one's.
    """

    name: str
    cells: tuple[int, int, int]
    degree: Literal[0, 1, 2]
    features: NDArray[Any] | None  # N × C × F; often a read-only view of the caller's data, to be widened in blocks
    codes: Integers | None  # N × C; None means 0 throughout
    expand: Callable[[Params, Array], Expansion]  # about a centre that broadcasts to K × C × V × F; 0 below degree 2
    lagged: bool = False


@dataclass(frozen=True)
class MarkovChain:
    """The Markov part, on the first latent, which has J states.

    Its statistics are counts named "start" (J) and "transition" (J × J, from row to column).
    A chain with row-dependent transitions runs as an alignment: its tables are 0, and lagged factors replace them.
    """

    lengths: Integers  # of the sequences, each at least 1; they sum to N
    log_start: Callable[[Params], Array]
    log_transition: Callable[[Params], Array]
    base: Array | None = None  # N × 1 or N × K²: the lagged terms that hold no parameter


@dataclass(frozen=True)
class Problem:
    structure: Literal["points", "chain", "alignment", "unknown"]  # the last has no factors, and runs on Pyro alone
    row_count: int
    latents: Mapping[str, int]  # each latent's number of values; the joint state runs over them in C order
    factors: tuple[Factor, ...]
    chain: MarkovChain | None
    base: Array | None  # N × 1 or N × K: the log-density's terms that hold no parameter
    parameters: Mapping[str, Parameter]
    initial: Params | None  # as written in the program; None for a built-in called by name
    # The generated M-step: (statistics, old parameters, names to hold fixed). An entry with no data keeps its value.
    m_step: Callable[[Statistics, Params, Collection[str]], Params]
    # Arrange arrays over rows, keyed by latent, as the program's sites are named and shaped.
    by_site: Callable[[Mapping[str, NDArray[Any]]], Mapping[str, NDArray[Any]]]
    weights: Array | None = None  # of each row, or of each sequence in a chain
    labels: Integers | None = None  # N: the first latent's value where it is known, else −1
    # What the method adds to the engine's log-likelihood to make its objective: a log-prior, or minus a divergence.
    penalty: Callable[[Params], float] | None = None
    # N: the power of each row's emission density in a chain. Only `StepWeightedEngine` applies it.
    step_weights: Array | None = None

    @property
    def state_count(self) -> int:
        """K, the number of joint states of a row's latents."""
        return prod(self.latents.values())

    @property
    def total_weight(self) -> float:
        """The total weight of the rows, which is N if they are unweighted."""
        if self.weights is None:
            return self.row_count
        return float(self.weights.sum() if self.chain is None else self.weights @ self.chain.lengths)

    def compute_penalty(self, params: Params) -> float:
        """Return `penalty(params)`, or 0 if there is no penalty."""
        return self.penalty(params) if self.penalty else 0.0

    def get_row_weights(self) -> Array:
        """Return the N rows' weights. In a chain, each row has its sequence's."""
        if self.weights is None:
            return np.ones(self.row_count)
        return self.weights if self.chain is None else np.repeat(self.weights, self.chain.lengths)

    def sum_weighted_scores(self, scores: Array) -> float:
        """Return the weighted sum of `scores`, one for each row or sequence. A score of weight 0 may be −∞."""
        weights = np.ones(len(scores)) if self.weights is None else self.weights
        return float(weights[weights > 0] @ scores[weights > 0])

    def select_rows(self, rows: Integers | slice, lengths: Integers | None, weights: Array | None) -> Problem:
        """Return the problem on `rows` alone, with new `weights`. In a chain they form sequences of `lengths`."""

        def select_from(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[rows]

        factors = tuple(
            replace(factor, features=select_from(factor.features), codes=select_from(factor.codes))
            for factor in self.factors
        )
        chain = self.chain
        if chain is not None and lengths is not None:
            chain = replace(chain, lengths=lengths, base=select_from(chain.base))
        row_count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        base, labels = select_from(self.base), select_from(self.labels)
        subset = replace(
            self, row_count=row_count, factors=factors, chain=chain, base=base, labels=labels, weights=weights
        )
        return replace(subset, step_weights=select_from(self.step_weights))

    def select_emission_factors(self) -> Problem:
        """Keep the factors whose data do not depend on the state, without a state axis. Only alignments have others."""
        if self.structure != "alignment":
            return self

        def is_state_independent(array: np.ndarray | None) -> bool:
            return array is None or np.array_equal(array[:, 1:], array[:, :-1], equal_nan=True)

        def drop_state_axis(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[:, 0]

        factors = (
            replace(factor, features=drop_state_axis(factor.features), codes=drop_state_axis(factor.codes))
            for factor in self.factors
            if not factor.lagged
            and factor.cells[0] > 1
            and is_state_independent(factor.features)
            and is_state_independent(factor.codes)
            if factor.features is not None or factor.codes is not None
        )
        return replace(self, factors=tuple(factors))


class Engine(Protocol):
    """The E-step of one problem. Only `run_e_step` uses the weights."""

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        """Return the expected statistics and the log-likelihood; if `hard`, those of the most probable states."""

    def compute_scores(self, params: Params) -> Array:
        """Return the log-likelihood of each row, or of each sequence in a chain."""

    def compute_posterior(self, params: Params) -> Array:
        """Return the N × K posterior probabilities of the joint states."""

    def decode(self, params: Params) -> Integers:
        """Return the N jointly most probable states."""
