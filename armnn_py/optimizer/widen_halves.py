"""A network that is written in Float16 keeps in float32 what `reduce_precision` would have kept there.

A layer that gives float32 is followed by a conversion, which the readers that take float32 look past. So a
Cast to Float16 still rounds, and so does whatever only a product, an output or another network reads.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..backend.base import Backend
from ..backend.descriptions import WorkloadInfo
from ..core.tensor_info import DataType, ElementType, TensorInfo
from ..graph import Graph, Layer, Tensor, is_static
from ..layers import LayerType
from ..layers.type_rules import NARROW_FLOAT
from .assignment import workload_info
from .precision_needs import Analysis
from .reduce_precision import UNCHANGED
from .rewriting import WEIGHTED, Editor, meaning, rewrite, rewrites

_SINGLE = ElementType(DataType.Float32)
_FACTORED = (*WEIGHTED, LayerType.BatchMatMul, LayerType.BlockFullyConnected)  # the products that can give it
_CONVERTING = (LayerType.Cast, LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16, LayerType.Dequantize)
# These round nothing, so they only pass float32 on.
_JOINING = (LayerType.Concat, LayerType.Stack, LayerType.Select, LayerType.OneHot)
_MOVING = (
    *_JOINING, LayerType.BatchToSpaceNd, LayerType.BroadcastTo, LayerType.ChannelShuffle,
    LayerType.DepthToSpace, LayerType.Fill, LayerType.Gather, LayerType.GatherElements, LayerType.GatherNd,
    LayerType.Pad, LayerType.Reshape, LayerType.ReverseV2, LayerType.Slice, LayerType.SpaceToBatchNd,
    LayerType.SpaceToDepth, LayerType.Splitter, LayerType.StridedSlice, LayerType.Tile, LayerType.Transpose,
)  # fmt: skip


class _OfHalves(Analysis):
    floats = NARROW_FLOAT
    products = (*Analysis.products, LayerType.BlockFullyConnected, LayerType.Attention)


def widen_halves(graph: Graph, backends: Collection[Backend], at_load: bool) -> None:
    """Changes either the layers that are computed `at_load`, or the others."""
    layers = [x for x in graph.layers if x.outputs and is_static(x.outputs[0]) == at_load]
    if any(_halves(x.inputs) and meaning(x)[0] not in _MOVING for x in layers):
        rewrite(graph, rewrites(*LayerType)(_Widening(graph, layers, backends).rule))


def _halves(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.info.data_type is DataType.Float16]


class _Widening:
    def __init__(self, graph: Graph, layers: Sequence[Layer], backends: Collection[Backend]) -> None:
        self._backends, self._analysis = backends, _OfHalves(graph.layers)
        self._wanted: set[Tensor] = set()  # in float32, by some reader
        self._slots: dict[Layer, Sequence[int]] = {}  # the inputs that a layer takes in float32
        self._unrounded: dict[Tensor, Tensor] = {}  # by the conversion's result
        for layer in reversed(layers):
            self._slots[layer] = self._wide_slots(layer)
            self._wanted.update(filter(self._gains, _halves([layer.inputs[i] for i in self._slots[layer]])))

    def _gains(self, tensor: Tensor) -> bool:
        if is_static(tensor):  # it may be weights
            return self._analysis.needs_float32(tensor)
        return not self._analysis.may_be_half(tensor)

    def _wide_slots(self, layer: Layer) -> Sequence[int]:
        kind, every = meaning(layer)[0], range(len(layer.inputs))
        if kind is LayerType.Attention:
            return every[-1:] if layer.descriptor.mask_enabled else ()
        if kind in (LayerType.BlockFullyConnected, LayerType.ExpertFullyConnected):
            return ()
        if kind in _FACTORED:
            varying = [x for x in _halves(layer.inputs[:2]) if not is_static(x)]
            return every[2:] if all(map(self._analysis.may_be_factor, varying)) else every
        if kind in UNCHANGED or kind in _OfHalves.products:
            return ()
        wanted = [y for y in layer.outputs if y in self._wanted]
        if kind in _JOINING:  # what it joins may be a whole cache
            return every if any(map(self._analysis.needs_float32, wanted)) else ()
        return every if wanted or kind not in _MOVING else ()

    def rule(self, editor: Editor, layer: Layer) -> Sequence[Tensor] | None:
        kind, slots = meaning(layer)[0], self._slots.get(layer, ())
        if kind is LayerType.ConvertFp32ToFp16 and layer in self._slots and layer.outputs[0] in self._wanted:
            self._unrounded[layer.outputs[0]] = layer.inputs[0]
        receives = any(layer.inputs[slot] in self._unrounded for slot in slots)
        computes = kind in _FACTORED or (slots and kind not in (*_MOVING, *_CONVERTING, LayerType.Attention))
        gives = computes and not self._wanted.isdisjoint(layer.outputs)
        if not (receives or gives):
            return None
        if kind in _CONVERTING and layer.outputs[0].info.element == _SINGLE:
            return [self._unrounded[layer.inputs[0]]]
        keeps_type = kind is LayerType.Attention or kind in _CONVERTING
        inputs = [_wide(x.info) if slot in slots else x.info for slot, x in enumerate(layer.inputs)]
        outputs = [y.info if keeps_type else _wide(y.info) for y in layer.outputs]
        if not self._keeps_its_backend(layer, inputs, outputs):
            return None
        operands = [self._widened(editor, x) if slot in slots else x for slot, x in enumerate(layer.inputs)]
        elements = [info.element for info in outputs]
        new = editor.add_layer(layer.layer_type, operands, layer.descriptor, elements, layer)
        return [self._rounded(editor, y, old) for y, old in zip(new.outputs, layer.outputs, strict=True)]

    def _keeps_its_backend(self, layer: Layer, inputs: list[TensorInfo], outputs: list[TensorInfo]) -> bool:
        old, kind, d = workload_info(layer), layer.layer_type, layer.descriptor
        new = WorkloadInfo(inputs, outputs, old.constants, layer.name)
        backend = next((x for x in self._backends if not x._refusals(kind, d, old)), None)
        if backend is None or backend._refusals(kind, d, new):
            return False
        return {LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16} <= backend.kernels.keys()

    def _widened(self, editor: Editor, tensor: Tensor) -> Tensor:
        if tensor.info.data_type is not DataType.Float16 or tensor in self._unrounded:
            return self._unrounded.get(tensor, tensor)
        if (value := tensor.value) is not None:
            return editor.once(tensor, lambda: editor.constant(value, _SINGLE))
        return editor.once(tensor, lambda: editor.add(LayerType.ConvertFp16ToFp32, tensor))

    def _rounded(self, editor: Editor, new: Tensor, old: Tensor) -> Tensor:
        if new.info.element == old.info.element:
            return new
        half = editor.add(LayerType.ConvertFp32ToFp16, new)
        if old in self._wanted:
            self._unrounded[half] = new
        return half


def _wide(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.shape, _SINGLE) if info.data_type is DataType.Float16 else info
