"""Restates a graph so that each ragged tensor has room for a fixed number of rows.

Its first rows are the live ones. The rest hold anything, and are masked where that would matter.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from .. import layers
from ..backend.base import Room
from ..core.errors import ArmnnError
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Declared, Graph, Layer, Tensor, gives_size
from ..graph.copying import Copier
from ..graph.free_sizes import symbols_of_layer, used_symbols
from ..layers import BinaryOperation, ComparisonOperation, LayerType, ReduceOperation
from ..layers.definition import Descriptor
from ..layers.quantized import stored_value
from ..layers.reducing import reduced_axes
from .ragged import BOUNDS, BY_ELEMENT, is_counted, is_ragged, keeps_rows, only_grows, ragged_axis
from .rewriting import meaning

_INDEXING = (LayerType.Gather, LayerType.GatherNd, LayerType.GatherElements, LayerType.ScatterNd)
# These may run in vain, on the rows of a run that has overflowed.
_LIGHT = (
    *BY_ELEMENT, *_INDEXING, LayerType.ArgMinMax, LayerType.Concat, LayerType.Pad, LayerType.Reduce,
    LayerType.Reshape, LayerType.Slice, LayerType.Splitter, LayerType.Stack, LayerType.StridedSlice,
    LayerType.TopK, LayerType.Transpose,
)  # fmt: skip
_NEUTRAL = {
    ReduceOperation.Sum: 0, ReduceOperation.Max: -math.inf, ReduceOperation.Min: math.inf,
    ReduceOperation.Any: 0, ReduceOperation.All: 1,
}  # fmt: skip


class CannotPadError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise CannotPadError


class Padded(NamedTuple):
    tensor: Tensor
    axis: int = 0
    live: Tensor | None = None  # the count of live rows along that axis, unless all are


class Padding:
    """The new graph is the copier's, and still lacks its outputs."""

    def __init__(self, source: Graph, room: Room) -> None:
        self.source, self.copier, self._limits = source, Copier(), room
        self.fits: Tensor | None = None  # whether the counts so far fit their rooms, unless they must
        self.late: set[Layer] = set()  # the source's layers that give a count, or follow from one
        self._graph, self._copies = self.copier.graph, self.copier.copies
        self._most = {name: dims.symbol(name) for name in used_symbols(source)}
        self._room, self._counts = dims.Binding(self._most), dict[dims.Size, Tensor]()
        self._fixed_late: list[Layer] = []
        for self._layer in source.layers:
            self._take(self._layer)
        self.results = {
            name: self._result(sink.inputs[0])
            for name, sink in source.outputs.items()
            if not gives_size(sink)
        }
        if self.fits:
            read = (x for layer in self.late for x in layer.inputs if x.producer not in self.late)
            _require(all(x.info.is_fixed for x in read))
            for layer in self._fixed_late:
                _require(meaning(layer)[0] in _LIGHT and all(self._is_small(y.shape) for y in layer.outputs))

    def _result(self, y: Tensor) -> Padded:
        if (axis := ragged_axis(y)) is None:
            return Padded(self._copies[y])
        _require(y.producer.layer_type is not LayerType.Pad)
        return Padded(self._copies[y], axis, self._count(y.shape[axis]))

    def _take(self, layer: Layer) -> None:
        _require(all(sum(map(is_counted, y.shape)) <= 1 for y in layer.outputs))
        is_sized = any(name.startswith(dims.MEASURED) for name in symbols_of_layer(layer))
        if is_sized or gives_size(layer) or any(x.producer in self.late for x in layer.inputs):
            self.late.add(layer)
        if gives_size(layer):
            self._take_count(layer)
        elif layer.layer_type is LayerType.Output:
            pass
        elif is_sized:
            self._take_sized(layer)
        elif layer not in self.late:
            self.copier.copy(layer)
        else:
            self._fixed_late.append(layer)
            inputs = [self._copies[x] for x in layer.inputs]
            if layer.layer_type in _INDEXING and inputs[1].value is None:
                inputs[1] = self._unless_overflowed(inputs[1])
            self._add_like(layer, inputs)

    def _take_count(self, sink: Layer) -> None:
        """Only those that have a bound by their nature: of kept boxes, or of true elements."""
        (counted,) = sink.inputs
        layer_type, d = meaning(layer := counted.producer)
        if layer_type is LayerType.NonMaxSuppression:
            most = self._room(layer.outputs[0].shape[0])
        else:
            _require(layer_type is LayerType.Reduce and d.reduce_operation is ReduceOperation.Sum)
            cast = layer.inputs[0].producer
            _require(cast.layer_type is LayerType.Cast and cast.inputs[0].info.data_type is DataType.Boolean)
            most = self._room(cast.inputs[0].info.num_elements)
        _require(dims.is_fixed(most) and most > 1 and counted.info.data_type is DataType.Signed32)
        count = self._add(LayerType.Reshape, [self._copies[counted]], layers.ReshapeDescriptor(()))
        if most > self._limits.rows:
            most = self._limits.rows
            fits, both = self._less(count, self._count(most + 1)), layers.LogicalBinaryDescriptor()
            self.fits = self._add(LayerType.LogicalBinary, [self.fits, fits], both) if self.fits else fits
            count = self._binary(BinaryOperation.Minimum, count, self._count(most))
        self._most[sink.name], self._counts[dims.symbol(sink.name)] = most, count
        self._room = dims.Binding(self._most)

    def _take_sized(self, layer: Layer) -> None:
        """A layer with a count in a shape or in its descriptor."""
        _require(layer.outputs)
        (layer_type, d), y = meaning(layer), layer.outputs[0]
        axes, inputs = list(map(ragged_axis, layer.inputs)), [self._copies[x] for x in layer.inputs]
        pads = [x.producer for x in layer.inputs if x.producer.layer_type is LayerType.Pad and is_ragged(x)]
        if pads:
            _require(layer_type is LayerType.Slice)
            self._copies[y] = self._filled_up(pads[0], layer)
        elif layer_type is LayerType.Pad:  # it waits for the Slice after it
            _require(is_ragged(y))
            self._copies[y] = inputs[0]
        elif layer_type is LayerType.Range and d.length == 1:  # a size as a number
            number = self._add(LayerType.Cast, [self._count(d.start)], output=y.info.element)
            self._replace(y, self._add(LayerType.Reshape, [number], layers.ReshapeDescriptor((1,))))
        elif layer_type is LayerType.Shape:
            sizes = self._add(LayerType.Stack, list(map(self._count, layer.inputs[0].shape)))
            self._replace(y, self._add(LayerType.Cast, [sizes], output=y.info.element))
        elif layer_type in (LayerType.Gather, LayerType.GatherNd):
            self._redo(layer, [inputs[0], self._gathered_indices(layer)])
        elif layer_type is LayerType.ScatterNd:
            self._replace(y, self._scattered(layer))
        elif layer_type is LayerType.NonMaxSuppression:
            boxes, scores = layer.inputs
            _require(axes == [1, 2] and boxes.shape[1] == scores.shape[2] and scores.info.data_type.is_float)
            _require(dims.is_fixed(d.max_output_boxes_per_class, d.iou_threshold))
            self._redo(layer, [inputs[0], self._masked(scores, -math.inf)])
        elif all(keeps_rows(layer, each, axes) for each in layer.outputs):
            self._redo(layer, inputs)
        else:
            self._redo(layer, [self._masked(layer.inputs[0], _neutral_row(layer))])

    def _is_small(self, shape: dims.Shape) -> bool:
        return dims.is_fixed(*shape) and 0 < math.prod(shape) <= self._limits.elements

    def _redo(self, layer: Layer, inputs: list[Tensor]) -> None:
        _require(all(only_grows(size) for y in layer.outputs for size in y.shape if is_counted(size)))
        _require(all(self._is_small(tuple(map(self._room, y.shape))) for y in layer.outputs))
        self._add_like(layer, inputs)

    def _add_like(self, layer: Layer, inputs: list[Tensor]) -> None:
        d, elements = layer.descriptor, [y.info.element for y in layer.outputs]
        try:
            new = self._graph.add_layer(
                layer.layer_type, inputs, d and d._bind(self._room), outputs=elements, name=layer.name
            )
        except ArmnnError:  # sizes that meet only in some runs, or an operand that had to be known
            raise CannotPadError from None
        for y, tensor in zip(layer.outputs, new.outputs, strict=True):
            self._replace(y, tensor)

    def _replace(self, y: Tensor, tensor: Tensor) -> None:
        _require(tensor.shape == tuple(map(self._room, y.shape)))
        self._copies[y], tensor.producer.origins = tensor, y.producer.origins

    def _gathered_indices(self, layer: Layer) -> Tensor:
        """Dead rows read the first."""
        (x, indices), d = layer.inputs, layer.descriptor
        by_rows, data_axis = layer.layer_type is LayerType.Gather, ragged_axis(x)
        axis, value = d.axis % x.info.rank if by_rows else 0, self._copies[indices]
        _require(not (d and d.batch_dims) and (by_rows or ragged_axis(indices) != indices.info.rank - 1))
        if data_axis is not None and not (by_rows and data_axis != axis):
            _require(data_axis == axis and (by_rows or indices.shape[-1] == 1))
            value = self._from_the_start(value, x.shape[axis])
        if value.value is not None:  # a backend may read a view in place of gathering
            return value
        return self._unless_overflowed(self._masked(indices, 0, value) if is_ragged(indices) else value)

    def _scattered(self, layer: Layer) -> Tensor:
        """Dead rows go to a spare row of the data."""
        (x, indices, updates), d = layer.inputs, layer.descriptor
        _require(
            d.input_enabled and indices.shape[1:] == (1,) and updates.shape == indices.shape[:1] + x.shape[1:]
        )
        _require(is_ragged(indices) and ragged_axis(x) in (0, None) and self._is_small(self._copies[x].shape))
        data, positions = self._copies[x], self._from_the_start(self._copies[indices], x.shape[0])
        positions = self._unless_overflowed(self._masked(indices, data.shape[0], positions))
        longer = self._add(
            LayerType.Pad, [data], layers.PadDescriptor(((0, 1), *[(0, 0)] * (x.info.rank - 1)))
        )
        result = self._add(
            LayerType.ScatterNd, [longer, positions, self._copies[updates]], d, layer.outputs[0].info.element
        )
        return self._add(LayerType.Slice, [result], layers.SliceDescriptor((0,) * x.info.rank, data.shape))

    def _from_the_start(self, indices: Tensor, length: dims.Size) -> Tensor:
        """An index beyond the live rows then lies beyond their room and a spare row too."""
        count = self._add(LayerType.Cast, [self._count(length)], output=indices.info.element)
        zero, beyond = (self._constant(k, indices) for k in (0, self._room(length) + 1))
        from_the_end = self._binary(BinaryOperation.Add, indices, count)
        value = self._select(self._less(indices, zero), from_the_end, indices)
        return self._select(
            self._less(value, zero), beyond, self._select(self._less(value, count), value, beyond)
        )

    def _unless_overflowed(self, indices: Tensor) -> Tensor:
        """Indices that are right for all rows may be out of range for those that had room."""
        return self._select(self.fits, indices, self._constant(0, indices)) if self.fits else indices

    def _filled_up(self, pad: Layer, cut: Layer) -> Tensor:
        """`cut` takes a fixed number of rows, and `pad` has added those that would be missing."""
        (x,), (y,), d = pad.inputs, cut.outputs, pad.descriptor
        axis = ragged_axis(x)
        _require(axis is not None and y.info.is_fixed and not any(cut.descriptor.begin))
        _require(x.producer.layer_type is not LayerType.Pad and d.padding_mode is layers.PaddingMode.Constant)
        wanted = [(0, dims.maximum(y.shape[k] - n, 0) if k == axis else 0) for k, n in enumerate(x.shape)]
        _require(list(map(tuple, d.pad_list)) == wanted)
        full = self._masked(x, d.pad_value)
        pads = tuple((0, max(n - m, 0)) for n, m in zip(y.shape, full.shape, strict=True))
        full = self._add(LayerType.Pad, [full], layers.PadDescriptor(pads, d.pad_value))
        result = self._add(LayerType.Slice, [full], layers.SliceDescriptor(cut.descriptor.begin, y.shape))
        full.producer.origins, result.producer.origins = pad.origins, cut.origins
        return result

    def _count(self, size: dims.Size) -> Tensor:
        """The size's value in a run. Linear formulas stay far from the limits of int32."""
        if dims.is_fixed(size):
            _require(isinstance(size, int) and abs(size) < 2**31)
            return self._graph.add_frozen(np.array(size, np.int32), TensorInfo((), DataType.Signed32))
        if size not in self._counts:
            terms = [self._term(*term) for term in dims.terms_of(size)]
            self._counts[size] = functools.reduce(functools.partial(self._binary, BinaryOperation.Add), terms)
        return self._counts[size]

    def _term(self, atoms: tuple[dims.Atom, ...], factor: int) -> Tensor:
        if not atoms:
            return self._count(factor)
        _require(len(atoms) == 1 and abs(factor) <= 16)
        (atom,) = atoms
        if atom.function in BOUNDS:
            value = self._binary(BinaryOperation[atom.function.title()], *map(self._count, atom.arguments))
        else:
            _require(atom.function == dims.SYMBOL and atom.arguments[0].startswith(dims.MEASURED))
            value = self._counts[dims.symbol(atom.arguments[0])]
        return value if factor == 1 else self._binary(BinaryOperation.Mul, value, self._count(factor))

    def _masked(self, ragged: Tensor, fill: float, value: Tensor | None = None) -> Tensor:
        """With `fill` in the dead rows."""
        axis, value = ragged_axis(ragged), value or self._copies[ragged]
        assert axis is not None
        rows = np.arange(value.shape[axis], dtype=np.int32).reshape(-1, *[1] * (value.info.rank - 1 - axis))
        places = self._graph.add_frozen(rows, TensorInfo(rows.shape, DataType.Signed32))
        return self._select(
            self._less(places, self._count(ragged.shape[axis])), value, self._constant(fill, value)
        )

    def _add(
        self,
        layer_type: LayerType,
        inputs: list[Tensor],
        d: Descriptor | None = None,
        output: Declared = None,
    ) -> Tensor:
        name = f"{self._layer.name.lstrip(chr(0))}/{layer_type.name}"
        layer = self._graph.add_layer(layer_type, inputs, d, outputs=[output], name=name)
        layer.origins = ()
        return layer.outputs[0]

    def _constant(self, value: float, like: Tensor) -> Tensor:
        _require(like.info.data_type is not DataType.BFloat16 and not like.info.data_type.is_quantized)
        return self._graph.add_frozen(
            stored_value(value, like.info.data_type), TensorInfo((), like.info.element)
        )

    def _binary(self, operation: BinaryOperation, *operands: Tensor) -> Tensor:
        return self._add(
            LayerType.ElementwiseBinary, list(operands), layers.ElementwiseBinaryDescriptor(operation)
        )

    def _less(self, a: Tensor, b: Tensor) -> Tensor:
        return self._add(LayerType.Comparison, [a, b], layers.ComparisonDescriptor(ComparisonOperation.Less))

    def _select(self, *operands: Tensor) -> Tensor:
        return self._add(LayerType.Select, list(operands))


def _neutral_row(layer: Layer) -> float:
    """What the dead rows must hold, so that a layer that runs along the rows passes over them."""
    (layer_type, d), axis = meaning(layer), ragged_axis(layer.inputs[0]) if layer.inputs else None
    if axis is None:
        raise CannotPadError
    x = layer.inputs[0]
    if layer_type is LayerType.TopK:  # of equal values it takes the first, which are live
        _require(d.axis % x.info.rank == axis and _is_at_most(d.k, x.shape[axis]))
        return -math.inf if d.largest else math.inf
    _require(layer_type is LayerType.Reduce and axis in reduced_axes(d, x.info.rank))
    _require(d.reduce_operation in _NEUTRAL)
    return _NEUTRAL[d.reduce_operation]


def _is_at_most(size: dims.Size, count: dims.Size) -> bool:
    match dims.terms_of(size):
        case [[[atom], 1]] if atom.function == "minimum":
            return size == count or any(_is_at_most(x, count) for x in atom.arguments)
    return size == count
