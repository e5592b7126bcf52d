"""From a program's primitives to an executable's tables. Nothing here imports Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...lowering import primitives
from ...lowering.fusion import fuse
from ...lowering.placement import place_temporaries
from ...lowering.primitives import Convolution, Depthwise, Loop, Map, MatMul, Primitive, Producer, rewritten
from ...lowering.program import Program
from ..abi import Task
from ..targets import Target
from . import block_products, others, winograd
from .amx_products import link_products, planned
from .attention import attend_work
from .bfloats import store_in_bfloat16
from .builder import Builder, Work
from .byte_tables import with_byte_tables
from .chains import BandChain, chain_tasks, with_chains
from .groups import InTurns, with_narrow_groups
from .halves import compute_in_halves
from .maps import map_tasks
from .neon_formulas import restate_for_neon
from .requantizing import shortened
from .single_rows import one_panel, with_roles_swapped
from .sources import Planar
from .spectral import fourier_work
from .stems import with_planar_stems
from .weights import Transformed, pack_run_time_weights
from .windows import pack_run_time_taps, window_work

_WORKS: dict[type, Callable[[Builder, Any], Work]] = {
    **dict.fromkeys((MatMul, Convolution, Planar, Transformed), lambda b, p: planned(b, p).work()),
    primitives.BlockProduct: block_products.block_product_work,
    primitives.ExpertProduct: block_products.block_product_work,
    block_products.QuantizeBlocks: block_products.quantize_blocks_work,
    primitives.Attend: attend_work,
    Depthwise: window_work,
    InTurns: window_work,
    primitives.Pool: window_work,
    primitives.Reduce: others.reduce_work,
    primitives.Softmax: others.normalize_work,
    primitives.Standardize: others.normalize_work,
    primitives.Bilinear: others.bilinear_work,
    primitives.Resample: others.resample_work,
    primitives.Gather: others.gather_work,
    primitives.Scatter: others.scatter_work,
    primitives.CumSum: others.cumulative_sum_work,
    primitives.Fourier: fourier_work,
    primitives.TopK: others.top_k_work,
    primitives.Suppress: others.suppress_work,
    winograd.WinogradIn: winograd.winograd_in_work,
    winograd.WinogradOut: winograd.winograd_out_work,
}


def _work(b: Builder, p: Primitive) -> Work:
    return _WORKS[type(p)](b, p)


def _tasks(b: Builder, p: Primitive) -> list[Task]:
    if isinstance(p, Map):
        return map_tasks(b, p)
    if isinstance(p, MatMul | Convolution):
        return planned(b, p).tasks()
    return chain_tasks(b, p, _work) if isinstance(p, BandChain) else b.tasks(_work(b, p))


def _with_packing(b: Builder, steps: list[Primitive]) -> list[Primitive]:
    """Weights that are not constant become their panels, made by maps just before their step."""
    for step in steps:
        for p in step.links if isinstance(step, BandChain) else [step]:
            b.program.current_layers = p.layers
            if isinstance(p, Depthwise) and not p.weights.is_constant:
                pack_run_time_taps(b, p)
            elif isinstance(p, MatMul | Convolution) and not p.weights.is_constant:
                b.packed_at_run_time[p] = one_panel(b, p) or pack_run_time_weights(b, p)
        b.program.primitives.append(step)
    return b.program.take_primitives()


def _add_steps(b: Builder, steps: list[Primitive]) -> None:
    for p in steps:
        if isinstance(p, Loop):
            with b.loop(p.turns):
                _add_steps(b, p.body)
        else:
            b.add_step(p.layers, _tasks(b, p))


def built(program: Program, target: Target, threads: int, fast_math: bool) -> Builder:
    """Its `finish` gives the tables. Nothing is compiled or loaded."""
    b = Builder(program, target, threads, fast_math)

    def as_parts(fused: list[Primitive]) -> list[Primitive]:
        for p in fused:
            if isinstance(p, Map):
                p.value = shortened(with_byte_tables(program, p.value))
            elif isinstance(p, Producer):
                p.epilogue = shortened(with_byte_tables(program, p.epilogue))
        parts = [
            part
            for p in with_planar_stems(b, fused)
            for part in winograd.with_winograd(b, with_narrow_groups(b, with_roles_swapped(p)))
        ]
        parts = [part for p in parts for part in others.in_shares(b, others.with_pairs_added(p))]
        return block_products.with_quantized_inputs(b, parts)

    parts = rewritten(fuse(program.take_primitives()), as_parts)
    store_in_bfloat16(b, parts)
    compute_in_halves(b, parts)
    restate_for_neon(b, parts)
    steps = rewritten(parts, lambda each: _with_packing(b, with_chains(b, each)))
    b.place(*place_temporaries(steps))
    link_products(b, steps)
    _add_steps(b, steps)
    return b
