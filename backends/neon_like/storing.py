"""CpuAcc's side of the plan cache and of compiled files. Only `cross_backends` needs more than numpy."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from armnn_py import BackendOptions, BackendUnavailableError
from armnn_py.backend.memory import HostMemory
from armnn_py.core.cpus import usable_cpus
from armnn_py.core.errors import require
from armnn_py.core.forking import importing
from armnn_py.core.tuples import NamedTuple

from .runtime.instance import CpuExecutable
from .runtime.loading import require_executable_memory
from .tables import ObjectCode, Tables, Walker
from .targets import ANY, TARGETS, X86, chosen_target, preferred_targets, process_architecture

if TYPE_CHECKING:
    from armnn_py.storing.compiled_file import Build

    from .backend import NeonBackend

RECORDS = {
    "CpuExecutable": (CpuExecutable, "tables walker"),
    "Tables": (Tables, "threads words segment_of_word segments code registers tasks steps step_layers ports"),
    "Kernel": (ObjectCode, "symbol code"),
    "Walker": (Walker, "walk tasks drain serve entry"),
}


class Host(NamedTuple):
    """What plans that are made here depend on."""

    target: str
    architecture: str
    system: str
    threads: int


def host(options: BackendOptions) -> Host:
    target = chosen_target()
    require_executable_memory()
    return Host(target.name, process_architecture(), sys.platform, min(options.thread_count, usable_cpus()))


class _CpuStandIn:
    """All that a stored plan asks of the backend and of its workload factory."""

    id, host_memory, memory = "CpuAcc", True, HostMemory()

    @property
    def backend(self) -> _CpuStandIn:
        return self

    def create_workload_factory(self, weights: object) -> _CpuStandIn:
        return _CpuStandIn()


def stand_in(options: BackendOptions) -> _CpuStandIn:
    return _CpuStandIn()


def adopted(executable: CpuExecutable, options: BackendOptions) -> CpuExecutable:
    """Fewer threads share the same tasks."""
    tables = executable.tables
    threads = tables.threads > 1 and min(tables.threads, options.thread_count, usable_cpus())
    return executable._replace(tables=tables._replace(threads=threads or 1))


def can_compile() -> bool:
    with contextlib.suppress(ImportError):  # a finder may forbid them
        return all(map(importlib.util.find_spec, ("numba", "llvmlite")))
    return False


def expect_kernels() -> None:
    """A model is about to be compiled."""
    with contextlib.suppress(BackendUnavailableError, ImportError), importing():  # `load` will say so
        from .codegen import code_cache

        code_cache.expect_kernels(chosen_target())


def runnable() -> list[str]:
    """The targets whose builds this machine takes, the best first."""
    if os.environ.get("ARMNN_PY_ISA", "").strip():
        return [chosen_target().name]
    return [target.name for target in preferred_targets()]


def choose(builds: Sequence[Build], options: BackendOptions) -> Build:
    """The best target's build for the fewest threads that are enough."""
    here, names = host(options), runnable()
    for name in names:
        if fitting := [x for x in builds if x[:3] == (name, here.architecture, here.system)]:
            enough = [x for x in fitting if x.threads >= here.threads]
            return min(enough) if enough else max(fitting)
    held = ", ".join(dict.fromkeys(f"{x.target} ({x.system}, {x.architecture})" for x in builds))
    raise BackendUnavailableError(
        f"the compiled file is for {held}; "
        f"this is {here.system} on {here.architecture}, and runs {', '.join(names)}"
    )


def cross_backends(name: str, system: str | None, options: BackendOptions) -> list[tuple[NeonBackend, Host]]:
    """Backends whose code is for a file: the target's, and its twin's for cores that run in order.

    The defaults are this CPU's target, and Linux but on Windows.
    """
    from .backend import NeonBackend

    name = name.lower().replace("_", "-") if name else chosen_target().name
    require(name in TARGETS, f"there is no target {name!r}; there are: {', '.join(TARGETS)}")
    target = TARGETS[name]
    architecture = process_architecture() if target.architecture == ANY else target.architecture
    require(architecture != ANY, "compiled files are for 64-bit x86 and Arm")
    system = system or ("win32" if sys.platform == "win32" and architecture == X86 else "linux")
    require(system == "linux" or architecture == X86, f"{name} can be compiled for Linux only")
    twins = [x for x in TARGETS.values() if x.in_order and x.features == target.features and x != target]
    host = Host(name, architecture, system, options.thread_count)
    return [
        (NeonBackend(options, x._replace(system=system)), host._replace(target=x.name))
        for x in (target, *twins)
    ]
