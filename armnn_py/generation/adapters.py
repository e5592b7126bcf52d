"""LoRA adapters: values for a model's inputs, in ONNX Runtime's .onnx_adapter files."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..api.loading import package_from, store_if_due
from ..api.model import Model
from ..armnn_format.flatbuffer import FlatTable, FlatTables, Numbers, Scalar, Text, decode
from ..core.errors import ParseError, UnsupportedError, require
from ..core.forking import no_fork
from ..core.resources import no_full_collections

_IDENTIFIER, _VERSION = b"TORT", 1
_PARAMETER = FlatTable({"name": Text(), "dims": Numbers("<i8"), "type": Scalar("i"), "bytes": Numbers("u1")})
_ADAPTER = FlatTable({
    "format": Scalar("i"), "adapter": Scalar("i"), "model": Scalar("i"), "parameters": FlatTables(_PARAMETER),
})  # fmt: skip
_TYPES = {1: "<f4", 2: "u1", 3: "i1", 5: "<i2", 6: "<i4", 7: "<i8", 9: "?", 10: "<f2", 11: "<f8", 16: "<u2"}


def read_adapter(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """An .onnx_adapter file's arrays by name: inputs for `Model.run`, `Generator` or `generate_batch`."""
    require(isinstance(path, str | os.PathLike), f"an adapter is a path, not a {type(path).__name__}")
    try:
        content = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise ParseError(f"the adapter cannot be read: {error}") from None
    if content[4:8] != _IDENTIFIER:
        raise ParseError(f"{path} is not an .onnx_adapter file")
    adapter, arrays = decode(content, _ADAPTER), {}
    if adapter["format"] != _VERSION:
        raise UnsupportedError(f"the adapter's format has version {adapter['format']}, not {_VERSION}")
    for each in adapter["parameters"] or ():
        name, shape = each["name"], () if each["dims"] is None else each["dims"].tolist()
        if each["type"] not in _TYPES:
            raise UnsupportedError(f"the adapter's {name!r} has ONNX's type {each['type']}")
        try:
            stored = b"" if each["bytes"] is None else each["bytes"]
            arrays[name] = np.frombuffer(stored, _TYPES[each["type"]]).reshape(shape).copy()
        except ValueError:
            raise ParseError(f"the adapter's {name!r} does not have the bytes of shape {shape}") from None
    return arrays


def taking(model: Model, names: Collection[str]) -> Model:
    """The model itself, or its variant in which the named inputs are not compiled as their defaults."""
    fed = tuple(sorted(model._description.defaults.keys() & names))
    if not (fed and model._variants):
        return model
    if (key := ("taking", fed)) not in model._steps:
        with no_fork(), no_full_collections():
            options, files = model._package.options._replace(fed=fed), model._variants.snapshot.files()
            package = package_from(files, options, model._variants.cache).package
            model._steps.setdefault(key, Model._of(package, None, model._config))
            store_if_due(package)
    return model._steps[key]
