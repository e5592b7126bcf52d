"""GpuAcc's models in the plan cache."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from armnn_backends.cl import constants
from conformance import relative_error
from onnx_files import floats, model_of, node, peer

import armnn_py as ann

pytestmark = pytest.mark.usefixtures("gpu")
X = floats(20, 2, 64)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A loop and a product."""
    monkeypatch.setenv("ARMNN_PY_CACHE", str(tmp_path / "cache"))
    weights = {"w": floats(1, 24, 64) / 8, "r": floats(1, 24, 8) / 8, "last": floats(8, 2048)}
    nodes = [node("GRU", "x w r", "h", hidden_size=8), node("MatMul", "h last")]
    path = tmp_path / "model.onnx"
    path.write_bytes(model_of(nodes, {"x": X}, weights, free=[0]).SerializeToString())
    return path


def is_from_the_cache(model):
    return not model._package.network.planner.is_made


def test_a_warm_start_imports_neither_a_parser_nor_layers(file):
    expected = ann.load(file, ["GpuAcc", "CpuAcc"])(X)
    np.save(file.with_name("x.npy"), X)
    script = f"""
import sys, numpy as np, armnn_py as ann
np.save({str(file.with_name("y.npy"))!r}, ann.load({str(file)!r}, ["GpuAcc", "CpuAcc"])(np.load(sys.argv[1])))
print([name for name in sys.modules if {{"onnx", "numba", "parsers", "layers"}} & {{*name.split(".")}}])
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, file.with_name("x.npy")], text=True) == "[]\n"
    )
    np.testing.assert_array_equal(np.load(file.with_name("y.npy")), expected)


def test_a_cached_model_does_all_that_another_does(file, monkeypatch):
    first = ann.load(file, ["GpuAcc"])
    with ann.Profiler() as before:
        expected = first(X)
    model = ann.load(file, ["GpuAcc"])
    with ann.Profiler() as after:
        np.testing.assert_array_equal(model(X), expected)
    assert [event[:3] for event in before.events] == [event[:3] for event in after.events]
    own, other = ann.get_backend("GpuAcc")._device.queue, cl.CommandQueue(cl.create_some_context(False))
    np.testing.assert_array_equal(model(cl.array.to_device(own, X)).get(), expected)
    assert is_from_the_cache(model)

    sizes, start = [], constants.DeviceConstant.__init__
    with monkeypatch.context() as patch:
        patch.setattr(constants.DeviceConstant, "__init__", lambda *x: sizes.append(x[2].nbytes) or start(*x))
        longer = floats(200, 2, 64)
        assert relative_error(model(longer), peer(file)({"x": longer})[0]) < 1e-5
    assert max(sizes, default=0) < 8 * 2048 * 4  # the new plan has found the weights on the device
    again = ann.load(file, ["GpuAcc"])
    again(longer)
    assert is_from_the_cache(again)
    np.testing.assert_array_equal(again(cl.array.to_device(other, X)).get(), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ann.load(file, ["GpuAcc"])))(X), expected)


def test_plans_are_for_one_kind_of_device_and_one_tuning(file, device, request):
    ann.load(file, ["GpuAcc"])(X)
    assert is_from_the_cache(ann.load(file, ["GpuAcc"]))
    assert not is_from_the_cache(ann.load(file, ["GpuAcc"], tune=True))
    tuning = {"format": "armnn_py GpuAcc tuning 1", "devices": {device.identity: {"a problem": [1]}}}
    (file.parent / "cache" / "tuning.json").write_text(json.dumps(tuning))
    assert not is_from_the_cache(ann.load(file, ["GpuAcc"]))
    request.getfixturevalue("pretend")
    assert not is_from_the_cache(ann.load(file, ["GpuAcc"]))
