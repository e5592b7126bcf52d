"""Scalars and vectors of any width. Operators emit instructions; LLVM splits them over registers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ....lowering.view import BOOL, F16, F32, F64, I32, I64, ITEM_SIZE, U8, U16
from . import trace

Operand: TypeAlias = "Vector | float"  # a number takes the other operand's type; a scalar fills all lanes

_FLOATS = {F16: "half", F32: "float", F64: "double"}
_UNSIGNED = (U8, U16, BOOL)


def _is_float(dtype: str) -> bool:
    """float16 is carried as its bits, unless the target computes in it."""
    return dtype in _FLOATS and (dtype != F16 or trace.target().has_halves)


def type_text(dtype: str, lanes: int = 1) -> str:
    """bool is one bit."""
    element = _FLOATS[dtype] if _is_float(dtype) else "i1" if dtype == BOOL else f"i{8 * ITEM_SIZE[dtype]}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(floats: str, signed: str, unsigned: str = "", swap: bool = False) -> Callable[..., Vector]:
    def apply(left: Vector, right: Operand) -> Vector:
        a, b = alike(right, left) if swap else alike(left, right)
        op = floats if a.is_float else unsigned if unsigned and a.dtype in _UNSIGNED else signed
        return emit(f"{op} {a}, {b.name}", BOOL if "cmp" in op else a.dtype, a.lanes)

    return apply


class Vector:
    __slots__ = ("dtype", "lanes", "name")

    def __init__(self, name: str, dtype: str, lanes: int = 1) -> None:
        self.name, self.dtype, self.lanes = name, dtype, lanes

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return _is_float(self.dtype)

    @property
    def suffix(self) -> str:
        """The type as the names of LLVM's intrinsics spell it."""
        element = f"f{8 * ITEM_SIZE[self.dtype]}" if self.is_float else type_text(self.dtype)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet: use `when` or `where`")

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", swap=True)
    __mod__ = _operator("frem", "srem")  # truncating, as is the division of integers
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    eq, ne = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")
    below = _operator("", "icmp ult")  # 0 <= a < b

    def __neg__(self) -> Vector:
        return emit(f"fneg {self}", self.dtype, self.lanes) if self.is_float else 0 - self

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Vector:
        return intrinsic("fabs", self) if self.is_float else where(self < 0, -self, self)

    def cast(self, dtype: str) -> Vector:
        """As in C. For float16 see `instructions.convert`."""
        if dtype == BOOL:
            return self.ne(0)
        if type_text(dtype) == type_text(self.dtype):
            return Vector(self.name, dtype, self.lanes)
        unsigned, wider = self.dtype in _UNSIGNED, ITEM_SIZE[dtype] >= ITEM_SIZE[self.dtype]
        if self.is_float and _is_float(dtype):
            op = "fpext" if wider else "fptrunc"
        elif self.is_float:
            op = "fptoui" if dtype in _UNSIGNED else "fptosi"
        elif _is_float(dtype):
            op = "uitofp" if unsigned else "sitofp"
        else:
            op = "trunc" if not wider else "zext" if unsigned else "sext"
        return emit(f"{op} {self} to {type_text(dtype, self.lanes)}", dtype, self.lanes)

    def bitcast(self, dtype: str) -> Vector:
        lanes = self.lanes * ITEM_SIZE[self.dtype] // ITEM_SIZE[dtype]
        return emit(f"bitcast {self} to {type_text(dtype, lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> Vector:
        return self if self.lanes == lanes else self.shuffle([0] * lanes)

    def shuffle(self, picks: Iterable[int], other: Vector | None = None) -> Vector:
        """Lanes of this vector, and after them of `other`."""
        order = list(picks)
        if self.lanes == 1:
            return from_lanes([other if other is not None and pick else self for pick in order])
        if len(order) == 1 and other is None:
            return emit(f"extractelement {self}, i32 {order[0]}", self.dtype)
        mask = f"<{len(order)} x i32> <{', '.join([f'i32 {pick}' for pick in order])}>"
        second = f"{self.type} poison" if other is None else other
        return emit(f"shufflevector {self}, {second}, {mask}", self.dtype, len(order))

    def part(self, start: int, lanes: int) -> Vector:
        return self if lanes == self.lanes else self.shuffle(range(start, start + lanes))

    def split(self, lanes: int) -> list[Vector]:
        return [self.part(start, lanes) for start in range(0, self.lanes, lanes)]


def emit(text: str, dtype: str, lanes: int = 1) -> Vector:
    return Vector(trace.instruction(text), dtype, lanes)


def constant(number: float, dtype: str, lanes: int = 1) -> Vector:
    if _is_float(dtype):
        form = {F16: "e", F32: "f", F64: "d"}[dtype]
        (exact,) = struct.unpack(form, struct.pack(form, number))
        text = "0x" + struct.pack(">d", exact).hex()
    else:
        text = str(int(number))
    return Vector(text if lanes == 1 else f"splat ({type_text(dtype)} {text})", dtype, lanes)


def lane_numbers(lanes: int, dtype: str) -> Vector:
    numbers = ", ".join(f"{type_text(dtype)} {lane}" for lane in range(lanes))
    return Vector(f"<{numbers}>" if lanes > 1 else "0", dtype, lanes)


def from_lanes(scalars: Sequence[Vector]) -> Vector:
    if len(scalars) == 1:
        return scalars[0]
    same = all(scalar is scalars[0] for scalar in scalars)
    vector = Vector("poison", scalars[0].dtype, len(scalars))
    for lane, scalar in enumerate(scalars[:1] if same else scalars):
        vector = emit(f"insertelement {vector}, {scalar}, i32 {lane}", vector.dtype, vector.lanes)
    return vector.shuffle([0] * vector.lanes) if same else vector


def concat(parts: Sequence[Vector]) -> Vector:
    """Of equally wide values."""
    lanes, level = len(parts) * parts[0].lanes, list(parts)
    while len(level) > 1:
        level += level[-1:] * (len(level) % 2)
        level = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(level[::2], level[1::2], strict=True)]
    return level[0].part(0, lanes)


