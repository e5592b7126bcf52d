"""What a layer's lowering works with: its operands, and the program that it adds primitives to."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from armnn_py import DataType, InvalidArgumentError, LayerType, TensorInfo
from armnn_py.backend.weights import Derivation, Weight, WeightCache
from armnn_py.core.recipes import Step
from armnn_py.core.resources import MOST_ELEMENTS
from armnn_py.core.sizes import Trace, capacity, exceeds, same_sizes, typical
from armnn_py.core.sizes.dims import Size
from armnn_py.layers.quantized import along_axis, stored_value

from . import expr as ex
from .expr import Expr
from .primitives import Gather, Loop, Map, Primitive, Producer, Reduce
from .view import F32, I32, ITEM_SIZE, Buffer, View, name_of

T = TypeVar("T")
Lowering = TypeVar("Lowering", bound=Callable[..., View | Sequence[View]])
# The optional primitives that a backend has, each with the most rows for which it is the faster way.
# For `Fourier`, which all have, it is the most slots.
Offered = Mapping[type[Primitive], float]
LOWERINGS: dict[LayerType, Callable[..., Any]] = {}


def lowers(*layer_types: LayerType) -> Callable[[Lowering], Lowering]:
    """Registers `function(program, descriptor, out, *operands)`, which gives a view of the output.

    `out` is the output's TensorInfo; for a layer with several outputs, it and the result are lists.
    Layers whose outputs are all empty never get here.
    """

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(layer_types, function))
        return function

    return register


class Operand(NamedTuple):
    """A layer's input. `view` may have any strides; a lowering may reshape it while `info` stays."""

    program: Program
    view: View
    info: TensorInfo

    def viewed(self, view: View) -> Operand:
        return Operand(self.program, view, self.info)

    @property
    def stored(self) -> Expr:
        return ex.load(self.program.in_row_order(self.view))

    @property
    def steps(self) -> Expr:
        """A quantized tensor's int32 distances from its offset."""
        return self.stored.cast(I32) - self.program.numbers(along_axis(self.info.offset, self.info, np.int32))

    @property
    def real(self) -> Expr:
        """The values that layers compute with: float32, or plain float64, integers and booleans."""
        data_type = self.info.data_type
        if data_type.is_quantized:
            return self.steps.cast(F32) * self.program.numbers(
                along_axis(self.info.scale, self.info, np.float32)
            )
        if data_type is DataType.BFloat16:
            return (self.stored.cast(I32) << 16).bitcast(F32)
        return self.stored.cast(F32) if data_type is DataType.Float16 else self.stored


