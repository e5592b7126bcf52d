"""A subgraph of an interpreter's file: its input shapes, its variables, and the model for them."""

from __future__ import annotations

import contextlib
from typing import Any, TypeAlias

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError
from ..core.options import WholeSubgraph
from ..runtime.state import State
from .details import tensor_details
from .errors import BadCallError, BadValueError, as_litert, check
from .session import Session
from .source import Allocation, FileSource

Sizes: TypeAlias = tuple[int | None, ...]


class Variables:
    """They outlive a model and serve all signatures. While one model runs on and on, its state has them."""

    def __init__(self) -> None:
        self.holder: State | None = None
        self._values: dict[str, np.ndarray] = {}  # those that have left their start

    def taken_back(self) -> dict[str, np.ndarray]:
        if self.holder:
            self._values.update(self.holder.values)
            self.holder = None
        return self._values

    def lend(self, state: State) -> None:
        values = self.taken_back()
        for name, start in state.initial.items():
            if name not in values:
                values[name] = start.copy()
            elif (found := values[name]).shape != start.shape or found.dtype != start.dtype:
                raise BadCallError(
                    f"{name!r} holds {found.dtype}{list(found.shape)}, not {start.dtype}{list(start.shape)}"
                )
        state.update({name: values[name] for name in state.initial})
        self.holder = state


class FileSession(Session):
    def __init__(self, source: FileSource, index: int, variables: Variables, keeps_all: bool) -> None:
        super().__init__(source.subgraphs[index])
        self._source, self._index, self._variables, self._keeps_all = source, index, variables, keeps_all
        self._shapes = {k: self.subgraph.tensors[k].shape for k in self.subgraph.inputs}
        self._announced: dict[int, tuple[int, ...]] = {}  # for other tensors, since the last allocation
        self._allocation = Allocation({}, {}, {})
        self._latest: Model | None = None
        self._latest_shapes: dict[int, Sizes] = {}  # free wherever the allocated shapes have differed

    def details(self, index: int) -> dict[str, Any]:
        tensor = self.subgraph.tensors[index]
        shape: Any = self._allocation.shapes.get(index, tensor.shape)
        if None in shape:
            shape = self._buffers[index].shape if index in self._sized_by_data.values() else tensor.shape
        return tensor_details(index, tensor, self._shapes.get(index, self._announced.get(index, shape)))

    def resize(self, index: Any, size: Any, strict: bool) -> None:
        index, sizes = self._checked(index), np.asarray(size)
        tensor = self.subgraph.tensors[index]
        check(index in self._shapes or not tensor.is_constant, f"tensor {index} is a constant")
        valid = sizes.ndim == 1 and (not sizes.size or (sizes.dtype.kind in "iuf" and sizes.min() >= 0))
        check(valid and np.isfinite(sizes).all(), f"a shape is a list of sizes, not {size!r}")
        shape, marks = tuple(map(int, sizes)), tensor.shape_signature or tensor.shape
        if strict and (
            len(shape) != len(marks) or any(m not in (-1, n) for m, n in zip(marks, shape, strict=True))
        ):
            raise BadCallError(f"a strict resize changes only the -1 sizes of {marks}, not to {shape}")
        if index not in self._shapes:  # as in LiteRT, it holds until allocation works the shape out anew
            if shape != tuple(self.details(index)["shape"]):
                self._announced[index] = shape
                self._disconnect()
        elif shape != self._shapes[index]:
            self._shapes[index] = shape
            self._disconnect()

    def allocate(self) -> None:
        if self._model:
            return
        with as_litert():
            allocation = self._source.allocation(self._whole(self._shapes))
            model = self._loaded()
        self._allocation, self._announced = allocation, {}
        shapes, outputs = allocation.shapes, allocation.outputs
        ends = [
            *zip(self._shapes, model.inputs, strict=True),
            *((outputs.get(x.name), x) for x in model.outputs),
        ]
        for index, spec in ends:
            if index is not None:
                shape = tuple(size or 0 for size in shapes[index])
                if index not in self._buffers or self._buffers[index].shape != shape:
                    self._buffers[index] = np.zeros(shape, spec.dtype)
        fixed = {name: index for name, index in outputs.items() if None not in shapes[index]}
        others = {name: index for name, index in outputs.items() if name not in fixed}
        self._connect(model, list(self._shapes), fixed, others)
        self.reset_variables()

    def _whole(self, shapes: dict[int, Any]) -> WholeSubgraph:
        return WholeSubgraph(self._index, tuple(shapes.values()), self._keeps_all)

    def _loaded(self) -> Model:
        """Sizes that change become free dimensions, so that further resizing packs no weights."""
        general = {k: _widened(self._latest_shapes.get(k, shape), shape) for k, shape in self._shapes.items()}
        if self._latest and general == self._latest_shapes:
            return self._latest
        self._latest = None
        if general != self._shapes:
            with contextlib.suppress(ArmnnError):  # some graphs need their sizes
                self._latest, self._latest_shapes = self._source.model(self._whole(general)), general
        if not self._latest:
            self._latest = self._source.model(self._whole(self._shapes))
            self._latest_shapes = dict(self._shapes)
        return self._latest

    def reset_variables(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        for name in self._allocation.variables.values():
            self._variables.taken_back().pop(name, None)

    def _find(self, index: int) -> np.ndarray:
        tensor = self.subgraph.tensors[index]
        if tensor.is_constant and index not in self._shapes and index not in self._buffers:
            with as_litert():
                return self._source.constant(self._index, index)
        what = f"tensor {index} ({tensor.name!r})"
        if not self._model:
            raise BadValueError(f"{what} has no memory yet: call allocate_tensors()")
        if not (name := self._allocation.variables.get(index)):
            raise BadValueError(f"{what} is not kept: pass experimental_preserve_all_tensors=True")
        values = self._variables.taken_back()
        if name not in values or not values[name].flags.writeable:
            values[name] = values.get(name, self._model._state.initial[name]).copy()
        return values[name]

    def invoke(self) -> None:
        if self._model and self._model._state is not self._variables.holder:
            self._variables.lend(self._model._state)
        Session.invoke(self)  # `super` would take a twentieth of a tiny model's step


def _widened(known: Sizes, shape: Sizes) -> Sizes:
    if len(known) != len(shape):
        return shape
    return tuple(size if size == before else None for before, size in zip(known, shape, strict=True))
