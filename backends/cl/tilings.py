"""The ways to share a product out over a device, and which to take without tuning."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..lowering.support import LONGEST_SERIAL_SUM
from .call import tiles
from .source import Traits

WARP = 32
STEP_BYTES = 64  # of K, in fragments.cl and pipeline.cl
_REGISTERS_PER_UNIT = 65536


class Problem(NamedTuple):
    """`matrices` products of [m, k] and [k, n]."""

    matrices: int
    m: int
    n: int
    k: int
    depth: int  # the elements of K in one chunk of x
    sum_bytes: int
    mma: bool  # tensor cores can take it
    staged: bool = False  # its operands can be copied straight to local memory


class Tiling(NamedTuple):
    kernel: str  # "direct", "tiled", "staged", "mma" or "staged_mma"
    tile_m: int  # a work-group's results
    tile_n: int
    item_m: int  # a work-item's, or with mma a warp's
    item_n: int
    slices: int = 1  # of K
    steps: int = 1  # loads along K that are in flight together

    @property
    def is_staged(self) -> bool:
        return self.kernel.startswith("staged")

    @property
    def group(self) -> int:
        items = self.tile_m // self.item_m * self.tile_n // self.item_n * self.slices
        return items * WARP if self.kernel.endswith("mma") else items

    def local_bytes(self, sum_bytes: int) -> int:
        if self.kernel == "tiled":
            return 4 * self.steps * (self.tile_m + 4 + self.tile_n) * sum_bytes
        sums = self.slices * self.tile_m * self.tile_n * sum_bytes if self.slices > 1 else 0
        rows = self.tile_m * (5 if self.kernel == "staged" else 4) // 4 + self.tile_n
        return max(sums, self.steps * self.slices * rows * STEP_BYTES) if self.is_staged else sums


def is_long(k: int, slices: int, mma: bool) -> bool:
    """Whether a float sum must be taken in blocks."""
    additions = k // slices // (16 if mma else 1)  # a tensor core adds 16 products at once
    return additions > LONGEST_SERIAL_SUM or k > 4 * LONGEST_SERIAL_SUM  # however K is sliced


class _Cost(NamedTuple):
    """Cycles for each of these, fitted so that tilings are in the order of their times on an H100 or H200."""

    weights_again: float  # a word that another item of the work-group has read
    x: float
    weights: float
    result: float
    round: float  # of loads along K
    multiply: float  # in one item's own sequence
    start: float


_COSTS = {
    "direct": _Cost(0.052, 0.21, 0.0065, 0.019, 640, 2.0, 210),
    "tiled": _Cost(0.03, 0.081, 0.019, 0.27, 390, 1.0, 600),
    "mma": _Cost(0.0049, 0.1, 0.014, 0.055, 330, 0.58, 370),
    "staged": _Cost(0.023, 0.38, 0.014, 0.072, 760, 0.37, 2800),
    "staged_mma": _Cost(0.0021, 0.065, 0.063, 0.046, 320, 0.3, 1400),
}


def _portable(traits: Traits) -> Iterator[Tiling]:
    for item_m, across, slices in itertools.product((1, 2, 4), (4, 8, 16), (1, 4, 8, 16, 32, 64)):
        for group in {traits.max_group, traits.group}:
            if down := group // (across * slices):
                yield Tiling("direct", item_m * down, 4 * across, item_m, 4, slices, 2 if slices > 1 else 1)
    yield Tiling("direct", 1, 4, 1, 4)
    if traits.fast_local:
        for shape in (128, 128, 8, 8), (128, 64, 8, 8), (64, 64, 8, 8), (64, 64, 8, 4), (64, 64, 4, 4):
            yield Tiling("tiled", *shape, steps=4)
        for shape in (128, 32, 8, 4), (64, 32, 4, 4), (32, 64, 4, 4), (32, 32, 4, 4):
            yield Tiling("tiled", *shape, steps=4)


def _on_tensor_cores() -> Iterator[Tiling]:
    for item_m, steps in itertools.product((16, 32), (1, 2, 4)):
        for down, slices in (1, 8), (1, 4), (2, 4), (2, 2), (2, 1), (4, 1):
            yield Tiling("mma", item_m * down, 32, item_m, 32, slices, steps)
    for shape in (128, 64, 32, 64), (64, 64, 32, 32):
        yield Tiling("mma", *shape)


# Tile, item, slices and stages.
_STAGED = (64, 128, 8, 8, 1, 3), (64, 64, 8, 4, 1, 3), (32, 64, 8, 4, 2, 3), (32, 32, 8, 4, 4, 2)
_STAGED_MMA = (
    (128, 128, 64, 64, 1, 3), (128, 96, 32, 96, 1, 3), (128, 64, 32, 64, 1, 4), (64, 128, 32, 64, 1, 3),
    (64, 64, 32, 32, 1, 4),
)  # fmt: skip


def _estimate(t: Tiling, p: Problem, traits: Traits) -> float:
    """Cycles, roughly: the busiest unit's traffic, and the waits of the work-groups that take turns on it."""
    cells = t.tile_m * t.tile_n
    step = p.depth * t.slices * (4 if t.is_staged else 4 * t.steps if p.mma else t.steps)
    rounds = tiles(p.k, step)
    words = rounds * step * 4 / p.depth
    groups = tiles(p.matrices * tiles(p.m, t.tile_m) * tiles(p.n, t.tile_n), traits.units)
    operands = (t.item_m + t.item_n) * {"direct": 4 * t.steps, "mma": t.steps / 2, "staged_mma": 0.5}.get(
        t.kernel, 2
    )
    registers = t.group * (32 + operands) + cells * t.slices
    turns = tiles(groups, int(_REGISTERS_PER_UNIT / registers) or 1)
    cost = _COSTS[t.kernel]
    reads = t.tile_m * cost.x + t.tile_n * cost.weights + cells / t.item_m * cost.weights_again
    waits = cost.start + rounds * cost.round + words * cells / t.group * cost.multiply
    return groups * (words * reads + cells * t.slices * cost.result) + turns * waits


def tilings(problem: Problem, traits: Traits) -> list[Tiling]:
    """Those that fit the device, the most promising first."""
    if not traits.gpu:
        across = min(4, traits.group)
        return [Tiling("direct", 4 * traits.group // across, 16 * across, 4, 16)]
    found = list(_on_tensor_cores() if problem.mma else _portable(traits))
    if problem.staged:  # those kernels do not sum in blocks
        kernel, shapes = ("staged_mma", _STAGED_MMA) if problem.mma else ("staged", _STAGED)
        found += [Tiling(kernel, *shape) for shape in shapes if not is_long(problem.k, shape[4], problem.mma)]
    if problem.depth == 8:  # twice the words that the tiled kernel has room for
        found = [tiling for tiling in found if tiling.kernel != "tiled"]
    fitting = [
        tiling
        for tiling in dict.fromkeys(found)
        if tiling.group <= traits.max_group
        and tiling.local_bytes(problem.sum_bytes) + 4 * tiling.group * (not tiling.is_staged)
        <= traits.local_bytes
    ]
    return sorted(fitting, key=lambda tiling: _estimate(tiling, problem, traits))
