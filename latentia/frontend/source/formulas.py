"""Find where a formula ends, and build its segment."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from latentia.frontend.source.segments import Label, Segment, SegmentKind
from latentia.frontend.source.tokens import Kind, SourceStream, SourceToken, join_tokens

MAX_NESTING = 8  # of one environment within itself

_INLINE_OPENERS = ("$", r"\(", r"\\(", "inline", "math")
_NESTABLE_ENVIRONMENTS = ("aligned", "alignedat", "gathered", "split", "array")
_TEXT_COMMAND = re.compile(r"text\w*|[mhf]box|(short)?intertext|tag|footnote")
_SENTENCE = re.compile(r"[\s*#>-]*+(?:[^\W\d_]{2,}+[,:]? ++){3}|[\s*]*+[\u3040-\u9fff\uac00-\ud7af]{2}")
_MARGIN = re.compile(r"[ \t*>-]*(\d+[.)]|\\item)?[ \t]*")  # what may precede a formula that has a line to itself
_LABEL = re.compile(r"\\(?:label|tag\*?)\s*\{([^{}]{1,200})\}|\(\\#([\w:.-]{1,200})\)")
_TRAILING_LABEL = re.compile(r"[ \t]*(?:\{#([\w:.-]{1,200})|\(([\w:.-]{1,200})\)[ \t]*$)", re.M)
_REFERENCE = re.compile(r"\\(?:eq|c|C|auto)?ref\s*\{([^{}]{1,200})\}")


@dataclass(frozen=True)
class Source:
    """The text of one file or notebook cell."""

    text: str
    is_latex: bool
    path: Path | None = None
    file: str | None = None  # as in `Segment`
    cell: int | None = None

    def create_segment(self, kind: SegmentKind, text: str, token: SourceToken, code: str = "") -> Segment:
        span = token.start, token.start + len(token.text)
        return Segment(kind, text, token.line, self.cell, self.file, span, code=code)

    def get_line_prefix(self, offset: int) -> str:
        return self.text[max(offset - 200, 0) : offset].rpartition("\n")[2]


def merge_dollars(token: SourceToken, stream: SourceStream) -> SourceToken:
    """Return the `$` in `token` as an opener, with the next token of `stream` if that is a `$` too."""
    if [following.kind for following in stream.peek(1)] == [Kind.DOLLAR]:
        next(iter(stream))
        return token._replace(text="$$", value="$$")
    return token._replace(value="$")


def collect_formula(
    opener: SourceToken, tokens: Iterable[SourceToken], stream: SourceStream
) -> tuple[list[SourceToken], SourceToken | None]:
    """Consume the formula after `opener` from `tokens`, which draws on `stream`. Return its body and its closer.

    The closer is None if prose, a heading or a second opener comes first: a delimiter is missing there, and reading on
    would exchange formulas and prose in the rest of the document.
    """
    body: list[SourceToken] = []
    nesting = text_depth = 0
    has_paragraph = has_dollar = False
    for token in tokens:
        kind = token.kind
        if kind is Kind.DOLLAR and opener.value == "$" and not text_depth:
            return body, token
        if kind is Kind.DOLLAR and opener.value == "$$" and (merged := merge_dollars(token, stream)).value == "$$":
            return body, merged
        is_own = token.value == opener.value and token.is_math_delimiter
        if is_own and kind in (Kind.END, Kind.CLOSE) and not nesting:
            return body, token
        previous = body[-1] if body else opener
        body.append(token)
        if is_own:
            nesting += 1 if kind in (Kind.BEGIN, Kind.OPEN) else -1
            if opener.value not in _NESTABLE_ENVIRONMENTS or nesting > MAX_NESTING:
                break
        elif kind is Kind.LEFT_BRACE:
            text_depth += bool(
                text_depth or (previous.kind is Kind.COMMAND and _TEXT_COMMAND.fullmatch(previous.value))
            )
        elif kind is Kind.RIGHT_BRACE:
            text_depth = max(text_depth - 1, 0)
        elif kind is Kind.PARAGRAPH:
            has_paragraph = True
            if opener.value in _INLINE_OPENERS:
                break
        elif kind is Kind.TEXT and previous.kind is Kind.PARAGRAPH and not text_depth and _SENTENCE.match(token.text):
            break
        has_dollar |= kind is Kind.DOLLAR and not text_depth
        is_boundary = kind in (Kind.HEADING, Kind.CODE) or token.text in (
            r"\section",
            r"\subsection",
            r"\end{document}",
        )
        if is_boundary or (has_paragraph and has_dollar and opener.value == "$$"):
            break
    return body, None


def is_currency(text: str, following: str) -> bool:
    """Whether the `text` between two dollar signs in Markdown lies between two prices, or a price and a formula."""
    if not text[:1].isdigit() or "\\" in text:
        return False
    return following[:1].isdigit() or bool(text[-1] in " \n(" and re.search(r"[^\W\d_]{2}", text) and "=" not in text)


def build_formula(source: Source, opener: SourceToken, body: list[SourceToken], closer: SourceToken) -> Segment:
    start, end = opener.start, closer.start + len(closer.text)
    prefix, suffix = source.get_line_prefix(start), source.text[end : end + 200].partition("\n")[0]
    if prefix.lstrip().startswith(">"):
        body = [token for token in body if token.kind is not Kind.QUOTE]
    tokens = [opener, *body, closer] if opener.kind is Kind.BEGIN and opener.value != "empheq" else body
    text = join_tokens(tokens, opener.line)
    labels = [Label(token.value, token.line) for token in body if token.kind is Kind.LABEL]
    for line, row in enumerate(text.split("\n"), opener.line):
        labels += [Label(match[1] or match[2], line) for match in _LABEL.finditer(row)]
    if not source.is_latex:
        text = _unescape_markdown(_LABEL.sub(lambda match: match[0] if match[1] else "", text))
        if opener.value == "$$" and (match := _TRAILING_LABEL.match(suffix)):
            labels.append(Label(match[1] or match[2], closer.line))
    is_alone = bool(_MARGIN.fullmatch(prefix)) and (opener.value == "$$" or not suffix.strip(" \t.,;\\"))
    may_be_inline = opener.value in _INLINE_OPENERS or (opener.value == "$$" and not source.is_latex)
    is_inline = may_be_inline and not is_alone and r"\begin{ali" not in text
    segment = source.create_segment("inline" if is_inline else "display", text, opener)
    return replace(segment, span=(start, end), labels=tuple(labels), references=tuple(_REFERENCE.findall(text)))


def _unescape_markdown(text: str) -> str:
    """Undo the escapes with which authors protect a formula from a Markdown renderer."""
    text = re.sub(r"&(amp|lt|gt|nbsp);", lambda match: html.unescape(match[0]), text)
    text = re.sub(r"(?<!\\)\\([_*])", r"\1", text)
    if re.search(r"\\\\(frac|sum|mu|theta|left|log|end)\b", text) and not re.search(r"(?<!\\)\\[a-z]{2}", text):
        text = text.replace("\\\\", "\\")
    return re.sub(r"\\\\([{}])", r"\\\1", text) if r"\\}" in text else text
