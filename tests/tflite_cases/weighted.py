import struct

import numpy as np
from flatbuffers import flexbuffers
from tflite_files import NONE, OPTIMIZED, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, table

from .registry import REAL, case, covering, f32, i8, i16, i32, i64, result, source, u8

# By name: the types of the activations, weights and bias, and whether each channel has its own scale.
MODES = {
    "float": (f32, f32, f32, False),
    "uint8": (u8, u8, i32, False),
    "int8": (i8, i8, i32, True),
    "16x8": (i16, i8, i64, True),
    "float16_weights": (f32, np.float16, f32, False),
    "dynamic_range": (f32, i8, f32, True),
}
PLAIN = ("float", "uint8", "int8", "16x8")


def operands(g, mode, x_shape, weight_shape, axis=0, bias=True):
    """Input, weights, bias (or -1) and an output that the results about fill."""
    dtype, weight_type, bias_type, per_channel = MODES[mode]
    channels = weight_shape[axis]
    x, values = source(g, x_shape, dtype), g.random(weight_shape, weight_type)
    scales = g.rng.uniform(0.004, 0.008, channels if per_channel else 1).astype(f32)
    if weight_type is np.float16:
        weights = g.op("DEQUANTIZE", [values], g.tensor(f32, shape=weight_shape))
    elif weight_type is f32:
        weights = g.constant(values)
    else:
        weights = g.constant(
            np.maximum(values, -127) if weight_type is i8 else values, (scales, 120 * (dtype is u8), axis)
        )
    if not bias:
        bias = -1
    elif dtype is f32:
        bias = g.constant(g.random((channels,)))
    else:
        scales = scales * f32(covering(dtype)[0])
        bias = g.constant((g.random((channels,)) / scales).astype(bias_type), (scales, 0))
    return [x, weights, bias], result(g, dtype, 3 + 2 * (values.size / channels) ** 0.5)


def tolerances(mode):
    """LiteRT quantizes the input of a dynamic-range layer."""
    if mode == "dynamic_range":
        return {"error": 0.02, "kernels": OPTIMIZED}
    return {}


# Kernel, strides, dilations, padding, activation.
WINDOWS = [
    ((1, 1), (1, 1), (1, 1), VALID, NONE),
    ((3, 3), (1, 1), (1, 1), SAME, RELU6),
    ((3, 3), (2, 2), (1, 1), SAME, RELU),
    ((2, 5), (3, 1), (1, 1), SAME, RELU_N1_TO_1),
    ((3, 2), (1, 2), (2, 3), VALID, NONE),
    ((3, 3), (1, 1), (4, 2), SAME, NONE),
]


def _window(window):
    _, (stride_h, stride_w), (dilation_h, dilation_w), padding, activation = window
    return {
        "stride_h": stride_h, "stride_w": stride_w, "dilation_h_factor": dilation_h,
        "dilation_w_factor": dilation_w, "padding": padding, "fused_activation_function": activation,
    }  # fmt: skip


