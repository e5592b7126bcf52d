"""`load` and `Model`: from a file to results in two calls."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import numpy as np

from .backend.options import DEFAULT_BACKENDS, BackendOptions
from .description import RANDOM_STATE
from .errors import BackendUnavailableError, InvalidArgumentError, require
from .resources import no_full_collections
from .runtime.arguments import TensorSpec
from .runtime.compiled import CompiledModel
from .runtime.loaded import LoadedNetwork
from .sources import InputShapes, Reading, Source, address_of, open_source
from .storing.records import BACKEND
from .variants import Variants

if TYPE_CHECKING:  # a model that is compiled already needs none of these modules
    from .graph import Graph, Origin
    from .network import Network
    from .optimizer import OptimizedNetwork
    from .optimizer.assignment import Placement
    from .storing.compiled_file import Opened

_SMALLEST_CACHED = 1 << 16  # of bytes that are given as a model: smaller ones are mostly made on the spot


class _Closed:
    """Takes the loaded network's place, so that runs need no check of their own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidArgumentError("the model is closed")


class Model:
    """A network ready to run. Any number of threads may call it."""

    def __init__(self, network: OptimizedNetwork) -> None:
        from .optimizer import OptimizedNetwork

        require(isinstance(network, OptimizedNetwork), "Model takes the result of optimize; see load")
        self._start(_compiled(network))

    @classmethod
    def _of(cls, compiled: CompiledModel, seed: int | None, store: Callable[[], None] | None = None) -> Self:
        outline = compiled.network.outline
        if RANDOM_STATE in outline.initial_state:
            key = int.from_bytes(os.urandom(8)) if seed is None else int(seed)
            state = {**outline.initial_state, RANDOM_STATE: np.array([key % 2**63, 0], np.int64)}
            compiled.network.outline = outline._replace(initial_state=state)
        model = cls.__new__(cls)
        model._start(compiled, store)
        return model

    def _start(self, compiled: CompiledModel, store: Callable[[], None] | None = None) -> None:
        self._loaded = LoadedNetwork(compiled.network, store)
        self._compiled, self._store, self._placement = compiled, store, compiled.placement
        self.inputs: tuple[TensorSpec, ...] = self._loaded.inputs
        self.outputs: tuple[TensorSpec, ...] = self._loaded.outputs
        self._variants: Variants[Model] | None = None
        self._address: str | None = None  # of its file
        self._threads: int | None = None  # as asked of `load_compiled`
        self._opened: Opened | None = None  # if that is a compiled one
        self._description, outline = compiled.description, compiled.network.outline
        self.metadata: dict[str, str] = dict(self._description.metadata)
        self.dimension_names: dict[str, tuple[str | None, ...]] = {
            name: self._description.dimension_names(name, info)
            for name, info in (*outline.results.items(), *outline.given.items())
        }

    @functools.cached_property
    def placement(self) -> tuple[Placement, ...]:
        from .layers import LayerType
        from .optimizer.assignment import Placement

        return tuple(
            x if isinstance(x, Placement) else Placement(x[0], LayerType[x[1]], x[2], {})
            for x in self._placement
        )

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
        self._loaded, self._compiled = cast(LoadedNetwork, _Closed()), cast(CompiledModel, _Closed())
        self._variants = self._store = self._opened = None
        gc.collect()  # layers and their tensors refer to each other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Made from the graph that the model runs, so that it keeps no other copy of its weights."""
        loaded = self._loaded
        if self._opened:
            from .storing.compiled_file import Writer

            writer = Writer(stream := io.BytesIO())
            writer.add_build(self._opened.build, self._compiled)
            writer.finish(self._opened.terms)
            return _restored_compiled, (stream.getvalue(), self._threads, loaded.state.values)
        from .graph.copying import portable
        from .network import network_of

        backends = loaded.compiled.planner().backends
        graph, options = portable(loaded.graph), next(iter(backends.values())).options
        graph.initial_state = dict(loaded.compiled.outline.initial_state)
        origins = [layer.origins for each in graph.with_inner_graphs() for layer in each.layers]
        arguments = network_of(graph), origins, list(backends), options, loaded.state.values
        return _restored, arguments, {"_address": self._address}

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"


def _compiled(network: OptimizedNetwork) -> CompiledModel:
    from .runtime.planner import compiled_network

    return CompiledModel(compiled_network(network), network._graph.description, network.placement, {}, {})


def _restored_compiled(content: bytes, threads: int | None, state: dict[str, np.ndarray]) -> Model:
    model = load_compiled(content, threads=threads)
    model._loaded.state.values = dict(state)
    return model


