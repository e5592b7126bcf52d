"""Elementwise layers. Transcendental functions are computed in float64 and rounded once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from armnn_py import (
    ActivationDescriptor,
    ActivationFunction,
    BinaryOperation,
    ComparisonDescriptor,
    ComparisonOperation,
    ElementwiseBinaryDescriptor,
    ElementwiseUnaryDescriptor,
    FusedDescriptor,
    LayerType,
    LogicalBinaryDescriptor,
    LogicalBinaryOperation,
    TensorInfo,
    UnaryOperation,
)
from armnn_py.layers.elementwise import integer_powers_of_e

from .table import RefOperand, computes, encode, requantize


def _elementwise(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    """numpy has no error function."""
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


_erf, _erfc = _elementwise(math.erf), _elementwise(math.erfc)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


_ACTIVATIONS: dict[ActivationFunction, Callable[[Any, Any, Any], np.ndarray]] = {
    ActivationFunction.Linear: lambda x, a, b: a * x + b,
    ActivationFunction.ReLu: lambda x, a, b: np.where(x < 0, 0, x),
    ActivationFunction.BoundedReLu: lambda x, a, b: np.minimum(np.maximum(x, b), a),
    ActivationFunction.LeakyReLu: lambda x, a, b: np.where(x < 0, a * x, x),
    ActivationFunction.Abs: lambda x, a, b: np.abs(x),
    ActivationFunction.Sqrt: lambda x, a, b: np.sqrt(x),
    ActivationFunction.Square: lambda x, a, b: x * x,
    ActivationFunction.HardSwish: lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    ActivationFunction.HardSigmoid: lambda x, a, b: np.clip(a * x + b, 0, 1),
    ActivationFunction.SoftSign: lambda x, a, b: x / (1 + np.abs(x)),
    ActivationFunction.ThresholdedReLu: lambda x, a, b: np.where(x > a, x, 0),
}
_TRANSCENDENTAL_ACTIVATIONS: dict[ActivationFunction, Callable[[Any, Any, Any], np.ndarray]] = {
    ActivationFunction.Sigmoid: lambda x, a, b: sigmoid(x),
    ActivationFunction.TanH: lambda x, a, b: a * np.tanh(b * x),
    ActivationFunction.SoftReLu: lambda x, a, b: np.logaddexp(0, x),
    ActivationFunction.Elu: lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    ActivationFunction.Gelu: lambda x, a, b: x / 2 * _erfc(-x / math.sqrt(2)),
    ActivationFunction.GeluTanh: lambda x, a, b: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}


def activate(d: ActivationDescriptor, x: np.ndarray) -> np.ndarray:
    a, b = x.dtype.type(d.a), x.dtype.type(d.b)
    if d.function in _ACTIVATIONS:
        return _ACTIVATIONS[d.function](x, a, b)
    return _TRANSCENDENTAL_ACTIVATIONS[d.function](x.astype(np.float64), a, b).astype(x.dtype)


@computes(LayerType.Activation)
def _activation(d: ActivationDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return encode(activate(d, x.real), out)


_UNARY: dict[UnaryOperation, Callable[[np.ndarray], np.ndarray]] = {
    UnaryOperation.Abs: np.abs,
    UnaryOperation.Neg: np.negative,
    UnaryOperation.Sign: np.sign,
    UnaryOperation.LogicalNot: np.logical_not,
}
_ROUNDING = {UnaryOperation.Ceil: np.ceil, UnaryOperation.Floor: np.floor, UnaryOperation.Round: np.rint}
_REAL_UNARY: dict[UnaryOperation, Callable[[np.ndarray], np.ndarray]] = {
    UnaryOperation.Exp: np.exp,
    UnaryOperation.Sqrt: np.sqrt,
    UnaryOperation.Rsqrt: lambda x: 1 / np.sqrt(x),
    UnaryOperation.Log: np.log,
    UnaryOperation.Sin: np.sin,
    UnaryOperation.Cos: np.cos,
    UnaryOperation.Erf: _erf,
}


def _integer_exp(x: np.ndarray) -> np.ndarray:
    powers = np.array(integer_powers_of_e(x.dtype))
    return np.where(x < 0, 0, powers.take(x, mode="clip"))


def _integer_log(x: np.ndarray) -> np.ndarray:
    passed = np.searchsorted(integer_powers_of_e(x.dtype)[1:], x)
    return np.where(x == 0, np.iinfo(x.dtype).min, passed)


# The real results truncated and saturated, which float64 gets wrong for large integers.
_INTEGER_UNARY: dict[UnaryOperation, Callable[[np.ndarray], np.ndarray]] = {
    UnaryOperation.Exp: _integer_exp,
    UnaryOperation.Log: _integer_log,
    UnaryOperation.Sqrt: lambda x: np.vectorize(math.isqrt, [x.dtype])(np.maximum(x, 0)),
    UnaryOperation.Sin: np.zeros_like,
    UnaryOperation.Cos: lambda x: x == 0,
}


@computes(LayerType.ElementwiseUnary)
def _unary(d: ElementwiseUnaryDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    values = x.real
    if d.operation in _UNARY:
        return encode(_UNARY[d.operation](values), out)
    if d.operation in _ROUNDING:
        return encode(_ROUNDING[d.operation](values) if values.dtype.kind == "f" else values, out)
    if values.dtype.kind == "i" and d.operation in _INTEGER_UNARY:
        return encode(_INTEGER_UNARY[d.operation](values), out)
    return encode(_REAL_UNARY[d.operation](values.astype(np.float64)), out)


def _truncated_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b  # numpy gives 0 for a zero divisor, and wraps the lowest / -1


def _floored_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The remainder shows where the division has rounded up to a whole number."""
    a = a.astype(np.float64)
    return np.where(np.isfinite(a / b) & np.isfinite(b), a // b, np.floor(a / b))


def _integer_power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


_BINARY: dict[BinaryOperation, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    BinaryOperation.Add: np.add,
    BinaryOperation.Sub: np.subtract,
    BinaryOperation.Mul: np.multiply,
    BinaryOperation.Div: np.divide,
    BinaryOperation.Maximum: lambda a, b: np.where(a < b, b, a),
    BinaryOperation.Minimum: lambda a, b: np.where(b < a, b, a),
    BinaryOperation.SqDiff: lambda a, b: np.square(a - b),
    BinaryOperation.Power: lambda a, b: np.power(a.astype(np.float64), b),
    BinaryOperation.FloorDiv: _floored_quotient,
    BinaryOperation.Mod: np.fmod,
    BinaryOperation.FloorMod: np.mod,
}
_INTEGER_BINARY: dict[BinaryOperation, Callable[[np.ndarray, np.ndarray], np.ndarray]] = _BINARY | {
    BinaryOperation.Div: _truncated_quotient,
    BinaryOperation.FloorDiv: np.floor_divide,
    BinaryOperation.Power: _integer_power,
    BinaryOperation.BitwiseAnd: np.bitwise_and,
    BinaryOperation.BitwiseOr: np.bitwise_or,
    BinaryOperation.BitwiseXor: np.bitwise_xor,
    BinaryOperation.ShiftLeft: np.left_shift,
    BinaryOperation.ShiftRight: np.right_shift,
}
_PROPAGATING: dict[BinaryOperation, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    BinaryOperation.Maximum: np.maximum,
    BinaryOperation.Minimum: np.minimum,
}


@computes(LayerType.ElementwiseBinary)
def _binary(d: ElementwiseBinaryDescriptor, out: TensorInfo, a: RefOperand, b: RefOperand) -> np.ndarray:
    left, right = a.real, b.real
    function = (_BINARY if left.dtype.kind == "f" else _INTEGER_BINARY)[d.operation]
    if d.propagate_nan:
        function = _PROPAGATING.get(d.operation, function)
    return encode(function(left, right), out)


_COMPARISONS: dict[ComparisonOperation, np.ufunc] = {
    ComparisonOperation.Equal: np.equal,
    ComparisonOperation.Greater: np.greater,
    ComparisonOperation.GreaterOrEqual: np.greater_equal,
    ComparisonOperation.Less: np.less,
    ComparisonOperation.LessOrEqual: np.less_equal,
    ComparisonOperation.NotEqual: np.not_equal,
}


@computes(LayerType.Comparison)
def _comparison(d: ComparisonDescriptor, out: TensorInfo, a: RefOperand, b: RefOperand) -> np.ndarray:
    return _COMPARISONS[d.operation](a.real, b.real)


@computes(LayerType.LogicalBinary)
def _logical(d: LogicalBinaryDescriptor, out: TensorInfo, a: RefOperand, b: RefOperand) -> np.ndarray:
    both = d.operation is LogicalBinaryOperation.LogicalAnd
    return (np.logical_and if both else np.logical_or)(a.stored, b.stored)


@computes(LayerType.Prelu)
def _prelu(d: None, out: TensorInfo, x: RefOperand, alpha: RefOperand) -> np.ndarray:
    values = x.real
    return encode(np.where(values < 0, values * alpha.real, values), out)


@computes(LayerType.Select)
def _select(d: None, out: TensorInfo, condition: RefOperand, a: RefOperand, b: RefOperand) -> np.ndarray:
    return np.where(condition.stored, requantize(a, out), requantize(b, out))


@computes(LayerType.Fused)
def _add_mul_add(d: FusedDescriptor, outs: list[TensorInfo], *operands: RefOperand) -> list[np.ndarray]:
    a, b, factor, addend = (operand.real for operand in operands)
    results = (a + b, (a + b) * factor + addend)[-len(outs) :]
    return [encode(result, out) for result, out in zip(results, outs, strict=True)]
