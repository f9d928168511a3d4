"""The E-step of a chain: the forward, backward and Viterbi recursions."""

from dataclasses import dataclass

from sympy import Mul, S, Symbol

from latentia.algebra.substitution import make_fresh_index, substitute_symbols
from latentia.algebra.terms import (
    Delta,
    IndexRange,
    Maximum,
    MaxPaths,
    Paths,
    Prod,
    Sum,
    SumPaths,
    Term,
    Var,
    make_index,
)
from latentia.derivations.expectation import Marginals, get_marginal_ranges
from latentia.derivations.likelihood import (
    Probabilities,
    find_states,
    multiply_row_factors,
    partition_sites,
    reduce_over_latents,
    substitute_old_parameters,
    substitute_states,
)
from latentia.derivations.program import Program, make_indexed_var, reduce_over
from latentia.derivations.steps import DerivationBuilder


@dataclass(frozen=True)
class Trellis:
    """One sequence's joint density is first(z_1) Π_{t≥2} later(z_{t−1}, z_t, t), with any other latents summed out."""

    z: Var
    sequences: tuple[IndexRange, ...]
    time: IndexRange
    previous_state: IndexRange  # j, the value of z_{t−1}
    state: IndexRange  # k, the value of z_t
    first: Term
    later: Term
    outer_factors: Term  # of the joint density, from the sites outside the loop over time
    path_index: Symbol  # u, which runs over the steps of a path while t is fixed

    def get_ranges(self, first_step: int = 0) -> tuple[IndexRange, ...]:
        """Return the ranges of the sequence and of t, skipping `first_step` steps."""
        return (*self.sequences, self.time._replace(lo=self.time.lo + first_step))

    def substitute(self, term: Term, t: Term, k: Term) -> Term:
        return substitute_symbols(term, {self.time.index: t, self.state.index: k})

    def reduce_prefixes(self, reduction: type[Paths]) -> Term:
        """Sum or maximise the density of steps 1 to t over the paths with z_t = k."""
        t, start, _ = self.time
        first = substitute_symbols(self.first, {self.state.index: self._get_state_at(start)})
        return self._reduce_paths(reduction, first, start, t)

    def sum_suffixes(self) -> Term:
        """Sum the density of steps t + 1 to T over the paths with z_t = k."""
        t, _, T = self.time
        return self._reduce_paths(SumPaths, S.One, t, T)

    def _get_state_at(self, t: Term) -> Var:
        return substitute_symbols(self.z, {self.time.index: t})

    def _reduce_paths(self, reduction: type[Paths], first: Term, lo: Term, hi: Term) -> Term:
        u, j, k = self.path_index, self.previous_state.index, self.state.index
        step = {self.time.index: u, j: self._get_state_at(u - 1), k: self._get_state_at(u)}
        density = Delta(self.z, k) * first * Prod(substitute_symbols(self.later, step), u, lo + 1, hi)
        return reduction.over(density, self._get_state_at(u), self.state.lo, self.state.hi, [IndexRange(u, lo, hi)])


def is_chain(program: Program) -> bool:
    """Whether the first latent is the only lagged one, and its lag is one step."""
    return program.lags == {program.shift_back(program.latents[0].var)}


def build_trellis(program: Program) -> Trellis:
    """Return the trellis of `program` at the current parameters."""
    old = substitute_old_parameters(program)
    *sequences, time = old.rows
    inner, outer = partition_sites(old)
    time_ranges = {site: next(s for s in site.ranges if s.index == time.index) for site in inner}
    first_sites = [site for site, s in time_ranges.items() if s.lo == time.lo or s.lo == s.hi == time.hi]
    later_sites = [site for site, s in time_ranges.items() if s.hi != time.lo]
    first = multiply_row_factors(first_sites, (*sequences, time._replace(hi=time.lo)))
    later = multiply_row_factors(later_sites, (*sequences, time._replace(lo=time.lo + 1)))
    (_, previous_state), (z, state), *other_states = states = find_states(old, first * later)

    def sum_other_latents(row: Term) -> Term:
        dependent = Mul(*(f for f in Mul.make_args(row) if any(f.has(cell) for cell, _ in other_states)))
        return substitute_states(row / dependent * Sum.over(dependent, (s for _, s in other_states)), states)

    used_indices = {*program.letters.values(), *map(make_index, program.used_letters)}
    return Trellis(
        z,
        tuple(sequences),
        time,
        previous_state,
        state,
        first=substitute_symbols(sum_other_latents(first), {time.index: time.lo}),
        later=sum_other_latents(later),
        outer_factors=Mul(*(reduce_over(Prod, site.factor, site.ranges) for site in outer)),
        path_index=make_fresh_index(make_index("u"), used_indices),
    )


