"""Random numbers. Each is a hash of the model's key, the run's number, the node and the element's position.

The hash is SplitMix64's, so uniform values are the same on every backend.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence

import numpy as np

from .... import layers
from ....core.errors import require
from ....core.sizes.dims import Shape
from ....core.tensor_info import DataType, TensorInfo
from ....graph import RANDOM_STATE, graph_of
from ....layers import BinaryOperation, LayerType, ReduceOperation
from ...builder import GraphBuilder
from ...values import F32, I32, I64, Value
from ..files import dtype_of
from ..table import operator

_STEP, *_FACTORS = (
    np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], "u8").view(I64).tolist()
)


def _bits(z: Value, first: int, count: int) -> Value:
    shifted = z.binary(BinaryOperation.ShiftRight, first)
    return shifted.binary(BinaryOperation.BitwiseAnd, (1 << count) - 1)


def _mixed(z: Value) -> Value:
    for shift, factor in zip((30, 27, 31), (*_FACTORS, None), strict=True):
        z = z.binary(BinaryOperation.BitwiseXor, _bits(z, shift, 64 - shift))
        z = z * factor if factor else z
    return z


def _state(g: GraphBuilder) -> Value:
    """The key, and how many runs there have been."""
    if RANDOM_STATE not in graph_of(g.network).inputs:
        state = g.network.add_state(
            RANDOM_STATE, TensorInfo((2,), DataType.Signed64), [secrets.randbits(63), 0]
        )
        g.network.update_state(state, (Value(g, state) + np.array([0, 1])).tensor)
    return Value(g, graph_of(g.network).inputs[RANDOM_STATE])


def _hashes(g: GraphBuilder, shape: Shape, seed: float | None) -> Value:
    """A node's own seed takes the place of the model's key."""
    state, stream = _state(g), next(g.random_streams)
    key = state.at(0) if seed is None else g.constant(np.float64(seed).view(I64), I64)
    start = _mixed(_mixed(_mixed(key) + state.at(1)) + stream)
    for step in g.loop_steps:
        start = _mixed(start + step)
    return _mixed(start + g.range(math.prod(shape)) * _STEP).reshape(shape)


def _fraction(hashes: Value, first: int = 40) -> Value:
    """24 of the bits as a float32 in [0, 1)."""
    return _bits(hashes, first, 24).cast(I32).cast(F32) * 2.0**-24


def _float_type(code: int, default: np.dtype) -> np.dtype:
    dtype = dtype_of(code) if code else default
    require(dtype.kind == "f", f"the result must be a float, not {dtype}")
    return dtype


@operator("RandomUniform", "RandomUniformLike")
def _uniform(
    g: GraphBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _float_type(dtype, like.dtype if like else F32)
    fractions = _fraction(_hashes(g, like.shape if like else tuple(shape), seed))
    y = (fractions.cast(np.promote_types(result, F32)) * (high - low) + low).cast(result)
    return y.minimum(np.nextafter(result.type(high), result.type(low))) if low < high else y  # if rounded up


@operator("RandomNormal", "RandomNormalLike")
def _normal(
    g: GraphBuilder,
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    """Box and Muller's transform."""
    result = _float_type(dtype, like.dtype if like else F32)
    hashes = _hashes(g, like.shape if like else tuple(shape), seed)
    radius = ((1 - _fraction(hashes)).log() * -2).maximum(0).sqrt()
    standard = radius * (_fraction(hashes, 16) * (2 * math.pi)).cos()
    return (standard.cast(np.promote_types(result, F32)) * scale + mean).cast(result)


@operator("Bernoulli")
def _bernoulli(g: GraphBuilder, chances: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    drawn = _fraction(_hashes(g, chances.shape, seed)) < chances.cast(F32)
    return drawn.cast(dtype_of(dtype) if dtype else chances.dtype)


@operator("Multinomial")
def _multinomial(
    g: GraphBuilder, logits: Value, *, sample_size: int = 1, dtype: int = 0, seed: float | None = None
) -> Value:
    """A class is the number of running totals that a uniform draw reaches."""
    require(
        logits.rank == 2 and sample_size >= 0, f"{sample_size} samples cannot be drawn from {logits.shape}"
    )
    logits = logits.floating()
    weights = (logits - logits.reduce(ReduceOperation.Max, [1])).exp()
    totals = weights.then(LayerType.CumSum, layers.CumSumDescriptor(1))
    fractions = _fraction(_hashes(g, (logits.shape[0], sample_size), seed)).cast(logits.dtype)
    draws = fractions * totals.reduce(ReduceOperation.Max, [1])
    classes = (totals.unsqueeze(1) <= draws.unsqueeze(2)).cast(I32).sum([2], keep=False)
    return classes.minimum(logits.shape[1] - 1).cast(dtype_of(dtype) if dtype else I32)
