"""An interpreter's subgraph, where the interpreter is given a `Model` in place of a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..api.model import Model
from ..core.errors import ArmnnError
from ..parsers.tflite.reader import ModelFile, Signature, Subgraph, TensorRecord
from ..runtime.arguments import TensorSpec
from .details import tensor_details
from .errors import BadCallError, check, twin_of

_SIGNATURE = "serving_default"


def _record(spec: TensorSpec) -> TensorRecord:
    scale, offset, axis = spec.quantization or ((), (), None)
    shape, marks = (tuple(free if n is None else n for n in spec.shape) for free in (1, -1))
    return TensorRecord(
        spec.name, shape, marks, spec.dtype.name.upper(), np.zeros(0, np.uint8),
        np.ravel(scale), np.ravel(offset), axis or 0, False, None, "",
    )  # fmt: skip


class ModelSession:
    """Its tensors are the inputs, and then the outputs. It has `Session`'s methods."""

    def __init__(self, model: Model) -> None:
        self._model, specs, count = model, (*model.inputs, *model.outputs), len(model.inputs)
        inputs, outputs = list(range(count)), list(range(count, len(specs)))
        self.subgraph = Subgraph(list(map(_record, specs)), inputs, outputs, [])
        ends = ({specs[index].name: index for index in indices} for indices in (inputs, outputs))
        self.file = ModelFile([self.subgraph], {_SIGNATURE: Signature(0, *ends)})
        self._buffers = [
            np.zeros(x.shape, spec.dtype) for x, spec in zip(self.subgraph.tensors, specs, strict=True)
        ]
        self._fixed = {
            spec.name: self._buffers[k]
            for k, spec in enumerate(model.outputs, count)
            if None not in spec.shape
        }
        self._allocated = False

    def details(self, index: int) -> dict[str, Any]:
        return tensor_details(index, self.subgraph.tensors[index], self._buffers[index].shape)

    def resize(self, index: Any, size: Any, strict: bool) -> None:
        buffer, shape = self.buffer(index), tuple(np.ravel(size).tolist())
        marks = self.subgraph.tensors[index].shape_signature
        fits = len(shape) == len(marks) and all(
            isinstance(n, int) and n >= 0 and mark in (-1, n) for mark, n in zip(marks, shape, strict=True)
        )
        check(fits, f"tensor {index} was compiled with shape {marks}, and cannot get {shape}")
        if shape != buffer.shape and index in self.subgraph.inputs:
            self._buffers[index], self._allocated = np.zeros(shape, buffer.dtype), False

    def allocate(self) -> None:
        """Outputs of free sizes get their shapes in `invoke`."""
        self._allocated = True

    def reset_variables(self) -> None:
        self._model.reset_state()

    def buffer(self, index: Any) -> np.ndarray:
        count = len(self._buffers)
        check(
            isinstance(index, int | np.integer) and 0 <= index < count,
            f"there is no tensor {index!r} among {count}",
        )
        return self._buffers[index]

    def write(self, index: Any, value: Any) -> None:
        buffer, array = self.buffer(index), np.asarray(value)
        found, wanted = (array.dtype.name, array.shape), (buffer.dtype.name, buffer.shape)
        check(found == wanted, f"cannot set tensor {index}: got {found}, expected {wanted}")
        buffer[...] = array

    def invoke(self) -> None:
        if not self._allocated:
            raise BadCallError("call allocate_tensors() before invoke()")
        model = self._model
        try:
            results = model.run({x.name: self._buffers[k] for k, x in enumerate(model.inputs)}, self._fixed)
        except ArmnnError as error:
            raise twin_of(error) from None
        self._buffers[len(model.inputs) :] = results.values()
