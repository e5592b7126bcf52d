"""Elementwise formulas, written once and compiled by each accelerated backend.

Arithmetic is done in float32, float64, int32 and int64; narrower types are only loaded, cast, selected and
stored. Every operation rounds on its own: a backend must not contract a multiply and an add.

    add sub mul neg abs     integers wrap
    div sqrt                float; correctly rounded
    quot rem                truncating; a zero divisor gives 0, the lowest integer over -1 wraps.
                            rem of floats is C's fmod
    max min                 `a < b ? b : a` and `b < a ? b : a`: NaN gives the first operand
    lt le eq ne             give bool
    and or xor not          bool or integer
    shl shr                 shr keeps the sign
    fma                     a * b + c with one rounding
    floor ceil rint trunc   float
    exp log tanh erf sin cos pow    float, to a few ulp
    sigmoid                 float32, to a few ulp
    normal_cdf              float32, to 2e-7 in absolute terms; see NORMAL_TAIL
    where                   condition, then, else
    cast                    as C: integers wrap; float to integer truncates and must be in range
    bitcast                 between types of one size
    round                   float32 to int32, halves to even; must be in range
    saturate                int32 to uint8, int8 or int16
    bfloat16                float32 to its upper half, rounded to even; denormals give 0. Only CpuAcc has it
    lookup                  `table[index]`, an int32 index that must be in range
    check                   gives its second operand; if the first is false the run raises "out of range"

Leaves: `load` (a view), `literal` (compiled in), `scalar` (passed at run time, so that kernels are
shared) and `result` (what a primitive computed, in its epilogue).
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .view import BOOL, F32, F64, I32, ITEM_SIZE, U16, View

Value: TypeAlias = "Expr | float"  # a Python number becomes a literal of the other operand's type

POLYNOMIALS = frozenset({"exp", "log", "tanh", "erf", "sigmoid", "normal_cdf"})
SLOW = POLYNOMIALS | {"sin", "cos", "pow", "quot", "rem", "lookup"}
# log2(normal_cdf(-x)) for x >= 0, lowest power first: a minimax fit of the function, that falls for ever.
NORMAL_TAIL = (
    -1.0, -1.15110521, -0.459208197, -0.0524961785, 0.00706342014, -0.000136936308, -0.000186180286,
    3.93777032e-05, -2.83491395e-06,
)  # fmt: skip


def _binary(op: str, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    return (lambda a, b: apply(op, b, a)) if reflected else (lambda a, b: apply(op, a, b))


class Expr:
    __slots__ = ("args", "dtype", "op", "payload")

    def __init__(self, op: str, dtype: str, args: tuple[Expr, ...] = (), payload: Any = None) -> None:
        self.op, self.dtype, self.args, self.payload = op, dtype, args, payload

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    eq, ne = _binary("eq"), _binary("ne")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    @property
    def is_float(self) -> bool:
        """Of those that arithmetic is done in."""
        return self.dtype in (F32, F64)

    def cast(self, dtype: str) -> Expr:
        if dtype == self.dtype:
            return self
        if self.op == "saturate" and dtype == I32:  # fused layers need not pack and unpack
            limits = np.iinfo(self.dtype)
            return minimum(maximum(self.args[0], limits.min), limits.max)
        return (
            self.cast(F32).ne(0)
            if dtype == BOOL and self.dtype == "float16"
            else Expr("cast", dtype, (self,))
        )

    def bitcast(self, dtype: str) -> Expr:
        return Expr("bitcast", dtype, (self,))

    def round(self) -> Expr:
        return Expr("round", I32, (self,))

    def to_bfloat16(self) -> Expr:
        return Expr("bfloat16", U16, (self,))

    def saturate(self, dtype: str) -> Expr:
        return Expr("saturate", dtype, (self,))


def _bits(value: Any, dtype: str) -> int:
    """A number's bit pattern as a signed integer, so that -0.0 and NaN compare as themselves."""
    with np.errstate(over="ignore"):
        return np.asarray(value, dtype).view(f"i{ITEM_SIZE[dtype]}").item()


def literal(value: Any, dtype: str) -> Expr:
    return Expr("literal", dtype, payload=_bits(value, dtype))


