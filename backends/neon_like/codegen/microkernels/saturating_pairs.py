"""Bytes on x86 without VNNI, by `vpmaddubsw`, which saturates the sum of two neighbours' products.

A pair of signed bytes whose sum is within +-128 is safe. The few other pairs are cut down, and what they lose
is multiplied in further steps, which only their panel takes. Weights with one scale for a whole tensor are
nearly all small; with a scale for each column, too many steps would be taken twice.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ....lowering.view import I8
from ...targets import MIXED_DOT, X86, Target, Tile, tiles_of
from .byte_dots import column_terms
from .loops import InnerLoop
from .record import Microkernel, Packing, Problem, rows_or_one

_HALF = 64  # any two weights up to this are safe
_MOST_STEPS = 1 / 8  # further ones, as a share: 16-bit operands cost a seventh to a third more


class Remainders(NamedTuple):
    """Of a matrix [taps, depth, columns], an entry for each weight that was cut."""

    taps: np.ndarray
    depths: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def add_to(self, matrix: np.ndarray, sign: int = 1) -> None:
        matrix[..., self.taps, self.depths, self.columns] += (sign * self.values).astype(matrix.dtype)

    def taken_from(self, matrix: np.ndarray) -> np.ndarray:
        """Bytes wrap round, and what is left fits them."""
        kept = matrix.astype(np.int8)
        self.add_to(kept, -1)
        return kept

    def packed(self, first_columns: list[int], width: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Where each panel's steps begin and the last ones end, and the steps; see MultiplyHeader."""
        if not self.values.size:
            return None
        starts = np.array(first_columns)
        # A column is in the panel that begins before it, and perhaps in the last too, which moves left.
        own = np.searchsorted(starts[:-1], self.columns, "right") - 1
        panel, entry = np.r_[own, np.full_like(own, len(starts) - 1)], np.tile(np.arange(len(own)), 2)
        lane = self.columns[entry] - starts[panel]
        inside = (panel >= 0) & (lane >= 0) & (lane < width)
        # A remainder goes in shares that are safe themselves.
        left = np.abs(self.values[entry, None]) - np.arange(0, np.abs(self.values).max(), _HALF)
        kept, turn = np.nonzero(inside[:, None] & (left > 0))
        panel, entry, lane, share = panel[kept], entry[kept], lane[kept], np.minimum(left[kept, turn], _HALF)
        keys = np.stack([panel, self.taps[entry], self.depths[entry] & -4, turn], 1)
        places, step = np.unique(keys, axis=0, return_inverse=True)
        weights = np.zeros((len(places), width, 4), np.int8)
        weights[step.ravel(), lane, self.depths[entry] & 3] = share * np.sign(self.values[entry])
        steps = np.hstack([places[:, 1:3].astype(np.int32), weights.view(np.int32)[..., 0]])
        bounds = np.searchsorted(places[:, 0], np.arange(len(starts) + 1)).astype(np.int32)
        return (bounds, steps) if len(steps) else None


def _few_remainders(matrix: np.ndarray, width: int) -> Remainders | None:
    """Of weights less their offsets, for panels of this width. None if there are too many."""
    taps, depth, columns = matrix.shape
    first, second = matrix[:, 0::2], matrix[:, 1::2]
    sums = first.astype(np.int16)
    sums[:, : depth // 2] += second
    unsafe = np.abs(sums, out=sums) > 2 * _HALF
    if matrix.dtype != np.int8:
        unsafe |= first != first.astype(np.int8)
        unsafe[:, : depth // 2] |= second != second.astype(np.int8)
    most = _MOST_STEPS * taps * -(-depth // 4) * -(-columns // width)
    if np.count_nonzero(unsafe) > 2 * most:  # few share a step
        return None
    tap, pair, column = np.nonzero(unsafe)
    if len(np.unique((tap * depth + pair // 2) * columns + column // width)) > most:
        return None
    tap, column, position = np.tile(tap, 2), np.tile(column, 2), np.r_[2 * pair, 2 * pair + 1]
    weights = matrix[tap, np.minimum(position, depth - 1), column].astype(np.int16)
    values = weights - weights.clip(-_HALF, _HALF)
    cut = (values != 0) & (position < depth)
    return Remainders(tap[cut], position[cut], column[cut], values[cut])


@rows_or_one
def _tiles(target: Target) -> tuple[Tile, ...]:
    """Two registers hold products and ones."""
    return tiles_of("5x16 3x24 8x8 8x4") if target.lanes == 8 else target.full_tiles()


def _pack(p: Problem) -> Packing | None:
    steps, (least, most) = p.steps, p.extremes
    if least >= -_HALF and most <= _HALF:
        return Packing(steps, I8, column_terms(p, MIXED_DOT))
    if steps.size != math.prod(steps.shape[-3:]):
        return None
    remainders = _few_remainders(steps.reshape(steps.shape[-3:]), _tiles(p.target, p.one_row)[0].columns)
    if remainders is None:
        return None
    return Packing(remainders.taken_from(steps), I8, column_terms(p, MIXED_DOT), lacking=remainders)


def _suits(p: Problem) -> bool:
    return p.is_of_bytes and p.target.architecture == X86 and not p.target.dot


SATURATING_PAIRS = Microkernel("saturating pairs", _suits, MIXED_DOT, _pack, _tiles, InnerLoop)
