"""`armnn-py compile --output` and `load_compiled`."""

import itertools
import json
import os
import pickle
import re
import struct
import sys
from pathlib import Path

import decoders
import numpy as np
import onnx
import pytest
from armnn_backends.neon_like import storing, targets
from control_cases import CASES
from onnx_files import floats, model_of, node, peer
from processes import printed_by

import armnn_py as ann
import armnn_py.onnxruntime as ort
from armnn_py import pyarmnn
from armnn_py.ahead_of_time import files
from armnn_py.cli import main
from armnn_py.compiler import planner
from armnn_py.tflite import Interpreter

pytestmark = pytest.mark.skipif(
    sys.platform not in ("linux", "win32"), reason="files are for Linux and Windows"
)
WEIGHTS = np.float32(np.sin(np.arange(64 * 48)).reshape(64, 48))
SAMPLE = Path(__file__).parents[1] / "data" / "version1.compiled"


def rectified(x):
    return np.maximum(x.astype(float) @ WEIGHTS, 0)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    nodes = [node("MatMul", "x w", "z"), node("Relu", "z")]
    model = model_of(nodes, {"x": floats(2, 3, 64)}, {"w": WEIGHTS}, free=[0, 1])
    onnx.helper.set_model_props(model, {"author": "tests"})
    onnx.save(model, folder / "model.onnx")
    assert main(f"compile {folder}/model.onnx -s x=1..2,1..80,64 -o {folder}/model.compiled".split()) == 0
    return folder / "model.compiled"


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(storing, "can_compile", lambda: False)


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))


@pytest.mark.parametrize("threads", [1, 2, 5, 40])
def test_every_size_in_the_ranges_with_any_threads(compiled, no_compiler, monkeypatch, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    model = ann.load_compiled(compiled, threads=threads)
    for shape in np.random.default_rng(threads).permutation(list(np.ndindex(2, 80))) + 1:
        np.testing.assert_allclose(model(x := floats(*shape, 64)), rectified(x), atol=1e-4)
    assert model.metadata == {"author": "tests"} and model.inputs[0].shape == (None, None, 64)
    assert {entry.backend for entry in model.placement} == {"CpuAcc"}


def test_other_sizes_are_an_error_without_a_compiler(compiled, no_compiler):
    model = ann.load_compiled(compiled)
    with pytest.raises(
        ann.InvalidArgumentError, match=r"axis 1 of input 'x' has size 81.*1\.\.80.*no compiler"
    ):
        model(floats(1, 81, 64))
    with pytest.raises(ann.InvalidArgumentError, match="must have shape"):
        model(floats(1, 8, 63))
    np.testing.assert_allclose(model(x := floats(1, 8, 64)), rectified(x), atol=1e-4)


def test_other_sizes_are_planned_where_there_is_one(compiled):
    np.testing.assert_allclose(ann.load_compiled(compiled)(x := floats(40, 700, 64)), rectified(x), atol=1e-4)


def test_it_pickles_and_outlives_its_file(compiled, no_compiler, tmp_path):
    (path := tmp_path / "copy").write_bytes(compiled.read_bytes())
    model = ann.load_compiled(path)
    path.write_bytes(b"")
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each(x := floats(2, 70, 64)), rectified(x), atol=1e-4)


def test_numpy_alone_runs_it_and_nothing_is_written(compiled, tmp_path):
    code = f"""
        import sys
        allowed = {{*sys.stdlib_module_names, "numpy", "armnn_py", "armnn_backends"}}
        class OnlyNumpy:
            def find_spec(self, name, path, target=None):
                if name.partition(".")[0] not in allowed:
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, OnlyNumpy())
        import numpy as np, armnn_py as ann, armnn_py.onnxruntime as ort
        from armnn_py import pyarmnn
        from armnn_py.tflite import Interpreter
        model, x = ann.load_compiled({str(compiled)!r}), np.ones((1, 5, 64), np.float32)
        session, runner = ort.InferenceSession(model), Interpreter(model_content=model).get_signature_runner()
        assert session.get_inputs()[0].type == "tensor(float)" and model.placement
        try:
            ann.load({str(compiled)!r})
        except ann.ParseError as error:
            assert "load_compiled" in str(error)
        print([float(y.sum()) for y in (model(x), session.run(None, {{"x": x}})[0], runner(x=x)["y"])])
    """
    sums = json.loads(printed_by(code, ARMNN_PY_CACHE="", HOME=tmp_path, XDG_CACHE_HOME=tmp_path))
    np.testing.assert_allclose(sums, [rectified(np.ones((5, 64))).sum()] * 3, 1e-5)
    assert not list(tmp_path.iterdir())


