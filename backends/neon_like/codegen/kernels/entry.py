"""A whole run of a tiny model, as a function that Python calls like one of its own."""

from __future__ import annotations

from ....lowering.view import I32, I64
from ...abi import (
    ARRAY_DATA,
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_RANK,
    ARRAY_SHAPE,
    OBJECT_TYPE,
    STATUS,
    WORD,
    EntryArgument,
    EntryHeader,
    WalkerJob,
)
from ...specs import EntrySpec
from ..simd.blocks import block
from ..simd.instructions import call_native
from ..simd.values import load, store_at
from .common import Kernel, common_blocks


def entry(spec: EntrySpec) -> Kernel:
    (header, _, word), (argument_at, _, _), (job_at, _, _) = map(
        common_blocks, (EntryHeader, EntryArgument, WalkerJob)
    )
    call, put = block(call_native), block(store_at)
    integer = block(lambda address: load(address, dtype=I32).cast(I64))
    argument_bytes = len(EntryArgument._fields) * WORD

    def kernel(table: int, objects: int, count: int, _unused: int) -> int:
        address = word(table + ARRAY_DATA, 0)
        p = header(address)
        # `faults` gathers the bits in which anything differs from what it must be.
        faults = count ^ p.argument_count | word(p.gate, 0) ^ address
        number = 0
        while number < count and not faults:
            array, wanted = word(objects, number), argument_at(p.arguments + number * argument_bytes)
            faults = word(array + OBJECT_TYPE, 0) ^ p.array_type
            if not faults:
                faults = (
                    word(array + ARRAY_DTYPE, 0) ^ wanted.dtype | integer(array + ARRAY_RANK) ^ wanted.rank
                )
                faults |= integer(array + ARRAY_FLAGS) & wanted.flags ^ wanted.flags
                for axis in range(0 if faults else wanted.rank):
                    faults |= word(word(array + ARRAY_SHAPE, 0), axis) ^ word(wanted.shape, axis)
            number += 1
        if not faults:  # the first argument is a state's block, which another thread may have taken
            faults = word(word(word(objects, 0) + ARRAY_DATA, 0), 0)
        if not faults:
            for number in range(count):
                wanted = argument_at(p.arguments + number * argument_bytes)
                if wanted.before:
                    data = word(word(objects, number) + ARRAY_DATA, 0)
                    call(p.copy, wanted.before, data, wanted.size, 0)
            faults = call(p.walk, p.job, 0, 1, 0)
            put(word(job_at(p.job).bases, STATUS), 0, 0)
        for number in range(0 if faults else count):
            wanted = argument_at(p.arguments + number * argument_bytes)
            if wanted.after:
                call(p.copy, word(word(objects, number) + ARRAY_DATA, 0), wanted.after, wanted.size, 0)
        return call(p.to_bool, 0 if faults else 1, 0, 0, 0)

    return kernel
