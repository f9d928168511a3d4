"""The tokens that the LaTeX and Markdown tokenizers share, and a stream that reads arguments from them."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

MATH_ENVIRONMENT = re.compile(
    r"(equation|(fl|x|xx)?align(at|ed|edat)?|gather(ed)?|multlined?|(IEEE|sub)?eqnarray|displaymath"
    r"|d(math|group|array)|math|split|empheq|array)\*?"
)


class Kind(Enum):
    TEXT = auto()
    COMMAND = auto()  # `value` is the name, without the backslash
    BEGIN = auto()  # of an environment or a Markdown container; `value` is its name
    END = auto()
    OPEN = auto()  # a math delimiter other than `$`; `value` is the same in both tokens of a pair
    CLOSE = auto()
    DOLLAR = auto()
    LEFT_BRACE = auto()
    RIGHT_BRACE = auto()
    PARAGRAPH = auto()
    COMMENT = auto()  # `value` is its content
    MARKUP = auto()  # Markdown syntax or code that is ignored in prose and literal in a formula
    QUOTE = auto()  # the `>` markers at the start of a line
    CODE = auto()  # a block that no formula can span
    HEADING = auto()  # `value` is the level, a space and the title
    LABEL = auto()
    REFERENCE = auto()
    INCLUDE = auto()  # `value` is the file name
    METADATA = auto()  # `value` is YAML
    SCRIPT = auto()  # `value` is JavaScript
    UNREAD = auto()  # `value` is the reason


class SourceToken(NamedTuple):
    """`text` is the source at offset `start`, except in a macro expansion, where `start` is that of the call."""

    kind: Kind
    text: str
    start: int
    value: str = ""
    line: int = 0

    @property
    def is_blank(self) -> bool:
        return self.kind is Kind.COMMENT or (self.kind is Kind.TEXT and not self.text.strip())

    @property
    def is_math_delimiter(self) -> bool:
        """Whether the token opens or closes a formula, not counting `$`."""
        if self.kind in (Kind.BEGIN, Kind.END):
            return bool(MATH_ENVIRONMENT.fullmatch(self.value))
        return self.kind in (Kind.OPEN, Kind.CLOSE)


def finalize_tokens(tokens: Iterable[SourceToken], text: str) -> list[SourceToken]:
    """Number the lines of `tokens` in `text`, and make each unmatched `{` plain text so that every group ends."""
    result: list[SourceToken] = []
    open_indices: list[int] = []
    line, offset = 1, 0
    for kind, source, start, value, _ in tokens:
        line, offset = line + text.count("\n", offset, start), start
        if kind is Kind.LEFT_BRACE:
            open_indices.append(len(result))
        elif kind is Kind.RIGHT_BRACE and open_indices:
            open_indices.pop()
        result.append(SourceToken(kind, source, start, value, line))
    for index in open_indices:
        result[index] = result[index]._replace(kind=Kind.TEXT)
    return result


def join_tokens(tokens: Iterable[SourceToken], line: int | None = None) -> str:
    """Return the source of `tokens` without comments. If it starts on `line`, each token keeps its line number."""
    pieces: list[str] = []
    follows_command = False
    for token in tokens:
        if token.kind is Kind.COMMENT or not token.text:
            continue
        if line is not None:
            pieces.append("\n" * (token.line - line))
            line = max(line, token.line) + token.text.count("\n")
        pieces.append(" " + token.text if follows_command and token.text[0].isalpha() else token.text)
        follows_command = token.kind is Kind.COMMAND and token.value.isalpha()
    return "".join(pieces)


class SourceStream:
    """The tokens that are still to be read. Tokens can be pushed back, as TeX does when it expands a macro."""

    def __init__(self, tokens: list[SourceToken]) -> None:
        self._stack = tokens[::-1]

    def __iter__(self) -> Iterator[SourceToken]:
        while self._stack:
            yield self._stack.pop()

    def push(self, tokens: list[SourceToken]) -> None:
        self._stack += reversed(tokens)

    def clear(self) -> None:
        self._stack.clear()

    def peek(self, count: int) -> list[SourceToken]:
        return list(islice(reversed(self._stack), count))

    def accept(self, text: str) -> bool:
        """Consume the next token that is not blank if it is `text`, apart from spaces."""
        token = next((token for token in self.peek(20) if not token.is_blank), None)
        if token is None or token.text.strip() != text:
            return False
        while self._stack.pop() is not token:
            pass
        return True

    def read_until(self, kind: Kind, text: str) -> list[SourceToken]:
        """Consume and return the tokens before the next (`kind`, `text`) outside braces, and consume that too."""
        tokens, depth = [], 0
        for token in self:
            if depth <= 0 and token.kind is kind and token.text == text:
                break
            depth += (token.kind is Kind.LEFT_BRACE) - (token.kind is Kind.RIGHT_BRACE)
            tokens.append(token)
        return tokens

    def read_argument(self) -> list[SourceToken]:
        """Consume the next group or single token, and return its content."""
        token = next((token for token in self if not token.is_blank), None)
        if token is None:
            return []
        return self.read_until(Kind.RIGHT_BRACE, "}") if token.kind is Kind.LEFT_BRACE else [token]

    def read_option(self) -> list[SourceToken] | None:
        """Consume an optional argument in square brackets, if there is one, and return its content."""
        depth = 0
        if any(token.text == "[" for token in self.peek(3)):
            for token in self.peek(200):
                depth += (token.kind is Kind.LEFT_BRACE) - (token.kind is Kind.RIGHT_BRACE)
                if token.text == "]" and not depth:
                    return self.read_until(Kind.TEXT, "]") if self.accept("[") else None
        return None
