"""What else may happen while a model is first compiled: forks, Ctrl-C, other runs, a compiler that ends."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_files import floats, model_of, node
from processes import printed_by
from small_models import products, whole_numbers

import armnn_py as ann
from armnn_py.compiler import planner

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
START = """
        import os, signal, sys, threading, time, armnn_py as ann
        works = lambda: ann.load(os.environ["MODEL"], ["CpuAcc"])([1, -2]).tolist() == [-1, 2]
"""


@pytest.fixture
def first(tmp_path):
    """Runs code in a new process with an empty cache."""
    onnx.save(model_of([node("Neg", "x")], {"x": floats(2)}), path := tmp_path / "model.onnx")
    return lambda code: printed_by(START + code, 300, MODEL=path, ARMNN_PY_CACHE=tmp_path / "cache")


def when_importing(module, action):
    return f"""
        class Hook:
            def find_spec(self, name, *_):
                if name == {module!r} and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    {action}
        sys.meta_path.insert(0, Hook())
    """.rstrip(" ")


@posix
@pytest.mark.parametrize("module", ["numpy.linalg", "onnx.helper", "subprocess"])
def test_a_fork_in_the_middle_of_another_threads_first_load(first, module):
    code = """
        reached = threading.Event()
        loader = threading.Thread(target=lambda: print(works()))
        loader.start(), reached.wait(60)
        if not (child := os.fork()):
            signal.alarm(100)
            os._exit(not works())
        loader.join()
        print(os.waitpid(child, 0)[1])
    """
    assert first(when_importing(module, "reached.set(), time.sleep(0.2)") + code).split() == ["True", "0"]


@posix
@pytest.mark.parametrize("module", ["numpy.linalg", "onnx.helper", "numba.core.typing"])
def test_ctrl_c_during_an_import_leaves_the_process_able_to_compile(first, module):
    """Numba is imported here only where no other process can be started."""
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.frozen = True if {"numba" in module} else None
        sys.frozen or delattr(sys, "frozen")
        try:
            works()
        except KeyboardInterrupt:
            print(works(), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert first(when_importing(module, "signal.raise_signal(signal.SIGINT)") + code) == "True True\n"


@pytest.mark.parametrize("event", ["raise KeyboardInterrupt", "client.process.kill()"])
def test_an_interrupted_or_killed_compiler_is_replaced(first, event):
    code = f"""
        import contextlib, logging
        from armnn_backends.neon_like.codegen.compiler_process import _client as client
        class Once(logging.Handler):
            def emit(self, record):
                if hasattr(record, "compiled"):
                    logger.removeHandler(self)
                    {event}
        logger = logging.getLogger("armnn_py.compile")
        logger.setLevel(logging.INFO), logger.addHandler(Once())
        with contextlib.suppress(KeyboardInterrupt):
            works()
        print(works(), logger.handlers, "numba" in sys.modules)
    """
    assert first(code) == "True [] False\n"


def test_the_compiler_ends_when_it_is_idle():
    from armnn_backends.neon_like.codegen import compiler_process, processes

    code = f"""if True:
        import os, sys, {compiler_process.__name__} as server
        server._IDLE_SECONDS = 0.1
        server._serve(sys.stdin.buffer, None)
        os._exit(7)
    """
    with processes.started("-c", code) as process:
        assert process.wait(60) == 7


def test_runs_of_planned_sizes_do_not_wait_for_a_new_plan(backend, monkeypatch):
    (network, matrix), x = products("rows"), whole_numbers(1, 400, 96)
    model, planning, go_on = ann.load(network, [backend]), threading.Event(), threading.Event()
    model(x[:1]), model(x[:8])
    make = planner.make_plan
    monkeypatch.setattr(planner, "make_plan", lambda *a: (planning.set(), go_on.wait(60), make(*a))[2])
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(model, x)
        assert planning.wait(60)
        for rows in (1, 8, 1):
            np.testing.assert_array_equal(model(x[:rows]), x[:rows] @ matrix)
        with pytest.raises(ann.InvalidArgumentError, match="must have shape"):
            model(x[:, :5])
        assert not slow.done()
        go_on.set()
        np.testing.assert_array_equal(slow.result(), x @ matrix)
