"""A step for one token of each of several conversations, made from the step for one.

A layer that treats all conversations alike gets a first axis for them, so that weights are read once. Any
other is repeated for each, with that one's lengths and cache. Nothing is padded, and no cache is copied.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from .. import layers
from ..compiler.planner import Planner, compiled_network
from ..core.resources import limits, preparing
from ..core.sizes import Trace, dims
from ..core.sizes.dims import Binding, Shape
from ..graph import Graph, Layer, Tensor, is_static
from ..graph.copying import Copier, portable
from ..graph.free_sizes import bare_symbols, symbols_of, symbols_of_layer
from ..layers import LayerType
from ..layers.definition import Descriptor
from ..layers.reducing import reduced_axes
from ..optimizer import placed
from ..optimizer.rewriting import meaning, remove_dead_layers
from ..runtime.package import CompiledNetwork
from .last_position import BY_ELEMENT
from .one_token import for_one_token
from .shelves import CAPACITY, PAST_TOKENS

_TYPICAL = 128  # tokens, for which the one plan is tuned
_LONGEST_OTHER = 1 << 13  # of the other free sizes that it serves, such as an encoder's length
_BY_ROWS = (LayerType.FullyConnected, LayerType.BlockFullyConnected)
_ALONG_AN_AXIS = (LayerType.LayerNormalization, LayerType.Softmax, LayerType.LogSoftmax)


@preparing()
def widened(step: Planner, width: int, common: Collection[str], capacity: int) -> CompiledNetwork:
    """Inputs are named "ROW NAME"; row 0 has the `common` ones. Outputs have a first axis of rows."""
    graph = _Widener(for_one_token(portable(step.graph, unpacked=False), capacity), width, common).graph
    return compiled_network(placed(graph, step.backends), step.weights)


@preparing()
def add_plan(network: CompiledNetwork, capacity: int, second_token: bool = False) -> None:
    """One for all pasts of two or more, or for the `second_token` of all rows.

    Plans of the usual reach would multiply with each conversation.
    """
    planner = network.planner()
    backends = {planner.backends[layer.backend] for layer in planner.stages[0].layers}
    if not all(backend.has_executables for backend in backends):
        return
    on_host, ranges = all(backend.host_memory for backend in backends), dict[str, tuple[int, int]]()
    for name, _, _ in symbols_of(planner.stages[0]):
        longest = capacity if CAPACITY in name or PAST_TOKENS in name else _LONGEST_OTHER
        ranges[name] = capacity if CAPACITY in name and on_host else 2, longest
        if second_token and PAST_TOKENS in name:
            ranges[name] = 1, 1
    example = {
        name: high if CAPACITY in name else max(min(_TYPICAL, high - 1), low)
        for name, (low, high) in ranges.items()
    }
    plan = planner.plan_for(0, example, Trace(list(ranges.values())))
    plan.is_kept = True
    network.stages[0].add(plan)


class _Widener:
    """A source's tensor is common to all rows, or is joined along a first axis, or has a copy for each."""

    def __init__(self, source: Graph, width: int, common: Collection[str]) -> None:
        self.graph, self._width = Graph(), width
        self.graph.stored_bytes = source.stored_bytes
        names, shared = bare_symbols(source.inputs.values()), bare_symbols(source.inputs[x] for x in common)
        self._own_sizes = names.keys() - shared.keys()
        self._common, self._joined = Copier(), dict[Tensor, Tensor]()
        self._bindings = [
            Binding({x: dims.symbol(x if x in shared else f"{x} {row}") for x in names})
            for row in range(width)
        ]
        self._rows = [Copier(binding) for binding in self._bindings]
        for copier in (self._common, *self._rows):
            copier.graph = self.graph
        for name, x in source.inputs.items():
            for row, copier in enumerate([self._common] if name in common else self._rows):
                info = x.info.with_shape(map(self._bindings[row], x.shape))
                copier.copies[x] = self.graph.add_input(f"{row} {name}", info)
        for layer in source.layers:
            if layer.layer_type not in (LayerType.Input, LayerType.Output):
                self._add(layer)
        for name, y in source.results.items():
            self.graph.add_output(name, self._join(y))
        remove_dead_layers(self.graph)

    def _add(self, layer: Layer) -> None:
        alike = self._own_sizes.isdisjoint(symbols_of_layer(layer))
        if alike and all(map(self._is_common, layer.inputs)):
            self._common.copy(layer)
        elif alike and (made := self._for_all(layer)):
            made.origins = layer.origins
            for y, wide in zip(layer.outputs, made.outputs, strict=True):
                if made.layer_type is LayerType.Attention:
                    wide = self._heads_apart(wide, y.shape)
                self._joined[y] = self._reshaped(wide, (self._width, *y.shape))
        else:
            for row, copier in enumerate(self._rows):
                copier.copies.update({x: self._part(x, row) for x in layer.inputs})
                copier.copy(layer)

    def _is_common(self, x: Tensor) -> bool:
        return x in self._common.copies

    def _then(
        self, kind: LayerType, inputs: Tensor | Sequence[Tensor], descriptor: Descriptor | None
    ) -> Tensor:
        return self.graph.add_layer(kind, inputs, descriptor).outputs[0]

    def _reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self._then(LayerType.Reshape, x, layers.ReshapeDescriptor(shape))

    def _part(self, x: Tensor, row: int) -> Tensor:
        if found := self._common.copies.get(x) or self._rows[row].copies.get(x):
            return found
        box = layers.SliceDescriptor((row, *[0] * len(x.shape)), (1, *x.shape))
        return self._reshaped(self._then(LayerType.Slice, self._joined[x], box), x.shape)

    def _join(self, x: Tensor) -> Tensor:
        if x not in self._joined and self._is_common(x):
            spread = layers.BroadcastToDescriptor((self._width, *x.shape))
            self._joined[x] = self._then(LayerType.BroadcastTo, self._common.copies[x], spread)
        elif x not in self._joined:
            parts = [copier.copies[x] for copier in self._rows]
            self._joined[x] = self._then(LayerType.Stack, parts, layers.StackDescriptor(0))
        return self._joined[x]

    def _for_all(self, layer: Layer) -> Layer | None:
        """One layer for all rows, whose results need at most a reshape. None if there is no such layer."""
        (kind, d), y = meaning(layer), layer.outputs[0]
        own = [x for x in (*layer.inputs, *layer.outputs) if not self._is_common(x)]
        plain = all(x.info.axis is None and x.info.rank < limits.rank for x in own)
        if not plain or is_static(y):
            return None
        first, *others = layer.inputs
        inputs: list[Tensor]
        if kind in BY_ELEMENT:
            inputs = [self._aligned(x, y.info.rank) for x in layer.inputs]
        elif kind in (LayerType.Concat, LayerType.Stack):
            inputs, d = list(map(self._join, layer.inputs)), type(d)(d.axis % y.info.rank + 1)
        elif kind is LayerType.Gather and self._is_common(first) and d.axis == d.batch_dims == 0:
            inputs = [self._common.copies[first], self._join(others[0])]
        elif not all(map(self._is_common, others)):
            return None
        elif kind is LayerType.Attention and _is_alike_for_all_heads(layer):
            inputs = [self._rows_as_heads(first), *(self._common.copies[x] for x in others)]
        elif (d := _with_first_axis(kind, d, first.info.rank, y.shape, self._width)) is not None:
            inputs = [self._join(first), *(self._common.copies[x] for x in others)]
        else:
            return None
        elements = [x.info.element for x in layer.outputs]
        return self.graph.add_layer(kind, inputs, d, outputs=elements, name=layer.name)

    def _aligned(self, x: Tensor, rank: int) -> Tensor:
        if self._is_common(x):
            return self._common.copies[x]
        return self._reshaped(self._join(x), (self._width, *[1] * (rank - x.info.rank), *x.shape))

    def _rows_as_heads(self, query: Tensor) -> Tensor:
        """Beams attend to the same encoder, which is then read once for a group of heads."""
        batch, heads, *rest = query.shape
        moved = self._then(
            LayerType.Transpose, self._join(query), layers.TransposeDescriptor((1, 2, 0, 3, 4))
        )
        return self._reshaped(moved, (batch, heads * self._width, *rest))

    def _heads_apart(self, y: Tensor, shape: Shape) -> Tensor:
        apart = self._reshaped(y, (*shape[:2], self._width, *shape[2:]))
        return self._then(LayerType.Transpose, apart, layers.TransposeDescriptor((2, 0, 1, 3, 4)))


