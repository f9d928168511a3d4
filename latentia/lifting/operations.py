"""The symbolic semantics of torch operations. To support another, add it to `ELEMENTWISE` or `STRUCTURAL`."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

from sympy import Add, Function, Integer, S, exp, log, sqrt

from latentia.algebra.terms import AtMost, Delta, Term
from latentia.derivations.program import UnliftableError
from latentia.lifting.matrices import Cholesky, MatrixElement, to_matrix_term
from latentia.lifting.tensors import (
    DataArray,
    LastPositions,
    SymbolicTensor,
    TensorAxis,
    broadcast_tensors,
    expand_tensor,
    index_tensor,
    make_constant,
    map_elementwise,
    permute_axes,
    reshape_tensor,
    sum_axis,
)

Shape = Sequence[int]
MAX_CONCATENATED_COUNT = 8  # the longest sum that the algebra expands term by term
Sigmoid, Softplus, Absolute = Function("Sigmoid"), Function("Softplus"), Function("Absolute")

ELEMENTWISE: dict[str, Callable[..., Term]] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda a, b: b - a,
    "mul": operator.mul,
    "and": operator.mul,
    "logical_and": operator.mul,
    "neg": operator.neg,
    "invert": lambda a: 1 - a,
    "logical_not": lambda a: 1 - a,
    "square": lambda a: a**2,
    "abs": Absolute,
    "where": lambda c, a, b: c * a + (1 - c) * b,
    "div": operator.truediv,
    "truediv": operator.truediv,
    "true_divide": operator.truediv,
    "rdiv": lambda a, b: b / a,
    "rtruediv": lambda a, b: b / a,
    "reciprocal": lambda a: 1 / a,
    "pow": operator.pow,
    "rpow": lambda a, b: b**a,
    "sqrt": sqrt,
    "rsqrt": lambda a: 1 / sqrt(a),
    "exp": exp,
    "log": log,
    "log1p": lambda a: log(1 + a),
    "sigmoid": Sigmoid,
    "softplus": Softplus,
}
INTEGER_PRESERVING = {
    "add",
    "sub",
    "rsub",
    "mul",
    "and",
    "logical_and",
    "neg",
    "invert",
    "logical_not",
    "square",
    "abs",
    "where",
}
COPIES = {"clone", "contiguous", "detach", "double", "float", "as_tensor", "tensor", "data"}
CASTS = {"long", "int", "bool", "to", "type", "type_as"}
RESHAPES = {"reshape", "view", "view_as", "reshape_as", "flatten", "squeeze"}
CONSTANTS = {"ones", "zeros", "ones_like", "zeros_like", "new_ones", "new_zeros", "full"}
EXPANSIONS = {"expand", "expand_as", "broadcast_to"}
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}


def resolve_operation_name(op: str) -> str:
    """Return the key of the torch operation `op` in this module's tables, or raise `UnliftableError`."""
    name = op.strip("_").removeprefix("linalg_")
    name = name[1:] if name in ("radd", "rmul", "rand", "iadd", "isub", "imul", "idiv") and "__" in op else name
    if not any(
        name in table
        for table in (ELEMENTWISE, COPIES, CASTS, RESHAPES, CONSTANTS, EXPANSIONS, COMPARISONS, STRUCTURAL)
    ):
        raise UnliftableError(f"there is no formula for torch's {name}")
    return name


