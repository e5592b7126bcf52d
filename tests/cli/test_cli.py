"""The `armnn-py` command, on small saved networks and on real models."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import armnn_py as ann
from armnn_py import DataType, LayerType, TensorInfo
from armnn_py.backend import registry

AWKWARD = 'a "na\\me" {x|y} <b>\n\x1b[31m'
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def save_echo(*infos, path="echo"):
    """A network that gives its inputs a, b ... back as A, B ..."""
    network = ann.Network()
    for name, info in zip("ab", infos, strict=False):
        network.add_output(name.upper(), network.add_input(name, info))
    network.save(path)


def save_small():
    network = ann.Network()
    x = network.add_input("x", TensorInfo((None, 6, 6, 3)))
    weights = network.add_constant(np.random.default_rng(0).normal(size=(4, 3, 3, 3)))
    nhwc = ann.Convolution2dDescriptor(data_layout=ann.DataLayout.NHWC)
    x = network.add(LayerType.Convolution2d, [x, weights], nhwc, name=AWKWARD)
    x = network.add(LayerType.Floor, x, name="floor")
    x = network.add(LayerType.FullyConnected, [x, network.add_constant(np.eye(64, 5))], name="dense")
    network.add_output("y", x)
    network.save("small")


def echoed(cli, line):
    return np.array(cli(f"run echo -c CpuRef --json {line}")["outputs"][0]["values"])


@pytest.mark.parametrize(
    "model", ["mobilenet_v1_0.75_192_uint8", "mobilenet_v2_1.0_224_int8", "mobilenet_v1_0.25_224_float"]
)
def test_run_classifies_a_photo(cli, models, model):
    photo, labels = models / "chelsea.png", models / "imagenet_labels.txt"
    lines = cli("run", models / f"{model}.tflite", "--input", photo, "--labels", labels).splitlines()
    assert lines[3].split()[0] == "286" and lines[3].endswith("Egyptian cat")


def test_run_lists_detections(cli, models):
    files = models / "ssd_mobilenet_v1_coco_uint8.tflite", "--input", models / "coffee.png"
    assert (
        cli("run --json", *files, "--labels", models / "coco_labels.txt")["detections"][0]["label"] == "cup"
    )


def test_photos_give_what_the_clean_one_gives(cli):
    save_echo(TensorInfo((1, 4, 6, 3), DataType.QAsymmU8))
    clean, grey = Image.fromarray(PIXELS), PIXELS[..., 0]
    turned = Image.Exif()
    turned[0x0112] = 6  # the camera was held on its side
    clean.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=turned)
    clean.convert("RGBA").save("alpha.png")
    clean.quantize(256).save("palette.png", transparency=bytes([255] * 24))
    for name in ("turned", "alpha", "palette"):
        np.testing.assert_array_equal(echoed(cli, f"--input {name}.png")[0], PIXELS, name)
    Image.fromarray(grey).save("grey.png")
    Image.fromarray(grey).convert("LA").save("grey_alpha.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    for name in ("grey", "grey_alpha", "deep"):
        np.testing.assert_array_equal(echoed(cli, f"--input {name}.png")[0], np.dstack([grey] * 3), name)


@pytest.mark.parametrize(
    ("info", "flags", "expected"),
    [
        (TensorInfo((1, 4, 6, 3)), "", PIXELS / 127.5 - 1),
        (TensorInfo((1, 4, 6, 3), DataType.QAsymmS8), "", PIXELS - 128.0),
        (TensorInfo((1, 4, 6, 3), DataType.QAsymmS8, 0.5, -128), "--std 2", PIXELS - 128.0),
        (TensorInfo((None, None, None, 3)), "--mean 1,2,3 --std 2", (PIXELS - [1, 2, 3]) / 2),
        (TensorInfo((1, 3, 4, 6)), "--mean 0 --bgr", PIXELS.transpose(2, 0, 1)[::-1]),
        (TensorInfo((1, 4, 4, 3)), "--mean 0 --crop", PIXELS[:, 1:5]),
        (TensorInfo((1, 4, 6)), "--mean 0", np.asarray(Image.fromarray(PIXELS).convert("L"))),
    ],
)
def test_a_photo_is_scaled_and_arranged(cli, info, flags, expected):
    save_echo(info)
    Image.fromarray(PIXELS).save("photo.png")
    np.testing.assert_allclose(echoed(cli, f"--input photo.png {flags}")[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        b"ant\nbig bee\ncat", b"ant\r\nbig bee\r\ncat\r\n\r\n", b"ant\rbig bee\rcat\r", b"\nbig bee\ncat\n",
        b"\xef\xbb\xbf0 ant\n1  big bee\n2 cat", b"2:cat\n1: big bee\n", b"1\tant\n2\tbig bee\n3\tcat\n",
        b"background\nant\nbig bee\ncat", b"ant\nbig bee\n7 up",
    ],
)  # fmt: skip
def test_label_files(cli, content):
    save_echo(TensorInfo((1, 3)))
    Path("labels").write_bytes(content)
    assert cli("run echo -c CpuRef --json --input 1,9,2 --labels labels")["top"][0]["label"] == "big bee"


def test_arrays_and_numbers_come_in(cli):
    save_echo(TensorInfo((1, 2, 2), DataType.QAsymmU8, 0.5, 10), TensorInfo((None,)))
    a = np.array([[1, 2], [3, 4]])
    np.save("a.npy", a)
    np.savez("both.npz", b=[5.0], a=a)
    Path("a.txt").write_text("1 2\r\n3\t4\n")
    for line in (
        "--input a.npy 5", "--input b=5 --input a=a.txt", "--input both.npz", "--input [[1,2],[3,4]] 5",
        "--input=-4.5,-4,-3.5,-3 --input 5 -q", "-i b --input 5 -d a.txt",
    ):  # fmt: skip
        np.testing.assert_array_equal(echoed(cli, line), [a], line)


def test_outputs_go_to_files(cli):
    save_echo(TensorInfo((2,), DataType.QAsymmU8, 0.5, 10), TensorInfo((1,)))
    for flags in ("--output all.npz", "--output folder", "-o B --output b.npy", "-l -w a.txt,b.txt"):
        cli(f"run echo -c CpuRef --input 12,13 0.25 {flags}")
    assert {name: x.tolist() for name, x in np.load("all.npz").items()} == {"A": [12, 13], "B": [0.25]}
    assert (np.load("folder/A.npy").tolist(), np.load("b.npy").tolist()) == ([12, 13], [0.25])
    assert Path("a.txt").read_text().split() == ["1", "1.5"]


def test_an_execute_network_command_line(cli):
    save_small()
    text = cli("-m small -f armnn-binary -c CpuRef -i x -s 2,6,6,3 -y float -o y --iterations 2 -p -v -e")
    assert "layer floor: float32[2, 4, 4, 4]" in text and "Execute_#4" in text and "\x1b" not in text
    assert Path("small.dot").read_text().startswith("digraph")
    assert "slower than" in cli("-m small -c CpuRef -r 0.000001", code=1)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run", 2, "name a model"),
        ("run absent.tflite", 3, "absent.tflite"),
        ("run junk", 3, "model"),
        ("run echo -c Npu", 4, "no backend 'Npu'"),
        ("run echo --input absent.png", 2, "neither a file"),
        ("run echo --input junk", 2, "not a picture"),
        ("run echo --input 1,2,3", 2, "3 numbers"),
        ("run echo --input 1,2 3,4", 2, "too many"),
        ("run echo --input 0.5,1", 2, "--quantize-input"),
        ("run echo --input pickled.npy", 2, "cannot be read"),
        ("run echo -s 1,x2y", 2, "a shape is written"),
        ("run echo -s 3,2", 2, "must have shape"),
        ("run echo --labels absent", 2, "absent"),
        ("run echo --output absent/y.npy", 2, "absent"),
        ("run echo --threads -1", 2, "threads"),
    ],
)
def test_errors_have_a_message_and_an_exit_code(cli, line, code, message):
    save_echo(TensorInfo((1, 2), DataType.QAsymmU8))
    Path("junk").write_bytes(b"\xff\x00junk")
    np.save("pickled.npy", np.array([{}, {}]))
    assert message in cli(line, code=code)
    assert message in cli(line + " --json", code=code)["message"]


class FaultyBackend(ann.Backend):
    """Takes only Floor, and rounds up."""

    id = "Faulty"

    def __init__(self, options):
        def build(request):
            return lambda: np.ceil(request.inputs[0].array, out=request.outputs[0].array)

        super().__init__(options)
        self.kernels = {LayerType.ElementwiseUnary: ann.Kernel(build)}


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    ann.register_backend(FaultyBackend)


def test_inspect(cli, faulty):
    save_small()
    report = cli("inspect small -c Faulty,CpuRef --json")
    assert report["inputs"][0]["shape"] == [None, 6, 6, 3]
    layers = [(layer["macs"], layer["backend"]) for layer in report["layers"]]
    assert layers == [(4 * 4 * 4 * 27, "CpuRef"), (0, "Faulty"), (64 * 5, "CpuRef")]
    assert report["weight_bytes"] == 4 * (4 * 27 + 64 * 5)
    assert "Faulty declined layer 2, dense: Faulty has no FullyConnected" in cli(
        "inspect small -c Faulty CpuRef"
    )
    drawing = cli("inspect small --dot")
    assert r"a \"na\\me\" \{x\|y\} \<b\>" in drawing and drawing.count("->") == 4


def test_compare_names_the_first_wrong_layer_and_no_later_one(cli, faulty):
    save_small()
    report = cli("compare small -c Faulty --json", code=1)
    assert [layer["diverges"] for layer in report["layers"]] == [False, True, False]
    assert cli("compare small -c Faulty", code=1).endswith("First layer that diverges: floor\n")


def test_compare_passes_a_right_backend(cli, models, backend):
    report = cli(f"compare --json -c {backend}", models / "mlperf_resnet8_int8.tflite")
    assert report["agree"] and {layer["backend"] for layer in report["layers"]} == {backend}


def test_profile_says_where_the_cpu_is_faster(cli, gpu, monkeypatch):
    """The GPU's dense layer is said to take a second, and its other kernels no time."""
    from armnn_backends.cl.launch import ClInstance

    timed = ClInstance.timed

    def slow(self):
        return [x._replace(duration=1.0 if "dense" in x.layers.layers else 1e-12) for x in timed(self)]

    monkeypatch.setattr(ClInstance, "timed", slow)
    save_small()
    (part,) = cli("profile small -c GpuAcc CpuAcc --runs 2 --json")["on_the_cpu"]["faster"]
    assert "dense" in part["layers"] and part["cpu_ms"] < 1000 <= part["time_ms"]
    assert "layers that are faster there" in cli("profile small -c GpuAcc CpuAcc --runs 2")
    assert "on_the_cpu" not in cli("profile small -c GpuAcc --runs 2 --json")


