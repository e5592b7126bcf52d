"""Fourier transforms, each within one work-group's local memory."""

from __future__ import annotations

import math

from armnn_py.core.sizes import same

from ..lowering.butterflies import LONGEST_PASSES, SPARE_SLOTS, Passes, butterfly, tables_of
from ..lowering.primitives import Fourier, FourierForm
from ..lowering.program import Program
from .call import Call, in_fewest_axes, power_of_two, tiles, without_axes
from .source import Traits

_MOST_LOCAL_BYTES = 40 << 10
_SLOTS_AN_ITEM = 8
_SIGNALS_ACROSS = 8  # where they are neighbours in memory, so many fill the bytes that a load fetches anyway


def longest_passes(traits: Traits) -> int:
    return min(LONGEST_PASSES, traits.local_bytes // 8 - SPARE_SLOTS)


def _printed(radix: int) -> list[str]:
    code, lines = butterfly(radix), [f"INLINE void butterfly{radix}(float2 *values) {{"]
    texts = [f"values[{leg}].{part}" for leg in range(radix) for part in "xy"]
    for scaled, factor, added in code.terms:
        if added is None:
            texts.append(f"v{scaled} * {factor}f")
        elif abs(factor) == 1:
            texts.append(f"v{added} {'+' if factor > 0 else '-'} v{scaled}")
        else:
            texts.append(f"add_product(v{scaled}, {factor}f, v{added})")
    lines += [f"    const float v{number} = {text};" for number, text in enumerate(texts)]
    lines += [f"    values[{leg}] = (float2)(v{a}, v{b});" for leg, (a, b) in enumerate(code.results)]
    return [*lines, "}"]


def fourier_call(p: Fourier, traits: Traits, program: Program) -> Call:
    passes, rows = Passes.of(p), math.prod(p.x.shape[:3])
    views = {"X": p.x, "OUT": p.out, "BEFORE": p.before, "AFTER": p.after}
    operands = {name: view for name, view in views.items() if view}
    across = {name: same(view.strides[2], view.shape[-1]) for name, view in operands.items()}
    room = (passes.spare + 1) | 1
    # Short signals share a work-group, so that it has work for all its items.
    wanted = max(_SLOTS_AN_ITEM * traits.group // passes.size, _SIGNALS_ACROSS if across["X"] else 1)
    signals = power_of_two(min(wanted, min(traits.local_bytes, _MOST_LOCAL_BYTES) // (8 * room)))
    items = power_of_two(min(signals * passes.size // _SLOTS_AN_ITEM, traits.max_group))
    call = Call(traits, "fourier", group=max(items, traits.group) if traits.gpu else None)
    call.groups, call.local_bytes = tiles(rows, signals), 16 * tiles(signals * room, 2)
    call.registers, call.cycles = 128, 20_000  # too long for a chain

    listed, blocks = list[str](), 1
    for radix, span, twiddles in passes.each:
        distance = span if listed else passes.pitch
        listed.append(f"PASS(butterfly{radix}, {radix}, {span}, {twiddles}, {blocks}, {distance})")
        blocks = passes.radices[0]
    call.generated += [line for radix in dict.fromkeys(passes.radices) for line in _printed(radix)]
    call.define(COUNT=passes.size, PITCH=passes.pitch, ROOM=room, SIGNALS=signals, PASSES=" ".join(listed))
    call.define(FROM_REAL=p.form is FourierForm.FROM_REAL, TO_REAL=p.form is FourierForm.TO_REAL)
    call.define(FILLED=passes.size + 1 if p.form is FourierForm.TO_REAL else p.length, BINS=p.out.shape[3])
    call.define(TANGLE_TWIDDLES=passes.tangle_twiddles)
    call.numbers(
        ROWS=rows, POINTS=p.x.shape[3], SCALE=p.scale * (0.5 if p.form is FourierForm.FROM_REAL else 1.0)
    )
    batches = in_fewest_axes([without_axes(view, 2) for view in operands.values()])
    call.index_by({f"{name}_ROW": view for name, view in zip(operands, batches, strict=True)})
    for name, view in operands.items():
        call.tensor(name, view)
        call.define(**{f"{name}_PARTS": view.shape[-1], f"{name}_ACROSS": across[name]})
        call.numbers(**{f"{name}_STEP": view.strides[3]})
    for name, table in tables_of(program, p)._asdict().items():
        call.tensor(name.upper(), table)
    return call
