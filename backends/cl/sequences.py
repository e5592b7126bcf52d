"""Small maps that follow each other, in one launch of one work-group, which can wait between them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from armnn_py.core.sizes import typical

from ..lowering.primitives import Map, Primitive
from ..lowering.view import View
from .call import Call
from .hazards import must_wait
from .maps import in_fewest_rows
from .source import Traits

_MOST_ELEMENTS = 4096  # one work-group takes longer over more than a launch does
_BYTES_A_VIEW = 40  # of arguments, with room to spare: a pointer, a start, and a few sizes and strides
_MOST_VIEWS = 32


@dataclass(eq=False, repr=False)
class Sequence(Primitive):
    maps: list[Map]

    def writes(self) -> list[View]:
        return [p.out for p in self.maps]

    def reads(self) -> list[View]:
        return [view for p in self.maps for view in p.reads()]


def in_sequences(primitives: list[Primitive], traits: Traits) -> list[Primitive]:
    most = min(traits.parameter_bytes // _BYTES_A_VIEW, _MOST_VIEWS)
    result: list[Primitive] = []
    room = 0
    for p in primitives:
        if not (isinstance(p, Map) and typical(p.out.size) <= _MOST_ELEMENTS):
            room = 0
        elif (views := 1 + len(p.reads())) > room:
            room = most - views
        else:
            last, room = result.pop(), room - views
            maps = [*(last.maps if isinstance(last, Sequence) else [last]), p]
            p = Sequence(p.out, maps, layers=tuple(dict.fromkeys(last.layers + p.layers)))
        result.append(p)
    return result


def _stages(maps: list[Map]) -> list[list[Map]]:
    """Each map is in the first stage after those of all that it must wait for."""
    stage: dict[Map, int] = {}
    for p in maps:
        before = [number for earlier, number in stage.items() if must_wait(p, earlier)]
        stage[p] = max(before, default=-1) + 1
    return [[p for p in maps if stage[p] == number] for number in range(max(stage.values()) + 1)]


def sequence_call(p: Sequence, traits: Traits) -> Call:
    call = Call(traits, "sequence", group=traits.max_group)
    call.rereads, body, names = True, [], (f"MAP{number}_" for number in itertools.count())
    for stage in _stages(p.maps):
        start = 0
        for part, name in zip(stage, names, strict=False):
            out, value, views = in_fewest_rows(part)
            width = call.width_for(views) if out.strides[-1] else 1
            call.numbers(**{f"{name}ITEMS": out.size // width, f"{name}ACROSS": out.shape[-1] // width})
            call.finish_with(out, value, width, name)
            body.append(f"RUN_MAP({name}, {name.lower()}finish, {start % call.group})")
            start += -(-typical(out.size) // width // 32) * 32  # so that other warps take the next
        body.append("WAIT")
    call.define(BODY=" ".join(body[:-1]))
    call.groups = 1
    return call
