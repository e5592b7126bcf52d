"""`load` and `Model`: from a file to results in two calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .backend.base import BackendOptions
from .errors import require
from .input_shapes import fixed_dimensions
from .network import Network
from .optimizer import DEFAULT_BACKENDS, OptimizedNetwork, OptimizerOptions, optimize
from .optimizer.assignment import Placement
from .parsers import InputShapes, Source, parse
from .runtime.loaded import LoadedNetwork, TensorSpec


class Model:
    """A network ready to run. Any number of threads may call it."""

    def __init__(self, network: OptimizedNetwork) -> None:
        require(isinstance(network, OptimizedNetwork), "Model takes the result of optimize; see load")
        self._loaded = LoadedNetwork(network)
        self.inputs: tuple[TensorSpec, ...] = self._loaded.inputs
        self.outputs: tuple[TensorSpec, ...] = self._loaded.outputs
        self.placement: tuple[Placement, ...] = network.placement

    def run(self, inputs: Mapping[str, np.typing.ArrayLike]) -> dict[str, np.ndarray]:
        """Gives a new array for each output, in the order of `outputs`."""
        return self._loaded.run_named(inputs)

    def __call__(self, *inputs: np.typing.ArrayLike) -> Any:
        """Takes the inputs in order. Gives the one output, or a tuple of them."""
        outputs = self._loaded.run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset_state(self) -> None:
        """Puts recurrent state back to how it was loaded."""
        self._loaded.reset_state()


def load(
    source: Source | Network,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
) -> Model:
    """Reads, optimizes and compiles a model given as a path, as bytes or as a `Network`.

    `backends` is an order of preference. `input_shapes` fixes free dimensions. `signature` picks one of a
    TFLite file's signatures.
    """
    options = OptimizerOptions(backend_options=BackendOptions(threads=threads))
    if not isinstance(source, Network):
        network = parse(source, input_shapes=input_shapes, signature=signature)
    elif input_shapes:
        declared = {name: tensor.shape for name, tensor in source._inputs.items()}
        network = source._bind(fixed_dimensions(declared, input_shapes))
    else:
        network = source
    return Model(optimize(network, backends, options))
