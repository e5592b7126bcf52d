"""Feeds that ONNX allows, but that a model was not compiled for. Each kind reads the model's source again.

An input that has an initializer is compiled as a constant, and dimensions of one name as one size, because
that is nearly always so and much faster.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from .description import Names
from .errors import require
from .sources import Reading, Source

T = TypeVar("T")
_MOST_VARIANTS = 4


def _stamp(source: Source) -> object:
    """What changes when a file does."""
    try:
        status = None if isinstance(source, bytes) else os.stat(source)  # type: ignore[arg-type]
    except OSError:
        return None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


class Variants(Generic[T]):
    def __init__(
        self,
        source: Source,
        defaults: frozenset[str],
        names: Mapping[str, Names],
        load: Callable[[Source, Reading], T],
    ) -> None:
        """`names` has those of each input's dimensions."""
        if isinstance(source, bytes | bytearray | memoryview):
            source = bytes(source)
        elif not (isinstance(source, str) and source.startswith("hf://")):
            source = os.path.abspath(source)
        self._defaults, self._names, stamp = defaults, names, _stamp(source)

        def load_again(reading: Reading) -> T:
            require(_stamp(source) == stamp, "this feed needs the model's file again, which has changed")
            return load(source, reading)

        self._load = functools.lru_cache(_MOST_VARIANTS)(load_again)

    @staticmethod
    def are_possible(defaults: frozenset[str], names: Mapping[str, Names]) -> bool:
        named = [name for axes in names.values() for name in set(axes) if name]
        return bool(defaults) or len(named) > len(set(named))

    def for_feed(self, feed: Any) -> T | None:
        """None if the feed is not of these kinds."""
        if not (
            isinstance(feed, Mapping) and self._names.keys() <= feed.keys() <= {*self._names, *self._defaults}
        ):
            return None
        try:
            shapes = {key: np.shape(feed[key]) for key in self._names}
        except (TypeError, ValueError):  # no arrays
            return None
        sizes = {
            pair
            for key, shape in shapes.items()
            for pair in zip(self._names[key], shape, strict=False)
            if pair[0]
        }
        reading = Reading(frozenset(feed.keys() & self._defaults), len(sizes) > len(dict(sizes)))
        return None if reading == Reading() else self._load(reading)
