"""The instruction sets that CpuAcc compiles for, and which of them this CPU has."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from armnn_py import BackendUnavailableError
from armnn_py.core.processor import this_processor
from armnn_py.core.tuples import NamedTuple

from ..lowering.dtypes import F16, F32, I8, I16, I32, U8

X86, ARM, ANY = "x86_64", "aarch64", "any"
CACHE_LINE = 64
_AT_HWCAP2, _HWCAP2_BITS = 26, {"i8mm": 1 << 13, "bf16": 1 << 14}
_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA = 158, 0x1023, 18
_AMX = ("amx-tile", "amx-int8", "amx-bf16")


class Arithmetic(NamedTuple):
    """How a multiply holds its operands. Each lane of the accumulator adds `group` products at a time."""

    x: str
    weights: str
    group: int
    accumulator: str

    @property
    def lanes_a_column(self) -> int:
        """A group that one lane cannot take lies along several, which are added up at the end."""
        return self.group if self.x == F32 else self.group // 4 if self.x == U8 else 1

    def zero_of(self, dtype: str, offset: int) -> int:
        """What stands for a real zero once an x of that type has this one. Only bytes keep an offset."""
        return offset + int(np.iinfo(self.x).min) - int(np.iinfo(dtype).min) if self.x in (U8, I8) else 0


FLOAT = Arithmetic(F32, F32, 1, F32)
WIDENING = Arithmetic(I16, I16, 1, I32)
PAIRS = Arithmetic(I16, I16, 2, I32)
MIXED_DOT = Arithmetic(U8, I8, 4, I32)
SIGNED_DOT = Arithmetic(I8, I8, 4, I32)


class Tile(NamedTuple):
    """Results that stay in registers: rows or pixels, by columns or channels."""

    rows: int
    columns: int


AMX_TILE = Tile(32, 32)  # four registers of sums, which leaves two for x and two for the weights
AMX_ROWS = 16  # of a register
AMX_STEP = 64  # bytes of a row of x that one instruction takes


def tiles_of(text: str) -> tuple[Tile, ...]:
    return tuple(Tile(*map(int, tile.split("x"))) for tile in text.split())


class Target(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...]  # by LLVM's names
    lanes: int  # of 32 bits in a register
    shorts: Arithmetic  # exact for any 8-bit operands
    dot: Arithmetic | None
    in_order: bool = False  # instructions are ordered for a core that keeps their order
    system: str = ""  # as `sys.platform`, if the code is for a file and not for this process

    @property
    def has_amx(self) -> bool:
        return _AMX[0] in self.features

    @property
    def has_bfloat16(self) -> bool:
        return self.has_amx or not {"avx512bf16", "bf16"}.isdisjoint(self.features)

    @property
    def has_halves(self) -> bool:
        """It computes in float16, where others only convert it."""
        return "fullfp16" in self.features

    @property
    def has_masks(self) -> bool:
        """Loads and stores can leave out lanes at no cost."""
        return self.lanes == 16

    @property
    def registers(self) -> int:
        """Of vectors."""
        return 32 if self.lanes == 16 or self.architecture == ARM else 16

    def lanes_of(self, accumulator: str) -> int:
        return 2 * self.lanes if accumulator == F16 else self.lanes

    def full_tiles(self) -> tuple[Tile, ...]:
        """For a multiply that needs no register but those for its operands; best first."""
        return tiles_of(_TILES[self.lanes, self.registers][0])

    def window_tiles(self) -> tuple[Tile, ...]:
        """Of depthwise convolution and pooling."""
        return tiles_of(_TILES[self.lanes, self.registers][1])


_TILES = {  # by lanes and registers
    (16, 32): ("6x64 8x48 8x32 8x16 8x8 8x4", "7x32 8x16 8x8"),
    (8, 16): ("6x16 4x24 8x8 8x4", "4x16 8x8"),
    (4, 32): ("5x16 6x12 8x8 8x4", "4x16 8x8"),
    (4, 16): ("4x8 8x4", "4x8"),
}
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_AVX512_BF16 = (*_AVX512, "avx512vnni", "avx512bf16")
_NEON_DOT = ("neon", "dotprod", "fullfp16")

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target("amx", X86, (*_AVX512_BF16, *_AMX), 16, PAIRS, MIXED_DOT),
        Target("avx512-bf16", X86, _AVX512_BF16, 16, PAIRS, MIXED_DOT),
        Target("avx512-vnni", X86, (*_AVX512, "avx512vnni"), 16, PAIRS, MIXED_DOT),
        Target("avx512", X86, _AVX512, 16, PAIRS, None),
        Target("avx2-vnni", X86, (*_AVX2, "avxvnni"), 8, PAIRS, MIXED_DOT),
        Target("avx2", X86, _AVX2, 8, PAIRS, None),
        Target("neon-i8mm", ARM, (*_NEON_DOT, "i8mm", "bf16"), 4, WIDENING, SIGNED_DOT),
        Target("neon-dot", ARM, _NEON_DOT, 4, WIDENING, SIGNED_DOT),
        Target("neon-dot-inorder", ARM, _NEON_DOT, 4, WIDENING, SIGNED_DOT, in_order=True),
        Target("neon", ARM, ("neon",), 4, WIDENING, None),
        Target("neon-inorder", ARM, ("neon",), 4, WIDENING, None, in_order=True),
        Target("portable", ANY, (), 4, WIDENING, None),
    )
}


def process_architecture() -> str:
    """numpy's is the process's own. `platform.machine()` is the system's, which may run others too."""
    if sys.maxsize < 1 << 32:
        return ANY
    return X86 if __cpu_features__["SSE2"] else ARM if __cpu_features__["ASIMD"] else ANY


