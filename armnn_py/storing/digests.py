"""What tells one model's files from another's, and one release of this package from another."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import sys
import threading
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import __version__
from ..core.cache import read_cached, remove_cached, write_cached
from ..core.errors import ParseError
from ..core.hashing import blake2b
from ..core.sources import Files, stamp_of
from ..core.tuples import NamedTuple

_SECTION = "digests"
_CALLERS = ("cli", "onnxruntime", "pyarmnn", "quantizing", "reports")  # they shape no package
LARGE_BYTES = 1 << 20  # a file that is no larger is not worth remembering
_AT_ONCE = 1 << 18  # what has just been read is then summed from the CPU's cache


class Fingerprint(NamedTuple):
    size: int
    checksum: int  # CRC-32
    digest: str = ""  # BLAKE2, which no one can forge, but which takes five times as long


def fingerprint(stream: BinaryIO, with_digest: bool = False) -> Fingerprint:
    size, checksum, digest = 0, 0, blake2b()
    buffer = memoryview(bytearray(min(stream.seek(0, os.SEEK_END), _AT_ONCE)))
    stream.seek(0)
    while count := stream.readinto(buffer):  # type: ignore[attr-defined]
        size, checksum = size + count, zlib.crc32(buffer[:count], checksum)
        if with_digest:
            digest.update(buffer[:count])
    return Fingerprint(size, checksum, digest.hexdigest() if with_digest else "")


def has_content(files: Files, location: str, expected: Fingerprint) -> bool:
    with contextlib.suppress(OSError, ParseError), files.open(location) as stream:
        return fingerprint(stream)[:2] == expected[:2]
    return False


class Fingerprints:
    """Of a model's files, by location.

    A large file's is remembered under its times. These do not move with every change, so it is a guess until
    `are_right` says otherwise: another thread sums the file, while this one reads the weights.
    """

    def __init__(self, files: Files) -> None:
        self.known: dict[str, Fingerprint] = {}
        self._files = files
        self._guesses: dict[str, str] = {}  # the keys that they are remembered by
        self._checker: threading.Thread | None = None
        self._confirmed: set[str] = set()

    def of(self, location: str) -> Fingerprint:
        if location not in self.known:
            with self._files.open(location) as stream:
                stamp = stamp_of(stream)
                key = stamp and stamp[2] > LARGE_BYTES and f"fingerprint {stream.name!r} {stamp}"
                if key and (text := read_cached(_SECTION, key)):
                    size, checksum, digest = text.decode().split()
                    self.known[location] = Fingerprint(int(size), int(checksum), digest)
                    self._guesses[location] = key
                else:
                    self.known[location] = found = fingerprint(stream, with_digest=True)
                    if key:
                        write_cached(_SECTION, key, " ".join(map(str, found)).encode())
        return self.known[location]

    def start_checking(self) -> None:
        if self._guesses:
            with contextlib.suppress(RuntimeError):  # no more threads are allowed
                (thread := threading.Thread(target=self._check, daemon=True)).start()
                self._checker = thread

    def _check(self) -> None:
        for location in self._guesses.keys() - self._confirmed:
            if has_content(self._files, location, self.known[location]):
                self._confirmed.add(location)

    def are_right(self) -> bool:
        """Wrong guesses are forgotten."""
        self._checker.join() if self._checker else self._check()
        wrong = self._guesses.keys() - self._confirmed
        for location in wrong:
            remove_cached(_SECTION, self._guesses[location])
            with self._files.open(location) as stream:
                self.known[location] = fingerprint(stream, with_digest=True)
        self._guesses, self._checker = {}, None
        return not wrong


def _sources(folder: str, left_out: Collection[str] = ()) -> list[os.DirEntry[str]]:
    found = []
    for entry in sorted(os.scandir(folder), key=operator.attrgetter("name")):
        if entry.name.endswith((".py", ".cl")):
            found.append(entry)
        elif entry.name != "__pycache__" and entry.name not in left_out and entry.is_dir():
            found += _sources(entry.path)
    return found


@functools.cache
def release(remember: bool = True) -> str:
    """A digest of the package's code, with the versions of Python and numpy."""
    folders = [os.path.dirname(sys.modules[name].__file__ or "") for name in ("armnn_py", "armnn_backends")]
    sources = [entry for folder in folders for entry in _sources(folder, _CALLERS)]
    stamps = [(x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in map(os.DirEntry.stat, sources)]
    if (known := read_cached(_SECTION, key := repr([__version__, folders, stamps]))) is None:
        known = blake2b(b"".join(Path(entry).read_bytes() for entry in sources)).hexdigest().encode()
        if remember:
            write_cached(_SECTION, key, known)
    return f"{known.decode()} {sys.version_info[:2]} numpy {np.__version__}"
