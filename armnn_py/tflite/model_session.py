"""An interpreter's subgraph, where the interpreter is given a `Model` in place of a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..api.model import Model
from ..runtime.arguments import TensorSpec
from .details import SubgraphFacts, TensorFacts, quantization_facts, signature_facts, tensor_details
from .errors import check
from .session import Session

_SIGNATURE = "serving_default"


def _facts(spec: TensorSpec) -> TensorFacts:
    scale, offset, axis = spec.quantization or ((), (), None)
    shape, marks = (tuple(free if n is None else n for n in spec.shape) for free in (1, -1))
    quantization = quantization_facts(np.ravel(scale), np.ravel(offset), axis or 0)
    return TensorFacts(spec.name, shape, marks, spec.dtype, *quantization)


class ModelSession(Session):
    """Its tensors are the inputs, and then the outputs."""

    def __init__(self, model: Model) -> None:
        self._given, specs, count = model, (*model.inputs, *model.outputs), len(model.inputs)
        inputs, outputs = list(range(count)), list(range(count, len(specs)))
        super().__init__(SubgraphFacts(list(map(_facts, specs)), inputs, outputs))
        ends = ({specs[index].name: index for index in indices} for indices in (inputs, outputs))
        self.signatures = {_SIGNATURE: signature_facts(0, *ends)}
        self._buffers = {index: np.zeros(x.shape, x.dtype) for index, x in enumerate(self.subgraph.tensors)}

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
            self._buffers[index] = np.zeros(shape, buffer.dtype)
            self._disconnect()

    def allocate(self) -> None:
        """Outputs of free sizes get their shapes in `invoke`."""
        outputs = list(zip(self._given.outputs, self.subgraph.outputs, strict=True))
        fixed = {spec.name: index for spec, index in outputs if None not in spec.shape}
        others = {spec.name: index for spec, index in outputs if None in spec.shape}
        self._connect(self._given, self.subgraph.inputs, fixed, others)

    def reset_variables(self) -> None:
        self._given.reset_state()

    def _find(self, index: int) -> np.ndarray:
        return self._buffers[index]
