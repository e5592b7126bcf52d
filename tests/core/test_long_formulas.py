"""Sizes whose formulas build on each other: time and bytes grow with their number, not with their paths."""

import pickle

import numpy as np
import onnx
import pytest
from long_formulas import rolls, wavenet
from onnx_files import floats, peer

import armnn_py as ann
from armnn_py.core.sizes import dims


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
