"""A run's outputs, as the helpers take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..api.model import Model
from ..core.errors import require
from ..runtime.arguments import TensorSpec

Outputs: TypeAlias = np.ndarray | Sequence[np.ndarray] | Mapping[str, np.ndarray]  # of a call, or of `run`


def require_model(model: object) -> None:
    require(isinstance(model, Model), f"this takes what `load` gives, not a {type(model).__name__}")


def chosen_outputs(model: Model, names: Sequence[str] | None) -> dict[str, TensorSpec]:
    specs = {spec.name: spec for spec in model.outputs}
    names = [names] if isinstance(names, str) else names or list(specs)
    require(set(names) <= set(specs), f"the outputs are {list(specs)}, not {names}")
    return {name: specs[name] for name in names}


def arrays_for(specs: Sequence[TensorSpec], outputs: Outputs, model: Model) -> list[np.ndarray]:
    if not isinstance(outputs, Mapping):
        arrays = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        count = len(model.outputs)
        require(len(arrays) == count, f"the model has {count} output(s), but {len(arrays)} are given")
        outputs = {spec.name: array for spec, array in zip(model.outputs, arrays, strict=True)}
    for spec in specs:
        array = outputs.get(spec.name)
        if not (isinstance(array, np.ndarray) and array.dtype == spec.dtype):
            require(False, f"output {spec.name!r} must be given as a run gives it: an array of {spec.dtype}")
    return [outputs[spec.name] for spec in specs]


def real_values(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if spec.quantization is None:
        return array
    scale, offset, axis = spec.quantization
    shape = () if axis is None else (-1, *[1] * (array.ndim - 1 - axis))
    return np.asarray((array - np.reshape(offset, shape)) * np.reshape(scale, shape), np.float32)
