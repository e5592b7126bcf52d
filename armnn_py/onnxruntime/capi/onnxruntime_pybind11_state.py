"""The exceptions, and the classes that ONNX Runtime defines in C++."""

# ruff: noqa: F401, F403 - every name imported here is exported
from ..binding import SessionIOBinding
from ..devices import *
from ..environment import *
from ..errors import *
from ..options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ..values import ModelMetadata, NodeArg, OrtValue, OrtValueVector