@case(mode=MODES, window=WINDOWS, channels=[(3, 17)], groups=[1])
@case(mode=PLAIN, window=WINDOWS[:2], channels=[(1, 1), (16, 16), (15, 63), (4, 64), (33, 65)], groups=[1])
@case(mode=["float", "int8"], window=WINDOWS[1:3], channels=[(6, 9)], groups=[3])
def convolution(g, mode, window, channels, groups):
    inputs, y = operands(g, mode, (2, 8, 11, channels[0]), (channels[1], *window[0], channels[0] // groups))
    g.op("CONV_2D", inputs, y, "Conv2D", **_window(window))
    return tolerances(mode)


@case(mode=MODES, window=WINDOWS, channels=[17], multiplier=[1])
@case(mode=PLAIN, window=WINDOWS[1:3], channels=[1, 15, 16, 65], multiplier=[1, 3])
def depthwise(g, mode, window, channels, multiplier):
    inputs, y = operands(g, mode, (2, 8, 11, channels), (1, *window[0], channels * multiplier), axis=3)
    g.op("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", depth_multiplier=multiplier, **_window(window))
    return tolerances(mode)


@case(window=WINDOWS, bias=[True, False])
def convolution_3d(g, window, bias):
    inputs, y = operands(g, "float", (2, 5, 8, 7, 3), (2, *window[0], 3, 17), axis=4, bias=bias)
    g.op("CONV_3D", inputs[: 2 + bias], y, "Conv3D", stride_d=2, **_window(window))


# Kernel, strides, padding, and the output size that goes with an input of 4 by 5.
TRANSPOSED = [
    ((3, 3), (2, 2), SAME, (8, 10)),
    ((3, 3), (2, 2), SAME, (7, 9)),
    ((2, 2), (2, 2), VALID, (8, 10)),
    ((4, 3), (1, 3), VALID, (7, 17)),
    ((1, 4), (2, 1), SAME, (8, 5)),
]


@case(mode=PLAIN, geometry=TRANSPOSED, bias=[True], activation=[NONE])
@case(
    mode=["float", "int8", "dynamic_range"], geometry=TRANSPOSED[:1], bias=[False, True], activation=[RELU6]
)
def transpose_convolution(g, mode, geometry, bias, activation):
    kernel, (stride_h, stride_w), padding, size = geometry
    (x, weights, b), y = operands(g, mode, (2, 4, 5, 6), (17, *kernel, 6), bias=bias)
    g.op(
        "TRANSPOSE_CONV", [[2, *size, 17], weights, x, b][: 3 + bias], y, "TransposeConv", padding=padding,
        stride_h=stride_h, stride_w=stride_w, fused_activation_function=activation,
    )  # fmt: skip
    return tolerances(mode)


@case(geometry=TRANSPOSED[:3])
def mediapipe_transpose_convolution(g, geometry):
    kernel, (stride_h, stride_w), padding, size = geometry
    inputs, _ = operands(g, "float", (1, 4, 5, 6), (3, *kernel, 6))
    options = struct.pack("<3i", padding + 1, stride_w, stride_h)
    g.op("Convolution2DTransposeBias", inputs, g.tensor(f32, shape=(1, *size, 3)), custom=options)
    return {"kernels": "BUILTIN"}  # only XNNPACK has this operator


@case(mode=MODES, sizes=[(1, 1, 1), (1, 64, 16), (6, 31, 65), (7, 130, 63)], keep=[False], bias=[True])
@case(mode=PLAIN[:3], sizes=[(3, 17, 5)], keep=[False, True], bias=[False, True])
def fully_connected(g, mode, sizes, keep, bias):
    rows, depth, units = sizes
    inputs, y = operands(g, mode, (2, rows, depth), (units, depth), bias=bias)
    g.op(
        "FULLY_CONNECTED",
        inputs,
        y,
        "FullyConnected",
        keep_num_dims=keep,
        fused_activation_function=RELU * keep,
    )
    return tolerances(mode)


@case()
def fully_connected_with_run_time_weights(g):
    g.op(
        "FULLY_CONNECTED",
        [source(g, shape, f32) for shape in ((3, 2, 4), (5, 8), (5,))],
        None,
        "FullyConnected",
    )


@case()
def fully_connected_with_early_dynamic_range_weights(g):
    weights = g.constant(np.maximum(g.random((5, 32), i8), -127).view(u8), (0.01, 0))
    g.op("FULLY_CONNECTED", [source(g, (3, 32), f32), weights, g.random((5,))], None, "FullyConnected")
    return tolerances("dynamic_range")


@case(depth=[8, 7])
def fully_connected_with_4_bit_weights(g, depth):
    packed = g.random(((5 * depth + 1) // 2,), u8)
    weights = g.constant(packed, (0.1, 0), "INT4", shape=(5, depth))
    g.op("FULLY_CONNECTED", [source(g, (3, depth), i8), weights, -1], result(g, i8, 8), "FullyConnected")


def sparse_constant(g, dense, block):
    """Rows of blocks of 1 by `block`, without those that are all zero."""
    blocks = dense.reshape(len(dense), -1, block)
    kept = blocks.any(axis=2)
    segments, indices = np.append(0, kept.sum(axis=1).cumsum()), kept.nonzero()[1]
    levels = [
        table("DimensionMetadata", dense_size=len(dense)),
        table(
            "DimensionMetadata", format=1, array_segments_type=1, array_indices_type=3,
            array_segments=table("Int32Vector", values=segments.astype(i32)),
            array_indices=table("Uint8Vector", values=indices.astype(u8)),
        ),
        table("DimensionMetadata", dense_size=block),
    ][: 2 + (block > 1)]  # fmt: skip
    sparsity = table(
        "SparsityParameters",
        traversal_order=list(range(len(levels))),
        block_map=[1] * (block > 1),
        dim_metadata=levels,
    )
    return g.constant(blocks[kept], shape=dense.shape, sparsity=sparsity)


@case(block=[1, 4], dtype=[f32, np.float16])
def densify(g, block, dtype):
    dense = g.random((6, 16), dtype) * np.repeat(g.random((6, 16 // block), bool), block, axis=1)
    weights = g.op("DENSIFY", [sparse_constant(g, dense, block)], g.tensor(dtype, shape=dense.shape))
    weights = weights if dtype is f32 else g.op("DEQUANTIZE", [weights], g.tensor(f32, shape=dense.shape))
    g.op("FULLY_CONNECTED", [source(g, (3, 16), f32), weights, -1], None, "FullyConnected")


@case(dtype=[f32, i8, i16], batches=[((), ()), ((2, 1), (3,))], adj_x=[False, True], adj_y=[False, True])
def batch_matmul(g, dtype, batches, adj_x, adj_y):
    x = source(g, batches[0] + (7, 33)[:: -1 if adj_x else 1], dtype)
    y = source(g, batches[1] + (33, 17)[:: -1 if adj_y else 1], dtype, 1, 0)
    g.op("BATCH_MATMUL", [x, y], result(g, dtype, 20), "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


@case(adj_y=[False, True])
def batch_matmul_with_dynamic_range(g, adj_y):
    y = g.constant(np.maximum(g.random((32, 32), i8), -127), (0.01, 0))
    g.op("BATCH_MATMUL", [source(g, (2, 7, 32), f32), y], None, "BatchMatMul", adj_y=adj_y)
    return tolerances("dynamic_range")


@case(name=["COMPLEX_ABS", "IMAG", "REAL", "CAST"], lengths=[(1, 32), (4, 8), (2, 64)])
@case(name=["COMPLEX_ABS"], lengths=[(1, 8192)])
def fourier_transform(g, name, lengths):
    shape = (3, lengths[0], lengths[1] // 2 + 1)
    spectrum = g.op(
        "RFFT2D", [source(g, (3, 3, 20), f32), list(lengths)], g.tensor(np.complex64, shape=shape)
    )
    g.op(name, [g.op("RESHAPE", [spectrum, [3, -1]])], g.tensor(f32))
    return {"kernels": OPTIMIZED}


@case(name=["AVERAGE_POOL_2D", "MAX_POOL_2D"], dtype=REAL, window=WINDOWS[1:5], channels=[17])
@case(name=["AVERAGE_POOL_2D", "MAX_POOL_2D"], dtype=[f32, i8], window=WINDOWS[2:3], channels=[1, 64])
@case(name=["L2_POOL_2D"], dtype=[f32], window=WINDOWS[1:5], channels=[17])
def pool(g, name, dtype, window, channels):
    (height, width), (stride_h, stride_w), _, padding, activation = window
    g.op(
        name, [source(g, (2, 8, 11, channels), dtype)], None, "Pool2D", padding=padding,
        filter_height=height, filter_width=width, stride_h=stride_h, stride_w=stride_w,
        fused_activation_function=activation,
    )  # fmt: skip


@case(
    kind=["Bilinear", "NearestNeighbor"],
    dtype=REAL,
    size=[(10, 12), (3, 17), (1, 1), (7, 100)],
    centring=[None, "align_corners", "half_pixel_centers"],
)
def resize(g, kind, dtype, size, centring):
    name = "RESIZE_BILINEAR" if kind == "Bilinear" else "RESIZE_NEAREST_NEIGHBOR"
    fields = {centring: True} if centring else {}
    g.op(name, [source(g, (2, 5, 6, 17), dtype), list(size)], None, f"Resize{kind}", **fields)


@case(form=[((3, 8), 8), ((2, 3, 48), 16), ((2, 256), 128), ((1, 8192), 8192)])
def hadamard_rotation(g, form):
    shape, size = form
    options = flexbuffers.Dumps({"hadamard_size": size, "random_binary_vector": [1, -1] * 4})
    g.op("aeq.hadamard_rotation", [source(g, shape, f32)], g.tensor(f32, shape=shape), custom=options)
    return {"kernels": "AUTO"}
