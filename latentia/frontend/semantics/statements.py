"""Classify each link by its form and its context, before anything is evaluated."""

from dataclasses import dataclass
from enum import Enum, auto

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.semantics import model
from latentia.frontend.semantics.chains import Chain
from latentia.frontend.semantics.environment import Clause, Environment, get_key, is_numeric
from latentia.frontend.semantics.goals import CONST, Goal, is_optimum
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.semantics.ranges import match_interval
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE, TWO, get_variable, is_exponential, match_simplex
from latentia.frontend.syntax.trees import EMPTY, get_default, make_number, rewrite_nodes, split_offset
from latentia.frontend.syntax.vocabulary import ESTIMATES

EQUALS = ("=", ":=", "=:", "!=", "←", "≈")


@dataclass(frozen=True)
class Link:
    """The relation sign at `index` in `chain`."""

    chain: Chain
    index: int
    goal: Goal

    @property
    def line(self) -> int:
        return self.chain.signs[self.index].line

    @property
    def first(self) -> bool:
        return self.index == 0 and not self.chain.resumed

    @property
    def inline(self) -> bool:
        return self.chain.origin not in ("display", "read") or self.chain.aside

    @property
    def is_result(self) -> bool:
        """Whether the author presents the link as a consequence of what came before."""
        is_announced = self.chain.implied or (self.chain.prose.announces_result and not self.chain.aside)
        return is_announced and self.first and self.goal.sign not in (":=", "=:")

    def has_cue(self, *cues: Cue) -> bool:
        return not self.chain.prose.cues.isdisjoint(cues)

    def make_clause(self, head: Node, body: Node) -> Clause:
        return Clause(head, body, self.line, self.goal.sign != "≈")


class StatementKind(Enum):
    # These cannot be false.
    REMARK = auto()  # a relation that is not evaluated, such as ∈ or ⊥
    SAMPLING = auto()  # x ∼ N(μ, σ²)
    DECLARATION = auto()  # a range, a bound, an event or a list of members
    FACT = auto()  # J_ij = J_ji, or p + q = 1
    CONSTRAINT = auto()  # Σ_k π_k = 1
    DEFINITION = auto()  # the first meaning of `name`
    PARAMETRIZATION = auto()  # a_ij = P(z_t = j | z_{t-1} = i)
    OPTIMUM_NAME = auto()  # θ* = argmax f
    # These are evaluated.
    OPTIMUM = auto()  # argmax f = a closed form
    PROBABILITY = auto()  # p(...) = a formula: a consequence of the model so far, or else a part of it
    UPDATE = auto()  # the parameter `name` = a formula
    ASSERTION = auto()


@dataclass(frozen=True)
class Statement:
    kind: StatementKind
    name: Node = EMPTY
    body: Node = EMPTY


def is_name(node: Node) -> bool:
    return isinstance(get_default(node), (ast.Symbol, ast.Call))


def is_formal(call: Node) -> bool:
    """Whether the arguments of `call` are plain symbols, as in a definition."""
    head, *arguments = call.children
    plain = (ast.Symbol, ast.Run, ast.Probability, ast.IndexedSet, ast.Set, ast.List, ast.Word, ast.Relation)
    is_built_in = head.text in (conventions.GAMMA_FUNCTION, r"\Var", r"\Cov")
    arguments = [a.base if isinstance(a, ast.Power) and isinstance(a.base, ast.Symbol) else a for a in arguments]
    return isinstance(head, ast.Symbol) and not is_built_in and all(isinstance(a, plain) for a in arguments)


def is_functional(call: Node) -> bool:
    """Whether `call` is KL(q ‖ p) or H(q), which have standard meanings."""
    head, *arguments = call.children
    is_entropy = head.bare and head.text in conventions.ENTROPIES and len(arguments) == 1
    return head.text == r"\KL" or (is_entropy and arguments[0].bare and arguments[0].text in conventions.DISTRIBUTIONS)


def match_definition(left: Node, right: Node) -> tuple[Node, Node] | None:
    """Return the name that an equation would define, and its body: σ² = b defines σ, and log L = b defines L."""
    left = get_default(left)
    if isinstance(left, (ast.Symbol, ast.Call, ast.NamedDensity)):
        return left, right
    inner = get_default(left.children[0]) if left.children else left
    if isinstance(left, ast.Power) and isinstance(inner, ast.Symbol) and left.exponent in (TWO, make_number(-1)):
        return inner, ast.Function(right, text=r"\sqrt") if left.exponent == TWO else ast.Power(right, left.exponent)
    if left.text == r"\log" and isinstance(inner, (ast.Symbol, ast.Call)):
        return inner, ast.Function(right, text=r"\exp")
    return None


