"""Float32 tensors are stored as Float16. Kernels compute in float32; inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from ..backend.base import Backend
from ..backend.workload import WorkloadInfo
from ..graph import Graph, Layer, Tensor, is_static
from ..layers import LayerType
from ..layers.type_rules import INTEGER
from ..layers.weighted import WeightedDescriptor
from ..tensor_info import DataType, ElementType, TensorInfo
from .assignment import workload_info
from .rewriting import ROOTS, Editor, rewrite, rewrites

_HALF, _LIMITS = ElementType(DataType.Float16), np.finfo(np.float16)
# These hold positions, or their types are not ours to choose.
_UNCHANGED = (
    *ROOTS, LayerType.Constant, LayerType.StandIn, LayerType.PreCompiled, LayerType.Range, LayerType.Shape,
    LayerType.Rank, LayerType.DetectionPostProcess, LayerType.NonMaxSuppression,
)  # fmt: skip


def reduce_precision(graph: Graph, backends: Collection[Backend]) -> None:
    layer_types = (layer_type for layer_type in LayerType if layer_type not in _UNCHANGED)
    rewrite(graph, rewrites(*layer_types)(partial(_in_halves, backends)))


def _narrow(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.shape, _HALF) if info.data_type is DataType.Float32 else info


def _data_inputs(layer: Layer) -> int:
    """How many inputs are narrowed. The rest are a few numbers a channel, and every layer's error."""
    if layer.layer_type in (LayerType.BatchNormalization, LayerType.LayerNormalization):
        return 1
    return 2 if isinstance(layer.descriptor, WeightedDescriptor) else len(layer.inputs)


def _casts_integers(layer: Layer) -> bool:
    """A quantized product's sums, say, may be far beyond a half until their reader scales them."""
    return layer.layer_type is LayerType.Cast and layer.inputs[0].info.data_type in INTEGER


def _in_halves(backends: Collection[Backend], editor: Editor, layer: Layer) -> Sequence[Tensor] | None:
    wide, count = workload_info(layer), _data_inputs(layer)
    inputs = [*map(_narrow, wide.inputs[:count]), *wide.inputs[count:]]
    narrow = WorkloadInfo(inputs, [*map(_narrow, wide.outputs)], wide.constants, layer.name)
    if (narrow.inputs, narrow.outputs) == (wide.inputs, wide.outputs) or is_static(layer.outputs[0]):
        return None  # numbers that follow from shapes stay exact
    if _casts_integers(layer) or any(_casts_integers(tensor.producer) for tensor in layer.inputs):
        return None
    # A layer stays in float32 rather than lose its backend.
    backend = next((b for b in backends if not b._refusals(layer.layer_type, layer.descriptor, wide)), None)
    if backend is None or backend._refusals(layer.layer_type, layer.descriptor, narrow):
        return None
    operands = [*(_narrowed(editor, tensor) for tensor in layer.inputs[:count]), *layer.inputs[count:]]
    elements = [info.element for info in narrow.outputs]
    results = editor.add_layer(layer.layer_type, operands, layer.descriptor, elements, layer).outputs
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
        return editor.once(tensor, lambda: editor.constant(_nearest_halves(value), _HALF))
    return editor.once(tensor, lambda: editor.add(LayerType.ConvertFp32ToFp16, tensor))


def _nearest_halves(values: np.ndarray) -> np.ndarray:
    """A finite constant stays finite, as an attention mask's must; a lone epsilon stays above zero."""
    with np.errstate(all="ignore"):
        halves = values.astype(np.float16)
    if np.isinf(halves).any():
        halves = np.where(np.isinf(halves) & np.isfinite(values), np.copysign(_LIMITS.max, halves), halves)
    if values.size == 1 and values.any() and not halves.any():
        halves = np.copysign(_LIMITS.smallest_subnormal, halves)
    return halves
