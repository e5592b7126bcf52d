"""Fuses cheap maps into the start of the products and reductions that read them.

The map is then computed again for each read, so this is for a backend on which a launch costs more than that.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from armnn_py.core.sizes import same, same_sizes

from . import expr as ex
from .expr import Expr
from .primitives import BlockProduct, Loop, Map, MatMul, Primitive, Reduce, Softmax, Standardize
from .view import F32, Buffer, View

Reader: TypeAlias = MatMul | BlockProduct | Reduce | Softmax | Standardize
_MOST_NODES, _MOST_LOADS, _MOST_READERS = 16, 4, 3
_DEAR = ex.SLOW | {"check"}


@dataclass(eq=False, repr=False)
class Fed(Primitive):
    """`reader`, whose x is never stored: `value` gives its elements.

    The loads of `value` have x's rows, in any number of axes, and then its columns. Where x is one row,
    `value` may also use a `result`: the one float that `statistic` would store, which is a sum as long as x.
    So a product takes in a whole RMS normalization.
    """

    reader: Any  # a Reader, or a backend's own producer with an x
    value: Expr
    statistic: Fed | None = None

    def reads(self) -> list[View]:
        own = [view for view in self.reader.reads() if view.buffer is not self.reader.x.buffer]
        return own + ex.loaded(self.value) + (self.statistic.reads() if self.statistic else [])


def as_matrix(reader: Reader) -> tuple[int, int]:
    """x's rows and columns, which are neighbours in memory."""
    shape = reader.x.shape
    columns = shape[1] if isinstance(reader, Reduce) and same(shape[2], 1) else shape[-1]
    return reader.x.size // columns, columns


class Uses:
    """Who writes and who reads each buffer."""

    def __init__(self, primitives: list[Primitive]) -> None:
        self.writers: dict[Buffer, list[Primitive]] = defaultdict(list)
        self.readers: dict[Buffer, list[Primitive]] = defaultdict(list)
        for p in primitives:
            for users, views in (self.writers, p.writes()), (self.readers, p.reads()):
                for buffer in {view.buffer for view in views}:
                    users[buffer].append(p)

    def may_wait(self, p: Primitive) -> bool:
        """Whether p's result is its own, and would be the same if it were computed later."""
        looped = any(isinstance(x, Loop) for view in p.reads() for x in self.writers[view.buffer])
        return (
            p.out.buffer.is_temporary and p.out.is_whole and self.writers[p.out.buffer] == [p] and not looped
        )


def feed(primitives: list[Primitive], pays: Callable[[Reader], bool]) -> list[Primitive]:
    for change in (lambda p, readers: _with_map(p, readers, pays), _with_statistic):
        uses, changes = Uses(primitives), dict[Primitive, Primitive | None]()
        for p in primitives:
            readers = uses.readers[p.out.buffer]
            free = 0 < len(readers) <= _MOST_READERS and changes.keys().isdisjoint([p, *readers])
            if free and uses.may_wait(p) and all(fed := change(p, readers)):
                changes |= {p: None, **dict(zip(readers, fed, strict=True))}
        primitives = [kept for p in primitives if (kept := changes.get(p, p)) is not None]
    return primitives


def _with_map(p: Primitive, readers: list[Primitive], pays: Callable[[Reader], bool]) -> list[Fed | None]:
    if not isinstance(p, Map):
        return [None]
    nodes = ex.nodes(p.value)
    if len(nodes) > _MOST_NODES or len(ex.loaded(p.value)) > _MOST_LOADS or any(x.op in _DEAR for x in nodes):
        return [None]

    def fed(reader: Primitive) -> Fed | None:
        if not isinstance(reader, Reader):
            return None
        x, links = reader.x, [view for view in reader.reads() if view.buffer is p.out.buffer]
        if (
            len(links) > 1
            or links[0] is not x
            or not x.is_whole
            or x.dtype != p.out.dtype
            or not pays(reader)
        ):
            return None
        shape = as_matrix(reader)
        views = {view: view.try_reshape(shape) for view in ex.loaded(p.value)}
        if None in views.values() and same_sizes(p.out.shape[-1:], shape[1:]):
            views = {view: view for view in views}
        if any(view is None or view.strides[-1] not in (0, 1) for view in views.values()):
            return None
        value = ex.with_views(p.value, lambda view: views[view] or view)
        return Fed(reader.out, reader, value, layers=tuple(dict.fromkeys(p.layers + reader.layers)))

    return list(map(fed, readers))


def _with_statistic(p: Primitive, readers: list[Primitive]) -> list[Fed | None]:
    if not (isinstance(p, Fed) and isinstance(total := p.reader, Reduce) and same(total.out.size, 1)):
        return [None]
    if (total.op, total.accumulator, total.out.dtype) != ("sum", F32, F32):
        return [None]

    def is_link(node: Expr) -> bool:
        return node.op == "load" and node.payload.buffer is p.out.buffer and node.dtype == F32

    def fed(reader: Primitive) -> Fed | None:
        if not (isinstance(reader, Fed) and isinstance(product := reader.reader, MatMul | BlockProduct)):
            return None
        if not same_sizes(as_matrix(product), (1, math.prod(total.x.shape))):
            return None
        value = ex.transform(reader.value, lambda node: ex.result(F32) if is_link(node) else node)
        fused = Fed(reader.out, product, value, p, layers=tuple(dict.fromkeys(p.layers + reader.layers)))
        return None if any(view.buffer is p.out.buffer for view in fused.reads()) else fused

    return list(map(fed, readers))
