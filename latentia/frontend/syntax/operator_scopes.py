r"""Resolve the scope of each operator and the pattern of each ellipsis.

The grammar reads a sum as terms, and a term as a flat list of factors and operators. An operator is a tree with a
hole where its operand belongs. Where authors differ, as over \log a\,b, every reading is kept.
"""

from collections.abc import Callable
from copy import replace
from itertools import accumulate

from latentia.frontend.errors import ParseError
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.trees import (
    EMPTY,
    make_product,
    make_symbol,
    rewrite_nodes,
    shift_index,
    split_offset,
    substitute_node,
)

HOLE, SLASH, DOT, DOTS = ast.Placeholder(), ast.Placeholder(text="/"), ast.Placeholder(text="·"), ast.Word(text="…")
HADAMARD = ast.Placeholder(text="⊙")
INFIXES = (DOT, SLASH, HADAMARD)
RUN_INDEX = r"\iota"  # the index of an ellipsis
MAX_READINGS = 4000

SignedTerm = tuple[bool, list[Node]]  # whether it is subtracted, and its items


def is_operator(item: Node) -> bool:
    return HOLE in item.children


def _fill_operand(operator: Node, operand: Node) -> Node:
    return operator.with_children(*(operand if child == HOLE else child for child in operator.children))


def _get_bound_letters(item: Node) -> set[str]:
    return {v.letter for v in iter_bound(item)} if isinstance(item, ast.Reduction) and is_operator(item) else set()


def _has_letter(letters: set[str], node: Node) -> bool:
    def stem(name: str) -> str:
        return name.removeprefix(r"\mathbf{").rstrip("}")

    return bool({*map(stem, letters)} & {*map(stem, node.letters)})


