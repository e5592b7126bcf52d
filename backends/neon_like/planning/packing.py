"""Weights [*batch, taps, depth, columns] as [*batch, panels, taps, depth / group, width, group].

The last panel moves left to end with the columns; if there are fewer than its width, the rest is unused.
Constants are packed here, once a model. Other weights are packed by maps, in every run.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armnn_py.backend.memory import aligned_empty
from armnn_py.core.recipes import Step
from armnn_py.core.sizes import capacity, loose
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed, minimum

from ...lowering import expr as ex
from ...lowering.primitives import Product
from ...lowering.program import Program
from ...lowering.view import I32, ITEM_SIZE, View


class Panels(NamedTuple):
    first_column: int
    panels: Size
    width: int

    def starts(self, columns: int) -> list[int]:
        last = max(columns - self.width, 0)
        return [min(self.first_column + i * self.width, last) for i in range(self.panels)]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """[..., columns] as [..., panels * width]."""
        picks = np.add.outer(self.starts(values.shape[-1]), np.arange(self.width))
        return values.take(picks.ravel(), axis=-1, mode="clip")


def aligned(shape: tuple[int, ...], dtype: np.typing.DTypeLike) -> np.ndarray:
    return aligned_empty(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def pack_constant(
    matrix: np.ndarray, panels: Panels, dtype: str, group: int, order: tuple[int, ...] = ()
) -> np.ndarray:
    """The last two axes come out as one. `order` is a microkernel's."""
    *batch, taps, depth, columns = matrix.shape
    moved = dtype
    if group > 1:  # a group is moved as one element
        size = ITEM_SIZE[dtype] * group
        padded = np.empty((*batch, columns, taps, -(-depth // group) * group), dtype)
        padded[..., :depth], padded[..., depth:] = np.moveaxis(matrix, -1, -3), 0
        matrix = np.moveaxis(padded.view(moved := f"{'i' if size <= 8 else 'V'}{size}"), -3, -1)
    width, whole = panels.width, panels.panels - 1
    packed = aligned((*batch, panels.panels, *matrix.shape[-3:-1], width), moved)
    leading = matrix[..., panels.first_column : panels.first_column + whole * width]
    packed[..., :whole, :, :, :] = np.moveaxis(leading.reshape(*matrix.shape[:-1], whole, width), -2, -4)
    start = panels.starts(columns)[-1]
    packed[..., whole, :, :, :columns] = matrix[..., start : start + width]
    packed = packed.view(dtype)
    packed[..., whole, :, :, columns * group :] = 0
    if order:
        runs = packed.reshape(-1, len(order))
        runs[...] = runs[:, order]
    return packed


def packing_steps(
    packed: np.ndarray,
    shape: tuple[int, ...],
    offsets: np.ndarray,
    panels: Panels,
    group: int,
    order: tuple[int, ...] = (),
) -> list[Step]:
    """`pack_constant` as a recipe, from weights [matrices, columns, taps, depth] that still have offsets."""
    (matrices, columns, _, _), (taps, groups), width = shape, packed.shape[-3:-1], panels.width
    steps: list[Step] = [("cast", packed.dtype.name), ("reshape", shape)]
    if offsets.any():
        same = (offsets == offsets.flat[0]).all()
        steps.append(("add", -(offsets.flat[:1] if same else offsets.reshape(-1, columns, 1, 1))))
    padded = matrices, max(columns, width), taps, groups * group
    if padded != shape:  # AMX has the taps joined
        steps += [("reshape", (matrices, columns, taps, -1)), ("pad", padded)]
    if (picks := panels.spread(np.arange(padded[1], dtype=np.int32))).tolist() != list(range(padded[1])):
        steps.append(("take", 1, picks))
    steps += [
        ("reshape", (matrices, panels.panels, width, taps * groups, group)),
        ("transpose", (0, 1, 3, 2, 4)),
    ]
    if order:
        steps.append(("view", packed.dtype.name, (packed.size // len(order), len(order))))
        steps.append(("take", 1, np.array(order, np.int32)))
    return steps


def unpack_constant(packed: np.ndarray, panels: Panels, order: tuple[int, ...], matrix: np.ndarray) -> None:
    """Writes the panels' columns back into the matrix that `pack_constant` took."""
    depth, columns = matrix.shape[-2:]
    for panel, start in enumerate(panels.starts(columns)):
        own = packed[..., panel, :, :, :]
        if order:
            own = own.reshape(-1, len(order))[:, np.argsort(order)].reshape(own.shape)
        groups = own.reshape(*own.shape[:-1], panels.width, -1)[..., :columns, :].swapaxes(-1, -2)
        matrix[..., start : start + panels.width] = groups.reshape(*own.shape[:-2], -1, groups.shape[-1])[
            ..., :depth, :
        ]


def pack_at_run_time(
    program: Program, matrix: View, offsets: np.ndarray, width: int, dtype: str, group: int
) -> View:
    """`offsets` is [*batch, 1, 1, columns], or broadcasts to it. A group is 1, or a pair of int16."""
    *batch, taps, depth, columns = matrix.shape
    rank, count = len(matrix.shape), ceil_divide(columns, width)
    groups = depth if group == 1 else loose(ceil_divide(depth, group))
    packed = program.empty((*batch, loose(count), taps, groups, width), dtype if group == 1 else I32)
    zeros = program.constant(np.ascontiguousarray(offsets if is_fixed(columns) else offsets[..., :1]))
    zeros, lanes = zeros.broadcast(matrix.shape), minimum(width, columns)
    for first, panels, start in ((0, loose(count - 1), 0), (count - 1, 1, columns - lanes)):
        out = packed.slice(rank - 3, first, panels).slice(rank, 0, lanes)
        order = [*range(rank - 3), rank - 1, rank - 3, rank - 2, rank]
        source, zero = (
            view.strided(
                (*view.shape[:-1], panels, lanes), (*view.strides[:-1], s * width, s), s * start
            ).transpose(order)
            for view, s in ((matrix, matrix.strides[-1]), (zeros, zeros.strides[-1]))
        )

        def steps(k: int, length: int, source: View = source, zero: View = zero) -> ex.Expr:
            value, offset = (ex.load(view.slice(rank - 1, k, length, group)) for view in (source, zero))
            return value.cast(I32) - offset if offsets.any() else value

        if group == 1:
            program.store(out, steps(0, depth).cast(dtype))
            continue
        pairs, odd = loose(depth // 2), loose(depth % 2)
        low, high = (steps(k, pairs).cast(I32) for k in (0, 1))
        program.store(out.slice(rank - 1, 0, pairs), low & 0xFFFF | high << 16)
        program.store(out.slice(rank - 1, pairs, odd), steps(depth - 1, odd).cast(I32) & 0xFFFF)
    return packed


def without_bias(p: Product) -> tuple[ex.Expr, np.ndarray]:
    """The epilogue less the constant that it first adds to each column, and that constant."""
    columns = p.out.shape[-1]
    if not is_fixed(columns):
        return p.epilogue, np.zeros(capacity(columns), p.accumulator)
    users = [node for node in ex.nodes(p.epilogue) if any(arg.op == "result" for arg in node.args)]
    if len(users) == 1 and users[0].op == "add":
        result, addend = sorted(users[0].args, key=lambda arg: arg.op != "result")
        bias = None
        if addend.op == "scalar" and is_fixed(addend.payload):
            bias = (
                np.array([addend.payload], f"i{ITEM_SIZE[addend.dtype]}").view(addend.dtype).repeat(columns)
            )
        elif addend.op == "load" and not any(addend.payload.strides[:-1]):
            row = addend.payload.strided((columns,), addend.payload.strides[-1:])
            bias = row.array() if row.is_constant else None
        if bias is not None:
            return ex.transform(p.epilogue, lambda node: result if node is users[0] else node), bias
    return p.epilogue, np.zeros(columns, p.accumulator)
