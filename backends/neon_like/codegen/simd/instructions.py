"""All that is specific to an instruction set."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....lowering.view import BOOL, F16, F32, F64, I16, I32, I64, ITEM_SIZE, U8, U16
from ...targets import ANY, ARM, MIXED_DOT, PAIRS, SIGNED_DOT, X86, Arithmetic
from . import trace
from .values import (
    Operand,
    Vector,
    alike,
    concat,
    constant,
    emit,
    intrinsic,
    load,
    maximum,
    minimum,
    muladd,
    pointer,
    stack_memory,
    store,
    type_text,
    where,
)

_PAIR_PRODUCTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_BYTE_PRODUCTS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_FLUSH_TO_ZERO = 0x8040  # MXCSR: results, and operands


def neon(name: str, like: Vector, *operands: Vector) -> Vector:
    """One of Arm's instructions. Its result has the type and lanes of `like`."""
    result = trace.call(like.type, f"llvm.aarch64.neon.{name}", *map(str, operands))
    return Vector(result, like.dtype, like.lanes)


def _by_registers(value: Vector, lanes: int, instruction: Callable[[Vector], Vector]) -> Vector:
    """For an instruction of so many lanes. The last register is filled up with repeats."""
    filled = value.shuffle(lane % value.lanes for lane in range(-(-value.lanes // lanes) * lanes))
    return concat([instruction(part) for part in filled.split(lanes)]).part(0, value.lanes)


def long_products(a: Vector, b: Vector) -> Vector:
    """Of eight signed bytes each, as int16. For Arm."""
    return neon("smull.v8i16", constant(0, I16, 8), a, b)


def add_neighbours(sums: Vector, shorts: Vector) -> Vector:
    """Adds two neighbouring int16 to each int32."""
    if trace.target().architecture == ARM:
        return sums + neon("saddlp.v4i32.v8i16", sums, shorts)
    return multiply_add(PAIRS, sums, shorts, constant(1, I16, shorts.lanes))


def byte_products(unsigned: Vector, signed: Vector) -> Vector:
    """The int16 sums of neighbouring products, saturated. For x86."""
    lanes = unsigned.lanes // 2
    name = f"llvm.x86.{_BYTE_PRODUCTS[lanes // 2]}"
    return Vector(trace.call(type_text(I16, lanes), name, str(unsigned), str(signed)), I16, lanes)


def multiply_add(arithmetic: Arithmetic, sums: Vector, x: Vector, weights: Vector) -> Vector:
    """Adds a group of products to each lane of one register."""
    lanes, bits = sums.lanes, 32 * sums.lanes
    if arithmetic == PAIRS:
        name = trace.call(sums.type, f"llvm.x86.{_PAIR_PRODUCTS[lanes]}", str(x), str(weights))
        return sums + Vector(name, I32, lanes)
    if arithmetic == MIXED_DOT and trace.target().dot is None:  # may saturate; see `saturating_pairs.py`
        return add_neighbours(sums, byte_products(x, weights))
    if arithmetic == MIXED_DOT:
        function, operands = f"x86.avx512.vpdpbusd.{bits}", [str(v.bitcast(I32)) for v in (x, weights)]
    elif arithmetic == SIGNED_DOT:
        function, operands = "aarch64.neon.sdot.v4i32.v16i8", [str(weights), str(x)]
    else:
        return muladd(x.cast(sums.dtype), weights.cast(sums.dtype), sums)
    return Vector(trace.call(sums.type, f"llvm.{function}", str(sums), *operands), sums.dtype, lanes)


def _through_assembly(value: Vector, kind: str, movable: bool = False) -> Vector:
    """By an empty statement that LLVM cannot see through. Unless `movable`, it keeps its place too."""
    text = f'"", "={kind},0"({value})'
    text = f"asm {text} memory(none)" if movable else f"asm sideeffect {text}"
    return emit(f"call {value.type} {text}", value.dtype, value.lanes)


def settled(registers: Sequence[Vector]) -> list[Vector]:
    """The same values, computed before any later load: reordering a full tile would spill it."""
    kind, first = {X86: "v", ARM: "w"}.get(trace.target().architecture), registers[0]
    if not kind or not 16 <= first.lanes * ITEM_SIZE[first.dtype] <= 4 * trace.target().lanes:
        return list(registers)
    return [_through_assembly(value, kind) for value in registers]


def pinned(value: Vector, movable: bool = False) -> Vector:
    """`settled`, for one of Arm's registers or its lower half. Other values pass as they are."""
    if value.lanes == 1 or value.lanes * ITEM_SIZE[value.dtype] not in (8, 16):
        return value
    return _through_assembly(value, "w", movable)


def opaque(number: Vector, movable: bool = False) -> Vector:
    """The same number. LLVM neither hoists what follows from it, nor folds it into an indexed operand."""
    if trace.target().architecture == ANY:
        return number
    return _through_assembly(number, "r", movable)


def scaled(mantissa: Vector, exponent: Vector) -> Vector | None:
    """mantissa * 2 ** exponent for whole float32 exponents, where one instruction rounds that once."""
    if trace.target().lanes != 16 or mantissa.lanes % 16:
        return None
    parts = [
        trace.call(m.type, "llvm.x86.avx512.mask.scalef.ps.512", str(m), str(n), str(m), "i16 -1", "i32 4")
        for m, n in zip(mantissa.split(16), exponent.split(16), strict=True)
    ]
    return concat([Vector(part, F32, 16) for part in parts])


def look_up_bytes(table: Vector, index: Vector) -> Vector | None:
    """Of a table of 256 bytes, as the low bytes of int32, where shuffles beat a load for each lane."""
    architecture, count = trace.target().architecture, index.lanes
    if trace.target().lanes == 16 and count >= 8:
        words, parts = load(table, dtype=I32, lanes=64).split(16), []
        for part in concat([index] * max(16 // count, 1)).split(16):
            name = "llvm.x86.avx512.vpermi2var.d.512"
            low, high = (
                Vector(trace.call(part.type, name, str(a), str(part >> 2), str(b)), I32, 16)
                for a, b in (words[:2], words[2:])
            )
            parts.append(where(part < 128, low, high) >> (part << 3 & 24))
        return concat(parts).part(0, count)
    if architecture == X86 and count % 16 == 0:
        # A register holds two rows of the table. An index in neither gets its top bit set, and gives 0.
        parts, second_row = [], concat([constant(0, U8, 16), constant(16, U8, 16)])
        for part in saturate(index, U8).split(16):
            both, found = concat([part, part]) - second_row, constant(0, U8, 32)
            for first in range(0, 256, 32):
                pair = load(table, first, dtype=U8, lanes=32), intrinsic("uadd.sat", both - first, 0x70)
                found |= Vector(trace.call(found.type, "llvm.x86.avx2.pshuf.b", *map(str, pair)), U8, 32)
            parts.append(found.part(0, 16) | found.part(16, 16))
        return concat(parts)
    if architecture == ARM and count >= 8:
        rows, parts = load(table, dtype=U8, lanes=256).split(16), []
        for part in concat([index.cast(U8)] * max(16 // count, 1)).split(16):
            found = part
            for first in range(0, 16, 4):  # a lane beyond these four rows keeps what it has
                operands = map(str, (found, *rows[first : first + 4], part - 16 * first))
                found = Vector(trace.call(part.type, "llvm.aarch64.neon.tbx4.v16i8", *operands), U8, 16)
            parts.append(found)
        return concat(parts).part(0, count)
    return None


def convert(value: Vector, dtype: str) -> Vector:
    """`cast`, float16 included."""
    if value.dtype == dtype or F16 not in (value.dtype, dtype):
        return value.cast(dtype)
    if trace.target().has_halves:
        return value.cast(F32).cast(dtype)
    if trace.target().architecture == ANY:  # LLVM would call a library that may be missing
        return _from_half_bits(value).cast(dtype) if value.dtype == F16 else _to_half_bits(value.cast(F32))
    lanes, halves = value.lanes, type_text(F32, value.lanes).replace("float", "half")
    if value.dtype == F16:
        half = trace.instruction(f"bitcast {value} to {halves}")
        return emit(f"fpext {halves} {half} to {type_text(F32, lanes)}", F32, lanes).cast(dtype)
    half = trace.instruction(f"fptrunc {value.cast(F32)} to {halves}")
    return emit(f"bitcast {halves} {half} to {type_text(F16, lanes)}", F16, lanes)


def stored_floats(value: Vector) -> Vector:
    """As float32. uint16 is a float's upper half."""
    return (value.cast(I32) << 16).bitcast(F32) if value.dtype == U16 else convert(value, F32)


def as_bfloats(bits: Vector) -> str:
    """As an operand of LLVM's own type for them."""
    kind = f"<{bits.lanes} x bfloat>"
    return f"{kind} {trace.instruction(f'bitcast {bits} to {kind}')}"


def _narrowed_to_bfloats(floats: Vector) -> Vector:
    narrow = trace.instruction(f"fptrunc {floats} to <8 x bfloat>")
    return emit(f"bitcast <8 x bfloat> {narrow} to <8 x i16>", U16, 8)


def to_bfloat16(value: Vector) -> Vector:
    """For a target that `has_bfloat16`."""
    if trace.target().architecture == ARM:
        return _by_registers(value, 8, _narrowed_to_bfloats)
    vectors = value.shuffle(lane % value.lanes for lane in range(-(-value.lanes // 32) * 32)).split(16)
    function, parts = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", []
    for low, high in zip(vectors[::2], vectors[1::2], strict=True):
        name = trace.call("<32 x bfloat>", function, str(high), str(low))
        parts.append(emit(f"bitcast <32 x bfloat> {name} to <32 x i16>", U16, 32))
    return concat(parts).part(0, value.lanes)


def _from_half_bits(half: Vector) -> Vector:
    bits = half.cast(U16).cast(I32)
    moved = (bits & 0x7FFF) << 13
    scaled = (moved.bitcast(F32) * 2.0**112).bitcast(I32)
    return (where(moved >= 0x7C00 << 13, moved | 0x7F800000, scaled) | (bits >> 15) << 31).bitcast(F32)


def _to_half_bits(value: Vector) -> Vector:
    size = minimum(abs(value), 65536.0)
    bits = size.bitcast(I32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    tiny = (size + 0.5).bitcast(I32) & 0x7FF  # the sum's last place is a subnormal half's
    magnitude = where(value.ne(value), 0x7E00, where(size < 2.0**-14, tiny, normal))
    return (magnitude | value.bitcast(I32) >> 16 & 0x8000).cast(I16).cast(F16)


def round_to_int32(value: Vector) -> Vector:
    """Halves go to even. On Arm it saturates, and NaN gives 0."""
    lanes, result = value.lanes, constant(0, I32, value.lanes)
    if trace.target().architecture == X86:
        return Vector(
            trace.call(result.type, f"llvm.lrint.{result.suffix}.{value.suffix}", str(value)), I32, lanes
        )
    if trace.target().architecture == ARM:
        return _by_registers(value, 4, lambda part: neon("fcvtns.v4i32.v4f32", constant(0, I32, 4), part))
    return intrinsic("rint", value).cast(I32)


def _packed(name: str, dtype: str, a: Vector, b: Vector) -> Vector:
    lanes = 2 * a.lanes
    return Vector(trace.call(type_text(dtype, lanes), f"llvm.x86.{name}", str(a), str(b)), dtype, lanes)


def _packed_bytes(value: Vector, dtype: str) -> Vector:
    """Of two or four registers. Packing works within each quarter, so the words are then put in order."""
    shorts = [_packed("avx512.packssdw.512", I16, *pair.split(16)) for pair in value.split(32)]
    name = "avx512.packuswb.512" if dtype == U8 else "avx512.packsswb.512"
    words = _packed(name, dtype, shorts[0], shorts[-1]).bitcast(I32)
    return words.shuffle(i % 4 * 4 + i // 4 for i in range(value.lanes // 4)).bitcast(dtype)


def _narrowed_on_arm(value: Vector, dtype: str) -> Vector:
    """Of int32 or int16, to half the width."""
    like = constant(0, dtype, 8 // ITEM_SIZE[dtype])
    name = f"{'sqxtun' if dtype in (U8, U16) else 'sqxtn'}.{like.suffix}"
    return _by_registers(value, like.lanes, lambda part: neon(name, like, part))


def saturate(value: Vector, dtype: str) -> Vector:
    """LLVM turns the plain form into packing instructions for AVX2 alone."""
    limits = np.iinfo(dtype)
    if trace.target().architecture == ARM and value.dtype in (I32, I16):
        twice = ITEM_SIZE[value.dtype] > 2 * ITEM_SIZE[dtype]
        return _narrowed_on_arm(_narrowed_on_arm(value, I16) if twice else value, dtype)
    if trace.target().lanes == 16 and value.dtype == I32 and limits.bits == 8 and value.lanes % 32 == 0:
        return concat([_packed_bytes(part, dtype) for part in value.split(math.gcd(value.lanes, 64))])
    return minimum(maximum(value, limits.min), limits.max).cast(dtype)


def widened(bytes_: Vector) -> Vector:
    """Unsigned bytes as int32, in an order that `narrowed` undoes. On AVX2 neither then crosses a half."""
    if (trace.target().lanes, bytes_.lanes) != (8, 32):
        return bytes_.cast(I32)
    return concat([bytes_.bitcast(I32) >> 8 * k & 255 for k in range(4)])


def narrowed(value: Vector) -> Vector:
    """Saturates what is computed from `widened` bytes, lane by lane."""
    if (trace.target().lanes, value.lanes) != (8, 32):
        return saturate(value, U8)
    shorts = [_packed("avx2.packssdw", I16, *pair.split(8)) for pair in value.split(16)]
    return _packed("avx2.packuswb", U8, *shorts).shuffle(k & 16 | k % 4 * 4 | k // 4 % 4 for k in range(32))


def combine(op: str, a: Vector, b: Vector) -> Vector:
    """A step of a reduction. NaN wins."""
    if op in ("sum", "prod"):
        return a + b if op == "sum" else a * b
    if a.is_float:
        return intrinsic("maximum" if op == "max" else "minimum", a, b, flags="nsz")
    return maximum(a, b) if op == "max" else minimum(a, b)


def neutral(op: str, dtype: str, lanes: int = 1) -> Vector:
    if op in ("sum", "prod"):
        return constant(op == "prod", dtype, lanes)
    low, high = (
        (-math.inf, math.inf) if dtype in (F16, F32, F64) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return constant(low if op == "max" else high, dtype, lanes)


def prefetch(address: Vector, *offsets: Operand) -> None:
    """Into the second-level cache. Any address is allowed."""
    trace.call("void", "llvm.prefetch.p0", f"ptr {pointer(address, *offsets)}", "i32 0", "i32 2", "i32 1")


def float_status() -> Vector:
    """The register with the flags for overflow, invalid operations and so on. On x86 it has the modes too."""
    if trace.target().architecture == X86:
        trace.call("void", "llvm.x86.sse.stmxcsr", f"ptr {pointer(cell := stack_memory(4))}")
        return load(cell, dtype=I32).cast(I64)
    if trace.target().architecture == ARM:
        return Vector(trace.call("i64", "llvm.aarch64.get.fpsr"), I64)
    return constant(0, I64)


def restore_float_status(status: Vector) -> None:
    if trace.target().architecture == ARM:
        trace.call("void", "llvm.aarch64.set.fpsr", str(status))
    restore_float_mode(status)


def flush_denormals() -> Vector:
    """Gives the mode to restore. Only x86 is slow on denormals."""
    if trace.target().architecture != X86:
        return constant(0, I64)
    mode = float_status()
    restore_float_mode(mode | _FLUSH_TO_ZERO)
    return mode


def restore_float_mode(mode: Vector) -> None:
    if trace.target().architecture == X86:
        store(mode.cast(I32), cell := stack_memory(4))
        trace.call("void", "llvm.x86.sse.ldmxcsr", f"ptr {pointer(cell)}")


def pause() -> None:
    """One turn of a spin: some tens of cycles."""
    if trace.target().architecture == X86:
        trace.call("void", "llvm.x86.sse2.pause")
    elif trace.target().architecture == ARM:
        trace.call("void", "llvm.aarch64.isb", "i32 15")


def clock() -> Vector:
    """Ticks of an unknown, steady rate."""
    return Vector(trace.call("i64", "llvm.readcyclecounter"), I64)


def load_acquire(address: Vector) -> Vector:
    return emit(f"load atomic i64, ptr {pointer(address)} acquire, align 8", I64)


def store_release(address: Vector, value: Vector) -> None:
    trace.statement(f"store atomic {value}, ptr {pointer(address)} release, align 8")


def add_release(address: Vector, value: Vector) -> None:
    trace.instruction(f"atomicrmw add ptr {pointer(address)}, {value} release")


def exchange(address: Vector, expected: Vector, new: Vector) -> Vector:
    """Replaces the word if it is as expected, and says whether it was."""
    pair = trace.instruction(f"cmpxchg ptr {pointer(address)}, {expected}, {new} acq_rel acquire")
    return emit(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)


def call_native(function: Vector, *arguments: Operand) -> Vector:
    listed = ", ".join(map(str, alike(*arguments)))
    return emit(f"call i64 {pointer(function)}({listed})", I64)
