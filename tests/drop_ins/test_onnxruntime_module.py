"""The same programs through the real ONNX Runtime and through `armnn_py.onnxruntime`."""

import importlib
import importlib.util
import json
import pickle
import queue
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import missing
from onnx import helper
from onnx_files import floats, graph_of, model_of, node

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


def save_with_data(folder, value):
    """y = x + w + v. Both lie in one external file, and v belongs to a branch."""
    branch = graph_of([node("Identity", "v", "u")], {}, {"v": X[0] * 0 + value}, "u")
    nodes = [node("If", "yes", "t", then_branch=branch, else_branch=branch), node("Sum", "x w t")]
    model = model_of(nodes, {"x": X, "yes": np.array(True)}, {"w": X * value})
    Path(folder).mkdir()
    onnx.save(model, f"{folder}/m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    return Path(folder, "m.onnx").read_bytes(), Path(folder, "data").read_bytes()


FEED = {"x": X, "yes": np.array(True)}


@program
def external_data_in_another_folder(ort):
    (model, _), options = save_with_data("a", 1), ort.SessionOptions()
    save_with_data("b", 2)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "b")
    return [ort.InferenceSession(source, options).run(None, FEED) for source in (model, "a/m.onnx")]


@program
def external_data_in_memory(ort):
    model = model_of([node("Sum", "x v w")], {"x": X}, {"v": X, "w": X})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    data = np.stack([X * 2, X * 4])

    def run(source, name, buffer, length):
        options = ort.SessionOptions()
        options.add_external_initializers_from_files_in_memory([name], [buffer], [length])
        return ort.InferenceSession(source, options).run(None, {"x": X})

    found = [run("m.onnx", "data", data.tobytes(), data.nbytes)]
    model = Path("m.onnx").read_bytes()
    Path("data").unlink()
    found += [run(model, "./data", each, data.nbytes) for each in (data, bytearray(data), memoryview(data))]
    wrong = [
        raised(run, model, "data", data, data.nbytes - 1),
        raised(run, model, "other", data, data.nbytes),
    ]
    return (
        found,
        wrong,
        raised(ort.SessionOptions().add_external_initializers_from_files_in_memory, ["a"], [], []),
    )


@program
def an_optimized_model_is_written(ort):
    found, prefix = [], "session.optimized_model_external_initializers_"
    for entries in ({}, {"file_name": "o.bin", "min_size_in_bytes": "4"}):
        options = ort.SessionOptions()
        options.optimized_model_filepath = "o.onnx"
        for key, value in entries.items():
            options.add_session_config_entry(prefix + key, value)
        ort.InferenceSession(MODEL, options)
        found += [onnxruntime.InferenceSession("o.onnx").run(None, {"x": X}), Path("o.bin").exists()]
    return found


@program
def native_bindings(ort):
    native, session, y = ort.capi._pybind_state, ort.InferenceSession(MODEL), np.zeros_like(X)
    device = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    binding, value = ort.SessionIOBinding(session._sess), native.OrtValue.ortvalue_from_numpy(X, device)
    binding.bind_output("z", device)
    binding.bind_output("y", device, np.float32, y.shape, y.ctypes.data)
    found = []
    for given in (
        (X * 2,),
        (device, np.float32, X.shape, value.data_ptr()),
        (device, 1, X.shape, X.ctypes.data),
    ):
        binding.bind_input("x", *given)
        session._sess.run_with_iobinding(binding, None)
        found += [y.copy(), binding.get_outputs()[0].numpy(), binding.copy_outputs_to_cpu()]
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(value)
    session.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [device])
    return found, isinstance(binding.get_outputs(), native.OrtValueVector), fetches[0].numpy()


@program
def memories_and_devices(ort):
    session, cuda = ort.InferenceSession(MODEL), ort.OrtDevice.make("cuda", 1)
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    kinds = "AllocatorType MemType DeviceMemoryType MemoryInfoDeviceType DeviceVendorId HardwareDeviceType"
    enums = [
        getattr(ort, f"Ort{kind}").__members__ for kind in [*kinds.split(), "ExecutionProviderDevicePolicy"]
    ]
    infos = [memory, *session.get_input_memory_infos(), *session.get_output_memory_infos()]
    made = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    made.update_inplace(ort.OrtValue.from_dlpack(X.__dlpack__()))
    return (
        [{name: int(member) for name, member in members.items()} for members in enums],
        [(x.name, x.device_id, int(x.mem_type), int(x.allocator_type), x.device_vendor_id) for x in infos],
        [
            cuda.device_id(),
            cuda.device_type(),
            int(cuda.device_vendor_id()),
            len(session.get_input_epdevices()),
        ],
        [made.numpy(), ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, onnx.TensorProto.INT32).numpy()],
        [
            session.create_ortvalue_from_shape_and_type([1, 2], np.int8, "cpu").shape(),
            session.get_tuning_results(),
        ],
        ["Build Info" in ort.get_build_info(), ort.version, ort.package_name, ort.has_collective_ops()],
    )


