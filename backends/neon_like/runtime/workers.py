"""The worker threads. One pool serves all models, and ends when the last that uses it is gone.

A run takes some neighbouring workers as its *team*, whose threads meet in words of their own.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np

from armnn_py.backend.memory import aligned_empty
from armnn_py.core.cpus import MAX_THREADS, affordable_cpus
from armnn_py.core.processor import big_cores

from ..abi import LINE, POOL_DRAIN, POOL_QUEUES, POOL_YIELD, WORD
from ..tables import ObjectCode, Walker
from .loading import kernel_address

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64)  # takes c_int64 objects unconverted, and releases the GIL
_NUMBERS = [ctypes.c_int64(number) for number in range(MAX_THREADS + 1)]
_CROWD_SECONDS = 0.002  # for so long, the most runs that were under way at once are taken to be back soon


def native(kernel: ObjectCode) -> Callable[..., int]:
    return _KERNEL(kernel_address(kernel))


class _Crew:
    """What the threads hold on to. They must not keep the pool alive."""

    def __init__(self, walker: Walker) -> None:
        self._drain, self._serve = kernel_address(walker.drain), native(walker.serve)
        # By the team's first worker. So a worker always has the same number in one team's words, and one
        # that still spins there after its run can never share a number, and its scratch, with another.
        self._teams: dict[int, tuple[ctypes.c_int64, np.ndarray]] = {}
        self._posts = [0] * MAX_THREADS  # the first of each worker's team
        self.threads: list[threading.Thread] = []
        self.alarms: list[threading.Lock] = []  # released to wake a thread
        self._dismissed, self._hiring = False, threading.Lock()

    def _new_team(self, first: int) -> tuple[ctypes.c_int64, np.ndarray]:
        words = aligned_empty(POOL_QUEUES + MAX_THREADS * LINE).view(np.int64)
        words[:] = 0
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        words[POOL_DRAIN // WORD] = self._drain
        words[POOL_YIELD // WORD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        return self._teams.setdefault(first, (ctypes.c_int64(words.ctypes.data), words))

    def wake(self, first: int, count: int) -> ctypes.c_int64:
        """Gives the address of the team's words.

        It also wakes those that still spin: one that has just stopped cannot say so until it gets the GIL.
        """
        address, _ = self._teams.get(first) or self._new_team(first)
        self._posts[first : first + count] = [first] * count
        if len(self.threads) < first + count:
            self._hire(first + count)
        for alarm in self.alarms[first : first + count]:
            if alarm.locked():
                try:  # noqa: SIM105 - `suppress` is slow, and this is part of every run
                    alarm.release()
                except RuntimeError:  # another caller was first
                    pass
        return address

    def _hire(self, workers: int) -> None:
        with self._hiring:
            while len(self.threads) < workers:
                (alarm := threading.Lock()).acquire()
                arguments = len(self.threads), alarm
                thread = threading.Thread(
                    target=self._work, args=arguments, name="armnn-py worker", daemon=True
                )
                # Listed first: after a Ctrl-C inside start(), no second thread may get its place.
                self.alarms.append(alarm)
                self.threads.append(thread)
                try:
                    thread.start()
                except RuntimeError:  # no more threads: the others take its tasks
                    del self.threads[-1], self.alarms[-1]
                    return

    def _work(self, place: int, alarm: threading.Lock) -> None:
        if place + 1 < len(big := big_cores()):  # steps with few tasks go to the first threads
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, big)
        while alarm.acquire() and not self._dismissed:
            first = self._posts[place]
            self._serve(self._teams[first][0], _NUMBERS[place - first + 1])

    def dismiss(self) -> None:
        self._dismissed = True
        self.wake(0, len(self.threads))
        for thread in self.threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout=1)


class WorkerPool:
    """Runs share the CPUs that their callers leave free, so no thread spins on a core that another needs."""

    def __init__(self, walker: Walker) -> None:
        self._walker, self._cpus = walker, affordable_cpus()
        self._workers = 0  # the most that any run has asked for
        self._start()

    def _start(self) -> None:
        self._lock, self._crew = threading.Lock(), _Crew(self._walker)
        self.taken: dict[object, int] = {}  # each run's workers, as bits. It removes its entry when it ends.
        self._crowd, self._crowd_ends = 1, 0.0
        self._finalizer = weakref.finalize(self, self._crew.dismiss)

    def _restart_in_child(self) -> None:
        self._finalizer.detach()
        self._start()

    def team_for(self, run: object, workers: int) -> tuple[ctypes.c_int64, ctypes.c_int64]:
        """Gives the address of its words, and its number of threads with the caller's."""
        first = 0
        with self._lock:
            if workers > self._workers:
                self._workers = workers
            if self.taken or self._crowd > 1:
                first, workers = self._share(workers)
            self.taken[run] = (1 << workers) - 1 << first
        return self._crew.wake(first, workers) if workers else _NUMBERS[0], _NUMBERS[workers + 1]

    def _share(self, wanted: int) -> tuple[int, int]:
        """The first of some idle workers, and how many. Callers that are between two runs still count."""
        teams, now = list(self.taken.values()), time.monotonic()
        if len(teams) + 1 >= self._crowd or now > self._crowd_ends:
            self._crowd, self._crowd_ends = len(teams) + 1, now + _CROWD_SECONDS
        if self._crowd == 1:
            return 0, wanted
        spare, busy = min(self._workers, self._cpus - self._crowd), sum(teams)
        first = (~busy & busy + 1).bit_length() - 1
        idle = ((above := busy >> first | 1 << self._workers - first) & -above).bit_length() - 1
        return first, max(min(wanted, idle, -(-spare // self._crowd), spare - busy.bit_count()), 0)


_pools: weakref.WeakValueDictionary[None, WorkerPool] = weakref.WeakValueDictionary()  # has one at most


def shared_pool(walker: Walker) -> WorkerPool:
    return _pools.get(None) or _pools.setdefault(None, WorkerPool(walker))


def _after_fork() -> None:
    for pool in list(_pools.values()):
        pool._restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
