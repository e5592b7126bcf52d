"""Building programs from source. Drivers build one at a time in a process, so several processes share many.

Run as a script, this is such a helper. It imports nothing of the package, which would only delay it.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

Job = tuple[str, str]  # a program's text and options
_HOPPER_COMMENT = b"//sm_90a "


def built(context: cl.Context, handle: cl.Device, options: str, content: str | bytes) -> cl.Program:
    """From source or from a binary. pyopencl's own Program would add a cache, include paths and warnings."""
    arguments = (content,) if isinstance(content, str) else ([handle], [content])
    program = cl._cl._Program(context, *arguments)
    program._build(options=options.encode(), devices=[handle])
    return program


def from_source(context: cl.Context, handle: cl.Device, text: str, options: str) -> tuple[cl.Program, bytes]:
    """NVIDIA's binaries are PTX text, in which the comments of `warpgroups.cl` become code here."""
    program = built(context, handle, options, text)
    binaries = program.get_info(cl.program_info.BINARIES)
    binary = binaries[program.get_info(cl.program_info.DEVICES).index(handle)]
    if _HOPPER_COMMENT in binary:
        binary = binary.replace(_HOPPER_COMMENT, b"").replace(b".target sm_90", b".target sm_90a", 1)
        program = built(context, handle, options, binary)
    return program, binary


def identity_of(handle: cl.Device) -> str:
    return f"{handle.name}; {handle.platform.version}; {handle.driver_version}"


def share_out(
    jobs: Sequence[Job],
    identity: str,
    helpers: int,
    here: Callable[[Job], Any],
    take: Callable[[Job, bytes], Any],
) -> None:
    """Each job is done `here`, or a helper's binary goes to `take`, or else it is left undone.

    This thread starts at once, so helpers that are slow to start or fail cost nothing.
    """
    waiting, busy = deque(sorted(jobs, key=lambda job: -len(job[0]))), set[subprocess.Popen[bytes]]()

    def serve(helper: Any) -> None:
        with contextlib.suppress(OSError, EOFError, IndexError, pickle.PickleError):
            pickle.load(helper.stdout)  # it is ready
            busy.add(helper)
            while True:
                pickle.dump(job := waiting.popleft(), helper.stdin)
                helper.stdin.flush()
                take(job, pickle.load(helper.stdout))
        helper.kill()

    command = [sys.executable, "-P", __file__, identity]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    started: dict[subprocess.Popen[bytes], threading.Thread] = {}
    try:
        with contextlib.suppress(OSError, RuntimeError):
            for _ in range(helpers):
                helper = subprocess.Popen(command, env=environment, **pipes)
                started[helper] = threading.Thread(target=serve, args=(helper,), daemon=True)
                started[helper].start()
        with contextlib.suppress(IndexError):
            while True:
                here(waiting.popleft())
        for helper in busy.copy():
            started[helper].join()
    finally:
        for helper in started:
            helper.kill()
        # A driver takes a while to let a process go.
        threading.Thread(target=_reap, args=(started,), daemon=True).start()


def _reap(started: dict[Any, threading.Thread]) -> None:
    for helper, thread in started.items():
        with contextlib.suppress(OSError, RuntimeError), helper:  # closes its pipes, and waits
            thread.join()


def _help(identity: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    handles = (handle for platform in cl.get_platforms() for handle in platform.get_devices())
    handle = next(handle for handle in handles if identity_of(handle) == identity)
    context, binary = cl.Context([handle]), b""
    while True:
        pickle.dump(binary, answers)
        answers.flush()
        text, options = pickle.load(sys.stdin.buffer)
        binary = from_source(context, handle, text, options)[1]
        built(context, handle, options, binary)  # NVIDIA's driver assembles it now, into a cache of its own


if __name__ == "__main__":
    _help(sys.argv[1])
