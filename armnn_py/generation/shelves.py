"""How a conversation's cache lies in memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..core.sizes import dims
from ..core.sizes.dims import Shape, Size
from ..core.tensor_info import ElementType
from ..runtime.package import Outline
from .roles import Roles

# The free dimensions of a step.
NEW_TOKENS, PAST_TOKENS, CAPACITY = "\0new tokens", "\0past tokens", "\0capacity"
_MOST_SHELF_BYTES = 1 << 30  # kernels index a tensor with 32 bits


class Shelf(NamedTuple):
    """Pasts of one shape, which lie in one array [pasts, ..., positions, size]."""

    pasts: tuple[str, ...]
    leading: tuple[int, ...]
    size: int
    element: ElementType

    def shape(self, positions: Size) -> Shape:
        return (len(self.pasts), *self.leading, positions, self.size)


def shelves_for(outline: Outline, roles: Roles, capacity: int) -> tuple[Shelf, ...]:
    alike: dict[tuple[Any, ...], list[str]] = {}
    for name in roles.growing:
        past = outline.inputs[name]
        size = past.shape[-1] if dims.is_fixed(past.shape[-1]) else roles.head_size
        alike.setdefault((single(past.shape[:-2]), size, past.element), []).append(name)
    shelves = []
    for (leading, size, element), names in alike.items():
        each = math.prod(leading) * capacity * size * element.data_type.dtype.itemsize
        most = max(_MOST_SHELF_BYTES // max(each, 1), 1)
        shelves += [
            Shelf(tuple(names[i : i + most]), leading, size, element) for i in range(0, len(names), most)
        ]
    return tuple(shelves)


def single(shape: Shape) -> tuple[int, ...]:
    """For a batch of one."""
    return tuple(size if dims.is_fixed(size) else 1 for size in shape)