def scalar(value: Any, dtype: str) -> Expr:
    """For numbers that come from a model."""
    return Expr("scalar", dtype, payload=_bits(value, dtype))


def load(view: View) -> Expr:
    if view.is_constant and view.size and not any(view.strides):
        return scalar(view.array().flat[0], view.dtype)
    return Expr("load", view.dtype, payload=view)


def result(dtype: str) -> Expr:
    return Expr("result", dtype)


def _alike(values: tuple[Value, ...]) -> tuple[Expr, ...]:
    dtype = next(value.dtype for value in values if isinstance(value, Expr))
    operands = tuple(value if isinstance(value, Expr) else literal(value, dtype) for value in values)
    assert all(operand.dtype == dtype for operand in operands), [operand.dtype for operand in operands]
    return operands


def apply(op: str, *values: Value) -> Expr:
    operands = _alike(values)
    return Expr(op, BOOL if op in ("lt", "le", "eq", "ne") else operands[0].dtype, operands)


def maximum(a: Value, b: Value) -> Expr:
    return apply("max", a, b)


def minimum(a: Value, b: Value) -> Expr:
    return apply("min", a, b)


def where(condition: Expr, a: Value, b: Value) -> Expr:
    operands = _alike((a, b))
    return Expr("where", operands[0].dtype, (condition, *operands))


def lookup(table: View, index: Expr) -> Expr:
    """`table` is dense, and read as flat."""
    assert table.is_dense and index.dtype == I32
    return Expr("lookup", table.dtype, (index,), table)


def check(condition: Expr, value: Expr) -> Expr:
    return Expr("check", value.dtype, (condition, value))


def nodes(root: Expr) -> Collection[Expr]:
    """Each node once, operands first."""
    found: dict[Expr, None] = {}
    _visit(root, found)
    return found


def _visit(node: Expr, found: dict[Expr, None]) -> None:
    for arg in node.args:
        if arg not in found:
            if arg.args:
                _visit(arg, found)
            else:
                found[arg] = None
    found[node] = None


def loaded(root: Expr) -> list[View]:
    return list(dict.fromkeys(node.payload for node in nodes(root) if node.op == "load"))


def transform(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuilds a formula from the leaves up, passing each node through `change`."""
    rebuilt: dict[Expr, Expr] = {}
    for node in nodes(root):
        new = node
        if node.args and (args := tuple([rebuilt[arg] for arg in node.args])) != node.args:
            new = (
                args[0].cast(node.dtype)
                if node.op == "cast"
                else Expr(node.op, node.dtype, args, node.payload)
            )
        rebuilt[node] = change(new)
    return rebuilt[root]


def with_views(root: Expr, change: Callable[[View], View]) -> Expr:
    return transform(root, lambda e: Expr("load", e.dtype, (), change(e.payload)) if e.op == "load" else e)


class Instruction(NamedTuple):
    op: str
    dtype: str
    args: tuple[int, ...]  # earlier instructions
    payload: int | None  # a literal's bits, or a position in the formula's loads, scalars or tables


class FlatFormula(NamedTuple):
    """An expression as code, which keys a kernel, and the data that a launch passes to it."""

    code: tuple[Instruction, ...]  # the last gives the value
    loads: list[View]
    scalars: list[int]  # bit patterns, sign-extended
    tables: list[View]

    @property
    def is_copy(self) -> bool:
        return len(self.code) == 1 and self.code[0].op == "load"


def flatten(root: Expr) -> FlatFormula:
    code: dict[Instruction, int] = {}
    position: dict[Expr, int] = {}
    loads: dict[View, int] = {}
    tables: dict[View, int] = {}
    scalars: list[int] = []
    for node in nodes(root):
        payload = node.payload
        if node.op in ("load", "lookup"):
            views = loads if node.op == "load" else tables
            payload = views.setdefault(payload, len(views))
        elif node.op == "scalar":
            scalars.append(payload)
            payload = len(scalars) - 1
        instruction = Instruction(node.op, node.dtype, tuple([position[arg] for arg in node.args]), payload)
        position[node] = code.setdefault(instruction, len(code))
    return FlatFormula(tuple(code), list(loads), scalars, list(tables))