class Program:
    """Primitives in execution order. But for loops, all writes to a buffer come before its first read."""

    def __init__(self, weights: WeightCache, trace: Trace, offered: Offered) -> None:
        self.trace, self.offered = trace, offered
        self.primitives: list[Primitive] = []
        self.current_layers: tuple[Any, ...] = ()
        self._weights = weights
        self._dense_copies: dict[View, View] = {}

    def offers(self, kind: type[Primitive], rows: Size) -> bool:
        return typical(rows) <= self.offered.get(kind, 0)

    def emit(self, primitive: Primitive) -> View:
        if primitive.out.size:
            primitive.layers = self.current_layers
            self.primitives.append(primitive)
        return primitive.out

    def take_primitives(self) -> list[Primitive]:
        """Empties the program, for a backend that emits it again with changes."""
        taken, self.primitives, self._dense_copies = self.primitives, [], {}
        return taken

    @contextlib.contextmanager
    def loop(self, turns: Size) -> Iterator[Size]:
        """What is emitted meanwhile runs so many times, at least once. Gives the turn, from 0."""
        if turns == 1:
            yield 0
            return
        outer, copies = self.primitives, dict(self._dense_copies)
        body: list[Primitive] = []
        self.primitives = body
        yield self.trace.turn(turns)
        self.primitives, self._dense_copies = outer, copies
        if body:
            outer.append(Loop(body[-1].out, body, turns, layers=self.current_layers))

    def empty(self, shape: Sequence[int], dtype: str) -> View:
        if exceeds(math.prod(shape), MOST_ELEMENTS, "elements"):
            raise InvalidArgumentError(
                f"a tensor of shape {tuple(shape)} has more than {MOST_ELEMENTS} elements"
            )
        return View.of(Buffer(math.prod(shape) * ITEM_SIZE[dtype]), dtype, shape)

    def constant(self, value: np.ndarray | Weight, shared: bool = False) -> View:
        """A table for this plan alone, unless the model holds the array (`shared`)."""
        dense = value if isinstance(value, Weight) else np.require(value, requirements=["C", "A"])
        if shared and dense is not value:
            dense = self._weights.get([value], "dense", lambda: dense)
        return View.of(Buffer(value.nbytes, value=dense, shared=shared), name_of(value.dtype), value.shape)

    def cached(self, sources: Sequence[View], key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, shared by all plans of the model. It may depend only on these constants and the key."""
        if not all(view.buffer.shared for view in sources):
            return make()
        return self._weights.get(
            [view.buffer.value for view in sources], (key, *(v[1:] for v in sources)), make
        )

    def derived(self, sources: Sequence[View], key: Hashable, make: Callable[[], np.ndarray]) -> View:
        """A constant that is computed from other constants, once a model."""
        value = self.cached(sources, key, lambda: np.require(make(), requirements=["C", "A"]))
        return self.constant(value, shared=all(view.buffer.shared for view in sources))

    def note_derivation(
        self, array: np.ndarray, source: View, steps: Callable[[], Sequence[Step]] = list
    ) -> None:
        """For compiled files: the steps make the array from the values of a constant view."""
        if self._weights.derivations is not None and source.size and array is not source.buffer.value:
            offset, *strides = (x * source.item_size for x in (source.offset, *source.strides))
            view = "view", np.dtype(source.dtype).name, source.shape, strides, offset
            self._weights.derivations.append(Derivation(array, source.buffer.value, [view, *steps()]))

    def copied(self, view: View) -> View:
        """A constant view's values in a dense constant, once a model."""
        copy = self.derived([view], "dense", view.array)
        self.note_derivation(copy.buffer.value, view)
        return copy

    def numbers(self, values: np.ndarray) -> Expr:
        """Host-computed numbers as an operand of a formula."""
        if values.size == 1 or (values.size and (values == values.flat[0]).all()):
            return ex.scalar(values.flat[0], name_of(values.dtype))
        return ex.load(self.constant(values))

    def leading(self, count: Size, values: Callable[[int], np.ndarray]) -> View:
        """`values(count)`, for a vector that starts alike at any length."""
        return self.constant(values(capacity(count))).slice(0, 0, count)

    def counting(self, shape: Sequence[Size], dtype: str = I32) -> Expr:
        """0, 1, 2 and so on, laid out in `shape`."""
        return ex.load(
            self.leading(math.prod(shape), lambda count: np.arange(count, dtype=dtype)).reshape(shape)
        )

    def store(self, out: View, value: Expr | View) -> View:
        """Writes a formula, whose loads broadcast to `out`, or copies a view."""
        value = ex.load(value) if isinstance(value, View) else value
        assert value.dtype == out.dtype, (value.dtype, out.dtype)
        if any(
            node.op == "load" and not same_sizes(node.payload.shape, out.shape) for node in ex.nodes(value)
        ):
            value = ex.with_views(value, lambda view: view.broadcast(out.shape))
        return self.emit(Map(out, value))

    def map(self, shape: Sequence[int], value: Expr) -> View:
        """Computes a formula. Chains of maps, and maps after a producer, are fused later."""
        if value.op == "load":
            return value.payload.broadcast(tuple(shape))
        return self.store(self.empty(shape, value.dtype), value)

    def filled(self, shape: Sequence[int], value: float, data_type: DataType) -> View:
        return self.constant(stored_value(value, data_type)).broadcast(tuple(shape))

    def dense(self, view: View) -> View:
        if view.is_dense:
            return view
        if view not in self._dense_copies:
            if view.is_constant and view.size * view.item_size <= view.buffer.size:
                self._dense_copies[view] = self.copied(view)
            else:
                self._dense_copies[view] = self.store(self.empty(view.shape, view.dtype), view)
        return self._dense_copies[view]

    def in_row_order(self, view: View) -> View:
        """Copies a view whose last axis was transposed: a blocked copy beats strided loads."""
        strides = [stride for stride in view.strides if stride]
        return self.dense(view) if strides and strides[-1] != 1 and 1 in strides else view

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.try_reshape(shape) or self.dense(view).reshape(shape)

    def around(self, view: View, axis: int) -> View:
        """Dense, as [all before the axis, the axis, all after it]."""
        shape = view.shape
        return self.dense(view).reshape((math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))

    def produce(self, kind: type[Producer], shape: Sequence[int], accumulator: str, *fields: Any) -> View:
        """Emits a producer that stores its plain results in `shape`; the last axis is its columns."""
        out = self.empty(shape, accumulator)
        matrix = out if kind.keeps_batch else out.reshape((math.prod(shape[:-1]), shape[-1]))
        self.emit(kind(matrix, accumulator, ex.result(accumulator), *fields))
        return out

    def reduce(self, op: str, view: View, axes: Sequence[int], accumulator: str) -> View:
        """Reduces non-empty axes, which stay with size 1."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(view.shape))
        reduced = [axis for axis in sorted(axes) if view.shape[axis] != 1]
        if not reduced:
            return self.map(shape, ex.load(view).cast(accumulator))
        # Work in the order of memory, so that a transposed image is not copied first.
        order = sorted(range(len(shape)), key=lambda axis: -typical(view.strides[axis]))
        if not view.transpose(order).is_dense:
            order = list(range(len(shape)))
        before = order[: min(map(order.index, reduced))]
        after = [axis for axis in order[len(before) :] if axis not in reduced]
        middle = [axis for axis in order if axis in reduced]
        rows, length, columns = (math.prod(view.shape[a] for a in part) for part in (before, middle, after))
        x = self.dense(view.transpose(before + middle + after)).reshape((rows, length, columns))
        out = self.produce(Reduce, (rows, columns), accumulator, op, x)
        order = before + middle + after
        return out.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())

    def gather(self, view: View, axis: int, indices: View) -> View:
        """numpy's `take`."""
        x = self.around(view, axis)
        out = self.empty((x.shape[0], indices.size, x.shape[2]), view.dtype)
        self.emit(Gather(out, x, self.dense(indices).reshape((indices.size,))))
        return out.reshape(view.shape[:axis] + indices.shape + view.shape[axis + 1 :])
