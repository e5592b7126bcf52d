"""A model's plans for stated sizes: its own, and those of its generators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import dims
from ..decoder_config import DecoderConfig
from ..errors import InvalidArgumentError, require
from ..generation.decoder import MOST_AT_ONCE, roles_of, step_network
from ..generation.roles import Roles
from ..generation.shelves import CAPACITY, NEW_TOKENS, PAST_TOKENS, shelves_for
from ..runtime.package import Outline, Package
from .covering import MOST_DECIDED, Ranges, cover


class Wanted(NamedTuple):
    shapes: Mapping[str, tuple[Any, ...]]  # by input. A size is a number or a range.
    context_length: int | None = None
    most_decided: int = MOST_DECIDED


def stated_ranges(outline: Outline, shapes: Mapping[str, tuple[Any, ...]]) -> dict[str, range]:
    ranges: dict[str, range] = {}
    for name, shape in shapes.items():
        require(name in outline.given, f"there is no input {name!r}; the inputs are {list(outline.given)}")
        declared = outline.given[name].shape
        require(len(shape) == len(declared), f"input {name!r} has {len(declared)} axes, not {len(shape)}")
        for axis, (given, size) in enumerate(zip(shape, declared, strict=True)):
            sizes = given if isinstance(given, range) else range(given, given + 1)
            if symbol := dims.symbol_name(size):
                same = ranges.setdefault(symbol, sizes) == sizes
                require(same, f"axis {axis} of {name!r} is {symbol}, which is given other sizes elsewhere")
            else:
                require(
                    len(sizes) == 1 or not dims.is_fixed(size), f"axis {axis} of {name!r} is fixed at {size}"
                )
    return ranges


def unstated(outline: Outline, ranges: Ranges) -> list[tuple[str, int, str]]:
    """The input, the axis and the name of each free dimension that has no range."""
    return [
        (name, axis, symbol)
        for name, info in outline.inputs.items()
        for axis, symbol in enumerate(map(dims.symbol_name, info.shape))
        if symbol and symbol not in ranges
    ]


def decoder_roles(model: Package, config: DecoderConfig) -> Roles | None:
    try:
        return roles_of(model, None, config)
    except InvalidArgumentError:
        return None


def cover_steps(model: Package, roles: Roles, ranges: Ranges, length: int, most_decided: int) -> None:
    """For conversations of up to `length` tokens."""
    shelves = shelves_for(model.network.outline, roles, length)
    known = {**ranges, CAPACITY: range(length, length + 1)}
    if roles.branch:  # the first step takes the whole prompt, and the others one token
        first, _ = step_network(model, roles, shelves, True)
        seen = cover(first, _all(first.outline, known, range(1, length + 1), range(1)), most_decided)
        for past, shapes in zip(roles.kept, seen[len(shelves) :], strict=False):
            for size, sizes in zip(
                model.network.outline.inputs[past].shape, zip(*shapes, strict=True), strict=True
            ):
                if symbol := dims.symbol_name(size):
                    known.setdefault(symbol, range(min(sizes), max(sizes) + 1))
    step, reading = step_network(model, roles, shelves, False)
    most = length if reading.is_whole else max(MOST_AT_ONCE, reading.start_of(length))
    counts = range(1, (1 if roles.branch else min(most, length)) + 1)
    cover(step, _all(step.outline, known, counts, range(bool(roles.branch), max(length, 2))), most_decided)


def _all(step: Outline, known: Ranges, counts: range, pasts: range) -> Ranges:
    ranges = {**known, NEW_TOKENS: counts, PAST_TOKENS: pasts}
    require_stated(step, ranges)
    return ranges


def require_stated(outline: Outline, ranges: Ranges) -> None:
    for name, axis, _ in unstated(outline, ranges):
        name = name.removeprefix("fixed ")
        raise InvalidArgumentError(
            f"axis {axis} of input {name!r} is free: give its sizes, as in -s {name}=1..8,1..512"
        )
