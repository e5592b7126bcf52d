"""The worker threads. One pool serves all models, and ends when the last that uses it is gone."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable

import numpy as np

from armnn_py.backend.cpus import MAX_THREADS
from armnn_py.backend.memory import aligned_empty
from armnn_py.backend.processor import big_cores

from ..abi import LINE, POOL_DRAIN, POOL_QUEUES, POOL_YIELD, WORD
from ..tables import Kernel, Walker
from .loading import kernel_address

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64)  # takes c_int64 objects unconverted, and releases the GIL


def native(kernel: Kernel) -> Callable[..., int]:
    return _KERNEL(kernel_address(kernel))


class _Crew:
    """What the threads hold on to. They must not keep the pool alive."""

    def __init__(self, walker: Walker) -> None:
        self.words = aligned_empty(POOL_QUEUES + MAX_THREADS * LINE).view(np.int64)
        self.words[:] = 0
        self.words[POOL_DRAIN // WORD] = kernel_address(walker.drain)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self.words[POOL_YIELD // WORD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self.address = ctypes.c_int64(self.words.ctypes.data)
        self._serve = functools.partial(native(walker.serve), self.address)
        self.threads: list[threading.Thread] = []
        self.alarms: list[threading.Lock] = []  # released to wake a thread
        self._dismissed = False

    def wake(self, workers: int) -> None:
        """Also those that still spin: one that has just stopped cannot say so until it gets the GIL."""
        for alarm in self.alarms[:workers]:
            if alarm.locked():
                try:  # noqa: SIM105 - `suppress` is slow, and this is part of every run
                    alarm.release()
                except RuntimeError:  # another caller was first
                    pass
        while len(self.threads) < workers:
            alarm, number = threading.Lock(), len(self.threads) + 1
            thread = threading.Thread(
                target=self._work, args=(number, alarm), name="armnn-py worker", daemon=True
            )
            # Listed first: after a Ctrl-C inside start(), no second thread may get its number and scratch.
            self.alarms.append(alarm)
            self.threads.append(thread)
            try:
                thread.start()
            except RuntimeError:  # no more threads: the others take its tasks
                del self.threads[-1], self.alarms[-1]
                return

    def _work(self, number: int, alarm: threading.Lock) -> None:
        if number < len(big := big_cores()):  # steps with few tasks go to the first threads
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, big)
        while alarm.acquire() and not self._dismissed:
            self._serve(ctypes.c_int64(number))

    def dismiss(self) -> None:
        self._dismissed = True
        self.wake(len(self.threads))
        for thread in self.threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(timeout=1)


class Pool:
    """`lock` is held for a run. Whoever finds it taken runs on their own thread alone."""

    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._start()

    def _start(self) -> None:
        self.lock, self.crew = threading.Lock(), _Crew(self._walker)
        self._finalizer = weakref.finalize(self, self.crew.dismiss)

    def _restart_in_child(self) -> None:
        self._finalizer.detach()
        self._start()


_pools: weakref.WeakValueDictionary[None, Pool] = weakref.WeakValueDictionary()  # has one at most


def shared_pool(walker: Walker) -> Pool:
    return _pools.get(None) or _pools.setdefault(None, Pool(walker))


def _after_fork() -> None:
    for pool in list(_pools.values()):
        pool._restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
