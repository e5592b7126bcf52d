"""`RunOptions.terminate` ends a run that is under way, and leaves the session usable."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_files import floats, graph_of, model_of, node

import armnn_py as ann
import armnn_py.onnxruntime as ort
from armnn_py.backend.workload import Workload

FAIL = ort.capi.onnxruntime_pybind11_state.Fail


def session_of(model, backend, threads=1):
    options = {"backends": [backend], "threads": threads}
    return ort.InferenceSession(model.SerializeToString(), providers=[("CPUExecutionProvider", options)])


@pytest.mark.parametrize("operator", ["Neg", "Identity"])
def test_an_endless_loop_is_stopped(backend, operator, monkeypatch):
    monkeypatch.setattr(ann.limits, "loop_steps", 10**7)
    x, going = floats(3), np.array(True)
    nodes = [node("Identity", "going", "still"), node(operator, "a", "b")]
    body = graph_of(nodes, {"i": np.array(0), "going": going, "a": x}, outputs="still b")
    model = model_of([node("Loop", "n yes x", body=body)], {"n": np.array(0), "x": x}, {"yes": going})
    session, options = session_of(model, backend), ort.RunOptions()
    session.run(None, {"n": np.array(2), "x": x}, options)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(FAIL, match="terminate flag"):
        session.run(None, {"n": np.array(2**62), "x": x}, options)
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, {"n": np.array(2), "x": x}, options)[0], x)


@pytest.mark.parametrize("threads", [1, 2])
def test_cpuacc_stops_inside_its_one_native_call(threads, monkeypatch):
    """The products take seconds, and their workload must not come to its end."""
    x, count = np.eye(768, dtype=np.float32), 300
    nodes = [node("MatMul", f"t{n} w", f"t{n + 1}") for n in range(count)]
    session = session_of(model_of(nodes, {"t0": x, "w": x}, outputs=f"t{count}"), "CpuAcc", threads)
    options, started, ended = ort.RunOptions(), threading.Event(), []
    execute = Workload.execute

    def watched(workload):
        started.set()
        execute(workload)
        ended.append(workload)

    monkeypatch.setattr(Workload, "execute", watched)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.run, None, {"t0": x, "w": x}, options)
        assert started.wait(60)
        time.sleep(0.01)
        options.terminate = True
        assert isinstance(run.exception(), FAIL) and not ended


def test_a_request_at_any_moment_spoils_no_other_run(backend):
    x = floats(64, 64)
    session = session_of(model_of([node("Add", "x x", "s"), node("Neg", "s")], {"x": x}), backend)

    def run_until_stopped(options):
        with pytest.raises(FAIL):
            while True:
                np.testing.assert_array_equal(session.run(None, {"x": x}, options)[0], -2 * x)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            options = ort.RunOptions()
            runs = [pool.submit(run_until_stopped, options) for _ in range(2)]
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], -2 * x)
            options.terminate = True
            assert [run.result(60) for run in runs] == [None, None]
