"""How GroupQueryAttention keeps keys and values in a cache of 8 or 4 bits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ....core.errors import require
from ...blocks import unpacked_codes
from ...values import F32, I32, Value
from ..table import choice


class Coding(NamedTuple):
    """Codes of 8 bits are signed. Those of 4 have 8 added, and a byte has its first in the low bits."""

    scale: Value | None  # None for a cache of floats
    bits: int
    dtype: np.dtype  # of the keys and values

    def encoded(self, x: Value) -> Value:
        if self.scale is None:
            return x
        top = 2 ** (self.bits - 1)
        codes = (x.cast(F32) / self.scale).round().clip(-top, top - 1).cast(I32)
        if self.bits == 8:
            return codes.cast(np.dtype(np.int8))
        pairs = (codes + top).reshape((*x.shape[:3], x.shape[3] // 2, 2))
        return (pairs.at(0, 4) + pairs.at(1, 4) * 16).cast(np.dtype(np.uint8))

    def decoded(self, x: Value) -> Value:
        if self.scale is None:
            return x
        steps = x if self.bits == 8 else unpacked_codes(x, 4) - 8
        return (steps.cast(F32) * self.scale).cast(self.dtype)


def coding_of(attribute: str, kind: str, scale: Value | None, bits: int, like: Value) -> Coding:
    """`like` is the new keys or values, [batch, heads, positions, size]."""
    shapes = {"NONE": None, "PER_TENSOR": (), "PER_CHANNEL": (like.shape[1], 1, like.shape[3])}
    choice("kv_cache_bit_width", bits, dict.fromkeys((0, 4, 8)))
    if (shape := choice(attribute, kind, shapes)) is None:
        return Coding(None, 0, like.dtype)
    require(scale and bits, "a quantized cache needs its scales and kv_cache_bit_width")
    return Coding(scale and scale.cast(F32).reshape(shape), bits, like.dtype)