def test_profile(cli, backend):
    save_small()
    report = cli(f"profile small -c {backend} --runs 3 --json --trace trace.json --armnn-json armnn.json")
    assert sum(layer["macs"] for layer in report["layers"]) == 4 * 4 * 4 * 27 + 64 * 5
    assert sum(layer["share"] for layer in report["layers"]) == pytest.approx(1)
    spans = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum("dense" in span["name"] and span["cat"] == backend for span in spans) >= 3
    execute = json.loads(Path("armnn.json").read_text())["ArmNN"]["inference_measurements_#1"]["Execute_#4"]
    prefix = {"CpuRef": "Ref", "CpuAcc": "Neon", "GpuAcc": "Cl"}[backend]
    assert len(execute[f"{prefix}Convolution2dWorkload_Execute_#5"]["Wall clock time_#5"]["raw"]) == 3


@pytest.mark.parametrize(
    ("model", "peer"), [("mlperf_resnet8_float.tflite", "LiteRT"), ("mnist_cnn.onnx", "ONNX Runtime")]
)
def test_bench_has_the_peer(cli, models, model, peer):
    rows = cli("bench --json --runs 4 -c CpuAcc CpuRef", models / model)["results"]
    assert [(row["name"], row["runs"]) for row in rows] == [("CpuRef", 4), ("CpuAcc", 4), (peer, 4)]
    assert max(row["difference"] for row in rows) < 1e-4


