import functools

import numpy as np
from tflite_files import OPTIMIZED

from .registry import case, covering, f32, i8, i16, i32, i64, result, source, u8

MOVED = (f32, i8, i16, i64)


def exact(**sweeps):
    """A case whose stored values must come through unchanged."""

    def register(build):
        @functools.wraps(build)
        def build_exact(g, **parameters):
            return build(g, **parameters) or {"steps": 0, "error": 0}

        return case(**sweeps)(build_exact)

    return register


@exact(dtype=[*MOVED, bool], shape=[[6, -1], [2, 1, 3, 17]], as_option=[False, True])
def reshape(g, dtype, shape, as_option):
    x = source(g, (2, 3, 17), dtype)
    g.op("RESHAPE", [x], None, "Reshape", new_shape=shape) if as_option else g.op("RESHAPE", [x, shape])


@exact(shape=[[], [0]])
def reshape_to_scalar(g, shape):
    g.op("RESHAPE", [source(g, (1, 1), f32)], None, "Reshape", new_shape=shape)


@exact(axes=[[], [0], [-2, 0]])
def squeeze(g, axes):
    g.op("SQUEEZE", [source(g, (1, 3, 1, 5), f32)], None, "Squeeze", squeeze_dims=axes)


@exact(axis=[0, 2, -1, -3])
def expand_dims(g, axis):
    g.op("EXPAND_DIMS", [source(g, (3, 5), i8), i32(axis)])


@exact(dtype=[*MOVED, bool], order=[[0, 3, 1, 2], [3, 2, 1, 0], [1, 0, -2, -1]])
def transpose(g, dtype, order):
    g.op("TRANSPOSE", [source(g, (2, 3, 9, 17), dtype), order])


@exact(dtype=[*MOVED, bool], axis=[0, -1])
def concatenation(g, dtype, axis):
    shapes = [np.roll([n, 3], axis) for n in (1, 16, 17)]
    g.op("CONCATENATION", [source(g, shape, dtype) for shape in shapes], None, "Concatenation", axis=axis)


@case()
def concatenation_across_scales(g):
    g.op("CONCATENATION", [source(g, (3, 17), u8, b) for b in (1, 5)], result(g, u8), "Concatenation", axis=1)


@exact(dtype=MOVED, axis=[0, 1, -1])
def pack(g, dtype, axis):
    g.op("PACK", [source(g, (2, 17), dtype) for _ in range(3)], None, "Pack", axis=axis, values_count=3)


@exact(dtype=[f32, i8, i32], axis=[0, 1, -1])
def unpack(g, dtype, axis):
    x = source(g, (3, 3, 3), dtype)
    g.op("UNPACK", [x], [g.like(x) for _ in range(3)], "Unpack", axis=axis, num=3)


@exact(dtype=[f32, u8, i32], axis=[0, -1], count=[1, 3])
def split(g, dtype, axis, count):
    x = source(g, (6, 51), dtype)
    g.op("SPLIT", [i32(axis), x], [g.like(x) for _ in range(count)], "Split", num_splits=count)


@exact(dtype=MOVED, sizes=[[1, 16, 3], [2, -1, 1], [0, 20, 0]])
def split_v(g, dtype, sizes):
    x = source(g, (2, 20), dtype)
    g.op("SPLIT_V", [x, sizes, i32(-1)], [g.like(x) for _ in sizes], "SplitV", num_splits=3)


@exact(dtype=[*MOVED, bool], size=[[1, 2, 17], [-1, 1, -1]], index=[i32, i64])
def slice_(g, dtype, size, index):
    g.op("SLICE", [source(g, (2, 4, 20), dtype), np.array([1, 0, 3], index), np.array(size, index)])


@exact()
def slice_from_run_time_start(g):
    g.op("SLICE", [source(g, (5, 20), f32), g.input(np.array([2, 3], i32)), [2, 17]])


@exact(
    dtype=[f32, u8],
    walk=[
        ([0, 1, 2], [3, -1, 99], [1, 2, 3], {}),
        ([-1, 3, 17], [0, -9, 2], [-1, -2, -4], {}),
        ([1, 1, 1], [2, 2, 2], [1, -1, 1], {"begin_mask": 3, "end_mask": 6}),
        ([-1, 2], [0, 3], [1, 1], {"shrink_axis_mask": 3}),
        ([0, 0, 3], [0, 0, 9], [1, 1, 2], {"ellipsis_mask": 2, "new_axis_mask": 1}),
        ([1, 1, 2], [1, 2, 16], [1, 1, 1], {"offset": True}),
        ([2, 0, 0], [1, 5, 5], [1, 1, 1], {}),
    ],
)
def strided_slice(g, dtype, walk):
    g.op("STRIDED_SLICE", [source(g, (3, 5, 19), dtype), *walk[:3]], None, "StridedSlice", **walk[3])