class ScopeResolver:
    def __init__(self, label: str) -> None:
        self.label, self.count, self.work = label, 0, 0

    def make_choice(self, *readings: Node) -> Node:
        distinct = list(dict.fromkeys(readings))
        self.count += 1
        return distinct[0] if len(distinct) == 1 else ast.Choice(*distinct, text=f"{self.label}/{self.count}")

    def build_sum(self, terms: list[SignedTerm]) -> Node:
        for index, (_, items) in enumerate(terms[:-1]):
            for position, item in enumerate(items):
                if is_operator(item) and isinstance(item, (ast.Reduction, ast.Derivative, ast.Integration)):
                    ends = self._list_term_extents(item, items[position + 1 :], terms[index + 1 :])
                    if ends != [0]:
                        return self.make_choice(
                            *(self._scope_across_terms(terms, index, position, end) for end in ends)
                        )
        return self._join_terms(terms)

    def _join_terms(self, terms: list[SignedTerm]) -> Node:
        parts = [
            ast.Negate(self.build_product(items)) if minus else self.build_product(items) for minus, items in terms
        ]
        parts = collapse_ellipses(parts, lambda run: reduce_run(r"\sum", run))
        return parts[0] if len(parts) == 1 else ast.Add(*parts)

    def _list_term_extents(self, operator: Node, inside: list[Node], later: list[SignedTerm]) -> list[int]:
        """Return each number of `later` terms that `operator` may extend over, the default first."""
        if operator.text in (r"\argmax", r"\argmin"):
            return [len(later)]
        if isinstance(operator, ast.Derivative):
            again = any(isinstance(item, ast.Derivative) for _, items in later for part in items for item in part.nodes)
            return [0] if again or len(inside) < 2 else [0, len(later)]
        if isinstance(operator, ast.Integration):
            closed = [any(map(_is_differential, items)) for items in (inside, *(items for _, items in later))]
            reopened = [any(isinstance(item, ast.Integration) for item in items) for _, items in later]
            end = closed.index(True) if True in closed else 0
            return [0 if any(reopened[:end]) else end]
        letters = _get_bound_letters(operator)
        dependent_indices = [
            n for n, (_, items) in enumerate(later, 1) if _has_letter(letters, self._scope_greedily(items))
        ]
        if not dependent_indices or not inside:
            return [0]
        local = any(_get_bound_letters(item) & letters for _, items in later[: dependent_indices[0]] for item in items)
        if local:
            return [0]
        return list(dict.fromkeys([dependent_indices[-1], len(later), 0]))

    def _scope_greedily(self, items: list[Node]) -> Node:
        """Build a term in which each operator's operand is all the `items` after it."""
        for index, item in enumerate(items):
            if is_operator(item):
                return make_product([*items[:index], _fill_operand(item, self._scope_greedily(items[index + 1 :]))])
        return make_product(items)

    def _scope_across_terms(self, terms: list[SignedTerm], index: int, position: int, end: int) -> Node:
        minus, items = terms[index]
        if not end:
            head, tail = self._join_terms(terms[: index + 1]), self.build_sum(terms[index + 1 :])
            return ast.Add(
                *(head.children if index else [head]), *(tail.children if isinstance(tail, ast.Add) else [tail])
            )
        inside = [(False, items[position + 1 :]), *terms[index + 1 : index + 1 + end]]
        ending = [
            item for item in inside[-1][1] if _is_differential(item) and isinstance(items[position], ast.Integration)
        ]
        inside[-1] = inside[-1][0], [item for item in inside[-1][1] if item not in ending]
        combined = [*items[: position + 1], self.build_sum(inside), *ending]
        rest = terms[index + 1 + end :]
        if not rest:
            return self._join_terms([*terms[:index], (minus, combined)])
        return self.build_sum([*terms[:index], (minus, [self.build_product(combined)]), *rest])

    def build_product(self, items: list[Node]) -> Node:
        self.work += 1
        if self.work > MAX_READINGS:
            raise ParseError("it can be read in too many ways: add brackets")
        items = _merge_nested_sums(items)
        index = next((n for n, item in enumerate(items) if is_operator(item) or item == SLASH), None)
        if HADAMARD in items[:index]:
            return self._build_hadamard(items, items.index(HADAMARD))
        if index is None:
            if any(map(_is_differential, items)):
                items = [part for item in items for part in (item.children if _is_differential(item) else [item])]
            factors = [item for item in items if item != DOT]
            combined = (
                factors[0]
                if len(factors) == 1
                else make_product(collapse_ellipses(factors, lambda run: reduce_run(r"\prod", run)))
            )
            return replace(combined, form="·") if DOT in items and isinstance(combined, ast.Multiply) else combined
        before, operator, rest = items[:index], items[index], items[index + 1 :]
        rest = rest[1:] if rest[:1] == [DOT] else rest
        if not rest and not isinstance(operator, ast.Derivative):
            raise ParseError("an operator has no operand")
        if not rest:
            return self.build_product([*before, _fill_operand(operator, EMPTY)])
        if operator == SLASH:
            if not before:
                raise ParseError("a / has no numerator")
            ends = [len(rest)] if is_operator(rest[0]) else [1, _find_index(rest, lambda item: item in INFIXES)]
            ends = ends[::-1] if isinstance(rest[0], ast.Number) and not isinstance(before[-1], ast.Number) else ends
            top = self.build_product(before)
            readings = ([ast.Fraction(top, self.build_product(rest[:end])), *rest[end:]] for end in dict.fromkeys(ends))
            return self.make_choice(*map(self.build_product, readings))
        if isinstance(operator, ast.Integration):
            return self.build_product([*before, *self._build_integral(operator, rest)])
        ends = list(dict.fromkeys(self._list_operand_extents(operator, rest)))
        readings = ([*before, _fill_operand(operator, self.build_product(rest[:end])), *rest[end:]] for end in ends)
        return self.make_choice(*map(self.build_product, readings))

    def _build_hadamard(self, items: list[Node], index: int) -> Node:
        """Read A x ⊙ B y as (A x) ⊙ (B y) and, where that differs, as A (x ⊙ B) y."""
        left, right = items[:index], items[index + 1 :]
        if not left or not right or left[-1] == DOT or right[0] in INFIXES:
            raise ParseError("⊙ lacks an operand")
        loose = ast.Elementwise(self.build_product(left), self.build_product(right))
        if is_operator(right[0]) or len(items) == 3:
            return loose
        return self.make_choice(
            loose, self.build_product([*left[:-1], ast.Elementwise(left[-1], right[0]), *right[1:]])
        )

    def _list_operand_extents(self, operator: Node, rest: list[Node]) -> list[int]:
        """Return each number of items of `rest` that may form the operand of `operator`, the default first."""
        if isinstance(operator, ast.Function) and not is_operator(rest[0]):
            long = _find_index(
                rest, lambda item: _is_differential(item) or (is_operator(item) and item.text != r"\prod")
            )
            long -= rest[long - 1] in INFIXES
            return [1, long] if {DOT, HADAMARD} & {*rest[:2]} or operator.text != r"\log" else [long, 1]
        opened = accumulate(
            (isinstance(item, ast.Integration) and is_operator(item)) - _is_differential(item) for item in rest
        )
        end = next((n for n, count in enumerate(opened) if count < 0), 0) or len(rest)
        if isinstance(operator, ast.Derivative) and not is_operator(rest[0]):
            return [end, 1]
        if isinstance(operator, ast.Function) and isinstance(rest[0], ast.Function):
            return [end]
        if operator.text == r"\prod":
            letters = _get_bound_letters(operator)
            stop = _find_index(rest, lambda item: bool(_get_bound_letters(item) & letters)) or len(rest)
            while 1 < stop < len(rest) and is_operator(rest[stop - 1]):  # the Π_j of Π_c a Π_j Π_c b
                stop -= 1
            dependent_indices = [n for n, item in enumerate(rest[:stop], 1) if _has_letter(letters, item)]
            nested = any(map(is_operator, rest[: dependent_indices[-1]])) if dependent_indices else True
            short = stop if nested and not dependent_indices else dependent_indices[-1]
            while short < stop and (is_operator(rest[short - 1]) or rest[short - 1] == SLASH):
                short += 1
            return [short, stop - (rest[stop - 1] in INFIXES)]
        return [end]

    def _build_integral(self, operator: Node, rest: list[Node]) -> list[Node]:
        marks = [n for n, item in enumerate(rest) if _is_differential(item)]
        if not marks:  # the variable is written under the sign, or nowhere
            variables: list[Node] = [operator.children[1]] if isinstance(operator.children[1], ast.Symbol) else []
            return [ast.Integration(self.build_product(rest), EMPTY, EMPTY, *variables)]
        if marks[0] == 0:  # ∫ dx f(x)
            return [ast.Integration(self.build_product(rest[1:]), *operator.children[1:], rest[0].children[1])]
        open_signs, end = 1, marks[-1]
        for n, item in enumerate(rest):
            open_signs += (isinstance(item, ast.Integration) and is_operator(item)) - _is_differential(item)
            if open_signs <= 0:
                end = n
                break
        last = end + _find_index(rest[end:], lambda item: not _is_differential(item))
        variables = [item.children[1] for item in rest[end:last]]
        return [ast.Integration(self.build_product(rest[:end]), *operator.children[1:], *variables), *rest[last:]]