def test_bench_runs_a_range_of_sizes(cli):
    from onnx import TensorProto, helper, save

    a, b, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (2, "length")) for name in "aby")
    graph = helper.make_graph([helper.make_node("Sub", ["a", "b"], ["y"])], "g", [a, b], [y])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "m.onnx")
    with mock.patch.object(ann.Model, "run", autospec=True, side_effect=ann.Model.run) as run:
        report = cli("bench m.onnx --json --runs 1 -c CpuAcc -s a=2,4..9 --requests 6")
    assert {call.args[1]["b"].shape for call in run.call_args_list} == {(2, n) for n in range(4, 10)}
    assert [(row["name"], row["difference"]) for row in report["results"]] == [
        ("CpuAcc", 0),
        ("ONNX Runtime", 0),
    ]
    assert "axis 0 of 'a' is fixed at 2" in cli("bench m.onnx -s a=1..2,4", code=2)
    assert "only `bench`" in cli("run m.onnx -s a=2,4..9", code=2)
    assert "9..4" in cli("bench m.onnx -s a=2,9..4", code=2)


def test_demo(cli, gpu):
    text = cli("demo --size 32 --runs 1")
    assert "seeded" in text and "All agree" in text
    assert all(f"\n{backend} " in text for backend in ("CpuRef", "CpuAcc", "GpuAcc"))


