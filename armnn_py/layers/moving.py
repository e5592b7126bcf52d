"""Layers that rearrange elements. They copy stored values; only Concat and Stack requantize."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Dim, Shape, Size
from ..core.tensor_info import DataLayout, TensorInfo
from .definition import MANY, Descriptor, define, define_spelling
from .layer_type import LayerType
from .shapes import (
    broadcast,
    checked_axis,
    join_image,
    replaced,
    require_pairs,
    require_shape,
    require_sizes,
    split_image,
)
from .type_rules import ANY, same_type

MOVES = same_type(ANY)


@dataclass(frozen=True, eq=False, repr=False)
class ReshapeDescriptor(Descriptor):
    target_shape: Shape = ()  # one size may be -1


@define(LayerType.Reshape, ReshapeDescriptor, types=MOVES)
def _reshape(d: ReshapeDescriptor, x: TensorInfo) -> TensorInfo:
    shape = d.target_shape
    require_sizes("target_shape", shape, -1)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) != 0:
        shape = replaced(shape, shape.index(-1), x.num_elements // rest)
    if -1 in shape or not dims.may_equal(math.prod(shape), x.num_elements):
        require(False, f"shape {x.shape} cannot be reshaped to {d.target_shape}")
    return x.with_shape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class TransposeDescriptor(Descriptor):
    """Output axis i comes from input axis `dim_mappings[i]`, as in numpy."""

    dim_mappings: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class PermuteDescriptor(Descriptor):
    """Input axis i goes to output axis `dim_mappings[i]`."""

    dim_mappings: tuple[int, ...] = ()


def inverse_permutation(mapping: tuple[int, ...]) -> tuple[int, ...]:
    require_sizes("dim_mappings", mapping)
    require(sorted(mapping) == list(range(len(mapping))), f"{mapping} is not a permutation")
    return tuple(map(mapping.index, range(len(mapping))))


@define(LayerType.Transpose, TransposeDescriptor, types=MOVES)
def _transpose(d: TransposeDescriptor, x: TensorInfo) -> TensorInfo:
    require(len(inverse_permutation(d.dim_mappings)) == x.rank, f"dim_mappings must name {x.rank} axes")
    return x.with_shape(x.shape[axis] for axis in d.dim_mappings)


define_spelling(
    LayerType.Permute,
    PermuteDescriptor,
    LayerType.Transpose,
    lambda d: TransposeDescriptor(inverse_permutation(d.dim_mappings)),
)


@dataclass(frozen=True, eq=False, repr=False)
class ConcatDescriptor(Descriptor):
    axis: int = 0


@define(LayerType.Concat, ConcatDescriptor, inputs=(1, MANY), types=MOVES)
def _concat(d: ConcatDescriptor, *inputs: TensorInfo) -> TensorInfo:
    first = inputs[0]
    axis = checked_axis(d.axis, first.rank)
    for x in inputs:
        fits = x.rank == first.rank and dims.shapes_may_equal(*(replaced(t.shape, axis) for t in (first, x)))
        require(fits, f"shapes {first.shape} and {x.shape} differ outside axis {axis}")
    return first.with_shape(replaced(first.shape, axis, sum(x.shape[axis] for x in inputs)))


@dataclass(frozen=True, eq=False, repr=False)
class StackDescriptor(Descriptor):
    axis: int = 0
    num_inputs: int | None = None  # this and input_shape are checked if given
    input_shape: Shape | None = None


@define(LayerType.Stack, StackDescriptor, inputs=(1, MANY), types=MOVES)
def _stack(d: StackDescriptor, *inputs: TensorInfo) -> TensorInfo:
    require(d.num_inputs in (None, len(inputs)), f"num_inputs is {d.num_inputs}, found {len(inputs)}")
    shape = inputs[0].shape if d.input_shape is None else d.input_shape
    require_sizes("input_shape", shape)
    for slot, x in enumerate(inputs):
        require_shape(f"input {slot}", x, shape)
    axis = checked_axis(d.axis, len(shape) + 1)
    return inputs[0].with_shape((*shape[:axis], len(inputs), *shape[axis:]))


class PaddingMode(enum.Enum):
    Constant = 0
    Reflect = 1  # the edge is not repeated
    Symmetric = 2  # the edge is repeated
    Edge = 3
    Wrap = 4


@dataclass(frozen=True, eq=False, repr=False)
class PadDescriptor(Descriptor):
    """`pad_value` is the stored value: pass a quantized tensor's offset to pad with real zero."""

    pad_list: tuple[tuple[Size, Size], ...] = ()
    pad_value: float = 0.0
    padding_mode: PaddingMode = PaddingMode.Constant


@define(LayerType.Pad, PadDescriptor, types=MOVES)
def _pad(d: PadDescriptor, x: TensorInfo) -> TensorInfo:
    require_pairs("pad_list", d.pad_list, x.rank)
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, d.pad_list, strict=True))
    if d.padding_mode is not PaddingMode.Constant:
        require(0 not in x.shape or 0 in shape, f"the empty shape {x.shape} has no values to pad with")
    return x.with_shape(shape)


@dataclass(frozen=True, eq=False, repr=False)
class TileDescriptor(Descriptor):
    multiples: Shape = ()


