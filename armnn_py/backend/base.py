"""What a backend is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ..core.backend_options import BackendOptions
from ..core.errors import ArmnnError
from ..core.tensor_info import TensorInfo
from ..layers import ElementwiseUnaryDescriptor, LayerType, UnaryOperation
from ..layers.control import CONTROL
from ..layers.definition import Descriptor, canonical, definition_of
from .descriptions import WorkloadInfo
from .device_arrays import DeviceArrays
from .factory import Kernel, WorkloadFactory
from .memory import HostMemory, Memory
from .weights import WeightCache
from .workload import Label

if TYPE_CHECKING:
    from ..graph import Layer
    from .costs import Costs


@dataclass(frozen=True)
class LayerSupport:
    """True if the layer is supported; otherwise it holds every reason why not."""

    reasons: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return not self.reasons


class Room(NamedTuple):
    """Of a padded tensor: a backend works through so much sooner than a run returns to Python for a count."""

    rows: int
    elements: int


class Backend:
    """A table of kernels over one kind of memory. Register a subclass under `armnn_py.backends`.

    A constructor raises BackendUnavailableError if the hardware or its driver is missing.
    """

    id: ClassVar[str]
    event_prefix: ClassVar[str] = ""  # of profiling events; the id if empty
    kernels: Mapping[LayerType, Kernel]
    host_memory: ClassVar[bool] = True  # such backends share tensors without copies
    _prefers_narrow_weights: ClassVar[bool] = False  # BlockFullyConnected is as fast as FullyConnected
    _room_for_counts: Room | None = None  # with one, the optimizer keeps counts that data decides from Python
    _prefers_halves = False  # with these options it is faster on float16 tensors, and may round to them
    _conversions_are_dear: ClassVar[bool] = False  # otherwise float16 tensors would only cost it time

    def __init__(self, options: BackendOptions) -> None:
        self.options = options

    def create_memory(self, weights: WeightCache) -> Memory:
        return HostMemory()

    def create_workload_factory(self, weights: WeightCache | None = None) -> WorkloadFactory:
        weights = weights or WeightCache()
        return WorkloadFactory(self, self.create_memory(weights), weights)

    def optimize_subgraph(self, layers: Sequence[Layer]) -> Sequence[Sequence[Layer]]:
        """Given consecutive layers of this backend, names the runs that become one PreCompiled layer each."""
        return ()

    def compiles(self, layer_type: LayerType, descriptor: Descriptor | None = None) -> bool:
        """Whether its kernel for such a layer makes executables."""
        kernel = self.kernels.get(self._spelling(layer_type, descriptor)[0])
        return kernel is not None and kernel.compile is not None

    @property
    def has_executables(self) -> bool:
        """Then its memory can `move` a handle."""
        return any(kernel.compile for kernel in self.kernels.values())

    def event_name(self, layer_type: LayerType, descriptor: Descriptor | None) -> str:
        subject = descriptor.operation if isinstance(descriptor, ElementwiseUnaryDescriptor) else layer_type
        return f"{self.event_prefix or self.id}{subject.name}Workload_Execute"

    def is_layer_supported(
        self, layer_type: LayerType, descriptor: Descriptor | None, info: WorkloadInfo
    ) -> LayerSupport:
        definition = definition_of(layer_type)
        if reasons := definition.count_errors(len(info.inputs), len(info.outputs)):
            return LayerSupport(tuple(reasons))
        try:
            descriptor = definition.checked_descriptor(descriptor)
        except ArmnnError as error:
            return LayerSupport((str(error),))
        try:
            inferred = definition.infer(descriptor, info.inputs, info.constant)
        except ArmnnError as error:
            reasons.append(str(error))
        else:
            if len(inferred) != len(info.outputs):
                return LayerSupport((f"gives {len(inferred)} output(s), found {len(info.outputs)}",))
            if not definition.any_output_shape and layer_type is not LayerType.StandIn:
                reasons += [
                    f"the output has shape {right.shape}, not {given.shape}"
                    for right, given in zip(inferred, info.outputs, strict=True)
                    if not definition.accepts_shape(right, given)
                ]
        if reasons:  # a backend's own rule may rely on valid shapes
            return LayerSupport((*reasons, *self._type_refusals(layer_type, descriptor, info)))
        return LayerSupport(self._refusals(layer_type, descriptor, info))

    def is_abs_supported(self, x: TensorInfo, output: TensorInfo) -> LayerSupport:
        return self._is_unary_supported(UnaryOperation.Abs, x, output)

    def is_rsqrt_supported(self, x: TensorInfo, output: TensorInfo) -> LayerSupport:
        return self._is_unary_supported(UnaryOperation.Rsqrt, x, output)

    def _label(self, layers: Sequence[Layer]) -> Label:
        names = tuple(dict.fromkeys(origin.name for layer in layers for origin in layer.origins))
        return Label(self.event_name(layers[0].layer_type, layers[0].descriptor), names)

    def _costs(self, target: str | None) -> Costs:
        """For the named kind of hardware, or else for this machine's."""
        raise NotImplementedError

    def _device_arrays(self, values: Sequence[object]) -> DeviceArrays | None:
        """Not None if some of a run's values are arrays on this backend's kind of device."""
        return None

    def _is_unary_supported(self, operation: UnaryOperation, x: TensorInfo, y: TensorInfo) -> LayerSupport:
        descriptor = ElementwiseUnaryDescriptor(operation)
        return self.is_layer_supported(LayerType.ElementwiseUnary, descriptor, WorkloadInfo([x], [y]))

    def _type_refusals(
        self, layer_type: LayerType, descriptor: Descriptor | None, info: WorkloadInfo
    ) -> list[str]:
        try:
            return definition_of(layer_type).type_errors(descriptor, info.inputs, info.outputs)
        except ArmnnError:  # an invalid descriptor, which the shape rule has reported
            return []

    def _refusals(
        self, layer_type: LayerType, descriptor: Descriptor | None, info: WorkloadInfo
    ) -> tuple[str, ...]:
        """The reasons against a layer whose shapes are valid."""
        reasons = self._type_refusals(layer_type, descriptor, info)
        if layer_type in CONTROL:  # the runtime walks these, and their networks' layers are asked about alone
            return tuple(reasons)
        layer_type, descriptor = self._spelling(layer_type, descriptor)
        if layer_type not in self.kernels:
            return (*reasons, f"{self.id} has no {layer_type.name} kernel")
        return (*reasons, *self.kernels[layer_type].refusals(descriptor, info))

    def _spelling(
        self, layer_type: LayerType, descriptor: Descriptor | None
    ) -> tuple[LayerType, Descriptor | None]:
        return (layer_type, descriptor) if layer_type in self.kernels else canonical(layer_type, descriptor)
