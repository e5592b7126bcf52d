"""`fast_math` by AVX-512's `vdpbf16ps`: two bfloat16 products a lane, with float32 sums."""

from __future__ import annotations

from armnn_py.layers.quantized import to_bfloat16

from ....lowering.view import F32, U16
from ...targets import Arithmetic
from ..simd import trace
from ..simd.instructions import as_bfloats
from ..simd.values import Vector
from .floats import full_tiles
from .loops import InnerLoop
from .record import Microkernel, Packing, Problem

BFLOAT_PAIRS = Arithmetic(U16, U16, 2, F32)


def may_round(p: Problem) -> bool:
    return p.fast_math and p.accumulator == F32 and p.is_constant


def rounded(p: Problem) -> Packing:
    return Packing(to_bfloat16(p.steps.astype(F32)), U16, exact=False)


def _suits(p: Problem) -> bool:
    """Intel's are slower than its float32 instructions. An odd run would multiply what follows it by 0."""
    return may_round(p) and "avx512bf16" in p.target.features and not p.target.has_amx and p.depth % 2 == 0


class _BfloatPairLoop(InnerLoop):
    def multiply_add(self, sums: Vector, x: Vector, weights: Vector) -> Vector:
        function = f"llvm.x86.avx512bf16.dpbf16ps.{32 * sums.lanes}"
        name = trace.call(sums.type, function, str(sums), as_bfloats(x), as_bfloats(weights))
        return Vector(name, F32, sums.lanes)


BFLOATS = Microkernel("bfloat pairs", _suits, BFLOAT_PAIRS, rounded, full_tiles, _BfloatPairLoop)
