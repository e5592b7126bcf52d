"""One subgraph behind the interpreter: its input shapes, its buffers and the model that fills them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..api.model import Model, load
from ..core.errors import ArmnnError
from ..core.sizes.dims import Shape, is_fixed, symbol
from ..graph import graph_of
from ..network import Network
from ..parsers.tflite import convert
from ..parsers.tflite.reader import ModelFile, Signature
from ..parsers.tflite.scope import Scope
from ..parsers.tflite.tensors import checked_shape, constant_value
from .details import dtype_of, tensor_details
from .errors import BadCallError, BadValueError, as_litert, check, twin_of


@dataclass
class Shared:
    """What the subgraphs of one interpreter have in common."""

    file: ModelFile
    load_options: dict[str, Any]
    keep_all: bool
    state: dict[str, np.ndarray] = field(default_factory=dict)  # the variables that have left their start


class Session:
    def __init__(self, shared: Shared, index: int) -> None:
        self._shared, self._index = shared, index
        self.subgraph = subgraph = shared.file.subgraphs[index]
        self._inputs = {self._key(i): i for i in subgraph.inputs}
        self._shapes = {i: subgraph.tensors[i].shape for i in subgraph.inputs}
        self._announced: dict[int, tuple[int, ...]] = {}  # for other tensors, since the last allocation
        self._buffers: dict[int, np.ndarray] = {}
        self._scope: Scope | None = None  # the subgraph converted for the current shapes
        self._model: Model | None = None
        self._model_shapes: dict[str, Shape] = {}  # free wherever the allocated shapes have differed
        self._starts: dict[str, np.ndarray] = {}
        self._feeds: dict[str, np.ndarray] = {}
        self._results: dict[str, np.ndarray] = {}
        self._sized_by_data: dict[str, int] = {}  # outputs that get a new buffer in each run
        self._allocated = False

    def _key(self, index: int) -> str:
        """A tensor's name in the network. Names in the file may be empty or repeat."""
        return f"{self.subgraph.tensors[index].name} (tensor {index})"

    def _checked(self, index: Any) -> int:
        count = len(self.subgraph.tensors)
        if not (isinstance(index, int | np.integer) and 0 <= index < count):
            raise BadValueError(f"there is no tensor {index!r}: the subgraph has {count}")
        return int(index)

    def details(self, index: int) -> dict[str, Any]:
        record = self.subgraph.tensors[index]
        converted = self._scope.values.get(index) if self._scope else None
        shape = converted.shape if converted and converted.info.is_fixed else record.shape
        shape = self._announced.get(
            index, self._buffers[index].shape if index in self._sized_by_data.values() else shape
        )
        return tensor_details(index, record, self._shapes.get(index, shape))

    def resize(self, index: Any, size: Any, strict: bool) -> None:
        index, sizes = self._checked(index), np.asarray(size)
        check(
            index in self._shapes or not self.subgraph.tensors[index].data.size,
            f"tensor {index} is a constant",
        )
        valid = sizes.ndim == 1 and (not sizes.size or (sizes.dtype.kind in "iuf" and sizes.min() >= 0))
        check(valid and np.isfinite(sizes).all(), f"a shape is a list of sizes, not {size!r}")
        shape, record = tuple(map(int, sizes)), self.subgraph.tensors[index]
        marks = record.shape_signature or record.shape
        if strict and (
            len(shape) != len(marks) or any(m not in (-1, n) for m, n in zip(marks, shape, strict=True))
        ):
            raise BadCallError(f"a strict resize changes only the -1 sizes of {marks}, not to {shape}")
        if index not in self._shapes:  # as in LiteRT, it holds until allocation works the shape out anew
            if shape != tuple(self.details(index)["shape"]):
                self._announced[index], self._allocated = shape, False
        elif shape != self._shapes[index]:
            self._shapes[index], self._allocated = shape, False

    def allocate(self) -> None:
        if self._allocated:
            return
        shapes = {}
        with as_litert():
            for name, index in self._inputs.items():
                shapes[name] = checked_shape(self.subgraph.tensors[index]._replace(shape=self._shapes[index]))
            scope = self._convert(shapes)
            self._load(shapes, scope.network)
        self._scope, self._allocated, self._announced = scope, True, {}
        outputs = {self._key(index): index for index in self._readable(scope)}
        for index in (*self._inputs.values(), *outputs.values()):
            info = scope.tensor(index).info
            shape = tuple(size if is_fixed(size) else 0 for size in info.shape)
            if index not in self._buffers or self._buffers[index].shape != shape:
                self._buffers[index] = np.zeros(shape, info.dtype)
        self._sized_by_data = {name: i for name, i in outputs.items() if not scope.tensor(i).info.is_fixed}
        self._feeds = {name: self._buffers[index] for name, index in self._inputs.items()}
        self._results = {
            name: self._buffers[i] for name, i in outputs.items() if name not in self._sized_by_data
        }
        self.reset_variables()

    def _readable(self, scope: Scope) -> list[int]:
        wanted = [*self.subgraph.outputs, *(scope.values if self._shared.keep_all else ())]
        for signature in self._shared.file.signatures.values():
            wanted += signature.outputs.values() if signature.subgraph == self._index else ()
        return [index for index in dict.fromkeys(wanted) if index not in self._shapes]

    def _convert(self, shapes: dict[str, Shape]) -> Scope:
        """Variables become plain inputs and outputs, which outlive a model and serve all signatures."""
        scope = convert(self._shared.file, Signature(self._index, self._inputs, {}), shapes)
        for index in self._readable(scope):
            scope.network.add_output(self._key(index), scope.tensor(index))
        self._starts, graph_of(scope.network).initial_state = graph_of(scope.network).initial_state, {}
        return scope

    def _load(self, shapes: dict[str, Shape], fixed: Network) -> None:
        """Sizes that change become free dimensions, so that further resizing packs no weights."""
        general = {
            name: _widened(name, self._model_shapes.get(name, shape), shape) for name, shape in shapes.items()
        }
        if self._model is not None and general == self._model_shapes:
            return
        self._model, network = None, fixed
        if general != shapes:
            with contextlib.suppress(ArmnnError):  # some graphs need their sizes
                network = self._convert(general).network
        self._model = load(network, **self._shared.load_options)
        self._model_shapes = shapes if network is fixed else general

    def reset_variables(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        for index, record in enumerate(self.subgraph.tensors):
            if record.is_variable and self._scope:
                self._shared.state.pop(self._scope.variable_name(index), None)

    def buffer(self, index: Any) -> np.ndarray:
        """The array that holds a tensor's current values."""
        if self._allocated and type(index) is int and index in self._buffers:
            return self._buffers[index]
        index = self._checked(index)
        record = self.subgraph.tensors[index]
        if record.data.size and index not in self._shapes and index not in self._buffers:
            with as_litert():
                return constant_value(record, dtype_of(record))
        if not (self._allocated and self._scope):
            raise BadValueError(
                f"tensor {index} ({record.name!r}) has no memory yet: call allocate_tensors()"
            )
        if (name := self._scope.variable_name(index)) in self._starts:
            return self._shared.state.setdefault(name, self._starts[name].copy())
        check(
            index in self._buffers,
            f"tensor {index} ({record.name!r}) is not kept: pass experimental_preserve_all_tensors=True",
        )
        return self._buffers[index]

    def write(self, index: Any, value: Any) -> None:
        buffer, array = self.buffer(index), np.asarray(value)
        if array.shape != buffer.shape or array.dtype != buffer.dtype or not buffer.flags.writeable:
            what = f"cannot set tensor {index} ({self.subgraph.tensors[index].name!r})"
            check(buffer.flags.writeable, f"{what}: it is a constant")
            check(
                array.dtype.newbyteorder("=") == buffer.dtype,
                f"{what}: got {array.dtype}, expected {buffer.dtype}",
            )
            check(array.shape == buffer.shape, f"{what}: got shape {array.shape}, expected {buffer.shape}")
        buffer[...] = array

    def invoke(self) -> None:
        if not (self._allocated and self._model):
            raise BadCallError("call allocate_tensors() before invoke()")
        try:
            if not (self._starts or self._sized_by_data):
                self._model.run(self._feeds, self._results)
                return
            state = {name: self._shared.state.get(name, start) for name, start in self._starts.items()}
            results = self._model.run(self._feeds | state, self._results)
            self._shared.state.update({name: results[name] for name in state})
            self._buffers.update({index: results[name] for name, index in self._sized_by_data.items()})
        except ArmnnError as error:
            raise twin_of(error) from None


def _widened(name: str, known: Shape, shape: Shape) -> Shape:
    if len(known) != len(shape):
        return shape
    return tuple(
        size if size == known[axis] else symbol(f"{name}[{axis}]") for axis, size in enumerate(shape)
    )
