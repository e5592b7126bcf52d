"""Buffers, and strided views of them. Reshaping, transposing and slicing a view moves no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armnn_py.core.sizes import divides, same_sizes, typical
from armnn_py.core.sizes.dims import Shape, Size, is_fixed

from .dtypes import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16

ITEM_SIZE = {F16: 2, F32: 4, F64: 8, I8: 1, U8: 1, I16: 2, U16: 2, I32: 4, I64: 8, BOOL: 1}
_NAMES = {np.dtype(name): name for name in ITEM_SIZE}


def name_of(dtype: np.dtype) -> str:
    return _NAMES[dtype]


@dataclass(eq=False, repr=False)
class Buffer:
    """A workload's input or output (`port`, inputs first), a constant (`value`), or else a temporary."""

    size: Size  # bytes
    port: int | None = None
    value: Any = None  # a contiguous array, or a Weight
    shared: bool = False  # the value lives as long as the model, so what is made from it may be cached

    @property
    def is_temporary(self) -> bool:
        return self.port is None and self.value is None


def dense_strides(shape: Sequence[Size]) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step if size != 1 else 0)
        step *= size
    return tuple(reversed(strides))


class View(NamedTuple):
    """Strides and offset count elements. An axis of size 1 has stride 0. All may be formulas."""

    buffer: Buffer
    dtype: str
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def of(cls, buffer: Buffer, dtype: str, shape: Sequence[int]) -> View:
        return cls(buffer, dtype, tuple(shape), dense_strides(shape))

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def item_size(self) -> int:
        return ITEM_SIZE[self.dtype]

    @property
    def is_dense(self) -> bool:
        return same_sizes(self.strides, dense_strides(self.shape)) or 0 in self.shape

    @property
    def is_whole(self) -> bool:
        """Dense, and all of its buffer."""
        size = self.size * self.item_size
        return self.is_dense and typical(size) == typical(self.buffer.size) and size == self.buffer.size

    @property
    def is_constant(self) -> bool:
        """A part that a free size cuts out of a constant is not: nothing may be derived from it ahead."""
        return self.buffer.value is not None and is_fixed(*self.shape, *self.strides, self.offset)

    def unrepeated(self) -> View:
        """With size 1 on the axes that are broadcast."""
        return self._replace(
            shape=tuple([n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)])
        )

    def memory_order(self) -> list[int]:
        """The axes, from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(typical(self.strides[axis])))

    def array(self) -> np.ndarray:
        """The values of a constant."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        strides = [stride * self.item_size for stride in self.strides]
        return np.ndarray(
            self.shape, self.dtype, np.asarray(self.buffer.value), self.offset * self.item_size, strides
        )

    def strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        strides = tuple([0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)])
        return View(self.buffer, self.dtype, tuple(shape), strides, self.offset + shift)

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes])
        return View(self.buffer, self.dtype, shape, strides, self.offset)

    def slice(self, axis: int, start: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shift = start * strides[axis] if length else 0
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.strided(shape, strides, shift)

    def box(self, starts: Sequence[int], sizes: Sequence[int]) -> View:
        return self.strided(sizes, self.strides, sum(map(math.prod, zip(starts, self.strides, strict=True))))

    def flip(self, axis: int) -> View:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def broadcast(self, shape: tuple[int, ...]) -> View:
        if same_sizes(shape, self.shape):
            return self
        added = len(shape) - len(self.shape)
        assert added >= 0 and all(n in (m, 1) for n, m in zip(self.shape, shape[added:], strict=True))
        return View(self.buffer, self.dtype, shape, (0,) * added + self.strides, self.offset)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can express that."""
        shape = tuple(shape)
        if same_sizes(shape, self.shape):
            return self
        assert math.prod(shape) == self.size
        if 0 in shape:
            return View(self.buffer, self.dtype, shape, dense_strides(shape), self.offset)
        runs = list(zip(*_merged(self.shape, [self.strides]), strict=True))
        strides = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            length, (stride,) = runs[-1]
            if not divides(size, length):
                return None
            strides.append(stride)
            runs[-1:] = [(length // size, (stride * size,))] if length // size != 1 else []
        return View(self.buffer, self.dtype, shape, tuple(reversed(strides)), self.offset)

    def reshape(self, shape: Sequence[int]) -> View:
        """For views that are known to allow it; `Program.reshape` copies the others."""
        view = self.try_reshape(shape)
        assert view is not None
        return view


def _merged(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """Drops axes of size 1, and joins neighbours that every list of strides walks as one."""
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    for size, step in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if sizes and same_sizes(steps[-1], [stride * size for stride in step]):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    return sizes, steps


def collapse(views: Sequence[View]) -> list[View]:
    """Views of one shape, restated with the fewest axes (at least one), in the first one's memory order."""
    order = views[0].memory_order()
    ordered = [view.transpose(order) for view in views]
    sizes, steps = _merged(ordered[0].shape, [view.strides for view in ordered])
    sizes, steps = sizes or [1], steps or [(0,) * len(views)]
    return [
        View(view.buffer, view.dtype, tuple(sizes), strides, view.offset)
        for view, strides in zip(views, zip(*steps, strict=True), strict=True)
    ]
