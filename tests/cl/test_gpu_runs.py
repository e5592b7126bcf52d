"""GpuAcc as a part of an application: devices, caches, tuning, device arrays, threads and forks."""

import gc
import json
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from armnn_backends.cl import building, compiler, list_devices, memory
from armnn_backends.cl.device import Device
from armnn_backends.cl.tilings import TilingProblem
from graphs import Graph

import armnn_py as ann
from armnn_py import DataType, LayerType, TensorInfo

pytestmark = pytest.mark.usefixtures("gpu")
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (8, 5)).astype(np.float32)
X = np.arange(32, dtype=np.float32).reshape(4, 8)


def dense(rows=4):
    network = ann.Network()
    x = network.add_input("x", TensorInfo((rows, 8), DataType.Float32))
    network.add_output("y", network.add(LayerType.FullyConnected, [x, network.add_constant(WEIGHTS)]))
    return network


def lookup():
    network = ann.Network()
    ids = network.add_input("ids", TensorInfo((2,), DataType.Signed32))
    network.add_output("rows", network.add(LayerType.Gather, [network.add_constant(WEIGHTS), ids]))
    return network


def python(code, **environment):
    """Runs code in a new process, where `dense`, X and WEIGHTS are as here."""
    tests = os.path.dirname(os.path.dirname(__file__))
    start = f"import sys; sys.path.insert(0, {tests!r}); from cl.test_gpu_runs import *\n"
    env = os.environ | {name: str(value) for name, value in environment.items()}
    run = subprocess.run(
        [sys.executable, "-c", start + code], env=env, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def queue():
    """In a context of the caller's own."""
    return cl.CommandQueue(cl.Context([ann.get_backend("GpuAcc")._device.handle]))


def test_device_is_chosen_by_number_kind_or_name():
    info = list_devices()[0]
    for choice in (0, "0", info.kind, info.name[2:9].upper()):
        np.testing.assert_array_equal(ann.load(dense(), ["GpuAcc"], device=choice)(X), X @ WEIGHTS)
    for missing in (99, -1, "no such card"):
        with pytest.raises(ann.BackendUnavailableError, match=r"the devices are 0: "):
            ann.load(dense(), ["GpuAcc"], device=missing)
    with pytest.raises(ann.InvalidArgumentError, match="device must be"):
        ann.load(dense(), ["GpuAcc"], device=1.5)


def test_without_a_driver_the_error_says_what_to_install(tmp_path):
    code = """
try: ann.load(dense(), ["GpuAcc"])
except ann.BackendUnavailableError as error: print(error)
print(ann.load(dense(), ["GpuAcc", "CpuRef"]).placement[-1].backend)"""
    printed = python(code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")
    assert "pocl-opencl-icd" in printed and printed.endswith("CpuRef\n")


def test_second_process_builds_nothing_from_source():
    ann.load(dense(), ["GpuAcc"])
    code = """
assert (ann.load(dense(), ["GpuAcc"])(X) == X @ WEIGHTS).all()
print(ann.get_backend("GpuAcc")._device.source_builds)"""
    assert python(code) == "0\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_forked_child_gets_an_error_and_exits():
    code = """
model = ann.load(dense(), ["GpuAcc"])
model(X)
if os.fork() == 0:
    for attempt in (lambda: model(X), lambda: ann.load(dense(), ["GpuAcc"])):
        try: attempt()
        except ann.BackendUnavailableError as error: print("fork" in str(error))
    model.close()
    sys.exit()
print(os.wait()[1], (model(X) == X @ WEIGHTS).all())"""
    assert python(code).split() == ["True", "True", "0", "True"]


def test_index_out_of_range_raises_and_the_model_goes_on():
    model = ann.load(lookup(), ["GpuAcc"])
    for bad in (8, -9, 2**31 - 1):
        with pytest.raises(ann.InvalidArgumentError, match="out of range"):
            model([0, bad])
        np.testing.assert_array_equal(model([7, -8]), WEIGHTS[[7, 0]])


def test_refused_launch_raises(monkeypatch):
    launch = compiler.Launch
    monkeypatch.setattr(compiler, "Launch", lambda *x: launch(*x)._replace(group=launch(*x).group // 2))
    with pytest.raises(ann.ArmnnError, match="INVALID_WORK_GROUP_SIZE"):
        ann.load(dense(), ["GpuAcc"])(X)


def test_threads_share_a_model():
    model = ann.load(dense(), ["GpuAcc"])
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: model(X + i), range(400)))
    np.testing.assert_array_equal(results, [(X + i) @ WEIGHTS for i in range(400)])


def test_closing_frees_device_memory(monkeypatch):
    made = []
    start = memory.Region.__init__
    monkeypatch.setattr(
        memory.Region, "__init__", lambda r, *a, **k: (made.append(weakref.ref(r)), start(r, *a, **k))[1]
    )
    model = ann.load(lookup(), ["GpuAcc"])
    model([0, 1])
    model.close()
    gc.collect()
    assert made and not any(region() for region in made)


@pytest.mark.parametrize("staged", [1 << 26, 0])
def test_large_tensors_travel_in_pieces_or_unstaged(device, monkeypatch, staged):
    monkeypatch.setattr(device, "unified", False)
    monkeypatch.setattr(memory, "_SMALL_BYTES", 16)
    monkeypatch.setattr(memory, "_PIECE_BYTES", 256)
    monkeypatch.setattr(memory, "_BYTES_A_THREAD", 256)
    monkeypatch.setattr(memory, "_MOST_STAGED_BYTES", staged)
    x = np.random.default_rng(0).integers(0, 9, (101, 8)).astype(np.float32)
    np.testing.assert_array_equal(ann.load(dense(101), ["GpuAcc"], threads=3)(x), x @ WEIGHTS)


def test_profile_has_the_devices_times():
    model = ann.load(dense(), ["GpuAcc"])
    with ann.Profiler() as profiler:
        np.testing.assert_array_equal(model(X), X @ WEIGHTS)
    (event,) = profiler.events
    assert event.name == "ClFullyConnectedWorkload_Execute" and event.duration > 0


@pytest.mark.parametrize("told", [True, False], ids=["device=queue", "found from the array"])
def test_device_arrays_are_not_copied(queue, monkeypatch, told):
    model = ann.load(dense(), ["GpuAcc"], device=queue if told else None)
    x, out = cl.array.to_device(queue, X), cl.array.empty(queue, (4, 5), np.float32)
    model(x)
    with monkeypatch.context() as patch:
        for module, name in (cl, "enqueue_copy"), (memory, "enqueue_read"), (memory, "enqueue_write"):
            patch.delattr(module, name)
        first, second = model(x), model(x, out=out)
    model(cl.array.to_device(queue, -X))
    assert isinstance(first, cl.array.Array) and second is out
    for result in (first.get(), second.get(), model(X)):
        np.testing.assert_array_equal(result, X @ WEIGHTS)


def test_awkward_device_arrays(queue):
    model = ann.load(dense(), ["GpuAcc"], device=queue)
    padded = cl.array.to_device(queue, np.append(np.float32(9), X))
    unaligned = padded[1:].reshape(4, 8)
    np.testing.assert_array_equal(model(unaligned).get(), X @ WEIGHTS)
    np.testing.assert_array_equal(model(unaligned, out=padded[:20].reshape(4, 5)).get(), X @ WEIGHTS)
    wrong = {
        "C-contiguous": cl.array.empty(queue, (8, 4), np.float32).T,
        "beyond its buffer": cl.array.Array(queue, (4, 8), np.float32, data=padded.base_data, offset=8),
        "dtype": cl.array.empty(queue, (4, 8), np.int32),
        "shape": cl.array.empty(queue, (5, 8), np.float32),
    }
    for complaint, array in wrong.items():
        with pytest.raises(ann.InvalidArgumentError, match=complaint):
            model(array)
    elsewhere = cl.array.empty(cl.CommandQueue(cl.Context([queue.device])), (4, 5), np.float32)
    with pytest.raises(ann.InvalidArgumentError, match="another context"):
        model(unaligned, out=elsewhere)
    with pytest.raises(ann.InvalidArgumentError, match="out of range"):
        ann.load(lookup(), ["GpuAcc"], device=queue)(cl.array.to_device(queue, np.array([1, 8], np.int32)))


def test_device_output_may_overlap_the_input(queue):
    network = ann.Network()
    x = network.add_input("x", TensorInfo((4, 8), DataType.Float32))
    network.add_output("y", network.add(LayerType.Transpose, [x], ann.TransposeDescriptor((1, 0))))
    model, whole = ann.load(network, ["GpuAcc"], device=queue), cl.array.to_device(queue, X)
    part = cl.array.Array(queue, (8, 4), np.float32, data=whole.base_data.get_sub_region(0, X.nbytes))
    np.testing.assert_array_equal(model(whole, out=part).get(), X.T)


def test_device_arrays_reach_host_layers_and_state(queue):
    x = cl.array.to_device(queue, X)
    np.testing.assert_array_equal(ann.load(dense(), ["CpuRef", "GpuAcc"], device=queue)(x).get(), X @ WEIGHTS)
    network, info = ann.Network(), TensorInfo((4, 8), DataType.Float32)
    state = network.add_state("total", info)
    total = network.add(LayerType.Addition, [network.add_input("x", info), state])
    network.update_state(state, total)
    network.add_output("y", total)
    model = ann.load(network, ["GpuAcc"], device=queue)
    np.testing.assert_array_equal([model(x).get(), model(x).get()], [X, 2 * X])


def test_tuner_keeps_its_winners(monkeypatch, tmp_path, capsys):
    (default, *_) = compiler.tilings(
        TilingProblem(1, 4, 5, 8, 4, 4, False), ann.get_backend("GpuAcc")._device.traits
    )
    taller = default._replace(tile_m=2 * default.tile_m, item_m=2 * default.item_m)
    monkeypatch.setattr(compiler, "tilings", lambda *_: [default, taller])
    file, built, build = tmp_path / "tuning.json", [], Device.program
    monkeypatch.setattr(Device, "program", lambda device, call: built.append(call) or build(device, call))

    def loaded_item_m(**options):
        model = ann.load(dense(), ["GpuAcc"], tuning_file=file, **options)
        np.testing.assert_array_equal(model(X), X @ WEIGHTS)
        return built[-1].defines["ITEM_M"]

    with pytest.raises(ann.InvalidArgumentError, match="no tuning file"):
        loaded_item_m()
    loaded_item_m(tune=True)
    assert "GpuAcc tuning 1: MatMul" in capsys.readouterr().err
    content = json.loads(file.read_text())
    (winners,) = content["devices"].values()
    (problem,) = winners
    for kept, used in (taller, taller), (["direct", 1, 1, 10**9, "*/", 1, 1], default):
        winners[problem] = kept
        file.write_text(json.dumps(content))
        assert loaded_item_m() == used.item_m
    assert capsys.readouterr().err == ""
    file.write_text("notes")
    with pytest.raises(ann.InvalidArgumentError, match="not a tuning file"):
        loaded_item_m(tune=True)


def test_compile_counts_its_kernels_and_says_why_one_was_not_cached(tmp_path):
    dense().save(tmp_path / "model")
    code = f"""
from armnn_py.cli import main
sys.stderr = sys.stdout
assert main(["compile", {str(tmp_path / "model")!r}, "-c", "GpuAcc"]) == 0
"""
    printed = python(code, ARMNN_PY_CACHE=tmp_path)
    entries = list((tmp_path / "opencl").iterdir())
    assert f"GpuAcc: compiled {len(entries)} kernel(s)" in printed
    entries[0].write_bytes(entries[0].read_bytes()[:-1])
    printed = python(code, ARMNN_PY_CACHE=tmp_path)
    assert f"passed over: {entries[0]} is damaged" in printed and "GpuAcc: compiled 1 kernel(s)" in printed


def test_a_cached_kernel_that_the_driver_refuses_is_built_again(device, monkeypatch, caplog):
    monkeypatch.setattr("armnn_backends.cl.device.read_cached", lambda *_: b"of another driver")
    device.program_of.cache_clear()
    with caplog.at_level("INFO", "armnn_py.compile"):
        np.testing.assert_array_equal(ann.load(dense(), ["GpuAcc"])(X), X @ WEIGHTS)
    assert "passed over, since the driver refuses it" in caplog.text


def test_helpers_build_programs_for_the_cache(device, monkeypatch):
    """This thread does nothing, until a helper has done the rest."""
    jobs = [(f"kernel void run(global int *x) {{ *x = {n}; }}", "") for n in range(3)]
    binaries, done = {}, threading.Event()

    def take(job, binary):
        binaries[job] = binary
        if len(binaries) == 2:
            done.set()

    building.share_out(jobs, device.identity, 1, lambda job: done.wait(60), take)
    assert len(binaries) == 2
    for binary in binaries.values():
        assert cl.Kernel(building.built(device.context, device.handle, "", binary), "run").num_args == 1


def test_a_helper_that_fails_costs_nothing(gpu):
    jobs, here = [("a", ""), ("bb", "")], []
    building.share_out(jobs, "no such device", 1, here.append, None)
    assert sorted(here) == jobs


def doubling():
    g = Graph()
    small, large, other = g.input(3), g.input(None, 1024), g.input(5, 2)
    return g.finish(*(g.binary("Mul", x, 2) for x in (small, large, other)))


@pytest.mark.parametrize("unified", [True, False])
def test_outputs_stay_the_callers_in_either_kind_of_memory(device, monkeypatch, unified):
    """The caller keeps more outputs than there are pinned blocks to lend, and then lets them go."""
    monkeypatch.setattr(device, "unified", unified)
    if unified:
        monkeypatch.setattr(memory, "lend", None)
    model, kept = ann.load(doubling(), ["GpuAcc"]), []
    for turn in range(40):
        inputs = [
            np.full(shape, turn + k, np.float32) for k, shape in enumerate([3, (40 + turn, 1024), (5, 2)])
        ]
        kept = [*kept[-1 if turn == 30 else 0 :], (inputs, model(*inputs))]
        for given, results in kept:
            assert all(
                np.array_equal(y, 2 * x) and y.flags.writeable for x, y in zip(given, results, strict=True)
            )
    assert unified or not device.lends or not kept[-1][1][1].flags.owndata


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_copy_of_a_lent_output(device, monkeypatch):
    monkeypatch.setattr(device, "unified", False)
    model = ann.load(doubling(), ["GpuAcc"])
    _, y, _ = model(*(np.ones(shape, np.float32) for shape in (3, (64, 1024), (5, 2))))
    if (child := os.fork()) == 0:
        was_right = (y == 2).all()
        y[:] = 7
        os._exit(0 if was_right and (y == 7).all() else 1)
    assert os.waitpid(child, 0)[1] == 0 and (y == 2).all()
