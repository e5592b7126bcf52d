"""Single ONNX operators as exporters write them: with constant parameters, in all opsets."""

import itertools
import os
from typing import Any, NamedTuple

import numpy as np
from onnx_files import constant, floats, integers, model_of, node

i8, u8, i32, f16 = np.int8, np.uint8, np.int32, np.float16
IMAGE, LINE, VOLUME, CUBE = floats(2, 4, 7, 6), floats(2, 4, 9), floats(1, 4, 5, 4, 6), floats(3, 4, 5)
SPATIAL = (0, 2, 3, 4)


class Case(NamedTuple):
    op: str
    inputs: tuple  # the first `fed` are inputs, the others constants; None is absent
    opset: int
    fed: int
    outputs: int
    free: Any  # axes of the first input
    steps: int
    attributes: dict

    @property
    def name(self):
        return "-".join(map(str, [self.op, *self.attributes.values()])).replace(" ", "")


CASES = []


def case(op, *inputs, opset=19, fed=1, outputs=1, free=(0,), steps=0, **attributes):
    CASES.append(Case(op, inputs, opset, fed, outputs, free, steps, attributes))


for op in [
    "Tan",
    "Atan",
    "Sinh",
    "Cosh",
    "Asinh",
    "Softsign",
    "Mish",
    "Selu",
    "HardSigmoid",
    "HardSwish",
    "ThresholdedRelu",
    "Elu",
]:
    case(op, floats(3, 40, low=-9, high=9))
    case(op, floats(3, 40, dtype=f16))
case("Celu", CUBE, alpha=1.5)
for op in ("Asin", "Acos", "Atanh"):
    case(op, np.linspace(-1, 1, 41, dtype=np.float32))
case("Acosh", np.float32([1, 1.001, 2, 1e3, 1e20]))
for op, dtype in itertools.product(("Add", "Sub", "Mul", "Div", "Max", "Less"), (u8, i8, i32)):
    case(op, integers(4, 9, low=-128, high=256, dtype=dtype), integers(9, low=1, high=120, dtype=dtype))
for op, dtype in itertools.product(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), (u8, i8, i32)):
    case(op, integers(4, 9, low=-128, high=256, dtype=dtype), integers(9, low=-128, high=256, dtype=dtype))
for direction in ("LEFT", "RIGHT"):
    case("BitShift", integers(4, 9, high=256, dtype=u8), integers(9, high=8, dtype=u8), direction=direction)
case("Pow", CUBE, 3.0)
case("Pow", CUBE, np.int64(2))
case("Pow", integers(3, 4, high=40), np.float32(5))
case("Clip", CUBE, opset=10, min=-0.5)
case("Clip", CUBE, None, 0.5)
case("Clip", integers(3, 4), 20, 60)
case("PRelu", IMAGE, floats(4, 1, 1), opset=7)
case("Cast", floats(3, 9, low=0, high=255), to=2)
case("Cast", np.float32([0, -0.0, 0.1, np.nan]), to=9)
case("Dropout", CUBE, opset=7, ratio=0.3)

for op, opset, axis in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13), (0, 1, -1)):
    case(op, CUBE, opset=opset, axis=axis, free=(0, 1))
for op in ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]:
    case(f"Reduce{op}", CUBE, opset=11, axes=[0, -1], keepdims=0)
    case(f"Reduce{op}", CUBE, [1], free=(0, 1))
case("ArgMax", integers(4, 6, high=3, dtype=i32), axis=1, select_last_index=1)
case("TopK", CUBE, opset=9, outputs=2, k=2, axis=1)
case("TopK", CUBE, [3], outputs=2, largest=0)
case("CumSum", CUBE, 1, exclusive=1, reverse=1)

case("Reshape", CUBE, [0, -1, 2])
case("Flatten", IMAGE, axis=-2, free=SPATIAL)
case("Squeeze", floats(3, 1, 4, 1), opset=11, axes=[-1, 1])
case("Unsqueeze", CUBE, opset=11, axes=[4, 0])
case("Slice", CUBE, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 2], free=(0, 2))
case("Slice", CUBE, [-1, -100], [-(2**63), -(2**63)], [0, 1], [-2, -1], free=(0, 1))
case("Split", CUBE, opset=11, outputs=2, axis=1, split=[1, 3])
case("Split", CUBE, outputs=2, axis=2, num_outputs=2, free=(2,))
case("Pad", CUBE, opset=10, pads=[0, 1, 2, 1, 0, 1], value=1.5)
for mode in ("constant", "reflect", "edge", "wrap"):
    case("Pad", IMAGE, [0, 0, 2, 1, 0, 0, 1, 3], mode=mode, free=SPATIAL)
