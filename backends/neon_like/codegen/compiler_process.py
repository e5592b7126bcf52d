"""Compiles kernels in a process of its own, which is this module run as a program.

The caller then imports neither Numba nor LLVM, so these hold none of its locks, cannot be interrupted half
imported, and take their memory along when they have been idle for a while. Where no such process can be had,
the caller's own does the work.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator, Mapping
from typing import Any, BinaryIO

from armnn_py.core.cache import cache_folder
from armnn_py.core.forking import OwnsLocks, importing
from armnn_py.core.resources import limits, no_full_collections

from ..targets import TARGETS, Target
from .processes import started
from .toolchain import toolchain

_IDLE_SECONDS = 8
_FAILURES = (OSError, EOFError, ValueError, pickle.PickleError)


class _Client(OwnsLocks):
    process: subprocess.Popen[bytes] | None = None

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        if self.process is None or self.process.returncode is not None:
            self.stop()
            path = os.pathsep.join(x for x in sys.path if isinstance(x, str))
            self.process = started("-m", __name__, *arguments, PYTHONPATH=path, OPENBLAS_NUM_THREADS="1")
            with contextlib.suppress(RuntimeError):  # no more threads are allowed
                threading.Thread(target=self.process.wait, name="armnn-py compiler", daemon=True).start()
        return self.process

    def stop(self) -> None:
        process, self.process = self.process, None
        if process:
            process.kill()
            with contextlib.suppress(OSError), process:  # closes its pipes, and waits
                pass

    def _forked(self) -> None:
        super()._forked()
        if self.process:
            self.process.returncode = 0  # it is the parent's, so the child only closes its pipes
            self.stop()

    def compiled(self, specs: Mapping[str, Any], target: Target) -> Generator[tuple[str, bytes], None, None]:
        """It ends early if the process does not take the work, or fails at it."""
        with self._lock, contextlib.suppress(*_FAILURES), contextlib.ExitStack() as unless_done:
            unless_done.callback(self.stop)
            process = self.start()
            assert process.stdin and process.stdout
            settings = toolchain(), str(cache_folder().absolute()), limits.cache_bytes
            process.stdin.write(pickle.dumps((dict(specs), target, *settings)))
            process.stdin.flush()
            while reply := pickle.load(process.stdout):
                yield reply
            unless_done.pop_all()


_client = _Client()
atexit.register(_client.stop)


def start_early() -> None:
    """With an empty cache, the process can import Numba while this one reads the model."""
    with _client._lock, contextlib.suppress(OSError):
        _client.start("--with-numba")


def compiled(specs: Mapping[str, Any], target: Target) -> Generator[tuple[str, bytes], None, None]:
    """Takes specs by their symbols. Gives each symbol with its object code, as they get ready."""
    missing = dict(specs)
    for _ in range(2):  # a process may end for being idle just as it is asked
        was_running = _client.process is not None
        with contextlib.closing(_client.compiled(missing, target)) as results:
            for symbol, code in results:
                del missing[symbol]
                yield symbol, code
        if not (missing and was_running and _client.process is None):
            break
    if missing:
        yield from _compiled_here(missing, target)


def _compiled_here(specs: Mapping[str, Any], target: Target) -> Generator[tuple[str, bytes], None, None]:
    with importing():
        from .simd.compiler import unit_of
        from .workshop import emitted

    def units() -> Iterator[Any]:
        for symbol, spec in specs.items():
            with importing():  # Numba imports more of itself as it goes
                unit = unit_of(spec, target, symbol)
            yield unit

    with no_full_collections():
        yield from emitted(units(), len(specs))


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    waiting = queue.SimpleQueue[Any]()

    def listen() -> None:
        with contextlib.suppress(Exception):  # the caller has ended, or has a spec that only it knows
            while True:
                waiting.put(pickle.load(requests))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    if "--with-numba" in sys.argv:
        from .simd import numba_pass  # noqa: F401
    with contextlib.suppress(queue.Empty):
        while True:
            specs, target, tools, folder, limits.cache_bytes = waiting.get(timeout=_IDLE_SECONDS)
            os.environ["ARMNN_PY_CACHE"] = folder
            # The package may have been upgraded under the caller, or the target be one that only it knows.
            if tools == toolchain() and target._replace(system="") == TARGETS.get(target.name):
                for reply in _compiled_here(specs, target):
                    pickle.dump(reply, replies)
                    replies.flush()
            pickle.dump(None, replies)
            replies.flush()


if __name__ == "__main__":
    sys.stdout, output = sys.stderr, sys.stdout
    _serve(sys.stdin.buffer, output.buffer)
    os._exit(0)
