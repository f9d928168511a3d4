"""How a document uses each letter, before any name is resolved: as a size, an index, an operand or a counter."""

from collections.abc import Iterator, Sequence

from latentia.frontend import conventions
from latentia.frontend.conventions import PARAMETERS, TIME, is_greek, strip_font
from latentia.frontend.semantics.calls import get_density_name, is_probability
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.operator_scopes import RUN_INDEX
from latentia.frontend.syntax.trees import make_symbol, split_offset

type Link = tuple[Node, str, Node]  # the left side, the sign and the right side

_LETTERS = (ast.Symbol, ast.Scripted)
_NOT_ARITHMETIC = (ast.Probability, ast.Relation, ast.Indicator, ast.List, ast.Set, ast.Run, ast.IndexedSet)


def get_index_base(node: Node) -> Node | None:
    """Return the t of t + 1."""
    return (split_offset(node) or (None,))[0]


def iter_superscripts(node: Node) -> Iterator[tuple[str, Node, bool]]:
    """Yield the stem, the content and whether it is bracketed, of each superscript that may be an index."""
    if isinstance(node, ast.Scripted):
        yield from ((node.text, mark.operand, True) for mark in node.marks.children if isinstance(mark, ast.Mark))
    elif isinstance(node, ast.Power) and isinstance(node.base, _LETTERS):
        base = get_index_base(node.exponent)
        yield from [(node.base.text, node.exponent, False)] if base and base.bare else ()


def iter_operands(node: Node) -> Iterator[Node]:
    """Yield the symbols that are calculated with, as opposed to those that only index or name something."""
    children: Sequence[Node] = ()
    match node:
        case ast.Symbol() | ast.Scripted():
            yield node
        case ast.Reduction() | ast.Expectation() | ast.Derivative() | ast.Integration():
            children = [node.body]
        case ast.Power() if isinstance(node.base, _LETTERS) and node.exponent.bare:
            yield node.base
        case ast.NamedDensity() | ast.Call():
            is_density = isinstance(node, ast.NamedDensity) or get_density_name(node)
            children = [
                a for a in node.children[1:] if is_density or not (split_offset(a) or isinstance(a, ast.Scripted))
            ]
        case _ if not isinstance(node, _NOT_ARITHMETIC):
            children = node.default_children
    for child in children:
        yield from iter_operands(child)


def is_up_to(item: Node) -> bool:
    """Whether `item` stands under a sum as i ≤ n does."""
    is_bound = isinstance(item, ast.Relation) and item.text == "≤" and item.right.bare
    return is_bound and item.children[1].text in conventions.UPPER_LIMITS


def is_range(node: Node) -> bool:
    """Whether `node` is a set or a list of index values, such as {1, ..., K}."""
    items = [item.template if isinstance(item, ast.Run) else item for item in node.children]
    is_listed = isinstance(node, ast.Set) or (isinstance(node, ast.List) and isinstance(node.children[-1], ast.Run))
    is_plain = all(split_offset(item) or item.text == "…" for item in items)
    has_members = any(isinstance(item, ast.Run) and item.template.children for item in node.children)
    return is_listed and is_plain and not has_members and all(i.bare for i in items if isinstance(i, ast.Symbol))


