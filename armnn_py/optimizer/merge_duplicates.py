"""Layers that do the same to the same inputs, such as equal sibling Transposes, become one."""

from collections.abc import Hashable, Sequence

from ..graph import Layer, Tensor
from ..layers import LayerType
from .rewriting import ROOTS, Editor, meaning, rewrites

_OPAQUE = (*ROOTS, LayerType.Constant, LayerType.StandIn, LayerType.PreCompiled)
_COMPARED_BYTES = 256  # constants up to this size count as equal by value


def _identity(tensor: Tensor) -> Hashable:
    small = tensor.value is not None and tensor.value.nbytes <= _COMPARED_BYTES
    return (tensor.info, tensor.value.tobytes()) if small else tensor  # type: ignore[union-attr]


@rewrites(*(layer_type for layer_type in LayerType if layer_type not in _OPAQUE))
def merge_duplicates(editor: Editor, layer: Layer) -> Sequence[Tensor] | None:
    # Hashing is slow, so a layer is first filed under its data alone.
    data = tuple([tensor for tensor in layer.inputs if tensor.value is None])
    first = editor.seen.setdefault((data,), layer)
    if first is layer:
        return None
    editor.seen.setdefault(_key(first), first)
    twin = editor.seen.setdefault(_key(layer), layer)
    return None if twin is layer else twin.outputs


def _key(layer: Layer) -> Hashable:
    layer_type, descriptor = meaning(layer)
    # The text tells 0.0 from -0.0.
    what = layer_type, descriptor, repr(descriptor), tuple([tensor.info for tensor in layer.outputs])
    return what, tuple(map(_identity, layer.inputs))
