"""Inside an application: threads, forks, Ctrl-C, exit and the floating-point mode."""

import ctypes
import ctypes.util
import os
import platform
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import finish, printed_by, start
from small_models import counter, products, whole_numbers

import armnn_py as ann

THREADS, RUNS = 8, 1000
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
two_cpus = pytest.mark.skipif(ann.BackendOptions().thread_count < 2, reason="one CPU needs no workers")
LOADED = """
        import gc, os, sys, threading, time, armnn_py as ann
        from small_models import *
        network, matrix = products()
        x = whole_numbers(1, 48, 96)
        workers = lambda: [thread for thread in threading.enumerate() if thread.name == "armnn-py worker"]
"""


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "separate"])
def test_eight_threads_get_the_serial_results(backend, shared):
    shape = (48, 96) if backend == "CpuAcc" else (4, 8)
    common = ann.load(products(*shape)[0], [backend])

    def wrong_results(thread):
        network, matrix = products(*shape, seed=0 if shared else thread)
        model = common if shared else ann.load(network, [backend])
        inputs = whole_numbers(thread, 7, *shape)
        expected = inputs @ matrix
        return sum(not np.array_equal(model(inputs[run % 7]), expected[run % 7]) for run in range(RUNS))

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(wrong_results, range(THREADS))) == [0] * THREADS


def test_runs_with_state_take_turns(backend):
    model = ann.load(counter(), [backend])
    with ThreadPoolExecutor(THREADS) as pool:
        assert sorted(pool.map(lambda _: model([1]).item(), range(400))) == list(range(1, 401))


def test_closing_a_model_that_other_threads_run(backend):
    network, matrix = products()
    model, x = ann.load(network, [backend]), whole_numbers(1, 48, 96)

    def run(turn):
        try:
            return model.close() if turn == 50 else np.array_equal(model(x), x @ matrix)
        except ann.InvalidArgumentError as error:
            return str(error)

    with ThreadPoolExecutor(THREADS) as pool:
        assert set(pool.map(run, range(100))) - {"the model is closed"} == {True, None}
    assert run(0) == "the model is closed"


@two_cpus
def test_workers_are_few_sleep_when_idle_and_end_with_the_last_model():
    code = """
        models = [ann.load(network, ["CpuAcc"], threads=256) for _ in range(3)]
        assert all((model(x) == x @ matrix).all() for model in models)
        assert 0 < len(workers()) < ann.BackendOptions().thread_count
        for _ in range(50):  # until they have spun out, however busy the machine is
            before = time.process_time()
            time.sleep(0.2)
            if (used := time.process_time() - before) < 0.002:
                break
        assert used < 0.002, used
        models.pop().close()
        assert workers()
        models.clear()
        gc.collect()
        print(workers())
    """
    assert printed_by(LOADED + code, OPENBLAS_NUM_THREADS=1) == "[]\n"


@posix
def test_a_forked_child_runs_and_loads_while_the_parents_threads_were_busy():
    code = """
        import signal
        backends = ["CpuRef", "CpuAcc"]
        free = [ann.load(products("rows")[0], [backend]) for backend in backends]
        counters = [ann.load(counter(), [backend]) for backend in backends]
        thresholds = gc.get_threshold()

        def everything(rows):
            for model in (*free, *(ann.load(network, [backend]) for backend in backends)):
                rows = model.inputs[0].shape[0] or rows
                assert (model(x[:rows]) == x[:rows] @ matrix).all()
            for model in counters:
                model([1])

        def keep_busy():
            while True:
                everything(48)

        everything(48)
        threading.Thread(target=keep_busy, daemon=True).start()
        locks = [owner._lock for owner in ann.core.forking._owners]
        for turn in range(12):
            if turn == 11:  # as if other threads stood inside every one of them
                holder = threading.Thread(target=lambda: [lock.acquire() for lock in locks])
                holder.start(), holder.join()
            if os.fork() == 0:
                signal.alarm(60)
                everything(47)
                os._exit(gc.get_threshold() != thresholds)
            print(os.wait()[1])
    """
    assert printed_by(LOADED + code, timeout=300, OPENBLAS_NUM_THREADS=1).split() == ["0"] * 12


@posix
def test_ctrl_c_stops_runs_and_the_model_goes_on(backend):
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = ann.load(network, [{backend!r}])
        for _ in range(20):
            try:
                print("running")
                while True:
                    model(x)
            except KeyboardInterrupt:
                assert (model(-x) == -x @ matrix).all()
        print("running")
        while True:
            model(x)
    """
    process = start(LOADED + code)
    for line in process.stdout:
        assert line == "running\n"
        os.sched_yield()
        process.send_signal(signal.SIGINT)
    errors = finish(process)[1]
    assert process.returncode == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n"), errors


def test_the_interpreter_exits_while_daemon_threads_run(backend):
    code = f"""
        model, running = ann.load(network, [{backend!r}]), threading.Semaphore(0)

        def run():
            while model(x).size:
                running.release()

        for _ in range(4):
            threading.Thread(target=run, daemon=True).start()
        print(all(running.acquire() for _ in range(50)))
    """
    assert printed_by(LOADED + code) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mode through glibc")
def test_the_floating_point_mode_stays_as_the_caller_set_it(backend):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]
    network, matrix = products()
    x, tiny = whole_numbers(1, 48, 96), np.float32(1e-45)
    model = ann.load(network, [backend], fast_math=True)
    for mode in (toward_zero, 0):
        try:
            libm.fesetround(mode)
            model(x)
            assert libm.fegetround() == mode
            assert (np.float32(1) / np.float32(3) < np.float64(0.33333333)) == (mode == toward_zero)
        finally:
            libm.fesetround(0)
        assert (tiny + tiny).view(np.uint32) == 2  # subnormals are neither read nor written as zero
    with np.errstate(all="raise"):
        y = ann.load(network, [backend])(x * np.float32(1e38))
        assert set(np.geterr().values()) == {"raise"}
    assert not np.isfinite(y).all() and matrix.any()
