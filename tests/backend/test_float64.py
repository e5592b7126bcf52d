"""Float64 keeps its digits everywhere, and so do integers that an operator computes as floats."""

import dataclasses
import math
import re

import interpreter
import numpy as np
import pytest
import tflite_files
from conformance import F32, Data, check
from conftest import BACKENDS
from onnx import TensorProto
from onnx_files import assert_like_peer, load, model_of, node, peer

import armnn_py as ann
from armnn_py import DataType
from backend.test_sweep import EVERY_CASE

F64 = ann.ElementType(DataType.Float64)


def cast(source, result, to):
    return node("Cast", source, result, to=getattr(TensorProto, to))


def test_difference_beyond_float32(backend):
    feeds = {"x": np.float32([16777216, 16777218])}
    nodes = [cast("x", "d", "DOUBLE"), node("Sub", "d c", "s"), cast("s", "y", "FLOAT")]
    model = load(model_of(nodes, feeds, {"c": np.array(16777217.0)}), backend)
    assert model(feeds["x"]).tolist() == [-1, 1]


def test_minute_of_a_timestamp(backend):
    feeds = {"x": np.int64([1700000100])}
    nodes = [cast("x", "d", "DOUBLE"), node("Div", "d c", "q"), cast("q", "m", "INT64"), node("Mod", "m n")]
    assert load(model_of(nodes, feeds, {"c": np.array(60.0), "n": 60}), backend)(feeds["x"]) == 15


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("ReduceL2", [np.int64([16777217, 0])], [16777217]),
        ("ReduceL2", [np.int32([3, 4]) * 100_000_001], [500_000_005]),
        ("ReduceLogSum", [np.int64([485165190, 5])], [19]),  # e ** 20 is 485165195.4
        ("ReduceLogSumExp", [np.int64([16777217, 0])], [16777217]),
        ("Pow", [np.int64([16777217**2]), np.float32([0.5])], [16777217]),
        ("Pow", [np.float32([-1]), np.int64([16777217])], [-1]),
    ],
)
def test_integers_keep_their_digits(backend, op, operands, expected):
    feeds = dict(zip("ab", operands, strict=False))
    (actual,) = load(model_of([node(op, " ".join(feeds))], feeds), backend).run(feeds).values()
    assert (actual.dtype, actual.tolist()) == (operands[0].dtype, expected)


# Each with its definition. a and b are inputs from 0.1 to 0.9.
OPERATORS = {
    "Add a b": np.add, "Div a b": np.divide,
    "Pow a b": np.power, "Max a b": np.maximum, "Less a b": np.less,
    "Sqrt a": np.sqrt, "Tan a": np.tan,
    "Erf a": np.vectorize(math.erf), "Atan a": np.arctan,
    "Asinh a": np.arcsinh, "Sinh a": np.sinh, "Round a": np.rint,
    "Sigmoid a": lambda a: 1 / (1 + np.exp(-a)),
    "Softplus a": lambda a: np.logaddexp(a, 0),
    "Clip a low high": lambda a: a.clip(1 / 3, 2 / 3),
    "ReduceMean a": np.mean, "ReduceProd a": np.prod, "ReduceMax a": np.max,
    "ReduceL2 a": np.linalg.norm,
    "ReduceLogSumExp a": lambda a: np.log(np.exp(a).sum()),
    "ArgMax a": lambda a: a.argmax(0),
    "CumSum a one": lambda a: a.cumsum(1),
    "Transpose a": np.transpose,
    "Gather a one": lambda a: a[1],
    "Pad a pads low": lambda a: np.pad(a, 1, constant_values=1 / 3),
    "RMSNormalization a b": lambda a, b: a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-5) * b,
}  # fmt: skip
CONSTANTS = {"low": np.array(1 / 3), "high": np.array(2 / 3), "one": 1, "pads": [1] * 4}


# Compiling takes the time, so the fast backends run one operator for each of their float64 paths.
COMPILED = "Pow|Tan |Erf|Sinh|Softplus|Clip|ReduceLogSumExp|ArgMax|CumSum|Pad"


@pytest.mark.parametrize(
    ("backend", "line"),
    [
        (backend, line)
        for backend in BACKENDS
        for line in OPERATORS
        if backend == "CpuRef" or re.match(COMPILED, line)
    ],
    indirect=["backend"],
)
def test_operator_has_every_digit(backend, line):
    op, operands = line.split(" ", 1)
    rng = np.random.default_rng(list(line.encode()))
    shape = (3, int(rng.integers(33, 70)))
    row = rng.uniform(0.1, 0.9, shape[1])  # float32 cannot tell the rows, or a from b, apart
    feeds = {name: row + 1e-9 * rng.random(shape) for name in operands.split() if name not in CONSTANTS}
    model = load(model_of([node(op, operands)], feeds, CONSTANTS, opset=23), backend)
    (actual,), expected = model.run(feeds).values(), np.asarray(OPERATORS[line](*feeds.values()))
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=1e-13)


