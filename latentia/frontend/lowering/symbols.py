"""What a symbol stands for: an index, a size, a defined quantity or a free one."""

import re
from copy import replace
from functools import lru_cache

from sympy import Integer, Mul, S, Symbol

from latentia.algebra.document_terms import MatrixEntry, RowStack, make_cases
from latentia.algebra.terms import (
    Delta,
    Identity,
    IndexRange,
    Sum,
    Term,
    Var,
    get_shape,
    make_index,
    make_size,
    make_transpose,
)
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek, strip_font
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.reading import (
    MATRICES,
    POSITIVE,
    SIGNED,
    SYMMETRIC,
    TOP,
    UNBOUNDED,
    Reading,
    Scope,
    make_slots,
    register_lowering,
)
from latentia.frontend.semantics.constraints import Rank
from latentia.frontend.semantics.environment import Clause, Key, get_key
from latentia.frontend.semantics.ranges import VALUE, Range, get_value_slot
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node, make_number, make_symbol, split_offset
from latentia.verifier.claims import Declaration, Definition, Domain, Fact
from latentia.verifier.instances import UnboundedDeclaration
from latentia.verifier.slicing import get_free_symbols

ATOMS = make_size("values")  # how many values a continuous variable is given when it is summed over
_DOMAINS = {
    "positive": "is positive",
    "unit": "lies between 0 and 1",
    "definite": "is symmetric positive definite",
    "triangular": "is lower triangular, with a positive diagonal",
}


def uses_values(reading: Reading) -> bool:
    """Whether the numbers of a worked example are put in."""
    indices = [i for part in reading.nodes if isinstance(part, ast.Symbol) for i in part.children]
    numeric = any(
        isinstance(p, ast.Matrix) or (isinstance(p, ast.Number) and ("." in p.text or len(p.text) > 1))
        for p in reading.nodes
    )
    indices += [
        child
        for part in reading.nodes
        if isinstance(part, ast.Call)
        for child in part.children[1:]
        if isinstance(child, ast.Number)
    ]
    literal = bool(indices) and all(isinstance(i, ast.Number) or i.children for i in indices)
    return bool(reading.choose("values", default=int(numeric or literal or reading.numeric_side)))


def lower_limit(reading: Reading, node: Node, scope: Scope = TOP) -> Term:
    """Return the end of a range, where a letter is a size even if it has been given another meaning since."""
    if isinstance(node, ast.Symbol) and get_key(node) in reading.env.counts and uses_values(reading):
        return Integer(reading.env.counts[get_key(node)])
    if node.bare and get_key(node) not in dict(scope.values) and not reading.table.is_index(node):
        twin = reading.table.size_aliases.get(node.text)
        return make_size(twin if twin and reading.choose(f"{node.text} is {twin}", default=1) else format_node(node))
    if isinstance(node, (ast.Add, ast.Negate)):
        return sum(lower_limit(reading, child, scope) for child in node.children) * (
            -1 if isinstance(node, ast.Negate) else 1
        )
    if isinstance(node, ast.Abs) and isinstance(node.operand, ast.Symbol):
        return make_size(format_node(node))
    return reading.lower(node, scope)


def lower_range(reading: Reading, result: Range, scope: Scope = TOP) -> tuple[Term, Term]:
    return lower_limit(reading, result[0], scope), lower_limit(reading, result[1], scope)


def get_states(reading: Reading, base: str) -> tuple[Term, Term]:
    """Return the values of a discrete variable."""
    if base in reading.table.alphabets:
        return S.One, Integer(len(reading.table.alphabets[base]))
    if base in reading.finite:
        return S.One, ATOMS
    return lower_range(reading, reading.table.ranges.get_range((base, 0, VALUE)))


def get_value_range(reading: Reading, family: tuple[str, int], at: tuple[Term, ...]) -> tuple[Term, Term]:
    """Return the values of one member of a discrete family, which may depend on its indices."""
    if family not in reading.table.bounds or family in reading.table.notation.one_hot:
        return get_states(reading, reading.table.get_base(make_symbol(family[0])))
    (variable, result), scope = reading.table.bounds[family], TOP
    for formal, actual in zip(variable.children, at, strict=True):
        scope = scope.bind(get_key(formal), actual) if formal.bare else scope
    return lower_range(reading, result, scope)


