"""The models behind a session. One is usual; a feed that `ann.load`'s model refuses may need another."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..description import Description
from ..errors import BackendUnavailableError, InvalidArgumentError, ParseError, UnsupportedError, require
from ..model import Model, load, load_compiled
from ..sources import is_compiled_file
from . import errors
from .options import SessionOptions
from .values import end_type, node_argument

if TYPE_CHECKING:
    from .editing import Run

_MOST_VARIANTS = 4


def _editing() -> Any:
    from . import editing  # with `onnx`, which a compiled or cached model does without

    return editing


class Engine:
    """`run` takes exactly `inputs`, and gives every output by name."""

    def __init__(
        self, source: str | bytes | Model, options: SessionOptions, load_options: Mapping[str, Any]
    ) -> None:
        self._source, self._load_options = source, dict(load_options)
        self._variant: Callable[[frozenset[str], bool], Run] | None = None  # `Model` makes its own
        self.run: Run
        try:
            if self._load_options.pop("trust_compiled", False) and is_compiled_file(source):
                assert not isinstance(source, Model)
                threads, seed = map(load_options.get, ("threads", "seed"))
                self._source = load_compiled(source, threads=threads, seed=seed)
            if isinstance(self._source, Model):
                problem = "sizes and initializers cannot be changed in a model that is compiled"
                require(not options._change_the_model, problem)
                self._adopt(self._source)
                self.run = self._source.run
            elif options._change_the_model or not self._load_directly(self._source):
                self._load_edited(self._source, options)
        except (ParseError, InvalidArgumentError, UnsupportedError, BackendUnavailableError) as error:
            raise self._error_type(error)(str(error)) from None

    def _is_onnx(self) -> bool:
        source = self._source
        return not (isinstance(source, Model) or is_compiled_file(source)) and bool(
            _editing().read_onnx(source)
        )

    def save(self, options: SessionOptions) -> None:
        if not self._is_onnx():
            path = options.optimized_model_filepath
            warnings.warn(f"{path} is not written: the model is not an ONNX file", stacklevel=3)
        else:
            _editing().save(_editing().edited(self._source, options), options)

    def _error_type(self, error: Exception) -> type[Exception]:
        if isinstance(error, ParseError):
            return errors.InvalidGraph if self._is_onnx() else errors.InvalidProtobuf
        kinds = {UnsupportedError: errors.NotImplemented, BackendUnavailableError: errors.EPFail}
        return next((v for k, v in kinds.items() if isinstance(error, k)), errors.InvalidArgument)

    def _load_directly(self, source: str | bytes) -> bool:
        """False for an ONNX model that may load once its inputs are known."""
        try:
            model = load(source, **self._load_options)
        except UnsupportedError:
            if self._is_onnx():
                return False
            raise
        self._adopt(model)
        self.run = model.run
        return True

    def _adopt(self, model: Model) -> None:
        self.description: Description = model._description
        self.inputs, self.outputs = (
            [node_argument(x.name, end_type(x.dtype), x.shape, model.dimension_names[x.name]) for x in specs]
            for specs in (model.inputs, model.outputs)
        )

    def _load_edited(self, source: str | bytes, options: SessionOptions) -> None:
        editor = _editing().Editor(_editing().edited(source, options), self._load_options)
        self._variant = functools.lru_cache(_MOST_VARIANTS)(editor.load_variant)
        self.run, found = editor.load()
        if isinstance(found, Model):
            self._adopt(found)
        else:
            self.description, self.inputs, self.outputs = found

    def run_unusual(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        """ONNX Runtime lets a feed replace a default, and give dimensions of one name different sizes.

        None if the feed does neither.
        """
        if self._variant is None:
            return None
        replaced = frozenset(feed.keys() & self.description.defaults.keys())
        sizes = {
            (name, size)
            for x in self.inputs
            for name, size in zip(x.shape, np.shape(feed[x.name]), strict=False)
            if isinstance(name, str)
        }
        conflicting = len(sizes) > len(dict(sizes)) and bool(self.description.axis_names)
        return self._variant(replaced, conflicting)(feed) if replaced or conflicting else None
