"""Fourier transforms, as products with a matrix of sines and cosines."""

from __future__ import annotations

import numpy as np

from .... import dims
from ....errors import UnsupportedError, require
from ....layers.shapes import checked_axis, replaced
from ..builder import Builder
from ..table import operator
from ..values import Value

_MAX_LENGTH = 4096


def _transformed(g: Builder, x: Value, length: int, inverse: bool, onesided: bool) -> Value:
    """Along the last axis but one. The last holds a real part and perhaps an imaginary one."""
    require(x.shape[-1] in (1, 2) and length > 0, f"shape {x.shape} is no signal of length {length}")
    if length > _MAX_LENGTH:
        raise UnsupportedError(f"a length of {length} is more than the {_MAX_LENGTH} that are supported")
    half = length // 2 + 1
    given, bins = (half, length) if inverse else (length, half if onesided else length)
    x = x.pad(replaced([(0, 0)] * x.rank, x.rank - 2, (0, given - int(x.shape[-2]))))
    turns = np.outer(np.arange(given), np.arange(bins)) % length / length
    factors = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if inverse:  # each bin but the ends stands for its mirror image too
        factors[1 : (length + 1) // 2] *= 2
    parts = np.stack([factors, 1j * factors][: x.shape[-1]], 1)
    matrix = np.stack([parts.real] if inverse else [parts.real, parts.imag], -1).round(15)
    rows = x.reshape((*x.shape[:-2], given * x.shape[-1]))
    return (rows @ g.constant(matrix.reshape(rows.shape[-1], -1))).reshape((*x.shape[:-2], *matrix.shape[2:]))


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
    axis = checked_axis(along.item() if along else -2 if g.node.opset >= 20 else axis, x.rank)
    require(axis != x.rank - 1, "the last axis holds the real and imaginary parts")
    if inverse and not onesided:
        raise UnsupportedError("the inverse is supported only with onesided=1")
    usual = 2 * (x.shape[axis] - 1) if inverse else x.shape[axis]
    y = _transformed(
        g, x.move_axis(axis, -2), int(length.item() if length else usual), bool(inverse), bool(onesided)
    )
    return y.move_axis(-2, axis)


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
    x, step = x.unsqueeze(-1) if x.rank == 2 else x, hop.item()
    length = frame.item() if frame else int(window.size if window else x.shape[1])
    require(
        step > 0 and dims.may_reach(x.shape[1], length), f"frames of {length} by {step} do not fit {x.shape}"
    )
    starts = g.range((x.shape[1] - length) // step + 1, delta=step)
    frames = x.take(starts.unsqueeze(1) + g.range(length), 1)
    return _transformed(g, frames * window.unsqueeze(1) if window else frames, length, False, bool(onesided))
