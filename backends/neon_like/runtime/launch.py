"""Planned steps as the tables that the walker reads, and the call that runs them."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Sequence

import numpy as np

from armnn_py import InvalidArgumentError
from armnn_py.backend.memory import aligned_empty
from armnn_py.backend.workload import Timing
from armnn_py.layers.indexing import INDEX_OUT_OF_RANGE

from ..planning.builder import Builder, Step
from ..specs import FIRST_HANDLE, LINE, SCRATCH, STATUS, WORD, Call, Job, WalkSpec
from .workers import native, shared_pool

_NONE, _ONE = ctypes.c_int64(0), ctypes.c_int64(1)
_flat = itertools.chain.from_iterable


class Launch:
    def __init__(self, builder: Builder, steps: Sequence[Step]) -> None:
        tasks = [task for step in steps for task in step.tasks]
        threads = min(builder.threads, max([len(step.tasks) for step in steps], default=1))
        self._kept, keep = builder.kept, builder.keep  # the tables hold bare addresses
        calls = np.fromiter(_flat(_flat(tasks)), np.int64).reshape(-1, len(Call._fields))
        calls[:, 1] += keep(np.array(builder.words, np.int64))
        row = -(-(FIRST_HANDLE + len(builder.handles)) * WORD // LINE) * LINE
        bases = aligned_empty(threads * row).view(np.int64).reshape(threads, -1)
        bases[:] = 0
        bases[:, STATUS] = keep(aligned_empty(LINE))
        bases[:, SCRATCH] = [builder.allocate(builder.scratch_size) for _ in range(threads)]
        job = Job(
            len(steps),
            keep(np.cumsum([0, *(len(step.tasks) for step in steps)], dtype=np.int64)),
            keep(np.cumsum([0, *map(len, tasks)], dtype=np.int64)),
            keep(calls),
            len(builder.handles),
            keep(np.array([ctypes.addressof(handle._address) for handle in builder.handles], np.int64)),
            keep(bases),
            row,
        )
        self._kept.extend(builder.handles)
        self._job = ctypes.c_int64(keep(np.array(job, np.int64)))
        self._walk = native(WalkSpec(), builder.target)
        self._pool = shared_pool(builder.target) if threads > 1 else None
        self._workers, self._threads = threads - 1, ctypes.c_int64(threads)
        self._layers = [step.layers for step in steps]

    def __call__(self, times: ctypes.c_int64 = _NONE) -> None:
        pool = self._pool
        if pool is not None and pool.lock.acquire(False):
            try:
                crew = pool.crew
                crew.wake(self._workers)
                status = self._walk(self._job, crew.address, self._threads, times)
            finally:
                pool.lock.release()
        else:
            status = self._walk(self._job, _NONE, _ONE, times)
        if status:
            raise InvalidArgumentError(INDEX_OUT_OF_RANGE)

    def timed(self) -> list[Timing]:
        ticks = np.zeros(len(self._layers) + 1, np.int64)
        times, start = ctypes.c_int64(ticks.ctypes.data), time.perf_counter()
        self(times)
        seconds = (ticks - ticks[0]) * ((time.perf_counter() - start) / max(ticks[-1] - ticks[0], 1))
        spans = itertools.pairwise(seconds.tolist())
        return [Timing(layers, a, b - a) for layers, (a, b) in zip(self._layers, spans, strict=True)]
