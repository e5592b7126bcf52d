"""A sum along each row, and the map that applies it to that row, in one kernel.

That is an RMS or L2 normalization, however its exporter has spelt it.
"""

from __future__ import annotations

from armnn_py.core.sizes import same, same_sizes

from ..lowering import expr as ex
from ..lowering.feeding import Fed, Uses
from ..lowering.primitives import Map, Primitive, Reduce
from ..lowering.view import F32
from .call import formula_views, without_axes
from .reductions import Rescale


def with_row_sums(primitives: list[Primitive]) -> list[Primitive]:
    uses, changes = Uses(primitives), dict[Primitive, Primitive | None]()
    for p in primitives:
        total, readers = p.reader if isinstance(p, Fed) else p, uses.readers[p.out.buffer]
        if type(total) is not Reduce or (total.op, total.accumulator, total.out.dtype) != ("sum", F32, F32):
            continue
        if not (same(total.x.shape[2], 1) and len(readers) == 1 and uses.may_wait(p)):
            continue
        (reader,) = readers
        if isinstance(reader, Map) and reader not in changes and (both := _joined(total, reader)):
            both.layers = tuple(dict.fromkeys(p.layers + reader.layers))
            fed = Fed(both.out, both, p.value, layers=both.layers) if isinstance(p, Fed) else both
            changes |= {p: None, reader: fed}
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]


def _joined(total: Reduce, reader: Map) -> Rescale | None:
    (rows, length, _), views = total.x.shape, formula_views(reader.out, reader.value)
    link, *others = {view for view in reader.reads() if view.buffer is total.out.buffer}
    if others or link not in views or not link.shape or link.dtype != F32:
        return None
    by_rows = same_sizes((link.shape[-1], link.strides[-1]), (length, 0)) and without_axes(link, 1).is_whole
    if not (by_rows and same(reader.out.strides[-1], 1) and all(x.strides[-1] in (0, 1) for x in views)):
        return None
    value = ex.transform(reader.value, lambda node: ex.result(F32) if node.payload == link else node)
    return Rescale(reader.out, F32, value, total.x.reshape((rows, length)), total.epilogue)
