"""The range of every index slot, inferred from the sums and the declarations that touch it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from latentia.frontend import conventions
from latentia.frontend.conventions import strip_font
from latentia.frontend.semantics.chains import Property
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.usage import Link, is_up_to
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.trees import EMPTY, make_number, make_symbol, shift_index, split_offset, substitute_node

Range = tuple[Node, Node]
Slot = tuple[str, int, int]  # a stem, its number of indices and an axis; or the axis VALUE
VALUE = -1


def get_base(variable: Node) -> str:
    """Return the random variable that a symbol belongs to: X, x_n and the bold x are one."""
    stem = strip_font(variable.text)
    return stem.lower() if len(stem) == 1 else conventions.THETA if stem.lower() == conventions.THETA else stem


def get_value_slot(variable: Node) -> Slot:
    return get_base(variable), 0, VALUE


def match_interval(node: Node) -> Range | None:
    """Return the integers that {1, ..., K}, {0, 1} or 1:T lists."""
    items = node.children if isinstance(node, (ast.Set, ast.List)) else (node,)
    if isinstance(node, ast.Slice):
        return node.children[0], node.children[1]
    if len(items) == 1 and isinstance(items[0], ast.Run) and items[0].template.bare:
        return items[0].first, items[0].last
    numbers = [linear[1] for item in items if (linear := split_offset(item)) and linear[0] is None]
    listed = isinstance(node, ast.Set) or (isinstance(node, ast.List) and not node.tag)
    if listed and len(numbers) == len(items) > 1 and numbers == list(range(numbers[0], numbers[-1] + 1)):
        return items[0], items[-1]
    return None


def get_limits(reduction: Node, item: Node) -> Range | None:
    """Return the range that one item under a sum gives to its variable, with the sum's upper limit."""
    top = reduction.children[1]
    if isinstance(item, ast.Relation) and len(item.children) == 3 and set(item.text) <= set("≤<"):
        return shift_index(item.left, int(item.text[0] == "<")), shift_index(
            item.children[2], -int(item.text[1] == "<")
        )
    if isinstance(item, ast.Relation) and item.text in "∈=" and (bounds := match_interval(item.right)):
        return bounds
    if top == EMPTY:
        return (make_number(1), item.children[1]) if is_up_to(item) else None
    return (item.right if isinstance(item, ast.Relation) and item.text == "=" else make_number(1)), top


def iter_declared_ranges(links: list[Link]) -> Iterator[tuple[Node, Range]]:
    """Statements such as k ∈ {1, ..., K}, k = 1, ..., K and 1 ≤ k ≤ K."""
    for (a, sign, b), after in zip(links, [*links[1:], None], strict=False):
        if sign in "∈=" and (bounds := match_interval(b)) and not (sign == "=" and b.tag):
            yield from (
                (v, bounds) for v in (a.children if isinstance(a, ast.List) else [a]) if isinstance(v, ast.Symbol)
            )
        elif (
            (
                after
                and after[0] is b
                and sign in "≤<"
                and after[1] in "≤<"
                and b.bare
                and split_offset(a)
                and split_offset(after[2])
            )
            and len(b.text) == 1
            and isinstance(a, ast.Number)
            and not isinstance(after[2], ast.Number)
        ):
            yield b, (shift_index(a, int(sign == "<")), shift_index(after[2], -int(after[1] == "<")))


def _merge_votes(votes: list[Range]) -> Range:
    """Return the range that most votes agree on, widened so that 2..T and 1..T-1 both give 1..T."""

    def get_size(vote: Range) -> Node | None:
        return (split_offset(vote[1]) or (vote[1], 0))[0]

    size = Counter(map(get_size, votes)).most_common(1)[0][0]
    agreeing = [vote for vote in votes if get_size(vote) == size]
    start = min([1, *(linear[1] for lo, _ in agreeing if (linear := split_offset(lo)) and linear[0] is None)])
    offset = max((split_offset(hi) or (hi, 0))[1] for _, hi in agreeing)
    if size is None:
        return make_number(start), make_number(offset)
    return make_number(start), shift_index(size, offset if start < 1 else max(offset, 0))


