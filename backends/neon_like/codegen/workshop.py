"""Compiles on all cores. llvmlite lets one thread at a time into LLVM, so each core gets a process."""

from __future__ import annotations

import contextlib
import pickle
import queue
import subprocess
import threading
from collections.abc import Generator, Iterable
from pathlib import Path

import llvmlite

from armnn_py.core.cpus import affordable_cpus

from . import emitting
from .emitting import Unit
from .processes import started

_UNITS_A_PROCESS = 2  # starting one takes as long as a small kernel
_MOST_PROCESSES = 8  # more wait for the tracing, which is serial, and take 100 MB each


def _started() -> subprocess.Popen[bytes]:
    return started("-S", emitting.__file__, PYTHONPATH=str(Path(llvmlite.__file__).parents[1]))


def _process_count(units: int) -> int:
    return min(affordable_cpus(), units // _UNITS_A_PROCESS, _MOST_PROCESSES) if affordable_cpus() > 1 else 0


def _pass_on(
    process: subprocess.Popen[bytes],
    waiting: queue.SimpleQueue[Unit | None],
    done: queue.SimpleQueue[tuple[Unit, bytes | None]],
) -> None:
    """A unit that its process has failed at comes back without code."""
    assert process.stdin and process.stdout
    while unit := waiting.get():
        try:
            pickle.dump(tuple(unit), process.stdin)
            process.stdin.flush()
            done.put((unit, pickle.load(process.stdout)))
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            done.put((unit, None))


def emitted(units: Iterable[Unit], count: int) -> Generator[tuple[str, bytes], None, None]:
    """Each unit's symbol and object code, as they get ready. The units are made meanwhile."""
    waiting, done = queue.SimpleQueue[Unit | None](), queue.SimpleQueue[tuple[Unit, bytes | None]]()
    processes, threads = list[subprocess.Popen[bytes]](), []

    def next_done() -> tuple[str, bytes]:
        unit, code = done.get()
        return unit.symbol, code or emitting.object_code(unit)

    try:
        with contextlib.suppress(OSError, RuntimeError):  # no more processes or threads are allowed
            for _ in range(_process_count(count)):
                processes.append(_started())
                thread = threading.Thread(target=_pass_on, args=(processes[-1], waiting, done), daemon=True)
                thread.start()
                threads.append(thread)
        for unit in units:
            waiting.put(unit) if threads else done.put((unit, None))
            while not done.empty():
                count -= 1
                yield next_done()
        for _ in range(count):
            yield next_done()
    finally:
        for process in processes:
            waiting.put(None)
            process.kill()
        for thread in threads:
            thread.join()
        for process in processes:
            with contextlib.suppress(OSError), process:  # closes its pipes, and waits
                pass