def build_index_ranges(reading: Reading, stem: str, count: int) -> tuple[IndexRange, ...]:
    formal, scope = make_slots(count), TOP
    for position, i in enumerate(formal, 1):
        scope = scope.bind((f"#{position}", "", 0), i)
    ranges = (reading.table.ranges.get_range((stem, count, position)) for position in range(count))
    return tuple(IndexRange(i, *lower_range(reading, result, scope)) for i, result in zip(formal, ranges, strict=True))


def lower_indices(reading: Reading, node: Node, scope: Scope) -> tuple[Term, ...]:
    at, earlier = list[Term](), TOP
    for position, child in enumerate(node.children):
        base = (split_offset(child) or (None,))[0]
        if base and base.bare and get_key(base) not in dict(scope.values) and reading.table.is_index(base):
            bounds = reading.table.ranges.get_range((node.text, len(node.children), position), base.text)
            bound = {s.name for i in at for s in get_free_symbols(i) if "~" in s.name}
            declare_free_index(reading, base, None if bound and bounds[1].children else bounds, earlier)
        at.append(lower_index(reading, child, scope))
        earlier = earlier.bind((f"#{position + 1}", "", 0), at[-1])
    if any(get_shape(i) for i in at):
        raise ParseError("a vector stands where an index is needed")
    return tuple(at)


def lower_index(reading: Reading, node: Node, scope: Scope) -> Term:
    """Return an index, or the state of a discrete variable."""
    if isinstance(node, ast.Add):
        return sum(lower_index(reading, child, scope) for child in node.children)
    if isinstance(node, ast.Symbol) and reading.is_finite(node):
        return _lower_cell(reading, reading.table.canonicalize_symbol(node), scope)
    if node.bare and node.text in reading.table.sizes and get_key(node) not in dict(scope.values):
        return lower_limit(reading, node, scope)
    return reading.lower(node, scope)


def declare_free_index(reading: Reading, node: Node, bounds: Range | None = None, earlier: Scope = TOP) -> Term:
    """A step is claimed for every value of an index that nothing binds."""
    name = format_node(node)
    if name not in reading.free:
        table = reading.table
        if table.get_base(node) in table.random and node.text not in table.labels:
            bounds = table.ranges.get_range(get_value_slot(node))
        lo, hi = lower_range(
            reading, reading.ranges.get(node) or bounds or table.ranges.get_letter_range(node.text), earlier
        )
        if name in reading.fixed:
            var = Var(reading.get_name(("fixed", name), name))
            return reading.declarations.setdefault(var.name, Declaration(var, (), "choice", (lo, hi))).var
        reading.free[name] = IndexRange(make_index(name), lo, hi)
    return reading.free[name].index


@register_lowering(ast.Symbol)
def _lower_symbol(reading: Reading, node: Node, scope: Scope) -> Term:
    table = reading.table
    node = table.canonicalize_symbol(node)
    if table.notation.is_one_hot(node) and get_key(node) not in reading.env.clauses:
        reading.assumes[f"{node.text} is one-hot: exactly one member along its last index is 1"] = ""
        label = lower_index(reading, node.children[-1], scope)
        return Delta(
            _lower_cell(reading, ast.Symbol(*node.children[:-1], text=node.text, tag=node.tag), scope, True), label
        )
    if alphabet := table.alphabets.get(table.get_base(node)):
        state = _lower_cell(reading, node, scope)
        return make_cases(*((Delta(state, n), reading.lower(value)) for n, value in enumerate(alphabet, 1)))
    if reading.is_finite(node):
        shape = get_family_shape(reading, node.family)
        atoms = Var(reading.get_name(("atoms", node.text), f"{node.text}[#1]"), make_slots(1), shape)
        reading.declarations.setdefault(atoms.name, Declaration(atoms, (), table.get_continuous_domain(node.family)))
        return atoms.at(_lower_cell(reading, node, scope))
    return _lower_cell(reading, node, scope)


def _lower_cell(reading: Reading, node: Node, scope: Scope, discrete: bool = False) -> Term:
    if (bound := dict(scope.values).get(get_key(node))) is not None:
        return bound
    return lower_member(reading, node, lower_indices(reading, node, scope), scope, discrete)


