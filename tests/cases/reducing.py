"""Reductions, rankings and running sums, against Python's built-ins on each lane."""

import itertools
import math

import numpy as np
from conformance import (
    BOOL,
    F16,
    F32,
    I32,
    I64,
    INF,
    NAN,
    NUMBER,
    S8,
    U8,
    case,
    encoded,
    fitted,
    random,
    s8,
    stored,
)

import armnn_py as ann
from armnn_py import ArgMinMaxFunction, LayerType
from armnn_py import ReduceOperation as Operation

REDUCTIONS = {
    Operation.Sum: math.fsum,
    Operation.Max: max,
    Operation.Mean: lambda values: math.fsum(values) / len(values),
    Operation.Min: min,
    Operation.Prod: math.prod,
    Operation.Any: any,
    Operation.All: all,
}
LOGICAL = (Operation.Any, Operation.All)
GEOMETRIES = [
    ((), ()),
    ((1,), (0,)),
    ((3, 15), (1,)),
    ((2, 16), (-1,)),
    ((2, 67), (1,)),
    ((5, 17), (0,)),
    ((3, 4, 5), ()),
    ((1, 7, 7, 65), (1, 2)),
    ((2, 3, 4, 5), (0, 2)),
    ((2, 1, 3, 2, 2, 3), (-1, 1, 2)),
    ((0, 3), (1,)),
    ((5003,), (0,)),
]


def along(function, values, axis):
    """`function` maps a list to a list."""
    lanes = np.moveaxis(values, axis, -1)
    results = [function(lane) for lane in lanes.reshape(-1, lanes.shape[-1]).tolist()]
    return np.moveaxis(np.reshape(results, (*lanes.shape[:-1], -1)), -1, axis)


def reduction(rng, element, operation, shape, axes, keep_dims=False):
    x = random(rng, shape, element)
    if operation is Operation.Prod:
        x = encoded(rng.choice([-1, 1], shape) * np.exp(rng.normal(0, 0.03, shape)).round(2) + 0.01, element)
    elif operation in LOGICAL:
        x = stored((rng.random(shape) < 0.05) ^ (operation is Operation.All), BOOL)
    reduced = [axis % len(shape) for axis in axes] or range(len(shape))
    real, values = np.zeros([1 if axis in reduced else size for axis, size in enumerate(shape)]), x.real
    for position in np.ndindex(*real.shape):
        lane = values[tuple(slice(None) if axis in reduced else i for axis, i in enumerate(position))]
        real[position] = REDUCTIONS[operation](lane.ravel().tolist())
    y = fitted(real if keep_dims else real.squeeze(tuple(reduced)), x)
    if operation is Operation.Mean:
        return case(
            f"{axes}", LayerType.Mean, ann.MeanDescriptor(axes, keep_dims), [x], y, steps=1, tolerance=5e-5
        )
    d = ann.ReduceDescriptor(axes, keep_dims, operation)
    return case(f"{operation.name}-{axes}", LayerType.Reduce, d, [x], y, steps=1, tolerance=5e-5)


def reductions(rng, element, operation):
    for index, (shape, axes) in enumerate(GEOMETRIES):
        if operation is not Operation.Prod or math.prod(shape) < 5000:
            yield reduction(rng, element, operation, shape, axes, keep_dims=index % 2 == 1)


def known(operation, element, values, expected):
    d, x = ann.ReduceDescriptor((-1,), False, operation), stored(values, element)
    return case(f"known-{operation.name}", LayerType.Reduce, d, [x], stored(expected, element))


def with_ties(rng, shape, element):
    return stored(rng.integers(0, 2 if element == BOOL else 9, shape), element)


def arg_min_max(rng, element, function, shape, axis, last=False, index_type=I32):
    x = with_ties(rng, shape, element)

    def find(lane):
        best = (max if function is ArgMinMaxFunction.Max else min)(lane)
        return [i for i, value in enumerate(lane) if value == best][-1 if last else 0]

    expected = stored(along(find, x.stored, axis).squeeze(axis), index_type)
    d = ann.ArgMinMaxDescriptor(function, axis, last)
    return case(f"{function.name}-{axis}-{last}", LayerType.ArgMinMax, d, [x], expected)


def top_k(rng, element, shape, k, axis=-1, largest=True, index_type=I32):
    x = with_ties(rng, shape, element)
    best = along(
        lambda lane: sorted(range(len(lane)), key=lane.__getitem__, reverse=largest)[:k], x.stored, axis
    )
    expected = stored(np.take_along_axis(x.stored, best, axis), element), stored(best, index_type)
    return case(f"{k}-{axis}-{largest}", LayerType.TopK, ann.TopKDescriptor(k, axis, largest), [x], *expected)


