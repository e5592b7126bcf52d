"""Four products of bytes a lane: x86's `vpdpbusd`, and Arm's `sdot`."""

from __future__ import annotations

import numpy as np

from ....lowering.view import I8
from ...targets import MIXED_DOT, SIGNED_DOT, Arithmetic
from .floats import full_tiles
from .loops import InnerLoop
from .record import Microkernel, Packing, Problem


def column_terms(p: Problem, arithmetic: Arithmetic) -> np.ndarray:
    """What x's offset adds to each column: bytes are multiplied with it."""
    return np.int32(arithmetic.zero_of(p.x, p.x_offset)) * p.steps.sum((-3, -2), np.int32)


def in_bytes(p: Problem, arithmetic: Arithmetic) -> Packing | None:
    """Steps that do not fit a byte keep their offset, if all columns have the same."""
    if p.fits_a_byte:
        return Packing(p.steps, I8, column_terms(p, arithmetic))
    if (p.offsets != p.offsets.flat[0]).any():
        return None
    offset = int(p.offsets.flat[0]) - 128 * (p.weights != I8)
    return Packing(p.steps + np.int16(offset), I8, column_terms(p, arithmetic), "sums", offset)


def _dots(name: str, dot: Arithmetic) -> Microkernel:
    def suits(p: Problem) -> bool:
        return p.is_of_bytes and p.target.dot == dot

    return Microkernel(name, suits, dot, lambda p: in_bytes(p, dot), full_tiles, InnerLoop)


MIXED_DOTS, SIGNED_DOTS = _dots("mixed dots", MIXED_DOT), _dots("signed dots", SIGNED_DOT)