def lower_member(reading: Reading, node: Node, at: tuple[Term, ...], scope: Scope, discrete: bool = False) -> Term:
    """Return the member of a node's family at these indices."""
    key, options = (node.text, node.tag, len(at)), []
    if not at and (bound := dict(scope.values).get(key)) is not None:
        return bound
    for pinned, where, value in reversed(scope.members):
        if pinned == key and not any((a - b).is_Number and a != b for a, b in zip(at, where, strict=True)):
            test = Mul(*(Delta(a, b) for a, b in zip(at, where, strict=True) if a != b))
            options.append((test, value))
            if test == 1:
                return make_cases(*options)
    return make_cases(*options, (S.One, _resolve_member(reading, node, at, scope, discrete)))


def _resolve_member(reading: Reading, node: Node, at: tuple[Term, ...], scope: Scope, discrete: bool) -> Term:
    env, table = reading.env, reading.table
    key = (node.text, node.tag, len(at))
    moved = (*scope.resolve_version(key[:2]), len(at))
    if moved != key and (key not in env.clauses or moved in env.clauses or key[0] in table.parameter_stems):
        key, scope = moved, replace(scope, versions=())
    reading.used_keys.add(key)
    if not at and table.is_index(node) and key[0] not in reading.finite:
        return declare_free_index(reading, node)
    if clauses := _select_clauses(reading, key, scope):
        return _lower_defined(reading, key, clauses, at, scope)
    if not at and (not key[1] or node in table.counts) and (constant := _lower_constant(reading, node)) is not None:
        return constant
    if (
        (mean := re.fullmatch(r"\\bar\{(\w)\}", key[0]))
        and not at
        and (mean[1], 1) in table.families
        and reading.choose("mean", default=1)
    ):
        assumption = f"{key[0]} is the mean of the {mean[1]}_i"
        reading.assumes[assumption] = ""
        reading.supposed.add(assumption)
        (s,), i = build_index_ranges(reading, mean[1], 1), scope.make_fresh_index("i")
        return Sum(lower_member(reading, ast.Symbol(text=mean[1]), (i,), scope), i, s.lo, s.hi) / (s.hi - s.lo + 1)
    if key[0] == "1" and key[1] in table.sizes and not at:
        return make_ones(lower_limit(reading, make_symbol(key[1])))
    if strip_font(key[0]) == conventions.IDENTITY and (key[1] in table.sizes or key[1].isdigit()) and not at:  # I_d
        return Identity(lower_limit(reading, make_number(int(key[1])) if key[1].isdigit() else make_symbol(key[1])))
    is_identity = key == (conventions.IDENTITY, "", 2) and key not in env.ahead
    if is_identity and reading.choose("identity entries", default=1):
        return Delta(*at)
    if (
        key == (conventions.KRONECKER, "", 2)
        and "(" not in node.form
        and key not in env.ahead
        and not table.notation.own_delta
    ):
        return Delta(*at)
    functions = [c for c in env.functions.get(key[:2], ()) if len(c.head.children[0].children) == len(at)]
    if functions and (not is_greek(key[0]) or key[0] == conventions.SCRIPT_L):  # J_k for J_k(c)
        for formal, actual in zip(functions[-1].head.children[0].children, at, strict=True):
            scope = bind_index(reading, formal, actual, scope)[0]
        return reading.lower(functions[-1].head, scope)
    if not discrete and (part := _lower_component(reading, key, at, scope)) is not None:
        return part
    return declare_free_family(reading, key, discrete).at(*at)


