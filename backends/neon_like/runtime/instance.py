"""An executable's tables with their addresses filled in, and the native call that walks them."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armnn_py import InvalidArgumentError
from armnn_py.backend.memory import Memory, aligned_empty
from armnn_py.backend.workload import Timing
from armnn_py.core.errors import INDEX_OUT_OF_RANGE
from armnn_py.core.sizes.dims import Size
from armnn_py.core.tuples import NamedTuple

from ..abi import FIRST_PORT, LINE, STATUS, WORD, WalkerJob
from ..tables import Tables, Walker
from . import entering
from .loading import kernel_address
from .workers import native, shared_pool


def _signed(address: int) -> int:
    """Android's tags set a pointer's top bit."""
    return address - (address >> 63 << 64)


def _address(array: np.ndarray) -> int:
    return _signed(array.__array_interface__["data"][0])


class CpuExecutable(NamedTuple):
    tables: Tables
    walker: Walker
    workspace_bytes: Size = 0  # only planning asks

    def held_bytes(self) -> dict[int, int]:
        t = self.tables
        arrays = [x for x in (t.segment_of_word, t.code, t.tasks, *t.segments) if isinstance(x, np.ndarray)]
        # By address: a stored plan and a new one have different views of the same weights.
        return {id(t.words): t.words.nbytes} | {_address(array): array.nbytes for array in arrays}

    def instantiate(self, memory: Memory) -> CpuInstance:
        return CpuInstance(self.tables, self.walker)


class CpuInstance:
    def __init__(self, tables: Tables, walker: Walker) -> None:
        self._tables, self._walker, threads = tables, walker, tables.threads
        self._words = words = tables.words.fixed.copy()
        starts = [_address(x) if isinstance(x, np.ndarray) else kernel_address(x) for x in tables.segments]
        words += np.array([0, _address(words), *starts], np.int64).take(tables.segment_of_word)
        self._addends = words.take(tables.words.positions)
        self._cells = np.zeros(len(tables.ports), np.int64)
        # A line for the status, then for each thread its registers and its slots.
        row = -(-(tables.registers + FIRST_PORT + len(tables.ports)) * WORD // LINE) * LINE
        self._state = aligned_empty(LINE + threads * row).view(np.int64)
        self._state[:] = 0
        bases = self._state[LINE // WORD :].reshape(threads, -1)[:, tables.registers :]
        bases[:, STATUS] = _address(self._state)
        job = WalkerJob(
            step_count=len(tables.step_layers),
            steps=_address(tables.steps),
            tasks=_address(tables.tasks),
            code=_address(tables.code),
            words=_address(words),
            run_tasks=kernel_address(walker.tasks),
            port_count=len(tables.ports),
            ports=_address(self._cells),
            bases=_address(bases),
            bases_bytes=row,
        )
        self._job_words = np.array(job, np.int64)
        # ctypes passes this, None and small integers as they are, and makes an object for any other argument.
        self._job = ctypes.byref(ctypes.c_char.from_buffer(self._job_words.data))
        self._walk = native(walker.walk)
        self._pool = shared_pool(walker) if threads > 1 else None
        self._workers = threads - 1

    def bind(self, sizes: Sequence[int], ports: Sequence[Any]) -> None:
        words = self._tables.words
        if len(words.positions):
            self._words[words.positions] = self._addends + words.changes(sizes)
        self._cells[:] = [_signed(ctypes.addressof(ports[port]._address)) for port in self._tables.ports]

    def __call__(self, times: ctypes.c_int64 | None = None) -> None:
        pool = self._pool
        if pool is not None:
            try:
                team, threads = pool.team_for(self, self._workers)
                status = self._walk(self._job, team, threads, times)
            finally:
                pool.taken.pop(self, None)
        else:
            status = self._walk(self._job, None, 1, times)
        if status:
            self._state[0] = 0
            raise InvalidArgumentError(INDEX_OUT_OF_RANGE)

    def entry(
        self, gate: ctypes.c_uint64, tensors: Sequence[tuple[Any, Any]], owner: object
    ) -> tuple[Callable[..., bool], int] | None:
        """See `entering.entry`. It walks on the caller's thread alone."""
        if not (self._walker.entry and entering.is_possible()):
            return None
        return entering.entry(self._walker, self._job_words, gate, tensors, (self, owner))

    def interrupt(self) -> None:
        """From any thread: the walk that is under way, or else the next, fails after its present step."""
        self._state[0] = 1

    def timed(self) -> list[Timing]:
        """A step inside a loop gets the sum of its turns."""
        ticks = np.zeros(len(self._tables.step_layers), np.int64)
        times, start = ctypes.c_int64(ticks.ctypes.data), time.perf_counter()
        self(times)
        seconds = (ticks * ((time.perf_counter() - start) / max(ticks.sum(), 1))).tolist()
        steps = zip(
            self._tables.step_layers, itertools.accumulate(seconds, initial=0.0), seconds, strict=False
        )
        return [Timing(layers, begin, duration) for layers, begin, duration in steps if layers is not None]
