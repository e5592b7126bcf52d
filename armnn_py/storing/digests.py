"""What tells one model file from another, and one release of this package from another."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

from ..cache import read_cached, write_cached
from .records import backend_side

_SETTLED_NS = 3 * 10**9  # some file systems keep times to two seconds
_WORTH_REMEMBERING = 1 << 20  # bytes


def stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamp_of(stream: BinaryIO) -> tuple[int, ...] | None:
    """None for bytes in memory."""
    with contextlib.suppress(OSError):
        return stamp(os.fstat(stream.fileno()))
    return None


def digest_of(stream: BinaryIO) -> str:
    """Of the content. A large file's is remembered under its change time, which no write leaves as it was."""
    status, now = stamp_of(stream), time.time_ns()
    # On Windows that time is the file's creation.
    settled = (
        status and status[2] >= _WORTH_REMEMBERING and now - status[-1] > _SETTLED_NS and os.name != "nt"
    )
    key = f"{getattr(stream, 'name', '')!r} {status}"
    if settled and (known := read_cached("digests", key)):
        return known.decode()
    digest = hashlib.file_digest(stream, "blake2b").hexdigest()  # type: ignore[call-overload]
    stream.seek(0)
    if settled and stamp_of(stream) == status:
        write_cached("digests", key, digest.encode())
    return digest


def _sources(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


@functools.cache
def release() -> str:
    """A digest of the package's code."""
    folders = [os.path.dirname(os.path.dirname(path)) for path in (__file__, backend_side().__file__)]
    sources = [entry for folder in folders for entry in _sources(folder)]
    key = repr([folders, [(x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in map(os.DirEntry.stat, sources)]])
    if (known := read_cached("digests", key)) is None:
        digest = hashlib.blake2b()
        for entry in sources:
            with open(entry, "rb") as file:
                digest.update(file.read())
        write_cached("digests", key, known := digest.hexdigest().encode())
    return f"{known.decode()} {sys.version_info[:2]}"
