"""From a workload's layers to primitives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from armnn_py import LayerType, Network, Tensor, TensorInfo, WorkloadInfo
from armnn_py.backend.executable import CompileRequest
from armnn_py.backend.weights import WeightCache
from armnn_py.core.sizes import Trace
from armnn_py.layers.definition import canonical, definition_of

from .expr import Expr, nodes
from .layers import LOWERINGS
from .primitives import in_order
from .program import Offered, Operand, Program
from .view import I64, Buffer, View, name_of


def lower_request(request: CompileRequest, offered: Offered) -> Program:
    """The primitives of one layer, or of a PreCompiled layer's network, before fusion."""
    program, info = Program(request.weights, request.trace, offered), request.info
    inputs = []
    for port, tensor in enumerate(info.inputs):
        value = info.constant(port)
        inputs.append(_view_of(port, tensor) if value is None else program.constant(value, shared=True))
    if request.layer_type is LayerType.PreCompiled:
        results = _lower_network(program, request.descriptor.network, inputs)
    else:
        operands = [Operand(program, *pair) for pair in zip(inputs, map(_settled, info.inputs), strict=True)]
        outs = list(map(_settled, info.outputs))
        results = [
            (view, ())
            for view in lower_layer(program, request.layer_type, request.descriptor, operands, outs)
        ]
    for port, ((view, program.current_layers), tensor) in enumerate(
        zip(results, info.outputs, strict=True), len(inputs)
    ):
        if view.buffer.is_temporary and view.is_whole:
            view.buffer.port = port
        else:
            program.store(_view_of(port, tensor).reshape(view.shape), view)
    return program


def needs_int64(layer_type: LayerType, descriptor: Any, info: WorkloadInfo, offered: Offered) -> bool:
    """For a tensor or, as far as fixed shapes let that be told ahead, for exact sums."""
    tensors = *info.inputs, *info.outputs
    if any(x.dtype.itemsize == 8 for x in tensors):
        return True
    if canonical(layer_type, descriptor)[0] not in LOWERINGS or not all(x.is_fixed for x in tensors):
        return False
    program = lower_request(CompileRequest(layer_type, descriptor, info, Trace(), WeightCache()), offered)
    formulas = [x for p in in_order(program.primitives) for x in vars(p).values() if isinstance(x, Expr)]
    return any(node.dtype == I64 for formula in formulas for node in nodes(formula))


def _settled(info: TensorInfo) -> TensorInfo:
    """Later layers' checks may have shown that some of its sizes are fixed, or equal others."""
    return info if info.is_fixed else info.with_shape(info.shape)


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


def _view_of(port: int, info: TensorInfo) -> View:
    info = _settled(info)
    return View.of(Buffer(info.num_bytes, port), name_of(info.dtype), info.shape)


def _lower_network(program: Program, network: Network, inputs: list[View]) -> list[tuple[View, tuple]]:
    views: dict[Tensor, View] = dict(zip(network.inputs.values(), inputs, strict=True))
    for layer in network.layers:
        if layer.layer_type is LayerType.Constant:
            (tensor,) = layer.outputs
            assert tensor.value is not None
            views[tensor] = program.constant(tensor.value, shared=True)
        elif layer.layer_type not in (LayerType.Input, LayerType.Output):
            program.current_layers = (layer,)
            operands = [Operand(program, views[tensor], _settled(tensor.info)) for tensor in layer.inputs]
            infos = [_settled(tensor.info) for tensor in layer.outputs]
            results = lower_layer(program, layer.layer_type, layer.descriptor, operands, infos)
            views.update(zip(layer.outputs, results, strict=True))
    return [(views[tensor], (tensor.producer,)) for tensor in network.outputs.values()]
