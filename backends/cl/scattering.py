"""Scatters. Updates of one row must be applied in their order."""

from __future__ import annotations

from dataclasses import dataclass

from armnn_py.core.sizes import typical

from ..lowering import expr as ex
from ..lowering.primitives import Map, Primitive, Scatter
from ..lowering.program import Program
from ..lowering.view import I32, View
from .call import Call, power_of_two
from .maps import as_bits
from .source import Traits

_MOST_WALKED = 32  # updates: walking through more takes longer than two further kernels


@dataclass(eq=False, repr=False)
class Claim(Primitive):
    """Raises `out[indices[i]]` to i."""

    indices: View


@dataclass(eq=False, repr=False)
class CopyWinners(Primitive):
    indices: View
    updates: View
    claims: View


def by_claims(p: Scatter, program: Program, traits: Traits) -> list[Primitive]:
    if p.op != "update" or not traits.gpu or typical(p.indices.size) <= _MOST_WALKED:
        return [p]
    claims = program.empty(p.out.shape[:1], I32)
    return [
        Map(claims, ex.literal(0, I32), layers=p.layers),
        Claim(claims, p.indices, layers=p.layers),
        CopyWinners(p.out, p.indices, p.updates, claims, layers=p.layers),
    ]


def claims_call(p: Claim | CopyWinners, traits: Traits) -> Call:
    call, inner = Call(traits, "claims"), p.out.shape[1] if isinstance(p, CopyWinners) else 1
    call.numbers(ROWS=p.out.shape[0])
    call.constants(INNER=inner)
    call.tensor("INDICES", p.indices)
    call.tensor("OUT", as_bits(p.out))
    if isinstance(p, CopyWinners):
        call.tensor("UPDATES", as_bits(p.updates))
        call.tensor("CLAIMS", p.claims)
    return call.for_items(p.indices.size * inner)


def scatter_call(p: Scatter, traits: Traits) -> Call:
    call = Call(traits, "scatter")
    rows, inner = p.out.shape
    out, updates = (as_bits(p.out), as_bits(p.updates)) if p.op == "update" else (p.out, p.updates)
    if p.op != "update":
        call.accumulates(out.dtype)
    owners = power_of_two(min(typical(rows), 256 * traits.units // typical(inner))) if traits.gpu else 1
    call.define(APPLY=f"APPLY_{p.op}")
    call.numbers(ROWS=rows, INNER=inner, COUNT=p.indices.size, OWNERS=owners)
    call.tensor("INDICES", p.indices)
    call.tensor("UPDATES", updates)
    call.tensor("OUT", out)
    return call.for_items(owners * inner)
