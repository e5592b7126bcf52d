"""Model files to networks. A format's parser is imported when a file of that format is met."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import BinaryIO

from ..errors import InvalidArgumentError, UnsupportedError
from ..graph import graph_of
from ..graph.copying import with_input_shapes
from ..network import Network, network_of, read_saved
from ..resources import preparing
from ..sources import HEAD_BYTES, InputShapes, Locate, Reading, Source, open_source, refuse_other_formats

# Arm NN leaves its identifier out. The offset of a FlatBuffer's root is small, and no ONNX file starts so.
_ARMNN = re.compile(rb"[\x04-\x40]\0\0\0(ARMN|(?![A-Za-z0-9]{4}))")


def parse(
    source: Source, *, input_shapes: InputShapes | None = None, signature: str | None = None
) -> Network:
    """Reads a model from a path, bytes or `hf://owner/repo/file`. The format is read from the content."""
    return read(*open_source(source), input_shapes, signature, Reading())


@contextlib.contextmanager
def _needing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"reading this model needs the package {error.name}; without it, only `load_compiled` works"
        ) from None


@preparing()
@_needing_packages()
def read(
    stream: BinaryIO,
    locate: Locate | None,
    input_shapes: InputShapes | None,
    signature: str | None,
    reading: Reading,
) -> Network:
    with stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        if head[4:10] == b'\0\0\0\0{"':  # safetensors: a 64-bit length, then JSON
            return _as_asked(read_saved(stream.read()), input_shapes, signature)
        if head[4:8] == b"TFL3":
            from .tflite import parse_tflite

            return parse_tflite(stream.read(), input_shapes or {}, signature)
        refuse_other_formats(head)
        if _ARMNN.match(head):
            from ..armnn_format import parse_armnn

            return _as_asked(network_of(parse_armnn(stream.read()).graph), input_shapes, signature)
        if signature is not None:
            raise InvalidArgumentError("only TFLite models have signatures")
        from .onnx import parse_onnx

        return parse_onnx(stream, input_shapes or {}, locate, *reading)


def _as_asked(network: Network, input_shapes: InputShapes | None, signature: str | None) -> Network:
    if signature is not None:
        raise InvalidArgumentError("a saved network has no signatures")
    return network_of(with_input_shapes(graph_of(network), input_shapes)) if input_shapes else network
