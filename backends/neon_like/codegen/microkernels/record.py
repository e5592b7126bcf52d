"""What a microkernel is, what it is chosen by, and what it makes of constant weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from armnn_py.core.sizes.dims import Size

from ....lowering.view import I32, ITEM_SIZE
from ...targets import Arithmetic, Target, Tile
from .loops import InnerLoop


@dataclass
class Problem:
    """A product's types and sizes. Those of the weights are fixed if these are constant."""

    target: Target
    fast_math: bool
    x: str
    x_offset: int
    weights: str
    offsets: np.ndarray  # of the weights; they broadcast against `steps`
    accumulator: str
    taps: int
    depth: Size
    columns: Size
    one_row: bool  # and never more, with this packing
    many_rows: bool  # eight or more, or a free number
    large: bool  # the weights come from beyond the second-level cache
    streamed: bool  # a run may be waiting for them to be read
    one_matrix: bool  # all rows meet the same weights
    small_x: bool  # its sum with a weight fits int16
    read: Callable[[], np.ndarray] | None  # constant weights as [*batch, taps, depth, columns]

    @property
    def is_constant(self) -> bool:
        return self.read is not None

    @property
    def is_of_bytes(self) -> bool:
        """One constant matrix of 8-bit weights meets an 8-bit x."""
        of_bytes = self.accumulator == I32 and ITEM_SIZE[self.x] == ITEM_SIZE[self.weights] == 1
        return of_bytes and self.is_constant and self.one_matrix

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """The weights less their offsets."""
        assert self.read
        if not self.offsets.any():
            return self.read()
        return self.read() - self.offsets.astype(np.int16 if ITEM_SIZE[self.weights] == 1 else np.int32)

    @functools.cached_property
    def extremes(self) -> tuple[int, int]:
        return int(self.steps.min()), int(self.steps.max())

    @property
    def fits_a_byte(self) -> bool:
        return self.extremes[0] >= -128 and self.extremes[1] < 128


class Lacking(Protocol):
    """What packed weights lack. The multiply adds it in further steps; see `MultiplyHeader.remainders`."""

    def add_to(self, matrix: np.ndarray) -> None: ...

    def packed(self, starts: list[int], width: int) -> tuple[np.ndarray, np.ndarray] | None: ...


class Packing(NamedTuple):
    """Constant weights as a microkernel wants them, before they are cut into panels."""

    values: np.ndarray  # [*batch, taps, depth, columns]
    stored: str  # may be narrower than the arithmetic's; for floats, uint16 is their upper half
    column_terms: np.ndarray | int = 0  # taken off each column's sums
    row_terms: str = ""  # see MultiplySpec
    offset: int = 0  # that the values still have
    lacking: Lacking | None = None
    exact: bool = True  # the weights can be made again from the panels
    group: int = 0  # in place of the arithmetic's
    tiles: tuple[Tile, ...] = ()  # in place of the microkernel's


def as_they_are(arithmetic: Arithmetic) -> Callable[[Problem], Packing]:
    return lambda problem: Packing(problem.steps, arithmetic.weights)


def single_rows(lanes: int) -> tuple[Tile, ...]:
    """One row needs many columns, or its sums wait for each other."""
    return (*(Tile(1, vectors * lanes) for vectors in (8, 4, 2, 1)), Tile(1, 4))


def rows_or_one(tiles: Callable[[Target], tuple[Tile, ...]]) -> Callable[[Target, bool], tuple[Tile, ...]]:
    return lambda target, one_row: single_rows(target.lanes) if one_row else tiles(target)


@dataclass(frozen=True)
class Microkernel:
    """One way to multiply. Planning reads all but `loop`, which the kernel's code is traced from."""

    name: str
    suits: Callable[[Problem], bool]  # by types and sizes, without reading the weights
    arithmetic: Arithmetic  # x is staged in its type, unless it has that already
    pack: Callable[[Problem], Packing | None]  # None if the weights' values rule it out
    tiles: Callable[[Target, bool], tuple[Tile, ...]]  # best first; the flag is `Problem.one_row`
    loop: type[InnerLoop] | None  # None where the matrix unit has a kernel of its own
    cost: float = 1  # multiply instructions for one step of `target.lanes` sums
    least_rows: int = 1  # a tile's height is a multiple of this
    order: tuple[int, ...] = ()  # a panel's elements are permuted so, in runs of this length
