"""Contexts: the memory of one run at a time, which serves all of a model's plans."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.memory import Memory, memory_of
from ..backend.weights import WeightCache
from ..core.errors import InvalidArgumentError
from ..core.resources import limits, preparing, watch_limits
from .frame import Frame
from .plan import Layout, Plan, Plans, Shapes

if TYPE_CHECKING:
    from ..backend.base import Backend
    from ..backend.executable import Instance
    from .quick import Entry, QuickFrame

_MOST_FRAMES = 16  # they own no arena, but spare backends that know only fixed shapes their workloads
_OVERSIZED = 4  # times the need: such an arena is replaced, if that frees more than `limits.idle_bytes`


class Context:
    def __init__(self, plans: Plans, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        self._plans = plans
        self._factories = {key: backend.create_workload_factory(weights) for key, backend in backends.items()}
        self._memories = {memory_of(factory.backend): factory.memory for factory in self._factories.values()}
        self._arenas: dict[str, tuple[Memory, Any]] = {}
        self.arena_sizes: dict[str, int] = {}
        self._instances: dict[Plan, list[Instance | None]] = {}
        self._frames: dict[Shapes | Plan, Frame] = {}  # by plan if that is compiled; the oldest first
        self.shapes: Shapes | None = None
        self.frame: Any = None  # the one that is ready to run
        self.quick: QuickFrame | None = None  # that frame, once a run has repeated its shapes
        # The gate holds the ticket of the entry that may run here. Whoever takes the context clears it.
        self.gate = ctypes.c_uint64()
        watch_limits(self, Context._check_again)

    def _check_again(self) -> None:
        """The next run enters its shapes anew."""
        self.shapes = self.quick = None
        self.gate.value = 0

    def enter(self, shapes: Shapes) -> Frame:
        self.gate.value = 0
        if shapes != self.shapes:
            layout = known.layout if (known := self._frames.get(shapes)) else self._plans.layout(shapes)
            layout.check_limits()
            if self.frame:
                self.frame.deactivate()
            self.shapes = self.frame = self.quick = None
            key = layout.plan if layout.plan.is_compiled else shapes
            frame = self._frames.pop(key, None)
            if self._made_room(layout) or frame is None:
                frame = self._new_frame(layout)
            elif frame.layout is not layout:
                frame.resize(layout, self._arenas)
            frame.activate()
            self._frames[key] = frame
            self.shapes, self.frame = shapes, frame
        return self.frame

    def _made_room(self, layout: Layout) -> bool:
        """Whether an arena has been replaced. Sizes that have grown are likely to grow on."""
        replaced = False
        for key, need in layout.arena_sizes.items():
            size = self.arena_sizes.get(key, -1)
            if size < need or size > max(_OVERSIZED * need, need + limits.idle_bytes):
                self._frames.clear()  # instances do not keep their ports alive
                self._arenas.pop(key, None)
                self.arena_sizes.pop(key, None)
                memory, replaced = self._memories[key], True
                try:
                    size = need + need // 2 if 0 <= size < need else need
                    self._arenas[key] = memory, memory.allocate(size)
                except InvalidArgumentError:
                    size, self._arenas[key] = need, (memory, memory.allocate(need))
                self.arena_sizes[key] = size
        return replaced

    @preparing()
    def _new_frame(self, layout: Layout) -> Frame:
        plan = layout.plan
        if len(self._frames) >= _MOST_FRAMES:
            del self._frames[next(iter(self._frames))]
        if plan not in self._instances:
            self._frames = {
                key: frame for key, frame in self._frames.items() if not frame.layout.plan.retired
            }
            self._instances = {other: made for other, made in self._instances.items() if not other.retired}
            self._instances[plan] = [
                x.executable.instantiate(self._factories[x.backend].memory) if x.executable else None
                for x in plan.operations
            ]
        for factory in self._factories.values():
            factory.weights = plan.weights
        return Frame(layout, self._factories, self._arenas, self._instances[plan])


class Contexts:
    """A model's contexts: as many as there are runs at once, and few when there are none."""

    def __init__(
        self,
        plans: Plans,
        backends: Mapping[str, Backend],
        weights: WeightCache,
        fixed: Shapes | None = None,
        output_names: Sequence[str] = (),
    ) -> None:
        """Inputs of `fixed` shapes are prepared for at once."""
        self._plans, self._backends, self._weights = plans, backends, weights
        self._alive: weakref.WeakSet[Context] = weakref.WeakSet()
        self.idle: list[Context] = []  # append and pop are atomic, so runs need no lock
        self.entry: Entry | None = None  # of the latest quick run
        self.may_be_too_many = False  # since the last `trim`, one of several may have grown
        self._output_names = output_names
        if fixed is not None:
            self.give_back(self.take(fixed))

    def run(self, arrays: Sequence[np.ndarray], buffers: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        context = self.take(tuple([array.shape for array in arrays]))
        for slot, buffer in buffers.items():
            if buffer.shape != (shape := context.frame.outputs[slot].info.shape):
                self.give_back(context)
                name = self._output_names[slot]
                raise InvalidArgumentError(f"out for {name!r} must have shape {shape}, not {buffer.shape}")
        results = context.frame.run(arrays, buffers)
        self.give_back(context)
        return results

    def take(self, shapes: Shapes) -> Context:
        """Ready for these shapes. One whose run has raised may have work in flight, and is not given back."""
        self.entry = None  # it would keep an old arena alive
        try:
            context = self.idle.pop()
        except IndexError:
            context = Context(self._plans, self._backends, self._weights)
            self._alive.add(context)
        try:
            context.enter(shapes)
        finally:
            if context.frame and context.shapes != shapes:  # they do not fit the model
                self.idle.append(context)
        return context

    def give_back(self, context: Context) -> None:
        self.idle.append(context)
        if len(self._alive) > 1:
            self.may_be_too_many = True
            self.trim()

    def trim(self) -> None:
        """Once no run is under way, contexts but the latest stay only within `limits.idle_bytes`."""
        if len(self.idle) >= len(self._alive):
            self.may_be_too_many = False
            with contextlib.suppress(IndexError):  # runs have taken the rest
                while sum(sum(x.arena_sizes.copy().values()) for x in self.idle[:-1]) > limits.idle_bytes:
                    self.idle.pop(0)
                    self.entry = None
