"""Fourier transforms, as products with a matrix of sines and cosines."""

from __future__ import annotations

import math

import numpy as np

from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....core.sizes.dims import Size
from ....layers.shapes import checked_axis
from ...axes import axis_in, picked, spread
from ...builder import Builder
from ...values import Value, stack
from ..table import operator

_MAX_LENGTH = 4096


def _cosine(quarters: Value, length: Size, dtype: np.dtype) -> Value:
    """Of `quarters / (4 * length)` turns. Folding in integers keeps the zeros and the symmetries exact."""
    whole = quarters % (4 * length)
    nearest = whole.minimum(-whole + 4 * length)
    return ((-nearest + length).cast(dtype) / length * (math.pi / 2)).sin()


def _waves(g: Builder, rows: Size, columns: Size, length: Size, dtype: np.dtype) -> tuple[Value, Value]:
    """The cosines and sines of `row * column / length` turns."""
    if not dims.is_fixed(rows, columns, length):
        quarters = g.range(rows, delta=4).unsqueeze(1) * g.range(columns)
        return _cosine(quarters, length, dtype), _cosine(quarters - length, length, dtype)
    if length > _MAX_LENGTH:
        raise UnsupportedError(f"a length of {length} is more than the {_MAX_LENGTH} that are supported")
    circle = np.exp(2j * np.pi * np.arange(length) / length).round(15)
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    return g.stored(circle.real.astype(dtype)[turns]), g.stored(circle.imag.astype(dtype)[turns])


def _transformed(g: Builder, x: Value, length: Size, inverse: bool, onesided: bool) -> Value:
    """Along the last axis but one. The last holds a real part and perhaps an imaginary one."""
    parts = x.shape[-1] if dims.is_fixed(x.shape[-1]) else 2
    require(parts in (1, 2) and dims.may_reach(length, 1), f"shape {x.shape} is no signal of length {length}")
    half, to_real = length // 2 + 1, inverse and onesided
    given, bins = (half, length) if to_real else (length, half if onesided else length)
    missing = dims.maximum(parts - x.shape[-1], 0)
    x = x.pad([*[(0, 0)] * (x.rank - 2), (0, given - x.shape[-2]), (0, missing)])
    cos, sin = _waves(g, given, bins, length, x.dtype)
    sin = sin if inverse else -sin
    from_real, from_imaginary = [cos, sin][: 2 - to_real], [-sin, cos][: 2 - to_real]
    matrix = stack([stack(factors, -1) for factors in (from_real, from_imaginary)[:parts]], 1)
    if to_real:  # each bin but the ends stands for its mirror image too
        matrix = matrix * ((g.range(given, delta=2) % length).ne(0).cast(x.dtype) + 1).along(0, 4)
    matrix = (matrix / length if inverse else matrix).reshape((given * parts, bins * len(from_real)))
    rows = x.reshape((*x.shape[:-2], given * parts))
    return (rows @ matrix).reshape((*x.shape[:-2], bins, len(from_real)))


@operator("DFT", in_float32=True)
def _dft(
    g: Builder,
    x: Value,
    length: Value | None = None,
    along: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    named = axis_in(along, x.rank) if along else checked_axis(-2 if g.node.opset >= 20 else axis, x.rank)
    require(named != x.rank - 1, "the last axis holds the real and imaginary parts")
    *shape, parts = x.shape
    size = picked(x.shape, named)
    (wanted,) = length.sizes() if length else (2 * (size - 1) if inverse and onesided else size,)
    before = picked([math.prod(shape[:i]) for i in range(x.rank)], named)
    after = picked([math.prod(shape[i + 1 :]) for i in range(x.rank)], named)
    signals = x.reshape((before, size, after, parts)).move_axis(1, 2)
    y = _transformed(g, signals, wanted, bool(inverse), bool(onesided)).move_axis(2, 1)
    return y.reshape((*spread([named], [y.shape[1]], shape), y.shape[3]))


@operator("STFT", in_float32=True)
def _stft(
    g: Builder,
    x: Value,
    hop: Value,
    window: Value | None = None,
    frame: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x, (step,) = x.unsqueeze(-1) if x.rank == 2 else x, hop.sizes()
    (length,) = frame.sizes() if frame else (window.size if window else x.shape[1],)
    fits = dims.may_reach(step, 1) and dims.may_reach(x.shape[1], length)
    require(fits, f"frames of {length} by {step} do not fit {x.shape}")
    starts = g.range(dims.maximum((x.shape[1] - length) // step + 1, 1)) * step
    frames = x.take(starts.unsqueeze(1) + g.range(length), 1)
    return _transformed(g, frames * window.unsqueeze(1) if window else frames, length, False, bool(onesided))
