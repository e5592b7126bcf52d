"""Offsets in one arena, such that blocks which are alive together never overlap."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from ..backend.memory import ALIGNMENT, aligned_size
from ..core.resources import limits, over_limit
from ..core.sizes import common_factor, exceeds, never_above, typical
from ..core.sizes.dims import Size, is_fixed, maximum

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    size: Size
    first: int  # the step that writes the block
    last: int  # the last step that touches it


def plan_memory(blocks: Mapping[Key, Lifetime]) -> tuple[dict[Key, Size], Size]:
    """Gives each block's offset and the arena's size.

    Walks the steps in order and takes the lowest gap that fits, so recently used memory is used again. Sizes
    that are formulas are placed by their examples. That fixes which block lies under which, and at any other
    size each block starts where the highest of those under it ends.
    """
    keys = sorted(blocks, key=lambda key: (blocks[key].first, -typical(blocks[key].size)))
    sizes = [aligned_size(blocks[key].size) for key in keys]
    offsets: list[Size] = []
    under: list[list[int]] = [[] for _ in keys]  # its neighbours are enough: theirs lie under them
    live: list[tuple[int, int, int, int]] = []  # start, end, last step, block; sorted by start
    step = None
    for number, key in enumerate(keys):
        if blocks[key].first != step:
            step = blocks[key].first
            live = [entry for entry in live if entry[2] >= step]
        size, offset, place = typical(sizes[number]), 0, 0
        if not is_fixed(sizes[number]):
            size = max(size, ALIGNMENT)
        while place < len(live) and live[place][0] - offset < size:
            offset, place = live[place][1], place + 1
        offsets.append(offset)
        if size:
            under[number] += [entry[3] for entry in live[max(place - 1, 0) : place]]
            for entry in live[place : place + 1]:
                under[entry[3]].append(number)
            live.insert(place, (offset, offset + size, blocks[key].last, number))
    if not is_fixed(*sizes):
        for number in sorted(range(len(keys)), key=offsets.__getitem__):
            offsets[number] = highest(offsets[other] + sizes[other] for other in under[number])
    total = highest(map(operator.add, offsets, sizes))
    if exceeds(total, limits.arena_bytes, "arena_bytes"):
        raise over_limit("arena_bytes", f"a run needs {total} bytes for the tensors that are alive together")
    return dict(zip(keys, offsets, strict=True)), total


def highest(sizes: Iterable[Size]) -> Size:
    """Or 0. It stays a multiple of what they all are, and leaves out those that never exceed another."""
    candidates = sorted(dict.fromkeys(sizes), key=typical, reverse=True)
    if is_fixed(*candidates):
        return candidates[0] if candidates else 0
    kept: list[Size] = []
    for size in candidates:
        if not any(never_above(size, other) for other in kept):
            kept.append(size)
    factor = common_factor(*kept)
    return functools.reduce(maximum, [size // factor for size in kept]) * factor
