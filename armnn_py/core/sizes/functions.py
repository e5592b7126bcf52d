"""What a size's formula may use beside sums and products."""

import ctypes
import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor_divide": operator.floordiv,
    "truncate_divide": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "minimum": min,
    "maximum": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "equal": lambda a, b: int(a == b),
    "less": lambda a, b: int(a < b),
    "where": lambda condition, a, b: a if condition else b,
    "truncate": int,
    "floor": lambda a: float(math.floor(a)),
    "ceil": lambda a: float(math.ceil(a)),
    # Exporters compute sizes in float32, and its rounding decides the result.
    "float_add": lambda a, b: float(np.float32(a) + np.float32(b)),
    "float_subtract": lambda a, b: float(np.float32(a) - np.float32(b)),
    "float_multiply": lambda a, b: float(np.float32(a) * np.float32(b)),
    "float_divide": lambda a, b: float(np.float32(a / b)),
    "float_sqrt": lambda a: float(np.float32(math.sqrt(a))),
    "double_add": lambda a, b: float(a) + float(b),
    "double_subtract": lambda a, b: float(a) - float(b),
    "double_multiply": lambda a, b: float(a) * float(b),
    "double_divide": lambda a, b: float(a) / float(b),
    "double_sqrt": math.sqrt,
    "to_float": lambda a: float(np.float32(a)),
}


# These never stand in a network, and so in no file.
RUN_FUNCTIONS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    "float32_bits": lambda a: struct.unpack("i", ctypes.c_float(a))[0],
    "float64_bits": lambda a: struct.unpack("q", ctypes.c_double(a))[0],
    "loose": lambda a: a,
}
