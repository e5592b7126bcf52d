"""Feeds that ONNX allows, but that a model was not compiled for. Each kind compiles its snapshot again.

An input that has an initializer is compiled as a constant, and dimensions of one name as one size, because
that is nearly always so and much faster.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from ..core.forking import no_fork
from ..core.options import Options
from ..core.resources import no_full_collections
from ..runtime.loaded import LoadedNetwork
from ..runtime.package import Package
from ..storing.snapshots import Snapshot
from .loading import package_from, store_if_due

_MOST_VARIANTS = 4


def _axis_names(package: Package) -> dict[str, tuple[str | None, ...]]:
    given = package.network.outline.given
    return {name: package.description.dimension_names(name, info) for name, info in given.items()}


def are_possible(package: Package) -> bool:
    if package.description.picture:
        return False
    named = [name for axes in _axis_names(package).values() for name in set(axes) if name]
    description = package.description
    return bool(description.axis_names and (description.defaults or len(named) > len(set(named))))


class Variants:
    """A model's copies share them."""

    def __init__(self, package: Package, snapshot: Snapshot, cache: bool) -> None:
        self.snapshot, self.cache = snapshot, cache
        self._options, self._names = package.options, _axis_names(package)
        self._defaults = frozenset(package.description.defaults)
        self._loaded = functools.lru_cache(_MOST_VARIANTS)(
            functools.partial(_load, snapshot, cache, self._options)
        )

    def for_feed(self, feed: object) -> LoadedNetwork | None:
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
        fed, untied = tuple(sorted(feed.keys() & self._defaults)), len(sizes) > len(dict(sizes))
        return self._loaded(fed, untied) if fed or untied else None


def _load(
    snapshot: Snapshot, cache: bool, options: Options, fed: tuple[str, ...], untied: bool
) -> LoadedNetwork:
    with no_fork(), no_full_collections():
        package = package_from(snapshot.files(), options._replace(fed=fed, untied=untied), cache).package
        loaded = LoadedNetwork(package.network, package.store)
        store_if_due(package)
        return loaded
