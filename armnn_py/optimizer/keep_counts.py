"""Counts that data decides stay on the device, so that a run need not wait for each.

A tensor with such a count of rows is *ragged*. Here it gets room for the most that it can have, and its first
rows are the live ones. The rest hold anything, and are masked where that would matter. If a layer cannot work
so, the graph stays as it is.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from .. import layers
from ..core.errors import InvalidArgumentError
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Graph, Layer, Tensor, gives_size
from ..graph.copying import Copier
from ..graph.free_sizes import decides, used_symbols
from ..layers import BinaryOperation, ComparisonOperation, LayerType
from ..layers.control import CONTROL, symbols_in
from ..layers.reducing import reduced_axes
from ..layers.slicing import strided_walks
from .patterns import ELEMENTWISE
from .rewriting import meaning, remove_dead_layers

_MOST_ELEMENTS = 1 << 22  # of a ragged tensor's room: working through more takes longer than a wait
_BY_ELEMENT = (
    *ELEMENTWISE, LayerType.Activation, LayerType.ElementwiseUnary, LayerType.Cast, LayerType.Dequantize,
    LayerType.Quantize, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16,
)  # fmt: skip
_BOUNDS = {"minimum": BinaryOperation.Minimum, "maximum": BinaryOperation.Maximum}


class _NeedsTheHostError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NeedsTheHostError


def keep_counts(graph: Graph) -> Graph:
    """Gives a graph with fewer stages, or else the same one."""
    if not any(map(gives_size, graph.layers)) or any(x.layer_type in CONTROL for x in graph.layers):
        return graph
    try:
        padded = _Padding(graph).graph
    except _NeedsTheHostError:
        return graph
    return padded if _waits(padded) < _waits(graph) else graph


def _waits(graph: Graph) -> int:
    working = (
        x for x in graph.layers if decides(x) or x.layer_type not in (LayerType.Constant, LayerType.Output)
    )
    return sum(deciding for deciding, _ in itertools.groupby(working, decides))


def _is_counted(size: dims.Size) -> bool:
    return any(name.startswith(dims.MEASURED) for name in symbols_in([size]))


def _ragged_axis(tensor: Tensor) -> int | None:
    axes = [axis for axis, size in enumerate(tensor.shape) if _is_counted(size)]
    _require(len(axes) <= 1)
    return axes[0] if axes else None


def _only_grows(size: dims.Size) -> bool:
    """Whether the most of each count gives the most of this size."""
    arguments = (x for atom in dims.atoms_in([size]) if atom.function != dims.SYMBOL for x in atom.arguments)
    rising = all(factor > 0 for x in (size, *arguments) for atoms, factor in dims.terms_of(x) if atoms)
    return rising and all(atom.function in (dims.SYMBOL, *_BOUNDS) for atom in dims.atoms_in([size]))


class _Padding:
    def __init__(self, source: Graph) -> None:
        self._most = {name: dims.symbol(name) for name in used_symbols(source)}
        self._copier, self._counts = Copier(), dict[dims.Size, Tensor]()
        self._copies, self._layer = self._copier.copies, source.layers[0]
        self.graph = self._copier.graph
        ends = [x for x in source.layers if x.layer_type is LayerType.Output and not gives_size(x)]
        self._room = dims.Binding(self._most)
        for self._layer in source.layers:
            if gives_size(self._layer):
                self._take_count(self._layer)
            elif self._layer.layer_type is not LayerType.Output:
                self._take(self._layer)
        # An output that is ragged itself is cut to its size in a last stage.
        needed = symbols_in(size for sink in ends for size in sink.inputs[0].shape)
        for layer in source.layers:
            if gives_size(layer) and layer.name in needed:
                self._copier.copy(layer)
        for self._layer in ends:
            (y,) = self._layer.inputs
            if self._copies[y].shape != y.shape:
                _require(y.producer.layer_type is not LayerType.Pad)
                whole = layers.SliceDescriptor((0,) * y.info.rank, y.shape)
                self._copies[y] = self._add(LayerType.Slice, [self._copies[y]], whole)
            self._copier.copy(self._layer)
        self.graph.outputs = {
            name: self.graph.outputs[name] for name in source.outputs if name in self.graph.outputs
        }
        self.graph.inputs = {name: self.graph.inputs[name] for name in source.inputs}
        self.graph.initial_state, self.graph.description = dict(source.initial_state), source.description
        self.graph.stored_bytes += source.stored_bytes
        remove_dead_layers(self.graph)

    def _take_count(self, sink: Layer) -> None:
        """Only those that have a bound by their nature: of kept boxes, or of true elements."""
        count = self._copies[sink.inputs[0]]
        layer_type, d = meaning(layer := count.producer)
        if layer_type is LayerType.NonMaxSuppression:
            most = layer.outputs[0].shape[0]
        else:
            _require(layer_type is LayerType.Reduce and d.reduce_operation is layers.ReduceOperation.Sum)
            ones = layer.inputs[0]
            _require(
                ones.producer.layer_type is LayerType.Cast
                and _ragged_axis(sink.inputs[0].producer.inputs[0]) is None
            )
            _require(ones.producer.inputs[0].info.data_type is DataType.Boolean)
            most = ones.info.num_elements
        _require(dims.is_fixed(most) and most > 1 and count.info.data_type is DataType.Signed32)
        self._most[sink.name] = most
        self._room = dims.Binding(self._most)
        self._counts[dims.symbol(sink.name)] = self._reshaped(count, ())

    def _take(self, layer: Layer) -> None:
        layer_type, d = meaning(layer)
        axes = list(map(_ragged_axis, layer.inputs))
        if all(axis is None for axis in (*axes, *map(_ragged_axis, layer.outputs))):
            _require(not layer.descriptor or layer.descriptor._bind(self._room) == layer.descriptor)
            self._copier.copy(layer)
            return
        inputs = [self._copies[x] for x in layer.inputs]
        pads = [x.producer for x in layer.inputs if x.producer.layer_type is LayerType.Pad and _is_ragged(x)]
        if layer_type is LayerType.Pad:  # it waits for the Slice after it
            _require(_is_ragged(layer.outputs[0]))
            self._copies[layer.outputs[0]] = inputs[0]
        elif pads:
            _require(layer_type is LayerType.Slice)
            self._copies[layer.outputs[0]] = self._filled_up(pads[0], layer)
        elif layer_type in (LayerType.Gather, LayerType.GatherNd):
            self._redo(layer, [inputs[0], self._safe_indices(layer, *axes)])
        elif layer_type is LayerType.NonMaxSuppression:
            boxes, scores = layer.inputs
            _require(axes == [1, 2] and boxes.shape[1] == scores.shape[2] and scores.info.data_type.is_float)
            _require(dims.is_fixed(d.max_output_boxes_per_class))
            self._redo(layer, [inputs[0], self._masked(scores, -math.inf)])
        else:
            _require(all(_keeps_rows(layer, y, axes) for y in layer.outputs))
            self._redo(layer, inputs)

    def _redo(self, layer: Layer, inputs: list[Tensor]) -> None:
        shapes = [tuple(map(self._room, y.shape)) for y in layer.outputs]
        _require(all(_only_grows(size) for y in layer.outputs for size in y.shape if _is_counted(size)))
        _require(all(dims.is_fixed(*shape) and 0 < math.prod(shape) <= _MOST_ELEMENTS for shape in shapes))
        d, elements = (
            layer.descriptor and layer.descriptor._bind(self._room),
            [y.info.element for y in layer.outputs],
        )
        try:
            new = self.graph.add_layer(layer.layer_type, inputs, d, outputs=elements, name=layer.name)
        except InvalidArgumentError:  # sizes that meet only in some runs
            raise _NeedsTheHostError from None
        _require([y.shape for y in new.outputs] == shapes)
        new.origins = layer.origins
        self._copies.update(zip(layer.outputs, new.outputs, strict=True))

    def _safe_indices(self, layer: Layer, data_axis: int | None, own_axis: int | None) -> Tensor:
        """Dead rows read the first. An index beyond the live rows of the data lies beyond its room too."""
        (x, indices), d = layer.inputs, layer.descriptor
        by_rows = layer.layer_type is LayerType.Gather
        axis, value = d.axis % x.info.rank if by_rows else 0, self._copies[indices]
        _require(not (d and d.batch_dims) and (by_rows or own_axis != indices.info.rank - 1))
        if data_axis is not None and not (by_rows and data_axis != axis):
            _require(data_axis == axis and (by_rows or indices.shape[-1] == 1))
            count = self._add(LayerType.Cast, [self._count(x.shape[axis])], output=value.info.element)
            from_the_end = self._binary(BinaryOperation.Add, value, count)
            zero, beyond = (self._constant(k, value) for k in (0, self._copies[x].shape[axis]))
            value = self._select(self._less(value, zero), from_the_end, value)
            value = self._select(
                self._less(value, zero), beyond, self._select(self._less(value, count), value, beyond)
            )
        return value if own_axis is None else self._masked(indices, 0, value)

    def _filled_up(self, pad: Layer, cut: Layer) -> Tensor:
        """`cut` takes a fixed number of rows, and `pad` has added those that would be missing."""
        (x,), (y,), d = pad.inputs, cut.outputs, pad.descriptor
        axis = _ragged_axis(x)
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
        """The size's value in a run."""
        if size not in self._counts:
            if dims.is_fixed(size):
                _require(abs(size) < 2**31)
                return self.graph.add_frozen(np.array(size, np.int32), TensorInfo((), DataType.Signed32))
            ((atoms, factor), *others) = dims.terms_of(size)
            _require(not others and factor == len(atoms) == 1 and atoms[0].function in _BOUNDS)
            self._counts[size] = self._binary(
                _BOUNDS[atoms[0].function], *map(self._count, atoms[0].arguments)
            )
        return self._counts[size]

    def _masked(self, ragged: Tensor, fill: float, value: Tensor | None = None) -> Tensor:
        """With `fill` in the dead rows."""
        axis, value = _ragged_axis(ragged), value or self._copies[ragged]
        assert axis is not None
        rows = np.arange(value.shape[axis], dtype=np.int32).reshape(-1, *[1] * (value.info.rank - 1 - axis))
        places = self.graph.add_frozen(rows, TensorInfo(rows.shape, DataType.Signed32))
        return self._select(
            self._less(places, self._count(ragged.shape[axis])), value, self._constant(fill, value)
        )

    def _add(
        self, layer_type: LayerType, inputs: list[Tensor], d: object = None, output: object = None
    ) -> Tensor:
        name = f"{self._layer.name.lstrip(chr(0))}/{layer_type.name}"
        layer = self.graph.add_layer(layer_type, inputs, d, outputs=[output], name=name)  # type: ignore[arg-type, list-item]
        layer.origins = ()
        return layer.outputs[0]

    def _constant(self, value: float, like: Tensor) -> Tensor:
        _require(like.info.data_type is not DataType.BFloat16 and not like.info.data_type.is_quantized)
        return self.graph.add_frozen(
            np.array(value).astype(like.info.dtype), TensorInfo((), like.info.element)
        )

    def _reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        return self._add(LayerType.Reshape, [x], layers.ReshapeDescriptor(shape))

    def _binary(self, operation: BinaryOperation, *operands: Tensor) -> Tensor:
        return self._add(
            LayerType.ElementwiseBinary, list(operands), layers.ElementwiseBinaryDescriptor(operation)
        )

    def _less(self, a: Tensor, b: Tensor) -> Tensor:
        return self._add(LayerType.Comparison, [a, b], layers.ComparisonDescriptor(ComparisonOperation.Less))

    def _select(self, *operands: Tensor) -> Tensor:
        return self._add(LayerType.Select, list(operands))


