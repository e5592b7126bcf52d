"""CpuAcc: Numba kernels over explicit SIMD vectors, run by one native call."""

from __future__ import annotations

import math
from types import MappingProxyType

from armnn_py import BackendOptions
from armnn_py.backend.cpus import usable_cpus
from armnn_py.backend.executable import CompileRequest

from ..lowering import LoweringBackend
from ..lowering.primitives import Attend, BlockProduct
from ..lowering.program import Program
from .codegen.loading import require_executable_memory
from .planning import assemble
from .runtime.instance import CpuExecutable
from .targets import chosen_target


class NeonBackend(LoweringBackend):
    id = "CpuAcc"
    event_prefix = "Neon"
    _offered = MappingProxyType({Attend: math.inf, BlockProduct: math.inf})
    _prefers_narrow_weights = True

    def __init__(self, options: BackendOptions) -> None:
        super().__init__(options)
        self.target = chosen_target()
        require_executable_memory()

    def compile(self, program: Program, request: CompileRequest) -> CpuExecutable:
        # Threads beyond the CPUs would only take turns.
        threads = min(self.options.thread_count, usable_cpus())
        return CpuExecutable(*assemble(program, self.target, threads, self.options.fast_math))
