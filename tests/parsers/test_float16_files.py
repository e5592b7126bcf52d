"""Files that are written in float16 get the care that `precision="float16"` gives to others."""

import numpy as np
import pytest
from conftest import require_backend
from onnx import TensorProto
from onnx_files import floats, load, model_of, node

import armnn_py as ann
from armnn_py import DataType, LayerType


def halves(*values):
    return np.array(values, np.float16)


EYE, ONES = np.eye(4, dtype=np.float16), halves(1, 1, 1, 1)
CONSTANTS = {
    "eye": EYE, "ones": ONES, "last": [-1], "two": np.float16(2), "half": np.float16(0.5),
    "eps": np.float16(1e-5), "double": 2 * EYE, "mask": halves(-65504, -65504, -65504, -65504),
    "codes": np.full((4, 1, 8), 0x99, np.uint8), "scales": ONES, "wide_two": 2.0,
}  # fmt: skip
ATTRIBUTES = {"Cast": {"to": TensorProto.FLOAT16}, "Einsum": {"equation": "ij,ij->i"}}
RMS = "Pow x two > s; ReduceMean s last > m; Add m eps > v; Sqrt v > r; Div x r"
LARGE, PEAK = [40000, 40000, -40000, -40000], [800, 0, 0, 0]
# The nodes, the input, and the result by the formula.
CASES = {
    "RMS norm": (RMS, PEAK, [2, 0, 0, 0]),
    "RMS norm between products": (
        f"MatMul x eye > h; {RMS.replace('x', 'h')} > n; MatMul n eye", PEAK, [2, 0, 0, 0],
    ),
    "RMS norm of a constant": (
        f"Mul ones mask > c; {RMS.replace('x', 'c')} > n; Add n x", [0, 0, 0, 0], [-1, -1, -1, -1],
    ),
    "RMS norm by a reciprocal": (
        "Mul x x > s; ReduceMean s last > m; Sqrt m > r; Reciprocal r > f; Mul x f", PEAK, [2, 0, 0, 0],
    ),
    "unit length": ("ReduceL2 x last > n; Div x n", [60000, 60000, 60000, 60000], [0.5] * 4),
    "skip RMS norm": ("com.microsoft.SkipSimplifiedLayerNormalization x x ones", LARGE, [1, 1, -1, -1]),
    "skip layer norm": ("com.microsoft.SkipLayerNormalization x x ones", LARGE, [1, 1, -1, -1]),
    "norm of a sum": ("Add x x > s; LayerNormalization s ones", LARGE, [1, 1, -1, -1]),
    "norm of a product": ("MatMul x double > s; RMSNormalization s ones", LARGE, [1, 1, -1, -1]),
    "norm of joined sums": (
        "Add x x > s; Transpose s > t; Transpose t > u; Equal x x > e; Where e u x > w; "
        "LayerNormalization w ones", LARGE, [1, 1, -1, -1],
    ),
    "masked Softmax": ("Add x mask > s; Softmax s", [-20] * 4, [0.25] * 4),
    "masked Softmax after a Cast": ("Add x mask > s; Cast s > c; Softmax c", [-20] * 4, [0.25] * 4),
    "a norm by Einsum": ("Einsum x x > s; Sqrt s > r; Div x r", PEAK, [1, 0, 0, 0]),
    "a power of another type": (RMS.replace("two", "wide_two"), PEAK, [2, 0, 0, 0]),
    "masked scores": (
        "MatMul x eye > p; Add p mask > s; Softmax s > w; MatMul w double", [-20] * 4, [0.5] * 4,
    ),
    "spelt Softmax": ("Exp x > e; ReduceSum e last > t; Div e t", [20] * 4, [0.25] * 4),
    "mean of two": ("Add x x > s; Mul s half", LARGE, LARGE),
    "a product, scaled down": ("MatMul x double > s; Mul s half", LARGE, LARGE),
    "squares into a product": ("Mul x x > s; MatMul s eye > p; Sqrt p", PEAK, PEAK),
    "a phase": ("Mul x x > p; Cos p", [61, 0, 0, 0], [np.cos(3721), 1, 1, 1]),
}  # fmt: skip
COMPILED = [
    "RMS norm between products",
    "skip RMS norm",
    "masked Softmax",
    "masked scores",
    "a product, scaled down",
]


def file_of(text, feeds):
    nodes = []
    for line in text.split("; "):
        call, _, result = line.partition(" > ")
        op, inputs = call.split(" ", 1)
        nodes.append(node(op, inputs, result or "y", **ATTRIBUTES.get(op, {})))
    return model_of(nodes, feeds, CONSTANTS, opset=23)


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "CpuRef") for name in CASES] + [(name, x) for name in COMPILED for x in ("CpuAcc", "GpuAcc")],
)
def test_a_step_beyond_float16(name, backend):
    text, x, expected = CASES[name]
    feeds = {"x": halves(x)}
    y = load(file_of(text, feeds), require_backend(backend))(feeds["x"])
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, [expected], rtol=1e-3)


def test_a_block_product_keeps_its_range(backend):
    feeds = {"x": np.full((1, 16), 10000, np.float16)}
    product = node("com.microsoft.MatMulNBits", "x codes scales", "p", K=16, N=4, block_size=16)
    file = model_of([product, node("LayerNormalization", "p ones ones")], feeds, CONSTANTS)
    np.testing.assert_array_equal(load(file, backend)(feeds["x"]), [ONES])


def test_a_sum_that_is_an_output_overflows_there_alone():
    feeds = {"x": halves(LARGE)}
    nodes = [node("com.microsoft.SkipSimplifiedLayerNormalization", "x x ones", "y - - sum")]
    y, total = load(model_of(nodes, feeds, CONSTANTS, "y sum")).run(feeds).values()
    assert y.tolist() == [[1, 1, -1, -1]] and np.isinf(total).all()


def test_a_cast_to_float16_rounds():
    feeds = {"x": np.float32([2049])}
    nodes = [node("Cast", "x", "h", to=TensorProto.FLOAT16), node("Mul", "h half", "g"), node("Add", "g g")]
    assert load(model_of(nodes, feeds, CONSTANTS))(feeds["x"]) == 2048


def test_products_and_what_lies_between_them_stay_halves():
    feeds = {"x": floats(3, 4, dtype=np.float16)}
    text = f"{RMS} > n; MatMul n double > a; Sigmoid a > b; Mul a b > c; MatMul c eye"
    layers = load(file_of(text, feeds))._loaded.graph.layers
    first = [layer.layer_type for layer in layers].index(LayerType.FullyConnected)
    assert {x.info.data_type for layer in layers[first:] for x in layer.inputs} == {DataType.Float16}


def test_a_saved_network_gets_the_same_care(tmp_path):
    ann.parse(file_of(RMS, {"x": halves(PEAK)}).SerializeToString()).save(tmp_path / "saved")
    assert ann.load(tmp_path / "saved", ["CpuRef"])(halves(PEAK)).tolist() == [[2, 0, 0, 0]]
