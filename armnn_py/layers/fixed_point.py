"""The host's numbers for the 8-bit LSTMs, which follow TFLite's integer arithmetic to the bit.

A recurrence feeds its own rounding back, so a more exact sigmoid would drift several steps away from what
the model was validated with. A value "with k integer bits" is an int16 in units of 2 ** (k - 15).
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.tensor_info import TensorInfo
from .recurrent import LstmInputs, UnidirectionalSequenceLstmDescriptor, cell_fraction_bits, gate_scales

ONE = 32767  # with no integer bits
GATE_INTEGER_BITS = 3
TABLE_CENTRE = 1 << 15  # a table's position for 0


class Rescaling(NamedTuple):
    """`x * multiplier / 2 ** 31` rounded half up, then `/ 2 ** shift` rounded half away from zero."""

    multiplier: np.ndarray  # int64
    shift: np.ndarray  # int64


def rescaling(ratios: np.ndarray) -> Rescaling:
    fraction, exponent = np.frexp(np.clip(ratios.astype(np.float64), 2.0**-33, 2.0**15))
    multiplier = np.rint(fraction * 2**31).astype(np.int64) << np.maximum(exponent, 0)
    return Rescaling(np.asarray(multiplier), np.asarray(np.maximum(-exponent, 0), np.int64))


class LstmNumbers(NamedTuple):
    """Rescalings of weighted sums have an entry for each unit of each gate."""

    input: Rescaling
    recurrent: Rescaling
    peepholes: list[Rescaling]
    hidden: Rescaling
    hidden_offset: int
    projection: Rescaling | None
    cell_bits: int  # fraction bits
    cell_limit: tuple[int, int]


def lstm_numbers(d: UnidirectionalSequenceLstmDescriptor, t: LstmInputs[TensorInfo]) -> LstmNumbers:
    def of_sums(weights: Sequence[TensorInfo], source: float, targets: Sequence[float]) -> Rescaling:
        scales = [np.broadcast_to(np.float32(w.scale), w.shape[:1]) for w in weights]
        with np.errstate(over="ignore"):
            ratios = [s * np.float32(source) / np.float32(to) for s, to in zip(scales, targets, strict=True)]
        return rescaling(np.concatenate(ratios))

    gates, bits = gate_scales(d), cell_fraction_bits(t.c)
    peeping = gates[:-2] + gates[-1:]
    hidden = (d.hidden_state_scale, d.hidden_state_zero_point) if t.projection else (t.h.scale, t.h.offset)
    limit = int(np.float32(min(d.clipping_thres_cell, 64)) / np.float32(t.c.scale))
    return LstmNumbers(
        of_sums(t.input_weights, t.x.scale, gates),
        of_sums(t.recurrent_weights, t.h.scale, gates),
        [of_sums([w], 2.0**-bits, [scale]) for w, scale in zip(t.peepholes, peeping, strict=False)],
        rescaling(np.float32(2.0**-30 / float(np.float32(hidden[0]))) * np.ones((), np.float32)),
        hidden[1],
        of_sums(t.projection[:1], hidden[0], [t.h.scale]) if t.projection else None,
        bits,
        (-min(limit, ONE), min(limit, ONE)) if limit else (-ONE - 1, ONE),
    )


def _times(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return a * b + (1 << 14) >> 15


def _halved(x: np.ndarray, times: int) -> np.ndarray:
    return x + (1 << times - 1) - (x < 0) >> times


def _fixed(value: float, integer_bits: int = 0) -> int:
    return round(value * 2 ** (15 - integer_bits))


def _decay(magnitude: np.ndarray, integer_bits: int) -> np.ndarray:
    """`exp(-magnitude)`: a Taylor series within a quarter, times a factor for each higher bit."""
    fraction_bits = 15 - integer_bits
    quarter = 1 << fraction_bits - 2
    rest = (-magnitude & quarter - 1) - quarter
    x = (rest << integer_bits) + _fixed(1 / 8)
    square = _times(x, x)
    higher = _times(_halved(_times(square, square), 2) + _times(square, x), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result = np.minimum(centre + _times(x + _halved(higher + square, 1), centre), ONE)
    for power in range(-2, min(integer_bits, 5)):
        present = rest + magnitude & 1 << fraction_bits + power
        result = np.where(present, _times(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(magnitude == 0, ONE, np.where(magnitude > 32 << fraction_bits, 0, result))


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """By Newton's method, with 2 integer bits."""
    half = x + ONE + 1 >> 1
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + (_times(estimate, _fixed(1, 2) - _times(half, estimate)) << 2)
    return estimate


def _table(positive: np.ndarray, negative: np.ndarray, zero: int) -> np.ndarray:
    table = np.concatenate([negative[:0:-1], [zero], positive[1:-1]]).astype(np.int32)
    table.flags.writeable = False
    return table


@functools.cache
def sigmoid_table() -> np.ndarray:
    """For every int16 with GATE_INTEGER_BITS; the results have no integer bits."""
    decay = _decay(np.arange(TABLE_CENTRE + 1, dtype=np.int32), GATE_INTEGER_BITS)
    values = np.minimum(_two_over_one_plus(decay) << 1, ONE)
    return _table(values, ONE - values, _fixed(0.5))


@functools.cache
def tanh_table(integer_bits: int) -> np.ndarray:
    decay = _decay(np.arange(TABLE_CENTRE + 1, dtype=np.int32), integer_bits + 1)
    values = np.minimum(_two_over_one_plus(decay) - _fixed(1, 2) << 2, ONE)
    return _table(values, -values, 0)
