"""Consecutive Transposes or Reshapes join or cancel; a Transpose that moves no data is a Reshape."""

from ..graph import Layer, Tensor
from ..layers import LayerType, ReshapeDescriptor
from .rewriting import Editor, rewrites
from .transposing import axes_of, moved_by, moves_no_data, permuted, transpose


@rewrites(LayerType.Transpose, LayerType.Reshape)
def simplify_moves(editor: Editor, layer: Layer) -> Tensor | None:
    (x,), (result,) = layer.inputs, layer.outputs
    source = x
    if layer.layer_type is not LayerType.Reshape:
        if (axes := axes_of(result)) is None:
            return None
        if (earlier := axes_of(x)) is not None:
            source, axes = x.producer.inputs[0], permuted(earlier, axes)
        if not moves_no_data(source.shape, axes):
            return None if source is x else transpose(editor, source, axes)
    elif moved_by(result, LayerType.Reshape) is None:
        return None
    source = moved_by(source, LayerType.Reshape) or source
    if source.shape == result.shape:
        return source
    if source is x and layer.layer_type is LayerType.Reshape:
        return None
    return editor.add(LayerType.Reshape, source, ReshapeDescriptor(result.shape), replaces=layer)
