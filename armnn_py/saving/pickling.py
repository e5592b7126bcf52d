"""Pickles of a model. They are made from the graph that it runs, so it keeps no other copy of its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backend.base import BackendOptions
from ..layers import LayerType
from ..model import Model
from ..network import Network, Origin, Tensor
from ..optimizer import OptimizerOptions, optimize
from ..optimizer.passes import PASSES
from . import parse_saved, to_bytes


def reduce_model(model: Model) -> tuple[Any, ...]:
    loaded = model._loaded
    network = portable(loaded._network)
    origins = [layer.origins for layer in network._layers]
    options = next(iter(loaded._backends.values())).options
    return _restore_model, (to_bytes(network), origins, list(loaded._backends), options, loaded._state)


def _restore_model(
    content: bytes,
    origins: Sequence[tuple[Origin, ...]],
    backends: Sequence[str],
    options: BackendOptions,
    state: dict[str, np.ndarray],
) -> Model:
    """Layers are assigned and compiled anew, for the machine that this is."""
    network = parse_saved(content, trusted=True)
    for layer, layer_origins in zip(network._layers, origins, strict=True):
        layer.origins = layer_origins
    model = Model(
        optimize(network, backends, OptimizerOptions(disabled_passes=PASSES, backend_options=options))
    )
    model._loaded._state = dict(state)
    return model


def portable(optimized: Network) -> Network:
    """An optimized network without its backends, their subgraphs and the copies between them."""
    network = Network()
    copies: dict[Tensor, Tensor] = {}

    def take(source: Network, nested: bool) -> None:
        for layer in source._layers:
            if nested and layer.layer_type in (LayerType.Input, LayerType.Output):
                continue
            outputs: Sequence[Tensor] = [copies[tensor] for tensor in layer.inputs]
            if layer.layer_type is LayerType.PreCompiled:
                inner = layer.descriptor.network
                copies.update(zip(inner.inputs.values(), outputs, strict=True))
                take(inner, nested=True)
                outputs = [copies[tensor] for tensor in inner.outputs.values()]
            elif layer.layer_type is not LayerType.MemCopy or outputs[0].info != layer.outputs[0].info:
                copy = network._adopt(layer, outputs)
                copy.backend, outputs = "", copy.outputs
            copies.update(zip(layer.outputs, outputs, strict=True))

    take(optimized, nested=False)
    network._inputs = {name: network._inputs[name] for name in optimized._inputs}
    network._outputs = {name: network._outputs[name] for name in optimized._outputs}
    network._initial_state = optimized._initial_state
    return network
