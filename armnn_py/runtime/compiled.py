"""A model as the runtime knows it. But for the way back to its graph, it is data that can be stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..backend.weights import WeightCache
from ..description import Description
from ..tensor_info import TensorInfo
from .plan import Plan, Plans, Shapes

if TYPE_CHECKING:
    from .planner import Planner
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


class _Once:
    """Calls the function when first asked, and then lets it go with all that it holds."""

    def __init__(self, make: Callable[[], Planner]) -> None:
        self._make: Callable[[], Planner] = make

    def __call__(self) -> Planner:
        made = self._make()
        self._make = lambda: made
        return made


class CompiledNetwork:
    def __init__(
        self,
        outline: Outline,
        plans: Iterable[Iterable[Plan]],
        planner: Callable[[], Planner],
        backends: Mapping[str, Any],
        weights: WeightCache | None = None,
    ) -> None:
        """`plans` has each stage's. `planner` is called only when they do not serve."""
        self.outline, self.backends, self.weights = outline, backends, weights or WeightCache()
        self.planner = planner = _Once(planner)
        grown: set[int] = set()  # the stages with a plan that has not been stored
        self.grown = grown

        def make(stage: int, shapes: Shapes) -> Plan:
            plan = planner().plan(stage, shapes)
            grown.add(stage)
            return plan

        self.stages = [Plans(functools.partial(make, k), each) for k, each in enumerate(plans)]


class CompiledModel(NamedTuple):
    network: CompiledNetwork
    description: Description
    placement: tuple[Any, ...]  # `Placement`s; once stored, each one's name, type's name and backend
    derived: dict[
        Hashable, Any
    ]  # a generator's steps. One that was stored has `compiled`, which takes its planner.
    notes: dict[Hashable, Any]  # plain values that generators have worked out