def test_whatever_takes_a_model_refuses_it_and_names_the_way(compiled, cli):
    for load in (ann.load, ann.parse, ort.InferenceSession, Interpreter):
        with pytest.raises(ann.ArmnnError, match="load_compiled"):
            load(compiled)
    for command in ("run", "inspect", "bench", "profile", "compare", "compile", "convert -o saved"):
        assert re.search("is a program.*load_compiled.*--trust-compiled", cli(command, compiled, code=3))
    with pytest.raises(ann.ParseError, match="no compiled file"):
        ann.load_compiled(compiled.with_suffix(".onnx"))


def test_any_damage_is_an_error(compiled):
    whole, rng = compiled.read_bytes(), np.random.default_rng(0)
    places = [*range(48), *rng.integers(len(whole), size=60), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in places]
    for damaged in (*flipped, *(whole[:at] for at in places), whole + b"\0"):
        with pytest.raises(ann.ParseError, match="compiled file"):
            ann.load_compiled(damaged)
    with pytest.raises(ann.ParseError, match="version 99"):
        ann.load_compiled(whole[:16] + struct.pack("<I", 99) + whole[20:])


def test_the_best_target_is_taken_and_another_cpus_file_refused(cli, quickly, monkeypatch):
    onnx.save(model_of([node("Neg", "x")], {"x": floats(3)}), "model.onnx")
    best = targets.chosen_target()
    foreign = "avx2" if best.architecture == targets.ARM else "neon"
    cli(f"compile model.onnx --target {foreign} -o foreign")
    with pytest.raises(ann.BackendUnavailableError, match=f"is for {foreign} .*runs {best.name}"):
        ann.load_compiled("foreign")
    assert cli("inspect foreign --trust-compiled --json")["builds"][0]["target"] == foreign
    cli(f"compile model.onnx --target portable {best.name} {foreign} -o all")
    for asked, name in ((os.environ.get("ARMNN_PY_ISA", ""), best.name), ("portable", "portable")):
        monkeypatch.setenv("ARMNN_PY_ISA", asked)
        model = ann.load_compiled("all")
        assert model._package.shipped.build.target == name and model([1, -2, 3]).tolist() == [-1, 2, -3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out", "axis 0 of input 'x' is free"),
        ("-o out -s x=1,2,60..70", "fixed at 64"),
        ("-o out -s x=1,2,64 --target z80", "no target 'z80'"),
        ("-o absent/out -s x=1,2,64", "folder that exists"),
        ("-o MODEL -s x=1,2,64", "the model itself"),
        ("-o out -s x=1,2,64 -c GpuAcc", "only CpuAcc"),
        ("--target avx2", "need --output"),
    ],
)
def test_bad_arguments_leave_no_file(compiled, cli, arguments, message):
    model = compiled.with_suffix(".onnx")
    assert message in cli("compile", model, *arguments.replace("MODEL", str(model)).split(), code=2)
    assert os.listdir() == []


@pytest.mark.parametrize(
    "name", ["rate", "nothing_kept", "sizes_from_outside", "growing_with_rows", "squeezes_in_a_branch"]
)
def test_branches_loops_and_sizes_that_data_decides(cli, quickly, no_compiler, name):
    file, all_feeds = CASES[name]()
    onnx.save(file, "model.onnx")
    shapes = [
        f"-s {x.name}=" + ",".join("0..9" if size is None else str(size) for size in x.shape)
        for x in ann.load("model.onnx", ["CpuRef"]).inputs
        if None in x.shape
    ]
    cli(f"compile model.onnx -o out --most-decided 40 {' '.join(shapes)}")
    model = ann.load_compiled("out")
    for feeds in all_feeds:
        for actual, right in zip(model.run(feeds).values(), peer(file)(feeds), strict=True):
            np.testing.assert_allclose(actual, right, rtol=2e-5, atol=2e-5, strict=True)


@pytest.mark.parametrize("form", ["genai", "merged"])
def test_generators(cli, quickly, no_compiler, form):
    file = getattr(decoders, form)()
    if form == "merged":  # a stage without free sizes comes first, as in a quantized Whisper
        *others, choice = file.graph.node
        choice.input[0] = "asked"
        nodes = [*others, node("And", "use_cache_branch use_cache_branch", "asked"), choice]
        file.graph.CopyFrom(
            onnx.helper.make_graph(nodes, "g", file.graph.input, file.graph.output, file.graph.initializer)
        )
    onnx.save(file, "model.onnx")
    Path("config.json").write_text('{"eos_token_id": 10000}')
    extras = {"encoder_hidden_states": floats(1, 11, 64)} if form == "merged" else None
    cli(
        "compile model.onnx -o out --context-length 20",
        *["-s", "encoder_hidden_states=1,11,64"] * bool(extras),
    )
    model = ann.load_compiled("out")
    for prompt, options in (([3], {}), ([3, 14, 15, 9], {"context_length": 12})):
        generator = ann.Generator(model, extras, **options)
        assert generator.stop == (10000,) and generator.context_length == options.get("context_length", 20)
        expected = decoders.Conversation(file, peer(file), extras).greedy(prompt, 8)
        assert list(generator.generate(prompt, 8)) == expected
    with pytest.raises(ann.InvalidArgumentError, match="context of 20 tokens"):
        ann.Generator(model, extras, context_length=21)


