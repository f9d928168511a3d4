"""Which symbols are random variables, which of those are latent, and which forms a Markov chain."""

from collections import Counter
from collections.abc import Iterator

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics.declarations import Excerpt
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.ranges import get_base, match_interval
from latentia.frontend.semantics.usage import iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import ZERO, get_variable
from latentia.frontend.syntax.trees import make_symbol, split_arguments


def _iter_collections(excerpt: Excerpt) -> Iterator[tuple[Node, list[Node]]]:
    """Yield each symbol that is defined as a list, with the members: X = (x_1, ..., x_N) or θ = (π, μ, Σ)."""
    for a, sign, b in excerpt.links:
        a, b = (side.operand if isinstance(side, ast.Transposed) else side for side in (a, b))
        if sign in ("=", ":=") and a.bare and isinstance(b, (ast.List, ast.Set, ast.IndexedSet)):
            items = b.children
            if isinstance(b, ast.IndexedSet):
                items = items[:1] if isinstance(items[0], ast.Symbol) else items[0].children or items[:1]
            if not match_interval(b):
                yield a, list(map(get_variable, items))


def list_moments(excerpt: Excerpt) -> list[Node]:
    """Return the argument of each expectation that names no distribution, and the arguments of Var and Cov."""
    bodies = [node.body for node in excerpt.find_nodes(ast.Expectation) if not node.distribution.children]
    calls = (call for call in excerpt.find_nodes(ast.Call) if call.head.text in (r"\Var", r"\Cov"))
    return bodies + [ast.List(*call.children[1:]) for call in calls]


def _iter_averaged(excerpt: Excerpt) -> Iterator[Node]:
    """Yield each symbol whose own moment is taken, as in E[X²], unless it is defined or said to be its own mean."""
    fixed = {a.family for a, sign, _ in excerpt.links if sign in ("=", ":=")}
    fixed |= {b.family for a, _, b in excerpt.links if isinstance(a, ast.Expectation) and a.body == b}
    fixed |= {
        a.children[-1].family
        for a, _, b in excerpt.links
        if isinstance(a, ast.Call) and b == ZERO and len(a.children) == 2
    }
    for moment in list_moments(excerpt):
        for argument in moment.children if isinstance(moment, ast.List) else [moment]:
            symbols = set(iter_operands(argument))
            if len(symbols) == 1 and not argument.has_node(ast.Application):
                yield from (
                    s for s in symbols if s.family not in fixed and not s.tag and not s.text.startswith(r"\bar")
                )


