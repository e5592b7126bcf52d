"""How many threads a run should use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path, PurePosixPath

from .errors import require
from .processor import big_cores

MAX_THREADS = 256


def usable_cpus() -> int:
    """Those that the process may be scheduled on."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, MAX_THREADS)


def default_threads() -> int:
    if text := os.environ.get("ARMNN_PY_THREADS", "").strip():
        valid = text.isdecimal() and 1 <= int(text) <= MAX_THREADS
        require(valid, f"ARMNN_PY_THREADS must be between 1 and {MAX_THREADS}, not {text!r}")
        return int(text)
    return min(affordable_cpus(), len(big_cores()) or MAX_THREADS)


def affordable_cpus() -> int:
    """Threads beyond the quota use it up early in each period, and then all of them wait for the next."""
    return math.ceil(min(usable_cpus(), cpu_quota()))


@functools.cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The CPUs' worth of time that the tightest of the process's cgroups allows, as by `docker --cpus`."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return math.inf
    quotas = [math.inf]
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers:  # version 2
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may have its own group mounted at the top, and none of the folders that `path` names.
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            with contextlib.suppress(OSError, ValueError):  # no quota is spelt "max" or -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)
