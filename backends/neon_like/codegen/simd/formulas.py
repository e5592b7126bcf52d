"""A formula of `lowering.expr` as vector code, and the parameter words that feed it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ....lowering.expr import POLYNOMIALS, Instruction
from ....lowering.view import F16, F32, F64, I16, I32, I64, ITEM_SIZE
from ...abi import RELATIVE, SLOT_SHIFT, STATUS, WORD, Address
from ...specs import ALTERNATE, ALTERNATE_BACKWARDS, CONSTANT, CONTIGUOUS, FormulaSpec, Strides
from ...targets import CACHE_LINE
from . import functions, instructions, trace
from .flow import when
from .instructions import convert, look_up_bytes, prefetch, round_to_int32, saturate
from .values import (
    Operand,
    Vector,
    alike,
    any_lane,
    concat,
    constant,
    from_lanes,
    intrinsic,
    load,
    load_at,
    load_where,
    maximum,
    minimum,
    store,
    store_where,
    where,
)


def read_header(kind: Any, params: Vector, bases: Vector | None = None, start: int = 0) -> Any:
    """The named tuple at `params + start`, with its slots resolved."""
    fields = []
    for position, annotation in enumerate(kind.__annotations__.values()):
        word = load(params, start + position * WORD)
        fields.append(_resolved(word, bases) if annotation is Address and bases is not None else word)
    return kind(*fields)


def _resolved(address: Vector, bases: Vector) -> Vector:
    is_relative = (address & RELATIVE).ne(0)
    base = load_at(bases, where(is_relative, (address & RELATIVE - 1) >> SLOT_SHIFT, 0), I64)
    return where(is_relative, base + (address & (1 << SLOT_SHIFT) - 1), address)


def fail(status: Vector) -> None:
    store(constant(1, I64), status)


def _divisor(a: Vector, b: Vector) -> Vector:
    """1 in place of those that trap."""
    return where(alike(b, a)[0].eq(0) | b.eq(-1), 1, b)


def _remainder(a: Vector, b: Vector) -> Vector:
    return a % (b if a.is_float else _divisor(a, b))


def _quotient(a: Vector, b: Vector) -> Vector:
    a, b = alike(a, b)
    return where(b.eq(0), 0, where(b.eq(-1), -a, a / _divisor(a, b)))


def _shift(op: Callable[[Vector, Vector], Vector], a: Vector, count: Vector) -> Vector:
    return op(a, count & 8 * ITEM_SIZE[a.dtype] - 1)


_OPERATIONS: dict[str, Callable[..., Vector]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "xor")},
    **{name: partial(intrinsic, name) for name in ("sqrt", "fma", "floor", "ceil", "rint", "trunc")},
    **{name: getattr(functions, name) for name in (*POLYNOMIALS, "sin", "cos")},
    "div": operator.truediv,
    "quot": _quotient,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "eq": Vector.eq,
    "ne": Vector.ne,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": partial(_shift, operator.lshift),
    "shr": partial(_shift, operator.rshift),
    "pow": functions.power,
    "where": where,
    "round": round_to_int32,
    # These come from planning/neon_formulas.py. The first two pass NaN on, and the third passes it over.
    "nan_max": partial(intrinsic, "maximum"),
    "nan_min": partial(intrinsic, "minimum"),
    "number_max": partial(intrinsic, "maxnum"),
    "saturating_add": partial(intrinsic, "sadd.sat"),
    "bfloat16": lambda value: instructions.to_bfloat16(value),
}
_CONVERSIONS: dict[str, Callable[[Vector, str], Vector]] = {
    "cast": convert,
    "bitcast": Vector.bitcast,
    "saturate": saturate,
}
_WEIGHTS = {"exp": 16, "log": 24, "tanh": 18, "erf": 28, "sin": 40, "cos": 40, "pow": 120, "lookup": 24}
_WEIGHTS |= {"sigmoid": 15, "normal_cdf": 22, "quot": 40, "rem": 40, "scalar": 0, "literal": 0, "result": 0}


def from_bits(bits: Vector, dtype: str) -> Vector:
    """Of an int64 that holds a number's bit pattern."""
    same_size = {F16: I16, F32: I32, F64: I64}.get(dtype)
    return bits.cast(same_size).bitcast(dtype) if same_size else bits.cast(dtype)


