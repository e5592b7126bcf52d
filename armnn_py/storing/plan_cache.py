"""The plan cache: a package on disk, so that the next `load` need not parse, optimize or plan."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sys
from typing import Any, BinaryIO

from ..core import cache
from ..core.errors import ParseError
from ..core.forking import OwnsLocks, no_fork
from ..core.options import Options
from ..core.resources import limits
from ..core.sources import OWN
from ..runtime.package import Package
from .container import Blobs, DamageError, read_index
from .digests import Fingerprints, release
from .forms import form_of, is_storable
from .packages import Revive, packed, unpacked

_SECTION = "plans"
_MOST_OF_THE_CACHE = 0.75
_MOST_WASTE, _WASTE_BYTES = 0.25, 4 << 20  # an entry with more of both is written anew, without its old parts


class CacheEntry(OwnsLocks):
    """One model's, by the content of all its files, under one set of options."""

    def __init__(self, prints: Fingerprints, options: Options) -> None:
        super().__init__()
        host = form_of(options.backends[0]).host(options.backend_options)
        self._prints, self._options, self._key = prints, options, ""
        others = dataclasses.replace(options.backend_options, threads=None, device=None)  # the host has these
        self._terms = repr([release(), host, options._replace(backend_options=others), limits])

    def read(self, revive: Revive) -> Package | None:
        package = self._read(revive)
        while not self._prints.are_right():  # each wrong guess is put right, so this ends
            package = self._read(revive)
        if package:
            package.write_to_cache = self.write
            del self._prints  # it may hold the model's bytes
        return package

    def _read(self, revive: Revive) -> Package | None:
        listed = cache.read_cached(_SECTION, self._key_for([OWN], "externals"))
        try:
            self._key = self._key_for(json.loads(listed) if listed else [OWN])
            self._prints.start_checking()
            with cache.open_cached(_SECTION, self._key) as stream:
                index = read_index(stream, may_grow=True)
                return unpacked(stream, index, index["builds"][0], self._options, revive)[0]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (DamageError, OSError, ParseError) as error:
            cache.report(f"the model's cached plans are passed over: {error}")
            cache.remove_cached(_SECTION, self._key)
            return None

    def _key_for(self, locations: list[str], purpose: str = "package") -> str:
        return repr([purpose, self._terms, [self._prints.of(location).digest for location in locations]])

    def adopt(self, package: Package, locations: list[str]) -> None:
        """Takes a package that was compiled from the files at these locations, whose content is known."""
        self._key, package.write_to_cache = self._key_for(locations), self.write
        if locations != [OWN]:
            cache.write_cached(_SECTION, self._key_for([OWN], "externals"), json.dumps(locations).encode())
        del self._prints

    def write(self, package: Package) -> None:
        with no_fork(), self._lock:
            try:
                if is_storable(package):
                    self._write(*packed([({}, package)], package.network.planner.stored()))
            except Exception as error:  # such as a full disk, which costs time only
                cache.report(f"the model's plans are not cached: {error}")
                package.write_to_cache = None

    def _write(self, blobs: Blobs, index: dict[str, Any]) -> None:
        size = sum(data.size for data in blobs.contents)
        if size > limits.cache_bytes * _MOST_OF_THE_CACHE:
            raise OSError(f"they take {size} bytes, too many for armnn_py.limits.cache_bytes")
        with (
            contextlib.suppress(DamageError, OSError, ParseError),
            cache.open_cached(_SECTION, self._key, "r+b") as stream,
        ):
            if not _took_turn(stream):
                return
            found = blobs.found_in(stream, read_index(stream, may_grow=True)["blobs"])
            kept = sum(extent.size for extent in found.values())
            if stream.seek(0, os.SEEK_END) - kept <= max(_MOST_WASTE * size, _WASTE_BYTES):
                cache.make_room(_SECTION, size - kept)
                return blobs.write(stream, index, found)
        with cache.writing_cached(_SECTION, self._key, size) as stream:
            blobs.write(stream, index)


def _took_turn(stream: BinaryIO) -> bool:
    """False if another process is appending. On Windows both go ahead, and the checksums tell the damage."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
