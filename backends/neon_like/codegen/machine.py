"""LLVM's description of a target."""

from __future__ import annotations

import llvmlite.binding as llvm

from ..targets import ANY, ARM, X86, Target, process_architecture, runnable_targets

# They only decide how instructions are ordered.
_TUNING = {X86: "x86-64", ARM: "generic", ANY: ""}
_PREFERENCES = {X86: ["-slow-unaligned-mem-16", "-slow-unaligned-mem-32", "+fast-variable-perlane-shuffle"]}
_SYSTEMS = {"linux": "unknown-linux-gnu", "win32": "pc-windows-msvc"}


def machine_for(target: Target) -> tuple[str, str, str]:
    """See `Unit.machine`. A target that this CPU lacks is for Linux, unless it names its system."""
    if target in runnable_targets():
        triple = llvm.get_process_triple()
    else:
        architecture = process_architecture() if target.architecture == ANY else target.architecture
        triple = f"{architecture}-{_SYSTEMS[target.system or 'linux']}"
    if llvm.get_object_format(triple) == "COFF":
        triple += "-elf"  # Windows's calling convention, in the format that `loading` links
    features = [f"+{name}" for name in target.features] + _PREFERENCES.get(target.architecture, [])
    if triple.startswith("aarch64") and not target.dot:  # cheaper than the linker's mending
        features.append("+fix-cortex-a53-835769")
    return triple, _TUNING[target.architecture], ",".join(features)
