"""Layers that copy out boxes of their input."""

from dataclasses import dataclass
from typing import NamedTuple

from ..core.errors import require
from ..core.sizes import dims
from ..core.sizes.dims import Dim, Shape, Size
from ..core.tensor_info import DataLayout, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .moving import MOVES
from .shapes import checked_axis, replaced, require_sizes

_FAR = 2**31 - 1  # exporters write "to the end" as the largest integer


@dataclass(frozen=True, eq=False, repr=False)
class SliceDescriptor(Descriptor):
    begin: Shape = ()
    size: Shape = ()  # -1: to the end


@dataclass(frozen=True, eq=False, repr=False)
class SplitterDescriptor(Descriptor):
    """Output i is the box of `view_sizes[i]` that starts at `view_origins[i]`."""

    view_origins: tuple[Shape, ...] = ()
    view_sizes: tuple[Shape, ...] = ()

    @classmethod
    def along(cls, shape: Shape, axis: int, sizes: Shape) -> "SplitterDescriptor":
        """Consecutive pieces of the given sizes along one axis."""
        axis = checked_axis(axis, len(shape))
        origins = (replaced((0,) * len(shape), axis, sum(sizes[:i])) for i in range(len(sizes)))
        return cls(tuple(origins), tuple(replaced(shape, axis, size) for size in sizes))


@dataclass(frozen=True, eq=False, repr=False)
class StridedSliceDescriptor(Descriptor):
    """Python's slicing. Bit i of a mask speaks of entry i; missing entries take the whole axis."""

    begin: Shape = ()
    end: Shape = ()
    stride: tuple[int, ...] = ()
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    data_layout: DataLayout = DataLayout.NCHW  # has no effect, as in Arm NN


def _box(x: TensorInfo, begin: Shape, sizes: Shape) -> TensorInfo:
    require_sizes("the start", begin, count=x.rank)
    require_sizes("the size", sizes, -1, count=x.rank)
    shape = tuple(n - b if size == -1 else size for n, b, size in zip(x.shape, begin, sizes, strict=True))
    require(
        all(
            dims.may_reach(n, b + s) and dims.may_reach(s, 0)
            for n, b, s in zip(x.shape, begin, shape, strict=True)
        ),
        f"a box of {sizes} from {begin} leaves the shape {x.shape}",
    )
    return x.with_shape(shape)


@define(LayerType.Slice, SliceDescriptor, types=MOVES)
def _slice(d: SliceDescriptor, x: TensorInfo) -> TensorInfo:
    return _box(x, d.begin, d.size)


@define(LayerType.Splitter, SplitterDescriptor, outputs=None, types=MOVES)
def _splitter(d: SplitterDescriptor, x: TensorInfo) -> Infos:
    require(len(d.view_origins) == len(d.view_sizes) > 0, "needs one origin and one size for each output")
    return [_box(x, origin, size) for origin, size in zip(d.view_origins, d.view_sizes, strict=True)]


class Walk(NamedTuple):
    """The positions that a slice reads along one input axis."""

    start: Size
    step: int
    length: Size


def _position(index: Size, size: Size, step: int) -> Size:
    """Python's rule: negative indices count from the end, then the result is held inside the axis."""
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    if isinstance(index, Dim):
        index = dims.apply("where", dims.apply("less", index, 0), index + size, index)
        return dims.minimum(index if dims.is_nonnegative(index) else dims.maximum(index, lowest), highest)
    if isinstance(size, Dim) and (abs(index) >= _FAR or index == 0):
        return highest if index > 0 else lowest if index < 0 else 0
    return dims.maximum(index + size, lowest) if index < 0 else dims.minimum(index, highest)


def strided_walks(d: StridedSliceDescriptor, shape: Shape) -> tuple[list[Walk], Shape]:
    """One walk an input axis, and the output shape."""
    count = len(d.begin)
    for what, entries in (("begin", d.begin), ("end", d.end), ("stride", d.stride)):
        require_sizes(what, entries, -(2**63), count)
    ellipses = [i for i in range(count) if d.ellipsis_mask >> i & 1]
    named = sum(not (d.ellipsis_mask | d.new_axis_mask) >> i & 1 for i in range(count))
    require(len(ellipses) <= 1 and named <= len(shape), f"the slice has too many entries for shape {shape}")
    walks: list[Walk] = []
    result: list[Size] = []

    def take_whole(axes: int) -> None:
        for size in shape[len(walks) : len(walks) + axes]:
            walks.append(Walk(0, 1, size))
            result.append(size)

    for i, (begin, end, step) in enumerate(zip(d.begin, d.end, d.stride, strict=True)):
        if i in ellipses:
            take_whole(len(shape) - named)
            continue
        if d.new_axis_mask >> i & 1:
            result.append(1)
            continue
        size = shape[len(walks)]
        require(step != 0, "a stride is 0")
        if d.shrink_axis_mask >> i & 1:
            index = 0 if d.begin_mask >> i & 1 else begin
            index = dims.apply("where", dims.apply("less", index, 0), index + size, index)
            inside = dims.may_reach(index, 0) and dims.may_reach(size, index + 1)
            require(inside, f"index {begin} is out of range for size {size}")
            walks.append(Walk(index, 1, 1))
            continue
        first, last = (0, size) if step > 0 else (size - 1, -1)
        start = first if d.begin_mask >> i & 1 else _position(begin, size, step)
        stop = last if d.end_mask >> i & 1 else _position(end, size, step)
        span = stop - start if step > 0 else start - stop
        length = dims.ceil_divide(span if dims.is_nonnegative(span) else dims.maximum(span, 0), abs(step))
        walks.append(Walk(start, 1 if length in (0, 1) else step, length))
        result.append(length)
    take_whole(len(shape))
    return walks, tuple(result)


@define(LayerType.StridedSlice, StridedSliceDescriptor, types=MOVES)
def _strided_slice(d: StridedSliceDescriptor, x: TensorInfo) -> TensorInfo:
    return x.with_shape(strided_walks(d, x.shape)[1])
