"""An executable's kernels, with their arguments set for a run's sizes and buffers, and their launches."""

from __future__ import annotations

import ctypes
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError
from armnn_py.backend.memory import Memory
from armnn_py.backend.workload import Timing
from armnn_py.dims import Size
from armnn_py.sizes.formulas import Table

from .device import driver_errors, owns_driver_objects, require_own_process
from .memory import ClMemory, Region

LANES = 16  # numbers kept for a vector: an int16, or a long8 in the first half
WORKSPACE = -1  # the last port
_VECTOR_BYTES = ctypes.c_size_t(64)


def _loader() -> str:
    """A library through which the OpenCL loader that pyopencl has opened is reached, and no second one."""
    if sys.platform != "win32":
        return cl._cl.__file__  # a look-up goes on into the libraries that it needs
    in_the_wheel = Path(cl.__file__).parent.with_suffix(".libs").glob("opencl*.dll")
    return str(next(in_the_wheel, "OpenCL.dll"))


# pyopencl makes an event for every launch, which is a fifth of the cost of one, and inspects every argument.
# These are the functions that it calls.
_library = ctypes.PyDLL(_loader())
_enqueue, _set_argument = _library.clEnqueueNDRangeKernel, _library.clSetKernelArg


class Launch(NamedTuple):
    """One kernel. A *number* is an entry of the executable's table; a *position* counts arguments."""

    program: cl.Program
    group: int
    items: int  # the number that counts them
    vectors: tuple[tuple[int, int, bool], ...]  # position, first number, whether of longs
    pointers: tuple[tuple[int, Any, int, int], ...]  # position, port or constant, start's number, item size
    status: int | None  # position
    layers: tuple[Any, ...]


class Repeat(NamedTuple):
    launches: range
    turns: int  # the number that counts them
    moving: tuple[tuple[int, int], ...]  # a number, and the one that each turn adds to it


class ClExecutable(NamedTuple):
    launches: tuple[Launch, ...]
    repeats: tuple[Repeat, ...]
    numbers: Table
    workspace_bytes: Size
    alone: bool  # waits for its index checks at once, instead of with the outputs

    def held_bytes(self) -> dict[int, int]:
        memories = (memory for launch in self.launches for _, memory, _, _ in launch.pointers)
        return {id(self): self.numbers.nbytes} | {id(x): x.size for x in memories if isinstance(x, cl.Buffer)}

    def instantiate(self, memory: Memory) -> ClInstance:
        assert isinstance(memory, ClMemory)
        with driver_errors():
            return ClInstance(self, memory)


def _check(status: int) -> None:
    if status:
        raise ArmnnError(f"GpuAcc: a launch failed: {cl.status_code.to_string(status, 'error %d')}")