@program
def ways_to_name_the_provider(ort):
    cpu, options, cancelled = "CPUExecutionProvider", ort.SessionOptions(), ort.SessionOptions()
    options.add_provider_for_devices([x for x in ort.get_ep_devices() if x.ep_name == cpu], {})
    cancelled.set_load_cancellation_flag(True)
    calls = [(None, cpu), (None, (cpu,)), (None, []), (None, [cpu], [{}, {}]), (options,)]
    with warnings.catch_warnings(action="ignore"):
        providers = [ort.InferenceSession(MODEL, *call).get_providers() for call in calls]
    return providers, options.has_providers(), raised(ort.InferenceSession, MODEL, cancelled)


@program
def profiles(ort):
    options = ort.SessionOptions()
    options.enable_profiling = True
    session = ort.InferenceSession(MODEL, options)
    session.run(None, {"x": X})
    first, *events, last = Path(session.end_profiling()).read_text().splitlines()
    return (
        first,
        last,
        {"dur" in json.loads(x.rstrip(",")) for x in events},
        session.get_profiling_start_time_ns() > 0,
    )


@program
def onnxs_backend_interface(ort):
    backend, model = importlib.import_module(f"{ort.__name__}.backend"), MODEL
    sources = model, ort.InferenceSession(model), backend.prepare(model, "CPU")
    return [backend.run(source, X) for source in sources], backend.supports_device("CPU")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path_factory, monkeypatch):
    def result(ort):
        monkeypatch.chdir(tmp_path_factory.mktemp(name))
        return plain(PROGRAMS[name](ort))

    assert result(ours) == result(onnxruntime)


def test_a_session_keeps_what_its_buffers_held():
    model, options = onnx.load_model_from_string(MODEL), ours.SessionOptions()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data")
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.input.append(helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, ["x0"]))
    options.add_external_initializers_from_files_in_memory(["data"], [data := X[1].copy()], [data.nbytes])
    session = ours.InferenceSession(model.SerializeToString(), options)
    data[:] = 9
    for unused in (X[:, 0], X[0]):  # the second gives one name two sizes, which loads another model
        np.testing.assert_array_equal(session.run(["y"], {"x": X, "unused": unused})[0], X + X[1])


@pytest.mark.parametrize(("target", "allowed"), [("../../blobs/0", True), ("../../../0", False)])
def test_an_edited_model_follows_only_the_links_of_a_hub_cache(tmp_path, target, allowed):
    for folder in ("repo/snapshots", "repo/blobs"):
        (tmp_path / folder).mkdir(parents=True)
    save_with_data(snapshot := tmp_path / "repo/snapshots/abc", 2)
    (snapshot / "data").rename(snapshot / target)
    (snapshot / "data").symlink_to(target)
    options = ours.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    if allowed:
        (y,) = ours.InferenceSession(snapshot / "m.onnx", options).run(None, FEED)
        np.testing.assert_allclose(y, 3 * X + 2, atol=1e-6)
    else:
        with pytest.raises(ours.errors.Fail, match="outside the model's folder"):
            ours.InferenceSession(snapshot / "m.onnx", options)


def test_a_seed_repeats_the_draws(monkeypatch):
    monkeypatch.setitem(ours.providers.global_options, "seed", None)
    model = model_of([node("RandomNormalLike", "x")], {"x": X}).SerializeToString()
    draws = []
    for seed in (1, 1, 2):
        ours.set_seed(seed)
        draws.append(ours.InferenceSession(model).run(None, {"x": X})[0].tolist())
    assert draws[0] == draws[1] != draws[2]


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
from onnxruntime.backend import prepare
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
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    bench = importlib.import_module("onnxruntime_libraries")
    try:
        bench.encoder_folder()
    except Exception as error:
        missing(f"{bench.ENCODER} cannot be fetched: {error}")
    result, expected = (bench.in_a_process(library, engine, "--seconds=0")[0] for engine in ("ours", "real"))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)
    assert np.ptp(expected) > 0.1
