"""Products in which each row chooses its weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.errors import require
from ..core.sizes import dims
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .layer_type import LayerType
from .shapes import require_rank, require_shape
from .type_rules import NARROW_FLOAT, one_of


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExpertFullyConnectedDescriptor(Descriptor):
    """Takes x [rows, K], each row's expert [rows], and float weights [experts, N, K].

    In place of those weights it also takes BlockFullyConnected's codes, scales and zero points, each with a
    first axis of experts. Only the chosen experts' weights are read. An expert out of range raises.
    """

    bits: int = 4
    quantize_input: bool = False  # a backend may round x to 8 bits, with a scale for each block


def _types(d: ExpertFullyConnectedDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from one_of("input", inputs[0], (DataType.Float32,))
    yield from one_of("experts", inputs[1], (DataType.Signed32,))
    yield from one_of("weights", inputs[2], (DataType.QAsymmU8,) if inputs[3:] else NARROW_FLOAT)
    for role, info in zip(("scales", "zero points"), inputs[3:], strict=False):
        yield from one_of(role, info, (DataType.Float32,))
    yield from one_of("output", outputs[0], (DataType.Float32,))


@define(LayerType.ExpertFullyConnected, ExpertFullyConnectedDescriptor, inputs=(3, 5), types=_types)
def _expert_fully_connected(
    d: ExpertFullyConnectedDescriptor,
    x: TensorInfo,
    chosen: TensorInfo,
    weights: TensorInfo,
    *per_block: TensorInfo,
) -> TensorInfo:
    require(d.bits in (2, 4, 8), f"bits is 2, 4 or 8, not {d.bits}")
    require_rank("the input", x, 2)
    require_shape("the experts", chosen, x.shape[:1])
    require_rank("the weights", weights, 4 if per_block else 3)
    require(weights.is_fixed and weights.num_elements, f"the weights {weights.shape} are free or empty")
    depth = weights.shape[2] * (weights.shape[3] * 8 // d.bits if per_block else 1)
    require(dims.may_equal(x.shape[1], depth), f"an input of {x.shape} does not fit weights of depth {depth}")
    for role, info in zip(("the scales", "the zero points"), per_block, strict=False):
        require_shape(role, info, weights.shape[:3])
    return x.with_shape((x.shape[0], weights.shape[1]))