def test_the_drop_in_modules(compiled, no_compiler):
    x, model = floats(1, 7, 64), ann.load_compiled(compiled)
    session = ort.InferenceSession(compiled, providers=[("CPUExecutionProvider", {"trust_compiled": True})])
    np.testing.assert_allclose(session.run(None, {"x": x})[0], rectified(x), atol=1e-4)
    interpreter = Interpreter(model_content=model)
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert given["shape_signature"].tolist() == [-1, -1, 64] and given["dtype"] is np.float32
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], x)
    interpreter.invoke()
    np.testing.assert_allclose(interpreter.get_tensor(result["index"]), rectified(x), atol=1e-4)


def test_pyarmnn_binds_by_place(cli, quickly):
    onnx.save(model_of([node("Sub", "a b")], {"a": floats(3), "b": floats(3)}), "model.onnx")
    cli("compile model.onnx -o out")
    runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
    network, _ = runtime.LoadNetwork(ann.load_compiled("out"))
    bindings = [(k, runtime.GetInputTensorInfo(network, k)) for k in (1, 0)]
    inputs = pyarmnn.make_input_tensors(bindings, [np.float32([1, 1, 1]), np.float32([5, 6, 7])])
    outputs = pyarmnn.make_output_tensors([(0, runtime.GetOutputTensorInfo(network, 0))])
    runtime.EnqueueWorkload(network, inputs, outputs)
    assert pyarmnn.workload_tensors_to_ndarray(outputs)[0].tolist() == [4, 5, 6]


def test_compile_leaves_nothing_for_load(compiled, cli, monkeypatch):
    path = compiled.with_suffix(".onnx")
    cli("compile", path)
    monkeypatch.setattr(planner, "make_plan", None)
    for length in (1, 2, 77, 512):
        np.testing.assert_allclose(ann.load(path)(x := floats(1, length, 64)), rectified(x), atol=1e-4)


@pytest.mark.parametrize("name", ["saved", "saved.armnn"])
def test_convert(compiled, cli, name):
    cli("convert", compiled.with_suffix(".onnx"), name, "-s", "1,5,64")
    np.testing.assert_allclose(ann.load(name, ["CpuRef"])(x := floats(1, 5, 64)), rectified(x), atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="the sample is for Linux")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_file_of_version_1(monkeypatch, threads):
    """It must never be made again. For x [0..64, 64], with --most-decided 64:

    kept = x @ WEIGHTS, at the rows whose first is positive
    y = concat(kept, kept) if flag else -kept
    a Loop doubles the sum of the kept rows `steps` times, and gives the last and all of them; then a constant
    """
    monkeypatch.delenv("ARMNN_PY_ISA", raising=False)
    model = ann.load_compiled(SAMPLE, threads=threads)
    assert model.metadata == {"purpose": "sample"}
    for rows, flag, steps in ((0, True, 0), (1, False, 1), (9, True, 3), (64, False, 20)):
        x = floats(rows, 64)
        kept = (x.astype(float) @ WEIGHTS)[x[:, 0] > 0]
        sums = kept.sum(0) * 2.0 ** np.arange(steps + 1)[:, None]
        expected = np.concatenate([kept, kept]) if flag else -kept, sums[-1], sums[1:], np.float32([1, 2])
        for actual, right in zip(model(x, flag, steps), expected, strict=True):
            assert actual.shape == right.shape
            np.testing.assert_allclose(actual, right, atol=1e-5 * np.abs(right).max(initial=0))
    with pytest.raises(ann.InvalidArgumentError, match=r"compiled for 0\.\.64, and only the releases"):
        model(floats(65, 64), True, 1)


def test_sizes_that_data_decides_are_covered_in_every_combination(cli, quickly, no_compiler, monkeypatch):
    nodes = [node("Compress", f"x {mask}", f"by_{mask}", axis=0) for mask in "ab"]
    nodes.append(node("Concat", "by_a by_b", axis=0))
    x, masks = floats(9), [np.arange(9) < count for count in (0, 1, 5)]
    onnx.save(model_of(nodes, {"x": x, "a": masks[0], "b": masks[0]}), "model.onnx")
    cli("compile model.onnx -o out --most-decided 9")
    model = ann.load_compiled("out")
    for a, b in itertools.product(masks, repeat=2):
        np.testing.assert_array_equal(model(x, a, b), np.concatenate([x[a], x[b]]))
