"""Timing of workloads."""

from __future__ import annotations

from contextvars import ContextVar, Token
from typing import Self

from .tuples import NamedTuple


class ProfilingEvent(NamedTuple):
    name: str  # such as "ClExpWorkload_Execute"
    layers: tuple[str, ...]  # the names of the network's layers that it worked for
    backend: str
    start: float  # seconds, on the clock of time.perf_counter
    duration: float


class Profiler:
    """Collects the events of all that the current thread runs inside `with Profiler() as profiler`."""

    def __init__(self) -> None:
        self.events: list[ProfilingEvent] = []
        self._tokens: list[Token[Profiler | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active_profiler.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        active_profiler.reset(self._tokens.pop())


active_profiler: ContextVar[Profiler | None] = ContextVar("active_profiler", default=None)
