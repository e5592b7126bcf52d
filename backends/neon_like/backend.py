"""The backend: plans a program's tables, and compiles their kernels."""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import Any

import numpy as np

from armnn_py import BackendOptions
from armnn_py.backend.base import Room
from armnn_py.backend.costs import Costs
from armnn_py.backend.executable import CompileRequest
from armnn_py.core.cpus import usable_cpus

from ..lowering.backend import LoweringBackend
from ..lowering.checking import checked_layers
from ..lowering.primitives import Attend, BlockProduct, ExpertProduct
from ..lowering.program import Program
from .codegen.code_cache import kernels_for
from .codegen.toolchain import toolchain
from .costs import costs_of
from .planning import built
from .runtime.instance import CpuExecutable
from .runtime.loading import require_executable_memory
from .specs import DrainSpec, EntrySpec, ServeSpec, TasksSpec, WalkSpec
from .tables import Walker
from .targets import Target, chosen_target

# Up to here Python is much of a run, and handing the GIL to another caller costs more than it gains.
_BRIEF_CYCLES = 40_000


class NeonBackend(LoweringBackend):
    id = "CpuAcc"
    event_prefix = "Neon"
    _offered = MappingProxyType(dict.fromkeys((Attend, BlockProduct, ExpertProduct), math.inf))
    _prefers_narrow_weights = True
    _conversions_are_dear = True
    _room_for_counts = Room(rows=512, elements=1 << 16)

    def __init__(self, options: BackendOptions, _for_file: Target | None = None) -> None:
        super().__init__(options)
        toolchain()
        self.target = _for_file or chosen_target()
        self._prefers_halves = options.fast_math and self.target.has_halves and not self.target.has_bfloat16
        if not _for_file:
            require_executable_memory()

    def _check_kernels(self) -> list[dict[str, Any]]:
        return checked_layers(self.id)

    def _costs(self, target: str | None) -> Costs:
        return costs_of(target, self._offered)

    def compile(self, program: Program, request: CompileRequest) -> CpuExecutable:
        threads = self.options.thread_count
        if not self.target.system:  # threads beyond the CPUs would only take turns
            threads = min(threads, usable_cpus())
        builder = built(program, self.target, threads, self.options.fast_math)
        tables, workspace_bytes = builder.finish()
        specs = [x for x in tables.segments if not isinstance(x, np.ndarray)]
        specs += WalkSpec(), TasksSpec(), DrainSpec(), ServeSpec()
        specs += [EntrySpec()] * (builder.cycles <= _BRIEF_CYCLES)
        kernels = iter(kernels_for(specs, self.target))
        segments = tuple([x if isinstance(x, np.ndarray) else next(kernels) for x in tables.segments])
        labels = tuple([layers and self._label(layers) for layers in tables.step_layers])
        return CpuExecutable(
            tables._replace(segments=segments, step_layers=labels), Walker(*kernels), workspace_bytes
        )
