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
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{target.architecture}-unknown-linux-gnu"
    features = [f"+{name}" for name in target.features] + _PREFERENCES.get(target.architecture, [])
    return llvm.Target.from_triple(triple).create_target_machine(
        _TUNING[target.architecture], ",".join(features), opt=2, reloc="pic", codemodel="small", jit=True
    )
