"""`%load_ext latentia`, then `%%check` at the top of a cell of LaTeX or Markdown."""

import re
from typing import Any

from latentia.api.checking import check
from latentia.reports.check_report import Report


def check_cell(line: str, cell: str) -> Report:
    """Check `cell`. The magic's `line` may name a model, as in `%%check gmm`."""
    has_delimiters = re.search(r"\$|\\\[|\\\(|\\begin\{(align|equation|gather|eqnarray|multline)", cell)
    # A notebook counts the line of the magic as the first.
    return check(text=f"\n{cell}" if has_delimiters else f"\n$${cell}$$", model=line.strip() or None)


def register(shell: Any) -> None:
    shell.register_magic_function(check_cell, "cell", "check")
