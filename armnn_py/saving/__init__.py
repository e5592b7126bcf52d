"""Saved networks: a safetensors file with the graph as JSON. docs/saved-networks.md gives the format."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..core.errors import ArmnnError, InvalidArgumentError, ParseError, require
from ..graph import Graph
from ..layers.plumbing import Subnetwork
from . import container
from .reading import GraphReader
from .writing import GraphWriter

# What a document of the wrong structure raises on its way through the reader and the layers' own rules.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(network: Graph, path: str | os.PathLike[str], format: str) -> None:
    require(isinstance(path, str | os.PathLike), f"a network is saved to a path, not a {type(path).__name__}")
    require(format in ("safetensors", "armnn"), f"format is 'safetensors' or 'armnn', not {format!r}")
    if format == "armnn":
        from ..armnn_format import to_armnn

        _write_whole([to_armnn(network)], path)
    else:
        writer = GraphWriter(trusted=False)
        _write_whole(container.pack(writer.graph(network), writer.arrays), path)


def _write_whole(chunks: Iterable[Any], path: str | os.PathLike[str]) -> None:
    try:
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with temporary.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidArgumentError(f"the network cannot be saved to {os.fspath(path)}: {reason}") from None


def parse_saved(content: bytes, wrap: Callable[[Graph], Subnetwork], trusted: bool) -> Graph:
    """Constants are views of `content`. Only a trusted network may name a file to write to.

    `wrap` makes the network that a descriptor holds.
    """
    try:
        graph, arrays = container.unpack(content)
        return GraphReader(arrays, wrap, trusted).network(graph)
    except InvalidArgumentError as error:
        raise ParseError(f"the saved network is not valid: {error}") from None
    except ArmnnError:
        raise
    except _MALFORMED as error:
        raise ParseError(f"the saved network is malformed: {error!r}") from error


def to_bytes(network: Graph) -> bytes:
    """For pickles, whose reader trusts them anyway."""
    writer = GraphWriter(trusted=True)
    return b"".join(container.pack(writer.graph(network), writer.arrays))
