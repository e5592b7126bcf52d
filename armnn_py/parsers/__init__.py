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
    if content[4:10] == b'\0\0\0\0{"':  # safetensors: a 64-bit length, then JSON
        return _parse_saved(content, input_shapes, signature)
    if content[4:8] == b"TFL3":
        from .tflite import parse_tflite

        return parse_tflite(content, input_shapes or {}, signature)
    raise ParseError("this is not a TFLite model")


def _parse_saved(content: bytes, input_shapes: InputShapes | None, signature: str | None) -> Network:
    from ..input_shapes import fixed_dimensions
    from ..saving import parse_saved

    if signature is not None:
        raise InvalidArgumentError("a saved network has no signatures")
    network = parse_saved(content)
    declared = {name: tensor.shape for name, tensor in network._inputs.items()}
    return network._bind(fixed_dimensions(declared, input_shapes)) if input_shapes else network


def _read(source: Source) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"a model is a path, bytes or a Network, not a {type(source).__name__}")
    try:
        return Path(source).read_bytes()
    except (OSError, ValueError) as error:
        raise ParseError(f"the model cannot be read: {error}") from None
