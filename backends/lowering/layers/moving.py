"""Layers that rearrange elements. Most are only another view of their input."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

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
from armnn_py.core.sizes import never_above, same
from armnn_py.core.sizes.dims import Size, is_fixed
from armnn_py.layers.shapes import replaced
from armnn_py.layers.slicing import strided_walks

from .. import expr as ex
from ..encoding import requantize
from ..numbers import sized
from ..program import Operand, Program, lowers
from ..view import I32, View, name_of
from .images import channels_last, in_layout
from .indexing import checked_index, take
from .ordering import Order


def _interleaved(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(itertools.chain.from_iterable(zip(first, second, strict=True)))


def _reshaped(p: Program, view: View, shape: Sequence[int]) -> View:
    """If that takes a copy, what is innermost in memory stays so: a channels-last image remains one."""
    if reshaped := view.try_reshape(shape):
        return reshaped
    # Blocks are the runs of axes that the old and the new shape have in common.
    old, new = (set(itertools.accumulate(sizes, operator.mul, initial=1)) for sizes in (view.shape, shape))
    blocks: list[list[int]] = []
    for axis, size in enumerate(view.shape):
        if size > 1 and math.prod(view.shape[:axis]) in old & new:
            blocks.append([])
        if size > 1:
            blocks[-1].append(axis)
    inner = next((block for block in blocks if any(same(view.strides[axis], 1) for axis in block)), [])
    order = Order((*(axis for axis in range(len(view.shape)) if axis not in inner), *inner))
    return order.leave(p.dense(order.enter(view))).reshape(shape)


@lowers(LayerType.Reshape)
def _reshape(p: Program, d: ReshapeDescriptor, out: TensorInfo, x: Operand) -> View:
    return _reshaped(p, x.view, out.shape)


@lowers(LayerType.Transpose)
def _transpose(p: Program, d: TransposeDescriptor, out: TensorInfo, x: Operand) -> View:
    return x.view.transpose(d.dim_mappings)


def _joined(p: Program, out: TensorInfo, inputs: Sequence[Operand], axis: int, order: Order) -> View:
    result, start, axis = p.empty(order.arrange(out.shape), name_of(out.dtype)), 0, order.position(axis)
    for x in inputs:
        view, same = order.enter(x.view), x.info.quantization == out.quantization
        p.store(
            result.slice(axis, start, view.shape[axis]), view if same else requantize(x.viewed(view), out)
        )
        start += view.shape[axis]
    return order.leave(result)


@lowers(LayerType.Concat)
def _concat(p: Program, d: ConcatDescriptor, out: TensorInfo, *inputs: Operand) -> View:
    return _joined(p, out, inputs, d.axis, Order.of(*(x.view for x in inputs)))


@lowers(LayerType.Stack)
def _stack(p: Program, d: StackDescriptor, out: TensorInfo, *inputs: Operand) -> View:
    shape = replaced(out.shape, d.axis % out.rank, 1)
    planes = [x.viewed(x.view.reshape(shape)) for x in inputs]
    return _joined(p, out, planes, d.axis, Order(tuple(range(out.rank))))


def padded(p: Program, view: View, pads: Sequence[tuple[int, int]], filler: View) -> View:
    """A copy with the one element of `filler` around it."""
    if not any(map(any, pads)):
        return view
    result = inside = p.empty(
        [size + sum(pair) for size, pair in zip(view.shape, pads, strict=True)], view.dtype
    )
    for axis, (size, (before, after)) in enumerate(zip(view.shape, pads, strict=True)):
        p.store(inside.slice(axis, 0, before), filler)
        p.store(inside.slice(axis, before + size, after), filler)
        inside = inside.slice(axis, before, size)
    p.store(inside, view)
    return result


def real_zero(p: Program, info: TensorInfo) -> View:
    return p.filled((), info.offset, info.data_type)


def _padding_sources(p: Program, mode: PaddingMode, size: Size, before: Size, after: Size) -> View:
    """For each position along a padded axis, the one that it repeats."""
    if is_fixed(size, before, after):
        positions = np.arange(size, dtype=np.int32)
        return p.constant(np.pad(positions, (before, after), mode.name.lower()))  # type: ignore[call-overload]
    shape = (before + size + after,)
    position = p.counting(shape) - sized(before, I32)
    if mode is PaddingMode.Edge:
        return p.map(shape, ex.minimum(ex.maximum(position, 0), sized(size - 1, I32)))
    period = sized({PaddingMode.Reflect: 2 * size - 2, PaddingMode.Symmetric: 2 * size}.get(mode, size), I32)
    phase = ex.apply("rem", ex.apply("rem", position, period) + period, period)
    mirrored = period - phase - int(mode is PaddingMode.Symmetric)
    return p.map(shape, phase if mode is PaddingMode.Wrap else ex.minimum(phase, mirrored))


@lowers(LayerType.Pad)
def _pad(p: Program, d: PadDescriptor, out: TensorInfo, x: Operand) -> View:
    view = x.view
    if d.padding_mode is PaddingMode.Constant:
        order, filler = Order.of(view), p.filled((), d.pad_value, out.data_type)
        # A free margin gets two more, which are left out again. Then it needs no plans for being 0 or 1.
        spare = [[0 if is_fixed(n) or never_above(2, n) else 2 for n in pair] for pair in d.pad_list]
        pads = [(a + more[0], b + more[1]) for (a, b), more in zip(d.pad_list, spare, strict=True)]
        view = order.leave(padded(p, order.enter(view), order.arrange(pads), filler))
        return view.box([before for before, _ in spare], out.shape) if any(map(any, spare)) else view
    for axis, pair in enumerate(d.pad_list):
        if any(pair):
            view = take(p, view, axis, _padding_sources(p, d.padding_mode, view.shape[axis], *pair))
    return view


@lowers(LayerType.Tile)
def _tile(p: Program, d: TileDescriptor, out: TensorInfo, x: Operand) -> View:
    single = x.view.reshape(_interleaved([1] * len(d.multiples), x.view.shape))
    return single.broadcast(_interleaved(d.multiples, x.view.shape))


@lowers(LayerType.BroadcastTo)
def _broadcast_to(p: Program, d: BroadcastToDescriptor, out: TensorInfo, x: Operand) -> View:
    return x.view.broadcast(out.shape)


@lowers(LayerType.ReverseV2)
def _reverse(p: Program, d: None, out: TensorInfo, x: Operand, axes: Operand) -> View:
    view, rank = x.view, x.info.rank
    if axes.view.is_constant or axes.view.size == 0:
        return functools.reduce(View.flip, axes.view.array().ravel().tolist(), view)
    named = checked_index(p.reshape(axes.view, (axes.view.size, 1)), rank).eq(
        p.numbers(np.arange(rank, dtype=I32))
    )
    flags = p.reduce("max", p.map((axes.view.size, rank), named.cast(I32)), [0], I32)
    for axis in range(rank):
        flipped = ex.load(flags.slice(1, axis, 1).reshape(())).ne(0)
        view = p.map(view.shape, ex.where(flipped, ex.load(view.flip(axis)), ex.load(view)))
    return view


def _box(x: Operand, start: Sequence[int], out: TensorInfo) -> View:
    return x.view.box(start, out.shape[: x.info.rank])  # a scalar's output may be declared as [1]


@lowers(LayerType.Slice)
def _slice(p: Program, d: SliceDescriptor, out: TensorInfo, x: Operand) -> View:
    return _box(x, d.begin, out)


@lowers(LayerType.Splitter)
def _splitter(p: Program, d: SplitterDescriptor, outs: list[TensorInfo], x: Operand) -> list[View]:
    return [_box(x, origin, out) for origin, out in zip(d.view_origins, outs, strict=True)]


@lowers(LayerType.StridedSlice)
def _strided_slice(p: Program, d: StridedSliceDescriptor, out: TensorInfo, x: Operand) -> View:
    view = x.view
    for axis, walk in enumerate(strided_walks(d, view.shape)[0]):
        view = view.slice(axis, walk.start, walk.length, walk.step)
    return view


@lowers(LayerType.ChannelShuffle)
def _channel_shuffle(p: Program, d: ChannelShuffleDescriptor, out: TensorInfo, x: Operand) -> View:
    axis = d.axis % out.rank
    groups = x.view.reshape(replaced(out.shape, axis, d.num_groups, out.shape[axis] // d.num_groups))
    return _reshaped(
        p, groups.transpose(replaced(replaced(range(out.rank + 1), axis), axis, axis + 1, axis)), out.shape
    )


_SWAP_CELLS = (0, 1, 3, 2, 4, 5)  # between [N, H, block, W, block, C] and [N, H, W, block, block, C]


@lowers(LayerType.SpaceToDepth)
def _space_to_depth(p: Program, d: SpaceToDepthDescriptor, out: TensorInfo, x: Operand) -> View:
    image, block = channels_last(x.view, d.data_layout), d.block_size
    batch, height, width, channels = image.shape
    rows, columns = height // block, width // block
    cells = image.reshape((batch, rows, block, columns, block, channels)).transpose(_SWAP_CELLS)
    return in_layout(p.reshape(cells, (batch, rows, columns, block * block * channels)), d.data_layout)


@lowers(LayerType.DepthToSpace)
def _depth_to_space(p: Program, d: SpaceToDepthDescriptor, out: TensorInfo, x: Operand) -> View:
    image, block = channels_last(x.view, d.data_layout), d.block_size
    batch, rows, columns, depth = image.shape
    channels = depth // block**2
    cells = image.reshape((batch, rows, columns, block, block, channels)).transpose(_SWAP_CELLS)
    return in_layout(p.reshape(cells, (batch, rows * block, columns * block, channels)), d.data_layout)


def _cells_first(spatial: int) -> Order:
    """From [N, H, block, W, block, C] to [block, block, N, H, W, C]."""
    return Order((*range(2, 2 * spatial + 1, 2), 0, *range(1, 2 * spatial + 2, 2)))


@lowers(LayerType.SpaceToBatchNd)
def _space_to_batch(p: Program, d: SpaceToBatchNdDescriptor, out: TensorInfo, x: Operand) -> View:
    image = padded(
        p, channels_last(x.view, d.data_layout), [(0, 0), *d.pad_list, (0, 0)], real_zero(p, x.info)
    )
    batch, *sizes, channels = image.shape
    counts = [size // block for size, block in zip(sizes, d.block_shape, strict=True)]
    cells = _cells_first(len(sizes)).enter(
        image.reshape((batch, *_interleaved(counts, d.block_shape), channels))
    )
    return in_layout(p.reshape(cells, (out.shape[0], *counts, channels)), d.data_layout)


@lowers(LayerType.BatchToSpaceNd)
def _batch_to_space(p: Program, d: BatchToSpaceNdDescriptor, out: TensorInfo, x: Operand) -> View:
    image, batch = channels_last(x.view, d.data_layout), out.shape[0]
    _, *counts, channels = image.shape
    cells = _cells_first(len(counts)).leave(image.reshape((*d.block_shape, batch, *counts, channels)))
    image = p.reshape(cells, (batch, *map(operator.mul, counts, d.block_shape), channels))
    for axis, (before, after) in enumerate(d.crops, 1):
        image = image.slice(axis, before, image.shape[axis] - before - after)
    return in_layout(image, d.data_layout)
