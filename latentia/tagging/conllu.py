"""CoNLL-U, the format of Universal Dependencies: one line of ten tab-separated fields per word."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from latentia.errors import InputError
from latentia.formats.text import read_utf8

TAG_FIELDS = {"upos": 3, "xpos": 4}
_NON_WORD_ID = re.compile(r"\d+[-.]\d+")  # a multiword token's range, or an empty node


class TreebankWord(NamedTuple):
    form: str
    tag: str  # "_" if there is none
    line: int  # from 1


@dataclass(frozen=True)
class Treebank:
    lines: list[str]
    tag_field: int
    sentences: list[list[TreebankWord]]
    skipped_lines: Sequence[int] = ()  # the first line of each sentence that is omitted from `sentences`

    @property
    def words(self) -> list[TreebankWord]:
        return [word for sentence in self.sentences for word in sentence]

    def format_with_tags(self, tags: Iterable[str]) -> str:
        """Return the file's text with the tag field of each of `words` replaced from `tags`."""
        lines = list(self.lines)
        for word, tag in zip(self.words, tags, strict=True):
            fields = lines[word.line - 1].split("\t")
            fields[self.tag_field] = tag
            lines[word.line - 1] = "\t".join(fields)
        return "\n".join(lines).rstrip("\n") + "\n\n"


def read_treebank(path: str | Path, column: str = "upos") -> Treebank:
    return _parse_treebank(read_utf8(path).split("\n"), column, path)


def read_annotated_treebank(path: str | Path, column: str = "upos") -> Treebank:
    """Read the sentences that have tags. UPOS is mandatory; in XPOS, `_` among other tags counts as a tag."""
    treebank = read_treebank(path, column)
    for word in treebank.words:
        if not word.tag or (word.tag == "_" and column == "upos"):
            raise InputError(f"{path}, line {word.line}: {word.form!r} has no {column.upper()} tag")
    tagged, untagged = list[list[TreebankWord]](), list[list[TreebankWord]]()
    for sentence in treebank.sentences:
        (untagged if all(word.tag == "_" for word in sentence) else tagged).append(sentence)
    if not tagged:
        raise InputError(f"{path} has no {column.upper()} tags: that field is _ throughout")
    return replace(treebank, sentences=tagged, skipped_lines=[sentence[0].line for sentence in untagged])


def read_sentences(path: str | Path, column: str = "upos") -> Treebank:
    """Read plain text, with one space-separated sentence per line, as an untagged treebank."""
    lines = []
    for sentence in filter(str.strip, read_utf8(path).split("\n")):
        lines += [f"{n}\t{form}" + "\t_" * 8 for n, form in enumerate(sentence.split(), 1)] + [""]
    return _parse_treebank(lines, column, path)


def _parse_treebank(lines: list[str], column: str, path: str | Path) -> Treebank:
    field = TAG_FIELDS[column]
    sentences: list[list[TreebankWord]] = []
    for line_number, line in enumerate(lines, 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        fields = line.split("\t")
        index = fields[0].strip()
        if _NON_WORD_ID.fullmatch(index):
            continue
        if len(fields) != 10 or not index.isdecimal():
            raise InputError(
                f"{path}, line {line_number}: expected a word index and 9 more CoNLL-U fields, separated by tabs, "
                f"but got {line[:60]!r}"
            )
        if index == "1" or not sentences:  # more reliable than blank lines, which editors add and remove
            sentences.append([])
        sentences[-1].append(
            TreebankWord(unicodedata.normalize("NFC", fields[1].strip()), fields[field].strip(), line_number)
        )
    if not sentences:
        raise InputError(f"{path} has no words")
    return Treebank(lines, field, sentences)
