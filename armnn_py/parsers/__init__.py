"""Model files to networks. A format's parser is imported when a file of that format is met."""

from __future__ import annotations

import re

from ..core.errors import InvalidArgumentError
from ..core.forking import importing, no_fork
from ..core.options import InputShapes, Options
from ..core.resources import preparing
from ..core.sources import HEAD_BYTES, Files, Source, Watched, files_of, refuse_other_formats
from ..graph import graph_of
from ..graph.copying import with_input_shapes
from ..network import Network, network_of, read_saved

# Arm NN leaves its identifier out. The offset of a FlatBuffer's root is small, and no ONNX file starts so.
_ARMNN = re.compile(rb"[\x04-\x40]\0\0\0(ARMN|(?![A-Za-z0-9]{4}))")


def parse(
    source: Source | Files, *, input_shapes: InputShapes | None = None, signature: str | None = None
) -> Network:
    """Reads a model from a path, bytes or `hf://owner/repo/file`. The format is read from the content."""
    files = Watched(files_of(source))
    with no_fork():
        return read(files, Options(input_shapes=input_shapes, signature=signature))


@preparing()
def read(files: Files, options: Options) -> Network:
    with files.open() as stream:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
        if head[4:10] == b'\0\0\0\0{"':  # safetensors: a 64-bit length, then JSON
            return _as_asked(read_saved(stream.read()), options)
        if head[4:8] == b"TFL3":
            with importing():
                from .tflite import parse_tflite

            return parse_tflite(stream.read(), options.input_shapes or {}, options.signature, options.outputs)
        refuse_other_formats(head)
        if _ARMNN.match(head):
            with importing():
                from ..armnn_format import parse_armnn

            return _as_asked(network_of(parse_armnn(stream.read()).graph), options)
        if options.signature is not None:
            raise InvalidArgumentError("only TFLite models have signatures")
        with importing():
            from .onnx import parse_onnx

        return parse_onnx(stream, files.open, options)


def _as_asked(network: Network, options: Options) -> Network:
    if options.signature is not None:
        raise InvalidArgumentError("a saved network has no signatures")
    shapes = options.input_shapes
    return network_of(with_input_shapes(graph_of(network), shapes)) if shapes else network
