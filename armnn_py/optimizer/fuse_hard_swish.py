"""`x * clip(x + 3, 0, 6) / 6`, as Paddle and older exporters spell it, becomes one Activation."""

from collections.abc import Iterator

from ..graph import Layer, Tensor
from ..layers import ActivationDescriptor, ActivationFunction, BinaryOperation, LayerType
from .patterns import Found, add, div, either, mul, named, number, op, operation_of
from .rewriting import Editor, rewrites

_X = named("x")
_BOUNDED = op(ActivationFunction.BoundedReLu, add(_X, number(3)))


def _gate(tensor: Tensor, found: Found) -> Iterator[Found]:
    for more in _BOUNDED(tensor, found):
        if (tensor.producer.descriptor.b, tensor.producer.descriptor.a) == (0, 6):
            yield more


_FORM = either(div(mul(_X, _gate), number(6)), mul(_X, div(_gate, number(6))), mul(_X, _gate, number(1 / 6)))


@rewrites(LayerType.ElementwiseBinary, needs=(LayerType.Activation,))
def fuse_hard_swish(editor: Editor, layer: Layer) -> Tensor | None:
    if operation_of(layer) in (BinaryOperation.Mul, BinaryOperation.Div):
        for found in _FORM(layer.outputs[0], {}):
            if found["x"].info == layer.outputs[0].info:
                d = ActivationDescriptor(ActivationFunction.HardSwish)
                return editor.add(LayerType.Activation, found["x"], d, replaces=layer)
    return None
