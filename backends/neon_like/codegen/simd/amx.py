"""Intel's matrix instructions. They name eight registers by number, here all of 16 rows of 64 bytes."""

from __future__ import annotations

from ....lowering.view import F32, I8, I16, I64, ITEM_SIZE, U8, U16
from ...targets import AMX_STEP
from . import trace
from .values import Operand, Value, alike, constant, emit, pointer, stack_memory, store, where

ROWS = 16
_PRODUCTS = {U8: "tdpbusd", I8: "tdpbssd", F32: "tdpbf16ps"}  # by the type of x


def configure() -> None:
    """On each entry: another library may have used this thread's registers."""
    settings = stack_memory(64)
    store(constant(0, U8, 64), settings)
    store(constant(1, U8), settings)
    store(constant(AMX_STEP, I16, 8), settings, 16)
    store(constant(ROWS, U8, 8), settings, 48)
    trace.call("void", "llvm.x86.ldtilecfg", f"ptr {pointer(settings)}")


def release() -> None:
    """The system then has 8 KiB less to save when it switches threads."""
    trace.call("void", "llvm.x86.tilerelease")


def _transfer(name: str, register: int, address: Value, row_bytes: Operand) -> None:
    operands = f"i8 {register}", f"ptr {pointer(address)}", str(alike(row_bytes)[0])
    trace.call("void", f"llvm.x86.{name}", *operands)


def load_tile(register: int, address: Value, row_bytes: Operand) -> None:
    _transfer("tileloadd64", register, address, row_bytes)


def store_tile(register: int, address: Value, row_bytes: Operand) -> None:
    _transfer("tilestored64", register, address, row_bytes)


def multiply_add(x_type: str, sums: int, x: int, weights: int) -> None:
    trace.call("void", f"llvm.x86.{_PRODUCTS[x_type]}", f"i8 {sums}", f"i8 {x}", f"i8 {weights}")


def load_up_to(address: Value, count: Value, dtype: str) -> Value:
    """A vector with at most `count` elements from memory, and zeros after them."""
    lanes = 64 // ITEM_SIZE[dtype]
    bits = where(count < lanes, (constant(1, I64) << where(count < 0, 0, count)) - 1, -1)
    narrowed = str(bits) if lanes == 64 else f"i{lanes} {trace.instruction(f'trunc {bits} to i{lanes}')}"
    mask, zeros = trace.instruction(f"bitcast {narrowed} to <{lanes} x i1>"), constant(0, dtype, lanes)
    operands = f"ptr {pointer(address)}", "i32 1", f"<{lanes} x i1> {mask}", str(zeros)
    return Value(trace.call(zeros.type, f"llvm.masked.load.{zeros.suffix}.p0", *operands), dtype, lanes)


def to_bfloat16(low: Value, high: Value) -> Value:
    """Of two vectors, rounded to even. Denormals become zeros."""
    name = trace.call("<32 x bfloat>", "llvm.x86.avx512bf16.cvtne2ps2bf16.512", str(high), str(low))
    return emit(f"bitcast <32 x bfloat> {name} to <32 x i16>", U16, 32)
