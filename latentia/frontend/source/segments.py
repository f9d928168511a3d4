"""The output of extraction: a document as a sequence of segments, in reading order."""

from dataclasses import dataclass
from typing import Literal

type SegmentKind = Literal["display", "inline", "macro", "annotation", "unread"]


@dataclass(frozen=True, slots=True)
class Section:
    """One heading. `index` is unique in the document, and `level` grows with depth."""

    index: int
    level: int
    title: str


@dataclass(frozen=True, slots=True)
class Label:
    r"""A name that prose can refer to, from `\label`, `\tag` or a Markdown attribute on `line`."""

    name: str
    line: int


@dataclass(frozen=True, slots=True)
class Segment:
    r"""One piece of a document. What `text` holds depends on `kind`:

    - `display`, `inline`: LaTeX without its delimiters, but with `\begin{align}` and the like. Macros are unexpanded,
      and line breaks are those of the source.
    - `macro`: one definition, in LaTeX.
    - `annotation`: what follows `latentia:` in a comment, or one entry of the sidecar file.
    - `unread`: why an include, an environment or a display was not read.
    """

    kind: SegmentKind
    text: str
    line: int  # of the first character of `text`, from 1; in a notebook, within `cell`
    cell: int | None = None
    file: str | None = None  # None in the root file
    span: tuple[int, int] = (0, 0)  # character offsets in the file or cell, with "\n" line endings
    before: str = ""  # the prose since the previous formula or heading; "\n\n" separates paragraphs
    after: str = ""  # the prose up to the next formula or heading
    sections: tuple[Section, ...] = ()  # the enclosing sections, outermost first
    environments: tuple[str, ...] = ()  # the enclosing blocks, such as "theorem" and "proof", outermost first
    labels: tuple[Label, ...] = ()
    references: tuple[str, ...] = ()  # the labels that `before` or `text` refers to
    anchor: str = ""  # of a sidecar annotation: the text that it matched in the next formula
    code: str = ""  # of an `unread` segment: the diagnostic code

    @property
    def is_formula(self) -> bool:
        return self.kind in ("display", "inline")
