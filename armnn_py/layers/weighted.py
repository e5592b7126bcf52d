"""Convolutions and matrix products. Inputs are x, weights and an optional bias.

`clamp` bounds the real result; the optimizer folds ReLu and BoundedReLu into it. A Signed32 output of
quantized inputs holds the accumulators, bias included, unscaled.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import DataLayout, DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import broadcast, join_image, require_rank, require_sizes, split_image
from .type_rules import FLOAT, INTEGER, NUMBER, QUANTIZED, matching, one_of, same_type
from .window import Window2dDescriptor, Window3dDescriptor, window_of


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WeightedDescriptor(Descriptor):
    bias_enabled: bool | None = None  # None: there is a bias if there is a third input
    clamp: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Convolution2dDescriptor(Window2dDescriptor, WeightedDescriptor):
    """Weights follow the layout: [O, H, W, I / groups] or [O, I / groups, H, W]."""

    groups: int = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DepthwiseConvolution2dDescriptor(Window2dDescriptor, WeightedDescriptor):
    """Weights are [1, H, W, I * M] in both layouts; output channel i * M + m reads input channel i."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Convolution3dDescriptor(Window3dDescriptor, WeightedDescriptor):
    """Weights are [D, H, W, I / groups, O] in both layouts."""

    data_layout: DataLayout = DataLayout.NDHWC
    groups: int = 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TransposeConvolution2dDescriptor(Window2dDescriptor, WeightedDescriptor):
    """Weights as for Convolution2d. Pads crop the result; `output_shape` crops or extends its end."""

    groups: int = 1
    output_shape_enabled: bool = False
    output_shape: Shape = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FullyConnectedDescriptor(WeightedDescriptor):
    """Weights are [K, N], or [N, K] if transposed. x is flattened to [rows, K] unless `keep_dims`."""

    transpose_weight_matrix: bool = False
    constant_weights: bool = True  # a hint only: weights may always arrive at run time
    keep_dims: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BatchMatMulDescriptor(Descriptor):
    """Batch axes broadcast. The adjoint of a real matrix is its transpose.

    With a channels-last layout the matrix axes are the two before the last.
    """

    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    data_layout_x: DataLayout = DataLayout.NCHW
    data_layout_y: DataLayout = DataLayout.NCHW


def output_channel_axis(d: WeightedDescriptor) -> int:
    """The axis of the weights that runs along output channels, and so along per-axis scales."""
    if isinstance(d, FullyConnectedDescriptor):
        return 0 if d.transpose_weight_matrix else 1
    return {DepthwiseConvolution2dDescriptor: 3, Convolution3dDescriptor: 4}.get(type(d), 0)


