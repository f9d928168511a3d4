"""SIMD operations against NumPy. exp and log match to a few units in the last place."""

import numba
import numpy as np
import pytest

from latentia.runtime.simd import exp, load, log, make_width, prefix_sum, store, suffix_sum


def apply_vectorized(function, x, lane_count=12):
    width = make_width(lane_count)

    @numba.njit
    def apply_in_place(x):
        for n in range(0, len(x), lane_count):
            store(x, (n,), function(load(x, (n,), width)))

    out = x.copy()
    apply_in_place(out)
    return out


def test_exp_matches_numpy():
    x = np.array([0, -np.inf, np.nan, -1e300, -800, 1e-20, *np.linspace(-707, 707, 6), *np.linspace(-3, 3, 12_000)])
    np.testing.assert_allclose(apply_vectorized(exp, x), np.exp(x), rtol=1e-15)


def test_log_matches_numpy():
    x = np.array([0, 1, np.nan, 2**0.5, *np.geomspace(1e-299, 1e299, 8), *np.linspace(0.5, 9, 12_000)])
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(apply_vectorized(log, x), np.log(x), rtol=1e-15)


def test_scans_match_cumsum():
    x = np.arange(1.0, 9.0) ** 2
    np.testing.assert_array_equal(apply_vectorized(prefix_sum, x, 8), x.cumsum())
    np.testing.assert_array_equal(apply_vectorized(suffix_sum, x, 8), x[::-1].cumsum()[::-1])


def test_scan_rejects_width_that_is_not_power_of_two():
    with pytest.raises(numba.TypingError):
        apply_vectorized(prefix_sum, np.ones(12))
