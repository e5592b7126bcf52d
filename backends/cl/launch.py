"""Runs a workload's kernels."""

from __future__ import annotations

import ctypes
import sys
import time
from pathlib import Path
from typing import Any

import pyopencl as cl

from armnn_py import ArmnnError
from armnn_py.backend.workload import Timing

from ..lowering.program import Program
from .compiler import Compiler, Step, run_timed
from .device import driver_errors, owns_driver_objects, require_own_process
from .memory import ClMemory
from .tuner import Tuner


def _loader() -> str:
    """A library through which the OpenCL loader that pyopencl has opened is reached, and no second one."""
    if sys.platform != "win32":
        return cl._cl.__file__  # a look-up goes on into the libraries that it needs
    in_the_wheel = Path(cl.__file__).parent.with_suffix(".libs").glob("opencl*.dll")
    return str(next(in_the_wheel, "OpenCL.dll"))


# pyopencl makes an event for every launch, which is a fifth of the cost of one. It calls this function.
_enqueue = ctypes.PyDLL(_loader()).clEnqueueNDRangeKernel


def _arguments(queue: cl.CommandQueue, step: Step) -> tuple[Any, ...]:
    """Of `_enqueue`. They do not keep the queue or the kernel alive."""
    handle, size = ctypes.c_void_p, ctypes.c_size_t * 1
    sizes = size(*step.items), size(*step.group)
    return handle(queue.int_ptr), handle(step.kernel.int_ptr), 1, None, *sizes, 0, None, None


class Launch:
    """A workload's kernels. `alone` waits for the index checks at once, instead of with the outputs."""

    def __init__(self, program: Program, memory: ClMemory, tuner: Tuner, alone: bool) -> None:
        self._memory, self._alone = memory, alone
        self._steps: list[Step] = []
        with driver_errors():
            compiler = Compiler(program, memory, tuner)
            self._steps = [compiler.step(primitive) for primitive in compiler.primitives]
        self._arguments = [_arguments(memory.queue, step) for step in self._steps]
        self._layers = [primitive.layers for primitive in compiler.primitives]
        self._checks = compiler.checks
        self._regions = list(compiler.regions.values())  # a kernel does not keep its buffers alive
        owns_driver_objects(self)

    def __call__(self) -> None:
        require_own_process()
        for arguments in self._arguments:
            if status := _enqueue(*arguments):
                raise ArmnnError(f"GpuAcc: a launch failed: {cl.status_code.to_string(status, 'error %d')}")
        self._check()

    def _check(self) -> None:
        if self._checks:
            self._memory.unchecked = True
            if self._alone:
                self._memory.read([])

    def timed(self) -> list[Timing]:
        start = time.perf_counter()
        with driver_errors():
            self._memory.queue.finish()
            waited = time.perf_counter() - start
            events = run_timed(self._memory, self._steps)
        self._check()
        return [
            Timing(layers, waited + (event.start - events[0].start) * 1e-9, (event.end - event.start) * 1e-9)
            for layers, event in zip(self._layers, events, strict=True)
        ]
