"""Layers that address their data by an index tensor."""

import math
from collections.abc import Sequence

import numpy as np

from armnn_py import (
    GatherDescriptor,
    GatherElementsDescriptor,
    GatherNdDescriptor,
    LayerType,
    OneHotDescriptor,
    ScatterNdDescriptor,
    ScatterNdFunction,
    TensorInfo,
)
from armnn_py.core.sizes.dims import is_fixed
from armnn_py.layers.quantized import stored_value
from armnn_py.layers.shapes import replaced

from .. import expr as ex
from ..encoding import encode, requantize
from ..expr import Expr
from ..numbers import sized
from ..primitives import Map, Scatter
from ..program import Operand, Program, lowers
from ..view import I32, View, name_of
from .ordering import Order


def checked_index(indices: View, size: int) -> Expr:
    """Int32, counted from 0. One out of range raises, and gives 0 to the kernels that still run."""
    index, limit = ex.load(indices), sized(size, indices.dtype)
    index = ex.where(index < 0, index + limit, index)
    inside = (index >= 0) & (index < limit)
    return ex.check(inside, ex.where(inside, index, 0).cast(I32))


def _counting(p: Program, shape: Sequence[int], step: int = 1, dtype: str = I32) -> Expr:
    """0, step, 2 * step and so on, laid out in `shape`."""
    if is_fixed(*shape, step):
        return p.numbers((np.arange(math.prod(shape), dtype=dtype) * step).reshape(shape))
    return p.counting(shape, dtype) * sized(step, dtype)


def _positions(p: Program, tuples: View, sizes: Sequence[int], start: Expr) -> View:
    """Tuples of coordinates, along the last axis, as row-major positions in block `start`."""
    shape, position = tuples.shape[:-1], start
    for axis, size in enumerate(sizes):
        coordinate = tuples.slice(len(shape), axis, 1).reshape(shape)
        position = position * sized(size, I32) + checked_index(coordinate, size)
    return p.map(shape, position)


def _out_of_range(p: Program, out: TensorInfo) -> View:
    """No index fits empty data."""
    return p.map(out.shape, ex.check(ex.scalar(0, I32).ne(0), ex.scalar(0, name_of(out.dtype))))


def _as_slice(data: View, axis: int, indices: View) -> View | None:
    """Constant indices that rise in equal steps pick a view."""
    if not indices.is_constant:
        return None
    size, picked = data.shape[axis], indices.array().ravel()
    lowest, highest = int(picked.min()), int(picked.max())
    if lowest < -size or highest >= size or (lowest < 0 <= highest and not is_fixed(size)):
        return None
    steps = np.diff(picked % size if is_fixed(size) else picked)
    first = int(picked[0])
    step = int(steps[0]) if steps.size else 1
    return (
        data.slice(axis, first + size if first < 0 else first, picked.size, step)
        if step > 0 and (steps == step).all()
        else None
    )


def _terms(p: Program, view: View) -> list[View]:
    """The two tensors whose sum the view is, or else the view itself."""
    maker = next((step for step in reversed(p.primitives) if step.out.buffer is view.buffer), None)
    if not (isinstance(maker, Map) and maker.value.op == "add" and maker.out == view):
        return [view]
    terms = maker.value.args
    return [term.payload for term in terms] if all(term.op == "load" for term in terms) else [view]


def _as_frames(p: Program, data: View, axis: int, indices: View) -> View | None:
    """A signal's frames are a view too: each row of constant indices is one run, moved on by equal steps.

    A table that was too large to be folded is still the sum of the frames' starts and the steps within one.
    """
    if len(indices.shape) != 2 or not is_fixed(*indices.shape) or min(indices.shape) < 2:
        return None
    terms = _terms(p, indices)
    if not all(term.is_constant for term in terms):
        return None
    picked = np.asarray(sum(term.array() for term in terms), np.int64)
    first = int(picked[0, 0])
    hop, step = int(picked[1, 0]) - first, int(picked[0, 1]) - first
    if first < 0 or min(hop, step) < 1 or int(picked[-1, -1]) >= data.shape[axis]:
        return None
    if (np.diff(picked[:, 0]) != hop).any() or (np.diff(picked) != step).any():
        return None
    stride = data.strides[axis]
    strides = replaced(data.strides, axis, hop * stride, step * stride)
    return data.strided(replaced(data.shape, axis, *picked.shape), strides, first * stride)


