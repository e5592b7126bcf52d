"""Which layers and tensors can bear float16: those that need neither its range nor its digits.

One sweep forward works out what a tensor may hold, and one backward what its readers need of it.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..core.sizes import dims
from ..core.tensor_info import DataType
from ..graph import Layer, Tensor, is_static
from ..layers import ActivationFunction as Function
from ..layers import BinaryOperation as Binary
from ..layers import LayerType
from ..layers import ReduceOperation as Reduction
from ..layers import UnaryOperation as Unary
from ..layers.recurrent import LSTM_TYPES
from ..layers.reducing import reduced_axes
from .rewriting import WEIGHTED, meaning

_HALF = np.finfo(np.float16)
_FAR_FROM_ONE = 256  # a constant so large or so small says that the values around it are unusual
_MOST_HALVES_READ = 1 << 16  # numpy is slow at halves, and a larger constant is weights or a mask
_FEW_TERMS = 4  # a product no deeper only scales or rotates coordinates
_SHORT_SUM = 16  # such as an interpolation's

_RECURRENT = {LayerType.Gru, *LSTM_TYPES}
_PRODUCTS = {*WEIGHTED, LayerType.BatchMatMul, *_RECURRENT}
_NORMALIZATIONS = {
    LayerType.InstanceNormalization, LayerType.L2Normalization, LayerType.LayerNormalization,
    LayerType.Normalization,
}  # fmt: skip
_BOUNDED = {
    Function.Sigmoid, Function.TanH, Unary.Sin, Unary.Cos, Unary.Erf, Unary.Sign, Unary.Log,
    LayerType.Softmax,
}  # fmt: skip
_POWERS = {Function.Square: 2, Binary.SqDiff: 2, Function.Sqrt: 0.5, Unary.Sqrt: 0.5, Unary.Rsqrt: -0.5}
_SUMS = {Reduction.Sum, Reduction.Prod, LayerType.CumSum, LayerType.Fourier}
_WIDE_TYPES = (DataType.Signed32, DataType.Signed64, DataType.QSymmS16, DataType.Float64)


class _Need(enum.IntEnum):
    NOTHING = 0
    RANGE = 1  # float32 back to the last product or normalization
    DIGITS = 2  # float32 back to the inputs, or to a product that follows a deep one


_NEEDS: dict[Enum, _Need] = dict.fromkeys(
    (
        *_NORMALIZATIONS, *_POWERS, Unary.Exp, Unary.Log, Binary.Power, LayerType.Softmax,
        LayerType.LogSoftmax, LayerType.Comparison, LayerType.ArgMinMax, LayerType.TopK, LayerType.Quantize,
        LayerType.DynamicQuantize, LayerType.DetectionPostProcess, LayerType.NonMaxSuppression,
        LayerType.Attention,
    ),
    _Need.RANGE,
) | dict.fromkeys(
    (
        Unary.Sin, Unary.Cos, Unary.Floor, Unary.Ceil, Unary.Round, Binary.FloorDiv, Binary.Mod,
        Binary.FloorMod,
    ),
    _Need.DIGITS,
)  # fmt: skip


class _Origin(enum.IntEnum):
    INPUTS = 0  # no product yet, so float16 would gain nothing
    SHALLOW_PRODUCT = 1  # or a table of constants
    DEEP_PRODUCT = 2


# The product of two activations, as in a gated unit. It can pass a half's range, but a network that feeds
# it to a product has been trained not to let it.
_GATED = 1.25


class _Content(NamedTuple):
    power: float = 1  # its size is that of an activation to this power: 0 is bounded, 2 a square
    counts: bool = False  # positions, or a long sum, that no activation has been mixed with
    origin: _Origin = _Origin.INPUTS

    @property
    def fits(self) -> bool:
        return 0 <= self.power <= 1 and not self.counts


class Choice(NamedTuple):
    half_inputs: bool
    half_outputs: bool


def _operation(layer: Layer) -> Enum:
    layer_type, d = meaning(layer)
    if layer_type in (LayerType.ElementwiseUnary, LayerType.ElementwiseBinary):
        return d.operation
    if layer_type is LayerType.Activation:
        return d.function
    return d.reduce_operation if layer_type is LayerType.Reduce else layer_type


def _constant_power(values: np.ndarray) -> float:
    if values.dtype == np.float16 and values.size > _MOST_HALVES_READ:
        return 0
    size = max(values.max(initial=0), -values.min(initial=0))
    if not math.isfinite(size):
        size = np.abs(values[np.isfinite(values)]).max(initial=0)
    if size >= _FAR_FROM_ONE:
        return 2 if size > _HALF.max else 0.5
    if 0 < size <= 1 / _FAR_FROM_ONE:
        return -2 if size < _HALF.smallest_normal else -0.5
    return 0


def _is_shallow(product: Layer) -> bool:
    layer_type, d = meaning(product)
    x, weights = product.inputs[:2]
    if layer_type is LayerType.BatchMatMul:
        depth = x.shape[-2 if d.transpose_x or d.adjoint_x else -1]
    elif layer_type is LayerType.FullyConnected:
        depth = weights.shape[1 if d.transpose_weight_matrix else 0]
    elif layer_type is LayerType.Convolution2d:
        depth = math.prod(weights.shape[1:])
    else:
        return False
    return dims.is_fixed(depth) and depth <= _FEW_TERMS


def _is_long_sum(layer: Layer) -> bool:
    if (operation := _operation(layer)) is not Reduction.Sum:
        return operation in _SUMS
    shape = layer.inputs[0].shape
    terms = math.prod(shape[axis] for axis in reduced_axes(layer.descriptor, len(shape)))
    return not dims.is_fixed(terms) or terms > _SHORT_SUM


def _is_table(layer: Layer) -> bool:
    return layer.layer_type is LayerType.Gather and layer.inputs[0].value is not None


def _is_bounded(layer: Layer) -> bool:
    operation, d = _operation(layer), layer.descriptor
    clamps = operation is Function.BoundedReLu and max(abs(d.a), abs(d.b)) < _FAR_FROM_ONE
    return clamps or operation in _BOUNDED


class Analysis:
    """Of a network in float32. Subclasses may count other types as floats, and other layers as products."""

    floats: Collection[DataType] = (DataType.Float32,)
    products: Collection[LayerType] = _PRODUCTS

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._contents: dict[Tensor, _Content] = defaultdict(_Content)
        self._needs: dict[Tensor, _Need] = defaultdict(lambda: _Need.NOTHING)
        self._before_products: set[Tensor] = set()  # after the last, float16 would gain nothing
        self._kept: set[Tensor] = set()  # float32 for a need, or made from such a tensor
        for layer in layers:
            self._follow_contents(layer)
        for layer in reversed(layers):
            self._pass_needs_back(layer)
        self.choices = {layer: self._choose(layer) for layer in layers}

    def _floats(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tensor for tensor in tensors if tensor.info.data_type in self.floats]

    def _follow_contents(self, layer: Layer) -> None:
        for tensor in self._floats(layer.outputs):
            known = tensor.value
            self._contents[tensor] = (
                self._content(layer) if known is None else _Content(_constant_power(known))
            )

    def _content(self, layer: Layer) -> _Content:
        operation, operands = _operation(layer), self._floats(layer.inputs)
        if not operands:
            converted = operation in (LayerType.Cast, LayerType.Dequantize)
            counts = (
                layer.inputs[0].info.data_type in _WIDE_TYPES if converted else operation is LayerType.Range
            )
            return _Content(counts=counts)
        contents = [self._contents[tensor] for tensor in operands]
        varying = [self._contents[tensor] for tensor in operands if tensor.value is None]
        origin, largest = max(x.origin for x in contents), max(x.power for x in contents)
        if operation in self.products:
            shallow = _is_shallow(layer)
            return _Content(
                largest if largest > _GATED else 1,
                shallow and any(x.counts for x in varying),
                max(origin, _Origin.SHALLOW_PRODUCT if shallow else _Origin.DEEP_PRODUCT),
            )
        if _is_table(layer):
            return _Content(largest if abs(largest) > 1 else 1, origin=_Origin.SHALLOW_PRODUCT)
        if operation in _NORMALIZATIONS or _is_bounded(layer):
            return _Content(1 if operation in _NORMALIZATIONS else 0, origin=origin)
        mixes = isinstance(operation, Binary) and not all(x.counts for x in varying)
        counts = _is_long_sum(layer) or (any(x.counts for x in varying) and not mixes)
        return _Content(self._power(layer, operation, [x.power for x in contents]), counts, origin)

    def _power(self, layer: Layer, operation: Enum, powers: list[float]) -> float:
        a, b = layer.inputs[0], layer.inputs[-1]
        if operation is Binary.Mul:
            gated = a is not b and min(powers) >= 1 and a.value is None and b.value is None
            return max(*powers, _GATED) if gated else sum(powers)
        if operation in (Binary.Div, Binary.FloorDiv):
            return powers[0] - powers[1]
        if operation is Binary.Power and b.value is not None and b.value.size == 1:
            return powers[0] * b.value.item()
        if operation in (Binary.Power, Unary.Exp):
            return 2
        if operation is LayerType.BatchNormalization:
            return 1
        return max(powers) * _POWERS.get(operation, 1)

    def _own_need(self, layer: Layer) -> _Need:
        """What a layer other than a product needs of its inputs, whoever reads its result."""
        operation, operands = _operation(layer), self._floats(layer.inputs)
        if operation is LayerType.Cast and layer.outputs[0].info.data_type in _WIDE_TYPES:
            return _Need.DIGITS
        if operation in _NEEDS:
            return _NEEDS[operation]
        divides = operation is Binary.Div and layer.inputs[1].value is None
        unusual = not _is_table(layer) and any(
            x.value is not None and self._contents[x].power for x in operands
        )
        return _Need.RANGE if divides or unusual or _is_long_sum(layer) else _Need.NOTHING

    def _pass_needs_back(self, layer: Layer) -> None:
        operation, outputs = _operation(layer), self._floats(layer.outputs)
        if operation in self.products or not self._before_products.isdisjoint(outputs):
            self._before_products.update(layer.inputs)
        if operation in _NORMALIZATIONS or _is_table(layer):  # their results are of an ordinary size
            for tensor in outputs:
                if self._needs[tensor] is _Need.RANGE:
                    self._needs[tensor] = _Need.NOTHING
        need = max((self._needs[tensor] for tensor in outputs), default=_Need.NOTHING)
        if operation not in self.products:
            need = max(need, self._own_need(layer))
        elif not self._makes_phases(layer):
            need = _Need.NOTHING
        for tensor in self._floats(layer.inputs):
            self._needs[tensor] = max(self._needs[tensor], need)

    def _makes_phases(self, product: Layer) -> bool:
        """As when positions are multiplied by frequencies."""
        early = all(self._contents[x].origin is not _Origin.DEEP_PRODUCT for x in product.inputs)
        return early and self._needs[product.outputs[0]] is _Need.DIGITS

    def _choose(self, layer: Layer) -> Choice:
        operation, operands, outputs = (
            _operation(layer),
            self._floats(layer.inputs),
            self._floats(layer.outputs),
        )
        if not layer.outputs or is_static(layer.outputs[0]):
            return Choice(False, False)  # numbers that follow from shapes stay exact
        varying = [tensor for tensor in operands if tensor.value is None]
        resets = operation in self.products or operation in _NORMALIZATIONS or _is_bounded(layer)
        inherits = any(tensor in self._kept for tensor in varying)
        self._kept.update(y for y in outputs if self._needs[y] or (inherits and not resets))
        half_outputs = bool(outputs) and all(map(self.may_be_half, outputs))
        if operation in _RECURRENT:  # their results are bounded, and have the type of their inputs
            halves = all(map(self.may_be_factor, operands)) and not self._makes_phases(layer)
            return Choice(halves, halves)
        if operation in self.products:
            halves = all(map(self.may_be_factor, self._floats(layer.inputs[:2]))) and not self._makes_phases(
                layer
            )
            return Choice(halves, half_outputs and halves)
        plain = all(self._contents[tensor].fits for tensor in varying) and not self._own_need(layer)
        return Choice(half_outputs and plain and not inherits, half_outputs)

    def needs_float32(self, tensor: Tensor) -> bool:
        """Whether float16 could spoil it, and would not just gain nothing."""
        return bool(self._needs[tensor]) or not self._contents[tensor].fits

    def may_be_half(self, tensor: Tensor) -> bool:
        content = self._contents[tensor]
        between_products = content.origin is not _Origin.INPUTS and tensor in self._before_products
        return between_products and content.fits and tensor not in self._kept

    def may_be_factor(self, tensor: Tensor) -> bool:
        power, counts, _ = self._contents[tensor]
        return abs(power) < 1 if tensor.value is not None else 0 <= power <= _GATED and not counts
