"""From a kernel's spec to object code that needs neither Numba nor Python to run."""

from __future__ import annotations

import importlib
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import compiler, registry
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock

from ...targets import Target
from ..machine import target_machine
from . import trace
from .functions import C_FUNCTIONS

_KERNEL_MODULES = {
    "MapSpec": "mapping.elementwise",
    "TransposeSpec": "mapping.transpose",
    "UfuncSpec": "ufunc.ufunc_loop",
    "MultiplySpec": "multiply.multiply",
    "QuantizeBlocksSpec": "block_product.quantize_blocks",
    "BlockProductSpec": "block_product.block_product",
    "AttendSpec": "attention.attend",
    "WindowSpec": "window.window",
    "WinogradInSpec": "winograd.winograd_in",
    "WinogradOutSpec": "winograd.winograd_out",
    "ReduceSpec": "reducing.reduce",
    "NormalizeSpec": "reducing.normalize",
    "BilinearSpec": "resize.bilinear",
    "GatherSpec": "indexing.gather",
    "ScatterSpec": "indexing.scatter",
    "CumSumSpec": "indexing.cumulative_sum",
    "TopKSpec": "ranking.top_k",
    "SuppressSpec": "ranking.suppress",
    "WalkSpec": "walker.walk",
    "TasksSpec": "walker.tasks",
    "DrainSpec": "walker.drain",
    "ServeSpec": "walker.serve",
}


class _Capture(JITCodeLibrary):
    """Keeps Numba's output as it is, so that it is optimised once, and for any target."""

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def finalize(self) -> None:
        pass


def _lower(kernel: Any) -> tuple[str, str]:
    """Numba's LLVM assembly of a function of four integers, and its symbol."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    typing_context, context = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _Capture(context.codegen(), "kernel")
    result = compiler.compile_extra(
        typing_context, context, kernel, (types.int64,) * 4, types.int64, flags, {}, library
    )
    return library.text, result.fndesc.mangled_name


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


def _optimized(spec: Any, target: Target, symbol: str) -> llvm.ModuleRef:
    module_name, builder = _KERNEL_MODULES[type(spec).__name__].split(".")
    build = getattr(importlib.import_module(f"..kernels.{module_name}", __package__), builder)
    with global_compiler_lock, trace.tracing(target) as blocks:
        text, inner = _lower(build(spec))
    machine = target_machine(target)
    module, numba_part = llvm.parse_assembly(f"{blocks}\n{_entry(symbol, inner)}"), llvm.parse_assembly(text)
    for part in (module, numba_part):
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    module.link_in(numba_part)
    for value in (*module.functions, *module.global_variables):
        if value.name != symbol and not value.is_declaration:
            value.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    assert set(needed) <= set(C_FUNCTIONS), f"{type(spec).__name__} needs Numba's runtime: {needed}"
    return module


def object_code(spec: Any, target: Target, symbol: str) -> bytes:
    return target_machine(target).emit_object(_optimized(spec, target, symbol))


def assembly(spec: Any, target: Target) -> str:
    return target_machine(target).emit_assembly(_optimized(spec, target, "kernel"))
