"""Rules for layers with weights or other parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import layers
from ...core.tensor_info import DataLayout, DataType, ElementType
from ...graph import Tensor
from ...layers import ActivationFunction, LayerType
from ...layers.recurrent import lstm_inputs
from .rule import Restatement, lacks, restates, unchanged


def _checked_operands(r: Restatement) -> list[Tensor]:
    """A scale a channel needs QSymmS8. A bias is a vector, scaled by the product of the two scales."""
    x, weights, *biases = r.inputs
    if (axis := weights.info.axis) is not None:
        lacks(weights.value is None or weights.info.dtype != np.int8, "with such weights quantized per axis")
        assert weights.value is not None
        weights = r.constant(
            weights.value, ElementType(DataType.QSymmS8, weights.info.scale, 0, axis), weights
        )
    biases = [r.reshaped(bias, (bias.info.num_elements,)) for bias in biases]
    if biases and x.info.data_type.is_quantized:
        bias = biases[0]
        lacks(bias.value is None, "with a quantized bias that is computed")
        lacks(bias.info.data_type is not DataType.Signed32, f"with a {bias.info.data_type.name} bias")
        assert bias.value is not None
        scale = np.multiply(x.info.scale, weights.info.scale, dtype=np.float32)
        if np.shape(bias.info.scale) == scale.shape and np.allclose(bias.info.scale, scale, 1e-6, 0):
            scale = bias.info.scale  # Arm NN applies it, so its last bit can change a rounding
        biases = [r.constant(bias.value, ElementType(DataType.Signed32, scale, 0, 0), bias)]
    return [x, weights, *biases]


def _weighted(r: Restatement, layer_type: LayerType, inputs: list[Tensor], d: Any) -> Tensor:
    lacks(inputs[0].info.data_type is not r.element.data_type, "that changes the data type")
    return r.emit(layer_type, inputs, replace(d, clamp=None, bias_enabled=len(inputs) == 3))


def _clamped(r: Restatement, y: Tensor) -> Tensor:
    """Rounding keeps order, so a quantized result may as well be clamped afterwards."""
    if r.descriptor.clamp is None:
        return y
    lower, upper = r.descriptor.clamp
    if (lower, upper) == (0, np.inf):
        return r.emit(LayerType.Activation, [y], layers.ActivationDescriptor(ActivationFunction.ReLu))
    bounded = layers.ActivationDescriptor(ActivationFunction.BoundedReLu, upper, lower)
    return r.emit(LayerType.Activation, [y], bounded)


@restates(LayerType.DepthwiseConvolution2d, LayerType.Convolution3d)
def _plain_convolution(r: Restatement, d: Any) -> Tensor:
    return _clamped(r, _weighted(r, r.layer_type, _checked_operands(r), d))


@restates(LayerType.Convolution2d)
def _convolution(r: Restatement, d: layers.Convolution2dDescriptor) -> Tensor:
    x, weights, *bias = inputs = _checked_operands(r)
    if d.groups == 1:
        return _clamped(r, _weighted(r, r.layer_type, inputs, d))
    channels = 3 if d.data_layout is DataLayout.NHWC else 1
    lacks(weights.value is None or any(b.value is None for b in bias), "with groups of computed weights")
    assert weights.value is not None
    if weights.shape[channels] == 1:
        filters = np.moveaxis(weights.value.squeeze(channels), 0, -1)[None].copy()
        element = weights.info.element
        if weights.info.axis is not None:
            element = ElementType(element.data_type, weights.info.scale, weights.info.offset, 3)
        fields = {name: value for name, value in vars(d).items() if name != "groups"}
        depthwise = layers.DepthwiseConvolution2dDescriptor(**fields)
        operands = [x, r.constant(filters, element, weights), *bias]
        return _clamped(r, _weighted(r, LayerType.DepthwiseConvolution2d, operands, depthwise))
    split = layers.SplitterDescriptor.along(x.shape, channels, (weights.shape[channels],) * d.groups)
    pieces = r.emit_layer(LayerType.Splitter, [x], split, None)
    results = [
        _weighted(r, r.layer_type, list(operands), replace(d, groups=1))
        for operands in zip(pieces, *(_split_filters(r, t, d.groups) for t in inputs[1:]), strict=True)
    ]
    return _clamped(r, r.emit(LayerType.Concat, results, layers.ConcatDescriptor(channels)))


def _split_filters(r: Restatement, constant: Tensor, groups: int) -> list[Tensor]:
    assert constant.value is not None
    info, elements = constant.info, [constant.info.element] * groups
    if info.axis is not None:
        elements = [
            ElementType(info.data_type, part, 0, 0) for part in np.split(np.array(info.scale), groups)
        ]
    return [
        r.constant(*pair, constant) for pair in zip(np.split(constant.value, groups), elements, strict=True)
    ]


@restates(LayerType.TransposeConvolution2d)
def _transpose_convolution(r: Restatement, d: layers.TransposeConvolution2dDescriptor) -> Tensor:
    """The file has no `output_shape`, so the pads at the end give it."""
    inputs = _checked_operands(r)
    lacks(any(t.value is None for t in inputs[1:]), "with computed weights")
    if d.output_shape_enabled:
        first = 1 if d.data_layout is DataLayout.NHWC else 2
        bottom, right = (
            (inputs[0].shape[axis] - 1) * stride + inputs[1].shape[axis] - before - d.output_shape[axis]
            for axis, stride, before in ((first, d.stride_y, d.pad_top), (first + 1, d.stride_x, d.pad_left))
        )
        lacks(min(bottom, right) < 0, "with an output_shape larger than the kernels reach")
        d = replace(d, pad_bottom=bottom, pad_right=right, output_shape_enabled=False, output_shape=())
    return _clamped(r, _weighted(r, r.layer_type, inputs, replace(d, output_shape=())))


@restates(LayerType.FullyConnected)
def _fully_connected(r: Restatement, d: layers.FullyConnectedDescriptor) -> Tensor:
    x, weights, *bias = _checked_operands(r)
    depth = weights.shape[d.transpose_weight_matrix]
    rows = r.reshaped(x, (x.info.num_elements // depth, depth))
    d = replace(d, keep_dims=False, constant_weights=all(t.value is not None for t in (weights, *bias)))
    return _clamped(r, _weighted(r, r.layer_type, [rows, weights, *bias], d))


@restates(LayerType.BatchMatMul)
def _matrix_product(r: Restatement, d: layers.BatchMatMulDescriptor) -> Tensor:
    """Arm NN's adjoint is the adjugate. One constant matrix makes a FullyConnected, which is older."""
    (x, y), turned = r.inputs, (d.transpose_x or d.adjoint_x, d.transpose_y or d.adjoint_y)
    lacks(x.info.data_type is not r.element.data_type, "that changes the data type")
    if y.value is not None and y.info.rank == 2 and not turned[0]:
        rows = r.reshaped(x, (x.info.num_elements // x.shape[-1], x.shape[-1]))
        dense = layers.FullyConnectedDescriptor(transpose_weight_matrix=turned[1], bias_enabled=False)
        return r.emit(LayerType.FullyConnected, [rows, y], dense)
    d = replace(d, transpose_x=turned[0], transpose_y=turned[1], adjoint_x=False, adjoint_y=False)
    return r.emit(r.layer_type, r.levelled(), d)


@restates(
    LayerType.DetectionPostProcess, LayerType.Lstm, LayerType.QLstm, LayerType.QuantizedLstm,
    LayerType.UnidirectionalSequenceLstm,
)  # fmt: skip
def _with_held_constants(r: Restatement, d: Any) -> Sequence[Tensor]:
    slots = 2 if r.layer_type is LayerType.DetectionPostProcess else 3
    lacks(any(t.value is None for t in r.inputs[slots:]), "with computed parameters")
    if getattr(d, "projection_enabled", False) and len((t := lstm_inputs(d, r.inputs)).projection) == 1:
        # The deserializer wants the bias that the layer may leave out.
        element = t.biases[0].info.element
        zeros = r.constant(np.zeros(t.h.shape[-1], element.data_type.dtype), element, t.projection[0])
        r.inputs.insert(len(r.inputs) - len(t.norm_weights) - len(t.lengths), zeros)
    return unchanged(r, d)


@restates(LayerType.BatchNormalization)
def _batch_normalization(r: Restatement, d: layers.BatchNormalizationDescriptor) -> Tensor:
    lacks(any(t.value is None for t in r.inputs[1:]), "with computed parameters")
    return _as_image(r, d)


@restates(LayerType.InstanceNormalization, LayerType.L2Normalization)
def _as_image(r: Restatement, d: Any) -> Tensor:
    """Arm NN's normalizations take four axes. These three treat all spatial positions alike."""
    (x, *others), last = r.inputs, d.data_layout.channels_last
    if x.info.rank != 4:
        batch, channels = x.shape[0] if x.info.rank > 1 else 1, x.shape[-1 if last else 1]
        rest = x.info.num_elements // (batch * channels)
        x = r.reshaped(x, (batch, rest, 1, channels) if last else (batch, channels, rest, 1))
    return r.emit(r.layer_type, [x, *others], replace(d, data_layout=DataLayout["NHWC" if last else "NCHW"]))


@restates(LayerType.Normalization)
def _local_normalization(r: Restatement, d: layers.NormalizationDescriptor) -> Tensor:
    """Within a channel, Arm NN's CpuRef takes every layout for NCHW."""
    lacks(d.norm_method_type is layers.NormalizationAlgorithmMethod.LocalContrast, "with LocalContrast")
    if d.norm_channel_type is layers.NormalizationAlgorithmChannel.Across or not d.data_layout.channels_last:
        return r.emit(r.layer_type, r.inputs, d)
    x = r.transposed(r.inputs[0], (0, 3, 1, 2))
    return r.transposed(r.emit(r.layer_type, [x], replace(d, data_layout=DataLayout.NCHW)), (0, 2, 3, 1))
