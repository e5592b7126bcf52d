"""Runs a workload's kernels."""

from __future__ import annotations

import time

import pyopencl as cl

from armnn_py.backend.workload import Timing

from ..lowering.program import Program
from .compiler import Compiler, Step, run_timed
from .device import driver_errors, owns_driver_objects
from .memory import ClMemory
from .tuner import Tuner


class Launch:
    """A workload's kernels. `alone` waits for the index checks at once, instead of with the outputs."""

    def __init__(self, program: Program, memory: ClMemory, tuner: Tuner, alone: bool) -> None:
        self._memory, self._alone = memory, alone
        self._steps: list[Step] = []
        with driver_errors():
            compiler = Compiler(program, memory, tuner)
            self._steps = [compiler.step(primitive) for primitive in compiler.primitives]
        self._layers = [primitive.layers for primitive in compiler.primitives]
        self._checks = compiler.checks
        self._regions = list(compiler.regions.values())  # a kernel does not keep its buffers alive
        owns_driver_objects(self)

    def __call__(self) -> None:
        queue, enqueue = self._memory.queue, cl.enqueue_nd_range_kernel
        with driver_errors():
            for kernel, items, group in self._steps:
                enqueue(queue, kernel, items, group)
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
