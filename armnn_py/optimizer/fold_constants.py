"""Layers whose outputs follow from constants and fixed shapes become constants."""

from ..graph import Layer, Tensor, is_static
from ..graph.folding import is_folded, known_value, may_fold
from ..layers import LayerType
from ..layers.definition import definition_of
from .rewriting import Editor, rewrites

# Folding may grow data by this factor (Dequantize does), or to this size. Beyond, the layer runs instead.
_MAX_GROWTH = 8
_ALWAYS_FOLDED_BYTES = 1 << 20


@rewrites(*(layer_type for layer_type in LayerType if layer_type is not LayerType.Constant))
def fold_constants(editor: Editor, layer: Layer) -> list[Tensor] | None:
    outputs = layer.outputs
    if not (outputs and is_static(outputs[0])):
        return None
    reads_shape = layer.layer_type in (LayerType.Shape, LayerType.Rank)
    if not all(tensor.info.is_fixed for tensor in outputs):
        return None
    if not reads_shape and any(not is_folded(tensor) for tensor in layer.inputs):
        return None
    read = 0 if reads_shape else sum(tensor.info.num_bytes for tensor in layer.inputs)
    if sum(tensor.info.num_bytes for tensor in outputs) > max(_MAX_GROWTH * read, _ALWAYS_FOLDED_BYTES):
        return None
    if not is_folded(outputs[0]) and not may_fold(layer):
        return None
    infos = [tensor.info for tensor in layer.inputs], [tensor.info for tensor in outputs]
    if definition_of(layer.layer_type).type_errors(layer.descriptor, *infos):
        return None  # backend assignment reports it
    constants = []
    for tensor in outputs:
        value = known_value(tensor)
        if value is None or value.dtype == object:
            return None
        constants.append(editor.graph.add_frozen(value.reshape(tensor.shape), tensor.info, layer.name))
        editor.graph.stored_bytes -= value.nbytes  # or folding would raise its own allowance
    return constants
