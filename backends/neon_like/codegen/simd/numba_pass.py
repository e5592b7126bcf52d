"""Numba's part of a compilation: from a kernel's Python loops to its skeleton."""

from __future__ import annotations

from types import CellType, FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, registry, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.extending import intrinsic, models, register_model

from .blocks import Block, Form, is_bundle, is_header
from .skeletons import FIRST_GAP, PLAIN_TYPES, BlockCall, Skeleton, free_variables, type_name

_NUMBA_TYPES = {"int": types.int64, "bool": types.boolean, "none": types.none}


class _Text(ir.Type):
    def __init__(self, text: str) -> None:
        self._text = text

    def _to_string(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)

    def __hash__(self) -> int:
        return hash(self._text)


class _Bundle(types.Type):
    pass


@register_model(_Bundle)
class _BundleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle: _Bundle) -> None:
        super().__init__(manager, bundle, _Text(bundle.name))


class _Calls:
    """Traces blocks as Numba's type inference meets them."""

    def __init__(self) -> None:
        self.calls: list[BlockCall] = []
        self._known: dict[Any, tuple[str, Any]] = {  # by Numba's type: its name and form
            _NUMBA_TYPES[name]: (name, form) for name, form in PLAIN_TYPES.items()
        }

    def _numba_type(self, form: Any) -> Any:
        for numba_type, (_, known) in self._known.items():
            if known == form:
                return numba_type
        name = f"[{len(self._known)} x i77]" if is_bundle(form) else type_name(form)
        made = (
            types.NamedUniTuple(types.int64, len(form.members), form.kind)
            if is_header(form)
            else _Bundle(name)
        )
        self._known[made] = name, form
        return made

    def intrinsic(self, variable: int, block: Block) -> Any:
        traced: dict[tuple[Any, ...], tuple[str, Any]] = {}

        def typer(typing_context: Any, *given: Any) -> Any:
            argument_types = tuple(map(types.unliteral, given))
            if argument_types not in traced:
                name, known = f"block.{len(self.calls)}", [self._known[x] for x in argument_types]
                forms: list[Form] = [form for _, form in known]
                traced[argument_types] = name, (result := self._numba_type(block.define(name, forms)))
                self.calls.append(BlockCall(variable, [x for x, _ in known], self._known[result][0]))
            name, result_type = traced[argument_types]

            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                arguments = cgutils.unpack_tuple(builder, packed[0]) if argument_types else []
                returned = ir.VoidType() if result_type is types.none else context.get_value_type(result_type)
                prototype = ir.FunctionType(returned, [argument.type for argument in arguments])
                value = builder.call(
                    cgutils.get_or_insert_function(builder.module, prototype, name), arguments
                )
                return context.get_dummy_value() if result_type is types.none else value

            return result_type(types.StarArgTuple.from_types(argument_types)), generate

        return intrinsic(typer)


class _Capture(JITCodeLibrary):
    """Keeps Numba's output as it is, so that it is optimised once, and for any target."""

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def finalize(self) -> None:
        pass


class _Compiler(compiler.CompilerBase):
    """Kernels are loops over integers and calls, which need few of Numba's passes."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step, step.name())
        passes.finalize()
        return [passes]


def skeleton_of(kernel: Any) -> Skeleton:
    """Of a function of four integers."""
    calls = _Calls()
    cells = tuple(
        CellType(calls.intrinsic(k, x) if type(x) is Block else FIRST_GAP + k if type(x) is int else x)
        for k, x in enumerate(free_variables(kernel))
    )
    with_gaps = FunctionType(kernel.__code__, kernel.__globals__, closure=cells)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    typing_context, context = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library, arguments = _Capture(context.codegen(), "kernel"), (types.int64,) * 4
    result = compiler.compile_extra(
        typing_context, context, with_gaps, arguments, types.int64, flags, {}, library, _Compiler
    )
    return Skeleton(library.text, result.fndesc.mangled_name, calls.calls)
