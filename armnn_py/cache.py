"""The disk cache of compiled code. Whatever goes wrong with it costs time only."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("ARMNN_PY_CACHE") or platformdirs.user_cache_dir("armnn-py"))


def _path(section: str, key: str) -> Path:
    return cache_folder() / section / hashlib.sha256(key.encode()).hexdigest()[:40]


def read_cached(section: str, key: str) -> bytes | None:
    try:
        stored = _path(section, key).read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(key.encode() + content).digest() == digest else None


def write_cached(section: str, key: str, content: bytes) -> None:
    path = _path(section, key)
    with contextlib.suppress(OSError):
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(hashlib.sha256(key.encode() + content).digest() + content)
            os.replace(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
