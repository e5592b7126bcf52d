"""From an optimized graph to plans."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..backend.base import Backend
from ..backend.descriptions import WorkloadInfo
from ..backend.executable import Executable, workspace_info
from ..backend.factory import WorkloadFactory
from ..backend.memory import TensorHandle, memory_of
from ..backend.plumbing import copier
from ..backend.registry import get_backend
from ..backend.weights import WeightCache
from ..backend.workload import Label, Workload
from ..core.backend_options import BackendOptions
from ..core.errors import require
from ..core.input_shapes import fixed_dimensions
from ..core.resources import preparing
from ..core.sizes import Trace, dims
from ..core.sizes.formulas import Formulas
from ..graph import ENDS, Graph, Layer, Tensor, gives_size, graph_of
from ..graph.copying import Copier
from ..graph.free_sizes import symbols_of
from ..layers import LayerType
from ..optimizer import OptimizedNetwork
from ..optimizer.assignment import workload_info
from ..runtime.package import CompiledNetwork, LazyPlanner, Outline, StoredPlanner
from ..runtime.plan import ArenaBlock, Constant, Operation, Plan, Port, Shapes
from .covering import foresee
from .memory_plan import Lifetime, highest, plan_memory
from .pickling import pickled, unpickled
from .staging import staged

Owner: TypeAlias = Tensor | Layer  # of a block; a layer stands for its workspace


class Planner(NamedTuple):
    """All that further plans are made from."""

    graph: Graph
    stages: list[Graph]  # the script's, and after them the pieces of general plans
    owners: Sequence[Graph]  # see `staged`
    backends: Mapping[str, Backend]
    weights: WeightCache

    def plan(self, stage: int, shapes: Shapes) -> Plan:
        require(stage < len(self.stages) and self.stages[stage].layers, "these sizes were not prepared")
        graph = self.stages[stage]
        example = fixed_dimensions(graph.input_shapes, dict(zip(graph.inputs, shapes, strict=True)))
        return self.plan_for(
            stage, {name: example(dims.symbol(name)) for name, _, _ in symbols_of(graph)}, Trace()
        )

    def plan_for(self, stage: int, sizes: Mapping[str, int], trace: Trace) -> Plan:
        return make_plan(self.stages[stage], self.backends, self.weights, sizes, trace)

    def foresee(self, network: CompiledNetwork, shapes: Sequence[tuple[int, ...]]) -> None:
        foresee(network, shapes)

    def stored(self) -> StoredPlanner:
        with self.weights._frozen() as derived:
            return pickled((self.graph, self.stages, self.owners, list(self.backends), derived))

    @classmethod
    def revived(cls, stored: StoredPlanner, options: BackendOptions) -> Planner:
        graph, stages, owners, backend_ids, derived = unpickled(stored)
        weights = WeightCache()
        for sources, key, value in derived:
            weights.get(sources, key, functools.partial(lambda made: made, value))
        return cls(graph, stages, owners, {key: get_backend(key, options) for key in backend_ids}, weights)


def compiled_network(optimized: OptimizedNetwork, weights: WeightCache | None = None) -> CompiledNetwork:
    """Still without a plan. Networks that have the same `weights` pack the constants that they share once."""
    graph = optimized._graph
    script, stages, owners = staged(graph)
    planner = Planner(graph, stages, owners, optimized._backends, weights or WeightCache())
    outline = Outline(
        {name: tensor.info for name, tensor in graph.inputs.items()},
        {name: sink.inputs[0].info for name, sink in graph.outputs.items() if not gives_size(sink)},
        graph.initial_state,
        script,
    )
    is_data = all(
        x.layer_type in ENDS or planner.backends[x.backend].compiles(x.layer_type, x.descriptor)
        for stage in stages
        for x in stage.layers
    )
    (lazy := LazyPlanner(lambda: planner))()
    return CompiledNetwork(outline, [()] * len(stages), lazy, planner.backends, planner.weights, is_data)


@preparing()
def make_plan(
    graph: Graph,
    backends: Mapping[str, Backend],
    shared: WeightCache,
    example: Mapping[str, int],
    trace: Trace,
) -> Plan:
    """If the example's sizes do not fit, the trace's guards tell which others fail likewise."""
    weights, symbols = WeightCache(shared), symbols_of(graph)
    compiled = {x for x in graph.layers if backends[x.backend].compiles(x.layer_type, x.descriptor)}
    sizes = {
        name: trace.symbol(example[name], bool(compiled), not name.startswith(dims.ANY_SIZE))
        for name, _, _ in symbols
    }
    binding, read = dims.Binding(sizes), {x for layer in graph.layers for x in layer.inputs}
    # An input that only carries a size is not copied, or its plan would ask whether that is 0 or 1.
    carriers = {x.producer for x in graph.inputs.values() if x not in read and x.shape[1:] == (0,)}
    copy = Copier(binding).copy
    twins = {x: copy(x) if sizes else x for x in graph.layers if x not in carriers}
    factories = {key: backends[key].create_workload_factory(weights) for key in {x.backend for x in compiled}}
    executables: dict[Layer, Executable] = {}
    block_shapes: dict[Owner, dims.Shape] = {
        x.outputs[0]: tuple(map(binding, x.outputs[0].shape)) for x in carriers
    }
    block_bytes: dict[Owner, dims.Size] = dict.fromkeys(block_shapes, 0)
    for layer, twin in twins.items():
        if layer in compiled:
            create = factories[layer.backend].create_executable
            executables[layer] = create(twin.layer_type, twin.descriptor, workload_info(twin), trace)
            block_bytes[layer] = executables[layer].workspace_bytes
            block_shapes[layer] = (block_bytes[layer],)
        if layer.layer_type is not LayerType.Constant:
            for tensor, bound in zip(layer.outputs, twin.outputs, strict=True):
                block_shapes[tensor], block_bytes[tensor] = bound.shape, bound.info.num_bytes
    arenas = {key: plan_memory(blocks) for key, blocks in _lifetimes(graph, backends, block_bytes).items()}
    results = [size for _, size in arenas.values()]
    blocks, numbers = list[ArenaBlock](), dict[Owner, int]()
    for key, (offsets, _) in arenas.items():
        for owner, offset in offsets.items():
            start, info = len(results), owner.info if isinstance(owner, Tensor) else workspace_info(0)
            results += [offset, *block_shapes[owner]]
            numbers[owner] = len(blocks)
            blocks.append(ArenaBlock(info, key, start, len(results)))

    inner = [graph_of(x.descriptor.network) for x in twins.values() if x.layer_type is LayerType.PreCompiled]
    infos = (y.info for x in itertools.chain(twins.values(), *(x.layers for x in inner)) for y in x.outputs)
    fixed = max((info.num_bytes for info in infos if info.is_fixed), default=0)
    results += [
        highest([fixed, *trace.peaks.get("tensor_bytes", ())]),
        highest(trace.peaks.get("elements", ())),
    ]

    def port(tensor: Tensor) -> Port:
        return numbers[tensor] if tensor.value is None else Constant(tensor.info, tensor.value)

    def operation(layer: Layer) -> Operation:
        executable = executables.get(layer)
        label = Label(
            backends[layer.backend].event_name(layer.layer_type, layer.descriptor),
            tuple(origin.name for origin in layer.origins),
        )
        outputs = tuple(numbers[owner] for owner in (*layer.outputs, layer) if owner in numbers)
        inputs = tuple(map(port, layer.inputs))
        build = None if executable else functools.partial(_workload, layer, label)
        return Operation(layer.backend, label, inputs, outputs, executable, build)

    # A copy between memories belongs to no backend.
    is_compiled = all(x in compiled or x.layer_type in (*ENDS, LayerType.MemCopy) for x in graph.layers)
    return Plan(
        symbols,
        Formulas.of(trace, results, guarded=True),
        list(arenas),
        blocks,
        [operation(layer) for layer in graph.layers if layer.layer_type not in ENDS],
        [numbers[tensor] for tensor in graph.inputs.values()],
        [(port(sink.inputs[0]), sink.backend) for sink in graph.outputs.values()],
        has_peaks=True,
        is_compiled=is_compiled
        and all(backends[key].has_executables for key in {x.backend for x in graph.layers}),
        weights=weights,
    )


def _workload(
    layer: Layer,
    label: Label,
    factory: WorkloadFactory,
    inputs: Sequence[TensorHandle],
    outputs: Sequence[TensorHandle],
    binding: dims.Binding | None,
) -> Workload:
    """Of a layer that has no executable, for the sizes that the handles have."""
    if layer.layer_type is LayerType.MemCopy:
        return Workload(
            copier(inputs[0], outputs[0]), "CopyMemGeneric_Execute", label.layers, factory.backend
        )
    descriptor = layer.descriptor._bind(binding) if layer.descriptor and binding else layer.descriptor
    constants = [tensor.value for tensor in layer.inputs]
    info = WorkloadInfo([x.info for x in inputs], [y.info for y in outputs], constants, layer.name)
    return factory._build(layer.layer_type, descriptor, inputs, outputs, info, label.layers)


def _lifetimes(
    graph: Graph, backends: Mapping[str, Backend], sizes: Mapping[Owner, dims.Size]
) -> dict[str, dict[Owner, Lifetime]]:
    """Inputs are written before the first step, and outputs are read after the last."""
    last_read: dict[Owner, int] = {}
    for step, layer in enumerate(graph.layers):
        for tensor in layer.inputs:
            until = len(graph.layers) if layer.layer_type is LayerType.Output else step
            last_read[tensor] = max(until, last_read.get(tensor, 0))
    blocks: dict[str, dict[Owner, Lifetime]] = defaultdict(dict)
    for step, layer in enumerate(graph.layers):
        first = -1 if layer.layer_type is LayerType.Input else step
        made: list[Owner] = [layer, *layer.outputs]
        for block in made:
            if block in sizes:
                lifetime = Lifetime(sizes[block], first, last_read.get(block, first))
                blocks[memory_of(backends[layer.backend])][block] = lifetime
    return blocks


def activation_bytes(graph: Graph, backends: Mapping[str, Backend]) -> int:
    """Of the arenas for a graph with fixed shapes, without the workspaces, which only compiling tells."""
    sizes: dict[Owner, int] = {
        y: y.info.num_bytes for x in graph.layers for y in x.outputs if y.value is None
    }
    return sum(plan_memory(blocks)[1] for blocks in _lifetimes(graph, backends, sizes).values())
