"""`load` and `Model`: from a file to results in two calls."""

from __future__ import annotations

import functools
import gc
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ..core.backend_options import DEFAULT_BACKENDS, BackendOptions
from ..core.decoder_config import DecoderConfig, read_config
from ..core.errors import InvalidArgumentError, require
from ..core.forking import importing, no_fork
from ..core.input_shapes import stated_ranges
from ..core.options import InputShapes, Options
from ..core.picture import TABLES, Picture, checked_picture
from ..core.resources import no_full_collections
from ..core.sources import Files, Source, files_of
from ..runtime.arguments import TensorSpec
from ..runtime.loaded import LoadedNetwork
from ..runtime.package import Package
from ..runtime.state import State
from ..storing.forms import FOR_FILES, is_storable
from .loading import package_from, revived, store_if_due, the_compiler

if TYPE_CHECKING:  # a model that is compiled already needs none of these modules
    from ..network import Network
    from ..optimizer import OptimizedNetwork
    from ..optimizer.assignment import Placement
    from ..runtime.pictures import FramedNetwork
    from ..storing.snapshots import Snapshot


class _Closed:
    """Takes the loaded network's place, so that runs need no check of their own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidArgumentError("the model is closed")


class Model:
    """A network ready to run. Any number of threads may call it."""

    def __init__(self, network: OptimizedNetwork) -> None:
        compiler = the_compiler()
        require(
            isinstance(network, compiler.OptimizedNetwork), "Model takes the result of optimize; see load"
        )
        with no_fork():
            self._start(compiler.package_of(network))

    @classmethod
    def _of(cls, package: Package, *arguments: Any) -> Self:
        model = cls.__new__(cls)
        model._start(package, *arguments)
        return model

    def _start(
        self,
        package: Package,
        seed: int | None = None,
        config: DecoderConfig | None = None,
        snapshot: tuple[Snapshot, bool] | None = None,
        state: Mapping[str, np.ndarray] = {},
    ) -> None:
        """`snapshot` comes with whether its variants are cached. `state` is given for a pickle."""
        outline = package.network.outline
        self._package, self._config = package, config or DecoderConfig()
        self._state = State(outline.initial_state, seed, state)
        self.picture: Picture | None = package.description.picture
        loaded = LoadedNetwork(package.network, package.store)
        if package.shipped:
            loaded.wrap(functools.partial(_compiled_files().within_ranges, package))
        self._loaded = _framed(loaded, self.picture) if self.picture else loaded
        self._variants = snapshot and _variants().Variants(package, *snapshot)
        self._steps: dict[Any, Any] = {}  # of its generators, and the suppression of its boxes
        self._description, self._placement = package.description, package.placement
        self.inputs: tuple[TensorSpec, ...] = self._loaded.inputs
        self.outputs: tuple[TensorSpec, ...] = self._loaded.outputs
        self.metadata: dict[str, str] = dict(self._description.metadata)
        self.dimension_names: dict[str, tuple[str | None, ...]] = {
            name: self._description.dimension_names(name, info)
            for name, info in (*outline.results.items(), *outline.given.items())
            if name not in TABLES
        }
        if self.picture:
            frame = next(spec for spec in self.inputs if spec.name == self.picture.input)
            self.dimension_names[frame.name] = (None,) * len(frame.shape)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes that the file has, by number. Damaged metadata raises ParseError."""
        return self._description.labels_of()

    @functools.cached_property
    def placement(self) -> tuple[Placement, ...]:
        with importing():
            from ..layers import LayerType
            from ..optimizer.assignment import Placement

        return tuple(
            x if isinstance(x, Placement) else Placement(x[0], LayerType[x[1]], x[2], {})
            for x in self._placement
        )

    def run(
        self, inputs: Mapping[str, np.typing.ArrayLike], out: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """Gives an array for each output, in the order of `outputs`: the one in `out`, or else a new one."""
        try:
            return self._loaded.run_named(inputs, out, self._state)
        except InvalidArgumentError:
            if self._package.options.outputs and isinstance(
                inputs, Mapping
            ):  # a cut model ignores the others
                taken = {*(spec.name for spec in self.inputs), *self._description.defaults}
                if inputs.keys() - taken:
                    return self.run({name: x for name, x in inputs.items() if name in taken}, out)
            if not (variant := self._variants and self._variants.for_feed(inputs)):
                raise
        return variant.run_named(inputs, out, self._state)

    def __call__(
        self, *inputs: np.typing.ArrayLike, out: np.ndarray | Sequence[np.ndarray] | None = None
    ) -> Any:
        """Takes the inputs in order. Gives the one output, or a tuple of them."""
        try:
            outputs = self._loaded.run(inputs, out, self._state)
        except InvalidArgumentError:
            feed = dict(zip((spec.name for spec in self.inputs), inputs, strict=False))
            if not (variant := self._variants and self._variants.for_feed(feed)):
                raise
            outputs = variant.run(inputs, out, self._state)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def prepare(self, shapes: Mapping[str, Any] | Sequence[Any] = {}) -> None:
        """Makes the plans for these sizes now, so that no run waits for one. They are kept.

        Takes a shape for each input that has free dimensions, by its name. A size is a number or a `range`;
        or a shape is a text, as `armnn-py compile -s` takes it: `{"ids": "1..8,1..512"}`.
        """
        package = self._package
        ranges = stated_ranges(package.network.outline.shapes, shapes)
        if package.shipped and package.shipped.refusal:
            _compiled_files().require_within(package.shipped, ranges)
            return
        with no_fork(), no_full_collections():
            the_compiler().cover(package.network, ranges)
            package.store()

    def reset_state(self) -> None:
        """Puts recurrent state back to how it was loaded."""
        self._state.reset()

    def new_stream(self) -> Self:
        """A model for a further stream: it has a state of its own, as loaded, and shares all else."""
        (stream := self.__copy__()).reset_state()
        return stream

    def close(self) -> None:
        """Frees the weights and working memory now, unless a copy still uses them.

        Runs under way finish; later ones raise.
        """
        closed: Any = _Closed()
        shared = weakref.ref(self._loaded)
        self._loaded = self._package = self._state = closed
        self._variants, self._steps = None, {}
        if shared() is None:
            gc.collect()  # layers and their tensors refer to each other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self, memo: object = None) -> Self:
        """A copy shares the weights, the plans and the working memory, and has a state of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _state=self._state.copy(), _steps={}, metadata=dict(self.metadata))
        return twin

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self._variants and (self._variants.snapshot, self._variants.cache)
        package, others = self._package, (self._state.seed, self._config, snapshot, dict(self._state.values))
        with no_fork():
            if is_storable(package) and package.options.backends[0] == FOR_FILES:  # a GPU may not be there
                files = _compiled_files()
                recipe = files.from_bytes, (files.to_bytes(package), package.options, revived)
            else:
                recipe = the_compiler().recipe(package)
        return _unpickled, (*recipe, *others)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"


def _compiled_files() -> ModuleType:
    with importing():
        from ..storing import compiled_file
    return compiled_file


def _variants() -> ModuleType:
    with importing():
        from . import variants
    return variants


def _framed(loaded: LoadedNetwork, picture: Picture) -> FramedNetwork:
    with importing():
        from ..runtime.pictures import FramedNetwork

    return FramedNetwork(loaded, picture)


@no_full_collections()
def _unpickled(make: Callable[..., Package], arguments: tuple[Any, ...], *others: Any) -> Model:
    with no_fork():
        return Model._of(make(*arguments), *others)


@no_full_collections()
def load(
    source: Source | Files | Network,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
    picture: Picture | None = None,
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
    `outputs` names the tensors that are wanted, which may be inner ones; the graph is cut to what they need.
    With a `picture`, the model takes a camera's frames of any size.
    `fast_math` lets CpuAcc compute in bfloat16 or float16 where the CPU can, and GpuAcc in half arithmetic.
    With `precision="float16"` float32 tensors may be stored as halves; inputs and outputs keep their types.
    With a `seed`, random operators give the same values, run for run, after each load.
    With `cache=False` the plan cache is neither read nor written.
    """
    require(precision in ("float32", "float16"), f"precision is 'float32' or 'float16', not {precision!r}")
    backend_options = BackendOptions(
        threads=threads, fast_math=fast_math, device=device, tune=tune, tuning_file=tuning_file
    )
    _check_seed(seed)
    if outputs is not None:
        valid = isinstance(outputs, list | tuple) and all(isinstance(name, str) for name in outputs)
        require(
            valid and 0 < len(outputs) == len(set(outputs)),
            f"outputs must be a list of names, not {outputs!r}",
        )

    options = Options(backends, backend_options, input_shapes, signature, precision, outputs).frozen()
    options = options if picture is None else options._replace(picture=checked_picture(picture))
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Files) and isinstance(
        source, the_compiler().Network
    ):
        with no_fork():
            return Model._of(the_compiler().compiled(source, options), seed)
    files = files_of(source)  # type: ignore[arg-type]
    with no_fork():
        package, locations, prints = package_from(files, options, cache)
        config = read_config(files, package.network.outline.inputs)
        may_vary = package.description.axis_names and _variants().are_possible(package)
        snapshot = (_variants().Snapshot(files, locations, prints), cache) if may_vary else None
        model = Model._of(package, seed, config, snapshot)
        store_if_due(package)
    return model


def _check_seed(seed: object) -> None:
    require(seed is None or isinstance(seed, int | np.integer), f"seed must be an integer, not {seed!r}")


@no_full_collections()
def load_compiled(
    source: str | os.PathLike[str] | bytes, *, threads: int | None = None, seed: int | None = None
) -> Model:
    """Opens what `armnn-py compile --output` wrote. It is a program: trust it as you would a wheel.

    Of the file's targets it takes the best that this CPU runs. It needs no package but numpy.
    """
    _check_seed(seed)
    valid = isinstance(source, str | os.PathLike | bytes)
    require(valid, f"a compiled file is a path or bytes, not a {type(source).__name__}")
    source = source if isinstance(source, bytes) else os.path.abspath(os.fsdecode(source))
    require(isinstance(source, bytes) or "\0" not in source, "a path cannot hold a null character")
    with no_fork():
        return Model._of(_compiled_files().read(source, threads, revived), seed)