class ClInstance:
    """The driver copies an argument when it is set, so only those that have changed are set again.

    That waits until just before their kernel's launch, when the device is busy with the kernels before it.
    """

    def __init__(self, executable: ClExecutable, memory: ClMemory) -> None:
        self._executable, self._memory = executable, memory
        self._kernels = [cl.Kernel(launch.program, "run") for launch in executable.launches]
        self._sized = executable.numbers.fixed.copy()  # for the sizes, with every port at offset 0
        self._longs = np.full(self._sized.shape, np.iinfo(np.int64).min)  # as the kernels have them
        self._ints = self._longs.astype(np.int32)
        self._driver_calls: list[tuple[Any, tuple[Any, ...]]] = []  # for each row of LANES numbers
        self._changed: np.ndarray | None = None  # the rows that the kernels have yet to get
        self._readers: dict[int, list[tuple[cl.Kernel, int]]] = {}  # by port
        self._buffers: dict[int, object] = {}  # by port: the identity of the one that its readers have
        self._enqueues, starts = [], []
        queue, longs, ints = (
            ctypes.c_void_p(memory.queue.int_ptr),
            self._longs.ctypes.data,
            self._ints.ctypes.data,
        )
        for launch, kernel in zip(executable.launches, self._kernels, strict=True):
            handle = ctypes.c_void_p(kernel.int_ptr)
            for position, number, wide in launch.vectors:
                lanes = ctypes.c_void_p(longs + 8 * number if wide else ints + 4 * number)
                self._driver_calls.append((_set_argument, (handle, position, _VECTOR_BYTES, lanes)))
            for position, source, number, item_size in launch.pointers:
                if isinstance(source, int):
                    self._readers.setdefault(source, []).append((kernel, position))
                    starts.append((number, source, item_size))
                else:
                    kernel.set_arg(position, source)
            if launch.status is not None:
                kernel.set_arg(launch.status, memory.status.region.buffer)
            sizes = ctypes.c_void_p(longs + 8 * launch.items), (ctypes.c_size_t * 1)(launch.group)
            self._enqueues.append((queue, handle, 1, None, *sizes, 0, None, None))
            self._driver_calls.append((_enqueue, self._enqueues[-1]))
        self._is_launch = np.array([function is _enqueue for function, _ in self._driver_calls], bool)
        self._starts, self._start_ports, self._item_sizes = np.array(starts, np.int64).reshape(-1, 3).T.copy()
        self._checks = any(launch.status is not None for launch in executable.launches)
        owns_driver_objects(self)

    def bind(self, sizes: Sequence[int], ports: Sequence[Any]) -> None:
        numbers = self._executable.numbers
        if len(numbers.positions):
            self._sized[numbers.positions] = numbers.fixed.take(numbers.positions) + numbers.changes(sizes)
        regions = [port.region for port in ports]
        for region in regions:
            region.users[self] = regions
        self.follow(regions)

    def follow(self, regions: Sequence[Region]) -> None:
        """Points the kernels at the ports' present places."""
        with driver_errors():
            for port, readers in self._readers.items():
                region = regions[port]
                if self._buffers.get(port) is not region.identity:
                    for kernel, position in readers:
                        kernel.set_arg(position, region.buffer)
                    self._buffers[port] = region.identity
        offsets, longs = np.array([region.offset for region in regions]), self._sized.copy()
        longs[self._starts] += offsets.take(self._start_ports) // self._item_sizes
        halves = (longs != self._longs).view(np.uint64)[: 2 * len(self._driver_calls)]  # of a row's 16 flags
        changed = (halves[::2] | halves[1::2]) != 0
        self._changed = changed if self._changed is None else changed | self._changed
        self._longs[:] = self._ints[:] = longs

    def _catch_up(self, launching: bool) -> None:
        """Sets the vectors that have changed. Each launch's are followed by a row for its count of items."""
        assert self._changed is not None
        wanted = self._changed | self._is_launch if launching else self._changed & ~self._is_launch
        for function, arguments in itertools.compress(self._driver_calls, wanted.tolist()):
            if status := function(*arguments):
                _check(status)
        self._changed = None

    def __call__(self) -> None:
        require_own_process()
        if self._executable.repeats:
            self._walk(lambda number: _check(_enqueue(*self._enqueues[number])))
        elif self._changed is not None:
            self._catch_up(launching=True)
        else:
            for arguments in self._enqueues:
                if status := _enqueue(*arguments):
                    _check(status)
        self._launched()

    def _walk(self, launch: Callable[[int], None]) -> None:
        """Gives each launch's number in the order of a run."""
        if self._changed is not None:
            self._catch_up(launching=False)
        done = 0
        for body, turns, moving in self._executable.repeats:
            for number in range(done, body.start):
                launch(number)
            lines = [(number, int(self._longs[number]), int(self._longs[step])) for number, step in moving]
            try:
                for turn in range(self._longs[turns]):
                    self._move(lines, turn)
                    for number in body:
                        launch(number)
            finally:
                self._move(lines, 0)
            done = body.stop
        for number in range(done, len(self._enqueues)):
            launch(number)

    def _move(self, lines: Sequence[tuple[int, int, int]], turn: int) -> None:
        for number, start, step in lines:
            self._longs[number] = value = start + turn * step
            self._ints[number] = ctypes.c_int32(value).value
            _check(_set_argument(*self._driver_calls[number // LANES][1]))

    def _launched(self) -> None:
        if self._checks:
            self._memory.unchecked = True
            if self._executable.alone:
                self._memory.read([])

    def timed(self) -> list[Timing]:
        """A kernel inside a loop gets the sum of its turns."""
        start, launches, queue = time.perf_counter(), self._executable.launches, self._memory.timing_queue
        events: list[list[cl.Event]] = [[] for _ in launches]

        def launch(number: int) -> None:
            sizes = (int(self._longs[launches[number].items]),), (launches[number].group,)
            events[number].append(cl.enqueue_nd_range_kernel(queue, self._kernels[number], *sizes))

        with driver_errors():
            self._memory.queue.finish()
            waited = time.perf_counter() - start
            self._walk(launch)
            queue.finish()
        self._launched()
        return [
            Timing(
                launch.layers,
                waited + (turns[0].profile.start - events[0][0].profile.start) * 1e-9,
                sum(event.profile.end - event.profile.start for event in turns) * 1e-9,
            )
            for launch, turns in zip(launches, events, strict=True)
        ]
