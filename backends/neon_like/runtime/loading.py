"""Makes object code callable.

On Linux and Windows this module links it. Importing LLVM costs a warm start 50 MB and a sixth of its time,
and LLVM's loader may put a kernel's constants out of its code's reach. Kernels need little linking: their
constants, and a few functions of the C library.
"""

from __future__ import annotations

import functools
import os
import struct
import sys
from typing import Any

from armnn_py.core.tuples import NamedTuple

from ..tables import ObjectCode
from ..targets import ANY, ARM, TARGETS, process_architecture
from . import system
from .errata import mend_for_cortex_a53

_X86_64, _AARCH64 = 62, 183
_SYMBOLS, _RELOCATIONS = 2, 4  # types of section
_ALLOCATED, _INSTRUCTIONS = 2, 4  # and their flags
# A jump to the address in the 8 bytes that follow.
_STUBS = {_X86_64: bytes.fromhex("ff2502000000 0000"), _AARCH64: bytes.fromhex("50000058 00021fd6")}
# Relocations, by their names in the ELF supplements of the two architectures.
_X86_64_PC32, _X86_64_PLT32, _PREL32 = 2, 4, 261
_ADR_PREL_PG_HI21, _JUMP26, _CALL26 = 275, 282, 283
_ADD_LO12, _LDST8_LO12, _LDST16_LO12, _LDST32_LO12, _LDST64_LO12, _LDST128_LO12 = 277, 278, 284, 285, 286, 299
# Those that give an offset within a page, with log2 of the bytes that it counts.
_WITHIN_PAGE = {
    _ADD_LO12: 0,
    _LDST8_LO12: 0,
    _LDST16_LO12: 1,
    _LDST32_LO12: 2,
    _LDST64_LO12: 3,
    _LDST128_LO12: 4,
}
_mappings: list[Any] = []  # what holds the loaded code
_addresses: dict[ObjectCode, int] = {}


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class _CannotLinkError(Exception):
    """A relocation or a function is unknown."""


def require_executable_memory() -> None:
    """SELinux, systemd's MemoryDenyWriteExecute and macOS's hardened runtime can each forbid new code."""
    if _links_here():
        system.executable(bytes(1)).release()
        return
    from llvmlite.binding import check_jit_execution

    try:
        check_jit_execution()
    except OSError as error:
        raise system.denied(os.strerror(error.errno or 0)) from None


def _links_here() -> bool:
    return sys.platform in ("linux", "win32") and process_architecture() != ANY


def kernel_address(kernel: ObjectCode) -> int:
    """Kernels stay loaded for the life of the process."""
    return _addresses.get(kernel) or _addresses.setdefault(kernel, load_function(kernel.code, kernel.symbol))


def load_function(code: bytes, symbol: str) -> int:
    """Its address, which holds for the life of the process."""
    if _links_here():
        try:
            image, offsets = _linked(code)
            _mappings.append(pages := system.executable(bytes(image)))
            return pages.address + offsets[symbol]
        except _CannotLinkError:
            pass
    return load_with_llvm(code, symbol)


def load_with_llvm(code: bytes, symbol: str) -> int:
    from llvmlite.binding import ObjectFileRef

    engine = _engine()
    engine.add_object_file(ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


@functools.cache
def _engine() -> Any:
    from llvmlite.binding import create_mcjit_compiler, parse_assembly

    from ..codegen.emitting import target_machine
    from ..codegen.machine import machine_for

    # llvmlite's memory manager keeps Arm code within reach of its constants, and aborts on x86 code.
    machine, on_arm = target_machine(*machine_for(TARGETS["portable"])), process_architecture() == ARM
    _mappings.append(engine := create_mcjit_compiler(parse_assembly(""), machine, use_lmm=on_arm))
    return engine


def _linked(elf: bytes) -> tuple[bytearray, dict[str, int]]:
    """An image that runs at any page boundary, and its symbols' offsets."""
    machine, table, count = struct.unpack_from("<18xH20xQ12xH", elf)
    sections = [_Section(*struct.unpack_from("<4xIQ8xQQIIQ", elf, table + 64 * i)) for i in range(count)]
    contents = [elf[section.offset : section.offset + section.size] for section in sections]
    image, starts = bytearray(), {}

    def append(data: bytes, alignment: int) -> int:
        image.extend(bytes(-len(image) % max(alignment, 1)) + data)
        return len(image) - len(data)

    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            starts[number] = append(contents[number], section.alignment)
    (symbols,) = (number for number, section in enumerate(sections) if section.kind == _SYMBOLS)
    names, offsets, strings = [], [], contents[sections[symbols].link]
    for at, home, value in struct.iter_unpack("<I2xHQ8x", contents[symbols]):
        names.append(name := strings[at : strings.index(0, at)].decode())
        if name and not home:
            if (address := system.function_address(name)) is None:
                raise _CannotLinkError
            value = append(_STUBS[machine] + struct.pack("<Q", address), 16)
        offsets.append(starts.get(home, 0) + value)
    for section, entries in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.info in starts:
            for place, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
                _relocate(image, starts[section.info] + place, kind, offsets[symbol] + addend)
    for number, start in starts.items():
        if machine == _AARCH64 and sections[number].flags & _INSTRUCTIONS:
            mend_for_cortex_a53(image, start, sections[number].size)
    return image, dict(zip(names, offsets, strict=True))


def _relocate(image: bytearray, place: int, kind: int, target: int) -> None:
    if kind in (_X86_64_PC32, _X86_64_PLT32, _PREL32):
        bits = target - place & 0xFFFFFFFF
    elif kind == _ADR_PREL_PG_HI21:
        pages = (target >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _WITHIN_PAGE:
        bits = (target & 0xFFF) >> _WITHIN_PAGE[kind] << 10
    elif kind in (_JUMP26, _CALL26):
        bits = target - place >> 2 & 0x3FFFFFF
    else:
        raise _CannotLinkError
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | bits)
