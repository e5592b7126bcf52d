"""Where the rows of a multiply's x lie. See MultiplyHeader."""

from __future__ import annotations

from typing import Any

from ....lowering.view import I32, I64
from ..simd.flow import Variable, when
from ..simd.values import Vector, constant, minimum, where

_NEVER = 1 << 40  # rows


class RowCursor:
    """A row's address, and the rows that follow its line and its image."""

    def __init__(self, p: Any, x: Vector, row: Vector) -> None:
        self._p, self.address = p, Variable(x + row * p.x_row)
        self.line_end, self.image_end = (Variable(constant(_NEVER, I64)) for _ in range(2))
        for period, skip, end in (
            (p.line_rows, p.line_skip, self.line_end),
            (p.image_rows, p.image_skip, self.image_end),
        ):
            with when(skip.ne(0)):
                passed = (row.cast(I32) / period.cast(I32)).cast(I64)
                self.address.value += passed * skip
                end.value = (passed + 1) * period

    def run_end(self, end: Vector) -> Vector:
        """Until this row, or `end`, they are evenly spaced."""
        return minimum(minimum(self.line_end.value, self.image_end.value), end)

    def move_to(self, next_row: Vector, exists: Vector) -> None:
        p, new_line, new_image = self._p, next_row >= self.line_end.value, next_row >= self.image_end.value
        step = p.x_row + where(new_line, p.line_skip, 0) + where(new_image, p.image_skip, 0)
        self.address.value += where(exists, step, 0)
        self.line_end.value += where(new_line, p.line_rows, 0)
        self.image_end.value += where(new_image, p.image_rows, 0)
