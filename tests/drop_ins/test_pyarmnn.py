"""The same programs through the real PyArmNN and through ours."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pyarmnn_programs
import pytest
from conftest import missing
from PIL import Image
from pyarmnn_programs import PROGRAMS, ROWS, Session, Spec, classify, i32, public_names, u8

import armnn_py.pyarmnn as ann

SYSTEM_PYTHON = "/usr/bin/python3"


def run_real(folder, *arguments):
    probe = [SYSTEM_PYTHON, "-I", "-c", "import pyarmnn"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
        missing("the real PyArmNN is absent: apt-get install python3-pyarmnn libarmnn-cpuref-backend22")
    subprocess.run(
        [SYSTEM_PYTHON, "-I", pyarmnn_programs.__file__, folder / "real.json", *arguments], check=True
    )
    return json.loads((folder / "real.json").read_text())


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return run_real(tmp_path_factory.mktemp("pyarmnn"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(real, backend, name):
    for ours, theirs in zip(PROGRAMS[name](ann, backend), real[name], strict=True):
        if not isinstance(theirs, dict):
            assert ours == theirs
            continue
        assert (ours["dtype"], np.shape(ours["values"])) == (theirs["dtype"], np.shape(theirs["values"]))
        relative = {"Float32": 1e-5, "Float16": 2e-3}.get(theirs["type"], 0)
        steps = 1 if theirs["type"].startswith("Q") else 0
        np.testing.assert_allclose(ours["values"], theirs["values"], relative, relative + steps)


def test_every_name_exists_with_its_value(real):
    ours = json.loads(json.dumps(public_names(ann)))
    assert len(real["names"]) > 400
    assert {name: ours.get(name, "absent") for name in real["names"]} == real["names"]


@pytest.fixture(scope="module")
def real_classification(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classify")
    photo = Image.open(models / "chelsea.png").convert("RGB").resize((192, 192), Image.Resampling.BILINEAR)
    np.save(folder / "pixels.npy", np.asarray(photo))
    arguments = str(models / "mobilenet_v1_0.75_192_uint8.tflite"), str(folder / "pixels.npy")
    return arguments, run_real(folder, *arguments)


def test_a_parsed_model_has_the_same_bindings_and_top_class(real_classification, backend):
    arguments, expected = real_classification
    assert classify(ann, backend, *arguments) == expected
    assert expected[-1] == 286


def test_the_onnx_parser_matches_onnx_runtime(models):
    session, parser = Session(ann, "CpuRef"), ann.IOnnxParser()
    session.net = parser.CreateNetworkFromBinaryFile(str(models / "mnist_cnn.onnx"))
    x = session.data((1, 1, 28, 28))
    inputs = ann.make_input_tensors([parser.GetNetworkInputBindingInfo("Input3")], [x])
    outputs = ann.make_output_tensors([parser.GetNetworkOutputBindingInfo("Plus214_Output_0")])
    session.runtime.EnqueueWorkload(session.load(), inputs, outputs)
    expected = onnxruntime.InferenceSession(models / "mnist_cnn.onnx").run(None, {"Input3": x})
    np.testing.assert_allclose(ann.workload_tensors_to_ndarray(outputs), expected, 1e-4, 1e-4)


def cycle(s):
    layer = s.net.AddFloorLayer()
    s.wire(layer, [], [ROWS])
    layer.GetOutputSlot(0).Connect(layer.GetInputSlot(0))
    s.load()


def zero_stride(s):
    layer = s.net.AddConvolution2dLayer(ann.Convolution2dDescriptor(), s.constant((1, 1, 1, 1)))
    s.run(layer, [(1, 1, 2, 2)], [(1, 1, 2, 2)])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (cycle, "cycle"),
        (zero_stride, "strides"),
        (lambda s: s.runtime.EnqueueWorkload(7, [], []), "id 7"),
        (lambda s: s.net.AddFloorLayer().GetInputSlot(1), "input slot 1"),
        (lambda s: s.run(s.net.AddAdditionLayer(), [ROWS, (3, 4)], [ROWS]), "broadcast"),
        (
            lambda s: s.run(
                s.net.AddActivationLayer(s.descriptor("Activation", Function=99)), [ROWS], [ROWS]
            ),
            "99",
        ),
    ],
)
def test_where_the_real_one_aborts_we_raise(action, message):
    with pytest.raises(RuntimeError, match=message):
        action(Session(ann, "CpuRef"))


def test_profiling_data_has_each_workload(backend):
    session = Session(ann, backend)
    session.wire(session.net.AddFloorLayer(), [ROWS], [ROWS])
    network, bindings = session.load(), [(0, session.info(ROWS))]
    profiler = session.runtime.GetProfiler(network)
    profiler.EnableProfiling(True)
    for _ in range(2):
        inputs = ann.make_input_tensors(bindings, [session.data(ROWS)])
        session.runtime.EnqueueWorkload(network, inputs, ann.make_output_tensors(bindings))
    whole, workloads = ann.get_profiling_data(profiler)
    assert (whole["time_unit"], len(whole["execution_time"])) == ("us", 2)
    assert [(data["backend"], len(data["execution_time"])) for data in workloads.values()] == [(backend, 2)]


def test_layers_that_the_real_one_cannot_run_from_python():
    session = Session(ann, "CpuRef")
    assert session.run(session.net.AddRankLayer(), [ROWS], [i32((1,))])[0]["values"] == [2]

    # With zero weights every gate is one half and the candidate is 0, so the cell state halves.
    session, params = Session(ann, "CpuRef"), ann.QuantizedLstmInputParams()
    for name in (name for name in dir(params) if name.startswith("m_")):
        spec, zero = (i32((2,), 2**-14), 0) if "Bias" in name else (u8((2, 2), 2**-7), 128)
        setattr(params, name, session.constant(spec, np.full_like(session.data(spec), zero)))
    hidden, cell = u8((1, 2), 2**-7), Spec((1, 2), "QSymmS16", 2**-11)
    arrays = [session.data(hidden), np.array([2048, -4096], np.int16), session.data(hidden)]
    c, h = session.run(
        session.net.AddQuantizedLstmLayer(params), [hidden, cell, hidden], [cell, hidden], arrays
    )
    np.testing.assert_allclose(c["values"], [[1024, -2048]], atol=1)
    np.testing.assert_allclose(h["values"], 128 + 64 * np.tanh([[0.5, -1]]), atol=1)


def test_the_debug_option_prints_tensors_and_the_graph_is_drawn(capsys, tmp_path):
    session = Session(ann, "CpuRef")
    options = ann.OptimizerOptions(False, True)
    (result,) = session.run(session.net.AddFloorLayer("floor"), [ROWS], [ROWS], options=options)
    printed = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (printed["layerName"], printed["data"]) == ("floor", result["values"])
    optimized, _ = ann.Optimize(session.net, [ann.BackendId("CpuRef")], session.runtime.GetDeviceSpec())
    optimized.SerializeToDot(str(tmp_path / "net.dot"))
    assert r"LayerName : floor\lLayerType : Floor\lBackendID : CpuRef" in (tmp_path / "net.dot").read_text()
