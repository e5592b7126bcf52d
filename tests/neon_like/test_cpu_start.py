"""How a process gets its kernels and its workers."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from armnn_backends.neon_like.codegen import code_cache, workshop
from armnn_backends.neon_like.codegen.simd import compiler, numba_pass
from armnn_backends.neon_like.runtime import loading, workers
from armnn_backends.neon_like.specs import DrainSpec, GatherSpec, ServeSpec, TasksSpec, TopKSpec, WalkSpec
from armnn_backends.neon_like.tables import Walker
from armnn_backends.neon_like.targets import chosen_target
from graphs import Graph
from processes import printed_by

import armnn_py as ann

WALKER = WalkSpec(), TasksSpec(), DrainSpec(), ServeSpec()
PROGRAM = """
import json, sys
import armnn_py as ann
result = ann.load(sys.argv[1], ["CpuAcc"])([-1, 2, -3])
heavy = [name for name in ("numba", "llvmlite.binding", "onnx", "pyopencl") if name in sys.modules]
print(json.dumps([result.tolist(), heavy]))
"""


def test_neither_a_first_nor_a_warm_start_imports_a_compiler(tmp_path):
    graph = Graph()
    graph.finish(graph.unary("Abs", graph.input(3))).save(tmp_path / "net")
    command, env = (
        [sys.executable, "-c", PROGRAM, tmp_path / "net"],
        os.environ | {"ARMNN_PY_CACHE": str(tmp_path)},
    )
    cold, warm = (json.loads(subprocess.check_output(command, env=env)) for _ in range(2))
    for result, heavy in (cold, warm):
        assert result == [1, 2, 3]
        assert heavy == [] or (sys.platform != "linux" and heavy == ["llvmlite.binding"])


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for other systems")
def test_the_loader_of_other_systems_on_linux(monkeypatch):
    monkeypatch.setattr(loading, "load_function", loading.load_with_llvm)
    monkeypatch.setattr(loading, "_addresses", {})
    graph, x = Graph(), np.float32([-1, 0.5, 1e9])  # the last goes to the C library
    model = ann.load(graph.finish(graph.unary("Sin", graph.input(3))), ["CpuAcc"])
    np.testing.assert_allclose(model(x), np.sin(x.astype(float)), 1e-6)


def test_a_worker_that_stops_spinning_as_a_run_starts_still_joins_it(monkeypatch):
    """It needs the GIL to go to sleep, and gets that only once the run is under way."""
    spinning, stop = threading.Semaphore(0), threading.Semaphore(0)
    crew = workers._Crew(Walker(*code_cache.kernels_for(WALKER, chosen_target())))
    monkeypatch.setattr(crew, "_serve", lambda *_: (spinning.release(), stop.acquire()))
    crew.wake(0, 1)
    assert spinning.acquire(timeout=30)
    crew.wake(0, 1)
    stop.release(2)
    assert spinning.acquire(timeout=30)
    crew.dismiss()


@pytest.mark.parametrize(
    ("cpus", "callers", "threads"),
    [
        (8, 1, [8]),
        (8, 2, [4, 4]),
        (8, 3, [3, 3, 2]),
        (8, 8, [1] * 8),
        (8, 20, [1] * 20),
        (16, 8, [2] * 7 + [1]),
    ],
)
def test_callers_share_the_workers_within_the_cpus(monkeypatch, cpus, callers, threads):
    monkeypatch.setattr(workers, "affordable_cpus", lambda: cpus)
    monkeypatch.setattr(workers._Crew, "_hire", lambda *_: None)
    monkeypatch.setattr(workers, "_CROWD_SECONDS", 1000)
    pool, given = workers.WorkerPool(Walker(*code_cache.kernels_for(WALKER, chosen_target()))), {}
    for run in [*range(callers)] * 3:  # each ends its run and starts the next
        pool.taken.pop(run, None)
        given[run] = pool.team_for(run, 7)[1].value
        assert sum(pool.taken.values()).bit_count() == sum(given.values()) - len(given)  # no worker is in two
    assert sorted(given.values(), reverse=True) == threads
    pool.taken.clear()
    pool._crowd_ends = 0
    assert pool.team_for(0, 7)[1].value == 8


def test_teams_that_keep_changing_give_the_serial_results():
    code = """
        import os, time, armnn_py as ann
        os.sched_getaffinity = lambda _: range(8)
        from concurrent.futures import ThreadPoolExecutor
        from small_models import products, whole_numbers
        network, matrix = products(256, 128)
        model = ann.load(network, threads=6)
        def wrong(caller):
            expected = (x := whole_numbers(caller, 256, 128)) @ matrix
            pauses = [run % (caller + 2) / 2000 for run in range(80)]
            return sum(time.sleep(pause) or (model(x) != expected).any() for pause in pauses)
        print(sum(ThreadPoolExecutor(4).map(wrong, range(4))))
    """
    assert printed_by(code) == "0\n"


def test_numba_runs_once_for_a_kind_of_kernel(monkeypatch, tmp_path):
    monkeypatch.setenv("ARMNN_PY_CACHE", str(tmp_path))
    made, make = [], numba_pass.skeleton_of
    monkeypatch.setattr(numba_pass, "skeleton_of", lambda kernel: made.append(kernel) or make(kernel))
    units = []
    for item in ("int8", "int32", "int8"):
        monkeypatch.setattr(compiler, "_skeletons", {})  # as in a new process
        units.append(compiler.unit_of(GatherSpec(item, "int64"), chosen_target(), "kernel"))
    assert len(made) == 1 and units[0] == units[2] != units[1]


@pytest.mark.parametrize("program", [None, "raise SystemExit", "print('a banner')", "absent"])
def test_kernels_are_the_same_wherever_they_are_compiled(monkeypatch, tmp_path, program):
    """In other processes, and here if those fail or do not start."""
    units = [compiler.unit_of(TopKSpec("float32", k < 1), chosen_target(), f"k{k}") for k in range(2)]
    expected = {unit.symbol: workshop.emitting.object_code(unit) for unit in units}
    monkeypatch.setattr(workshop, "_process_count", lambda _: 2)
    if program == "absent":
        monkeypatch.setattr(sys, "executable", str(tmp_path / program))
    elif program:
        (tmp_path / "program.py").write_text(program)
        monkeypatch.setattr(workshop.emitting, "__file__", str(tmp_path / "program.py"))
    else:
        monkeypatch.setattr(workshop.emitting, "object_code", None)
    assert dict(workshop.emitted(units, 2)) == expected
