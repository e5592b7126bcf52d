"""What each form of a product would take on the target, by the estimates of CpuAcc's planning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend.costs import Costs
from ..backend.descriptions import WorkloadInfo
from ..backend.executable import CompileRequest
from ..backend.weights import WeightCache
from ..core.sizes import Trace
from ..core.sizes.dims import Shape
from ..core.tensor_info import DataType, TensorInfo
from ..graph import Graph, Tensor
from ..layers import LayerType, PreCompiledDescriptor
from ..network import network_of
from ..optimizer.patterns import ELEMENTWISE
from ..optimizer.rewriting import meaning
from .calibration import with_fixed_pads
from .products import ProductLayer, has_weights
from .ranges import Encoding
from .rounding import Blocks, Bytes
from .writing import InBlocks, InBytes, Writer, saturates

_WITH_EPILOGUE = (
    *ELEMENTWISE,
    LayerType.Activation,
    LayerType.ElementwiseUnary,
    LayerType.LayerNormalization,
)


class Estimator:
    """Each figure is in cycles, for an input of the given shape. Like layers are planned once."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self._known: dict[Any, float] = {}

    def _cycles(
        self, key: Any, shape: Shape, element: Any, build: Callable[[Writer, Tensor], Tensor]
    ) -> float:
        if (key := (key, shape)) not in self._known:
            writer, info = Writer(Graph(), self.costs.byte), TensorInfo(shape, element)
            y = build(writer, writer.graph.add_input("x", info))
            writer.graph.add_output("y", y)
            d, ends = PreCompiledDescriptor(network_of(writer.graph)), WorkloadInfo([info], [y.info], [None])
            self._known[key] = self.costs.cycles(
                CompileRequest(LayerType.PreCompiled, d, ends, Trace(), WeightCache())
            )
        return self._known[key]

    def in_floats(self, p: ProductLayer, shape: Shape) -> float:
        def build(writer: Writer, x: Tensor) -> Tensor:
            parameters = [writer.constant(tensor.value) for tensor in p.layer.inputs[1:]]
            return writer.add(p.layer.layer_type, [x, *parameters], p.layer.descriptor)

        p = _with_fixed_sizes(p)
        return self._cycles(("floats", *_kind(p)), shape, DataType.Float32, build)

    def in_bytes(self, p: ProductLayer, shape: Shape) -> float:
        """From codes to floats."""
        p, encoding = _with_fixed_sizes(p), _any_encoding(p.channels)

        def build(writer: Writer, x: Tensor) -> Tensor:
            matrix = p.matrix()
            codes = np.rint(matrix / (np.abs(matrix).max(2, keepdims=True) + 1e-30) * 127).astype(np.int8)
            weights = Bytes(codes, _any_encoding(p.filters).steps, np.ones(p.filters))
            return writer.in_bytes(InBytes(p, encoding, weights), x)

        return self._cycles(
            ("bytes", *_kind(p)), shape, Writer(Graph(), self.costs.byte).codes_type(encoding), build
        )

    def in_blocks(self, p: ProductLayer, shape: Shape, size: int, rounds_input: bool) -> float:
        def build(writer: Writer, x: Tensor) -> Tensor:
            codes = np.zeros((p.filters, -(-p.depth // size), size), np.uint8)
            return writer.in_blocks(InBlocks(p, Blocks(codes, np.ones(codes.shape[:2]), 8), rounds_input), x)

        return self._cycles(("blocks", size, rounds_input, *_kind(p)), shape, DataType.Float32, build)

    def encoding(self, readers: Sequence[ProductLayer], uses: int, shape: Shape) -> float:
        """If only these read the tensor, its producer encodes it, and stores bytes in place of floats."""
        x, encoding = readers[0].x, _any_encoding(readers[0].channels)
        alone = self._cycles(
            "encoding", shape, DataType.Float32, lambda writer, x: writer.encoded(x, encoding)
        )
        is_fused = uses == len(readers) and (
            has_weights(x.producer) or meaning(x.producer)[0] in _WITH_EPILOGUE
        )
        return alone * (1 if not is_fused else 0.1 if saturates(x.producer) else 0.3)


def _any_encoding(channels: int) -> Encoding:
    return Encoding(np.linspace(1, 2, channels), np.zeros(channels), 0)


def _kind(p: ProductLayer) -> tuple[Any, ...]:
    return p.layer.layer_type, p.layer.descriptor, p.layer.inputs[1].shape


def _with_fixed_sizes(p: ProductLayer) -> ProductLayer:
    if p.window is None:
        return p
    (top, bottom), (left, right) = with_fixed_pads(p.window, lambda size: size).pads
    d = replace(p.layer.descriptor, pad_top=top, pad_bottom=bottom, pad_left=left, pad_right=right)
    if p.layer.layer_type is LayerType.TransposeConvolution2d:
        d = replace(d, output_shape_enabled=False, output_shape=())
    return ProductLayer(replace(p.layer, descriptor=d))
