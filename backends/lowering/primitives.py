"""The few operations that an accelerated backend implements. Every layer is lowered to them.

No primitive has an empty output, and none sums over an empty axis. An output never overlaps an input.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from armnn_py import AttentionDescriptor, ResampleDescriptor
from armnn_py.core.sizes.dims import Size
from armnn_py.layers.window import Window

from .expr import Expr, nodes
from .view import Buffer, View


@dataclass(eq=False, repr=False)
class Primitive:
    out: View
    layers: tuple[Any, ...] = field(default=(), kw_only=True)  # those that it works for

    def writes(self) -> list[View]:
        return [self.out]

    def reads(self) -> list[View]:
        views = []
        for name, value in vars(self).items():
            if isinstance(value, View) and name != "out":
                views.append(value)
            elif isinstance(value, Expr):
                views += [node.payload for node in nodes(value) if isinstance(node.payload, View)]
        return views


@dataclass(eq=False, repr=False)
class Loop(Primitive):
    """Runs its body `turns` times, at least once. Offsets and scalars there may be linear in the turn.

    A turn may read what earlier ones have written, in a buffer that was first written before the loop. `out`
    is the last that the body writes. The body holds no loop. If all its results are [batch, size], no row of
    the batch reads what another has written.
    """

    body: list[Primitive]
    turns: Size

    def writes(self) -> list[View]:
        return [view for primitive in self.body for view in primitive.writes()]

    def reads(self) -> list[View]:
        return [view for primitive in self.body for view in primitive.reads()]


def rewritten(
    primitives: list[Primitive], change: Callable[[list[Primitive]], list[Primitive]]
) -> list[Primitive]:
    """`change` of the list, and before that of each loop's body."""
    for primitive in primitives:
        if isinstance(primitive, Loop):
            primitive.body = change(primitive.body)
    return change(primitives)


def in_order(primitives: list[Primitive]) -> list[Primitive]:
    """With each loop's body in its place."""
    return [part for p in primitives for part in (p.body if isinstance(p, Loop) else [p])]


def private_buffers(primitives: list[Primitive]) -> set[Buffer]:
    """The temporaries that one view writes whole, and one view reads."""
    writes = [view for primitive in primitives for view in primitive.writes()]
    uses = Counter(view.buffer for view in writes + [view for p in primitives for view in p.reads()])
    return {
        view.buffer
        for view in writes
        if view.buffer.is_temporary and uses[view.buffer] == 2 and view.is_whole
    }


@dataclass(eq=False, repr=False)
class Map(Primitive):
    """`out = value`. The loads have the shape of `out`; any strides are allowed, on both sides."""

    value: Expr


@dataclass(eq=False, repr=False)
class Producer(Primitive):
    """Computes a `result` of type `accumulator` for each element, and stores `epilogue` of it.

    `out` is [rows, columns]. The epilogue's loads have its shape. Their column stride is 0 or 1, and that
    of `out` is 1; other strides are free. Operands convert to the accumulator's type as they are read.
    """

    accumulator: str  # float32 (also of float16 operands), int32, int64 (both wrap); in Reduce, float64
    epilogue: Expr
    keeps_batch: ClassVar[bool] = False


@dataclass(eq=False, repr=False)
class Product(Producer):
    """Sums `(x - x_offset) * (weights - weight_offsets)`. Padding adds nothing.

    The weights may have any strides, and need not be constant.
    """

    x: View
    weights: View
    x_offset: int
    weight_offsets: (
        np.ndarray
    )  # int32, one for each column of `out`; if those are free, equal and at least as many


@dataclass(eq=False, repr=False)
class MatMul(Product):
    """x [*batch, M, K] times weights [*batch, K, N]; here `out` and the epilogue are [*batch, M, N].

    K has stride 1 in x. Batch strides may be 0.
    """

    keeps_batch: ClassVar[bool] = True


@dataclass(eq=False, repr=False)
class Convolution(Product):
    """Dense x [N, H, W, C] with weights [O, KH, KW, C / groups]. Rows are output pixels."""

    window: Window  # only the leading pads count; `positions` says how far the window goes
    positions: tuple[int, int, int]  # N, output height, output width
    groups: int


@dataclass(eq=False, repr=False)
class Depthwise(Product):
    """Dense x [N, H, W, C] with weights [KH, KW, C]."""

    window: Window
    positions: tuple[int, int, int]


@dataclass(eq=False, repr=False)
class Pool(Producer):
    """The "sum" or "max" of the window's cells that lie inside dense x [N, H, W, C].

    max gives NaN if a cell is NaN, and any value for a window wholly in padding.
    """

    op: str
    x: View
    window: Window
    positions: tuple[int, int, int]


@dataclass(eq=False, repr=False)
class Reduce(Producer):
    """The "sum", "prod", "max" or "min" along the middle axis of dense x [rows, length, columns].

    max and min give NaN if an element is NaN.
    """

    op: str
    x: View


