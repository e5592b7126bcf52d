"""With `fast_math`, what a product reads in bfloat16 is stored that way, which halves its bytes.

The only other readers that such a tensor may have are the epilogues of those products, as a residual sum is.
"""

from __future__ import annotations

from armnn_py.core.sizes import same

from ...lowering import expr as ex
from ...lowering.expr import Expr
from ...lowering.primitives import Convolution, Map, MatMul, Primitive, Producer
from ...lowering.view import F32, I32, U16, Buffer, View, collapse
from .builder import Builder
from .weights import in_bfloat16


def _transposes(p: Primitive) -> bool:
    """The kernel for that only copies."""
    if not (isinstance(p, Map) and p.value.op == "load"):
        return False
    out, x = collapse([p.out, p.value.payload])
    return not same(out.strides[-1], x.strides[-1])


def _wanted(b: Builder, primitives: list[Primitive]) -> set[Buffer]:
    wanted, needed_whole, written = set(), set(), set()
    for p in primitives:
        if isinstance(p, MatMul | Convolution) and in_bfloat16(b, p):
            wanted |= {view.buffer for view in p.reads()}
            tables = [node.payload for node in ex.nodes(p.epilogue) if node.op == "lookup"]
            others = [view for view in p.reads() if view.dtype != F32] + tables
        else:
            others = p.reads()
        if isinstance(p, Map | Producer) and p.out.dtype == F32 and not _transposes(p):
            written.add(p.out.buffer)
        else:
            others += p.writes()
        needed_whole |= {view.buffer for view in others}
    return {buffer for buffer in wanted & written - needed_whole if buffer.is_temporary}


def store_in_bfloat16(b: Builder, primitives: list[Primitive]) -> None:
    """Of a whole program. What a loop touches stays as it is."""
    if not b.uses_bfloat16:
        return
    halves = {buffer: Buffer(buffer.size // 2) for buffer in _wanted(b, primitives)}

    def narrowed(view: View) -> View:
        return view._replace(buffer=halves[view.buffer], dtype=U16) if view.buffer in halves else view

    def widened(node: Expr) -> Expr:
        if node.op == "load" and node.payload.buffer in halves:
            return (ex.load(narrowed(node.payload)).cast(I32) << 16).bitcast(F32)
        return node

    for p in primitives:
        if isinstance(p, MatMul | Convolution):
            p.x, p.epilogue = narrowed(p.x), ex.transform(p.epilogue, widened)
        if isinstance(p, Map) and p.out.buffer in halves:
            p.out, p.value = narrowed(p.out), p.value.to_bfloat16()
        elif isinstance(p, Producer) and p.out.buffer in halves:
            p.out, p.epilogue = narrowed(p.out), p.epilogue.to_bfloat16()
