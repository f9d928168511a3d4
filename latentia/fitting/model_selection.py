"""Choosing among fits of the same data, such as those for a range of K."""

from collections.abc import Collection

from latentia.errors import InputError
from latentia.fitting.result import Fit


def find_most_inclusive(fits: Collection[Fit]) -> Fit:
    """Return the fit that omitted the fewest rows as outliers. Refit the others with its `fences` to compare them.

    Rows that one candidate can model, such as a small distant cluster, are evidence for it, so they stay in.
    """
    return min(fits, key=lambda fit: len(fit.omitted_rows))


def select_by_bic(fits: Collection[Fit]) -> Fit:
    """Return the fit with the lowest BIC. One that owes its likelihood to a collapsed state is skipped."""
    if len({tuple(fit.omitted_rows) for fit in fits}) > 1:
        raise InputError("the fits omitted different outliers, so BIC cannot compare them: pass each the same fences=")
    regular = [fit for fit in fits if not fit.collapsed]  # a constant column collapses every state of every fit
    return min(regular or fits, key=lambda fit: fit.bic)
