"""Reductions, rankings, softmax and the normalizations."""

from __future__ import annotations

from collections.abc import Sequence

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
from ...tensor_info import DataLayout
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
    x, axes, keep = node.input(), tuple(node.integers(1)), node.options("Reducer").KeepDims
    if not (axes and x.shape):  # TFLite reduces nothing where the layers would reduce everything
        x, axes, keep = node.reshaped(x, (*x.shape, 1)), (-1,), False
    if node.operator == "MEAN":
        return node.emit(LayerType.Mean, x, MeanDescriptor(axes, keep))
    return node.emit(LayerType.Reduce, x, ReduceDescriptor(axes, keep, _REDUCTIONS[node.operator]))


@converts("ARG_MAX", "ARG_MIN")
def _arg_min_max(node: Node) -> Tensor:
    function = ArgMinMaxFunction.Max if node.operator == "ARG_MAX" else ArgMinMaxFunction.Min
    return node.emit(LayerType.ArgMinMax, node.input(), ArgMinMaxDescriptor(function, node.integer(1)))


@converts("TOPK_V2")
def _top_k(node: Node) -> Sequence[Tensor]:
    descriptor = TopKDescriptor(node.sizes(1, 1)[0])
    values, indices = node.network.add_layer(LayerType.TopK, node.input(), descriptor, name=node.name).outputs
    if indices.info.data_type is not node.output_type(1).data_type:
        indices = node.add(LayerType.Cast, indices, output=node.output_type(1).data_type)
    return values, indices


@converts("CUMSUM")
def _cumulative_sum(node: Node) -> Tensor:
    o = node.options("Cumsum")
    return node.emit(
        LayerType.CumSum, node.input(), CumSumDescriptor(node.integer(1), o.Exclusive, o.Reverse)
    )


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
