"""Branch-free float32 functions. The coefficients are minimax fits, lowest power first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ....lowering.expr import NORMAL_TAIL
from ....lowering.view import F32, F64, I32, I64
from ...specs import ROUNDER, ROUNDER_BITS
from . import trace
from .flow import Variable, when
from .instructions import scaled
from .values import Vector, alike, any_lane, from_lanes, intrinsic, maximum, minimum, muladd, where

_EXP = (1.0, 1.0, 0.499999934, 0.166665205, 0.0416683899, 0.00836873558, 0.00138145597)  # |r| < ln 2 / 2
_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073375, 0.00967151373, 0.00132647303)  # |r| < 1 / 2
_COTH = (2.0, 0.16666625, -0.00276678)  # r coth(r / 2), of r squared
_HALF_EXPM1 = (0.99999994, 0.666661739, 0.333337605, 0.133864224, 0.0444240719)  # see `tanh`
_ERF = (0.128379166, -0.376126271, 0.112836002, -0.0268544446, 0.00518953545, -0.000802084227, 7.88912283e-05)
_LOG2_ERFC = (
    -2.66841671,
    -3.80722434,
    -1.21636264,
    -0.0598728374,
    0.0142695412,
    -0.00263459697,
    2.67726792e-4,
)
_LN2_HIGH = 0.693359375  # few bits, so that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_WIDE_ROUNDER = 1.5 * 2**52  # ROUNDER for float64
_MANTISSA = {F32: (I32, 23, 127), F64: (I64, 52, 1023)}

C_FUNCTIONS = ("exp", "log", "tanh", "erf", "sin", "cos", "pow")  # float64 takes these from the C library


def from_c_library(name: str, *operands: Vector) -> Vector:
    lanes = zip(*(value.split(1) for value in alike(*operands)), strict=True)
    return from_lanes([Vector(trace.call("double", name, *map(str, lane)), F64) for lane in lanes])


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = alike(x, coefficients[-1])[1]
    for coefficient in reversed(coefficients[:-1]):
        total = muladd(total, x, coefficient)
    return total


def _exp_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """m, and n as a float and as an integer, with exp(x) = m * 2 ** n."""
    shifted = muladd(x, math.log2(math.e), ROUNDER)
    n = shifted - ROUNDER
    mantissa = _polynomial(muladd(n, -_LN2_LOW, muladd(n, -_LN2_HIGH, x)), _EXP)
    return mantissa, n, shifted.bitcast(I32) - ROUNDER_BITS


def _power_of_two(n: Vector) -> Vector:
    return ((n + 127) << 23).bitcast(F32)


def exp(x: Vector) -> Vector:
    mantissa, exponent, n = _exp_parts(minimum(maximum(x, -104.0), 89.0))
    if (result := scaled(mantissa, exponent)) is not None:
        return result
    half = n >> 1  # two factors reach the denormals and infinity
    return mantissa * _power_of_two(half) * _power_of_two(n - half)


def exp_below_overflow(x: Vector) -> Vector:
    """For x < 88. Results that would be denormal are 0."""
    mantissa, _, n = _exp_parts(maximum(x, -88.0))
    return mantissa * _power_of_two(n)


def _log_parts(x: Vector, terms: int) -> tuple[Vector, Vector]:
    """log m and n, with a normal x = m * 2 ** n and m near 1."""
    integer, shift, bias = _MANTISSA[x.dtype]
    bits = x.bitcast(integer)
    exponent = (bits - ((bias - 1 << shift) + int((math.sqrt(2) - 1) * 2**shift))) >> shift
    f = (bits - (exponent << shift)).bitcast(x.dtype) - 1
    s = f / (f + 2)
    # log(1 + f) = 2 atanh(s) = f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 ...)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)])
    return muladd(s, tail - f, f), exponent.cast(I32).cast(x.dtype)


def _log_of_special(x: Vector, ordinary: Vector) -> Vector:
    return where((x > 0) & (x < math.inf), ordinary, where(x.eq(0), -math.inf, where(x < 0, math.nan, x)))


def log(x: Vector) -> Vector:
    denormal = x < 2.0**-126
    small, n = _log_parts(where(denormal, x * 2.0**24, x), 4)
    n = where(denormal, n - 24, n)
    return _log_of_special(x, muladd(n, _LN2_HIGH, muladd(n, _LN2_LOW, small)))


def log1p(x: Vector) -> Vector:
    """For finite x. The quotient makes up for the rounding of 1 + x."""
    rounded = x + 1
    return where(rounded.eq(1), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: Vector) -> Vector:
    """(1 - e) / (1 + e) for e = exp(-2 |x|) = s * (1 + 2 p), where s is a power of two.

    Both sides are halved, and p is added last, so that no digit of a small x is lost to the 1.
    """
    below, rounder = maximum(-abs(x), -10.0), ROUNDER + 127  # which adds the exponent's bias too
    shifted = muladd(below, 2 * math.log2(math.e), rounder)
    r = muladd(shifted - rounder, -math.log(2) / 2, below)
    p, s = muladd(r * r, _polynomial(r, _HALF_EXPM1), r), (shifted.bitcast(I32) << 23).bitcast(F32)
    return intrinsic("copysign", muladd(p, s, muladd(s, 0.5, -0.5)) / muladd(p, s, muladd(s, 0.5, 0.5)), x)


def erf(x: Vector) -> Vector:
    size = minimum(abs(x), 4.0)
    near = muladd(_polynomial(size * size, _ERF), size, size)
    exponent = _polynomial(size - 1, _LOG2_ERFC)
    shifted = exponent + ROUNDER
    fraction = exponent - (shifted - ROUNDER)
    mantissa = _polynomial(fraction, [c * math.log(2) ** k for k, c in enumerate(_EXP)])
    far = muladd(-mantissa, _power_of_two(shifted.bitcast(I32)), 1)
    return intrinsic("copysign", where(size < 1, near, far), x)


def sigmoid(x: Vector) -> Vector:
    """With exp(-x) = 2 ** n * (c + r) / (c - r), so that one division does. 2 ** 128 is infinite."""
    bounded = minimum(maximum(x, -89.0), 87.0)
    rounder = ROUNDER + 127  # which adds the exponent's bias too
    shifted = muladd(bounded, -math.log2(math.e), rounder)
    n = shifted - rounder
    minus_r = muladd(n, _LN2_LOW, muladd(n, _LN2_HIGH, bounded))
    c, power = _polynomial(minus_r * minus_r, _COTH), (shifted.bitcast(I32) << 23).bitcast(F32)
    return (c + minus_r) / muladd(power, c - minus_r, c + minus_r)


def normal_cdf(x: Vector) -> Vector:
    exponent, rounder = maximum(_polynomial(abs(x), NORMAL_TAIL), -127.0), ROUNDER + 127
    shifted = exponent + rounder
    tail = _polynomial(exponent - (shifted - rounder), _EXP2) * (shifted.bitcast(I32) << 23).bitcast(F32)
    return where(x < 0, tail, 1 - tail)


def _sine(x: Vector, name: str) -> Vector:
    """x = k pi / 2 + r, with even k for the sine and odd k for the cosine, in float64."""
    wide, odd = x.cast(F64), name == "cos"
    shifted = muladd(wide, 1 / math.pi, 0.5 * odd) + _WIDE_ROUNDER
    turns = shifted - _WIDE_ROUNDER - 0.5 * odd
    pi_high = round(math.pi * 2**28) / 2**28
    r = muladd(turns, -(math.pi - pi_high + 1.2246467991473532e-16), muladd(turns, -pi_high, wide))
    series = r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    result = Variable((series.bitcast(I64) ^ shifted.bitcast(I64) << 63).bitcast(F64).cast(F32))
    far = abs(x) > 2.0**22
    with when(any_lane(far)):  # these need more digits of pi: the C library has them
        result.value = where(far, intrinsic(name, x), result.value)
    return result.value


def sin(x: Vector) -> Vector:
    return where(x.eq(0), x, _sine(x, "sin"))


def cos(x: Vector) -> Vector:
    return _sine(x, "cos")


def power(x: Vector, y: Vector) -> Vector:
    """C's `powf`, through float64."""
    x, y = alike(x, y)
    size = abs(x).cast(F64)
    small, n = _log_parts(size, 7)
    exponent = _log_of_special(size, muladd(n, math.log(2), small)) * y.cast(F64)
    exponent = minimum(maximum(exponent, -200.0), 200.0)
    shifted = muladd(exponent, math.log2(math.e), _WIDE_ROUNDER)
    rest = muladd(shifted - _WIDE_ROUNDER, -math.log(2), exponent)
    scale = ((shifted.bitcast(I64) + 1023) << 52).bitcast(F64)
    result = (_polynomial(rest, [1 / math.factorial(k) for k in range(10)]) * scale).cast(F32)
    whole = intrinsic("trunc", y).eq(y)
    odd = whole & intrinsic("trunc", y * 0.5).ne(y * 0.5)
    result = where(odd, intrinsic("copysign", result, x), result)
    result = where((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
    return where(y.eq(0) | x.eq(1) | (x.eq(-1) & abs(y).eq(math.inf)), 1, result)
