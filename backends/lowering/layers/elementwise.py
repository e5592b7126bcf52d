"""Elementwise layers as formulas."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from armnn_py import (
    ActivationDescriptor,
    ActivationFunction,
    BinaryOperation,
    ComparisonDescriptor,
    ComparisonOperation,
    DataType,
    ElementwiseBinaryDescriptor,
    ElementwiseUnaryDescriptor,
    FusedDescriptor,
    LayerType,
    LogicalBinaryDescriptor,
    LogicalBinaryOperation,
    TensorInfo,
    UnaryOperation,
)
from armnn_py.graph.folding import evaluate
from armnn_py.layers.elementwise import integer_powers_of_e
from armnn_py.layers.quantized import code_range
from armnn_py.layers.type_rules import INTEGER

from .. import expr as ex
from ..encoding import encode, requantize
from ..expr import Expr, apply, maximum, minimum, where
from ..program import Operand, Program, lowers
from ..view import F32, F64, I32, ITEM_SIZE, View
from .ordering import maps

_SERIES_REACH = {F32: 1e-2, F64: 1e-4}  # below this, three terms are closer than a function of 1 + x


def _tabulated(p: Program, layer_type: LayerType, d: Any, out: TensorInfo, *operands: Operand) -> Expr:
    """A quantized function as a table of every input's result, filled in at load time."""
    limits = np.iinfo(operands[0].info.dtype)
    codes = np.arange(limits.min, limits.max + 1).astype(limits.dtype)

    def fill() -> np.ndarray:
        grids = np.meshgrid(*[codes] * len(operands), indexing="ij")
        inputs = [(x.info.with_shape(grid.shape), grid) for x, grid in zip(operands, grids, strict=True)]
        return evaluate(layer_type, d, inputs, [out.with_shape(grids[0].shape)])[0]

    table = p.derived([], (layer_type, d, out.element, *(x.info.element for x in operands)), fill)
    index, *others = (x.stored.cast(I32) - limits.min for x in operands)
    return ex.lookup(table, index * len(codes) + others[0] if others else index)


def sigmoid(x: Expr) -> Expr:
    return apply("sigmoid", x) if x.dtype == F32 else 1 / (1 + apply("exp", -x))


def _gelu(x: Expr) -> Expr:
    return x * (apply("normal_cdf", x) if x.dtype == F32 else 0.5 + 0.5 * apply("erf", x * math.sqrt(0.5)))


def _soft_relu(x: Expr) -> Expr:
    small = apply("exp", -abs(x))
    # log(1 + s) loses s when it is tiny; the series takes over there.
    return maximum(x, 0) + where(
        small < _SERIES_REACH[x.dtype], small * (1 - small * (0.5 - small * (1 / 3))), apply("log", 1 + small)
    )


def _elu(x: Expr, a: Expr) -> Expr:
    below = where(x > -_SERIES_REACH[x.dtype], x * (1 + x * (0.5 + x * (1 / 6))), apply("exp", x) - 1)
    return where(x < 0, a * below, x)


_ACTIVATIONS: dict[ActivationFunction, Callable[[Expr, Expr, Expr], Expr]] = {
    ActivationFunction.Linear: lambda x, a, b: a * x + b,
    ActivationFunction.ReLu: lambda x, a, b: maximum(x, 0),
    ActivationFunction.BoundedReLu: lambda x, a, b: minimum(maximum(x, b), a),
    ActivationFunction.LeakyReLu: lambda x, a, b: where(x < 0, a * x, x),
    ActivationFunction.Abs: lambda x, a, b: abs(x),
    ActivationFunction.Sqrt: lambda x, a, b: apply("sqrt", x),
    ActivationFunction.Square: lambda x, a, b: x * x,
    ActivationFunction.HardSwish: lambda x, a, b: x * minimum(maximum(x + 3, 0), 6) / 6,
    ActivationFunction.HardSigmoid: lambda x, a, b: minimum(maximum(a * x + b, 0), 1),
    ActivationFunction.SoftSign: lambda x, a, b: x / (1 + abs(x)),
    ActivationFunction.ThresholdedReLu: lambda x, a, b: where(x > a, x, 0),
}
_TRANSCENDENTAL_ACTIVATIONS: dict[ActivationFunction, Callable[[Expr, Expr, Expr], Expr]] = {
    ActivationFunction.Sigmoid: lambda x, a, b: sigmoid(x),
    ActivationFunction.TanH: lambda x, a, b: a * apply("tanh", b * x),
    ActivationFunction.SoftReLu: lambda x, a, b: _soft_relu(x),
    ActivationFunction.Elu: lambda x, a, b: _elu(x, a),
    ActivationFunction.Gelu: lambda x, a, b: _gelu(x),
    ActivationFunction.GeluTanh: lambda x, a, b: (
        x * sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
    ),
}