def apply_operation(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], shape: Shape, is_floating_point: bool
) -> SymbolicTensor:
    """Apply the operation `name` symbolically. `shape` and `is_floating_point` describe its recorded result."""
    kwargs = {key: value for key, value in kwargs.items() if key not in ("dtype", "device", "_stacklevel")}
    if name in ELEMENTWISE and not kwargs:
        tensors = [to_symbolic(arg) for arg in args]
        result = map_elementwise(
            ELEMENTWISE[name],
            *tensors,
            is_integer=name in INTEGER_PRESERVING and all(operand.is_integer for operand in tensors),
        )
        if name == "sub" and isinstance(source := tensors[0].origin, DataArray) and tensors[1].literal == 1:
            return replace(result, origin=LastPositions(source))
        return result
    if name in COPIES or (name in CASTS and (is_floating_point or to_symbolic(args[0]).is_integer)):
        return to_symbolic(args[0])
    if name in RESHAPES:
        return reshape_tensor(args[0], shape)
    if name in EXPANSIONS:
        return expand_tensor(args[0], shape)
    if name in CONSTANTS:
        return expand_tensor(to_symbolic(args[1]) if name == "full" else make_constant(Integer("ones" in name)), shape)
    if name in COMPARISONS:
        return compare_tensors(name, *map(to_symbolic, args))
    try:
        return STRUCTURAL[name](*args, **kwargs)
    except KeyError, TypeError:
        raise UnliftableError(f"there is no formula for this use of torch's {name}") from None


def to_symbolic(value: Any) -> SymbolicTensor:
    if isinstance(value, SymbolicTensor):
        return value
    if isinstance(value, bool | int):
        return make_constant(Integer(int(value)))
    if isinstance(value, float) and abs(value) < float("inf"):
        fraction = Fraction(value).limit_denominator(1000)  # recovers 1/3 from 0.333...
        return make_constant(S(fraction if float(fraction) == value else Fraction(repr(value))))
    raise UnliftableError(f"expected a finite number or a tensor as an operand, got {value!r}")


def compare_tensors(name: str, a: SymbolicTensor, b: SymbolicTensor) -> SymbolicTensor:
    if not (a.is_integer and b.is_integer):
        raise UnliftableError(f"the comparison {name} has a non-integer operand")
    if name in ("eq", "ne"):
        equal = map_elementwise(lambda x, y: Delta(*_cancel_offsets(x, y)), a, b, is_integer=True)
        return equal if name == "eq" else map_elementwise(lambda x: 1 - x, equal, is_integer=True)
    low, high = (a, b) if name in ("lt", "le") else (b, a)
    is_strict = name in ("lt", "gt")
    axis, source = low.origin, high.origin
    if is_strict and isinstance(axis, TensorAxis) and isinstance(source, DataArray):
        source.bind_as_lengths(axis)
    return map_elementwise(lambda x, y: AtMost(*_cancel_offsets(x + int(is_strict), y)), low, high, is_integer=True)


def _cancel_offsets(x: Term, y: Term) -> tuple[Term, Term]:
    """Subtract a common constant from both sides of a comparison, so that i − 1 = 0 becomes i = 1."""
    a, b = x.as_coeff_Add()[0], y.as_coeff_Add()[0]
    offset = b if x.is_Integer else a if y.is_Integer or a == b else 0
    return x - offset, y - offset


def interpret_getitem(operand: SymbolicTensor, key: Any) -> SymbolicTensor:
    items = key if isinstance(key, tuple) else (key,)
    return index_tensor(operand, [to_symbolic(item) if isinstance(item, int | tuple) else item for item in items])


def interpret_arange(end: int) -> SymbolicTensor:
    if not isinstance(end, int):
        raise UnliftableError("the argument of arange is not a constant integer")
    axis = TensorAxis(end)
    return SymbolicTensor((axis,), lambda i: i, axis, is_integer=True)


def interpret_eye(n: int) -> SymbolicTensor:
    return SymbolicTensor((TensorAxis(n),) * 2, lambda i, j: Delta(*_cancel_offsets(i, j)), is_integer=True)


def interpret_sum(operand: SymbolicTensor, dim: int | Shape | None = None, keepdim: bool = False) -> SymbolicTensor:
    dims = range(len(operand.axes)) if dim is None else [dim] if isinstance(dim, int) else dim
    return reduce(
        lambda inner, d: sum_axis(inner, d, keepdim),
        sorted((d % len(operand.axes) for d in dims), reverse=True),
        operand,
    )


def interpret_mean(operand: SymbolicTensor, dim: int | Shape | None = None, keepdim: bool = False) -> SymbolicTensor:
    return map_elementwise(
        operator.truediv,
        interpret_sum(operand, dim, keepdim),
        interpret_sum(map_elementwise(lambda _: S.One, operand), dim, keepdim),
    )


