"""Calls of other subgraphs, inlined unless a run decides them; and variables, which become state."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from ...core.errors import InvalidArgumentError, UnsupportedError
from ...core.resources import limits
from ...core.sizes.dims import may_equal, shapes_may_equal
from ...core.tensor_info import TensorInfo
from ...graph import Tensor
from ...graph.folding import known_value
from ..builder import GraphBuilder
from ..subnetworks import (
    ENDLESS,
    MOST_UNROLLED_STEPS,
    UNROLLED_SHARE,
    add_if,
    add_loop,
    branch_region,
    cut,
    position,
)
from ..values import BOOL, I64, Value
from .node import Node, converts
from .reader import expect
from .scope import Conversion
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


class _MoreVariables(Exception):
    """A subgraph has assigned variables that its layer does not give yet."""


class _Variables:
    """The variables that a layer's subgraphs assign. They pass through the layer beside its own values."""

    def __init__(self, conversion: Conversion, g: GraphBuilder) -> None:
        self._conversion, self._g, self._before = conversion, g, dict(conversion.assigned)
        self.names: list[str] = []

    def _outside(self, name: str) -> Tensor:
        return self._before.get(name) or self._conversion.states[name]

    def initial(self) -> list[Value]:
        return [Value(self._g, self._outside(name)) for name in self.names]

    def set(self, values: Sequence[Value]) -> None:
        outside = {name: self._outside(name) for name in self._conversion.states}
        self._conversion.assigned = outside | {n: x.tensor for n, x in zip(self.names, values, strict=True)}

    def current(self) -> list[Value]:
        assigned = self._conversion.assigned
        if more := [n for n, x in assigned.items() if n not in self.names and x is not self._outside(n)]:
            self.names += more
            raise _MoreVariables
        return [Value(self._g, assigned[name]) for name in self.names]

    def through(self, add_layer: Callable[[], list[Value]]) -> list[Tensor]:
        """The layer's own outputs. It is made again until it has all the variables."""
        while True:
            with contextlib.suppress(_MoreVariables):
                results = add_layer()
                own = len(results) - len(self.names)
                self.set(results[own:])
                return [y.tensor for y in results[:own]]


def _builder(node: Node) -> GraphBuilder:
    g = GraphBuilder(node.network)
    g.node = g.node._replace(name=node.name)
    return g


def _as_outputs(node: Node, g: GraphBuilder, tensors: Sequence[Tensor]) -> list[Value]:
    """With the types that the file gives the operator's outputs, on which all branches and steps agree."""
    count = len(node.record.outputs)
    expect(len(tensors) == count, f"gives {len(tensors)} output(s), not {count}")
    return [Value(g, node.retyped(y, node.output_type(slot))) for slot, y in enumerate(tensors)]


def _unrolled(node: Node, g: GraphBuilder, condition: int, body: int) -> Sequence[Tensor] | None:
    """None, with nothing added, if a run decides the number of turns or they are too many."""
    conversion, start, values = node.scope.conversion, position(g), _arguments(node)
    variables = _Variables(conversion, g)
    for _ in range(MOST_UNROLLED_STEPS + 1):
        if (truth := _truth(node.scope.call(condition, values))) is False:
            return values
        if truth is None or conversion.inlined_operators > UNROLLED_SHARE * limits.inlined_operators:
            break
        values = node.scope.call(body, values)
    cut(g, start)
    variables.set([])
    return None


@converts("WHILE")
def _while(node: Node) -> Sequence[Tensor]:
    o, g, call = node.options("While"), _builder(node), node.scope.call
    if (results := _unrolled(node, g, o.CondSubgraphIndex, o.BodySubgraphIndex)) is not None:
        return results

    def going(values: Sequence[Value]) -> Value:
        conditions = call(o.CondSubgraphIndex, [x.tensor for x in values])
        _truth(conditions)
        return Value(g, conditions[0]).cast(BOOL)

    def turn(number: Value, *carried: Value) -> list[Value]:
        variables.set(carried[len(initial) :])
        results = _as_outputs(node, g, call(o.BodySubgraphIndex, [x.tensor for x in carried[: len(initial)]]))
        return [going(results), *results, *variables.current()]

    initial, most = _as_outputs(node, g, _arguments(node)), g.constant(ENDLESS, I64)
    first, variables = going(initial), _Variables(node.scope.conversion, g)
    return variables.through(lambda: add_loop(g, most, first, initial + variables.initial(), turn))


@converts("IF")
def _if(node: Node) -> Sequence[Tensor]:
    o, arguments, truth = node.options("If"), _arguments(node, 1), _truth([node.input()])
    indices, g = (o.ThenSubgraphIndex, o.ElseSubgraphIndex), _builder(node)
    if truth is not None:
        return node.scope.call(indices[not truth], arguments)
    variables = _Variables(node.scope.conversion, g)

    def branch(index: int) -> list[Value]:
        variables.set(variables.initial())
        return _as_outputs(node, g, node.scope.call(index, arguments)) + variables.current()

    def add_layer() -> list[Value]:
        regions = [branch_region(g, partial(branch, index), InvalidArgumentError) for index in indices]
        return add_if(g, Value(g, node.input()), regions)

    return variables.through(add_layer)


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
