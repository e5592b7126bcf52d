"""Attention through a state of fixed size."""

from collections.abc import Sequence

from armnn_py import DataType, LayerType, TensorInfo
from armnn_py.core.sizes.dims import Size

from .. import expr as ex
from ..program import Operand, Program, lowers
from ..view import F32, View
from .products import float_sums

_SWAPPED = (0, 1, 3, 2)


@lowers(LayerType.LinearAttention)
def _linear_attention(p: Program, d: None, out: Sequence[TensorInfo], *operands: Operand) -> list[View]:
    *sequences, start = (p.in_row_order(x.view) for x in operands)
    (batch, length, heads, _), shared = out[0].shape, start.shape[1]
    if length == 0:
        return [p.empty(out[0].shape, F32), start]
    y, state = p.empty(out[0].shape, F32), p.empty(start.shape, F32)
    if length != 1:  # what outlives a turn is first written before the loop
        p.store(y, p.filled(y.shape, 0, DataType.Float32))
        start = p.store(state, start)

    def at(view: View, time: Size) -> View:
        """[batch, heads of the state, those that share one, size]"""
        rows = view.shape[2] // shared
        return view.slice(1, time, 1).reshape((batch, shared, rows, view.shape[3]))

    with p.loop(length) as turn:
        query, key, value, gate, rate = (at(view, turn) for view in sequences)
        faded = p.map(start.shape, ex.load(start) * ex.load(gate.transpose(_SWAPPED)))
        recalled = float_sums(p, key, faded.transpose(_SWAPPED))
        change = p.map(value.shape, ex.load(value) - ex.load(rate) * recalled)
        p.store(state, ex.load(faded) + ex.load(key.transpose(_SWAPPED)) * ex.load(change))
        if heads:
            p.store(at(y, turn), float_sums(p, query, state.transpose(_SWAPPED)))
    return [y, state]