def derive_recursions(builder: DerivationBuilder, program: Program, marginals: Marginals, p: Probabilities) -> None:
    """Derive the forward-backward algorithm and, for a single latent, the Viterbi algorithm."""
    chain = build_trellis(program)
    alpha, beta, delta = (
        make_indexed_var(builder.allocate_letter(letter), (*chain.get_ranges(), chain.state))
        for letter in (r"\alpha", r"\beta", r"\delta")
    )
    builder.section = "The forward and backward recursions"
    _derive_forward(builder, chain, alpha, p.likelihood)
    _derive_backward(builder, chain, beta)
    _derive_smoothing(builder, chain, alpha, beta, program, marginals)
    if len(program.latents) == 1:
        builder.section = "The Viterbi recursion"
        _derive_viterbi(builder, chain, delta, reduce_over_latents(program, p.joint, MaxPaths))


def _derive_forward(builder: DerivationBuilder, chain: Trellis, alpha: Var, likelihood: Var) -> None:
    """α_t(k) = Σ_j α_{t−1}(j) later(j, k, t), and p(x) = Σ_j α_T(j)."""
    (t, start, T), j, k = chain.time, chain.previous_state, chain.state
    reason = "The forward variable sums over the paths that reach state $k$ at step $t$."
    builder.add_definition(reason, alpha, chain.reduce_prefixes(SumPaths), (*chain.get_ranges(), k))
    reason = "At the first step there is one such path."
    builder.add_claim(reason, chain.substitute(alpha, start, k.index), "=", chain.first, (*chain.sequences, k))
    reason = "Later, group the paths by their previous state. The last step's factors come out of the sum."
    recursion = Sum(chain.substitute(alpha, t - 1, j.index) * chain.later, *j)
    builder.add_claim(reason, alpha, "=", recursion, (*chain.get_ranges(first_step=1), k))
    total = reduce_over(Prod, Sum(chain.substitute(alpha, T, j.index), *j), chain.sequences)
    builder.add_claim("At the last step they cover every path.", likelihood, "=", chain.outer_factors * total)


def _derive_backward(builder: DerivationBuilder, chain: Trellis, beta: Var) -> None:
    """β_{t−1}(j) = Σ_k later(j, k, t) β_t(k), from β_T(k) = 1."""
    (t, _, T), j, k = chain.time, chain.previous_state, chain.state
    reason = "The backward variable sums over the paths that continue from there."
    builder.add_definition(reason, beta, chain.sum_suffixes(), (*chain.get_ranges(), k))
    reason = "At the last step nothing is left."
    builder.add_claim(reason, chain.substitute(beta, T, k.index), "=", S.One, (*chain.sequences, k))
    reason = "Earlier, group the paths by their next state."
    previous, recursion = chain.substitute(beta, t - 1, j.index), Sum(chain.later * beta, *k)
    builder.add_claim(reason, previous, "=", recursion, (*chain.get_ranges(first_step=1), j))


def _derive_smoothing(
    builder: DerivationBuilder, chain: Trellis, alpha: Var, beta: Var, program: Program, marginals: Marginals
) -> None:
    """γ_t(k) ∝ α_t(k) β_t(k), and ξ_t(j, k) ∝ α_{t−1}(j) later(j, k, t) β_t(k)."""
    (t, _, T), j, k = chain.time, chain.previous_state, chain.state
    primed = k._replace(index=make_fresh_index(k.index, [k.index]))
    total = Sum(chain.substitute(alpha, T, primed.index), *primed)
    for states, var in marginals.items():
        if (values := [s for _, s in states]) == [k]:
            reason, numerator = "A path through a state is a past and a future.", alpha * beta
        elif values == [j, k]:
            reason = "A path through a transition is a past, that step, and a future."
            numerator = chain.substitute(alpha, t - 1, j.index) * chain.later * beta
        else:
            continue
        builder.add_claim(reason, var, "=", numerator / total, get_marginal_ranges(program, states))


def _derive_viterbi(builder: DerivationBuilder, chain: Trellis, delta: Var, max_joint: Term) -> None:
    """δ_t(k) = max_j δ_{t−1}(j) later(j, k, t): the forward recursion with a maximum for each sum."""
    (t, start, T), j, k = chain.time, chain.previous_state, chain.state
    reason = "Keep the best path to each state, in place of their sum."
    builder.add_definition(reason, delta, chain.reduce_prefixes(MaxPaths), (*chain.get_ranges(), k))
    reason = "It starts as the forward recursion does."
    builder.add_claim(reason, chain.substitute(delta, start, k.index), "=", chain.first, (*chain.sequences, k))
    reason = "The best path to a state extends the best path to some previous one."
    recursion = Maximum(chain.substitute(delta, t - 1, j.index) * chain.later, *j)
    builder.add_claim(reason, delta, "=", recursion, (*chain.get_ranges(first_step=1), k))
    reason = "The best last state gives the best path; the maximising $j$ at each step is its back-pointer."
    best = reduce_over(Prod, Maximum(chain.substitute(delta, T, k.index), *k), chain.sequences)
    builder.add_claim(reason, max_joint, "=", chain.outer_factors * best)
