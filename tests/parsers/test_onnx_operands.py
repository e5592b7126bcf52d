"""Operands that are usually constants may come from inputs; and inputs that are usually alike may differ."""

import os

import numpy as np
import onnx_cases
import pytest
from onnx import helper
from onnx_files import assert_like_peer, constant, floats, load, model_of, node

import armnn_py as ann

X = {"x": floats(2, 3, 4)}


def _has_small_constants(case):
    return any(x is not None and np.size(x) <= 8 for x in case.inputs[case.fed :])


@pytest.mark.parametrize(
    "case", [*filter(_has_small_constants, onnx_cases.CASES)], ids=lambda case: case.name
)
def test_every_constant_may_be_an_input(case):
    model, feeds = onnx_cases.model_and_feeds(case._replace(fed=len(case.inputs)), free=False)
    assert_like_peer(model, "CpuRef", feeds, steps=case.steps)


@pytest.mark.parametrize(
    ("op", "names", "values", "attributes"),
    [
        ("ReduceMean", "x a", [[[0, -1]], [[2, 1]]], {"keepdims": 0}),
        ("Unsqueeze", "x a", [[[0, 4]], [[-2, 1]]], {}),
        ("Slice", "x a b c d", [[[0], [9], [2], [3]], [[-1], [-9], [1], [-2]]], {}),
        ("Range", "a b c", [[1, 9, 3], [7, 0, -2], [3, 3, 1]], {}),
        ("Resize", "x - a", [[[1.0, 2.0, 1.5]], [[1.0, 0.7, 1.0]]], {"mode": "linear"}),
    ],
)
def test_one_model_serves_every_value(backend, op, names, values, attributes):
    feeds = [X | {k: constant(v) for k, v in zip("abcd", row, strict=False)} for row in values]
    assert_like_peer(model_of([node(op, names, **attributes)], feeds[0]), backend, *feeds)


def test_suppression_takes_its_limits_from_inputs(backend):
    limits = [(5, 0.4, 0.2), (30, 0.1, -1.0), (0, 0.5, 0.0)]
    data = {"boxes": onnx_cases.BOXES, "scores": floats(2, 3, 30)}
    feeds = [data | {"a": np.int64([a]), "b": np.float32([b]), "c": np.float32([c])} for a, b, c in limits]
    assert_like_peer(model_of([node("NonMaxSuppression", "boxes scores a b c")], feeds[0]), backend, *feeds)


def test_any_number_of_regions_is_aligned(backend):
    feeds = [
        {"x": onnx_cases.IMAGE, "regions": onnx_cases.REGIONS[:count] / 2, "images": np.arange(count) % 2}
        for count in (5, 0, 1)
    ]
    align = node("RoiAlign", "x regions images", output_height=2, output_width=2, sampling_ratio=2)
    assert_like_peer(model_of([align], feeds[0], free={"regions": (0,), "images": (0,)}), backend, *feeds)


@pytest.mark.parametrize(
    ("op", "names", "values"),
    [("ReduceSum", "x a", [[3]]), ("Squeeze", "x a", [[1]]), ("Range", "a b c", [0, 5, 0])],
)
def test_a_wrong_operand_raises_in_the_run(op, names, values):
    feeds = X | {name: np.int64(value) for name, value in zip("abc", values, strict=False)}
    model = load(model_of([node(op, names)], feeds))
    with pytest.raises(ann.InvalidArgumentError):
        model.run(feeds)


def test_input_shapes_are_asked_for_only_where_they_help():
    attention = node("com.microsoft.MultiHeadAttention", "q q q", num_heads=1)  # its scale needs the depth
    with pytest.raises(ann.UnsupportedError, match="pass input_shapes"):
        load(model_of([attention], {"q": floats(1, 2, 4)}, free=(2,)))
    nodes = [node("ConstantOfShape", "s", "q"), attention]
    with pytest.raises(ann.UnsupportedError, match=r"values of inputs \['s'\]$") as error:
        load(model_of(nodes, X | {"s": np.int64([1, 2, 4])}, free={"x": (0,)}))
    assert "input_shapes" not in str(error.value)


def _concatenation():
    model = model_of([node("Concat", "a b", axis=1)], dict.fromkeys("ab", np.int64([[1]])), free=(1,))
    for entry in model.graph.input:
        entry.type.tensor_type.shape.dim[1].dim_param = "seq"
    return model


def test_dimensions_of_one_name_may_differ(backend):
    model = load(_concatenation(), backend)
    assert model([[1, 2]], [[3]]).tolist() == [[1, 2, 3]]
    assert model.run({"a": [[1]], "b": [[2, 3]]})["y"].tolist() == [[1, 2, 3]]
    assert model([[1]], [[3]]).tolist() == [[1, 3]]
    assert load(_concatenation(), backend, input_shapes={"a": (1, 2), "b": (1, 1)}).outputs[0].shape == (1, 3)


def _with_gain():
    model = model_of([node("Mul", "x gain")], {"x": np.float32([3])}, {"gain": [2.0]})
    model.graph.input.append(helper.make_tensor_value_info("gain", 1, [1]))
    return model


def test_an_input_with_an_initializer_may_be_fed(backend):
    model = load(_with_gain(), backend)
    assert [spec.name for spec in model.inputs] == ["x"]
    assert model.run({"x": [3]})["y"].tolist() == [6]
    assert model.run({"x": [3], "gain": [10]})["y"].tolist() == [30]
    assert model([3]).tolist() == [6]
    with pytest.raises(ann.InvalidArgumentError, match="the inputs are"):
        model.run({"x": [3], "gian": [10]})


def test_a_file_that_has_changed_is_not_read_again(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(_with_gain().SerializeToString())
    model = ann.load(path, ["CpuRef"])
    os.truncate(path, 5)
    assert model([3]).tolist() == [6]
    assert model.run({"x": [3], "gain": [10]})["y"].tolist() == [30]
