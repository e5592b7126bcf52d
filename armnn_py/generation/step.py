"""A decoder, restated as one step of a conversation.

The step reads every past from the cache where it lies, and gives only the new keys and values and the last
position's logits. Masks and positions follow from the lengths. The weights are the model's own.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import layers
from ..compiler.planner import Planner, compiled_network
from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Declared, Graph, Tensor
from ..graph.copying import portable
from ..layers import LayerType
from ..layers.definition import Descriptor
from ..layers.shapes import replaced
from ..optimizer import placed
from ..optimizer.rewriting import remove_dead_layers, rewrite
from .last_position import last_position
from .lengths import mixes_tokens, needs_single_tokens, switches
from .masks import count_ones, drop_clearing, drop_masks, highest_position
from .roles import Roles
from .shelves import CAPACITY, NEW_TOKENS, PAST_TOKENS, Shelf, single
from .specializing import Specializer

_COUNT: Size = dims.symbol(NEW_TOKENS)
_HELD: Size = dims.symbol(PAST_TOKENS)
_ROOM: Size = dims.symbol(CAPACITY)


class Step:
    """Takes the ids, an empty array as long as the past, the shelves, and other inputs as "fixed NAME".

    Gives what is new on each shelf, the presents that are kept if it is the `first`, the new states, and the
    logits.
    """

    def __init__(self, model: Planner, roles: Roles, shelves: Sequence[Shelf], first: bool) -> None:
        source, self._graph = portable(model.graph, unpacked=False), Graph()
        graph, self._roles = self._graph, roles
        graph.stored_bytes = source.stored_bytes
        ids = source.inputs[roles.ids]
        self._count = ids.shape[1] if dims.is_fixed(ids.shape[1]) else _COUNT
        given = {roles.ids: graph.add_input("ids", ids.info.with_shape((1, self._count, *ids.shape[2:])))}
        graph.add_input("past", TensorInfo((_HELD, 0), DataType.Boolean))
        for index, shelf in enumerate(shelves):
            given |= self._pasts(
                graph.add_input(f"shelf {index}", TensorInfo(shelf.shape(_ROOM), shelf.element)), shelf
            )
        for name, x in source.inputs.items():
            if name not in given:
                given[name] = self._other_input(name, x.info, ids.shape[0], first)
        results = Specializer(graph).inline(source, [given[name] for name in source.inputs], {})
        outputs = dict(zip(source.results, results, strict=True))
        for index, shelf in enumerate(shelves):
            new = [self._new_part(given[name], outputs[roles.growing[name]]) for name in shelf.pasts]
            graph.add_output(f"new {index}", self._stacked(new))
        for name in (*(roles.kept.values() if first else ()), *roles.states.values()):
            graph.add_output(name, outputs[name])
        graph.add_output("logits", last_position(graph, outputs[roles.logits]))
        remove_dead_layers(graph)
        for one in (count_ones, highest_position, drop_clearing, drop_masks):
            rewrite(graph, one)
        read = {x for layer in graph.layers for x in layer.inputs}
        for name in source.inputs:
            if (fixed := graph.inputs.get(f"fixed {name}")) and fixed not in read:
                graph.layers.remove(graph.inputs.pop(f"fixed {name}").producer)
        self.reading = switches(graph), mixes_tokens(graph), needs_single_tokens(graph)
        self.network = compiled_network(placed(graph, model.backends), model.weights)

    def _add(
        self,
        kind: LayerType,
        inputs: Tensor | Sequence[Tensor],
        descriptor: Descriptor | None = None,
        output: Declared = None,
    ) -> Tensor:
        return self._graph.add_layer(kind, inputs, descriptor, outputs=[output]).outputs[0]

    def _stacked(self, parts: list[Tensor]) -> Tensor:
        """Each pair is copied once it exists: as views, they would keep all their projections to the end."""
        order, pairs = self._graph.layers, []
        for start in range(0, len(parts), 2):
            pair = parts[start : start + 2]
            pairs.append(self._add(LayerType.Stack, pair, layers.StackDescriptor(0)))
            order.insert(max(order.index(x.producer) for x in pair) + 1, order.pop())
        return self._add(LayerType.Concat, pairs, layers.ConcatDescriptor(0))

    def _pasts(self, whole: Tensor, shelf: Shelf) -> dict[str, Tensor]:
        shape, pasts = shelf.shape(_HELD)[1:], {}
        for index, name in enumerate(shelf.pasts):
            box = layers.SliceDescriptor((index, *[0] * len(shape)), (1, *shape))
            part = self._add(LayerType.Slice, whole, box)
            pasts[name] = self._add(LayerType.Reshape, part, layers.ReshapeDescriptor(shape))
        return pasts

    def _other_input(self, name: str, info: TensorInfo, batch: Size, first: bool) -> Tensor:
        roles = self._roles

        def filled(value: float, shape: Shape) -> Tensor:
            one = self._graph.add_frozen(np.array(value, info.dtype), info.with_shape(()))
            return self._add(LayerType.BroadcastTo, one, layers.BroadcastToDescriptor(shape))

        if name == roles.mask:
            return filled(1, (1, _HELD + self._count))
        if name == roles.branch:
            return filled(not first, single(info.shape))
        if name in roles.positions:
            places = self._add(
                LayerType.Range, [], layers.RangeDescriptor(self._count, _HELD, 1), info.element
            )
            shape = (*single(info.shape[:-1]), self._count)
            return self._add(LayerType.BroadcastTo, places, layers.BroadcastToDescriptor(shape))
        if name in roles.states:
            return self._graph.add_input(f"fixed {name}", info.with_shape(single(info.shape)))
        if name in roles.kept and first:
            return filled(0, replaced(single(info.shape), info.rank - 2, 0))
        return self._graph.add_input(
            f"fixed {name}", info.with_shape(1 if n == batch else n for n in info.shape)
        )

    def _new_part(self, past: Tensor, present: Tensor) -> Tensor:
        """What the present has after the past, from where it is computed if that can be told."""
        shape, joined = replaced(past.shape, past.info.rank - 2, self._count), present.producer
        if joined.layer_type is LayerType.Gather:  # GroupQueryAttention's, which allows for padding
            joined = joined.inputs[0].producer
            appends = (
                len(joined.inputs) == 3
                and joined.inputs[0].producer.inputs[1:2] == (past,)
                and any(
                    x.layer_type is LayerType.Slice and x.inputs == joined.outputs for x in self._graph.layers
                )
            )
        else:
            appends = len(joined.inputs) == 2 and present.shape[-2] != past.shape[-2]
            appends = appends and joined.inputs[0] is past
        if joined.layer_type is LayerType.Concat and appends:
            return joined.inputs[1]
        start = replaced((0,) * len(shape), len(shape) - 2, 0 if present.shape == shape else _HELD)
        return self._add(LayerType.Slice, present, layers.SliceDescriptor(start, shape))
