"""Arm NN's own `.armnn` files. docs/armnn-files.md says what is read and written."""

from __future__ import annotations

from ..core.errors import ArmnnError, InvalidArgumentError, ParseError
from ..graph import Graph
from . import flatbuffer, schema
from .reading import ReadGraph, read_graph
from .writing import graph_record


def parse_armnn(content: bytes) -> ReadGraph:
    """Constants are views of `content`."""
    try:
        return read_graph(flatbuffer.decode(content, schema.GRAPH))
    except InvalidArgumentError as error:
        raise ParseError(f"the .armnn file is not valid: {error}") from None
    except ArmnnError:
        raise
    except (AttributeError, TypeError) as error:  # a FlatBuffer may leave out any table or vector
        raise ParseError("the .armnn file is not valid: a part that it needs is missing") from error


def to_armnn(graph: Graph) -> bytearray:
    return flatbuffer.encode(graph_record(graph), schema.GRAPH, schema.IDENTIFIER)
