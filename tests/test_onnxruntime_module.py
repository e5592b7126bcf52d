"""The same programs through the real ONNX Runtime and through `armnn_py.onnxruntime`."""

import importlib
import importlib.util
import json
import pickle
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import missing
from onnx import helper
from onnx_files import floats, model_of, node

import armnn_py as ann
import armnn_py.onnxruntime as ours

X = floats(2, 3)


def described_model():
    """y = x + b and z = the shape of y. `b` has a default, and the batch a name and a denotation."""
    nodes = [node("Add", "x b"), node("Shape", "y", "z")]
    model = model_of(nodes, {"x": X, "b": X[0]}, {"b": X[0]}, "y z", free={"x": [0]})
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["x0", 3]))
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "p", "d", "about", "graph"
    helper.set_model_props(model, {"character": "a\n字", "stride": "32"})
    return model.SerializeToString()


MODEL = described_model()
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def arguments(entries):
    return [(x.name, x.type, x.shape, str(x)) for x in entries]


def plain(value):
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def raised(function, *given, **named):
    try:
        function(*given, **named)
    except Exception as error:
        return type(error).__name__
    return "nothing"


def fields(thing, names):
    return {name: getattr(thing, name) for name in names}


@program
def descriptions(ort):
    session = ort.InferenceSession(
        MODEL, providers=[("CPUExecutionProvider", {"arena_extend_strategy": "x"})]
    )
    ends = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    names = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    providers = session.get_providers(), session.get_provider_options(), ort.get_device()
    return [*map(arguments, ends), fields(session.get_modelmeta(), names), providers]


@program
def every_type(ort):
    types = ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
    feeds = {name: np.ones((), name) for name in types}
    model = model_of([node("Identity", x, f"{x}_") for x in types], feeds, outputs="_ ".join(types) + "_")
    session = ort.InferenceSession(model.SerializeToString())
    return arguments(session.get_inputs() + session.get_outputs()), session.run(None, feeds)


@program
def defaults_and_enums(ort):
    found = []
    for name in ("SessionOptions", "RunOptions"):
        real = getattr(onnxruntime, name)()
        names = [n for n in dir(real) if not n.startswith("_") and not callable(getattr(real, n))]
        found.append({k: getattr(v, "name", v) for k, v in fields(getattr(ort, name)(), names).items()})
    for kind in (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder):
        found.append({name: int(member) for name, member in kind.__members__.items()})
    options = ort.SessionOptions()
    options.add_session_config_entry("a", "1")
    refusals = raised(options.get_session_config_entry, "b"), raised(setattr, options, "thread", 1)
    return found, options.get_session_config_entry("a"), refusals


@program
def runs(ort):
    session, value = ort.InferenceSession(MODEL), ort.OrtValue.ortvalue_from_numpy(X)
    feeds = ({"x": X}, {"x": X.tolist()}, {"x": value}, {"x": X[::-1]}, {"x": X[:0]}, {"x": X, "b": X[1]})
    results = [session.run(None, feed) for feed in feeds]
    results += [session.run(names, {"x": X}, ort.RunOptions()) for names in ([], ["z"], ["z", "y"])]
    return results, [y.numpy() for y in session.run_with_ort_values(["y"], {"x": value})]


@program
def one_name_for_two_sizes(ort):
    model = model_of([node("Concat", "a b", axis=0)], {"a": X, "b": X}, free=[0])
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "a0"
    session = ort.InferenceSession(model.SerializeToString())
    return [session.run(None, {"a": X, "b": b}) for b in (X, X[:1], X)]


@program
def inputs_that_decide_axes_or_have_no_rank(ort):
    model = model_of([node("ReduceSum", "x axes")], {"x": X, "axes": np.int64([0])})
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = ort.InferenceSession(model.SerializeToString())
    feeds = [{"x": np.rint(x), "axes": np.int64([axis])} for x, axis in ((X, 0), (X, 1), (X[None], 2))]
    return arguments(session.get_inputs()), [session.run(None, feed) for feed in feeds]


@program
def options_that_change_the_model(ort):
    by_name, by_denotation, with_weights = (ort.SessionOptions() for _ in range(3))
    by_name.add_free_dimension_override_by_name("x0", 5)
    by_denotation.add_free_dimension_override_by_denotation("data_batch", 7)
    weights = ort.OrtValue.ortvalue_from_numpy(X[1])
    with_weights.add_initializer("b", weights)
    shapes = [ort.InferenceSession(MODEL, each).get_inputs()[0].shape for each in (by_name, by_denotation)]
    return shapes, ort.InferenceSession(MODEL, with_weights).run(["y"], {"x": X})


