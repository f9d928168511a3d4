"""A document's idioms, rewritten in plain notation: tables written as functions, named values, reused letters."""

import re
from collections.abc import Sequence
from copy import replace

from latentia.frontend import conventions
from latentia.frontend.conventions import LATENT, POINT, is_greek, strip_font
from latentia.frontend.semantics import idioms
from latentia.frontend.semantics.names import NameResolver
from latentia.frontend.semantics.usage import Link, is_range
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.operator_scopes import RUN_INDEX
from latentia.frontend.syntax.trees import format_node, make_symbol, rewrite_nodes, split_offset
from latentia.frontend.syntax.vocabulary import ESTIMATES, GREEK

MAX_INDEX_COUNT = 9


def _to_run(item: Node) -> Node:
    """Return f_1, ..., f_m for the event f_1^m or f_1 f_2 ⋯ f_m."""
    if run := idioms.match_juxtaposed_run(item):
        return run
    if isinstance(item, ast.Transposed) and item.tag == conventions.TRANSPOSE:
        item = ast.Power(item.operand, make_symbol(conventions.LENGTH))
    match item:
        case ast.Power(base=ast.Symbol(children=(first,)) as base, exponent=last):
            if not first.bare and not isinstance(last, ast.Number) and split_offset(last):
                return ast.Run(base.with_children(make_symbol(RUN_INDEX)), first, last, text=RUN_INDEX)
    return item


def _desugar_runs(node: Node) -> Node:
    first, *rest = node.children
    if isinstance(node, ast.Probability):
        return node.with_children(first, *map(_to_run, rest))
    return node.with_children(first.with_children(*map(_to_run, first.children)), *rest)


