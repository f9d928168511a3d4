"""Tokenize Markdown: CommonMark, GitHub, Pandoc, MyST, Quarto, bookdown and Jekyll.

markdown-it-py finds the blocks. Its math plugins are not used: they give no offsets for inline formulas, and lose a
display that starts in mid-line and holds a blank line or a line that looks like a list item.
"""

import re
from collections.abc import Generator, Iterator
from functools import cache
from itertools import accumulate

from markdown_it import MarkdownIt
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from latentia.frontend.source.latex import CHARACTER_KINDS, create_delimiter
from latentia.frontend.source.tokens import Kind, SourceToken, finalize_tokens

MAX_DIRECTIVE_DEPTH = 10
DATA_URI = re.compile(r"data:[\w/+.-]{1,60};base64,[\w+/=]+")

_QUARTO_BLOCKS = {"thm": "theorem", "lem": "lemma", "cor": "corollary", "prp": "proposition", "def": "definition"}
_QUARTO_BLOCKS |= {"exm": "example", "exr": "exercise", "sol": "solution", "rem": "remark", "cnj": "conjecture"}
_PROSE_DIRECTIVES = {
    *_QUARTO_BLOCKS.values(),
    *("proof", "hypothesis", "admonition", "attention", "caution", "danger", "error", "hint", "important", "note"),
    *("seealso", "tip", "warning", "dropdown", "toggle", "margin", "sidebar", "aside", "topic", "card", "div", "only"),
    *("tab-set", "tab-item", "tabbed", "grid", "grid-item", "grid-item-card", "figure", "table", "list-table"),
    *(
        "epigraph",
        "container",
        "block",
        "block2",
        "asis",
        "exercise-start",
        "solution-start",
        "=latex",
        "=tex",
        "=html",
    ),
}
_CODE_DIRECTIVE = re.compile(r"code.*|sourcecode|\..*|r|python|julia|bash|sh|ojs|js|sql|stan|tikz|verbatim|cat", re.I)
_DISPLAY_MATH = re.compile(r"\$\$|\\\[|\\begin\{(?:align|equation|gather|eqnarray|multline)|\.\. math::|:math:`")
_TEX_SYNTAX = re.compile(r"\$\$|\\[A-Za-z]{2}|\\[\[\]()]|latentia:|(?<!\S)\$[^$\n]{1,200}\$(?!\w)")
_COLON_FENCE = re.compile(
    r"^([ \t]*)(:{3,}+)(\{(?:math|code[\w-]*|include)\}.*\n(?:(?![ \t]*:::).*\n)*+[ \t]*)\2", re.M
)
_DIRECTIVE_OPTIONS = re.compile(r"(?:[ \t]*---\n(?:.*\n){0,20}?[ \t]*---\n|(?:[ \t]*:[\w-]+:.*\n)*)")
_INLINE = re.compile(
    r"(?P<paragraph>\n[ \t>]*+(?=\n))"
    r"|(?P<quote>^[ \t]*+(?:>[ \t]?)+)"
    r"|^[ \t]*+%+(?P<comment>[ \t]*latentia:.*)"
    r"|^[ \t]*+:{3,}+(?P<container>.*)"
    r"|(?P<delimiter>\\\\?[\[\]()])(?![\d.-]{1,9} ?[a-z]{2}\])"
    r"|\\\\?(?P<boundary>begin|end)\s*\{(?P<environment>[^{}\\\n]{1,60})\}"
    r"|(?:\\@ref\(|\{(?:eq|numref|ref)\}`|(?<!\w)@(?=eq[-:]))(?P<reference>[\w:-]+)[)`]?"
    r"|\\(?P<command>[A-Za-z]+|[^\n])"
    r"|(?:(?P<dollar>\$)|\{math\})`(?P<role>[^`]{1,4000})`(?(dollar)\$)"
    r"|(?P<ticks>`+)"
    r"|(?P<raw><!--|<(?:script|style|code|pre|d-code|d-math)\b[^<>]{0,200}>"
    r"|\{%-? *(?:highlight|comment|math|katex|latex|m)\b[^%\n]{0,80}%\})"
    r"|\{(?:\{<|%-?) *include(?:_relative)? +(?P<include>[^\s%>]+)(?: *(?:>\}\}|-?%\}))?"
    r"|(?P<liquid>\{%-? *[a-z]+ *-?%\})"
    r"|\{#(?P<label>[A-Za-z][\w:.-]*)[^{}\n]{0,200}\}"
    rf"|(?P<markup>{DATA_URI.pattern}|https?://[^\s$\\<>)]+|</?(?:p|div|span|br|center|li|em|strong)\b[^<>$]{{0,300}}>)"
    r"|#\d|[${}\[\]]",
    re.M,
)
_CODE_SPAN_END = re.compile(r"`+|\n[ \t>]*+\n")


