"""A formula as the inner loop of a numpy ufunc."""

from __future__ import annotations

from ....lowering.view import I64, ITEM_SIZE
from ...specs import UfuncSpec
from ..simd import trace
from ..simd.blocks import block
from ..simd.flow import Variable, loop, when
from ..simd.formulas import evaluate
from ..simd.instructions import float_status, restore_float_status
from ..simd.values import Vector, constant, from_lanes, load, load_at, stack_memory, store, where
from .common import Kernel


def ufunc_loop(spec: UfuncSpec) -> Kernel:
    dtype, size, out_size = spec.dtype, ITEM_SIZE[spec.dtype], ITEM_SIZE[spec.code[-1].dtype]
    lanes = trace.target().lanes * (4 if out_size == 1 else 2)  # bytes are packed best from four registers

    def contiguous(starts: list[Vector], strides: list[Vector], out: Vector, stop: Vector) -> None:
        """An input of one value is read from a vector of copies, so that one loop serves it too."""
        sources = []
        for start, stride in zip(starts, strides, strict=True):
            store(load(start, dtype=dtype).splat(lanes), copies := stack_memory(lanes * size))
            sources.append((where(stride.eq(0), copies, start), stride))
        with loop(0, stop, lanes) as i:
            inputs = [load(start, i * stride, dtype=dtype, lanes=lanes) for start, stride in sources]
            store(evaluate(spec.code, inputs).splat(lanes), out, i * out_size)

    def strided(starts: list[Vector], strides: list[Vector], first: Vector, stop: Vector, lanes: int) -> None:
        *sources, (out, out_stride) = zip(starts, strides, strict=True)
        with loop(first, stop, lanes) as i:
            inputs = [
                from_lanes([load(start, (i + lane) * stride, dtype=dtype) for lane in range(lanes)])
                for start, stride in sources
            ]
            for lane, result in enumerate(evaluate(spec.code, inputs).splat(lanes).split(1)):
                store(result, out, (i + lane) * out_stride)

    @block
    def run(addresses: Vector, counts: Vector, steps: Vector) -> None:
        status, count, zero = float_status(), load(counts), constant(0, I64)
        starts, strides = (
            [load_at(table, k, I64) for k in range(spec.inputs + 1)] for table in (addresses, steps)
        )
        # `reduce` and `accumulate` pass results on as inputs, which a vector would read too early.
        independent, dense = strides[-1].ne(0), strides[-1].eq(out_size)
        for start, stride in zip(starts[:-1], strides[:-1], strict=True):
            distance = abs(starts[-1] - start)
            independent &= distance.eq(0) | (distance >= abs(stride) * lanes)
            dense &= stride.eq(size) | stride.eq(0)
        done = Variable(zero)
        with when(independent & dense & (count >= lanes)):
            done.value = stop = count & -lanes
            contiguous(starts[:-1], strides[:-1], starts[-1], stop)
        with when(independent & ~dense):
            done.value = stop = count & -(few := min(trace.target().lanes, 8))
            strided(starts, strides, zero, stop, few)
        strided(starts, strides, done.value, count, 1)
        restore_float_status(status)  # numpy would warn of what happens in lanes that are thrown away

    def kernel(addresses: int, counts: int, steps: int, unused: int) -> int:
        run(addresses, counts, steps)
        return 0

    return kernel
