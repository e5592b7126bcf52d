"""Convolutions become channels-last, and transposes sink until they cancel or reach the network's end.

A layer that reads a transposed tensor is restated on the tensor from before, and transposed afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .. import layers
from ..core.tensor_info import DataLayout
from ..graph import Layer, Tensor
from ..layers import LayerType, ReshapeDescriptor, SliceDescriptor, SplitterDescriptor, StridedSliceDescriptor
from ..layers.definition import Descriptor
from ..layers.moving import inverse_permutation
from ..layers.reducing import reduced_axes
from ..layers.shapes import from_channels_last
from .patterns import ELEMENTWISE
from .rewriting import CONVOLUTIONS, Editor, meaning, rewrites
from .transposing import Axes, axes_of, can_transpose, moves_no_data, permuted, transpose

_WEIGHTS_FOLLOW_LAYOUT = (LayerType.Convolution2d, LayerType.TransposeConvolution2d)
_WITH_LAYOUT = (
    LayerType.Pooling2d, LayerType.Pooling3d, LayerType.Resize, LayerType.BatchNormalization,
    LayerType.InstanceNormalization, LayerType.L2Normalization, LayerType.Normalization,
    LayerType.SpaceToDepth, LayerType.DepthToSpace, LayerType.SpaceToBatchNd, LayerType.BatchToSpaceNd,
)  # fmt: skip
_ANY_ORDER = (
    *ELEMENTWISE, LayerType.Activation, LayerType.ElementwiseUnary, LayerType.Cast, LayerType.Quantize,
    LayerType.Dequantize, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16,
    LayerType.FakeQuantization,
)  # fmt: skip


class _Restated(NamedTuple):
    descriptor: Descriptor | None
    inputs: int | None = None  # how many of the inputs are transposed; None for all
    result_axes: Axes | None = None  # if they differ from the input's


# From a layer, its descriptor, the transposition of its input and the inverse of that.
_Restate = Callable[[Layer, Any, Axes, Axes], _Restated | None]


def _channels_first(rank: int) -> Axes:
    return from_channels_last(DataLayout.NCHW, rank)


def _other_layout(layer: Layer, d: Any, axes: Axes, back: Axes) -> _Restated | None:
    if d.data_layout.channels_last:
        return None
    d = replace(d, data_layout=DataLayout.NDHWC if len(axes) == 5 else DataLayout.NHWC)
    if getattr(d, "output_shape_enabled", False):
        d = replace(d, output_shape=permuted(d.output_shape, back))
    return _Restated(d, 2 if layer.layer_type in _WEIGHTS_FOLLOW_LAYOUT else 1)


def _other_axis(layer: Layer, d: Any, axes: Axes, back: Axes) -> _Restated:
    return _Restated(replace(d, axis=axes[d.axis]))


def _softmax(layer: Layer, d: layers.SoftmaxDescriptor, axes: Axes, back: Axes) -> _Restated | None:
    """Only along the channels: otherwise it would leave contiguous rows."""
    return _other_axis(layer, d, axes, back) if axes[d.axis] == len(axes) - 1 else None


def _gather(layer: Layer, d: layers.GatherDescriptor, axes: Axes, back: Axes) -> _Restated | None:
    plain = layer.inputs[1].info.rank == 1 and d.batch_dims == 0
    return _Restated(replace(d, axis=axes[d.axis]), 1) if plain else None


def _without(axes: Axes, dropped: Sequence[int]) -> Axes:
    kept = [axis for axis in axes if axis not in dropped]
    return tuple(map(sorted(kept).index, kept))


def _reduce(layer: Layer, d: layers.ReduceDescriptor, axes: Axes, back: Axes) -> _Restated:
    reduced = permuted(axes, reduced_axes(d, len(axes)))
    return _Restated(replace(d, axis=reduced), None, axes if d.keep_dims else _without(axes, reduced))


def _arg_min_max(layer: Layer, d: layers.ArgMinMaxDescriptor, axes: Axes, back: Axes) -> _Restated:
    return _Restated(replace(d, axis=axes[d.axis]), None, _without(axes, [axes[d.axis]]))


def _strided_slice(
    layer: Layer, d: layers.StridedSliceDescriptor, axes: Axes, back: Axes
) -> _Restated | None:
    if d.shrink_axis_mask or d.ellipsis_mask or d.new_axis_mask:
        return None
    count = len(d.begin)
    begin, end, stride = (
        permuted(given + (1,) * (len(axes) - count), back) for given in (d.begin, d.end, d.stride)
    )
    begin_mask, end_mask = (
        sum(1 << new for new, old in enumerate(back) if old >= count or mask >> old & 1)
        for mask in (d.begin_mask, d.end_mask)
    )
    return _Restated(StridedSliceDescriptor(begin, end, stride, begin_mask, end_mask))


def _reshape(layer: Layer, d: layers.ReshapeDescriptor, axes: Axes, back: Axes) -> _Restated | None:
    """One that keeps batch and channels, as around a 1-D convolution, only regroups the pixels."""
    old, new = layer.inputs[0].shape, layer.outputs[0].shape
    if len(new) < 3 or old[:2] != new[:2]:
        return None
    return _Restated(ReshapeDescriptor((new[0], *new[2:], new[1])), None, _channels_first(len(new)))


_RESTATE: dict[LayerType, _Restate] = {
    **dict.fromkeys(CONVOLUTIONS + _WITH_LAYOUT, _other_layout),
    **dict.fromkeys(_ANY_ORDER, lambda layer, d, axes, back: _Restated(None)),
    **dict.fromkeys((LayerType.Concat, LayerType.ChannelShuffle, LayerType.CumSum), _other_axis),
    **dict.fromkeys((LayerType.Softmax, LayerType.LogSoftmax), _softmax),
    LayerType.ArgMinMax: _arg_min_max,
    LayerType.Gather: _gather,
    LayerType.Reduce: _reduce,
    LayerType.Reshape: _reshape,
    LayerType.StridedSlice: _strided_slice,
    LayerType.Pad: lambda _, d, axes, back: _Restated(replace(d, pad_list=permuted(d.pad_list, back))),
    LayerType.Tile: lambda _, d, axes, back: _Restated(replace(d, multiples=permuted(d.multiples, back))),
    LayerType.Slice: lambda _, d, axes, back: _Restated(
        SliceDescriptor(permuted(d.begin, back), permuted(d.size, back))
    ),
    LayerType.Splitter: lambda _, d, axes, back: _Restated(
        SplitterDescriptor(
            *(tuple(permuted(box, back) for box in part) for part in (d.view_origins, d.view_sizes))
        )
    ),
}


def _sinking_axes(layer: Layer, layer_type: LayerType) -> Axes | None:
    """The transposition that is worth moving below the layer."""
    if layer_type in CONVOLUTIONS:
        return _channels_first(layer.inputs[0].info.rank)
    joins = layer_type in _ANY_ORDER or layer_type is LayerType.Concat
    operands = [tensor for tensor in layer.inputs[: None if joins else 1] if tensor.value is None]
    rank = max(tensor.info.rank for tensor in layer.inputs[: None if joins else 1])
    found = [axes_of(tensor) if tensor.info.rank == rank else None for tensor in operands]
    if rank > 2 and _channels_first(rank) in found:
        return _channels_first(rank)
    axes = next(filter(None, found), None)
    if axes is None or layer_type not in _ANY_ORDER:
        return None
    free = (
        own == axes or (tensor.info.rank == rank and moves_no_data(tensor.shape, inverse_permutation(axes)))
        for tensor, own in zip(operands, found, strict=True)
    )
    return axes if all(free) else None


@rewrites(*_RESTATE, LayerType.Transpose, needs=(*CONVOLUTIONS, LayerType.Transpose))
def channels_last(editor: Editor, layer: Layer) -> Sequence[Tensor] | None:
    layer_type, d = meaning(layer)
    if layer_type is LayerType.Transpose:
        joins = axes_of(layer.outputs[0]) is not None and axes_of(layer.inputs[0]) is not None
        return [transpose(editor, layer.inputs[0], d.dim_mappings)] if joins else None
    if layer_type in CONVOLUTIONS and d.data_layout.channels_last:
        return None
    if (axes := _sinking_axes(layer, layer_type)) is None:
        return None
    back = inverse_permutation(axes)
    restated = _RESTATE[layer_type](layer, d, axes, back)
    if restated is None:
        return None
    moved = layer.inputs[: restated.inputs]
    if not all(map(can_transpose, (*moved, *layer.outputs))):
        return None
    inputs = [*(transpose(editor, tensor, back) for tensor in moved), *layer.inputs[len(moved) :]]
    result_axes = axes if restated.result_axes is None else restated.result_axes
    return [
        transpose(editor, result, result_axes) for result in editor.redo(layer, inputs, restated.descriptor)
    ]
