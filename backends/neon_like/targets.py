"""The instruction sets that CpuAcc compiles for, with their tile sizes, and which of them this CPU has."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from typing import Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from armnn_py import BackendUnavailableError

from ..lowering.dtypes import F32, I8, I16, I32, I64, U8, U16

X86, ARM, ANY = "x86_64", "aarch64", "any"
CACHE_LINE = 64
_AT_HWCAP2, _HWCAP2_I8MM = 26, 1 << 13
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
        """Floats have no dot product. Their group lies along the lanes, which are added up at the end."""
        return self.group if self.x == F32 else 1


FLOAT = Arithmetic(F32, F32, 1, F32)
BFLOAT_PAIRS = Arithmetic(U16, U16, 2, F32)
WIDENING = Arithmetic(I16, I16, 1, I32)
PAIRS = Arithmetic(I16, I16, 2, I32)
MIXED_DOT = Arithmetic(U8, I8, 4, I32)
SIGNED_DOT = Arithmetic(I8, I8, 4, I32)
SIGNED_MATRIX = Arithmetic(I8, I8, 8, I32)  # one instruction takes two rows by two columns
AMX_BYTES = {x: Arithmetic(x, I8, 4, I32) for x in (U8, I8)}
INT32 = Arithmetic(I32, I32, 1, I32)
INT64 = Arithmetic(I64, I64, 1, I64)


class Tile(NamedTuple):
    """Results that stay in registers: rows or pixels, by columns or channels."""

    rows: int
    columns: int


AMX_TILE = Tile(32, 32)  # four registers of sums, which leaves two for x and two for the weights
AMX_ROWS = 16  # of a register
AMX_STEP = 64  # bytes of a row of x that one instruction takes


def _tiles(text: str) -> tuple[Tile, ...]:
    return tuple(Tile(*map(int, tile.split("x"))) for tile in text.split())


class Target(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...]  # by LLVM's names
    lanes: int  # of 32 bits in a register
    shorts: Arithmetic  # exact for any 8-bit operands
    dot: Arithmetic | None
    tiles: tuple[Tile, ...]  # of the multiply, best first
    short_tiles: tuple[Tile, ...]  # where `shorts` needs a register more
    window_tiles: tuple[Tile, ...]  # of depthwise convolution and pooling
    crossed_tiles: tuple[Tile, ...] = ()  # where adding is cheaper than multiplying; see MultiplySpec
    saturating_tiles: tuple[Tile, ...] = ()  # where MIXED_DOT exists only with 16-bit sums of pairs
    matrix_tiles: tuple[Tile, ...] = ()  # where there is SIGNED_MATRIX
    system: str = ""  # as `sys.platform`, if the code is for a file and not for this process

    @property
    def has_amx(self) -> bool:
        return _AMX[0] in self.features

    @property
    def has_masks(self) -> bool:
        """Loads and stores can leave out lanes at no cost."""
        return self.lanes == 16

    @property
    def registers(self) -> int:
        """Of vectors."""
        return 32 if self.lanes == 16 or self.architecture == ARM else 16


_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_AVX512_BF16 = (*_AVX512, "avx512vnni", "avx512bf16")
_TILES_256 = _tiles("6x16 4x24 8x8 8x4"), _tiles("6x16 3x24 8x8 8x4"), _tiles("4x16 8x8")
_TILES_WITHOUT_VNNI = _tiles("4x16 8x8"), _tiles("5x16 3x24 8x8 8x4")
_TILES_512: Any = (*[_tiles("6x64 8x48 8x32 8x16 8x8 8x4")] * 2, _tiles("7x32 8x16 8x8"))
_TILES_NEON: Any = (*[_tiles("5x16 6x12 8x8 8x4")] * 2, _tiles("4x16 8x8"))
_TILES_128: Any = (*[_tiles("4x8 8x4")] * 2, _tiles("4x8"))

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target("amx", X86, (*_AVX512_BF16, *_AMX), 16, PAIRS, MIXED_DOT, *_TILES_512),
        Target("avx512-bf16", X86, _AVX512_BF16, 16, PAIRS, MIXED_DOT, *_TILES_512),
        Target("avx512-vnni", X86, (*_AVX512, "avx512vnni"), 16, PAIRS, MIXED_DOT, *_TILES_512),
        Target("avx512", X86, _AVX512, 16, PAIRS, None, *_TILES_512)._replace(saturating_tiles=_TILES_512[0]),
        Target("avx2-vnni", X86, (*_AVX2, "avxvnni"), 8, PAIRS, MIXED_DOT, *_TILES_256),
        Target("avx2", X86, _AVX2, 8, PAIRS, None, *_TILES_256, *_TILES_WITHOUT_VNNI),
        Target("neon-i8mm", ARM, ("neon", "dotprod", "i8mm"), 4, WIDENING, SIGNED_DOT, *_TILES_NEON)._replace(
            matrix_tiles=_tiles("4x16 6x12 8x8 8x4")
        ),
        Target("neon-dot", ARM, ("neon", "dotprod"), 4, WIDENING, SIGNED_DOT, *_TILES_NEON),
        Target("neon", ARM, ("neon",), 4, WIDENING, None, *_TILES_NEON),
        Target("portable", ANY, (), 4, WIDENING, None, *_TILES_128),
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
        present = {"neon": True, "dotprod": __cpu_features__["ASIMDDP"], "i8mm": _has_i8mm()}
        return frozenset(filter(present.get, present))
    if process_architecture() == X86:
        features = _x86_features()
        listed = all(name in features or name.replace("-", "") in features for name in _AMX)
        return features.union(_AMX) if listed and _may_use_amx() else features.difference(_AMX)
    return frozenset()


def _may_use_amx() -> bool:
    """Linux must first be asked to save the registers, for all threads and forks. Windows is untried."""
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_STATE, _TILE_DATA))
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*request) == 0


def _has_i8mm() -> bool:
    """Only Linux is asked. Apple's cores multiply no faster with it."""
    getauxval = getattr(ctypes.CDLL(None), "getauxval", None) if sys.platform == "linux" else None
    return bool(getauxval and getauxval(ctypes.c_ulong(_AT_HWCAP2)) & _HWCAP2_I8MM)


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