def take(p: Program, data: View, axis: int, indices: View) -> View:
    """numpy's `take`, with the indices read as flat."""
    if sliced := _as_slice(data, axis, indices):
        return sliced
    order = Order.of(data)
    return order.leave(p.gather(order.enter(data), order.position(axis), p.reshape(indices, (indices.size,))))


@lowers(LayerType.Gather)
def _gather(p: Program, d: GatherDescriptor, out: TensorInfo, data: Operand, indices: Operand) -> View:
    axis, shape = d.axis % data.info.rank, data.view.shape
    if data.view.size == 0:
        return _out_of_range(p, out)
    batch, outer = math.prod(shape[: d.batch_dims]), math.prod(shape[d.batch_dims : axis])
    if batch == 1:
        return _as_frames(p, data.view, axis, indices.view) or take(p, data.view, axis, indices.view)
    tuples = p.reshape(indices.view, (batch, 1, indices.view.size // batch, 1))
    tuples = tuples.broadcast((batch, outer, *tuples.shape[2:]))
    positions = _positions(p, tuples, [shape[axis]], _counting(p, (batch, outer, 1)))
    return _rows_at(p, data.view, axis + 1, positions)


def _rows_at(p: Program, data: View, leading: int, positions: View) -> View:
    """Picks along the first `leading` axes, taken as one."""
    return p.gather(p.reshape(data, (math.prod(data.shape[:leading]), *data.shape[leading:])), 0, positions)


@lowers(LayerType.GatherNd)
def _gather_nd(p: Program, d: GatherNdDescriptor, out: TensorInfo, data: Operand, indices: Operand) -> View:
    if data.view.size == 0:
        return _out_of_range(p, out)
    *picks, length = indices.view.shape
    batches = _counting(p, picks[: d.batch_dims] + [1] * (len(picks) - d.batch_dims))
    leading = d.batch_dims + length
    positions = _positions(p, indices.view, data.view.shape[d.batch_dims : leading], batches)
    return _rows_at(p, data.view, leading, positions)


def take_along(p: Program, data: View, axis: int, indices: View) -> View:
    """numpy's `take_along_axis`; on the other axes the indices may be shorter than the data."""
    x = p.around(data.box((0,) * len(data.shape), replaced(indices.shape, axis, data.shape[axis])), axis)
    (outer, length, inner), picks = x.shape, p.around(indices, axis)
    position = checked_index(picks, length) * sized(inner, I32)
    position = _counting(p, (outer, 1, 1), length * inner) + position + _counting(p, (inner,))
    return _rows_at(p, x, 3, p.map(picks.shape, position)).reshape(indices.shape)


@lowers(LayerType.GatherElements)
def _gather_elements(
    p: Program, d: GatherElementsDescriptor, out: TensorInfo, data: Operand, indices: Operand
) -> View:
    return (
        take_along(p, data.view, d.axis % out.rank, indices.view) if data.view.size else _out_of_range(p, out)
    )


@lowers(LayerType.ScatterNd)
def _scatter_nd(
    p: Program, d: ScatterNdDescriptor, out: TensorInfo, data: Operand, indices: Operand, updates: Operand
) -> View:
    if not d.input_enabled:
        data = Operand(p, p.filled(out.shape, out.offset, out.data_type), out)
    replaces = d.function is ScatterNdFunction.Update
    before, changes = (requantize(x, out) if replaces else x.real for x in (data, updates))
    result = p.store(p.empty(out.shape, before.dtype), before)
    if updates.view.size:
        addressed = data.view.shape[: indices.view.shape[-1]]
        positions = _positions(p, indices.view, addressed, ex.literal(0, I32))
        target = result.reshape((math.prod(addressed), result.size // math.prod(addressed)))
        rows = p.dense(p.map(updates.view.shape, changes)).reshape((positions.size, target.shape[1]))
        p.emit(Scatter(target, d.function.name.lower(), positions.reshape((positions.size,)), rows))
    return result if replaces else p.map(out.shape, encode(ex.load(result), out))


@lowers(LayerType.OneHot)
def _one_hot(p: Program, d: OneHotDescriptor, out: TensorInfo, indices: Operand) -> View:
    axis = d.axis % out.rank
    classes = _counting(p, (d.depth,) + (1,) * (out.rank - 1 - axis), dtype=indices.view.dtype)
    hot = ex.load(indices.view.reshape(replaced(out.shape, axis, 1))).eq(classes)
    on, off = (p.numbers(stored_value(value, out.data_type)) for value in (d.on_value, d.off_value))
    return p.map(out.shape, ex.where(hot, on, off))
