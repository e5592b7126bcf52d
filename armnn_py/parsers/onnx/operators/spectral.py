"""Fourier transforms."""

from __future__ import annotations

import math

from ....core.errors import require
from ....core.sizes import dims
from ....layers import FourierDescriptor, LayerType
from ....layers.shapes import checked_axis
from ...axes import axis_in, picked, spread
from ...builder import GraphBuilder
from ...values import Value
from ..table import operator


def _with_fixed_parts(x: Value) -> Value:
    """A signal that only a run shows to be real or complex is taken as complex."""
    if dims.is_fixed(x.shape[-1]):
        return x
    padded = x.pad([*[(0, 0)] * (x.rank - 1), (0, dims.maximum(2 - x.shape[-1], 0))])
    return padded.reshape((*x.shape[:-1], 2))


@operator("DFT", in_float32=True)
def _dft(
    g: GraphBuilder,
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
    signals = _with_fixed_parts(x.reshape((before, size, after, parts)).move_axis(1, 2))
    descriptor = FourierDescriptor(wanted, bool(inverse), bool(onesided))
    y = signals.then(LayerType.Fourier, descriptor).move_axis(2, 1)
    return y.reshape((*spread([named], [y.shape[1]], shape), y.shape[3]))


@operator("STFT", in_float32=True)
def _stft(
    g: GraphBuilder,
    x: Value,
    hop: Value,
    window: Value | None = None,
    frame: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x, (step,) = x.unsqueeze(-1) if x.rank == 2 else x, hop.sizes()
    (length,) = frame.sizes() if frame else (window.size if window else x.shape[1],)
    require(x.rank == 3, f"shape {x.shape} is no batch of signals")
    descriptor = FourierDescriptor(length, onesided=bool(onesided), hop=step)
    return _with_fixed_parts(x).then(LayerType.Fourier, descriptor, *([window] if window else []))
