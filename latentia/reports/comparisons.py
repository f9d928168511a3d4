"""Tables that compare several methods on the same data, as text or as Markdown."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from textwrap import wrap

# By parameter, entry and method: the value and its deviation, which may be NaN.
Estimates = Mapping[str, Mapping[str, Mapping[str, tuple[float, float]]]]
Grid = Sequence[Sequence[str]]  # the first row is the header
_MAX_ENTRY_COUNT = 24  # listed per parameter


def build_estimate_grid(summaries: Mapping[str, Mapping[str, str]], estimates: Estimates) -> Grid:
    """Return one column per method: its `summaries` (by method, then by row label), followed by its `estimates`."""
    methods = list(summaries)
    grid = [["", *methods], *([name, *(summaries[m][name] for m in methods)] for name in summaries[methods[0]])]
    for name, entries in estimates.items():
        for label, by_method in list(entries.items())[:_MAX_ENTRY_COUNT]:
            cells = (_format_estimate(*by_method[method]) if method in by_method else "" for method in methods)
            grid.append([label, *cells])
        if len(entries) > _MAX_ENTRY_COUNT:
            grid.append([f"{name}: {len(entries) - _MAX_ENTRY_COUNT} more", *("…" for _ in methods)])
    return grid


def format_text(grid: Grid, width: int = 200) -> str:
    """Align the columns of `grid`, wrapping each line of a cell at `width` characters."""
    cells = [
        [[part for line in cell.split("\n") for part in wrap(line, width, subsequent_indent="    ")] for cell in row]
        for row in grid
    ]
    columns = zip(*cells, strict=True)
    widths = [max((_measure_width(text) for cell in column for text in cell), default=0) for column in columns]
    lines = (line for row in cells for line in zip_longest(*row, fillvalue=""))
    return "\n".join("   ".join(map(_pad_text, line, widths, strict=True)).rstrip() for line in lines)


def format_markdown(grid: Grid, format_cell: Callable[[str], str] | None = None) -> str:
    """Return a Markdown table. `format_cell` formats the cells outside the header and the first column."""
    rows = [
        [_escape_markdown(row[0]), *map(format_cell if format_cell and n else _escape_markdown, row[1:])]
        for n, row in enumerate(grid)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], [":--"] * len(rows[0]), *rows[1:]))


def format_math_cell(formulas: str) -> str:
    """Format lines of LaTeX for a Markdown cell, replacing the `|` characters that would end it."""
    return "<br>".join(
        rf"$\displaystyle {line}$".replace(r"\|", r"\Vert ").replace("|", r"\vert ") for line in formulas.splitlines()
    )


def _format_estimate(value: float, deviation: float) -> str:
    """Round `value` and `deviation` to the second significant digit of `deviation`."""
    if not deviation > 0:
        return f"{value:.5g}"
    decimals = 1 - math.floor(math.log10(deviation))
    if not -4 < decimals < 7:
        return f"{value:.{max(1, decimals + 1 + math.floor(math.log10(abs(value) or deviation)))}g} ± {deviation:.2g}"
    return f"{value:.{max(decimals, 0)}f} ± {deviation:.{max(decimals, 0)}f}"


def _pad_text(text: str, width: int) -> str:
    return text + " " * (width - _measure_width(text))


def _measure_width(text: str) -> int:
    return sum(not unicodedata.combining(letter) for letter in text)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))
