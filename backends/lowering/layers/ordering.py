"""Working in the order in which a tensor lies in memory, so that a transposed one is not copied first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from armnn_py import LayerType, TensorInfo
from armnn_py.core.sizes import same_sizes, typical
from armnn_py.layers.shapes import broadcast

from ..expr import Expr
from ..program import Operand, Program, lowers
from ..view import View

T = TypeVar("T")
Formula = TypeVar("Formula", bound=Callable[..., Expr])


class Order(NamedTuple):
    """A tensor's axes, from the outermost in memory to the innermost."""

    axes: tuple[int, ...]

    @classmethod
    def of(cls, *views: View) -> Order:
        """The order that most of the views' elements lie in; row-major wins a tie."""
        votes = Counter({tuple(range(len(views[0].shape))): 0})
        for view in views:
            votes[_axes_by_stride(view)] += 0 if view.is_constant else typical(view.size)
        return cls(votes.most_common(1)[0][0])

    def position(self, axis: int) -> int:
        return self.axes.index(axis % len(self.axes))

    def arrange(self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in self.axes)

    def enter(self, view: View) -> View:
        """A view of lower rank gains leading axes, as in broadcasting."""
        return view.broadcast((1,) * (len(self.axes) - len(view.shape)) + view.shape).transpose(self.axes)

    def leave(self, view: View) -> View:
        return view.transpose([self.axes.index(axis) for axis in range(len(self.axes))])


def _axes_by_stride(view: View) -> tuple[int, ...]:
    axes = range(len(view.shape))
    long = [axis for axis in axes if view.shape[axis] > 1]
    ordered = [axis for axis in view.memory_order() if axis in long]
    if ordered == long or view.strides[ordered[-1]] == 0:
        return tuple(axes)
    return (*(axis for axis in axes if axis not in long), *ordered)


def mapped(p: Program, formula: Callable[..., Expr], *operands: Operand, row_major: bool = False) -> View:
    """`formula(*operands)` for each element of the operands, which broadcast."""
    shape = broadcast(*[x.view.shape for x in operands])
    whole = [x.view for x in operands if same_sizes(x.view.shape, shape)]
    if row_major or all(view.is_dense for view in whole) or any(x.info.axis is not None for x in operands):
        return p.map(shape, formula(*operands))
    order = Order.of(*whole)
    value = formula(*(x.viewed(order.enter(x.view)) for x in operands))
    return order.leave(p.map(order.arrange(shape), value))


def maps(*layer_types: LayerType) -> Callable[[Formula], Formula]:
    """Registers an elementwise layer as `function(program, descriptor, out, *operands)`, giving a formula."""

    def register(function: Formula) -> Formula:
        @lowers(*layer_types)
        def lower(p: Program, d: Any, out: TensorInfo, *operands: Operand) -> View:
            return mapped(p, lambda *xs: function(p, d, out, *xs), *operands, row_major=out.axis is not None)

        return function

    return register
