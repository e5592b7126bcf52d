"""Estimates of cycles on any target, by which the quantizer chooses."""

from __future__ import annotations

from armnn_py import DataType
from armnn_py.backend.costs import Costs
from armnn_py.backend.executable import CompileRequest
from armnn_py.errors import require

from ..lowering.program import Offered
from ..lowering.workloads import lower_request
from .planning import built
from .targets import ARM, TARGETS, chosen_target

# Names that users know, beside those of the targets.
_CORES = {"a53": "neon-inorder", "a55": "neon-dot-inorder", "a72": "neon", "a76": "neon-dot"}


def costs_of(name: str | None, offered: Offered) -> Costs:
    name = name.lower().replace("_", "-").removeprefix("cortex-") if name else chosen_target().name
    name = _CORES.get(name, name)
    require(name in TARGETS, f"there is no target {name!r}; there are: {', '.join([*TARGETS, *_CORES])}")
    target = TARGETS[name]._replace(system="linux")  # so that this machine's caches play no part

    def cycles(request: CompileRequest) -> float:
        ends = *request.info.inputs, *request.info.outputs
        moving = sum(info.num_bytes for info in ends) / (4 * target.lanes)
        return built(lower_request(request, offered), target, 1, False).cycles + moving

    return Costs(name, DataType.QAsymmS8 if target.architecture == ARM else DataType.QAsymmU8, cycles)
