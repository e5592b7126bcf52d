"""The LSTMs and the GRU, as loops: one product for all steps' inputs, then one a step for all gates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armnn_py import GruDescriptor, LayerType, TensorInfo, UnidirectionalSequenceLstmDescriptor
from armnn_py.layers import recurrent
from armnn_py.layers.recurrent import LstmInputs

from .. import expr as ex
from ..encoding import encode, requantize
from ..expr import Expr
from ..primitives import Standardize
from ..program import Operand, Program, lowers
from ..view import F32, View
from .elementwise import activate
from .products import float_sums
from .recurrent_integer import IntegerCell
from .recurrent_steps import clip, joined, over_time, split_gates

_NORM_EPS = 1e-8


def _floats(p: Program, x: Operand) -> View:
    return p.map(x.view.shape, x.real)


class _FloatCell:
    """`inputs` holds x's part of the gates' sums for all steps; `step` stores h and c."""

    def __init__(self, p: Program, d: UnidirectionalSequenceLstmDescriptor, t: LstmInputs[Operand]) -> None:
        self._p, self._d = p, d
        self._weights, bias = joined(p, t.recurrent_weights, real=True), joined(p, t.biases, real=True)
        self._peepholes, self._projection, self._norm_weights = (
            [joined(p, [x], real=True) for x in group]
            for group in (t.peepholes, t.projection, t.norm_weights)
        )
        self._biases = split_gates(bias.reshape((1, bias.size)), len(t.biases))
        sums = float_sums(p, _floats(p, t.x), joined(p, t.input_weights, real=True))
        self.inputs = p.map(
            (*t.x.view.shape[:-1], bias.size), sums if t.norm_weights else sums + ex.load(bias)
        )
        self.state = [_floats(p, t.h), _floats(p, t.c)]
        self.gates: list[Expr] = []  # the last step's

    def step(self, inputs: View, before: Sequence[View], after: Sequence[View]) -> None:
        p, d, (h, c) = self._p, self._d, before
        for_gates, for_input, for_output = recurrent.lstm_activations(d)
        sums = p.map(inputs.shape, float_sums(p, h, self._weights) + ex.load(inputs))
        gates = split_gates(sums, len(self._biases))

        def gate(index: int, peephole: int | None, cell: Expr) -> Expr:
            z = gates[index]
            if self._peepholes and peephole is not None:
                z = z + ex.load(self._peepholes[peephole]) * cell
            if self._norm_weights:
                standard = p.produce(Standardize, c.shape, F32, p.dense(p.map(c.shape, z)), _NORM_EPS)
                z = ex.load(standard) * ex.load(self._norm_weights[index]) + self._biases[index]
            return activate(for_input if peephole is None else for_gates, clip(z, d.clipping_thres_gate))

        cell = ex.load(c)
        forget, update = gate(-3, -2, cell), gate(-2, None, cell)
        admit = 1 - forget if d.cifg_enabled else gate(0, 0, cell)
        if d.cifg_enabled and d.input_forget:
            admit, forget = forget, admit
        cell = ex.load(p.store(after[1], clip(forget * cell + admit * update, d.clipping_thres_cell)))
        emit = gate(-1, -1, cell)
        self.gates = [admit, forget, update, emit][d.cifg_enabled :]
        hidden = emit * activate(for_output, cell)
        if self._projection:
            weights, *bias = self._projection
            hidden = float_sums(p, p.map(c.shape, hidden), weights)
            hidden = clip(hidden + ex.load(bias[0]) if bias else hidden, d.clipping_thres_proj)
        p.store(after[0], hidden)


@lowers(*recurrent.LSTM_TYPES)
def _lstm(p: Program, layer: Any, outs: list[TensorInfo], *operands: Operand) -> list[View]:
    (d, roles), t = recurrent.lstm_form(layer), recurrent.lstm_inputs(layer, operands)
    cell = IntegerCell(p, d, t) if recurrent.computes_in_integers(t.x.info) else _FloatCell(p, d, t)
    inputs = cell.inputs
    if "sequence" not in roles:
        inputs = inputs.reshape((inputs.shape[0], 1, inputs.shape[1]))
    sequence, (h, c) = over_time(p, d, cell.step, inputs, cell.state, t.lengths)
    results = {"h": h, "c": c, "sequence": sequence}
    if isinstance(cell, _FloatCell) and "gates" in roles:
        results["gates"], units = p.empty(outs[0].shape, F32), c.shape[1]
        for index, gate in enumerate(cell.gates):
            p.store(results["gates"].slice(1, index * units, units), gate)

    def stored(role: str, out: TensorInfo) -> Expr:
        if isinstance(cell, IntegerCell):
            return requantize((t.c if role == "c" else t.h).viewed(results[role]), out)
        return encode(ex.load(results[role]), out)

    return [p.map(out.shape, stored(role, out)) for role, out in zip(roles, outs, strict=True)]


@lowers(LayerType.Gru)
def _gru(
    p: Program, d: GruDescriptor, outs: list[TensorInfo], x: Operand, h: Operand, *rest: Operand
) -> list[View]:
    input_weights, weights, input_bias, bias = (joined(p, [operand], real=True) for operand in rest[:4])
    for_gates, for_candidate = recurrent.gru_activations(d)
    batch, units = h.view.shape

    def recurrent_sums(state: View, first: int, count: int) -> list[Expr]:
        part, addend = (view.slice(0, first * units, count * units) for view in (weights, bias))
        return split_gates(p.map((batch, count * units), float_sums(p, state, part) + ex.load(addend)), count)

    def step(inputs: View, before: Sequence[View], after: Sequence[View]) -> None:
        (state,) = before
        from_x, from_h = split_gates(inputs, 3), recurrent_sums(state, 0, 2 + d.linear_before_reset)
        update, reset = (
            activate(for_gates, clip(from_x[i] + from_h[i], d.clipping_thres_gate)) for i in (0, 1)
        )
        if d.linear_before_reset:
            remembered = reset * from_h[2]
        else:
            (remembered,) = recurrent_sums(p.map(state.shape, reset * ex.load(state)), 2, 1)
        candidate = activate(for_candidate, clip(from_x[2] + remembered, d.clipping_thres_gate))
        p.store(after[0], (1 - update) * candidate + update * ex.load(state))

    sums = float_sums(p, _floats(p, x), input_weights) + ex.load(input_bias)
    inputs = p.map((*x.view.shape[:2], 3 * units), sums)
    sequence, (last,) = over_time(p, d, step, inputs, [_floats(p, h)], rest[4:])
    return [
        p.map(out.shape, encode(ex.load(view), out)) for view, out in zip((last, sequence), outs, strict=True)
    ]
