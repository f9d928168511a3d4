"""A derivation's table of symbols, as LaTeX that both a person and the checker can read."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentia.algebra.latex import to_latex
from latentia.algebra.substitution import collect_variable_names
from latentia.algebra.terms import IndexRange
from latentia.derivations.program import Program, Quantity, build_simplex_facts
from latentia.verifier.claims import Declaration, Fact

RELATIONS = {"≤": r"\le", "≥": r"\ge"}
LINK_DESCRIPTIONS = {
    "exp": "the exponential of",
    "sigmoid": "the sigmoid of",
    "softplus": "the softplus of",
    "softmax": "the softmax of",
    "normalise": "the proportions of",
    "gram": "the matrix whose Cholesky factor is",
}


@dataclass(frozen=True)
class LegendEntry:
    facts: tuple[str, ...]
    meaning: str
    name: str = ""  # in the program; it is printed after `meaning`


def iter_legend_entries(program: Program) -> Iterator[LegendEntry]:
    all_ranges = (s for q in (*program.latents, *program.data, *program.parameters) for s in q.ranges)
    ranges = {s.index: s for s in reversed(list(all_ranges))}
    for latent in program.latents:
        ranges.setdefault(k := program.letters.get(latent.bounds[1]), IndexRange(k, *latent.bounds))
    ordered = [s for s in (*program.rows, *sorted(ranges.values(), key=str)) if s.index is not None]
    yield LegendEntry(tuple(dict.fromkeys(map(format_range, ordered))), "the indices")
    constants = {q for q in program.data if q.var.name not in collect_variable_names(program.joint * program.weight)}
    for kind, quantities in ("data", program.data), ("latent", program.latents), ("parameter", program.parameters):
        yield from (_build_entry("prior's constant" if q in constants else kind, q) for q in quantities)
    yield from (LegendEntry((format_fact(fact),), "as the distribution requires") for fact in program.facts)


def _build_entry(role: str, quantity: Quantity) -> LegendEntry:
    facts = (*format_domain(quantity.declaration), *map(format_fact, build_simplex_facts([quantity])))
    meaning = f"the {role}" if quantity.name else "a constant"
    if quantity.link:
        meaning = f"{LINK_DESCRIPTIONS[quantity.link]} the {role}"
    return LegendEntry(facts, "counted from 1, " * quantity.numbered + meaning, quantity.name)


def format_range(s: IndexRange) -> str:
    return rf"{to_latex(s.index)} = {to_latex(s.lo)}, \dots, {to_latex(s.hi)}"


def format_fact(fact: Fact) -> str:
    return f"{to_latex(fact.lhs)} {RELATIONS.get(fact.relation, fact.relation)} {to_latex(fact.rhs)}"


def format_domain(declaration: Declaration) -> tuple[str, ...]:
    var, domain = to_latex(declaration.var), declaration.domain
    if shape := declaration.var.shape:
        size = r" \times ".join(map(to_latex, shape[: 1 if shape[1] == 1 else 2]))
        conditions = {
            "definite": (rf"{var} \succ 0",),
            "symmetric": (rf"{var} = {to_latex(declaration.var)}^{{\top}}",),
        }
        return (rf"{var} \in \mathbb{{R}}^{{{size}}}", *conditions.get(domain, ()))
    if declaration.bounds:
        lo, hi = declaration.bounds
        return (rf"{var} \in \{{{to_latex(lo)}, " + r"\dots, " * (hi - lo != 1) + rf"{to_latex(hi)}\}}",)
    sets = {"positive": "> 0", "unit": r"\in (0, 1)", "count": r"\in \{0, 1, 2, \dots\}"}
    return (f"{var} " + sets.get(domain, r"\in \mathbb{R}"),)
