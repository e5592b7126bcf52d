"""Reductions, rankings, softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.sizes.dims import is_fixed
from ...core.tensor_info import DataLayout
from ...graph import Tensor
from ...layers import (
    ArgMinMaxDescriptor,
    ArgMinMaxFunction,
    CumSumDescriptor,
    L2NormalizationDescriptor,
    LayerType,
    MeanDescriptor,
    NormalizationDescriptor,
    ReduceDescriptor,
    ReduceOperation,
    SoftmaxDescriptor,
    TopKDescriptor,
)
from ..axes import around, axes_in, axis_in, reducing, without
from .elementwise import activated
from .node import Node, converts

_REDUCTIONS = {
    "REDUCE_ALL": ReduceOperation.All,
    "REDUCE_ANY": ReduceOperation.Any,
    "REDUCE_MAX": ReduceOperation.Max,
    "REDUCE_MIN": ReduceOperation.Min,
    "REDUCE_PROD": ReduceOperation.Prod,
    "SUM": ReduceOperation.Sum,
}


@converts("MEAN", *_REDUCTIONS)
def _reduce(node: Node) -> Tensor:
    x, keep = node.input(), node.options("Reducer").KeepDims
    if node.is_known(1) or not x.shape:
        return _reduced(node, x, tuple(node.integers(1)) if x.shape else (), keep)
    rows, shape = reducing(node.value(), axes_in(node.value(1), x.info.rank), keep)
    return node.reshaped(_reduced(node, rows.tensor, (1,), False), tuple(shape))


def _reduced(node: Node, x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    if not (axes and x.shape):  # TFLite reduces nothing where the layers would reduce everything
        x, axes, keep = node.reshaped(x, (*x.shape, 1)), (-1,), False
    if node.operator == "MEAN":
        return node.emit(LayerType.Mean, x, MeanDescriptor(axes, keep))
    return node.emit(LayerType.Reduce, x, ReduceDescriptor(axes, keep, _REDUCTIONS[node.operator]))


@converts("ARG_MAX", "ARG_MIN")
def _arg_min_max(node: Node) -> Tensor:
    function = ArgMinMaxFunction.Max if node.operator == "ARG_MAX" else ArgMinMaxFunction.Min
    x = node.value()
    if is_fixed(axis := axis_in(node.value(1), x.rank)):
        return node.emit(LayerType.ArgMinMax, x.tensor, ArgMinMaxDescriptor(function, axis))
    indices = node.emit(LayerType.ArgMinMax, around(x, axis).tensor, ArgMinMaxDescriptor(function, 1))
    return node.reshaped(indices, tuple(without(x.shape, [axis])))


@converts("TOPK_V2")
def _top_k(node: Node) -> Sequence[Tensor]:
    descriptor = TopKDescriptor(node.sizes(1, 1)[0])
    values, indices = node.network.add_layer(LayerType.TopK, node.input(), descriptor, name=node.name).outputs
    if indices.info.data_type is not node.output_type(1).data_type:
        indices = node.add(LayerType.Cast, indices, output=node.output_type(1).data_type)
    return values, indices


@converts("CUMSUM")
def _cumulative_sum(node: Node) -> Tensor:
    o, x = node.options("Cumsum"), node.value()
    axis = axis_in(node.value(1), x.rank)
    rows, axis = (x, axis) if is_fixed(axis) else (around(x, axis), 1)
    sums = node.emit(LayerType.CumSum, rows.tensor, CumSumDescriptor(axis, o.Exclusive, o.Reverse))
    return node.reshaped(sums, x.shape)


@converts("SOFTMAX")
def _softmax(node: Node) -> Tensor:
    return node.emit(LayerType.Softmax, node.input(), SoftmaxDescriptor(node.options("Softmax").Beta))


@converts("LOG_SOFTMAX")
def _log_softmax(node: Node) -> Tensor:
    return node.emit(LayerType.LogSoftmax, node.input())


@converts("L2_NORMALIZATION")
def _l2_normalization(node: Node) -> Tensor:
    descriptor = L2NormalizationDescriptor(1e-12, DataLayout.NHWC)  # TFLite holds the norm above 1e-6
    result = node.emit(LayerType.L2Normalization, node.input(), descriptor)
    return activated(node, result, node.options("L2Norm").FusedActivationFunction)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(node: Node) -> Tensor:
    o = node.options("LocalResponseNormalization")
    descriptor = NormalizationDescriptor(
        norm_size=2 * o.Radius + 1, alpha=o.Alpha, beta=o.Beta, k=o.Bias, data_layout=DataLayout.NHWC
    )
    return node.emit(LayerType.Normalization, node.input(), descriptor)
