"""Prints terms as unambiguous LaTeX in textbook style."""

import re

from sympy import Basic, Mul, Pow, S, Symbol, exp, log, preorder_traversal
from sympy.printing.latex import LatexPrinter

from latentia.algebra.bound_indices import get_sort_key
from latentia.algebra.terms import (
    Abbreviation,
    AtMost,
    Binder,
    Delta,
    Deriv,
    Det,
    Identity,
    Maximum,
    MaxPaths,
    Minimum,
    Paths,
    Prod,
    Sum,
    Term,
    TermNode,
    Trace,
    Transpose,
    Unevaluated,
    Var,
    format_node,
)

BINDER_COMMANDS = {Sum: r"\sum", Prod: r"\prod", Maximum: r"\max", Minimum: r"\min"}
# The conventional order of factors: weights, then a chain's terms. "" stands for any other symbol.
FACTOR_ORDER = ("q", "p", "r", r"\gamma", r"\xi", "N", r"\alpha", r"\delta", r"\pi", "A", "", r"\beta")


def to_latex(term: Term) -> str:
    r"""
    >>> from latentia.algebra.terms import make_index, make_size
    >>> n = make_index("n")
    >>> print(to_latex(Sum((Var("x_{#1}", (n,)) - Var(r"\mu")) ** 2, n, 1, make_size("N"))))
    \sum_{n=1}^{N} (x_{n} - \mu)^{2}
    """
    return TermPrinter().doprint(term)


def add_parentheses(text: str) -> str:
    is_tall = any(command in text for command in (r"\frac", r"\sum", r"\prod", r"\left"))
    return rf"\left({text}\right)" if is_tall else f"({text})"


def strip_unevaluated(term: Term) -> Term:
    return strip_unevaluated(term.expand_definition()) if isinstance(term, Unevaluated) else term


def has_negative_sign(term: Term) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


