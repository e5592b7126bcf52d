"""One-operator TFLite models to compare with LiteRT.

A case is a function that fills a `Graph`; `@case` lists the values of its parameters, and every combination
runs on CpuRef. It may return tolerances for `assert_matches_litert`.
"""

import os

from . import elementwise, from_data, indexing, moving, recurrent, reducing, scatter, weighted  # noqa: F401
from .registry import CASES

__all__ = ["CASES", "SAMPLE"]

# Each distinct kernel takes a while to compile, so the fast backends get the middle case of each family in
# each quantization mode. ARMNN_PY_ALL_CASES=1 gives them all.
_FAMILIES = {}
for _case in CASES:
    _FAMILIES.setdefault((_case.build, _case.parameters.get("mode")), []).append(_case)
SAMPLE = CASES if os.environ.get("ARMNN_PY_ALL_CASES") else [c[len(c) // 2] for c in _FAMILIES.values()]
