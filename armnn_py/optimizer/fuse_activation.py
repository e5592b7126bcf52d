"""ReLu and BoundedReLu become the `clamp` of the convolution or FullyConnected before them."""

from dataclasses import replace

from ..graph import Layer, Tensor
from ..layers import LayerType
from ..layers.elementwise import clamp_of
from ..layers.weighted import WeightedDescriptor
from .rewriting import WEIGHTED, Editor, rewrites


@rewrites(LayerType.Activation, needs=WEIGHTED)
def fuse_activation(editor: Editor, layer: Layer) -> Tensor | None:
    if (clamp := clamp_of(layer.descriptor)) is None:
        return None
    (source,), (result,) = layer.inputs, layer.outputs
    weighted, d = source.producer, source.producer.descriptor
    if not isinstance(d, WeightedDescriptor) or d.clamp is not None or editor.uses[source] != 1:
        return None
    real = source.info.data_type.is_float or source.info.data_type.is_quantized
    if source.info != result.info or not real or not clamp[0] <= clamp[1]:
        return None
    return editor.redo(weighted, weighted.inputs, replace(d, clamp=clamp))[0]