case("Pad", IMAGE, [1, -2, -1, 2], 3.0, [2, 3], free=SPATIAL)
case("Expand", floats(3, 1), [2, 1, 4])
case("Tile", CUBE, [2, 1, 3])
case("Shape", IMAGE, start=-3, free=SPATIAL)
case("Size", IMAGE, free=SPATIAL)
case("Trilu", CUBE, -1, upper=0, free=(1, 2))
for mode in ("DCR", "CRD"):
    case("DepthToSpace", floats(2, 8, 3, 2), blocksize=2, mode=mode, free=SPATIAL)
case("Gather", CUBE, [[0, -1], [2, 1]], axis=1)
case("GatherElements", CUBE, integers(3, 2, 5, low=-4, high=4), axis=1)
case("ScatterElements", CUBE, integers(2, 3, 5, high=4), floats(2, 3, 5), axis=1, reduction="add")
case("ScatterND", CUBE, [[2, 1], [0, -1]], floats(2, 5))
case("OneHot", integers(3, 4, low=-7, high=7), 5, [0.5, 2.0], axis=1)
case("OneHot", integers(3, 4, low=-7, high=7), 5, [0.5, 2.0], opset=9)
case("Compress", CUBE, np.array([True, False, True, True]), fed=2, axis=0)
case("NonZero", (CUBE > 1).astype(np.float32))
for ascending in (0, 1):
    case("Unique", integers(5, 7, high=9), outputs=4, sorted=ascending, free=(0, 1))
    case("Unique", integers(3, 30, high=2), outputs=4, sorted=ascending, axis=1, free=(0, 1))
case("Unique", np.tile(integers(3, 20, high=2), (3, 1)), outputs=4, axis=0)
case("Compress", CUBE, np.array([True, False, True, True]), fed=2, axis=1)

case("Gemm", floats(5, 3), floats(4, 5), floats(4), transA=1, transB=1, alpha=0.5, beta=2.0, free=(1,))
case("Gemm", floats(3, 5), floats(5, 4), floats(3, 1), opset=7)
for a, b in (((5,), (5, 3)), ((2, 3, 5), (5,)), ((2, 1, 3, 5), (4, 5, 2)), ((5,), (2, 5, 3))):
    case("MatMul", floats(*a), floats(*b))
for equation, *shapes in (
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
    ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    ("bii->bi", (2, 3, 3)),
    ("i,j", (3,), (4,)),
    ("ijk,kj->", (2, 3, 4), (4, 3)),
):
    case("Einsum", *(floats(*shape) for shape in shapes), fed=len(shapes), equation=equation)

