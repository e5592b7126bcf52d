"""Traced sizes against plain integers: where the guards pass, a computation gives the same."""

import operator

import numpy as np
import pytest

from armnn_py.compiler.memory_plan import Lifetime, plan_memory
from armnn_py.core.sizes import Trace, dims
from armnn_py.core.sizes.formulas import Formulas, Table

ARITHMETIC = [operator.add, operator.sub, operator.mul, dims.minimum, dims.maximum] * 2 + [
    lambda a, b: a // dims.maximum(b, 1),
    lambda a, b: a % dims.maximum(b, 1),
    lambda a, b: dims.apply("truncate_divide", a, dims.maximum(b, 1)),
    lambda a, b: dims.apply("where", dims.apply("less", a, b), a, dims.apply("equal", a, b)),
    lambda a, b: dims.apply("truncate", dims.apply("float_multiply", a, 0.3)),
    lambda a, b: a if a == b else b + 1,
    lambda a, b: a - 1 if a <= b else abs(b),
]


def compute(seed, symbols):
    rng, values = np.random.default_rng(seed), [*symbols, 1, 2, 3, -4]
    for _ in range(12):
        function, a, b = (items[rng.integers(len(items))] for items in (ARITHMETIC, values, values))
        values.append(function(a, b))
    return values


@pytest.mark.parametrize("seed", range(200))
def test_formulas_give_what_integers_give(seed):
    rng, trace = np.random.default_rng(seed), Trace()
    example = rng.integers(2, 6, 2).tolist()
    traced = compute(seed, list(map(trace.symbol, example)))
    formulas, table = Formulas.of(trace, traced, guarded=True), Table.of(trace, traced)
    assert formulas.evaluate(example) is not None
    for sizes in [example, *rng.integers(0, 20, (30, 2)).tolist()]:
        if (values := formulas.evaluate(sizes)) is not None:
            assert list(values) == compute(seed, sizes)
            filled = table.fixed.copy()
            filled[table.positions] += table.changes(sizes)
            assert filled.tolist() == list(values)


@pytest.mark.parametrize("seed", range(40))
def test_blocks_that_are_alive_together_overlap_at_no_size(seed):
    rng, trace = np.random.default_rng(seed), Trace()
    a, b = trace.symbol(20), trace.symbol(9)
    sizes = [300, 40 * a, 128 * b, 3 * a * b, a * a, 500 * (a // 8)]
    firsts = rng.integers(0, 20, 30).tolist()
    blocks = [Lifetime(sizes[rng.integers(6)], first, first + int(rng.integers(5))) for first in firsts]
    offsets, total = plan_memory(dict(enumerate(blocks)))
    places = Formulas.of(
        trace, [total, *(n for i, x in enumerate(blocks) for n in (offsets[i], offsets[i] + x.size))]
    )
    for example in rng.integers(2, 37, (10, 2)).tolist():
        total, *edges = places.evaluate(example)
        spans = list(zip(edges[::2], edges[1::2], blocks, strict=True))
        for i, (start, end, block) in enumerate(spans):
            assert start % 128 == 0 and end <= total
            for other_start, other_end, other in spans[:i]:
                together = block.first <= other.last and other.first <= block.last
                assert not (together and max(start, other_start) < min(end, other_end))
