"""Operators that make, reshape, cut and join tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .... import layers
from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ....core.tensor_info import DataLayout, DataType
from ....graph import is_static
from ....graph.folding import known_value
from ....layers import LayerType
from ....layers.shapes import broadcast, checked_axis, require_rank
from ...axes import axes_in, spread, walked, with_ones, without
from ...builder import GraphBuilder
from ...run_time import inferred, stepped
from ...subnetworks import axes_of_one
from ...values import BOOL, F32, I32, I64, Value, concat
from ..files import dtype_of
from ..table import choice, operator, operators

operators({
    "Transpose": lambda x, *, perm=None: x.transpose(reversed(range(x.rank)) if perm is None else perm),
    "Concat": lambda *inputs, axis: concat(inputs, axis),
    "Expand": lambda x, shape: x.broadcast(broadcast(x.shape, tuple(shape.sizes()))),
    "Tile": lambda x, repeats: x.then(LayerType.Tile, layers.TileDescriptor(tuple(repeats.sizes()))),
    "Size": lambda g, x: g.constant(x.size, I64),
})  # fmt: skip


def given_axes(as_input: Value | None, as_attribute: Sequence[int] | None) -> list[int] | None:
    """Later opsets moved `axes` from an attribute to an input."""
    return as_input.ints() if as_input else None if as_attribute is None else list(as_attribute)


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    checked = [checked_axis(axis, rank) for axis in axes]
    require(len(set(checked)) == len(checked), f"the axes {axes} repeat")
    return checked


@operator("Constant")
def _constant(g: GraphBuilder, **attributes: Any) -> Value:
    ((name, value),) = attributes.items()
    if "string" in name:
        raise UnsupportedError("strings are not supported")
    return value if isinstance(value, Value) else g.constant(value, I64 if "int" in name else F32)


@operator("ConstantOfShape")
def _constant_of_shape(g: GraphBuilder, shape: Value, *, value: Value | None = None) -> Value:
    return (value or g.constant(0)).reshape(()).broadcast(shape.sizes())


@operator("Shape")
def _shape(g: GraphBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    if dims.is_fixed(*x.shape[start:end]):
        return g.vector(x.shape[start:end])
    return x.then(LayerType.Shape, output=DataType.Signed64).sliced({0: (start, end, 1)})


@operator("Range")
def _range(g: GraphBuilder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if delta.known() is None:
        return stepped(start, limit, delta)
    step = delta.item()
    require(step != 0, "delta is 0")
    if start.dtype.kind == "f":
        if start.known() is None or limit.known() is None:
            (length,) = ((limit.floating() - start.floating()) / step).ceil().maximum(0).cast(I64).sizes()
        else:
            length = max(math.ceil((limit.item() - start.item()) / step), 0)
        origin = start.floating().reshape(())
        return (origin + g.range(length, origin.dtype) * step).cast(start.dtype)
    first = known_value(start.tensor)
    if first is None or known_value(limit.tensor) is None:
        span = (limit - start).cast(I64) * (1 if step > 0 else -1)
        (length,) = ((span.maximum(0) + (abs(step) - 1)) // abs(step)).sizes()
        return start.reshape(()) + g.range(length, I64, 0, step).cast(start.dtype)
    distance = (limit.sizes()[0] - first.item()) * (1 if step > 0 else -1)
    length = dims.ceil_divide(
        distance if dims.is_nonnegative(distance) else dims.maximum(distance, 0), abs(step)
    )
    return g.range(length, I64 if start.dtype == I64 else I32, first.item(), step).cast(start.dtype)


@operator("Reshape")
def _reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = shape.sizes(signed=True)
    for i, size in enumerate([] if allowzero else sizes):
        if size == 0 or (i < x.rank and not dims.is_fixed(size) and not is_static(shape.tensor)):
            sizes[i] = dims.apply("where", size, size, x.shape[i])
    return x.reshape(sizes if is_static(shape.tensor) else inferred(sizes, x.size))


@operator("Flatten")
def _flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def _squeeze(
    g: GraphBuilder, x: Value, listed: Value | None = None, *, axes: Sequence[int] | None = None
) -> Value:
    if listed and listed.known() is None:
        return x.reshape(without(x.shape, axes_in(listed, x.rank)))
    dropped = distinct_axes(given_axes(listed, axes) or axes_of_one(x.shape, g.assumed), x.rank)
    require(
        all(dims.may_equal(x.shape[axis], 1) for axis in dropped), f"axes {dropped} of {x.shape} are not 1"
    )
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


@operator("Unsqueeze")
def _unsqueeze(x: Value, listed: Value | None = None, *, axes: Sequence[int] | None = None) -> Value:
    if listed and listed.known() is None:
        return x.reshape(with_ones(x.shape, axes_in(listed, x.rank + int(listed.size))))
    named, shape = given_axes(listed, axes) or [], list(x.shape)
    for axis in sorted(distinct_axes(named, x.rank + len(named))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator("Slice")
def _slice(x: Value, *inputs: Value | None, **attributes: Any) -> Value:
    for name, value in zip(("starts", "ends", "axes", "steps"), inputs, strict=False):
        if value:
            attributes[name] = axes_in(value, x.rank) if name == "axes" else value.sizes(signed=True)
    starts, ends = attributes["starts"], attributes["ends"]
    axes, steps = attributes.get("axes", range(len(starts))), attributes.get("steps", [1] * len(starts))
    if dims.is_fixed(*axes):
        axes = distinct_axes(axes, x.rank)
    else:
        wholes = (starts, [0] * x.rank), (ends, x.shape), (steps, [1] * x.rank)
        (starts, ends, steps), axes = (spread(axes, *pair) for pair in wholes), range(x.rank)
    spans = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not (dims.is_nonnegative(step) or start == -1):  # backward, Python gives nothing before the first
            start = dims.maximum(start, -x.shape[axis])
        if dims.is_fixed(step):
            spans[axis] = (start, end, step)
        else:
            x = walked(x, axis, start, end, step)
    return x.sliced(spans) if spans else x


@operator("Split")
def _split(
    g: GraphBuilder,
    x: Value,
    listed: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[Size] = (),
    num_outputs: int = 0,
) -> list[Value]:
    sizes, count = listed.sizes() if listed else split, num_outputs or len(g.node.wanted)
    require(count == len(g.node.wanted) and len(sizes) in (0, count), f"it has {len(g.node.wanted)} outputs")
    if not sizes:
        total = x.shape[checked_axis(axis, x.rank)]
        each = dims.ceil_divide(total, count) if num_outputs else total // count
        sizes = [each] * (count - 1) + [total - each * (count - 1) if num_outputs else each]
    return x.split(axis, sizes)


_PAD_MODES = {
    "constant": "Constant",
    "reflect": "Reflect",
    "edge": "Edge",
    "wrap": "Wrap",
    "symmetric": "Symmetric",
}


@operator("Pad")
def _pad(
    g: GraphBuilder,
    x: Value,
    listed: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Sequence[Size] = (),
    value: float = 0.0,
) -> Value:
    amounts = listed.sizes(signed=True) if listed else pads
    named = axes_in(axes, x.rank) if axes else range(x.rank)
    require(len(amounts) == 2 * len(named), f"{len(amounts)} pads do not fit {len(named)} axes")
    require(len(set(named)) == len(named), f"the axes {named} repeat")
    sides = amounts[: len(named)], amounts[len(named) :]
    pairs = list(zip(*(spread(named, side, [0] * x.rank) for side in sides), strict=True))
    if filler and filler.size != 0 and mode == "constant":
        if filler.known() is None:
            inside = g.constant(True, BOOL).broadcast(x.shape).pad(pairs)
            return inside.where(x.pad(pairs), filler.reshape(()))
        value = filler.item()
    return x.pad(pairs, value, choice("mode", mode, _PAD_MODES))


@operator("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if choice("mode", mode, {"DCR": True, "CRD": False}):
        return x.then(LayerType.DepthToSpace, layers.DepthToSpaceDescriptor(blocksize, DataLayout.NCHW))
    require_rank("the input", x.tensor.info, 4)
    batch, channels, height, width = x.shape
    blocks = x.reshape((batch, channels // blocksize**2, blocksize, blocksize, height, width))
    return blocks.transpose((0, 1, 4, 2, 5, 3)).reshape(
        (*blocks.shape[:2], height * blocksize, width * blocksize)
    )


@operator("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    y = x.then(LayerType.SpaceToDepth, layers.SpaceToDepthDescriptor(blocksize, DataLayout.NCHW))
    if choice("mode", mode, {"DCR": True, "CRD": False}):
        return y
    return y.then(LayerType.ChannelShuffle, layers.ChannelShuffleDescriptor(blocksize**2, 1))


def _diagonals(g: GraphBuilder, rows: Size, columns: Size) -> Value:
    """For each cell of a matrix, how far above the main diagonal it lies."""
    return g.range(columns) - g.range(rows).unsqueeze(1)


@operator("Trilu")
def _triangle(g: GraphBuilder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonals, edge = _diagonals(g, *x.shape[-2:]), k.reshape(()) if k else 0
    return (diagonals >= edge if upper else diagonals <= edge).where(x, 0)


@operator("EyeLike")
def _eye_like(g: GraphBuilder, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return _diagonals(g, *x.shape).eq(k).cast(dtype_of(dtype) if dtype else x.dtype)
