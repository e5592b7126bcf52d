"""The 8-bit LSTM cell. armnn_py/layers/fixed_point.py gives its tables and multipliers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armnn_py import DataType, TensorInfo, UnidirectionalSequenceLstmDescriptor
from armnn_py.layers import fixed_point
from armnn_py.layers.fixed_point import GATE_INTEGER_BITS, ONE, TABLE_CENTRE, Rescaling
from armnn_py.layers.quantized import along_axis, code_range
from armnn_py.layers.recurrent import LstmInputs

from .. import expr as ex
from ..expr import Expr
from ..program import Operand, Program
from ..view import F32, I8, I16, I32, I64, View
from .products import Products
from .recurrent_steps import joined, split_gates


def _within(x: Expr, low: int, high: int) -> Expr:
    return ex.minimum(ex.maximum(x, ex.scalar(low, x.dtype)), ex.scalar(high, x.dtype))


def _int16(x: Expr) -> Expr:
    return ex.minimum(ex.maximum(x, -ONE - 1), ONE).cast(I32)


def _shifted(x: Expr, shift: Expr, half: Expr) -> Expr:
    """Divides by a power of two; halves go away from zero."""
    magnitude = abs(x) + half >> shift
    return ex.where(x < 0, -magnitude, magnitude)


class _Rescaler:
    def __init__(self, p: Program, by: Rescaling) -> None:
        self._multiplier, self._shift, self._half = map(p.numbers, (*by, np.asarray(1 << by.shift >> 1)))

    def __call__(self, x: Expr) -> Expr:
        return _shifted(x.cast(I64) * self._multiplier + (1 << 30) >> 31, self._shift, self._half)


class _Weights:
    """The gates' matrices as one product, rescaled to int64 sums."""

    def __init__(self, p: Program, x: TensorInfo, gates: Sequence[Operand], by: Rescaling) -> None:
        self._matrix = joined(p, gates, real=False).transpose((1, 0))
        offsets = np.concatenate([np.broadcast_to(w.info.offset, w.info.shape[:1]) for w in gates])
        info = TensorInfo(self._matrix.shape, gates[0].info.data_type, np.ones(len(offsets)), offsets, 1)
        self._products, self._rescale = Products(p, x, info, self._matrix.shape[0]), _Rescaler(p, by)

    def __call__(self, x: View, *bias: View) -> Expr:
        sums = ex.load(self._products.matmul(x, self._matrix)).cast(I64)
        return self._rescale(sums + ex.load(bias[0]).cast(I64) if bias else sums)


class IntegerCell:
    """`inputs` holds x's part of the gates' sums for all steps; `step` stores h and c."""

    def __init__(self, p: Program, d: UnidirectionalSequenceLstmDescriptor, t: LstmInputs[Operand]) -> None:
        self._p, self._d, self._t = p, d, t
        self._numbers = numbers = fixed_point.lstm_numbers(d, t.map(lambda operand: operand.info))
        bias = [] if t.norm_weights else [joined(p, t.biases, real=False)]
        sums = _Weights(p, t.x.info, t.input_weights, numbers.input)(t.x.view, *bias)
        self.inputs = p.map((*t.x.view.shape[:-1], len(numbers.input.shift)), _int16(sums))
        self.state = [t.h.view, t.c.view]
        self._recurrent = _Weights(p, t.h.info, t.recurrent_weights, numbers.recurrent)
        self._peepholes = [_Rescaler(p, by) for by in numbers.peepholes]
        self._hidden = _Rescaler(p, numbers.hidden)
        if numbers.projection:
            hidden = TensorInfo((), DataType.QAsymmS8, 1, numbers.hidden_offset)
            self._projection = _Weights(p, hidden, t.projection[:1], numbers.projection)
        tanh_bits = GATE_INTEGER_BITS, 15 - numbers.cell_bits
        self._sigmoid, self._tanh, self._cell_tanh = (
            p.constant(table, shared=True)
            for table in (fixed_point.sigmoid_table(), *map(fixed_point.tanh_table, tanh_bits))
        )

    def step(self, inputs: View, before: Sequence[View], after: Sequence[View]) -> None:
        p, d, t, numbers, (h, c) = self._p, self._d, self._t, self._numbers, before
        sums = p.map(inputs.shape, _int16(self._recurrent(h) + ex.load(inputs).cast(I64)))
        gates = split_gates(sums, len(t.biases))

        def gate(index: int, peephole: int | None, cell: Expr) -> Expr:
            z = gates[index]
            if t.peepholes and peephole is not None:
                z = _int16(z.cast(I64) + self._peepholes[peephole](t.peepholes[peephole].steps * cell))
            if t.norm_weights:
                z = self._normalized(p.map(c.shape, z.cast(I64)), t.norm_weights[index], t.biases[index])
            return ex.lookup(self._tanh if peephole is None else self._sigmoid, z + TABLE_CENTRE)

        def product(a: Expr, b: Expr, shift: int) -> Expr:
            return _shifted(a * b, ex.scalar(shift, I32), ex.scalar(1 << shift - 1, I32))

        cell = ex.load(c).cast(I32)
        forget, update = gate(-3, -2, cell), gate(-2, None, cell)
        admit = ONE - forget if d.cifg_enabled else gate(0, 0, cell)
        cell = product(forget, cell, 15) + product(admit, update, 30 - numbers.cell_bits)
        cell = ex.load(p.store(after[1], _within(cell, *numbers.cell_limit).saturate(I16))).cast(I32)
        hidden = self._hidden(gate(-1, -1, cell) * ex.lookup(self._cell_tanh, cell + TABLE_CENTRE))
        hidden = _int16(hidden) + ex.scalar(numbers.hidden_offset, I32)
        if not t.projection:
            p.store(after[0], hidden.saturate(h.dtype))
            return
        projected = self._projection(p.map(c.shape, hidden.saturate(I8)), *(b.view for b in t.projection[1:]))
        bounds = (-d.clipping_thres_proj, d.clipping_thres_proj) if d.clipping_thres_proj else None
        codes = _int16(projected) + ex.scalar(t.h.info.offset, I32)
        p.store(after[0], _within(codes, *code_range(t.h.info, bounds)).saturate(h.dtype))

    def _normalized(self, sums: View, weights: Operand, bias: Operand) -> Expr:
        """Exact sums, then float32. The bias has the weights' scale over 1024."""
        p, z, units = self._p, ex.load(sums), ex.scalar(sums.shape[1], I64)
        total, squares = (ex.load(p.reduce("sum", x, [1], I64)) for x in (sums, p.map(sums.shape, z * z)))
        spread = ex.maximum(units * squares - total * total, 1).cast(F32)
        standard = (units * z - total).cast(F32) / ex.apply("sqrt", spread)
        steps = standard * weights.steps.cast(F32) + bias.stored.cast(F32) * 2.0**-10
        steps = steps * p.numbers(along_axis(weights.info.scale, weights.info, np.float32)) * 4096
        return ex.load(p.map(sums.shape, ex.minimum(ex.maximum(steps, -ONE - 1), ONE).round()))
