"""A planner as a pickle, for sizes that no stored plan serves. Only the code that wrote one reads it.

Its large arrays are blobs, and so are the very weights that the stored plans use.
"""

from __future__ import annotations

import functools
import io
import pickle
import zlib
from typing import Any

import numpy as np

from ..backend.options import BackendOptions
from ..backend.registry import get_backend
from ..backend.weights import WeightCache
from ..network import Network, network_of
from ..resources import no_full_collections
from ..runtime.planner import Planner
from .records import AddBlob, GetBlob

_SMALLEST_BLOB = 2048  # bytes


@no_full_collections()
def pickled(planner: Planner, add: AddBlob) -> bytes:
    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if type(value) is Network:
                return network_of, (value._graph,)
            if type(value) is np.ndarray and value.nbytes >= _SMALLEST_BLOB and not value.dtype.hasobject:
                return _array, (add(value), value.dtype, value.shape)
            return NotImplemented

    with planner.weights._frozen() as derived:
        content = planner.graph, planner.stages, list(planner.backends), derived
        Pickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(content)
    return zlib.compress(stream.getbuffer(), 1)


def _array(number: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    raise NotImplementedError  # it only lends its name to the function in `unpickled`


@no_full_collections()
def unpickled(content: Any, get: GetBlob, options: BackendOptions) -> Planner:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _array.__name__):
                return lambda number, dtype, shape: get(number).view(dtype).reshape(shape)
            return super().find_class(module, name)

    graph, stages, backend_ids, derived = Unpickler(io.BytesIO(zlib.decompress(content))).load()
    weights = WeightCache()
    for sources, key, value in derived:
        weights.get(sources, key, functools.partial(lambda made: made, value))
    return Planner(graph, stages, {key: get_backend(key, options) for key in backend_ids}, weights)
