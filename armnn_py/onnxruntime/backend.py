"""`onnxruntime.backend`: ONNX's backend interface, for a model given as a session takes it."""

from __future__ import annotations

from typing import Any

import onnx
from onnx.backend.base import BackendRep

# These are absolute, since after `install` this file is also imported as `onnxruntime.backend`.
from armnn_py.onnx_backend import is_compatible, supports_device
from armnn_py.onnxruntime import InferenceSession, RunOptions, SessionOptions

__all__ = ["is_compatible", "prepare", "run", "supports_device"]


class OnnxRuntimeBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes the one input, or a list of them. The keywords are fields of `RunOptions`."""
        names = [x.name for x in self._session.get_inputs()]
        feed = dict(zip(names, inputs if isinstance(inputs, list) else [inputs], strict=False))
        return self._session.run(None, feed, _filled(RunOptions(), kwargs))


def _filled(options: Any, fields: dict[str, Any]) -> Any:
    for name, value in fields.items():
        if hasattr(options, name):
            setattr(options, name, value)
    return options


def prepare(model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
    """The keywords are fields of `SessionOptions`."""
    if not supports_device(device or "CPU"):
        raise RuntimeError(f"the device must be 'CPU', not {device!r}")
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    if not isinstance(model, InferenceSession | OnnxRuntimeBackendRep):
        model = InferenceSession(model, _filled(SessionOptions(), kwargs))
    return OnnxRuntimeBackendRep(model) if isinstance(model, InferenceSession) else model


def run(model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> Any:
    return prepare(model, device, **kwargs).run(inputs, **kwargs)
