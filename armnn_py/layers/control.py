"""Layers that own networks and decide in each run which of them runs, and how often.

A size of an output that the inputs' shapes do not give is a free dimension, which the run measures.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core.errors import InvalidArgumentError, require
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from .definition import MANY, Descriptor, Infos, define
from .layer_type import LayerType
from .plumbing import Subnetwork
from .shapes import require_shape

CONTROL = (LayerType.If, LayerType.Loop)
STEP = TensorInfo((), DataType.Signed64)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ControlDescriptor(Descriptor):
    """For each of `sizes`, the networks have one more input at the end: an empty Boolean [size, 0].

    `label` is set as the layer is added. It keeps the sizes that this layer measures apart from others'.
    """

    sizes: tuple[dims.Size, ...] = ()
    label: str = ""
    _NETWORK_FIELDS = tuple[str, ...]()

    def _networks(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self._NETWORK_FIELDS}
        return {name: value for name, value in fields.items() if isinstance(value, Subnetwork)}

    def _with_networks(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, **{name: change(network) for name, network in self._networks().items()})

    def _copied(self) -> Self:
        return self._with_networks(lambda network: network._bind(None))

    def _size_name(self, slot: int, axis: int) -> str:
        return f"{dims.MEASURED}{self.label}.{slot}.{axis}"


@dataclass(frozen=True, eq=False, repr=False)
class IfDescriptor(ControlDescriptor):
    """The layer's inputs are the condition, and then what both networks take, in order.

    A text in a network's place is the error that a run gets for taking that branch.
    """

    then_network: Any
    else_network: Any
    _NETWORK_FIELDS = ("then_network", "else_network")


@dataclass(frozen=True, eq=False, repr=False)
class LoopDescriptor(ControlDescriptor):
    """The layer's inputs are the most steps, the condition, `carried` first values, and the other operands.

    `body` takes the step's number, the carried values and the other operands. It gives the condition for the
    next step, the carried values, and then rows. The layer gives the last values, and the rows stacked.
    """

    body: Any
    carried: int = 0
    _NETWORK_FIELDS = ("body",)


def symbols_in(sizes: Iterable[Any]) -> set[str]:
    """The names of the free dimensions that these formulas use."""
    return {atom.arguments[0] for atom in dims.atoms_in(sizes) if atom.function == dims.SYMBOL}


def has_free_rank(tensor: Any) -> bool:
    """Whether an If's branches give it different ranks. Its info then has the highest."""
    layer = tensor.producer
    if layer.layer_type is not LayerType.If:
        return False
    return _ranks_differ(layer.descriptor, layer.outputs.index(tensor))


def _ranks_differ(d: IfDescriptor, slot: int) -> bool:
    results = [list(network.outputs.values())[slot] for network in d._networks().values()]
    return len({y.info.rank for y in results}) > 1 or any(map(has_free_rank, results))


def _check_single(role: str, info: TensorInfo, *data_types: DataType) -> None:
    valid = info.data_type in data_types and dims.may_equal(info.num_elements, 1)
    require(valid, f"{role} must be one {data_types[0].name}, not {info}")


def _parameters(role: str, network: Any, given: Infos) -> list[TensorInfo]:
    """The network's inputs, checked against what it is given."""
    require(isinstance(network, Subnetwork), f"{role} must be a Network, not {network!r}")
    require(not network._graph.initial_state, f"{role} cannot have state: pass it in and out")
    wanted = network.inputs
    require(len(given) == len(wanted), f"{role} takes {len(wanted)} input(s), but is given {len(given)}")
    for info, (name, tensor) in zip(given, wanted.items(), strict=True):
        _check_fit(f"input {name!r} of {role}", info, tensor.info)
    return [tensor.info for tensor in wanted.values()]


def _check_fit(role: str, info: TensorInfo, wanted: TensorInfo) -> None:
    require_shape(role, info, wanted.shape)
    require(info.element == wanted.element, f"{role} must be {wanted.element}, not {info.element}")


def _carriers(d: ControlDescriptor) -> list[TensorInfo]:
    return [TensorInfo((size, 0), DataType.Boolean) for size in d.sizes]


