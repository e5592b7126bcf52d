"""The disk cache of compiled code. Whatever goes wrong with it costs time only."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from .hashing import blake2b
from .resources import limits

_DIGEST_BYTES = 32
_OWN_NAME = r"[0-9a-f]{40}(\.\w+\.partial)?"  # nothing else is ever deleted
_TRIMS_A_FILL = 16  # listing a folder is slow, so a process does it once, and then after a 16th of the limit
_room: dict[Path, int] = {}  # the bytes that this process may write to a section before it trims it again


def report(message: str, **counts: int) -> None:
    """To the compile logger. A record's `to_compile` announces kernels, and `compiled` counts them."""
    logging.getLogger("armnn_py.compile").info("%s", message, extra=counts)


def cache_folder() -> Path:
    if chosen := os.environ.get("ARMNN_PY_CACHE"):
        return Path(chosen)
    # Importing platformdirs is an eighth of a warm start's own time, so a folder that it has made is kept to.
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "armnn-py")
    if sys.platform == "linux" and os.path.isabs(usual) and os.path.isdir(usual):
        return Path(usual)
    try:
        import platformdirs
    except ImportError:  # an install with numpy alone, where `load` goes on to say what it lacks
        return Path(os.devnull)
    with contextlib.suppress(RuntimeError):  # there is no home; older platformdirs leave the "~" in instead
        if (folder := Path(platformdirs.user_cache_dir("armnn-py"))).is_absolute():
            return folder
    return _temporary_folder()


def _temporary_folder() -> Path:
    """For a user without a home, as containers have. If another took the name first, nothing is cached."""
    import tempfile

    user = "user" if sys.platform == "win32" else os.geteuid()
    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"armnn-py-{user}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if _is_private(folder.lstat()):
            return folder
    return Path(os.devnull)


def _digest(key: str, content: bytes = b"") -> bytes:
    return blake2b(key.encode() + content, digest_size=_DIGEST_BYTES).digest()


def _path(section: str, key: str) -> Path:
    return cache_folder() / section / _digest(key).hex()[:40]


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that will run, so no other user may have been able to write it."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def open_cached(section: str, key: str, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
    """An entry whose content has checksums of its own."""
    file = _path(section, key).open(mode)
    if not _is_private(os.fstat(file.fileno())):
        file.close()
        raise PermissionError(f"{file.name} belongs to another user, or others may write to it")
    return file


def read_cached(section: str, key: str) -> bytes | None:
    try:
        with open_cached(section, key) as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
        if _digest(key, content) == digest:
            return content
        reason = f"{file.name} is damaged"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        reason = str(error)
    report(f"a cache entry is passed over: {reason}")
    return None


@contextlib.contextmanager
def writing_cached(section: str, key: str, size: int) -> Iterator[BinaryIO]:
    """The entry appears whole or not at all."""
    import tempfile  # slow, and a warm start writes nothing

    path = _path(section, key)
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    make_room(section, size)
    descriptor, temporary = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write_cached(section: str, key: str, content: bytes) -> None:
    if (size := _DIGEST_BYTES + len(content)) <= limits.cache_bytes:
        with contextlib.suppress(OSError), writing_cached(section, key, size) as file:
            file.write(_digest(key, content) + content)


def touch_cached(section: str, key: str) -> bool:
    """Marks an entry as in use. False if it is gone."""
    with contextlib.suppress(OSError):
        os.utime(_path(section, key))
        return True
    return False


def remove_cached(section: str, key: str) -> None:
    with contextlib.suppress(OSError):
        _path(section, key).unlink()


def make_room(section: str, size: int) -> None:
    """Deletes the entries that were used longest ago."""
    folder = _path(section, "").parent
    if _room.get(folder, 0) < size:
        _room[folder] = total = max(size, limits.cache_bytes // _TRIMS_A_FILL)
        entries = []
        for path in folder.iterdir():
            if re.fullmatch(_OWN_NAME, path.name):
                with contextlib.suppress(OSError):  # another process was first
                    status = path.stat()
                    entries.append((max(status.st_atime_ns, status.st_mtime_ns), status.st_size, path))
        for _, taken, path in sorted(entries, reverse=True):
            total += taken
            if total > limits.cache_bytes:
                path.unlink(missing_ok=True)
    _room[folder] -= size
