"""Everything that depends on a parameter's constraint: one class per constraint, listed in `DOMAINS`.

Each domain has two unconstrained parameterisations.

- The *bijector* (`move`) maps a step from a starting value onto the domain's interior. It is for gradient methods: the
  numerical M-step, NUTS and standard errors.
- The *extrapolation space* is for Anderson acceleration. It represents a probability by its square root, in which the
  Fisher metric is Euclidean and a probability of 0 is an ordinary point that stays exactly 0.
"""

from math import prod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.inference.plans.operations import call_special, compute_cholesky
from latentia.runtime.array_types import Array

ConstraintName = Literal["real", "positive", "unit", "simplex", "definite", "cholesky", "other"]

_TINY = float(np.finfo(float).tiny)
_MIN_SHRINKAGE = 0.1  # the fraction of a square root that an extrapolation keeps, as EM regrows a probability slowly


class LogJacobian(NamedTuple):
    log_determinant: float  # up to a constant
    gradient: Array  # with respect to the step, in its shape


class ParameterDomain:
    """The real numbers. Each subclass overrides what its constraint changes. Values may have leading batch axes."""

    event_rank: ClassVar[int] = 0  # the number of trailing axes that the constraint couples
    boundary: ClassVar[tuple[float, ...]] = ()  # the entries at which a conjugate prior's density may be infinite
    neutral_entry: ClassVar[float] = 0.0
    is_normalized: ClassVar[bool] = False  # whether the last axis sums to 1
    is_binary_probability: ClassVar[bool] = False  # whether 1 − value is the probability of the other outcome
    is_scale: ClassVar[bool] = False  # whether values are compared by their ratio
    is_symmetric: ClassVar[bool] = False
    is_known: ClassVar[bool] = True
    has_constant_entries: ClassVar[bool] = False  # whether the constraint may fix an entry, as above a diagonal

    @property
    def has_units(self) -> bool:
        """Whether a step has the units of the value, unlike a step in a logarithm or a logit."""
        return type(self) is ParameterDomain

    def make_neutral_value(self, shape: tuple[int, ...]) -> Array:
        """Return the centre of the domain."""
        return np.full(shape, self.neutral_entry)

    def find_violation(self, value: Array) -> str | None:
        """Return the requirement that `value` breaks, as in "must be finite", or None if it is in the domain."""
        return self._find_finite_violation(value) if (value < np.inf).all() else "must be finite"

    def normalize_input(self, value: Array) -> Array:
        """Return a user's `value` as Pyro's parameter store would hold it."""
        return value

    def project_update(self, value: Array) -> Array:
        """Return an M-step's `value` within the domain, which rounding or a prior's mode on the boundary may leave."""
        return value

    def move_to_interior(self, value: Array, margin: float) -> Array:
        """Move `value` off the boundary, which EM cannot leave: by `margin`, or less if another entry is nearer."""
        return value

    def restore_structure(self, value: Array, initial: Array) -> Array:
        """Return `value` with the probabilities of 0 or 1 in `initial`, which are part of the model."""
        return value

    def count_free_values(self, initial: Array, fitted: Array) -> int:
        """Return the degrees of freedom of a parameter that was fitted from `initial`."""
        return fitted.size

    def to_extrapolation_space(self, value: Array) -> Array:
        return np.where(value > -np.inf, value, 0)  # a logit of −∞ is a probability of 0, and stays one

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        """Return `value` moved by `step` in the extrapolation space, stopping short of the boundary."""
        return value + step

    def move(self, start: Array, step: Array) -> Array:
        """Apply the bijector. `step` has the shape of `start`, and a step of 0 returns `start`."""
        return start + step

    def compute_step(self, start: Array, value: Array) -> Array:
        """Invert the bijector: return the step from `start` to `value`."""
        return value - start

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        """Convert a `gradient` with respect to `value` = `move(start, step)` into one with respect to `step`."""
        return gradient

    def compute_log_jacobian(self, step: Array, value: Array) -> LogJacobian:
        """Return log |∂value/∂step| over the entries of `get_free_mask`."""
        return LogJacobian(0.0, np.zeros(step.shape))

    def get_free_mask(self, start: Array) -> NDArray[np.bool_]:
        """Return a minimal set of the step's entries that reaches the whole domain."""
        return np.ones(np.shape(start), bool)

    def _find_finite_violation(self, value: Array) -> str | None:
        return None


class UnknownDomain(ParameterDomain):
    """Any other constraint of torch's. Only a program that was not lifted has one, and torch's transform handles it."""

    is_known = False
    has_constant_entries = True


