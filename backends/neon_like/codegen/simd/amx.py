"""Intel's matrix instructions. They name eight registers by number, each of up to 16 rows of 64 bytes."""

from __future__ import annotations

from ....lowering.view import I8, I16, U8, U16
from ...targets import AMX_ROWS, AMX_STEP
from . import trace
from .values import Operand, Vector, alike, constant, pointer, stack_memory, store

SUMS, X, WEIGHTS = ((0, 1), (2, 3)), (4, 5), (6, 7)  # upper before lower, and left before right
_PRODUCTS = {U8: "tdpbusd", I8: "tdpbssd", U16: "tdpbf16ps"}  # by the type of x


def configure(upper: Vector, lower: Vector) -> None:
    """The rows of x and of the sums. Needed on each entry: another library may have used the registers."""
    settings = stack_memory(64)
    store(constant(0, U8, 64), settings)
    store(constant(1, U8), settings)
    store(constant(AMX_STEP, I16, 8), settings, 16)
    store(constant(AMX_ROWS, U8, 8), settings, 48)
    for rows, sums, x in zip((upper, lower), SUMS, X, strict=True):
        for register in (*sums, x):
            store(rows.cast(U8), settings, 48 + register)
    trace.call("void", "llvm.x86.ldtilecfg", f"ptr {pointer(settings)}")


def release() -> None:
    """The system then has 8 KiB less to save when it switches threads."""
    trace.call("void", "llvm.x86.tilerelease")


def _transfer(name: str, register: int, address: Vector, row_bytes: Operand) -> None:
    operands = f"i8 {register}", f"ptr {pointer(address)}", str(alike(row_bytes)[0])
    trace.call("void", f"llvm.x86.{name}", *operands)


def load_tile(register: int, address: Vector, row_bytes: Operand, once: bool = False) -> None:
    """What is read `once` displaces nothing in the first-level cache."""
    _transfer("tileloaddt164" if once else "tileloadd64", register, address, row_bytes)


def zero(register: int) -> None:
    trace.call("void", "llvm.x86.tilezero", f"i8 {register}")


def store_tile(register: int, address: Vector, row_bytes: Operand) -> None:
    _transfer("tilestored64", register, address, row_bytes)


def multiply_add(x_type: str, sums: int, x: int, weights: int) -> None:
    trace.call("void", f"llvm.x86.{_PRODUCTS[x_type]}", f"i8 {sums}", f"i8 {x}", f"i8 {weights}")
