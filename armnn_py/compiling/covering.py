"""Plans for all sizes in given ranges.

A *rehearsal* goes through a network with shapes in place of values, and plans what has no plan. It takes both
ways at a branch, and draws the sizes that data would decide. Few such draws fit each other, so one that
needed a plan is rehearsed again with each of its sizes changed.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from .. import dims
from ..errors import ArmnnError, InvalidArgumentError, UnsupportedError
from ..runtime.package import CompiledNetwork
from ..runtime.plan import Plan, Shapes
from ..runtime.planner import symbols_of
from ..runtime.script import Branch, ComputeSize, Measure, ReadSize, Repeat, RunStage, Script
from ..runtime.stages import shape_without_rows
from ..sizes import REACH, Trace
from ..sizes.formulas import Formulas

Ranges: TypeAlias = Mapping[str, range]  # by free dimension
MOST_DECIDED = 2048
_MOST_LISTED = 50_000  # combinations of sizes that are all tried; of more, so many are drawn
_QUIET_REHEARSALS = 3_000  # of a script: with so many in a row that need no new plan, it is covered
_MOST_PLANS = 1_000


class TooManyPlansError(UnsupportedError):
    pass


class _Stage:
    def __init__(self, network: CompiledNetwork, number: int, ranges: Ranges) -> None:
        self._planner, self._number, self._ranges = network.planner(), number, ranges
        graph = self._planner.stages[number]
        self._declared, self._symbols = list(graph.input_shapes.values()), symbols_of(graph)
        self.plans: list[Plan] = list(network.stages[number].all)
        self.refusals: list[tuple[Formulas, ArmnnError]] = []  # the sizes that fail as one has
        self._examples: set[Shapes] = set()
        self._results: dict[Shapes, Any] = {}

    def outputs(self, shapes: Shapes) -> list[tuple[int, ...]]:
        """Raises if the shapes do not fit."""
        if shapes not in self._results:
            self._results[shapes] = self._known(shapes)
            for example in (self._example_for(shapes), shapes):
                if self._results[shapes] is None and example not in self._examples:
                    self._plan(example)
                    self._results[shapes] = self._known(shapes)
        if not isinstance(result := self._results[shapes], list):
            raise (
                result.with_traceback(None) if result else InvalidArgumentError(f"shapes {shapes} do not fit")
            )
        return result

    def _sizes(self, shapes: Shapes) -> list[int]:
        return [shapes[slot][axis] if axis < len(shapes[slot]) else 0 for _, slot, axis in self._symbols]

    def _known(self, shapes: Shapes) -> Any:
        if layout := next(filter(None, (plan.layout(shapes) for plan in self.plans)), None):
            blocks = layout.plan.blocks
            return [
                layout.values[blocks[x].start + 1 : blocks[x].end] if isinstance(x, int) else x.info.shape
                for x, _ in layout.plan.outputs
            ]
        sizes = self._sizes(shapes)
        return next((error for guards, error in self.refusals if guards.evaluate(sizes) is not None), None)

    def _example_for(self, shapes: Shapes) -> Shapes:
        """Examples of 16, 256, 4096 and so on give plans whose reaches just meet."""
        sizes = {}
        for (name, _, _), size in zip(self._symbols, self._sizes(shapes), strict=True):
            example = REACH**2
            while example * REACH < size:
                example *= REACH**2
            if stated := self._ranges.get(name):
                example = stated[min(max((example - stated.start) // stated.step, 0), len(stated) - 1)]
            sizes[name] = example if size > 1 else size
        with contextlib.suppress(ArmnnError):
            return tuple(tuple(map(dims.Binding(sizes), shape)) for shape in self._declared)
        return shapes

    def _plan(self, shapes: Shapes) -> None:
        self._examples.add(shapes)
        try:
            self.plans.append(self._planner.plan(self._number, shapes, trace := Trace()))
        except (InvalidArgumentError, UnsupportedError) as error:
            if len(trace.ranges) == len(self._symbols) and (trace.ranges or not self._symbols):
                self.refusals.append((Formulas.of(trace, (), guarded=True), error))


class _Rehearsals:
    def __init__(self, network: CompiledNetwork, ranges: Ranges, most_decided: int) -> None:
        self.stages = [_Stage(network, number, ranges) for number in range(len(network.stages))]
        self._most_decided, self.random = most_decided, random.Random(0)
        self._seen: list[int] = []  # sizes of this rehearsal
        self.decided: list[int] = []  # those of them that data would decide
        self._given: Iterator[int] = iter(())

    def plan_count(self) -> int:
        return sum(len(stage.plans) + len(stage.refusals) for stage in self.stages)

    def rehearse(self, script: Script | None, shapes: Shapes, given: Sequence[int]) -> list[Any]:
        """The first sizes that data decides are `given`."""
        if script is None:
            return self.stages[0].outputs(shapes)
        self._seen = [size for shape in shapes for size in shape]
        self.decided, self._given = [], iter(given)
        return self._through(script, shapes)

    def _decided(self) -> int:
        size = next(self._given, drawn(self.random, range(self._most_decided + 1), self._seen))
        self._seen.append(size)
        self.decided.append(size)
        return size

    def _through(self, script: Script, inputs: Sequence[Any]) -> list[Any]:
        values: list[Any] = [None, *inputs, *(None if x is None else x.shape for x in script.start)]
        for action in script.actions:
            match action:
                case Measure(target=target):
                    values[target] = self._decided(), 0
                case ReadSize(source, axis, target):
                    if axis >= len(values[source]):
                        raise InvalidArgumentError("a size is read from a tensor whose rank varies")
                    values[target] = values[source][axis], 0
                case ComputeSize(size, sources, target):
                    values[target] = dims.Binding({name: values[slot][0] for name, slot in sources})(size), 0
                case RunStage() | Branch() | Repeat():
                    results = self._results(action, tuple(values[slot] for slot in action.reads))
                    for slot, shape in zip(action.writes, results, strict=True):
                        values[slot] = shape
        return [values[slot] for slot in script.results]

    def _results(self, action: RunStage | Branch | Repeat, reads: Shapes) -> list[Any]:
        if isinstance(action, RunStage):
            return self.stages[action.stage].outputs(reads)
        if isinstance(action, Repeat):
            return self._after_loop(action, list(reads[2:]))
        ways, failure = [], ArmnnError("no branch can run")
        for branch in action.branches:
            try:
                ways += [] if isinstance(branch, str) else [self._through(branch, reads[1:])]
            except InvalidArgumentError as error:
                failure = error
        if not ways:
            raise InvalidArgumentError(str(failure))
        return self.random.choice(ways)

    def _after_loop(self, loop: Repeat, operands: list[Any]) -> list[Any]:
        """Once the carried shapes stay, further steps tell nothing new."""
        steps, carried = self._decided(), loop.carried
        rows: list[Any] = [shape_without_rows(loop, info.shape, operands) for info in loop.rows]
        for _ in range(steps):
            _, *results = self._through(loop.body, [(), *operands])
            rows = [(steps, *shape) for shape in results[carried:]]
            if operands[:carried] == results[:carried]:
                break
            operands[:carried] = results[:carried]
        return operands[:carried] + rows


def drawn(rng: random.Random, sizes: range, others: Sequence[int]) -> int:
    """Guards single out small sizes, the ends of a range, and sizes that equal others."""
    choice = rng.random()
    if choice < 0.15 and (equal := [size for size in others if size in sizes]):
        return rng.choice(equal)
    if choice < 0.35:
        return rng.choice([*sizes[:3], sizes[-1]])
    return sizes[int((len(sizes) + 1) ** rng.random()) - 1] if choice < 0.7 else rng.choice(sizes)


def _points(ranges: Sequence[range], rng: random.Random) -> Iterator[Sequence[int]]:
    if math.prod(map(len, ranges)) <= _MOST_LISTED:
        yield from itertools.product(*ranges)
        return
    for _ in range(_MOST_LISTED):
        point: list[int] = []
        for sizes in ranges:
            point.append(drawn(rng, sizes, point))
        yield point


def _neighbours(sizes: Sequence[int], stated: Sequence[range], decided: range) -> Iterator[list[int]]:
    """With one size moved to the reach of another plan, or made equal to another size."""
    for index, own in enumerate(sizes):
        allowed = stated[index] if index < len(stated) else decided
        examples = (REACH ** (2 * power) for power in range(1, 5))
        for size in {*allowed[:3], allowed[-1], *examples, *sizes} - {own}:
            if size in allowed:
                yield [*sizes[:index], size, *sizes[index + 1 :]]


def cover(network: CompiledNetwork, ranges: Ranges, most_decided: int = MOST_DECIDED) -> list[set[Any]]:
    """Gives the shapes that each output has had. Sizes that do not fit the model are left out."""
    outline, rehearsals = network.outline, _Rehearsals(network, ranges, most_decided)
    names = list(
        dict.fromkeys(filter(None, (dims.symbol_name(n) for x in outline.inputs.values() for n in x.shape)))
    )
    stated = [ranges[name] for name in names]
    points = list(_points(stated, rehearsals.random))
    seen, failures = [set[Any]() for _ in outline.outputs], list[ArmnnError]()

    def needed_a_plan(sizes: Sequence[int]) -> bool:
        """Takes the free sizes of the inputs, and then any that data decides."""
        before, binding = rehearsals.plan_count(), dims.Binding(dict(zip(names, sizes, strict=False)))
        try:
            shapes = tuple(tuple(map(binding, x.shape)) for x in outline.inputs.values())
            results = rehearsals.rehearse(outline.script, shapes, sizes[len(names) :])
            for known, shape in zip(seen, results, strict=True):
                known.add(shape)
        except (InvalidArgumentError, UnsupportedError) as error:
            failures[:] = [error]
        if rehearsals.plan_count() > _MOST_PLANS:
            raise TooManyPlansError(f"these sizes need more than {_MOST_PLANS} plans: give narrower ranges")
        return rehearsals.plan_count() > before

    quiet = 0
    try:
        for turn, point in enumerate(itertools.cycle(points)):
            if turn >= len(points) and (not outline.script or quiet >= _QUIET_REHEARSALS):
                break
            waiting, quiet = [point], quiet + 1
            while waiting:
                if needed_a_plan(sizes := waiting.pop()) and outline.script:
                    tried, quiet = [*sizes[: len(names)], *rehearsals.decided], 0
                    waiting += _neighbours(tried, stated, range(most_decided + 1))
    finally:
        for plans, stage in zip(network.stages, rehearsals.stages, strict=True):
            plans.all = stage.plans
    if not seen[0]:
        raise type(failures[0])(f"none of the sizes fits the model: {failures[0]}")
    return seen