class RandomVariables:
    """A variable is identified by its base: X, x_n and the bold x share one."""

    def __init__(self, excerpt: Excerpt, notation: Notation) -> None:
        self.notation = notation
        self.arrays: dict[str, str] = {}  # the stem of X = (x_1, ..., x_N), and that of its members
        self.bundles: dict[str, set[str]] = {}  # θ = (π, μ, Σ)
        self.arity: dict[str, int] = {}  # how many indices a variable's members have
        calls = excerpt.find_nodes(ast.Probability)
        self._find_collections(excerpt, calls)
        self.random, self.latent = self._find_variables(excerpt, calls)
        for symbol in excerpt.symbols:
            if symbol.text in self.random and (count := len(symbol.children) - notation.is_one_hot(symbol)):
                self.arity[symbol.text] = min(count, self.arity.get(symbol.text, count))
        for v in (get_variable(event) for call in calls for event in call.children[1:]):
            is_member = v.children and v.text in self.arity and v.family not in notation.one_hot
            if isinstance(v, ast.Symbol) and is_member and not isinstance(v.children[-1], ast.Number):
                self.arity[v.text] = len(v.children)
        self.state = self._find_markov_state(excerpt, calls)

    def get_base(self, variable: Node) -> str:
        return self.arrays.get(variable.text) or get_base(variable)

    def _find_collections(self, excerpt: Excerpt, calls: list[ast.Probability]) -> None:
        for name, members in _iter_collections(excerpt):
            stems = {member.text for member in members if isinstance(member, ast.Symbol)}
            if len(stems) == 1 and members[0].children and (not is_greek(name.text) or stems == {name.text}):
                self.arrays[name.text] = members[0].text
            elif stems and is_greek(name.text):
                self.bundles.setdefault(name.text, set()).update(stems)
        arguments = [list(map(get_variable, call.children[1:])) for call in calls]
        points = [v.text for group in arguments for v in group if v.text in conventions.POINTS and v.children]
        for stem in conventions.DATA_SETS - self.notation.sizes if points else ():
            groups = [group for group in arguments if make_symbol(stem) in group]
            if groups and all(v.text != points[0] for group in groups for v in group):  # else a variable beside them
                self.arrays.setdefault(stem, points[0])

    def _find_variables(self, excerpt: Excerpt, calls: list[ast.Probability]) -> tuple[set[str], list[str]]:
        def get_bases(events: list[Node]) -> set[str]:
            return {self.get_base(v) for v in map(get_variable, events) if isinstance(v, ast.Symbol)}

        events = [event for call in calls for event in call.children[1:]]
        relations = [event for event in events if isinstance(event, ast.Relation)]
        random = get_bases([event for call in calls for event in split_arguments(call)[0]])
        random |= get_bases([*relations, *(a for a, sign, _ in excerpt.links if sign == "∼")])
        random |= get_bases(
            [*_iter_averaged(excerpt), *(item.symbol for item, _ in excerpt.iter_properties({"random"}))]
        )
        random |= {conventions.LATENT} & set(map(self.get_base, events))
        sums = [node for node in excerpt.find_nodes(ast.Reduction) if node.text == r"\sum"]
        summed = get_bases([variable for total in sums for variable in iter_bound(total)])
        summed |= get_bases([v for integral in excerpt.find_nodes(ast.Integration) for v in integral.children[3:]])
        guides = [call for call in calls if call.head.text in conventions.VARIATIONAL]
        guided = get_bases([event for call in guides for event in split_arguments(call)[0]])
        valued = get_bases([event for event in relations if get_base(event.left) != get_base(event.right)])
        summed -= conventions.NEVER_LATENT
        latent = ({conventions.LATENT} & random) or guided or (summed & random) or valued - {conventions.OBSERVED}
        stated = {
            role: get_bases([item.symbol for item, _ in excerpt.iter_properties({role})])
            for role in ("latent", "observed", "constant")
        }
        random = (random | stated["latent"] | stated["observed"]) - stated["constant"]
        return random, sorted((latent | guided | stated["latent"]) - stated["observed"] - stated["constant"])

    def _find_markov_state(self, excerpt: Excerpt, calls: list[ast.Probability]) -> str | None:
        """Return the variable whose neighbours in time are conditioned on each other, if there is one."""
        stepped, is_sliced, evidence = [], False, Counter[str]()
        times = self.notation.indices - self.notation.sizes
        for call in calls:
            members = [v for v in map(get_variable, call.children[1:]) if isinstance(v, ast.Symbol) and v.children]
            stepped += [v.text for v in members if any(isinstance(i, ast.Add) for i in v.children)]
            runs = [event for event in call.children[1:] if isinstance(event, ast.Run)]
            singles = [v.text for v in members if v.text not in {get_variable(run).text for run in runs}]
            evidence.update({stem: 3 * (singles.count(stem) > 1) + bool(runs) for stem in singles})
            is_sliced |= any(run.last.text in times or isinstance(run.first, ast.Add) for run in runs)
        pairs = (symbol.children for symbol in excerpt.symbols if len(symbol.children) == 2)
        nested = (pair for pair in pairs if all(isinstance(i, ast.Symbol) and i.children for i in pair))
        stepped = [a.text for a, b in nested if a.text == b.text] + stepped
        if not stepped and not is_sliced:
            return None
        likely = [v for v in (*self.latent, *conventions.STATES) if v in self.arity and (v in stepped or is_sliced)]
        return max([*likely, *stepped, *+evidence], key=lambda stem: evidence[stem], default=None)
