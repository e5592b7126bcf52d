"""Layer normalization that is spelt out becomes one layer, and takes in the scale and shift after it."""

from ..graph import Layer, Tensor
from ..layers import BinaryOperation, LayerNormalizationDescriptor, LayerType, ReduceOperation, UnaryOperation
from ..layers.reducing import reduced_axes
from ..layers.shapes import broadcast
from . import patterns as p
from .rewriting import Editor, meaning, rewrites

_X = p.named("x")
_MEAN = p.named("mean", p.op(ReduceOperation.Mean, _X))
_CENTRED = p.sub(_X, _MEAN)
_SQUARES = p.either(p.square(_CENTRED), p.op(BinaryOperation.SqDiff, _X, _MEAN))
_SPREAD = p.add(p.named("variance", p.op(ReduceOperation.Mean, _SQUARES)), p.named("eps"))
_INVERSE = p.either(p.op(UnaryOperation.Rsqrt, _SPREAD), p.div(p.number(1), p.sqrt(_SPREAD)))
_FACTOR = p.named("factor", p.either(p.mul(_INVERSE, p.named("gamma")), _INVERSE))
_FORMS = {
    BinaryOperation.Div: p.div(_CENTRED, p.sqrt(_SPREAD)),
    BinaryOperation.Mul: p.mul(_CENTRED, _INVERSE),
    BinaryOperation.Add: p.add(p.mul(_X, _FACTOR), p.sub(p.named("beta"), p.mul(_MEAN, _FACTOR))),  # Keras
}


@rewrites(LayerType.ElementwiseBinary, needs=(LayerType.Reduce, LayerType.LayerNormalization))
def fuse_layer_norm(editor: Editor, layer: Layer) -> Tensor | None:
    operation = p.operation_of(layer)
    if operation not in _FORMS:
        return None
    for found in _FORMS[operation](layer.outputs[0], {}):
        x, eps = found["x"], p.scalar_of(found["eps"])
        axis = _first_of_last_axes(found["mean"].producer, x)
        parameters = [found[name] for name in ("gamma", "beta") if name in found]
        if axis is None or axis != _first_of_last_axes(found["variance"].producer, x) or eps is None:
            continue
        if ("gamma" in found) == ("beta" in found) and _fit(x, parameters):
            d = LayerNormalizationDescriptor(axis, eps)
            return editor.add(LayerType.LayerNormalization, [x, *parameters], d, replaces=layer)
    return _take_parameter(editor, layer, operation)


def _first_of_last_axes(mean: Layer, x: Tensor) -> int | None:
    d, rank = meaning(mean)[1], x.info.rank
    axes = reduced_axes(d, rank)
    return axes[0] if d.keep_dims and axes and axes == tuple(range(axes[0], rank)) else None


def _fit(x: Tensor, parameters: list[Tensor]) -> bool:
    return broadcast(x.shape, *(tensor.shape for tensor in parameters)) == x.shape


def _take_parameter(editor: Editor, layer: Layer, operation: BinaryOperation) -> Tensor | None:
    x, parameter = p.with_constant(layer) or (None, None)
    norm = x and editor.feeder(x, LayerType.LayerNormalization)
    if not (x and parameter and norm and _fit(x, [parameter])):
        return None
    if len(norm.inputs) != {BinaryOperation.Mul: 1, BinaryOperation.Add: 2}.get(operation):
        return None
    return editor.redo(norm, [*norm.inputs, parameter])[0]