def _sizes_of(parameters: Infos, given: Infos) -> dict[str, dims.Size]:
    """What each free dimension of a network's inputs is outside it."""
    sizes: dict[str, dims.Size] = {}
    for parameter, info in zip(parameters, given, strict=True):
        for inner, outer in zip(parameter.shape, info.shape, strict=True):
            if name := dims.symbol_name(inner):
                sizes.setdefault(name, outer)
    return sizes


def _outside(shape: dims.Shape, sizes: dict[str, dims.Size]) -> list[dims.Size | None]:
    """None for a size that only a run can tell."""
    binding, result = dims.Binding(sizes), []
    for inner in shape:
        outer = None
        if sizes.keys() >= symbols_in([inner]):
            with contextlib.suppress(InvalidArgumentError):  # the network may never run at these sizes
                outer = binding(inner)
        result.append(None if isinstance(outer, int) and outer < 0 else outer)
    return result


def _agreed(d: ControlDescriptor, slot: int, shapes: Sequence[Sequence[dims.Size | None]]) -> dims.Shape:
    return tuple(
        sizes[0] if len(set(sizes)) == 1 and sizes[0] is not None else dims.symbol(d._size_name(slot, axis))
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    )


def _output_types(d: ControlDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    for network in d._networks().values():
        results = list(network.outputs.values())[isinstance(d, LoopDescriptor) :]
        for slot, (info, tensor) in enumerate(zip(outputs, results, strict=False)):
            if info.element != tensor.info.element:
                yield f"output {slot} must be {tensor.info.element}"


_ANY_TENSORS: dict[str, Any] = {
    "outputs": None, "types": _output_types, "per_axis_inputs": range(MANY), "per_axis_output": True,
}  # fmt: skip


@define(LayerType.If, IfDescriptor, inputs=(1, MANY), **_ANY_TENSORS)
def _if(d: IfDescriptor, condition: TensorInfo, *operands: TensorInfo) -> Infos:
    _check_single("the condition", condition, DataType.Boolean)
    given, branches = [*operands, *_carriers(d)], []
    for role in d._NETWORK_FIELDS:
        if not isinstance(network := getattr(d, role), str):
            sizes = _sizes_of(_parameters(role, network, given), given)
            branches.append([(y.info.element, _outside(y.shape, sizes)) for y in network.outputs.values()])
    require(branches, "at least one branch must be a Network")
    require(len(branches[0]) == len(branches[-1]), "the branches give different numbers of outputs")
    outputs = []
    for slot, ((element, a), (other, b)) in enumerate(zip(branches[0], branches[-1], strict=True)):
        require(element == other, f"output {slot} is {element} in one branch and {other} in the other")
        shapes = [[None] * max(len(a), len(b))] if _ranks_differ(d, slot) else [a, b]
        outputs.append(TensorInfo(_agreed(d, slot, shapes), element))
    return outputs


@define(LayerType.Loop, LoopDescriptor, inputs=(2, MANY), **_ANY_TENSORS)
def _loop(d: LoopDescriptor, most: TensorInfo, condition: TensorInfo, *operands: TensorInfo) -> Infos:
    _check_single("the number of steps", most, DataType.Signed64, DataType.Signed32)
    _check_single("the condition", condition, DataType.Boolean)
    require(0 <= d.carried <= len(operands), f"it cannot carry {d.carried} of {len(operands)} operand(s)")
    given = [STEP, *operands, *_carriers(d)]
    parameters = _parameters("the body", d.body, given)
    require(len(d.body.outputs) > d.carried, f"the body must give a condition and {d.carried} value(s)")
    require(not any(map(has_free_rank, d.body.outputs.values())), "the body's outputs must keep their ranks")
    going, *results = (y.info for y in d.body.outputs.values())
    _check_single("the body's first output", going, DataType.Boolean)
    sizes = _sizes_of(parameters, given)
    for slot, (before, after) in enumerate(zip(parameters[1:], results[: d.carried], strict=False)):
        _check_fit(f"carried value {slot}", after, before)
        for old, new in zip(before.shape, after.shape, strict=True):
            if old != new:
                sizes.pop(dims.symbol_name(old) or "", None)
    outputs = []
    for slot, result in enumerate(results):
        shape = _outside(result.shape, sizes)
        shapes = [shape, operands[slot].shape] if slot < d.carried else [[None, *shape]]
        require(slot < d.carried or result.axis is None, "rows cannot be quantized per axis")
        outputs.append(TensorInfo(_agreed(d, slot, shapes), result.element))
    return outputs
