"""Branches and loop bodies. Each is translated in place, as if it were inlined, and then cut out.

So its operators see what is known of the values around it, and those that it reads become operands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.errors import ArmnnError, UnsupportedError, require
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Graph, Layer, Tensor, gives_size, graph_of, is_static
from ..graph.copying import Copier
from ..graph.free_sizes import bare_symbols, decides, measured_symbols, used_symbols
from ..layers import IfDescriptor, LayerType, LoopDescriptor
from ..layers.control import STEP, symbols_in
from ..network import Network, network_of
from .builder import GraphBuilder
from .values import BOOL, Value

ENDLESS = 2**63 - 1  # steps
MOST_UNROLLED_STEPS = 4096
UNROLLED_SHARE = 0.9  # of `limits.inlined_operators`; the rest is left for the loops that stay loops


class RankChanges(UnsupportedError):
    """A step changes the rank of a value that its loop carries."""


class Fork(Exception):
    """A condition decides a rank or a kind of value, so what follows must be translated for each truth."""

    def __init__(self, key: Hashable) -> None:
        self.key = key


def axes_of_one(shape: dims.Shape, assumed: Mapping[Hashable, bool]) -> list[int]:
    """The axes of size 1. A free size raises `Fork` until there is an assumption about it."""
    conditions = [dims.apply("equal", size, 1) for size in shape]
    for condition in conditions:
        if not dims.is_fixed(condition) and condition not in assumed:
            raise Fork(condition)
    return [axis for axis, condition in enumerate(conditions) if assumed.get(condition, condition)]


class CutOut(NamedTuple):
    layers: list[Layer]
    parameters: list[Tensor]
    results: list[Tensor]


def position(g: GraphBuilder) -> int:
    return len(graph_of(g.network).layers)


def cut(g: GraphBuilder, start: int) -> list[Layer]:
    """Takes out the layers from `start` on. Constants and state stay, since a parser may have kept them."""
    graph = graph_of(g.network)
    added = graph.layers[start:]
    staying = {layer for layer in added if layer.layer_type is LayerType.Constant}
    for layer in reversed(added):
        if layer in staying or (graph.outputs.get(layer.name) is layer and not gives_size(layer)):
            staying.update([layer, *(tensor.producer for tensor in layer.inputs)])
    graph.layers[start:] = [layer for layer in added if layer in staying]
    taken = [layer for layer in added if layer not in staying]
    for sink in filter(gives_size, taken):
        del graph.outputs[sink.name]
    g.forget(set(taken))
    return taken


def can_tell(g: GraphBuilder, what: Iterable[dims.Size | Tensor], start: int | None = None) -> bool:
    """Whether the layers before `start` give these tensors, and the free dimensions of these formulas."""
    layers, what = graph_of(g.network).layers[:start], list(what)
    inputs = [layer.outputs[0] for layer in layers if layer.layer_type is LayerType.Input]
    known = {*bare_symbols(inputs), *measured_symbols(layers)}
    return symbols_in(what) <= known and all(x.producer in layers for x in what if isinstance(x, Tensor))


def recorded(
    g: GraphBuilder, parameters: Sequence[TensorInfo], run: Callable[..., Sequence[Value]]
) -> CutOut:
    graph, start, node = graph_of(g.network), position(g), g.node
    try:
        given = [graph.append(LayerType.Input, None, "", (), [info]).outputs[0] for info in parameters]
        results = [value.tensor for value in run(*(Value(g, tensor) for tensor in given))]
    finally:
        layers, g.node = cut(g, start), node
    return CutOut(layers[len(parameters) :], given, results)


def branch_region(
    g: GraphBuilder,
    run: Callable[[], Sequence[Value]],
    tolerated: type[ArmnnError] | tuple[type[ArmnnError], ...],
) -> CutOut | ArmnnError:
    """A branch need not fit the shapes for which it is not taken. Its error waits for a run that takes it."""
    try:
        return recorded(g, [], run)
    except tolerated as error:
        return error


def add_if(g: GraphBuilder, condition: Value, branches: Sequence[CutOut | ArmnnError]) -> list[Value]:
    """`branches` are the one for true, and the other."""
    regions = [branch for branch in branches if isinstance(branch, CutOut)]
    if not regions and isinstance(branches[0], ArmnnError):
        raise branches[0]
    networks, operands, sizes = _networks(regions)
    then, otherwise = (networks.pop(0) if isinstance(x, CutOut) else str(x) for x in branches)
    inputs = [condition.cast(BOOL), *(Value(g, tensor) for tensor in operands)]
    return g.add_layer(LayerType.If, inputs, IfDescriptor(then, otherwise, sizes=sizes))


def add_loop(
    g: GraphBuilder,
    most: Value,
    condition: Value,
    initial: Sequence[Value],
    run: Callable[..., Sequence[Value]],
) -> list[Value]:
    """`run(step, *carried)` gives the condition, the carried values and the rows.

    A size that a step changes becomes free, and the body is translated again.
    """
    infos = [value.tensor.info for value in initial]
    freed: set[dims.Size] = set()

    def step(number: Value, *carried: Value) -> Sequence[Value]:
        g.loop_steps.append(number)
        try:
            return run(number, *carried)
        finally:
            g.loop_steps.pop()

    while True:
        body = recorded(g, [STEP, *infos], step)
        require(len(body.results) > len(infos), f"the body gives too few outputs: {len(body.results)}")
        widened = [_widened(info, y.info, freed) for info, y in zip(infos, body.results[1:], strict=False)]
        if widened == infos:
            break
        infos = widened
    (network,), operands, sizes = _networks([body])
    inputs = [most, condition.cast(BOOL), *initial, *(Value(g, tensor) for tensor in operands)]
    return g.add_layer(LayerType.Loop, inputs, LoopDescriptor(network, len(infos), sizes=sizes))


def _widened(before: TensorInfo, after: TensorInfo, freed: set[dims.Size]) -> TensorInfo:
    if before.rank != after.rank:
        raise RankChanges(f"a value that a loop carries must keep its rank: {before} becomes {after}")
    pairs = zip(before.shape, after.shape, strict=True)
    shape = [old if old == new or old in freed else dims.symbol() for old, new in pairs]
    freed.update(set(shape) - set(before.shape))
    return before.with_shape(shape)


def _networks(regions: Sequence[CutOut]) -> tuple[list[Network], list[Tensor], tuple[dims.Size, ...]]:
    """A network for each region; and the tensors and sizes from outside, which each of them takes."""
    needs = [_needs(region) for region in regions]
    operands = list(dict.fromkeys(tensor for _, read in needs for tensor in read))
    graphs = [_graph(region, layers, operands) for region, (layers, _) in zip(regions, needs, strict=True)]
    names = sorted({n for x in graphs for n in used_symbols(x) - bare_symbols(x.inputs.values()).keys()})
    for graph in graphs:
        for name in names:
            graph.add_input(f"size {name}", TensorInfo((name, 0), DataType.Boolean))
    return list(map(network_of, graphs)), operands, tuple(map(dims.symbol, names))


def _needs(region: CutOut) -> tuple[list[Layer], list[Tensor]]:
    """The layers that the results need, in order, and the tensors that those read from outside.

    What follows from constants and shapes is computed inside, where it must stay known.
    """
    inside, alive = set(region.layers), {tensor.producer for tensor in region.results}
    for layer in reversed(region.layers):
        if layer in alive or decides(layer):
            alive.update([layer, *(tensor.producer for tensor in layer.inputs)])
    own = [layer for layer in region.layers if layer in alive]
    pending = [*(tensor for layer in own for tensor in layer.inputs), *region.results][::-1]
    borrowed: dict[Layer, None] = {}
    read: dict[Tensor, None] = {}
    seen = set(region.parameters)
    while pending:
        tensor = pending.pop()
        if tensor.producer in inside or tensor.value is not None:
            continue
        if tensor in seen:
            if is_static(tensor):
                borrowed[tensor.producer] = None
        elif is_static(tensor):
            pending += [tensor, *tensor.producer.inputs]
        else:
            read[tensor] = None
        seen.add(tensor)
    return [*borrowed, *own], list(read)


def _graph(region: CutOut, layers: Sequence[Layer], operands: Sequence[Tensor]) -> Graph:
    copier = Copier()
    copier.with_sources([*region.parameters, *operands])
    for layer in layers:
        copier.with_sources(layer.inputs)
        copier.copy(layer)
    copier.with_sources(region.results)
    for slot, tensor in enumerate(region.results):
        copier.graph.add_output(str(slot), copier.copies[tensor])
    return copier.graph