def interpret_logsumexp(operand: SymbolicTensor, dim: int, keepdim: bool = False) -> SymbolicTensor:
    return map_elementwise(log, interpret_sum(map_elementwise(exp, operand), dim, keepdim))


def interpret_softmax(operand: SymbolicTensor, dim: int) -> SymbolicTensor:
    return map_elementwise(
        lambda a, normaliser: exp(a) / normaliser, operand, interpret_sum(map_elementwise(exp, operand), dim, True)
    )


def interpret_unsqueeze(operand: SymbolicTensor, dim: int) -> SymbolicTensor:
    order: list[int | None] = list(range(len(operand.axes)))
    order.insert(dim % (len(order) + 1), None)
    return permute_axes(operand, order)


def interpret_transpose(operand: SymbolicTensor, dim0: int = -2, dim1: int = -1) -> SymbolicTensor:
    order = list(range(len(operand.axes)))
    if len(order) > 1:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute_axes(operand, order)


def interpret_permute(operand: SymbolicTensor, *dims: Any) -> SymbolicTensor:
    return permute_axes(operand, [d % len(operand.axes) for d in (dims[0] if isinstance(dims[0], tuple) else dims)])


def interpret_matmul(a: SymbolicTensor, b: SymbolicTensor) -> SymbolicTensor:
    if len(b.axes) == 1:
        return sum_axis(map_elementwise(operator.mul, a, b), -1)
    return sum_axis(
        map_elementwise(
            operator.mul, interpret_unsqueeze(a, -1), b if len(a.axes) == 1 else interpret_unsqueeze(b, -3)
        ),
        -2,
    )


def interpret_einsum(equation: str, *operands: Any) -> SymbolicTensor:
    inputs, _, output = equation.replace(" ", "").partition("->")
    tensors = operands[0] if isinstance(operands[0], tuple) else operands
    batch_letters = "ABCDEFGH"
    subscripts = [
        n.replace("...", batch_letters[len(batch_letters) - len(operand.axes) + len(n) - 3 :])
        for n, operand in zip(inputs.split(","), tensors, strict=True)
    ]
    letters = sorted(set("".join(subscripts)))
    output = output.replace("...", "".join(c for c in letters if c in batch_letters))
    if "->" not in equation or any(len(set(n)) < len(n) for n in subscripts) or set(equation) & set(batch_letters):
        raise UnliftableError(f"there is no formula for einsum {equation!r}")
    order = [*output, *(c for c in letters if c not in output)]
    aligned = [
        permute_axes(operand, [n.index(c) if c in n else None for c in order])
        for n, operand in zip(subscripts, tensors, strict=True)
    ]
    return interpret_sum(
        reduce(lambda a, b: map_elementwise(operator.mul, a, b), aligned), range(len(output), len(order))
    )


def interpret_cat(tensors: Sequence[Any], dim: int = 0) -> SymbolicTensor:
    """Concatenate `tensors` as a stack of their slices along `dim`, whose lengths become fixed."""
    slices = [
        interpret_select(operand, dim, n)
        for operand in tensors
        for n in range(operand.axes[dim].length if operand.axes[dim] else 1)
    ]
    if len(slices) > MAX_CONCATENATED_COUNT:
        raise UnliftableError(f"cat joins {len(slices)} slices; expected at most {MAX_CONCATENATED_COUNT}")
    for axis in filter(None, (operand.axes[dim] for operand in tensors)):
        axis.require_fixed_length()
    return interpret_stack(slices, dim)


def interpret_stack(tensors: Sequence[Any], dim: int = 0) -> SymbolicTensor:
    parts = broadcast_tensors(*map(to_symbolic, tensors))

    def get_entry(part_index: Term, *rest: Term) -> Term:
        return Add(*(Delta(*_cancel_offsets(part_index, S(n))) * part.get_entry(*rest) for n, part in enumerate(parts)))

    order = list(range(1, len(parts[0].axes) + 1))
    order.insert(dim % (len(order) + 1), 0)
    return permute_axes(SymbolicTensor((TensorAxis(len(parts), is_fixed=True), *parts[0].axes), get_entry), order)


