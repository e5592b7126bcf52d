"""Removes temporaries: maps are inlined into the maps that read them, and into producers' epilogues."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from armnn_py.core.sizes import typical

from . import expr as ex
from .expr import Expr
from .primitives import Map, Primitive, Producer, rewritten
from .view import F16, Buffer, View

# Beyond these a kernel runs out of registers, and takes long to compile.
_MAX_NODES = 96
_MAX_LOADS = 8


def fuse(primitives: list[Primitive]) -> list[Primitive]:
    return rewritten(primitives, _fused)


def _fused(primitives: list[Primitive]) -> list[Primitive]:
    fusion = _Fusion(primitives)
    fusion.sweep(Map, _only_widens)  # once its reader is an epilogue, nothing can be inlined into it
    # A producer first takes its own bias and requantization, before they merge with what it cannot take.
    for kind in (Producer, Map, Producer):
        fusion.sweep(kind)
    return [primitive for primitive in fusion.slots if primitive is not None]


def _only_widens(p: Map) -> bool:
    return p.value.op == "cast" and p.value.args[0].op == "load" and p.value.args[0].dtype == F16


class _Fusion:
    """A fused primitive runs in its reader's slot, where everything that either reads is ready."""

    def __init__(self, primitives: list[Primitive]) -> None:
        self.slots: list[Primitive | None] = list(primitives)
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, int] = defaultdict(int)
        for slot, primitive in enumerate(primitives):
            for view in primitive.writes():
                self.writers[view.buffer] += 1
            for view in primitive.reads():
                self.readers[view.buffer].add(slot)

    def sweep(self, kind: type[Primitive], wanted: Callable[[Any], bool] = bool) -> None:
        # Maps go last to first, so that two readers of one value have merged by the time it is reached.
        order = range(len(self.slots))
        for slot in reversed(order) if kind is Map else order:
            source = self.slots[slot]
            if not (isinstance(source, kind) and wanted(source)):
                continue
            buffer = source.out.buffer
            if not (buffer.is_temporary and self.writers[buffer] == 1 and len(self.readers[buffer]) == 1):
                continue
            (target,) = self.readers[buffer]
            reader = self.slots[target]
            if not (isinstance(reader, Map) and source.out.is_whole):
                continue
            reads = source.reads()
            if (fused := _merge(source, reader)) is not None:
                fused.layers = tuple(dict.fromkeys(source.layers + reader.layers))
                self.slots[slot], self.slots[target] = None, fused
                for view in reads:
                    self.readers[view.buffer].discard(slot)
                    self.readers[view.buffer].add(target)


def _merge(source: Primitive, reader: Map) -> Primitive | None:
    """One primitive that does the work of both, if the reader reads each element exactly once."""
    assert isinstance(source, Map | Producer)
    inner = source.value if isinstance(source, Map) else source.epilogue
    buffer = source.out.buffer
    outer_nodes, inner_nodes = list(ex.nodes(reader.value)), list(ex.nodes(inner))
    links = {
        (node.op, node.payload) for node in outer_nodes if getattr(node.payload, "buffer", None) is buffer
    }
    (op, link), *others = links
    outer_views = {node.payload for node in outer_nodes if node.op == "load"} - {link}
    inner_views = {node.payload for node in inner_nodes if node.op == "load"}
    if others or op != "load" or link.dtype != source.out.dtype:
        return None
    if len(outer_nodes) + len(inner_nodes) > _MAX_NODES or len(outer_views | inner_views) > _MAX_LOADS:
        return None
    order = sorted(range(len(link.shape)), key=lambda axis: -typical(link.strides[axis]))
    if not link.transpose(order).is_whole:
        return None

    def inlined(value: Expr, restate: Callable[[View], View]) -> Expr:
        def change(node: Expr) -> Expr:
            if node.op != "load":
                return node
            return value if node.payload == link else Expr("load", node.dtype, (), restate(node.payload))

        return ex.transform(reader.value, change)

    # Either the reader's views take the source's shape, ...
    moved = {view: view.transpose(order).try_reshape(source.out.shape) for view in {reader.out, *outer_views}}
    if (restated := _all_along_rows(moved)) is not None and _along_rows(list(inner_views)):
        if isinstance(source, Map):
            return Map(restated[reader.out], inlined(inner, restated.__getitem__))
        out = restated[reader.out]
        if out.shape[-1] == 1 or out.strides[-1] == 1:
            source.out, source.epilogue = out, inlined(inner, restated.__getitem__)
            return source
    if not isinstance(source, Map):
        return None
    # ... or the source's views take the reader's.
    back = sorted(range(len(order)), key=order.__getitem__)
    shape = link.transpose(order).shape
    moved = {view: (new := view.try_reshape(shape)) and new.transpose(back) for view in inner_views}
    if (restated := _all_along_rows(moved)) is None or not _along_rows([link]):
        return None
    return Map(reader.out, inlined(ex.with_views(inner, restated.__getitem__), lambda view: view))


def _along_rows(views: Sequence[View | None]) -> bool:
    """True if every view exists and keeps its last axis contiguous or constant."""
    return all(view is not None and _last_stride(view) in (0, 1) for view in views)


def _last_stride(view: View) -> int:
    return view.strides[-1] if view.strides else 0


def _all_along_rows(moved: dict[View, View | None]) -> dict[View, View] | None:
    return moved if _along_rows(list(moved.values())) else None  # type: ignore[return-value]
