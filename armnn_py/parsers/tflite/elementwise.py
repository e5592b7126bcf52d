"""Elementwise operators, conversions, and the activations that other operators fuse."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ...core.errors import UnsupportedError
from ...core.tensor_info import DataType, ElementType
from ...graph import Declared, Tensor
from ...layers import (
    ActivationDescriptor,
    ActivationFunction,
    BinaryOperation,
    ComparisonDescriptor,
    ComparisonOperation,
    ElementwiseBinaryDescriptor,
    ElementwiseUnaryDescriptor,
    LayerType,
    LogicalBinaryDescriptor,
    LogicalBinaryOperation,
    UnaryOperation,
)
from ..angles import atan2
from .node import Node, converts
from .reader import expect
from .schema import names_of

CLAMPS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}
ACTIVATIONS = {
    **{name: ActivationDescriptor(ActivationFunction.BoundedReLu, a, b) for name, (b, a) in CLAMPS.items()},
    "RELU": ActivationDescriptor(ActivationFunction.ReLu),
    "ELU": ActivationDescriptor(ActivationFunction.Elu, 1.0),
    "HARD_SWISH": ActivationDescriptor(ActivationFunction.HardSwish),
    "LOGISTIC": ActivationDescriptor(ActivationFunction.Sigmoid),
    "TANH": ActivationDescriptor(ActivationFunction.TanH, 1.0, 1.0),
}
_UNARY = {
    "ABS": UnaryOperation.Abs,
    "CEIL": UnaryOperation.Ceil,
    "COS": UnaryOperation.Cos,
    "EXP": UnaryOperation.Exp,
    "FLOOR": UnaryOperation.Floor,
    "LOG": UnaryOperation.Log,
    "LOGICAL_NOT": UnaryOperation.LogicalNot,
    "NEG": UnaryOperation.Neg,
    "ROUND": UnaryOperation.Round,
    "RSQRT": UnaryOperation.Rsqrt,
    "SIGN": UnaryOperation.Sign,
    "SIN": UnaryOperation.Sin,
    "SQRT": UnaryOperation.Sqrt,
}
_BINARY = {
    "ADD": BinaryOperation.Add,
    "DIV": BinaryOperation.Div,
    "FLOOR_DIV": BinaryOperation.FloorDiv,
    "FLOOR_MOD": BinaryOperation.FloorMod,
    "MAXIMUM": BinaryOperation.Maximum,
    "MINIMUM": BinaryOperation.Minimum,
    "MUL": BinaryOperation.Mul,
    "POW": BinaryOperation.Power,
    "SQUARED_DIFFERENCE": BinaryOperation.SqDiff,
    "SUB": BinaryOperation.Sub,
}
STABLEHLO_BINARY = {
    "STABLEHLO_ADD": "ADD", "STABLEHLO_MAXIMUM": "MAXIMUM", "STABLEHLO_MINIMUM": "MINIMUM",
    "STABLEHLO_MULTIPLY": "MUL",
}  # fmt: skip
_COMPARISONS = {
    "EQUAL": ComparisonOperation.Equal,
    "GREATER": ComparisonOperation.Greater,
    "GREATER_EQUAL": ComparisonOperation.GreaterOrEqual,
    "LESS": ComparisonOperation.Less,
    "LESS_EQUAL": ComparisonOperation.LessOrEqual,
    "NOT_EQUAL": ComparisonOperation.NotEqual,
}
_LOGICAL = {"LOGICAL_AND": LogicalBinaryOperation.LogicalAnd, "LOGICAL_OR": LogicalBinaryOperation.LogicalOr}


def binary(node: Node, name: str, a: Tensor, b: Tensor, output: Declared = None) -> Tensor:
    """What the named arithmetic, comparing or logical operator gives."""
    if name in _COMPARISONS:
        return node.add(LayerType.Comparison, [a, b], ComparisonDescriptor(_COMPARISONS[name]))
    if name in _LOGICAL:
        return node.add(LayerType.LogicalBinary, [a, b], LogicalBinaryDescriptor(_LOGICAL[name]))
    return node.add(LayerType.ElementwiseBinary, [a, b], ElementwiseBinaryDescriptor(_BINARY[name]), output)


def unary(node: Node, name: str, x: Tensor, output: Declared = None) -> Tensor:
    if name in ACTIVATIONS:
        return node.add(LayerType.Activation, x, ACTIVATIONS[name], output)
    return node.add(LayerType.ElementwiseUnary, x, ElementwiseUnaryDescriptor(_UNARY[name]), output)


def activation_name(code: int) -> str:
    name = names_of("ActivationFunctionType").get(code, str(code))
    if name != "NONE" and name not in ACTIVATIONS:
        raise UnsupportedError(f"the fused activation {name} is not supported")
    return name


def activated(node: Node, x: Tensor, code: int) -> Tensor:
    """Applies a fused activation."""
    name = activation_name(code)
    if name in CLAMPS and x.info.data_type in (DataType.Signed32, DataType.Signed64):
        for bound, operator in zip(CLAMPS[name], ("MAXIMUM", "MINIMUM"), strict=True):
            x = binary(node, operator, x, node.constant(bound, x)) if math.isfinite(bound) else x
        return x
    return x if name == "NONE" else unary(node, name, x)


@converts(*ACTIVATIONS, *_UNARY)
def _unary(node: Node) -> Tensor:
    return unary(node, node.operator, node.input(), node.output_type())


@converts("LEAKY_RELU")
def _leaky_relu(node: Node) -> Tensor:
    descriptor = ActivationDescriptor(ActivationFunction.LeakyReLu, node.options("LeakyRelu").Alpha)
    return node.emit(LayerType.Activation, node.input(), descriptor)


@converts("GELU")
def _gelu(node: Node) -> Tensor:
    function = ActivationFunction.GeluTanh if node.options("Gelu").Approximate else ActivationFunction.Gelu
    return node.emit(LayerType.Activation, node.input(), ActivationDescriptor(function))


@converts("SQUARE")
def _square(node: Node) -> Tensor:
    return binary(node, "MUL", node.input(), node.input(), node.output_type())


@converts("PRELU")
def _prelu(node: Node) -> Tensor:
    return node.emit(LayerType.Prelu, [node.input(), node.operand(1, node.input())])


@converts(*_BINARY, *_COMPARISONS, *_LOGICAL)
def _binary(node: Node) -> Tensor:
    a, b = node.input(), node.input(1)
    if a.value is not None and b.value is None:
        a = node.operand(0, b)
    elif b.value is not None:
        b = node.operand(1, a)
    result = binary(node, node.operator, a, b, node.output_type())
    if node.operator in ("ADD", "DIV", "MUL", "SUB"):
        return activated(node, result, node.options(node.operator.title()).FusedActivationFunction)
    return result


@converts(*STABLEHLO_BINARY)
def _stablehlo_binary(node: Node) -> Tensor:
    return binary(node, STABLEHLO_BINARY[node.operator], node.input(), node.input(1), node.output_type())


@converts("ATAN2")
def _atan2(node: Node) -> Tensor:
    expect(node.input().info.dtype.kind == "f", f"the inputs must be floats, found {node.input().info}")
    return atan2(node.value(0), node.value(1), signed_zeros=True).tensor


@converts("BITWISE_XOR", "RIGHT_SHIFT")
def _on_bits(node: Node) -> Tensor:
    a, b = node.value(0), node.value(1)
    if node.operator == "BITWISE_XOR":
        return a.binary(BinaryOperation.BitwiseXor, b).tensor
    return a.binary(BinaryOperation.ShiftRight, b.clip(0, 8 * a.dtype.itemsize - 1)).tensor


@converts("ADD_N")
def _add_n(node: Node) -> Tensor:
    return reduce(lambda total, x: binary(node, "ADD", total, x, node.output_type()), node.inputs())


@converts("SELECT", "SELECT_V2")
def _select(node: Node) -> Tensor:
    condition, a = node.input(), node.input(1)
    if node.operator == "SELECT" and condition.info.rank == 1:  # it chooses whole rows
        condition = node.reshaped(condition, condition.shape + (1,) * (a.info.rank - 1))
    return node.emit(LayerType.Select, [condition, a, node.input(2)])


@converts("CAST")
def _cast(node: Node) -> Tensor:
    x = node.input()
    stored = node.retyped(x, ElementType(x.info.data_type))
    return node.add(LayerType.Cast, stored, output=node.output_type().data_type)


@converts("QUANTIZE")
def _quantize(node: Node) -> Tensor:
    x = node.input()
    if x.info.data_type is DataType.Signed32:
        x = node.add(LayerType.Dequantize, node.scaled(0))
    return node.emit(LayerType.Quantize, x)


@converts("DEQUANTIZE")
def _dequantize(node: Node) -> Tensor:
    is_bfloat = node.stored(0).type == "BFLOAT16"
    return node.emit(LayerType.Cast if is_bfloat else LayerType.Dequantize, node.scaled(0))


@converts("DENSIFY")
def _densify(node: Node) -> Tensor:
    return node.input()  # sparse constants are made dense when they are read


@converts("FAKE_QUANT")
def _fake_quant(node: Node) -> Tensor:
    options, x = node.options("FakeQuant"), node.input()
    low, high, bits, first = options.Min, options.Max, options.NumBits, int(options.NarrowRange)
    expect(2 <= bits <= 16 and 1e-30 < high - low < 1e30, f"{bits} bits cannot cover {low} to {high}")
    last = (1 << bits) - 1
    scale = (np.float32(high) - np.float32(low)) / np.float32(last - first)
    zero = math.floor(np.clip(first - np.float32(low) / scale, first, last) + 0.5)  # real 0 must be a step
    low, high = float((first - zero) * scale), float((last - zero) * scale)
    x = node.add(LayerType.Activation, x, ActivationDescriptor(ActivationFunction.BoundedReLu, high, low))
    steps = binary(node, "MUL", binary(node, "SUB", x, node.constant(low, x)), node.constant(1 / scale, x))
    steps = unary(node, "FLOOR", binary(node, "ADD", steps, node.constant(0.5, x)))
    return node.emit(
        LayerType.Activation, steps, ActivationDescriptor(ActivationFunction.Linear, float(scale), low)
    )
