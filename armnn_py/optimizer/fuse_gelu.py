"""GELU that is spelt out, with erf or with tanh, becomes one Activation."""

import math

from ..graph import Layer, Tensor
from ..layers import ActivationDescriptor, ActivationFunction, BinaryOperation, LayerType, UnaryOperation
from .patterns import Pattern, add, div, either, mul, named, number, op, operation_of, square
from .rewriting import Editor, rewrites

_X, _HALF, _ONE = named("x"), number(0.5), number(1)
_CUBIC, _SLOPE = number(0.044715), number(math.sqrt(2 / math.pi))
_CUBE = either(op(BinaryOperation.Power, _X, number(3)), mul(square(_X), _X))
_CUBIC_TERM = either(mul(_CUBIC, _CUBE), mul(mul(_CUBIC, _X, _X), _X))
_ERF_ARGUMENT = either(div(_X, number(math.sqrt(2))), mul(_X, number(math.sqrt(0.5))))
_TANH_ARGUMENT = either(
    mul(_SLOPE, add(_X, _CUBIC_TERM)),
    mul(_SLOPE, _X, add(_ONE, either(mul(_CUBIC, _X, _X), mul(_CUBIC, square(_X))))),
)


def _gelu(curve: Pattern) -> Pattern:
    return either(mul(_HALF, _X, add(curve, _ONE)), mul(_X, add(mul(curve, _HALF), _HALF)))


_FORMS = {
    ActivationFunction.Gelu: _gelu(op(UnaryOperation.Erf, _ERF_ARGUMENT)),
    ActivationFunction.GeluTanh: _gelu(op(ActivationFunction.TanH, _TANH_ARGUMENT)),
}


@rewrites(LayerType.ElementwiseBinary, needs=(LayerType.ElementwiseUnary, LayerType.Activation))
def fuse_gelu(editor: Editor, layer: Layer) -> Tensor | None:
    if operation_of(layer) is BinaryOperation.Mul:
        for function, form in _FORMS.items():
            for found in form(layer.outputs[0], {}):
                d = ActivationDescriptor(function)
                return editor.add(LayerType.Activation, found["x"], d, replaces=layer)
    return None
