"""Tensors whose count of rows data decides, and which layers treat each of those rows on its own."""

from __future__ import annotations

import math

from ..core.sizes import dims
from ..graph import Layer, Tensor
from ..layers import LayerType
from ..layers.control import symbols_in
from ..layers.reducing import reduced_axes
from ..layers.slicing import strided_walks
from .patterns import ELEMENTWISE
from .rewriting import meaning

BY_ELEMENT = (
    *ELEMENTWISE, LayerType.Activation, LayerType.ElementwiseUnary, LayerType.Cast, LayerType.Dequantize,
    LayerType.Quantize, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16, LayerType.BroadcastTo,
)  # fmt: skip
BOUNDS = ("minimum", "maximum")


def is_counted(size: dims.Size) -> bool:
    return any(name.startswith(dims.MEASURED) for name in symbols_in([size]))


def ragged_axis(tensor: Tensor) -> int | None:
    return next((axis for axis, size in enumerate(tensor.shape) if is_counted(size)), None)


def is_ragged(tensor: Tensor) -> bool:
    return ragged_axis(tensor) is not None


def only_grows(size: dims.Size) -> bool:
    """Whether the most of each count gives the most of this size."""
    arguments = (x for atom in dims.atoms_in([size]) if atom.function != dims.SYMBOL for x in atom.arguments)
    rising = all(factor > 0 for x in (size, *arguments) for atoms, factor in dims.terms_of(x) if atoms)
    return rising and all(atom.function in (dims.SYMBOL, *BOUNDS) for atom in dims.atoms_in([size]))


def keeps_rows(layer: Layer, y: Tensor, axes: list[int | None]) -> bool:
    """Whether each row of y follows from the ragged inputs' rows up to it, whatever their count."""
    (layer_type, d), axis, own = meaning(layer), ragged_axis(y), axes[0] if axes else None
    if axis is None:
        return False
    if layer_type is LayerType.Range:
        return not (is_counted(d.start) or is_counted(d.delta))
    x, count = layer.inputs[0], y.shape[axis]
    if layer_type in BY_ELEMENT:
        return all(_along(z, y, axis) in (count, 1) for z in layer.inputs)
    if layer_type is LayerType.Slice:  # a count that is cut from fixed rows was made for them, and fits
        fits = own == axis or (own is None and dims.symbol_name(count))
        return bool(fits) and d.begin[axis] == 0 and not any(map(is_counted, d.begin))
    if layer_type is LayerType.StridedSlice and own is not None and not d.new_axis_mask:
        walks = strided_walks(d, x.shape)[0]
        others = (size for k, walk in enumerate(walks) if k != own for size in walk)
        return walks[own] == (0, 1, count) and not any(map(is_counted, others))
    if layer_type is LayerType.Reshape and own is not None:  # rows may be joined, or cut up
        return math.prod(x.shape[:own]) == math.prod(y.shape[:axis])
    if own is None or x.shape[own] != count:
        return False
    if layer_type in (LayerType.Concat, LayerType.Stack):
        return all(k is not None and z.shape[k] == count for z, k in zip(layer.inputs, axes, strict=True))
    if layer_type is LayerType.Reduce:
        return own not in reduced_axes(d, x.info.rank)
    if layer_type in (LayerType.ArgMinMax, LayerType.Softmax, LayerType.TopK):
        return own != d.axis % x.info.rank
    if layer_type is LayerType.CumSum:
        return own != d.axis % x.info.rank or not d.reverse
    if layer_type is LayerType.Splitter:
        return all(origin[own] == 0 for origin in d.view_origins)
    return layer_type is LayerType.Transpose


def _along(operand: Tensor, result: Tensor, axis: int) -> dims.Size:
    """An operand's size on an axis of the result that it is broadcast to."""
    return ((1,) * (result.info.rank - operand.info.rank) + operand.shape)[axis]
