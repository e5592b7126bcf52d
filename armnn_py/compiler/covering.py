"""Plans for all sizes in given ranges, ahead of any run.

Each stage gets *tuned* plans, for one cell of sizes after another, until no size is left without one. The
guards of its layers multiply, so there may be too many. Then a *general plan* stands behind those that were
made: a script that runs the stage in small pieces, each covered likewise, whose numbers of plans only add up.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..core.errors import ArmnnError, InvalidArgumentError, UnsupportedError
from ..core.input_shapes import require_stated
from ..core.resources import preparing
from ..core.sizes import REACH, Trace, dims
from ..core.sizes.formulas import Formulas
from ..graph import ENDS, Graph, Layer, Tensor, gives_size, graph_of
from ..graph.copying import portable
from ..graph.free_sizes import bare_symbols, symbols_of, symbols_of_layer
from ..layers import LayerType
from ..layers.control import CONTROL
from ..optimizer import placed
from ..optimizer.rewriting import Editor, rewrite, rewrites
from ..runtime.package import CompiledNetwork
from ..runtime.script import RunStage
from .regions import Axis, Region, SizeBox, holes, region_of
from .staging import in_parts

Ranges: TypeAlias = Mapping[str, range]  # by free dimension
MOST_DECIDED = 2048
_MOST_TUNED, _MOST_FOR_A_PIECE = 48, 4096  # plans
_MOST_WORK, _MOST_FORESEEING_WORK = 3e10, 1e8  # of the search in one cell: about half a minute, and 0.1 s
_MOST_TUNED_DIMENSIONS = 4
_SAMPLES = 1 << 21  # sizes that are tried where the search does not end
_PIECE_LAYERS, _PIECE_DIMENSIONS = 12, 2
# A light stage is planned for all that data may decide, with its model's first plans.
_LIGHT_LAYERS, _LIGHT_BYTES, _LIGHT_DIMENSIONS = 100, 1 << 20, 3
_MOST_FORESEEN, _MOST_FORESEEN_SIZE = 24, 1 << 16
_numbering = threading.Lock()  # of new stages


class _Stage:
    def __init__(self, network: CompiledNetwork, number: int, ranges: Ranges) -> None:
        self._planner, self._number, self.plans = network.planner(), number, network.stages[number]
        self.graph = self._planner.stages[number]
        self.ranges = {name: ranges[name] for name, _, _ in symbols_of(self.graph)}
        self.dimensions = sum(len(sizes) > 1 for sizes in self.ranges.values())
        self.refusal: ArmnnError | None = None

    def cover(self, most: int, tuned: Collection[str] = (), most_work: float = _MOST_WORK) -> bool:
        """False if that takes too many plans, or too long. Dimensions that are not `tuned` are one cell."""
        cells = [_cells(sizes) if name in tuned else [sizes] for name, sizes in self.ranges.items()]
        self.plans_left = most
        return all(self._fill(cell, cell, most_work) for cell in itertools.product(*cells))

    def sample(self) -> bool:
        """Covers all combinations of some sizes of each dimension, most of them small."""
        count = max(round(_SAMPLES ** (1 / self.dimensions)), 3)
        ladders = [np.geomspace(1, len(sizes), count // 2).astype(int) - 1 for sizes in self.ranges.values()]
        axes = [
            np.unique([*sizes[: count - count // 2], *(sizes[k] for k in ladder)])
            for sizes, ladder in zip(self.ranges.values(), ladders, strict=True)
        ]
        return self._fill(list(self.ranges.values()), axes, _MOST_WORK)

    def _fill(self, cell: Sequence[range], axes: Sequence[Axis], most_work: float) -> bool:
        """Plans the holes among the sizes of `axes`, each for as much of the cell as its guards allow."""
        names = list(self.ranges)
        aim = {name: _middle(sizes) for name, sizes in zip(names, cell, strict=True)}
        for sizes in holes(SizeBox(dict(zip(names, axes, strict=True))), self._regions, aim, most_work):
            if sizes is None or not self.plans_left:
                return False
            self.plans_left -= 1
            self._regions.append(region_of(self._plan(sizes, Trace([(x[0], x[-1]) for x in cell])), names))
        return True

    @functools.cached_property
    def _regions(self) -> list[Region]:
        return [region_of(plan.formulas, list(self.ranges)) for plan in self.plans.all]

    def _plan(self, sizes: dict[str, int], trace: Trace) -> Formulas:
        """Gives the guards of a new plan, or those under which the model refuses sizes as it does these."""
        try:
            self.plans.add(plan := self._planner.plan_for(self._number, sizes, trace))
            guards = plan.formulas
        except (InvalidArgumentError, UnsupportedError) as error:
            self.refusal, guards = error, Formulas.of(trace, (), guarded=True)
        if guards.evaluate(list(sizes.values())) is None:  # a formula cannot be computed here
            return Formulas((), (), tuple((size, size) for size in sizes.values()))
        return guards

    def is_light(self) -> bool:
        flat = portable(self.graph, unpacked=False).layers
        constants = sum(x.outputs[0].info.num_bytes for x in flat if x.layer_type is LayerType.Constant)
        return (
            len(flat) <= _LIGHT_LAYERS and constants <= _LIGHT_BYTES and self.dimensions <= _LIGHT_DIMENSIONS
        )


def _cells(sizes: range) -> list[range]:
    """They end at 64, 1024 and so on, so that each is about a plan's reach round its middle."""
    cells, top = list[range](), REACH**3
    while sizes:
        count = max((top - sizes.start) // sizes.step + 1, 0)
        cells, sizes, top = cells + [sizes[:count]] * bool(count), sizes[count:], top * REACH**2
    return cells


def _middle(sizes: range) -> int:
    return round(math.sqrt(max(sizes[0], REACH) * sizes[-1]))


def _hull(*ranges: range) -> range:
    return (
        ranges[0]
        if len(set(ranges)) == 1
        else range(min(x[0] for x in ranges), max(x[-1] for x in ranges) + 1)
    )


def range_of(size: dims.Size, ranges: Ranges) -> range:
    """It has all the values that a formula takes, and perhaps more."""
    if name := dims.symbol_name(size):
        return ranges[name]
    low, high = (int(min(max(bound, 0), 2**31 - 1)) for bound in SizeBox(ranges).bounds(size))
    return range(low, high + 1)


def _ranges_within(graph: Graph, given: Ranges, decided: range, found: dict[Graph, Ranges]) -> Ranges:
    """Of all the free dimensions of a graph. `found` gets them, and those of the graphs inside it."""
    ranges = found[graph] = dict(given)
    for layer in graph.layers:
        if gives_size(layer):
            ranges[layer.name] = decided
        elif layer.layer_type in CONTROL:
            ranges |= _ranges_after(layer, ranges, decided, found)
    return ranges


def _ranges_after(layer: Layer, ranges: Ranges, decided: range, found: dict[Graph, Ranges]) -> Ranges:
    d, is_loop, after = layer.descriptor, layer.layer_type is LayerType.Loop, dict[str, range]()
    operands = (
        [()] * is_loop + [x.shape for x in layer.inputs[1 + is_loop :]] + [(size, 0) for size in d.sizes]
    )
    for graph in map(graph_of, d._networks().values()):
        given: dict[str, range] = {}
        results = [y.shape for y in graph.results.values()][is_loop:]
        for slot, (parameter, operand) in enumerate(
            zip(graph.input_shapes.values(), operands, strict=True), -1
        ):
            for axis, (name, size) in enumerate(zip(map(dims.symbol_name, parameter), operand, strict=False)):
                changes = is_loop and 0 <= slot < d.carried and results[slot][axis] != parameter[axis]
                if name:
                    given[name] = _hull(
                        given.get(name, own := range_of(size, ranges)), own, *[decided] * changes
                    )
        inner = _ranges_within(graph, given, decided, found)
        for slot, shape in enumerate(results):
            sizes = [range_of(size, inner) for size in shape]
            if is_loop and slot < d.carried:  # without a step they are the operand's
                sizes = [
                    _hull(x, range_of(n, ranges)) for x, n in zip(sizes, operands[1 + slot], strict=True)
                ]
            elif is_loop:  # without a step they may be 0
                sizes = [decided, *(_hull(x, range(1)) for x in sizes)]
            for name, each in ((d._size_name(slot, axis), each) for axis, each in enumerate(sizes)):
                after[name] = _hull(after.get(name, each), each)
    return after


def _stages(
    network: CompiledNetwork, ranges: Ranges, most_decided: int
) -> Iterator[tuple[_Stage, Graph, Ranges]]:
    """Each with the graph that it is a part of, and that graph's ranges."""
    planner, found = network.planner(), dict[Graph, Ranges]()
    _ranges_within(planner.graph, ranges, range(most_decided + 1), found)
    for number, owner in enumerate(planner.owners):
        yield _Stage(network, number, found[owner]), owner, found[owner]


@preparing()
def cover(network: CompiledNetwork, ranges: Ranges, most_decided: int = MOST_DECIDED) -> Ranges:
    """Leaves out sizes that do not fit the model. Gives the ranges, with those of measured sizes added."""
    main, backends = network.planner().graph, network.planner().backends
    require_stated(main.input_shapes, ranges)
    used = {backends[x.backend] for stage in network.planner().stages for x in stage.layers}
    if not all(backend.has_executables for backend in used):
        # Such a backend would get a plan for every single size.
        return _ranges_within(main, ranges, range(most_decided + 1), {})
    for stage, owner, within in _stages(network, ranges, most_decided):
        ranges = within if owner is main else ranges
        tuned = {*bare_symbols(owner.inputs.values()), *(x.name for x in owner.layers if gives_size(x))}
        if stage.dimensions > _MOST_TUNED_DIMENSIONS or not stage.cover(_MOST_TUNED, tuned):
            _add_general_plan(network, stage, within)
        elif owner is main and stage.refusal and not stage.plans.all:
            raise type(stage.refusal)(f"none of the sizes fits the model: {stage.refusal}")
    for plans in network.stages:
        for plan in plans.all:
            plan.is_kept = True
    return ranges


def _add_general_plan(network: CompiledNetwork, stage: _Stage, ranges: Ranges) -> None:
    planner, flat = network.planner(), portable(stage.graph, unpacked=False)
    axes = [(slot, axis, ranges[name]) for name, slot, axis in symbols_of(stage.graph)]
    stated = tuple((slot, axis, sizes[0], sizes[-1], sizes.step) for slot, axis, sizes in axes)
    if any(stated == earlier for _, earlier in stage.plans.general):
        return
    rewrite(flat, _concat_by_pairs)
    with _numbering:
        # A generator's planner is made anew after a load, and lacks the pieces that were stored.
        stages = planner.stages + [Graph()] * (len(network.stages) - len(planner.stages))
        first, script = len(stages), in_parts(flat, _pieces(flat, ranges), stages)
        planner.stages[:] = stages[:first] + [placed(x, planner.backends)._graph for x in stages[first:]]
        while len(network.stages) < len(planner.stages):
            network.add_stage()
    for number in (action.stage for action in script.actions if isinstance(action, RunStage)):
        piece = _Stage(network, number, ranges)
        work = _MOST_WORK if piece.dimensions <= _MOST_TUNED_DIMENSIONS else _MOST_WORK / 30
        if not piece.cover(_MOST_FOR_A_PIECE, (), work):
            what = f"the layers from {next(x for x in piece.graph.layers if x.inputs).name!r} on"
            if not (piece.plans_left and piece.sample()):
                raise UnsupportedError(f"{what} need too many plans: give narrower ranges")
            warnings.warn(
                f"{what} have too many sizes to try all: a rare one may lack its plan", stacklevel=2
            )
    stage.plans.general += ((script, stated),)


@rewrites(LayerType.Concat)
def _concat_by_pairs(editor: Editor, layer: Layer) -> Tensor | None:
    """Each input may have 0, 1 or more rows, and one layer would need a plan for each combination."""
    if len(symbols_of_layer(layer)) <= _PIECE_DIMENSIONS or len(layer.inputs) <= 2:
        return None
    element = layer.outputs[0].info.element
    return functools.reduce(
        lambda a, b: editor.add(LayerType.Concat, [a, b], layer.descriptor, output=element), layer.inputs
    )


def _pieces(graph: Graph, ranges: Ranges) -> list[list[Layer]]:
    """A piece ends before a layer that would add to its free dimensions, once it has a few."""
    pieces, names = list[list[Layer]](), set[str]()
    for layer in (x for x in graph.layers if x.layer_type not in ENDS):
        own = {name for name in symbols_of_layer(layer) if len(ranges[name]) > 1}
        if (
            not pieces
            or len(pieces[-1]) == _PIECE_LAYERS
            or (own != names and len(own | names) > _PIECE_DIMENSIONS)
        ):
            pieces.append([])
            names = set()
        pieces[-1].append(layer)
        names |= own
    return pieces


@preparing()
def foresee(network: CompiledNetwork, shapes: Sequence[tuple[int, ...]]) -> None:
    """Covers the light stages for inputs like these, so that no count of boxes holds up a later run."""
    main, ranges = network.planner().graph, {}
    for tensor, shape in zip(main.given.values(), shapes, strict=True):
        for name, size in zip(map(dims.symbol_name, tensor.shape), shape, strict=True):
            if name:
                ranges[name] = range(size, size + 1) if size < 2 else range(max(size // 2, 2), 2 * size + 1)
    with contextlib.suppress(ArmnnError):  # a run that gets there will say so
        for stage, owner, _ in _stages(network, ranges, _MOST_FORESEEN_SIZE):
            by_data = owner is not main or stage.ranges.keys() - ranges.keys()
            if by_data and stage.plans.is_foreseeable:
                stage.plans.is_foreseeable = stage.is_light() and stage.cover(
                    _MOST_FORESEEN, (), _MOST_FORESEEING_WORK
                )
