"""A layer normalization in the launch of the small product before it. See `kernels/trailing_norm.cl`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from armnn_py.dims import is_fixed
from armnn_py.sizes import same_sizes, typical

from ..lowering import expr as ex
from ..lowering.primitives import MatMul, Primitive, Standardize
from ..lowering.view import F32, View
from .call import Call, access_width, formula_views
from .halves import AlsoHalves
from .memory import COUNTERS
from .source import Traits

_MOST_COLUMNS = 1024  # a team keeps a row in registers
_KERNELS = ("product_mma",)  # the others lose more than a launch takes
_TEAM = 32
_MOST_TURNS = 2  # rows for each team: more take longer than a launch


@dataclass(eq=False, repr=False)
class ProductAndNorm(Primitive):
    """They are one launch if the product's tiles allow it."""

    product: MatMul
    norm: Standardize | AlsoHalves

    def writes(self) -> list[View]:
        return self.product.writes() + self.norm.writes()

    def reads(self) -> list[View]:
        return self.product.reads() + self.norm.reads()


def _plain(norm: Primitive) -> Primitive:
    return norm.producer if isinstance(norm, AlsoHalves) else norm


def _can_trail(product: MatMul, norm: Primitive) -> bool:
    if not (isinstance(norm, Standardize) and norm.x.buffer is product.out.buffer):
        return False
    (rows, columns), out = norm.x.shape, product.out
    return (
        product.accumulator == F32
        and norm.x.is_whole
        and out.is_whole
        and norm.x.dtype == out.dtype
        and same_sizes(norm.x.shape, out.shape[-2:])
        and is_fixed(columns)
        and columns <= _MOST_COLUMNS
        and access_width(formula_views(norm.out, norm.epilogue), 4) == 4
        and all(view.buffer is not out.buffer for view in ex.loaded(norm.epilogue))
        and 4 * typical(rows) <= COUNTERS
        and rows <= COUNTERS
    )


def with_trailing_norms(primitives: list[Primitive], traits: Traits) -> list[Primitive]:
    changes: dict[Primitive, Primitive | None] = {}
    for product, norm in itertools.pairwise(primitives if traits.device_fence else []):
        if isinstance(product, MatMul) and _can_trail(product, _plain(norm)):
            assert isinstance(norm, Standardize | AlsoHalves)
            layers = tuple(dict.fromkeys(product.layers + norm.layers))
            changes |= {product: ProductAndNorm(norm.out, product, norm, layers=layers), norm: None}
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]


def append_norm(call: Call, p: ProductAndNorm) -> bool:
    """To the product's call, if that splits K: its work-groups then have many warps for their few rows."""
    norm, slices, rows = _plain(p.norm), call.defines["SLICES"], call.defines["TILE_M"]
    assert isinstance(norm, Standardize) and isinstance(rows, int)
    if call.files[-1] not in _KERNELS or slices == 1 or rows * _TEAM > _MOST_TURNS * call.group:
        return False
    call.files = "team", "trailing_norm", *call.files
    call.define(TEAM=_TEAM, SPACING=1, NORM_COLUMNS=norm.x.shape[1])
    call.numbers(EPSILON=float(norm.eps))
    call.counts()
    call.tensor("BAND_OUT", norm.x, 4)
    call.finish_with(norm.out, norm.epilogue, 4, "NORM_")
    if isinstance(p.norm, AlsoHalves):
        call.also_stores(p.norm.halves)
    return True
