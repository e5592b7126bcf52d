"""What a rule that restates one layer works with.

A rule raises UnsupportedError with the words that say what about its layer is lacking.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import layers
from ...core.errors import UnsupportedError
from ...core.tensor_info import ElementType, TensorInfo
from ...graph import Graph, Layer, Tensor
from ...layers import LayerType
from ...layers.definition import canonical
from .. import schema
from ..descriptors import descriptor_record


def lacks(condition: object, words: str) -> None:
    if condition:
        raise UnsupportedError(words)


class Restatement:
    """Adds to `network` what stands for one layer. `inputs` are that network's tensors."""

    def __init__(self, graph: Graph, layer: Layer, inputs: list[Tensor]) -> None:
        self.graph, self.layer, self.inputs = graph, layer, inputs
        self.layer_type, self.descriptor = canonical(layer.layer_type, layer.descriptor)

    def results(self) -> list[Tensor]:
        results = RULES.get(self.layer_type, unchanged)(self, self.descriptor)
        results = [results] if isinstance(results, Tensor) else results
        return [self.reshaped(x, y.shape) for x, y in zip(results, self.layer.outputs, strict=True)]

    @property
    def element(self) -> ElementType:
        return self.layer.outputs[0].info.element

    def emit(
        self,
        layer_type: LayerType,
        inputs: Sequence[Tensor],
        d: Any = None,
        element: ElementType | None = None,
    ) -> Tensor:
        """Adds a layer whose one output has the type of the restated layer's, unless another is given."""
        return self.emit_layer(layer_type, inputs, d, [element or self.element])[0]

    def emit_layer(
        self, layer_type: LayerType, inputs: Sequence[Tensor], d: Any, outputs: Any
    ) -> list[Tensor]:
        lacks(layer_type.name not in schema.LAYERS, "")
        if layer_type not in (LayerType.Concat, LayerType.Splitter):
            descriptor_record(layer_type.name, d)
        layer = self.graph.add_layer(layer_type, inputs, d, outputs=outputs, name=self.layer.name)
        for tensor in layer.outputs:
            tensor.info = tensor.info.with_shape(tensor.shape or (1,))
        return list(layer.outputs)

    def reshaped(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        shape = tuple(shape) or (1,)
        if x.shape == shape:
            return x
        if x.value is not None and x.info.axis is None:
            return self.constant(x.value.reshape(shape), x.info.element, x)
        return self.emit(LayerType.Reshape, [x], layers.ReshapeDescriptor(shape), x.info.element)

    def constant(self, value: np.ndarray, element: ElementType, like: Tensor) -> Tensor:
        return self.graph.add_frozen(value, TensorInfo(value.shape, element), like.producer.name)

    def transposed(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.emit(LayerType.Transpose, [x], layers.TransposeDescriptor(tuple(axes)), x.info.element)

    def levelled(self) -> list[Tensor]:
        """The inputs at the output's rank: 20.08 broadcasts only between equal ranks."""
        rank = max(x.info.rank for x in self.inputs)
        return [self.reshaped(x, (1,) * (rank - x.info.rank) + x.shape) for x in self.inputs]

    def axis(self, axis: int) -> int:
        return axis % max(self.layer.inputs[0].info.rank, 1)


RULES: dict[LayerType, Callable[[Restatement, Any], Tensor | Sequence[Tensor]]] = {}


def restates(*layer_types: LayerType) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        RULES.update(dict.fromkeys(layer_types, rule))
        return rule

    return register


def unchanged(r: Restatement, d: Any) -> Sequence[Tensor]:
    return r.emit_layer(r.layer_type, r.inputs, d, [y.info.element for y in r.layer.outputs])


@restates(LayerType.StandIn)
def _stand_in(r: Restatement, d: Any) -> Sequence[Tensor]:
    return r.emit_layer(r.layer_type, r.inputs, d, [y.info for y in r.layer.outputs])


@restates(LayerType.MemCopy, LayerType.MemImport, LayerType.Reshape)
def same_bytes(r: Restatement, d: Any) -> Tensor:
    return r.emit(LayerType.Reshape, r.inputs, layers.ReshapeDescriptor(r.layer.outputs[0].shape or (1,)))


@restates(LayerType.ConvertFp16ToFp32, LayerType.ConvertFp32ToFp16)
def _convert(r: Restatement, d: None) -> Tensor:
    widens = r.layer_type is LayerType.ConvertFp16ToFp32
    return r.emit(LayerType.Dequantize if widens else LayerType.Cast, r.inputs)