class PositiveDomain(ParameterDomain):
    """A step is a change in the logarithm."""

    boundary = (0,)
    neutral_entry = 1.0
    is_scale = True

    def project_update(self, value: Array) -> Array:
        return np.maximum(value, 0) if value.min() < 0 else value

    def move_to_interior(self, value: Array, margin: float) -> Array:
        return _replace_zeros(value, margin)

    def to_extrapolation_space(self, value: Array) -> Array:
        return np.log(np.maximum(value, _TINY))

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        return value * np.exp(np.maximum(step, 2 * np.log(_MIN_SHRINKAGE)))

    def move(self, start: Array, step: Array) -> Array:
        return start * np.exp(step)

    def compute_step(self, start: Array, value: Array) -> Array:
        return np.log(value / start)

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        return gradient * value

    def compute_log_jacobian(self, step: Array, value: Array) -> LogJacobian:
        return LogJacobian(step.sum(), np.ones(step.shape))

    def _find_finite_violation(self, value: Array) -> str | None:
        return "must not be negative" if (value < 0).any() else None


class UnitDomain(ParameterDomain):
    """Probabilities. A step is a change in the logit."""

    boundary = (0, 1)
    neutral_entry = 0.5
    is_binary_probability = True

    def project_update(self, value: Array) -> Array:
        return np.clip(value, 0, 1)

    def move_to_interior(self, value: Array, margin: float) -> Array:
        below_one = 1 - np.maximum(_replace_zeros(1 - value, margin), 1e-12)
        return np.where(value < 1, _replace_zeros(value, margin), below_one)

    def restore_structure(self, value: Array, initial: Array) -> Array:
        return np.where(np.isin(initial, (0, 1)), initial, value)

    def to_extrapolation_space(self, value: Array) -> Array:
        return 2 * np.arctan2(np.sqrt(value), np.sqrt(np.maximum(1 - value, 0)))

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        angle = self.to_extrapolation_space(value)
        return np.sin(np.clip(angle + step, _MIN_SHRINKAGE * angle, np.pi - _MIN_SHRINKAGE * (np.pi - angle)) / 2) ** 2

    def move(self, start: Array, step: Array) -> Array:
        return call_special("expit", call_special("logit", start) + step)

    def compute_step(self, start: Array, value: Array) -> Array:
        return call_special("logit", value) - call_special("logit", start)

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        return gradient * value * (1 - value)

    def compute_log_jacobian(self, step: Array, value: Array) -> LogJacobian:
        return LogJacobian(np.log(value * (1 - value)).sum(), 1 - 2 * value)

    def _find_finite_violation(self, value: Array) -> str | None:
        return "must lie between 0 and 1" if ((value < 0) | (value > 1)).any() else None


class SimplexDomain(ParameterDomain):
    """Probabilities that sum to 1 along the last axis. A step is a change in the log ratios to the largest entry."""

    event_rank = 1
    boundary = (0,)
    is_normalized = True

    def make_neutral_value(self, shape: tuple[int, ...]) -> Array:
        return np.full(shape, 1 / shape[-1])

    def normalize_input(self, value: Array) -> Array:
        if not (value >= 0).all():
            return value
        totals = value.sum(-1, keepdims=True)
        can_normalize = (np.isfinite(totals) & (totals > 0)).all()
        return value / totals if can_normalize and np.abs(totals - 1).max() > 1e-12 else value

    def project_update(self, value: Array) -> Array:
        return _normalize_rows(np.maximum(value, 0)) if value.min() < 0 else value

    def move_to_interior(self, value: Array, margin: float) -> Array:
        return _normalize_rows(np.maximum(value, margin / value.shape[-1]))

    def restore_structure(self, value: Array, initial: Array) -> Array:
        return _normalize_rows(np.where(initial > 0, value, 0))

    def count_free_values(self, initial: Array, fitted: Array) -> int:
        """Zeros in `initial` are the model's structure, and a symbol that no state emits is not part of the model."""
        is_used = (fitted > 0).any(0) if fitted.ndim > 1 else True
        return int(np.count_nonzero((initial > 0) & is_used)) - prod(fitted.shape[:-1])

    def to_extrapolation_space(self, value: Array) -> Array:
        return 2 * np.sqrt(value)

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        root = np.sqrt(value)
        return _normalize_rows(np.where(value > 0, np.maximum(root + step / 2, _MIN_SHRINKAGE * root), 0) ** 2)

    def move(self, start: Array, step: Array) -> Array:
        return _normalize_rows(start * np.exp(step - step.max(-1, keepdims=True)))

    def compute_step(self, start: Array, value: Array) -> Array:
        log_ratios = np.log(value / start)
        return log_ratios - np.take_along_axis(log_ratios, start.argmax(-1)[..., None], -1)

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        weighted = np.nan_to_num(gradient * value)
        return weighted - value * weighted.sum(-1, keepdims=True)

    def compute_log_jacobian(self, step: Array, value: Array) -> LogJacobian:
        return LogJacobian(np.log(value).sum(), 1 - value.shape[-1] * value)

    def get_free_mask(self, start: Array) -> NDArray[np.bool_]:
        return (start > 0) & (np.arange(start.shape[-1]) != start.argmax(-1)[..., None])

    def _find_finite_violation(self, value: Array) -> str | None:
        is_valid = not (value < 0).any() and np.allclose(value.sum(-1), 1, atol=1e-4)
        return None if is_valid else "must be probabilities that sum to 1 along the last axis"


