"""AMX and the conversion to bfloat16 in plain vector code, after Intel's manual, for any CPU with AVX2."""

from armnn_backends.lowering.view import F32, I8, I32, I64, U16
from armnn_backends.neon_like import targets
from armnn_backends.neon_like.codegen.simd import amx, instructions, trace
from armnn_backends.neon_like.codegen.simd.flow import Variable, loop
from armnn_backends.neon_like.codegen.simd.values import constant, emit, load, store, where

TARGET = targets.TARGETS["avx2"]._replace(
    name="emulated-amx", features=(*targets.TARGETS["avx2"].features, "amx-tile")
)


def _register(number):
    """Its 16 rows, and after them how many are in use."""
    allocation = f"%tile{number} = alloca [1088 x i8], align 64"
    if allocation not in trace.module().allocations:
        trace.module().allocations.append(allocation)
    return emit(f"ptrtoint ptr %tile{number} to i64", I64)


def _rows(number):
    return load(_register(number), 1024)


def configure(upper, lower):
    heights = dict.fromkeys(amx.WEIGHTS, constant(16, I64))
    for rows, sums, x in zip((upper, lower), amx.SUMS, amx.X, strict=True):
        heights |= dict.fromkeys((*sums, x), rows)
    for number, rows in heights.items():
        store(rows, _register(number), 1024)


def load_tile(register, address, row_bytes, once=False):
    with loop(0, _rows(register)) as row:
        store(load(address, row * row_bytes, dtype=I32, lanes=16), _register(register), row * 64)


def zero(register):
    store(constant(0, I32, 256), _register(register))


def store_tile(register, address, row_bytes):
    with loop(0, _rows(register)) as row:
        store(load(_register(register), row * 64, dtype=I32, lanes=16), address, row * row_bytes)


def multiply_add(x_type, sums, x, weights):
    kind, stored, group = (F32, U16, 2) if x_type == U16 else (I32, I8, 4)
    widened = instructions.stored_floats if x_type == U16 else lambda value: value.cast(I32)
    with loop(0, _rows(sums)) as row:
        total = Variable(load(_register(sums), row * 64, dtype=kind, lanes=16))
        with loop(0, 16) as word:
            left = widened(load(_register(x), row * 64, word * 4, dtype=x_type, lanes=group))
            right = widened(load(_register(weights), word * 64, dtype=stored, lanes=16 * group))
            for i in range(group):
                total.value += left.part(i, 1) * right.shuffle(range(i, 16 * group, group))
        store(total.value, _register(sums), row * 64)


def to_bfloat16(value):
    bits = value.bitcast(I32)
    rounded = where(value.ne(value), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return (where(abs(value) < 2.0**-126, bits & -(1 << 31), rounded) >> 16).cast(U16)


def install(set_attribute=setattr):
    """Kernels for TARGET then build. Those for other targets must not be built meanwhile."""
    for function in configure, load_tile, zero, store_tile, multiply_add:
        set_attribute(amx, function.__name__, function)
    set_attribute(amx, "release", lambda: None)
    set_attribute(instructions, "to_bfloat16", to_bfloat16)
