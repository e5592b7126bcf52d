"""A plan: the optimized graph, compiled for a range of input shapes, with each tensor's place in memory."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from .. import dims
from ..backend.base import Backend
from ..backend.executable import CompileRequest, Executable, workspace_info
from ..backend.weights import WeightCache
from ..errors import InvalidArgumentError
from ..forking import OwnsLocks
from ..graph import ENDS, Graph, Layer, Tensor
from ..graph.copying import copied
from ..input_shapes import fixed_dimensions
from ..layers import LayerType
from ..optimizer.assignment import memory_of, workload_info
from ..resources import limits, preparing
from ..sizes import Trace
from ..sizes.formulas import Formulas
from ..tensor_info import TensorInfo
from .memory_plan import Lifetime, plan_memory

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of the inputs, in order
Block: TypeAlias = Tensor | Layer  # a layer stands for its workspace
_BYTES_A_LAYER = 4096  # of Python objects, roughly


class Placed(NamedTuple):
    block: Block
    info: TensorInfo  # gives the type
    memory: str
    start: int  # a layout's values from here to `end` are its offset and then its shape
    end: int


class Layout(NamedTuple):
    """A plan's numbers for one set of input shapes."""

    plan: Plan
    sizes: list[int]  # of the symbols
    values: tuple[int, ...]  # of the plan's formulas

    @property
    def arena_sizes(self) -> dict[str, int]:
        return dict(zip(self.plan.memories, self.values, strict=False))

    def binding(self) -> dims.Binding:
        return dims.Binding(dict(zip(self.plan.symbols, self.sizes, strict=True)))


class Plan:
    """Made for one example. Its tensors and layers are those of the graph that it is given."""

    @preparing()
    def __init__(self, graph: Graph, backends: Mapping[str, Backend], weights: WeightCache, shapes: Shapes):
        example = fixed_dimensions(graph.input_shapes, dict(zip(graph.inputs, shapes, strict=True)))
        self.graph, self.weights, self.retired = graph, WeightCache(weights), False
        self.symbols: dict[str, tuple[int, int]] = {}  # the input and the axis that each is read from
        for slot, tensor in enumerate(graph.inputs.values()):
            for axis, name in enumerate(map(dims.symbol_name, tensor.shape)):
                if name:
                    self.symbols.setdefault(name, (slot, axis))
        compiled = {x for x in graph.layers if backends[x.backend]._compiles(x.layer_type, x.descriptor)}
        # Then nothing is built for one size. A copy between memories belongs to no backend.
        plain = {*ENDS, LayerType.MemCopy}
        self.is_compiled = all(
            backends[x.backend]._compiles(LayerType.PreCompiled, None)
            and (x in compiled or x.layer_type in plain)
            for x in graph.layers
        )
        trace = Trace()
        sizes = {name: trace.symbol(example(dims.symbol(name)), bool(compiled)) for name in self.symbols}
        sized = copied(graph, dims.Binding(sizes)) if sizes else graph
        self.executables: dict[Layer, Executable] = {}
        block_shapes: dict[Block, dims.Shape] = {}
        block_bytes: dict[Block, dims.Size] = {}
        for layer, twin in zip(graph.layers, sized.layers, strict=True):
            if layer in compiled:
                request = CompileRequest(
                    twin.layer_type, twin.descriptor, workload_info(twin), trace, self.weights
                )
                self.executables[layer] = backends[layer.backend]._compile(request)
                block_bytes[layer] = self.executables[layer].workspace_bytes
                block_shapes[layer] = (block_bytes[layer],)
            if layer.layer_type is not LayerType.Constant:
                for tensor, bound in zip(layer.outputs, twin.outputs, strict=True):
                    block_shapes[tensor], block_bytes[tensor] = bound.shape, bound.info.num_bytes
        arenas = {
            key: plan_memory(blocks) for key, blocks in _lifetimes(graph, backends, block_bytes).items()
        }
        self.memories = list(arenas)
        results = [size for _, size in arenas.values()]
        self.blocks: list[Placed] = []
        for key, (offsets, _) in arenas.items():
            for block, offset in offsets.items():
                start, info = len(results), block.info if isinstance(block, Tensor) else workspace_info(0)
                results += [offset, *block_shapes[block]]
                self.blocks.append(Placed(block, info, key, start, len(results)))
        self._formulas = Formulas.of(trace, results, guarded=True)
        self.origin_names = {layer: tuple(origin.name for origin in layer.origins) for layer in graph.layers}
        shape_of = {placed.block: slice(placed.start + 1, placed.end) for placed in self.blocks}
        self._inputs = [shape_of[tensor] for tensor in graph.inputs.values()]

    def layout(self, shapes: Shapes) -> Layout | None:
        """None if the plan does not serve these shapes."""
        try:
            sizes = [shapes[slot][axis] for slot, axis in self.symbols.values()]
        except IndexError:
            return None
        values = self._formulas.evaluate(sizes)
        if values is None or shapes != tuple([values[span] for span in self._inputs]):
            return None
        return Layout(self, sizes, values)

    def held_bytes(self) -> dict[int, int]:
        """Of each object that it keeps alive, by id."""
        held = {id(self): _BYTES_A_LAYER * (len(self.blocks) + 16)}
        for executable in self.executables.values():
            held |= executable.held_bytes()
        return held


