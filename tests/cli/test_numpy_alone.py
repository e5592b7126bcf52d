"""The commands and the drop-in modules in a Python that finds numpy and this package, and nothing else."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import armnn_backends.neon_like
import numpy as np
import onnx
import pytest
from media import test_boxes as yolo
from onnx_files import floats, model_of, node
from PIL import Image

import armnn_py
from armnn_py.ahead_of_time import files
from armnn_py.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the environment is made of links")
WEIGHTS = np.float32(np.sin(np.arange(3 * 4)).reshape(3, 4))
X = np.float32(np.arange(6).reshape(2, 3))
TRUSTED = "model.compiled --trust-compiled"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    (site := folder / "site").mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    (site / "armnn_py").symlink_to(Path(armnn_py.__file__).parent)
    (site / "armnn_backends").symlink_to(Path(armnn_backends.neon_like.__file__).parents[1])
    (info := site / "armnn_py-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: armnn-py\n")
    points = importlib.metadata.distribution("armnn-py").read_text("entry_points.txt")
    (info / "entry_points.txt").write_text(points)
    model = model_of([node("MatMul", "x w")], {"x": floats(2, 3)}, {"w": WEIGHTS}, free=[0])
    onnx.save(model, folder / "model.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "THREAD_COUNTS", (1,))
        assert main(f"compile {folder}/model.onnx -s x=2..6,3 -o {folder}/model.compiled".split()) == 0
    np.save(folder / "x.npy", X)
    np.savetxt(folder / "x.csv", X, delimiter=",")
    (folder / "x.mp4").touch()
    Image.new("RGB", (3, 2)).save(folder / "x.png")
    return folder


def python(folder, *words, code=0):
    """Gives what it printed, or its errors if it is to fail."""
    env = os.environ | {
        "PYTHONPATH": str(folder / "site"),
        "ARMNN_PY_CACHE": "",
        "XDG_CACHE_HOME": str(folder),
    }
    done = subprocess.run([sys.executable, "-S", *words], cwd=folder, env=env, text=True, capture_output=True)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def command(folder, line, code=0):
    printed = python(folder, "-m", "armnn_py", *line.split(), code=code)
    return json.loads(printed) if "--json" in line else printed


def test_devices(folder):
    found = command(folder, "devices --json")
    assert found["cpu"]["target"] == found["cpu"]["compiled_targets"][0] and found["cache"] is None
    reasons = {entry["name"]: entry["reason"] for entry in found["backends"]}
    assert reasons["CpuRef"] is None and "pip install pyopencl" in reasons["GpuAcc"]
    assert "pip install" in reasons["CpuAcc"]


def test_run(folder):
    for run in command(folder, f"run {TRUSTED} --input x.npy x.csv --json")["runs"]:
        np.testing.assert_allclose(run["outputs"][0]["values"], X @ WEIGHTS, atol=1e-5)


def test_bench_profile_and_inspect(folder):
    timed = command(folder, f"bench {TRUSTED} -s 2..6,3 --iterations 3 --json")
    assert [(row["name"], row["runs"]) for row in timed["results"]] == [("CpuAcc", 3)]
    (layer,) = command(folder, f"profile {TRUSTED} --json")["layers"]
    assert layer["share"] == 1 and layer["types"] != ["(inserted)"]
    assert "axis 0 of x takes 2..6\n" in command(folder, f"inspect {TRUSTED}")


@pytest.mark.parametrize(
    ("line", "package"),
    [
        (f"run {TRUSTED} --input x.png", "pillow"),
        (f"run {TRUSTED} --input x.mp4", "av"),
        ("run model.onnx", "onnx"),
        ("compile model.onnx -o y", "onnx"),
    ],
)
def test_a_missing_package_gets_one_line(folder, line, package):
    (error,) = command(folder, line, code=4).splitlines()
    assert error.endswith(f"pip install {package}")


def test_frames_to_labelled_boxes(folder, monkeypatch):
    boxes, scores = yolo.candidates(yolo.CELLS)
    (folder / "yolo.onnx").write_bytes(yolo.giving(yolo.v8_head(boxes, scores)))
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    assert main(f"compile {folder}/yolo.onnx -o {folder}/yolo.compiled --picture fit=letterbox".split()) == 0
    np.save(folder / "frame.npy", yolo.FRAME)
    for overlap in (0, 0.3, 1):
        line = f"run yolo.compiled --trust-compiled --json --input frame.npy --max-overlap {overlap}"
        found, expected = command(folder, line)["detections"], yolo.by_opencv(boxes, scores, overlap=overlap)
        assert [x["label"] for x in found] == [yolo.NAMES[int(x)] for x in expected[:, 0]]
        np.testing.assert_allclose([x["pixels"] for x in found], yolo.in_frame(expected)[:, 2:], atol=1e-3)


def test_the_onnx_runtime_module(folder):
    program = """
import numpy as np, armnn_py, armnn_py.onnxruntime
armnn_py.onnxruntime.install(trust_compiled=True)
import onnxruntime
session = onnxruntime.InferenceSession("model.compiled")
print(session.run(None, {session.get_inputs()[0].name: np.load("x.npy")})[0].tolist())
for load in onnxruntime.InferenceSession, armnn_py.load:
    try:
        load("model.onnx")
    except armnn_py.ArmnnError as error:
        print(error)
"""
    values, *errors = python(folder, "-c", program).splitlines()
    np.testing.assert_allclose(json.loads(values), X @ WEIGHTS, atol=1e-5)
    assert [error.endswith("pip install onnx") for error in errors] == [True, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --precision float16", "--precision cannot change"),
        ("run -p", "-p needs the model's layers"),
        ("inspect --dot", "--dot needs the model's layers"),
        ("bench -c CpuRef", "CpuAcc alone"),
        ("profile -s 2,4", "must have shape"),
    ],
)
def test_what_a_compiled_file_cannot_do(folder, cli, line, message):
    name, _, flags = line.partition(" ")
    assert message in cli(name, folder / "model.compiled", "--trust-compiled", *flags.split(), code=2)


def test_exec(folder):
    (folder / "program.py").write_text("""
import numpy as np, onnxruntime, pyarmnn
from tflite_runtime.interpreter import Interpreter
x, runner = np.load("x.npy"), Interpreter("model.compiled").get_signature_runner()
(y,) = onnxruntime.InferenceSession("model.compiled").run(None, {"x": x})
print([y.tolist(), runner(x=x)["y"].tolist()])
""")
    printed = command(folder, "exec --trust-compiled program.py")
    np.testing.assert_allclose(json.loads(printed), [X @ WEIGHTS] * 2, atol=1e-5)
    assert "is a program" in command(folder, "exec program.py", code=1)