def activate(d: ActivationDescriptor, x: Expr) -> Expr:
    function = _ACTIVATIONS.get(d.function) or _TRANSCENDENTAL_ACTIVATIONS[d.function]
    return function(x, ex.scalar(d.a, x.dtype), ex.scalar(d.b, x.dtype))


def _keeps_every_code(d: ActivationDescriptor, out: TensorInfo, x: TensorInfo) -> bool:
    """A ReLU whose tensors' range lies within its own. Decoding and encoding a byte give it back."""
    relus = {ActivationFunction.ReLu: (0, math.inf), ActivationFunction.BoundedReLu: (d.b, d.a)}
    limits = relus.get(d.function)
    if not (limits and out.data_type.is_quantized and x.element == out.element and out.axis is None):
        return False
    return out.dtype.itemsize == 1 and 1e-30 < out.scale < 1e30 and code_range(out, limits) == code_range(out)


@maps(LayerType.Activation)
def _activation(p: Program, d: ActivationDescriptor, out: TensorInfo, x: Operand) -> Expr:
    if d.function in _TRANSCENDENTAL_ACTIVATIONS and out.data_type.is_quantized:
        return _tabulated(p, LayerType.Activation, d, out, x)
    if _keeps_every_code(d, out, x.info):
        return x.stored
    if d.function is ActivationFunction.HardSwish and out.data_type is DataType.Float32:
        value = x.real  # a division is slow, and only quantized results must round as CpuRef's do
        return value * minimum(maximum(value * (1 / 6) + 0.5, 0), 1)
    return encode(activate(d, x.real), out)


def _rounding(op: str) -> Callable[[Expr], Expr]:
    return lambda x: apply(op, x) if x.is_float else x


_UNARY: dict[UnaryOperation, Callable[[Expr], Expr]] = {
    UnaryOperation.Abs: abs,
    UnaryOperation.Neg: operator.neg,
    UnaryOperation.LogicalNot: operator.invert,
    UnaryOperation.Sign: lambda x: where(x > 0, 1, where(x < 0, -1, abs(x))),
    UnaryOperation.Ceil: _rounding("ceil"),
    UnaryOperation.Floor: _rounding("floor"),
    UnaryOperation.Round: _rounding("rint"),
}
_REAL_UNARY: dict[UnaryOperation, Callable[[Expr], Expr]] = {
    UnaryOperation.Sqrt: partial(apply, "sqrt"),
    UnaryOperation.Rsqrt: lambda x: 1 / apply("sqrt", x),
    **{UnaryOperation[name]: partial(apply, name.lower()) for name in ("Exp", "Log", "Sin", "Cos", "Erf")},
}


def _integer_sqrt(x: Expr) -> Expr:
    """float32 finds the root to within its rounding; Newton steps and a correction make it exact."""
    root = apply("sqrt", maximum(x, 0).cast(F32)).cast(x.dtype)
    root = (root + apply("quot", x, root)) >> 1
    return where(x > 0, where(root > apply("quot", x, root), root - 1, root), 0)


