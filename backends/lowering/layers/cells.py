"""How many cells each position of a window has inside the image, as operands of formulas."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from armnn_py.core.sizes import capacity
from armnn_py.core.sizes.dims import Shape, is_fixed
from armnn_py.layers.quantized import multiplier
from armnn_py.layers.window import Window

from .. import expr as ex
from ..expr import Expr
from ..numbers import sized
from ..program import Program
from ..view import F32, I32, I64


class Cells:
    """With `padding`, that counts as inside. The operands broadcast to [*outputs, 1].

    Fixed sizes give tables that are worked out now. Free ones give formulas of the position.
    """

    def __init__(self, p: Program, window: Window, sizes: Shape, outputs: Shape, padding: bool) -> None:
        self._p, self.most = p, math.prod(window.size)
        self._table: np.ndarray | None = None
        self._formula: Expr | None = None  # neither, if all windows are whole
        axes = []
        for size, count, (kernel, stride, dilation, (before, after)) in zip(
            sizes, outputs, zip(*window, strict=True), strict=True
        ):
            edges = (0, before + size + after) if padding else (before, before + size)
            axes.append((count, kernel, stride, dilation, edges))
        # A cell's number is the count of those that lie before it, so an edge has ceil(distance / dilation).
        if is_fixed(*(n for *numbers, edges in axes for n in (*numbers, *edges))):
            counts = []
            for count, kernel, stride, dilation, edges in axes:
                low, high = (
                    np.clip(-((np.arange(count) * stride - e) // dilation), 0, kernel) for e in edges
                )
                counts.append(high - low)
            self._table = functools.reduce(np.multiply.outer, counts)[..., None]
            self.most = int(self._table.max())
        elif not all(low == 0 and (n - 1) * s + (k - 1) * d < high for n, k, s, d, (low, high) in axes):
            factors = []
            for axis, (count, kernel, stride, dilation, edges) in enumerate(axes):
                shape = (count,) + (1,) * (len(axes) - axis)
                start = p.counting(shape) * sized(stride, I32)
                distances = (ex.maximum(sized(edge + dilation - 1, I32) - start, 0) for edge in edges)
                first, end = (
                    ex.minimum(ex.apply("quot", x, sized(dilation, I32)), sized(kernel, I32))
                    for x in distances
                )
                factors.append(ex.load(p.map(shape, end - first)).cast(I64))
            self._formula = ex.load(p.map((*outputs, 1), functools.reduce(operator.mul, factors)))

    def times(self, factor: int, dtype: str) -> Expr:
        if self._table is not None:
            return self._p.numbers((self._table * factor).astype(dtype))
        if self._formula is None:
            return sized(self.most * factor, dtype)
        return (self._formula * ex.scalar(factor, I64)).cast(dtype)

    def divisors(self) -> Expr:
        """As float32, with 1 for none."""
        if self._table is not None:
            return self._p.numbers(np.maximum(self._table, 1).astype(F32))
        return self.times(1, F32) if self._formula is None else ex.maximum(self.times(1, F32), 1)

    def multipliers(self, ratio: float, function: Callable[[np.ndarray], np.ndarray]) -> Expr:
        """`multiplier(ratio / function(divisors))`, which is worked out in float64."""

        def of(counts: np.ndarray) -> np.ndarray:
            return multiplier(ratio / function(np.maximum(counts, 1)))

        if self._table is not None:
            return self._p.numbers(of(self._table))
        return ex.lookup(self._p.constant(of(np.arange(capacity(self.most) + 1))), self.times(1, I32))

    def any_inside(self) -> Expr | None:
        """None if every window has a cell inside."""
        if self._table is not None:
            return None if self._table.all() else self._p.numbers(self._table > 0)
        return self._formula and self._formula > 0