def _arithmetic(step: Instruction, args: list[Vector]) -> Vector:
    """A step that touches no memory."""
    if step.op == "literal":
        return from_bits(constant(step.payload or 0, I64), step.dtype)
    if step.op in _CONVERSIONS:
        return _CONVERSIONS[step.op](args[0], step.dtype)
    if step.dtype == F64 and step.op in functions.C_FUNCTIONS:
        return functions.from_c_library(step.op, *args)
    return _OPERATIONS[step.op](*args)


def evaluate(code: Sequence[Instruction], inputs: Sequence[Vector]) -> Vector:
    """Of a formula whose only leaves are literals, and loads of these inputs."""
    values: list[Vector] = []
    for step in code:
        args = [values[i] for i in step.args]
        values.append(inputs[step.payload or 0] if step.op == "load" else _arithmetic(step, args))
    return values[-1]


class Operands(NamedTuple):
    """Where a formula's output (first) and loads are, from some row on."""

    addresses: Sequence[Vector]
    row_strides: Sequence[Vector]
    column_strides: Sequence[Vector]
    tables: Sequence[Vector]
    scalars: Sequence[Vector]
    status: Vector


class Formula:
    def __init__(self, spec: FormulaSpec, header: Any) -> None:
        """The formula's data follow a header of this kind."""
        self._spec, self._start = spec, len(header._fields) * WORD
        self.dtype = spec.code[-1].dtype
        self.weight = sum(_WEIGHTS.get(step.op, 1) for step in spec.code)  # about so many instructions
        self.has_polynomial = any(step.op in POLYNOMIALS for step in spec.code)
        self.narrowest = min(ITEM_SIZE[step.dtype] for step in spec.code)
        indexes = any(step.op in ("lookup", "check") for step in spec.code)  # other lanes hold anything
        is_strided = not {CONSTANT, CONTIGUOUS}.issuperset(spec.along_columns)
        self.takes_masks = trace.target().has_masks and not is_strided and not indexes
        self._by_row: list[bool] = []
        for step in spec.code:
            own = step.op == "result" or (step.op == "load" and spec.along_rows[1 + (step.payload or 0)])
            self._by_row.append(own or any(self._by_row[argument] for argument in step.args))

    def open(self, params: Vector, bases: Vector, outer: Operand = 0, plane: Operand = 0) -> Operands:
        code, size = self._spec.code, len(Strides._fields) * WORD
        views = [
            read_header(Strides, params, bases, self._start + position * size)
            for position in range(len(self._spec.along_rows))
        ]
        start = self._start + len(views) * size
        table_count = len({step.payload for step in code if step.op == "lookup"})
        tables = [_resolved(load(params, start + i * WORD), bases) for i in range(table_count)]
        start += table_count * WORD
        types = [step.dtype for step in code if step.op == "scalar"]
        return Operands(
            [view.address + view.outer * outer + view.plane * plane for view in views],
            [view.row for view in views],
            [view.column for view in views],
            tables,
            [from_bits(load(params, start + i * WORD), dtype) for i, dtype in enumerate(types)],
            load(bases, STATUS * WORD),
        )

    def skip_rows(self, operands: Operands, rows: Operand) -> Operands:
        each = zip(operands.addresses, operands.row_strides, self._spec.along_rows, strict=True)
        return operands._replace(addresses=[at + step * rows if moves else at for at, step, moves in each])

    def prefetch(self, operands: Operands, column: Vector, lanes: int) -> None:
        """Those columns of the first row, of the output and of the loads that differ from row to row."""
        types = {1 + (step.payload or 0): step.dtype for step in self._spec.code if step.op == "load"}
        for position, dtype in ({0: self.dtype} | types).items():
            if self._spec.along_rows[position] and self._spec.along_columns[position] == CONTIGUOUS:
                for line in range(0, lanes * ITEM_SIZE[dtype], CACHE_LINE):
                    prefetch(operands.addresses[position], column * ITEM_SIZE[dtype], line)

    def store(
        self,
        operands: Operands,
        column: Vector,
        lanes: int,
        result: Vector | None = None,
        shared: dict[int, Vector] | None = None,
    ) -> None:
        """Computes columns of the first row. `shared` carries what all rows have in common between calls."""
        self.store_rows([operands], column, lanes, result, shared)

    def store_rows(
        self,
        rows: Sequence[Operands],
        column: Vector,
        lanes: int,
        result: Vector | None = None,
        shared: dict[int, Vector] | None = None,
        mask: Vector | None = None,
    ) -> None:
        """The same columns of several rows, as one vector. A mask is for a formula that `takes_masks`."""
        shared = {} if shared is None else shared
        values: list[Vector] = []
        for position, step in enumerate(self._spec.code):
            if step.op == "result":
                assert result is not None
                value = result
            elif position in shared:
                value = shared[position]
            else:
                if step.op == "load":
                    parts = [
                        self._load(on, 1 + (step.payload or 0), step.dtype, column, lanes, mask)
                        for on in rows
                    ]
                    value = concat([part.splat(lanes) for part in parts]) if len(rows) > 1 else parts[0]
                else:
                    value = self._compute(step, [values[i] for i in step.args], rows[0])
                if not self._by_row[position]:
                    shared[position] = value
            values.append(value)
        for on, value in zip(rows, values[-1].splat(lanes * len(rows)).split(lanes), strict=True):
            if mask is not None:
                store_where(mask, value, on.addresses[0], column * ITEM_SIZE[self.dtype])
            elif self._spec.along_columns[0] == CONTIGUOUS:
                store(value, on.addresses[0], column * ITEM_SIZE[self.dtype])
            else:
                for lane, scalar in enumerate(value.split(1)):
                    store(scalar, on.addresses[0], (column + lane) * on.column_strides[0])

    def _compute(self, step: Instruction, args: list[Vector], on: Operands) -> Vector:
        payload = step.payload or 0
        if step.op == "scalar":
            return on.scalars[payload]
        if step.op == "lookup":
            table, index = on.tables[payload], args[0]
            if self._spec.byte_tables and (found := look_up_bytes(table, index)) is not None:
                return found.cast(step.dtype)
            return from_lanes([load_at(table, i.cast(I64), step.dtype) for i in index.split(1)])
        if step.op == "check":
            with when(any_lane(~args[0])):
                fail(on.status)
            return where(args[0], args[1], 0)
        return _arithmetic(step, args)

    def _load(
        self, on: Operands, position: int, dtype: str, column: Vector, lanes: int, mask: Vector | None
    ) -> Vector:
        address, kind = on.addresses[position], self._spec.along_columns[position]
        if kind == CONSTANT:
            return load(address, dtype=dtype)
        if mask is not None:
            return load_where(mask, address, column * ITEM_SIZE[dtype], dtype=dtype)
        if kind == CONTIGUOUS:
            return load_at(address, column, dtype, lanes)
        if kind in (ALTERNATE, ALTERNATE_BACKWARDS) and lanes > 1:
            # The two vectors share an element, so that nothing beyond the last one is touched.
            first = column * 2 if kind == ALTERNATE else (column + (lanes - 1)) * -2
            low, high = (load_at(address, first + start, dtype, lanes) for start in (0, lanes - 1))
            picks = [index + (index >= lanes) for index in range(0, 2 * lanes, 2)]
            return low.shuffle(picks if kind == ALTERNATE else picks[::-1], high)
        stride = on.column_strides[position]
        return from_lanes([load(address, (column + lane) * stride, dtype=dtype) for lane in range(lanes)])
