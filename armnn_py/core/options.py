"""All that decides, beside its files, what `load` makes of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .backend_options import DEFAULT_BACKENDS, BackendOptions
from .picture import Picture
from .tuples import NamedTuple

InputShapes: TypeAlias = Mapping[str, Sequence[int | None]]


class WholeSubgraph(NamedTuple):
    """In a signature's place: a TFLite subgraph as an `Interpreter` runs it."""

    number: int
    shapes: tuple[tuple[int | None, ...], ...]  # of its inputs, whatever the file says; None is free
    keeps_all: bool  # whether inner tensors are outputs too


class Options(NamedTuple):
    """One value goes from `load` to the parser, the optimizer and the backends, and is the cache's key."""

    backends: Sequence[str] = DEFAULT_BACKENDS
    backend_options: BackendOptions = BackendOptions()
    input_shapes: InputShapes | None = None
    signature: str | WholeSubgraph | None = None
    precision: str = "float32"
    outputs: Sequence[str] | None = None  # the tensors that the graph is cut to
    fed: Sequence[str] = ()  # ONNX inputs whose initializers are left out
    untied: bool = False  # ONNX dimensions of one name may differ
    picture: Picture | None = None

    def frozen(self) -> Options:
        """A copy that shares no list or dict with the caller. What is malformed is left to be refused."""
        shapes = self.input_shapes
        if isinstance(shapes, Mapping):
            shapes = {name: _as_tuple(shape) for name, shape in shapes.items()}
        return self._replace(
            backends=_as_tuple(self.backends),
            input_shapes=shapes,
            outputs=self.outputs and tuple(self.outputs),
        )


def _as_tuple(values: Sequence) -> Sequence:
    return tuple(values) if isinstance(values, list) else values
