"""`armnn_py.ufuncs` beside numpy, on a million float32 values, into an array that exists.

pytest bench/test_ufunc_speed.py --benchmark-columns=median,iqr,rounds
"""

import numpy as np
import pytest

from armnn_py import ufuncs

SIZE = 1_000_000
NAMES = "exp", "tanh", "log", "sin", "sqrt", "rsqrt", "sigmoid", "power", "add", "maximum", "greater"
IN_NUMPY = {
    "rsqrt": lambda x, out: np.reciprocal(np.sqrt(x, out=out), out=out),
    "sigmoid": lambda x, out: np.reciprocal(np.add(np.exp(np.negative(x, out), out), 1, out), out),
}


@pytest.mark.parametrize("engine", ["armnn_py", "numpy"])
@pytest.mark.parametrize("name", NAMES)
def test_ufunc(benchmark, name, engine):
    ours, theirs = getattr(ufuncs, name), IN_NUMPY.get(name) or getattr(np, name)
    arrays = np.random.default_rng(0).standard_normal((ours.nin, SIZE), np.float32)
    arrays = np.abs(arrays) if name in ("log", "sqrt", "rsqrt", "power") else arrays
    out = ours(*arrays)
    np.testing.assert_allclose(out, theirs(*arrays, out=np.empty_like(out)), rtol=2e-6)
    benchmark.group = name
    benchmark(ours if engine == "armnn_py" else theirs, *arrays, out=out)
