"""Plans for a generator's steps, ahead of any conversation."""

from __future__ import annotations

from ..compiler.covering import MOST_DECIDED, Ranges, cover, range_of
from ..core.decoder_config import DecoderConfig
from ..core.errors import InvalidArgumentError
from ..core.sizes import dims
from ..runtime.package import Package
from .decoder import MOST_AT_ONCE, roles_of, step_network
from .roles import Roles
from .shelves import CAPACITY, NEW_TOKENS, PAST_TOKENS, shelves_for


def decoder_roles(package: Package, config: DecoderConfig) -> Roles | None:
    try:
        return roles_of(package, None, config)
    except InvalidArgumentError:
        return None


def cover_steps(
    package: Package, roles: Roles, ranges: Ranges, length: int, most_decided: int = MOST_DECIDED
) -> None:
    """For conversations of up to `length` tokens."""
    shelves = shelves_for(package.network.outline, roles, length)
    known = {**ranges, CAPACITY: range(length, length + 1)}
    if roles.branch:  # the first step takes the whole prompt, and the others one token
        first, _ = step_network(package, roles, shelves, True)
        measured = cover(
            first, known | {NEW_TOKENS: range(1, length + 1), PAST_TOKENS: range(1)}, most_decided
        )
        for past, present in roles.kept.items():
            shapes = package.network.outline.inputs[past].shape, first.outline.outputs[present].shape
            for symbol, size in zip(map(dims.symbol_name, shapes[0]), shapes[1], strict=True):
                if symbol:
                    known.setdefault(symbol, range_of(size, measured))
    step, reading = step_network(package, roles, shelves, False)
    most = length if reading.is_whole or reading.is_single else max(MOST_AT_ONCE, reading.start_of(length))
    counts = range(1, (1 if roles.branch else min(most, length)) + 1)
    cover(
        step,
        known | {NEW_TOKENS: counts, PAST_TOKENS: range(bool(roles.branch), max(length, 2))},
        most_decided,
    )
