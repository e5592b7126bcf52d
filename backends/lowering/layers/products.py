"""What convolutions and matrix products share: the sums, and the step from sums to stored values."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from armnn_py import TensorInfo
from armnn_py.core.sizes import capacity, same_sizes, typical
from armnn_py.layers.quantized import code_range, product_multipliers
from armnn_py.layers.shapes import broadcast
from armnn_py.layers.window import Window

from .. import expr as ex
from ..encoding import encode, from_steps
from ..primitives import Convolution, Depthwise, MatMul, Product
from ..program import Operand, Program
from ..view import F32, I32, I64, View
from .images import trimmed

_INT32_LIMIT = 2**31


def _largest_step(info: TensorInfo) -> int:
    low, high = code_range(info)
    offsets = (info.offset,) if info.axis is None else set(info.offset)
    return max(high - min(offsets), max(offsets) - low)


def _trimmed(w: View, axis: int, window: Window, x: View, sizes: tuple[int, ...]) -> tuple[View, Window]:
    """The kernel starts at `axis` of the weights. A dilation beyond the image leaves few taps to multiply."""
    if w.size == 0:
        return w, window
    (top, left), kept = trimmed(window, x.shape[1:3], sizes)
    if kept.size == window.size and max(window.strides) <= max(map(typical, x.shape[1:3])):
        return w, window
    return w.slice(axis, top, kept.size[0]).slice(axis + 1, left, kept.size[1]), kept


class Products:
    """Sums of `depth` products of x and the weights, in a type that holds them exactly."""

    def __init__(self, p: Program, x: TensorInfo, weights: TensorInfo, depth: int) -> None:
        self._p, self._x, self._weights = p, x, weights
        self._quantized = x.data_type.is_quantized
        self._bound = capacity(depth) * _largest_step(x) * _largest_step(weights) if self._quantized else 0
        wide = self._bound >= _INT32_LIMIT or x.dtype == np.int64
        self.accumulator = F32 if x.data_type.is_float else I64 if wide else I32
        self._offsets = np.asarray(weights.offset if self._quantized else 0, np.int32)

    def with_repeated_filters(self, groups: int, times: int) -> Products:
        """For the sums of weights in which each group's filters come several times over."""
        repeated = copy.copy(self)
        if self._offsets.ndim:
            repeated._offsets = np.tile(self._offsets.reshape(groups, -1), times).ravel()
        return repeated

    def _produce(self, kind: type[Product], shape: tuple[int, ...], x: View, w: View, *fields: Any) -> View:
        if x.size == 0 or w.size == 0:
            return self._p.constant(np.zeros((), self.accumulator)).broadcast(shape)
        x_offset = self._x.offset if self._quantized else 0
        offsets = np.broadcast_to(self._offsets, capacity(shape[-1]))
        return self._p.produce(kind, shape, self.accumulator, x, w, x_offset, offsets, *fields)

    def matmul(self, x: View, w: View) -> View:
        """[*batch, M, K] times [*batch, K, N]; the batch axes broadcast."""
        p, (rows, depth), columns = self._p, x.shape[-2:], w.shape[-1]
        batch = broadcast(x.shape[:-2], w.shape[:-2])
        if depth != 1 and x.strides[-1] != 1:
            x = p.dense(x)
        if math.prod(w.shape[:-2]) == 1:  # one matrix of weights: the batch is more rows
            x = p.reshape(x, (math.prod(x.shape[:-1]), depth))
            sums = self._produce(MatMul, (x.shape[0], columns), x, w.reshape(w.shape[-2:]))
            return sums.reshape((*batch, rows, columns))
        x, w = x.broadcast((*batch, rows, depth)), w.broadcast((*batch, depth, columns))
        return self._produce(MatMul, (*batch, rows, columns), x, w)

    def convolution(self, x: View, w: View, window: Window, sizes: tuple[int, ...], groups: int) -> View:
        """x [N, H, W, C] with weights [O, KH, KW, C / groups], for `sizes` output rows and columns."""
        w, window = _trimmed(w, 1, window, x, sizes)
        batch, (filters, *kernel, per_group) = x.shape[0], w.shape
        if per_group == 1 and groups > 1:
            return self.depthwise(x, w.reshape((filters, *kernel)).transpose((1, 2, 0)), window, sizes)
        pointwise = kernel == [1, 1] and window.strides == (1, 1) and same_sizes(sizes, x.shape[1:3])
        if pointwise and groups == 1 and not any(before for before, _ in window.pads):
            return self.matmul(x, w.reshape((filters, per_group)).transpose((1, 0)))
        positions = (batch, *sizes)
        return self._produce(
            Convolution, (*positions, filters), self._p.dense(x), w, window, positions, groups
        )

    def depthwise(self, x: View, w: View, window: Window, sizes: tuple[int, ...]) -> View:
        """x [N, H, W, C] with weights [KH, KW, a multiple of C]."""
        w, window = _trimmed(w, 0, window, x, sizes)
        *pixels, channels = x.shape
        filters = w.shape[-1]
        if channels == 1 and filters > 1:
            return self.convolution(
                x, w.transpose((2, 0, 1)).reshape((filters, *w.shape[:2], 1)), window, sizes, 1
            )
        x = self._p.dense(x.reshape((*x.shape, 1)).broadcast((*x.shape, filters // channels)))
        positions = (pixels[0], *sizes)
        return self._produce(
            Depthwise, (*positions, filters), x.reshape((*pixels, filters)), w, window, positions
        )

    def finish(self, sums: View, out: TensorInfo, clamp: tuple[float, float] | None, *bias: Operand) -> View:
        """Adds the bias to channels-last sums, and stores them as the output does."""
        p, value, bound = self._p, ex.load(sums), self._bound
        for operand in bias:
            addend = operand.viewed(p.reshape(operand.view, sums.shape[-1:])).real
            if self._quantized:
                known = operand.view.is_constant and addend.dtype == I32
                bound += int(np.abs(operand.view.array().astype(np.int64)).max()) if known else 2**63
                value = value.cast(I32 if bound < _INT32_LIMIT else I64)
            value = value + addend.cast(value.dtype)
        if self._quantized and out.data_type.is_quantized:
            factors = product_multipliers(self._x, self._weights, out)
            bounded = bound * float(factors.max()) < 2**30
            return p.map(sums.shape, from_steps(value.cast(F32) * p.numbers(factors), out, clamp, bounded))
        if clamp is not None and clamp[0] > -math.inf:
            value = ex.maximum(value, ex.scalar(clamp[0], F32))
        if clamp is not None and clamp[1] < math.inf:
            value = ex.minimum(value, ex.scalar(clamp[1], F32))
        return p.map(sums.shape, encode(value, out))


def float_sums(p: Program, x: View, weights: View) -> ex.Expr:
    """x [..., K] times weights [..., N, K]."""
    floats, rank = TensorInfo(()), len(weights.shape)
    matrices = weights.transpose((*range(rank - 2), rank - 1, rank - 2))
    return ex.load(Products(p, floats, floats, x.shape[-1]).matmul(x, matrices))
