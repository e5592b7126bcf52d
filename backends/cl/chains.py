"""Short kernels that follow each other, in one launch. See `kernels/chain.cl`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from armnn_py.core.sizes import typical

from . import hopper
from .call import LANES, Call, tiles
from .tilings import room_for

_MOST_LINKS = 12  # more save the host little, and take long to build
_MOST_CYCLES = 9000  # a kernel that takes longer hides the next launch anyway
_ITEMS_PER_UNIT = 2048
_NUMBER_BYTES = 1024  # of local memory, for a link's numbers and the ticket
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)
_FUNCTION_OR_TYPE = re.compile(r"^(?:INLINE \w+|KERNEL|}|typedef .*) (\w+)[(;]", re.MULTILINE)


def _pool_bytes(calls: Sequence[Call]) -> int:
    """The most that a link needs: its array, and a board with 16 bytes for each work-item."""
    return max(16, *(call.local_bytes + 16 * call.group * ("team" in call.files) for call in calls))


def _fit(calls: Sequence[Call]) -> bool:
    """All work-groups of a chain take the room of its largest, so that fewer run at once."""
    traits, group, pool = calls[0].traits, max(call.group for call in calls), _pool_bytes(calls)
    large = any("warpgroups" in call.files for call in calls)
    room = room_for(group, max(call.registers for call in calls), pool)
    at_once = traits.units * min(room, _ITEMS_PER_UNIT // group)
    argument_bytes = sum(call.argument_bytes for call in calls)
    return (
        len(calls) <= _MOST_LINKS
        and pool + _NUMBER_BYTES <= (hopper.LOCAL_BYTES if large else traits.local_bytes)
        and all(4 * len(call.lanes) + 128 <= _NUMBER_BYTES for call in calls)
        and argument_bytes + 4 * 3 * LANES <= traits.parameter_bytes
        and all(call.group == group or (traits.ptx and call.group % 32 == 0) for call in calls)
        and all(tiles(typical(call.groups), at_once) * call.cycles <= _MOST_CYCLES for call in calls)
    )


def in_chains(calls: Sequence[Call]) -> Iterator[range]:
    """A chain also ends before a pair that it has already, so that layers which repeat share a program."""
    start, pairs = 0, list(itertools.pairwise([*(call.text() for call in calls), None]))
    for end in range(1, len(calls) + 1):
        if end == len(calls) or pairs[end] in pairs[start:end] or not _fit(calls[start : end + 1]):
            yield range(start, end)
            start = end


class Chain(Call):
    """Its numbers are the ends of the links' work-groups, and then each link's own."""

    def __init__(self, links: Sequence[Call]) -> None:
        files = ["staging", "warpgroups"] * any("warpgroups" in link.files for link in links)
        super().__init__(links[0].traits, *files, "chain", group=max(link.group for link in links))
        self._links, self.rereads = links, True
        *ends, self.groups = itertools.accumulate(link.groups for link in links)
        self.numbers(**{f"END{number}": end for number, end in enumerate(ends)}, GROUPS=self.groups)
        limits = ["0", *(f"END{number}" for number in range(len(ends))), "GROUPS"]
        listed, awaited = [], "0"
        for number, (link, (first, end)) in enumerate(zip(links, itertools.pairwise(limits), strict=True)):
            self.lanes += [0] * (-len(self.lanes) % LANES)
            awaited = first if link.waits else awaited
            ranges = f"{first}, {end}, {awaited}, {link.group}, {len(self.lanes)}, {len(link.lanes)}"
            arguments = ", ".join(self._take_arguments(link))
            listed.append(f"DO({ranges}, run_{number}({arguments}, group - {first}, pool))")
        self.counter = self._declare("COUNTERS", "global uint *")
        self.defines |= {"POOL_BYTES": _pool_bytes(links), "LINKS(DO)": " ".join(listed)}
        if self.table is not None:
            self.define(MOST_NUMBERS=max(len(link.lanes) for link in links))

    def _take_arguments(self, link: Call) -> list[str]:
        """Gives what the chain passes on for each of the link's parameters."""
        first, given = len(self.lanes), {}
        for lane in link.lanes:
            self._lane(lane)
        self.wide += [first + number for number in link.wide]
        for row, position in enumerate(link.vectors, first // LANES):
            given[position] = f"NUMBERS{row}"
        if link.table is not None:
            given |= {link.table: "own_numbers", link.table + 1: "0"}
        if link.status is not None:
            self.reports_errors()
            given[link.status] = "STATUS"
        for pointer in link.pointers:
            name, position = self._memory(f"P{len(self.parameters)}", pointer.buffer, read_only=False)
            given[pointer.position] = name
            self.pointers.append(pointer._replace(position=position, start=first + pointer.start))
        return [given[position] for position in range(len(link.parameters))]

    @property
    def has_int64(self) -> bool:
        return any(link.has_int64 for link in self._links)

    def _parts(self, linked: bool = False) -> list[str]:
        texts = ("\n".join(link._parts(linked=True)) for link in self._links)
        return [*(_as_link(text, number) for number, text in enumerate(texts)), *super()._parts()]


@functools.lru_cache(4 * _MOST_LINKS)  # layers repeat
def _as_link(text: str, number: int) -> str:
    """Its functions and types get the number, and its macros end with it."""
    names = dict.fromkeys(_FUNCTION_OR_TYPE.findall(text))
    text = "".join(f"#define {name} {name}_{number}\n" for name in names) + text
    return text + "".join(f"\n#undef {name}" for name in dict.fromkeys(_MACRO.findall(text)))
