"""`IProfiler` and the summary of what it has seen."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ..reports.profile_formats import ProfiledRun, armnn_profile
from .fields import flag, instance


class IProfiler:
    def __init__(self) -> None:
        self._enabled = False
        self._runs: list[ProfiledRun] = []

    def EnableProfiling(self, enableProfiling: bool) -> None:
        self._enabled = flag(enableProfiling)

    def IsProfilingEnabled(self) -> bool:
        return self._enabled

    def as_json(self) -> str:
        return json.dumps(armnn_profile(self._runs), indent="\t")

    def event_log(self) -> str:
        lines = ["Event Sequence - Name | Duration (ms) | Start (ms) | Stop (ms) | Device"]
        for run in self._runs:
            spans = [("EnqueueWorkload", run.start, run.stop - run.start, "Unknown")]
            spans += [(event.name, event.start, event.duration, event.backend) for event in run.events]
            for name, start, duration, backend in spans:
                times = "".join(f"{seconds * 1e3:20.6f}" for seconds in (duration, start, start + duration))
                lines.append(f"{name:>50}{times}{backend:>20}")
        return "\n".join(lines) + "\n"


class ProfilerData(NamedTuple):
    inference_data: dict[str, Any]
    per_workload_execution_data: dict[str, dict[str, Any]]


def _times(name: str, event: dict[str, Any]) -> dict[str, Any]:
    measurement = event[f"Wall clock time_#{name.rpartition('#')[2]}"]
    return {"time_unit": measurement["unit"], "execution_time": measurement["raw"]}


def get_profiling_data(profiler: IProfiler) -> ProfilerData:
    runs = instance(IProfiler, profiler)._runs
    if not runs:
        raise RuntimeError("the profiler has seen no inference: call EnableProfiling(True) before one")
    execute = armnn_profile(runs)["ArmNN"]["inference_measurements_#1"]["Execute_#4"]
    names = [name for name in execute if name != "type" and execute[name]["type"] == "Event"]
    workloads = {
        name: _times(name, execute[name]) | {"backend": event.backend}
        for name, event in zip(names, runs[0].events, strict=False)
    }
    return ProfilerData(_times("Execute_#4", execute), workloads)
