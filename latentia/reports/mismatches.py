"""The message of a failed `assert_step` or `assert_e_step`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Difference:
    name: str
    actual: np.ndarray
    expected: np.ndarray
    mask: np.ndarray | None = None  # the entries that differ; None if the shapes differ
    hints: Sequence[str] = ()

    @property
    def kind(self) -> str:
        return "shape" if self.mask is None else "NaN" if np.isnan(self.actual[self.mask]).any() else "value"


def describe_mismatch(
    code: str,
    model: str,
    inputs: Mapping[str, Any],
    params: Mapping[str, Any],
    difference: Difference,
    hints: Sequence[str],
) -> str:
    name, actual, expected = difference.name, difference.actual, difference.expected
    if difference.mask is None:
        headline = f"{name} has shape {actual.shape}, where {expected.shape} is expected"
    else:
        index = tuple(np.argwhere(difference.mask)[0].tolist())
        entry = f"{name}{list(index) if index else ''}"
        headline = f"{entry} is {actual[index]:.8g}, where it should be {expected[index]:.8g}"
    return "\n".join(
        [
            f"{code} differs from the step derived for {model}: {headline}.",
            *difference.hints,
            *hints,
            "The smallest input found:",
            *map(_format_assignment, inputs.items()),
            "from the parameters:",
            *map(_format_assignment, params.items()),
            f"gives {name}:",
            *map(_format_assignment, [("yours  ", actual), ("derived", expected)]),
        ]
    )


def _format_assignment(pair: tuple[str, Any]) -> str:
    name, value = pair
    with np.printoptions(precision=6, linewidth=100, threshold=200, legacy="1.25"):
        is_array = isinstance(value, np.ndarray)
        text = np.array2string(value, separator=", ").replace("\n\n", "\n") if is_array else repr(value)
    return f"  {name} = {indent(text, ' ' * (len(name) + 5)).lstrip()}"