def _select_clauses(reading: Reading, key: Key, scope: Scope) -> list[Clause]:
    env = reading.env
    if key in reading.forgotten or key[:2] in reading.unknowns:
        return []
    if key[0].startswith(r"\text{constant") and not (reading.proportional or reading.differentiating):
        if key in env.normalisers and not reading.finite:
            return [env.normalisers[key]]
        reading.caveats.append("a normalising constant is not stated")
    clauses = env.clauses.get(key, [])
    if clauses and clauses[-1].shadowed and reading.choose(f"before {clauses[-1].line}"):
        clauses = list(clauses[-1].shadowed)
    is_stale = clauses and clauses[-1] in env.inherited and key[0] in reading.table.observed and not key[2]
    if is_stale and reading.choose(f"without {clauses[-1].line}"):  # y = m x + b may be an earlier section's example
        return []
    if not clauses and key in env.ahead:
        clause, near = env.ahead[key]
        clauses = [clause] * reading.choose(f"ahead {clause.line} {key}", default=int(near))
    if (
        not clauses
        and (presumed := env.presumed.get(key))
        and not reading.unknowns
        and reading.choose("responsibilities")
    ):
        reading.assumes[
            f"{format_node(presumed.head)} is the responsibility in the mixture of line {presumed.line}"
        ] = ""
        return [presumed]
    general = any(not clause.numeric for clause in clauses)
    if clauses and not general and not uses_values(reading):
        clauses = []
    if not clauses and key in env.solved and reading.at_solution and not scope.held and not scope.differentiated:
        taken = reading.choose("solved", 1 + max(map(len, env.solved.values())))
        clauses = env.solved[key][:taken][-1:]
        reading.assumes.update({f"line {clause.line}": "" for clause in clauses})
    if (
        (
            (reading.differentiating or reading.inequality)
            and clauses
            and any(get_key(a) == key and isinstance(a, ast.Symbol) for a, _, _ in env.facts)
        )
        and not reading.choices.get("unfold")
        and not reading.choose("unfold totals")
    ):
        return []  # what holds for any positive total holds for this one
    heavy = any(
        c.body.has_node(ast.Reduction) and c.body.has_node(ast.Probability) and not isinstance(c.body, ast.Fraction)
        for c in clauses
    )
    if (reading.differentiating or heavy) and any(c.held for c in clauses) and not reading.choose("unfold"):
        reading.assumes[f"{format_node(clauses[-1].head)} is held fixed"] = ""
        return []
    return clauses


@lru_cache(maxsize=256)
def make_ones(length: Term) -> Term:
    return RowStack(S.One, make_index("one~"), 1, length)


def _lower_constant(reading: Reading, node: Node) -> Term | None:
    table = reading.table
    if node.text in table.sizes:
        return lower_limit(reading, node)
    if node.text == conventions.PI and not table.pi_varies:
        return S.Pi
    if node.text == conventions.EULER and conventions.EULER not in table.notation.valued:
        return S.Exp1
    if node.text == "1":
        return make_ones(lower_limit(reading, table.dimension))
    if strip_font(node.text) in conventions.IDENTITIES:
        return Identity(lower_limit(reading, table.dimension))
    return None


def _lower_component(reading: Reading, key: Key, at: tuple[Term, ...], scope: Scope) -> Term | None:
    """Return an entry of a vector or a matrix, or the vector of a family's members."""
    (stem, tag, count), table, clauses = key, reading.table, reading.env.clauses
    one = table.designs.get(stem) or table.arrays.get(stem)
    if not count and one and (stem in table.designs or not table.shapes.get((one, 1))):
        (s,), i = build_index_ranges(reading, one, 1), scope.make_fresh_index("i")
        rows = RowStack(
            make_transpose(lower_member(reading, ast.Symbol(text=one, tag=tag), (i,), scope)), i, s.lo, s.hi
        )
        columns = stem in table.designs and reading.choose(f"columns of {stem}")
        if stem in table.designs:
            reading.assumes[f"the {'columns' if columns else 'rows'} of {stem} are the vectors {one}"] = ""
        return make_transpose(rows) if columns else rows
    if table.shapes.get((stem, count)):
        return None
    for name in dict.fromkeys((stem, rf"\mathbf{{{stem}}}", stem.upper(), rf"\mathbf{{{stem.upper()}}}")):
        for taken in (1, 2)[:count]:
            shape = table.shapes.get((name, count - taken)) if name not in table.arrays else None
            listed = any(isinstance(c.body, ast.Matrix) for c in clauses.get((name, tag, count - taken), ()))
            if shape and (taken == 1) == ("1" in (shape[0].text, shape[1].text)):
                if not listed and (stem, count) in table.simplexes:
                    continue
                if not listed and (name.lower() != stem.lower() and strip_font(name) != stem):
                    continue
                first = count > taken and at[0].is_Integer and not at[-1].is_Integer
                first = count > taken and reading.choose(f"entry of {stem}", default=int(first))
                rest, position = (at[taken:], at[:taken]) if first else (at[: count - taken], at[count - taken :])
                whole = lower_member(reading, ast.Symbol(text=name, tag=tag), rest, scope)
                if get_shape(whole):
                    return MatrixEntry(whole, *((1, *position) if get_shape(whole)[0] == 1 else (*position, 1))[:2])
    return None


