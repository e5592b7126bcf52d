"""One subgraph behind the interpreter: the buffers of its tensors, and the model that fills them."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError
from .details import SubgraphFacts
from .errors import BadCallError, BadValueError, twin_of


class Session(abc.ABC):
    def __init__(self, subgraph: SubgraphFacts) -> None:
        self.subgraph = subgraph
        self._buffers: dict[int, np.ndarray] = {}
        self._ready: dict[int, np.ndarray] = {}  # the buffers, from an allocation until the next resize
        self._model: Model | None = None  # likewise
        self._sized_by_data: dict[str, int] = {}  # outputs that get a new buffer in each run

    @abc.abstractmethod
    def details(self, index: int) -> dict[str, Any]: ...

    @abc.abstractmethod
    def resize(self, index: Any, size: Any, strict: bool) -> None: ...

    @abc.abstractmethod
    def allocate(self) -> None: ...

    @abc.abstractmethod
    def reset_variables(self) -> None: ...

    @abc.abstractmethod
    def _find(self, index: int) -> np.ndarray:
        """`buffer`, for a tensor that is not ready."""

    def _connect(
        self, model: Model, inputs: list[int], fixed: Mapping[str, int], others: dict[str, int]
    ) -> None:
        """Ends an allocation. Takes the indices of the inputs, and of outputs of fixed and other sizes."""
        self._feeds = {spec.name: self._buffers[k] for spec, k in zip(model.inputs, inputs, strict=True)}
        self._results = {name: self._buffers[index] for name, index in fixed.items()}
        self._arrays: list[Any] = [
            *self._feeds.values(),
            *(self._results.get(spec.name) for spec in model.outputs),
        ]
        self._model, self._ready, self._sized_by_data = model, self._buffers, others

    def _disconnect(self) -> None:
        self._model, self._ready = None, {}

    def _checked(self, index: Any) -> int:
        count = len(self.subgraph.tensors)
        if not (isinstance(index, int | np.integer) and 0 <= index < count):
            raise BadValueError(f"there is no tensor {index!r}: the subgraph has {count}")
        return int(index)

    def buffer(self, index: Any) -> np.ndarray:
        """The array that holds a tensor's current values."""
        if type(index) is int and index in self._ready:
            return self._ready[index]
        index = self._checked(index)
        return self._ready[index] if index in self._ready else self._find(index)

    def write(self, index: Any, value: Any) -> None:
        buffer = self._ready.get(index) if type(index) is int and type(value) is np.ndarray else None
        if buffer is None or value.dtype is not buffer.dtype or value.shape != buffer.shape:
            buffer, value = self.buffer(index), np.asarray(value)
            if not buffer.flags.writeable:
                self._refuse(index, "it is a constant")
            if value.dtype != buffer.dtype and value.dtype.newbyteorder("=") != buffer.dtype:
                self._refuse(index, f"got {value.dtype}, expected {buffer.dtype}")
            if value.shape != buffer.shape:
                self._refuse(index, f"got shape {value.shape}, expected {buffer.shape}")
        buffer[...] = value

    def _refuse(self, index: int, reason: str) -> NoReturn:
        raise BadValueError(f"cannot set tensor {index} ({self.subgraph.tensors[index].name!r}): {reason}")

    def invoke(self) -> None:
        if (model := self._model) is None:
            raise BadCallError("call allocate_tensors() before invoke()")
        try:
            if not model._loaded.ran_by_entry(self._arrays, model._state):
                results = model.run(self._feeds, self._results)
                for name, index in self._sized_by_data.items():
                    self._buffers[index] = results[name]
        except ArmnnError as error:
            raise twin_of(error) from None
