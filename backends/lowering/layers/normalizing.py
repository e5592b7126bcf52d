"""Softmax and the normalizations."""

from collections.abc import Callable

from armnn_py import LayerType, SoftmaxDescriptor, TensorInfo
from armnn_py.layers.quantized import softmax_table

from .. import expr as ex
from ..encoding import encode
from ..primitives import Softmax
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View


def _along_last(view: View, axis: int, compute: Callable[[View], View]) -> View:
    """Runs `compute` with the axis moved to the end, and moves it back."""
    rank = len(view.shape)
    order = [other for other in range(rank) if other != axis % rank] + [axis % rank]
    return compute(view.transpose(order)).transpose([order.index(other) for other in range(rank)])


def _rows(p: Program, view: View) -> View:
    return p.dense(view).reshape((view.size // view.shape[-1], view.shape[-1]))


def _quantized_softmax(p: Program, d: SoftmaxDescriptor, out: TensorInfo, x: Operand) -> View:
    axes, shape = [d.axis % out.rank], out.shape
    best = ex.load(p.reduce("max" if d.beta >= 0 else "min", x.view, axes, I32))
    table = p.derived([], ("softmax", x.info.element, d.beta), lambda: softmax_table(x.info, d.beta))
    weights = p.map(shape, ex.lookup(table, abs(best - x.stored.cast(I32))))
    sums = p.reduce("sum", weights, axes, I64)
    totals = p.map(sums.shape, ex.load(sums).cast(F32))
    return p.map(shape, encode(ex.load(weights).cast(F32) / ex.load(totals), out))


@lowers(LayerType.Softmax)
def _softmax(p: Program, d: SoftmaxDescriptor, out: TensorInfo, x: Operand) -> View:
    if x.info.data_type.is_quantized:
        return _quantized_softmax(p, d, out, x)

    def compute(view: View) -> View:
        return p.map(
            view.shape,
            encode(ex.load(p.produce(Softmax, view.shape, F32, _rows(p, view), d.beta, False)), out),
        )

    return _along_last(x.view, d.axis, compute)
