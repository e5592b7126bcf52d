"""What `reduce_fp32_to_fp16` does for a backend that pays for each conversion of a half.

Halves repay their conversion only where a run waits for memory: in large weights that meet one row at a time.
These are rounded but keep their type. The backend finds that they fit 16 bits, and packs them so.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.tensor_info import DataType
from ..graph import Graph, Layer, Tensor
from ..layers import LayerType
from ..layers.recurrent import LSTM_TYPES, lstm_inputs
from .precision_needs import Analysis
from .rewriting import Editor, rewrite, rewrites

_MOST_CACHED = 1 << 16  # weights; so few stay in the cache as floats


@np.errstate(under="ignore")
def round_weights(graph: Graph) -> None:
    """A decoder with a cache spends its time on single tokens, although its number of rows is free."""
    decodes = any(
        x.layer_type is LayerType.LinearAttention
        or (x.layer_type is LayerType.Attention and x.descriptor.past_enabled)
        for x in graph.layers
    )
    rule = partial(_with_rounded_weights, Analysis(graph.layers), decodes)
    rewrite(graph, rewrites(LayerType.FullyConnected, LayerType.Gru, *LSTM_TYPES)(rule))


def _rows_and_weights(layer: Layer) -> tuple[Tensor, Sequence[Tensor]]:
    """A tensor that has the rows of the layer's product, and the weights that they meet."""
    if layer.layer_type is LayerType.FullyConnected:
        return layer.outputs[0], layer.inputs[1:2]
    if layer.layer_type is LayerType.Gru:
        return layer.inputs[1], layer.inputs[3:4]
    return layer.inputs[1], lstm_inputs(layer.descriptor, layer.inputs).recurrent_weights


def _with_rounded_weights(
    analysis: Analysis, decodes: bool, editor: Editor, layer: Layer
) -> Sequence[Tensor] | None:
    rows, weights = _rows_and_weights(layer)
    if not (decodes or math.prod(rows.shape[:-1]) == 1) or not analysis.choices[layer].half_inputs:
        return None
    if any(x.value is None or x.info.data_type is not DataType.Float32 for x in weights):
        return None
    largest = sum(x.info.num_elements for x in weights)
    if layer.layer_type is LayerType.Gru and not layer.descriptor.linear_before_reset:
        largest -= largest // 3  # the candidate waits for the two gates, in a product of its own
    if largest <= _MOST_CACHED:
        return None

    def rounded(x: Tensor) -> Tensor:
        return editor.once(x, lambda: editor.constant(np.asarray(x.value, np.float16), x.info.element))

    return editor.redo(layer, [rounded(x) if x in weights else x for x in layer.inputs])