@program
def failures(ort):
    session, stopped = ort.InferenceSession(MODEL), ort.RunOptions()
    stopped.terminate = True
    feeds = ({}, {"x": X, "w": X}, {"x": X.astype(float)}, {"x": X[0]}, {"x": X[:, :2]})
    sources = ("no/such.onnx", b"not a model", __file__, 3)
    return (
        [raised(session.run, None, feed) for feed in feeds],
        [raised(session.run, ["w"], {"x": X}), raised(session.run, None, {"x": X}, stopped)],
        [raised(ort.InferenceSession, source) for source in sources],
        raised(ort.OrtValue.ortvalue_from_numpy, X, "cuda", 0),
    )


@program
def values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X * 2)
    questions = "shape data_type element_type device_name is_tensor has_value tensor_size_in_bytes numpy"
    empty = ort.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64)
    answers = [getattr(each, question)() for each in (value, empty) for question in questions.split()]
    return answers, value.data_ptr() == array.ctypes.data, array


@program
def bindings(ort):
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    found = [raised(session.run_with_iobinding, binding), raised(binding.bind_cpu_input, "w", x)]
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        found += [y.copy(), binding.copy_outputs_to_cpu(), [value.shape() for value in binding.get_outputs()]]
        x += 1
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32))
    return found, raised(session.run_with_iobinding, binding)


@program
def asynchronous(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, feed = ort.InferenceSession(MODEL, options), {"x": X}
    session.run_async(["y"], feed, lambda results, *rest: answers.put((results[0].copy(), *rest)), "mine")
    return answers.get(timeout=120)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert plain(PROGRAMS[name](ours)) == plain(PROGRAMS[name](onnxruntime))


def test_the_providers_options_choose_the_backend(backend, tmp_path):
    options = ours.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = ours.InferenceSession(MODEL, options, ["CPUExecutionProvider"], [{"backends": [backend]}])
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X + X[0])
    assert backend in {event["cat"] for event in json.loads(Path(session.end_profiling()).read_text())}


def test_another_provider_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ours.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ours.get_available_providers() == ["CPUExecutionProvider"]


def test_a_missing_operator_and_a_broken_graph_are_named():
    errors = ours.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NotImplemented, match="Unheard"):
        ours.InferenceSession(model_of([node("custom.Unheard", "x")], {"x": X}).SerializeToString())
    with pytest.raises(errors.InvalidGraph, match="absent"):
        ours.InferenceSession(model_of([node("Add", "x absent")], {"x": X}).SerializeToString())


def test_external_data_is_found_after_a_change_of_folder(tmp_path, monkeypatch):
    model = onnx.load_model_from_string(MODEL)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    session = ours.InferenceSession(Path("m.onnx"))
    monkeypatch.chdir(tmp_path.parent)
    for feed in ({"x": X}, {"x": X, "b": X[1]}):
        np.testing.assert_array_equal(session.run(["y"], feed)[0], X + feed.get("b", X[0]))


def test_install_takes_over_the_name_and_its_submodules():
    code = """
import armnn_py.onnxruntime as ours
ours.install(backends=["CpuRef"])
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert onnxruntime is ours and InvalidArgument is ours.errors.InvalidArgument
assert TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__ == "float32"
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)


def test_a_model_has_its_files_metadata_and_dimension_names(tmp_path):
    ann.parse(MODEL).save(tmp_path / "saved")
    models = [ann.load(source, ["CpuRef"]) for source in (MODEL, tmp_path / "saved", ann.parse(MODEL))]
    for model in (*models, pickle.loads(pickle.dumps(models[0]))):
        assert model.metadata == {"character": "a\n字", "stride": "32"}
        assert model.dimension_names == {"x": ("x0", None), "y": ("x0", None), "z": (None,)}
    assert ann.load(MODEL, ["CpuRef"], input_shapes={"x": (4, 3)}).dimension_names["y"] == (None, None)


def test_a_built_networks_dimensions_keep_their_names():
    network = ann.Network()
    network.add_output("y", network.add_input("x", ann.TensorInfo(("batch", None, 3))))
    model = ann.load(network, ["CpuRef"])
    assert (model.metadata, model.dimension_names["y"]) == ({}, ("batch", None, None))


@pytest.mark.parametrize("library", ["fastembed", "faster_whisper"])
def test_an_unmodified_library_gives_the_real_packages_results(library, monkeypatch):
    if importlib.util.find_spec(library) is None:
        missing(f"{library} is absent: uv sync --group libraries")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "bench")
    bench = importlib.import_module("onnxruntime_libraries")
    try:
        bench.encoder_folder()
    except Exception as error:
        missing(f"{bench.ENCODER} cannot be fetched: {error}")
    result, expected = (bench.in_a_process(library, engine, "--seconds=0")[0] for engine in ("ours", "real"))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)
    assert np.ptp(expected) > 0.1