@cache
def _create_parser() -> MarkdownIt:
    # An HTML block may hold formulas and fences, and a link definition would hide `[x]: y` in a display.
    return MarkdownIt().use(front_matter_plugin).use(admon_plugin).disable(["inline", "html_block", "reference"])


def tokenize_markdown(text: str) -> list[SourceToken]:
    return finalize_tokens(_MarkdownTokenizer(text).generate_blocks(0, len(text), 0), text)


class _MarkdownTokenizer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.missing_terminators: dict[str, int] = {}  # the offset up to which each was searched for in vain

    def generate_blocks(self, start: int, end: int, depth: int) -> Iterator[SourceToken]:
        """Tokenize `text[start:end]`, which lies within `depth` directives."""
        source = self.text[start:end]
        line_starts = [*accumulate((len(line) + 1 for line in source.split("\n")), initial=start)]
        source = _COLON_FENCE.sub(lambda m: m[1] + "~" * len(m[2]) + m[3] + "~" * len(m[2]), DATA_URI.sub("", source))
        blocks, offset = _create_parser().parse(source), start
        for index, block in enumerate(blocks):
            if block.type not in ("fence", "code_block", "front_matter", "heading_open") or not block.map:
                continue
            first, last = (min(line_starts[line], end) for line in block.map)
            if block.type == "heading_open":
                title = blocks[index + 1].content
                if block.markup in "=-" and re.search(r"[$\\\n]", title):
                    continue  # a line of a display that holds only `=` or `-`
                tokens, last = [SourceToken(Kind.HEADING, "", first, f"{block.tag[1]} {title}")], first
            elif block.type == "code_block":
                if _TEX_SYNTAX.search(block.content):
                    continue  # authors indent formulas, and many renderers typeset them
                tokens = [SourceToken(Kind.MARKUP, self.text[first:last], first)]
            elif block.type == "front_matter":
                if (
                    depth
                    or _DISPLAY_MATH.match(block.content.lstrip())
                    or not re.match(r"\s*(#|[\w-]+ *:)", block.content)
                ):
                    continue  # two horizontal rules
                tokens = [SourceToken(Kind.METADATA, self.text[first:last], first, block.content)]
            else:
                line_count = len(block.content.removesuffix("\n").split("\n")) if block.content else 0
                body = [min(line_starts[block.map[0] + 1 + count], last) for count in (0, line_count)]
                tokens = list(self._generate_fence(block.info.strip(), first, body[0], body[1], last, depth))
            offset = yield from self._generate_inline(offset, first)
            if offset <= first:  # otherwise the block lies in a comment or a raw element
                yield from tokens
                offset = last
        yield from self._generate_inline(offset, end)

    def _generate_fence(
        self, info: str, start: int, body_start: int, body_end: int, end: int, depth: int
    ) -> Iterator[SourceToken]:
        """Tokenize the fenced block `text[start:end]`, whose opening line ends in `info`."""
        name, argument = re.match(r"\{? *([^\s,{}]*)\}?(.*)", info).groups()  # type: ignore[union-attr]
        is_directive = info.startswith("{")
        options = _DIRECTIVE_OPTIONS.match(self.text, body_start, body_end)[0]  # type: ignore[index]
        content_start = body_start + len(options)
        if name == "math":
            yield SourceToken(Kind.OPEN, "", start, "fence")
            if is_directive and argument.strip():
                yield SourceToken(Kind.TEXT, argument, start)
            if label := re.search(r"(?:label|name): *(\S+)", options):
                yield SourceToken(Kind.LABEL, "", start, label[1])
            has_row = False
            for token in self._generate_inline(content_start, body_end):
                # In MyST, a blank line separates two equations.
                is_separator = is_directive and has_row and token.kind is Kind.PARAGRAPH
                yield token._replace(kind=Kind.TEXT, text=r" \\ ") if is_separator else token
                has_row |= bool(token.text.strip())
            yield SourceToken(Kind.CLOSE, "", body_end, "fence")
        elif is_directive and name == "include":
            yield SourceToken(Kind.INCLUDE, "", start, argument.strip())
        elif is_directive and (
            child := re.search(r"\bchild *[=:] *(.*)", f"{argument}\n{self._get_options(body_start)}")
        ):
            names = re.findall(r"[^\s'\"(),=]+\.\w*(?:md|tex|Rnw)\b", child[1]) or [child[1].strip("} ")]
            yield from (SourceToken(Kind.INCLUDE, "", start, name) for name in names)
        elif is_directive and depth < MAX_DIRECTIVE_DEPTH and (name in _PROSE_DIRECTIVES or name.startswith("prf:")):
            yield SourceToken(Kind.BEGIN, "", start, name.removeprefix("prf:"))
            yield from self.generate_blocks(content_start, body_end, depth + 1)
            yield SourceToken(Kind.END, "", body_end, name.removeprefix("prf:"))
        else:
            if _DISPLAY_MATH.search(self.text, body_start, body_end):
                if body_end == end:
                    yield SourceToken(
                        Kind.UNREAD, "", start, "this code fence is not closed, so it hides the formulas after it"
                    )
                elif is_directive and not _CODE_DIRECTIVE.fullmatch(name):
                    yield SourceToken(
                        Kind.UNREAD, "", start, f"the formulas in the unknown directive {{{name}}} were not read"
                    )
            yield SourceToken(Kind.CODE, self.text[start:end], start)

    def _get_options(self, start: int) -> str:
        """Return the `#|` lines of the knitr chunk whose body begins at `start`."""
        return re.compile(r"(?:#\|.*\n)*").match(self.text, start)[0]  # type: ignore[index]

    def _generate_inline(self, offset: int, end: int) -> Generator[SourceToken, None, int]:
        """Tokenize `text[offset:end]`, and return the offset reached: a comment can run past `end`."""
        while offset < end and (match := _INLINE.search(self.text, offset, end)):
            if match.start() > offset:
                yield SourceToken(Kind.TEXT, self.text[offset : match.start()], offset)
            tokens = self._read_inline(match, end)
            yield from tokens
            offset = tokens[-1].start + len(tokens[-1].text)
        if end > offset:
            yield SourceToken(Kind.TEXT, self.text[offset:end], offset)
        return max(offset, end)

    def _read_inline(self, match: re.Match[str], end: int) -> list[SourceToken]:
        """Return the tokens of the construct that starts with `match` and ends by offset `end`."""
        source, start = match[0], match.start()
        match match.lastgroup:
            case None:
                return [SourceToken(CHARACTER_KINDS.get(source, Kind.TEXT), source, start)]
            case "delimiter":
                return [create_delimiter(source, start)]
            case "environment":
                kind = Kind.BEGIN if match["boundary"] == "begin" else Kind.END
                return [SourceToken(kind, source, start, match["environment"].strip())]
            case "container":
                name = re.search(r"(?:prf:)?([A-Za-z]+)", match["container"])
                kind, value = (Kind.BEGIN, _QUARTO_BLOCKS.get(name[1], name[1])) if name else (Kind.END, "")
                is_prose = _TEX_SYNTAX.search(source)  # a title with a formula
                return [SourceToken(kind, source[: source.index(":") + 3] if is_prose else source, start, value)]
            case "role":
                return self._enclose_formula("inline", start, *match.span("role"), match.end())
            case "ticks":
                for closer in _CODE_SPAN_END.finditer(self.text, match.end(), min(end, match.end() + 2000)):
                    if closer[0] == source:
                        return [SourceToken(Kind.MARKUP, self.text[start : closer.end()], start)]
                    if closer[0][0] == "\n":
                        break
                return [SourceToken(Kind.MARKUP, source, start)]
            case "raw":
                return self._read_raw_element(source, start, end)
            case "liquid":
                return [SourceToken(Kind.COMMENT, source, start)]
            case group:
                return [SourceToken(Kind[group.upper()], source, start, match[group])]

    def _read_raw_element(self, opener: str, start: int, end: int) -> list[SourceToken]:
        """Read an HTML comment, an HTML element or a Liquid block whose content is not Markdown."""
        if opener == "<!--":
            name, terminator = "comment", "-->"
        else:
            name = re.search(r"[a-z][a-z-]*", opener)[0]  # type: ignore[index]
            terminator = f"</{name}>" if opener[0] == "<" else rf"\{{%-? *(?:end{name}|em) *-?%\}}"
        body_start, closer = start + len(opener), None
        is_math = name in ("math", "katex", "latex", "m", "d-math") or "math/tex" in opener
        limit = end if is_math or name == "code" else len(self.text)
        if self.missing_terminators.get(terminator, -1) < limit:
            closer = re.compile(terminator).search(self.text, body_start, limit)
        if closer is None:
            self.missing_terminators[terminator] = limit
            return [SourceToken(Kind.UNREAD if is_math else Kind.MARKUP, opener, start, f"{opener} is not closed")]
        if is_math:
            is_display = name in ("math", "latex") or "display" in opener or "block" in opener
            return self._enclose_formula("block" if is_display else "inline", start, body_start, *closer.span())
        kind = {"comment": Kind.COMMENT, "script": Kind.SCRIPT}.get(name, Kind.MARKUP)
        return [
            SourceToken(kind, self.text[start : closer.end()], start, self.text[body_start : closer.start()].strip("-"))
        ]

    def _enclose_formula(self, style: str, start: int, body_start: int, body_end: int, end: int) -> list[SourceToken]:
        return [
            SourceToken(Kind.OPEN, self.text[start:body_start], start, style),
            *self._generate_inline(body_start, body_end),
            SourceToken(Kind.CLOSE, self.text[body_end:end], body_end, style),
        ]
