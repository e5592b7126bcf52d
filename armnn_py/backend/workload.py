"""A workload: one layer, prepared for one backend and bound to its tensors."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ..core.profiling import ProfilingEvent, active_profiler
from ..core.tuples import NamedTuple

if TYPE_CHECKING:
    from .base import Backend


class Label(NamedTuple):
    """What a profile says of some layers."""

    event: str
    layers: tuple[str, ...]


class Timing(NamedTuple):
    """A part of a launch: the layers that it worked for or their `Label`, and its seconds from the start."""

    layers: tuple[Any, ...]
    start: float
    duration: float


@runtime_checkable
class TimedLaunch(Protocol):
    """A launch function that can time its parts itself, such as on a device."""

    def __call__(self) -> None: ...

    def timed(self) -> list[Timing]: ...


class Workload:
    """Validated, packed and compiled when it was made; `execute` only launches."""

    def __init__(
        self,
        launch: Callable[[], None],
        event_name: str,
        layer_names: tuple[str, ...],
        backend: Backend,
    ) -> None:
        self.launch = launch  # `execute` without profiling
        self.event_name = event_name
        self._layer_names = layer_names
        self._backend = backend

    def execute(self) -> None:
        profiler = active_profiler.get()
        if profiler is None:
            self.launch()
        else:
            profiler.events.extend(self._profile())

    def _profile(self) -> list[ProfilingEvent]:
        start = time.perf_counter()
        if isinstance(self.launch, TimedLaunch):
            timings = self.launch.timed()
        else:
            self.launch()
            timings = [Timing((), 0.0, time.perf_counter() - start)]
        events = []
        for layers, offset, duration in timings or [Timing((), 0.0, 0.0)]:
            name, names = self.event_name, self._layer_names
            if layers:
                name, names = layers if isinstance(layers, Label) else self._backend._label(layers)
            events.append(ProfilingEvent(name, names, self._backend.id, start + offset, duration))
        return events
