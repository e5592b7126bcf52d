"""A package: all that the runtime knows of a model. But for the way to its planner, it is data."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.weights import WeightCache
from ..core.description import Description
from ..core.forking import OwnsLocks, no_fork
from ..core.input_shapes import fixed_dimensions
from ..core.options import Options
from ..core.resources import no_full_collections
from ..core.sizes.dims import ANY_SIZE, Shape, is_fixed, symbol_name
from ..core.tensor_info import TensorInfo
from ..core.tuples import NamedTuple
from .plan import Plan, Plans, Shapes

if TYPE_CHECKING:
    from ..backend.base import Backend
    from ..compiler.planner import Planner
    from .script import Script


class Outline(NamedTuple):
    """A network's ends, with those that carry its state. Without a script it is one stage."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    initial_state: Mapping[str, np.ndarray]
    script: Script | None

    @property
    def given(self) -> dict[str, TensorInfo]:
        return {name: info for name, info in self.inputs.items() if name not in self.initial_state}

    @property
    def results(self) -> dict[str, TensorInfo]:
        return {name: info for name, info in self.outputs.items() if name not in self.initial_state}

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: info.shape for name, info in self.inputs.items()}

    @property
    def shapes_of_only_plan(self) -> Shapes | None:
        """Shapes that the inputs may have, if their plan serves all others too."""
        shapes = [
            [2 if (symbol_name(size) or "").startswith(ANY_SIZE) else size for size in info.shape]
            for info in self.inputs.values()
        ]
        return (
            tuple(tuple(map(int, shape)) for shape in shapes) if all(is_fixed(*x) for x in shapes) else None
        )

    def check(self, shapes: Shapes) -> None:
        """Raises, and names the fault, unless the inputs may have these shapes."""
        fixed_dimensions(self.shapes, dict(zip(self.inputs, shapes, strict=True)))


class StoredPlanner(NamedTuple):
    """A pickle that only the release which wrote it reads. Its arrays are the weights that plans use too."""

    content: bytes | np.ndarray
    arrays: Sequence[np.ndarray]


class LazyPlanner(OwnsLocks):
    """The one way from the runtime to the compiler, which is not imported until a plan is missing."""

    def __init__(self, make: Callable[[], Planner], stored: StoredPlanner | None = None) -> None:
        super().__init__()
        self._make: Callable[[], Planner] | None = make
        self._stored, self._made = stored, list["Planner"]()

    def __call__(self) -> Planner:
        with no_fork(), self._lock:
            if self._make:
                self._made = [self._make()]
                self._make = self._stored = None  # they hold weights that the planner may let go
        return self._made[0]

    @property
    def is_made(self) -> bool:
        return bool(self._made)

    def stored(self) -> StoredPlanner | None:
        with no_fork():
            return self._stored or (self._made[0].stored() if self._made else None)


class CompiledNetwork:
    def __init__(
        self,
        outline: Outline,
        plans: Iterable[Iterable[Plan]],
        planner: LazyPlanner,
        backends: Mapping[str, Backend],
        weights: WeightCache | None = None,
        is_data: bool = True,
    ) -> None:
        """`plans` has each stage's. With `is_data` they consist of executables alone, now and later."""
        self.outline, self.backends, self.weights = outline, backends, weights or WeightCache()
        self.planner, self.is_data = planner, is_data
        self.unstored = set[int]()  # the threads that have made a plan since the last storing
        self.stages: list[Plans] = []
        for each in plans:
            self.add_stage(each)

    def add_stage(self, plans: Iterable[Plan] = ()) -> None:
        stage, planner, unstored = len(self.stages), self.planner, self.unstored

        def make(shapes: Shapes) -> Plan:
            with no_full_collections():
                plan = planner().plan(stage, shapes)
            unstored.add(threading.get_ident())
            return plan

        self.stages.append(Plans(make, plans, None if stage or self.outline.script else self.outline.check))

    def foresee(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """After a plan was made for inputs of these shapes, plans the stages that their data may lead to."""
        if self.outline.script and self.is_data and all(x.host_memory for x in self.backends.values()):
            with no_fork(), no_full_collections():
                self.planner().foresee(self, shapes)


class Package(OwnsLocks):
    """The plan cache is one on disk, a compiled file has one for each build, and a pickle is one in bytes."""

    def __init__(
        self,
        network: CompiledNetwork,
        description: Description,
        placement: tuple[Any, ...],
        derived: dict[Hashable, Any],
        notes: dict[Hashable, Any],
        options: Options,
    ) -> None:
        super().__init__()
        self.network, self.description, self.options = network, description, options
        self.placement = placement  # `Placement`s; once stored, each one's name, type's name and backend
        self.derived = derived  # generators' steps. One that was stored has `compiled`, to take its planner.
        self.notes = notes  # plain values that generators have worked out
        self.shipped: Shipped | None = None
        self.write_to_cache: Callable[[Package], None] | None = None

    @property
    def networks(self) -> list[CompiledNetwork]:
        return [x for x in (self.network, *self.derived.copy().values()) if isinstance(x, CompiledNetwork)]

    def store(self) -> None:
        """Adds the plans that are new to the cache."""
        for network in self.networks:
            network.unstored.clear()
        if self.write_to_cache:
            self.write_to_cache(self)


class Shipped(NamedTuple):
    """What a package from a compiled file has beside."""

    build: Any  # what its plans are for
    ranges: Mapping[str, Sequence[int]]  # of each free dimension: the first size, the last and the step
    refusal: str | None  # why no further plan can be made
