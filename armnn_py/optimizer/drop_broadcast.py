"""A BroadcastTo goes if the elementwise layer that reads it would stretch the operand anyway."""

from collections.abc import Sequence

from ..graph import Layer, Tensor
from ..layers import LayerType
from ..layers.shapes import broadcast, replaced
from .patterns import ELEMENTWISE
from .rewriting import Editor, rewrites


@rewrites(*ELEMENTWISE, needs=[LayerType.BroadcastTo])
def drop_broadcast(editor: Editor, layer: Layer) -> Sequence[Tensor] | None:
    inputs = layer.inputs
    for slot, tensor in enumerate(layer.inputs):
        stretch = editor.feeder(tensor, LayerType.BroadcastTo, sole=False)
        if stretch and stretch.inputs[0].info.element == tensor.info.element:
            fewer = replaced(inputs, slot, stretch.inputs[0])
            if broadcast(*(operand.shape for operand in fewer)) == layer.outputs[0].shape:
                inputs = fewer
    return None if inputs == layer.inputs else editor.redo(layer, inputs)
