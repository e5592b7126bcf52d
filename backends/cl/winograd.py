"""Wide float32 convolutions by Winograd's F(2 x 2): 16 products for each tile of 2 x 2 pixels, not 36.

In this form a result is made only of the pixels in its own window, so that no other spoils it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armnn_py.core.sizes import same, typical
from armnn_py.core.sizes.dims import is_fixed

from ..lowering import expr as ex
from ..lowering.primitives import Convolution, MatMul, Primitive, Producer
from ..lowering.program import Program
from ..lowering.view import F32, View
from .call import Call, access_width, formula_views, tiles
from .source import Traits

_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
# Multiplies for each number that the transforms move. With fewer, moving them takes what the product saves.
_LEAST_INTENSITY = 96
_LEAST_SUMS_A_UNIT = 6000  # a smaller product is bound by reading its weights, which grow by 16 / 9
_MOST_BYTES = 1 << 28  # of transformed tiles


@dataclass(eq=False, repr=False)
class Spread(Primitive):
    """`out` [16, tiles, channels] gets the transformed tiles of the convolution's image."""

    convolution: Convolution

    def reads(self) -> list[View]:
        return [self.convolution.x]


@dataclass(eq=False, repr=False)
class Collect(Producer):
    """Finishes the convolution from `sums` [16, tiles, filters]."""

    sums: View
    convolution: Convolution

    def reads(self) -> list[View]:
        return [self.sums, *self.convolution.reads()]


def by_winograd(p: Primitive, program: Program, traits: Traits) -> list[Primitive]:
    if not (isinstance(p, Convolution) and p.x.dtype == p.weights.dtype == F32 and p.weights.is_constant):
        return [p]
    w, (batch, height, width) = p.weights, p.positions
    filters, _, _, channels = w.shape
    plain = (p.window.size, p.window.strides, p.window.dilations) == ((3, 3), (1, 1), (1, 1))
    if not (plain and same(p.groups, 1) and is_fixed(p.x.shape[3]) and filters % 4 == channels % 4 == 0):
        return [p]
    count = batch * tiles(height, 2) * tiles(width, 2)
    if not _pays(typical(count), channels, filters, traits) or access_width([p.x], 4) < 4:
        return [p]

    def transformed() -> np.ndarray:
        both = np.einsum("iy,jx->ijyx", _FILTER_TRANSFORM, _FILTER_TRANSFORM).reshape(16, 9)
        return np.einsum("tk,kcf->tcf", both, w.array().transpose(1, 2, 3, 0).reshape(9, channels, filters))

    spread, sums = program.empty((16, count, channels), F32), program.empty((16, count, filters), F32)
    weights = program.derived([w], "winograd", transformed)
    return [
        Spread(spread, p, layers=p.layers),
        MatMul(sums, F32, ex.result(F32), spread, weights, 0, p.weight_offsets, layers=p.layers),
        Collect(p.out, F32, p.epilogue, sums, p, layers=p.layers),
    ]


def _pays(count: int, channels: int, filters: int, traits: Traits) -> bool:
    return (
        channels * filters >= _LEAST_INTENSITY * (channels + filters)
        and 16 * count * filters >= _LEAST_SUMS_A_UNIT * traits.units
        and 16 * count * (channels + filters) * 4 <= _MOST_BYTES
    )


def winograd_call(p: Spread | Collect, traits: Traits) -> Call:
    call, convolution = Call(traits, "winograd"), p.convolution
    _, count, columns = (p.out if isinstance(p, Spread) else p.sums).shape
    call.slides(convolution.x, convolution.window, convolution.positions)
    call.numbers(COUNT=count)
    call.constants(COLUMNS=columns, CHANNELS=convolution.x.shape[3])
    call.tensor("X", convolution.x, 4)
    call.registers = 96
    if isinstance(p, Spread):
        call.tensor("OUT", p.out, 4)
    else:
        w = convolution.weights
        call.accumulates(F32)
        call.tensor("PRODUCTS", p.sums, 4)
        call.tensor("W", w)
        call.constants(W_STEP_N=w.strides[0], W_STEP_K=w.strides[3])
        call.finish_with(p.out, p.epilogue, access_width(formula_views(p.out, p.epilogue), 4))
    return call.for_items(count * columns // 4)
