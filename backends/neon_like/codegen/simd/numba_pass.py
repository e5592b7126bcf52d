"""Numba's part of a compilation: from a kernel's Python loops to its skeleton."""

from __future__ import annotations

import functools
from types import CellType, FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, cpu, typed_passes, typing, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager
from numba.core.typing.templates import AbstractTemplate, Registry, builtin_registry
from numba.extending import models, register_model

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

    def function(self, variable: int, block: Block) -> Any:
        """What stands for the block among the kernel's free variables."""
        traced: dict[tuple[Any, ...], tuple[str, Any]] = {}

        def generic(template: Any, given: tuple[Any, ...], keywords: Any) -> Any:
            if (argument_types := tuple(map(types.unliteral, given))) not in traced:
                name, known = f"block.{len(self.calls)}", [self._known[x] for x in argument_types]
                forms: list[Form] = [form for _, form in known]
                traced[argument_types] = name, (result := self._numba_type(block.define(name, forms)))
                self.calls.append(BlockCall(variable, [x for x, _ in known], self._known[result][0]))
            _, result_type = traced[argument_types]
            return result_type(*argument_types)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            name, result_type = traced[signature.args]
            is_void = result_type is types.none
            returned = ir.VoidType() if is_void else context.get_value_type(result_type)
            prototype = ir.FunctionType(returned, [argument.type for argument in arguments])
            value = builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
            return context.get_dummy_value() if is_void else value

        template = type("BlockTemplate", (AbstractTemplate,), {"key": generate, "generic": generic})
        _context().typing_context.insert_global(generate, types.Function(template))
        _context().insert_func_defn([(generate, generate, (types.VarArg(types.Any),))])
        return generate


class _Typing(typing.Context):
    def refresh(self) -> None:
        """With Numba's plain rules alone. Its overloads would load its own contexts."""
        if not self._functions:
            from numba.core.typing import builtins, collections  # noqa: F401 - they fill the registry

            plain, every = Registry(), builtin_registry
            plain.functions = list(filter(_is_plain, every.functions))
            plain.attributes = list(filter(_is_plain, every.attributes))
            plain.globals = [x for x in every.globals if all(map(_is_plain, getattr(x[1], "templates", ())))]
            self.install_registry(plain)


def _is_plain(template: type) -> bool:
    return not hasattr(template, "_overload_func")


class _Lowering(cpu.CPUContext):
    def load_additional_registries(self) -> None:
        """Numba's own contexts take longer over arrays, strings and the rest than over a model's kernels."""
        from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401

    def post_lowering(self, module: Any, library: Any) -> None:
        """Kernels link no runtime."""


@functools.cache
def _context() -> _Lowering:
    (context := _Lowering(_Typing())).refresh()
    return context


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
        CellType(calls.function(k, x) if type(x) is Block else FIRST_GAP + k if type(x) is int else x)
        for k, x in enumerate(free_variables(kernel))
    )
    with_gaps = FunctionType(kernel.__code__, kernel.__globals__, closure=cells)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt, flags.error_model = False, "numpy"
    context = _context()
    library, arguments = _Capture(context.codegen(), "kernel"), (types.int64,) * 4
    result = compiler.compile_extra(
        context.typing_context, context, with_gaps, arguments, types.int64, flags, {}, library, _Compiler
    )
    return Skeleton(library.text, result.fndesc.mangled_name, calls.calls)
