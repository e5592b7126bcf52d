import numpy as np
from tflite_files import OPTIMIZED

from .registry import REAL, case, f32, i8, i16, i32, i64, result, source, u8

AXES = [[1, 2], [-1], [0, 2, 0], []]


@case(name=["MEAN", "SUM"], dtype=[*REAL, i32], axes=AXES, keep=[False, True])
@case(name=["REDUCE_MAX", "REDUCE_MIN"], dtype=[*REAL, i32, i64], axes=AXES[:3], keep=[False])
@case(name=["REDUCE_PROD"], dtype=[f32, i64], axes=[[0], [1]], keep=[False, True])
@case(name=["REDUCE_ALL", "REDUCE_ANY"], dtype=[bool], axes=AXES, keep=[False, True])
def reduce(g, name, dtype, axes, keep):
    x = source(g, (2, 3, 5, 17), dtype)
    y = result(g, dtype, 20 if name == "SUM" else 2) if name in ("MEAN", "SUM") and axes else None
    g.op(name, [x, np.array(axes, i32)], y, "Reducer", keep_dims=keep)


@case(name=["ARG_MAX", "ARG_MIN"], dtype=[f32, u8, i8, i32], axis=[0, -1], index=[i32, i64])
def arg_min_max(g, name, dtype, axis, index):
    y = g.tensor(index)
    options = name.title().replace("_", "")
    g.op(name, [source(g, (4, 3, 33), dtype), [axis]], y, options, output_type=g.subgraph.tensors[y].type)


@case(dtype=[f32, u8, i8, i32, i64], k=[1, 5, 33])
def top_k(g, dtype, k):
    x = source(g, (2, 3, 33), dtype)
    g.op("TOPK_V2", [x, i32(k)], [g.like(x), g.tensor(i32)])
    return {"steps": 0}


@case(dtype=[f32, i32, i64], axis=[0, -1], exclusive=[False, True], reverse=[False, True])
def cumulative_sum(g, dtype, axis, exclusive, reverse):
    g.op(
        "CUMSUM", [source(g, (3, 17), dtype), i32(axis)], None, "Cumsum", exclusive=exclusive, reverse=reverse
    )


@case(dtype=[f32, u8, i8], shape=[(1,), (3, 16), (2, 3, 17), (2, 1001)], beta=[1.0, 0.4])
def softmax(g, dtype, shape, beta):
    y = g.tensor(dtype, {u8: (1 / 256, 0), i8: (1 / 256, -128)}.get(dtype))
    g.op("SOFTMAX", [source(g, shape, dtype, 8)], y, "Softmax", beta=beta)


@case()
def softmax_16_bits(g):
    g.op("SOFTMAX", [source(g, (3, 17), i16)], g.tensor(i16, (2**-15, 0)), "Softmax", beta=1.0)
    return {"steps": 4}  # LiteRT interpolates its exponential and its reciprocal in tables


@case(dtype=[f32, u8, i8], shape=[(3, 16), (2, 3, 17)])
def log_softmax(g, dtype, shape):
    g.op(
        "LOG_SOFTMAX",
        [source(g, shape, dtype)],
        g.tensor(dtype, {u8: (1 / 16, 255), i8: (1 / 16, 127)}.get(dtype)),
    )


@case(dtype=[f32, u8, i8], shape=[(17,), (3, 16), (2, 3, 2, 33)])
def l2_normalization(g, dtype, shape):
    y = g.tensor(dtype, {u8: (1 / 128, 128), i8: (1 / 128, 0)}.get(dtype))
    g.op("L2_NORMALIZATION", [source(g, shape, dtype)], y, "L2Norm")


@case(radius=[0, 2, 20], beta=[0.5, 0.75])
def local_response_normalization(g, radius, beta):
    g.op(
        "LOCAL_RESPONSE_NORMALIZATION", [source(g, (2, 3, 2, 17), f32)], None, "LocalResponseNormalization",
        radius=radius, bias=2.0, alpha=0.3, beta=beta,
    )  # fmt: skip
    return {"kernels": OPTIMIZED}  # the reference kernel leaves out the window's last channel
