"""Estimates of cycles on any target, by which the quantizer chooses."""

from __future__ import annotations

from armnn_py import DataType
from armnn_py.backend.costs import Costs
from armnn_py.backend.executable import CompileRequest
from armnn_py.core.errors import require

from ..lowering.primitives import Convolution, Depthwise, Primitive, Product
from ..lowering.program import Offered
from ..lowering.view import F32
from ..lowering.workloads import lower_request
from .planning import built
from .targets import ARM, TARGETS, Target, chosen_target

# Names that users know, beside those of the targets.
_CORES = {"a53": "neon-inorder", "a55": "neon-dot-inorder", "a72": "neon", "a76": "neon-dot"}
# In cycles a product. Depthwise layers multiply bytes 8 or 16 at a time, and an A53's floats wait for loads.
_BYTE_TAPS, _FLOATS_IN_ORDER = -0.13, 0.04


def costs_of(name: str | None, offered: Offered) -> Costs:
    name = name.lower().replace("_", "-").removeprefix("cortex-") if name else chosen_target().name
    name = _CORES.get(name, name)
    require(name in TARGETS, f"there is no target {name!r}; there are: {', '.join([*TARGETS, *_CORES])}")
    target = TARGETS[name]._replace(system="linux")  # so that this machine's caches play no part

    def cycles(request: CompileRequest) -> float:
        """Planning counts instructions. Each byte that comes in or goes out takes time too."""
        program, ends = lower_request(request, offered), (*request.info.inputs, *request.info.outputs)
        moving = sum(info.num_bytes for info in ends) / (4 * target.lanes)
        corrections = sum(_correction(p, target) for p in program.primitives)
        waste = max(_empty_lanes(p, target) for p in program.primitives)
        return built(program, target, 1, False).cycles * waste + moving + corrections

    return Costs(name, DataType.QAsymmS8 if target.architecture == ARM else DataType.QAsymmU8, cycles)


def _empty_lanes(p: Primitive, target: Target) -> float:
    """As a factor. Floats share a vector among narrow groups, and bytes cannot."""
    if not isinstance(p, Convolution) or p.groups == 1 or p.accumulator == F32:
        return 1
    columns = p.out.shape[-1] // p.groups
    return (columns + -columns % target.lanes) / columns


def _correction(p: Primitive, target: Target) -> float:
    """What whole inferences under emulation show, and planning has no need to know."""
    if target.architecture != ARM or not isinstance(p, Product):
        return 0
    products = p.out.size * p.weights.size / p.out.shape[-1]
    if isinstance(p, Depthwise):
        return products * _BYTE_TAPS * (p.accumulator != F32)
    return products * _FLOATS_IN_ORDER * (p.accumulator == F32 and target.in_order and not target.dot)
