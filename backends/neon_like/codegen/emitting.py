"""LLVM's part of a compilation. As a program it serves one `workshop`, and so it imports llvmlite alone."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Unit(NamedTuple):
    """One kernel. It holds plain values only."""

    parts: tuple[str, ...]  # modules of LLVM assembly
    symbol: str
    machine: tuple[str, str, str]  # the triple, the CPU to order instructions for, and the features
    imports: tuple[str, ...]  # the functions that it may call


def target_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # A direct call reaches 128 MiB on Arm and 2 GiB on x86, and the C library may lie farther off. Loaders
    # put a stub in between, but LLVM's for Mach-O does not: there, calls must hold the whole address.
    model = "large" if llvm.get_object_format(triple) == "MachO" else "small"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2, reloc="pic", codemodel=model, jit=True
    )


def optimized(unit: Unit) -> tuple[llvm.TargetMachine, llvm.ModuleRef]:
    machine = target_machine(*unit.machine)
    module, *others = parts = [llvm.parse_assembly(part) for part in unit.parts]
    for part in parts:
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for part in others:
        module.link_in(part)
    for value in (*module.functions, *module.global_variables):
        if value.name != unit.symbol and not value.is_declaration:
            value.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    assert set(needed) <= set(unit.imports), f"{unit.symbol} needs Numba's runtime: {needed}"
    return machine, module


def object_code(unit: Unit) -> bytes:
    machine, module = optimized(unit)
    return machine.emit_object(module)


def _serve(requests: Any, replies: Any) -> None:
    while requests.peek(1):
        pickle.dump(object_code(Unit(*pickle.load(requests))), replies)
        replies.flush()


if __name__ == "__main__":
    with contextlib.suppress(AttributeError, OSError):  # Windows has none
        os.nice(5)  # all wait for the parent's tracing, so that should have a core to itself
    _serve(sys.stdin.buffer, sys.stdout.buffer)
    os._exit(0)