def transposed_squares(vectors: list[Vector]) -> list[Vector]:
    """Transposes each square of n vectors by n lanes, in log n rounds of interleaving."""
    n, lanes = len(vectors), vectors[0].lanes
    low = [square + i // 2 + i % 2 * lanes for square in range(0, lanes, n) for i in range(n)]
    for _ in range(n.bit_length() - 1):
        pairs = zip(vectors[: n // 2], vectors[n // 2 :], strict=True)
        vectors = [a.shuffle([i + half for i in low], b) for a, b in pairs for half in (0, n // 2)]
    return vectors


def alike(*operands: Operand, lanes: int = 1) -> list[Vector]:
    """As values of one type and width. Plain numbers alone are int64."""
    values = [operand for operand in operands if isinstance(operand, Vector)]
    dtype, lanes = values[0].dtype if values else I64, max([lanes, *(value.lanes for value in values)])
    return [x.splat(lanes) if isinstance(x, Vector) else constant(x, dtype, lanes) for x in operands]


def intrinsic(name: str, *operands: Operand, flags: str = "") -> Vector:
    """One of LLVM's lane-wise functions."""
    first, *_ = values = alike(*operands)
    result = trace.call(first.type, f"llvm.{name}.{first.suffix}", *map(str, values), flags=flags)
    return Vector(result, first.dtype, first.lanes)


def where(condition: Vector, then: Operand, otherwise: Operand) -> Vector:
    a, b = alike(then, otherwise, lanes=condition.lanes)
    return emit(f"select {condition}, {a}, {b}", a.dtype, a.lanes)


def maximum(left: Operand, right: Operand) -> Vector:
    """NaN gives the left."""
    a, b = alike(left, right)
    return where(a < b, b, a)


def minimum(left: Operand, right: Operand) -> Vector:
    a, b = alike(left, right)
    return where(b < a, b, a)


def muladd(a: Operand, b: Operand, c: Operand) -> Vector:
    """`a * b + c`, with one rounding where the CPU has that."""
    x, y, z = alike(a, b, c)
    return intrinsic("fmuladd", x, y, z) if x.is_float else x * y + z


def fold_lanes(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Vector:
    while vector.lanes > 1:
        vector = combine(*vector.split(vector.lanes // 2))
    return vector


def any_lane(mask: Vector) -> Vector:
    if mask.lanes == 1:
        return mask
    return Vector(trace.call("i1", f"llvm.vector.reduce.or.{mask.suffix}", str(mask)), BOOL)


def pointer(address: Vector, *offsets: Operand) -> str:
    """Addresses are int64, and offsets bytes."""
    name = trace.instruction(f"inttoptr {address} to ptr")
    for offset in alike(*offsets):
        name = trace.instruction(f"getelementptr i8, ptr {name}, {offset}")
    return name


def load(address: Vector, *offsets: Operand, dtype: str = I64, lanes: int = 1) -> Vector:
    stored = U8 if dtype == BOOL else dtype
    value = emit(f"load {type_text(stored, lanes)}, ptr {pointer(address, *offsets)}, align 1", stored, lanes)
    return value.ne(0) if dtype == BOOL else value


def store(value: Vector, address: Vector, *offsets: Operand) -> None:
    stored = value.cast(U8) if value.dtype == BOOL else value
    trace.statement(f"store {stored}, ptr {pointer(address, *offsets)}, align 1")


def load_where(mask: Vector, address: Vector, *offsets: Operand, dtype: str) -> Vector:
    """Other lanes are zeros, and their memory is not touched. Only fast if the target `has_masks`."""
    zeros = constant(0, U8 if dtype == BOOL else dtype, mask.lanes)
    operands = f"ptr {pointer(address, *offsets)}", "i32 1", str(mask), str(zeros)
    name = trace.call(zeros.type, f"llvm.masked.load.{zeros.suffix}.p0", *operands)
    return Vector(name, zeros.dtype, mask.lanes).cast(dtype)


def store_where(mask: Vector, value: Vector, address: Vector, *offsets: Operand) -> None:
    stored = value.cast(U8) if value.dtype == BOOL else value
    operands = str(stored), f"ptr {pointer(address, *offsets)}", "i32 1", str(mask)
    trace.call("void", f"llvm.masked.store.{stored.suffix}.p0", *operands)


def first_lanes(count: Vector, lanes: int) -> Vector:
    """A mask. The count may be negative, or more than the lanes."""
    return lane_numbers(lanes, I32) < minimum(count, lanes).cast(I32)


def load_at(address: Vector, index: Operand, dtype: str, lanes: int = 1) -> Vector:
    return load(address, index * ITEM_SIZE[dtype], dtype=dtype, lanes=lanes)


def store_at(address: Vector, index: Operand, value: Vector) -> None:
    store(value, address, index * ITEM_SIZE[value.dtype])


def stack_memory(size: int) -> Vector:
    module = trace.module()
    name = "%" + module.fresh_name()
    module.allocations.append(f"{name} = alloca [{size} x i8], align 64")
    return emit(f"ptrtoint ptr {name} to i64", I64)
