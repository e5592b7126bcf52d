"""Gathers, ScatterNd and OneHot, against one index at a time."""

import itertools
import operator

import numpy as np
from conformance import ANY, BOOL, F32, I32, I64, NAN, NUMBER, S8, U8, case, fitted, random, stored

import armnn_py as ann
from armnn_py import LayerType
from armnn_py import ScatterNdFunction as Function

COMBINE = {
    Function.Update: lambda old, new: new,
    Function.Add: operator.add,
    Function.Sub: operator.sub,
    Function.Max: np.maximum,
    Function.Min: np.minimum,
    Function.Mul: operator.mul,
}


def coordinates(rng, shape, sizes, index_type=I32):
    """Valid ones, half of them counted from the end."""
    return stored(rng.integers(np.negative(sizes), sizes, shape), index_type)


def gather(rng, element, shape, axis, picks, batch_dims=0, index_type=I32):
    """`picks` is the shape of random indices, or a list of constant ones."""
    x, constant = random(rng, shape, element), isinstance(picks, list)
    indices = (
        stored(picks, index_type, True) if constant else coordinates(rng, picks, shape[axis], index_type)
    )
    at = axis % len(shape)
    result = np.zeros(shape[:at] + indices.stored.shape[batch_dims:] + shape[at + 1 :], x.stored.dtype)
    for batch in np.ndindex(*shape[:batch_dims]):
        result[batch] = x.stored[batch].take(indices.stored[batch], at - batch_dims)
    d = ann.GatherDescriptor(axis, batch_dims)
    return case(f"{axis}-{picks}", LayerType.Gather, d, [x, indices], stored(result, element), tolerance=0)


def gather_nd(rng, element, shape, picks, batch_dims=0, index_type=I32):
    x, end = random(rng, shape, element), batch_dims + picks[-1]
    indices = coordinates(rng, picks, np.array(shape[batch_dims:end], int), index_type)
    result = np.zeros(picks[:-1] + shape[end:], x.stored.dtype)
    for position in np.ndindex(*picks[:-1]):
        result[position] = x.stored[*position[:batch_dims], *indices.stored[position]]
    d = ann.GatherNdDescriptor(batch_dims)
    return case(f"{picks}", LayerType.GatherNd, d, [x, indices], stored(result, element), tolerance=0)


def gather_elements(rng, element, shape, axis, picks, index_type=I32):
    x, indices = random(rng, shape, element), coordinates(rng, picks, shape[axis], index_type)
    result = np.zeros(picks, x.stored.dtype)
    for position in np.ndindex(*picks):
        source = list(position)
        source[axis] = indices.stored[position]
        result[position] = x.stored[tuple(source)]
    d = ann.GatherElementsDescriptor(axis)
    return case(f"{axis}", LayerType.GatherElements, d, [x, indices], stored(result, element), tolerance=0)


def gathers(rng, element):
    for shape, axis, picks, *options in (
        ((9, 33), 0, (2, 5)), ((3, 40), -1, (37,), 0, I64), ((2, 5, 16), 1, ()), ((4, 3), 0, (0,)),
        ((2, 3, 4, 5), 2, (2, 6), 1), ((2, 3, 4), 2, (2, 3), 2, I64), ((2, 1, 2, 3, 1, 2), 3, (4,)),
        ((3, 7, 2), 1, [-1]), ((3, 7, 2), 1, [[0, 2], [4, 6]]), ((3, 7, 2), 1, [5, 1, 1]),
        ((3, 9, 2), 1, [[1, 3, 5], [2, 4, 6], [3, 5, 7]]), ((3, 9, 2), 1, [[1, 3, 5], [2, 4, 6], [4, 6, 8]]),
    ):  # fmt: skip
        yield gather(rng, element, shape, axis, picks, *options)
    for arguments in (
        ((4, 5, 17), (3, 6, 2)),
        ((4, 5), (2,), 0, I64),
        ((2, 3, 4), (2, 5, 1), 1),
        ((2, 3), (4, 0)),
    ):
        yield gather_nd(rng, element, *arguments)
    for arguments in (((3, 4, 5), 1, (2, 9, 4)), ((3, 20), -1, (3, 19), I64)):
        yield gather_elements(rng, element, *arguments)


