"""The model behind a session."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..api.model import Model, load, load_compiled
from ..core.description import Description
from ..core.errors import (
    BackendUnavailableError,
    InvalidArgumentError,
    MissingPackageError,
    ParseError,
    UnsupportedError,
    require,
)
from ..core.forking import importing
from ..core.sources import is_compiled_file
from . import errors
from .options import SessionOptions
from .values import end_type, node_argument

if TYPE_CHECKING:
    from .editing import Run


def _editing() -> Any:
    with importing():
        from . import editing  # with `onnx`, which a compiled or cached model does without
    return editing


class Engine:
    """`run` takes `inputs`, and values for any defaults. It gives every output by name."""

    def __init__(
        self, source: str | bytes | Model, options: SessionOptions, load_options: Mapping[str, Any]
    ) -> None:
        self._source, self._load_options = source, dict(load_options)
        self.run: Run
        self.description: Description
        try:
            if self._load_options.pop("trust_compiled", False) and is_compiled_file(source):
                assert not isinstance(source, Model)
                threads, seed = map(load_options.get, ("threads", "seed"))
                self._source = load_compiled(source, threads=threads, seed=seed)
            if isinstance(self._source, Model):
                problem = "sizes and initializers cannot be changed in a model that is compiled"
                require(not options._change_the_model, problem)
                self._adopt(self._source)
            else:
                self._load(self._source, options)
        except MissingPackageError:
            raise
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

    def _load(self, source: str | bytes, options: SessionOptions) -> None:
        files = (
            _editing().as_files(_editing().edited(source, options)) if options._change_the_model else source
        )
        try:
            self._adopt(load(files, **self._load_options))
        except UnsupportedError:  # an ONNX model may load once its inputs are known
            if not self._is_onnx():
                raise
            found = _editing().for_each_feed(_editing().edited(source, options), self._load_options)
            self.run, self.description, self.inputs, self.outputs = found

    def _adopt(self, model: Model) -> None:
        self.run = model.run
        self.description = model._description
        self.inputs, self.outputs = (
            [node_argument(x.name, end_type(x.dtype), x.shape, model.dimension_names[x.name]) for x in specs]
            for specs in (model.inputs, model.outputs)
        )
