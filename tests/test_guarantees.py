"""Attempts to break those guarantees of docs/limits.md that the tests of limits and of threads leave out."""

import bz2
import gc
import lzma
import os
import pickle
import re
import sys
import threading
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
import tflite_files
from graphs import Graph
from onnx import TensorProto, helper
from onnx_files import floats, load, model_of, node
from processes import printed_by
from small_models import products, whole_numbers

import armnn_py as ann
from armnn_py import DataType, LayerType
from armnn_py.backend.workload import Workload
from armnn_py.core.resources import Limits

PAGE = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8")


def test_the_page_lists_each_limit_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]*\d) ?(GiB|MiB)?", PAGE, re.MULTILINE)
    listed = {name: int(n.replace(",", "")) << {"GiB": 30, "MiB": 20, "": 0}[unit] for name, n, unit in rows}
    assert listed == {name: getattr(Limits(), name) for name in Limits.__dataclass_fields__}


def test_nesting_has_a_ceiling():
    with pytest.raises(ann.InvalidArgumentError, match="0 to 64"):
        ann.limits.nesting = 65


def test_an_empty_axis_counts_as_one_in_a_run(backend, monkeypatch):
    monkeypatch.setattr(ann.limits, "tensor_bytes", 4000)
    g = Graph()
    model = ann.load(g.finish(g.unary("Neg", g.input("n", "m"))), [backend])
    assert model(np.zeros((0, 1000), np.float32)).shape == (0, 1000)
    with pytest.raises(ann.UnsupportedError, match="tensor_bytes"):
        model(np.zeros((0, 1001), np.float32))


@pytest.mark.parametrize(("name", "bound"), [("tensor_bytes", 40_000), ("arena_bytes", 100_000)])
def test_each_new_size_is_checked_although_its_plan_exists(backend, monkeypatch, name, bound):
    """The large tensors lie between layers, so on the fast backends inside one workload."""
    monkeypatch.setattr(ann.limits, name, bound)
    g = Graph()
    table = g.binary("Add", g.input("n", 1), g.input(1, "n"))
    square = g.layer("BatchMatMul", [table, table])
    model = ann.load(g.finish(g.layer("Reduce", square, axis=(0, 1))), [backend])
    for n, fits in ((60, True), (230, False), (61, True)):
        feed = np.ones((n, 1), np.float32), np.zeros((1, n), np.float32)
        if fits:
            assert model(*feed).item() == n**3
        else:
            with pytest.raises(ann.UnsupportedError, match=name):
                model(*feed)


def test_a_size_that_data_decides_is_checked(backend):
    nodes = [node("Expand", "x shape", "t"), node("Neg", "t")]
    model = load(model_of(nodes, {"x": floats(1), "shape": np.int64([1, 1])}), backend)
    with pytest.raises(ann.UnsupportedError, match="tensor_bytes"):
        model(floats(1), np.int64([2**20, 2**20]))
    np.testing.assert_array_equal(model(np.float32([3]), np.int64([2, 2])), np.full((2, 2), -3))


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
@pytest.mark.parametrize("size", [46_341, "n"], ids=["fixed", "free"])
def test_a_fast_backend_computes_no_tensor_of_2_to_the_31_elements(backend, size):
    """46,341 is the least number whose square is so large. The flags would take 2 GiB, within the limits."""
    g = Graph()
    a, b = (g.input(*shape, element=DataType.Boolean) for shape in ((size, 1), (1, size)))
    g.finish(g.layer("LogicalBinary", [a, b]))
    flags = np.ones((46_341, 1), bool)
    with pytest.raises(ann.ArmnnError, match="more than 2147483647 elements"):
        model = ann.load(g, [backend])
        assert model(flags[:12_000], flags[:12_000].T).all()
        model(flags, flags.T)


def onnx_transform(length):
    return model_of([node("DFT", "x length")], {"x": floats(1, 8, 1)}, {"length": length}).SerializeToString()


def tflite_transform(length):
    g = tflite_files.Graph()
    spectrum = g.tensor(np.complex64, shape=[1, length // 2 + 1])
    g.op(
        "COMPLEX_ABS",
        [g.op("RFFT2D", [g.input(floats(1, 8)), [1, length]], spectrum)],
        g.tensor(np.float32),
    )
    return g.finish()


def tflite_recurrence(steps):
    g = tflite_files.Graph()
    state = g.tensor(np.float32, shape=[1, 1], is_variable=True)
    inputs = [g.input(floats(1, steps, 1)), [[1.0]], [[1.0]], [0.0], state]
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, None, "SequenceRNN")
    return g.finish()


@pytest.mark.parametrize(
    ("build", "most"), [(onnx_transform, 1 << 24), (tflite_transform, 1 << 24), (tflite_recurrence, 10_000)]
)
def test_a_fixed_bound_is_reached_and_not_passed(build, most):
    assert ann.parse(build(most)).outputs
    content = build(most + 1)
    tracemalloc.start()
    try:
        with pytest.raises(ann.UnsupportedError, match=str(most)):
            ann.parse(content)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_named_and_not_opened(tmp_path, protocol):
    (tmp_path / "model.onnx").write_bytes(pickle.dumps(Trap(tmp_path / "opened"), protocol))
    for read in (ann.load, ann.parse, ann.load_compiled):
        with pytest.raises(
            ann.ParseError, match="pickle" if protocol >= 2 and read is not ann.load_compiled else None
        ):
            read(tmp_path / "model.onnx")
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(("pack", "words"), [(bz2.compress, "bzip2 archive"), (lzma.compress, "xz archive")])
def test_other_archives_are_named(pack, words):
    with pytest.raises(ann.ParseError, match=words):
        ann.load(pack(b"model"))


def test_names_in_a_model_are_neither_code_nor_paths(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\"\"\"'''*/\n#error injected\n__import__('os').mkdir('ran') %s {0} \\"
    x, y, n = "../x" + code, str(tmp_path / "y"), "n" + code
    nodes = [helper.make_node("Neg", [x], ["t"], code), helper.make_node("Softmax", ["t"], [y], "../" + code)]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [n, 2])] for name in (x, y))
    graph = helper.make_graph(nodes, code, *ends)
    model = load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), backend)
    with ann.Profiler():
        for rows in (3, 4):
            np.testing.assert_array_equal(model(np.zeros((rows, 2), np.float32)), np.full((rows, 2), 0.5))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
