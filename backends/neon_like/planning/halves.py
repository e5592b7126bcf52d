"""With `fast_math`, a CPU that has float16 arithmetic uses it on the tensors that are stored in float16.

The optimizer has chosen those: what needs float32's range or digits stays in float32, here too. A product
sums in float16 only if its own result is stored so.
"""

from __future__ import annotations

import numpy as np

from armnn_py.core.sizes.dims import is_fixed

from ...lowering import expr as ex
from ...lowering.expr import Expr
from ...lowering.primitives import Convolution, Depthwise, Map, MatMul, Pool, Primitive, Producer, in_order
from ...lowering.view import F16, F32
from .builder import Builder
from .requantizing import clamp_of, number_of

_ROUNDING = ("add", "sub", "mul")
_EXACT = ("max", "min", "neg", "abs", "where", "lt", "le")
_HALF = np.finfo(np.float16)


def _bears_halves(values: np.ndarray | float) -> bool:
    """The largest neither overflows nor loses its digits. Smaller ones beside it hardly count."""
    largest = np.abs(values).max(initial=0)
    return bool(largest == 0 or _HALF.smallest_normal <= largest <= _HALF.max)


def _roundings(node: Expr) -> int:
    """The most that follow each other since float16 was read, or a value was clamped."""
    if node.op == "cast" or clamp_of(node, True) or clamp_of(node, False):
        return 0
    return (node.op in _ROUNDING) + max(map(_roundings, node.args), default=0)


class _Narrower:
    def __init__(self, b: Builder, result: Expr | None) -> None:
        """`result` stands for a product's own, if that is in float16."""
        self._program, self._result = b.program, result

    def __call__(self, node: Expr) -> Expr:
        """Of two roundings in a row the first might overflow, which float32 may be there to prevent."""
        if node.op == "cast" and node.dtype == F16 and node.args[0].dtype == F32:
            return (_roundings(node.args[0]) <= 1 and self._in_halves(node.args[0])) or node
        return node

    def _in_halves(self, node: Expr) -> Expr | None:
        if node.op == "result":
            return self._result
        if node.op == "cast":
            return node.args[0] if node.args[0].dtype == F16 else None
        if node.dtype == F32 and (number := number_of(node)) is not None:
            return getattr(ex, node.op)(number, F16) if _bears_halves(number) else None
        if node.op == "load" and node.dtype == F32 and node.payload.is_constant:
            view = node.payload.unrepeated()
            if not (is_fixed(*view.shape) and _bears_halves(view.array())):
                return None
            halves = self._program.derived([view], "in halves", lambda: view.array().astype(F16))
            return ex.load(halves.broadcast(node.payload.shape))
        if node.op not in _ROUNDING + _EXACT:
            return None
        args = [half for arg in node.args if (half := self._in_halves(arg))]
        dtype = F16 if node.dtype == F32 else node.dtype
        return Expr(node.op, dtype, tuple(args)) if len(args) == len(node.args) else None


def _may_sum_in_halves(p: Producer) -> bool:
    if isinstance(p, MatMul | Convolution | Depthwise):
        return p.accumulator == F32 and p.x.dtype == p.weights.dtype == F16
    return isinstance(p, Pool) and p.op == "max" and p.x.dtype == F16


def compute_in_halves(b: Builder, primitives: list[Primitive]) -> None:
    for p in in_order(primitives) if b.fast_math and b.target.has_halves else ():
        if isinstance(p, Map):
            p.value = ex.transform(p.value, _Narrower(b, None))
        elif isinstance(p, Producer):
            narrow = ex.transform(p.epilogue, _Narrower(b, ex.result(F16)))
            results = {node.dtype for node in ex.nodes(narrow) if node.op == "result"}
            if _may_sum_in_halves(p) and results == {F16}:
                p.accumulator, p.epilogue = F16, narrow
            else:
                p.epilogue = ex.transform(p.epilogue, _Narrower(b, None))
