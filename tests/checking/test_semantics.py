"""Each semantic pass alone: names, prose cues, type constraints, scopes and classification. Nothing is evaluated."""

import pytest

from latentia.frontend.semantics.analysis import analyze_document
from latentia.frontend.semantics.chains import parse_document
from latentia.frontend.semantics.constraints import Constraint, Rank, Solution
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.statements import Link, StatementKind, classify_link
from latentia.frontend.source.documents import extract_text
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.trees import format_node


def parse_chains(text):
    return parse_document(extract_text(text)).chains


def analyze_text(text):
    return analyze_document(extract_text(text))


@pytest.mark.parametrize(
    ("formula", "node_class", "index_count", "tag"),
    [
        (r"y^{(i)} = \sum_{i=1}^m y^{(i)}", ast.Symbol, 1, ""),
        (r"\theta^{(t+1)} = 0", ast.Symbol, 0, "t+1"),
        (r"\mu_0 = 0", ast.Symbol, 0, "0"),
        (r"\mu_1 = \sum_k \mu_k", ast.Symbol, 1, ""),
        (r"b_j(o_t) = 0", ast.Symbol, 2, ""),
        (r"B^T = 0", ast.Transposed, 1, "T"),
        (r"s^2 = 0", ast.Power, 2, ""),
        (r"p_\theta(y) = 0", ast.Probability, 3, ""),
        (r"\mathrm{Pois}(y \mid r) = 0", ast.NamedDensity, 3, "poisson"),
    ],
)
def test_scripts_are_resolved(formula, node_class, index_count, tag):
    left = parse_chains(f"$${formula}$$")[0].sides[0].node
    assert (type(left), len(left.children), left.tag) == (node_class, index_count, tag)


@pytest.mark.parametrize(
    ("prose", "is_result"),
    [("Hence", True), ("If $c > 0$, then", True), ("So we define", False), ("Thus it ends. Consider", False)],
)
def test_the_last_cue_of_the_sentence_announces_a_result(prose, is_result):
    assert parse_chains(f"{prose}\n$$g = c + 1$$")[-1].prose.announces_result is is_result


def test_prose_names_what_a_constant_is_free_of():
    chain = parse_chains(r"Dropping terms that do not depend on $a$ and $b$, $$g = a b + \text{const}$$")[-1]
    assert [format_node(node) for node in chain.varying] == ["a", "b"] and Cue.CONSEQUENCE not in chain.prose.cues


def test_the_highest_rank_wins_and_a_new_scope_shadows_its_equals():
    family, outer = ("u", 0), Solution()
    outer.add_constraints(Constraint(family, name, rank) for name, rank in [("a", 1), ("b", 3), ("c", 3), ("d", 2)])
    inner = outer.open_scope()
    inner.add_constraints([Constraint(family, "weaker", Rank.STRUCTURE)])
    assert outer[family] == inner[family] == "b"
    inner.add_constraints([Constraint(family, "equal", Rank.PROSE), Constraint(family, "later", Rank.PROSE)])
    assert (outer[family], inner[family]) == ("b", "equal")


@pytest.mark.parametrize(
    ("text", "domain", "rank"),
    [
        (r"$$g = \kappa^2$$", "positive", Rank.CONVENTION),
        (r"$$g = \log (1 - \kappa)$$", "unit", Rank.STRUCTURE),
        (r"Let $\kappa$ be real. $$g = \log \kappa^3$$", "real", Rank.PROSE),
        (r"Let $\kappa$ be real, and $\kappa > 0$.", "positive", Rank.DECLARATION),
        ("<!-- latentia: symbol \\kappa: count -->\n$\\kappa > 0$", "count", Rank.ANNOTATION),
    ],
)
def test_a_domain_comes_from_its_best_source(text, domain, rank):
    constraint = analyze_text(text).table.resolve_domain((r"\kappa", 0))
    assert (constraint.value, constraint.rank) == (domain, rank)


def test_types_are_inherited_from_earlier_sections_only():
    first, second, third = analyze_text("# A\n$$g = v$$\n# B\n$$h = v^\\top v$$\n# C\n$$k = v$$").tables
    assert [bool(table.shapes.get(("v", 0))) for table in (first, second, third)] == [False, True, True]


def test_a_denial_declares_nothing():
    table = analyze_text(r"The matrix $B$ is not symmetric. $$g = v^\top B v$$").table
    assert table.resolve_domain(("B", 0)).value == "real" and table.shapes["B", 0]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (r"$$k = 1, \dots, K$$", StatementKind.DECLARATION),
        (r"$$g = u + v$$", StatementKind.DEFINITION),
        (r"$$\sum_j w_j = 1$$", StatementKind.CONSTRAINT),
        (r"$$y \sim \mathcal{N}(0, 1)$$", StatementKind.SAMPLING),
        (r"$$V^\top V = I$$", StatementKind.FACT),
        (r"$$p(y \mid z) = z^2$$", StatementKind.PROBABILITY),
        (r"$$\mu = \frac1n \sum_i y_i$$", StatementKind.UPDATE),
        (r"$$\arg\max_u -u^2 = 0$$", StatementKind.OPTIMUM),
        (r"$$u + v = v + u$$", StatementKind.ASSERTION),
    ],
)
def test_statements_are_classified_by_form(text, kind):
    analysis = analyze_text(text)
    left, sign, right = analysis.chains[0].links[0]
    link = Link(analysis.chains[0], 0, Goal(left, sign, right, left))
    assert classify_link(link, Environment(analysis.table)).kind is kind