def cumulative_sum(rng, element, shape, axis, exclusive=False, reverse=False):
    def running(lane):
        parts = (lane[i + exclusive :] if reverse else lane[: i + 1 - exclusive] for i in range(len(lane)))
        return list(map(math.fsum, parts))

    x, d = random(rng, shape, element), ann.CumSumDescriptor(axis, exclusive, reverse)
    expected = encoded(along(running, x.real, axis), element)
    return case(f"{axis}-{exclusive}-{reverse}", LayerType.CumSum, d, [x], expected)


def special_values():
    nothing, rows = np.zeros((2, 0)), [[1] * 20 + [NAN] + [2] * 20, [-INF] * 41, [INF, -INF] + [0] * 39]
    yield known(Operation.Max, F32, rows, [NAN, -INF, INF])
    yield known(Operation.Min, F32, rows, [NAN, -INF, -INF])
    yield known(Operation.Sum, F32, rows, [NAN, -INF, NAN])
    yield known(Operation.Sum, I32, [[16777217, 2], [2**31 - 1, 1]], [16777219, -(2**31)])
    yield known(Operation.Mean, I32, [[-7, 0], [2**31 - 1, 2**31 - 3]], [-3, 2**31 - 2])
    yield known(Operation.Max, I64, [[2**60, 2**60 + 1]], [2**60 + 1])
    yield known(Operation.Prod, s8(), [[100] * 40 + [0]], [0])
    for operation, value in zip(Operation, (0, -INF, NAN, INF, 1, 0, 1), strict=True):
        yield known(operation, BOOL if operation in LOGICAL else F32, nothing, [value] * 2)
    x = stored([1, NAN, INF, NAN, -INF])
    for function in ArgMinMaxFunction:
        yield case("nan-wins", LayerType.ArgMinMax, ann.ArgMinMaxDescriptor(function), [x], stored(1, I32))
    yield case(
        "nan-first",
        LayerType.TopK,
        ann.TopKDescriptor(3),
        [x],
        stored([NAN, NAN, INF]),
        stored([1, 3, 2], I32),
    )
    yield case("none", LayerType.TopK, ann.TopKDescriptor(0), [x], stored([]), stored([], I32))
    yield case(
        "zeros-tie",
        LayerType.ArgMinMax,
        ann.ArgMinMaxDescriptor(ArgMinMaxFunction.Max),
        [stored([-0.0, 0])],
        stored(0, I32),
    )


def rankings(rng, element):
    for function, (shape, axis) in itertools.product(
        ArgMinMaxFunction, (((5, 21), -1), ((2, 70, 17), 1), ((1,), 0), ((1001,), 0))
    ):
        yield arg_min_max(rng, element, function, shape, axis)
    yield arg_min_max(rng, element, ArgMinMaxFunction.Max, (3, 9, 2), 1, last=True, index_type=I64)
    if element != BOOL:
        yield top_k(rng, element, (3, 70), 5)
        yield top_k(rng, element, (1100,), 300)
        yield top_k(rng, element, (2, 9, 3), 9, axis=1, largest=False, index_type=I64)


def running_sums(rng, element):
    for (shape, axis), flags in itertools.product(
        (((2, 300), -1), ((2, 5, 19), 1), ((1,), 0)), np.ndindex(2, 2)
    ):
        yield cumulative_sum(rng, element, shape, axis, *map(bool, flags))


def cases():
    rng = np.random.default_rng(10)
    for element, operation in (
        (F32, Operation.Mean),
        (F32, Operation.Max),
        (U8, Operation.Mean),
        (BOOL, Operation.Any),
    ):
        yield from reductions(rng, element, operation)
    for element, operation in ((F32, Operation.Prod), (F16, Operation.Sum), (S8, Operation.Min)):
        yield reduction(rng, element, operation, (3, 19), (1,))
    yield reduction(rng, F32, Operation.Sum, (3, 19, 2), (2,))
    yield reduction(rng, F16, Operation.Mean, (37, 2), (1,), keep_dims=True)
    yield from special_values()
    yield from rankings(rng, F32)
    yield arg_min_max(rng, U8, ArgMinMaxFunction.Max, (5, 21), -1)
    yield from running_sums(rng, F32)
    yield cumulative_sum(rng, I64, (3, 20), 1)


def sweep():
    rng = np.random.default_rng(11)
    for operation in Operation:
        for element in (BOOL,) if operation in LOGICAL else NUMBER:
            yield from reductions(rng, element, operation)
    for element in (*NUMBER, BOOL):
        yield from rankings(rng, element)
    for element in (F16, I32, I64):
        yield from running_sums(rng, element)
    d = ann.ReduceDescriptor()
    yield case("declared-as-one", LayerType.Reduce, d, [stored([[1, 2], [3, 4]])], stored([10]))
