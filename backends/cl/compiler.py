"""From primitives to an executable: built kernels, and their arguments as formulas of a run's sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from armnn_py import ArmnnError, BackendOptions, UnsupportedError
from armnn_py.core.sizes import typical
from armnn_py.core.sizes.dims import Size
from armnn_py.core.sizes.formulas import Table

from ..lowering import primitives as prim
from ..lowering.feeding import Fed, feed
from ..lowering.fusion import fuse
from ..lowering.placement import place_temporaries
from ..lowering.program import Program
from ..lowering.view import Buffer, View, name_of
from . import (
    attention,
    halves,
    images,
    maps,
    ranking,
    recurrence,
    reductions,
    rescaling,
    scattering,
    sequences,
    spectral,
    splitting,
    windows,
    winograd,
)
from .call import LANES, Call
from .chains import Chain, in_chains
from .constants import DeviceConstant, uploaded
from .device import Device
from .hazards import Together, side_by_side
from .launch import WORKSPACE, ClExecutable, Launch, Repeat, in_lanes
from .memory import allocate
from .products import PlainProduct, ProductOfBlocks, feeding_pays, with_flat_filters
from .source import Traits
from .tilings import TilingProblem, tilings
from .tuner import Choices, Tuner

_CALLS: dict[type, Callable[..., Call]] = {
    attention.FusedHeads: attention.heads_call,
    images.Interleave: images.interleave_call,
    sequences.Sequence: sequences.sequence_call,
    splitting.Total: splitting.total_call,
    splitting.TotalThenNorm: splitting.total_then_norm_call,
    prim.Map: maps.map_call,
    prim.Bilinear: maps.bilinear_call,
    prim.Resample: maps.resample_call,
    prim.Gather: maps.gather_call,
    prim.Scatter: scattering.scatter_call,
    scattering.Claim: scattering.claims_call,
    scattering.CopyWinners: scattering.claims_call,
    prim.Pool: windows.window_call,
    prim.Reduce: reductions.reduce_call,
    reductions.PartialReduce: reductions.reduce_call,
    prim.Softmax: reductions.normalize_call,
    prim.Standardize: reductions.normalize_call,
    reductions.Rescale: reductions.normalize_call,
    winograd.Spread: winograd.winograd_call,
    winograd.Collect: winograd.winograd_call,
    prim.CumSum: reductions.cumsum_call,
    prim.TopK: ranking.top_k_call,
    ranking.Rank: ranking.rank_call,
    ranking.SuppressInOrder: ranking.suppress_call,
}


class Compiler:
    def __init__(self, program: Program, device: Device, tuner: Tuner, options: BackendOptions) -> None:
        self._program, self._device, self._tuner, self._threads = program, device, tuner, options.thread_count
        self._traits = replace(device.traits, half_sums=device.traits.half_sums and options.fast_math)
        self._unhindered: set[prim.Primitive] = set()  # those that need not wait for the one before
        self._constants: dict[Buffer, DeviceConstant] = {}
        self._numbers: list[Size] = []  # LANES for each vector
        self._texts: dict[int, bytes] = {}  # by program, since layers repeat
        self._wide: list[int] = []
        self._offsets: dict[Buffer, Size] = {}

    def executable(self, alone: bool) -> ClExecutable:
        primitives, trace = self._as_kernels(), self._program.trace
        steps = side_by_side(primitives) if self._traits.chains else primitives
        self._unhindered = {p for step in steps if isinstance(step, Together) for p in step.parts[1:]}
        self._offsets, workspace_bytes = place_temporaries(steps)
        launches: list[Launch] = []
        loops, resizes = [], self._traits.gpu and any(low < high for low, high in trace.ranges)
        for loop, run in itertools.groupby(primitives, lambda p: p if isinstance(p, prim.Loop) else None):
            first, first_number = len(launches), len(self._numbers)
            # A loop's numbers move between launches, which only arguments can.
            traits = replace(self._traits, sizes_in_memory=resizes and not loop)
            launches += self._launches(prim.in_order(list(run)), traits)
            if isinstance(loop, prim.Loop):
                body = range(first, len(launches))
                loops.append((body, range(first_number, len(self._numbers)), loop.turns))
        numbers, repeats = self._numbers, []
        for body, positions, turns in loops:
            moving = []
            for position in positions:
                numbers[position], step = trace.by_turn(numbers[position])
                if step != 0:
                    moving.append((position, self._number(step)))
            repeats.append(Repeat(body.start, body.stop, self._number(turns), tuple(moving)))
        numbers += [0] * (-len(numbers) % LANES)
        table = Table.of(trace, numbers)
        return ClExecutable(tuple(launches), tuple(repeats), table, tuple(self._wide), workspace_bytes, alone)

    def _as_kernels(self) -> list[prim.Primitive]:
        """A primitive for each kernel. A CPU driver builds slowly, so it is spared those that save one."""
        program, traits = self._program, self._traits

        def prepared(fused: list[prim.Primitive]) -> list[prim.Primitive]:
            return [part for p in attention.fuse_attention(fused, traits) for part in self._prepared(p)]

        primitives = prim.rewritten(fuse(program.primitives), prepared)
        if not traits.gpu:
            return primitives
        primitives = feed(images.with_four_channels(primitives, program), lambda p: feeding_pays(p, traits))
        primitives = rescaling.with_row_sums(primitives)
        primitives = [part for p in primitives for part in winograd.by_winograd(p, program, traits)]
        split = [part for p in primitives for part in splitting.in_parts(p, program, traits, self._upload)]
        primitives = sequences.in_sequences(halves.with_halves(splitting.with_norms(split)), traits)
        return list(map(self._unlooped, primitives))

    def _unlooped(self, p: prim.Primitive) -> prim.Primitive:
        traits = self._traits
        whole = recurrence.in_one_kernel(p, self._program.trace, traits) if isinstance(p, prim.Loop) else p
        return p if whole is p or not self._call(whole, traits).fits() else whole

    def _number(self, size: Size) -> int:
        self._numbers.append(size)
        return len(self._numbers) - 1

    def _prepared(self, p: prim.Primitive) -> list[prim.Primitive]:
        """The primitive as the kernels take it, after those that this needs."""
        if isinstance(p, prim.Attend):
            return [attention.as_heads(p)]
        if isinstance(p, prim.Convolution):
            return with_flat_filters(p, self._program)
        if isinstance(p, prim.Depthwise):
            return windows.with_plain_weights(p, self._program)
        if isinstance(p, prim.Reduce):
            return reductions.in_stages(p, self._program, self._traits)
        if isinstance(p, prim.Suppress):
            return ranking.after_ranking(p, self._program)
        if isinstance(p, prim.TopK):
            return ranking.in_passes(p, self._program)
        if isinstance(p, prim.Scatter):
            return scattering.by_claims(p, self._program, self._traits)
        return [p]

    def _launches(self, primitives: list[prim.Primitive], traits: Traits) -> list[Launch]:
        calls, launches = [self._call(p, traits) for p in primitives], []
        for p, call in zip(primitives, calls, strict=True):
            call.waits = p not in self._unhindered
        runs = list(in_chains(calls)) if traits.chains else [range(n, n + 1) for n in range(len(calls))]
        wholes = [Chain(calls[run.start : run.stop]) if len(run) > 1 else calls[run.start] for run in runs]
        if self._device.kind != "cpu":  # such a driver builds its small kernels sooner than a process starts
            self._device.build_ahead(wholes, self._threads)
        for links, chain in zip(runs, wholes, strict=True):
            if len(links) > 1 and (kernel := self._kernel(chain)):
                launches.append(self._launch(chain, kernel[0], *(primitives[n].layers for n in links)))
            else:
                launches += [self._alone(primitives[n], calls[n]) for n in links]
        return launches

    def _alone(self, p: prim.Primitive, call: Call) -> Launch:
        """A kernel may allow smaller work-groups than its device does; it is then built again for those."""
        while (kernel := self._kernel(call)) is None:
            if call.group == 1:
                raise ArmnnError(f"GpuAcc: {self._device.handle.name} cannot run a kernel of {p.layers}")
            mma = call.traits.mma and call.group > 64
            call = self._call(p, replace(call.traits, max_group=call.group // 2, mma=mma))
        return self._launch(call, kernel[0], p.layers)

    def _launch(self, call: Call, program: cl.Program, *layers: tuple[Any, ...]) -> Launch:
        numbers, first = self._numbers, len(self._numbers)
        numbers += call.lanes + [0] * (-len(call.lanes) % LANES)
        self._wide += [first + number for number in call.wide]
        pointers = []
        for buffer, position, item_size, start in call.pointers:
            number = first + start
            memory: DeviceConstant | int | None
            if buffer in self._constants or buffer.value is not None:
                memory = self._constant(buffer)
            elif (memory := buffer.port) is None:
                memory, numbers[number] = WORKSPACE, numbers[number] + self._offsets[buffer] // item_size
            pointers.append((position, memory, number, item_size))
        items = len(numbers)
        numbers += [call.groups * call.group] + [0] * (LANES - 1)
        text = self._texts[program.int_ptr] = self._texts.get(program.int_ptr) or call.text().encode()
        arguments = first, tuple(call.vectors), call.table, tuple(pointers), call.status, call.counter
        return Launch(program, text, call.options, call.group, items, *arguments, layers)

    def _call(self, p: prim.Primitive, traits: Traits) -> Call:
        if isinstance(p, halves.AlsoHalves):
            call = self._call(p.producer, traits)
            call.also_stores(p.halves)
            return call
        if isinstance(p, recurrence.Recurrence):
            return recurrence.recurrence_call(p, traits, self._upload)
        if isinstance(p, prim.Fourier):
            return spectral.fourier_call(p, traits, self._program)
        p, fed = (p.reader, p) if isinstance(p, Fed) else (p, None)
        p, parts = (p.product, p.parts) if isinstance(p, splitting.InParts) else (p, 1)
        if isinstance(p, prim.MatMul | prim.Convolution | prim.BlockProduct):
            product = (
                ProductOfBlocks(p, fed, traits, self._upload)
                if isinstance(p, prim.BlockProduct)
                else PlainProduct(p, fed, traits, self._upload, parts)
            )
            problem = TilingProblem(*map(typical, product.problem))
            options = [tiling for tiling in tilings(problem, traits) if parts == 1 or tiling.is_staged]
            choices = Choices(problem[:7], options, product.call)
        elif isinstance(p, prim.Depthwise):
            choices = Choices(
                p.positions, windows.shares(p, traits), lambda s: windows.window_call(p, traits, s)
            )
        else:
            return _CALLS[type(p)](p, traits, *([fed.value] if fed else []))
        return self._tuner.choose(p, choices, self._seconds)

    def _kernel(self, call: Call) -> tuple[cl.Program, cl.Kernel] | None:
        """None if it cannot have work-groups of the call's size."""
        if not call.traits.int64 and call.has_int64:
            raise UnsupportedError(f"GpuAcc: {self._device.handle.name} has no 64-bit integers")
        program = self._device.program(call)
        kernel = cl.Kernel(program, "run")
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        return (program, kernel) if most >= call.group else None

    def _seconds(self, call: Call) -> float:
        """The shortest of a few runs at the example size, on whatever new buffers hold."""
        if (built := self._kernel(call)) is None or call.status is not None:
            return float("inf")
        device, kernel, buffers = self._device, built[1], {}
        lanes = in_lanes(np.array([*map(typical, call.lanes), *[0] * LANES], np.int64), call.wide)
        for row, position in enumerate(call.vectors):
            kernel.set_arg(position, lanes[row * LANES : (row + 1) * LANES])
        if call.table is not None:
            table = allocate(device, lanes.nbytes, lanes)
            kernel.set_arg(call.table, table)
            kernel.set_arg(call.table + 1, np.int32(0))
        for buffer, position, _, _ in sorted(
            call.pointers, key=lambda pointer: -typical(pointer.buffer.size)
        ):
            if position not in buffers:  # temporaries that share a pointer all lie in the largest
                stored = buffer in self._constants or buffer.value is not None
                buffers[position] = (
                    self._constant(buffer).buffer if stored else allocate(device, typical(buffer.size))
                )
                kernel.set_arg(position, buffers[position])
        queue = cl.CommandQueue(device.context, device.handle, cl.command_queue_properties.PROFILING_ENABLE)
        sizes = (typical(call.groups) * call.group,), (call.group,)
        events = [cl.enqueue_nd_range_kernel(queue, kernel, *sizes) for _ in range(6)]
        queue.finish()
        return min(event.profile.end - event.profile.start for event in events[1:]) * 1e-9

    def _constant(self, buffer: Buffer) -> DeviceConstant:
        if buffer not in self._constants:
            whole, key = View.of(buffer, "uint8", (buffer.size,)), ("on the device", self._device)
            self._constants[buffer] = self._program.cached(
                [whole], key, lambda: uploaded(self._device, buffer.value)
            )
        return self._constants[buffer]

    def _upload(self, sources: Sequence[View], key: Hashable, make: Callable[[], np.ndarray]) -> View:
        """Only the device keeps the array."""

        def upload() -> tuple[DeviceConstant, str, tuple[int, ...]]:
            value = make()
            return uploaded(self._device, value), name_of(value.dtype), value.shape

        stored, dtype, shape = self._program.cached(sources, (key, self._device), upload)
        buffer = Buffer(stored.nbytes, shared=True)
        self._constants[buffer] = stored
        return View.of(buffer, dtype, shape)
