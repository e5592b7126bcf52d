"""A deep product with few results, as parts of K that have their own work-groups, and the total of those.

To fill the device it would otherwise take small tiles, each of which reads all of K from the cache.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from armnn_py.core.sizes import same, same_sizes, typical
from armnn_py.core.sizes.dims import is_fixed

from ..lowering import expr as ex
from ..lowering.feeding import Fed
from ..lowering.primitives import Convolution, MatMul, Primitive, Producer, Standardize
from ..lowering.program import Program
from ..lowering.view import F32, View
from .call import Call, formula_views
from .products import PlainProduct, Upload
from .reductions import Rescale, normalize_call
from .source import Traits
from .tilings import TilingProblem, best_parts


@dataclass(eq=False, repr=False)
class InParts(Primitive):
    """The product's `out` has the rows of each part in turn."""

    product: MatMul | Convolution
    parts: int

    def reads(self) -> list[View]:
        return self.product.reads()


@dataclass(eq=False, repr=False)
class Total(Producer):
    x: View  # [parts, rows, columns], dense


@dataclass(eq=False, repr=False)
class TotalThenNorm(Producer):
    """The team that normalizes a row adds its parts first."""

    total: Total
    norm: Any  # a Standardize or a Rescale, perhaps Fed

    def writes(self) -> list[View]:
        return [self.out, self.total.out]

    def reads(self) -> list[View]:
        return self.total.reads() + self.norm.reads()


def in_parts(p: Primitive, program: Program, traits: Traits, upload: Upload) -> list[Primitive]:
    if not (traits.staging and isinstance(p, MatMul | Convolution) and p.accumulator == F32):
        return [p]
    problem = PlainProduct(p, None, traits, upload).problem
    if not (problem.staged and is_fixed(problem.matrices, problem.k) and problem.matrices == 1):
        return [p]
    if (parts := best_parts(TilingProblem(*map(typical, problem)), traits)) == 1:
        return [p]
    partial = program.empty((parts, problem.m, problem.n), F32)
    out = partial.reshape((parts * problem.m, problem.n))
    product = replace(p, out=out, epilogue=ex.result(F32))
    return [
        InParts(out, product, parts, layers=p.layers),
        Total(p.out, F32, p.epilogue, partial, layers=p.layers),
    ]


def with_norms(primitives: list[Primitive]) -> list[Primitive]:
    result: list[Primitive] = []
    for p in primitives:
        total, norm = result[-1] if result else None, p.reader if isinstance(p, Fed) else p
        if (
            isinstance(total, Total)
            and isinstance(norm, Standardize | Rescale)
            and _by_its_rows(total, p, norm.x)
        ):
            layers = tuple(dict.fromkeys(total.layers + p.layers))
            result[-1] = TotalThenNorm(p.out, F32, norm.epilogue, total, p, layers=layers)
        else:
            result.append(p)
    return result


def _by_its_rows(total: Total, reader: Primitive, x: View) -> bool:
    """Whether each of the reader's rows needs only that row of the total."""
    links = [view for view in reader.reads() if view.buffer is total.out.buffer]
    whole = all(view.is_whole and same(view.shape[-1], x.shape[1]) for view in (total.out, *links))
    return whole and same_sizes(total.out.shape, x.shape) and reader.out.buffer is not total.out.buffer


def pass_total(call: Call, p: Total) -> int:
    """As `parts.cl` takes it. Gives the number of columns that a work-item adds."""
    width = call.width_for([*formula_views(p.out, p.epilogue), p.x])
    call.accumulates(F32)
    call.define(PARTS=p.x.shape[0])
    call.numbers(PART_SIZE=p.out.size)
    call.constants(COLUMNS=p.x.shape[2])
    call.tensor("PARTIAL", p.x, width)
    call.finish_with(p.out, p.epilogue, width, "TOTAL_")
    return width


def total_call(p: Total, traits: Traits) -> Call:
    call = Call(traits, "parts", "total", group=traits.max_group)
    return call.for_items(p.out.size // pass_total(call, p))


def total_then_norm_call(p: TotalThenNorm, traits: Traits) -> Call:
    def first(call: Call) -> None:
        call.files, call.rereads = ("parts", *call.files), True
        pass_total(call, p.total)

    norm, x = (p.norm.reader, p.norm.value) if isinstance(p.norm, Fed) else (p.norm, None)
    return normalize_call(norm, traits, x, first)
