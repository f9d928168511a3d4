"""The record that describes a distribution family. It imports no SymPy, so that samplers can read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from latentia.algebra.terms import Term

# "unit" is the interval (0, 1), "count" is 0, 1, 2, ..., "choice" is 1, ..., K, and "definite" is positive definite.
type Support = Literal["real", "positive", "unit", "binary", "count", "choice", "simplex", "definite"]


@dataclass(frozen=True)
class FamilyParameter:
    """One parameter of a family.

    Attributes:
        attribute: The attribute of the Pyro class that holds it.
        attribute_power: The parameter is `attribute` to this power: 2 for a variance that Pyro holds as a scale.
        rank: 0 for a scalar, 1 for a vector, 2 for a matrix.
        symbols: Conventional LaTeX symbols for it, in order of preference.
        prior_symbols: The same, where the family is a prior and the parameter is a constant.
        conjugate_prior: The name of the family that is conjugate for it when the other parameters are fixed.
        alternatives: Other parametrizations, each with the power to which it is raised to give this parameter.
    """

    name: str
    domain: Support
    attribute: str = ""
    attribute_power: int = 1
    rank: int = 0
    symbols: tuple[str, ...] = ()
    prior_symbols: tuple[str, ...] = ()
    conjugate_prior: str | None = None
    alternatives: Mapping[str, int] = frozendict()


@dataclass(frozen=True)
class Hyperparameter:
    """A parameter of a conjugate posterior: its key in a fit's results, its LaTeX symbol and its domain."""

    name: str
    symbol: str
    domain: Literal["real", "positive", "definite"] = "positive"


@dataclass(frozen=True)
class ConjugateForm:
    """How to recognize a family in an unnormalized log-density, from its gradient in the variable `x`.

    Attributes:
        gradient_basis: `x` to the functions of which the gradient is a linear combination.
        to_hyperparameters: `x` and the coefficients of that combination to the values of `hyperparameters`.
    """

    hyperparameters: tuple[Hyperparameter, ...]
    gradient_basis: Callable[[Term], tuple[Term, ...]]
    to_hyperparameters: Callable[..., tuple[Term, ...]]


@dataclass(frozen=True, kw_only=True)
class DistributionFamily:
    """Everything that Latentia knows about one family. A symbolic vector is a column.

    Attributes:
        latex: Its printed name.
        aliases: Its names in documents: lowercase words without punctuation, or LaTeX commands.
        rank: 0 if a value is a scalar, 1 for a vector, 2 for a matrix.
        pyro_class: The name of its class in `pyro.distributions`. Without one, programs cannot use its formulas.
        log_density: `(x, *parameters)` to the log-density at `x`, within the support.
        bounds: `(*parameters)` to the ends of the support, where they depend on the parameters.
        side_conditions: `(x, *parameters)` to the `(lhs, relation, rhs)` facts that the domains do not imply.
        mean: `(*parameters)` to the mean.
        variance: `(*parameters)` to the variance, which for a vector is the covariance matrix.
        moment_limit: `(*parameters)` to the order from which moments do not exist.
        statistic_means: `(x, *parameters)` to the mean of each sufficient statistic other than `x` and its square.
        conjugate_form: How it is recognized as a posterior. Gaussians need none: their square is completed.
        draw: `(rng, shape, *parameters)` to a NumPy array of that shape, whose last axes are those of one value.
        point_estimate: `(*parameters)` as arrays to the value that a fit reports where the mean does not exist.
    """

    name: str
    latex: str
    aliases: tuple[str, ...] = ()
    support: Support
    rank: int = 0
    parameters: tuple[FamilyParameter, ...]
    pyro_class: str | None = None
    log_density: Callable[..., Term]
    bounds: Callable[..., tuple[Term, Term]] | None = None
    side_conditions: Callable[..., tuple[tuple[Term, Any, Term], ...]] = lambda *_: ()
    mean: Callable[..., Term] | None = None
    variance: Callable[..., Term] | None = None
    moment_limit: Callable[..., Term] | None = None
    statistic_means: Callable[..., Mapping[Term, Term]] = lambda *_: {}
    conjugate_form: ConjugateForm | None = None
    draw: Callable[..., Any] | None = None
    point_estimate: Callable[..., Any] | None = None

    @property
    def is_discrete(self) -> bool:
        return self.support in ("binary", "count", "choice")

    @property
    def is_gaussian(self) -> bool:
        return self.name in ("normal", "multivariate normal")

    @property
    def is_componentwise(self) -> bool:
        """Whether the density is a product over the categories of a vector parameter."""
        return not self.is_gaussian and any(parameter.rank == 1 for parameter in self.parameters)
