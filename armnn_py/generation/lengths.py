"""What in a step depends on how a text is cut into steps."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from ..core.sizes import dims
from ..graph import Graph
from ..graph.folding import known_value
from ..layers import LayerType
from ..layers.control import symbols_in
from .shelves import NEW_TOKENS, PAST_TOKENS

_LENGTHS = range(1, 1 << 30)


def switches(step: Graph) -> tuple[int, ...]:
    """The text's lengths at which a condition turns, as LongRoPE's does that picks a table of angles."""
    found = set()
    for atom in dims.atoms_in(_single_values(step)):
        condition = dims.from_terms([([atom], 1)])
        if atom.function == "less" and symbols_in([condition]) <= {NEW_TOKENS, PAST_TOKENS}:
            found.add(_turning_point(condition))
    return tuple(sorted(filter(None, found)))


def _single_values(step: Graph) -> Iterator[dims.Size]:
    for layer in step.layers:
        deciding = layer.layer_type in (LayerType.Comparison, LayerType.Range)
        if deciding and layer.outputs[0].info.num_elements == 1:
            value = known_value(layer.outputs[0])
            yield from () if value is None else value.flat


def _turning_point(condition: dims.Size) -> int | None:
    """None unless the condition follows from the whole length, whatever part of it is new."""

    def holds(length: int, past: int = 0) -> bool:
        return bool(dims.Binding({PAST_TOKENS: past, NEW_TOKENS: length - past})(condition))

    length = 1 + bisect.bisect_left(_LENGTHS, True, key=lambda length: holds(length) != holds(1))
    return length if length in _LENGTHS and holds(length, length - 1) == holds(length) else None


def mixes_tokens(step: Graph) -> bool:
    """Whether the new tokens are quantized together, by one range."""
    ranged = (x.inputs[0] for x in step.layers if x.layer_type is LayerType.DynamicQuantize)
    return any(NEW_TOKENS in symbols_in(x.shape) for x in ranged)


def needs_single_tokens(step: Graph) -> bool:
    """Whether a mask over the new tokens alone is stretched to all keys, which only one token's can be."""
    count = dims.symbol(NEW_TOKENS)
    clash = {count, count + dims.symbol(PAST_TOKENS)}
    atoms = dims.atoms_in(size for layer in step.layers for y in layer.outputs for size in y.shape)
    stretched = [set(atom.arguments) for atom in atoms if atom.function == "broadcast"]
    stretched += [
        {size for x in (*layer.inputs, *layer.outputs) for size in x.shape[-1:]}
        for layer in step.layers
        if layer.layer_type in (LayerType.BroadcastTo, LayerType.ElementwiseBinary)
    ]
    return clash in stretched
