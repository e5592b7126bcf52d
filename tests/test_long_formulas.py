"""Sizes whose formulas build on each other: time and bytes grow with their number, not with their paths."""

import pickle

import numpy as np
import onnx
import pytest
from onnx_files import floats, model_of, node, peer

import armnn_py as ann
from armnn_py import dims

END = 2**63 - 1


def rolls(count):
    """As PyTorch exports `roll`."""
    nodes = []
    for k in range(count):
        nodes += [
            node("Slice", f"x{k} shift end axis", f"tail{k}"),
            node("Slice", f"x{k} zero shift axis", f"head{k}"),
            node("Concat", f"tail{k} head{k}", f"x{k + 1}", axis=2),
        ]
    constants = {"shift": [-3], "end": [END], "zero": [0], "axis": [2]}
    return model_of(nodes, {"x0": floats(1, 4, 9)}, constants, f"x{count}", free=[2])


def wavenet(count):
    """Each layer's skip is cropped to the length of its convolution."""
    nodes = []
    for k in range(count):
        nodes += [
            node("Conv", f"x{k} w", f"c{k}", dilations=[1 + k % 2]),
            node("Shape", f"c{k}", f"length{k}", start=2),
            node("Neg", f"length{k}", f"start{k}"),
            node("Slice", f"x{k} start{k} end axis", f"skip{k}"),
            node("Add", f"c{k} skip{k}", f"x{k + 1}"),
        ]
    constants = {"w": floats(4, 4, 2) / 50, "end": [END], "axis": [2]}
    return model_of(nodes, {"x0": floats(1, 4, 9)}, constants, f"x{count}", free=[2])


@pytest.mark.parametrize("make", [rolls, wavenet])
def test_forty_layers_load_run_save_and_pickle(make, tmp_path):
    onnx.save(file := make(40), path := tmp_path / "model.onnx")
    ann.parse(path).save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < 300_000
    model = ann.load(path)
    for each in (model, pickle.loads(pickle.dumps(model)), ann.load(tmp_path / "saved", ["CpuRef"])):
        for x in (floats(1, 4, 100), floats(1, 4, 77)):
            np.testing.assert_allclose(each(x), peer(file)({"x0": x})[0], atol=1e-4)


def test_a_deep_formula_is_compared_evaluated_and_pickled_without_recursion():
    def built(size):
        for k in range(3000):
            size = dims.maximum(size - 1, 0) + dims.minimum(size, k % 3)
        return size

    size, content = built(dims.symbol("n")), pickle.dumps(built(dims.symbol("n")))
    assert pickle.loads(content) == size != built(dims.symbol("m")) and len(content) < 300_000
    assert [dims.Binding({"n": n})(size) for n in (0, 5000)] == [built(0), built(5000)]