class LetterUsage:
    def __init__(self, links: Sequence[Link]) -> None:
        sides = list(dict.fromkeys(side for a, _, b in links for side in (a, b)))
        nodes = list(dict.fromkeys(node for side in sides for node in side.nodes))
        self.scripted = [node for node in nodes if isinstance(node, ast.Scripted)]
        self.bare = {node.text for node in nodes if node.bare}
        operands = [symbol for side in sides for symbol in iter_operands(side) if symbol is not side]
        self.numeric = {strip_font(symbol.text) for symbol in operands}
        self.operands = {symbol.text for symbol in operands if symbol.bare}
        self.operands -= {a.text for a, _, b in links if a.bare and split_offset(b) == (a, 1)}  # t = t + 1
        subscripts = [item for node in self.scripted for item in node.subscripts.children]
        self.stepped = {base.text for i in subscripts if isinstance(i, ast.Add) and (base := get_index_base(i))}
        events = [
            e.children[0] if isinstance(e, (ast.Relation, ast.Run)) else e
            for n in nodes
            if is_probability(n)
            for e in n.children[1:]
        ]
        members = [event for event in events if isinstance(event, ast.Scripted)]
        reductions = [node for node in nodes if isinstance(node, ast.Reduction)]
        self.bound = self._find_bound(reductions)
        self._classify_limits(links, nodes, reductions, members)
        self._classify_superscripts(nodes)
        self.iteration_letters = self._find_iteration_letters(nodes)
        members += [a for a, sign, _ in links if sign == "∼" and isinstance(a, ast.Scripted)]
        self.capitals = {strip_font(member.text) for member in members} & conventions.CAPITAL_VARIABLES
        timed = (m.text for m in members if any(isinstance(index, ast.Add) for index in m.subscripts.children))
        self.capitals |= {stem for stem in timed if stem.isupper() and len(stem) == 1}  # C_{t-1}, unlike a class C_k
        # Beside ln, e or calculus, log is natural. Elsewhere a worked example may use base 2 or 10.
        self.natural = conventions.EULER in self.operands or any(
            node.form == r"\ln" or node.text == r"\exp" or isinstance(node, ast.Derivative) for node in nodes
        )
        self.natural |= any(isinstance(node, ast.Call) and get_density_name(node) for node in nodes)
        primed = (node.operand for node in nodes if isinstance(node, ast.Primed) and node.text == "'")
        self.has_primed_transposes = any(isinstance(operand, (ast.Add, ast.Multiply)) for operand in primed)

    def _find_bound(self, reductions: Sequence[ast.Reduction]) -> set[str]:
        bound = {v.text for node in reductions for v in iter_bound(node) if v.bare and not is_greek(v.text)}
        pairs = (node.subscripts.children for node in self.scripted if len(node.subscripts.children) > 1)
        greek = conventions.GREEK_INDICES | {i.text for pair in pairs for i in pair} & conventions.PAIRED_GREEK_INDICES
        return bound | greek & {v.text for node in reductions if node.text == r"\sum" for v in iter_bound(node)}

    def _classify_limits(
        self,
        links: Sequence[Link],
        nodes: Sequence[Node],
        reductions: Sequence[ast.Reduction],
        members: Sequence[ast.Scripted],
    ) -> None:
        """Tell the sizes from the indices. `members` are the indexed variables in probabilities."""
        runs = [node for node in nodes if isinstance(node, ast.Run)]
        limits = [node.upper for node in reductions] + [run.last for run in runs]
        limits += [item.children[1] for node in reductions for item in node.lower.children if is_up_to(item)]
        limits += [
            b.children[-1] for _, s, b in links if s in "∈≤" and isinstance(b, (ast.Set, ast.List)) and b.children
        ]
        spaces = [n.exponent for n in nodes if isinstance(n, ast.Power) and n.base.text in conventions.REALS]
        self.sizes = {s.text for limit in limits + spaces for s in iter_operands(limit) if s.bare} - {RUN_INDEX}
        heads = [a for a, _, _ in links if isinstance(a, ast.Scripted)]
        lengths = {
            (s.text, i.text) for limit in limits for s in limit.find_all(ast.Scripted) for i in s.subscripts.children
        }
        inner = [(v.text, s) for node in reductions for v in iter_bound(node) for s in node.body.find_all(ast.Scripted)]
        inner += [(index.text, head) for head in heads for index in head.subscripts.children]
        ragged = {(s.text, letter) for letter, s in inner if make_symbol(letter) in s.subscripts.children}
        self.named_sizes = {pair for pair in lengths - ragged if pair[1] not in conventions.RAGGED_INDICES}  # N_t, l_e
        self.outer = {letter for _, letter in lengths - self.named_sizes}  # the n of T_n
        # In x_1, ..., x_n beside x_{n+1}, ..., x_N, n is a time.
        runs = [run for run in runs if run.last.bare]
        starts = {base.text for run in runs if (base := get_index_base(run.first)) and run.last.text.isupper()}
        ends = {(run.template.text, run.last.text) for run in runs}
        final = [(stem, last) for stem, last in ends if last not in self.stepped]
        starts |= {
            end for stem, end in ends if not end.isupper() and any(s == stem and last != end for s, last in final)
        }
        offsets = filter(None, (split_offset(index) for member in members for index in member.subscripts.children))
        starts |= {base.text for base, offset in offsets if base and offset > 0} & conventions.STEPPED_INDICES
        uppers = {symbol.text for node in reductions for symbol in node.upper.nodes if symbol.bare}
        times = {letter for letter in self.stepped if letter.islower() and letter.upper() in self.sizes}
        self.sizes -= {t for t in times if t == TIME or t not in uppers} | self.stepped & {conventions.POINT, *starts}
        defined = {(head.text, *at) for head in heads for at in map(split_offset, head.subscripts.children) if at}
        self.sizes -= {
            base.text for stem, base, offset in defined if base and offset and (stem, base, 0) in defined
        }  # c_{n+1}
        ranged = {
            s.text for a, sign, b in links if sign in "∈=" and b.children and is_range(b) for s in a.nodes if s.bare
        }
        ranged -= {a.text for a, sign, b in links if sign == "=" and isinstance(b, ast.Set)}
        self.indices = (
            self.bound | conventions.INDICES - self.sizes | {r for r in ranged if r.islower() and len(r) == 1}
        )
        self.sizes -= {TIME} if conventions.LENGTH in self.sizes else set()
        self.indices |= {TIME} - self.sizes

    def _classify_superscripts(self, nodes: Sequence[Node]) -> None:
        """A superscript letter is an index where some sum or list runs over it."""
        self.raised: set[tuple[str, str]] = set()  # a stem and the letter
        for binder in (node for node in nodes if isinstance(node, (ast.Reduction, ast.Run))):
            letters = {binder.text} if isinstance(binder, ast.Run) else {v.text for v in iter_bound(binder)}
            for stem, content, is_bracketed in (script for node in binder.nodes for script in iter_superscripts(node)):
                base = get_index_base(content)
                if base and base.text in letters and (is_bracketed or base.text not in self.operands):
                    self.raised.add((strip_font(stem), base.text))
        superscripts = [superscript for node in nodes for superscript in iter_superscripts(node)]
        mark = make_symbol(conventions.TRANSPOSE)
        self.transposed = {strip_font(stem) for stem, *script in superscripts if script == [mark, False]}
        self.has_transposes = any(
            isinstance(n, ast.Transposed) or (isinstance(n, ast.Power) and n.exponent == mark) for n in nodes
        )
        self.counters = {
            base.text for _, c, _ in superscripts if isinstance(c, ast.Add) and (base := get_index_base(c))
        }

    def _find_iteration_letters(self, nodes: Sequence[Node]) -> set[str]:
        """Return the letters that count iterations as a subscript of θ."""
        under = [i for n in self.scripted if strip_font(n.text) in PARAMETERS for i in n.subscripts.children]
        letters = {b.text for i in under if (b := get_index_base(i)) and (isinstance(i, ast.Add) or b.text == TIME)}
        if any(strip_font(stem) in PARAMETERS for stem in self.bare):  # θ_n beside θ, where n indexes nothing else
            values = {node.children[-1].text for node in nodes if isinstance(node, ast.Relation)}
            values |= {
                s.text for n in self.scripted if strip_font(n.text) not in PARAMETERS for s in n.subscripts.nodes
            }
            letters |= {i.text for i in under if i.bare} & conventions.ITERATIONS - values
        return letters - self.bound
