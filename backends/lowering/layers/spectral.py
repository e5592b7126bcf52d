"""Fourier transforms of any length, from those that one `Fourier` primitive takes.

Signals are views [*batch, points, parts]. Their *factors* are views [at least as many points, parts].
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armnn_py import DataType, FourierDescriptor, LayerType, TensorInfo
from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import Size, is_fixed, minimum

from .. import expr as ex
from ..butterflies import LONGEST_PASSES, as_parts, roots, small_factors
from ..encoding import encode
from ..expr import Expr
from ..numbers import sized
from ..primitives import Fourier, FourierForm, MatMul
from ..program import Operand, Program, lowers
from ..view import F32, I32, I64, View
from .moving import padded

_SIDE_BY_SIDE = 16  # signals that a kernel takes at once, at most
# Up to so many signals leave most of a kernel idle. From this length on, they are split like long ones.
_FEW_SIGNALS, _SPLIT_WHEN_FEW = 2, 1024
_SHORTEST_CONVOLUTION = 64  # for a free length; shorter ones would only add plans
# With a prime above this, a product is faster up to so many weights: for many signals, and for few.
_LARGEST_CHEAP_RADIX, _MOST_WEIGHTS, _MOST_WEIGHTS_WHEN_FEW = 13, 1 << 14, 1 << 17


class _Transform(NamedTuple):
    """`after * scale * transform(before * x)`, of which the first `bins` are wanted."""

    length: Size
    bins: Size
    inverse: bool = False
    scale: float = 1.0
    before: View | None = None
    after: View | None = None


@lowers(LayerType.Fourier)
def _fourier(
    p: Program, d: FourierDescriptor, out: TensorInfo, x: Operand, window: Operand | None = None
) -> View:
    signals = x.view if x.view.dtype == F32 else p.map(x.view.shape, x.real)
    *batch, points, parts = signals.shape
    if parts == 2 and signals.strides[-1] != 1:
        signals = p.dense(signals)
    if d.hop is not None:
        *outer, step, part_step = signals.strides
        shape = (*batch, out.shape[-3], d.points, parts)
        signals = signals.strided(shape, (*outer, step * d.hop, step, part_step))
    else:
        signals = _first(signals, minimum(points, d.points))
        if not is_fixed(signals.shape[-2]) or signals.size == 0:
            signals = _padded(p, signals, d.points)
    before = window and p.reshape(p.map(window.view.shape, window.real), (d.points, 1))
    scale = 1 / d.length if d.inverse and is_fixed(d.length) else 1.0
    t = _Transform(d.length, d.bins, d.inverse, scale, before)
    halves = is_fixed(d.length) and d.length % 2 == 0 and small_factors(d.length) is not None
    if _is_short_and_awkward(d, signals):
        result = _as_product(p, d, _windowed(p, signals, before))
    elif d.gives_real:
        result = _to_real(p, signals, t) if halves else _to_real_in_full(p, signals, t)
    elif halves and d.onesided and parts == 1:
        result = _from_real(p, signals, t)
    else:
        result = _any_length(p, signals, t)
        if parts == 1:
            _clear_real_bins(p, result, d.length)
    value = ex.load(result)
    if d.inverse and not is_fixed(d.length):
        value = value / sized(d.length, F32)
    return p.map(result.shape, encode(value, out))


def _first(x: View, count: Size) -> View:
    return x.slice(-2, 0, count)


def _padded(p: Program, x: View, points: Size) -> View:
    """The result has a fixed number of points if `points` is fixed, even where nothing is added."""
    pads = [(0, 0)] * (len(x.shape) - 2) + [(0, points - x.shape[-2]), (0, 0)]
    return _first(padded(p, x, pads, p.filled((), 0, DataType.Float32)), points)


def _parts(x: View) -> tuple[Expr, Expr]:
    real = ex.load(x.slice(-1, 0, 1))
    return real, ex.load(x.slice(-1, 1, 1)) if x.shape[-1] == 2 else ex.literal(0, F32)


def _store_parts(p: Program, out: View, real: Expr, imaginary: Expr) -> View:
    p.store(out.slice(-1, 0, 1), real)
    p.store(out.slice(-1, 1, 1), imaginary)
    return out


def _windowed(p: Program, x: View, window: View | None) -> View:
    return p.map(x.shape, ex.load(x) * ex.load(_first(window, x.shape[-2]))) if window else x


def _clear_real_bins(p: Program, bins: View, length: Size) -> None:
    """A real signal's first and middle bins are real. Rounding errors there would flip their phases."""
    for index in (0, length // 2 * (1 - length % 2)):
        p.store(bins.slice(-2, index, 1).slice(-1, 1, 1), ex.literal(0, F32))


def _are_few(x: View) -> bool:
    return typical(math.prod(x.shape[:-2])) <= _FEW_SIGNALS


# Short lengths with a large prime


def _is_short_and_awkward(d: FourierDescriptor, x: View) -> bool:
    if not is_fixed(d.length) or max(small_factors(d.length) or [d.length]) <= _LARGEST_CHEAP_RADIX:
        return False
    weights = math.prod(x.shape[-2:]) * d.bins * 2
    return weights <= (_MOST_WEIGHTS_WHEN_FEW if _are_few(x) else _MOST_WEIGHTS)


def _as_product(p: Program, d: FourierDescriptor, x: View) -> View:
    *batch, points, parts = x.shape
    key = "Fourier matrix", d.length, d.inverse, d.onesided, points, parts
    matrix = p.derived([], key, lambda: d.matrix(points, parts))
    rows, columns = p.dense(x).reshape((math.prod(batch), points * parts)), matrix.shape[1]
    sums = p.produce(MatMul, (rows.shape[0], columns), F32, rows, matrix, 0, np.zeros(columns, np.int32))
    return p.map(sums.shape, ex.load(sums) + 0.0).reshape((*batch, d.bins, columns // d.bins))


# Lengths with small factors


def _pass_lengths(p: Program, x: View, length: int) -> list[int]:
    """The fewest factors that each fit a primitive, as even as they can be."""
    count = 2 if _are_few(x) and length >= _SPLIT_WHEN_FEW else 1
    while True:
        lengths = [1] * count
        for factor in small_factors(length) or ():
            lengths[lengths.index(min(lengths))] *= factor
        if max(lengths) <= p.offered.get(Fourier, LONGEST_PASSES):
            return lengths
        count += 1


def _emit(p: Program, out: View, x: View, t: _Transform, form: FourierForm = FourierForm.COMPLEX) -> None:
    """Of three batch axes, the rows are one whose signals are neighbours in memory, or else the longest."""

    def merit(axis: int) -> tuple[bool, int]:
        size = typical(x.shape[axis])
        return size >= _SIDE_BY_SIDE and same(x.strides[axis], x.shape[-1]), size

    order = (*sorted(range(3), key=merit), 3, 4)
    before, after = (
        factors and factors.broadcast((*like.shape[:-1], factors.shape[-1])).transpose(order)
        for factors, like in ((t.before, x), (t.after, out))
    )
    views = out.transpose(order), x.transpose(order), before, after
    p.emit(Fourier(*views, t.length, form, t.inverse, t.scale))


def _in_one_pass(p: Program, x: View, t: _Transform, form: FourierForm = FourierForm.COMPLEX) -> View:
    *batch, points, parts = x.shape
    rows = x.try_reshape((1, 1, math.prod(batch), points, parts))
    rows = rows or p.reshape(x, (1, math.prod(batch[:-1]), batch[-1], points, parts))
    out = p.empty((*batch, t.bins, 1 if form is FourierForm.TO_REAL else 2), F32)
    t = t._replace(before=t.before and _first(t.before, points), after=t.after and _first(t.after, t.bins))
    _emit(p, out.reshape(rows.shape[:3] + out.shape[-2:]), rows, t, form)
    return out


def _smooth(p: Program, x: View, t: _Transform) -> View:
    """The length has only small factors. A long transform takes several passes, in Stockham's order."""
    lengths = _pass_lengths(p, x, t.length)
    if len(lengths) == 1:
        return _in_one_pass(p, x, t)
    x, done = _padded(p, x, t.length), 1
    for radix in lengths:
        x, done = _joined(p, x, t, radix, done), done * radix
    return _first(x, t.bins)


def _joined(p: Program, x: View, t: _Transform, radix: int, done: int) -> View:
    """One pass, which joins `radix` transforms of length `done` into one."""
    batch, rest = x.shape[:-2], t.length // (radix * done)

    def as_points(view: View, count: Size) -> View:
        return p.reshape(view, (count, radix, rest, done, view.shape[-1])).transpose((0, 2, 3, 1, 4))

    def as_bins(view: View, count: Size) -> View:
        return view.reshape((count, rest, radix, done, 2)).transpose((0, 1, 3, 2, 4))

    before = _twiddles(p, radix, done, t.inverse) if done > 1 else t.before and as_points(t.before, 1)
    after, scale = (t.after and as_bins(t.after, 1), t.scale) if rest == 1 else (None, 1.0)
    out, signals = p.empty((*batch, t.length, 2), F32), math.prod(batch)
    one = _Transform(radix, radix, t.inverse, scale, before, after)
    _emit(p, as_bins(out, signals), as_points(x, signals), one)
    return out


def _twiddles(p: Program, radix: int, done: int, inverse: bool) -> View:
    """[done, radix, 2]"""

    def make() -> np.ndarray:
        return as_parts(
            roots(np.outer(np.arange(radix), np.arange(done) * (-1 if inverse else 1)), radix * done)
        )

    return p.derived([], ("twiddles", radix, done, inverse), make).transpose((1, 0, 2))


# Real signals of even length, as complex ones of half the length


def _tangle(p: Program, out: View, x: View, half: int, inverse: bool) -> None:
    """Bins 1 to `half - 1`, as `butterflies.py` describes it. Forward, they are twice too large."""

    def make() -> np.ndarray:
        twiddles = -1j * roots(np.arange(1, half), 2 * half)
        return as_parts(twiddles.conj() if inverse else twiddles).T

    inner = x.slice(-2, 1, half - 1)
    (a, b), (c, d) = _parts(inner), _parts(inner.flip(-2))
    cos, sin = _parts(p.derived([], ("tangle", half, inverse), make).transpose((1, 0)))
    real, imaginary = a + c + (cos * (a - c) - sin * (b + d)), b - d + (cos * (b + d) + sin * (a - c))
    _store_parts(p, out.slice(-2, 1, half - 1), real + 0.0, imaginary + 0.0)


def _from_real(p: Program, x: View, t: _Transform) -> View:
    batch, half = x.shape[:-2], t.length // 2
    if len(_pass_lengths(p, x, half)) == 1:
        return _in_one_pass(p, x, t, FourierForm.FROM_REAL)
    x = _padded(p, _windowed(p, x, t.before), t.length)
    pairs = (x if x.strides[-2] == 1 else p.dense(x)).reshape((*batch, half, 2))
    packed, out = _smooth(p, pairs, _Transform(half, half, scale=0.5)), p.empty((*batch, half + 1, 2), F32)
    _tangle(p, out, packed, half, inverse=False)
    even, odd = _parts(_first(packed, 1))
    signs = p.numbers(np.array([[1], [-1]], np.float32))
    _store_parts(p, out.slice(-2, 0, 2, half), (even + odd * signs) * 2.0, ex.literal(0, F32))
    return out


def _to_real(p: Program, x: View, t: _Transform) -> View:
    batch, half = x.shape[:-2], t.length // 2
    if len(_pass_lengths(p, x, half)) == 1:
        return _in_one_pass(p, x, t, FourierForm.TO_REAL)
    x, packed = _padded(p, _windowed(p, x, t.before), half + 1), p.empty((*batch, half, 2), F32)
    _tangle(p, packed, x, half, inverse=True)
    first, last = (_parts(x.slice(-2, index, 1))[0] for index in (0, half))
    _store_parts(p, _first(packed, 1), first + last, first - last)
    return _smooth(p, packed, _Transform(half, half, True, t.scale)).reshape((*batch, t.length, 1))


def _to_real_in_full(p: Program, x: View, t: _Transform) -> View:
    """Each bin that is not real stands for its mirror image too."""
    points = x.shape[-2]
    twice = p.counting((points, 1)) * 2
    is_real = twice.eq(0) | twice.eq(sized(t.length, I32))
    x = _windowed(p, x, t.before)
    real, imaginary = _parts(x)
    out = p.empty((*x.shape[:-1], 2), F32)
    _store_parts(p, out, ex.where(is_real, real, real * 2.0), ex.where(is_real, 0.0, imaginary * 2.0))
    return _any_length(p, out, t._replace(before=None)).slice(-1, 0, 1)


# Other lengths, by Bluestein's method: a convolution with a chirp, through transforms of a handy length


def _any_length(p: Program, x: View, t: _Transform) -> View:
    if is_fixed(t.length) and small_factors(t.length) is not None:
        return _smooth(p, x, t)
    x = _windowed(p, x, t.before)
    least = x.shape[-2] + t.bins - 1
    if is_fixed(t.length):
        size = min(odd << (math.ceil(least / odd) - 1).bit_length() for odd in (1, 3, 5))
        chirp, response = _known_chirps(p, t, size)
    else:
        size = _SHORTEST_CONVOLUTION
        while size < least:
            size *= 2
        chirp, response = _free_chirps(p, t, size)
        x = _padded(p, x, size)
    spectrum = _smooth(p, x, _Transform(size, size, before=chirp, after=response))
    bins = t.bins if is_fixed(t.bins) else size
    return _first(_smooth(p, spectrum, _Transform(size, bins, True, t.scale / size, after=chirp)), t.bins)


def _known_chirps(p: Program, t: _Transform, size: int) -> tuple[View, View]:
    """The chirp, and the transform of its conjugate. That has lags from 0 first, and negative ones last."""
    index = np.arange(size)

    def chirp(lags: np.ndarray) -> np.ndarray:
        return roots(lags * lags * (-1 if t.inverse else 1), 2 * t.length)

    def response() -> np.ndarray:
        return as_parts(np.fft.fft(chirp(np.where(index < t.bins, index, size - index)).conj()))

    key = t.length, t.bins, t.inverse, size
    chirps = p.derived([], ("chirp", *key), lambda: as_parts(chirp(index)))
    return chirps, p.derived([], ("response", *key), response)


def _free_chirps(p: Program, t: _Transform, size: int) -> tuple[View, View]:
    """The same, computed in each run. Whole turns are taken out in integers."""
    index, length = p.counting((size, 1)).cast(I64), sized(t.length, I64)

    def chirp(lags: Expr, sign: int) -> View:
        steps = ex.apply("rem", lags * lags + length, length * 2) - length
        angles = ex.load(
            p.map((size, 1), steps.cast(I32).cast(F32) / sized(t.length, F32) * (sign * math.pi))
        )
        return _store_parts(p, p.empty((size, 2), F32), ex.apply("cos", angles), ex.apply("sin", angles))

    sign = 1 if t.inverse else -1
    conjugate = chirp(ex.where(index < sized(t.bins, I64), index, sized(size, I64) - index), -sign)
    return chirp(index, sign), _smooth(p, conjugate, _Transform(size, size))