def is_statistic(body: Node, env: Environment) -> bool:
    """Whether `body` estimates a parameter from data, rather than writing it in terms of other parameters."""
    symbols, data = body.find_all(ast.Symbol), conventions.STATISTICS.union(env.table.observed)
    has_members = body.has_node(ast.Reduction, ast.Derivative) or any(symbol.children for symbol in symbols)
    has_data = any(s.text in data or env.is_defined(s) or len(s.children) > 1 for s in symbols)
    return has_members and (has_data or body.has_node(ast.Probability)) and not any(map(is_exponential, body.nodes))


def is_estimate(name: Node) -> bool:
    """Whether `name` is marked as an estimate, as θ^new and the hatted θ are."""
    return not ESTIMATES.isdisjoint(name.tag.split(","))


def is_parameter(name: Node, table: SymbolTable) -> bool:
    return isinstance(name, ast.Symbol) and (name.text in table.parameter_stems or name.text in table.multipliers)


def _is_bound(a: Node, b: Node, table: SymbolTable) -> bool:
    """Whether an inequality only bounds a symbol by a number, or an index by a size."""

    def is_simple(side: Node) -> bool:
        is_power = isinstance(side, ast.Power) and isinstance(side.base, ast.Symbol)
        return (
            is_power or split_offset(side) is not None or isinstance(side, (ast.Number, ast.List)) or side.text == "∞"
        )

    symbols = a.find_all(ast.Symbol) + b.find_all(ast.Symbol)
    is_counting = all(symbol.text in table.sizes or table.is_index(symbol) for symbol in symbols)
    is_arithmetic = is_numeric(a) and is_numeric(b) and not a.bare and not b.bare
    return is_simple(a) and is_simple(b) and (is_counting or ast.Number in (type(a), type(b))) and not is_arithmetic


def _is_event(a: Node, b: Node, table: SymbolTable) -> bool:
    """Whether `a` = `b` gives a random variable a value, as z_n = k does."""
    if not isinstance(a, ast.Symbol) or table.get_base(a) not in table.random or is_greek(a.text):
        return False
    is_general = not isinstance(a.children[0], ast.Number) if a.children else table.get_base(a) in table.latent
    return isinstance(b, ast.Symbol) or (isinstance(b, ast.Number) and is_general)


def is_declaration(a: Node, sign: str, b: Node, table: SymbolTable) -> bool:
    """A range, a bound, an event or a list of members: k = 1, ..., K; π_k > 0; z_n = k; θ = (π, μ)."""
    a, b = get_default(a), get_default(b)
    if sign not in ("=", ":="):
        return sign in "<>≤≥" and _is_bound(a, b, table)
    items = b.operand if isinstance(b, ast.Transposed) else b
    is_collection = isinstance(items, (ast.List, ast.Set, ast.IndexedSet, ast.Run, ast.Slice))
    if is_collection and (not is_numeric(items) or (match_interval(items) and table.is_index(a))):
        plain = (ast.Symbol, ast.Word, ast.Number, ast.IndexedSet)
        members = (isinstance(get_variable(item), plain) or isinstance(item, ast.Run) for item in items.children)
        return not isinstance(items, ast.List) or all(members)
    if isinstance(items, ast.Matrix) and all(s.text == a.text and s.children for s in items.find_all(ast.Symbol)):
        return a.bare and not is_numeric(items)  # z, by its entries
    if a.text in conventions.TARGETS and isinstance(b, ast.Add) and b.children[-1].text == conventions.NOISE:
        return True  # data as a signal and noise
    is_counter = a.bare and a.text in table.notation.indices and a.family not in table.operands
    if isinstance(a, ast.List) or ((is_counter or table.is_index(a)) and split_offset(b) is not None):
        return True
    if table.is_size(a):
        return isinstance(b, ast.Number) or (isinstance(b, (ast.Power, ast.Multiply)) and not b.letters)  # N = 10^6
    is_symmetry = any(isinstance(x, ast.Transposed) and x.operand == y for x, y in ((a, b), (b, a)))
    is_one_hot = table.notation.is_one_hot(a) and isinstance(b, (ast.Number, ast.Cases, ast.Indicator))
    return is_symmetry or is_one_hot or _is_event(a, b, table)


