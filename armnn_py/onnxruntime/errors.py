"""ONNX Runtime's exceptions. Each is also an `ArmnnError`."""

from __future__ import annotations

from ..core.errors import ArmnnError


class Fail(ArmnnError):
    """A session cannot be made or run, for a reason that has no type of its own."""


class InvalidArgument(ArmnnError):
    """An input, an output's name or an option is wrong."""


class NoSuchFile(ArmnnError):
    """The model's path leads to no file."""


class InvalidProtobuf(ArmnnError):
    """The file is not a model."""


class InvalidGraph(ArmnnError):
    """The file is an ONNX model, but breaks ONNX's rules."""


class NotImplemented(ArmnnError):
    """The model needs an operator or a type that this engine lacks."""


class RuntimeException(ArmnnError):
    """Never raised; programs name it in `except`."""


class EPFail(ArmnnError):
    """No backend that was asked for is available."""


class EngineError(ArmnnError):
    """Never raised; programs name it in `except`."""


class NoModel(ArmnnError):
    """Never raised; programs name it in `except`."""


class ModelLoaded(ArmnnError):
    """Never raised; programs name it in `except`."""


class ModelLoadCanceled(ArmnnError):
    """The session's options say to cancel its load."""