class CholeskyDomain(ParameterDomain):
    """Lower triangular matrices with a positive diagonal. A step multiplies by another such matrix."""

    event_rank = 2
    has_constant_entries = True

    def make_neutral_value(self, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(np.eye(shape[-1]), shape).copy()

    def count_free_values(self, initial: Array, fitted: Array) -> int:
        return prod(fitted.shape[:-1]) * (fitted.shape[-1] + 1) // 2

    def to_extrapolation_space(self, value: Array) -> Array:
        """The diagonal holds its logarithms, and below it each row is divided by its diagonal entry."""
        scale = _get_diagonal_column(value)
        return value / scale + np.eye(value.shape[-1]) * (np.log(scale) - 1)

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        scale = _get_diagonal_column(value)
        return (value / scale + np.tril(step, -1)) * scale * np.exp(_get_diagonal_column(step))

    def move(self, start: Array, step: Array) -> Array:
        return start @ _to_triangular(step)

    def compute_step(self, start: Array, value: Array) -> Array:
        ratio: Array = np.linalg.solve(start, value)
        return np.log(ratio, out=ratio, where=np.eye(value.shape[-1], dtype=bool))

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        return np.tril(start.mT @ gradient) * np.exp(np.eye(step.shape[-1]) * step)

    def compute_log_jacobian(self, step: Array, value: Array) -> LogJacobian:
        D = value.shape[-1]  # L Lᵀ scales volume by Π L_ii^(D − i), from i = 0, and exp by one more power
        powers = np.broadcast_to(np.diag(1.0 + self.is_symmetric * (D - np.arange(D))), value.shape)
        mask = self.get_free_mask(value)
        return LogJacobian(powers[mask] @ step[mask], powers)

    def get_free_mask(self, start: Array) -> NDArray[np.bool_]:
        return np.tril(np.ones(start.shape, bool))

    def _find_finite_violation(self, value: Array) -> str | None:
        is_invalid = np.triu(value, 1).any() or (_get_diagonal_column(value) <= 0).any()
        return "must be lower triangular with a positive diagonal" if is_invalid else None


class DefiniteDomain(CholeskyDomain):
    """Positive definite matrices, which move by their Cholesky factors. torch has no such bijector for a Wishart."""

    is_symmetric = True
    has_constant_entries = False

    def project_update(self, value: Array) -> Array:
        return (value + value.mT) / 2

    def to_extrapolation_space(self, value: Array) -> Array:
        return super().to_extrapolation_space(np.linalg.cholesky(value))

    def extrapolate_value(self, value: Array, step: Array) -> Array:
        factor = super().extrapolate_value(np.linalg.cholesky(value), step)
        return factor @ factor.mT

    def move(self, start: Array, step: Array) -> Array:
        factor = super().move(np.linalg.cholesky(start), step)
        return factor @ factor.mT

    def compute_step(self, start: Array, value: Array) -> Array:
        return super().compute_step(np.linalg.cholesky(start), np.linalg.cholesky(value))

    def compute_vjp(self, start: Array, step: Array, value: Array, gradient: Array) -> Array:
        factor = compute_cholesky(start)
        return super().compute_vjp(factor, step, value, (gradient + gradient.mT) @ factor @ _to_triangular(step))

    def _find_finite_violation(self, value: Array) -> str | None:
        scale = np.sqrt(np.abs(_get_diagonal_column(value))) + 1e-150
        correlation = value / scale / scale.mT
        is_invalid = (
            not np.allclose(correlation, correlation.mT, atol=1e-6) or np.linalg.eigvalsh(correlation).min() <= 0
        )
        return "must be symmetric and positive definite" if is_invalid else None


DOMAINS: dict[str, ParameterDomain] = {
    "real": ParameterDomain(),
    "positive": PositiveDomain(),
    "unit": UnitDomain(),
    "simplex": SimplexDomain(),
    "cholesky": CholeskyDomain(),
    "definite": DefiniteDomain(),
    "other": UnknownDomain(),
}


def _replace_zeros(value: Array, margin: float) -> Array:
    return np.where(value > 0, value, min(margin, value.min(where=value > 0, initial=np.inf) / 2))


def _normalize_rows(mass: Array) -> Array:
    return mass / mass.sum(-1, keepdims=True)


def _get_diagonal_column(matrices: Array) -> Array:
    """Return the diagonals of ... × D × D `matrices`, as ... × D × 1."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)[..., None]


def _to_triangular(step: Array) -> Array:
    """Return the lower triangle of `step`, with its diagonal exponentiated."""
    identity = np.eye(step.shape[-1])
    return np.tril(step, -1) + identity * np.exp(identity * step)