def is_structural(a: Node, b: Node) -> bool:
    """Whether `a` = `b` is J_ij = J_ji or J_ii = 0."""
    if not isinstance(a, ast.Symbol) or len(a.children) != 2:
        return False
    row, column = a.children
    return isinstance(b, ast.Number) and row.bare if row == column else b == a.with_children(column, row)


def mark_constants(chain: Chain, table: SymbolTable) -> Chain:
    """Replace each C that is only ever added on by "const"."""

    def replace_constant(node: Node) -> Node | None:
        def is_constant(term: Node) -> bool:
            return term.text in table.constants and all(isinstance(index, ast.Number) for index in term.children)

        terms = (CONST if is_constant(term) else rewrite_nodes(term, replace_constant) for term in node.children)
        return node.with_children(*terms) if isinstance(node, ast.Add) else None

    return chain.map_nodes(lambda node: rewrite_nodes(node, replace_constant)) if table.constants else chain


def _is_fresh_function(call: Node, body: Node, env: Environment) -> bool:
    head, *arguments = call.children
    clauses = env.functions.get((head.text, head.tag), ())
    known = [c.head for c in clauses if len(c.head.children) == len(call.children)]
    known = [other for other in known if other.children[0].family == head.family]
    if (letters := {get_variable(argument).text for argument in arguments}) & conventions.PARAMETERS:
        known = [other for other in known if letters & {get_variable(v).text for v in other.children[1:]}]  # ℓ(μ), ℓ(θ)
    is_identity = head.text in conventions.BUILT_IN and any(node.children[:1] == (head,) for node in body.nodes)
    is_taken = bool(known) or is_functional(call) or is_identity or get_key(head) in env.clauses
    return isinstance(call, ast.Call) and is_formal(call) and not is_taken


def is_fresh(name: Node, body: Node, env: Environment) -> bool:
    """Whether `name` has no meaning yet, so that `body` can be its definition."""
    table = env.table
    if not isinstance(name, ast.Symbol):
        return _is_fresh_function(name, body, env)
    if env.is_defined(name) or (name.bare and (name.text, name.tag) in env.functions) or table.is_size(name):
        return False
    if is_numeric(body) or "bar" in name.tag.split(","):  # a mean is no optimum
        return True
    if name.bare and name in env.iter_dependencies(body):
        return False
    # What is differentiated by is a parameter, unless it first appears as a plain formula, as u = wᵀx does.
    is_plain = get_key(name) not in env.seen_keys and not body.has_node(ast.Reduction, ast.Fraction)
    if is_plain and name.text in table.differentiated and not name.tag and not is_greek(name.text):
        return True
    return not is_parameter(name, table) and not table.is_index(name) and name.family not in table.notation.one_hot


def _is_parametrization(name: Node, body: Node, env: Environment) -> bool:
    law = model.match_probability(body, env.table)
    if not law or law[1] or not isinstance(name, ast.Symbol) or env.is_defined(name) or get_key(name) in env.solved:
        return False
    others = (old for old in env.laws if old.query.bases == law[0].bases and not old.assumed and old.body != name)
    return model.is_factor(law[0], env.table) and all(is_numeric(old.body) for old in others)


def _can_define_backwards(link: Link, name: Node, body: Node, env: Environment) -> bool:
    """Whether the right side `name` may be defined by the left side `body`."""
    is_explicit = link.goal.sign == "=:"
    is_circular = any(get_key(symbol) == get_key(name) for symbol in env.iter_dependencies(body))
    is_defined_below = env.ahead.get(get_key(name), (None, False))[1]
    is_renaming = link.first and isinstance(get_default(body), ast.Symbol) and isinstance(name, ast.Symbol)
    is_constant = is_numeric(body) or conventions.strip_font(name.text) in conventions.IDENTITIES
    return not (is_circular or is_constant) and (is_explicit or not (is_defined_below or is_renaming))


def _is_estimation(link: Link, name: Node, body: Node, env: Environment) -> bool:
    """Whether a letter that no convention makes a parameter is estimated here, for an objective stated above."""
    is_announced = link.goal.sign == "←" or is_estimate(name) or link.has_cue(Cue.UPDATE) or link.is_result
    is_candidate = isinstance(name, ast.Symbol) and name.text not in conventions.RESPONSIBILITIES and link.first
    return is_announced and is_candidate and not is_numeric(body) and any(env.iter_objectives(name))


