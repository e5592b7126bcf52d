"""All turns of a recurrent loop in one kernel. The rows of a batch never meet, so each has a work-group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armnn_py.core.sizes import Trace, same, typical
from armnn_py.core.sizes.dims import Size, is_fixed

from ..lowering.primitives import Loop, Map, MatMul, Primitive
from ..lowering.view import F32, I16, ITEM_SIZE, View
from .call import Call, power_of_two, tiles
from .formula import C_TYPES
from .products import Upload
from .source import Traits

# A unit reads its rows' weights in every turn. More take it longer than a launch that shares them out.
_MOST_BYTES_A_UNIT = 1 << 20
_MOST_BYTES_IN_ALL = 1 << 32  # for a unit, in all turns: drivers end a kernel that runs for seconds
_RUN = 4  # columns of a work-item
_LEAST_SHARE, _MOST_SHARE = 8, 1024  # of K, for a work-item; a longer float sum would lose digits
_MOST_KEPT = 32  # runs of weights that a work-item keeps in registers, where it can have 255 of those


@dataclass(eq=False, repr=False)
class Recurrence(Primitive):
    body: list[Map | MatMul]
    turns: Size
    trace: Trace

    def writes(self) -> list[View]:
        return [p.out for p in self.body]

    def reads(self) -> list[View]:
        return [view for p in self.body for view in p.reads()]


def in_one_kernel(loop: Loop, trace: Trace, traits: Traits) -> Primitive:
    """The loop itself, if that does not pay or its body has other parts."""
    body, rows = [p for p in loop.body if isinstance(p, Map | MatMul)], loop.out.shape[0]
    products = [p for p in body if isinstance(p, MatMul)]
    by_rows = all(len(p.out.shape) == 2 and same(p.out.shape[0], rows) for p in body)
    known = all(p.weights.is_constant and is_fixed(p.out.shape[1]) for p in products)
    if not (len(body) == len(loop.body) and by_rows and known):
        return loop
    read = tiles(typical(rows), traits.units) * sum(p.weights.size * p.weights.item_size for p in products)
    if read > min(_MOST_BYTES_A_UNIT, _MOST_BYTES_IN_ALL // typical(loop.turns)):
        return loop
    if any(p.weights.shape[0] > _MOST_SHARE for p in products):
        return loop
    return Recurrence(loop.out, body, loop.turns, trace, layers=loop.layers)


def recurrence_call(p: Recurrence, traits: Traits, upload: Upload) -> Call:
    widest = max(typical(part.out.shape[1]) for part in p.body)
    call = Call(traits, "recurrence", group=min(max(power_of_two(4 * widest), 32), traits.max_group))
    call.rereads, call.groups, body = True, p.out.shape[0], []
    products = sum(isinstance(part, MatMul) for part in p.body)
    call.registers, most_kept, first = 64, (_MOST_KEPT if traits.ptx else 4) // max(products, 1), []
    call.numbers(TURNS=p.turns)
    call.takes_turns(p.trace)
    for number, part in enumerate(p.body):
        name, finish = f"PART{number}_", f"part{number}_finish"
        call.constants(**{f"{name}COLUMNS": part.out.shape[1]})
        if isinstance(part, MatMul):
            _pass_product(call, name, part, most_kept, upload)
            first.append(f"KEEP_WEIGHTS({name})")
        call.finish_with(part.out, part.epilogue if isinstance(part, MatMul) else part.value, 1, name)
        body.append(f"RUN_{'PRODUCT' if isinstance(part, MatMul) else 'MAP'}({name}, {finish})")
    call.define(FIRST=" ".join(first), BODY=" ".join(body), PARTIAL_CHUNKS=max(call.local_bytes // 16, 1))
    call.local_bytes = max(call.local_bytes, 16)
    return call


def _pass_product(call: Call, name: str, p: MatMul, most_kept: int, upload: Upload) -> None:
    depth, columns = p.weights.shape
    runs = tiles(columns, _RUN)
    slices = max(min(call.group // runs, depth // _LEAST_SHARE), 1)

    def padded() -> np.ndarray:
        values = p.weights.array()
        if p.accumulator != F32:
            values = (values - p.weight_offsets).astype(I16 if values.itemsize == 1 else p.accumulator)
        return np.pad(values, [(0, 0), (0, runs * _RUN - columns)])

    key = "recurrent", p.accumulator, p.weight_offsets.tobytes()
    call.tensor(f"{name}W", upload([p.weights], key, padded), _RUN)
    call.tensor(f"{name}X", p.x)
    call.numbers(**{f"{name}X_STEP": p.x.strides[0]})
    share = tiles(depth, slices)
    kept = min(share, most_kept) if runs <= call.group else 0
    sizes = {"K": depth, "RUNS": runs, "SLICES": slices, "SHARE": share, "KEPT": kept}
    call.registers += _RUN * kept
    add = "add_product" if p.accumulator == F32 else "ADD_INTEGERS"
    sums = {"ACC": C_TYPES[p.accumulator], "ADD": add, "X_OFFSET": p.x_offset}
    call.define(ACC=sums["ACC"], **{name + key: value for key, value in (sizes | sums).items()})
    call.local_bytes = max(call.local_bytes, slices * runs * _RUN * ITEM_SIZE[p.accumulator])
