"""What an operator's translation works with: the network under construction, and the node at hand."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import NeedsSizes, UnsupportedError
from ..core.sizes import dims
from ..core.sizes.dims import Dim, Size
from ..core.tensor_info import DataType, ElementType, TensorInfo
from ..graph import Declared, Layer, Tensor, graph_of, is_static
from ..graph.folding import known_value
from ..layers import LayerType, RangeDescriptor
from ..layers.control import symbols_in
from ..layers.definition import Descriptor
from ..network import Network
from .values import F32, I64, Value

_MOST_SIZES = 16
_FAR = 2**31 - 1


class NeedsInputs(UnsupportedError):
    """The model could be read if the values of these inputs were known."""

    inputs: Sequence[str] = ()


class CurrentNode(NamedTuple):
    name: str = ""
    opset: int = 0
    wanted: Sequence[bool] = ()  # for each output, whether it has a name


class GraphBuilder:
    def __init__(self, network: Network) -> None:
        self._measured: dict[Tensor, Size] = {}
        self.narrowed: set[Tensor] = set()  # float16 tensors that a Cast asks to stay float16
        self.network = network
        self.node = CurrentNode()
        self.quantized: dict[tuple[Tensor, ElementType], Value] = {}
        self.assumed: dict[Hashable, bool] = {}  # the conditions of the branches that are being translated
        self.loop_steps: list[Value] = []  # the step's number in each loop that is being translated
        self.made_by: dict[Tensor, tuple[str, Sequence[Any]]] = {}  # a node's operator and inputs
        self.true_positions: dict[Tensor, Value] = {}  # by mask: exporters search one mask for each use
        self.blocked: dict[Tensor, Any] = {}  # the `Blocked` weights that a tensor is dequantized from
        self.random_streams = itertools.count()
        self._layer_counts: dict[str, int] = {}

    def add_layer(
        self,
        kind: LayerType,
        inputs: Sequence[Value],
        descriptor: Descriptor | None = None,
        outputs: Sequence[Declared] | None = None,
    ) -> list[Value]:
        """A node's first layer has the node's name; the others add a number to it."""
        count = self._layer_counts[self.node.name] = self._layer_counts.get(self.node.name, -1) + 1
        name = f"{self.node.name}/{count}" if count else self.node.name
        layer = self.network.add_layer(
            kind, [x.tensor for x in inputs], descriptor, outputs=outputs, name=name
        )
        return [Value(self, tensor) for tensor in layer.outputs]

    def add(
        self,
        kind: LayerType,
        inputs: Sequence[Value],
        descriptor: Descriptor | None = None,
        output: Declared = None,
    ) -> Value:
        return self.add_layer(kind, inputs, descriptor, None if output is None else [output])[0]

    def stored(self, array: np.ndarray, element: ElementType | None = None, name: str = "") -> Value:
        """A constant that takes the array over."""
        array = np.asarray(array, order="C")
        info = TensorInfo(array.shape, element or DataType.from_dtype(array.dtype))
        return Value(
            self, graph_of(self.network).add_frozen(array, info, name or f"{self.node.name}/constant")
        )

    def constant(self, value: Any, dtype: np.dtype = F32) -> Value:
        if isinstance(value, Dim):
            return self.range(1, dtype, value).reshape(())
        with np.errstate(all="ignore"):
            return self.stored(np.array(value).astype(dtype))

    def range(self, length: Size, dtype: np.dtype = I64, start: Any = 0, delta: Any = 1) -> Value:
        return self.add(
            LayerType.Range, [], RangeDescriptor(length, start, delta), DataType.from_dtype(dtype)
        )

    def vector(self, sizes: Sequence[Size]) -> Value:
        """Sizes, free ones among them, as an int64 tensor."""
        if dims.is_fixed(*sizes):
            return self.constant(sizes, I64)
        return self.add(LayerType.Stack, [self.constant(size, I64) for size in sizes])

    def measured(self, count: Value) -> Size:
        """A size that is the value of a tensor of one integer, from 0."""
        if (formulas := known_value(count.tensor)) is not None:
            return formulas.item()
        if count.tensor not in self._measured:
            self._measured[count.tensor] = graph_of(self.network).measure(count.tensor)
        return self._measured[count.tensor]

    def forget(self, layers: set[Layer]) -> None:
        """These have been taken out of the network."""
        names = graph_of(self.network).outputs
        self._measured = {x: size for x, size in self._measured.items() if dims.symbol_name(size) in names}
        self.quantized = {key: x for key, x in self.quantized.items() if x.tensor.producer not in layers}
        self.true_positions = {
            k: x for k, x in self.true_positions.items() if x.tensor.producer not in layers
        }

    def sizes(self, value: Value, signed: bool) -> list[Size]:
        """The value's integers. Those that follow from a run's data become free dimensions."""
        if (formulas := known_value(value.tensor)) is not None:
            return formulas.ravel().tolist()
        if int(value.size) > _MOST_SIZES:
            raise self.not_known(value)
        layer = value.tensor.producer
        if layer.layer_type is LayerType.Concat and value.rank == 1:  # so that its known entries stay known
            return [size for part in layer.inputs for size in self.sizes(Value(self, part), signed)]
        entries = [value.reshape((value.size,)).at(i).cast(I64) for i in range(value.size)]
        if not signed:
            return list(map(self.measured, entries))
        halves = [(entry.clip(0, _FAR), -entry.clip(-_FAR, 0)) for entry in entries]
        return [self.measured(above) - self.measured(below) for above, below in halves]

    def not_known(self, value: Value) -> UnsupportedError:
        need = f"{value.tensor.producer.name!r} must be known at load"
        if is_static(value.tensor):
            formulas = known_value(value.tensor)
            sizes = value.shape if formulas is None else list(formulas.flat)
            return NeedsSizes(f"{need}, but follows from free dimensions", sizes)
        return _needs_inputs(f"{need}, but follows from", [value.tensor])

    def with_remedy(self, error: NeedsSizes) -> UnsupportedError:
        """The error with what may fix the sizes: the inputs' shapes, or else only their values."""
        names = symbols_in(error.sizes)
        counts = [count for count, size in self._measured.items() if dims.symbol_name(size) in names]
        inputs = graph_of(self.network).inputs.values()
        if fixed := bool(inputs) and all(x.info.is_fixed for x in inputs):
            counts = counts or list(self._measured)
        if counts:
            return _needs_inputs(f"{error}; the sizes follow from", counts)
        if fixed or any(name.startswith(dims.MEASURED) for name in names):  # in a branch or a loop
            return UnsupportedError(f"{error}; data decides that")
        return NeedsSizes(f"{error}: pass input_shapes")


def _needs_inputs(need: str, tensors: Sequence[Tensor]) -> NeedsInputs:
    inputs = _inputs_behind(tensors)
    error = NeedsInputs(f"{need} the values of inputs {inputs}")
    error.inputs = inputs
    return error


def _inputs_behind(tensors: Sequence[Tensor]) -> list[str]:
    seen: set[Layer] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if not is_static(tensor) and tensor.producer not in seen:
            seen.add(tensor.producer)
            pending += tensor.producer.inputs
    return sorted(layer.name for layer in seen if layer.layer_type is LayerType.Input)
