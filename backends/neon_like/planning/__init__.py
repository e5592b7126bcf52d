"""From a program's primitives to steps of kernel calls. Nothing here imports Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...lowering import primitives
from ...lowering.fusion import fuse
from ...lowering.program import Program
from ...lowering.schedule import make_schedule
from ..specs import Call
from ..targets import Target
from . import others
from .builder import Builder, Step, Work
from .maps import plan_map
from .products import pack_run_time_weights, plan_product
from .windows import pack_run_time_taps, plan_window

Planner = Callable[[Builder, Any], list[list[Call]]]


def _shared_out(work: Callable[[Builder, Any], Work]) -> Planner:
    return lambda b, primitive: b.tasks(work(b, primitive))


_PLANNERS: dict[type, Planner] = {
    primitives.Map: plan_map,
    primitives.MatMul: plan_product,
    primitives.Convolution: plan_product,
    primitives.Depthwise: plan_window,
    primitives.Pool: plan_window,
    primitives.Reduce: _shared_out(others.reduce_work),
    primitives.Softmax: _shared_out(others.normalize_work),
    primitives.Standardize: _shared_out(others.normalize_work),
    primitives.Bilinear: _shared_out(others.bilinear_work),
    primitives.Gather: _shared_out(others.gather_work),
    primitives.Scatter: _shared_out(others.scatter_work),
    primitives.CumSum: _shared_out(others.cumulative_sum_work),
    primitives.TopK: _shared_out(others.top_k_work),
    primitives.Suppress: _shared_out(others.suppress_work),
}


def _with_packing(b: Builder) -> list[primitives.Primitive]:
    """The fused primitives. Weights that are not constant become their panels, made by maps just before."""
    program = b.program
    for p in fuse(program.take_primitives()):
        program.current_layers = p.layers
        if isinstance(p, primitives.Depthwise) and not p.weights.is_constant:
            pack_run_time_taps(b, p)
        elif isinstance(p, primitives.MatMul | primitives.Convolution) and not p.weights.is_constant:
            pack_run_time_weights(b, p)
        program.primitives.append(p)
    return program.primitives


def plan(program: Program, target: Target, threads: int, fast_math: bool) -> tuple[Builder, list[Step]]:
    b = Builder(program, target, threads, fast_math)
    schedule = make_schedule(program, _with_packing(b))
    b.place(schedule)
    steps = []
    for primitive in schedule.primitives:
        b.begin_step()
        steps.append(Step(primitive.layers, _PLANNERS[type(primitive)](b, primitive)))
    return b, steps
