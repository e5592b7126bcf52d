"""Operators that keep their state in variable tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ...core.errors import UnsupportedError
from ...core.sizes.dims import Shape
from ...graph import Tensor
from ...layers import (
    ConcatDescriptor,
    FullyConnectedDescriptor,
    LayerType,
    ReduceDescriptor,
    SliceDescriptor,
    StackDescriptor,
    UnidirectionalSequenceLstmDescriptor,
)
from ...layers.shapes import replaced, require_rank
from .elementwise import activated, activation_name, binary
from .node import Node, converts
from .reader import expect
from .schema import OperatorOptions

_MAX_UNROLLED_STEPS = 10_000
_INTERMEDIATES = ("input_intermediate", "forget_intermediate", "cell_intermediate", "output_intermediate")


def _state(node: Node, slot: int, shape: Shape) -> Tensor:
    return node.reshaped(node.input(slot), shape)


def _store(node: Node, slot: int, value: Tensor) -> None:
    """Leaves a value in the variable tensor that an input names."""
    name, assigned = node.scope.variable_name(node.index(slot)), node.scope.conversion.assigned
    expect(name in assigned, f"input {slot} must be a variable tensor")
    assigned[name] = node.retyped(node.reshaped(value, assigned[name].shape), assigned[name].info.element)


def _integer_scales(node: Node) -> dict[str, Any]:
    records = [node.scope.subgraph.tensors[index] for index in node.record.intermediates]
    if len(records) != 5:
        raise UnsupportedError(f"an 8-bit LSTM needs 5 intermediate tensors, found {len(records)}")
    *gates, hidden = records
    fields: dict[str, Any] = {
        f"{name}_scale": float(record.scales[0])
        for name, record in zip((*_INTERMEDIATES, "hidden_state"), (*gates, hidden), strict=True)
        if record.scales.size
    }
    return fields | {"hidden_state_zero_point": int(hidden.zero_points[:1].sum())}


def _lstm(
    node: Node,
    o: OperatorOptions,
    x: Tensor,
    first: int,
    state: int,
    norms: Iterable[int] = (),
    **fields: Any,
) -> Tensor:
    """One direction. Its 17 parameters start at input `first`, and its two states at input `state`."""
    activation_name(o.FusedActivationFunction)
    require_rank("the input", x.info, 3)
    norms = [slot for slot in norms if node.has(slot)]
    slots = [slot for slot in range(first, first + 17) if node.has(slot)] + norms
    if x.info.dtype.itemsize == 1:
        fields |= _integer_scales(node)
    scaled = x.info.dtype.itemsize > 1  # all but the 8-bit LSTM compute with real biases
    parameters = [node.weights(slot, x.info.data_type) if scaled else node.input(slot) for slot in slots]
    descriptor = UnidirectionalSequenceLstmDescriptor(
        cifg_enabled=not node.has(first),
        peephole_enabled=node.has(first + 10),
        projection_enabled=node.has(first + 15),
        layer_norm_enabled=bool(norms),
        activation_func=o.FusedActivationFunction,
        clipping_thres_cell=max(o.CellClip, 0.0),
        clipping_thres_proj=max(o.ProjClip, 0.0),
        **fields,
    )
    recurrent = node.input(first + 7)
    require_rank("the recurrent weights", recurrent.info, 2)
    (units, size), batch = recurrent.shape, x.shape[descriptor.time_major]
    inputs = [x, _state(node, state, (batch, size)), _state(node, state + 1, (batch, units)), *parameters]
    h, c, sequence = node.network.add_layer(
        LayerType.UnidirectionalSequenceLstm, inputs, descriptor,
        outputs=[None, None, node.output_type()], name=node.name,
    ).outputs  # fmt: skip
    _store(node, state, h)
    _store(node, state + 1, c)
    return sequence


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(node: Node) -> Tensor:
    o = node.options("UnidirectionalSequenceLSTM")
    if o.DiagonalRecurrentTensors:
        raise UnsupportedError("diagonal recurrent weights are not supported")
    return _lstm(node, o, node.input(), 1, 18, range(20, 24), time_major=o.TimeMajor)


@converts("LSTM")
def _lstm_step(node: Node) -> Tensor:
    o, x = node.options("LSTM"), node.input()
    if o.KernelType:
        raise UnsupportedError("the BASIC kernel type is not supported")
    require_rank("the input", x.info, 2)
    result = _lstm(node, o, node.reshaped(x, (1, *x.shape)), 1, 18, range(20, 24), time_major=True)
    return node.reshaped(result, result.shape[1:])


def _both_directions(
    node: Node, o: OperatorOptions, results: list[Tensor], auxiliary: int
) -> Sequence[Tensor]:
    if node.has(auxiliary) and node.stored(auxiliary).shape not in ((), (0,)):
        raise UnsupportedError("an auxiliary input is not supported")
    return [node.add(LayerType.Concat, results, ConcatDescriptor(-1))] if o.MergeOutputs else results


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(node: Node) -> Sequence[Tensor]:
    o, x = node.options("BidirectionalSequenceLSTM"), node.input()
    forward = _lstm(node, o, x, 1, 35, time_major=o.TimeMajor)
    backward = _lstm(node, o, x, 18, 37, time_major=o.TimeMajor, reverse=True)
    return _both_directions(node, o, [forward, backward], 39)


def _dense(node: Node, x: Tensor, *parameters: Tensor) -> Tensor:
    descriptor = FullyConnectedDescriptor(transpose_weight_matrix=True, keep_dims=True)
    return node.add(LayerType.FullyConnected, [x, *parameters], descriptor)


def _float_input(node: Node, rank: int) -> Tensor:
    x = node.input()
    require_rank("the input", x.info, rank)
    if not x.info.data_type.is_float:
        raise UnsupportedError(f"the input must be a float, found {x.info}")
    return x


def _rnn(node: Node, x: Tensor, activation: int, axis: int, first: int = 1, reverse: bool = False) -> Tensor:
    """Unrolled along `axis`. Weights, recurrent weights, bias and state start at input `first`."""
    weights, recurrent, bias = (node.operand(slot, x) for slot in range(first, first + 3))
    inputs, steps = _dense(node, x, weights, bias), int(x.shape[axis])
    if steps > _MAX_UNROLLED_STEPS:
        raise UnsupportedError(f"{steps} steps are more than the {_MAX_UNROLLED_STEPS} that are unrolled")
    h, results = _state(node, first + 3, replaced(inputs.shape, axis)), {}
    for step in range(steps)[:: -1 if reverse else 1]:
        box = SliceDescriptor(replaced((0, 0, 0), axis, step), replaced(inputs.shape, axis, 1))
        current = node.reshaped(node.add(LayerType.Slice, inputs, box), h.shape)
        h = results[step] = activated(
            node, binary(node, "ADD", current, _dense(node, h, recurrent)), activation
        )
    _store(node, first + 3, h)
    return node.add(LayerType.Stack, [results[step] for step in range(steps)], StackDescriptor(axis))


@converts("RNN")
def _rnn_step(node: Node) -> Tensor:
    x = _float_input(node, 2)
    result = _rnn(node, node.reshaped(x, (1, *x.shape)), node.options("RNN").FusedActivationFunction, 0)
    return node.reshaped(result, result.shape[1:])


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(node: Node) -> Tensor:
    o = node.options("SequenceRNN")
    return _rnn(node, _float_input(node, 3), o.FusedActivationFunction, int(not o.TimeMajor))


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(node: Node) -> Sequence[Tensor]:
    o = node.options("BidirectionalSequenceRNN")
    common = node, _float_input(node, 3), o.FusedActivationFunction, int(not o.TimeMajor)
    return _both_directions(node, o, [_rnn(*common), _rnn(*common, first=5, reverse=True)], 9)


@converts("SVDF")
def _svdf(node: Node) -> Tensor:
    """The state holds each filter's latest responses, oldest first; a unit sums `rank` filters over time."""
    o, x = node.options("SVDF"), _float_input(node, 2)
    over_time = node.operand(2, x)
    require_rank("the time weights", over_time.info, 2)
    batch, (filters, memory) = x.shape[0], over_time.shape
    expect(o.Rank > 0 and filters % o.Rank == 0, f"{filters} filters do not make units of rank {o.Rank}")
    past = _state(node, 4, (batch, filters, memory))
    kept = node.add(LayerType.Slice, past, SliceDescriptor((0, 0, 1), (-1, -1, -1)))
    newest = node.reshaped(_dense(node, x, node.operand(1, x)), (batch, filters, 1))
    state = node.add(LayerType.Concat, [kept, newest], ConcatDescriptor(2))
    _store(node, 4, state)
    terms = node.reshaped(binary(node, "MUL", state, over_time), (batch, filters // o.Rank, o.Rank * memory))
    result = node.add(LayerType.Reduce, terms, ReduceDescriptor((2,)))
    if node.has(3):
        result = binary(node, "ADD", result, node.operand(3, x))
    return activated(node, result, o.FusedActivationFunction)
