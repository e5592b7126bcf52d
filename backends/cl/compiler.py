"""From primitives to an executable: built kernels, and their arguments as formulas of a run's sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError
from armnn_py.dims import Size
from armnn_py.sizes import typical
from armnn_py.sizes.formulas import Table

from ..lowering import primitives as prim
from ..lowering.fusion import fuse
from ..lowering.placement import place_temporaries
from ..lowering.program import Program
from ..lowering.view import I64, Buffer, View, name_of
from . import attention, language, maps, reductions, windows
from .call import Call
from .device import Device
from .launch import LANES, WORKSPACE, ClExecutable, Launch, Repeat
from .memory import allocate
from .products import ImplicitProduct, with_flat_filters
from .source import Traits
from .tilings import Problem, tilings
from .tuner import Choices, Tuner

_CALLS: dict[type, Callable[[Any, Traits], Call]] = {
    attention.Attention: attention.attention_call,
    prim.Attend: language.attend_call,
    prim.BlockProduct: language.block_product_call,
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
    reductions.SuppressInOrder: reductions.suppress_call,
}


class Compiler:
    def __init__(self, program: Program, device: Device, tuner: Tuner) -> None:
        self._program, self._device, self._tuner = program, device, tuner
        self._constants: dict[Buffer, cl.Buffer] = {}
        self._numbers: list[Size] = []  # LANES for each vector
        self._offsets: dict[Buffer, Size] = {}

    def executable(self, alone: bool) -> ClExecutable:
        def as_kernels(fused: list[prim.Primitive]) -> list[prim.Primitive]:
            return [
                part
                for p in attention.fuse_attention(fused, self._device.traits)
                for part in self._prepared(p)
            ]

        primitives, trace = prim.rewritten(fuse(self._program.primitives), as_kernels), self._program.trace
        self._offsets, workspace_bytes = place_temporaries(primitives)
        launches: list[Launch] = []
        loops = []
        for p in primitives:
            first, first_number = len(launches), len(self._numbers)
            launches += map(self._launch, prim.in_order([p]))
            if isinstance(p, prim.Loop):
                loops.append((range(first, len(launches)), range(first_number, len(self._numbers)), p.turns))
        numbers, repeats = self._numbers, []
        for body, positions, turns in loops:
            moving = []
            for position in positions:
                numbers[position], step = trace.by_turn(numbers[position])
                if step != 0:
                    moving.append((position, self._number(step)))
            repeats.append(Repeat(body, self._number(turns), tuple(moving)))
        numbers += [0] * (-len(numbers) % LANES)
        return ClExecutable(tuple(launches), tuple(repeats), Table.of(trace, numbers), workspace_bytes, alone)

    def _number(self, size: Size) -> int:
        self._numbers.append(size)
        return len(self._numbers) - 1

    def _prepared(self, p: prim.Primitive) -> list[prim.Primitive]:
        """The primitive as the kernels take it, after those that this needs."""
        if isinstance(p, prim.Convolution):
            return with_flat_filters(p, self._program)
        if isinstance(p, prim.Depthwise):
            return windows.with_plain_weights(p, self._program)
        if isinstance(p, prim.Reduce):
            return reductions.in_stages(p, self._program, self._device.traits)
        if isinstance(p, prim.Suppress):
            return reductions.after_ranking(p, self._program)
        return [p]

    def _launch(self, p: prim.Primitive) -> Launch:
        """A kernel may allow smaller work-groups than its device does; it is then built again for those."""
        traits = self._device.traits
        while (kernel := self._kernel(call := self._call(p, traits))) is None:
            if call.group == 1:
                raise ArmnnError(f"GpuAcc: {self._device.handle.name} cannot run a kernel of {p.layers}")
            traits = replace(traits, max_group=call.group // 2, mma=traits.mma and call.group > 64)
        numbers, starts = self._numbers, {}
        for position, (_, lanes) in call.vectors.items():
            starts[position] = len(numbers)
            numbers += lanes + [0] * (LANES - len(lanes))
        pointers = []
        for buffer, position, item_size, start in call.pointers:
            number = starts[start.position] + start.lane
            if buffer in self._constants or buffer.value is not None:
                memory = self._constant(buffer)
            elif (memory := buffer.port) is None:
                memory, numbers[number] = WORKSPACE, numbers[number] + self._offsets[buffer] // item_size
            pointers.append((position, memory, number, item_size))
        vectors = tuple(
            (position, starts[position], dtype == I64) for position, (dtype, _) in call.vectors.items()
        )
        items = len(numbers)
        numbers += [call.groups * call.group] + [0] * (LANES - 1)
        return Launch(kernel[0], call.group, items, vectors, tuple(pointers), call.status, p.layers)

    def _call(self, p: prim.Primitive, traits: Traits) -> Call:
        if isinstance(p, prim.MatMul | prim.Convolution):
            product = ImplicitProduct(p, traits, self._upload)
            problem = Problem(*map(typical, product.problem))
            choices = Choices(problem, tilings(problem, traits), product.call)
        elif isinstance(p, prim.Depthwise):
            choices = Choices(
                p.positions, windows.shares(p, traits), lambda s: windows.window_call(p, traits, s)
            )
        else:
            return _CALLS[type(p)](p, traits)
        return self._tuner.choose(p, choices, self._seconds)

    def _kernel(self, call: Call) -> tuple[cl.Program, cl.Kernel] | None:
        """None if it cannot have work-groups of the call's size."""
        program = self._device.program(call)
        kernel = cl.Kernel(program, "run")
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        return (program, kernel) if most >= call.group else None

    def _seconds(self, call: Call) -> float:
        """The shortest of a few runs at the example size, on whatever new buffers hold."""
        if (built := self._kernel(call)) is None or call.status is not None:
            return float("inf")
        device, kernel, buffers = self._device, built[1], {}
        for position, (dtype, lanes) in call.vectors.items():
            vector = np.zeros(LANES // (2 if dtype == I64 else 1), dtype)
            vector[: len(lanes)] = list(map(typical, lanes))
            kernel.set_arg(position, vector)
        for buffer, position, _, _ in call.pointers:
            if buffer not in buffers:
                stored = buffer in self._constants or buffer.value is not None
                buffers[buffer] = self._constant(buffer) if stored else allocate(device, typical(buffer.size))
            kernel.set_arg(position, buffers[buffer])
        queue = cl.CommandQueue(device.context, device.handle, cl.command_queue_properties.PROFILING_ENABLE)
        sizes = (typical(call.groups) * call.group,), (call.group,)
        events = [cl.enqueue_nd_range_kernel(queue, kernel, *sizes) for _ in range(6)]
        queue.finish()
        return min(event.profile.end - event.profile.start for event in events[1:]) * 1e-9

    def _constant(self, buffer: Buffer) -> cl.Buffer:
        if buffer not in self._constants:
            whole, key = View.of(buffer, "uint8", (buffer.size,)), ("on the device", self._device)
            self._constants[buffer] = self._program.cached(
                [whole], key, lambda: allocate(self._device, buffer.size, buffer.value)
            )
        return self._constants[buffer]

    def _upload(self, sources: Sequence[View], key: Hashable, make: Callable[[], np.ndarray]) -> View:
        """Only the device keeps the array."""

        def upload() -> tuple[cl.Buffer, str, tuple[int, ...]]:
            value = make()
            return allocate(self._device, value.nbytes, value), name_of(value.dtype), value.shape

        stored, dtype, shape = self._program.cached(sources, (key, self._device), upload)
        buffer = Buffer(stored.size)
        self._constants[buffer] = stored
        return View.of(buffer, dtype, shape)
