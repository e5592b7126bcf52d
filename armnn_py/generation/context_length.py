"""How many tokens a decoder's own constants allow."""

from __future__ import annotations

from ..graph import Graph, Tensor
from ..graph.copying import portable
from ..layers import BinaryOperation, LayerType
from ..optimizer.rewriting import meaning
from .roles import Roles

_COUNTING = (BinaryOperation.Add, BinaryOperation.Sub, BinaryOperation.Maximum)
_PASSING = (
    LayerType.Reshape, LayerType.Cast, LayerType.Reduce, LayerType.Range, LayerType.Constant, LayerType.Slice,
    LayerType.Select,
)  # fmt: skip


def table_lengths(optimized: Graph, roles: Roles) -> set[int]:
    """Of the constants that have a row for each position, such as rotary angles or learnt embeddings."""
    graph = portable(optimized, unpacked=False)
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
        operands = set(layer.inputs[kind is LayerType.Select :])  # a condition gives no number
        pending += operands - seen
        seen.update(operands)
    return True
