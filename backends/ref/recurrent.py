"""The LSTMs and the GRU, a time step and a gate at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from armnn_py import GruDescriptor, LayerType, TensorInfo
from armnn_py import UnidirectionalSequenceLstmDescriptor as Descriptor
from armnn_py.layers import fixed_point, recurrent
from armnn_py.layers.fixed_point import GATE_INTEGER_BITS, ONE, TABLE_CENTRE, Rescaling
from armnn_py.layers.quantized import code_range
from armnn_py.layers.recurrent import LstmInputs

from .elementwise import activate
from .table import RefOperand, computes, encode, requantize

# From one step's x and the state before it to the state after it, whose first part is the step's output.
Step = Callable[..., Sequence[np.ndarray]]
_NORM_EPS = np.float32(1e-8)


def _unroll(
    d: Any, step: Step, x: np.ndarray, state: Sequence[np.ndarray], lengths: Sequence[RefOperand]
) -> tuple[np.ndarray, Sequence[np.ndarray]]:
    """Gives every step's output, and the last state."""
    x = x if d.time_major else x.swapaxes(0, 1)
    outputs = np.zeros((len(x), *state[0].shape), state[0].dtype)
    for time in recurrent.step_order(d, len(x)):
        active = lengths[0].stored[:, None] > time if lengths else True
        state = [np.where(active, *pair) for pair in zip(step(x[time], *state), state, strict=False)]
        outputs[time] = np.where(active, state[0], 0)
    return outputs if d.time_major else outputs.swapaxes(0, 1), state


def _clip(x: np.ndarray, threshold: float) -> np.ndarray:
    return np.clip(x, -threshold, threshold) if threshold else x


def _real(x: RefOperand) -> np.ndarray:
    """An integer bias has a scale too."""
    return x.real if x.real.dtype.kind == "f" else (x.stored * np.asarray(x.info.scale)).astype(np.float32)


def _standardized(z: np.ndarray) -> np.ndarray:
    return (z - z.mean(-1, keepdims=True)) / np.sqrt(z.var(-1, keepdims=True) + _NORM_EPS)


def _float_step(d: Descriptor, operands: LstmInputs[RefOperand]) -> Step:
    t = operands.map(_real)
    for_gates, for_input, for_output = recurrent.lstm_activations(d)

    def step(x: np.ndarray, h: np.ndarray, c: np.ndarray) -> Sequence[np.ndarray]:
        def gate(index: int, peephole: int | None, cell: np.ndarray) -> np.ndarray:
            z = x @ t.input_weights[index].T + h @ t.recurrent_weights[index].T
            if t.peepholes and peephole is not None:
                z = z + t.peepholes[peephole] * cell
            if t.norm_weights:
                z = _standardized(z) * t.norm_weights[index]
            function = for_input if peephole is None else for_gates
            return activate(function, _clip(z + t.biases[index], d.clipping_thres_gate))

        forget, update = gate(-3, -2, c), gate(-2, None, c)
        admit = 1 - forget if d.cifg_enabled else gate(0, 0, c)
        if d.cifg_enabled and d.input_forget:
            admit, forget = forget, admit
        c = _clip(forget * c + admit * update, d.clipping_thres_cell)
        emit = gate(-1, -1, c)
        new_h = emit * activate(for_output, c)
        if t.projection:
            new_h = _clip(new_h @ t.projection[0].T + sum(t.projection[1:]), d.clipping_thres_proj)
        return new_h, c, np.concatenate([admit, forget, update, emit][d.cifg_enabled :], -1)

    return step


def _shifted(x: np.ndarray, shift: Any) -> np.ndarray:
    """Divides by a power of two; halves go away from zero."""
    return np.sign(x) * (np.abs(x) + (1 << shift >> 1) >> shift)


def _rescaled(x: np.ndarray, by: Rescaling) -> np.ndarray:
    return _shifted(x * by.multiplier + (1 << 30) >> 31, by.shift)


def _int16(x: np.ndarray) -> np.ndarray:
    return np.clip(x, -ONE - 1, ONE)


def _integer_norm(z: np.ndarray, weights: RefOperand, bias: RefOperand) -> np.ndarray:
    """Exact sums, then float32. The bias has the weights' scale over 1024."""
    units, total = z.shape[-1], z.sum(-1, keepdims=True)
    spread = np.maximum(units * (z * z).sum(-1, keepdims=True) - total * total, 1).astype(np.float32)
    standard = (units * z - total).astype(np.float32) / np.sqrt(spread)
    steps = standard * weights.steps.astype(np.float32) + bias.stored.astype(np.float32) * np.float32(2**-10)
    return _int16(np.rint(steps * np.float32(weights.info.scale) * np.float32(4096))).astype(np.int64)


