"""Choose conventional LaTeX symbols for a program's indices, sizes and variables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count

from sympy import Mul, exp

from latentia.algebra.substitution import collect_variable_names
from latentia.algebra.terms import Var, make_index, make_size
from latentia.derivations.program import Quantity, Site, format_index_slots, get_stem
from latentia.distributions import FAMILIES
from latentia.distributions.family import FamilyParameter
from latentia.lifting.interpreter import VariableTable
from latentia.lifting.loop_rolling import RolledLatent
from latentia.lifting.tensors import DataArray, TensorAxis

GREEK_LETTERS = re.findall(
    r"\w+",
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega "
    "Gamma Theta Lambda Sigma Phi Psi Omega",
)

# Symbols that derivations use for probabilities, bounds, statistics, posteriors, recursions and multipliers.
RESERVED_SYMBOLS = {*"pqrjCHINQSXZ", *(f"\\{name}" for name in ("theta", "eta", "gamma", "xi", "delta", "Gamma"))}

# By the role of an axis: pairs of an index symbol and a size symbol, in order of preference.
AXIS_SYMBOLS = {
    "row": ("nN",),
    "step": ("tT", "sR"),
    "word": ("jM",),
    "position": ("iL",),
    "state": ("kK", "mM", "lL"),
    "code": ("vV", "uU"),
    "column": ("dD", "gG"),
}
FALLBACK_AXIS_SYMBOLS = ("dD", "gG", "hF", "oO", "sR", "uU", "vV", "mM", "lL", "iJ")

FALLBACK_SYMBOLS = {
    "parameter": ("w", "b", "a", "c", r"\phi", r"\psi", r"\omega", r"\kappa", r"\tau", r"\zeta", r"\chi"),
    "data": ("x", "y", "u", "c", "e", "f", "h", "o"),
    "latent": ("z", "c", "w", "y"),
}


def parse_symbol_name(name: str) -> tuple[str, ...]:
    """Return the LaTeX symbol that the Python `name` spells, in a tuple that is empty if it spells none."""
    name = {"lam": "lambda", "lmbda": "lambda", "X": "x", "Y": "y"}.get(name, name.rstrip("_"))
    if name in GREEK_LETTERS:
        return (f"\\{name}",)
    return (name,) if len(name) == 1 and name.isascii() and name.isalpha() else ()


@dataclass
class SymbolAllocator:
    """Allocates distinct LaTeX symbols."""

    used_symbols: set[str] = field(default_factory=lambda: set(RESERVED_SYMBOLS))

    def assign_axis_symbols(self, role: str, axes: Iterable[TensorAxis]) -> None:
        """Give each of `axes` that has none an index symbol and a size symbol, preferring those of `role`."""
        for root in (axis.root for axis in axes):
            if root.index_symbol is None:
                reserved_pairs = AXIS_SYMBOLS[role] if role in ("row", "word") else ()  # N and j are reserved for them
                numbered_pairs = (f"i_{n} J_{n}".split() for n in count(1))
                pairs = chain(AXIS_SYMBOLS[role], FALLBACK_AXIS_SYMBOLS, numbered_pairs)
                i, n = next(
                    p
                    for p in pairs
                    if not {*p} & self.used_symbols or (p in reserved_pairs and f"axis {p}" not in self.used_symbols)
                )
                self.used_symbols |= {i, n, f"axis {i}{n}"}
                root.index_symbol, root.size_symbol = make_index(i), make_size(n)

    def allocate_symbol(self, preferred_symbols: Sequence[str], role: str) -> str:
        """Reserve and return the first unused of `preferred_symbols`, or else a fallback for `role`."""
        accented = (
            rf"\{accent}{{{letter}}}"
            for accent in ("tilde", "check", "breve", "dot")
            for letter in FALLBACK_SYMBOLS[role]
        )
        numbered = (rf"{FALLBACK_SYMBOLS[role][0]}^{{[{n}]}}" for n in count(1))
        chosen = next(
            letter
            for letter in chain(preferred_symbols, FALLBACK_SYMBOLS[role], accented, numbered)
            if letter not in self.used_symbols
        )
        self.used_symbols.add(chosen)
        return chosen


def choose_symbol_names(
    quantities: Sequence[Quantity], sites: Sequence[Site], variables: VariableTable, allocator: SymbolAllocator
) -> dict[str, str]:
    """Map each provisional variable name to a LaTeX symbol. A Python name that spells an unused symbol has priority."""
    variable_roles = {
        q.var.name: {RolledLatent: "latent", DataArray: "data", str: "parameter"}[
            type(variables.owners[get_stem(q.var)])
        ]
        for q in quantities
    }
    final_names = {}
    for quantity in sorted(quantities, key=lambda q: bool(q.link) or not parse_symbol_name(q.name)):
        var = quantity.var
        preferred = [
            *parse_symbol_name("" if quantity.link else quantity.name),
            *_list_preferred_symbols(var, sites, variable_roles),
        ]
        source = variables.owners[get_stem(var)]
        if isinstance(source, DataArray) and source.limited_axis:  # T_n is at most T, and m_n at most M
            limit = source.limited_axis.root.size_symbol.name
            final_names[var.name] = format_index_slots(
                limit
                if limit == "T" and "T_n" not in allocator.used_symbols
                else allocator.allocate_symbol([limit.lower()], "data"),
                len(var.indices),
            )
            allocator.used_symbols.add("T_n" if limit == "T" else limit)
        else:
            final_names[var.name] = format_index_slots(
                allocator.allocate_symbol(preferred, variable_roles[var.name]), len(var.indices)
            )
    return final_names


def _list_site_parameters(site: Site) -> tuple[FamilyParameter, ...]:
    """Return the parameters that `site.arguments` stand for. A multinomial site has no argument for its trials."""
    return FAMILIES[site.family].parameters[-len(site.arguments) :] if site.family in FAMILIES else ()


def _list_preferred_symbols(var: Var, sites: Sequence[Site], variable_roles: Mapping[str, str]) -> list[str]:
    """Return the conventional symbols for `var`, given its roles in `sites`, in order of preference."""
    preferred: list[str] = []
    is_data = variable_roles[var.name] == "data"
    for site in sites:
        is_latent = any(variable_roles[name] == "latent" for name in collect_variable_names(site.subject))
        if is_data and var.name in collect_variable_names(site.subject):
            preferred += parse_symbol_name(site.name)
        if is_data and site.family == "factor" and collect_variable_names(site.density) == {var.name}:
            preferred.append("P")
        if all(variable_roles[name] == "parameter" for name in collect_variable_names(site.subject)):  # a prior
            argument_symbols = zip(site.arguments, (p.prior_symbols for p in _list_site_parameters(site)), strict=False)
            preferred += [
                c
                for term, letters in argument_symbols
                if collect_variable_names(term) & {var.name}
                for c in letters
                if is_data
            ]
            continue
        for term, letters in zip(site.arguments, (p.symbols for p in _list_site_parameters(site)), strict=False):
            parameter_factors = [
                f
                for f in Mul.make_args(term)
                if any(variable_roles[name] == "parameter" for name in collect_variable_names(f))
            ]
            base, power = (parameter_factors[0] if len(parameter_factors) == 1 and not is_data else term).as_base_exp()
            if is_latent and variable_roles[var.name] == "parameter" and var.name in collect_variable_names(term):
                is_transition = (
                    len({member for member in term.atoms(Var) if member.name in collect_variable_names(site.subject)})
                    > 1
                )
                preferred += [r"\lambda", "w"] if term.has(exp) else ["A"] if is_transition else [r"\pi", "w"]
            elif isinstance(base, Var) and base.name == var.name and _is_translation_table(base, variable_roles):
                preferred.append("t")
            elif isinstance(base, Var) and base.name == var.name:
                preferred += {2: [r"\sigma"], -1: [r"\Lambda" if var.shape else r"\tau"]}.get(power, letters)
            elif is_data and any(
                _is_indexed_by_latent(member, variable_roles) for member in term.atoms(Var) if member.name == var.name
            ):
                preferred.append("e")
    return preferred


def _is_translation_table(entry: Var, variable_roles: Mapping[str, str]) -> bool:
    words = [member for member in entry.atoms(Var) if variable_roles[member.name] == "data"]
    return len(entry.indices) == 2 and any(_is_indexed_by_latent(member, variable_roles) for member in words)


def _is_indexed_by_latent(member: Var, variable_roles: Mapping[str, str]) -> bool:
    """Return whether a latent indexes `member`, as an alignment does a source word."""
    return any(variable_roles[name] == "latent" for name in collect_variable_names(member))
