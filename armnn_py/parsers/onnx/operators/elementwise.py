"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ....core.errors import UnsupportedError
from ....layers import ActivationFunction as Function
from ....layers import BinaryOperation, LayerType, ReduceOperation, SoftmaxDescriptor, UnaryOperation
from ...angles import atan, atan2
from ...values import BOOL, F16, F32, Value
from ..files import dtype_of
from ..spelt_out import atan2_operands
from ..table import choice, operator, operators

_REMAINDERS = {0: BinaryOperation.FloorMod, 1: BinaryOperation.Mod}
_GELUS = {"none": Function.Gelu, "tanh": Function.GeluTanh}
# Attributes are float32, also for float64 tensors.
_LEAK, _FIFTH, _SELU_ALPHA, _SELU_GAMMA = np.array([0.01, 0.2, 1.6732632424, 1.0507009874], F32).tolist()
_LARGEST = float(np.finfo(F32).max)

operators({
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Mod": lambda a, b, *, fmod=0: a.binary(choice("fmod", fmod, _REMAINDERS), b),
    "Max": lambda *inputs: functools.reduce(Value.maximum, inputs),
    "Min": lambda *inputs: functools.reduce(Value.minimum, inputs),
    "Sum": lambda *inputs: functools.reduce(Value.__add__, inputs),
    "Abs": lambda x: abs(x),
    "Neg": lambda x: -x,
    "Sign": lambda x: x.sign(),
    "Floor": lambda x: x.floor(),
    "Ceil": lambda x: x.ceil(),
    "Round": lambda x: x.round(),
    "Exp": lambda x: x.exp(),
    "Log": lambda x: x.log(),
    "Sqrt": lambda x: x.sqrt(),
    "Sin": lambda x: x.sin(),
    "Cos": lambda x: x.cos(),
    "Erf": lambda x: x.erf(),
    "Reciprocal": lambda x: 1 / x,
    "Equal": lambda a, b: a.eq(b),
    "Less": lambda a, b: a < b,
    "LessOrEqual": lambda a, b: a <= b,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "And": lambda a, b: a & b,
    "Or": lambda a, b: a | b,
    "Xor": lambda a, b: a.ne(b),
    "Not": lambda x: ~x,
    "BitwiseNot": lambda x: (-1 - x.widened()).cast(x.dtype),
    "BitwiseAnd": lambda a, b: a.binary(BinaryOperation.BitwiseAnd, b),
    "BitwiseOr": lambda a, b: a.binary(BinaryOperation.BitwiseOr, b),
    "BitwiseXor": lambda a, b: a.binary(BinaryOperation.BitwiseXor, b),
    "IsNaN": lambda x: x.ne(x),
    "Identity": lambda x: x,
    "Relu": lambda x: x.activation(Function.ReLu) if x.dtype.kind == "f" else x.maximum(0),
    "Sigmoid": lambda x: x.activation(Function.Sigmoid),
    "Tanh": lambda x: tanh(x),
    "Softplus": lambda x: x.activation(Function.SoftReLu),
    "HardSwish": lambda x: x.activation(Function.HardSwish),
    "LeakyRelu": lambda x, *, alpha=_LEAK: x.activation(Function.LeakyReLu, alpha),
    "Elu": lambda x, *, alpha=1.0: x.activation(Function.Elu, alpha),
    "Gelu": lambda x, *, approximate="none": x.activation(choice("approximate", approximate, _GELUS)),
    "ThresholdedRelu": lambda x, *, alpha=1.0: (x > alpha).where(x, 0),
    "com.microsoft.Gelu": lambda x: x.activation(Function.Gelu),
    "com.microsoft.BiasGelu": lambda x, bias: (x + bias).activation(Function.Gelu),
    "com.microsoft.FastGelu": lambda x, bias=None: (x + bias if bias else x).activation(Function.GeluTanh),
})  # fmt: skip

