"""The `--plot` option of `fit` and `align`."""

from typing import Any

from latentia.runtime.files import IMAGE_KINDS, FileKind, write_atomically
lazy from latentia.reports.plots import get_image_format


def list_plot_outputs(path: str | None) -> list[tuple[str, FileKind]]:
    """Return the entry for `check_outputs`, if a plot was requested."""
    return [(path, IMAGE_KINDS[get_image_format(path)])] if path else []


def save_plot(figure: Any, path: str) -> None:
    with write_atomically(path, IMAGE_KINDS[get_image_format(path)]) as file:
        figure.savefig(file, format=get_image_format(path), dpi=130)
