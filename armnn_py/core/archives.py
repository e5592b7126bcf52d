"""Zip archives in and around models: the files packed behind a .tflite, and MediaPipe's bundles."""

from __future__ import annotations

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator

from .errors import InvalidArgumentError, ParseError

_PLAIN = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # `zipfile` cannot bound what the others expand to
# What a bundle may expand to: this many times its size, but at least and at most so many bytes.
_MOST_EXPANSION, _ALWAYS_ALLOWED, _MOST_BYTES = 16, 64 << 20, 2 << 30
_MOST_BUNDLES, _MOST_LISTED = 16, 50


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


def bundled_model(content: bytes, wanted: str, place: str) -> bytes:
    """`wanted` is a model's path in the bundle, or empty for its only one. `place` names the bundle."""
    allowance = min(max(_MOST_EXPANSION * len(content), _ALWAYS_ALLOWED), _MOST_BYTES)
    models: dict[str, tuple[bytes, str]] = {}  # by path: the archive that has it, and its name there
    waiting = [("", content)]
    for folder, inner in waiting:
        with opened(inner) as archive:
            for name in archive.namelist():
                if name.lower().endswith(".tflite") and "/." not in f"/{name}":
                    models[folder + name] = inner, name
                elif name.lower().endswith(".task"):
                    if len(waiting) >= _MOST_BUNDLES:
                        raise ParseError(f"{place} holds more than {_MOST_BUNDLES} bundles")
                    waiting.append((f"{folder}{name}/", member(archive, name, allowance)))
                    allowance -= len(waiting[-1][1])
    if not models:
        raise ParseError(f"{place} is a zip archive without a .tflite model: unpack or convert it")
    matches = [path for path in models if not wanted or f"{path}/".startswith(f"{wanted}/")]
    if len(matches) != 1:
        problem = f"has {len(matches)} models" if matches else f"has no model {wanted!r}"
        choices = "".join(f"\n  {place}/{path}" for path in (matches or list(models))[:_MOST_LISTED])
        raise InvalidArgumentError(f"{place} {problem}. Name one by its path:{choices}")
    inner, name = models[matches[0]]
    with opened(inner) as archive:
        return member(archive, name, allowance)