def _is_differential(item: Node) -> bool:
    """Whether `item` is the dx of an integral."""
    return isinstance(item, ast.Differential) and not item.tag


def _find_index(items: list[Node], test: Callable[[Node], bool]) -> int:
    return next((n for n, item in enumerate(items) if test(item)), len(items))


def reduce_run(operator: str, run: Node) -> Node:
    template, lo, hi = run.children
    return ast.Reduction(ast.List(ast.Relation(make_symbol(run.text), lo, text="=")), hi, template, text=operator)


def _merge_nested_sums(items: list[Node]) -> list[Node]:
    """Rewrite Σ_{a_1} ⋯ Σ_{a_m} in `items` as one sum over the run a_1, ..., a_m."""
    index = _find_index(items, lambda item: item == DOTS)
    if not (
        0 < index < len(items) - 1
        and all(isinstance(item, ast.Reduction) and is_operator(item) for item in items[index - 1 : index + 2 : 2])
    ):
        return items
    start = index - _find_index(items[:index][::-1], lambda item: item.text != items[index - 1].text)
    end = index + 1 + _find_index(items[index + 1 :], lambda item: item.text != items[index - 1].text)

    def merge_sums(run: Node) -> Node:
        template = run.children[0]
        subscript = template.children[0].children[0]
        if isinstance(subscript, ast.Relation):
            subscript = subscript.with_children(
                run.with_children(subscript.left, *run.children[1:]), *subscript.children[1:]
            )
        else:
            subscript = run.with_children(subscript, *run.children[1:])
        return template.with_children(ast.List(subscript), *template.children[1:])

    return [*items[:start], *collapse_ellipses(items[start:end], merge_sums), *items[end:]]


