"""Model files to networks. A format's parser is imported when a file of that format is met."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ..errors import InvalidArgumentError, ParseError
from ..network import Network

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
InputShapes: TypeAlias = Mapping[str, Sequence[int | None]]


def parse(
    source: Source, *, input_shapes: InputShapes | None = None, signature: str | None = None
) -> Network:
    """Reads a model from a path or from its bytes. The format is read from the content."""
    content = _read(source)
    if content[4:8] == b"TFL3":
        from .tflite import parse_tflite

        return parse_tflite(content, input_shapes or {}, signature)
    raise ParseError("this is not a TFLite model")


def _read(source: Source) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"a model is a path, bytes or a Network, not a {type(source).__name__}")
    try:
        return Path(source).read_bytes()
    except (OSError, ValueError) as error:
        raise ParseError(f"the model cannot be read: {error}") from None