def test_devices(cli, gpu):
    report = cli("devices --json")
    assert report["cpu"]["target"] == ann.get_backend("CpuAcc").target.name
    assert report["opencl"][0]["name"] in cli("devices")


def command(*words, **environment):
    line = [sys.executable, "-m", "armnn_py", *words]
    return subprocess.run(line, capture_output=True, text=True, check=True, env=os.environ | environment)


def test_devices_checks_the_cpu_without_a_gpu(tmp_path):
    done = command("devices", "--check", "--json", OCL_ICD_VENDORS=str(tmp_path))
    cases = json.loads(done.stdout)["cpu"]["cases"]
    assert done.returncode == 0 and all(case["passed"] for case in cases)
    assert {case["type"] for case in cases} == {"float32", "float16", "uint8", "int8"}


def test_devices_says_how_to_get_a_driver(tmp_path):
    no_driver = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    assert "pocl-opencl-icd" in command("devices", **no_driver).stdout


def test_the_demo_needs_no_driver(tmp_path):
    no_driver = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    text = command("demo", "--size", "32", "--runs", "1", **no_driver).stdout
    assert "\nCpuAcc " in text and "GpuAcc is not available" in text and "All agree" in text


def test_a_label_that_the_terminal_cannot_show(cli):
    save_echo(TensorInfo((1, 2)))
    Path("labels").write_text("\u732b\ndog", "utf-8")
    assert (
        "\\u732b"
        in command("run", "echo", "-c", "CpuRef", "--labels", "labels", PYTHONIOENCODING="ascii").stdout
    )


def test_compile_fills_the_cache(cli, tmp_path):
    save_small()
    first, second = (
        command("compile", "small", "--json", ARMNN_PY_CACHE=str(tmp_path / "c")) for _ in range(2)
    )
    assert json.loads(first.stdout)["compiled"] > 0 == json.loads(second.stdout)["compiled"]
    assert len(first.stderr.splitlines()) > len(second.stderr.splitlines())  # the progress
