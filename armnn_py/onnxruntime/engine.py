"""The models behind a session. One is usual; a feed that `ann.load`'s model refuses may need another."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..description import Description
from ..errors import BackendUnavailableError, InvalidArgumentError, ParseError, UnsupportedError, require
from ..model import Model, load, load_compiled
from ..sources import is_compiled_file
from . import errors
from .options import SessionOptions
from .values import node_argument

if TYPE_CHECKING:
    from .editing import Editor, Run

_MOST_VARIANTS = 4


class Engine:
    """`run` takes exactly `inputs`, and gives every output by name."""

    def __init__(
        self, source: str | bytes | Model, options: SessionOptions, load_options: Mapping[str, Any]
    ) -> None:
        self._source, self._load_options, self._options = source, dict(load_options), copy.copy(options)
        edits: Any = [dict(x) for x in (options._sizes, options._denoted_sizes, options._initializers)]
        self._options._sizes, self._options._denoted_sizes, self._options._initializers = edits
        self._variant = functools.lru_cache(_MOST_VARIANTS)(self._load_variant)
        self.run: Run
        self._is_edited = False
        try:
            if self._load_options.pop("trust_compiled", False) and is_compiled_file(source):
                self._source = load_compiled(source, threads=load_options.get("threads"))  # type: ignore[arg-type]
            if isinstance(self._source, Model):
                require(
                    not any(edits), "sizes and initializers cannot be changed in a model that is compiled"
                )
                self._adopt(self._source)
                self.run = self._source.run
            elif any(edits) or not self._load_directly(self._source):
                self._load_edited()
        except (ParseError, InvalidArgumentError, UnsupportedError, BackendUnavailableError) as error:
            raise self._error_type(error)(str(error)) from None

    @functools.cached_property
    def _editor(self) -> Editor:
        from .editing import Editor  # with `onnx`, which a compiled or cached model does without

        assert not isinstance(self._source, Model)
        return Editor(self._source, self._options, self._load_options)

    def _error_type(self, error: Exception) -> type[Exception]:
        if isinstance(error, ParseError):
            return (
                errors.InvalidGraph
                if not is_compiled_file(self._source) and self._editor.is_onnx()
                else errors.InvalidProtobuf
            )
        kinds = {UnsupportedError: errors.NotImplemented, BackendUnavailableError: errors.EPFail}
        return next((v for k, v in kinds.items() if isinstance(error, k)), errors.InvalidArgument)

    def _load_directly(self, source: str | bytes) -> bool:
        """False for an ONNX model that may load once its inputs are known."""
        try:
            model = load(source, **self._load_options)
        except UnsupportedError:
            if self._editor.is_onnx():
                return False
            raise
        self._adopt(model)
        self.run = model.run
        return True

    def _adopt(self, model: Model) -> None:
        self.description: Description = model._description
        self.inputs, self.outputs = (
            [node_argument(x.name, x.dtype, x.shape, model.dimension_names[x.name]) for x in specs]
            for specs in (model.inputs, model.outputs)
        )

    def _load_edited(self) -> None:
        (self.run, found), self._is_edited = self._editor.load(), True
        if isinstance(found, Model):
            self._adopt(found)
        else:
            self.description, self.inputs, self.outputs = found

    def run_unusual(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        """ONNX Runtime lets a feed replace a default, and give dimensions of one name different sizes.

        None if the feed does neither.
        """
        if not self._is_edited:  # a `Model` takes such feeds itself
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

    def _load_variant(self, replaced: frozenset[str], unnamed: bool) -> Any:
        return self._editor.load_variant(replaced, unnamed)
