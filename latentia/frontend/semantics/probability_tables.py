"""Probabilities that are themselves the parameters, as P(w | z) is in PLSA.

From the first line that differentiates by one or updates it, each is a symbol whose indices are its variables' values.
"""

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics.chains import Chain
from latentia.frontend.semantics.ranges import get_base
from latentia.frontend.semantics.usage import Link
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node, get_default, rewrite_nodes, split_arguments, split_tag


def _to_symbol(call: Node, indices: set[str]) -> Node | None:
    if not isinstance(call, ast.Probability) or call.head.children or call.head.text not in conventions.PROBABILITIES:
        return None
    signed = [(sign, e) for sign, e in zip(["", *call.text], call.children[1:], strict=False) if not is_greek(e.text)]
    variables = [e.left if isinstance(e, ast.Relation) else e for _, e in signed]
    if any(is_greek(e.text) for e in split_arguments(call)[0]) or not all(
        v.bare and v.text in indices for v in variables
    ):
        return None
    labels = "".join(
        format_node(e) for e in call.children[1:] if is_greek(e.text) and (e.children or split_tag(e.tag)[0])
    )  # θ_B
    cut = call.text.find("|") + 1 or len(signed)
    names = ",".join(v.text for v in variables[:cut]), ",".join(sorted(v.text for v in variables[cut:]))
    order = [*range(cut), *sorted(range(cut, len(signed)), key=lambda n: variables[n].text)]
    values = [e.right if isinstance(e, ast.Relation) else e for _, e in signed]
    slots = "".join(f"{sign}#{order.index(n) + 1}" for n, (sign, _) in enumerate(signed)).replace("|", r" \mid ")
    return ast.Symbol(
        *(values[n] for n in order),
        text="P({}|{}){}".format(*names, labels),
        tag=call.children[0].tag,
        form=f"{call.children[0].form}({slots})",
    )


def _list_updated(chain: Chain, indices: set[str]) -> list[Node]:
    """Return the probabilities that a chain differentiates by, or sets from counts."""
    head, _, right = chain.links[0]
    counted = any(isinstance(s, ast.Symbol) and len(s.children) > 1 for s in right.nodes) and any(
        p.text == r"\sum" for p in right.nodes
    )
    updated = [head] * (
        counted and isinstance(get_default(right), (ast.Fraction, ast.Multiply)) and head.text.count(",") == 0
    )
    by = [
        get_default(v)
        for side in chain.sides
        for p in side.node.nodes
        if isinstance(p, ast.Derivative)
        for v in p.children[1:]
    ]
    return [call for call in (*updated, *by) if _to_symbol(call, indices)]


class ProbabilityTables:
    def __init__(self, chains: list[Chain]) -> None:
        nodes = [part for chain in chains for side in chain.sides for part in side.node.nodes]
        events = [e for call in nodes if isinstance(call, ast.Probability) for e in call.children[1:]]
        arrays = {
            part.text for part in nodes if isinstance(part, ast.Symbol) and part.children and not is_greek(part.text)
        }
        self.indices = {e.left.text for e in events if isinstance(e, ast.Relation)} | {
            e.text for e in events if get_base(e) not in arrays
        }
        self.start = next((n for n, chain in enumerate(chains) if _list_updated(chain, self.indices)), len(chains))
        later = chains[self.start :]
        self.parameters = {
            s.text
            for chain in later
            for call in _list_updated(chain, self.indices)
            if (s := _to_symbol(call, self.indices))
        }
        calls = (
            p for chain in later if _list_updated(chain, self.indices) for side in chain.sides for p in side.node.nodes
        )
        self.links: list[Link] = [
            (call, "=", s) for call in dict.fromkeys(calls) if (s := _to_symbol(call, self.indices))
        ]
        self.stems = {s.text for _, _, s in self.links}  # the parameters, and the E-step's results beside them

    def lookup_symbol(self, call: Node) -> Node | None:
        result = _to_symbol(call, self.indices)
        return result if result and result.text in self.stems else None

    def rewrite_chains(self, chains: list[Chain]) -> list[Chain]:
        """Return the M-step in symbols. A later line on some other probability is left as it is."""

        def rewrite_chain(chain: Chain) -> Chain:
            head = chain.sides[0].node
            if isinstance(head, ast.Probability) and (self.lookup_symbol(head) or head).text not in self.parameters:
                return chain
            return chain.map_nodes(lambda node: rewrite_nodes(node, self.lookup_symbol))

        return [*chains[: self.start], *map(rewrite_chain, chains[self.start :])]