@exact(
    walk=[
        ([0, -2], [1, 2], [1, 1], {}),
        ([1, 1], [2, 2], [1, 1], {"begin_mask": 2}),
        ([-1, -1], [-2, -3], [-1, -2], {}),
    ]
)
def strided_slice_by_offsets(g, walk):
    g.op("STRIDED_SLICE", [source(g, (3, 4), f32), *walk[:3]], None, "StridedSlice", offset=True, **walk[3])


PADS = [[[0, 0], [1, 2], [2, 0], [0, 0]], [[1, 0], [0, 0], [0, 1], [3, 2]]]


@exact(dtype=[*MOVED, u8], pads=PADS, filler=[None, "constant", "input"])
def pad(g, dtype, pads, filler):
    inputs = [source(g, (2, 3, 4, 15), dtype), pads]
    if filler:
        inputs.append(getattr(g, filler)(g.random((1,), dtype), covering(dtype)))
    g.op("PADV2" if filler else "PAD", inputs)


@exact(dtype=[f32, i8], pads=PADS, mode=[0, 1])
def mirror_pad(g, dtype, pads, mode):
    g.op("MIRROR_PAD", [source(g, (2, 3, 4, 15), dtype), pads], None, "MirrorPad", mode=mode)


@exact(dtype=[f32, i8, i64, bool], multiples=[[2, 1, 3], [1, 1, 1]])
def tile(g, dtype, multiples):
    g.op("TILE", [source(g, (2, 3, 7), dtype), multiples])


@exact(dtype=MOVED, shape=[[3, 17], [2, 3, 4]])
def broadcast_to(g, dtype, shape):
    g.op("BROADCAST_TO", [source(g, (3, 1), dtype), shape])
    return {"kernels": OPTIMIZED, "steps": 0, "error": 0}


@exact(dtype=[*MOVED, bool], axes=[[0], [-1], [1, 2]])
def reverse(g, dtype, axes):
    g.op("REVERSE_V2", [source(g, (2, 3, 17), dtype), axes])


@exact(name=["SPACE_TO_DEPTH", "DEPTH_TO_SPACE"], dtype=[f32, u8, i64], block=[2, 3])
def space_and_depth(g, name, dtype, block):
    g.op(name, [source(g, (2, 6, 12, 36), dtype)], None, name.title().replace("_", ""), block_size=block)


@exact(name=["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"], dtype=[f32, u8, i8], spatial=[1, 2])
def space_and_batch(g, name, dtype, spatial):
    x = source(g, (6, *(5, 7)[:spatial], 17), dtype)
    g.op(name, [x, [2, 3][:spatial], [[1, 0], [0, 2]][:spatial]])


@exact(dtype=[i32, i64])
def shape_and_rank(g, dtype):
    x, y = source(g, (2, 3, 5), f32), g.tensor(dtype)
    g.op("SHAPE", [x], y, "Shape", out_type=g.subgraph.tensors[y].type)
    g.finish(y, g.op("RANK", [x], g.tensor(i32)))


@exact(other=[[4, 1, 5], [1]])
def broadcast_args(g, other):
    g.op("BROADCAST_ARGS", [g.input(np.array([3, 1], i32)), other])


@exact(dtype=[f32, i32, i64, bool], value=["constant", "input"])
def fill(g, dtype, value):
    g.op("FILL", [[3, 17], getattr(g, value)(g.random((), dtype))], g.tensor(dtype))


@exact(dtype=[f32, i32, i64])
def zeros_like(g, dtype):
    g.op("ZEROS_LIKE", [source(g, (3, 17), dtype)])


@case(dtype=[f32, i32, i64], bounds=[(0, 17, 1), (3, 20, 4), (9, -4, -3)])
@case(dtype=[f32], bounds=[(0.5, 2.0, 0.3), (0.0, 1.0, 0.1)])
def range_(g, dtype, bounds):
    g.op("RANGE", list(map(dtype, bounds)))
