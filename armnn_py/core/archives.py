"""Zip archives in and around models: the files packed behind a .tflite, and MediaPipe's bundles."""

from __future__ import annotations

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator

from .errors import ParseError

_PLAIN = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # `zipfile` cannot bound what the others expand to


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[zipfile.ZipFile]:
    """Whatever damage makes `zipfile` raise, now or in reading, becomes a ParseError."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError) as error:
        raise ParseError(f"the zip archive is damaged or cut short ({error})") from None


def member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise ParseError(f"the zip archive lacks {name!r}")
    if (entry := archive.getinfo(name)).file_size > most_bytes:
        raise ParseError(f"{name!r} expands to {entry.file_size} bytes, and the most is {most_bytes}")
    if entry.compress_type not in _PLAIN:
        raise ParseError(f"{name!r} is neither stored nor deflated")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size + 1)
