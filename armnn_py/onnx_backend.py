"""ONNX's backend interface, so that its test suite and tools run on this engine."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .api.model import Model, load
from .core.errors import NeedsSizes, require
from .optimizer import DEFAULT_BACKENDS
from .parsers.builder import NeedsInputs
from .parsers.onnx import declared_dtype, fed_inputs, translate

__all__ = [
    "ArmnnBackend",
    "ArmnnBackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
_MAX_MODELS = 16


def with_bfloats(array: np.ndarray) -> np.ndarray:
    """A model gives bfloat16 as its bits, where ONNX's tools have a dtype for it."""
    if array.dtype != np.uint16:
        return array
    return array.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))


class ArmnnBackendRep(BackendRep):
    """A prepared model. If inputs decide shapes or axes, it is loaded once for each value that they take."""

    def __init__(self, model: onnx.ModelProto, backends: Sequence[str], options: Mapping[str, Any]) -> None:
        self._proto, self._backends, self._options = model, backends, options
        self._dtypes = {entry.name: declared_dtype(entry) for entry in fed_inputs(model)}
        fed = self._dtypes.keys()
        self._defaults = {x.name: x for x in model.graph.input if x.name not in fed}  # these may be fed too
        self._results = namedtupledict("Outputs", [entry.name for entry in model.graph.output])
        self._specialized = functools.lru_cache(_MAX_MODELS)(self._load_for)
        self._deciding: frozenset[str] = frozenset()
        self._general: Model | None = None
        with contextlib.suppress(NeedsInputs, NeedsSizes):
            self._general = load(translate(model, {}), backends, **options)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the graph's order or a dict; gives a tuple that the outputs' names also index."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            require(
                len(values) == len(self._dtypes), f"the inputs are {list(self._dtypes)}, not {len(values)}"
            )
            inputs = dict(zip(self._dtypes, values, strict=True))
        valid = self._dtypes.keys() <= inputs.keys() <= {*self._dtypes, *self._defaults}
        require(valid, f"the inputs are {list(self._dtypes)}, not {list(inputs)}")
        model = (len(inputs) == len(self._dtypes) and self._general) or self._model_for(inputs)
        results = model.run({spec.name: inputs[spec.name] for spec in model.inputs}).values()
        return self._results(*map(with_bfloats, results))

    def _model_for(self, inputs: Mapping[str, Any]) -> Model:
        while True:
            deciding = self._deciding.union(self._defaults)
            key = [
                (name, np.shape(x), self._content(name, x) if name in deciding else None)
                for name, x in inputs.items()
            ]
            try:
                return self._specialized(tuple(key))
            except NeedsInputs as error:
                self._deciding = deciding.union(error.inputs)
                if self._deciding == deciding:
                    raise

    def _content(self, name: str, value: Any) -> bytes:
        return np.asarray(value, with_bfloats(np.empty(0, self._dtype(name))).dtype).tobytes()

    def _dtype(self, name: str) -> np.dtype:
        return self._dtypes[name] if name in self._dtypes else declared_dtype(self._defaults[name])

    def _load_for(self, key: Sequence[tuple[str, tuple[int, ...], bytes | None]]) -> Model:
        shapes = {name: shape for name, shape, content in key if content is None}
        constants = {
            name: np.frombuffer(content, self._dtype(name)).reshape(shape)
            for name, shape, content in key
            if content is not None
        }
        return load(translate(self._proto, shapes, constants=constants), self._backends, **self._options)


class ArmnnBackend(Backend):
    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        backends: Sequence[str] = DEFAULT_BACKENDS,
        **kwargs: Any,
    ) -> ArmnnBackendRep:
        """`backends` and `threads` are as for `load`. Other keywords (the test runner's) are ignored."""
        require(
            isinstance(model, onnx.ModelProto), f"prepare takes a ModelProto, not a {type(model).__name__}"
        )
        require(
            cls.supports_device(device), f"the device must be 'CPU', not {device!r}; pass backends for a GPU"
        )
        return ArmnnBackendRep(model, backends, {"threads": kwargs.get("threads")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is the newest unless given."""
        names = [name for name in node.input if name]
        require(len(names) == len(inputs), f"the inputs are {names}, not {len(inputs)}")
        given = (
            inputs if isinstance(inputs, Mapping) else dict(zip(names, map(np.asarray, inputs), strict=True))
        )
        sources = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", sources, results), opset_imports=[opset]
        )
        return cls.prepare(model, device, **kwargs).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = ArmnnBackend.is_compatible
prepare = ArmnnBackend.prepare
run_model = ArmnnBackend.run_model
run_node = ArmnnBackend.run_node
supports_device = ArmnnBackend.supports_device
