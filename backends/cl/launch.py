"""An executable's kernels, with their arguments set for a run's sizes and buffers, and their launches."""

from __future__ import annotations

import ctypes
import itertools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from armnn_py.backend.memory import Memory
from armnn_py.backend.workload import Timing
from armnn_py.core.sizes.dims import Size
from armnn_py.core.sizes.formulas import Table

from .constants import DeviceConstant
from .device import driver_errors, owns_driver_objects, require_own_process
from .driver import check, enqueue_kernel, set_argument
from .memory import ClMemory, Region
from .source import LANES

WORKSPACE = -1  # the last port
_VECTOR_BYTES = ctypes.c_size_t(64)


class Launch(NamedTuple):
    """A kernel or a chain. A *number* is in the executable's table; a *position* counts arguments."""

    program: Any  # built from the next two
    text: bytes
    options: str
    group: int
    items: int  # the number that counts them
    first: int  # of its other numbers
    vectors: tuple[int, ...]  # the position of each LANES of them
    table: int | None  # or that of the whole table on the device, with `first` in the next
    pointers: tuple[tuple[int, Any, int, int], ...]  # position, port or constant, start's number, item size
    status: int | None  # position
    counter: int | None  # position
    layers: tuple[tuple[Any, ...], ...]  # of each link; a chain's first numbers are where their groups end


class Repeat(NamedTuple):
    start: int  # of its launches
    stop: int
    turns: int  # the number that counts them
    moving: tuple[tuple[int, int], ...]  # a number, and the one that each turn adds to it


class ClExecutable(NamedTuple):
    launches: tuple[Launch, ...]
    repeats: tuple[Repeat, ...]
    numbers: Table
    wide: tuple[int, ...]  # those of 64 bits
    workspace_bytes: Size
    alone: bool  # waits for its index checks at once, instead of with the outputs

    def held_bytes(self) -> dict[int, int]:
        memories = (memory for launch in self.launches for _, memory, _, _ in launch.pointers)
        return {id(self): self.numbers.nbytes} | {
            id(x): x.nbytes for x in memories if isinstance(x, DeviceConstant)
        }

    def instantiate(self, memory: Memory) -> ClInstance:
        assert isinstance(memory, ClMemory)
        with driver_errors():
            return ClInstance(self, memory)


def in_lanes(numbers: np.ndarray, wide: Any) -> np.ndarray:
    """As kernels take them: in 32 bits, and the upper half of a wide one in the lane after it."""
    lanes, wide = numbers.astype(np.int32), np.asarray(wide, np.intp)
    lanes[1:][wide] = numbers.take(wide) >> 32
    return lanes