@pytest.mark.parametrize("location", ["pipe", ".", "a\0b", "C:\\weights", "..\\weights"])
def test_external_data_that_is_no_plain_file_in_the_folder_is_refused(tmp_path, location):
    os.mkfifo(tmp_path / "pipe")  # opening it would wait for ever
    model = model_of([node("Add", "x w")], {"x": floats(4)}, {"w": floats(4)})
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ann.ParseError):
        ann.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("rows", [1, 48, 4096], ids=["tiny", "copied", "in place"])
def test_an_input_is_never_written_although_each_layer_could_reuse_it(backend, rows):
    nodes = [node("Neg", "x", "a"), node("ScatterND", "x at new", "b"), node("CumSum", "x axis", "c")]
    constants = {"at": [[0, 0]], "new": [9.0], "axis": 1}
    x = whole_numbers(0, rows, 16)
    model, before = load(model_of(nodes, {"x": x}, constants, "a b c"), backend), x.copy()
    for _ in range(2):
        for result in model(x):
            result[...] = 7
    np.testing.assert_array_equal(x, before)


def test_a_run_under_way_outlasts_close(backend, monkeypatch):
    (network, matrix), x = products(), whole_numbers(1, 48, 96)
    model, execute = ann.load(network, [backend]), Workload.execute

    def after_close(workload):
        closer = threading.Thread(target=model.close)
        closer.start(), closer.join()
        [np.full(x.size, np.nan, np.float32) for _ in range(100)]  # these would take memory that was freed
        execute(workload)

    monkeypatch.setattr(Workload, "execute", after_close)
    with ann.Profiler():
        np.testing.assert_array_equal(model(x), x @ matrix)


def test_collecting_a_model_frees_its_weights(backend):
    network = ann.Network()
    x, weights = network.add_input("x", ann.TensorInfo(("n", 8))), network.add_constant(floats(8))
    network.add_output("y", network.add(LayerType.Addition, [x, weights]))
    held, model = weakref.ref(weights.value), ann.load(network, [backend])
    result = model(floats(3, 8))
    del network, x, weights, model
    gc.collect()
    assert held() is None
    np.testing.assert_array_equal(result, floats(3, 8) + floats(8))


def test_compiled_kernels_stay_loaded_after_close(tmp_path):
    code = """
        import os, shutil, armnn_py as ann
        from small_models import chain
        ann.load(chain(2), ["CpuAcc"]).close()
        shutil.rmtree(os.environ["ARMNN_PY_CACHE"])
        result = ann.load(chain(2), ["CpuAcc"])([1.0] * 4)
        print(result[0], os.path.exists(os.environ["ARMNN_PY_CACHE"] + "/cpu"))
    """
    assert printed_by(code, ARMNN_PY_CACHE=tmp_path / "cache") == "3.0 False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the mode through glibc")
def test_flush_to_zero_stays_on(backend):
    code = f"""
        import ctypes, platform, numpy as np, armnn_py as ann
        from small_models import *
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        word, bits = {{"x86_64": (7, 1 << 15), "aarch64": (0, 1 << 24)}}[platform.machine()]
        libm.fegetenv(mode)
        mode[word] |= bits
        libm.fesetenv(mode)
        ann.load(products()[0], [{backend!r}])(whole_numbers(1, 48, 96))
        libm.fegetenv(mode)
        print(bool(mode[word] & bits))
    """
    assert printed_by(code) == "True\n"


def test_many_threads_share_one_copy_of_the_weights():
    network, _ = products(rows=4, width=1024)
    model, x = ann.load(network, ["CpuAcc"], threads=1), whole_numbers(1, 4, 1024)
    model(x)
    barrier, execute = threading.Barrier(4, timeout=60), Workload.execute

    def run():
        with ann.Profiler():
            model(x)

    tracemalloc.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Workload, "execute", lambda workload: (barrier.wait(), execute(workload)))
            threads = [threading.Thread(target=run) for _ in range(4)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert not barrier.broken and tracemalloc.get_traced_memory()[1] < 2 << 20  # the weights have 8 MiB
    finally:
        tracemalloc.stop()
