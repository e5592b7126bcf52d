"""Plans Fourier transforms. A vector's lanes hold as many signals, so no butterfly needs a shuffle."""

from __future__ import annotations

import math

from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import ceil_divide

from ...lowering.butterflies import Passes, tables_of
from ...lowering.primitives import Fourier
from ...lowering.view import View
from .. import specs
from .builder import Builder, Work
from .others import float_bits


def _signals(view: View, lanes: int, is_factor: bool = False) -> specs.Signals:
    *_, rows, points, parts = view.shape
    row_step, point_step = view.strides[2:4]
    if is_factor and same(row_step, 0):
        order = "shared"
    elif same(row_step, parts) and rows >= lanes:
        order = "across"
    else:
        order = "along" if same(point_step, parts) else "scattered"
    return specs.Signals(order, points, parts)


def fourier_work(b: Builder, p: Fourier) -> Work:
    lanes, passes, (outer, planes, rows) = b.target.lanes, Passes.of(p), p.x.shape[:3]
    spec = specs.FourierSpec(
        passes.size,
        p.form.value,
        _signals(p.x, lanes),
        _signals(p.out, lanes),
        _signals(p.before, lanes, is_factor=True) if p.before else None,
        _signals(p.after, lanes, is_factor=True) if p.after else None,
    )
    inputs, outputs, twiddles = map(b.address, tables_of(b.program, p))
    slots = b.scratch_address(8 * lanes * (passes.spare + 1))
    header = specs.FourierHeader(planes, rows, float_bits(p.scale), inputs, outputs, twiddles, slots)
    views = [p.out, p.x, p.before or p.x, p.after or p.x]
    units = outer * planes * ceil_divide(rows, lanes)
    cycles = typical(units) * passes.size * (20 + 3 * math.log2(passes.size))
    return b.work(
        spec, [b.params(header, views=[v._replace(strides=v.strides[:4]) for v in views])], units, cycles
    )