def get_family_shape(reading: Reading, family: tuple[str, int]) -> tuple[Term, ...]:
    shape = (reading.table.dimension,) * 2 if reading.choices.get(MATRICES) else reading.table.shapes.get(family, ())
    if shape and family not in reading.table.stated and reading.scalar:
        return ()
    result = tuple(lower_limit(reading, n) for n in shape)
    if not all(n.is_Symbol or n.is_Add or (n.is_Integer and 0 < n <= 12) for n in result):
        raise ParseError("a matrix has more than 12 rows, or a size that is not understood")
    return result


def _choose_domain(reading: Reading, symbol: Node, shape: tuple[Term, ...]) -> Domain:
    constraint = reading.table.resolve_domain(symbol.family)
    if shape:
        is_square = constraint.value == "real" and shape[0] == shape[1]
        return "symmetric" if is_square and reading.choices.get(SYMMETRIC) else constraint.value
    if constraint.value in ("real", "choice"):  # a family that is discrete elsewhere has no states here
        return "positive" if is_greek(symbol.text) and reading.choices.get(POSITIVE) else "real"
    # An inequality may rest on a sign that another formula implies, but never on a weak convention.
    is_guess = constraint.rank is Rank.CONVENTION or (constraint.rank is Rank.STRUCTURE and not reading.inequality)
    is_weight = symbol.children and reading.inequality
    if constraint.value == "positive" and is_guess and not is_weight and symbol.text not in conventions.ALWAYS_POSITIVE:
        reading.guessed_positive.add(format_node(symbol))
        return "real" if reading.choices.get(SIGNED) else "positive"
    return "positive" if constraint.value in ("definite", "triangular") else constraint.value


def declare_free_family(reading: Reading, key: Key, discrete: bool = False) -> Var:
    stem, tag, count = key
    table, family = reading.table, (stem, count)
    marks = ",".join(f"#{n + 1}" for n in range(count))
    preferred_name = table.notation.forms.get(key) or stem + f"_{{{marks}}}" * bool(count) + f"^{{({tag})}}" * bool(tag)
    name = reading.get_name(key, preferred_name)
    if name in reading.declarations:
        return reading.declarations[name].var
    node = ast.Symbol(*map(make_symbol, "ijklmnopq"[:count]), text=stem, form=preferred_name)
    spans, shown = build_index_ranges(reading, stem, count), format_node(node)
    reading.keys[name] = key
    padded = tuple(s._replace(hi=Integer(99)) if s.hi.has(Var) else s for s in spans)  # data go on past their length
    if family in table.bounds and not table.notation.is_one_hot(node) and table.get_base(node) not in reading.finite:
        bounds = get_value_range(reading, family, make_slots(count))
        declared = Declaration(Var(name, make_slots(count)), padded, "choice", bounds)
    elif family in table.lengths:
        declared = Declaration(Var(name, make_slots(count)), spans, "choice", (Integer(2), Integer(3)))
    elif discrete or reading.is_finite(replace(node, tag=tag)) or table.is_discrete(node):
        declared = Declaration(
            Var(name, make_slots(count)), padded, "choice", get_states(reading, table.get_base(node))
        )
    else:
        shape = get_family_shape(reading, family)
        if shape and tag == "0" and stem in conventions.COEFFICIENTS:  # β_0 + βᵀx
            is_beside = ast.Transposed(make_symbol(stem)) in (
                replace(n, tag="") for n in reading.nodes if isinstance(n, ast.Transposed)
            )
            shape = () if reading.choose(f"{stem} has an intercept", default=int(is_beside)) else shape
        domain = _choose_domain(reading, node, shape)
        timed = table.state or table.notation.stepped & table.notation.bound
        shared = any(len(table.ranges.get_sizes((*family, position)) - {None}) > 1 for position in range(count))
        strict = family in table.simplexes or (timed and not shared and not reading.choices.get(UNBOUNDED))
        declared = (Declaration if strict else UnboundedDeclaration)(Var(name, make_slots(count), shape), spans, domain)
        if domain in _DOMAINS and family not in table.stated and family not in table.simplexes:
            reading.assumes[f"{shown} {_DOMAINS[domain]}"] = name
    reading.declarations[name] = declared
    if family in table.floors:
        floor = reading.lower(table.floors[family])
        reading.facts.append(Fact(declared.var, ">", floor, spans))
    if (positions := table.simplexes.get(family)) is not None and not declared.var.shape:
        summed = [spans[position] for position in positions]
        reading.facts.append(
            Fact(Sum.over(declared.var, summed), "=", S.One, tuple(s for s in spans if s not in summed))
        )
        if table.simplexes.get_rank(family) < Rank.DECLARATION:
            reading.assumes[f"{shown} sums to one over {', '.join('ijklmnopq'[p] for p in positions)}"] = name
    return declared.var


