"""Model files to networks. A format's parser is imported when a file of that format is met."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ..errors import InvalidArgumentError
from ..network import Network
from ..resources import preparing
from .sources import HEAD_BYTES, Source, open_source, refuse_other_formats

InputShapes: TypeAlias = Mapping[str, Sequence[int | None]]


@preparing()
def parse(
    source: Source, *, input_shapes: InputShapes | None = None, signature: str | None = None
) -> Network:
    """Reads a model from a path, bytes or `hf://owner/repo/file`. The format is read from the content."""
    stream, locate = open_source(source)
    with stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        if head[4:10] == b'\0\0\0\0{"':  # safetensors: a 64-bit length, then JSON
            return _parse_saved(stream.read(), input_shapes, signature)
        if head[4:8] == b"TFL3":
            from .tflite import parse_tflite

            return parse_tflite(stream.read(), input_shapes or {}, signature)
        refuse_other_formats(head)
        if signature is not None:
            raise InvalidArgumentError("only TFLite models have signatures")
        from .onnx import parse_onnx

        return parse_onnx(stream, input_shapes or {}, locate)


def _parse_saved(content: bytes, input_shapes: InputShapes | None, signature: str | None) -> Network:
    from ..input_shapes import fixed_dimensions
    from ..saving import parse_saved

    if signature is not None:
        raise InvalidArgumentError("a saved network has no signatures")
    network = parse_saved(content)
    declared = {name: tensor.shape for name, tensor in network._inputs.items()}
    return network._bind(fixed_dimensions(declared, input_shapes)) if input_shapes else network