def _integer_exp(p: Program, x: Expr) -> Expr:
    """Every result between 0 and saturation, from a table: float32 cannot hold them."""
    table = p.constant(np.array([0, *integer_powers_of_e(np.dtype(x.dtype))], x.dtype))
    return ex.lookup(table, (minimum(maximum(x, -1), table.size - 2) + 1).cast(I32))


def _integer_log(p: Program, x: Expr) -> Expr:
    """float32 finds the nearest power of e, and a table says whether x reaches it."""
    nearest = apply("log", maximum(x, 1).cast(F32)).round()
    below = (x <= _integer_exp(p, nearest.cast(x.dtype))) & (x > 1)
    return where(x.eq(0), np.iinfo(x.dtype).min, where(below, nearest - 1, nearest).cast(x.dtype))


# Truncated toward 0 and saturated; 0 where the real function has no value.
_INTEGER_UNARY: dict[UnaryOperation, Callable[[Program, Expr], Expr]] = {
    UnaryOperation.Exp: _integer_exp,
    UnaryOperation.Log: _integer_log,
    UnaryOperation.Sqrt: lambda p, x: _integer_sqrt(x),
    UnaryOperation.Rsqrt: lambda p, x: where(x.eq(0), np.iinfo(x.dtype).max, x.eq(1).cast(x.dtype)),
    UnaryOperation.Sin: lambda p, x: ex.literal(0, x.dtype),
    UnaryOperation.Cos: lambda p, x: x.eq(0).cast(x.dtype),
}


@maps(LayerType.ElementwiseUnary)
def _unary(p: Program, d: ElementwiseUnaryDescriptor, out: TensorInfo, x: Operand) -> Expr:
    if d.operation in _UNARY:
        return encode(_UNARY[d.operation](x.real), out)
    if out.data_type in INTEGER:
        return _INTEGER_UNARY[d.operation](p, x.real)
    if out.data_type.is_quantized and d.operation is not UnaryOperation.Sqrt:
        return _tabulated(p, LayerType.ElementwiseUnary, d, out, x)
    return encode(_REAL_UNARY[d.operation](x.real), out)


def _signs_differ(remainder: Expr, divisor: Expr) -> Expr:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if not a.is_float:
        quotient = apply("quot", a, b)
        return where(_signs_differ(apply("rem", a, b), b), quotient - 1, quotient)
    # A quotient that was rounded up to a whole number shows in the sign of the exact remainder.
    quotient = apply("floor", a / b)
    remainder = apply("fma", -quotient, b, a)
    too_high = where(b > 0, remainder, -remainder) < 0
    return where(too_high & (abs(quotient) < 2.0 ** (np.finfo(a.dtype).nmant + 1)), quotient - 1, quotient)


def _floor_modulo(a: Expr, b: Expr) -> Expr:
    remainder = apply("rem", a, b)
    return where(_signs_differ(remainder, b), remainder + b, remainder)


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    power, square = where((exponent & 1).eq(1), base, 1), base
    for bit in range(1, 8 * ITEM_SIZE[base.dtype] - 1):
        square = square * square
        power = where((exponent >> bit & 1).eq(1), power * square, power)
    return where((exponent < 0) & abs(base).ne(1), 0, power)


def _shift_count(count: Expr) -> Expr:
    """Held to what a CPU can shift by."""
    most = 8 * ITEM_SIZE[count.dtype] - 1
    return where(count < 0, most, minimum(count, most))


def _squared(x: Expr) -> Expr:
    return x * x