class Notation(NameResolver):
    def __init__(self, links: Sequence[Link]) -> None:
        super().__init__(links)
        self.forms: dict[tuple[str, str, int], str] = {}  # the first spelling of each version of each family
        links = [(self._resolve_scripts(a), sign, self._resolve_scripts(b)) for a, sign, b in links]
        nodes = list(dict.fromkeys(node for a, _, b in links for side in (a, b) for node in side.nodes))
        calls = [node for node in nodes if isinstance(node, ast.Probability)]
        integrals = (node for node in nodes if isinstance(node, ast.Integration))
        self.integrated = {variable.text for node in integrals for variable in node.children[3:]} - self.bound
        self._collect_variables(links, nodes, calls)
        self._collect_functions(links, nodes, calls)
        links = [((self._desugar_node(a) or a) if a.form == "E(" else a, sign, b) for a, sign, b in links]
        symbols = [node for node in nodes if isinstance(node, ast.Symbol)]
        self.one_hot = idioms.find_one_hot(links, nodes)
        self.rows = {(*s.family, s.children[-2].text) for s in symbols if s.family in self.one_hot and s.children[1:]}
        self.valued = {index.text for symbol in symbols for index in symbol.children}  # what takes index values
        self.valued |= {e.right.text for call in calls for e in call.children[1:] if isinstance(e, ast.Relation)} & {
            conventions.EULER
        }
        self.valued |= {a.text for a, sign, b in links if sign == "∈" and b.children and is_range(b)}
        self.untabled = {  # f_1(3) after f_k(x), and E(s) as a function of all the s_i
            a.head.family
            for a, _, b in links
            if isinstance(a, ast.Call) and len(a.children) == 2 and (argument := a.children[1]).bare
            if not self.is_discrete(argument) or any(s.text == argument.text and s.children for s in b.nodes)
        }

    def _collect_variables(self, links: Sequence[Link], nodes: Sequence[Node], calls: Sequence[Node]) -> None:
        events = [event for call in calls for event in call.children[1:]]
        cores = [event.children[0] if isinstance(event, (ast.Relation, ast.Run)) else event for event in events]
        variables = {strip_font(core.text) for core in cores}
        self.sequenced = {core.text for core in cores if core.children}
        groups = [
            [e for e in call.children[1:] if isinstance(e, ast.Symbol) and len(e.children) == 1] for call in calls
        ]
        crossed = [g for g in groups if len({e.text for e in g}) > 1 and len({e.children for e in g}) > 1]
        listed = {e.text for group in crossed if all(e.children[0].bare for e in group) for e in group}
        timed = {e.text for group in groups for e in group if not e.children[0].bare}
        timed |= {event.left.text for event in events if isinstance(event, ast.Relation) and event.left.children}
        self.outcomes = listed - timed - self.numeric - conventions.NEVER_OUTCOMES - GREEK  # P(w_i | z_k)
        self.outcomes |= listed & {conventions.CLASS_NAME}
        values = {node.children[1].text for node in nodes if idioms.is_named_value(node)}  # the states S_j
        self.value_names = values - variables - self.numeric | self.outcomes
        latents = (node for node in nodes if isinstance(node, ast.Symbol) and node.text == LATENT)
        numbers = {node.children[0].text if node.children else node.tag for node in latents} - {""}
        self.has_few_latents = variables == {LATENT} and numbers in ({"1", "2"}, {"1", "2", "3"})
        self.sequences: dict[Node, Node] = {  # O = O_1 O_2 ⋯ O_T
            b: ast.List(run, tag="()")
            for a, _, b in links
            if a.bare and (run := idioms.match_juxtaposed_run(b))
            if strip_font(a.text).lower() == run.template.text.lower()
        }
        self.numeric -= {sequence.children[0].children[0].text for sequence in self.sequences.values()}
        self.dummies = idioms.find_dummy_variables(links, nodes, variables)
        self.margins = idioms.find_marginal_counts(links, nodes)
        latin = idioms.find_latin_parameters(nodes, self.operands)
        self.unknowns = dict(zip(latin, conventions.SPARE_PARAMETERS, strict=False))
        # Σ_{Z=1}^{C} makes Z one variable, whatever the z_n are.
        counted = {
            v.text for n in nodes if isinstance(n, ast.Reduction) and n.upper.bare for v in iter_bound(n) if v.bare
        }
        counted &= {node.text.upper() for node in nodes if isinstance(node, ast.Symbol) and node.children}
        capitals = ({e.text for e in call.children[1:] if e.bare} & conventions.DATA_ARRAYS for call in calls)
        self.flat = {letter for group in capitals if group & counted for letter in group}
        self.has_sentences = any((e.bare and "mathbf" in e.form) or isinstance(e, ast.Run) for e in events)

    def _collect_functions(
        self, links: Sequence[Link], nodes: Sequence[Node], calls: Sequence[ast.Probability]
    ) -> None:
        definitions = [(a, b) for a, _, b in links if isinstance(a, ast.Call)]
        self.functions = {a.head.text for a, _ in definitions if not a.head.tag}
        delta = make_symbol(conventions.KRONECKER)
        self.own_delta = any(a.head == delta and isinstance(b, (ast.Probability, ast.Fraction)) for a, b in definitions)
        self.has_energy = any(idioms.is_energy(a, b) for a, _, b in links)
        pairs = (node for node in nodes if isinstance(node, (ast.Probability, ast.Call)) and node.text == "|")
        self.lexicons = {tuple(c.text for c in node.children) for node in pairs if idioms.is_aligned(node.children[2])}
        heads = {call.head.text for call in calls} - {conventions.GUIDE}  # p is a table beside Pr
        self.lexical = {head for head, *_ in self.lexicons if head == conventions.DENSITY or heads - {head}}
        conditionals = (call for call in calls if call.head.text == conventions.DENSITY and "|" in call.text)
        self.density_arguments = {event.text for call in conditionals for event in call.children[1:]}
        self.plainly_indexed = {  # δ(a_j) is δ(i) at i = a_j
            (node.head.text, len(node.children) - 1)
            for node in nodes
            if isinstance(node, ast.Call)
            and all(a.bare and a.text in conventions.STATE_INDICES for a in node.children[1:])
        }

    def is_one_hot(self, node: Node) -> bool:
        """Whether `node` is a one-hot entry. Beside z_{nk}, z_k is one, but z_n is a whole one-hot vector."""
        if not isinstance(node, ast.Symbol) or node.family not in self.one_hot:
            return False
        last, higher = node.children[-1], (node.text, len(node.children) + 1)
        is_row = (
            not isinstance(last, ast.Symbol)
            or last.text in conventions.ROW_INDICES
            or (*higher, last.text) in self.rows
        )
        return not (higher in self.one_hot and is_row) and "mathbf" not in node.form

    def is_discrete(self, node: Node) -> bool:
        """Whether the argument `node` can be an index of a table."""
        if isinstance(node, ast.Relation):
            return node.text == "=" and isinstance(node.left, ast.Symbol)
        if (linear := split_offset(node)) is None or (base := linear[0]) is None or base.text == RUN_INDEX:
            return linear is not None
        stem = base.text
        is_law = stem in (*conventions.PROBABILITIES, conventions.FUNCTIONAL_GUIDE) or (
            stem == conventions.GUIDE and base.bare
        )
        if is_law or stem in self.integrated or stem.startswith("\\"):
            return False
        if base.bare and stem in self.bound | self.sizes:
            return stem not in self.numeric or stem in {*self.valued, *self.sizes, *conventions.STATE_INDICES, LATENT}
        return stem in self.valued or stem not in self.numeric or base.family in self.one_hot

    def _is_lexical(self, call: Node) -> bool:
        """Whether `call` is an entry of a translation table, as P(f_j | e_{a_j}) is."""
        head, *pair = call.children
        if call.text != "|" or call.tag or not all(isinstance(word, ast.Symbol) for word in pair):
            return False
        are_words = all(word.children or (self.has_sentences and "mathbf" not in word.form) for word in pair)
        is_known = are_words and tuple(child.text for child in call.children) in self.lexicons
        return is_known or (head.text in self.lexical and all("mathbf" not in word.form for word in pair))

    def _desugar_outcome(self, event: Node) -> Node:
        is_outcome = isinstance(event, ast.Symbol) and len(event.children) == 1 and event.text in self.outcomes
        return ast.Relation(make_symbol(event.text), *event.children, text="=") if is_outcome else event

    def _desugar_node(self, node: Node) -> Node | None:
        """Rewrite f′(x) as a derivative, the state S_j as its number j, and the like."""
        head, *arguments = node.children or (node,)
        match node:
            case ast.Call() if head == make_symbol(conventions.DENSITY) and self.density_arguments.issuperset(
                argument.text for argument in arguments
            ):
                return node.convert_to(ast.Probability)
            case ast.Probability() | ast.Call() if self._is_lexical(node):
                is_position = arguments[1].bare and arguments[1].text in conventions.POSITIONS  # p(i | j), not p(f | e)
                return ast.Call(replace(head, text=head.text + "[ij]" * is_position), *arguments, text="|", tag="table")
            case ast.Probability() if (events := list(map(self._desugar_outcome, arguments))) != arguments:
                return node.with_children(head, *events)
            case ast.Probability() | ast.Reduction() if (expanded := _desugar_runs(node)) != node:
                return rewrite_nodes(expanded, self._desugar_node)
            case ast.Expectation(form="E(") if self.has_energy:
                return ast.Call(make_symbol(conventions.ENERGY), rewrite_nodes(node.body, self._desugar_node))
            case ast.Symbol(children=(index,)) if node.text in self.value_names:
                return index
            case ast.Symbol(children=()) if node.text in self.flat:
                return replace(node, text=rf"\mathsf{{{node.text}}}")
            case ast.Relation() if idioms.is_named_value(node) and node.left.text == node.right.text:
                return node.with_children(node.left, node.right.children[0])
            case ast.Call(children=(_, ast.Symbol() as variable)) if head.tag in ("'", "''"):
                if head.text in self.functions and variable.tag in ("", *ESTIMATES):
                    function = replace(head, tag="", form=head.form.replace("'", ""))
                    return ast.Derivative(node.with_children(function, variable), *[variable] * len(head.tag))
        return None

    def _separate_homonyms(self, node: Node) -> Node:
        """Rename variables that share a letter with something else: states i_t beside an index i, z_1 beside z_2."""
        head = node.children[:1] if isinstance(node, ast.Probability) else ()
        node = node.with_children(*head, *map(self._separate_homonyms, node.children[len(head) :]))
        if not isinstance(node, ast.Symbol):
            return node
        if node.bare and node.text in self.dummies:
            return make_symbol(self.dummies[node.text] + "'")
        if node.family in self.margins:
            return replace(node, text=f"{node.text}[{''.join(index.text for index in node.children)}]")
        if node.bare and node.text in self.unknowns:
            return replace(node, text=self.unknowns[node.text])
        if POINT in self.sequenced and node.text == (POINT if node.children else POINT.upper()):
            return replace(node, text="ï" if node.children else "Ï")
        number = node.children[0].text if node.children else node.tag
        is_numbered = node.text == LATENT and self.has_few_latents and number.isdigit()
        return ast.Symbol(text=f"{LATENT}_{number}", form=f"{LATENT}_{{{number}}}") if is_numbered else node

    def _desugar_tables(self, node: Node) -> Node:
        """Rewrite b_j(x_t) and t(f | e) as symbols whose indices are their arguments."""
        node = node.with_children(*map(self._desugar_tables, node.children)) if node.children else node
        if not isinstance(node, ast.Call) or not isinstance(head := node.head, ast.Symbol):
            return node
        arguments = node.children[1:]
        if head.bare and head.text == conventions.KRONECKER and arguments and not self.own_delta:
            tests = (ast.Relation(*arguments, text="="),) if len(arguments) == 2 else arguments[:1]
            if isinstance(tests[0], ast.Relation):
                return ast.Indicator(*tests)
        is_table = node.tag or (
            arguments and all(map(self.is_discrete, arguments)) and head.family not in self.untabled
        )
        return self._build_table(node) if is_table and not (head.bare and head.text in conventions.BUILT_IN) else node

    def _build_table(self, call: ast.Call) -> Node:
        head, arguments = call.head, call.children[1:]
        indices, slots = list(head.children), []
        if head.text == conventions.RESPONSIBILITY and [index.text for index in indices] == [LATENT]:
            indices = list(indices[0].children) or indices  # γ_{z_i}(k) belongs to the point i
        is_timed = is_greek(head.text) and (head.text, len(arguments)) not in self.plainly_indexed
        is_timed &= len({argument.text for argument in arguments}) == 1
        lengths = self.sizes - self.bound - {conventions.TIME, conventions.LENGTH} if len(arguments) > 2 else set()

        def add_slot(index: Node) -> str:
            indices.append(index)
            return f"#{len(indices)}"

        for argument in arguments:
            variable, value = argument.children[:2] if isinstance(argument, ast.Relation) else (argument, argument)
            if argument.bare and argument.text in lengths:
                slots.append(format_node(argument))  # the lengths in q(j | i, l, m) are the same throughout
            elif variable.family in self.one_hot or argument.family == (LATENT, 2):
                template = re.sub(r"#\d", "{}", variable.form.replace("{", "{{").replace("}", "}}"))
                slots.append(template.format(*map(add_slot, variable.children)))
            else:
                if isinstance(variable, ast.Symbol) and head.bare and (is_timed or variable is not argument):
                    indices += variable.children  # α(z_t) depends on t as well as on the value of z_t
                slots.append(add_slot(value))
        separators = [r" \mid " if sign == "|" else sign for sign in ["", *call.text]]
        form = f"{head.form}({''.join(map(str.__add__, separators, slots, strict=True))})"
        return (
            ast.Symbol(*indices, text=head.text, tag=head.tag, form=form) if len(indices) <= MAX_INDEX_COUNT else call
        )

    def resolve_names(self, node: Node) -> Node:
        node = self._resolve_scripts(node)
        node = rewrite_nodes(self.sequences.get(node, node), self._desugar_node)
        node = self._separate_homonyms(self._desugar_tables(node))
        for symbol in node.find_all(ast.Symbol):
            self.forms.setdefault((symbol.text, symbol.tag, len(symbol.children)), symbol.form)
        return node
