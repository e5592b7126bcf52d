"""The ways to share a product out over a device, and which to take without tuning."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..lowering.support import LONGEST_SERIAL_SUM
from . import hopper
from .call import tiles
from .source import Traits

WARP = 32
STEP_BYTES = 64  # of K, in fragments.cl and pipeline.cl
_SHARERS = 2  # neighbours that read the same word are served together, which halves the loads' cost or so
_LOADS_A_ROUND = 4  # a round's loads miss the nearest cache, and take as long as so many that hit it
_REGISTERS_PER_UNIT = 65536
_STAGE_K = 64  # a multiple of every staged kernel's round of floats
_TOTAL_CYCLES, _TOTAL_CYCLES_A_TERM = 4500, 0.3  # of adding a product's parts; the latter, on one unit
_MOST_SPLIT_RESULTS = 8192  # for each unit: more fill the device with large tiles as they are


class TilingProblem(NamedTuple):
    """`matrices` products of [m, k] and [k, n]."""

    matrices: int
    m: int
    n: int
    k: int
    depth: int  # the elements of K in one chunk of x
    sum_bytes: int
    mma: bool  # tensor cores can take it
    staged: bool = False  # its operands can be copied straight to local memory
    warpgroups: bool = False  # and Hopper's tensor cores can take them from there
    half_sums: bool = False  # the direct kernel may multiply in halves

    def in_parts(self, parts: int) -> TilingProblem:
        """Each has whole stages of K."""
        return (
            self._replace(matrices=parts, k=tiles(self.k, _STAGE_K * parts) * _STAGE_K) if parts > 1 else self
        )


class Tiling(NamedTuple):
    kernel: str  # "direct", "tiled", "staged", "mma", "staged_mma" or "warpgroups"
    tile_m: int  # a work-group's results
    tile_n: int
    item_m: int  # a work-item's, or with mma a warp's
    item_n: int
    slices: int = 1  # of K
    steps: int = 1  # loads along K that are in flight together

    @property
    def is_staged(self) -> bool:
        return self.kernel in ("staged", "staged_mma", "warpgroups")

    @property
    def group(self) -> int:
        items = self.tile_m // self.item_m * self.tile_n // self.item_n * self.slices
        return items * WARP if self.kernel in ("mma", "staged_mma", "warpgroups") else items

    def round_of_k(self, p: TilingProblem) -> int:
        """The elements that one turn of the kernel's loop takes."""
        if self.is_staged:
            return p.depth * self.slices * (8 if self.kernel == "warpgroups" else 4)
        return p.depth * self.slices * self.steps * (4 if p.mma else 1)

    def local_bytes(self, sum_bytes: int) -> int:
        if self.kernel == "warpgroups":
            return self.steps * (self.tile_m + self.tile_n) * 2 * STEP_BYTES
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
    "tiled": _Cost(0.021, 0.26, 0.0016, 0.18, 490, 0.87, 50),
    "mma": _Cost(0.0049, 0.1, 0.014, 0.055, 330, 0.58, 370),
    "staged": _Cost(0.023, 0.38, 0.014, 0.072, 760, 0.37, 2800),
    "staged_mma": _Cost(0.0021, 0.065, 0.063, 0.046, 320, 0.3, 1400),
    "warpgroups": _Cost(0.00016, 0.059, 0.015, 0.13, 200, 0.094, 47),
}