@functools.cache
def _host_features() -> frozenset[str]:
    if process_architecture() == ARM:
        # LLVM reads /proc/cpuinfo here, which macOS lacks and an emulator does not fill.
        # Every core with the dot product has float16 arithmetic too, which Windows does not tell of.
        return frozenset(_NEON_DOT if __cpu_features__["ASIMDDP"] else ["neon"]) | _matrix_features()
    if process_architecture() == X86:
        features = _x86_features()
        listed = all(name in features or name.replace("-", "") in features for name in _AMX)
        return features.union(_AMX) if listed and _may_use_amx() else features.difference(_AMX)
    return frozenset()


def _may_use_amx() -> bool:
    """Linux must first be asked to save the registers, for all threads and forks. Windows is untried."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*request) == 0


def _matrix_features() -> frozenset[str]:
    """Only Linux is asked. Apple's cores multiply no faster with them."""
    getauxval = getattr(ctypes.CDLL(None), "getauxval", None) if sys.platform == "linux" else None
    bits = getauxval(ctypes.c_ulong(_AT_HWCAP2)) if getauxval else 0
    return frozenset(name for name, bit in _HWCAP2_BITS.items() if bits & bit)


def _x86_features() -> frozenset[str]:
    """Linux's list spares a warm start the import of LLVM. Under an emulator it lies, and numpy disagrees."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        flags = next((line for line in lines if line.startswith("flags")), "").replace("_", "").split()
        if flags and all((name in flags) == __cpu_features__[name.upper()] for name in ("avx2", "avx512f")):
            return frozenset(flags)
    try:
        from llvmlite.binding import get_host_cpu_features
    except ImportError:  # a compiled file, with numpy alone. That has no word on AVX-VNNI and bfloat16.
        known = {name.lower() for name, present in __cpu_features__.items() if present}
        return frozenset(known | ({"fma", "bmi2"} if {"avx2", "fma3"} <= known else set()))
    return frozenset(name for name, present in get_host_cpu_features().items() if present)


def runnable_targets() -> list[Target]:
    return [target for target in TARGETS.values() if _host_features().issuperset(target.features)]


def preferred_targets() -> list[Target]:
    """Those that this CPU runs, best first. Intel's bfloat16 dot product is slower than float32."""
    is_amd = "sse4a" in _host_features()
    runnable = runnable_targets()
    if runnable[0].name == "avx512-bf16" and not is_amd:
        runnable[:2] = runnable[1::-1]
    if process_architecture() == ARM and this_processor().in_order:
        runnable.sort(key=lambda target: (-len(target.features), not target.in_order))
    return runnable


def chosen_target() -> Target:
    """The one that ARMNN_PY_ISA names, or else the best that this CPU runs."""
    runnable = {target.name: target for target in preferred_targets()}
    name = os.environ.get("ARMNN_PY_ISA", "").strip().lower().replace("_", "-")
    if not name and sys.maxsize < 1 << 32:  # LLVM ends the process if a 64-bit operation's helper is missing
        raise BackendUnavailableError(
            "CpuAcc needs a 64-bit Python, and this one has 32 bits; ARMNN_PY_ISA=portable tries it anyway"
        )
    name = name or next(iter(runnable))
    if name not in runnable:
        problem = "needs instructions that this CPU lacks" if name in TARGETS else "is not a known target"
        raise BackendUnavailableError(f"ARMNN_PY_ISA={name} {problem}; this CPU runs: {', '.join(runnable)}")
    return runnable[name]
