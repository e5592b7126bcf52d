"""Arm NN's runtime, which holds several networks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..optimizer import OptimizedNetwork
from ..runtime.arguments import TensorSpec
from .model import Model


class Runtime:
    """Holds loaded networks by id. Any thread may call it."""

    def __init__(self) -> None:
        self._models: dict[int, Model] = {}
        self._ids = itertools.count()

    def load_network(self, network: OptimizedNetwork) -> int:
        """Packs and compiles; with free dimensions, that waits for the first run."""
        require(isinstance(network, OptimizedNetwork), "load_network takes the result of optimize")
        model, network_id = Model(network), next(self._ids)
        self._models[network_id] = model
        return network_id

    def unload_network(self, network_id: int) -> None:
        self._model(network_id)
        del self._models[network_id]

    def get_inputs(self, network_id: int) -> tuple[TensorSpec, ...]:
        return self._model(network_id).inputs

    def get_outputs(self, network_id: int) -> tuple[TensorSpec, ...]:
        return self._model(network_id).outputs

    def enqueue_workload(
        self,
        network_id: int,
        inputs: Mapping[str, np.typing.ArrayLike],
        out: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Runs the network, and waits for it. Outputs named in `out` are written there."""
        return self._model(network_id).run(inputs, out)

    def reset_state(self, network_id: int) -> None:
        self._model(network_id).reset_state()

    def _model(self, network_id: int) -> Model:
        if network_id not in self._models:
            raise InvalidArgumentError(f"no network is loaded with id {network_id!r}")
        return self._models[network_id]