class Ranges:
    def __init__(self, links: list[Link], naming: Notation, properties: Sequence[Property] = ()) -> None:
        self.naming = naming
        self.votes: dict[Slot, list[Range]] = defaultdict(list)
        self.groups: list[tuple[str, list[Slot]]] = []  # slots that one index, of no stated range, runs through
        self.literals: dict[Slot, list[int]] = defaultdict(list)
        letters: dict[str, list[Range]] = defaultdict(list)
        self._letters = letters
        self._totals = {
            (a.text, v.text) for a, _, b in links if a.bare and b.text == r"\sum" for v in iter_bound(b)
        }  # m = Σ_i w_i
        stated = list(iter_declared_ranges(links))
        for variable, result in stated:
            letters[variable.letter] += [result] * 3 * variable.bare
            self.votes[get_value_slot(variable)] += [result] * 3 * (variable.family not in naming.one_hot)
        for a, _, b in links:
            free: dict[str, list[Slot]] = defaultdict(list)
            self._collect_votes(ast.List(a, b), {}, free)
            self.groups += free.items()
        self.letters = {letter: _merge_votes(votes) for letter, votes in letters.items() if votes}
        self.slots = {slot: _merge_votes(votes) for slot, votes in self.votes.items() if votes}
        for item in (item for item in properties if item.name == "range"):  # an annotation overrides the votes
            index, values = item.arguments[:2]
            slot = (*item.symbol.family, item.symbol.children.index(index)) if index in item.symbol.children else None
            if bounds := match_interval(values):
                self.slots[slot or get_value_slot(item.symbol)] = bounds
        self.invented: set[str] = set()
        self._propagate_ranges()
        for fallback in (self._lookup_letter, self._infer_from_literals, self._guess_range):
            for letter, slots in self.groups:
                if slots and slots[0] not in self.slots and (guess := fallback(letter, slots)):
                    self.slots[slots[0]] = guess
                    self._propagate_ranges()

    def _collect_votes(self, node: Node, scope: dict[str, Range | list[Slot]], free: dict[str, list[Slot]]) -> None:
        if isinstance(node, (ast.Reduction, ast.Run)):
            scope = dict(scope)
            items = node.lower.children if isinstance(node, ast.Reduction) else ()
            if isinstance(node, ast.Run):
                scope[node.text] = node.first, node.last
            for item in items:
                bounds = get_limits(node, item)
                for variable in iter_bound(node.with_children(ast.List(item), *node.children[1:])):
                    if (
                        bounds
                        and bounds[1].text != "∞"
                        and (variable.children or variable.text not in conventions.PURE_INDICES)
                    ):
                        self.votes[get_value_slot(variable)].append(bounds)
                    if variable.bare and bounds:
                        scope[variable.letter] = bounds
                        self._letters[variable.text].append(bounds)
                    elif variable.bare:
                        scope[variable.letter] = group = [get_value_slot(variable)] * (
                            variable.text not in conventions.RANGE_INDICES - {conventions.TIME}
                        )
                        self.groups.append((variable.text, group))
        if isinstance(node, ast.Symbol):
            for position, index in enumerate(node.children):
                slot = (node.text, len(node.children), position)
                if self.naming.is_one_hot(node) and not position and len(node.children) == 1:
                    slot = get_value_slot(node)  # the slot of z_n is for the points
                self._record_index(slot, index, node, scope, free)
            if self.naming.is_one_hot(node):
                self.groups.append((node.children[-1].text, [slot, get_value_slot(node)]))
                self.groups += [
                    (conventions.SAMPLE, [(*node.family, n), (node.text, position, n)]) for n in range(position)
                ]
        if isinstance(node, ast.Relation) and node.text == "=":
            for variable, value in (node.children, node.children[::-1]):
                if (
                    isinstance(variable, ast.Symbol)
                    and variable.family not in self.naming.one_hot
                    and (variable.children or variable.text not in conventions.RANGE_INDICES)
                ):
                    self._record_index(get_value_slot(variable), value, variable, scope, free)
        for child in (
            node.children[:1] if isinstance(node, ast.Choice) else node.children[isinstance(node, ast.Reduction) :]
        ):
            self._collect_votes(child, scope, free)

    def _record_index(
        self, slot: Slot, index: Node, owner: Node, scope: dict[str, Range | list[Slot]], free: dict[str, list[Slot]]
    ) -> None:
        base, offset = split_offset(index) or (EMPTY, 0)
        if base is None:
            self.literals[slot].append(offset)
        elif isinstance(base, ast.Symbol) and base.children:
            self.groups.append((base.text, [slot, get_value_slot(base)]))
        elif isinstance(base, ast.Symbol):
            known = scope.get(base.letter, free[base.letter])
            if isinstance(known, list):
                known += [slot, *[get_value_slot(base)] * (base.text not in conventions.RANGE_INDICES)]
                return
            lo, hi = (shift_index(end, offset) if split_offset(end) else end for end in known)
            for position, other in enumerate(
                owner.children, 1
            ):  # t runs to T_s, where s is another index of the family
                hi = (
                    substitute_node(hi, other, make_symbol(f"#{position}"))
                    if other.bare and hi.children and not isinstance(hi, ast.Add)
                    else hi
                )
            moving = {s.text for s in hi.nodes if s.bare and not s.tag} & (self.naming.indices - self.naming.sizes)
            if not moving and hi.text != "∞":
                self.votes[slot].append((lo, hi))

    def _propagate_ranges(self) -> None:
        pending = True
        while pending:
            pending = False
            for _, slots in self.groups:
                result = next((self.slots[s] for s in slots if s in self.slots), None)
                if result and any(slot not in self.slots for slot in slots):
                    self.slots |= {slot: result for slot in slots if slot not in self.slots}
                    pending = True
            self.groups = [group for group in self.groups if any(slot not in self.slots for slot in group[1])]

    def _lookup_letter(self, letter: str, slots: list[Slot]) -> Range | None:
        result = self.letters.get(letter.rstrip("'"))
        if result and any(
            s.bare and s.text + s.tag in self.naming.indices - self.naming.sizes for s in result[1].nodes
        ):
            return None
        return result

    def _infer_from_literals(self, letter: str, slots: list[Slot]) -> Range | None:
        seen = {n for slot in slots for n in self.literals[slot]}
        return (
            (make_number(min(seen)), make_number(max(seen)))
            if len(seen) > 1 and max(seen) < 10 and letter != conventions.TIME
            else None
        )

    def _guess_range(self, letter: str, slots: list[Slot]) -> Range:
        """Return the count that the document uses beside `letter`, or else a new size."""
        letter = letter.rstrip("'")
        taken = {hi.text for _, hi in self.slots.values()}
        known = self.naming.sizes | self.naming.operands - self.naming.bound
        name = next(
            (
                n
                for n in conventions.SIZES_BY_INDEX.get(letter, "")
                if n in known and n not in taken and n != letter and (n, letter) not in self._totals
            ),
            None,
        )
        if name is None:
            name = f"N_{{{letter}}}"
            self.invented.add(name)
        self.naming.sizes.add(name)
        self.letters.setdefault(letter, (make_number(1), make_symbol(name)))
        return make_number(1), make_symbol(name)

    def get_sizes(self, slot: Slot) -> set[Node | None]:
        """More than one if a letter serves two families, as N does in N_{jk} and N_{kv}."""
        return {(split_offset(hi) or (hi, 0))[0] for _, hi in self.votes.get(slot, ())}

    def get_range(self, slot: Slot, letter: str = "") -> Range:
        local = self.letters.get(letter.rstrip("'"))
        if local and local[1].bare and local[1] in self.get_sizes(slot) and len(self.get_sizes(slot) - {None}) > 1:
            return local
        if slot not in self.slots:
            seen = self._infer_from_literals(letter, [slot])
            letter = letter or (slot[0] if slot[2] == VALUE else f"{slot[0]},{slot[2] + 1}")
            self.slots[slot] = seen or self.get_letter_range(letter)
        return self.slots[slot]

    def get_letter_range(self, letter: str) -> Range:
        return self._lookup_letter(letter, []) or self._guess_range(letter, [])
