"""Kernel dispatch for one factor (one site of the model): its log-density and its statistics on a block of rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from latentia.inference.engines.fast import densities, missing, moment_kernels, reference_points, sparse_moments
from latentia.inference.problem import Factor, Params
from latentia.inference.statistics import Moments
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import make_readonly
from latentia.runtime.threads import Scratch, serial_blas

FINITE_LOG_ZERO = -1e300  # replaces −∞ in products, where 0 · −∞ must be 0


class FactorCoefficients(NamedTuple):
    """A factor's Taylor expansion about `centre`. Arrays that its degree does not need are empty."""

    value: Array  # (K, C, V)
    centre: Array  # (K, C, V, F)
    gradient: Array  # (K, C, V, F)
    hessian: Array  # (K, C, V, F, F)
    root: Array  # (K, C, V, F, F): upper triangular U with UᵀU = −½ hessian
    reference: Array  # (K, C, V, F): the point about which the statistics are accumulated
    power_coefficients: Array  # (K, 2C): the coefficients of `FactorBlock.powers`, if the states share a centre
    is_tied: bool  # whether all states share `centre` and `hessian`, so that only their linear terms differ


class FactorBlock(NamedTuple):
    """A factor's data on a block of rows. If `codes` and `present` are both None, every entry is observed."""

    rows: slice
    x: Array  # (C, F, B): the features
    codes: Integers | None  # (C, B), if V > 1
    present: Array | None  # (C, B), if V = 1: 1 for an observed entry, else 0
    missing_count: int  # the number of NaN in `x`
    powers: Array  # (2C, B): d and d² with d = x − origin, if `FactorEvaluator.can_share_powers`