def interpret_one_hot(operand: SymbolicTensor, num_classes: int = -1) -> SymbolicTensor:
    if num_classes < 1:
        raise UnliftableError("one_hot is called without num_classes")
    return interpret_getitem(interpret_eye(num_classes), operand)


def interpret_linear(x: SymbolicTensor, weight: SymbolicTensor, bias: SymbolicTensor | None = None) -> SymbolicTensor:
    return map_elementwise(operator.add, interpret_matmul(x, interpret_transpose(weight)), to_symbolic(bias or 0))


def interpret_select(operand: SymbolicTensor, dim: int, index: Any) -> SymbolicTensor:
    return interpret_getitem(operand, (*(slice(None),) * (dim % len(operand.axes)), index))


def interpret_gather(operand: SymbolicTensor, dim: int, index: SymbolicTensor) -> SymbolicTensor:
    dim %= len(operand.axes)
    identity_indices = [
        permute_axes(
            SymbolicTensor((axis,), lambda i: i, axis, True), [0 if e == d else None for e in range(len(operand.axes))]
        )
        for d, axis in enumerate(operand.axes)
    ]
    return index_tensor(operand, [*identity_indices[:dim], index, *identity_indices[dim + 1 :]])


def interpret_diag_embed(operand: SymbolicTensor) -> SymbolicTensor:
    return SymbolicTensor(
        (*operand.axes, operand.axes[-1]), lambda *p: Delta(p[-2], p[-1]) * operand.get_entry(*p[:-1])
    )


def interpret_diag(operand: SymbolicTensor) -> SymbolicTensor:
    if len(operand.axes) != 1:
        raise UnliftableError(f"diag is applied to a tensor of {len(operand.axes)} dimensions; expected 1")
    return interpret_diag_embed(operand)


def make_matrix_operation(function: Callable[[Term], Term]) -> Callable[[SymbolicTensor], SymbolicTensor]:
    """Return an operation that applies `function` to the matrix in its operand's last two axes."""

    def interpret_operation(operand: SymbolicTensor) -> SymbolicTensor:
        rows, columns = operand.axes[-2:]
        if rows is None or columns is None:
            raise UnliftableError("a matrix operand is 1 × 1; expected at least 2 × 2")
        rows.unify_with(columns)
        return SymbolicTensor(
            operand.axes, lambda *p: MatrixElement(function(to_matrix_term(operand, p[:-2])), p[-2] + 1, p[-1] + 1)
        )

    return interpret_operation


STRUCTURAL: dict[str, Callable[..., SymbolicTensor]] = {
    "getitem": interpret_getitem,
    "arange": interpret_arange,
    "eye": interpret_eye,
    "sum": interpret_sum,
    "mean": interpret_mean,
    "logsumexp": interpret_logsumexp,
    "softmax": interpret_softmax,
    "log_softmax": lambda t, dim: map_elementwise(log, interpret_softmax(t, dim)),
    "unsqueeze": interpret_unsqueeze,
    "permute": interpret_permute,
    "einsum": interpret_einsum,
    "stack": interpret_stack,
    "one_hot": interpret_one_hot,
    "linear": interpret_linear,
    **dict.fromkeys(("cat", "concat", "concatenate"), interpret_cat),
    "gather": interpret_gather,
    "diag_embed": interpret_diag_embed,
    "diag": interpret_diag,
    "broadcast_tensors": lambda *tensors, output: broadcast_tensors(*tensors)[output],
    "unbind": lambda t, dim=0, *, output: interpret_select(t, dim, output),
    "cholesky": make_matrix_operation(Cholesky),
    **dict.fromkeys(("select", "index_select"), interpret_select),
    **dict.fromkeys(("transpose", "mT", "T", "t"), interpret_transpose),
    **dict.fromkeys(("matmul", "mv", "mm", "bmm", "dot"), interpret_matmul),
    **dict.fromkeys(("inv", "inverse"), make_matrix_operation(lambda matrix: matrix**-1)),
}
