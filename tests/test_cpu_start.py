"""How a process gets its kernels and its workers."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from armnn_backends.neon_like.codegen import code_cache, loading
from armnn_backends.neon_like.runtime import workers
from graphs import Graph

import armnn_py as ann

PROGRAM = """
import json, sys
import armnn_py as ann
result = ann.load(sys.argv[1], ["CpuAcc"])([-1, 2, -3])
heavy = [name for name in ("numba", "llvmlite.binding", "onnx", "pyopencl") if name in sys.modules]
print(json.dumps([result.tolist(), heavy]))
"""


def test_a_warm_start_imports_no_compiler(tmp_path):
    graph = Graph()
    graph.finish(graph.unary("Abs", graph.input(3))).save(tmp_path / "net")
    command, env = (
        [sys.executable, "-c", PROGRAM, tmp_path / "net"],
        os.environ | {"ARMNN_PY_CACHE": str(tmp_path)},
    )
    cold, warm = (json.loads(subprocess.check_output(command, env=env)) for _ in range(2))
    assert cold == [[1, 2, 3], ["numba", "llvmlite.binding"]]
    assert warm[0] == [1, 2, 3]
    assert warm[1] == [] or (sys.platform != "linux" and warm[1] == ["llvmlite.binding"])


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for other systems")
def test_the_loader_of_other_systems_on_linux(monkeypatch):
    monkeypatch.setattr(code_cache, "load_function", loading.load_with_llvm)
    monkeypatch.setattr(code_cache, "_addresses", {})
    graph, x = Graph(), np.float32([-1, 0.5, 1e9])  # the last goes to the C library
    model = ann.load(graph.finish(graph.unary("Sin", graph.input(3))), ["CpuAcc"])
    np.testing.assert_allclose(model(x), np.sin(x.astype(float)), 1e-6)


def test_a_worker_that_stops_spinning_as_a_run_starts_still_joins_it(monkeypatch):
    """It needs the GIL to go to sleep, and gets that only once the run is under way."""
    spinning, stop = threading.Semaphore(0), threading.Semaphore(0)
    crew = workers._Crew(ann.get_backend("CpuAcc").target)
    monkeypatch.setattr(crew, "_serve", lambda _: (spinning.release(), stop.acquire()))
    crew.wake(1)
    assert spinning.acquire(timeout=30)
    crew.wake(1)
    stop.release(2)
    assert spinning.acquire(timeout=30)
    crew.dismiss()
