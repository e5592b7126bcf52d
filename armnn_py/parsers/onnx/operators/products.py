"""Matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter

from .... import layers
from ....core.errors import require
from ....core.sizes import dims
from ....layers import LayerType
from ....layers.shapes import broadcast
from ...blocks import dequantized_product
from ...values import Value
from ..table import operator


@operator("MatMul")
def _matmul(a: Value, b: Value) -> Value:
    return dequantized_product(a, b, 0) or a @ b


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(a.rank >= 1 and b.rank == 2, f"shapes {a.shape} and {b.shape} are not matrices")
    a, c = a.move_axis(-1, -2) if transA and a.rank > 1 else a, c if beta else None
    units = b.shape[0 if transB else 1]
    bias = (
        [c.reshape((units,))] if c and (alpha, beta) == (1, 1) and c.shape in ((units,), (1, units)) else []
    )
    descriptor = layers.FullyConnectedDescriptor(transpose_weight_matrix=bool(transB), keep_dims=a.rank != 2)
    require(
        dims.may_equal(a.shape[-1], b.shape[bool(transB)]), f"shapes {a.shape} and {b.shape} do not multiply"
    )
    if y := dequantized_product(a, b, int(bool(transB))):
        bias = []
    else:
        y = a.then(LayerType.FullyConnected, descriptor, b, *bias)
    y = y if alpha == 1 else y * alpha
    return y if bias or not c else y + (c if beta == 1 else c * beta)


@operator("com.microsoft.FusedMatMul")
def _fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = a.move_axis(0, -2) if transBatchA else a, b.move_axis(0, -2) if transBatchB else b
    y = (a.move_axis(-1, -2) if transA and a.rank > 1 else a) @ (
        b.move_axis(-1, -2) if transB and b.rank > 1 else b
    )
    return y if alpha == 1 else y * alpha


def _labels(term: str, rank: int) -> list[str]:
    """A letter for each axis. Those of the ellipsis are digits, counted from its end."""
    require(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term), f"{term!r} is not a term of an equation")
    before, ellipsis, after = term.partition("...")
    unnamed = rank - len(before + after)
    require(unnamed == 0 or (ellipsis and unnamed > 0), f"the term {term!r} does not fit rank {rank}")
    return [*before, *map(str, reversed(range(unnamed))), *after]


def _arranged(x: Value, labels: list[str], order: list[str]) -> Value:
    return x.transpose(map(labels.index, order))


def _diagonals(x: Value, labels: list[str]) -> tuple[Value, list[str]]:
    for label in [label for label, count in Counter(labels).items() for _ in range(count - 1)]:
        pair = [axis for axis, other in enumerate(labels) if other == label][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        x = x.transpose(rest + pair)
        size = x.shape[-1]
        x = x.reshape((*x.shape[:-2], size * size))
        x = x.take(x.builder.range(size) * (size + 1), x.rank - 1)
        labels = [labels[axis] for axis in rest] + [label]
    return x, labels


def _summed(x: Value, labels: list[str], needed: list[str]) -> tuple[Value, list[str]]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.sum(axes, keep=False), [label for label in labels if label in needed]


def _contracted(
    a: Value, left: list[str], b: Value, right: list[str], needed: list[str]
) -> tuple[Value, list[str]]:
    (a, left), (b, right) = _summed(a, left, needed + right), _summed(b, right, needed + left)
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + inner + columns)
    n, row_end, inner_end = len(batch), len(batch + rows), len(batch + inner)
    height, width, depth = (
        a.shape[n:row_end],
        b.shape[inner_end:],
        broadcast(a.shape[row_end:], b.shape[n:inner_end]),
    )
    a = a.broadcast((*a.shape[:row_end], *depth)).reshape((*a.shape[:n], math.prod(height), math.prod(depth)))
    b = b.broadcast((*b.shape[:n], *depth, *width)).reshape(
        (*b.shape[:n], math.prod(depth), math.prod(width))
    )
    product = a @ b if inner else a * b
    return product.reshape((*product.shape[:n], *height, *width)), batch + rows + columns


@operator("Einsum")
def _einsum(*inputs: Value, equation: str) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    require(len(sources.split(",")) == len(inputs), f"{equation!r} does not have {len(inputs)} operands")
    terms = [_labels(term, x.rank) for term, x in zip(sources.split(","), inputs, strict=True)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        target = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and label.isalpha()))
    unnamed = sum(map(str.isdigit, counts)) if "..." in target else 0
    result = _labels(target, len(target.replace("...", "")) + unnamed)
    require(
        len(set(result)) == len(result) and set(result) <= counts.keys(), f"{equation!r} has a bad result"
    )
    (x, labels), *others = (_diagonals(x.widened(), term) for x, term in zip(inputs, terms, strict=True))
    for index, other in enumerate(others):
        x, labels = _contracted(
            x, labels, *other, result + [label for term in terms[index + 2 :] for label in term]
        )
    return _arranged(*_summed(x, labels, result), result).narrowed(inputs[0].dtype)
