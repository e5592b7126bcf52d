"""Runs optimized networks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InvalidArgumentError, require
from .arguments import TensorSpec
from .loaded import LoadedNetwork

if TYPE_CHECKING:
    from ..optimizer import OptimizedNetwork


class Runtime:
    """Holds loaded networks by id. Any thread may call it."""

    def __init__(self) -> None:
        self._networks: dict[int, LoadedNetwork] = {}
        self._ids = itertools.count()

    def load_network(self, network: OptimizedNetwork) -> int:
        """Packs and compiles; with free dimensions, that waits for the first run."""
        from ..optimizer import OptimizedNetwork  # a model that is compiled already needs neither
        from .planner import compiled_network

        require(isinstance(network, OptimizedNetwork), "load_network takes the result of optimize")
        loaded = LoadedNetwork(compiled_network(network))
        network_id = next(self._ids)
        self._networks[network_id] = loaded
        return network_id

    def unload_network(self, network_id: int) -> None:
        self._loaded(network_id)
        del self._networks[network_id]

    def get_inputs(self, network_id: int) -> tuple[TensorSpec, ...]:
        return self._loaded(network_id).inputs

    def get_outputs(self, network_id: int) -> tuple[TensorSpec, ...]:
        return self._loaded(network_id).outputs

    def enqueue_workload(
        self,
        network_id: int,
        inputs: Mapping[str, np.typing.ArrayLike],
        out: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Runs the network, and waits for it. Outputs named in `out` are written there."""
        return self._loaded(network_id).run_named(inputs, out)

    def reset_state(self, network_id: int) -> None:
        self._loaded(network_id).state.reset()

    def _loaded(self, network_id: int) -> LoadedNetwork:
        if network_id not in self._networks:
            raise InvalidArgumentError(f"no network is loaded with id {network_id!r}")
        return self._networks[network_id]
