"""From a kernel's spec to LLVM assembly that needs neither Numba nor Python to run."""

from __future__ import annotations

import importlib
import json
from typing import Any

from armnn_py.core.cache import read_cached, write_cached

from ...targets import Target
from ..emitting import Unit, optimized
from ..machine import machine_for
from ..toolchain import toolchain
from . import trace
from .functions import C_FUNCTIONS
from .skeletons import Skeleton, filled, kind_of

_KERNEL_MODULES = {
    "MapSpec": "mapping.elementwise",
    "TransposeSpec": "mapping.transpose",
    "UfuncSpec": "ufunc.ufunc_loop",
    "MultiplySpec": "multiply.multiply",
    "AmxMultiplySpec": "amx_multiply.amx_multiply",
    "QuantizeBlocksSpec": "block_product.quantize_blocks",
    "BlockProductSpec": "block_product.block_product",
    "AttendSpec": "attention.attend",
    "WindowSpec": "window.window",
    "SlidingSpec": "sliding.sliding",
    "WinogradInSpec": "winograd.winograd_in",
    "WinogradOutSpec": "winograd.winograd_out",
    "ExactWinogradInSpec": "exact_winograd.exact_winograd_in",
    "ExactWinogradOutSpec": "exact_winograd.exact_winograd_out",
    "ReduceSpec": "reducing.reduce",
    "NormalizeSpec": "reducing.normalize",
    "BilinearSpec": "resize.bilinear",
    "ResampleSpec": "resample.resample",
    "GatherSpec": "indexing.gather",
    "ScatterSpec": "indexing.scatter",
    "CumSumSpec": "indexing.cumulative_sum",
    "FourierSpec": "spectral.fourier",
    "BestOneSpec": "ranking.best_one",
    "TopKSpec": "ranking.top_k",
    "SuppressSpec": "ranking.suppress",
    "WalkSpec": "walker.walk",
    "EntrySpec": "entry.entry",
    "TasksSpec": "walker.tasks",
    "DrainSpec": "walker.drain",
    "ServeSpec": "walker.serve",
}
_skeletons: dict[str, list[Skeleton]] = {}  # by kind


def _entry(symbol: str, inner: str) -> str:
    """The plain C function around Numba's calling convention."""
    arguments = "i64 %params, i64 %bases, i64 %begin, i64 %end"
    return f"""
        declare i32 @"{inner}"(ptr, ptr, i64, i64, i64, i64)
        define i64 @{symbol}({arguments}) nounwind "no-builtins" {{
            %result = alloca i64
            %error = alloca ptr
            call i32 @"{inner}"(ptr %result, ptr %error, {arguments}) alwaysinline
            %status = load i64, ptr %result
            ret i64 %status
        }}"""


def _skeletons_of(kind: str) -> list[Skeleton]:
    if kind not in _skeletons:
        stored = read_cached("cpu", f"{toolchain()} {kind}")
        _skeletons[kind] = [Skeleton(*fields) for fields in json.loads(stored or "[]")]
    return _skeletons[kind]


def unit_of(spec: Any, target: Target, symbol: str) -> Unit:
    module_name, builder = _KERNEL_MODULES[type(spec).__name__].split(".")
    build = getattr(importlib.import_module(f"..kernels.{module_name}", __package__), builder)
    with trace.tracing(target):
        kind = kind_of(build(spec))

    def from_skeleton(skeleton: Skeleton) -> Unit | None:
        with trace.tracing(target) as blocks:
            if (loops := filled(skeleton, build(spec))) is None:
                return None
        parts = f"{blocks}\n{_entry(symbol, skeleton.function)}", loops
        return Unit(parts, symbol, machine_for(target), C_FUNCTIONS)

    known = _skeletons_of(kind)
    if unit := next(filter(None, map(from_skeleton, reversed(known))), None):
        return unit
    from .numba_pass import skeleton_of

    with trace.tracing(target):
        known.append(skeleton := skeleton_of(build(spec)))
    write_cached("cpu", f"{toolchain()} {kind}", json.dumps(known).encode())
    unit = from_skeleton(skeleton)
    assert unit
    return unit


def assembly(spec: Any, target: Target) -> str:
    machine, module = optimized(unit_of(spec, target, "kernel"))
    return machine.emit_assembly(module)
