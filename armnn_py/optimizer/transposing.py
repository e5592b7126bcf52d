"""What the passes that move transposes share. `axes` is numpy's: output axis i is input axis `axes[i]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from ..core.tensor_info import ElementType
from ..graph import Tensor
from ..layers import LayerType, TransposeDescriptor
from .rewriting import Editor, meaning

T = TypeVar("T")
Axes: TypeAlias = tuple[int, ...]


def permuted(items: Sequence[T], axes: Sequence[int]) -> tuple[T, ...]:
    return tuple([items[axis] for axis in axes])


def moved_by(tensor: Tensor, layer_type: LayerType) -> Tensor | None:
    """The input of the tensor's producer, if that means this type and keeps the quantization."""
    layer = tensor.producer
    if meaning(layer)[0] is not layer_type or layer.inputs[0].info.element != tensor.info.element:
        return None
    return layer.inputs[0] if tensor.info.axis is None else None


def axes_of(tensor: Tensor) -> Axes | None:
    """The transposition that made the tensor, if one did."""
    source = moved_by(tensor, LayerType.Transpose)
    if source is None or source.info.rank != tensor.info.rank:
        return None
    return meaning(tensor.producer)[1].dim_mappings


def moves_no_data(shape: Sequence[object], axes: Axes) -> bool:
    long_axes = [axis for axis in axes if shape[axis] != 1]
    return long_axes == sorted(long_axes)


def can_transpose(tensor: Tensor) -> bool:
    return tensor.value is not None or tensor.info.axis is None


def transpose(editor: Editor, tensor: Tensor, axes: Axes) -> Tensor:
    """With the fewest layers: it joins an earlier transpose, and is done now for a constant.

    A tensor of lower rank first gets leading axes, as in broadcasting.
    """
    if tensor.info.rank == len(axes) and (earlier := axes_of(tensor)) is not None:
        tensor, axes = tensor.producer.inputs[0], permuted(earlier, axes)
    if axes == tuple(range(len(axes))) or tensor.info.rank == 0:
        return tensor
    added = len(axes) - tensor.info.rank
    shape = (1,) * added + tensor.shape

    def make() -> Tensor:
        if tensor.value is None:
            return editor.add(LayerType.Transpose, editor.reshape(tensor, shape), TransposeDescriptor(axes))
        info, element = tensor.info, tensor.info.element
        if info.axis is not None:
            element = ElementType(info.data_type, info.scale, info.offset, axes.index(info.axis + added))
        return editor.constant(tensor.value.reshape(shape).transpose(axes), element)

    return editor.once((tensor, axes), make)