def pad_row_count(row_count: int) -> int:
    """Round `row_count` up to a multiple of 32, the widest vector."""
    return -(-row_count // 32) * 32


def build_code_block(codes: Integers) -> Integers:
    """Transpose `codes` (rows, C) to (C, B), padding with −1."""
    block = np.full((codes.shape[1], pad_row_count(len(codes))), -1)
    block[:, : len(codes)] = codes.T
    return block


def check_codes(name: str, codes: Integers, code_count: int) -> None:
    """Require −1 ≤ `codes` < `code_count`, since the kernels index by them without bounds checks."""
    if codes.size and not -1 <= codes.min() <= codes.max() < code_count:
        raise ValueError(f"{name} must be in [-1, {code_count - 1}], not [{codes.min()}, {codes.max()}]")


def _broadcast_copy(array: Array, shape: tuple[int, ...]) -> Array:
    out = np.empty(shape)
    out[...] = array
    return out


class FactorEvaluator:
    """Selects and calls the kernels that suit one factor's degree, shape and missing data."""

    def __init__(self, factor: Factor, scratch: Scratch) -> None:
        self.factor, self.scratch = factor, scratch
        self.F = F = 0 if factor.features is None or factor.degree == 0 else factor.features.shape[2]
        self.is_quadratic = factor.degree == 2
        self.is_coded = factor.cells[2] > 1
        self.shapes = factor.cells, (*factor.cells, F), (*factor.cells, F, F if self.is_quadratic else 0)
        self.origin = np.zeros(self.shapes[1])
        self.empty: Array = np.empty((factor.cells[0], 0))
        # With many states and F = 1, it is faster to compute d and d² once, about a shared centre.
        self.can_share_powers = self.is_quadratic and F == 1 and not self.is_coded and factor.cells[0] >= 12
        self.can_tie = self.is_quadratic and F > 4 and not self.is_coded and factor.cells[0] > 2
        self.has_nan = False
        if factor.features is not None and factor.features.size:
            self.has_nan = bool(np.isnan(factor.features.min()))
            if self.is_quadratic:
                self.origin[...] = reference_points.estimate_median(factor.features)
        if factor.codes is not None:
            check_codes(f"the codes of {factor.name}", factor.codes, factor.cells[2])
        # In a uniform factor every row adds the same `value`, and all cells of a state have the same weight.
        self.is_uniform = factor.codes is None and not self.has_nan and not self.is_coded
        # Selecting the rows with non-negligible weight is faster only if there are many rows and they are wide.
        is_wide = self.is_quadratic and factor.cells[1] * F >= 8 and factor.cells[0] > 3
        has_many_rows = factor.features is not None and len(factor.features) > sparse_moments.MIN_ROW_COUNT
        self.can_skip_rows = is_wide and has_many_rows and self.is_uniform

    def compute_coefficients(self, params: Params) -> FactorCoefficients:
        """Return the expansion about the data's median or, if that cancels too much, about each component's mode."""
        cells, vector_shape, matrix_shape = self.shapes
        centre: Array = self.origin
        hessian = root = mode = self.empty
        for can_retry in (True, True, True, False):
            with serial_blas if self.F > 16 else nullcontext():
                expansion = self.factor.expand(params, centre)
            gradient = _broadcast_copy(expansion.gradient, vector_shape) if self.F else self.empty
            if expansion.hessian is None or not self.is_quadratic:
                break
            hessian = _broadcast_copy(expansion.hessian, matrix_shape)
            root, mode = np.empty(matrix_shape), np.empty(vector_shape)
            cancellation = reference_points.find_modes(mode, root, centre, gradient, hessian)
            if cancellation <= reference_points.MAX_CANCELLATION or not can_retry:
                break
            centre = mode
        power_coefficients = self.empty
        if self.can_share_powers and centre is self.origin:
            mode = centre
            power_coefficients = np.concatenate([gradient[:, :, 0, 0], hessian[:, :, 0, 0, 0] / 2], axis=1)
        is_tied = self.can_tie and centre is self.origin and bool((hessian[1:] == hessian[0]).all())
        value = _broadcast_copy(expansion.value, cells)
        return FactorCoefficients(value, centre, gradient, hessian, root, mode, power_coefficients, is_tied)

    def clip_infinities(self, coefficients: FactorCoefficients) -> bool:
        """Replace each −∞ that a kernel would multiply with `FINITE_LOG_ZERO`, and return whether there was one."""
        is_clipped = False
        for array in coefficients.gradient, self.empty if self.is_uniform or self.is_coded else coefficients.value:
            if array.size and array.min() < FINITE_LOG_ZERO:
                np.maximum(array, FINITE_LOG_ZERO, out=array)
                is_clipped = True
        return is_clipped

    def load_block(self, rows: slice) -> FactorBlock:
        """Return the data of `rows`, valid until this thread loads another block."""
        x, codes, present, missing_count, powers = self._load_features(rows), None, None, 0, self.empty
        if not self.is_uniform:
            shape = self.factor.cells[1], pad_row_count(rows.stop - rows.start)
            codes = np.zeros(shape, int) if self.factor.codes is None else build_code_block(self.factor.codes[rows])
            if self.factor.features is not None:
                present = self.scratch((self.factor.name, "present"), *shape)
                missing_count = missing.mask_missing(x, codes, present)
            elif not self.is_coded:
                present = (codes >= 0).astype(float)
            if missing_count and not self.is_quadratic:
                raise ValueError(f"site {self.factor.name!r} has a partly NaN entry, which only a normal supports")
        if self.can_share_powers:
            powers = self.scratch((self.factor.name, "powers"), 2 * len(x), x.shape[2])
            densities.compute_powers(powers, x, present, self.origin)
        return FactorBlock(
            rows, x, codes if self.is_coded else None, None if self.is_coded else present, missing_count, powers
        )

    def add_log_density(self, log_p: Array, block: FactorBlock, coefficients: FactorCoefficients) -> None:
        """Add the log-density of `block` to `log_p` (K, B). The caller adds a uniform factor's constant `value`."""
        if block.codes is not None:
            densities.add_lookup(log_p, coefficients.value, block.codes)
        elif block.present is not None:
            densities.add_linear(log_p, coefficients.value.reshape(len(log_p), -1), block.present)
        if block.missing_count:
            for state, filled, state_coefficients in self._iter_imputed(block, coefficients, log_p, None):
                self._add_features(log_p[state], filled, state_coefficients)
        elif self.F:
            self._add_features(log_p, block, coefficients)

    def add_sums(self, out: list[Array], r: Array, block: FactorBlock, coefficients: FactorCoefficients) -> None:
        """Add `block`, weighted by `r` (K, B), to `out` = [Σ r, Σ r d, Σ r d dᵀ]. A uniform factor omits Σ r."""
        weight, first, second = out
        if block.codes is not None:
            moment_kernels.sum_lookup(weight, r, block.codes)
        elif block.present is not None:
            moment_kernels.sum_linear(weight.reshape(len(r), -1), r, block.present)
        if block.missing_count:
            for state, filled, state_coefficients in self._iter_imputed(block, coefficients, r, second):
                self._sum_features(first[state], second[state], r[state], filled, state_coefficients)
        elif self.F and not (self.can_skip_rows and self._sum_sparse(first, second, r, block.rows, coefficients)):
            self._sum_features(first, second, r, block, coefficients)

    def finalize_moments(
        self, out: list[Array], state_weight: Array, coefficients: FactorCoefficients
    ) -> tuple[Moments, bool]:
        """Convert the sums `out` to moments in place, and return them with whether the scatter is accurate.

        `state_weight` (K,) is the Σ r of a uniform factor.
        """
        weight, first, second = out
        if self.is_uniform:
            weight[...] = state_weight[:, None, None]
        if self.is_quadratic:
            is_accurate = reference_points.convert_to_central_moments(
                weight, first, second, coefficients.reference, coefficients.hessian
            )
            return Moments(weight, first, second), is_accurate
        if self.F:
            np.divide(first, weight[..., None], out=first, where=weight[..., None] > 0)
        return Moments(weight, first), True

    def _load_features(self, rows: slice) -> Array:
        """Return the features of `rows` as (C, F, B), in scratch memory, padded with 0."""
        if self.factor.features is None:
            return self.empty
        features = self.factor.features[rows]
        row_count, C, F = features.shape
        x = self.scratch((self.factor.name, "x"), C, F, pad_row_count(row_count))
        if features.size > 4096 and features.flags.c_contiguous:
            if features.dtype not in (np.float32, float):
                np.copyto(converted := self.scratch("widened", row_count, C, F), features)
                features = converted
            densities.transpose_block(
                x.reshape(C * F, -1), make_readonly(features.reshape(row_count, -1)), row_count, C * F, 0.0
            )
        else:
            x[:, :, :row_count], x[:, :, row_count:] = features.transpose(1, 2, 0), 0
        return x

    def _add_features(self, log_p: Array, block: FactorBlock, coefficients: FactorCoefficients) -> None:
        _, x, codes, present, _, powers = block
        _, centre, gradient, _, root, _, power_coefficients, is_tied = coefficients
        if codes is not None:
            densities.add_coded(log_p, x, codes, centre, gradient, root if self.is_quadratic else None)
        elif not self.is_quadratic:
            densities.add_linear(log_p, gradient.reshape(len(log_p), -1), x.reshape(-1, x.shape[2]))
        elif power_coefficients.size:
            densities.add_linear(log_p, power_coefficients, powers)
        elif self.F == 1:
            densities.add_diagonal(log_p, x, present, centre, gradient, root)
        elif is_tied:
            d, quadratic_term = np.subtract(x, centre[0].mT, out=self.scratch("d", *x.shape)), np.zeros((1, x.shape[2]))
            if present is not None:
                d *= present[:, None]
            densities.add_full(
                quadratic_term, x, present, centre, 0 * gradient[:1], root, self.scratch("offsets", self.F, 16)
            )
            densities.add_linear(log_p, gradient.reshape(len(log_p), -1), d.reshape(-1, x.shape[2]))
            log_p += quadratic_term
        else:
            densities.add_full(log_p, x, present, centre, gradient, root, self.scratch("offsets", self.F, 16))

    def _sum_features(
        self, first: Array, second: Array, r: Array, block: FactorBlock, coefficients: FactorCoefficients
    ) -> None:
        _, x, codes, present, _, powers = block
        if codes is not None and self.is_quadratic:
            moment_kernels.sum_coded(first, second, r, x, codes, coefficients.reference)
        elif codes is not None:
            moment_kernels.sum_coded(first, None, r, x, codes, coefficients.centre)
        elif not self.is_quadratic:
            moment_kernels.sum_linear(first.reshape(len(r), -1), r, x.reshape(-1, x.shape[2]))
        elif coefficients.reference is self.origin:
            power_sums = np.zeros(coefficients.power_coefficients.shape)
            moment_kernels.sum_linear(power_sums, r, powers)
            first[:, :, 0, 0] += power_sums[:, : len(x)]
            second[:, :, 0, 0, 0] += power_sums[:, len(x) :]
        elif self.F == 1:
            moment_kernels.sum_diagonal(first, second, r, x, present, coefficients.reference)
        else:
            moment_kernels.sum_full(first, second, r, x, present, coefficients.reference, *self._get_tiles())

    def _sum_sparse(self, first: Array, second: Array, r: Array, rows: slice, coefficients: FactorCoefficients) -> bool:
        """Add only the rows with non-negligible weight. If there are too many, add nothing and return False."""
        K, selected = len(r), self.scratch("selected", r.size).view(np.int64)
        ends = np.empty(K + 1, np.int64)
        if self.factor.features is None or not sparse_moments.select_rows(selected, ends, r):
            return False
        features = make_readonly(np.ascontiguousarray(self.factor.features[rows], float))
        if self.F == 1:
            out, centre = (first.reshape(K, -1), second.reshape(K, -1)), coefficients.reference.reshape(K, -1)
            sparse_moments.sum_diagonal(*out, r, features.reshape(len(features), -1), selected, ends, centre)
        else:
            sparse_moments.sum_full(
                first, second, r, features, selected, ends, coefficients.reference, *self._get_tiles()
            )
        return True

    def _get_tiles(self) -> Array:
        return self.scratch("tiles of d", 2, self.F, moment_kernels.TILE_SIZE + 8)

    def _iter_imputed(
        self, block: FactorBlock, coefficients: FactorCoefficients, by_state: Array, second: Array | None
    ) -> Iterator[tuple[slice, FactorBlock, FactorCoefficients]]:
        """Yield each state's slice, `block` with that state's conditional means imputed, and its coefficients.

        If `second` is None, add ½ log det 2πS (see missing.py) to the log-densities `by_state` (K, B). Otherwise add
        the conditional covariances S, weighted by the posterior `by_state`, to `second`.
        """
        x, F, (K, B) = block.x, self.F, by_state.shape
        expansion = [
            missing.move_states_last(array)
            for array in (coefficients.centre, coefficients.gradient, coefficients.hessian)
        ]
        state_count, indices = expansion[0].shape[-1], np.empty(block.missing_count, int)
        estimates = self.scratch("estimates", block.missing_count, state_count)
        by_row = self.scratch("by row", B, state_count)
        covariance = np.zeros((0,) * 5 if second is None else expansion[2].shape)
        codes = np.zeros((len(x), B), int) if block.codes is None else block.codes
        densities.transpose_block(by_row, make_readonly(by_state), K, B, 0.0)
        scratch = np.empty(F, int), self.scratch("workspace", F + 2, F, 8)
        missing.compute_conditionals(estimates, indices, x, codes, *expansion, by_row, covariance, *scratch)
        if second is None:
            densities.transpose_block(by_state, make_readonly(by_row), B, K, 0.0)
        else:
            second += np.moveaxis(covariance, -1, 0)[:K]
        filled = block._replace(x=self.scratch("filled", *x.shape), missing_count=0)
        filled.x[...] = x
        for k in range(K):
            missing.fill_missing(filled.x.reshape(-1), indices, estimates, k)
            yield slice(k, k + 1), filled, FactorCoefficients._make([*(a[k : k + 1] for a in coefficients[:-1]), False])
