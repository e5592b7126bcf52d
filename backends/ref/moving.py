"""Layers that rearrange elements."""

import math

import numpy as np

from armnn_py import (
    BatchToSpaceNdDescriptor,
    BroadcastToDescriptor,
    ChannelShuffleDescriptor,
    ConcatDescriptor,
    LayerType,
    PadDescriptor,
    PaddingMode,
    ReshapeDescriptor,
    SliceDescriptor,
    SpaceToBatchNdDescriptor,
    SpaceToDepthDescriptor,
    SplitterDescriptor,
    StackDescriptor,
    StridedSliceDescriptor,
    TensorInfo,
    TileDescriptor,
    TransposeDescriptor,
)
from armnn_py.layers.quantized import stored_value
from armnn_py.layers.shapes import replaced
from armnn_py.layers.slicing import strided_walks

from .indexing import checked_indices
from .table import RefOperand, computes, requantize
from .windows import channels_last, in_layout


@computes(LayerType.Reshape)
def _reshape(d: ReshapeDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return x.stored.reshape(out.shape)


@computes(LayerType.Transpose)
def _transpose(d: TransposeDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return x.stored.transpose(d.dim_mappings)


@computes(LayerType.Concat)
def _concat(d: ConcatDescriptor, out: TensorInfo, *inputs: RefOperand) -> np.ndarray:
    return np.concatenate([requantize(x, out) for x in inputs], d.axis)


@computes(LayerType.Pad)
def _pad(d: PadDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    if x.info.rank == 0:
        return x.stored
    if d.padding_mode is PaddingMode.Constant or out.num_elements == 0:
        return np.pad(x.stored, d.pad_list, constant_values=stored_value(d.pad_value, out.data_type))
    return np.pad(x.stored, d.pad_list, d.padding_mode.name.lower())  # type: ignore[call-overload]


@computes(LayerType.Stack)
def _stack(d: StackDescriptor, out: TensorInfo, *inputs: RefOperand) -> np.ndarray:
    return np.stack([requantize(x, out) for x in inputs], d.axis)


@computes(LayerType.Tile)
def _tile(d: TileDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return np.tile(x.stored, d.multiples)


@computes(LayerType.BroadcastTo)
def _broadcast_to(d: BroadcastToDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return np.broadcast_to(x.stored, out.shape)


@computes(LayerType.ReverseV2)
def _reverse(d: None, out: TensorInfo, x: RefOperand, axes: RefOperand) -> np.ndarray:
    return np.flip(x.stored, np.unique(checked_indices(axes.stored, x.info.rank)).tolist())


def _box(x: RefOperand, start: tuple[int, ...], out: TensorInfo) -> np.ndarray:
    return x.stored[tuple(slice(first, first + size) for first, size in zip(start, out.shape, strict=False))]


@computes(LayerType.Slice)
def _slice(d: SliceDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    return _box(x, d.begin, out)


@computes(LayerType.Splitter)
def _splitter(d: SplitterDescriptor, outs: list[TensorInfo], x: RefOperand) -> list[np.ndarray]:
    return [_box(x, origin, out) for origin, out in zip(d.view_origins, outs, strict=True)]


@computes(LayerType.StridedSlice)
def _strided_slice(d: StridedSliceDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    walks = strided_walks(d, x.info.shape)[0]
    rest = x.stored[tuple(slice(walk.start, None, walk.step) for walk in walks)]
    return rest[tuple(slice(walk.length) for walk in walks)]


@computes(LayerType.ChannelShuffle)
def _channel_shuffle(d: ChannelShuffleDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    axis = d.axis % out.rank
    return x.stored.reshape(replaced(out.shape, axis, d.num_groups, -1)).swapaxes(axis, axis + 1)


@computes(LayerType.SpaceToDepth)
def _space_to_depth(d: SpaceToDepthDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    image, block = channels_last(x.stored, d.data_layout), d.block_size
    cells = [image[:, row::block, column::block] for row, column in np.ndindex(block, block)]
    return in_layout(np.concatenate(cells, -1), d.data_layout)


@computes(LayerType.DepthToSpace)
def _depth_to_space(d: SpaceToDepthDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    image, block = channels_last(x.stored, d.data_layout), d.block_size
    batch, height, width, _ = image.shape
    cells = image.reshape(batch, height, width, block, block, -1).swapaxes(2, 3)
    return in_layout(cells.reshape(batch, height * block, width * block, -1), d.data_layout)


def _block_cells(block_shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """For each cell of a block, that cell of all blocks."""
    return [
        (slice(None), *(slice(i, None, size) for i, size in zip(cell, block_shape, strict=True)))
        for cell in np.ndindex(*block_shape)
    ]


@computes(LayerType.SpaceToBatchNd)
def _space_to_batch(d: SpaceToBatchNdDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    pads = [(0, 0), *d.pad_list, (0, 0)]
    image = np.pad(channels_last(x.stored, d.data_layout), pads, constant_values=x.info.offset)
    return in_layout(np.concatenate([image[cell] for cell in _block_cells(d.block_shape)]), d.data_layout)


@computes(LayerType.BatchToSpaceNd)
def _batch_to_space(d: BatchToSpaceNdDescriptor, out: TensorInfo, x: RefOperand) -> np.ndarray:
    parts = np.split(channels_last(x.stored, d.data_layout), math.prod(d.block_shape))
    image = np.empty(np.multiply(parts[0].shape, (1, *d.block_shape, 1)), out.dtype)
    for cell, part in zip(_block_cells(d.block_shape), parts, strict=True):
        image[cell] = part
    kept = (slice(before, -after or None) for before, after in d.crops)
    return in_layout(image[:, *kept], d.data_layout)