def test_casts_round_once_and_saturate(backend):
    feeds = {
        "x": np.array([2.0**53 - 1, -(2.0**31) + 0.5, 1e300, 1e-300, -1e300, np.nan, 1 + 2.0**-24 + 2.0**-50])
    }
    nodes = [
        cast("x", "a", "INT64"),
        cast("x", "b", "INT32"),
        cast("x", "c", "FLOAT"),
        cast("x", "d", "BOOL"),
    ]
    wide, narrow, single, truth = load(model_of(nodes, feeds, outputs="a b c d"), backend)(feeds["x"])
    assert wide.tolist() == [2**53 - 1, 1 - 2**31, 2**63 - 1, 0, -(2**63), 0, 1]
    assert narrow.tolist() == [2**31 - 1, 1 - 2**31, 2**31 - 1, 0, -(2**31), 0, 1]
    np.testing.assert_array_equal(single[2:], np.float32([np.inf, 0, -np.inf, np.nan, 1 + 2.0**-23]))
    assert truth.all()


@pytest.mark.parametrize("to", ["DOUBLE", "FLOAT"])
def test_size_formula_has_the_roundings_of_its_type(backend, to):
    """Only as a double is ten times the factor below 7."""
    constants = {"f": np.array([0.7 - 1e-12], np.float64 if to == "DOUBLE" else np.float32), "zero": [0]}
    nodes = [
        node("Shape", "x", "n"), cast("n", "d", to), node("Mul", "d f", "m"), node("Floor", "m", "e"),
        cast("e", "end", "INT64"), node("Slice", "x zero end"),
    ]  # fmt: skip
    feeds = [{"x": np.arange(size, dtype=np.float32)} for size in (10, 20, 33)]
    model = assert_like_peer(model_of(nodes, feeds[0], constants, free=[0]), backend, *feeds)
    assert model(feeds[0]["x"]).size == (6 if to == "DOUBLE" else 7)


def test_tflite_doubles(backend):
    g, x = tflite_files.Graph(), np.array([16777217.25, -3e9, 1e-60])
    moved = g.op("GATHER", [g.input(x), [2, 0, 1]], options="Gather")
    rest = g.op("SUB", [moved, np.array([0, 16777217.0, 1])], options="Sub")
    content = g.finish(rest, g.op("CAST", [moved], g.tensor(np.int64)))
    differences, whole = ann.load(content, [backend])(x)
    assert (differences.tolist(), whole.tolist()) == ([1e-60, 0.25, -3e9 - 1], [0, 16777217, -(3 * 10**9)])


def product():
    rng = np.random.default_rng(0)
    feeds = {"x": rng.random((3, 5))}
    nodes = [node("MatMul", "x w", "p"), node("Softmax", "p", "s"), node("Neg", "s")]
    return model_of(nodes, feeds, {"w": rng.random((5, 4))}), feeds


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"], indirect=True)
def test_layer_that_lacks_it_falls_back_visibly_or_is_refused(backend):
    model, feeds = product()
    ours = ann.load(model.SerializeToString(), [backend, "CpuRef"])
    assert [entry.backend for entry in ours.placement] == ["CpuRef", "CpuRef", backend]
    assert "Float64" in ours.placement[0].declined[backend][0]
    np.testing.assert_allclose(ours(feeds["x"]), peer(model)(feeds)[0], rtol=1e-14)
    with pytest.raises(ann.UnsupportedError, match="only CpuRef computes Softmax in Float64"):
        load(model, backend)


def test_device_that_lacks_it_declines(gpu):
    backend, info = ann.get_backend(gpu), ann.TensorInfo((2,), F64)
    assert backend.is_abs_supported(info, info)
    backend._has_float64 = False
    assert backend.is_abs_supported(info, info).reasons == ("the device has no Float64",)


def test_saved_network_keeps_it(tmp_path):
    model, feeds = product()
    ann.parse(model.SerializeToString()).save(tmp_path / "saved")
    loaded = ann.load(tmp_path / "saved")
    assert (loaded.inputs[0].dtype, loaded.outputs[0].dtype) == (np.float64, np.float64)
    np.testing.assert_allclose(loaded(feeds["x"]), peer(model)(feeds)[0], rtol=1e-14)


def test_stray_constant_takes_the_type_of_its_float32_operand():
    feeds = {"x": np.float32([1, 2])}
    actual = load(model_of([node("Mul", "c x")], feeds, {"c": np.array(0.1)}))(feeds["x"])
    np.testing.assert_array_equal(actual, np.float32([0.1, 0.2]), strict=True)


def in_float64(case):
    def widened(data):
        return Data(data.stored.astype(np.float64), F64, data.constant) if data.element == F32 else data

    return dataclasses.replace(
        case, inputs=[*map(widened, case.inputs)], expected=[*map(widened, case.expected)]
    )


def is_supported(backend_id, case):
    constants = [data.stored if data.constant else None for data in case.inputs]
    info = ann.WorkloadInfo([x.info for x in case.inputs], [y.info for y in case.expected], constants)
    return ann.get_backend(backend_id).is_layer_supported(case.layer_type, case.descriptor, info)


ONLY_FLOAT32 = "Cast-to-Float32-Signed64|known-Exp"  # these show where float32 rounds or overflows
CASES = {
    name: in_float64(case)
    for name, case in EVERY_CASE.items()
    if any(data.element == F32 for data in case.inputs + case.expected) and not re.search(ONLY_FLOAT32, name)
}


@pytest.mark.parametrize("name", CASES)
def test_float32_case_in_float64(monkeypatch, name):
    """On the definition, and on the interpreted lowering."""
    for backend_id in ("CpuRef", interpreter.register(monkeypatch)):
        if is_supported(backend_id, CASES[name]):
            check(backend_id, CASES[name])
