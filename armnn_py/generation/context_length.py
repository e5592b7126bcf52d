"""How many tokens a conversation may hold, where the caller does not say."""

from __future__ import annotations

import math

from ..graph import Graph, Tensor
from ..graph.copying import portable
from ..layers import BinaryOperation, LayerType
from ..optimizer.rewriting import meaning
from .roles import Roles
from .step import shelves_for

_UNSTATED = 32768  # tokens, where nothing gives a limit
_MOST_RESERVED_BYTES = 2 << 30  # systems refuse to reserve much more than they have
_COUNTING = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Maximum)
_PASSING = (LayerType.Reshape, LayerType.Cast, LayerType.Reduce, LayerType.Range, LayerType.Constant)


def default_length(graph: Graph, roles: Roles, configured: int | None) -> int:
    stated = [*([configured] if configured else []), *_table_lengths(portable(graph, unpacked=False), roles)]
    each = sum(
        math.prod(x.shape(1)) * x.element.data_type.dtype.itemsize for x in shelves_for(graph, roles, 1)
    )
    return max(min(min(stated, default=_UNSTATED), _MOST_RESERVED_BYTES // max(each, 1)), 1)


def _table_lengths(graph: Graph, roles: Roles) -> set[int]:
    """Of the constants that have a row for each position, such as rotary angles or learnt embeddings."""
    count = graph.inputs[roles.ids].shape[1]
    return {
        layer.inputs[0].shape[0]
        for layer in graph.layers
        if layer.layer_type is LayerType.Gather and layer.descriptor.axis == 0
        if layer.inputs[0].value is not None and layer.inputs[1].value is None
        if layer.inputs[1].shape[-1:] == (count,) and _counts(layer.inputs[1], {roles.mask, *roles.positions})
    }


def _counts(indices: Tensor, inputs: set[str | None]) -> bool:
    """Whether they follow from lengths and positions, by nothing that bounds them."""
    pending, seen = [indices], {indices}
    while pending:
        kind, d = meaning(layer := pending.pop().producer)
        counting = kind is LayerType.ElementwiseBinary and d.operation in _COUNTING
        if not (counting or kind in _PASSING or (kind is LayerType.Input and layer.name in inputs)):
            return False
        pending += set(layer.inputs) - seen
        seen.update(layer.inputs)
    return True
