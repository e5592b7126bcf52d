"""LLVM's description of a target."""

from __future__ import annotations

import llvmlite.binding as llvm

from ..targets import ANY, ARM, X86, Target, runnable_targets

# They only decide how instructions are ordered.
_TUNING = {X86: "x86-64", ARM: "generic", ANY: ""}
_PREFERENCES = {X86: ["-slow-unaligned-mem-16", "-slow-unaligned-mem-32", "+fast-variable-perlane-shuffle"]}


def target_machine(target: Target) -> llvm.TargetMachine:
    """A target that this CPU lacks can be compiled for, to read its assembly."""
    if target in runnable_targets():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
        if llvm.get_object_format(triple) == "COFF":
            triple += "-elf"  # Windows's calling convention, in the format that `loading` links
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{target.architecture}-unknown-linux-gnu"
    features = [f"+{name}" for name in target.features] + _PREFERENCES.get(target.architecture, [])
    # A direct call reaches 128 MiB on Arm and 2 GiB on x86, and the C library may lie farther off. Loaders
    # put a stub in between, but LLVM's for Mach-O does not: there, calls must hold the whole address.
    model = "large" if llvm.get_object_format(triple) == "MachO" else "small"
    return llvm.Target.from_triple(triple).create_target_machine(
        _TUNING[target.architecture], ",".join(features), opt=2, reloc="pic", codemodel=model, jit=True
    )
