"""Stores as Float16 the tensors that `precision_needs` allows. Inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from ..backend.base import Backend
from ..backend.descriptions import WorkloadInfo
from ..core.tensor_info import DataType, ElementType, TensorInfo
from ..graph import Graph, Layer, Tensor
from ..layers import LayerType
from ..layers.weighted import WeightedDescriptor
from .assignment import workload_info
from .precision_needs import Analysis, Choice
from .rewriting import ROOTS, Editor, rewrite, rewrites

_HALF = ElementType(DataType.Float16)
# These hold positions, or their types are not ours to choose.
UNCHANGED = (
    *ROOTS, LayerType.Constant, LayerType.StandIn, LayerType.PreCompiled, LayerType.Range, LayerType.Shape,
    LayerType.Rank, LayerType.DetectionPostProcess, LayerType.NonMaxSuppression, LayerType.Attention,
    LayerType.BlockFullyConnected, LayerType.ExpertFullyConnected, LayerType.LinearAttention,
)  # fmt: skip


@np.errstate(over="ignore", under="ignore")
def reduce_precision(graph: Graph, backends: Collection[Backend]) -> None:
    layer_types = (layer_type for layer_type in LayerType if layer_type not in UNCHANGED)
    rewrite(graph, rewrites(*layer_types)(partial(_in_halves, backends, Analysis(graph.layers).choices)))


def _narrow(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.shape, _HALF) if info.data_type is DataType.Float32 else info


def _data_inputs(layer: Layer) -> int:
    """How many inputs are narrowed. The rest are a few numbers a channel, and every layer's error."""
    if layer.layer_type is LayerType.BatchNormalization:
        return 1
    return 2 if isinstance(layer.descriptor, WeightedDescriptor) else len(layer.inputs)


def _in_halves(
    backends: Collection[Backend], choices: Mapping[Layer, Choice], editor: Editor, layer: Layer
) -> Sequence[Tensor] | None:
    """Each result stays a float32 tensor, converted from its halves, which `_narrowed` finds again."""
    wide, count, choice = workload_info(layer), _data_inputs(layer), choices[layer]
    inputs = [*map(_narrow, wide.inputs[:count]), *wide.inputs[count:]]
    backend = next((b for b in backends if not b._refusals(layer.layer_type, layer.descriptor, wide)), None)
    if backend is None or inputs == list(wide.inputs):
        return None
    outputs = [*map(_narrow, wide.outputs)] if choice.half_outputs else wide.outputs
    narrow = WorkloadInfo(inputs, outputs, wide.constants, layer.name)
    if not any(choice) or backend._refusals(layer.layer_type, layer.descriptor, narrow):
        return None  # a layer stays in float32 rather than lose its backend
    if not choice.half_inputs:  # as the result's only reader, its conversion fuses into the layer
        return _widened(editor, layer, [_narrowed(editor, y) for y in editor.redo(layer, layer.inputs)])
    operands = [*(_narrowed(editor, tensor) for tensor in layer.inputs[:count]), *layer.inputs[count:]]
    elements = [info.element for info in outputs]
    new = editor.add_layer(layer.layer_type, operands, layer.descriptor, elements, layer)
    return _widened(editor, layer, new.outputs)


def _widened(editor: Editor, layer: Layer, results: Sequence[Tensor]) -> list[Tensor]:
    return [
        new if new.info.element == old.info.element else editor.add(LayerType.ConvertFp16ToFp32, new)
        for new, old in zip(results, layer.outputs, strict=True)
    ]


def _narrowed(editor: Editor, tensor: Tensor) -> Tensor:
    if tensor.info.data_type is not DataType.Float32:
        return tensor
    if tensor.producer.layer_type is LayerType.ConvertFp16ToFp32:
        return tensor.producer.inputs[0]
    if (value := tensor.value) is not None:
        return editor.once(tensor, lambda: editor.constant(value, _HALF))
    return editor.once(tensor, lambda: editor.add(LayerType.ConvertFp32ToFp16, tensor))
