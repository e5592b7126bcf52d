"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .... import layers
from ....core.errors import require
from ....layers import ActivationDescriptor, LayerType
from ....layers import ActivationFunction as Function
from ...builder import GraphBuilder
from ...values import Value, stack
from ..table import choice, operator

# Each activation's function, its a and b, and how many of those come from alpha and beta.
_ACTIVATIONS = {
    "relu": (Function.ReLu, 0.0, 0.0, 0),
    "tanh": (Function.TanH, 1.0, 1.0, 0),
    "sigmoid": (Function.Sigmoid, 0.0, 0.0, 0),
    "softplus": (Function.SoftReLu, 0.0, 0.0, 0),
    "leakyrelu": (Function.LeakyReLu, 0.01, 0.0, 1),
    "elu": (Function.Elu, 1.0, 0.0, 1),
    "affine": (Function.Linear, 1.0, 0.0, 2),
    "thresholdedrelu": (Function.ThresholdedReLu, 1.0, 0.0, 1),
    "hardsigmoid": (Function.HardSigmoid, 0.2, 0.5, 2),
    "softsign": (Function.SoftSign, 0.0, 0.0, 0),
    "scaledtanh": (Function.TanH, 1.0, 1.0, 2),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Pass(NamedTuple):
    """One direction. x is [T, B, I]; the weights have all gates in their first axis."""

    x: Value
    w: Value
    r: Value
    w_bias: Value
    r_bias: Value
    lengths: list[Value]
    states: list[Value]
    extras: list[Value | None]
    fields: dict[str, Any]  # for the descriptor


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[ActivationDescriptor]:
    descriptors, alpha, beta = [], iter(alphas), iter(betas)
    for name in names:
        function, a, b, given = choice("the activation", name.lower(), _ACTIVATIONS)
        descriptors.append(
            ActivationDescriptor(function, next(alpha, a) if given else a, next(beta, b) if given == 2 else b)
        )
    return descriptors


def _recurrent(
    cell: Callable[[_Pass], list[Value]],
    inputs: Sequence[Any],
    state_count: int,
    usual: Sequence[str],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = 0.0,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Value]:
    """`cell` gives the final states and then every step's output."""
    x, w, r, bias, lengths, *rest = [*inputs] + [None] * (8 - len(inputs))
    passes = choice("direction", direction, _DIRECTIONS)
    require(x.rank == w.rank == r.rank == 3, "the input and the weights must have rank 3")
    require(w.shape[0] == r.shape[0] == len(passes), f"the weights must be for {len(passes)} direction(s)")
    require(hidden_size in (0, r.shape[2]), f"hidden_size {hidden_size} does not fit the weights {r.shape}")
    functions = _activations(activations or [*usual] * len(passes), activation_alpha, activation_beta)
    x = x.move_axis(0, 1) if layout else x
    biases = (bias or x.like(0).broadcast((len(passes), 2 * w.shape[1]))).split(1, [w.shape[1]] * 2)
    zeros, results = x.like(0).broadcast((x.shape[1], r.shape[2])), []
    for i, reverse in enumerate(passes):
        fields = {
            "time_major": True,
            "reverse": reverse,
            "lengths_enabled": bool(lengths),
            "clipping_thres_gate": clip,
            "activations": tuple(functions[i * len(usual) : (i + 1) * len(usual)]),
        }
        states = [state.at(i, layout) if state else zeros for state in rest[:state_count]]
        w_bias, r_bias = (part.at(i) for part in biases)
        extras = [value and value.at(i) for value in rest[state_count:]]
        given = [lengths] if lengths else []
        results.append(cell(_Pass(x, w.at(i), r.at(i), w_bias, r_bias, given, states, extras, fields)))
    *finals, steps = zip(*results, strict=True)
    y = stack(steps, 1)
    if lengths:  # as in ONNX Runtime, a row without steps ends in zeros, not in its initial state
        finals = [tuple((lengths > 0).unsqueeze(1).where(state, 0) for state in final) for final in finals]
    return [y.move_axis(2, 0) if layout else y, *(stack(final, layout) for final in finals)]


@operator("LSTM")
def _lstm(g: GraphBuilder, *inputs: Any, input_forget: int = 0, **attributes: Any) -> list[Value]:
    def gates(value: Value, count: int = 4) -> list[Value]:
        """From ONNX's order (input, output, forget, cell) to the layer's."""
        first, output, forget, *cell = value.split(0, [value.shape[0] // count] * count)
        return [first, *cell, output] if input_forget else [first, forget, *cell, output]

    def cell(p: _Pass) -> list[Value]:
        peepholes = gates(p.extras[0], 3) if p.extras[0] else []
        parameters = [*gates(p.w), *gates(p.r), *peepholes, *gates(p.w_bias + p.r_bias)]
        descriptor = layers.UnidirectionalSequenceLstmDescriptor(
            cifg_enabled=bool(input_forget),
            input_forget=bool(input_forget),
            peephole_enabled=bool(peepholes),
            activation_func=4,
            **p.fields,
        )
        return g.add_layer(
            LayerType.UnidirectionalSequenceLstm, [p.x, *p.states, *parameters, *p.lengths], descriptor
        )

    return _recurrent(cell, inputs, 2, ("Sigmoid", "Tanh", "Tanh"), **attributes)


@operator("GRU")
def _gru(g: GraphBuilder, *inputs: Any, linear_before_reset: int = 0, **attributes: Any) -> list[Value]:
    def cell(p: _Pass) -> list[Value]:
        descriptor = layers.GruDescriptor(linear_before_reset=bool(linear_before_reset), **p.fields)
        return g.add_layer(
            LayerType.Gru, [p.x, *p.states, p.w, p.r, p.w_bias, p.r_bias, *p.lengths], descriptor
        )

    return _recurrent(cell, inputs, 1, ("Sigmoid", "Tanh"), **attributes)


@operator("RNN")
def _rnn(g: GraphBuilder, *inputs: Any, **attributes: Any) -> list[Value]:
    def cell(p: _Pass) -> list[Value]:
        """A GRU whose update gate is shut and whose reset gate is open, by gates that are linear."""
        units, (function,) = p.r.shape[0], p.fields["activations"]
        clip = p.fields["clipping_thres_gate"]
        opening = min(clip or 1.0, 1.0)
        fields: dict[str, Any] = p.fields | {
            "activations": (ActivationDescriptor(Function.Linear, 1 / opening, 0.0), function)
        }
        w, r, r_bias = (v.pad([(2 * units, 0), *[(0, 0)] * (v.rank - 1)]) for v in (p.w, p.r, p.r_bias))
        w_bias = p.w_bias.pad([(units, 0)], opening).pad([(units, 0)])
        return g.add_layer(
            LayerType.Gru, [p.x, *p.states, w, r, w_bias, r_bias, *p.lengths], layers.GruDescriptor(**fields)
        )

    return _recurrent(cell, inputs, 1, ("Tanh",), **attributes)
