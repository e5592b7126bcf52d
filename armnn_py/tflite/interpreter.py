"""The classes that a LiteRT program calls."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..api.model import Model, load_compiled
from ..core.backend_options import DEFAULT_BACKENDS
from ..core.sources import is_compiled_file
from .details import operator_details
from .errors import BadValueError, as_litert, check
from .file_session import FileSession, Variables
from .model_session import ModelSession
from .session import Session
from .source import FileSource

default_load_options: dict[str, Any] = {}  # set by `install`


class OpResolverType(enum.Enum):
    """Accepted and ignored: `backends` chooses the kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """The backends that a program asked of Arm NN's delegate."""

    def __init__(self, backends: tuple[str, ...]) -> None:
        self.backends = backends


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> Delegate:
    """Stands in for Arm NN's delegate and reads its `backends` option. No library is loaded."""
    check(
        "armnn" in Path(library).name.lower(), f"cannot load {library}: only Arm NN's delegate is understood"
    )
    names = (options or {}).get("backends", "").replace(",", " ").split()
    return Delegate(tuple(names or DEFAULT_BACKENDS))


class Interpreter:
    """Runs a .tflite model. As in LiteRT, one thread at a time may use an interpreter."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | Model | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *more_experimental: Any,
        backends: Sequence[str] | None = None,
        **experimental: Any,
    ) -> None:
        """`backends` is an order of preference, as for `load`. Other `experimental_` options are ignored.

        The content may be a `Model`, such as `load_compiled` gives. Its tensors are its inputs and outputs.
        """
        unknown = [name for name in experimental if not name.startswith("experimental_")]
        check(not unknown, f"Interpreter takes no arguments {unknown}")
        counted = num_threads is None or (isinstance(num_threads, int) and num_threads >= 1)
        check(counted, f"num_threads must be an int of at least 1, not {num_threads!r}")
        for delegate in experimental_delegates or ():
            check(isinstance(delegate, Delegate), f"{delegate!r} is not from this module's load_delegate")
            backends = backends or delegate.backends
        options = {"backends": backends or DEFAULT_BACKENDS, "threads": num_threads} | default_load_options
        source = model_content if model_path is None else model_path
        if options.pop("trust_compiled", False) and is_compiled_file(source):
            with as_litert():
                model_path, model_content = None, load_compiled(source, threads=options["threads"])  # type: ignore[arg-type]
        self._source: FileSource | None = None
        if isinstance(model_content, Model) and model_path is None:
            only = ModelSession(model_content)
            self._signatures, self._sessions = only.signatures, list[Session]([only])
        else:
            checked = _checked_source(model_path, model_content)
            with as_litert():
                self._source = file = FileSource(checked, options)
            shared = Variables(), bool(experimental_preserve_all_tensors)
            self._sessions = [FileSession(file, index, *shared) for index in range(len(file.subgraphs))]
            self._signatures = file.signatures
        self._main = self._sessions[0]

    def _session(self, index: int) -> Session:
        count = len(self._sessions)
        check(index in range(count), f"there is no subgraph {index!r}: the model has {count}")
        return self._sessions[index]

    def num_subgraphs(self) -> int:
        return len(self._sessions)

    def get_input_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.subgraph.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        return list(map(self._main.details, self._main.subgraph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        session = self._session(subgraph_index)
        return list(map(session.details, range(len(session.subgraph.tensors))))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        """Private in LiteRT too, but widely used, as is `_get_full_signature_list`."""
        if not self._source:
            return []
        subgraph = self._source.file.subgraphs[0]
        return [operator_details(index, subgraph) for index in range(len(subgraph.operators))]

    def _get_op_details(self, op_index: int) -> dict[str, Any]:
        subgraph = self._source.file.subgraphs[0] if self._source else None
        if not (subgraph and op_index in range(len(subgraph.operators))):
            raise BadValueError(f"there is no operator {op_index!r}")
        return operator_details(op_index, subgraph)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> dict[str, Any]:
        session = self._session(subgraph_index)
        check(tensor_index in range(len(session.subgraph.tensors)), f"there is no tensor {tensor_index!r}")
        return session.details(tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        """Takes effect at the next `allocate_tensors`. With `strict`, only free dimensions may change."""
        self._main.resize(input_index, tensor_size, strict)

    def allocate_tensors(self) -> None:
        """Compiles the model for the current input shapes."""
        self._main.allocate()

    def set_tensor(self, tensor_index: int, value: np.typing.ArrayLike) -> None:
        """Copies the value in. Its shape and dtype must be the tensor's."""
        self._main.write(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> np.ndarray:
        """A copy of the tensor's values."""
        session = self._session(subgraph_index) if subgraph_index else self._main
        return session.buffer(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], np.ndarray]:
        """A function that gives a view of the tensor's current buffer."""
        return lambda: self._main.buffer(tensor_index).view()

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        for session in self._sessions:
            session.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {"inputs": dict(each.inputs), "outputs": dict(each.outputs)}
            for key, each in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has one signature."""
        keys = list(self._signatures)
        return SignatureRunner(self, keys[0] if signature_key is None and len(keys) == 1 else signature_key)


class InterpreterWithCustomOps(Interpreter):
    """The registerers, which are native code for LiteRT, are not called. A custom operator that the parser
    does not know is refused by name when tensors are allocated."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)


class SignatureRunner:
    """Runs one signature: arrays by keyword in, a dict of new arrays out. Inputs are resized to fit."""

    def __init__(self, interpreter: Interpreter, signature_key: str | None = None) -> None:
        keys = list(interpreter._signatures)
        check(signature_key in keys, f"signature_key must be one of {keys}, not {signature_key!r}")
        signature = interpreter._signatures[str(signature_key)]
        self._session = interpreter._sessions[signature.subgraph]
        self._inputs, self._outputs = signature.inputs, signature.outputs

    def __call__(self, /, **inputs: np.typing.ArrayLike) -> dict[str, np.ndarray]:
        session = self._session
        check(
            inputs.keys() == self._inputs.keys(), f"the inputs are {list(self._inputs)}, not {list(inputs)}"
        )
        for name, value in inputs.items():
            session.resize(self._inputs[name], np.shape(value), strict=False)
        session.allocate()
        for name, value in inputs.items():
            session.write(self._inputs[name], value)
        session.invoke()
        return {name: session.buffer(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._session.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._session.details(index) for name, index in self._outputs.items()}


def _checked_source(path: Any, content: Any) -> Path | bytes:
    check((path is None) != (content is None), "give either model_path or model_content")
    if content is None:
        is_path = isinstance(path, str | os.PathLike)
        check(
            is_path and not os.path.isdir(path), f"model_path must be the path of a file, not {path!r:.200}"
        )
        return Path(os.fsdecode(path))
    check(isinstance(content, bytes | bytearray | memoryview), "model_content must be bytes")
    return bytes(content)
