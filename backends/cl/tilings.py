"""The ways to share a product out over a device, and which to take without tuning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from .call import tiles
from .source import Traits

WARP = 32
STEP_BYTES = 64  # of K, in product_mma.cl


class Problem(NamedTuple):
    """`matrices` products of [m, k] and [k, n]."""

    matrices: int
    m: int
    n: int
    k: int
    depth: int  # the elements of K in one chunk of x
    sum_bytes: int
    mma: bool  # tensor cores can take it
    whole_chunks: bool  # and both sides can be copied 16 bytes at a time


class Tiling(NamedTuple):
    kernel: str  # "direct", "tiled" or "mma"
    tile_m: int  # a work-group's results
    tile_n: int
    item_m: int  # a work-item's, or with mma a warp's
    item_n: int
    slices: int = 1  # of K
    steps: int = 1  # loads along K that are in flight together
    stages: int = 0

    @property
    def group(self) -> int:
        items = self.tile_m // self.item_m * self.tile_n // self.item_n * self.slices
        return items * WARP if self.kernel == "mma" else items

    def local_bytes(self, sum_bytes: int) -> int:
        if self.kernel == "tiled":
            return 4 * self.steps * (self.tile_m + 4 + self.tile_n) * sum_bytes
        if self.stages:
            return self.stages * self.steps * (self.tile_m + self.tile_n) * STEP_BYTES
        return self.slices * self.tile_m * self.tile_n * sum_bytes if self.slices > 1 else 0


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


def _on_tensor_cores(problem: Problem) -> Iterator[Tiling]:
    for item_m, steps in itertools.product((16, 32), (1, 2, 4)):
        for down, slices in (1, 8), (1, 4), (2, 4), (2, 2), (2, 1), (4, 1):
            yield Tiling("mma", item_m * down, 32, item_m, 32, slices, steps)
    for shape in (128, 64, 32, 64), (64, 64, 32, 32):
        yield Tiling("mma", *shape)
    if problem.whole_chunks:
        yield Tiling("mma", 128, 128, 64, 64, stages=2)
        yield Tiling("mma", 128, 128, 64, 32, stages=2)
        yield Tiling("mma", 128, 64, 64, 32, stages=3)
        yield Tiling("mma", 128, 64, 32, 32, stages=3)
        yield Tiling("mma", 64, 128, 32, 64, stages=3)
        yield Tiling("mma", 64, 64, 32, 32, stages=4)
        yield Tiling("mma", 64, 64, 32, 32, steps=2, stages=2)


def _estimate(t: Tiling, p: Problem, traits: Traits) -> float:
    """Cycles, roughly: the busiest unit's share of the work, or one work-group's waits for memory."""
    groups = p.matrices * tiles(p.m, t.tile_m) * tiles(p.n, t.tile_n)
    step = (4 if t.kernel == "mma" else 1) * p.depth * t.steps * t.slices
    rounds = tiles(p.k, step)
    words = rounds * step * 4 / p.depth
    cells = t.tile_m * t.tile_n
    if t.kernel == "mma":
        work = words * max(cells / 512, cells * (1 / t.item_m + 1 / t.item_n) / (32 if t.stages else 12))
    else:
        work = words * cells / 128 * (1 + (1 if t.kernel == "tiled" else 4) * (1 / t.item_m + 1 / t.item_n))
    work = max(work, words * (t.tile_m + t.tile_n) / 8) + cells * t.slices / 16
    turns = math.ceil(groups / traits.units)
    waits = (rounds / max(t.stages - 1, 1) + 1) * 600
    return turns * work + waits * tiles(turns, 512 // t.group or 1)


def tilings(problem: Problem, traits: Traits) -> list[Tiling]:
    """Those that fit the device, the most promising first."""
    if not traits.gpu:
        across = min(4, traits.group)
        return [Tiling("direct", 4 * traits.group // across, 16 * across, 4, 16)]
    found = _on_tensor_cores(problem) if problem.mma else _portable(traits)
    fitting = [
        tiling
        for tiling in dict.fromkeys(found)
        if tiling.group <= traits.max_group and tiling.local_bytes(problem.sum_bytes) <= traits.local_bytes
    ]
    return sorted(fitting, key=lambda tiling: _estimate(tiling, problem, traits))