@define(LayerType.Tile, TileDescriptor, types=MOVES)
def _tile(d: TileDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("multiples", d.multiples, count=x.rank)
    return x.with_shape(size * count for size, count in zip(x.shape, d.multiples, strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class BroadcastToDescriptor(Descriptor):
    broadcast_to_shape: Shape = ()


@define(LayerType.BroadcastTo, BroadcastToDescriptor, types=MOVES)
def _broadcast_to(d: BroadcastToDescriptor, x: TensorInfo) -> TensorInfo:
    shape = d.broadcast_to_shape
    require_sizes("broadcast_to_shape", shape)
    require(dims.shapes_may_equal(broadcast(x.shape, shape), shape), f"{x.shape} does not stretch to {shape}")
    return x.with_shape(shape)


@define(
    LayerType.ReverseV2,
    inputs=2,
    types=same_type(ANY, indices=(1,)),
    known_inputs=lambda d: (1,),
    needs_known=False,
)
def _reverse(d: None, x: TensorInfo, axes: TensorInfo, *, known: np.ndarray | None) -> TensorInfo:
    """Axes that arrive at run time are checked like indices, and one that repeats counts once."""
    require(x.rank or axes.num_elements == 0, "a scalar has no axis to reverse")
    reversed_axes = [] if known is None else [checked_axis(axis, x.rank) for axis in known.ravel().tolist()]
    require(len(set(reversed_axes)) == len(reversed_axes), f"axes {reversed_axes} repeat")
    return x


@dataclass(frozen=True, eq=False, repr=False)
class ChannelShuffleDescriptor(Descriptor):
    """Reads the axis as [num_groups, rest] and writes it as [rest, num_groups]."""

    num_groups: int = 1
    axis: int = 0


def _exact_quotient(what: str, size: Size, divisor: int) -> Size:
    require(isinstance(size, Dim) or size % divisor == 0, f"{what} {size} is not a multiple of {divisor}")
    return size // divisor


@define(LayerType.ChannelShuffle, ChannelShuffleDescriptor, types=MOVES)
def _channel_shuffle(d: ChannelShuffleDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("num_groups", (d.num_groups,), 1)
    _exact_quotient("the axis' size", x.shape[checked_axis(d.axis, x.rank)], d.num_groups)
    return x


@dataclass(frozen=True, eq=False, repr=False)
class SpaceToDepthDescriptor(Descriptor):
    """Block cell (y, x) of channel c is channel `(y * block_size + x) * C + c`, in both layouts."""

    block_size: int = 1
    data_layout: DataLayout = DataLayout.NHWC


DepthToSpaceDescriptor = SpaceToDepthDescriptor


@define(LayerType.SpaceToDepth, SpaceToDepthDescriptor, types=MOVES)
def _space_to_depth(d: SpaceToDepthDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("block_size", (d.block_size,), 1)
    batch, sizes, channels = split_image(d.data_layout, x)
    sizes = tuple(_exact_quotient("the spatial size", size, d.block_size) for size in sizes)
    return x.with_shape(join_image(d.data_layout, batch, sizes, channels * d.block_size**2))


@define(LayerType.DepthToSpace, DepthToSpaceDescriptor, types=MOVES)
def _depth_to_space(d: DepthToSpaceDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("block_size", (d.block_size,), 1)
    batch, sizes, channels = split_image(d.data_layout, x)
    channels = _exact_quotient("the channel count", channels, d.block_size**2)
    return x.with_shape(join_image(d.data_layout, batch, [size * d.block_size for size in sizes], channels))


@dataclass(frozen=True, eq=False, repr=False)
class SpaceToBatchNdDescriptor(Descriptor):
    """One block size a spatial axis. Block cell i of image n is batch `i * N + n`; padding is real zero."""

    block_shape: tuple[int, ...] = (1, 1)
    pad_list: tuple[tuple[Size, Size], ...] = ((0, 0), (0, 0))
    data_layout: DataLayout = DataLayout.NCHW


@dataclass(frozen=True, eq=False, repr=False)
class BatchToSpaceNdDescriptor(Descriptor):
    block_shape: tuple[int, ...] = (1, 1)
    crops: tuple[tuple[Size, Size], ...] = ((0, 0), (0, 0))
    data_layout: DataLayout = DataLayout.NCHW


@define(LayerType.SpaceToBatchNd, SpaceToBatchNdDescriptor, types=MOVES)
def _space_to_batch(d: SpaceToBatchNdDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("block_shape", d.block_shape, 1)
    require_pairs("pad_list", d.pad_list, len(d.block_shape))
    batch, sizes, channels = split_image(d.data_layout, x, len(d.block_shape) + 2)
    sizes = tuple(
        _exact_quotient("the padded size", size + sum(pads), block)
        for size, pads, block in zip(sizes, d.pad_list, d.block_shape, strict=True)
    )
    return x.with_shape(join_image(d.data_layout, batch * math.prod(d.block_shape), sizes, channels))


@define(LayerType.BatchToSpaceNd, BatchToSpaceNdDescriptor, types=MOVES)
def _batch_to_space(d: BatchToSpaceNdDescriptor, x: TensorInfo) -> TensorInfo:
    require_sizes("block_shape", d.block_shape, 1)
    require_pairs("crops", d.crops, len(d.block_shape))
    batch, sizes, channels = split_image(d.data_layout, x, len(d.block_shape) + 2)
    sizes = tuple(n * block - sum(crop) for n, block, crop in zip(sizes, d.block_shape, d.crops, strict=True))
    require_sizes("the size left after cropping", sizes)
    batch = _exact_quotient("the batch", batch, math.prod(d.block_shape))
    return x.with_shape(join_image(d.data_layout, batch, sizes, channels))
