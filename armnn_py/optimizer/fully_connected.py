"""BatchMatMul with one constant matrix becomes FullyConnected, which can take a bias and a clamp."""

from ..graph import Layer, Tensor
from ..layers import FullyConnectedDescriptor, LayerType
from .rewriting import Editor, rewrites


@rewrites(LayerType.BatchMatMul)
def fully_connected(editor: Editor, layer: Layer) -> Tensor | None:
    d, weights = layer.descriptor, layer.inputs[1]
    if weights.value is None or weights.info.rank != 2 or d.transpose_x or d.adjoint_x:
        return None
    dense = FullyConnectedDescriptor(transpose_weight_matrix=d.transpose_y or d.adjoint_y, keep_dims=True)
    output = layer.outputs[0].info.element
    return editor.add(LayerType.FullyConnected, layer.inputs, dense, output=output, replaces=layer)