class ClInstance:
    """The driver copies an argument when it is set, so only those that have changed are set again.

    That waits until just before their kernel's launch, when the device is busy with the kernels before it.
    """

    def __init__(self, executable: ClExecutable, memory: ClMemory) -> None:
        self._executable, self._memory = executable, memory
        self._kernels = [cl.Kernel(launch.program, "run") for launch in executable.launches]
        self._sized = executable.numbers.fixed.copy()  # for the sizes, with every port at offset 0
        self._addends = self._sized.take(executable.numbers.positions)
        self._numbers = np.zeros_like(self._sized)  # for the ports' places as well
        self._lanes = self._numbers.astype(np.int32)
        self._wide, self._wide_set = np.array(executable.wide, np.intp), frozenset(executable.wide)
        self._moved: list[weakref.ref[Region]] | None = None  # the ports, if the numbers are out of date
        self._changed: np.ndarray | None = None  # the driver calls whose vectors the kernels have yet to get
        self._sizes: Sequence[int] | None = None  # if those have changed too
        self._is_new = True
        self._readers: dict[int, list[tuple[cl.Kernel, int]]] = {}  # by port
        self._buffers: dict[int, object] = {}  # by port: the identity of the one that its readers have
        self._table: Region | None = None
        self._enqueues: list[tuple[Any, ...]] = []
        self._driver_calls: dict[int, tuple[Any, tuple[Any, ...]]] = {}  # by row of LANES numbers
        starts = []
        for launch, kernel in zip(executable.launches, self._kernels, strict=True):
            self._prepare(launch, kernel)
            starts += [(number, x, size) for _, x, number, size in launch.pointers if isinstance(x, int)]
        self._rows = np.array(list(self._driver_calls), np.intp)
        self._is_launch = np.array([call[0] is enqueue_kernel for call in self._driver_calls.values()], bool)
        self._has_vectors = not self._is_launch.all()
        self._starts, self._start_ports, sizes = np.array(starts, np.int64).reshape(-1, 3).T.copy()
        self._shifts = np.log2(sizes).astype(np.int64)
        self._checks = any(launch.status is not None for launch in executable.launches)
        owns_driver_objects(self)

    def _prepare(self, launch: Launch, kernel: cl.Kernel) -> None:
        """Sets the arguments that never change, and notes the calls that set the others and launch it."""
        memory, handle = self._memory, ctypes.c_void_p(kernel.int_ptr)
        for row, position in enumerate(launch.vectors, launch.first // LANES):
            lanes = ctypes.c_void_p(self._lanes.ctypes.data + 4 * LANES * row)
            self._driver_calls[row] = set_argument, (handle, position, _VECTOR_BYTES, lanes)
        if launch.table is not None:
            self._table = self._table or memory.allocate(self._lanes.nbytes)
            kernel.set_arg(launch.table, self._table.buffer)
            kernel.set_arg(launch.table + 1, np.int32(launch.first))
        for position, source in {position: source for position, source, _, _ in launch.pointers}.items():
            if isinstance(source, int):
                self._readers.setdefault(source, []).append((kernel, position))
            else:
                kernel.set_arg(position, source.buffer)
        if launch.status is not None:
            kernel.set_arg(launch.status, memory.status.region.buffer)
        if launch.counter is not None:
            kernel.set_arg(launch.counter, memory.counter)
        items = ctypes.c_void_p(self._numbers.ctypes.data + 8 * launch.items)
        queue, group = ctypes.c_void_p(memory.queue.int_ptr), (ctypes.c_size_t * 1)(launch.group)
        self._enqueues.append((queue, handle, 1, None, items, group, 0, None, None))
        self._driver_calls[launch.items // LANES] = enqueue_kernel, self._enqueues[-1]

    def bind(self, sizes: Sequence[int], ports: Sequence[Any]) -> None:
        self._sizes, regions = sizes, [port.region for port in ports]
        for region in regions:
            region.users[self] = regions
        self.follow(regions)

    def follow(self, regions: Sequence[Region]) -> None:
        """The ports have moved. They may again before the next run, which is when the kernels are told."""
        self._moved = list(map(weakref.ref, regions))

    def _point_at_ports(self) -> None:
        """Part of a run, so that the device fetches the inputs meanwhile."""
        table = self._executable.numbers
        if self._sizes is not None and len(table.positions):
            self._sized[table.positions] = self._addends + table.changes(self._sizes)
        regions: list[Any] = [reference() for reference in self._moved or ()]
        with driver_errors():
            for port, readers in self._readers.items():
                region = regions[port]
                if self._buffers.get(port) is not region.identity:
                    for kernel, position in readers:
                        kernel.set_arg(position, region.buffer)
                    self._buffers[port] = region.identity
        numbers, offsets = self._numbers, np.array([region.offset for region in regions])
        numbers[:] = self._sized
        numbers[self._starts] += offsets.take(self._start_ports) >> self._shifts
        lanes = in_lanes(numbers, self._wide)
        if self._has_vectors:
            halves = (lanes != self._lanes).view(np.uint64)  # of a row's 16 flags
            changed = ((halves[::2] | halves[1::2]).take(self._rows) != 0) | self._is_new
            self._changed = changed if self._changed is None else changed | self._changed
            self._lanes[:] = lanes
        if self._table:
            self._memory.upload(self._table, lanes.view(np.uint8))
        self._sizes, self._moved, self._is_new = None, None, False

    def _catch_up(self, launching: bool) -> None:
        """Sets the vectors that have changed."""
        assert self._changed is not None
        wanted = self._changed | self._is_launch if launching else self._changed & ~self._is_launch
        for function, arguments in itertools.compress(self._driver_calls.values(), wanted.tolist()):
            if status := function(*arguments):
                check(status)
        self._changed = None

    def __call__(self) -> None:
        require_own_process()
        if self._moved is not None:
            self._point_at_ports()
        if self._executable.repeats:
            self._walk(lambda number: check(enqueue_kernel(*self._enqueues[number])))
        elif self._changed is not None:
            self._catch_up(launching=True)
        else:
            for arguments in self._enqueues:
                if status := enqueue_kernel(*arguments):
                    check(status)
        self._launched()

    def _walk(self, launch: Callable[[int], None]) -> None:
        """Gives each launch's number in the order of a run."""
        if self._changed is not None:
            self._catch_up(launching=False)
        done = 0
        for first, stop, turns, moving in self._executable.repeats:
            for number in range(done, first):
                launch(number)
            lines = [
                (number, int(self._numbers[number]), int(self._numbers[step])) for number, step in moving
            ]
            try:
                for turn in range(self._numbers[turns]):
                    self._move(lines, turn)
                    for number in range(first, stop):
                        launch(number)
            finally:
                self._move(lines, 0)
            done = stop
        for number in range(done, len(self._enqueues)):
            launch(number)

    def _move(self, lines: Sequence[tuple[int, int, int]], turn: int) -> None:
        for number, start, step in lines:
            self._numbers[number] = value = start + turn * step
            halves = (value, value >> 32) if number in self._wide_set else (value,)
            for lane, half in enumerate(halves, number):
                self._lanes[lane] = ctypes.c_int32(half).value
            for row in {number // LANES, lane // LANES}:
                check(set_argument(*self._driver_calls[row][1]))

    def _launched(self) -> None:
        if self._checks:
            self._memory.unchecked = True
            if self._executable.alone:
                self._memory.read([])

    def timed(self) -> list[Timing]:
        """A chain's links are launched one by one. A kernel inside a loop gets the sum of its turns."""
        start, launches, queue = time.perf_counter(), self._executable.launches, self._memory.timing_queue
        events: list[list[list[cl.Event]]] = [[[] for _ in launch.layers] for launch in launches]

        def launch(number: int) -> None:
            one, kernel = launches[number], self._kernels[number]
            inner = self._numbers[one.first : one.first + len(one.layers) - 1] * one.group
            limits = itertools.pairwise([0, *inner.tolist(), int(self._numbers[one.items])])
            for turns, (first, end) in zip(events[number], limits, strict=True):
                turns.append(cl.enqueue_nd_range_kernel(queue, kernel, (end - first,), (one.group,)))

        with driver_errors():
            if self._moved is not None:
                self._point_at_ports()
            self._memory.queue.finish()
            waited = time.perf_counter() - start
            try:
                self._walk(launch)
            finally:  # an interrupt between two links would leave their count for the next chain
                counter = self._memory.counter
                cl.enqueue_copy(queue, counter, np.zeros(counter.size, np.uint8))
                queue.finish()
        self._launched()
        return [
            Timing(
                layers,
                waited + (turns[0].profile.start - events[0][0][0].profile.start) * 1e-9,
                sum(event.profile.end - event.profile.start for event in turns) * 1e-9,
            )
            for launch, links in zip(launches, events, strict=True)
            for layers, turns in zip(launch.layers, links, strict=True)
        ]
