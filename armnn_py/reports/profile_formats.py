"""Profiled runs in the formats that other tools read."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ..core.profiling import Profiler, ProfilingEvent

T = TypeVar("T")


class ProfiledRun(NamedTuple):
    start: float
    stop: float
    events: Sequence[ProfilingEvent]


def profiled(run: Callable[[], T]) -> tuple[T, ProfiledRun]:
    with Profiler() as profiler:
        start = time.perf_counter()
        result = run()
        return result, ProfiledRun(start, time.perf_counter(), profiler.events)


def armnn_profile(runs: Sequence[ProfiledRun]) -> dict[str, Any]:
    """Arm NN's tree of events, numbered depth first. A measurement has one entry a run."""
    numbers = itertools.count(1)

    def add(parent: dict[str, Any], name: str, spans: Sequence[tuple[float, float]]) -> dict[str, Any]:
        number = next(numbers)
        event: dict[str, Any] = {"type": "Event"}
        for suffix, seconds in {
            "": [stop - start for start, stop in spans],
            " (Start)": [start for start, _ in spans],
            " (Stop)": [stop for _, stop in spans],
        }.items():
            raw = [round(value * 1e6, 3) for value in seconds]
            event[f"Wall clock time{suffix}_#{number}"] = {"type": "Measurement", "raw": raw, "unit": "us"}
        parent[f"{name}_#{number}"] = event
        return event

    root: dict[str, Any] = {}
    if runs:
        busy = [
            (run.events[0].start, _stop(run.events[-1])) if run.events else (run.stop, run.stop)
            for run in runs
        ]
        whole = add(root, "inference_measurements", [(run.start, run.stop) for run in runs])
        add(whole, "PrepareInputs", [(run.start, span[0]) for run, span in zip(runs, busy, strict=True)])
        add(whole, "PrepareOutputs", [(span[1], run.stop) for run, span in zip(runs, busy, strict=True)])
        execute = add(whole, "Execute", busy)
        for events in zip(*(run.events for run in runs), strict=False):
            add(execute, events[0].name, [(event.start, _stop(event)) for event in events])
    return {"ArmNN": root}


def chrome_trace(runs: Sequence[ProfiledRun]) -> dict[str, Any]:
    """The Trace Event format, which Perfetto opens."""

    def span(name: str, category: str, start: float, duration: float, **details: Any) -> dict[str, Any]:
        times = {"ts": (start - runs[0].start) * 1e6, "dur": duration * 1e6}
        return {"name": name, "cat": category, "ph": "X", "pid": 1, "tid": 1, **times, "args": details}

    spans = []
    for number, run in enumerate(runs):
        spans.append(span(f"run {number}", "run", run.start, run.stop - run.start))
        spans += [
            span(
                " + ".join(event.layers) or event.name,
                event.backend,
                event.start,
                event.duration,
                workload=event.name,
            )
            for event in run.events
        ]
    return {"traceEvents": spans, "displayTimeUnit": "ms"}


def _stop(event: ProfilingEvent) -> float:
    return event.start + event.duration
