"""Calls of other subgraphs, which are inlined, and resource variables, which become the network's state."""

from __future__ import annotations

from collections.abc import Sequence

from ...dims import may_equal, shapes_may_equal
from ...errors import UnsupportedError
from ...graph import Tensor
from ...graph.folding import known_value
from ...layers import LayerType
from ...tensor_info import TensorInfo
from .node import Node, converts
from .reader import expect
from .tensors import checked_shape


def _arguments(node: Node, first: int = 0) -> list[Tensor]:
    return [node.input(slot) for slot in range(first, len(node.record.inputs))]


def _truth(conditions: Sequence[Tensor]) -> bool | None:
    """None if only a run can tell."""
    single = len(conditions) == 1 and may_equal(conditions[0].info.num_elements, 1)
    expect(single, "the condition must be a single value")
    value = known_value(conditions[0])
    return None if value is None or value.dtype == object else bool(value.item())


@converts("STABLEHLO_COMPOSITE")
def _composite(node: Node) -> Sequence[Tensor]:
    return node.scope.call(node.options("StableHLOComposite").DecompositionSubgraphIndex, _arguments(node))


@converts("WHILE")
def _while(node: Node) -> Sequence[Tensor]:
    o, values = node.options("While"), _arguments(node)
    while truth := _truth(node.scope.call(o.CondSubgraphIndex, values)):
        values = node.scope.call(o.BodySubgraphIndex, values)
    if truth is None:
        raise UnsupportedError("the number of turns must follow from constants and fixed shapes")
    return values


@converts("IF")
def _if(node: Node) -> Sequence[Tensor]:
    """With a condition that only a run can tell, both branches are computed and one is selected."""
    o, arguments, truth = node.options("If"), _arguments(node, 1), _truth([node.input()])
    if truth is not None:
        return node.scope.call(o.ThenSubgraphIndex if truth else o.ElseSubgraphIndex, arguments)
    before = dict(node.scope.conversion.assigned)
    taken, other = (node.scope.call(index, arguments) for index in (o.ThenSubgraphIndex, o.ElseSubgraphIndex))
    expect(len(taken) == len(other), "the branches give different numbers of outputs")
    pairs = list(zip(taken, other, strict=True))
    if node.scope.conversion.assigned != before or any(a.shape != b.shape for a, b in pairs):
        raise UnsupportedError("branches chosen at run time must give equal shapes and change no variable")
    return [node.add(LayerType.Select, [node.scalar(0), a, b]) for a, b in pairs]


@converts("CALL_ONCE")
def _call_once(node: Node) -> Sequence[Tensor]:
    """What the subgraph assigns to variables becomes their initial state."""
    conversion, index = node.scope.conversion, node.options("CallOnce").InitSubgraphIndex
    if index not in conversion.initializers:
        conversion.initializers.add(index)
        conversion.initializing = True
        node.scope.call(index, [])
        conversion.initializing = False
    return []


@converts("VAR_HANDLE")
def _variable_handle(node: Node) -> Sequence[Tensor]:
    o = node.options("VarHandle")
    node.stored_output()
    name = b"/".join(part or b"" for part in (o.Container, o.SharedName)).decode(errors="backslashreplace")
    node.scope.handles[node.record.outputs[0]] = f"resource {name}"
    return []


def _variable(node: Node) -> str:
    if node.index(0) not in node.scope.handles:
        raise UnsupportedError("input 0 must come from a VAR_HANDLE of the same subgraph")
    return node.scope.handles[node.index(0)]


@converts("READ_VARIABLE")
def _read_variable(node: Node) -> Tensor:
    name, conversion = _variable(node), node.scope.conversion
    info = TensorInfo(checked_shape(node.stored_output()), node.output_type())
    return conversion.assigned.get(name) or conversion.add_state(name, info)


@converts("ASSIGN_VARIABLE")
def _assign_variable(node: Node) -> Sequence[Tensor]:
    name, value, conversion = _variable(node), node.input(1), node.scope.conversion
    if not value.info.is_fixed:
        raise UnsupportedError("a variable needs a fixed shape: pass input_shapes")
    if name not in conversion.states:
        conversion.add_state(name, value.info, node.known(1) if conversion.initializing else None)
        if conversion.initializing:
            return []
    state = conversion.states[name]
    if conversion.initializing or not shapes_may_equal(value.shape, state.shape):
        raise UnsupportedError(f"{name} must be initialized once and keep its shape {state.shape}")
    conversion.assigned[name] = node.retyped(value, state.info.element)
    return []
