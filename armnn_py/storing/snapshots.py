"""A model's files as they were at `load`, for a feed that needs them parsed in another way."""

from __future__ import annotations

import contextlib
import io
import mmap
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from ..core import cache
from ..core.errors import InvalidArgumentError
from ..core.resources import limits
from ..core.sources import Files, InMemory
from .digests import Fingerprint, fingerprint, has_content

_SECTION = "sources"
_MOST_IN_MEMORY, _MOST_COPIED = 1 << 20, 256 << 20  # bytes


class Snapshot:
    """Small files are held in memory. Larger ones are copied, end to end, into a file that stays open."""

    def __init__(self, files: Files, locations: Iterable[str], known: Mapping[str, Fingerprint] = {}) -> None:
        """With the digests of `known` fingerprints, the copy is shared through the cache."""
        self._files, self._prints = files, dict[str, Fingerprint]()
        for location in locations:
            with files.open(location) as stream:
                self._prints[location] = known.get(location) or fingerprint(stream)
        self._copy: BinaryIO | None = None
        if isinstance(files, InMemory) or (size := sum(x.size for x in self._prints.values())) > _MOST_COPIED:
            return
        if size <= _MOST_IN_MEMORY:
            self._files = InMemory({location: self._content(location) for location in self._prints})
        elif copy := (known and self._in_cache(size)) or self._in_temporary_file():
            self._copy = copy
            weakref.finalize(self, copy.close)

    def _content(self, location: str) -> bytes:
        with self._files.open(location) as stream:
            return stream.read()

    def _write(self, target: BinaryIO) -> None:
        import shutil  # a warm start copies nothing

        for location in self._prints:
            with self._files.open(location) as stream:
                shutil.copyfileobj(stream, target, 1 << 20)
        target.flush()

    def _in_cache(self, size: int) -> BinaryIO | None:
        key = repr(self._prints)
        with contextlib.suppress(OSError):
            return cache.open_cached(_SECTION, key)
        with contextlib.suppress(OSError):
            if size <= limits.cache_bytes:
                with cache.writing_cached(_SECTION, key, size) as stream:
                    self._write(stream)
                return cache.open_cached(_SECTION, key)
        return None

    def _in_temporary_file(self) -> BinaryIO | None:
        import tempfile

        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            self._write(stream := on_failure.enter_context(tempfile.TemporaryFile()))
            on_failure.pop_all()
            return stream
        return None

    def _copied(self) -> Files | None:
        """Reads through a mapping, since forked processes share the file's position."""
        with contextlib.suppress(OSError, ValueError):
            if self._copy:
                with mmap.mmap(self._copy.fileno(), 0, access=mmap.ACCESS_READ) as pages:
                    contents = {location: pages.read(x.size) for location, x in self._prints.items()}
                if all(fingerprint(io.BytesIO(contents[k]))[:2] == x[:2] for k, x in self._prints.items()):
                    return InMemory(contents)
                cache.remove_cached(_SECTION, repr(self._prints))
        return None

    def files(self) -> Files:
        """Without a sound copy the originals serve, if they are as they were."""
        if files := self._copied():
            return files
        if not all(has_content(self._files, *entry) for entry in self._prints.items()):
            raise InvalidArgumentError("this feed needs the model's files again, which have changed")
        return self._files

    def __getstate__(self) -> dict[str, Any]:
        return {"_files": self._copied() or self._files, "_prints": self._prints, "_copy": None}
