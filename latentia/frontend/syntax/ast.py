"""The abstract syntax tree of a formula: one immutable class per node."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self


class Node:
    """The base class. Nodes are equal if their class, `children`, `text` and `tag` are; `form` is for printing."""

    children: tuple[Node, ...]
    text: str
    tag: str
    form: str

    def __init__(self, *children: Node, text: str = "", tag: str = "", form: str = "") -> None:
        key = (type(self).__name__, text, tag, children)
        self.__dict__.update(children=children, text=text, tag=tag, form=form, _key=key, _hash=hash(key))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: {type(self).__name__} is immutable")

    def __eq__(self, other: Any) -> bool:
        return self is other or (isinstance(other, Node) and hash(self) == hash(other) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        fields = [f"{name}={value!r}" for name in ("text", "tag") if (value := getattr(self, name))]
        return f"{type(self).__name__}({', '.join([*map(repr, self.children), *fields])})"

    def __replace__(self, **changes: Any) -> Self:
        fields = {"text": self.text, "tag": self.tag, "form": self.form} | changes
        return type(self)(*fields.pop("children", self.children), **fields)

    _key: tuple[object, ...]
    _hash: int

    def with_children(self, *children: Node) -> Self:
        return type(self)(*children, text=self.text, tag=self.tag, form=self.form)

    def convert_to[T: Node](self, node_class: type[T]) -> T:
        return node_class(*self.children, text=self.text, tag=self.tag, form=self.form)

    @property
    def default_children(self) -> tuple[Node, ...]:
        """The children under the default reading, which is the first option of each `Choice`."""
        return self.children

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """This node and its descendants in preorder, under the default reading."""
        return (self, *(node for child in self.default_children for node in child.nodes))

    @cached_property
    def letters(self) -> frozenset[str]:
        """The `letter` of each symbol that occurs free."""
        return self._bind_letters(frozenset[str]().union(*(child.letters for child in self.default_children)))

    def _bind_letters(self, letters: frozenset[str]) -> frozenset[str]:
        return letters

    def find_all[T: Node](self, node_class: type[T]) -> list[T]:
        return [node for node in self.nodes if isinstance(node, node_class)]

    def has_node(self, *node_classes: type[Node]) -> bool:
        return any(isinstance(node, node_classes) for node in self.nodes)

    @property
    def letter(self) -> str:
        """The stem with its primes."""
        return self.text + (self.tag if set(self.tag) == {"'"} else "")

    @property
    def bare(self) -> bool:
        """Whether this is a symbol without indices."""
        return False

    @property
    def family(self) -> tuple[str, int]:
        """The stem and the number of indices."""
        return self.text, len(self.children)


class Child:
    """A descriptor that names one of a node's `children`."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, node: Node, owner: type) -> Node:
        return node.children[self.index]


class Empty(Node):
    """An absent part, such as the upper limit of Σ_k."""


class Number(Node):
    """A decimal literal, in `text`."""


class Word(Node):
    """Text or a sign that is no symbol: const, ∞, an ellipsis, a star."""


class Symbol(Node):
    """The stem is `text`, the indices are `children`, and the version (old, hat, ...) is `tag`.

    `form` is its LaTeX, with a numbered slot for each index.
    """

    @property
    def bare(self) -> bool:
        return not self.children

    def _bind_letters(self, letters: frozenset[str]) -> frozenset[str]:
        return letters | {self.letter}


class Scripted(Node):
    """A letter with scripts, before name resolution tells indices from versions."""

    subscripts, marks = Child(0), Child(1)


class Unary(Node):
    operand = Child(0)


class Mark(Unary):
    """A superscript in parentheses, such as the (t) of θ^{(t)}."""


class Primed(Unary):
    """A bracket with a prime, a star or a word (`text`) as its superscript."""


class Negate(Unary): ...


class Transposed(Unary): ...


class Factorial(Unary): ...


class Abs(Unary): ...


class Norm(Unary): ...


class Function(Unary):
    """A built-in function such as log, named by `text`."""


class Add(Node): ...


class Multiply(Node): ...


class Elementwise(Node):
    """The Hadamard product of `children`."""


class InnerProduct(Node): ...


class Binomial(Node): ...


class Fraction(Node):
    numerator, denominator = Child(0), Child(1)


class Power(Node):
    base, exponent = Child(0), Child(1)


class Application(Node):
    """`head`, then the arguments. `text` holds the separators between them, such as ",|"."""

    head = Child(0)


class Call(Application): ...


class Probability(Application): ...


class NamedDensity(Application):
    """The density of the distribution family that `tag` names."""


class Reduction(Node):
    """A sum, product, maximum or argmax (`text`). `lower` is a `List` of what stands under the sign."""

    lower, upper, body = Child(0), Child(1), Child(2)

    def _bind_letters(self, letters: frozenset[str]) -> frozenset[str]:
        return letters - {variable.letter for variable in iter_bound(self) if not variable.children}


class Integration(Node):
    """The variables of integration follow `upper`."""

    body, lower, upper = Child(0), Child(1), Child(2)


class Differential(Node):
    """The letter d and its `variable`."""

    variable = Child(1)


class Derivative(Node):
    """The variables of differentiation follow `body`."""

    body = Child(0)


class Expectation(Node):
    """`distribution` is a `List` of what stands in the subscript, or after a bar."""

    body, distribution = Child(0), Child(1)


class Relation(Node):
    """A relation inside brackets, such as z = k. `text` holds one character per sign."""

    left, right = Child(0), Child(1)


class Indicator(Node):
    """1 if every relation in `children` holds, else 0."""


class List(Node):
    """Items with their separators in `text`, and their brackets in `tag`."""


class Set(Node): ...


class IndexedSet(Node):
    """A bracket with a range, such as {x_n}_{n=1}^N."""


class Slice(Node):
    """The index range 1:T."""


class Run(Node):
    """x_1, ..., x_n: `template` in the index `text`, from `first` to `last`."""

    template, first, last = Child(0), Child(1), Child(2)

    def _bind_letters(self, letters: frozenset[str]) -> frozenset[str]:
        return letters - {self.text}


class Matrix(Node):
    """One `List` per row."""


class Cases(Node):
    """One `List` per case: its value, then its conditions."""


class Entry(Node):
    """A matrix expression, then the indices of one entry."""


class UnknownMacro(Node):
    """An undefined command (`text`) and its arguments."""


class Choice(Node):
    """The readings of an ambiguous piece, the default first. `text` identifies the piece."""

    @property
    def default_children(self) -> tuple[Node, ...]:
        return self.children[:1]


class InvisibleGroup(Node):
    """A sum in braces that do not print: the formula as it is typeset, then as it was grouped."""


class Placeholder(Node):
    """A missing operand, a slash or a dot (`text`), which exists only until operator scopes are resolved."""


def iter_bound(reduction: Node) -> Iterator[Node]:
    """Yield the variables that `reduction` binds: k in `k = 1`, `k ∈ S`, `1 ≤ k ≤ K` or `k ≠ j`."""
    items = reduction.children[0].children
    for index, item in enumerate(items):
        if isinstance(item, Relation):
            if any(earlier in item.left.nodes for earlier in items[:index]):
                continue  # a condition on an earlier variable
            item = item.right if len(item.children) == 3 else item.left
        item = item.template if isinstance(item, Run) else item
        parts = item.children if isinstance(item, (Multiply, List)) else (item,)
        yield from (part for part in parts if isinstance(part, Symbol))
