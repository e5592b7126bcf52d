"""The layers that take a float product's place.

Codes have a scale of 1, and real scales stand in float layers beside the product. Backends fuse those into
epilogues, so a float activation or sum between two 8-bit products costs no pass and no rounding.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.tensor_info import DataType, ElementType, TensorInfo
from ..graph import Declared, Graph, Layer, Tensor
from ..graph.copying import Copier
from ..layers import (
    ActivationDescriptor,
    ActivationFunction,
    BinaryOperation,
    BlockFullyConnectedDescriptor,
    ElementwiseBinaryDescriptor,
    LayerType,
    QuantizeDescriptor,
    ReshapeDescriptor,
    Rounding,
)
from ..layers.definition import Descriptor
from ..layers.weighted import output_channel_axis
from ..optimizer.rewriting import remove_dead_layers
from .products import ProductLayer, has_weights
from .ranges import Encoding
from .rounding import Blocks, Bytes

_LARGEST_SUM = 1 << 24


class InBytes(NamedTuple):
    """8-bit weights meet 8-bit codes."""

    product: ProductLayer
    encoding: Encoding  # the same for all readers of a tensor
    weights: Bytes


class InBlocks(NamedTuple):
    """Only the weights are codes. With `rounds_input` a run may round each block of x by its own range."""

    product: ProductLayer
    weights: Blocks
    rounds_input: bool


Form = InBytes | InBlocks


class Writer:
    """Adds layers to a graph. `byte` is the type of codes that the target multiplies."""

    def __init__(self, graph: Graph, byte: DataType) -> None:
        self.graph, self._byte = graph, byte
        self.name = ""  # of the layer that is being replaced

    def add(
        self,
        layer_type: LayerType,
        inputs: Sequence[Tensor],
        d: Descriptor | None = None,
        output: Declared = None,
    ) -> Tensor:
        is_product = layer_type is LayerType.BlockFullyConnected or hasattr(d, "clamp")
        name = self.name if is_product else f"{self.name}/{layer_type.name}"
        return self.graph.add_layer(layer_type, inputs, d, outputs=[output], name=name).outputs[0]

    def constant(self, value: Any, element: ElementType | DataType = DataType.Float32) -> Tensor:
        info = TensorInfo(np.shape(value), element)
        return self.graph.add_frozen(np.asarray(value, info.dtype, order="C"), info, f"{self.name}/constant")

    def binary(self, operation: BinaryOperation, x: Tensor, y: Tensor | np.ndarray) -> Tensor:
        y = y if isinstance(y, Tensor) else self.constant(y)
        return self.add(LayerType.ElementwiseBinary, [x, y], ElementwiseBinaryDescriptor(operation))

    def codes_type(self, encoding: Encoding) -> ElementType:
        return ElementType(self._byte, 1.0, encoding.zero + int(np.iinfo(self._byte.dtype).min))

    def encoded(self, x: Tensor, encoding: Encoding) -> Tensor:
        x = self.binary(BinaryOperation.Mul, x, 1 / encoding.steps)
        if encoding.shifts.any():
            x = self.binary(BinaryOperation.Add, x, -encoding.shifts / encoding.steps)
        return self.add(
            LayerType.Quantize, [x], QuantizeDescriptor(Rounding.HalfToEven), self.codes_type(encoding)
        )

    def in_bytes(self, form: InBytes, codes: Tensor, result: Encoding | None = None) -> Tensor:
        """Gives floats, or the codes of an encoding whose ends do the work of the product's clamp."""
        p, (matrix, steps, bias) = form.product, form.weights
        d, scales, output = replace(p.layer.descriptor, clamp=None, bias_enabled=True), steps, None
        if result:
            bias, output = bias - result.shifts, self.codes_type(result)
            # A filter that is next to nothing has a step so fine that the shift would overflow its sums.
            coarser = np.maximum(np.abs(bias / steps) / _LARGEST_SUM, 1)
            matrix, steps = np.rint(matrix / coarser.reshape(p.groups, -1, 1)), steps * coarser
            scales = np.maximum(steps / result.steps, 1e-30)
        weights = self.constant(
            p.as_weights(matrix), ElementType(DataType.QSymmS8, scales, 0, output_channel_axis(d))
        )
        whole_bias = self.constant(np.rint(bias / steps), DataType.Signed32)
        y = self.add(p.layer.layer_type, [codes, weights, whole_bias], d, output or DataType.Signed32)
        if result:
            return y
        return self._clamped(
            self.binary(BinaryOperation.Mul, self.add(LayerType.Cast, [y], None, DataType.Float32), steps), p
        )

    def in_blocks(self, form: InBlocks, x: Tensor) -> Tensor:
        p, (codes, scales, bits) = form.product, form.weights
        d = BlockFullyConnectedDescriptor(
            bits=bits, block_size=codes.shape[2] * 8 // bits, quantize_input=form.rounds_input
        )
        y = self.add(
            LayerType.BlockFullyConnected,
            [x, self.constant(codes, DataType.QAsymmU8), self.constant(scales)],
            d,
        )
        if p.is_dense and not p.layer.descriptor.keep_dims and x.info.rank != 2:
            y = self.add(
                LayerType.Reshape, [y], ReshapeDescriptor((y.info.num_elements // p.filters, p.filters))
            )
        return self._clamped(self.binary(BinaryOperation.Add, y, p.bias()) if p.bias().any() else y, p)

    def _clamped(self, y: Tensor, p: ProductLayer) -> Tensor:
        if (clamp := p.layer.descriptor.clamp) is None:
            return y
        bounded = ActivationDescriptor(ActivationFunction.BoundedReLu, *clamp[::-1])
        return self.add(
            LayerType.Activation,
            [y],
            ActivationDescriptor(ActivationFunction.ReLu) if clamp == (0, np.inf) else bounded,
        )


def saturates(producer: Layer) -> bool:
    """Whether the layer is a product whose clamp, if any, the ends of its result's encoding can stand for."""
    return has_weights(producer) and (
        producer.descriptor.clamp is None or producer.descriptor.clamp[0] == 0 < producer.descriptor.clamp[1]
    )


def rewritten(
    graph: Graph, forms: Iterable[Form], byte: DataType, switches: Mapping[Layer, str] = {}
) -> Graph:
    """A copy with these forms. A product with a switch has both, and an input of that name picks one."""
    copier, by_layer = Copier(), {form.product.layer: form for form in forms}
    writer, copies = Writer(copier.graph, byte), copier.copies
    in_bytes = [form for form in by_layer.values() if isinstance(form, InBytes)]
    encodings, codes = {form.product.x: form.encoding for form in in_bytes}, dict[Tensor, Tensor]()
    float_reads = Counter(x for layer in graph.layers for x in layer.inputs)
    float_reads.subtract(form.product.x for form in in_bytes if not switches)
    gates = {
        name: copier.graph.add_input(name, TensorInfo((1,))) for name in dict.fromkeys(switches.values())
    }
    for layer in graph.layers:
        form, writer.name = by_layer.get(layer), layer.name
        only_codes = saturates(layer) and layer.outputs[0] in encodings and not float_reads[layer.outputs[0]]
        if isinstance(form, InBytes) and only_codes:
            codes[layer.outputs[0]] = writer.in_bytes(
                form, codes[form.product.x], encodings[layer.outputs[0]]
            )
            continue
        if form is None or switches:
            copy = copier.copy(layer)
            if only_codes:
                copy.descriptor = replace(copy.descriptor, clamp=None)
        if form is not None:
            x, (y,) = form.product.x, layer.outputs
            result = (
                writer.in_bytes(form, codes[x])
                if isinstance(form, InBytes)
                else writer.in_blocks(form, copies[x])
            )
            if switches:
                change = writer.binary(BinaryOperation.Sub, result, copies[y])
                change = writer.binary(BinaryOperation.Mul, change, gates[switches[layer]])
                result = writer.binary(BinaryOperation.Add, change, copies[y])
            copies[y] = result
        for y in layer.outputs:
            if y in encodings:
                codes[y] = writer.encoded(copies[y], encodings[y])
    result_graph = copier.finish_like(graph)
    result_graph.inputs |= gates
    remove_dead_layers(result_graph)
    return result_graph