def scatter(rng, element, function, shape, picks, from_zeros=False, index_type=I32):
    """More updates than places, so that their order matters."""
    x = random(rng, shape, element)
    indices = coordinates(rng, picks, np.array(shape[: picks[-1]], int), index_type)
    updates = random(rng, picks[:-1] + shape[picks[-1] :], element)
    moves = function is Function.Update
    result, changes = (data.stored.copy() if moves else data.real.copy() for data in (x, updates))
    if from_zeros:
        result[...] = x.info.offset if moves else 0
    for position in np.ndindex(*picks[:-1]):
        target = (*indices.stored[position], ...)
        result[target] = COMBINE[function](result[target], changes[position])
    expected = stored(result, element) if moves else fitted(result, x)
    inputs = [stored(shape, I32, constant=True) if from_zeros else x, indices, updates]
    d = ann.ScatterNdDescriptor(function, input_enabled=not from_zeros)
    return case(f"{function.name}-{picks}", LayerType.ScatterNd, d, inputs, expected, steps=1)


def scatters(rng, element, function):
    yield scatter(rng, element, function, (4, 19), (2, 3, 1))
    yield scatter(rng, element, function, (2, 3), (9, 2), from_zeros=True, index_type=I64)
    yield scatter(rng, element, function, (2, 3), (0, 1))
    yield scatter(rng, element, function, (2, 3), (2, 0))


def one_hot(element, axis, index_type=I32):
    rows = [[[0, 5, 5], [5, 5, 0]], [[5, 5, 5], [5, 5, 5]]]
    indices = stored([[0, 2], [-1, 3 if index_type == I32 else 2**32]], index_type)
    d, expected = (
        ann.OneHotDescriptor(3, axis, on_value=0, off_value=5),
        stored(np.moveaxis(rows, -1, axis), element),
    )
    return case(f"{axis}-{element}", LayerType.OneHot, d, [indices], expected)


def bad_indices():
    x, row, raises = stored(np.zeros((3, 4))), stored(np.zeros((1, 4))), {"raises": "out of range"}
    for index, index_type in ((3, I32), (-4, I32), (-(2**31), I32), (2**32, I64), (2**63 - 1, I64)):
        flat, nested = stored([index], index_type), stored([[index]], index_type)
        yield case(f"bad-{index}", LayerType.Gather, None, [x, flat], row, **raises)
        yield case(
            f"bad-constant-{index}", LayerType.Gather, None, [x, flat._replace(constant=True)], row, **raises
        )
        yield case(f"bad-{index}", LayerType.GatherNd, None, [x, nested], row, **raises)
        yield case(f"bad-{index}", LayerType.GatherElements, None, [x, nested], stored([[0]]), **raises)
        yield case(f"bad-{index}", LayerType.ScatterNd, None, [x, nested, row], x, **raises)
    # Inside the data as a flat position, but outside its own axis.
    yield case("bad-column", LayerType.GatherNd, None, [x, stored([0, 4], I32)], stored(0), **raises)
    yield case(
        "bad-in-batch",
        LayerType.Gather,
        ann.GatherDescriptor(1, 1),
        [x, stored([4, 0, 0], I32)],
        stored([0] * 3),
        **raises,
    )
    yield case("no-data", LayerType.Gather, None, [stored(np.zeros((0, 4))), stored([0], I32)], row, **raises)


def cases():
    rng = np.random.default_rng(14)
    yield from gathers(rng, F32)
    yield from gathers(rng, U8)
    for function in Function:
        yield scatter(rng, F32, function, (4, 19), (2, 3, 1))
    yield from scatters(rng, F32, Function.Add)
    yield scatter(rng, S8, Function.Update, (4, 19), (2, 3, 1))
    inputs = [stored([NAN, 1]), stored([[0], [1]], I32), stored([2, NAN])]
    yield case("nan", LayerType.ScatterNd, ann.ScatterNdDescriptor(Function.Max), inputs, stored([NAN, 1]))
    yield from (one_hot(F32, -1), one_hot(F32, 0))
    yield from bad_indices()


def sweep():
    rng = np.random.default_rng(15)
    for element in ANY:
        yield from gathers(rng, element)
    for function in Function:
        for element in ANY if function is Function.Update else NUMBER:
            yield from scatters(rng, element, function)
    for element, (axis, index_type) in itertools.product((*NUMBER, BOOL), ((-1, I32), (1, I64))):
        yield one_hot(element, axis, index_type)
