"""The ways to multiply, a file each. A product gets the first that suits it and can pack its weights."""

from __future__ import annotations

from collections.abc import Iterator

from . import (
    amx,
    bfloat_pairs,
    byte_dots,
    byte_pairs,
    floats,
    halves,
    integers,
    saturating_pairs,
    split_dots,
    squares,
)
from .record import Microkernel, Problem

MICROKERNELS = {
    each.name: each
    for each in (
        amx.BFLOATS,
        squares.BFLOATS,
        bfloat_pairs.BFLOATS,
        halves.HALVES,
        floats.SPLIT_FLOATS,
        floats.FLOATS,
        amx.UNSIGNED_BYTES,
        amx.SIGNED_BYTES,
        squares.BYTES,
        split_dots.SPLIT_DOTS,
        byte_dots.MIXED_DOTS,
        byte_dots.SIGNED_DOTS,
        saturating_pairs.SATURATING_PAIRS,
        byte_pairs.BYTE_PAIRS,
        integers.CROSSED_SHORTS,
        integers.PAIRED_SHORTS,
        integers.WIDENED_SHORTS,
        integers.WORDS,
        integers.LONG_WORDS,
    )
}


def suitable(problem: Problem) -> Iterator[Microkernel]:
    """Best first. The last can pack any weights."""
    return (each for each in MICROKERNELS.values() if each.suits(problem))