def _lifetimes(
    graph: Graph, backends: Mapping[str, Backend], sizes: Mapping[Block, dims.Size]
) -> dict[str, dict[Block, Lifetime]]:
    """Inputs are written before the first step, and outputs are read after the last."""
    last_read: dict[Block, int] = {}
    for step, layer in enumerate(graph.layers):
        for tensor in layer.inputs:
            until = len(graph.layers) if layer.layer_type is LayerType.Output else step
            last_read[tensor] = max(until, last_read.get(tensor, 0))
    blocks: dict[str, dict[Block, Lifetime]] = defaultdict(dict)
    for step, layer in enumerate(graph.layers):
        first = -1 if layer.layer_type is LayerType.Input else step
        made: list[Block] = [layer, *layer.outputs]
        for block in made:
            if block in sizes:
                lifetime = Lifetime(sizes[block], first, last_read.get(block, first))
                blocks[memory_of(backends[layer.backend])][block] = lifetime
    return blocks


def activation_bytes(graph: Graph, backends: Mapping[str, Backend]) -> int:
    """Of the arenas for a graph with fixed shapes, without the workspaces, which only compiling tells."""
    sizes: dict[Block, int] = {
        y: y.info.num_bytes for x in graph.layers for y in x.outputs if y.value is None
    }
    return sum(plan_memory(blocks)[1] for blocks in _lifetimes(graph, backends, sizes).values())


class Plans(OwnsLocks):
    """A model's plans. What only the less recent ones hold stays within `limits.idle_bytes`."""

    def __init__(self, graph: Graph, backends: Mapping[str, Backend], weights: WeightCache) -> None:
        super().__init__()
        self._graph, self._backends, self._weights = graph, backends, weights
        self._plans: list[Plan] = []  # the most recently used first

    def _make_locks(self) -> None:
        self._lock = threading.Lock()

    def layout(self, shapes: Shapes) -> Layout:
        if (plans := self._plans) and (layout := plans[0].layout(shapes)):
            return layout
        with self._lock:
            layout = next(filter(None, (plan.layout(shapes) for plan in self._plans)), None)
            is_new = layout is None
            layout = layout or Plan(self._graph, self._backends, self._weights, shapes).layout(shapes)
            if layout is None:
                raise InvalidArgumentError(f"inputs of shapes {shapes} do not fit the model")
            plans = [layout.plan, *(plan for plan in self._plans if plan is not layout.plan)]
            self._plans = _within_limit(plans) if is_new else plans
            return layout


def _within_limit(plans: list[Plan]) -> list[Plan]:
    held = plans[0].held_bytes()
    most = sum(held.values()) + limits.idle_bytes
    for count, plan in enumerate(plans[1:], 1):
        held |= plan.held_bytes()
        if sum(held.values()) > most:
            for retired in plans[count:]:
                retired.retired = True
            return plans[:count]
    return plans
