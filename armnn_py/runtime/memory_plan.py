"""Offsets in one arena, such that blocks which are alive together never overlap."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from ..backend.memory import ALIGNMENT
from ..resources import limits, over_limit

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    size: int
    first: int  # the step that writes the block
    last: int  # the last step that touches it


def plan_memory(blocks: Mapping[Key, Lifetime]) -> tuple[dict[Key, int], int]:
    """Gives each block's offset and the arena's size.

    Walks the steps in order and takes the lowest gap that fits, so recently used memory is used again.
    """
    offsets: dict[Key, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last step; sorted by start
    total, step = 0, None
    for key, block in sorted(blocks.items(), key=lambda item: (item[1].first, -item[1].size)):
        if block.first != step:
            step = block.first
            live = [entry for entry in live if entry[2] >= step]
        size = -(-block.size // ALIGNMENT) * ALIGNMENT
        offset = 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[key] = offset
        if size:
            bisect.insort(live, (offset, offset + size, block.last))
        total = max(total, offset + size)
    if total > limits.arena_bytes:
        raise over_limit("arena_bytes", f"a run needs {total} bytes for the tensors that are alive together")
    return offsets, total
