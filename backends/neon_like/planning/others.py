"""Plans the primitives that map onto one kernel with no packing."""

from __future__ import annotations

import numpy as np

from armnn_py.core.sizes import common_factor, same, same_sizes, typical
from armnn_py.core.sizes.dims import apply, ceil_divide, is_fixed

from ...lowering import expr as ex
from ...lowering.primitives import (
    Bilinear,
    CumSum,
    Gather,
    Map,
    Primitive,
    Reduce,
    Resample,
    Scatter,
    Softmax,
    Standardize,
    Suppress,
    TopK,
)
from ...lowering.view import F32, I16, I32, I64, U8
from .. import specs
from ..abi import Address
from .builder import Builder, Work, formula_spec
from .maps import formula_cycles

_LEAST_SHARED = 1 << 15  # elements
_USUAL_FRAME = 3 * 640 * 480  # bytes. A plan that serves frames of any size knows of none.
_NOWHERE = Address(0)


def float_bits(number: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float32(number).view(np.int32))


def in_shares(b: Builder, p: Primitive) -> list[Primitive]:
    """The extreme of a whole tensor is found in two steps, so that threads can share the first."""
    if not (isinstance(p, Reduce) and p.op in ("min", "max") and b.threads > 1):
        return [p]
    rows, length, columns = p.x.shape
    if typical(length) < _LEAST_SHARED or not same(rows * columns, 1):
        return [p]
    shares = common_factor(32, length)
    extremes, x = b.program.empty((shares, 1), p.accumulator), p.x.reshape((shares, length // shares, 1))
    p.x = extremes.reshape((1, shares, 1))
    return [Reduce(extremes, p.accumulator, ex.result(p.accumulator), p.op, x, layers=p.layers), p]


def with_pairs_added(p: Primitive) -> Primitive:
    """A sum of two neighbours, as in a complex number's magnitude, becomes a map, which fills its vectors."""
    if not (isinstance(p, Reduce) and p.op == "sum" and p.accumulator == F32):
        return p
    if not same_sizes(p.x.shape[1:], (2, 1)):
        return p
    first, second = (ex.load(p.x.slice(1, part, 1).reshape(p.out.shape)).cast(F32) for part in range(2))
    total = first + second + 0.0  # a sum is never -0
    return Map(p.out, ex.transform(p.epilogue, lambda e: total if e.op == "result" else e), layers=p.layers)


def reduce_work(b: Builder, p: Reduce) -> Work:
    formula, (_, length, columns) = ex.flatten(p.epilogue), p.x.shape
    views = [p.out, *formula.loads]
    spec = specs.ReduceSpec(formula_spec(formula, views), p.op, p.x.dtype, p.accumulator, columns == 1)
    params = b.params(specs.ReduceHeader(b.address(p.x), length, columns), formula, views)
    cycles = typical(p.x.size) / b.target.lanes + typical(p.out.size) * (20 if columns == 1 else 0)
    return b.work(spec, [params], p.out.size, cycles, 1 if columns == 1 else 64)


def normalize_work(b: Builder, p: Softmax | Standardize) -> Work:
    formula, (rows, columns) = ex.flatten(p.epilogue), p.x.shape
    views, buffer_rows = [p.out, *formula.loads], max(2048 // typical(columns), 1)
    if isinstance(p, Softmax):
        op, parameter = "log_softmax" if p.log else "softmax", p.beta
        buffer = b.scratch_address(8 * (buffer_rows * columns + 2 * b.target.lanes))
    else:
        op, parameter, buffer = "standardize", p.eps, _NOWHERE
    header = specs.NormalizeHeader(b.address(p.x), columns, float_bits(parameter), buffer, buffer_rows)
    passes = 10 if isinstance(p, Softmax) else 3
    cycles = typical(p.x.size) * (formula_cycles(b, formula) + passes / b.target.lanes) + 30 * typical(rows)
    spec = specs.NormalizeSpec(formula_spec(formula, views), op, p.x.dtype)
    return b.work(spec, [b.params(header, formula, views)], rows, cycles)


def bilinear_work(b: Builder, p: Bilinear) -> Work:
    formula, (images, height, width, channels) = ex.flatten(p.epilogue), p.x.shape
    out_height, out_width = p.row_low.size, p.column_low.size
    views = [p.out, *formula.loads]
    if all(view.is_dense for view in views):  # an output row is one run
        views = [view.reshape((images * out_height, out_width * channels)) for view in views]
    runs, run_length = views[0].shape[0] // (images * out_height), views[0].shape[1]
    header = specs.BilinearHeader(
        x=b.address(p.x),
        x_offset=p.x_offset,
        height=height,
        width=width,
        channels=channels,
        out_height=out_height,
        out_width=out_width,
        runs=runs,
        run_length=run_length,
        row_low=b.address(p.row_low),
        row_weight=b.address(p.row_weight),
        column_low=b.address(p.column_low),
        column_weight=b.address(p.column_weight),
        buffer=b.scratch_address(8 * out_width * channels),
    )
    spec = specs.BilinearSpec(formula_spec(formula, views), p.x.dtype)
    cycles = typical(p.out.size) * (formula_cycles(b, formula) + 2 / b.target.lanes)
    return b.work(spec, [b.params(header, formula, views)], images * out_height, cycles)


def resample_work(b: Builder, p: Resample) -> Work:
    formula, d, (pictures, length) = ex.flatten(p.epilogue), p.descriptor, p.x.shape
    views, window = [p.out, *formula.loads], specs.RESAMPLE_ROWS * specs.RESAMPLE_WINDOW
    # An odd number of cache lines, so that the lines fall in different sets.
    line_bytes = ceil_divide(p.out.shape[1], 64) * 128 + 64
    header = specs.ResampleHeader(
        x=b.address(p.x),
        length=length,
        storage=b.address(p.storage),
        rows=b.address(p.rows),
        out_height=p.rows.shape[0],
        row_taps=p.rows.shape[1],
        columns=b.address(p.columns),
        out_width=p.columns.shape[0],
        column_taps=p.columns.shape[1],
        window=b.scratch_address(window),
        raw=b.scratch_address(window),
        spare=b.scratch_address(window),
        filtered=b.scratch_address(specs.RESAMPLE_ROWS * line_bytes),
        lines=b.scratch_address(specs.RESAMPLE_LINES * line_bytes),
        line_bytes=line_bytes,
        sums=b.scratch_address(2 * line_bytes),
    )
    fields = d.channels, d.pixel_format.name, d.weight_bits, d.kept_bits, d.fill
    read = typical(p.x.size) if is_fixed(length) else max(typical(p.x.size), _USUAL_FRAME)
    cycles = 6 * read / b.target.lanes + typical(p.out.size) * (
        formula_cycles(b, formula) + 8 / b.target.lanes
    )
    spec = specs.ResampleSpec(formula_spec(formula, views), *fields)
    return b.work(spec, [b.params(header, formula, views)], pictures * p.rows.shape[0], cycles, 8)


def gather_work(b: Builder, p: Gather) -> Work:
    outer, length, inner = p.x.shape
    row_bytes = inner * p.x.item_size
    size = common_factor(row_bytes, 4) if p.x.item_size < 8 else 8
    addresses = b.address(p.x), b.address(p.indices), b.address(p.out)
    header = specs.IndexHeader(*addresses, length, p.indices.size, row_bytes // size)
    spec = specs.GatherSpec({1: U8, 2: I16, 4: I32, 8: I64}[size], p.indices.dtype)
    return b.work(
        spec,
        [b.params(header)],
        outer * p.indices.size,
        typical(outer * p.indices.size) * (6 + typical(row_bytes) / 16),
    )


def scatter_work(b: Builder, p: Scatter) -> Work:
    update, inner = ex.result(p.out.dtype), p.out.shape[-1]
    formula = ex.flatten(update if p.op == "update" else ex.apply(p.op, ex.load(p.out), update))
    views = [p.out, *formula.loads]
    header = specs.IndexHeader(b.address(p.updates), b.address(p.indices), _NOWHERE, 0, p.indices.size, inner)
    spec = specs.ScatterSpec(formula_spec(formula, views))
    return b.work(spec, [b.params(header, formula, views)], inner, typical(p.updates.size) / 4, 64)


def cumulative_sum_work(b: Builder, p: CumSum) -> Work:
    outer, length, inner = p.x.shape
    header = specs.AxisHeader(b.address(p.x), b.address(p.out), length, inner, 0, _NOWHERE)
    return b.work(specs.CumSumSpec(p.x.dtype), [b.params(header)], outer, typical(p.x.size))


def top_k_work(b: Builder, p: TopK) -> Work:
    (outer, length, inner), k = p.x.shape, p.out.shape[1]
    header = specs.AxisHeader(b.address(p.x), b.address(p.out), length, inner, k, b.scratch_address(16 * k))
    if is_fixed(k) and k == 1:
        cycles = 4 * typical(p.x.size) // b.target.lanes + 20 * typical(outer)
        return b.work(specs.BestOneSpec(p.x.dtype, p.largest), [b.params(header)], outer * inner, cycles)
    cycles = 3 * typical(p.x.size) + 20 * typical(p.out.size) * typical(k).bit_length()
    return b.work(specs.TopKSpec(p.x.dtype, p.largest), [b.params(header)], outer * inner, cycles)


def suppress_work(b: Builder, p: Suppress) -> Work:
    (sets, count), most = p.scores.shape, p.out.shape[1]
    header = specs.SuppressHeader(
        boxes=b.address(p.boxes),
        scores=b.address(p.scores),
        out=b.address(p.out),
        length=count,
        sets_an_image=sets // p.boxes.shape[0],
        most=most,
        least=float_bits(p.least),
        threshold=float_bits(p.threshold) if is_fixed(p.threshold) else apply("float32_bits", p.threshold),
        heap=b.scratch_address(8 * count),
        kept=b.scratch_address(5 * 4 * (most + b.target.lanes)),
    )
    return b.work(specs.SuppressSpec(), [b.params(header)], sets, typical(sets * (count + 20 * most)))
