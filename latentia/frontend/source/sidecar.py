"""Annotations in a file beside the document, so that the document stays unchanged.

`notes.tex.latentia` has one annotation per line. A line `at TEXT` anchors the annotations after it to the formula that
contains TEXT, spaces aside. Those before the first `at` stand at the start of the document.
"""

import re
from collections import defaultdict
from pathlib import Path

from latentia.errors import InputError
from latentia.frontend.source.project import MAX_CHARACTER_COUNT, TextReader
from latentia.frontend.source.segments import Segment

SIDECAR_SUFFIX = ".latentia"
MAX_ANCHOR_COUNT = 1000

_COMMENT_SYNTAX = re.compile(r"^(%+|<!--)?\s*latentia:|-->$")  # of a line that was moved here from a document


def insert_sidecar_annotations(segments: list[Segment], document: Path, read_text: TextReader) -> list[Segment]:
    """Return `segments` with the annotations of the sidecar file of `document`, each just before its formula."""
    path = document.with_name(document.name + SIDECAR_SUFFIX)
    if not path.is_file():
        return segments
    text = read_text(path)
    lines = [_COMMENT_SYNTAX.sub("", line.strip()).strip() for line in text.split("\n")]
    if len(text) > MAX_CHARACTER_COUNT or sum(line.split()[:1] == ["at"] for line in lines) > MAX_ANCHOR_COUNT:
        raise InputError(f"{path} may have at most {MAX_ANCHOR_COUNT:,} anchors and {MAX_CHARACTER_COUNT:,} characters")
    formulas = {index: "".join(segment.text.split()) for index, segment in enumerate(segments) if segment.is_formula}
    insertions: defaultdict[int, list[Segment]] = defaultdict(list)
    anchor, targets = "", [next(iter(formulas), len(segments))]
    for number, line in enumerate(lines, 1):
        if line.split()[:1] == ["at"]:
            anchor = line[2:].strip()
            targets = _match_anchor(anchor, formulas)
            if len(targets) != 1:
                reason = f"the annotations after this anchor were not applied: {len(targets)} formulas contain it"
                insertions[0].append(Segment("unread", reason, number, file=str(path), code="unmatched-anchor"))
        elif line and not line.startswith(("#", "%", "<!--")) and len(targets) == 1:
            sections = segments[targets[0]].sections if anchor else ()
            annotation = Segment("annotation", line, number, file=str(path), sections=sections, anchor=anchor)
            insertions[targets[0]].append(annotation)
    merged = [item for index, segment in enumerate(segments) for item in (*insertions.get(index, ()), segment)]
    return merged + insertions[len(segments)]


def _match_anchor(anchor: str, formulas: dict[int, str]) -> list[int]:
    """Return the indices of the formulas that equal `anchor` or, if there are none, of those that contain it."""
    key = "".join(anchor.split())
    indices = [index for index, formula in formulas.items() if key and key in formula]
    return [index for index in indices if formulas[index] == key] or indices
