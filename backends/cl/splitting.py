"""A deep product with few results, as parts of K that have their own work-groups, and the total of those.

To fill the device it would otherwise take small tiles, each of which reads all of K from the cache.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from armnn_py.dims import is_fixed
from armnn_py.sizes import typical

from ..lowering import expr as ex
from ..lowering.primitives import Convolution, MatMul, Primitive, Producer
from ..lowering.program import Program
from ..lowering.view import F32, View
from .call import Call, formula_views
from .products import PlainProduct, Upload
from .source import Traits
from .tilings import Problem, best_parts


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


def in_parts(p: Primitive, program: Program, traits: Traits, upload: Upload) -> list[Primitive]:
    if not (traits.staging and isinstance(p, MatMul | Convolution) and p.accumulator == F32):
        return [p]
    problem = PlainProduct(p, None, traits, upload).problem
    if not (problem.staged and is_fixed(problem.matrices, problem.k) and problem.matrices == 1):
        return [p]
    if (parts := best_parts(Problem(*map(typical, problem)), traits)) == 1:
        return [p]
    partial = program.empty((parts, problem.m, problem.n), F32)
    out = partial.reshape((parts * problem.m, problem.n))
    product = replace(p, out=out, epilogue=ex.result(F32))
    return [
        InParts(out, product, parts, layers=p.layers),
        Total(p.out, F32, p.epilogue, partial, layers=p.layers),
    ]


def total_call(p: Total, traits: Traits) -> Call:
    call = Call(traits, "total", group=traits.max_group)
    width = call.width_for([*formula_views(p.out, p.epilogue), p.x])
    call.accumulates(F32)
    call.define(PARTS=p.x.shape[0])
    call.constants(COLUMNS=p.x.shape[2])
    call.tensor("X", p.x, width)
    call.finish_with(p.out, p.epilogue, width)
    return call.for_items(p.out.size // width)
