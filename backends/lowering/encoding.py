"""Formulas that turn computed values into stored ones. docs/numerics.md states the rules."""

import numpy as np

from armnn_py import DataType, TensorInfo
from armnn_py.layers.quantized import code_range, multiplier

from . import expr as ex
from .expr import Expr
from .program import Operand
from .view import BOOL, F32, I32, U16, name_of


def to_integer(value: Expr, dtype: str) -> Expr:
    """Truncates and saturates a float; NaN gives 0."""
    limits = np.iinfo(dtype)
    beyond = value >= float(limits.max + 1)
    safe = ex.where(beyond | value.ne(value), 0, ex.maximum(value, float(limits.min)))
    return ex.where(beyond, limits.max, safe.cast(dtype))


def from_steps(
    steps: Expr, out: TensorInfo, clamp: tuple[float, float] | None = None, bounded: bool = False
) -> Expr:
    """Float32 distances from the offset, rounded half to even, as stored values. NaN gives the lowest.

    `bounded` promises finite values below 2 ** 30, for which saturation alone is enough.
    """
    low, high = code_range(out, clamp)
    if not bounded or (low, high) != code_range(out):
        steps = ex.minimum(
            ex.maximum(ex.scalar(low - out.offset, F32), steps), ex.scalar(high - out.offset, F32)
        )
    return (steps.round() + ex.scalar(out.offset, I32)).saturate(name_of(out.dtype))


def encode(real: Expr, out: TensorInfo) -> Expr:
    """Real values as the output stores them."""
    dtype = name_of(out.dtype)
    if out.data_type.is_quantized:
        return from_steps(real.cast(F32) * ex.scalar(multiplier(1 / out.scale), F32), out)
    if out.data_type is DataType.BFloat16:
        real = real.cast(F32)
        bits = real.bitcast(I32)
        return ex.where(real.ne(real), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).cast(U16)
    if out.data_type is DataType.Float16:
        return real.cast(F32).cast(dtype)
    if out.data_type.is_float:
        return real.cast(dtype)
    return to_integer(real, dtype) if real.is_float and dtype != BOOL else real.cast(dtype)


def requantize(x: Operand, out: TensorInfo) -> Expr:
    return x.stored if x.info.quantization == out.quantization else encode(x.real, out)