def _restored(
    network: Network,
    origins: Sequence[tuple[Origin, ...]],
    backends: Sequence[str],
    options: BackendOptions,
    state: dict[str, np.ndarray],
) -> Model:
    """Layers are assigned and compiled anew, for the machine that this is."""
    from .graph import graph_of
    from .graph.copying import copied
    from .optimizer import OptimizerOptions, optimize_in_place
    from .optimizer.passes import PASSES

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
    cache: bool = True,
) -> Model:
    """Reads, optimizes and compiles a model given as a path, as bytes or as a `Network`.

    `backends` is an order of preference. `input_shapes` fixes free dimensions. `signature` picks one of a
    TFLite file's signatures. `device`, `tune` and `tuning_file` are GpuAcc's; see `BackendOptions`.
    `fast_math` lets CpuAcc multiply in bfloat16 where the CPU can.
    With `precision="float16"` float32 tensors are stored as halves; inputs and outputs keep their types.
    With a `seed`, random operators give the same values, run for run, after each load.
    With `cache=False` the plan cache is neither read nor written.
    """
    require(precision in ("float32", "float16"), f"precision is 'float32' or 'float16', not {precision!r}")
    backend_options = BackendOptions(
        threads=threads, fast_math=fast_math, device=device, tune=tune, tuning_file=tuning_file
    )
    _check_seed(seed)

    def compiled(graph: Graph) -> CompiledModel:
        from .optimizer import OptimizerOptions, optimize_in_place

        options = OptimizerOptions(
            reduce_fp32_to_fp16=precision == "float16", backend_options=backend_options
        )
        return _compiled(optimize_in_place(graph, backends, options))

    def from_file(file: Source, reading: Reading) -> Model:
        stream, locate = open_source(file)
        with stream:
            entry = None
            if cache and _is_cacheable(file, backends, input_shapes):
                others = (
                    tuple(backends),
                    input_shapes,
                    signature,
                    precision,
                    sorted(reading.fed),
                    reading.untied,
                )
                from .storing.plan_cache import Entry

                with contextlib.suppress(BackendUnavailableError):  # it shows in the placement
                    entry = Entry(stream, locate, backend_options, others)
            if entry and (found := entry.read()):
                return Model._of(found, seed, entry.storer(found))
            from .graph import graph_of
            from .parsers import read

            locate = entry.locate if entry and locate else locate
            made = compiled(graph_of(read(stream, locate, input_shapes, signature, reading)))
        if not entry or any(x.backend != BACKEND or x.declined for x in made.placement):
            return Model._of(made, seed)
        entry.note_parsed()
        model = Model._of(made, seed, entry.storer(made))
        entry.store_if_due(made, model._loaded.graph.stored_bytes)
        return model

    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        from .graph import graph_of
        from .graph.copying import with_input_shapes
        from .network import Network

        if isinstance(source, Network):
            return Model._of(compiled(with_input_shapes(graph_of(source), input_shapes)), seed)
    model = from_file(source, Reading())
    model._address = address_of(source)
    defaults = frozenset(model._description.defaults)
    names = {spec.name: model.dimension_names[spec.name] for spec in model.inputs}
    if model._description.axis_names and Variants.are_possible(defaults, names):
        model._variants = Variants(source, defaults, names, from_file)
    return model


def _check_seed(seed: Any) -> None:
    require(seed is None or isinstance(seed, int | np.integer), f"seed must be an integer, not {seed!r}")


def _is_cacheable(source: Source, backends: Any, input_shapes: Any) -> bool:
    """The key is made of the arguments' texts, so these must be of types that say all about themselves."""
    if isinstance(source, bytes | bytearray | memoryview) and len(source) < _SMALLEST_CACHED:
        return False
    shapes = {} if input_shapes is None else input_shapes
    registry = sys.modules.get(f"{__package__}.backend.registry")  # only through it are backends replaced
    return (
        isinstance(backends, list | tuple)
        and tuple(backends) in (DEFAULT_BACKENDS, DEFAULT_BACKENDS[:1])
        and not (registry and any(map(registry.is_registered, backends)))
        and type(shapes) is dict
        and all(type(shape) in (list, tuple) for shape in shapes.values())
    )


@no_full_collections()
def load_compiled(
    source: str | os.PathLike[str] | bytes, *, threads: int | None = None, seed: int | None = None
) -> Model:
    """Opens what `armnn-py compile --output` wrote. It is a program: trust it as you would a wheel.

    Of the file's targets it takes the best that this CPU runs. It needs no package but numpy.
    """
    from .storing import compiled_file

    _check_seed(seed)
    valid = isinstance(source, str | os.PathLike | bytes)
    require(valid, f"a compiled file is a path or bytes, not a {type(source).__name__}")
    source = source if isinstance(source, bytes) else os.path.abspath(os.fsdecode(source))
    require(isinstance(source, bytes) or "\0" not in source, "a path cannot hold a null character")
    opened = compiled_file.read(source, BackendOptions(threads=threads))
    model = Model._of(opened.model, seed)
    model._opened, model._threads = opened, threads
    model._loaded.wrap(functools.partial(compiled_file.within_ranges, opened))
    return model
