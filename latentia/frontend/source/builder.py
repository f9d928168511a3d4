"""Collect segments in reading order, and attach to each formula its prose, sections and environments."""

import re
from dataclasses import replace

from latentia.frontend.source.segments import Section, Segment

MAX_ENVIRONMENT_DEPTH = 20  # deeper environments are read, but not listed in `Segment.environments`


class SegmentBuilder:
    def __init__(self) -> None:
        self._segments: list[Segment] = []
        self._prose: list[str] = []
        self._references: list[str] = []
        self._formula_index: int | None = None  # of the formula that `_prose` follows
        self._sections: tuple[Section, ...] = ()
        self._section_count = 0
        self._environments: tuple[str, ...] = ()

    def add_prose(self, text: str) -> None:
        self._prose.append(text)

    def add_reference(self, name: str) -> None:
        self._references.append(name)
        self._prose.append(f"({name})")

    def add_segment(self, segment: Segment) -> None:
        if segment.is_formula:
            references = (*self._references, *segment.references)
            segment = replace(segment, before=self._flush_prose(), references=references)
            self._formula_index = len(self._segments)
        self._segments.append(replace(segment, sections=self._sections, environments=self._environments))

    def open_section(self, level: int, title: str) -> None:
        self._flush_prose()
        self._section_count += 1
        parents = (section for section in self._sections if section.level < level)
        self._sections = (*parents, Section(self._section_count, level, " ".join(title.split())))

    def open_environment(self, name: str) -> None:
        self._environments = (*self._environments, name)[:MAX_ENVIRONMENT_DEPTH]

    def close_environment(self, name: str) -> None:
        """Close the innermost environment called `name`, or the innermost of all if `name` is empty."""
        indices = [index for index, other in enumerate(self._environments) if name in ("", other)]
        self._environments = self._environments[: indices[-1]] if indices else self._environments

    def build_segments(self) -> list[Segment]:
        self._flush_prose()
        return self._segments

    def _flush_prose(self) -> str:
        """Return the pending prose with normalized spacing, and store it in the formula before it."""
        prose = re.sub(r"\s+", lambda space: "\n\n" if space[0].count("\n") > 1 else " ", "".join(self._prose))
        if self._formula_index is not None:
            self._segments[self._formula_index] = replace(self._segments[self._formula_index], after=prose)
        self._prose, self._references, self._formula_index = [], [], None
        return prose