def _is_alike_for_all_heads(attention: Layer) -> bool:
    return not attention.descriptor.mask_enabled or attention.inputs[-1].shape[-3:-2] in ((), (1,))


def _with_first_axis(kind: LayerType, d: Any, rank: int, result: Shape, width: int) -> Any:
    """The descriptor for a first input that has gained an axis, or None."""
    if kind in _BY_ROWS:
        return d
    if kind in _ALONG_AN_AXIS:
        return replace(d, axis=d.axis % rank + 1)
    match kind:
        case LayerType.Reshape:
            return layers.ReshapeDescriptor((width, *result))
        case LayerType.BroadcastTo if rank == len(result):
            return layers.BroadcastToDescriptor((width, *result))
        case LayerType.Transpose:
            return layers.TransposeDescriptor((0, *(axis % rank + 1 for axis in d.dim_mappings)))
        case LayerType.Reduce if rank:
            return replace(d, axis=tuple(axis + 1 for axis in reduced_axes(d, rank)))
        case LayerType.Slice:
            return layers.SliceDescriptor((0, *d.begin), (width, *result))
        case LayerType.Splitter:
            origins = tuple((0, *origin) for origin in d.view_origins)
            return layers.SplitterDescriptor(origins, tuple((width, *size) for size in d.view_sizes))
        case LayerType.StridedSlice:
            masks = {name: mask << 1 for name, mask in vars(d).items() if name.endswith("_mask")}
            return replace(d, begin=(0, *d.begin), end=(width, *d.end), stride=(1, *d.stride), **masks)
    return None
