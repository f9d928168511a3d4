"""The lessons run, and the checker judges their exercises as the text says it will."""

import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from latentia.api.magic import check_cell

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
for_each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def check_source(source):
    magic, _, formulas = source.partition("\n")
    return check_cell(magic.removeprefix("%%check"), formulas)


@for_each_lesson
def test_a_lesson_runs_without_warnings(lesson, tmp_path):
    notebook = NotebookClient(nbformat.read(lesson, 4), timeout=600).execute(cwd=tmp_path)
    streams = [output.text for cell in notebook.cells for output in cell.get("outputs", ()) if "text" in output]
    assert not [text for text in streams if "Warning" in text]


@for_each_lesson
def test_a_lesson_is_saved_with_its_outputs(lesson):
    outputs = [output for cell in nbformat.read(lesson, 4).cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert {"image/png", "text/markdown", "text/html"} <= {kind for each in outputs for kind in each.get("data", ())}


@for_each_lesson
def test_exercise_verdicts_match_the_text(lesson):
    """A cell tagged `error` has one. A `?` takes the answer that is folded under it, and does not take twice that."""
    cells, answered = nbformat.read(lesson, 4).cells, 0
    for cell, below in pairwise([*cells, None]):
        if not cell.source.startswith("%%check"):
            continue
        if "error" in cell.metadata.get("tags", ()):
            assert check_source(cell.source).counts["wrong"] == 1, cell.source
        elif "?" in cell.source:
            answer = re.search("`(.+?)`", below.source)[1]
            assert check_source(cell.source.replace("?", answer)).passes(strict=True), answer
            assert not check_source(cell.source.replace("?", rf"2 \cdot ({answer})")).passes(), answer
            answered += 1
        else:
            assert check_source(cell.source).passes(strict=True), cell.source
    assert answered