class TermPrinter(LatexPrinter):
    def _print_Symbol(self, symbol: Symbol, style: str = "plain") -> str:
        return symbol.name

    def _print_Add(self, total: Term, order: str | None = None) -> str:
        def rank_summand(part: Term) -> tuple[object, ...]:
            return (
                has_negative_sign(part),
                part.is_Number,
                part.has(Binder),
                len(get_sort_key(part)),
                get_sort_key(part),
            )

        first, *rest = sorted(total.args, key=rank_summand)
        space = "" if total.is_polynomial() and not total.has(TermNode) and len(rest) == 1 else " "
        signed = (
            ("-", self._print_summand(-part)) if has_negative_sign(part) else ("+", self._print(part)) for part in rest
        )
        return self._print(first) + "".join(f"{space}{sign}{space}{text}" for sign, text in signed)

    def _print_summand(self, term: Term) -> str:
        return (
            add_parentheses(self._print(term))
            if strip_unevaluated(term).is_Add or has_negative_sign(strip_unevaluated(term))
            else self._print(term)
        )

    def _print_Mul(self, product: Term) -> str:
        c, rest = product.as_coeff_Mul(rational=True)
        scalars, matrices = rest.args_cnc()
        denominator = [1 / f for f in scalars if isinstance(f, Pow) and f.exp.is_Number and f.exp < 0]
        numerator = [f for f in scalars if 1 / f not in denominator and f != 1]
        numerator, denominator = (
            [S(n)] * (n != 1) + sorted(fs, key=_rank_factor) for n, fs in ((abs(c.p), numerator), (c.q, denominator))
        )
        sign = "-" if c < 0 else ""
        if not denominator:
            return sign + self._print_factors([*numerator, *matrices], bool(sign))
        # Long factors and matrices go beside the fraction, unless one is the whole numerator of a ratio.
        is_ratio = (
            not matrices
            and len(numerator) == 1
            and any(f.has(Var) for f in denominator)
            and not isinstance(numerator[0], log)
        )
        inline_factors = [] if is_ratio else [f for f in numerator if _rank_factor(f)[0] >= 5]
        numerator_text = self._print_factors([f for f in numerator if f not in inline_factors])
        return f"{sign}\\frac{{{numerator_text}}}{{{self._print_factors(denominator)}}}" + (
            " " + self._print_factors([*inline_factors, *matrices], True) if inline_factors or matrices else ""
        )

    def _print_factors(self, factors: list[Term], has_prefix: bool = False) -> str:
        """Print a product, parenthesizing each factor whose scope could extend over the next one."""
        texts = []
        for n, factor in enumerate(factors):
            text, is_last = self._print(factor), n == len(factors) - 1
            subfactors = Mul.make_args(strip_unevaluated(factor))
            if strip_unevaluated(factor).is_Add or has_negative_sign(strip_unevaluated(factor)):
                text = add_parentheses(text) if has_prefix or len(factors) > 1 else text
            elif not is_last and any(
                isinstance(strip_unevaluated(f), Binder | Paths | log | Deriv) for f in subfactors
            ):
                text = add_parentheses(text)
            texts.append(rf"\cdot {text}" if n and text[0].isdigit() else text)
        return r" \, ".join(texts) or "1"

    def _print_power_base(self, term: Term) -> str:
        """Print `term` as the base of a power."""
        term = strip_unevaluated(term)
        is_atomic = (
            term.is_Symbol or term is S.Pi or (term.is_Integer and term >= 0) or isinstance(term, Delta | Identity)
        )
        text = self._print(term)
        return (
            text
            if is_atomic or (isinstance(term, Var) and "^" not in text and "(" not in text)
            else add_parentheses(text)
        )

    def _print_Pow(self, power: Term) -> str:
        base, exponent = power.args
        if power.is_commutative and exponent.is_Number and exponent < 0:
            return rf"\frac{{1}}{{{self._print(base**-exponent)}}}"
        if exponent == S.Half:
            return rf"\sqrt{{{self._print(base)}}}"
        return f"{self._print_power_base(base)}^{{{self._print(exponent)}}}"

    def _print_log(self, term: Term, exp: str | None = None) -> str:
        argument = strip_unevaluated(term.args[0])
        text = self._print(argument)
        is_fraction = argument.is_Mul and text.startswith(r"\frac") and self._is_one_fraction(text)
        is_atomic = (
            is_fraction or argument.is_Atom or (isinstance(argument, TermNode) and not isinstance(argument, Trace))
        )
        return rf"\log {text}" if is_atomic else rf"\log{add_parentheses(text)}"

    @staticmethod
    def _is_one_fraction(text: str) -> bool:
        depth, groups = 0, 0
        for position, character in enumerate(text):
            depth += (character == "{") - (character == "}")
            groups += character == "}" and depth == 0
            if groups == 2:
                return position == len(text) - 1
        return False

    def _print_ExpBase(self, term: Term, exp: str | None = None) -> str:
        return rf"\exp{add_parentheses(self._print(term.args[0]))}"

    def _print_loggamma(self, term: Term, exp: str | None = None) -> str:
        return rf"\log \Gamma{add_parentheses(self._print(term.args[0]))}"

    def _print_polygamma(self, term: Term, exp: str | None = None) -> str:
        order = "" if term.args[0] == 0 else f"^{{({term.args[0]})}}"
        return rf"\psi{order}{add_parentheses(self._print(term.args[1]))}"

    def print_node(self, term: TermNode) -> str:
        print_term = self._print
        if isinstance(term, Binder):
            i, lo, hi = map(print_term, term.index_range)
            limits = f"_{{{i}={lo}}}^{{{hi}}}" if isinstance(term, Sum | Prod) else rf"_{{{lo} \le {i} \le {hi}}}"
            return f"{BINDER_COMMANDS[type(term)]}{limits} {self._print_summand(term.body)}"
        if isinstance(term, Paths):
            command = r"\max" if isinstance(term, MaxPaths) else r"\sum"
            return f"{command}_{{{self._print_path_cells(term)}}} {self._print_summand(term.body)}"
        if isinstance(term, Delta | AtMost):
            a, b = term.args if isinstance(term, AtMost) else sorted(term.args, key=lambda side: not side.has(Var))
            relation = "=" if isinstance(term, Delta) else r"\le"
            return rf"\mathbb{{1}}[{print_term(a)} {relation} {print_term(b)}]"
        if isinstance(term, Identity):
            return "I"
        if isinstance(term, Transpose):
            return rf"{self._print_power_base(term.body)}^{{\top}}"
        if isinstance(term, Trace):
            return (
                print_term(term.body)
                if term.order == 1
                else rf"\operatorname{{tr}}{add_parentheses(print_term(term.body))}"
            )
        if isinstance(term, Det):
            return (
                rf"\det {print_term(term.body)}"
                if isinstance(term.body, Var)
                else rf"\det{add_parentheses(print_term(term.body))}"
            )
        if isinstance(term, Deriv):
            return self._print_derivative(term)
        if isinstance(term, Abbreviation):
            return print_term(term.expand_definition())
        return rf"\operatorname{{{type(term).__name__}}}{add_parentheses(', '.join(map(print_term, term.args)))}"

    def _print_path_cells(self, paths: Paths) -> str:
        """Print `z` for all cells of a variable, and `z_{s,1:t}` for a slice."""
        slices = {s.index: Symbol(f"{self._print(s.lo)}:{self._print(s.hi)}") for s in paths.ranges}
        covers_all_cells = all(s.lo == 1 and (s.hi.is_positive or s.hi.has(Var)) for s in paths.ranges)
        if covers_all_cells and all(i in slices for i in paths.cell.indices):
            return paths.cell.name.split("_{#")[0]
        return self._print(paths.cell.at(*(slices.get(i, i) for i in paths.cell.indices)))

    def _print_derivative(self, term: Deriv) -> str:
        denominator = self._print(term.var)
        if isinstance(term.body, Deriv) and term.body.var == term.var and isinstance(term.body.body, Var):
            return (
                rf"\frac{{\partial^2 {self._print(term.body.body)}}}{{\partial {self._print_power_base(term.var)}^2}}"
            )
        if isinstance(term.body, Var):
            return rf"\frac{{\partial {self._print(term.body)}}}{{\partial {denominator}}}"
        return rf"\frac{{\partial}}{{\partial {denominator}}} {add_parentheses(self._print(term.body))}"


@format_node.register
def _format_term_node(node: TermNode, printer: Basic) -> str:
    return TermPrinter().print_node(node)


def _rank_factor(factor: Term) -> tuple[int, int, int, str]:
    """Return a key that orders numbers, sizes, indicators, variables, parenthesized terms, then prefix operators."""
    base = strip_unevaluated(factor).as_base_exp()[0]
    categories = (
        base.is_number and not isinstance(base, log) and not isinstance(factor, exp),
        base.is_Symbol,
        isinstance(base, Delta | AtMost),
        isinstance(base, Var),
        not isinstance(base, log | Binder | Paths | Trace | Deriv) and len(get_sort_key(base)) < 400,
        not isinstance(base, log | Binder | Paths),
        isinstance(base, log),
        True,
    )
    leading = (var.name for var in preorder_traversal(base) if isinstance(var, Var))
    symbol = re.split(r"[_^(]", next(leading, ""))[0]
    return (
        categories.index(True),
        FACTOR_ORDER.index(symbol if symbol in FACTOR_ORDER else ""),
        len(get_sort_key(base)),
        get_sort_key(base),
    )
