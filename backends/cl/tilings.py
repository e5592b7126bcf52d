"""The ways to share a product out over a device, and which to take without tuning."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .call import tiles
from .source import Traits

WARP = 32
STEP_BYTES = 64  # of K, in product_mma.cl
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


class Tiling(NamedTuple):
    kernel: str  # "direct", "tiled" or "mma"
    tile_m: int  # a work-group's results
    tile_n: int
    item_m: int  # a work-item's, or with mma a warp's
    item_n: int
    slices: int = 1  # of K
    steps: int = 1  # loads along K that are in flight together

    @property
    def group(self) -> int:
        items = self.tile_m // self.item_m * self.tile_n // self.item_n * self.slices
        return items * WARP if self.kernel == "mma" else items

    def local_bytes(self, sum_bytes: int) -> int:
        if self.kernel == "tiled":
            return 4 * self.steps * (self.tile_m + 4 + self.tile_n) * sum_bytes
        return self.slices * self.tile_m * self.tile_n * sum_bytes if self.slices > 1 else 0


class _Cost(NamedTuple):
    """Cycles for each of these, fitted so that the order of tilings follows their times on an H200."""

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


def _estimate(t: Tiling, p: Problem, traits: Traits) -> float:
    """Cycles, roughly: the busiest unit's traffic, and the waits of the work-groups that take turns on it."""
    mma, cells = t.kernel == "mma", t.tile_m * t.tile_n
    step = (4 if mma else 1) * p.depth * t.steps * t.slices
    rounds = tiles(p.k, step)
    words = rounds * step * 4 / p.depth
    groups = tiles(p.matrices * tiles(p.m, t.tile_m) * tiles(p.n, t.tile_n), traits.units)
    operands = (t.item_m + t.item_n) * {"direct": 4 * t.steps, "tiled": 2, "mma": t.steps / 2}[t.kernel]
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
    found = _on_tensor_cores() if problem.mma else _portable(traits)
    fitting = [
        tiling
        for tiling in dict.fromkeys(found)
        if tiling.group <= traits.max_group and tiling.local_bytes(problem.sum_bytes) <= traits.local_bytes
    ]
    return sorted(fitting, key=lambda tiling: _estimate(tiling, problem, traits))
