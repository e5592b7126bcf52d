"""The classes that ONNX Runtime defines in Python."""

# ruff: noqa: F401 - every name imported here is exported
from ..binding import IOBinding
from ..devices import OrtDevice
from ..session import InferenceSession
from ..values import OrtValue
