"""The plan cache: all that `load` makes of a file, so that the next need not parse, optimize or plan.

An entry is an index, and *packs* of blobs. A new plan rewrites the index, and adds a pack of what is new.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import cache
from ..backend.options import BackendOptions
from ..errors import ParseError
from ..forking import OwnsLocks
from ..resources import limits
from ..runtime.compiled import CompiledModel, CompiledNetwork
from ..sources import Locate
from . import records
from .blobs import DamageError, Extent, read_blobs, write_blob
from .digests import digest_of, release, stamp, stamp_of

_SECTION = "plans"
_MOST_WRITTEN_TWICE = 32 << 20  # bytes
_LEAST_ALIVE = 0.75  # of a pack's bytes; with less, they move on to the next


class _Place(NamedTuple):
    pack: str
    extent: Extent


def _identity(content: np.ndarray | bytes) -> tuple[Any, Any]:
    """A key for these bytes, and the object during whose life it holds."""
    if isinstance(content, bytes):
        return content, None
    owner = content.base if isinstance(content.base, np.ndarray) else content
    strides = None if content.flags.c_contiguous else (content.shape, content.strides)
    return (content.__array_interface__["data"][0], content.nbytes, strides), owner


class Entry(OwnsLocks):
    """One model's, under one set of options."""

    def __init__(self, stream: BinaryIO, locate: Locate | None, options: BackendOptions, others: Any) -> None:
        super().__init__()
        self._stream, self._stamp = stream, stamp_of(stream)
        self._locate, self._options = locate, options
        self._host = host = records.backend_side().host(options.thread_count)
        self._key = repr(
            [release(), np.__version__, host, options.fast_math, limits, others, digest_of(stream)]
        )
        self._located: dict[str, tuple[Path, tuple[int, ...]]] = {}  # external data
        self._externals: dict[str, str] = {}  # their digests
        self._places: dict[Any, tuple[Any, _Place]] = {}  # by `_identity`, with a weak reference to the owner
        self._packs: dict[str, int] = {}  # their sizes
        self._is_usable = True

    def _make_locks(self) -> None:
        self._lock = threading.Lock()

    def read(self) -> CompiledModel | None:
        if (content := cache.read_cached(_SECTION, self._key)) is None:
            return None
        index = json.loads(content)
        try:
            for location, digest in index["externals"].items():
                with self.locate(location).open("rb") as stream:
                    if digest_of(stream) != digest:
                        raise DamageError(f"the external data {location!r} has changed")
            with contextlib.ExitStack() as files:
                packs = {x: files.enter_context(cache.open_cached(_SECTION, x)) for x in index["packs"]}
                places = [_Place(pack, Extent(*extent)) for pack, extent in index["blobs"]]
                blobs = read_blobs([(packs[pack], extent) for pack, extent in places])
        except (DamageError, OSError, ParseError) as error:
            cache.report(f"the model's cached plans are passed over: {error}")
            for pack in index["packs"]:
                cache.remove_cached(_SECTION, pack)
            return None
        self._externals, self._packs = index["externals"], index["packs"]
        for blob, place in zip(blobs, places, strict=True):
            self._remember(blob, place)
        planner = functools.partial(_planner, blobs, index["planner"], self._options)
        return records.decoded(blobs[index["model"]], blobs.__getitem__, planner, self._host.threads)

    def locate(self, location: str) -> Path:
        """For the parser, whose external data thus becomes part of what the entry depends on."""
        assert self._locate
        path = self._locate(location)
        with contextlib.suppress(OSError):  # the parser will say so
            self._located.setdefault(location, (path, stamp(path.stat())))
        return path

    def note_parsed(self) -> None:
        """If a file has changed meanwhile, nothing tells which content was read."""
        try:
            for location, (path, _) in self._located.items():
                with path.open("rb") as stream:
                    self._externals[location] = digest_of(stream)
            main = [(Path(self._stream.name), self._stamp)] if self._stamp else []
            self._is_usable = all(
                stamp(path.stat()) == before for path, before in (*self._located.values(), *main)
            )
        except OSError:
            self._is_usable = False
        del self._stream

    def storer(self, model: CompiledModel) -> Callable[[], None]:
        vars(self).pop("_stream", None)
        return functools.partial(self._store, model)

    def store_if_due(self, model: CompiledModel, weight_bytes: int) -> None:
        """Large weights wait for the first plan, which packs them anew."""
        if weight_bytes <= _MOST_WRITTEN_TWICE or any(stage.all for stage in model.network.stages):
            self._store(model)

    def _store(self, model: CompiledModel) -> None:
        with self._lock:
            for network in (model.network, *model.derived.copy().values()):
                if isinstance(network, CompiledNetwork):
                    network.grown.clear()
            if self._is_usable and records.is_storable(model):
                try:
                    self._write(model)
                except Exception as error:  # a full disk or a formula too deep to pickle costs time only
                    cache.report(f"the model's plans are not cached: {error}")
                    self._is_usable = False

    def _write(self, model: CompiledModel) -> None:
        from .planners import pickled

        contents: list[np.ndarray | bytes] = []
        numbers: dict[Any, int] = {}

        def add(content: np.ndarray | bytes) -> int:
            if (number := numbers.setdefault(_identity(content)[0], len(contents))) == len(contents):
                contents.append(content)
            return number

        parts = {
            "planner": add(pickled(model.network.planner(), add)),
            "model": add(records.encoded(model, add)),
        }
        places: list[Any] = list(map(self._place_of, contents))
        sizes = [len(x) if isinstance(x, bytes) else x.nbytes for x in contents]
        if sum(sizes) > limits.cache_bytes * _LEAST_ALIVE:
            raise OSError(f"they take {sum(sizes)} bytes, too many for armnn_py.limits.cache_bytes")
        alive = collections.Counter[str]()
        for place in filter(None, places):
            alive[place.pack] += place.extent.size
        packs = {
            pack: size
            for pack, size in self._packs.items()
            if alive[pack] >= _LEAST_ALIVE * size and cache.touch_cached(_SECTION, pack)
        }
        moving = [k for k, place in enumerate(places) if not place or place.pack not in packs]
        pack = os.urandom(16).hex()
        packs[pack] = sum(sizes[k] for k in moving)
        with cache.writing_cached(_SECTION, pack, packs[pack]) as stream:
            for k in moving:
                places[k] = _Place(pack, write_blob(stream, contents[k]))
        index = {"externals": self._externals, "packs": packs, "blobs": places, **parts}
        cache.write_cached(_SECTION, self._key, json.dumps(index).encode())
        for old in self._packs.keys() - packs:
            cache.remove_cached(_SECTION, old)
        self._packs, self._places = packs, {}
        for content, place in zip(contents, places, strict=True):
            if not isinstance(content, bytes):
                self._remember(content, place)

    def _remember(self, array: np.ndarray, place: _Place) -> None:
        key, owner = _identity(array)
        self._places[key] = weakref.ref(owner), place

    def _place_of(self, content: np.ndarray | bytes) -> _Place | None:
        key, owner = _identity(content)
        reference, place = self._places.get(key, (None, None))
        return place if reference and reference() is owner else None


def _planner(blobs: list[np.ndarray], number: int, options: BackendOptions) -> Any:
    from .planners import unpickled

    return unpickled(blobs[number], blobs.__getitem__, options)
