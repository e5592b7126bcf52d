"""Converting a subgraph: its tensors by index, and the walk over its operators."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.errors import ArmnnError, UnsupportedError
from ...core.resources import limits, over_limit
from ...core.tensor_info import DataType, ElementType, TensorInfo, check_size
from ...graph import Tensor, graph_of
from ...network import Network
from .node import BUILTIN, CUSTOM, Node
from .reader import ModelFile, Subgraph, expect
from .tensors import checked_shape, constant_value, element_type


@dataclass
class Conversion:
    """What the subgraphs of one network share."""

    file: ModelFile
    network: Network = field(default_factory=Network)
    constants: dict[tuple[int, int], Tensor] = field(default_factory=dict)  # by subgraph and tensor index
    states: dict[str, Tensor] = field(default_factory=dict)  # as a run finds them
    assigned: dict[str, Tensor] = field(default_factory=dict)  # as the operators so far leave them
    initializers: set[int] = field(default_factory=set)  # the subgraphs that CALL_ONCE has run
    assumed: dict[Hashable, bool] = field(default_factory=dict)  # of sizes, in the branch at hand
    initializing: bool = False
    inlined_operators: int = 0

    def add_state(self, name: str, info: TensorInfo, initial: np.ndarray | None = None) -> Tensor:
        self.states[name] = self.assigned[name] = self.network.add_state(name, info, initial)
        return self.states[name]

    def count_inlined(self, subgraph: Subgraph) -> None:
        self.inlined_operators += len(subgraph.operators) + 1
        if self.inlined_operators > limits.inlined_operators:
            raise over_limit("inlined_operators", "loops and calls unroll to too many operators")

    def store_states(self) -> None:
        for name, state in self.states.items():
            self.network.update_state(state, self.assigned[name])


class Scope:
    """One call of a subgraph. All scopes add to the same network, even those that are later cut out."""

    def __init__(self, conversion: Conversion, index: int, depth: int = 0) -> None:
        expect(0 <= index < len(conversion.file.subgraphs), f"there is no subgraph {index}")
        self.conversion, self.network = conversion, conversion.network
        self.subgraph = conversion.file.subgraphs[index]
        self.values: dict[int, Tensor] = {}
        self.handles: dict[int, str] = {}  # the variables that resource tensors stand for
        self.complex_parts: dict[int, tuple[Tensor, Tensor]] = {}
        self._index, self._depth = index, depth
        self._elements: dict[int, ElementType] = {}

    def element(self, index: int) -> ElementType:
        if index not in self._elements:
            self._elements[index] = element_type(self.subgraph.tensors[index])
        return self._elements[index]

    def declare(self, index: int, data_type: DataType) -> None:
        self._elements[index] = ElementType(data_type)

    def variable_name(self, index: int) -> str:
        return f"variable {self._index}:{index} {self.subgraph.tensors[index].name}"

    def tensor(self, index: int) -> Tensor:
        if index in self.values:
            return self.values[index]
        if index in self.complex_parts:
            raise UnsupportedError(f"tensor {self.subgraph.tensors[index].name!r} is complex")
        record, element = self.subgraph.tensors[index], self.element(index)
        info = TensorInfo(checked_shape(record), element)
        if record.is_variable:
            name = self.variable_name(index)
            return self.conversion.assigned.get(name) or self.conversion.add_state(name, info)
        constants, key = self.conversion.constants, (self._index, index)
        if key not in constants:
            expect(
                record.data.size or record.sparsity or not info.num_elements,
                f"tensor {record.name!r} is read before anything writes it",
            )
            check_size(info, f"tensor {record.name!r}")
            constants[key] = graph_of(self.network).add_frozen(
                constant_value(record, info.dtype), info, record.name
            )
        return constants[key]

    def convert_operators(self) -> None:
        for position, record in enumerate(self.subgraph.operators):
            name = self.subgraph.tensors[record.outputs[0]].name if record.outputs else ""
            node = Node(self, record, name or f"{record.name}_{position}")
            try:
                self._convert(node)
            except ArmnnError as error:
                raise type(error)(f"operator {position} ({record.name}): {error}") from None

    def _convert(self, node: Node) -> None:
        if node.record.refusal:
            raise UnsupportedError(node.record.refusal)
        results = (CUSTOM if node.record.is_custom else BUILTIN)[node.operator](node)
        results, outputs = [results] if isinstance(results, Tensor) else results, node.record.outputs
        if not results and all(index in self.handles or index in self.complex_parts for index in outputs):
            return
        expect(len(results) == len(outputs), f"gives {len(results)} output(s), not {len(outputs)}")
        for index, result in zip(outputs, results, strict=True):
            expect(index not in self.values, f"tensor {self.subgraph.tensors[index].name!r} is written twice")
            self.values[index] = node.retyped(result, self.element(index))

    def call(self, index: int, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Inlines another subgraph and gives its outputs."""
        if self._depth >= limits.nesting:
            raise over_limit("nesting", "subgraphs call each other too deeply")
        called = Scope(self.conversion, index, self._depth + 1)
        inputs = called.subgraph.inputs
        expect(len(inputs) == len(arguments), f"subgraph {index} takes {len(inputs)} input(s)")
        self.conversion.count_inlined(called.subgraph)
        called.values.update(zip(inputs, arguments, strict=True))
        called.convert_operators()
        return [called.tensor(output) for output in called.subgraph.outputs]
