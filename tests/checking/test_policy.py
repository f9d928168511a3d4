"""The verdict policy: what is given, what is refuted, and what only gets a warning."""

import re
from pathlib import Path

import pytest
from checking.marked import mismatches, steps_of

import latentia
from latentia.checker.verdicts import REFUTATIONS, VERDICTS, Caveat, Code
from latentia.errors import InputError

DOCUMENTS = {
    "a stationary point is no optimum": r"""
$$\arg\min_c \sum_{j=1}^m (y_j - c)^2 = \frac1m \sum_{j=1}^m y_j$$ %% ok
$$\arg\max_c \sum_{j=1}^m (y_j - c)^2 = \frac1m \sum_{j=1}^m y_j$$ %% wrong
""",
    "an arrow is an update": r"""
$$F = \sum_{j=1}^m w_j (y_j \log \rho - \rho)$$ %% given
$$\rho \leftarrow \frac{\sum_j w_j y_j}{\sum_j w_j}$$ %% ok
""",
    "a hypothesis is given": r"""
Suppose that
$$u^2 + v^2 = u v + 1$$ %% given
""",
    "a bound on an unknown function": r"""
$$\log p(x) = \mathcal{L}(q) + \mathrm{KL}(q \| p)$$
$$\mathcal{L}(q) \ge \log p(x)$$ %% undecided
""",
    "a new example sets a new value": r"""
Take $n = 2$ points. %% given
The cost is large for $n = 10^6$ points. %% given
""",
    "numbered parameters are not versions": r"""
$$p(x, y; \phi, \mu_0, \mu_1) = p(x \mid y; \mu_0, \mu_1) p(y; \phi)$$ %% ok
""",
    "a size is set to a power of ten": r"""
$$s = \sum_{i=1}^N x_i$$
It is slow for $N = 10^6$ points. %% given
$$2 s = \sum_{i=1}^N 2 x_i$$ %% ok
""",
    "a result that cannot be tested": r"""
Let $g = u + v$. %% given
Therefore
$$h = 3 u$$ %% undecided
""",
    "an independence after a complete model": r"""
$$p(u, v, w) = p(u) p(v \mid u) p(w \mid v)$$ %% given
$$p(w \mid u, v) = p(w \mid v)$$ %% ok
$$p(u, w) = p(u) p(w)$$ %% wrong
""",
    "a posterior with a tilde": r"""
Let $y \mid \theta \sim \mathrm{Binomial}(n, \theta)$ and $\theta \sim \mathrm{Beta}(a, b)$.
$$\theta \mid y \sim \mathrm{Beta}(a + y, b + n - y)$$ %% ok
$$\theta \mid y \sim \mathrm{Beta}(a + y, b + n + y)$$ %% wrong
""",
    "parameters read off a kernel": r"""
$$\log q(\rho) = (c + m - 1) \log \rho - (d + s) \rho + \text{const}$$
This is $q(\rho) = \mathrm{Gamma}(\rho \mid c_{post}, d_{post})$ with $c_{post} = c + m$ and
$$d_{post} = d - s$$ %% wrong
""",
    "an implicit M-step": r"""
$$p(y) = \sum_{j=1}^J w_j \mathcal{N}(y \mid m_j, \sigma_j^2)$$
$$m_j = \frac{\sum_{i=1}^n r_{ij} y_i}{\sum_{i=1}^n r_{ij}}$$ %% ok
$$\sigma_j^2 = \frac{\sum_{i=1}^n r_{ij} (y_i - m_j)}{\sum_{i=1}^n r_{ij}}$$ %% wrong
""",
    "a side without a value": r"""
$$\log (u - v)^2 = 2 \log |u - v|$$ %% ok
$$\log (u - v)^2 = 2 \log (u - v)$$ %% wrong
""",
    "an unknown function has no sign": r"""
$$|\mystery{u}| = \mystery{u}$$ %% undecided
""",
    "a hard assignment is held fixed": r"""
$$J = \sum_{i=1}^n \sum_{j=1}^K r_{ij} (y_i - \mu_j)^2$$
$$r_{ij} = \begin{cases} 1 & j = \arg\min_l (y_i - \mu_l)^2 \\ 0 & \text{otherwise} \end{cases}$$
$$\frac{\partial J}{\partial \mu_j} = 2 \sum_i r_{ij} (y_i - \mu_j)$$ %% wrong
""",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_line_gets_its_verdict(name):
    assert mismatches(DOCUMENTS[name]) == []


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (
            "Suppose the scores sum to zero.\n" r"$$\sum_{j=1}^m (y_j + c)^2 = \sum_j y_j^2 + m c^2$$",
            "unstated-premise",
        ),
        (r"$$\sqrt{\kappa^2} = \kappa$$", "unstated-premise"),
        (r"$$\int p(y) \log p(y) \, dy \le 0$$", "unstated-premise"),
        (r"The ELBO is $$F = \mathbb{E}_{q(z)}[\log p(y, z) + 1 - \log q(z)]$$", "reference-mismatch"),
    ],
)
def test_weak_evidence_is_a_warning_that_fails_only_strict(text, code):
    report = latentia.check(text=text)
    assert report.steps[-1].verdict == "undecided" and [w.code for w in report.steps[-1].warnings] == [code]
    assert report.passes() and not report.passes(strict=True)