for x in (LINE, IMAGE, VOLUME):
    n = x.ndim - 2
    for geometry in (
        {"pads": [1] * n + [2] * n, "strides": [2] * n},
        {"auto_pad": "SAME_LOWER", "strides": [2] * n},
        {"auto_pad": "SAME_UPPER"},
        {"dilations": [2] * n, "pads": [1] * 2 * n},
    ):
        kernel = [2, 3, 3][-n:]
        for group in (1, 2, 4):
            case("Conv", x, floats(8, 4 // group, *kernel), floats(8), group=group, free=SPATIAL, **geometry)
        case("ConvTranspose", x, floats(4, 3, *kernel), floats(6), group=2, free=SPATIAL, **geometry)
        kernel = [3] * n
        for op, ceil_mode in itertools.product(("MaxPool", "AveragePool", "LpPool"), (0, 1)):
            if not (ceil_mode and "auto_pad" in geometry):
                case(op, x, kernel_shape=kernel, ceil_mode=ceil_mode, free=SPATIAL, **geometry)
        case("AveragePool", x, kernel_shape=kernel, count_include_pad=1, free=SPATIAL, **geometry)
    case("MaxPool", x, outputs=2, kernel_shape=[2] * n, strides=[2] * n, pads=[1] * 2 * n, free=SPATIAL)
    case(
        "ConvTranspose", x, floats(4, 2, *[3] * n), strides=[2] * n, output_padding=[1] * n, pads=[1] * 2 * n
    )
    case(
        "ConvTranspose", x, floats(4, 2, *[3] * n), strides=[2] * n, output_shape=[2 * s for s in x.shape[2:]]
    )
    case("GlobalAveragePool", x, free=SPATIAL)
    case("GlobalMaxPool", x, free=SPATIAL)
    case("BatchNormalization", x, floats(4), floats(4, high=0), floats(4, low=0), floats(4, low=0.1), opset=9)
    case("InstanceNormalization", x, floats(4), floats(4, low=0), free=SPATIAL)
    case("GroupNormalization", x, floats(4), floats(4, low=0), opset=21, num_groups=2, free=SPATIAL)
for op, padding in itertools.product(("AveragePool", "LpPool"), ("SAME_UPPER", "SAME_LOWER")):
    case(op, floats(1, 2, 10, 8), kernel_shape=[1, 2], strides=[5, 8], auto_pad=padding, free=SPATIAL)
case("MaxPool", floats(1, 2, 8), outputs=2, kernel_shape=[1], strides=[4], auto_pad="SAME_UPPER", free=(2,))
for op, counting in (("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})):
    case(op, floats(1, 2, 2, 2), kernel_shape=[3, 2], strides=[3, 2], free=SPATIAL, **counting)
    case(op, floats(1, 2, 2), kernel_shape=[4], strides=[3], pads=[1, 0], free=SPATIAL, **counting)
case("LayerNormalization", CUBE, floats(4, 5), floats(4, 5, low=0), outputs=3, axis=1)
case("LayerNormalization", floats(3, 32, high=900, dtype=f16), floats(32, dtype=f16))
case("RMSNormalization", CUBE, floats(5), opset=23)
case("LRN", IMAGE, size=3, alpha=0.1, free=SPATIAL)
case("LpNormalization", CUBE, axis=1, p=1)
case("Conv", IMAGE.astype(f16), floats(3, 4, 3, 3, dtype=f16), floats(3, dtype=f16))

ORIGINS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric")
ROUNDINGS = [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
for origin, how in itertools.product(ORIGINS, [*ROUNDINGS, {"mode": "linear"}, {"mode": "cubic"}]):
    for inputs in (([1.0, 1, 2, 3],), ([1.0, 1, 0.65, 1.7],), (None, [2, 4, 12, 5])):
        case("Resize", IMAGE, None, *inputs, coordinate_transformation_mode=origin, free=(2, 3), **how)
for mode in ("nearest", "linear"):
    case("Resize", IMAGE, None, [1.0, 1, 1.1, 1.15], mode=mode, free=SPATIAL)
case("Resize", LINE, None, [1.0, 1, 2], mode="linear", free=SPATIAL)
case("Resize", VOLUME, None, [1.0, 1, 2, 2, 2], mode="linear", free=SPATIAL)
case("Resize", floats(1, 5, 4, 3), None, [1.0, 2, 2, 1], mode="linear")
case("Resize", IMAGE, None, None, [3, 4], axes=[2, 3], mode="cubic", antialias=1, free=SPATIAL)
for policy in ("not_larger", "not_smaller"):
    case("Resize", CUBE, None, None, [7, 3], axes=[1, 2], keep_aspect_ratio_policy=policy, free=(1, 2))
case("Resize", integers(1, 2, 3, 4, dtype=u8), None, [1.0, 1, 2, 2])
case("Resize", integers(1, 2, 3, 4, dtype=u8), None, [1.0, 1, 2, 2], mode="linear", steps=1)
for mode in ("nearest", "linear"):
    case("Resize", IMAGE, [1.0, 1, 0.6, 1.5], opset=10, mode=mode)
    case("Upsample", IMAGE, [1.0, 1, 2, 1.5], opset=9, mode=mode, free=SPATIAL)
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 2.0], mode=mode, free=SPATIAL)
for mode, padding, align in itertools.product(
    ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
):
    grid = floats(2, 5, 3, 2, low=-1.6, high=1.6)
    case(
        "GridSample",
        IMAGE,
        grid,
        opset=20,
        fed=2,
        free=(2, 3),
        mode=mode,
        padding_mode=padding,
        align_corners=align,
    )
case("GridSample", VOLUME, floats(1, 2, 3, 2, 3), opset=20, fed=2)
REGIONS = np.concatenate([floats(5, 2, low=-4, high=8), floats(5, 2, low=7, high=17)], 1)
for mode, ratio, origin in itertools.product(("avg", "max"), (0, 2), ("half_pixel", "output_half_pixel")):
    how = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": origin}
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    case("RoiAlign", IMAGE, REGIONS, [0, 1, 1, 0, 1], fed=3, free=SPATIAL, **how, **bins)
case("RoiAlign", IMAGE, REGIONS / 9, [0, 1, 1, 0, 1], opset=10, output_height=3)
case("DeformConv", IMAGE, floats(6, 4, 3, 2), floats(2, 12, 5, 5), fed=3)
MASK, GEOMETRY = floats(2, 8, 4, 4), {"pads": [1, 0, 1, 0], "strides": [2, 1], "dilations": [1, 2]}
case(
    "DeformConv",
    IMAGE,
    floats(6, 2, 2, 2),
    floats(2, 16, 4, 4),
    floats(6),
    MASK,
    group=2,
    offset_group=2,
    **GEOMETRY,
)
FUSED = floats(3, 4, 3, 3), floats(3), floats(2, 3, 5, 4)
case("com.microsoft.FusedConv", IMAGE, *FUSED[:2], activation="Relu")
case("com.microsoft.FusedConv", IMAGE, *FUSED, activation="HardSigmoid", activation_params=[0.3, 0.4])
case("com.microsoft.FusedConv", IMAGE, *FUSED, activation="Clip", activation_params=[-0.5, 1.0])

for op, gates, states in (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)):
    for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
        weights = [floats(count, gates * 6, size, low=-0.6, high=0.6) for size in (5, 6)]
        rest = [floats(count, gates * 12), i32([3, 0, 2, 3]), *[floats(count, 4, 6)] * states]
        settings = {"outputs": 1 + states, "hidden_size": 6, "direction": direction}
        case(op, CUBE, *weights, free=(0, 1), **settings)
        case(op, CUBE, *weights, *rest, clip=0.7, **settings)
case("LSTM", CUBE, *weights, *rest, floats(2, 18), **settings)
case("LSTM", CUBE, *weights, *rest, input_forget=1, **settings)
case(
    "LSTM",
    CUBE,
    *weights,
    *rest,
    floats(2, 18),
    input_forget=1,
    activations=["Relu", "Tanh", "Tanh"] * 2,
    **settings,
)
for name, alpha, beta in (
    ("HardSigmoid", [0.3], [0.4]), ("Softsign", [], []), ("ThresholdedRelu", [0.2], []), ("Elu", [0.7], []),
    ("LeakyRelu", [0.2], []), ("ScaledTanh", [0.7], [1.2]), ("Affine", [0.5], [0.1]), ("Softplus", [], []),
):  # fmt: skip
    given = {
        key: values for key, values in (("activation_alpha", alpha), ("activation_beta", beta)) if values
    }
    case("GRU", CUBE, floats(1, 6, 5), floats(1, 6, 2), hidden_size=2, activations=["Sigmoid", name], **given)
case("GRU", CUBE, floats(1, 6, 5), floats(1, 6, 2), floats(1, 12), hidden_size=2, linear_before_reset=1)
case("RNN", CUBE, floats(1, 2, 5), floats(1, 2, 2), hidden_size=2, activations=["Relu"])
case("STFT", floats(2, 40, 1), 4, floats(8), opset=17, free=(0, 1))
case("STFT", floats(1, 12_000, 1) / 128, 1500, floats(8192), opset=17, free=(1,))
case("DFT", floats(2, 6, 2), 8, opset=17)
case("DFT", floats(2, 6, 3, 2), None, 1, opset=20, inverse=1, free=(0, 1))
case("DFT", floats(2, 3, 7, 1), None, -2, opset=20, onesided=1, free=(0, 2))
BOXES = np.concatenate([floats(2, 30, 2, low=0), floats(2, 30, 2, low=1.5, high=4)], 2)
case("NonMaxSuppression", BOXES, floats(2, 3, 30), [5], [0.4], [0.2], fed=2)
case("NonMaxSuppression", BOXES, floats(2, 3, 30), [2**63 - 1], [0.5], [9.0], fed=2, center_point_box=1)

CODES, WEIGHTS = integers(2, 4, 7, 6, high=256, dtype=u8), integers(8, 4, 3, 3, low=-60, high=60, dtype=i8)
SCALES = floats(8, low=0.002, high=0.004)
case("QuantizeLinear", np.float32([-300, -1.5, -0.5, 0.5, 1.5, 2.5, 300]), 1.0, i8(3))
case("QuantizeLinear", IMAGE, floats(4, low=0.01, high=0.1), u8([0, 9, 128, 200]))
case("DequantizeLinear", CODES, floats(7, low=0.01), integers(7, dtype=u8), axis=2)
case("DequantizeLinear", CODES, floats(2, 2, 7, 6), opset=21, block_size=2)
for x in (IMAGE, abs(IMAGE), -abs(IMAGE), IMAGE * 0):
    case("DynamicQuantizeLinear", x, outputs=3)
for w, group in ((WEIGHTS, 1), (WEIGHTS[:, :1], 4)):
    quantization = (0.02, u8(120), w, SCALES, i8([0] * 8), 0.03, u8(100), integers(8, high=900, dtype=i32))
    case("QLinearConv", CODES, *quantization, group=group, pads=[1] * 4, steps=1)
    for fed, pads in itertools.product((1, 3), ([0] * 4, [1, 2, 0, 1])):
        case("ConvInteger", CODES, w.view(u8), u8(120), u8(3), fed=fed, group=group, pads=pads, free=SPATIAL)
MATRIX = integers(6, 8, low=-60, high=60, dtype=i8)
case("QLinearMatMul", CODES, 0.02, u8(120), MATRIX, SCALES, i8([0] * 8), 0.02, u8(128), steps=1)
for fed in (1, 3, 4):
    case("MatMulInteger", CODES, MATRIX, u8(99), integers(8, high=9, dtype=i8), fed=fed)
case("com.microsoft.DynamicQuantizeMatMul", IMAGE, MATRIX, SCALES, None, floats(8))
case(
    "com.microsoft.QGemm",
    CODES[0, 0],
    0.02,
    u8(9),
    MATRIX.T,
    SCALES,
    i8([0] * 8),
    None,
    0.05,
    u8(128),
    transB=1,
    steps=1,
)
case("com.microsoft.QLinearAdd", CODES, 0.02, u8(120), CODES[0, :, :1], 0.03, u8(9), 0.05, u8(60), steps=1)
case("com.microsoft.QLinearSigmoid", CODES, 0.03, u8(120), 1 / 256, u8(0), steps=1)
case("com.microsoft.QLinearSoftmax", CODES, 0.03, u8(120), 1 / 256, u8(0), axis=1, steps=1, opset_=13)
case("com.microsoft.QLinearGlobalAveragePool", CODES, 0.03, u8(120), 0.01, u8(110), channels_last=1, steps=1)
case("com.microsoft.FusedMatMul", CUBE, floats(3, 2, 5), fed=2, transB=1, alpha=0.5)
case("com.microsoft.SkipLayerNormalization", CUBE, -abs(CUBE), floats(5), floats(5, low=0), fed=2)
case("com.microsoft.FastGelu", CUBE, floats(5))


def model_and_feeds(c, free, axes=None):
    """`free` frees the case's own axes of its first input; `axes` frees those of every input."""
    names = [f"x{slot}" if value is not None else "-" for slot, value in enumerate(c.inputs)]
    given = {name: value for name, value in zip(names, c.inputs, strict=True) if value is not None}
    feeds = {name: constant(given.pop(name)) for name in names[: c.fed] if name in given}
    outputs = " ".join(f"y{slot}" for slot in range(c.outputs))
    attributes = {name.rstrip("_"): value for name, value in c.attributes.items()}
    nodes = [node(c.op, " ".join(names), outputs, **attributes)]
    return model_of(nodes, feeds, given, outputs, axes or {"x0": c.free if free else ()}, c.opset), feeds


_ALWAYS = [
    next(c for c in reversed(CASES) if c.op == op and c.attributes.items() >= attributes.items())
    for op, attributes in (
        ("LSTM", {"input_forget": 1}),
        ("AveragePool", {"kernel_shape": [3, 2]}),
        ("BitwiseXor", {}),
        ("DeformConv", {}),
        ("Unique", {"sorted": 0}),
    )
]
# Each distinct kernel takes a while to compile, so the fast backends get a sample.
# ARMNN_PY_ALL_CASES=1 gives them all.
SAMPLE = CASES if os.environ.get("ARMNN_PY_ALL_CASES") else CASES[::23] + _ALWAYS
