"""Softmax and the normalizations."""

import numpy as np

from armnn_py import LayerType, SoftmaxDescriptor, TensorInfo
from armnn_py.layers.quantized import softmax_table

from .table import Operand, computes, encode


@computes(LayerType.Softmax)
def _softmax(d: SoftmaxDescriptor, out: TensorInfo, x: Operand) -> np.ndarray:
    if x.info.data_type.is_quantized:
        steps = x.steps if d.beta >= 0 else -x.steps
        below_largest = steps.max(d.axis, keepdims=True, initial=-(1 << 16)) - steps
        weights = softmax_table(x.info, d.beta)[below_largest].astype(np.int64)
        return encode(weights.astype(np.float32) / weights.sum(d.axis, keepdims=True).astype(np.float32), out)
    logits = x.real.astype(np.float64) * d.beta
    weights = np.exp(logits - logits.max(d.axis, keepdims=True, initial=-np.inf))
    return encode(weights / weights.sum(d.axis, keepdims=True), out)