def _integer_step(d: Descriptor, t: LstmInputs[RefOperand]) -> Step:
    """x is in steps from its offset; h and c are stored values."""
    numbers = fixed_point.lstm_numbers(d, t.map(lambda operand: operand.info))
    input_weights, recurrent_weights, bias = (
        np.concatenate([operand.steps for operand in group])
        for group in (t.input_weights, t.recurrent_weights, t.biases)
    )
    sigmoid, tanh = fixed_point.sigmoid_table(), fixed_point.tanh_table(GATE_INTEGER_BITS)
    cell_tanh = fixed_point.tanh_table(15 - numbers.cell_bits)

    def step(x: np.ndarray, h: np.ndarray, c: np.ndarray) -> Sequence[np.ndarray]:
        sums = _int16(_rescaled(x @ input_weights.T + (0 if t.norm_weights else bias), numbers.input))
        sums = _int16(sums + _rescaled((h - t.h.info.offset) @ recurrent_weights.T, numbers.recurrent))

        def gate(index: int, peephole: int | None, cell: np.ndarray) -> np.ndarray:
            z = np.split(sums, len(t.biases), -1)[index]
            if t.peepholes and peephole is not None:
                z = _int16(z + _rescaled(t.peepholes[peephole].steps * cell, numbers.peepholes[peephole]))
            if t.norm_weights:
                z = _integer_norm(z, t.norm_weights[index], t.biases[index])
            return (tanh if peephole is None else sigmoid)[z + TABLE_CENTRE].astype(np.int64)

        forget, update = gate(-3, -2, c), gate(-2, None, c)
        admit = ONE - forget if d.cifg_enabled else gate(0, 0, c)
        c = _shifted(forget * c, 15) + _shifted(admit * update, 30 - numbers.cell_bits)
        c = np.clip(c, *numbers.cell_limit)
        hidden = _rescaled(gate(-1, -1, c) * cell_tanh[c + TABLE_CENTRE], numbers.hidden)
        if numbers.projection is None:
            return np.clip(hidden + numbers.hidden_offset, *code_range(t.h.info)), c
        hidden = np.clip(hidden + numbers.hidden_offset, -128, 127) - numbers.hidden_offset
        sums = hidden @ t.projection[0].steps.T + sum(operand.steps for operand in t.projection[1:])
        bounds = (-d.clipping_thres_proj, d.clipping_thres_proj) if d.clipping_thres_proj else None
        h = _rescaled(sums, numbers.projection) + t.h.info.offset
        return np.clip(h, *code_range(t.h.info, bounds)), c

    return step


@computes(*recurrent.LSTM_TYPES)
def _lstm(layer: Any, outs: list[TensorInfo], *operands: RefOperand) -> list[np.ndarray]:
    (d, roles), t = recurrent.lstm_form(layer), recurrent.lstm_inputs(layer, operands)
    integer = recurrent.computes_in_integers(t.x.info)
    if integer:
        step, x, state = _integer_step(d, t), t.x.steps, [s.stored.astype(np.int64) for s in (t.h, t.c)]
    else:
        step, x, state = _float_step(d, t), t.x.real, [t.h.real, t.c.real]
    if "sequence" in roles:
        sequence, (h, c) = _unroll(d, step, x, state, t.lengths)
        results = {"h": h, "c": c, "sequence": sequence}
    else:
        results = dict(zip(("h", "c", "gates"), step(x, *state), strict=False))
    if not integer:
        return [encode(results[role], out) for role, out in zip(roles, outs, strict=True)]
    return [
        requantize(RefOperand(results[role], (t.c if role == "c" else t.h).info), out)
        for role, out in zip(roles, outs, strict=True)
    ]


@computes(LayerType.Gru)
def _gru(
    d: GruDescriptor, outs: list[TensorInfo], x: RefOperand, h: RefOperand, *rest: RefOperand
) -> list[np.ndarray]:
    w, r, input_bias, recurrent_bias = (np.split(operand.real, 3) for operand in rest[:4])
    for_gates, for_candidate = recurrent.gru_activations(d)

    def step(x: np.ndarray, h: np.ndarray) -> Sequence[np.ndarray]:
        def gate(index: int, function: Any, state: np.ndarray, factor: Any = 1) -> np.ndarray:
            z = x @ w[index].T + input_bias[index] + factor * (state @ r[index].T + recurrent_bias[index])
            return activate(function, _clip(z, d.clipping_thres_gate))

        update, reset = gate(0, for_gates, h), gate(1, for_gates, h)
        new = gate(2, for_candidate, h, reset) if d.linear_before_reset else gate(2, for_candidate, reset * h)
        return [(1 - update) * new + update * h]

    sequence, (last,) = _unroll(d, step, x.real, [h.real], rest[4:])
    return [encode(last, outs[0]), encode(sequence, outs[1])]
