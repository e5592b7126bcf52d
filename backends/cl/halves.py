"""A float32 result that is also wanted in halves, as a residual stream is, is stored both ways at once."""

from __future__ import annotations

from dataclasses import dataclass

from armnn_py.core.sizes import same

from ..lowering.feeding import Fed, Uses
from ..lowering.primitives import Map, Primitive, Producer
from ..lowering.view import F16, F32, View


@dataclass(eq=False, repr=False)
class AlsoHalves(Primitive):
    producer: Producer | Fed
    halves: View  # dense, with the shape of `out`

    def writes(self) -> list[View]:
        return [*self.producer.writes(), self.halves]

    def reads(self) -> list[View]:
        return self.producer.reads()


def with_halves(primitives: list[Primitive]) -> list[Primitive]:
    uses, changes = Uses(primitives), dict[Primitive, Primitive | None]()
    for p in primitives:
        if not (
            isinstance(p, Map)
            and p.out.dtype == F16
            and p.value.op == "cast"
            and p.value.args[0].op == "load"
        ):
            continue
        x: View = p.value.args[0].payload
        source = writers[0] if len(writers := uses.writers[x.buffer]) == 1 else None
        alone = source not in changes and uses.writers[p.out.buffer] == [p]
        if alone and isinstance(source, Producer | Fed) and x.dtype == source.out.dtype == F32:
            whole = all(view.is_whole for view in (x, source.out, p.out))
            if whole and x.buffer is source.out.buffer and same(x.size, source.out.size):
                layers = tuple(dict.fromkeys(source.layers + p.layers))
                both = AlsoHalves(source.out, source, p.out.reshape(source.out.shape), layers=layers)
                changes |= {source: both, p: None}
    return [kept for p in primitives if (kept := changes.get(p, p)) is not None]