def classify_definition(link: Link, env: Environment, continues_equation: bool = False) -> Statement | None:
    """Classify an equation that gives something a meaning. If it `continues_equation`, it defines nothing."""
    goal = link.goal
    a, b = get_default(goal.left), get_default(goal.right)
    if isinstance(a, ast.Derivative) and isinstance(b, ast.Derivative) and a.children[1:] == b.children[1:]:
        name, body = a.body, b.body
        if is_name(name) and not is_name(body) and is_fresh(name, body, env):
            return Statement(StatementKind.DEFINITION, name, body)
    if isinstance(a, ast.Derivative) and a.body == EMPTY and link.first:
        return Statement(StatementKind.REMARK)
    if is_optimum(a) != is_optimum(b):
        return Statement(StatementKind.OPTIMUM_NAME if is_optimum(b) else StatementKind.OPTIMUM, a, b)
    forwards, backwards = (goal.left, goal.right), (goal.right, goal.left)
    for pair in (backwards, forwards) if goal.sign == "=:" else (forwards, backwards):
        if _is_parametrization(*pair, env):
            return Statement(StatementKind.PARAMETRIZATION, *pair)
        definition = match_definition(*pair)
        if not definition or continues_equation or not is_fresh(*definition, env):
            continue
        if pair is forwards and _is_estimation(link, *definition, env):
            return Statement(StatementKind.UPDATE, *definition)
        if pair is forwards or (definition[0] == pair[0] and _can_define_backwards(link, *pair, env)):
            return Statement(StatementKind.DEFINITION, *definition)
    return None


def _is_orthogonality(link: Link, env: Environment) -> bool:
    """Whether `link` is Uᵀ U = I, for a matrix that has no formula."""
    a, b = get_default(link.goal.left), link.goal.right
    symbols = set(a.find_all(ast.Symbol))
    is_gram = isinstance(a, ast.Multiply) and {type(factor) for factor in a.children} == {ast.Symbol, ast.Transposed}
    is_identity = b.bare and conventions.strip_font(b.text) in conventions.IDENTITIES
    return is_gram and is_identity and len(symbols) == 1 and not (link.is_result or env.is_defined(symbols.pop()))


def _is_constraint(link: Link, env: Environment) -> bool:
    simplex = match_simplex(link.goal.left, link.goal.sign, link.goal.right)
    if not simplex or env.is_defined(simplex[0]) or not (link.first or link.inline):
        return False
    return not link.is_result or env.table.simplexes.get(simplex[0].family) == simplex[1]


def classify_link(link: Link, env: Environment, continues_equation: bool = False) -> Statement:
    table, a, sign, b = env.table, link.goal.left, link.goal.sign, link.goal.right
    if sign in "∈∼≻⊥⋄→≠":
        return Statement(StatementKind.SAMPLING if sign == "∼" else StatementKind.REMARK)
    if link.chain.origin == "label":  # a brace names its part, unless the name has a meaning already
        return (classify_definition(link, env) if is_name(a) else None) or Statement(StatementKind.REMARK)
    is_condition = link.chain.aside and a.bare and (table.is_index(a) or a.text in table.sizes)
    if is_condition or is_declaration(a, sign, b, table):
        return Statement(StatementKind.DECLARATION)
    is_partition = isinstance(a, ast.Add) and b == ONE and all(s.bare and not env.is_defined(s) for s in a.children)
    if sign == "=" and (is_structural(a, b) or (link.first and (is_partition or _is_orthogonality(link, env)))):
        return Statement(StatementKind.FACT)
    if _is_constraint(link, env):
        return Statement(StatementKind.CONSTRAINT)
    if sign in EQUALS and (statement := classify_definition(link, env, continues_equation)):
        return statement
    if sign == "∝" and link.first and isinstance(name := get_default(a), ast.Call) and is_fresh(name, b, env):
        constant = ast.Function(model.make_constant(link.line), text=r"\exp")
        return Statement(StatementKind.DEFINITION, name, ast.Multiply(constant, b))
    if sign in (*EQUALS, "∝") and model.match_probability(a, table):
        return Statement(StatementKind.PROBABILITY)
    definition = match_definition(a, b) if sign in EQUALS and link.first else None
    if definition and is_parameter(definition[0], table):
        return Statement(StatementKind.UPDATE, *definition)
    return Statement(StatementKind.ASSERTION, *(definition or ()))
