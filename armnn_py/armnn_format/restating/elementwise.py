"""Rules for elementwise layers and Softmax."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ... import layers
from ...core.tensor_info import DataType
from ...graph import Tensor
from ...layers import ActivationFunction, BinaryOperation, LayerType
from ...layers.type_rules import REAL
from ..conventions import SOFTMAX_OUTPUT
from .rule import Restatement, lacks, restates

_OWN_LAYERS = {
    BinaryOperation.Add: LayerType.Addition,
    BinaryOperation.Sub: LayerType.Subtraction,
    BinaryOperation.Mul: LayerType.Multiplication,
    BinaryOperation.Div: LayerType.Division,
    BinaryOperation.Maximum: LayerType.Maximum,
    BinaryOperation.Minimum: LayerType.Minimum,
}
# 20.08 cannot read ElementwiseUnary. Adding -0 keeps the sign of any zero.
_AS_ACTIVATIONS = {
    layers.UnaryOperation.Sqrt: layers.ActivationDescriptor(ActivationFunction.Sqrt),
    layers.UnaryOperation.Neg: layers.ActivationDescriptor(ActivationFunction.Linear, -1.0, -0.0),
}


@restates(LayerType.ElementwiseBinary)
def _binary(r: Restatement, d: layers.ElementwiseBinaryDescriptor) -> Tensor:
    """`propagate_nan` is dropped: each of Arm NN's backends has its own way with NaN."""
    if d.operation in _OWN_LAYERS:
        return r.emit(_OWN_LAYERS[d.operation], r.levelled())
    return r.emit(r.layer_type, r.levelled(), replace(d, propagate_nan=False))


@restates(LayerType.Comparison, LayerType.LogicalBinary, LayerType.Prelu)
def _broadcasting(r: Restatement, d: Any) -> Tensor:
    lacks(any(x.info.axis is not None for x in r.inputs), "quantized per axis")
    return r.emit(r.layer_type, r.levelled(), d)


@restates(LayerType.ElementwiseUnary)
def _unary(r: Restatement, d: layers.ElementwiseUnaryDescriptor) -> Tensor:
    if d.operation is layers.UnaryOperation.Floor:
        return r.emit(LayerType.Floor, r.inputs)
    if d.operation in _AS_ACTIVATIONS and r.element.data_type in REAL:
        return r.emit(LayerType.Activation, r.inputs, _AS_ACTIVATIONS[d.operation])
    return r.emit(r.layer_type, r.inputs, d)


@restates(LayerType.Activation)
def _activation(r: Restatement, d: layers.ActivationDescriptor) -> Tensor:
    lacks(d.function is ActivationFunction.SoftReLu, "with SoftReLu, which Arm NN reads as Sigmoid")
    return r.emit(r.layer_type, r.inputs, d)


@restates(LayerType.Softmax)
def _softmax(r: Restatement, d: layers.SoftmaxDescriptor) -> Tensor:
    """20.08 does not store the axis, and would take any other for the last."""
    overridden = r.element.data_type is DataType.QAsymmU8 and r.element != SOFTMAX_OUTPUT
    lacks(overridden, f"into a QAsymmU8 other than {SOFTMAX_OUTPUT}")
    (x,), axis = r.inputs, r.axis(d.axis)
    axes = list(range(x.info.rank))
    if axis == axes[-1]:
        return r.emit(r.layer_type, [x], replace(d, axis=-1))
    axes[axis], axes[-1] = axes[-1], axis
    return r.transposed(r.emit(r.layer_type, [r.transposed(x, axes)], replace(d, axis=-1)), axes)
