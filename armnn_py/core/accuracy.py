"""How far a result is from the right one."""

import numpy as np


def relative_error(actual: np.typing.ArrayLike, expected: np.typing.ArrayLike) -> float:
    """In the L2 norm. NaN and infinity must be in the same places."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        return float("inf")
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return float("inf")
    distance = np.linalg.norm(actual[finite] - expected[finite])
    return float(distance / max(float(np.linalg.norm(expected[finite])), 1e-30))