_BINARY: dict[BinaryOperation, Callable[[Expr, Expr], Expr]] = {
    BinaryOperation.Add: operator.add,
    BinaryOperation.Sub: operator.sub,
    BinaryOperation.Mul: operator.mul,
    BinaryOperation.Div: lambda a, b: apply("div" if a.is_float else "quot", a, b),
    BinaryOperation.Maximum: maximum,
    BinaryOperation.Minimum: minimum,
    BinaryOperation.SqDiff: lambda a, b: _squared(a - b),
    BinaryOperation.Power: lambda a, b: apply("pow", a, b) if a.is_float else _integer_power(a, b),
    BinaryOperation.FloorDiv: _floor_divide,
    BinaryOperation.Mod: partial(apply, "rem"),
    BinaryOperation.FloorMod: _floor_modulo,
    BinaryOperation.BitwiseAnd: operator.and_,
    BinaryOperation.BitwiseOr: operator.or_,
    BinaryOperation.BitwiseXor: operator.xor,
    BinaryOperation.ShiftLeft: lambda a, b: where(_shift_count(b).eq(b), a << _shift_count(b), 0),
    BinaryOperation.ShiftRight: lambda a, b: a >> _shift_count(b),
}
_SMALL_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0.5: lambda x: where(x.eq(-math.inf), math.inf, abs(apply("sqrt", x))),
    1: lambda x: x,
    2: _squared,
    3: lambda x: x * x * x,
}


@maps(LayerType.ElementwiseBinary)
def _binary(p: Program, d: ElementwiseBinaryDescriptor, out: TensorInfo, a: Operand, b: Operand) -> Expr:
    left, right = a.real, b.real
    if d.operation is BinaryOperation.Power:
        if out.dtype.itemsize == 1:
            return _tabulated(p, LayerType.ElementwiseBinary, d, out, a, b)
        known = b.view.is_constant and b.view.size == 1 and not out.data_type.is_quantized
        if known and (function := _SMALL_POWERS.get(b.view.array().item())):
            return encode(function(left), out)
    picks = d.operation in (BinaryOperation.Maximum, BinaryOperation.Minimum)
    if picks and out.data_type.is_quantized and a.info.element == b.info.element == out.element:
        return _BINARY[d.operation](a.stored.cast(I32), b.stored.cast(I32)).cast(a.view.dtype)
    value = _BINARY[d.operation](left, right)
    if d.propagate_nan and out.data_type.is_float and value.op in ("max", "min"):
        value = where(right.ne(right), right, value)
    return encode(value, out)


_COMPARISONS: dict[ComparisonOperation, Callable[[Expr, Expr], Expr]] = {
    ComparisonOperation.Equal: Expr.eq,
    ComparisonOperation.Greater: operator.gt,
    ComparisonOperation.GreaterOrEqual: operator.ge,
    ComparisonOperation.Less: operator.lt,
    ComparisonOperation.LessOrEqual: operator.le,
    ComparisonOperation.NotEqual: Expr.ne,
}


@maps(LayerType.Comparison)
def _comparison(p: Program, d: ComparisonDescriptor, out: TensorInfo, a: Operand, b: Operand) -> Expr:
    left, right = (x.real.cast(I32) if x.info.dtype == bool else x.real for x in (a, b))
    return _COMPARISONS[d.operation](left, right)


@maps(LayerType.LogicalBinary)
def _logical(p: Program, d: LogicalBinaryDescriptor, out: TensorInfo, a: Operand, b: Operand) -> Expr:
    op = "and" if d.operation is LogicalBinaryOperation.LogicalAnd else "or"
    return apply(op, a.stored, b.stored)


@maps(LayerType.Prelu)
def _prelu(p: Program, d: None, out: TensorInfo, x: Operand, alpha: Operand) -> Expr:
    value = x.real
    return encode(where(value < 0, value * alpha.real, value), out)


@maps(LayerType.Select)
def _select(p: Program, d: None, out: TensorInfo, condition: Operand, a: Operand, b: Operand) -> Expr:
    return where(condition.stored, requantize(a, out), requantize(b, out))


@lowers(LayerType.Fused)
def _add_mul_add(p: Program, d: FusedDescriptor, outs: list[TensorInfo], *operands: Operand) -> list[View]:
    a, b, factor, addend = (operand.real for operand in operands)
    values = (a + b, (a + b) * factor + addend)[-len(outs) :]
    return [p.map(out.shape, encode(value, out)) for value, out in zip(values, outs, strict=True)]
