"""Maximum and Minimum with constant bounds, one after the other, become BoundedReLu."""

from ..graph import Layer, Tensor
from ..layers import ActivationDescriptor, ActivationFunction, BinaryOperation, LayerType
from .patterns import operation_of, scalar_of
from .rewriting import Editor, meaning, rewrites

_BOUNDING = {BinaryOperation.Maximum, BinaryOperation.Minimum}


def _bounded(layer: Layer) -> tuple[Tensor, dict[BinaryOperation, float]] | None:
    if (operation := operation_of(layer)) in _BOUNDING:
        # With the bound as first operand NaN gives the bound, which BoundedReLu does not.
        for x, other in [layer.inputs, layer.inputs[::-1]][: 1 + meaning(layer)[1].propagate_nan]:
            if (bound := scalar_of(other)) is not None:
                return x, {operation: bound}
    return None


@rewrites(LayerType.ElementwiseBinary)
def fuse_clamp(editor: Editor, layer: Layer) -> Tensor | None:
    second = _bounded(layer)
    first = _bounded(second[0].producer) if second and editor.uses[second[0]] == 1 else None
    if not (first and second) or (bounds := first[1] | second[1]).keys() != _BOUNDING:
        return None
    lower, upper = bounds[BinaryOperation.Maximum], bounds[BinaryOperation.Minimum]
    d = ActivationDescriptor(ActivationFunction.BoundedReLu, upper, lower)
    return editor.add(LayerType.Activation, first[0], d, replaces=layer) if lower <= upper else None
