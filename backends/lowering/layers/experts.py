"""Products in which each row chooses its weights. Many rows are first sorted into groups, by expert."""

from armnn_py import (
    BlockFullyConnectedDescriptor,
    DataType,
    ExpertFullyConnectedDescriptor,
    LayerType,
    TensorInfo,
)
from armnn_py.core.sizes import typical

from .. import expr as ex
from ..primitives import CumSum, ExpertProduct, Scatter
from ..program import Operand, Program, lowers
from ..view import F32, I32, View
from .block_quantized import widened
from .products import float_sums

_GROUP_IN_PLACE = 4  # rows, which fill a tile of registers
_LARGEST_GROUP = 64


def _zeros(p: Program, shape: tuple[int, ...]) -> View:
    return p.store(p.empty(shape, F32), p.filled(shape, 0, DataType.Float32))


def _running_sums(p: Program, x: View) -> View:
    """Down the rows of a matrix."""
    return p.emit(CumSum(p.empty((1, *x.shape), I32), p.dense(x).reshape((1, *x.shape)))).reshape(x.shape)


def _groups(p: Program, chosen: View, experts: int, size: int) -> tuple[View, View]:
    """Each row's place among groups of `size` rows, and each group's expert. Some places stay empty."""
    (rows,), step = chosen.shape, ex.scalar(size, I32)
    hits = p.map((rows, experts), ex.load(chosen.reshape((rows, 1))).eq(p.counting((experts,))).cast(I32))
    ranks = _running_sums(p, hits)
    counts = ex.load(ranks.slice(0, rows - 1, 1).reshape((experts, 1)))
    needed = p.map((experts, 1), ex.apply("quot", counts + step - 1, step))
    ends, own = (ex.load(x.reshape((experts,))) for x in (_running_sums(p, needed), needed))
    places = p.map(hits.shape, ex.load(hits) * ((ends - own) * step + ex.load(ranks) - 1))
    groups = rows // size + experts
    passed = p.map((groups, experts), (ends <= p.counting((groups, 1))).cast(I32))
    owners = ex.minimum(ex.load(p.reduce("sum", passed, [1], I32)), ex.scalar(experts - 1, I32))
    return p.reduce("sum", places, [1], I32).reshape((rows,)), p.map((groups, 1), owners).reshape((groups,))


def _in_place(
    p: Program, d: ExpertFullyConnectedDescriptor, x: View, owners: View, size: int, weights: list[Operand]
) -> View:
    experts, columns = weights[0].view.shape[:2]
    stacked = [w.view.reshape((experts * columns, *w.view.shape[2:])) for w in weights]
    fields = *(*stacked, None)[:3], d.bits, d.quantize_input, owners, size
    return p.produce(ExpertProduct, (x.shape[0], columns), F32, x, *fields)


def _from_copies(
    p: Program, d: ExpertFullyConnectedDescriptor, x: View, owners: View, size: int, weights: list[Operand]
) -> View:
    """Each turn copies one group's weights."""
    shape, tables = (x.shape[0], weights[0].view.shape[1]), [p.dense(w.view) for w in weights]
    y = p.empty(shape, F32) if owners.size == 1 else _zeros(p, shape)  # it outlives a turn
    with p.loop(owners.size) as group:
        first, *per_block = (
            w.viewed(p.gather(table, 0, owners.slice(0, group, 1)).reshape(table.shape[1:]))
            for w, table in zip(weights, tables, strict=True)
        )
        if per_block:
            blocks = BlockFullyConnectedDescriptor(bits=d.bits, block_size=first.view.shape[2] * 8 // d.bits)
            matrix = widened(p, blocks, first.view, *per_block)
        else:
            matrix = p.map(first.view.shape, first.real)
        p.store(y.slice(0, group * size, size), float_sums(p, x.slice(0, group * size, size), matrix))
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
    (experts, columns, *rest), index = weights[0].view.shape, chosen.stored
    inside = (index >= 0) & (index < ex.scalar(experts, I32))
    checked = p.map(chosen.view.shape, ex.check(inside, ex.where(inside, index, 0)))
    packs = (
        len(weights) > 1
        and rest[1] % 4 == columns % ExpertProduct.COLUMNS_TOGETHER == 0
        and all(w.view.is_constant and w.view.is_whole for w in weights)
        and p.offers(ExpertProduct, out.shape[0])
    )
    # Each expert leaves up to a group empty, which is weighed against what each group costs to start.
    each, product = typical(out.shape[0]) // experts, _in_place if packs else _from_copies
    size = _GROUP_IN_PLACE if packs else min(each, _LARGEST_GROUP)
    if each < _GROUP_IN_PLACE:
        return product(p, d, p.dense(x.view), checked, 1, list(weights))
    places, owners = _groups(p, checked, experts, size)
    rows = _zeros(p, (owners.size * size, x.view.shape[1]))
    p.emit(Scatter(rows, "update", places, p.dense(x.view)))
    return p.gather(product(p, d, rows, owners, size, list(weights)), 0, places)
