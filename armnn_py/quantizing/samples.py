"""The user's samples: checked, and parted into those that calibrate and those that are set aside."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..core.input_shapes import fixed_dimensions
from ..graph import Graph
from ..runtime.arguments import as_input, specs_of

Feed: TypeAlias = dict[str, np.ndarray]
FEWEST = 8
_MOST_ASIDE, _MOST_SEEN = 48, 24


class Kept(NamedTuple):
    aside: list[Feed]  # calibration has not seen these
    seen: list[Feed]  # some of the others
    total: int


def feeds(graph: Graph, samples: Any) -> Iterator[Feed]:
    """Each sample as arrays by input. They are copies, since a loader may fill the same arrays again."""
    valid = isinstance(samples, Iterable) and not isinstance(samples, str | bytes | Mapping)
    require(valid, f"samples must be an iterable of inputs, such as a list, not a {type(samples).__name__}")
    for number, sample in enumerate(samples):
        try:
            yield _feed(graph, sample)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"sample {number}: {error}") from None


def _feed(graph: Graph, sample: Any) -> Feed:
    names = list(graph.given)
    if not isinstance(sample, Mapping):
        several = isinstance(sample, tuple) or (isinstance(sample, list) and len(names) > 1)
        values: Sequence[Any] = sample if several else [sample]
        require(len(values) == len(names), f"it has {len(values)} array(s), but the inputs are {names}")
        sample = dict(zip(names, values, strict=True))
    require(set(sample) == set(names), f"it has {list(sample)}, but the inputs are {names}")
    feed = {x.name: np.array(as_input(sample[x.name], x), x.dtype) for x in specs_of(graph.given)}
    fixed_dimensions(graph.input_shapes, {name: array.shape for name, array in feed.items()})
    for name, array in feed.items():
        require(array.dtype.kind != "f" or not np.isnan(array).any(), f"input {name!r} holds NaN")
    return feed


def part(all_feeds: Iterable[Feed], calibrate: Callable[[int, Feed], None]) -> Kept:
    """Every second sample is set aside, or of many an even draw of those. All others calibrate."""
    rng = np.random.default_rng(0)
    aside: list[tuple[int, Feed]] = []
    seen: list[tuple[int, Feed]] = []

    def displaced(
        kept: list[tuple[int, Feed]], most: int, entry: tuple[int, Feed]
    ) -> tuple[int, Feed] | None:
        if len(kept) < most:
            kept.append(entry)
            return None
        if (slot := rng.integers(entry[0] // 2 + 1)) < most:
            kept[slot], entry = entry, kept[slot]
        return entry

    count = 0
    for count, feed in enumerate(all_feeds, 1):
        entry = count - 1, feed
        if count % 2:
            calibrate(*entry)
            displaced(seen, _MOST_SEEN, entry)
        elif other := displaced(aside, _MOST_ASIDE, entry):
            calibrate(*other)
    require(count, "there are no samples")
    require(
        count >= FEWEST,
        f"{count} sample(s) are too few to check the error: give at least {FEWEST}, and better 48",
    )
    return Kept([feed for _, feed in aside], [feed for _, feed in seen], count)