def test_only_a_repair_or_a_counterexample_without_caveats_is_wrong():
    wrong = {caveat for caveat, (unrepaired, _) in REFUTATIONS.items() if VERDICTS[unrepaired] == "wrong"}
    assert wrong == {Caveat.NONE} and REFUTATIONS.keys() == set(Caveat)


def test_every_code_is_documented():
    page = (Path(__file__).parents[2] / "docs/checking.md").read_text()
    assert set(Code) <= set(re.findall(r"`([a-z-]+)`", page))


def test_an_undecided_step_names_the_missing_fact_and_never_suggests_itself():
    (step,) = steps_of("$$u^2 + u v = u w$$")
    assert step.code == "missing-fact" and re.search(r"\bw\b", step.message) and "given" not in step.message


def test_an_annotation_cannot_approve_its_own_step():
    (step,) = steps_of(r"$$\sqrt{u} + \sqrt{v} = \sqrt{u + v}$$", given=r"\sqrt{u + v} = \sqrt{u} + \sqrt{v}")
    assert (step.verdict, step.code) == ("given", "repeated-annotation")


@pytest.mark.parametrize(
    ("annotation", "formula", "before", "after"),
    [
        (r"given R^\top R = I", r"\|R v\|^2 = \|v\|^2", "wrong", "checked"),
        (r"symbol G: matrix -->\n<!-- latentia: symbol F: matrix", "F G = G F", "proved", "wrong"),
        (r"symbol s_j: sums to one over j", r"\sum_{j=1}^m s_j (u + y_j) = u + \sum_j s_j y_j", "wrong", "proved"),
        (r"symbol \sigma: real", r"|\sigma| = \sigma", "checked", "wrong"),
    ],
)
def test_an_annotation_changes_the_verdict(annotation, formula, before, after):
    comment = f"<!-- latentia: {annotation} -->\n".replace(r"\n<", "\n<")
    verdicts = [steps_of(f"{prefix}$${formula}$$")[-1].verdict for prefix in ("", comment)]
    assert [v.replace("proved", "checked") for v in verdicts] == [
        v.replace("proved", "checked") for v in (before, after)
    ]


def test_an_annotation_that_cannot_be_used_is_reported():
    assert [step.code for step in steps_of("$$u = u$$", given=r"\frac{u}{} = 1")][:1] == ["parse-error"]
    with pytest.raises(InputError, match="unknown property `large`"):
        steps_of("<!-- latentia: symbol u: large -->\n$$u = u$$")


def test_a_restatement_decides_only_a_renaming():
    formula = r"$$\myexp(u + v) = \myexp(u) + \myexp(v)$$"
    (step,) = steps_of("<!-- latentia: read (u + v)^2 = u^2 + v^2 -->\n" + formula)
    assert step.verdict == "undecided" and [warning.code for warning in step.warnings] == ["restatement-fails"]
    (step,) = steps_of("<!-- latentia: read u + v = v + u -->\n" + formula)
    assert step.verdict == "undecided" and not step.warnings
    (step,) = steps_of("<!-- latentia: read \\Gamma(u + 1) = u \\Gamma(u) -->\n$$G(u) + G(u + 1) = (1 + u) G(u)$$")
    assert step.verdict == "undecided"
    restated = "<!-- latentia: read \\Gamma(u) + \\Gamma(u + 1) = (1 + u) \\Gamma(u) -->\n"
    (step,) = steps_of(restated + "$$G(u) + G(u + 1) = (1 + u) G(u)$$")
    assert step.verdict in ("proved", "checked") and any(r"\Gamma" in text for text in step.assumes)


@pytest.mark.parametrize(("open_count", "code"), [(0, "counterexample"), (5, "unconfirmed-reading")])
def test_an_unrepaired_counterexample_is_a_warning_in_a_poorly_understood_document(open_count, code):
    opaque = "".join(rf"$$\oint f_{n}(u) = \myop(u) + {n}$$" + "\n\n" for n in range(open_count))
    steps = steps_of(f"# One\n\n{opaque}# Two\n\n" + r"$$(u + v)^3 = u^3 + \exp(v) + 7 u v$$")
    assert steps[-1].code == code


def test_an_annotation_does_not_apply_to_an_earlier_step():
    (step,) = steps_of("$$(u + v)^2 = u^2 + v^2$$\n<!-- latentia: given (u + v)^2 = u^2 + v^2 -->")
    assert step.verdict == "wrong"
