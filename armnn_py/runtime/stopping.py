"""Stopping runs from another thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeVar

from ..backend.workload import Workload
from ..core.errors import ArmnnError

T = TypeVar("T")


class Stopped(ArmnnError):
    """A run was told to stop. The model stays usable, and its state is as before that run."""


class Stop:
    """A request that ends the runs made through `run`, on any number of threads.

    A run looks at it around each workload and at each step of a loop. A launch that has an `interrupt`
    method, as CpuAcc's have, is ended sooner. A request is never taken back, so an interrupted run always
    raises, and its context, which may still hold the interrupt, is not used again.
    """

    def __init__(self) -> None:
        self.requested = False
        self._under_way: set[Workload] = set()

    def request(self) -> None:
        self.requested = True
        for workload in self._under_way.copy():
            if interrupt := getattr(workload.launch, "interrupt", None):
                interrupt()

    def run(self, work: Callable[[], T]) -> T:
        self.check()
        token = active_stop.set(self)
        try:
            return work()
        finally:
            active_stop.reset(token)

    def check(self) -> None:
        if self.requested:
            raise Stopped("the run was told to terminate")

    def execute(self, workloads: Sequence[Workload]) -> None:
        for workload in workloads:
            self._under_way.add(workload)
            try:
                self.check()
                workload.execute()
            finally:
                self._under_way.discard(workload)
                self.check()


active_stop: ContextVar[Stop | None] = ContextVar("active_stop", default=None)
