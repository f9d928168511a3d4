"""The document-wide role of each letter: size, index, datum, latent variable, parameter or multiplier."""

from collections.abc import Collection, Sequence

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek, strip_font
from latentia.frontend.semantics.chains import Property
from latentia.frontend.semantics.constraints import Family, Solution
from latentia.frontend.semantics.declarations import Excerpt, Shape
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.random_variables import RandomVariables, list_moments
from latentia.frontend.semantics.ranges import VALUE, Ranges
from latentia.frontend.semantics.usage import Link, iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import TWO, get_variable, is_constraint, iter_factors, iter_summands
from latentia.frontend.syntax.trees import get_default, make_symbol, split_arguments
from latentia.frontend.syntax.vocabulary import ESTIMATES


class Roles(Excerpt, RandomVariables):
    """The inference steps that `SymbolTable` runs, in the order of their definitions."""

    def __init__(
        self, links: Sequence[Link], notation: Notation, properties: Sequence[Property], annotated: Collection[Link]
    ) -> None:
        Excerpt.__init__(self, links, properties, annotated)
        notation.sizes |= self.get_annotated("size")
        notation.indices |= self.get_annotated("index")
        self.ranges = Ranges(self.links, notation, properties)
        RandomVariables.__init__(self, self, notation)

    def get_annotated(self, role: str) -> set[str]:
        return {item.symbol.text for item, _ in self.iter_properties({role})}

    def _find_dimension(self, declared_shapes: Sequence[Shape]) -> Node:
        """Return the length of a vector, as a declaration or a Gaussian's normalising constant spells it."""
        notation, slots, usual = self.notation, self.ranges.slots, set(conventions.DIMENSIONS)
        two_pi = TWO, make_symbol(conventions.PI)
        products = [node for node in self.find_nodes(ast.Multiply) if len(node.nodes) < 14]
        hosts = [
            power.exponent
            for power in self.find_nodes(ast.Power)
            if isinstance(power.base, ast.Multiply) and conventions.PI in power.base.letters
        ]
        hosts += [n for n in self.find_nodes(ast.Fraction, ast.Multiply) if usual & {s.text for s in n.nodes if s.bare}]
        hosts += [n.children[0] for n in products if any(k.children == two_pi for k in n.children[-1].nodes)]
        letters = usual | conventions.OTHER_DIMENSIONS - notation.bound - {hi.text for _, hi in slots.values()}
        candidates = [shape[0] for shape in declared_shapes if shape]
        candidates += [s for node in hosts for s in iter_operands(node) if s.bare and s.text in letters]
        entries = [(stem, 2, 0) for stem, count in sorted(self.families) if not count and conventions.is_capital(stem)]
        candidates += [slots[s][1] for s in entries if s in slots and slots[s] == slots.get((s[0], 2, 1))]  # Σ A_ii
        upper, lower = conventions.DIMENSIONS
        default = make_symbol(lower if upper in notation.sizes and lower not in notation.indices else upper)
        formulas = (ast.Reduction, ast.Integration, ast.Expectation, ast.Call)
        if any(a == default and b.has_node(*formulas) for a, _, b in self.links):  # a divergence or a distortion
            default = make_symbol("N_{dim}")
        dimension = next(iter(candidates), default)
        if dimension not in self.symbols:
            self.ranges.invented.add(dimension.text)
        if dimension.bare:
            notation.sizes.add(dimension.text)
        return dimension

    def _classify_letters(self, shapes: Solution[Shape], dimension: Node) -> None:
        notation, ranges = self.notation, self.ranges
        reductions = self.find_nodes(ast.Reduction)
        limits = [hi for (stem, _, axis), (_, hi) in ranges.slots.items() if axis != VALUE or stem in self.random]
        limits = [n for hi in limits for n in iter_summands(hi) if not (isinstance(n, ast.Symbol) and n.children)]
        limits += [size for shape in shapes.values() for size in shape]
        indices = [index for symbol in self.symbols for index in symbol.children]
        self.subscripts = {node.text for index in indices for node in index.nodes if node.bare}
        self.subscripts |= self.get_annotated("index")
        under = [item for node in reductions for item in node.lower.children if isinstance(item, ast.Relation)]
        tests = under + [test for node in self.find_nodes(ast.Indicator) for test in node.children]
        for test in (test for test in tests if isinstance(test, ast.Relation) and test.text in "=≠"):
            indices += test.children if isinstance(test.left, ast.Symbol) and test.left.children else ()
        self.indexing = {index.family for index in indices if isinstance(index, ast.Symbol) and index.children}
        self.sizes = {node.text for limit in limits for node in limit.nodes if node.bare}
        self.sizes |= (notation.sizes - (notation.indices & self.subscripts) | {dimension.text}) - notation.bound
        self.sizes = (self.sizes | self.get_annotated("size")) - {"", "∞", *"0123456789"} - self.get_annotated("index")
        uppers = [node.upper for node in reductions] + [run.last for run in self.find_nodes(ast.Run)]
        in_limits = [symbol for upper in uppers for symbol in upper.find_all(ast.Symbol)]
        self.counts = {symbol for symbol in in_limits if symbol.bare and symbol.text in self.sizes}  # such as l_e
        self.lengths = {symbol.family for symbol in in_limits if symbol.children}
        compound = (ast.Reduction, ast.Add, ast.Expectation, ast.Negate, ast.Multiply)
        self.formulas = {a.text for a, _, b in self.links if a.bare and isinstance(get_default(b), compound)}
        aliases = {  # n and N for one count
            hi.text: limit.text
            for slot, (_, limit) in ranges.slots.items()
            for _, hi in ranges.votes.get(slot, ())
            if limit.bare and hi.bare and hi.text == limit.text.swapcase()
        }
        self.size_aliases = {a: b for a, b in aliases.items() if aliases.get(b) != a or a < b}
        self.sets = {item.right.text for item in under if item.text == "∈" and isinstance(item.right, ast.Symbol)}
        added = {total.children[-1].text for total in self.find_nodes(ast.Add)} & conventions.CONSTANTS
        used = {child.text for node in self.nodes if not isinstance(node, ast.Add) for child in node.children}
        linear, constant = conventions.QUADRATIC_COEFFICIENTS
        used |= {a.text for a, _, _ in self.links} | ({constant} if (linear, 0) in self.families else set())
        self.constants = added - self.sizes - used
        for stem, count in notation.one_hot:
            if count > 1 and (bounds := ranges.slots.get((stem, count, count - 1))):
                ranges.slots[stem, 0, VALUE] = bounds

    def _classify_variables(self) -> None:
        calls, get_base = self.find_nodes(ast.Probability), self.get_base
        events = [event for call in calls for event in call.children[1:]]
        relations = [event for event in events if isinstance(event, ast.Relation)]
        variables = list(map(get_variable, events))
        self.drawn = {get_variable(event) for call in calls for event in split_arguments(call)[0]}
        self.outcomes = {event.left for event in relations}  # the Y of Y = y
        values = {v.text for v in variables if v.bare} - {v.text for v in variables if v.children}
        values |= {event.right.text for event in relations if event.right.bare}
        self.labels = values & conventions.LABELS & (self.notation.bound | self.subscripts) - self.sizes
        self.labels -= {event.left.text for event in relations}
        latent = set(self.latent)
        if self.labels & self.random:  # k in p(x | k) is a value of an unnamed latent variable
            latent = latent - self.labels or {conventions.LATENT}
            self.random = self.random - self.labels | latent & {conventions.LATENT}
        latent |= {base for base in self.random if base.startswith(f"{conventions.LATENT}_")}
        one_hot = sorted({stem for stem, _ in self.notation.one_hot} & self.random)
        if conventions.LATENT in latent or one_hot:
            latent = (latent | set(one_hot)) - {conventions.OBSERVED} | latent & self.get_annotated("latent")
        groups = [{get_base(get_variable(event)) for event in call.children[1:]} & self.random for call in calls]
        groups += [set(map(get_base, moment.find_all(ast.Symbol))) & self.random for moment in list_moments(self)]
        self.neighbors = {base: set[str]().union(*(g for g in groups if base in g)) for base in self.random}
        if self.state:
            emitted = {base for base in self.neighbors.get(self.state, ()) if not is_greek(base)}
            latent = latent - (emitted - {self.state, conventions.LATENT}) or {self.state}
        self.latent = sorted(latent)
        likely = (base for base in (*one_hot, conventions.LATENT, *self.latent) if base in latent)
        self.hidden = self.state or next((base for base in likely if not is_greek(base)), conventions.LATENT)
        self._order_variables(calls)

    def _get_bases(self, events: Sequence[Node]) -> list[str]:
        return [self.get_base(get_variable(event)) for event in events]

    def _order_variables(self, calls: Sequence[ast.Probability]) -> None:
        """Put causes before effects: parameters, then latent variables, then whatever is mostly conditioned on."""
        sides = [tuple(map(self._get_bases, split_arguments(call))) for call in calls]
        lefts, conditions = ([base for pair in sides for base in pair[n]] for n in (0, 1))
        laws = (a for a, sign, b in self.links if sign == "=" and a in calls and not b.has_node(ast.Probability))
        causes = next((self._get_bases(given) for _, given in map(split_arguments, laws) if given), [])
        unobserved = {*self.latent, self.hidden}

        def get_sort_key(base: str) -> tuple[object, ...]:
            share = conditions.count(base) / (conditions.count(base) + lefts.count(base) + 1)
            return not is_greek(base), base not in unobserved, base not in causes, -share, base

        self.order = sorted(self.random, key=get_sort_key)
        observed = [base for base in reversed(self.order) if not is_greek(base) and base not in unobserved]
        valued = {a.text for a, s, b in self.links if s == "=" and a.bare and isinstance(b, (ast.Matrix, ast.Number))}
        data = conventions.OBSERVED  # p(m | s) after p(x | s) is that density at the point m
        points = valued & set(observed) if data in observed else ()
        self.aliases = {point: data for point in points if data not in self.neighbors[point]}
        self.observed = [base for base in observed if base not in self.aliases]
        self.bayesian = any(left and is_greek(left[0]) and set(given) & set(self.observed) for left, given in sides)
        heads = (strip_font(call.head.text) for call in calls)
        guides = [set(left) for head, (left, _) in zip(heads, sides, strict=True) if head in conventions.VARIATIONAL]
        self.variational, self.has_joint_guide = bool(guides), any(len(bases) > 1 for bases in guides)

    def _classify_parameters(
        self, mixtures: Sequence[tuple[Node, Node]], simplexes: Collection[Family], constrained: Collection[Family]
    ) -> None:
        """`constrained` are the families that have a domain."""
        by = [get_variable(get_default(v)) for node in self.find_nodes(ast.Derivative) for v in node.children[1:]]
        self.differentiated = {variable.text for variable in by if isinstance(variable, ast.Symbol)}
        products = [list(iter_factors(node)) for node in self.find_nodes(ast.Multiply)]
        products += [list(call.children) for call in self.find_nodes(ast.Call)]
        multipliers = {pair[0].text for pair in products if len(pair) == 2 and is_constraint(pair[1])}
        usual = conventions.MULTIPLIER
        if make_symbol(usual) in self.symbols and (usual, 0) not in constrained:
            multipliers |= {usual} if all(variable.family != (usual, 1) for variable in by) else set()
        self.multipliers = set(filter(is_greek, multipliers)) - set(self.bundles) - self.get_annotated("parameter")
        self.multipliers |= self.get_annotated("multiplier")
        sampled = {get_default(b) for _, sign, b in self.links if sign == "∼" and set(b.text) <= {","}}  # with no value
        arguments = (
            child for node in self.find_nodes(ast.NamedDensity) for child in node.children[2 - (node in sampled) :]
        )
        inside = (symbol for argument in arguments for symbol in argument.find_all(ast.Symbol))
        stems = {s.text for s in inside if s.text not in self.notation.indices or s.children} - self.sizes
        stems = stems.union(*self.bundles.values(), self.differentiated, (weight.text for weight, _ in mixtures))
        stems |= conventions.MIXTURE_PARAMETERS | conventions.PARAMETERS
        stems |= {stem for stem, count in simplexes if count == 1 or (self.state and stem in conventions.HMM_TABLES)}
        definitions = [(a.text, b) for a, _, b in self.links if isinstance(a, ast.Symbol) and not a.tag]
        posteriors = {stem for stem, body in definitions if isinstance(body, ast.Probability)}
        posteriors |= {*conventions.RESPONSIBILITIES, *conventions.VARIATIONAL}
        logged = (node for node in self.find_nodes(ast.Function, ast.Power) if node.text in (r"\log", ""))
        operands = {factor.text for node in logged for factor in iter_factors(node.children[0])}
        stems |= {stem for stem, _ in simplexes} & operands - posteriors
        estimated = {s.text for s in self.symbols if set(s.tag.split(",")) & ESTIMATES and is_greek(s.text)}
        estimated -= {*conventions.RESPONSIBILITIES, *(stem for stem, _ in definitions)}
        stems |= estimated & {symbol.text for symbol in self.numbers if not symbol.tag}
        stems -= {base for base in self.random if not is_greek(base)} | self.get_annotated("constant")
        self.parameter_stems = stems | self.get_annotated("parameter")
        conditions = (v for call in self.find_nodes(ast.Probability, ast.Call) for v in call.children[2:])
        old = (v for v in conditions if v.bare and v.tag and v.text in conventions.PARAMETERS)
        self.old_parameters = list(dict.fromkeys(old))
