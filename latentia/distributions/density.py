"""A named density as a term."""

from functools import lru_cache

from sympy import Basic, Expr, Mul, exp
from sympy.core.symbol import Str

from latentia.algebra.terms import Abbreviation, AtMost, Shape, Term, to_term
from latentia.distributions.families import FAMILIES
from latentia.distributions.family import DistributionFamily


class Density(Abbreviation):
    """`Density(family name, value, *parameters)`: a named density such as N(x | μ, σ²)."""

    can_be_opaque = True

    def __new__(cls, name: str | Str, *args: Basic | int) -> Density:
        return Expr.__new__(cls, Str(name) if isinstance(name, str) else name, *map(to_term, args))

    @property
    def family(self) -> DistributionFamily:
        return FAMILIES[self.args[0].name]

    @property
    def parameters(self) -> tuple[Term, ...]:
        return self.args[2:]

    @property
    def shape(self) -> Shape:
        return ()

    @lru_cache(maxsize=1 << 12)  # noqa: B019
    def build_log_density(self) -> Term:
        return self.family.log_density(*self.args[1:])

    def expand_definition(self) -> Term:
        density = exp(self.build_log_density(), evaluate=False)
        if self.family.bounds is None or self.family.is_discrete:
            return density
        lo, hi = self.family.bounds(*self.parameters)
        return Mul(AtMost(lo, self.args[1]), *[AtMost(self.args[1], hi)] * (not hi.is_infinite), density)

    def _latex(self, printer: Basic) -> str:
        value, *parameters = map(printer._print, self.args[1:])
        return rf"{self.family.latex}({value} \mid {', '.join(parameters)})"