@dataclass(eq=False, repr=False)
class Softmax(Producer):
    """Softmax of `beta * x`, or its logarithm, along the rows of dense float x [rows, columns]."""

    x: View
    beta: float
    log: bool


@dataclass(eq=False, repr=False)
class Standardize(Producer):
    """`(x - mean) / sqrt(variance + eps)` along the rows of dense float x [rows, columns]."""

    x: View
    eps: float


@dataclass(eq=False, repr=False)
class Bilinear(Producer):
    """Resizes dense x [N, H, W, C] in float32: `a + (b - a) * weight` along the width, then the height.

    Tables have an entry for each output row or column: int32 `low`, float32 `weight`. b is at low + 1, or
    at low on the last row or column. `x_offset` is subtracted from integers first.
    """

    x: View
    x_offset: int
    row_low: View
    row_weight: View
    column_low: View
    column_weight: View


@dataclass(eq=False, repr=False)
class Resample(Producer):
    """The layer of that name, on dense operands. A row of `out` is one of an output picture."""

    descriptor: ResampleDescriptor
    x: View
    storage: View
    rows: View
    columns: View


@dataclass(eq=False, repr=False)
class Gather(Primitive):
    """`out[o, i, :] = x[o, indices[i], :]`, all dense; x is [outer, length, inner].

    Indices are int32 or int64, negative ones count from the end, and one out of range raises.
    """

    x: View
    indices: View


@dataclass(eq=False, repr=False)
class Scatter(Primitive):
    """`out[indices[i], :] = op(out[indices[i], :], updates[i, :])` for each i in order, all dense.

    `op` is "update" (any type) or "add", "sub", "mul", "max", "min" of `expr` (floats, int32, int64).
    Indices are int32 and in range. Earlier primitives have filled `out`.
    """

    op: str
    indices: View
    updates: View


@dataclass(eq=False, repr=False)
class CumSum(Primitive):
    """Inclusive running sums along the middle axis of [outer, length, inner]; both sides dense."""

    x: View  # float32, float64, int32 or int64, as `out`


class FourierForm(enum.Enum):
    """Of a Fourier transform. The real forms have an even length, and hold `length // 2 + 1` bins."""

    COMPLEX = "complex"
    FROM_REAL = "from real"  # forward only
    TO_REAL = "to real"  # inverse only


@dataclass(eq=False, repr=False)
class Fourier(Primitive):
    """`scale * after * transform(before * x)`, never -0. The inverse is not divided by the length.

    All are float32 [outer, planes, rows, points, parts]. The last two sizes are fixed, two parts are
    neighbours, and other strides are free. x is padded with zeros, and `out` holds the first results. The
    factors have their shapes, but for the parts. The length has only `butterflies.small_factors`, and takes
    at most `LONGEST_PASSES` slots, or as many as the backend offers.
    """

    x: View
    before: View | None
    after: View | None
    length: int
    form: FourierForm
    inverse: bool
    scale: float


@dataclass(eq=False, repr=False)
class TopK(Primitive):
    """Int32 `out` [outer, k, inner]: the positions of the best k along dense x [outer, length, inner].

    Best first; equal values in their order; NaN before all. x is float32, float64, int32 or int64.
    """

    x: View
    largest: bool


@dataclass(eq=False, repr=False)
class Suppress(Primitive):
    """Greedy non-maximum suppression, for each row of float32 `scores` [sets, count] on its own.

    `boxes` [images, count, 4] are float32 ymin, xmin, ymax, xmax; each image has the same number of sets.
    Boxes whose score is above `least` are taken best first, equal ones in their order. One is kept unless
    its intersection over union with a kept one exceeds `threshold`; a box without area overlaps nothing.
    Int32 `out` [sets, most] gets the kept boxes' positions in their row, then -1. All are dense.
    """

    boxes: View
    scores: View
    least: float
    threshold: float


# A backend may offer these too. For one that does not, their layers are lowered to the primitives above.


@dataclass(eq=False, repr=False)
class BlockProduct(Producer):
    """Dense float32 x [rows, blocks * block size] times a BlockFullyConnected layer's dense constants.

    A block fills whole 32-bit words. Results are float32.
    """

    x: View
    codes: View
    scales: View
    zeros: View | None
    bits: int
    quantize_input: bool


@dataclass(eq=False, repr=False)
class ExpertProduct(BlockProduct):
    """The constants hold one expert's columns after another's, and each group of rows takes its own.

    An expert's columns are a multiple of COLUMNS_TOGETHER.
    """

    chosen: View  # dense int32 [groups], in range
    group: int  # rows
    COLUMNS_TOGETHER: ClassVar[int] = 32


@dataclass(eq=False, repr=False)
class Attend(Primitive):
    """An Attention layer on float32 views, whose last axes have stride 1. The mask has the scores' shape.

    `key` and `value` are not empty, and follow the past ones.
    """

    descriptor: AttentionDescriptor
    query: View
    key: View
    value: View
    past_key: View | None
    past_value: View | None
    mask: View | None


class AttendToHalves(Attend):
    """Offered as well, it lets all views be float16, or all but the mask."""
