"""One-operator TFLite models to compare with LiteRT.

A case is a function that fills a `Graph`; `@case` lists the values of its parameters, and every combination
runs on CpuRef. It may return tolerances for `assert_matches_litert`.
"""

from . import elementwise, indexing, moving, recurrent, reducing, weighted  # noqa: F401
from .registry import CASES

__all__ = ["CASES"]
