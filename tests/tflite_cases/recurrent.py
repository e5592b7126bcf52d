"""Operators with state, which run three times, and those that call other subgraphs."""

import numpy as np
from tflite_files import OPTIMIZED, RELU, TANH, Graph

from .registry import case, f32, i8, i16, i32, source

STATEFUL = {"runs": 3, "kernels": OPTIMIZED}
BATCH, STEPS, DEPTH = 2, 4, 5


def _weights(g, *shape, quantized=False):
    if quantized:
        return g.constant(np.maximum(g.random(shape, i8), -127), (0.004, 0))
    return g.constant(g.random(shape) / 6)


def _variable(g, *shape, dtype=f32, quantization=None):
    return g.tensor(dtype, quantization, shape, is_variable=True)


def _sequence(g, time_major, dtype=f32):
    return source(g, (STEPS, BATCH, DEPTH) if time_major else (BATCH, STEPS, DEPTH), dtype)


def _lstm_inputs(g, units, switches, quantized=False, bias=None):
    """The 17 parameters, the two states and the layer norm weights."""
    size = 3 if "projection" in switches else units

    def gates(make, count=4, present=True):
        return [make() if present and (gate or "cifg" not in switches) else -1 for gate in range(count)]

    parameters = gates(lambda: _weights(g, units, DEPTH, quantized=quantized))
    parameters += gates(lambda: _weights(g, units, size, quantized=quantized))
    parameters += gates(lambda: _weights(g, units, quantized=quantized), 3, "peephole" in switches)
    parameters += gates(bias or (lambda: _weights(g, units)))
    parameters += (
        [_weights(g, size, units, quantized=quantized), _weights(g, size)] if size != units else [-1, -1]
    )
    norms = gates(lambda: _weights(g, units)) if "norm" in switches else []
    return parameters, [_variable(g, BATCH, size), _variable(g, BATCH, units)], norms


SWITCHES = ["", "cifg", "peephole projection", "cifg peephole projection norm"]


@case(switches=SWITCHES, time_major=[False, True], units=[17], quantized=[False])
@case(switches=SWITCHES[:3], time_major=[False], units=[16], quantized=[True])
def sequence_lstm(g, switches, time_major, units, quantized):
    parameters, states, norms = _lstm_inputs(g, units, switches, quantized)
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [_sequence(g, time_major), *parameters, *states, *norms],
        None, "UnidirectionalSequenceLSTM", fused_activation_function=TANH, time_major=time_major,
        cell_clip=0.9 * time_major, proj_clip=0.4 * time_major,
    )  # fmt: skip
    return STATEFUL | {"error": 0.02 if quantized else 1e-5}


@case(switches=SWITCHES[:2], time_major=[False, True])
def integer_sequence_lstm(g, switches, time_major):
    parameters, *_ = _lstm_inputs(
        g, 17, switches, True, lambda: g.constant(g.random((17,), i32) * 99, (1e-4, 0))
    )
    hidden = 1 / 128, 3
    states = [
        _variable(g, BATCH, 17, dtype=i8, quantization=hidden),
        _variable(g, BATCH, 17, dtype=i16, quantization=(2**-12, 0)),
    ]
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [_sequence(g, time_major, i8), *parameters, *states],
        g.tensor(i8, hidden), "UnidirectionalSequenceLSTM", fused_activation_function=TANH,
        time_major=time_major,
        intermediates=[g.tensor(i16, (2**-12, 0)) for _ in range(4)] + [g.tensor(i8, hidden)],
    )  # fmt: skip
    return STATEFUL | {"steps": 2}


@case(switches=SWITCHES, activation=[TANH, RELU])
def lstm(g, switches, activation):
    parameters, states, norms = _lstm_inputs(g, 7, switches)
    inputs = [source(g, (BATCH, DEPTH), f32), *parameters, *states, *norms]
    g.op("LSTM", inputs, None, "LSTM", fused_activation_function=activation)
    return STATEFUL


@case(merge=[False], time_major=[False, True])
@case(merge=[True], time_major=[True])  # batch-major, LiteRT's merged output is not its two halves joined
def bidirectional_lstm(g, merge, time_major):
    forward, backward = _lstm_inputs(g, 7, ""), _lstm_inputs(g, 7, "peephole")
    inputs = [_sequence(g, time_major), *forward[0], *backward[0], *forward[1], *backward[1], *[-1] * 9]
    g.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [g.tensor(f32) for _ in range(2 - merge)],
        "BidirectionalSequenceLSTM", fused_activation_function=TANH, merge_outputs=merge,
        time_major=time_major,
    )  # fmt: skip
    return STATEFUL