def _collect_free_letters(reading: Reading, clauses: list[Clause]) -> set[str]:
    """Return the letters that these clauses may take from the scope where they are used."""
    env, result, seen = reading.env, set[str](), set(clauses)
    pending = list(clauses)
    while pending:
        clause = pending.pop()
        result |= clause.body.letters - {s.letter for child in clause.head.children for s in child.nodes if s.bare}
        for part in clause.body.nodes:
            if isinstance(part, ast.Symbol):
                more = {*env.clauses.get(get_key(part), ()), *env.functions.get((part.text, part.tag), ())} - seen
                seen |= more
                pending += more
    return {letter.rstrip("'") for letter in result} | {
        reading.table.get_base(make_symbol(letter)) for letter in result
    }


def _lower_defined(reading: Reading, key: Key, clauses: list[Clause], at: tuple[Term, ...], scope: Scope) -> Term:
    letters, last = _collect_free_letters(reading, clauses), clauses[-1]
    if last.unverified:
        reading.caveats.append(f"it rests on line {last.line}, which is undecided")
    inside = Scope(
        tuple(pair for pair in scope.values if pair[0][0] in letters),
        tuple(pin for pin in scope.members if pin[0][0] in letters),
        scope.versions,
        differentiated=scope.differentiated and not last.head.children,
        held=scope.held,
    )
    if last.held:  # the E-step was taken at the parameters as they were
        frozen = {name: (name[0], "before") for name in reading.unknowns}
        inside = replace(inside, versions=(), held=True).rename_versions(frozen)
    if any(clause.recursive for clause in clauses):
        inside = replace(inside, values=())
    if (key, inside) not in reading.finished:
        if key in reading.open:
            if not any(clause.recursive for clause in clauses) and not at:
                raise ParseError("its definition goes round in a circle")
            return reading.open[key].at(*at)
        local = tuple(inside.make_fresh_index(f"_{n}") for n in range(len(at)))
        reading.open[key] = var = Var(reading.get_name((key, inside), format_node(last.head)), local)
        try:
            body = _lower_clauses(reading, key, clauses, local, inside)
        finally:
            del reading.open[key]
        if any(part.name == var.name for part in body.atoms(Var)):
            if any(not s.is_positive for s in get_free_symbols(body) - set(local)):
                raise ParseError("a recursion has an index that its left side lacks")
            reading.definitions[var.name] = Definition(var, body)
        elif not body.is_number:
            var = reading.abbreviate(body, var.name + "{}", local=local)
        reading.finished[key, inside] = body if body.is_number else var
    result = reading.finished[key, inside]
    return result.at(*at, *result.indices[len(at) :]) if isinstance(result, Var) else result


def bind_index(reading: Reading, formal: Node, actual: Term, scope: Scope) -> tuple[Scope, Term]:
    """Bind an index in a definition's head. Returns the test that it makes, if it picks one member."""
    base, offset = split_offset(formal) or (None, 0)
    if reading.env.is_fixed(formal) or base is None:
        expected = lower_index(reading, formal, scope)
        return scope, Integer(expected == actual) if (expected - actual).is_Number else Delta(actual, expected)
    base = reading.table.canonicalize_symbol(base)
    return scope.bind_member(get_key(base), lower_indices(reading, base, scope), actual - offset), S.One


def _lower_clauses(reading: Reading, key: Key, clauses: list[Clause], local: tuple[Symbol, ...], scope: Scope) -> Term:
    options = []
    for clause in reversed(clauses):
        inside, test = scope, S.One
        for formal, actual in zip(clause.head.children, local, strict=True):
            inside, more = bind_index(reading, formal, actual, inside)
            test *= more
        options.append((test, reading.lower(clause.body, inside)))
    options.sort(key=lambda option: option[0] == 1)
    if options[-1][0] != 1 and not any(clause.recursive for clause in clauses):
        unset = declare_free_family(reading, key).at(*local)
        if bool(unset.shape) == bool(get_shape(options[0][1])):
            options.append((S.One, unset))
    return make_cases(*options)
