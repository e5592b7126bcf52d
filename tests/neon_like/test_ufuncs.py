"""`armnn_py.ufuncs` give the workloads' bits, and behave as ufuncs do."""

import math
import pickle

import numba
import numpy as np
import pytest
from armnn_backends.neon_like.ufuncs import OPERATIONS
from conformance import Case, run_workload, stored
from processes import printed_by

import armnn_py as ann
from armnn_py import ufuncs

pytestmark = pytest.mark.filterwarnings("error")
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 88.8, -104, 1e9, -1e30, 1e-40, np.inf, -np.inf, np.nan]
erf = np.vectorize(math.erf)
DEFINITIONS = {  # of those that numpy lacks
    "rsqrt": lambda x: x**-0.5,
    "erf": erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + erf(x / 2**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "squared_difference": lambda a, b: (a - b) ** 2,
}


def operands(count, dtype, special=True):
    """Every pair of special values, then ordinary ones, up to a length that no vector divides."""
    rng, values = np.random.default_rng(0), SPECIAL if special else []
    grids = [grid.ravel() for grid in np.meshgrid(values, values)][:count]
    with np.errstate(all="ignore"):
        return [np.concatenate([grid, rng.normal(0, 3, 301 + grid.size % 2)]).astype(dtype) for grid in grids]


def data(array):
    kinds = "Boolean", "Signed32", "Signed64", "Float16", "Float32", "Float64"
    return stored(
        array,
        next(ann.ElementType(t) for t in map(ann.DataType.__getitem__, kinds) if t.dtype == array.dtype),
    )


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    numbers = expected == expected
    assert (actual[~numbers] != actual[~numbers]).all()
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_is_its_workload_bit_for_bit_and_what_its_name_says(name):
    operation = OPERATIONS[name]
    function = getattr(ufuncs, name)
    for dtype in operation.dtypes:
        arrays = operands(operation.inputs, dtype)
        actual = function(*arrays)
        case = Case("", operation.layer_type, operation.descriptor, [*map(data, arrays)], [data(actual)])
        (expected,) = run_workload("CpuAcc", case)
        assert_same_bits(actual, expected)
        assert_same_bits(function(*(x[::-3] for x in arrays)), expected[::-3])
    arrays = operands(operation.inputs, bool if name.startswith("logical") else np.float32, special=False)
    with np.errstate(all="ignore"):
        exact = (DEFINITIONS.get(name) or getattr(np, name))(*(x.astype(float) for x in arrays))
    np.testing.assert_allclose(function(*arrays), exact, rtol=1e-5, atol=1e-6)


def test_tanh_over_all_magnitudes():
    x = np.arange(0, 0x7F800000, 1009, np.uint32).view(np.float32)
    actual, exact = ufuncs.tanh(x), np.tanh(x.astype(float))
    assert (np.abs(actual - exact) / np.spacing(exact.astype(np.float32))).max() <= 2
    assert actual.max() == ufuncs.tanh(np.float32(np.inf)) == 1
    assert_same_bits(ufuncs.tanh(-x), -actual)


def test_they_broadcast_and_take_a_ufuncs_arguments():
    rng = np.random.default_rng(0)
    for size in (0, 1, 7, 8, 31, 32, 33, 64, 200):
        a, b = rng.normal(size=(3, size)).astype(np.float32), rng.normal(size=(3, 1)).astype(np.float32)
        for pair in ((a, b), (b, a), (a, 0.5), (a.T, b.T), (a, a[::-1, ::-1]), (a, np.int64(1))):
            for name in ("maximum", "greater"):
                np.testing.assert_array_equal(
                    getattr(ufuncs, name)(*pair), getattr(np, name)(*pair), strict=True
                )
        expected, same = ufuncs.exp(a), a.copy()
        assert ufuncs.exp(same, out=same) is same and np.array_equal(same, expected)
    assert ufuncs.exp(0) == 1 and ufuncs.abs is ufuncs.absolute
    with pytest.raises(TypeError):
        ufuncs.exp(1j)


def test_results_that_are_inputs_too():
    x = np.random.default_rng(0).normal(size=(90, 100)).cumsum(0).cumsum(1).astype(np.float32)
    for axis in (0, 1):
        np.testing.assert_array_equal(ufuncs.maximum.accumulate(x, axis), np.maximum.accumulate(x, axis))
    for axis in (0, 1, None):
        np.testing.assert_array_equal(ufuncs.maximum.reduce(x, axis), x.max(axis))
    shifted = x[0].copy()
    ufuncs.exp(shifted[:-1], out=shifted[1:])
    np.testing.assert_array_equal(shifted[1:], ufuncs.exp(x[0, :-1]))


def test_inside_njit():
    @numba.njit
    def mine(a, b):
        each = np.empty_like(a)
        for i in range(a.size):
            each[i] = ufuncs.maximum(ufuncs.tanh(a[i]), b[i])
        return each, ufuncs.greater(ufuncs.gelu(a), b), ufuncs.exp(a, np.empty_like(a))

    for dtype in (np.float32, np.float64):
        a, b = operands(2, dtype)
        expected = ufuncs.maximum(ufuncs.tanh(a), b), ufuncs.greater(ufuncs.gelu(a), b), ufuncs.exp(a)
        for pair in zip(mine(a, b), expected, strict=True):
            assert_same_bits(*pair)


def test_they_pickle_by_name():
    assert pickle.loads(pickle.dumps(ufuncs.exp)) is ufuncs.exp


def test_the_module_is_a_leaf():
    assert "exp" in dir(ufuncs) and not hasattr(ufuncs, "expo") and "ufuncs" not in ann.__all__
    assert printed_by("import sys, armnn_py; print('numba' in sys.modules)") == "False\n"


def test_one_may_be_the_first_thing_that_a_process_uses():
    assert printed_by("from armnn_py import ufuncs; print(ufuncs.sqrt(4.0))") == "2.0\n"
