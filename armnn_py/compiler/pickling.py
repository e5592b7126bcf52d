"""A planner's graphs and packed weights as a pickle, whose large arrays lie apart from it."""

from __future__ import annotations

import io
import pickle
import zlib
from typing import Any

import numpy as np

from ..core.resources import no_full_collections
from ..core.sizes.dims import Dim, Numbering
from ..network import Network, network_of
from ..runtime.package import StoredPlanner

_SMALLEST_APART = 2048  # bytes


@no_full_collections()
def pickled(content: object) -> StoredPlanner:
    arrays, numbering, read_size = list[np.ndarray](), Numbering(), Numbering().size

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is Network:
                return network_of, (value._graph,)
            if type(value) is Dim:
                return read_size, numbering.plain(value)
            if type(value) is np.ndarray and value.nbytes >= _SMALLEST_APART and not value.dtype.hasobject:
                arrays.append(value)
                return _array, (len(arrays) - 1, value.dtype, value.shape)
            return NotImplemented

    Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(content)
    return StoredPlanner(zlib.compress(stream.getbuffer(), 1), arrays)


def _array(number: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    raise NotImplementedError  # it only lends its name to the function in `unpickled`


@no_full_collections()
def unpickled(stored: StoredPlanner) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _array.__name__):
                return lambda number, dtype, shape: stored.arrays[number].view(dtype).reshape(shape)
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(zlib.decompress(memoryview(stored.content)))).load()  # type: ignore[arg-type]
