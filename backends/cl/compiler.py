"""From primitives to a list of kernels whose arguments are set once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError

from ..lowering import primitives as prim
from ..lowering.fusion import fuse
from ..lowering.program import Program
from ..lowering.schedule import make_schedule
from ..lowering.view import Buffer, View, name_of
from . import attention, maps, reductions, windows
from .call import Call
from .memory import ClMemory, Region, allocate
from .products import ImplicitProduct, with_flat_filters
from .source import Traits
from .tilings import tilings
from .tuner import Choices, Tuner

_CALLS: dict[type, Callable[[Any, Traits], Call]] = {
    attention.Attention: attention.attention_call,
    prim.Map: maps.map_call,
    prim.Bilinear: maps.bilinear_call,
    prim.Gather: maps.gather_call,
    prim.Scatter: maps.scatter_call,
    prim.Pool: windows.window_call,
    prim.Reduce: reductions.reduce_call,
    reductions.PartialReduce: reductions.reduce_call,
    prim.Softmax: reductions.normalize_call,
    prim.Standardize: reductions.normalize_call,
    prim.CumSum: reductions.cumsum_call,
    prim.TopK: reductions.top_k_call,
    prim.Suppress: reductions.suppress_call,
}


class Step(NamedTuple):
    """The arguments of one `enqueue_nd_range_kernel`, after the queue."""

    kernel: cl.Kernel
    items: tuple[int]
    group: tuple[int]


def run_timed(memory: ClMemory, steps: Sequence[Step]) -> list[Any]:
    """Each step's times on the device's clock, in nanoseconds."""
    events = [cl.enqueue_nd_range_kernel(memory.timing_queue, *step) for step in steps]
    memory.timing_queue.finish()
    return [event.profile for event in events]


class Compiler:
    """Places a program's tensors, and makes a step of each of its primitives."""

    def __init__(self, program: Program, memory: ClMemory, tuner: Tuner) -> None:
        self._program, self._memory, self._device, self._tuner = program, memory, memory.device, tuner
        fused = attention.fuse_attention(fuse(program.primitives), self._device.traits)
        self.primitives = [part for primitive in fused for part in self._prepared(primitive)]
        schedule = make_schedule(program, self.primitives)
        arena = memory.allocate(schedule.arena_size)
        self.regions = {buffer: Region(arena, offset) for buffer, offset in schedule.offsets.items()}
        self.checks = False

    def _prepared(self, p: prim.Primitive) -> list[prim.Primitive]:
        """The primitive as the kernels take it, after those that this needs."""
        if isinstance(p, prim.Convolution):
            return with_flat_filters(p, self._program)
        if isinstance(p, prim.Depthwise):
            return windows.with_plain_weights(p, self._program)
        if isinstance(p, prim.Reduce):
            return reductions.in_stages(p, self._program, self._device.traits)
        return [p]

    def step(self, p: prim.Primitive) -> Step:
        """A kernel may allow smaller work-groups than its device does; it is then built again for those."""
        traits = self._device.traits
        while True:
            call = self._call(p, traits)
            if (step := self._bound(call)) is not None:
                self._follow_handles(call, step.kernel)
                return step
            if call.group == 1:
                raise ArmnnError(f"GpuAcc: {self._device.handle.name} cannot run a kernel of {p.layers}")
            traits = replace(traits, max_group=call.group // 2, mma=traits.mma and call.group > 64)

    def _call(self, p: prim.Primitive, traits: Traits) -> Call:
        if isinstance(p, prim.MatMul | prim.Convolution):
            product = ImplicitProduct(p, traits, self._upload)
            choices = Choices(product.problem, tilings(product.problem, traits), product.call)
        elif isinstance(p, prim.Depthwise):
            choices = Choices(
                p.positions, windows.shares(p, traits), lambda s: windows.window_call(p, traits, s)
            )
        else:
            return _CALLS[type(p)](p, traits)
        return self._tuner.choose(p, choices, self._seconds)

    def _seconds(self, call: Call) -> float:
        """The shortest of a few runs, on whatever the buffers hold."""
        if (step := self._bound(call)) is None or call.status is not None:
            return float("inf")
        return min(event.end - event.start for event in run_timed(self._memory, [step] * 6)[1:]) * 1e-9

    def _bound(self, call: Call) -> Step | None:
        kernel = cl.Kernel(self._device.program(call), "run")
        if (
            kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
            < call.group
        ):
            return None
        for position, vector in call.vectors.items():
            kernel.set_arg(position, vector)
        for buffer, pointer in call.pointers:
            self._region(buffer).bind(kernel, pointer)
        if call.status is not None:
            kernel.set_arg(call.status, self._memory.status.region.buffer)
            self.checks = True
        return Step(kernel, (call.groups * call.group,), (call.group,))

    def _follow_handles(self, call: Call, kernel: cl.Kernel) -> None:
        for buffer, pointer in call.pointers:
            if buffer.handle is not None:
                buffer.handle.region.users.append((kernel, pointer))

    def _region(self, buffer: Buffer) -> Region:
        if buffer not in self.regions:
            if buffer.handle is not None:
                self.regions[buffer] = buffer.handle.region
            else:
                whole = View.of(buffer, "uint8", (buffer.size,))
                key = "on the device", self._device
                stored = self._program.cached(
                    [whole], key, lambda: allocate(self._device, buffer.size, buffer.value)
                )
                self.regions[buffer] = Region(stored)
        return self.regions[buffer]

    def _upload(self, sources: Sequence[View], key: Hashable, make: Callable[[], np.ndarray]) -> View:
        """Only the device keeps the array."""

        def upload() -> tuple[cl.Buffer, str, tuple[int, ...]]:
            value = make()
            return allocate(self._device, value.nbytes, value), name_of(value.dtype), value.shape

        stored, dtype, shape = self._program.cached(sources, (key, self._device), upload)
        buffer = Buffer(stored.size)
        self.regions[buffer] = Region(stored)
        return View.of(buffer, dtype, shape)
