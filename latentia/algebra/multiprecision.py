"""High-precision numbers and small matrices of them. A value is an int, an MPFR number or an array of those."""

from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

Value = Any
PRECISION_BITS = 320  # 96 digits: three nested difference quotients still leave 30
TOLERANCE = 1e-22


class UndefinedValueError(ArithmeticError):
    """A term has no value on this instance, as when a divisor is zero."""


class DomainError(UndefinedValueError):
    """A function is applied outside its domain: for example a zero divisor or a singular matrix."""


class NonRealError(DomainError):
    """A value is NaN, as is the logarithm or the square root of a negative number."""


class NumericalMethodError(UndefinedValueError):
    """An integral, a series or an expectation may have a value, but no available method computes it."""


class IndexOutOfRangeError(UndefinedValueError):
    """A variable is read at an index outside its declared range."""


class ShapeMismatchError(UndefinedValueError):
    """The operands of a sum or a product have incompatible shapes."""


def use_high_precision() -> Any:
    """Return the gmpy2 context in which all evaluation runs."""
    return gmpy2.context(precision=PRECISION_BITS)


def is_matrix(value: Value) -> bool:
    return type(value) is np.ndarray


def to_multiprecision(value: Any) -> Value:
    """Convert a Python or NumPy number or array. A one-dimensional array becomes a column."""
    array = np.asarray(value)
    if array.ndim:
        return np.array([to_multiprecision(x) for x in array.flat], dtype=object).reshape(len(array), -1)
    number = array.item()
    return int(number) if isinstance(number, int) else mpfr(number)


def to_float(value: Value) -> Any:
    return value.astype(float) if is_matrix(value) else float(value)


def list_entries(value: Value) -> list[Value]:
    return list(value.flat) if is_matrix(value) else [value]


def to_scalar(value: Value) -> Value:
    if type(value) is not np.ndarray:
        return value
    if value.size != 1:
        raise UndefinedValueError("expected a scalar, got a matrix")
    return value.item()


def is_close(a: Value, b: Value) -> bool:
    """Whether `a` and `b` agree up to the error of finite differences and root finding."""
    return a == b or abs(a - b) <= TOLERANCE * min(abs(a), abs(b)) + TOLERANCE**1.5


def make_identity(n: int) -> Value:
    return np.identity(n, dtype=int).astype(object)


def broadcast_values(a: Value, b: Value) -> tuple[Value, Value]:
    """Return `a` and `b` in one shape. Beside a square matrix a scalar c stands for cI, and zero has every shape."""
    if not is_matrix(a):
        return broadcast_values(b, a)[::-1] if is_matrix(b) else (a, b)
    if not is_matrix(b) and (b == 0 or a.shape == a.T.shape):
        return a, b * np.eye(len(a), a.shape[1], dtype=np.int64).astype(object)
    if np.shape(b) != a.shape:
        raise ShapeMismatchError("the shapes of two terms differ")
    return a, b


def add_values(a: Value, b: Value) -> Value:
    if type(a) is np.ndarray or type(b) is np.ndarray:
        a, b = broadcast_values(a, b)
    return a + b


def multiply_values(a: Value, b: Value) -> Value:
    if is_matrix(a) and is_matrix(b):
        if a.shape[1] == b.shape[0]:
            return a.dot(b)
        if a.size != 1 and b.size != 1:
            raise ShapeMismatchError("the factors of a product have incompatible shapes")
    return a * b


def compute_determinant_and_inverse(matrix: Value) -> tuple[Value, Value | None]:
    """Return the determinant and the inverse (None if singular), by Gauss-Jordan elimination."""
    n = len(matrix)
    if matrix.shape != (n, n):
        raise UndefinedValueError("a matrix is not square")
    rows = [[*map(mpfr, row), *(int(i == j) for j in range(n))] for i, row in enumerate(matrix.tolist())]
    pivot_threshold = max(abs(x) for x in matrix.flat) * TOLERANCE**2.5
    determinant = mpfr(1)
    for j in range(n):
        pivot_row = max(range(j, n), key=lambda i: abs(rows[i][j]))
        pivot = rows[pivot_row][j]
        if not abs(pivot) > pivot_threshold:
            return mpfr(0), None
        determinant *= pivot if pivot_row == j else -pivot
        rows[pivot_row], rows[j] = rows[j], [x / pivot for x in rows[pivot_row]]
        for i, row in enumerate(rows):
            if i != j:
                rows[i] = [x - row[j] * y for x, y in zip(row, rows[j], strict=True)]
    return determinant, np.array([row[n:] for row in rows], dtype=object)


def compute_cholesky(matrix: Value) -> Value:
    factor = np.zeros(matrix.shape, dtype=object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = matrix[i, j] - factor[i, :j].dot(factor[j, :j])
        if i == j and not rest > 0:
            raise UndefinedValueError("a covariance is not positive definite")
        factor[i, j] = gmpy2.sqrt(rest) if i == j else rest / factor[j, j]
    return factor


def has_positive_eigenvalues(matrix: Value) -> bool:
    return bool(np.linalg.eigvalsh(to_float(matrix)).min() > 0)


def raise_to_power(base: Value, exponent: Value) -> Value:
    """Return `base ** exponent` for scalars, with 0⁰ = 1."""
    if type(base) is int and type(exponent) is int and 0 <= exponent < 32 and abs(base) < 2**32:
        return base**exponent
    if base == 0 and exponent < 0:
        raise DomainError("a division by zero")
    return 1 / mpfr(base) if exponent == -1 else mpfr(base) ** exponent
