"""From a workload's layers to fused primitives with their temporaries placed in one arena."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from armnn_py import LayerType, Network, Tensor, TensorInfo, WorkloadRequest
from armnn_py.layers.definition import canonical, definition_of
from armnn_py.runtime.memory_plan import Lifetime, plan_memory

from . import layers  # noqa: F401 - fills LOWERINGS
from .fusion import fuse
from .primitives import Primitive
from .program import LOWERINGS, Operand, Program
from .view import Buffer, View, name_of


class Schedule(NamedTuple):
    primitives: list[Primitive]
    offsets: dict[Buffer, int]  # of the temporaries, in bytes
    arena_size: int
    program: Program  # for `cached`


def lower_request(request: WorkloadRequest) -> Program:
    """The primitives of one layer, or of a PreCompiled layer's network, before fusion."""
    program = Program(request.factory.weights)
    inputs = []
    for slot, handle in enumerate(request.inputs):
        value = request.info.constant(slot)
        inputs.append(_view_of(handle) if value is None else program.constant(value, shared=True))
    if request.layer_type is LayerType.PreCompiled:
        results = _lower_network(program, request.descriptor.network, inputs)
    else:
        operands = [Operand(program, *pair) for pair in zip(inputs, request.info.inputs, strict=True)]
        outputs = lower_layer(program, request.layer_type, request.descriptor, operands, request.info.outputs)
        results = [(view, ()) for view in outputs]
    for (view, program.current_layers), handle in zip(results, request.outputs, strict=True):
        if view.buffer.is_temporary and view.is_whole:
            view.buffer.handle = handle
        else:
            program.store(_view_of(handle).reshape(view.shape), view)
    return program


def make_schedule(program: Program, primitives: list[Primitive] | None = None) -> Schedule:
    """Fuses and places the program's primitives, or places those that a backend has made from them."""
    primitives = fuse(program.primitives) if primitives is None else primitives
    lifetimes: dict[Buffer, Lifetime] = {}
    for step, primitive in enumerate(primitives):
        for view in (primitive.out, *primitive.reads()):
            if (buffer := view.buffer).is_temporary:
                lifetimes[buffer] = Lifetime(
                    buffer.size, lifetimes[buffer].first if buffer in lifetimes else step, step
                )
    return Schedule(primitives, *plan_memory(lifetimes), program)


def lower_layer(
    program: Program,
    layer_type: LayerType,
    descriptor: Any,
    operands: Sequence[Operand],
    outs: Sequence[TensorInfo],
) -> list[View]:
    if all(info.num_elements == 0 for info in outs):
        return [program.empty(info.shape, name_of(info.dtype)) for info in outs]
    layer_type, descriptor = canonical(layer_type, descriptor)
    single = definition_of(layer_type).output_count == 1
    views = LOWERINGS[layer_type](program, descriptor, outs[0] if single else outs, *operands)
    results = []
    for view, info in zip([views] if single else views, outs, strict=True):
        assert view.dtype == name_of(info.dtype), (layer_type, view.dtype, info)
        results.append(program.reshape(view, info.shape))
    return results


def _view_of(handle: Any) -> View:
    info = handle.info
    return View.of(Buffer(info.num_bytes, handle=handle), name_of(info.dtype), info.shape)


def _lower_network(program: Program, network: Network, inputs: list[View]) -> list[tuple[View, tuple]]:
    views: dict[Tensor, View] = dict(zip(network.inputs.values(), inputs, strict=True))
    for layer in network.layers:
        if layer.layer_type is LayerType.Constant:
            (tensor,) = layer.outputs
            assert tensor.value is not None
            views[tensor] = program.constant(tensor.value, shared=True)
        elif layer.layer_type not in (LayerType.Input, LayerType.Output):
            program.current_layers = (layer,)
            operands = [Operand(program, views[tensor], tensor.info) for tensor in layer.inputs]
            infos = [tensor.info for tensor in layer.outputs]
            results = lower_layer(program, layer.layer_type, layer.descriptor, operands, infos)
            views.update(zip(layer.outputs, results, strict=True))
    return [(views[tensor], (tensor.producer,)) for tensor in network.outputs.values()]
