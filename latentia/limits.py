"""Size limits, checked before anything of that size is allocated."""

from collections.abc import Mapping
from typing import Any

from latentia.errors import InputError

MAX_STATE_COUNT = 100_000  # joint states of one row
MAX_SYMBOL_COUNT = 10_000_000
MAX_TABLE_SIZE = 100_000_000  # entries in one parameter or one table of sufficient statistics: 0.8 GB


def check_limit(description: str, size: int, limit: int, advice: str = "") -> None:
    """Raise `InputError` if `size` exceeds `limit`. `description` names the size, and `advice` gives a remedy."""
    if size > limit:
        raise InputError(f"{description} is {size:,}, above the limit of {limit:,}" + (advice and f"; {advice}"))


def check_symbol_count(name: str, symbol_count: int) -> None:
    advice = "renumber the symbols consecutively from 0"
    check_limit(f"the symbol count {name} (the largest symbol + 1)", symbol_count, MAX_SYMBOL_COUNT, advice)


def check_built_in_size(call: Mapping[str, Any]) -> None:
    """Check a mixture's or an HMM's validated arguments."""
    component_count, column_count = call["K"] * int(call.get("M") or 1), call["x"][0].size
    states = "K × M" if call.get("M") else "K"
    check_limit(f"the state count {states}", component_count, MAX_STATE_COUNT)
    if "lengths" in call:
        check_limit("the size of the transition matrix, K × K,", call["K"] ** 2, MAX_TABLE_SIZE)
    check_symbol_count("V", symbol_count := call.get("V", 1))
    size = component_count * column_count
    if call["family"] == "gaussian" and call["covariance"] in ("full", "tied"):
        description = f"the size of the scatter matrices, {states} × D × D with D = {column_count:,} columns,"
        check_limit(description, size * column_count, MAX_TABLE_SIZE, "use diagonal covariance or fewer columns")
    else:
        shape = f"{states} × D × V" if "V" in call else f"{states} × D"
        check_limit(f"the size of the emission table, {shape},", size * symbol_count, MAX_TABLE_SIZE)
