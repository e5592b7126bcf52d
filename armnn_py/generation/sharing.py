"""Threads whose conversations each wait for one token take that step together."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.forking import OwnsLocks

_PATIENCE = 0.25  # of the last step's time: so long a step waits for the threads that were in that one


@dataclass(eq=False)
class _Job:
    given: Any
    result: Any = None
    is_done: bool = False


class Sharing(OwnsLocks):
    """Up to `lanes` steps run at once. Whoever takes the last takes along those that wait, up to `most`."""

    def __init__(self, lanes: int, most: int) -> None:
        self._lanes, self._most = lanes, most
        super().__init__()

    def _make_locks(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._running: dict[_Job, list[_Job]] = {}  # by the job whose thread runs them
        self._expected, self._seconds = 1, 0.0

    def run(
        self, given: Any, together: Callable[[list[Any]], Sequence[Any]], alone: Callable[[Any], Any]
    ) -> Any:
        """`alone` runs on this thread, if no other waits or `together` has given None for it."""
        job, start = _Job(given), math.inf
        try:
            if jobs := self._lead(job):
                start = time.perf_counter()
                results = together([x.given for x in jobs]) if len(jobs) > 1 else [alone(given)]
                for each, result in zip(jobs, results, strict=True):
                    each.result = result
        finally:
            self._leave(job, time.perf_counter() - start)
        return alone(given) if job.result is None else job.result

    def _lead(self, job: _Job) -> list[_Job]:
        """Gives the jobs that this thread must run: none if another has run its own."""
        with self._changed:
            self._waiting.append(job)
            if len(self._waiting) + 1 >= self._expected:
                self._changed.notify_all()
            while not (job in self._waiting and len(self._running) < self._lanes):
                if job.is_done:
                    return []
                self._changed.wait()
            self._waiting.remove(job)
            jobs = self._running[job] = [job]
            if len(self._running) == self._lanes:
                self._changed.wait_for(
                    lambda: len(self._waiting) + 1 >= self._expected, _PATIENCE * self._seconds
                )
                jobs += self._waiting[: self._most - 1]
                del self._waiting[: self._most - 1]
            return jobs

    def _leave(self, job: _Job, seconds: float) -> None:
        with self._changed:
            if job in self._waiting:  # it was interrupted
                self._waiting.remove(job)
            if job in self._running:
                busy = len(self._waiting) + sum(map(len, self._running.values()))
                self._expected = min(math.ceil(busy / self._lanes), self._most)
                self._seconds = max(seconds, 0)
                for each in self._running.pop(job):
                    each.is_done = True
                self._changed.notify_all()
