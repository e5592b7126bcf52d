"""Mends linked AArch64 code for two faults of the Cortex-A53, whatever compiled it."""

from __future__ import annotations

import struct

import numpy as np

_PAGE = 4096
_BRANCH, _ADR = 0x14000000, 0x10000000


def _branch(source: int, target: int) -> bytes:
    return struct.pack("<I", _BRANCH | (target - source) >> 2 & 0x3FFFFFF)


def mend_for_cortex_a53(image: bytearray, start: int, size: int) -> None:
    """Of one section of instructions, in an image that will begin at a page boundary."""
    words = np.frombuffer(image[start : start + size], "<u4")
    # 843419: a load or store may take a wrong address from an ADRP in a page's last two words. ADR reaches
    # a megabyte, and so all of a kernel.
    for index in np.flatnonzero(words & 0x9F000000 == 0x90000000).tolist():
        place, word = start + 4 * index, int(words[index])
        if place % _PAGE >= _PAGE - 8:
            pages = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
            distance = ((pages ^ 1 << 20) - (1 << 20)) * _PAGE - place % _PAGE
            assert abs(distance) < 1 << 20
            bits = (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5
            struct.pack_into("<I", image, place, _ADR | bits | word & 31)
    # 835769: a 64-bit multiply-accumulate may be wrong right after a load, store or prefetch. It moves to
    # the end of the image, between two branches. With the zero register as its addend it is a plain multiply.
    accumulates = (words >> 24 == 0x9B) & (words >> 22 & 1 == 0) & (words >> 10 & 31 != 31)
    for index in np.flatnonzero((words[:-1] & 0x0A000000 == 0x08000000) & accumulates[1:]).tolist():
        image.extend(bytes(-len(image) % 4 + 4))  # a word that is no instruction, after the constants
        place, veneer = start + 4 * (index + 1), len(image)
        image.extend(image[place : place + 4] + _branch(veneer + 4, place + 4))
        image[place : place + 4] = _branch(place, veneer)