def _is_ragged(tensor: Tensor) -> bool:
    return _ragged_axis(tensor) is not None


def _keeps_rows(layer: Layer, y: Tensor, axes: list[int | None]) -> bool:
    """Whether each row of y follows from that row of the ragged inputs alone, whatever their count."""
    (layer_type, d), axis, own = meaning(layer), _ragged_axis(y), axes[0] if axes else None
    if axis is None or not axes:
        return False
    x, count = layer.inputs[0], y.shape[axis]
    if layer_type in _BY_ELEMENT:
        return all(_along(z, y, axis) in (count, 1) for z in layer.inputs)
    if layer_type is LayerType.Slice:  # a count that is cut from fixed rows was made for them, and fits
        fits = own == axis or (own is None and dims.symbol_name(count))
        return bool(fits) and d.begin[axis] == 0 and not any(map(_is_counted, d.begin))
    if layer_type is LayerType.StridedSlice and own is not None and not d.new_axis_mask:
        walks = strided_walks(d, x.shape)[0]
        others = (size for k, walk in enumerate(walks) if k != own for size in walk)
        return walks[own] == (0, 1, count) and not any(map(_is_counted, others))
    if own is None or x.shape[own] != count:
        return False
    if layer_type is LayerType.Reshape:
        return math.prod(x.shape[:own]) == math.prod(y.shape[:axis])
    if layer_type in (LayerType.Concat, LayerType.Stack):
        return all(k is not None and z.shape[k] == count for z, k in zip(layer.inputs, axes, strict=True))
    if layer_type is LayerType.Reduce:
        return own not in reduced_axes(d, x.info.rank)
    if layer_type in (LayerType.ArgMinMax, LayerType.Softmax):
        return own != d.axis % x.info.rank
    if layer_type is LayerType.Splitter:
        return all(origin[own] == 0 for origin in d.view_origins)
    return layer_type is LayerType.Transpose


def _along(operand: Tensor, result: Tensor, axis: int) -> dims.Size:
    """An operand's size on an axis of the result that it is broadcast to."""
    return ((1,) * (result.info.rank - operand.info.rank) + operand.shape)[axis]