operators({
    "Mean": lambda *inputs: functools.reduce(Value.__add__, inputs) / len(inputs),
    "HardSigmoid": lambda x, *, alpha=_FIFTH, beta=0.5: x.activation(Function.Linear, alpha, beta).clip(0, 1),
    "Selu": lambda x, *, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA: x.activation(Function.Elu, alpha) * gamma,
    "Celu": lambda x, *, alpha=1.0: (x > 0).where(x, alpha * _expm1(x / alpha)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * tanh(x.activation(Function.SoftReLu)),
    "Swish": lambda x, *, alpha=1.0: x * (x * alpha).activation(Function.Sigmoid),
    "com.microsoft.QuickGelu": lambda x, *, alpha=1.702: x * (x * alpha).activation(Function.Sigmoid),
    "Log1p": lambda x: _log1p(x),
    "Expm1": lambda x: _expm1(x),
    "Tan": lambda x: x.sin() / x.cos(),
    "Atan": lambda x: atan(x),
    "Asin": lambda x: atan(x / ((1 - x) * (1 + x)).sqrt()),
    "Acos": lambda x: 2 * atan(((1 - x) / (1 + x)).sqrt()),
    "Sinh": lambda x: _cosh(x) * tanh(x),
    "Cosh": lambda x: _cosh(x),
    "Asinh": lambda x: x.sign() * _far_or(abs(x), _log1p(abs(x) + x * x / (1 + (1 + x * x).sqrt()))),
    "Acosh": lambda x: _far_or(x, _log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
}, in_float32=True)  # fmt: skip


def tanh(x: Value) -> Value:
    return x.activation(Function.TanH, 1.0, 1.0)


def _cosh(x: Value) -> Value:
    root = (abs(x) * 0.5).exp()  # squared only after halving, which keeps the last finite results
    return root * 0.5 * root + 0.5 / root / root


def _far_or(x: Value, near: Value) -> Value:
    """Far out, asinh and acosh are log(2x), and their own formulas overflow."""
    return (x > 1e8).where(x.log() + math.log(2), near)


def _log1p(x: Value) -> Value:
    rounded = 1 + x  # the ratio below makes up for this rounding
    return (rounded.eq(1) | x.eq(math.inf)).where(x, rounded.log() * (x / (rounded - 1)))


def _expm1(x: Value) -> Value:
    half = tanh(x * 0.5)
    return (abs(x) < 1e-16).where(x, (abs(x) < 0.5).where(2 * half / (1 - half), x.exp() - 1))


@operator("Where")
def _where(condition: Value, a: Value, b: Value) -> Value:
    operands = atan2_operands(condition, a, b)
    return atan2(*operands, signed_zeros=False) if operands else condition.where(a, b)


@operator("Sub")
def _subtract(a: Value, b: Value) -> Value:
    """`a - log(sum(exp(a)))` is LogSoftmax, whose layer keeps the digits of results near 0."""
    source, descriptors = b.tensor, []
    for operation in (UnaryOperation.Log, ReduceOperation.Sum, UnaryOperation.Exp):
        descriptors.append(d := source.producer.descriptor)
        if getattr(d, "operation", getattr(d, "reduce_operation", None)) is not operation:
            return a - b
        (source,) = source.producer.inputs
    total = descriptors[1]
    if source is not a.tensor or not total.keep_dims or len(total.axis) != 1:
        return a - b
    return a.then(LayerType.LogSoftmax, SoftmaxDescriptor(1.0, *total.axis))


@operator("Pow")
def _power(x: Value, exponent: Value) -> Value:
    if x.dtype == exponent.dtype or "f" not in (x.dtype.kind, exponent.dtype.kind):
        return x ** exponent.cast(x.dtype)
    base, known = x.floating(), exponent.known()
    with np.errstate(over="ignore"):
        exact = known is not None and np.array_equal(known.astype(F32), known)
    common = base.dtype if exact else max(base.dtype, exponent.floating().dtype)
    power = (base.cast(common) ** exponent.cast(common)).narrowed(x.dtype)
    if x.dtype.kind == "f":
        return power
    return exponent.eq(exponent.round()).where(x ** exponent.cast(x.dtype), power)  # exact beyond 2 ** 53 too


@operator("PRelu")
def _prelu(x: Value, slope: Value) -> Value:
    return x.then(LayerType.Prelu, None, slope) if x.dtype.kind == "f" else (x < 0).where(x * slope, x)


@operator("Clip")
def _clip(
    g: Any,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -_LARGEST,
    max: float = _LARGEST,
) -> Value:
    stated = (min, max) if g.node.opset < 11 else (None, None)
    bounds = [
        b if given is None else given if given.known() is None else given.item()
        for given, b in zip((low, high), stated, strict=True)
    ]
    if x.dtype.kind == "f" and not any(isinstance(bound, Value) for bound in bounds):
        return x.clip(
            -math.inf if bounds[0] is None else bounds[0], math.inf if bounds[1] is None else bounds[1]
        )
    x = x if bounds[0] is None else x.maximum(x.like(bounds[0]).reshape(()))
    return x if bounds[1] is None else x.minimum(x.like(bounds[1]).reshape(()))


@operator("IsInf")
def _is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return abs(x).eq(math.inf)
    return x.eq(math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@operator("BitShift")
def _bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    left = choice("direction", direction, {"LEFT": True, "RIGHT": False})
    wide, count = x.widened(), amount.widened()
    return wide.binary(BinaryOperation.ShiftLeft if left else BinaryOperation.ShiftRight, count).cast(x.dtype)


@operator("Cast")
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if x.dtype == dtype_of(to) == F16:
        x.builder.narrowed.add(x.tensor)
    return cast(x, dtype_of(to))


@operator("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, like.dtype)


def cast(x: Value, dtype: np.dtype) -> Value:
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.cast(np.dtype(np.int32))  # out of range it wraps, as in ONNX Runtime
    return x.cast(dtype)


@operator("Dropout")
def _dropout(
    g: Any,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training and training.item() and (rate is None or rate.item() != 0):
        raise UnsupportedError("training mode is not supported")
    return [x, g.constant(1, BOOL if g.node.opset >= 10 else x.dtype).broadcast(x.shape)]
