"""Makes object code callable.

On Linux this module links it, because importing LLVM costs a warm start 50 MB and a sixth of its time.
Kernels need little linking: their constants, and a few functions of the C library.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import platform
import struct
import sys
from typing import Any, NamedTuple

from armnn_py import BackendUnavailableError

from ..targets import TARGETS

_X86_64, _AARCH64 = 62, 183
_SYMBOLS, _RELOCATIONS, _ALLOCATED = 2, 4, 2  # two types of section, and a flag
# A jump to the address in the 8 bytes that follow.
_STUBS = {_X86_64: bytes.fromhex("ff2502000000 0000"), _AARCH64: bytes.fromhex("50000058 00021fd6")}
_RELATIVE_32 = (2, 4, 261)
_PAGE, _BRANCHES = 275, (282, 283)
_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # log2 of the bytes that an offset counts
_mappings: list[mmap.mmap] = []


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class _UnknownRelocationError(Exception):
    pass


def load_function(code: bytes, symbol: str) -> int:
    """Its address, which holds for the life of the process."""
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64") and sys.maxsize > 1 << 32:
        try:
            image, offsets = _linked(code)
            return _executable(image) + offsets[symbol]
        except (_UnknownRelocationError, AttributeError):  # the latter is an unknown function
            pass
    return load_with_llvm(code, symbol)


def load_with_llvm(code: bytes, symbol: str) -> int:
    from llvmlite.binding import ObjectFileRef

    _engine().add_object_file(ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _engine().get_function_address(symbol)


@functools.cache
def _engine() -> Any:
    from llvmlite.binding import create_mcjit_compiler, parse_assembly

    from .machine import target_machine

    return create_mcjit_compiler(parse_assembly(""), target_machine(TARGETS["portable"]))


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
            address = ctypes.cast(_c_library()[name], ctypes.c_void_p).value
            value = append(_STUBS[machine] + struct.pack("<Q", address), 16)
        offsets.append(starts.get(home, 0) + value)
    for section, entries in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.info in starts:
            for place, kind, symbol, addend in struct.iter_unpack("<QIIq", entries):
                _relocate(image, starts[section.info] + place, kind, offsets[symbol] + addend)
    return image, dict(zip(names, offsets, strict=True))


def _relocate(image: bytearray, place: int, kind: int, target: int) -> None:
    if kind in _RELATIVE_32:
        bits = target - place & 0xFFFFFFFF
    elif kind == _PAGE:
        pages = (target >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _WITHIN_PAGE:
        bits = (target & 0xFFF) >> _WITHIN_PAGE[kind] << 10
    elif kind in _BRANCHES:
        bits = target - place >> 2 & 0x3FFFFFF
    else:
        raise _UnknownRelocationError
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | bits)


@functools.cache
def _c_library() -> ctypes.CDLL:
    """With the mathematical functions, which Python itself links."""
    return ctypes.CDLL(None, use_errno=True)


def _executable(image: bytearray) -> int:
    """Linux makes the instruction cache coherent when a fresh page becomes executable."""
    memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    memory.write(image)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if _c_library().mprotect(
        ctypes.c_void_p(address), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise BackendUnavailableError(f"CpuAcc's code may not run here: {os.strerror(ctypes.get_errno())}")
    _mappings.append(memory)
    return address
