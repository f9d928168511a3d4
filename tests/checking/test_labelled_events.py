"""Events whose subscripts are labels."""

from latentia.api.checking import check

MODEL_COMPARISON = r"""
$$\frac{p(m_1|y)}{p(m_2|y)} = \frac{p(y|m_1)}{p(y|m_2)} \cdot \frac{p(m_1)}{p(m_2)}$$

$$\mathrm{LME}_m = 1$$

$$\log p(y|m_1) = \log p(y|m_2)$$
"""


def test_two_labelled_values_of_a_variable_are_not_identified():
    first, *_, last = check(text=MODEL_COMPARISON).steps
    assert first.verdict in ("proved", "checked")
    assert last.verdict not in ("proved", "checked")