def _product_types(d: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
    x, weights = inputs[:2]
    if x.data_type.is_quantized:
        yield from one_of("weight", weights, QUANTIZED)
        yield from one_of("output", outputs[0], (*QUANTIZED, DataType.Signed32))
    else:
        keeps_sums = (x.data_type, outputs[0].data_type) == (DataType.Float16, DataType.Float32)
        yield from same_type(NUMBER)(d, inputs[:2], () if keeps_sums else outputs)


def _weighted_types(d: WeightedDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    x, weights, *bias = inputs
    yield from _product_types(d, inputs, outputs)
    if weights.axis not in (None, output_channel_axis(d)):
        yield f"weight scales must run along axis {output_channel_axis(d)}, found axis {weights.axis}"
    if d.clamp is not None and outputs[0].data_type in INTEGER:
        yield "an integer output cannot be clamped"
    if bias and x.data_type.is_quantized:
        yield from one_of("bias", bias[0], INTEGER)
        if bias[0].quantization and np.size(bias[0].scale) in (1, np.size(weights.scale)):
            error = np.abs(np.multiply(x.scale, weights.scale) - bias[0].scale)
            if error.max() > 0.02 * outputs[0].scale:  # TFLite's tolerance
                yield "the bias scale must be the input scale times the weight scale"
    elif bias and x.data_type in FLOAT:
        yield from one_of("bias", bias[0], FLOAT)
    elif bias:
        yield from matching("input", x, "bias", bias[0])


def _check_bias_and_clamp(d: WeightedDescriptor, bias: Infos, channels: Size) -> None:
    require(d.bias_enabled in (None, bool(bias)), f"bias_enabled is {d.bias_enabled}, with {len(bias)} bias")
    for info in bias:
        require(dims.may_equal(info.num_elements, channels), f"bias {info.shape} needs {channels} elements")
    if d.clamp is not None:
        valid = isinstance(d.clamp, tuple) and [isinstance(v, int | float) for v in d.clamp] == [True, True]
        require(valid and d.clamp[0] <= d.clamp[1], f"clamp must be (lower, upper), found {d.clamp}")


def _check_groups(groups: int, channels: Size, per_group: Size, filters: Size) -> None:
    require_sizes("groups", (groups,), 1)
    require(
        dims.may_equal(channels, per_group * groups) and dims.may_equal(filters % groups, 0),
        f"{filters} filters over {per_group} channels in {groups} group(s) do not fit {channels} channels",
    )


def _define_weighted(layer_type: LayerType, descriptor_type: type[Descriptor]) -> Any:
    return define(layer_type, descriptor_type, inputs=(2, 3), types=_weighted_types, per_axis_inputs=(1, 2))


def _filters_2d(d: Any, x: TensorInfo, weights: TensorInfo, bias: Infos) -> tuple[Size, Shape, Shape, Size]:
    batch, sizes, channels = split_image(d.data_layout, x)
    require_rank("the weights", weights, 4)
    filters, kernel, per_group = split_image(d.data_layout, weights)
    _check_groups(d.groups, channels, per_group, filters)
    _check_bias_and_clamp(d, bias, filters)
    return batch, sizes, kernel, filters


@_define_weighted(LayerType.Convolution2d, Convolution2dDescriptor)
def _convolution(d: Convolution2dDescriptor, x: TensorInfo, w: TensorInfo, *bias: TensorInfo) -> TensorInfo:
    batch, sizes, kernel, filters = _filters_2d(d, x, w, bias)
    return x.with_shape(join_image(d.data_layout, batch, window_of(d, kernel).output_sizes(sizes), filters))


@_define_weighted(LayerType.TransposeConvolution2d, TransposeConvolution2dDescriptor)
def _transpose_convolution(
    d: TransposeConvolution2dDescriptor, x: TensorInfo, w: TensorInfo, *bias: TensorInfo
) -> TensorInfo:
    batch, sizes, kernel, filters = _filters_2d(d, x, w, bias)
    window = window_of(d, kernel)
    window.validate()
    if d.output_shape_enabled:
        require_sizes("output_shape", d.output_shape, count=4)
        stated_batch, result, stated_filters = split_image(d.data_layout, TensorInfo(d.output_shape))
        require(
            dims.shapes_may_equal((stated_batch, stated_filters), (batch, filters)),
            f"output_shape {d.output_shape} must have batch {batch} and {filters} channels",
        )
    else:
        geometry = zip(sizes, window.strides, window.spans, window.pads, strict=True)
        result = tuple((size - 1) * stride + span - sum(pads) for size, stride, span, pads in geometry)
        require_sizes("the size left after cropping", result, 1)
    return x.with_shape(join_image(d.data_layout, batch, result, filters))


@_define_weighted(LayerType.DepthwiseConvolution2d, DepthwiseConvolution2dDescriptor)
def _depthwise(
    d: DepthwiseConvolution2dDescriptor, x: TensorInfo, w: TensorInfo, *bias: TensorInfo
) -> TensorInfo:
    batch, sizes, channels = split_image(d.data_layout, x)
    require_rank("the weights", w, 4)
    require(
        w.shape[0] == 1 and channels != 0 and dims.may_equal(w.shape[3] % channels, 0),
        f"weights {w.shape} must be [1, H, W, a multiple of {channels}]",
    )
    _check_bias_and_clamp(d, bias, w.shape[3])
    sizes = window_of(d, w.shape[1:3]).output_sizes(sizes)
    return x.with_shape(join_image(d.data_layout, batch, sizes, w.shape[3]))


@_define_weighted(LayerType.Convolution3d, Convolution3dDescriptor)
def _convolution3d(d: Convolution3dDescriptor, x: TensorInfo, w: TensorInfo, *bias: TensorInfo) -> TensorInfo:
    batch, sizes, channels = split_image(d.data_layout, x, 5)
    require_rank("the weights", w, 5)
    _check_groups(d.groups, channels, w.shape[3], w.shape[4])
    _check_bias_and_clamp(d, bias, w.shape[4])
    sizes = window_of(d, w.shape[:3]).output_sizes(sizes)
    return x.with_shape(join_image(d.data_layout, batch, sizes, w.shape[4]))


@_define_weighted(LayerType.FullyConnected, FullyConnectedDescriptor)
def _fully_connected(
    d: FullyConnectedDescriptor, x: TensorInfo, w: TensorInfo, *bias: TensorInfo
) -> TensorInfo:
    require_rank("the weights", w, 2)
    depth, units = w.shape[::-1] if d.transpose_weight_matrix else w.shape
    _check_bias_and_clamp(d, bias, units)
    if d.keep_dims:
        require(x.rank and dims.may_equal(x.shape[-1], depth), f"input {x.shape} must end in {depth}")
        return x.with_shape((*x.shape[:-1], units))
    fits = depth != 0 and dims.may_equal(x.num_elements % depth, 0)
    require(fits, f"input {x.shape} does not flatten to rows of {depth}")
    return x.with_shape((x.num_elements // depth, units))


def matrix_axes_last(rank: int, layout: DataLayout, transposed: bool) -> tuple[int, ...]:
    """The transposition that makes a BatchMatMul operand [*batch, rows, columns]."""
    axes = list(range(rank))
    if layout.channels_last:
        axes[-3:] = axes[-1], axes[-3], axes[-2]
    if transposed:
        axes[-2:] = axes[-1], axes[-2]
    return tuple(axes)


@define(LayerType.BatchMatMul, BatchMatMulDescriptor, inputs=2, types=_product_types)
def _batch_matmul(d: BatchMatMulDescriptor, x: TensorInfo, y: TensorInfo) -> TensorInfo:
    channels_last = d.data_layout_x.channels_last
    require(channels_last == d.data_layout_y.channels_last, "both operands need the same kind of layout")
    require(min(x.rank, y.rank) >= 2 + channels_last, f"{x.shape} and {y.shape} must both hold matrices")
    both = (d.transpose_x and d.adjoint_x) or (d.transpose_y and d.adjoint_y)
    require(not both, "transpose and adjoint exclude each other")
    a = [x.shape[axis] for axis in matrix_axes_last(x.rank, d.data_layout_x, d.transpose_x or d.adjoint_x)]
    b = [y.shape[axis] for axis in matrix_axes_last(y.rank, d.data_layout_y, d.transpose_y or d.adjoint_y)]
    require(dims.may_equal(a[-1], b[-2]), f"inner sizes {a[-1]} and {b[-2]} differ")
    batch = broadcast(tuple(a[:-2]), tuple(b[:-2]))
    return x.with_shape((*batch[:-1], a[-2], b[-1], batch[-1]) if channels_last else (*batch, a[-2], b[-1]))
