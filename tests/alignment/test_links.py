"""Symmetrising, scoring and the format of links."""

import numpy as np
import pytest
from alignment.textbook import symmetrize_pair

from latentia.alignment.formats.links import format_links, read_links
from latentia.alignment.links import SYMMETRISATION_METHODS
from latentia.api.aligning import Links, score, symmetrise
from latentia.errors import InputError


def test_symmetrisation_methods_on_worked_example():
    forward, reverse = [(0, 0), (1, 1), (5, 5), (0, 7)], [(0, 0), (1, 0), (5, 6), (1, 1), (2, 1)]
    links = {method: symmetrise([forward], [reverse], method)[0] for method in SYMMETRISATION_METHODS}
    assert links["intersection"] == [(0, 0), (1, 1)]
    assert links["grow-diag"] == [(0, 0), (1, 1), (2, 1)]
    assert links["grow-diag-final-and"] == [(0, 0), (1, 1), (2, 1), (5, 5)]
    assert links["grow-diag-final"] == [(0, 0), (0, 7), (1, 1), (2, 1), (5, 5), (5, 6)]
    assert len(links["union"]) == 7


@pytest.mark.parametrize("method", SYMMETRISATION_METHODS)
def test_symmetrise_matches_reference(method):
    rng, forward, reverse = np.random.default_rng(0), [], []
    for n, m in rng.integers(1, 9, (400, 2)):
        forward.append([(int(rng.integers(n)), j) for j in range(m) if rng.random() < 0.8])
        reverse.append([(i, int(rng.integers(m))) for i in range(n) if rng.random() < 0.8])
    assert symmetrise(forward, reverse, method) == [
        symmetrize_pair(*pair, method) for pair in zip(forward, reverse, strict=True)
    ]


def test_error_rate_on_worked_example(tmp_path):
    (tmp_path / "gold").write_text("0-0 1-1 1?2 2p2\n0-1\n\n")
    predicted = [[(0, 0), (1, 2), (2, 0), (0, 0)], [(0, 1)], [(9, 9)]]
    expected = pytest.approx((1 - (2 + 3) / (4 + 3), 3 / 4, 2 / 3))
    assert score(predicted, tmp_path / "gold") == expected
    assert score(predicted, [[(0, 0), (1, 1)], [(0, 1)]], possible=[[(1, 2), (2, 2)]]) == expected
    with pytest.raises(InputError, match="2 pairs, but links for only 1"):
        score(predicted[:1], tmp_path / "gold")


def test_links_round_trip_through_text(tmp_path):
    links = Links.from_lists([[], [(0, 9), (10, 99), (100, 999), (1000, 65535)], []] * 4000)
    (tmp_path / "links").write_text("".join(format_links(links)))
    assert (tmp_path / "links").read_text().startswith("\n0-9 10-99 100-999 1000-65535\n\n\n")
    assert read_links(tmp_path / "links") == links


@pytest.mark.parametrize("word", ["3", "a-b", "1-2-3", "1-65536", "-1-2"])
def test_invalid_link_reports_line_number(word, tmp_path):
    (tmp_path / "links").write_text(f"0-0\n\n{word} 1-1\n")
    with pytest.raises(InputError, match="line 3"):
        read_links(tmp_path / "links")
