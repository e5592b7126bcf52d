"""A short measurement of a GPU, by which products get their tiles where no fitted model knows the device."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from armnn_py.core.cache import read_cached, write_cached

from .source import Rates, Source, Traits

_SECONDS = 4e-3  # of a kernel that is long enough to be timed
_MOST_ROUNDS = 1 << 16
_VECTOR = 4


def rates_of(
    identity: str, queue: cl.CommandQueue, traits: Traits, build: Callable[[Source], cl.Program]
) -> Rates:
    """Rounded and kept in the cache, so that tiles, and with them the order of float sums, stay the same."""
    key = f"{Rates._fields} {identity}"
    if (known := read_cached("opencl", key)) is None:
        items = traits.units * traits.items_a_unit
        busy = (_VECTOR * items / _nanoseconds(queue, traits, build, x, items) for x in Rates._fields[:3])
        exact = [*busy, _nanoseconds(queue, traits, build, "latency", 1)]
        known = json.dumps([round(2 ** (round(2 * math.log2(x)) / 2), 6) for x in exact]).encode()
        write_cached("opencl", key, known)
    return Rates(*json.loads(known))


def _nanoseconds(
    queue: cl.CommandQueue, traits: Traits, build: Callable[[Source], cl.Program], what: str, items: int
) -> float:
    """For one operation by each of so many work-items. Not all drivers have a clock of their own."""
    source = Source(traits, "rates", group=min(traits.group, items))
    source.parameters |= {"DATA": "global const int *", "OUT": "global int *", "ROUNDS": "int"}
    source.define(**{what.upper(): True})
    kernel, flags = cl.Kernel(build(source), "run"), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=np.zeros(size, np.int32)) for size in (4096, 1)]
    for position, buffer in enumerate(buffers):
        kernel.set_arg(position, buffer)

    def seconds(rounds: int) -> float:
        kernel.set_arg(2, np.int32(rounds))
        start = time.perf_counter()
        cl.enqueue_nd_range_kernel(queue, kernel, (items,), (source.group,)).wait()
        return time.perf_counter() - start

    rounds, launch = 1, min(seconds(0), seconds(0))  # a first launch may be slow
    while seconds(rounds) < launch + _SECONDS and rounds < _MOST_ROUNDS:
        rounds *= 4
    return max(min(seconds(rounds), seconds(rounds)) - launch, _SECONDS / 16) * 1e9 / (16 * rounds)
