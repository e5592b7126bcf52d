"""One operator on its way into a network, and the table of the functions that convert operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from ...core.errors import UnsupportedError
from ...core.sizes.dims import Shape, Size, may_equal
from ...core.tensor_info import DataType, ElementType, TensorInfo
from ...graph import Declared, Tensor, graph_of
from ...graph.folding import known_value
from ...layers import LayerType, ReshapeDescriptor
from ...layers.definition import Descriptor
from ..builder import GraphBuilder
from ..values import Value
from .reader import OperatorRecord, TensorRecord, expect
from .schema import OperatorOptions
from .tensors import element_type

if TYPE_CHECKING:
    from .scope import Scope

Converter: TypeAlias = Callable[["Node"], Tensor | Sequence[Tensor]]
_C = TypeVar("_C", bound=Converter)

BUILTIN: dict[str, Converter] = {}
CUSTOM: dict[str, Converter] = {}


def converts(*names: str, table: dict[str, Converter] = BUILTIN) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        table.update(dict.fromkeys(names, converter))
        return converter

    return register


def _computed(element: ElementType) -> ElementType:
    return ElementType(DataType.Float32) if element.data_type is DataType.BFloat16 else element


class Node:
    def __init__(self, scope: Scope, record: OperatorRecord, name: str) -> None:
        self.scope, self.record, self.name = scope, record, name
        self.network = scope.network
        self.operator = record.name

    def options(self, name: str) -> OperatorOptions:
        return OperatorOptions(f"{name}Options", self.record.options.get(f"{name}Options"))

    def has(self, slot: int) -> bool:
        return slot < len(self.record.inputs) and self.record.inputs[slot] >= 0

    def index(self, slot: int) -> int:
        expect(self.has(slot), f"input {slot} is missing")
        return self.record.inputs[slot]

    def stored(self, slot: int) -> TensorRecord:
        return self.scope.subgraph.tensors[self.index(slot)]

    def input(self, slot: int = 0) -> Tensor:
        """BFLOAT16 is computed in float32, and rounded again when the operator's results are stored."""
        tensor = self.scope.tensor(self.index(slot))
        return self.retyped(tensor, _computed(tensor.info.element))

    def inputs(self) -> list[Tensor]:
        return [self.input(slot) for slot in range(max(len(self.record.inputs), 1))]

    def operand(self, slot: int, beside: Tensor) -> Tensor:
        """An input, converted if it is quantized or float16 and the layer computes in another float type."""
        tensor, wanted = self.input(slot), beside.info.data_type
        if not wanted.is_float or tensor.info.data_type is wanted:
            return tensor
        if tensor.info.data_type.is_float:
            return self.add(LayerType.Cast, tensor, output=wanted)
        return self.add(LayerType.Dequantize, self.weights(slot, wanted), output=wanted)

    def weights(self, slot: int, computed: DataType) -> Tensor:
        """Early dynamic-range files call their signed weights UINT8."""
        tensor = self.scaled(slot)
        info = tensor.info
        mislabelled = info.data_type is DataType.QAsymmU8 and not np.any(info.offset) and computed.is_float
        if not mislabelled or tensor.value is None:
            return tensor
        signed = TensorInfo(info.shape, ElementType(DataType.QAsymmS8, info.scale, 0, info.axis))
        return graph_of(self.network).add_frozen(tensor.value.view(np.int8), signed, self.name)

    def scaled(self, slot: int) -> Tensor:
        """An input with the scale that the file gives it, even if it holds 32-bit integers."""
        return self.retyped(
            self.input(slot), _computed(element_type(self.stored(slot), scaled_integers=True))
        )

    def known(self, slot: int) -> np.ndarray:
        value = known_value(self.input(slot))
        if value is None:
            raise UnsupportedError(f"input {slot} must be a constant or be computed from shapes")
        return value

    def value(self, slot: int = 0) -> Value:
        """An input for formulas, in which stored integers count as plain ones."""
        return Value(self.builder, self.input(slot))

    @functools.cached_property
    def builder(self) -> GraphBuilder:
        builder = GraphBuilder(self.network)
        builder.node = builder.node._replace(name=self.name)
        return builder

    def sizes(self, slot: int, count: int | None = None, signed: bool = False) -> list[Size]:
        """An input's integers, or their formulas. One that data decides may be negative only if `signed`."""
        return self._integer_input(slot, count).sizes(signed)

    def integers(self, slot: int, count: int | None = None) -> list[int]:
        self._integer_input(slot, count)
        return list(map(int, self.known(slot).ravel().tolist()))

    def _integer_input(self, slot: int, count: int | None) -> Value:
        value, info = self.value(slot), self.input(slot).info
        expect(info.dtype.kind in "iu", f"input {slot} must hold integers, found {info}")
        expect(
            count is None or may_equal(count, value.size),
            f"input {slot} must hold {count} value(s), found {info}",
        )
        return value if count is None or count == value.size else value.reshape((count,))

    def is_known(self, slot: int) -> bool:
        return self.value(slot).known() is not None

    def integer(self, slot: int) -> int:
        return self.integers(slot, 1)[0]

    def number(self, slot: int) -> float:
        self.scalar(slot)
        return float(self.known(slot).item())

    def pairs(self, slot: int, count: int) -> tuple[tuple[Size, Size], ...]:
        values = self.sizes(slot, 2 * count)
        return tuple(zip(values[::2], values[1::2], strict=True))

    def scalar(self, slot: int) -> Tensor:
        return self.reshaped(self.input(slot), ())

    def stored_output(self, slot: int = 0) -> TensorRecord:
        expect(slot < len(self.record.outputs), f"output {slot} is missing")
        return self.scope.subgraph.tensors[self.record.outputs[slot]]

    def output_type(self, slot: int = 0) -> ElementType:
        self.stored_output(slot)
        return _computed(self.scope.element(self.record.outputs[slot]))

    def add(
        self,
        layer_type: LayerType,
        inputs: Tensor | Sequence[Tensor],
        descriptor: Descriptor | None = None,
        output: Declared = None,
    ) -> Tensor:
        return self.network.add(layer_type, inputs, descriptor, output=output, name=self.name)

    def emit(
        self, layer_type: LayerType, inputs: Tensor | Sequence[Tensor], descriptor: Descriptor | None = None
    ) -> Tensor:
        """Adds a layer whose output has the type of the operator's."""
        return self.add(layer_type, inputs, descriptor, self.output_type())

    def emit_all(
        self, layer_type: LayerType, inputs: Sequence[Tensor], descriptor: Descriptor | None = None
    ) -> Sequence[Tensor]:
        outputs = [self.output_type(slot) for slot in range(len(self.record.outputs))]
        return self.network.add_layer(layer_type, inputs, descriptor, outputs=outputs, name=self.name).outputs

    def constant(self, value: Any, like: Tensor) -> Tensor:
        return self.network.add_constant(value, like.info.element, self.name)

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        shape = tuple(shape)
        return (
            tensor if shape == tensor.shape else self.add(LayerType.Reshape, tensor, ReshapeDescriptor(shape))
        )

    def retyped(self, tensor: Tensor, element: ElementType) -> Tensor:
        """The same stored values under another scale."""
        if tensor.info.element == element:
            return tensor
        if {tensor.info.data_type, element.data_type} == {DataType.BFloat16, DataType.Float32}:
            return self.add(LayerType.Cast, tensor, output=element)
        expect(tensor.info.dtype == element.data_type.dtype, f"found {tensor.info}, expected {element}")
        if tensor.value is not None:
            return graph_of(self.network).add_frozen(
                tensor.value, TensorInfo(tensor.shape, element), self.name
            )
        return self.add(LayerType.Reshape, tensor, ReshapeDescriptor(tensor.shape), element)
