"""Sizes as operands of formulas. One that is free becomes a scalar that each run fills in."""

from armnn_py.core.sizes import never_above
from armnn_py.core.sizes.dims import Size, apply, is_fixed
from armnn_py.layers.quantized import FLOAT32_MAX, multiplier

from . import expr as ex
from .expr import Expr
from .view import F32, F64


def sized(size: Size, dtype: str) -> Expr:
    if is_fixed(size):
        return ex.scalar(size, dtype)
    return Expr("scalar", dtype, payload=apply(f"{dtype}_bits", size) if dtype in (F32, F64) else size)


def multiplier_over(ratio: float, count: Size) -> Expr:
    """`multiplier(ratio / count)`"""
    if is_fixed(count) or ratio > FLOAT32_MAX:
        return ex.scalar(multiplier(ratio / count), F32)
    return sized(apply("float_divide", ratio, count), F32)


def fits_int32(bound: Size) -> bool:
    """At every size of the plan, since 64 bits are always right."""
    return never_above(bound, 2**31 - 1)
