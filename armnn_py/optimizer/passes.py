"""The graph passes, in the order in which they run."""

from collections.abc import Callable, Collection

from ..backend.base import Backend
from ..graph import Graph
from ..layers import LayerType
from .channels_last import channels_last
from .drop_broadcast import drop_broadcast
from .fold_attention_scale import fold_attention_scale
from .fold_constants import fold_constants
from .fold_into_weights import fold_into_weights
from .fold_pad import fold_pad
from .fully_connected import fully_connected
from .fuse_activation import fuse_activation
from .fuse_attention import fuse_attention
from .fuse_clamp import fuse_clamp
from .fuse_gelu import fuse_gelu
from .fuse_hard_swish import fuse_hard_swish
from .fuse_layer_norm import fuse_layer_norm
from .fuse_rotary import fuse_rotary
from .keep_groups_apart import keep_groups_apart
from .keep_weights_narrow import keep_weights_narrow
from .merge_duplicates import merge_duplicates
from .merge_projections import merge_projections
from .plain_factors import plain_factors
from .recognize_shuffles import recognize_shuffles
from .rewriting import Pass, rewrite
from .simplify_moves import simplify_moves

# The keys are the names that `OptimizerOptions.disabled_passes` takes.
PASSES: dict[str, Pass] = {
    "keep_weights_narrow": keep_weights_narrow,
    "fold_constants": fold_constants,
    "merge_duplicates": merge_duplicates,
    "drop_broadcast": drop_broadcast,
    "fuse_clamp": fuse_clamp,
    "fuse_layer_norm": fuse_layer_norm,
    "fuse_gelu": fuse_gelu,
    "fuse_hard_swish": fuse_hard_swish,
    "fuse_rotary": fuse_rotary,
    "keep_groups_apart": keep_groups_apart,
    "fully_connected": fully_connected,
    "recognize_shuffles": recognize_shuffles,
    "channels_last": channels_last,
    "simplify_moves": simplify_moves,
    "fold_pad": fold_pad,
    "fold_into_weights": fold_into_weights,
    "fuse_attention": fuse_attention,
    "fold_attention_scale": fold_attention_scale,
    "plain_factors": plain_factors,
    "fuse_activation": fuse_activation,
    "merge_projections": merge_projections,
}

# What the passes may bring into a network that did not have it.
_INTRODUCED = frozenset({
    LayerType.Activation, LayerType.ChannelShuffle, LayerType.DepthToSpace, LayerType.FullyConnected,
    LayerType.LayerNormalization, LayerType.Reshape, LayerType.Splitter, LayerType.Transpose,
})  # fmt: skip


def run_passes(graph: Graph, backends: Collection[Backend], runs: Callable[[str], bool]) -> None:
    """Backends that could not run the rewritten layers get only the constants folded."""
    general = any(backend.kernels.keys() >= _INTRODUCED for backend in backends)
    attends = any(LayerType.Attention in backend.kernels for backend in backends)
    slices = any({LayerType.StridedSlice, LayerType.ElementwiseBinary} <= b.kernels.keys() for b in backends)
    present = {layer.layer_type for layer in graph.layers}
    for name, one in PASSES.items():
        if (one is fuse_attention and not attends) or (one is fuse_rotary and not slices):
            continue
        wanted = runs(name) and (general or one is fold_constants) and not one.needs.isdisjoint(present)
        wanted &= one is not keep_weights_narrow or next(iter(backends))._prefers_narrow_weights
        if wanted and rewrite(graph, one):
            present = {layer.layer_type for layer in graph.layers}
