"""What a formula computes from one 8-bit code with a table, as a quantized SiLU does, becomes one table."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...lowering import expr as ex
from ...lowering.expr import Expr
from ...lowering.program import Program
from ...lowering.view import I8, I32, U8
from .requantizing import clamp_of, number_of

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    "div": operator.truediv,
    "max": lambda a, b: np.where(a < b, b, a),
    "min": lambda a, b: np.where(b < a, b, a),
    "round": np.rint,
    "cast": lambda a: a,
}


class _Known(NamedTuple):
    """A node's values for each of the 256 values of a code, counted from 0."""

    code: Expr
    values: np.ndarray
    looks_up: bool = False


def _code_range(node: Expr) -> tuple[int, int] | None:
    if node.dtype in (U8, I8):
        return np.iinfo(node.dtype).min, np.iinfo(node.dtype).max
    clamp = clamp_of(node, number_first=False) if node.dtype == I32 else None
    return (int(clamp[1]), int(clamp[2])) if clamp and clamp[2] - clamp[1] < 256 else None


class _Tabulator:
    def __init__(self, program: Program) -> None:
        self._program, self._known = program, dict[Expr, _Known]()
        self._indices: dict[tuple[Any, ...], Expr] = {}

    def _evaluated(self, node: Expr) -> _Known | None:
        known = [self._known[arg] for arg in node.args if arg in self._known]
        args: list[Any] = [self._known[x].values if x in self._known else number_of(x) for x in node.args]
        if len({x.code for x in known}) != 1 or any(arg is None for arg in args):
            return None
        args = [np.asarray(value, arg.dtype) for value, arg in zip(args, node.args, strict=True)]
        if node.op == "lookup" and node.payload.is_constant:
            values = node.payload.array().ravel()[args[0]]
        elif node.op == "saturate":
            values = args[0].clip(np.iinfo(node.dtype).min, np.iinfo(node.dtype).max)
        elif operation := _OPERATIONS.get(node.op):
            values = operation(*args)
        else:
            return None
        looks_up = node.op == "lookup" or any(x.looks_up for x in known)
        return _Known(known[0].code, values.astype(node.dtype), looks_up)

    def __call__(self, node: Expr) -> Expr:
        known, limits = self._evaluated(node), _code_range(node)
        if limits and not known:
            codes = np.arange(limits[0], limits[0] + 256).clip(*limits).astype(node.dtype)
            # Each reader of a fused layer has its own copy of the clamp.
            source = (
                node.args[0].args[0] if node.dtype == I32 else node.payload if node.op == "load" else node
            )
            known = _Known(self._indices.setdefault((source, limits), node.cast(I32) - limits[0]), codes)
        elif limits and known and known.looks_up and node.op != "lookup":
            low = limits[0] if node.dtype == I32 else 0
            table = (known.values - low).astype(U8) if node.dtype == I32 else known.values
            node = ex.lookup(self._program.constant(table), known.code).cast(node.dtype)
            node = node + low if low else node
        if known:
            self._known[node] = known
        return node


def with_byte_tables(program: Program, formula: Expr) -> Expr:
    if not any(node.op == "lookup" and node.dtype in (U8, I8) for node in ex.nodes(formula)):
        return formula
    with np.errstate(all="ignore"):
        return ex.transform(formula, _Tabulator(program))
