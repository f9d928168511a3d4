"""The expected sufficient statistics of each site, and its term of Q as a function of them.

A *cell* is one combination of the states, columns and codes that index the site's parameters. The weighted sum of a
kernel over the rows needs only each cell's count, and the totals, or the means and scatters, of the features in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

from sympy import Mul, S

from latentia.algebra.assumptions import Assumptions, is_positive
from latentia.algebra.equations import compute_hessian_block
from latentia.algebra.terms import (
    AtMost,
    Delta,
    IndexRange,
    Sum,
    Term,
    Var,
    get_shape,
    make_inner_product,
    make_trace,
    make_transpose,
)
from latentia.derivations.decomposition import DensityDecomposition, decompose_density
from latentia.derivations.expectation import Marginals
from latentia.derivations.likelihood import (
    State,
    find_states,
    join_ranges,
    substitute_states,
)
from latentia.derivations.program import (
    Program,
    Site,
    format_labelled,
    get_stem,
    make_indexed_var,
    reduce_over,
    widen_range,
)
from latentia.derivations.steps import DerivationBuilder
from latentia.verifier.claims import Declaration


@dataclass(frozen=True)
class Statistic:
    """A count, one feature's mean or total, or two features' scatter, as `feature_indices` has 0, 1 or 2 entries."""

    var: Var
    feature_indices: tuple[int, ...]
    definition: Term
    cells: tuple[IndexRange, ...]


@dataclass(frozen=True)
class SiteTerm:
    """The term that one site contributes to Q: the sum over `ranges` of `weight` times its log-density."""

    site: Site
    states: tuple[State, ...]
    marginal: Term  # the posterior probability of the states
    weight: Term  # `marginal` times the row's weight; 0 where the site is masked
    decomposition: DensityDecomposition
    cells: tuple[IndexRange, ...]  # the states, columns and codes on which the kernel depends
    statistics: tuple[Statistic, ...] = ()
    q: Term = S.Zero  # the part that has parameters, in terms of the `statistics`

    @property
    def ranges(self) -> tuple[IndexRange, ...]:
        """The ranges of the site and of its states, over which the term is summed."""
        return join_ranges(self.site, self.states)


def build_site_term(builder: DerivationBuilder, program: Program, site: Site, marginals: Marginals) -> SiteTerm:
    """Return the term of Q for `site`, as yet without statistics."""
    states = find_states(program, site.factor)
    decomposition = decompose_density(site, states, program, builder.get_assumptions(join_ranges(site, states)))
    ranges = (*(s for _, s in states), *program.get_column_ranges(site), *decomposition.codes)
    # The range of a column or a state may depend on the row, but that of a cell may not.
    cells = tuple(widen_range(s, program) for s in ranges if s.index in decomposition.kernel.free_symbols)
    weight = program.weight * substitute_states(site.mask, states) * marginals[states]
    return SiteTerm(site, states, marginals[states], weight, decomposition, cells)


def sum_over_cell(term: SiteTerm, value: Term) -> Term:
    """Return the weighted sum of `value` over the rows that fall in one cell of `term`."""
    cells = {s.index: s for s in term.cells}
    range_masks = (AtMost(s.index, s.hi) for s in term.ranges if s.index in cells and s != cells[s.index])
    code_indicators = (Delta(code, s.index) for s, code in term.decomposition.codes.items())
    summand = Mul(term.weight, *code_indicators, *range_masks) * value
    return reduce_over(Sum, summand, (s for s in term.ranges if s.index not in cells))


def add_statistics(
    builder: DerivationBuilder, term: SiteTerm, shared_counts: dict[Term, Statistic] | None, labels: Sequence[str]
) -> SiteTerm:
    """Return `term` with its sufficient statistics, and with `q` written in terms of them.

    `shared_counts` maps a definition to a count that other sites may reuse. `labels` are superscripts for a new count.
    """
    weight = sum_over_cell(term, S.One)
    count = (shared_counts or {}).get(weight)
    if count is None:
        cells = tuple(s for s in term.cells if shared_counts is None or s.index in weight.free_symbols)
        count = _create_statistic(builder, [format_labelled("N", label) for label in labels], (), weight, cells)
    if shared_counts is not None:
        shared_counts[weight] = count
    add_moments = _add_means_and_scatters if term.decomposition.is_quadratic else _add_totals
    return add_moments(builder, term, count)


def _create_statistic(
    builder: DerivationBuilder,
    letters: Sequence[str],
    features: tuple[int, ...],
    definition: Term,
    cells: tuple[IndexRange, ...],
) -> Statistic:
    var = make_indexed_var(builder.allocate_letter(*letters), cells, get_shape(definition))
    return Statistic(var, features, definition, cells)


def _add_totals(builder: DerivationBuilder, term: SiteTerm, count: Statistic) -> SiteTerm:
    """For a linear kernel: Σ_n r_n (a + b u_n) = N a + b S, where S = Σ_n r_n u_n."""
    kernel, features = term.decomposition.kernel, term.decomposition.features
    totals = {
        u: _create_statistic(builder, ["S", "U", "W"], (a,), sum_over_cell(term, value), term.cells)
        for a, (u, value) in enumerate(features.items())
    }
    constant = kernel.xreplace(dict.fromkeys(features, S.Zero))
    body = count.var * constant + (kernel - constant).xreplace({u: total.var for u, total in totals.items()})
    return replace(term, statistics=(count, *totals.values()), q=reduce_over(Sum, body, term.cells))


def _add_means_and_scatters(builder: DerivationBuilder, term: SiteTerm, count: Statistic) -> SiteTerm:
    """For a quadratic kernel g with Hessian H: Σ_n r_n g(u_n) = N g(ū) + ½ tr(H S), where S is the scatter about ū."""
    kernel, cells, N = term.decomposition.kernel, term.cells, count.var
    placeholders, values = list(term.decomposition.features), list(term.decomposition.features.values())
    means = []
    for a, value in enumerate(values):
        letter = get_stem(value) if isinstance(value, Var) and len(get_stem(value)) == 1 else "u"
        letters = [rf"\bar{{{c}}}" for c in (letter, "u", "w")]
        means.append(_create_statistic(builder, letters, (a,), sum_over_cell(term, value) / N, cells))

    body = N * kernel.xreplace({u: mean.var for u, mean in zip(placeholders, means, strict=True)})
    scatters = []
    for a, b in combinations_with_replacement(range(len(values)), 2):
        product = (values[a] - means[a].var) * make_transpose(values[b] - means[b].var)
        label = "".join(get_stem(means[n].var)[len(r"\bar{")] for n in (a, b))
        letters = ["S"] * (len(values) == 1) + [format_labelled("S", label)]
        scatters.append(scatter := _create_statistic(builder, letters, (a, b), sum_over_cell(term, product), cells))
        hessian = compute_hessian_block(kernel, placeholders[a], placeholders[b], builder.get_assumptions(cells))
        hessian = builder.rename_indices(hessian, cells)
        body += make_trace(hessian * scatter.var) / 2 if a == b else make_inner_product(hessian, scatter.var)
    return replace(term, statistics=(count, *means, *scatters), q=reduce_over(Sum, body, cells))


def declare_statistic(statistic: Statistic, term: SiteTerm, assumptions: Assumptions) -> Declaration:
    """Return the domain that the M-step may assume for `statistic`."""
    var, cells = statistic.var, statistic.cells
    match statistic.feature_indices:
        case ():
            return Declaration(var, cells, "positive")
        case (a, b) if a == b:
            return Declaration(var, cells, "definite" if var.shape else "positive")
        case (a,) if not term.decomposition.is_quadratic:
            feature = list(term.decomposition.features.values())[a]
            if term.site.family == "binomial" or is_positive(feature, assumptions, strictly=False):
                return Declaration(var, cells, "positive")
    return Declaration(var, cells, "real")
