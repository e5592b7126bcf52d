"""Inverse tangents, as formulas of other layers."""

from __future__ import annotations

import math

from .values import F64, Value


def atan(x: Value) -> Value:
    """Folds the argument into [0, tan(pi / 8)], where each term of the series gives nearly 3 bits."""
    size = abs(x)
    t = (size > 1).where(1 / size, size)
    t = t / (1 + (1 + t * t).sqrt())
    square, series = t * t, x.like(0)
    for power in range(39 if x.dtype == F64 else 15, 0, -2):
        series = 2 / power - square * series
    return x.sign() * (size > 1).where(math.pi / 2 - t * series, t * series)


def atan2(y: Value, x: Value, signed_zeros: bool) -> Value:
    """The angle of (x, y); 0 at the origin. With `signed_zeros`, -0 counts as negative, as in C."""
    dtype, y, x = y.dtype, y.floating(), x.floating()

    def negative(v: Value) -> Value:
        return (v < 0) | (1 / v < 0) if signed_zeros else v < 0

    angle = atan(abs(y).eq(abs(x)).where(abs(y).sign(), abs(y / x)))
    angle = negative(x).where(math.pi - angle, angle)
    return negative(y).where(-angle, angle).cast(dtype)