def _list_differences(a: Node, b: Node) -> list[tuple[Node, Node]] | None:
    """Return the pairs of indices in which `a` and `b` differ, or None if they differ otherwise."""
    if a == b:
        return []
    x, y = split_offset(a), split_offset(b)
    if isinstance(a, ast.Number) and isinstance(b, ast.Scripted):
        return [(a, b)]  # 1, ..., T_n
    if (
        x
        and y
        and not (
            a.children and b.children and (isinstance(a, ast.Symbol) and isinstance(b, ast.Symbol)) and a.text == b.text
        )
    ):
        return [(a, b)]
    if (type(a), len(a.children)) != (type(b), len(b.children)) or (a.text != b.text and not isinstance(a, ast.Choice)):
        return None
    parts = [_list_differences(p, q) for p, q in zip(a.children, b.children, strict=True)]
    return None if None in parts else [pair for part in parts for pair in part or []]


def _infer_run(first: Node, last: Node) -> Node | None:
    pairs = _list_differences(first, last)
    if not pairs:
        return None
    lo, hi = pairs[0]
    offsets = {}
    for a, b in pairs:
        (s, m), (t, n), (s0, m0), (t0, n0) = (split_offset(x) or (None, 0) for x in (a, b, lo, hi))
        if (s, t, m - m0) != (s0, t0, n - n0):
            return None
        offsets[a, b] = m - m0

    def build_template(a: Node, b: Node) -> Node:
        if (a, b) in offsets:
            return shift_index(make_symbol(RUN_INDEX), offsets[a, b])
        return a if a == b else a.with_children(*map(build_template, a.children, b.children, strict=False))

    return ast.Run(build_template(first, last), lo, hi, text=RUN_INDEX)


def get_run_member(run: Node, index: Node) -> Node:
    def replace_index(part: Node) -> Node | None:
        base, offset = split_offset(part) or (None, 0)
        return shift_index(index, offset) if base == make_symbol(run.text) else None

    return rewrite_nodes(run.children[0], replace_index)


def collapse_ellipses(items: list[Node], wrap: Callable[[Node], Node] = lambda run: run) -> list[Node]:
    """Replace each ellipsis, and the items that spell out its pattern, by a run."""
    index = _find_index(items, lambda item: item in (DOTS, ast.Negate(DOTS)))
    if index == len(items):
        return items
    for width in range(1, min(index, len(items) - index - 1, 3) + 1):  # a pattern may span several factors
        group = make_product if width > 1 and wrap(ast.Run(EMPTY, EMPTY, EMPTY)).text == r"\prod" else None
        if width > 1 and group is None:
            break
        run = _infer_run(make_product(items[index - width : index]), make_product(items[index + 1 : index + 1 + width]))
        if run is None:
            continue
        template, lo, hi = run.children
        ends = split_offset(lo), split_offset(hi)
        step = -1 if ends[0] and ends[1] and ends[0][0] is not None and ends[1][0] is None else 1
        start, end = index - width, index + 1 + width
        while start >= width and make_product(items[start - width : start]) == get_run_member(
            run, shift_index(lo, -step)
        ):
            start, lo = start - width, shift_index(lo, -step)
        while end < len(items) and make_product(items[end : end + width]) == get_run_member(run, shift_index(hi, step)):
            end, hi = end + width, shift_index(hi, step)
        return [
            *items[:start],
            wrap(run.with_children(template, *(lo, hi)[::step])),
            *collapse_ellipses(items[end:], wrap),
        ]
    return items


def expand_slice(base: Node, index: Node) -> Node:
    """Return `base`, whose `index` is a slice as in x_{1:t}, as a `Run`."""
    return ast.Run(substitute_node(base, index, make_symbol(RUN_INDEX)), *index.children, text=RUN_INDEX)
