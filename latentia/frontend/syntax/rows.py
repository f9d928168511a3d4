"""Split a formula's tokens into rows: sides joined by relation signs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from latentia.frontend import conventions
from latentia.frontend.syntax import vocabulary as words
from latentia.frontend.syntax.lexer import MathToken, is_letter

DIFFERENTIAL_NOTE = "differential"  # the `MathToken.note` of the d in d(xy) = x dy + y dx
MAX_DIFFERENTIAL_TOKENS = 3000

_JOINERS = words.RELATIONS | {"+", "-", "·", "/", "⊙"}
_LAYOUT = ("&", "\\\\", r"\quad")
_OPENERS, _CLOSERS = ("(", "[", r"\{", "⟨"), (")", "]", r"\}", "⟩")


@dataclass
class Row:
    """The tokens of one chain. A first side that is empty continues the chain before."""

    sides: list[list[MathToken]] = field(default_factory=lambda: [[]])
    signs: list[MathToken] = field(default_factory=list)
    implied: bool = False  # it follows an arrow such as ⇒
    quantified: bool = False  # it follows ∀
    aside: bool = False  # it follows words or a gap on a line that already has a chain, as a condition does


def is_prose(text: str) -> bool:
    return text.startswith(r"\text{")


def _is_name(tokens: list[MathToken], index: int, side: list[MathToken]) -> bool:
    """Whether the text token at `index` names a quantity and is no remark."""
    word = tokens[index].text[6:-1]
    after = tokens[index + 1].text if index + 1 < len(tokens) else ""
    after = tokens[index + 2].text if after == "&" and index + 2 < len(tokens) else after
    if word.lower().strip(",: ") in words.CONNECTIVES:
        return False
    if ("$" in word or len(word) > 24) and (index or after not in words.RELATIONS):
        return False
    if side and side[-1].text in {"+", "-", "·", "/", "_", "^", "∂", *words.FUNCTIONS}:
        return True
    if word in words.ACRONYMS:
        return True
    if " " in word or word.startswith("("):
        return not side and after in words.RELATIONS
    return after in ("(", "_", "[") or (not side and (after in _JOINERS or tokens[index - 1].text in words.RELATIONS))


def _strip_layout_groups(tokens: list[MathToken]) -> list[MathToken]:
    """Return `tokens` without the environments and braces that only lay out equations."""
    dropped, stack = set(), list[tuple[int, bool]]()
    for index, token in enumerate(tokens):
        if token.text == "{" or token.text.startswith(r"\begin{"):
            stack.append((index, False))
        elif stack and token.text in words.RELATIONS:
            stack[-1] = stack[-1][0], True
        elif stack and (token.text == "}" or token.text.startswith(r"\end{")):
            start, related = stack.pop()
            name, before = tokens[start].text[7:-1], tokens[start - 1].text if start else "\\\\"
            alone = before in (*_LAYOUT, "⇒", "{", r"\{") or before.startswith(r"\begin{") or is_prose(before)
            if (related and alone) or (name and name not in (*words.MATRICES, *words.CASES, "subarray")):
                dropped |= {start, index} | ({start - 1} if before == r"\{" else set())
                if stack and related:
                    stack[-1] = stack[-1][0], True
    dropped |= {start for start, _ in stack if tokens[start].text != "{"}
    return [token for index, token in enumerate(tokens) if index not in dropped]


def _peek_content(tokens: list[MathToken], index: int) -> str:
    return next((t.text for t in tokens[index + 1 : index + 12] if t.text not in _LAYOUT), "")


def _has_sign_on_line(tokens: list[MathToken], index: int) -> bool:
    """Whether the line after the break at `index` has a relation sign outside all brackets."""
    depth = 0
    for token in tokens[index + 1 : index + 400]:
        depth += (token.text in (*_OPENERS, "{")) - (token.text in (*_CLOSERS, "}"))
        if depth <= 0 and token.text in ("\\\\", r"\quad"):
            break
        if depth <= 0 and token.text in words.RELATIONS:
            return True
    return False


def _is_continuation(tokens: list[MathToken], index: int, row: Row, depth: int) -> bool:
    """Whether the last side of `row` continues across the layout token at `index`."""
    side, following, text = row.sides[-1], _peek_content(tokens, index), tokens[index].text
    if not side or side[-1].text in _JOINERS or following in words.RELATIONS:
        return True
    if text == "\\\\" and _has_sign_on_line(tokens, index):
        return following in ("+", "·") or (following == "-" and tokens[index + 1].text == "&" and depth > 0)
    if following in _JOINERS or depth > 0:
        return True
    if text == "\\\\":
        return (
            bool(row.signs)
            and tokens[index + 1 : index + 2] != []
            and tokens[index + 1].text == "&"
            and not is_prose(following)
        )
    return (not row.signs and text == "&") or (
        tokens[index - 1].text in ("\\\\", "&") and _is_after_break(tokens, index)
    )


def _is_after_break(tokens: list[MathToken], index: int) -> bool:
    while index and tokens[index].text in ("&", r"\quad"):
        index -= 1
    return tokens[index].text == "\\\\"


def _is_list_comma(tokens: list[MathToken], index: int, row: Row) -> bool:
    """Whether a comma separates the items of a list, as in `i, j ∈ S` or `k = 1, …, K`."""
    side, following = row.sides[-1], _peek_content(tokens, index)
    if not row.signs and row.quantified:
        return index + 2 < len(tokens) and tokens[index + 2].text in (",", "∈")
    if not row.signs:
        return bool(side) and is_letter(side[0].text) and len(side) < 30 and is_letter(following)
    if following == "…" or (side and side[-1].text == "…"):
        return True
    item: list[str] = []
    for token in tokens[index + 1 : index + 14]:
        if token.text in (",", *_LAYOUT) or (is_prose(token.text) and item[-1:] not in (["("], ["{"], ["|"])):
            break
        item.append(token.text)
    return bool(item) and len(side) < 30 and not words.RELATIONS & set(item) and "∀" not in item and len(item) < 7


def _is_sampling_condition(tokens: list[MathToken], index: int) -> bool:
    """Whether the token at `index` is the = of `x | z = k ∼ ...`."""
    return next((t.text for t in tokens[index + 1 : index + 20] if t.text in words.RELATIONS - {"="}), "") == "∼"


def _find_missing_closers(tokens: list[MathToken]) -> set[int]:
    """Return the index of the relation sign at which each bracket that is never closed should end."""
    brace_depth, open_brackets = 0, list[tuple[int, list[int]]]()
    for index, token in enumerate(tokens):
        text = token.text
        brace_depth = max(brace_depth + _get_brace_change(text), 0)
        if not brace_depth and text in _OPENERS:
            open_brackets.append((index, []))
        elif not brace_depth and open_brackets and text in _CLOSERS:
            open_brackets.pop()
        elif not brace_depth and open_brackets and text in words.RELATIONS and tokens[index - 1].text not in "_^":
            open_brackets[-1][1].append(index)
    # In P(X = 1 = 0.5 the first sign belongs to the event.
    return {
        signs[len(signs) > 1 and tokens[start - 1].text in conventions.PROBABILITIES | conventions.VARIATIONAL]
        for start, signs in open_brackets
        if signs and tokens[start].text != r"\{"
    }


def _get_brace_change(text: str) -> int:
    return (text == "{" or text.startswith(r"\begin{")) - (text == "}" or text.startswith(r"\end{"))


def _mark_differentials(row: Row) -> None:
    """Mark each d of `row` as a differential, if a side starts with d, another has one, and each has an operand."""
    positions = [
        (side, index)
        for side in row.sides
        for index, token in enumerate(side)
        if token.text == conventions.DIFFERENTIAL
    ]
    if len({id(side) for side, _ in positions}) < 2 or all(index for _, index in positions):
        return
    for side, index in positions:
        before, after = [token.text for token in side[:index]], [token.text for token in side[index + 1 :]]
        operand = next((text for text in after if text not in (*words.FUNCTIONS, "(", "[", "{", "|")), "")
        has_operand = is_letter(operand) or operand in (r"\frac", r"\sqrt", r"\sum") or after[:1] in (["("], ["["])
        is_derivative = before[-2:] == [r"\frac", "{"] or before[-1:] == ["/"]
        is_distance = after[:1] == ["("] and "," in takewhile(lambda text: text not in "()", after[1:])
        if not has_operand or is_derivative or is_distance or before[-1:] in (["_"], ["^"]) or r"\int" in before:
            return
    for side, index in positions:
        side[index] = side[index]._replace(note=DIFFERENTIAL_NOTE)


def iter_rows(tokens: list[MathToken]) -> Iterator[Row]:
    tokens = _strip_layout_groups(tokens)
    row, braces, depth, has_chain = Row(), 0, 0, False
    remark = False  # inside a comment that a later line's leading sign skips
    interrupted_row: Row | None = None
    output: list[Row] = []
    missing_closers = _find_missing_closers(tokens)
    for index, token in enumerate(tokens):
        text, side = token.text, row.sides[-1]
        previous = tokens[index - 1].text if index else ""
        if text in words.RELATIONS and previous in ("&", "\\\\") and not _is_inside_environment(side):
            braces = depth = 0  # a bracket left open costs one side only
        depth = 0 if index in missing_closers else depth
        top = braces == 0 and (depth == 0 or text in _LAYOUT)
        script = previous in ("_", "^")
        arrow = text == "⇒" or (text == "→" and bool(row.signs) and _has_sign_on_line(tokens, index))
        conditioned = (
            text == "="
            and not row.signs
            and [t.text for t in side].count("|") == 1
            and _is_sampling_condition(tokens, index)
        )
        conditioned = conditioned and not any(t.text in _OPENERS for t in side)
        if top and text in words.RELATIONS and not script and not arrow and not conditioned:
            if remark and interrupted_row and not row.signs and (not side or _is_after_break(tokens, index - 1)):
                row, remark = interrupted_row, False
            _strip_punctuation(row.sides[-1])
            if row.signs and not row.sides[-1] and row.signs[-1].text == text and previous in _LAYOUT:
                row.signs[-1] = token  # a sign repeated across a line break
                continue
            if not row.signs and not any(row is other for other in output):
                output.append(row)
            row.signs.append(token)
            row.sides.append([])
            has_chain = True
            continue
        stop = (
            top
            and not script
            and (
                arrow
                or text in ("∀", ";", ":")
                or (text in _LAYOUT and not _is_continuation(tokens, index, row, depth))
                or (text == "," and not _is_list_comma(tokens, index, row))
                or (text == "." and not _peek_content(tokens, index).isdigit())
                or (is_prose(text) and not _is_name(tokens, index, side))
            )
        )
        has_chain = has_chain and not (top and text == "\\\\")
        if stop and not (is_prose(text) and not side and row.signs):
            _strip_punctuation(side)
            if row.signs and not row.aside:
                interrupted_row = row
            remark = interrupted_row is not None and not arrow
            implied = arrow or (row.implied and not row.signs)
            row, depth = Row(implied=implied, aside=has_chain and not implied and text not in ("&", ",")), 0
            row.quantified = text == "∀"
            row.aside |= has_chain and text == "," and _peek_content(tokens, index) == "∀"
        elif (
            top and text == "\\\\" and row.aside and _peek_content(tokens, index) in words.RELATIONS and interrupted_row
        ):
            _strip_punctuation(side)
            row = interrupted_row
        elif not (top and (text in _LAYOUT or (stop and is_prose(text)))):
            braces = max(braces + _get_brace_change(text), 0)
            depth = max(depth + (text in _OPENERS) - (text in _CLOSERS), 0) if not braces else depth
            if text in ("+", "·") and side and side[-1].text == text and previous in _LAYOUT:
                continue  # a sign repeated across a line break
            side.append(token)
    _strip_punctuation(row.sides[-1])
    for row in output:
        if sum(map(len, row.sides)) < MAX_DIFFERENTIAL_TOKENS:
            _mark_differentials(row)
        if any(row.sides):  # a sign alone is one that the prose mentions
            yield row


def _is_inside_environment(side: list[MathToken]) -> bool:
    return sum((t.text[:7] == r"\begin{") - (t.text[:5] == r"\end{") for t in side) > 0


def _strip_punctuation(side: list[MathToken]) -> None:
    blank = len(side) > 1 and (side[-2].text, side[-1].text) == ("·", "?")  # a factor still to be filled in
    while side and side[-1].text in (",", ".", ";", "?") and not blank:
        side.pop()
