"""ONNX graphs of several nodes: functions, control flow, sizes found at run time, and quantized groups."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_files import assert_like_peer, floats, graph_of, integers, load, model_of, node, peer

import armnn_py as ann

X = {"x": floats(2, 3, 4)}


def test_average_pool_does_not_count_cells_beyond_the_pads(backend):
    feeds = {"x": np.float32([[[1, 2, 3, 4]]])}
    pool = node(
        "AveragePool", "x", kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1
    )
    assert load(model_of([pool], feeds), backend)(feeds["x"]).tolist() == [[[1, 3, 2]]]


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5)])
def test_softmax_by_opset(backend, opset, expected):
    x = np.zeros((1, 2, 2), np.float32)
    model = model_of([node("Softmax", "x", axis=1)], {"x": x}, opset=opset)
    np.testing.assert_allclose(load(model, backend)(x), np.full(x.shape, expected), rtol=1e-6)


def test_unknown_operators_are_listed_together():
    branch = graph_of([node("MelWeightMatrix", "x", "z", name="inner")], {}, outputs="z")
    nodes = [
        node("Det", "x", "a", name="first"),
        node("acme.Twist", "a", "b", name="second"),
        node("Det", "b", "c", name="third"),
        node("If", "flag", then_branch=branch, else_branch=branch),
    ]
    with pytest.raises(ann.UnsupportedError) as error:
        load(model_of(nodes, X, {"flag": True}, opset=17))
    lines = [line.strip() for line in str(error.value).splitlines()[1:]]
    assert lines[:2] == ["Det (opset 17): node 'first', 'third'", "acme.Twist (opset 1): node 'second'"]
    assert lines[2].startswith("MelWeightMatrix (opset 17): node 'inner'")


def _function(name, nodes, **options):
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], nodes, opsets, **options)


def test_functions_nest_and_pass_attributes():
    leaky, call = node("LeakyRelu", "a", "b"), node("local.Inner", "t", "b")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    call.attribute.add(name="slope", ref_attr_name="tilt", type=onnx.AttributeProto.FLOAT)
    functions = [
        _function("Inner", [leaky], attributes=["slope"]),
        _function(
            "Outer", [node("Neg", "a", "t"), call], attribute_protos=[helper.make_attribute("tilt", 0.5)]
        ),
    ]
    nodes = [node("local.Outer", "x", "y", tilt=0.25), node("local.Outer", "x", "z")]
    results = load(model_of(nodes, X, outputs="y z", functions=functions))(X["x"])
    for result, slope in zip(results, (0.25, 0.5), strict=True):
        np.testing.assert_array_equal(result, np.where(X["x"] > 0, -X["x"] * slope, -X["x"]))


def test_a_recursive_function_is_refused():
    functions = [_function("Again", [node("local.Again", "a", "b")])]
    with pytest.raises(ann.UnsupportedError, match="nest too deeply"):
        load(model_of([node("local.Again", "x")], X, functions=functions))


def _choosing_by_batch():
    nodes = [
        node("Shape", "x", "batch", end=1),
        node("Equal", "batch two", "flag"),
        node(
            "If",
            "flag",
            then_branch=graph_of([node("Neg", "x", "z")], {}, outputs="z"),
            else_branch=graph_of([node("Add", "x one", "z")], {}, {"one": 1.0}, outputs="z"),
        ),
    ]
    return model_of(nodes, X, {"two": [2]}, free=(0,))


def test_if_on_a_condition_that_follows_from_a_size():
    x, model = floats(3, 3, 4), _choosing_by_batch()
    np.testing.assert_array_equal(load(model, input_shapes={"x": (2, 3, 4)})(x[:2]), -x[:2])
    np.testing.assert_array_equal(load(model, input_shapes={"x": (3, 3, 4)})(x), x + 1)
    assert_like_peer(model, "CpuRef", {"x": x}, {"x": x[:2]})


def test_a_loop_of_known_length_is_unrolled():
    carried = {"i": np.int64(0), "going": np.bool_(True), "total": X["x"]}
    steps = [node("Identity", "going", "again"), node("Mul", "total x", "next"), node("Neg", "next", "seen")]
    loop = node("Loop", "count - x", "y all", body=graph_of(steps, carried, outputs="again next seen"))
    assert_like_peer(model_of([loop], X, {"count": 3}, outputs="y all"), "CpuRef", X)


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    assert_like_peer(model_of([node("Neg", "t"), node("Relu", "x", "t")], X), "CpuRef", X)
    with pytest.raises(ann.ParseError, match="cycle"):
        load(model_of([node("Neg", "t"), node("Add", "x y", "t")], X))


def test_shape_arithmetic_follows_free_dimensions(backend):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "length"),
        node("Range", "zero length one", "steps"),
        node("Cast", "steps", "ramp", to=1),
        node("Cast", "length", "real", to=1),
        node("Sqrt", "real", "root"),
        node("Div", "ramp root", "scaled"),
        node("Mul", "x scaled", "weighted"),
        node("Div", "shape halving", "half"),
        node("Concat", "half rest", "target", axis=0),
        node("Reshape", "weighted target"),
    ]
    constants = {"zero": 0, "one": 1, "halving": [1, 2], "rest": [-1]}
    model = model_of(nodes, {"x": floats(1, 2)}, constants, free=(0, 1))
    assert_like_peer(model, backend, *({"x": floats(*shape)} for shape in ((1, 2), (3, 10), (2, 4))))


def _detector():
    nodes = [
        node("NonMaxSuppression", "boxes scores most overlap least", "rows"),
        node("Gather", "rows last", "chosen", axis=1),
        node("Gather", "boxes chosen", "kept", axis=1),
        node("GatherND", "scores rows", "best"),
        node("Reshape", "best column", "y"),
    ]
    corners = np.concatenate([floats(1, 20, 2, low=0), floats(1, 20, 2, low=2, high=4)], 2)
    feeds = [{"boxes": corners, "scores": floats(1, 2, 20, high=high)} for high in (2, 0, 1)]
    constants = {"most": [9], "overlap": [0.5], "least": [0.5], "last": 2, "column": [-1, 1]}
    return model_of(nodes, feeds[0], constants, outputs="kept y"), feeds


def test_layers_follow_the_count_that_suppression_finds(backend):
    model, feeds = _detector()
    loaded = assert_like_peer(model, backend, *feeds)
    assert [spec.shape for spec in loaded.outputs] == [(1, None, 4), (None, 1)]


def test_run_time_sizes_survive_saving_and_pickling(tmp_path):
    model, (feeds, *_) = _detector()
    ann.parse(model.SerializeToString()).save(tmp_path / "saved")
    for loaded in (ann.load(tmp_path / "saved", ["CpuRef"]), pickle.loads(pickle.dumps(load(model)))):
        for actual, expected in zip(loaded.run(feeds).values(), peer(model)(feeds), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("op", "inputs", "values"),
    [
        ("Reshape", "x s", [[4, 6], [0, -1], [-1, 8]]),
        ("Expand", "x s", [[1, 2, 1, 1], [3, 1, 3, 4]]),
        ("Slice", "x s end", [[0, 1], [-1, -9]]),
        ("Pad", "x s", [[0, 1, 2, 0, 0, 0], [0, -1, 0, 1, 0, -2]]),
        ("ConstantOfShape", "s", [[2, 3], [0, 1]]),
    ],
)
def test_inputs_may_decide_a_shape(op, inputs, values):
    feeds = [X | {"s": np.int64(value)} for value in values]
    assert_like_peer(model_of([node(op, inputs)], feeds[0], {"end": [9, 2]}), "CpuRef", *feeds)


def test_a_negative_size_at_run_time_raises():
    model = load(model_of([node("ConstantOfShape", "s")], {"s": np.int64([1])}))
    with pytest.raises(ann.InvalidArgumentError, match="-2 as a size"):
        model(np.int64([-2]))


def _between_conversions(op, shape, weights, axis, relu, **attributes):
    channels = 1 if axis is None else weights.shape[axis]
    scales = floats(channels, low=0.002, high=0.004).reshape(() if axis is None else -1)
    constants = {
        "w": weights, "ws": scales, "wz": np.zeros(scales.shape, np.int8), "xs": 0.02, "xz": np.uint8(120),
        "ys": 0.01, "yz": np.uint8(100),
    }  # fmt: skip
    nodes = [
        node("DequantizeLinear", "x xs xz", "real"),
        node("DequantizeLinear", "w ws wz", "weights", axis=axis or 0),
        node(op, "real weights", "sums", name="product", **attributes),
        node("Relu" if relu else "Identity", "sums", "active"),
        node("QuantizeLinear", "active ys yz"),
    ]
    feeds = {"x": integers(*shape, high=256, dtype=np.uint8)}
    return model_of(nodes, feeds, constants), feeds


@pytest.mark.parametrize(
    ("op", "shape", "weights", "axis", "attributes"),
    [
        ("Conv", (1, 4, 6, 5), (6, 4, 3, 3), 0, {"pads": [1] * 4}),
        ("Conv", (1, 4, 6, 5), (8, 1, 3, 3), 0, {"group": 4}),
        ("Conv", (2, 4, 9), (6, 4, 3), 0, {}),
        ("ConvTranspose", (1, 4, 3, 3), (4, 5, 2, 2), 1, {"strides": [2, 2]}),
        ("Gemm", (3, 8), (5, 8), 0, {"transB": 1}),
        ("MatMul", (2, 3, 8), (8, 5), 1, {}),
        ("MatMul", (2, 3, 8), (2, 8, 5), None, {}),
    ],
)
def test_quantized_groups_run_in_integers(backend, op, shape, weights, axis, attributes):
    weights = integers(*weights, low=-127, high=128, dtype=np.int8)
    model, feeds = _between_conversions(op, shape, weights, axis, relu=axis == 0, **attributes)
    assert_like_peer(model, backend, feeds, steps=1)
    tensors = [tensor for layer in ann.parse(model.SerializeToString()).layers for tensor in layer.outputs]
    assert not any(tensor.info.data_type.is_float for tensor in tensors)


def test_same_padding_centres_windows_that_leave_gaps(backend):
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(1, 1, 6)}
    pool = node("AveragePool", "x", kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER")
    assert load(model_of([pool], feeds), backend)(feeds["x"]).tolist() == [[[1, 4]]]


def test_an_output_may_be_listed_twice(backend):
    model = model_of([node("Neg", "x"), node("Abs", "x", "y_1")], X, outputs="y y y_1 x x")
    loaded = assert_like_peer(model, backend, X)
    assert [spec.name for spec in loaded.outputs] == ["y", "y_1_1", "y_1", "x", "x_4"]
    first, second, *_ = loaded(X["x"])
    assert not np.shares_memory(first, second)