def _portable(traits: Traits, half_sums: bool) -> Iterator[Tiling]:
    for item_m, across, slices in itertools.product((1, 2, 4), (4, 8, 16), (1, 4, 8, 16, 32, 64)):
        for group in {traits.max_group, traits.group}:
            if down := group // (across * slices):
                yield Tiling("direct", item_m * down, 4 * across, item_m, 4, slices, 2 if slices > 1 else 1)
    yield Tiling("direct", 1, 4, 1, 4)
    if half_sums:  # the registers of four columns hold eight
        for item_m, across in itertools.product((1, 4), (4, 16)):
            yield Tiling("direct", item_m * max(traits.group // across, 1), 8 * across, item_m, 8)
    if traits.fast_local:
        for shape in (128, 128, 8, 8), (128, 64, 8, 8), (64, 64, 8, 8), (64, 64, 8, 4), (64, 64, 4, 4):
            yield Tiling("tiled", *shape, steps=4)
        for shape in (96, 128, 12, 8), (96, 64, 12, 4), (64, 128, 8, 8):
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
# Tile and stages.
_WARPGROUPS = (
    (128, 128, 3), (128, 64, 3), (64, 128, 3), (64, 128, 4), (64, 96, 6),
    (64, 64, 4), (64, 64, 8), (64, 32, 8),
)  # fmt: skip
# These have a unit to themselves, which idles while they store. Only a deep product makes up for that.
_LONE_WARPGROUPS, _LONE_DEPTH = ((128, 256, 4), (128, 192, 5)), 512


def registers(t: Tiling, p: TilingProblem) -> int:
    """Of a work-item, roughly."""
    in_registers = {"direct": 4 * t.steps, "mma": t.steps / 2, "staged_mma": 0.5, "warpgroups": 0}
    operands = (t.item_m + t.item_n) * in_registers.get(t.kernel, 2)
    sums = t.tile_m * t.tile_n * t.slices * (2 if t.kernel == "tiled" and is_long(p.k, 1, False) else 1)
    return int(32 + operands + sums / t.group)


def room_for(group: int, registers: int, local_bytes: int) -> int:
    """How many work-groups a unit holds, by the registers of a work-item and the local memory of a group."""
    return min(_REGISTERS_PER_UNIT // (group * registers), hopper.LOCAL_BYTES // max(local_bytes, 1)) or 1


def _turns(t: Tiling, p: TilingProblem, traits: Traits) -> tuple[int, int]:
    """The busiest unit's work-groups, and the turns that it needs for them."""
    at_once = room_for(t.group, registers(t, p), t.local_bytes(p.sum_bytes))
    groups = tiles(p.matrices * tiles(p.m, t.tile_m) * tiles(p.n, t.tile_n), traits.units)
    return groups, tiles(groups, at_once)


def cycles_a_turn(t: Tiling, p: TilingProblem, traits: Traits) -> float:
    return _estimate(t, p, traits) / _turns(t, p, traits)[1]


def _estimate(t: Tiling, p: TilingProblem, traits: Traits) -> float:
    """Cycles, roughly: the busiest unit's traffic, and the waits of the work-groups that take turns on it."""
    cells = t.tile_m * t.tile_n
    step = t.round_of_k(p)
    rounds = tiles(p.k, step)
    words = rounds * step * 4 / p.depth
    groups, turns = _turns(t, p, traits)
    cost = _COSTS[t.kernel]
    reads = t.tile_m * cost.x + t.tile_n * cost.weights + cells / t.item_m * cost.weights_again
    waits = cost.start + rounds * cost.round + words * cells / t.group * cost.multiply
    return groups * (words * reads + cells * t.slices * cost.result) + turns * waits


def _measured(t: Tiling, p: TilingProblem, traits: Traits) -> float:
    """Nanoseconds by the device's own rates: a unit's multiplies and loads, and one item's waits."""
    rates, cells, tiled = traits.rates, t.tile_m * t.tile_n, t.kernel == "tiled"
    assert rates
    groups = tiles(p.matrices * tiles(p.m, t.tile_m) * tiles(p.n, t.tile_n), traits.units)
    rounds = tiles(p.k, t.round_of_k(p))
    words = rounds * t.round_of_k(p) * 4 / p.depth * (0.5 if p.half_sums and not tiled else 1)
    own_loads = cells / t.item_m + cells / t.item_n  # of all items, for one word of K
    cached = words * (t.tile_m + t.tile_n if tiled else own_loads)
    local = words * (own_loads + t.tile_m + t.tile_n) * tiled + 2 * cells * t.slices * (t.slices > 1)
    moving = (cached / rates.cached_words + local / rates.local_words) / _SHARERS
    busy = groups * traits.units * (words * cells / rates.multiplies + moving)
    at_once = max(traits.items_a_unit // t.group, 1)
    return busy + tiles(groups, at_once) * (rounds + 2 * (t.slices > 1)) * _LOADS_A_ROUND * rates.latency


def _fits(t: Tiling, p: TilingProblem, traits: Traits) -> bool:
    room = hopper.LOCAL_BYTES if t.kernel == "warpgroups" else traits.local_bytes
    needed = t.local_bytes(p.sum_bytes) + (0 if t.is_staged else 4 * t.group)
    return t.group <= traits.max_group and needed <= room


@functools.lru_cache(1024)  # layers repeat, and `best_parts` asks before the compiler does
def tilings(problem: TilingProblem, traits: Traits) -> tuple[Tiling, ...]:
    """Those that fit the device, the most promising first."""
    if not traits.gpu:
        across = min(4, traits.group)
        return (Tiling("direct", 4 * traits.group // across, 16 * across, 4, 16),)
    found = list(_on_tensor_cores() if problem.mma else _portable(traits, problem.half_sums))
    if problem.staged:  # those kernels do not sum in blocks
        kernel, staged = ("staged_mma", _STAGED_MMA) if problem.mma else ("staged", _STAGED)
        found += [Tiling(kernel, *shape) for shape in staged if not is_long(problem.k, shape[4], problem.mma)]
    if problem.depth == 8:  # twice the words that the tiled kernel has room for
        found = [tiling for tiling in found if tiling.kernel != "tiled"]
    if problem.warpgroups and not is_long(problem.k, 1, True):
        shapes = _WARPGROUPS + _LONE_WARPGROUPS * (problem.k >= _LONE_DEPTH)
        found += [Tiling("warpgroups", m, n, 16, n, 1, stages) for m, n, stages in shapes]
    fitting = [tiling for tiling in dict.fromkeys(found) if _fits(tiling, problem, traits)]
    cost = _measured if traits.rates else _estimate
    return tuple(sorted(fitting, key=lambda tiling: cost(tiling, problem, traits)))


def best_parts(p: TilingProblem, traits: Traits) -> int:
    """Weighs the smaller traffic of larger tiles against the kernel that adds the parts."""
    if p.m * p.n > _MOST_SPLIT_RESULTS * traits.units:
        return 1
    cycles = {1: _estimate(tilings(p, traits)[0], p, traits)}
    for parts in 2, 3, 4, 6, 8:
        split = p.in_parts(parts)
        adding = _TOTAL_CYCLES + _TOTAL_CYCLES_A_TERM * parts * p.m * p.n / traits.units
        if adding < cycles[1] and (parts - 1) * split.k < p.k:
            staged = (_estimate(t, split, traits) for t in tilings(split, traits) if t.is_staged)
            cycles[parts] = next(staged, math.inf) + adding
    return min(cycles, key=cycles.__getitem__)
