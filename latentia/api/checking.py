"""`latentia.check`: verify a hand derivation step by step."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from latentia.algebra import substitution
from latentia.checker.driver import check_segments
from latentia.checker.model_updates import Update
from latentia.errors import InputError
from latentia.formats.text import read_text
from latentia.frontend.source.documents import extract_file, extract_text
from latentia.frontend.source.segments import Segment
from latentia.reports.check_report import Report
lazy from latentia.api.deriving import derive  # it imports torch, which only a check against a model needs

if TYPE_CHECKING:
    from latentia.compiler.model_registry import Model


def check(
    path: str | Path | None = None,
    *,
    text: str | None = None,
    given: str | Iterable[str] = (),
    model: Model | None = None,
    encoding: str | None = None,
) -> Report:
    r"""Return the verdict on every step of the LaTeX, Markdown or notebook file at `path`, or of `text`.

    `given` adds facts in LaTeX. Updates that are only stated are compared with those of `model`, a built-in's name
    or `file.py:function`. `encoding` names the codec of files that are not Unicode, such as "cp1251".

    >>> [step.verdict for step in check(text=r"$$(a + b)^2 = a^2 + 2ab + b^2 = a^2 + b^2$$").steps]
    ['proved', 'wrong']
    """
    segments = load_segments(path, text, given, encoding)
    name = str(path or "text")
    model = model or _find_model_annotation(segments, name)
    with _defer_garbage_collection():
        return Report(name, check_segments(segments, _derive_updates(model) if model else ()))


def load_segments(
    path: str | Path | None, text: str | None, given: str | Iterable[str], encoding: str | None
) -> list[Segment]:
    """Return the segments of the file at `path` or of `text`, after an annotation for each fact in `given`."""
    if (path is None) == (text is None):
        raise InputError("pass exactly one of `path` and `text`")
    facts = [Segment("annotation", f"given {fact}", 0) for fact in ([given] if isinstance(given, str) else given)]
    if text is not None:
        return facts + extract_text(text)
    return facts + extract_file(Path(path or ""), partial(read_text, encoding=encoding))


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """A check caches millions of small terms, and the collector would spend a quarter of the time rescanning them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _find_model_annotation(segments: Iterable[Segment], path: str) -> str | None:
    """Return the model that an annotation names. It must be a built-in, so that a document never runs code."""
    name = None
    for annotation in (segment for segment in segments if segment.kind == "annotation"):
        keyword, _, argument = annotation.text.partition(" ")
        if keyword == "model" and argument.strip().isidentifier():
            name = argument.strip()
        elif keyword == "model":
            reason = "a comment can name a built-in model only: pass your own with --model"
            raise InputError(f"{annotation.file or path}:{annotation.line}: {reason}")
    return name


def _derive_updates(model: Model) -> list[Update]:
    derivation, updates = derive(model), []
    for parameter, formula in derivation.equations.values():
        while substitution.collect_variable_names(formula) & {var.name for var in derivation.statistics}:
            formula = substitution.replace_variables(formula, derivation.statistics)
        updates.append((parameter, formula))
    return updates
