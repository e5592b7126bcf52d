"""Weights of a few bits, with a scale for each block along the depth."""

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
class BlockFullyConnectedDescriptor(Descriptor):
    """Takes x [..., K], codes [N, blocks, bytes], scales [N, blocks] and perhaps zero points like those.

    A byte holds its first code in its lowest bits. A weight is `(code - zero point) * scale`, where the zero
    point is `2 ** (bits - 1)` by default, or with `levels` it is `levels[code] * scale`.
    """

    bits: int = 4
    block_size: int = 32
    quantize_input: bool = False  # a backend may round x to 8 bits, with a scale for each block
    levels: tuple[float, ...] | None = None


def _types(d: BlockFullyConnectedDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    yield from one_of("codes", inputs[1], (DataType.QAsymmU8,))
    floats = zip(
        ("output", "input", "scales", "zero points"), (outputs[0], inputs[0], *inputs[2:]), strict=False
    )
    for role, info in floats:
        yield from one_of(role, info, NARROW_FLOAT)


@define(LayerType.BlockFullyConnected, BlockFullyConnectedDescriptor, inputs=(3, 4), types=_types)
def _block_fully_connected(
    d: BlockFullyConnectedDescriptor, x: TensorInfo, codes: TensorInfo, *per_block: TensorInfo
) -> TensorInfo:
    require(d.bits in (2, 4, 8), f"bits is 2, 4 or 8, not {d.bits}")
    valid = dims.is_fixed(d.block_size) and d.block_size > 0 and d.block_size * d.bits % 8 == 0
    require(valid, f"a block of {d.block_size} codes does not fill whole bytes")
    if d.levels:
        valid = (
            isinstance(d.levels, tuple)
            and [isinstance(x, int | float) for x in d.levels] == [True] * 2**d.bits
        )
        require(valid and len(per_block) == 1, f"levels are {2**d.bits} numbers, and exclude zero points")
    require(x.rank >= 1, "the input needs an axis")
    require_rank("the codes", codes, 3)
    columns, blocks = codes.shape[0], dims.ceil_divide(x.shape[-1], d.block_size)
    require_shape("the codes", codes, (columns, blocks, d.block_size * d.bits // 8))
    for role, info in zip(("the scales", "the zero points"), per_block, strict=False):
        require_shape(role, info, (columns, blocks))
    return x.with_shape((*x.shape[:-1], columns))
