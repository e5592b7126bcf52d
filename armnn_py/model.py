"""`load` and `Model`: from a file to results in two calls."""

from __future__ import annotations

import gc
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self, cast

import numpy as np

from .backend.base import BackendOptions
from .errors import InvalidArgumentError, require
from .graph import RANDOM_STATE, Graph, Origin, graph_of
from .graph.copying import copied, portable, with_input_shapes
from .network import Network, network_of
from .optimizer import DEFAULT_BACKENDS, OptimizedNetwork, OptimizerOptions, optimize_in_place
from .optimizer.assignment import Placement
from .optimizer.passes import PASSES
from .parsers import InputShapes, Reading, Source, read
from .parsers.sources import address_of
from .resources import no_full_collections
from .runtime.arguments import TensorSpec
from .runtime.loaded import LoadedNetwork
from .variants import Variants


class _Closed:
    """Takes the loaded network's place, so that runs need no check of their own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidArgumentError("the model is closed")


class Model:
    """A network ready to run. Any number of threads may call it."""

    def __init__(self, network: OptimizedNetwork) -> None:
        require(isinstance(network, OptimizedNetwork), "Model takes the result of optimize; see load")
        self._loaded = LoadedNetwork(network)
        self.inputs: tuple[TensorSpec, ...] = self._loaded.inputs
        self.outputs: tuple[TensorSpec, ...] = self._loaded.outputs
        self.placement: tuple[Placement, ...] = network.placement
        self._variants: Variants[Model] | None = None
        self._address: str | None = None  # of its file
        graph = network._graph
        self._description = graph.description
        self.metadata: dict[str, str] = dict(graph.description.metadata)
        self.dimension_names: dict[str, tuple[str | None, ...]] = {
            name: graph.description.dimension_names(name, tensor)
            for name, tensor in (*graph.results.items(), *graph.given.items())
        }

    def run(
        self, inputs: Mapping[str, np.typing.ArrayLike], out: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """Gives an array for each output, in the order of `outputs`: the one in `out`, or else a new one."""
        try:
            return self._loaded.run_named(inputs, out)
        except InvalidArgumentError:
            if not (variant := self._variants and self._variants.for_feed(inputs)):
                raise
        return variant.run(inputs, out)

    def __call__(
        self, *inputs: np.typing.ArrayLike, out: np.ndarray | Sequence[np.ndarray] | None = None
    ) -> Any:
        """Takes the inputs in order. Gives the one output, or a tuple of them."""
        try:
            outputs = self._loaded.run(inputs, out)
        except InvalidArgumentError:
            feed = dict(zip((spec.name for spec in self.inputs), inputs, strict=False))
            if not (variant := self._variants and self._variants.for_feed(feed)):
                raise
            return variant(*inputs, out=out)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset_state(self) -> None:
        """Puts recurrent state back to how it was loaded."""
        self._loaded.state.reset()

    def close(self) -> None:
        """Frees the weights and working memory now. Runs under way finish; later ones raise."""
        self._loaded, self._variants = cast(LoadedNetwork, _Closed()), None
        gc.collect()  # layers and their tensors refer to each other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Made from the graph that the model runs, so that it keeps no other copy of its weights."""
        loaded = self._loaded
        graph, options = portable(loaded.graph), next(iter(loaded.backends.values())).options
        origins = [layer.origins for each in graph.with_inner_graphs() for layer in each.layers]
        arguments = network_of(graph), origins, list(loaded.backends), options, loaded.state.values
        return _restored, arguments, {"_address": self._address}

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"


def _restored(
    network: Network,
    origins: Sequence[tuple[Origin, ...]],
    backends: Sequence[str],
    options: BackendOptions,
    state: dict[str, np.ndarray],
) -> Model:
    """Layers are assigned and compiled anew, for the machine that this is."""
    graph = copied(graph_of(network))
    layers = [layer for each in graph.with_inner_graphs() for layer in each.layers]
    for layer, layer_origins in zip(layers, origins, strict=True):
        layer.origins = layer_origins
    model = Model(
        optimize_in_place(graph, backends, OptimizerOptions(disabled_passes=PASSES, backend_options=options))
    )
    model._loaded.state.values = dict(state)
    return model


@no_full_collections()
def load(
    source: Source | Network,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    fast_math: bool = False,
    precision: str = "float32",
    device: Any = None,
    tune: bool = False,
    tuning_file: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> Model:
    """Reads, optimizes and compiles a model given as a path, as bytes or as a `Network`.

    `backends` is an order of preference. `input_shapes` fixes free dimensions. `signature` picks one of a
    TFLite file's signatures. `device`, `tune` and `tuning_file` are GpuAcc's; see `BackendOptions`.
    `fast_math` lets CpuAcc multiply in bfloat16 where the CPU can.
    With `precision="float16"` float32 tensors are stored as halves; inputs and outputs keep their types.
    With a `seed`, random operators give the same values, run for run, after each load.
    """
    require(precision in ("float32", "float16"), f"precision is 'float32' or 'float16', not {precision!r}")
    backend_options = BackendOptions(
        threads=threads, fast_math=fast_math, device=device, tune=tune, tuning_file=tuning_file
    )
    options = OptimizerOptions(reduce_fp32_to_fp16=precision == "float16", backend_options=backend_options)
    require(seed is None or isinstance(seed, int | np.integer), f"seed must be an integer, not {seed!r}")

    def compiled(graph: Graph) -> Model:
        if RANDOM_STATE in graph.initial_state:
            key = secrets.randbits(63) if seed is None else int(seed) % 2**63
            graph.initial_state[RANDOM_STATE] = np.array([key, 0], np.int64)
        return Model(optimize_in_place(graph, backends, options))

    def from_file(file: Source, reading: Reading) -> Model:
        return compiled(graph_of(read(file, input_shapes, signature, reading)))

    if isinstance(source, Network):
        return compiled(with_input_shapes(graph_of(source), input_shapes))
    model = from_file(source, Reading())
    model._address = address_of(source)
    defaults = frozenset(model._description.defaults)
    names = {spec.name: model.dimension_names[spec.name] for spec in model.inputs}
    if model._description.axis_names and Variants.are_possible(defaults, names):
        model._variants = Variants(source, defaults, names, from_file)
    return model
