"""Operands that are usually constants, here as inputs; and operators whose data decides a size."""

import struct

import numpy as np

from .moving import exact
from .registry import case, f32, i8, i32, i64, source


def _fed(g, *values):
    return [g.input(np.array(value, f32 if isinstance(value, float) else i32)) for value in values]


_OPERANDS = {
    "RESHAPE": [[4, -1, 3]],
    "EXPAND_DIMS": [-2],
    "TRANSPOSE": [[2, 0, 1]],
    "SLICE": [[1, 0, 2], [1, -1, 2]],
    "PAD": [[[0, 1], [2, 0], [0, 0]]],
    "TILE": [[1, 2, 2]],
    "REVERSE_V2": [[1]],
}


@exact(name=list(_OPERANDS), dtype=[f32, i8])
def moves_from_data(g, name, dtype):
    g.op(name, [source(g, (2, 3, 4), dtype), *_fed(g, *_OPERANDS[name])])


@exact(steps=[[1, 1, 2], [1, -1, -1]], shrink=[0, 1])
def strided_slice_from_data(g, steps, shrink):
    inputs = [
        source(g, (2, 3, 7), f32),
        *_fed(g, [-1, 2, -6], [2, 3, 99] if steps[1] > 0 else [2, 0, 0]),
        steps,
    ]
    g.op("STRIDED_SLICE", inputs, None, "StridedSlice", shrink_axis_mask=shrink)


@case(name=["MEAN", "REDUCE_MAX"], axes=[[1], [-1, 0]], keep=[False, True])
def reduce_from_data(g, name, axes, keep):
    g.op(name, [source(g, (2, 3, 4), f32), *_fed(g, axes)], None, "Reducer", keep_dims=keep)


@case(axis=[0, -2])
def axis_from_data(g, axis):
    x, (named, sizes) = source(g, (2, 4, 3), f32), _fed(g, axis, [-1, 1])
    g.finish(
        g.op("ARG_MAX", [x, named], g.tensor(i32), "ArgMax", output_type=2),
        g.op("CUMSUM", [x, named], None, "Cumsum", reverse=True),
        *g.op("SPLIT", [named, x], [g.like(x), g.like(x)], "Split", num_splits=2),
        *g.op("SPLIT_V", [x, sizes, named], [g.like(x), g.like(x)], "SplitV", num_splits=2),
    )


@case(bounds=[(9, -4, -3), (0.5, 2.0, 0.25)])
def range_from_data(g, bounds):
    g.op("RANGE", _fed(g, *bounds))


@exact(fed=[False, True])
def suppression_then_slice(g, fed):
    corners, limits = g.rng.random((30, 2), f32), (i32(20), 0.3, 0.2)
    boxes, scores = g.input(np.hstack([corners, corners + 0.4])), g.input(g.rng.random(30, f32))
    inputs = [boxes, scores, *(_fed(g, *limits) if fed else limits)]
    chosen, count = g.op("NON_MAX_SUPPRESSION_V4", inputs, [g.tensor(i32), g.tensor(i32)])
    kept = g.op("SLICE", [chosen, [0], g.op("RESHAPE", [count, [1]])])
    g.op("GATHER", [boxes, kept], None, "Gather")


@exact(values=[[1, 0, 2], [0, 0], [[1, 0, 2], [0, 3, 0]]])
def where_then_gather(g, values):
    x = g.input(f32(values))
    g.op("GATHER_ND", [x, g.op("WHERE", [g.op("GREATER", [x, 0.0], g.tensor(bool))], g.tensor(i64))])


@exact(dtype=[f32, i32, i8])
def unique(g, dtype):
    x = g.input(g.rng.integers(-4, 5, 19).astype(dtype))
    g.op("UNIQUE", [x], [g.like(x), g.tensor(i32)], "Unique")


@case()
def segment_sum(g):
    g.op("SEGMENT_SUM", [source(g, (5, 17), f32), *_fed(g, [0, 0, 1, 2, 2])])


@case()
def atan2(g):
    values = f32([0, -0.0, 1, -1, 1e-30, -2.5, 7, np.inf, -np.inf])
    g.op("ATAN2", [g.input(x.copy()) for x in np.meshgrid(values, values)])


@exact(name=["BITWISE_XOR", "RIGHT_SHIFT"], dtype=[i32, i8])
def on_bits(g, name, dtype):
    g.op(name, [g.input(g.random((3, 17), dtype)), g.input(g.rng.integers(-2, 40, 17).astype(dtype))])


@case(window=[(2, 2), (3, 2)])
def mediapipe_pooling_and_unpooling(g, window):
    same, valid = (struct.pack("<10i", padding, *window[::-1] * 2, *[0] * 5) for padding in (1, 2))
    x, small = source(g, (1, 6, 4, 5), f32), (1, 6 // window[0], 4 // window[1], 5)
    pooled = g.op("MaxPoolingWithArgmax2D", [x], [g.tensor(f32, shape=small) for _ in range(2)], custom=same)
    g.op("MaxUnpooling2D", pooled, g.tensor(f32, shape=(1, 6, 4, 5)), custom=valid)
    return {"kernels": "BUILTIN"}  # only XNNPACK has these operators
