"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def track_progress(
    values: list[float], is_shown: bool, label: str, **bar_options: Any
) -> Iterator[Callable[[float], None]]:
    """Yield a callback that appends its argument to `values` and, if `is_shown`, advances a bar.

    `label` is the format string of the latest value, and `bar_options` are passed to tqdm.
    """
    if not is_shown:
        yield values.append
        return
    from tqdm.auto import tqdm

    terminal = getattr(sys.stderr, "unescaped", sys.stderr)  # `EscapingStream` would escape the control codes
    with tqdm(leave=False, file=terminal, **bar_options) as bar:

        def record_value(value: float) -> None:
            values.append(value)
            bar.set_postfix_str(label.format(value), refresh=False)
            bar.update()

        yield record_value
