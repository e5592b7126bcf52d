"""Products in which each row chooses its weights."""

from armnn_py import (
    BlockFullyConnectedDescriptor,
    DataType,
    ExpertFullyConnectedDescriptor,
    LayerType,
    TensorInfo,
)

from .. import expr as ex
from ..primitives import ExpertProduct
from ..program import Operand, Program, lowers
from ..view import F32, I32, View
from .block_quantized import widened
from .products import float_sums


def _in_place(
    p: Program, d: ExpertFullyConnectedDescriptor, x: View, chosen: View, weights: list[View]
) -> View:
    (experts, columns, *_), index = weights[0].shape, ex.load(chosen)
    inside = (index >= 0) & (index < ex.scalar(experts, I32))
    checked = p.map(chosen.shape, ex.check(inside, ex.where(inside, index, 0)))
    stacked = [view.reshape((experts * columns, *view.shape[2:])) for view in weights]
    fields = *(*stacked, None)[:3], d.bits, d.quantize_input, checked
    return p.produce(ExpertProduct, (x.shape[0], columns), F32, p.dense(x), *fields)


def _row_by_row(
    p: Program, d: ExpertFullyConnectedDescriptor, x: View, chosen: View, weights: list[Operand]
) -> View:
    """Each turn copies one expert's weights."""
    y, tables = p.empty((x.shape[0], weights[0].view.shape[1]), F32), [p.dense(w.view) for w in weights]
    if x.shape[0] != 1:  # what outlives a turn is first written before the loop
        p.store(y, p.filled(y.shape, 0, DataType.Float32))
    index = ex.load(chosen)
    chosen = p.map(chosen.shape, ex.where(index < 0, ex.scalar(tables[0].shape[0], I32), index))
    with p.loop(x.shape[0]) as row:
        first, *per_block = (
            w.viewed(p.gather(table, 0, chosen.slice(0, row, 1)).reshape(table.shape[1:]))
            for w, table in zip(weights, tables, strict=True)
        )
        if per_block:
            blocks = BlockFullyConnectedDescriptor(bits=d.bits, block_size=first.view.shape[2] * 8 // d.bits)
            matrix = widened(p, blocks, first.view, *per_block)
        else:
            matrix = p.map(first.view.shape, first.real)
        p.store(y.slice(0, row, 1), float_sums(p, x.slice(0, row, 1), matrix))
    return y


@lowers(LayerType.ExpertFullyConnected)
def _expert_fully_connected(
    p: Program,
    d: ExpertFullyConnectedDescriptor,
    out: TensorInfo,
    x: Operand,
    chosen: Operand,
    *weights: Operand,
) -> View:
    views = [w.view for w in weights]
    packs = (
        len(views) > 1
        and views[0].shape[3] % 4 == 0
        and views[0].shape[1] % ExpertProduct.COLUMNS_TOGETHER == 0
        and all(view.is_constant and view.is_whole for view in views)
    )
    if packs and p.offers(ExpertProduct, out.shape[0]):
        return _in_place(p, d, x.view, chosen.view, views)
    return _row_by_row(p, d, p.dense(x.view), chosen.view, list(weights))
