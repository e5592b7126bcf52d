"""A formula for one lane, as an intrinsic that any Numba function can call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...specs import UfuncSpec
from ...targets import Target
from . import trace
from .formulas import evaluate
from .values import Vector


def scalar_intrinsic(specs: Mapping[str, UfuncSpec], target: Target) -> Callable[..., Any]:
    """`specs` are by the type of the arguments."""

    def typer(typing_context: Any, *given: Any) -> Any:
        spec = specs[str(given[0])]
        result_type = getattr(types, spec.code[-1].dtype.replace("bool", "boolean"))

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            name = f"{builder.function.name}.formula"
            library = context.codegen().create_library(name)
            module = llvm.parse_assembly(_definition(spec, target, name))
            module.triple, module.data_layout = builder.module.triple, builder.module.data_layout
            library.add_llvm_module(module)
            context.active_code_library.add_linking_library(library)
            arguments = cgutils.unpack_tuple(builder, packed[0])
            prototype = ir.FunctionType(
                context.get_value_type(result_type), [each.type for each in arguments]
            )
            return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)

        return result_type(types.StarArgTuple.from_types(given)), generate

    return intrinsic(typer)


def _definition(spec: UfuncSpec, target: Target, name: str) -> str:
    with trace.tracing(target) as module:
        arguments = [Vector(f"%a{position}", spec.dtype) for position in range(spec.inputs)]
        result = evaluate(spec.code, arguments)
        trace.statement(f"ret {result}")
        module.define(f'{result.type} @"{name}"({", ".join(map(str, arguments))}) alwaysinline')
    return str(module)
