"""An interpreter's file. All that the parser says of it is cached, so that a warm start imports no parser."""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..api.loading import Fingerprinted, held
from ..api.model import Model, load
from ..core.cache import read_cached, write_cached
from ..core.forking import importing
from ..core.input_shapes import public_shape
from ..core.options import Options, WholeSubgraph
from ..core.resources import limits
from ..core.sources import OWN, is_compiled_file, refuse_other_formats
from ..core.tuples import NamedTuple
from ..storing.digests import release
from .details import file_facts

if TYPE_CHECKING:
    from ..parsers.tflite.reader import ModelFile

T = TypeVar("T")
_SECTION = "interpreters"


class Allocation(NamedTuple):
    """What follows from the shapes of a subgraph's inputs. Tensors go by their indices."""

    shapes: dict[int, tuple[int | None, ...]]  # None is a size that data decides
    outputs: dict[str, int]  # by their names in the model
    variables: dict[int, str]  # the names of their states


class FileSource:
    """It holds the content, so the file may change or go."""

    def __init__(self, source: str | os.PathLike[str] | bytes, load_options: dict[str, Any]) -> None:
        self._load_options = load_options
        self._files = held(
            source, Options(load_options["backends"]).frozen(), load_options.get("cache", True)
        )
        self.subgraphs, self.signatures = self._remembered("facts", lambda: file_facts(self.file))

    @functools.cached_property
    def file(self) -> ModelFile:
        if is_compiled_file(content := self._files.contents[OWN]):
            refuse_other_formats(content)
        return _parser().read(content)

    def constant(self, subgraph: int, index: int) -> np.ndarray:
        dtype = self.subgraphs[subgraph].tensors[index].dtype
        return _parser().tensors.constant_value(self.file.subgraphs[subgraph].tensors[index], dtype)

    def allocation(self, whole: WholeSubgraph) -> Allocation:
        """Raises if the shapes do not fit the subgraph."""

        def converted() -> Allocation:
            scope, outputs = _parser().convert_whole(self.file, whole)
            tensors = scope.values | {index: scope.tensor(index) for index in outputs.values()}
            names = {index: scope.variable_name(index) for index in range(len(scope.subgraph.tensors))}
            return Allocation(
                {index: public_shape(tensor.shape) for index, tensor in tensors.items()},
                outputs,
                {index: name for index, name in names.items() if name in scope.conversion.states},
            )

        return self._remembered(whole, converted)

    def model(self, whole: WholeSubgraph) -> Model:
        return load(self._files, signature=whole, **self._load_options)  # type: ignore[arg-type]

    def _remembered(self, question: object, answer: Callable[[], T]) -> T:
        if not isinstance(self._files, Fingerprinted):
            return answer()
        key = repr([release(), limits, self._files.fingerprint.digest, question])
        if known := read_cached(_SECTION, key):
            return pickle.loads(known)
        write_cached(_SECTION, key, pickle.dumps(found := answer()))
        return found


def _parser() -> ModuleType:
    with importing():
        from ..parsers import tflite
    return tflite