def _rnn_inputs(g):
    return [_weights(g, 7, DEPTH), _weights(g, 7, 7), _weights(g, 7), _variable(g, BATCH, 7)]


@case(activation=[TANH, RELU])
def rnn(g, activation):
    g.op(
        "RNN",
        [source(g, (BATCH, DEPTH), f32), *_rnn_inputs(g)],
        None,
        "RNN",
        fused_activation_function=activation,
    )
    return STATEFUL


@case(time_major=[False, True])
def sequence_rnn(g, time_major):
    inputs = [_sequence(g, time_major), *_rnn_inputs(g)]
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        None,
        "SequenceRNN",
        fused_activation_function=TANH,
        time_major=time_major,
    )
    return STATEFUL


@case(merge=[False, True], time_major=[False, True])
def bidirectional_rnn(g, merge, time_major):
    inputs = [_sequence(g, time_major), *_rnn_inputs(g), *_rnn_inputs(g), -1, -1, -1]
    g.op(
        "BIDIRECTIONAL_SEQUENCE_RNN", inputs, [g.tensor(f32) for _ in range(2 - merge)],
        "BidirectionalSequenceRNN", fused_activation_function=TANH, merge_outputs=merge,
        time_major=time_major,
    )  # fmt: skip
    return STATEFUL


@case(rank=[1, 2], bias=[False, True])
def svdf(g, rank, bias):
    inputs = [source(g, (BATCH, DEPTH), f32), _weights(g, 6, DEPTH), _weights(g, 6, 2)]
    inputs += [_weights(g, 6 // rank) if bias else -1, _variable(g, BATCH, 12)]
    g.op("SVDF", inputs, None, "SVDF", rank=rank, fused_activation_function=RELU * bias)
    return STATEFUL


def variable_handle(g):
    return g.op("VAR_HANDLE", [], g.tensor("RESOURCE"), "VarHandle", container="", shared_name="total")


def initialize_variable(g, start):
    initializer = Graph(g.model)
    initializer.op("ASSIGN_VARIABLE", [variable_handle(initializer), start], [])
    g.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=initializer.index)


@case()
def resource_variable(g):
    initialize_variable(g, g.random((2, 3)))
    handle = variable_handle(g)
    total = g.op(
        "ADD", [g.op("READ_VARIABLE", [handle], g.tensor(f32, shape=(2, 3))), source(g, (2, 3), f32)]
    )
    g.op("ASSIGN_VARIABLE", [handle, total], [])
    g.finish(g.op("READ_VARIABLE", [handle], g.tensor(f32, shape=(2, 3))))
    return STATEFUL


def _function(g, *operators):
    """A subgraph that applies unary operators to a float vector."""
    called = Graph(g.model)
    x = source(called, (5,), f32)
    for name in operators:
        x = called.op(name, [x], called.tensor(f32, shape=(5,)))
    called.finish()
    return called.index


@case(condition=["constant", "input"], truth=[False, True])
def if_(g, condition, truth):
    inputs = [getattr(g, condition)(np.array([truth])), source(g, (5,), f32)]
    branches = {
        "then_subgraph_index": _function(g, "ABS", "SQRT"),
        "else_subgraph_index": _function(g, "NEG"),
    }
    g.op("IF", inputs, g.tensor(f32), "If", **branches)


@case()
def composite(g):
    called = _function(g, "ABS", "SQRT")
    g.op(
        "STABLEHLO_COMPOSITE", [source(g, (5,), f32)], None, "StableHLOComposite", name="test.root",
        decomposition_subgraph_index=called, composite_attributes=[0, 0, 1, 0, 0, 36, 1],
    )  # fmt: skip
    return {"kernels": OPTIMIZED}


def counted_loop(g, x, turns):
    """Takes the sine of a float vector as often as the tensor `turns` says."""
    condition, body = Graph(g.model), Graph(g.model)
    (count, _), (left, value) = ([source(s, (), i32), source(s, (5,), f32)] for s in (condition, body))
    condition.finish(condition.op("GREATER", [count, i32(0)], condition.tensor(bool)))
    body.finish(body.op("SUB", [left, i32(1)]), body.op("SIN", [value]))
    indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    return g.op("WHILE", [turns, x], [g.tensor(i32), g.tensor(f32)], "While", **indices)


@case(turns=[0, 3])
def while_(g, turns):
    counted_loop(g, source(g, (5,), f32), i32(turns))
