"""A backend that runs the lowered, fused and scheduled primitives in numpy, and asserts their contracts.

It compiles nothing, so lowerings, fusion and views can be tested on far more cases than compiled kernels.
"""

import copy
import math

import numpy as np
from armnn_backends.lowering import butterflies, primitives
from armnn_backends.lowering.backend import LoweringBackend
from armnn_backends.lowering.expr import Expr, nodes, transform
from armnn_backends.lowering.fusion import fuse
from armnn_backends.lowering.placement import place_temporaries
from armnn_backends.lowering.view import ITEM_SIZE, Buffer
from armnn_backends.ref.resampling import resampled

import armnn_py as ann
from armnn_py.core.errors import INDEX_OUT_OF_RANGE
from armnn_py.core.sizes import Traced
from armnn_py.core.sizes.functions import RUN_FUNCTIONS


def _require_in_range(condition, value=None):
    if not np.all(condition):
        raise ann.InvalidArgumentError(INDEX_OUT_OF_RANGE)
    return value


def _in_float64(function):
    return lambda *args: function(*(np.asarray(arg, np.float64) for arg in args))


OPERATIONS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative,
    "abs": np.abs, "sqrt": np.sqrt, "rem": np.fmod, "lt": np.less, "le": np.less_equal, "eq": np.equal,
    "ne": np.not_equal, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift, "floor": np.floor, "ceil": np.ceil, "rint": np.rint,
    "trunc": np.trunc, "exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin, "cos": np.cos,
    "pow": np.power, "where": np.where, "check": _require_in_range,
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,
    "max": lambda a, b: np.where(a < b, b, a),
    "min": lambda a, b: np.where(b < a, b, a),
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "sigmoid": _in_float64(lambda x: 1 / (1 + np.exp(-x))),
    "normal_cdf": _in_float64(np.vectorize(lambda x: math.erfc(-x * 0.5**0.5) / 2)),
    "erf": _in_float64(np.vectorize(math.erf)),
}  # fmt: skip
REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
ARITHMETIC = {"float32", "float64", "int32", "int64"}


def _converted(values, dtype):
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        whole = np.trunc(values.astype(np.float64))
        assert ((limits.min <= whole) & (whole < float(limits.max + 1))).all(), "conversion out of range"
    return values.astype(dtype)


def _seen(x, window, positions, fill):
    """[N, rows, columns, KH, KW, C]: what each cell of each window sees."""
    indices = []
    for size, count, kernel, stride, dilation, (before, _) in zip(
        x.shape[1:3], positions[1:], *window, strict=True
    ):
        assert before >= 0
        index = np.add.outer(np.arange(count) * stride, np.arange(kernel) * dilation) - before
        indices.append(np.where((index >= 0) & (index < size), index, size))
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=fill)
    return padded[:, indices[0][:, None, :, None], indices[1][None, :, None, :]]


class Run:
    def __init__(self, offsets, ports):
        self.offsets, self.ports = offsets, ports
        self.arena = ports[-1].array.view(np.uint8)
        self.arena[:] = 0xA5

    def array(self, view):
        """numpy refuses a view that leaves its buffer."""
        assert view.size
        buffer = view.buffer
        if buffer.is_temporary:
            memory = self.arena[self.offsets[buffer] :][: buffer.size]
        else:
            memory = np.asarray(buffer.value) if buffer.port is None else self.ports[buffer.port].array
        strides = [stride * view.item_size for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, memory, view.offset * view.item_size, strides)

    def dense(self, view):
        assert view.is_dense
        return self.array(view)

    def evaluate(self, root, shape, result=None):
        values = {}
        for node in nodes(root):
            args = [values[arg] for arg in node.args]
            if node.op == "load":
                assert node.payload.shape == shape
                value = self.array(node.payload)
            elif node.op in ("literal", "scalar"):
                value = np.array(node.payload, f"i{ITEM_SIZE[node.dtype]}").view(node.dtype)
            elif node.op == "result":
                value = result
            elif node.op == "lookup":
                assert args[0].min() >= 0
                value = self.dense(node.payload).ravel()[args[0]]
            elif node.op in ("cast", "round"):
                value = _converted(np.rint(args[0]) if node.op == "round" else args[0], node.dtype)
            elif node.op == "bitcast":
                value = args[0].view(node.dtype)
            elif node.op == "saturate":
                value = np.clip(args[0], np.iinfo(node.dtype).min, np.iinfo(node.dtype).max)
            else:
                logical = node.op in ("and", "or", "xor", "not", "where", "check")
                assert logical or node.args[0].dtype in ARITHMETIC, (node.op, node.args[0].dtype)
                value = OPERATIONS[node.op](*args)
            values[node] = np.asarray(value).astype(node.dtype)
        return values[root]

    def execute(self, step):
        out = self.array(step.out)
        assert not any(np.shares_memory(out, self.array(view)) for view in step.reads())
        value = getattr(self, type(step).__name__)(step)
        if isinstance(step, primitives.Producer):
            columns = [n.payload.strides[-1] for n in nodes(step.epilogue) if n.op == "load"]
            assert set(columns) <= {0, 1} and (out.shape[-1] == 1 or step.out.strides[-1] == 1)
            value = self.evaluate(step.epilogue, out.shape, value.astype(step.accumulator).reshape(out.shape))
        elif not isinstance(step, primitives.Map | primitives.Fourier):
            assert step.out.is_dense
        assert value.dtype == out.dtype
        out[...] = value

    def Map(self, step):
        return self.evaluate(step.value, step.out.shape)

    def _factors(self, step, x, weights):
        """The weights have their columns last."""
        wide = np.float64 if step.accumulator == "float32" else np.int64
        return x.astype(wide) - step.x_offset, weights.astype(wide) - step.weight_offsets

    def MatMul(self, step):
        assert step.x.shape[-1] == 1 or step.x.strides[-1] == 1
        return np.matmul(*self._factors(step, self.array(step.x), self.array(step.weights)))

    def Convolution(self, step):
        x, weights = self._factors(step, self.dense(step.x), np.moveaxis(self.array(step.weights), 0, -1))
        seen = _seen(x, step.window, step.positions, 0)
        seen, weights = (a.reshape(*a.shape[:-1], step.groups, -1) for a in (seen, weights))
        return np.einsum("nyxhwgc,hwcgo->nyxgo", seen, weights)

    def Depthwise(self, step):
        x, weights = self._factors(step, self.dense(step.x), self.array(step.weights))
        return (_seen(x, step.window, step.positions, 0) * weights).sum((3, 4))

    def Pool(self, step):
        x = self.dense(step.x).astype(step.accumulator)
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        seen = _seen(x, step.window, step.positions, lowest if step.op == "max" else 0)
        return REDUCTIONS[step.op].reduce(seen, (3, 4))

    def Reduce(self, step):
        return REDUCTIONS[step.op].reduce(self.dense(step.x).astype(step.accumulator), 1)

    def Softmax(self, step):
        logits = self.dense(step.x).astype(np.float64) * step.beta
        logits -= logits.max(1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(1, keepdims=True))
        return logits if step.log else np.exp(logits)

    def Standardize(self, step):
        x = self.dense(step.x).astype(np.float64)
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + step.eps)

    def Bilinear(self, step):
        x = self.dense(step.x).astype(np.float32) - np.float32(step.x_offset)
        for axis, low, weight in (
            (2, step.column_low, step.column_weight),
            (1, step.row_low, step.row_weight),
        ):
            a, b = (x.take(self.dense(low) + shift, axis, mode="clip") for shift in (0, 1))
            x = a + (b - a) * self.dense(weight).reshape(-1, *[1] * (3 - axis))
        return x

    def Resample(self, step):
        return resampled(step.descriptor, *map(self.dense, (step.x, step.storage, step.rows, step.columns)))

    def Gather(self, step):
        x, indices = self.dense(step.x), self.dense(step.indices)
        _require_in_range((-x.shape[1] <= indices) & (indices < x.shape[1]))
        return x[:, indices]

    def Scatter(self, step):
        result = self.dense(step.out).copy()
        for index, row in zip(self.dense(step.indices), self.dense(step.updates), strict=True):
            assert index >= 0 and index.dtype == np.int32
            result[index] = row if step.op == "update" else OPERATIONS[step.op](result[index], row)
        return result

    def CumSum(self, step):
        return self.dense(step.x).cumsum(1, step.x.dtype)

    def Fourier(self, step):
        def numbers(view):
            assert view.dtype == "float32" and (view.shape[-1] == 1 or view.strides[-1] == 1)
            parts = np.ascontiguousarray(self.array(view), np.float64)
            return (parts.view(np.complex128) if view.shape[-1] == 2 else parts)[..., 0]

        assert butterflies.small_factors(step.length) is not None
        assert butterflies.Passes.of(step).size <= butterflies.LONGEST_PASSES
        x = numbers(step.x) * (numbers(step.before) if step.before else 1)
        transform = {
            ("complex", False): np.fft.fft, ("complex", True): np.fft.ifft,
            ("from real", False): np.fft.rfft, ("to real", True): np.fft.irfft,
        }[step.form.value, step.inverse]  # fmt: skip
        y = transform(x, step.length, norm="forward" if step.inverse else None)[..., : step.out.shape[3]]
        y = y * step.scale * (numbers(step.after) if step.after else 1)
        return np.stack([y.real, y.imag][: step.out.shape[4]], -1).astype(np.float32) + np.float32(0)

    def TopK(self, step):
        x = self.dense(step.x)
        assert step.x.dtype in ARITHMETIC
        keys = (-x if x.dtype.kind == "f" else ~x) if step.largest else x
        return np.lexsort((keys, ~np.isnan(x)), 1)[:, : step.out.shape[1]].astype(np.int32)

    def Suppress(self, step):
        boxes, result = self.dense(step.boxes), np.full(step.out.shape, -1, np.int32)

        def overlaps(a, b):
            common = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
            areas = [(box[2:] - box[:2]).prod() for box in (a, b)]
            return min(areas) > 0 and common / (sum(areas) - common) > np.float32(step.threshold)

        for number, (row, scores) in enumerate(zip(result, self.dense(step.scores), strict=True)):
            own, kept = boxes[number * len(boxes) // len(result)], []
            for box in np.argsort(-scores, kind="stable"):
                passes = len(kept) < len(row) and scores[box] > np.float32(step.least)
                if passes and not any(overlaps(own[box], own[other]) for other in kept):
                    kept.append(box)
            row[: len(kept)] = kept
        return result


class AtSize:
    """Copies primitives with numbers for their formulas, which it works out from the trace's atoms."""

    def __init__(self, sizes, offsets):
        self.sizes, self.turn, self.known, self.symbolic_offsets, self.offsets = sizes, 0, {}, offsets, {}

    def atom(self, atom):
        if atom.function in ("symbol", "turn"):
            return self.sizes[atom.arguments[0]] if atom.arguments else self.turn
        if atom not in self.known:
            self.known[atom] = RUN_FUNCTIONS[atom.function](*map(self, atom.arguments))
        return self.known[atom]

    def __call__(self, x):
        if isinstance(x, Traced):
            value = sum(f * math.prod(self.atom(x.trace.atoms[n]) for n in m) for m, f in x.terms)
            assert x.bounds[0] <= value <= x.bounds[1]
            return value
        if isinstance(x, tuple):
            return x._make(map(self, x)) if hasattr(x, "_make") else tuple(map(self, x))
        if isinstance(x, Buffer) and x.is_temporary:
            if x not in self.known:
                self.known[x] = Buffer(self(x.size))
                self.offsets[self.known[x]] = self(self.symbolic_offsets[x])
            return self.known[x]
        if isinstance(x, Expr):
            return transform(x, lambda e: Expr(e.op, e.dtype, e.args, self(e.payload)))
        if isinstance(x, primitives.Primitive):
            x = copy.copy(x)
            vars(x).update({name: self(value) for name, value in vars(x).items() if name != "layers"})
            if isinstance(x, primitives.Product):
                x.weight_offsets = x.weight_offsets[: x.out.shape[-1]]
        return x


class Interpreted:
    """Both the executable and its instance."""

    def __init__(self, fused):
        self.primitives, (self.offsets, self.workspace_bytes) = fused, place_temporaries(fused)

    def held_bytes(self):
        return {}

    def instantiate(self, memory):
        return copy.copy(self)

    def bind(self, sizes, ports):
        self.sizes, self.ports = sizes, ports

    def __call__(self):
        at_size = AtSize(self.sizes, self.offsets)
        run = Run(at_size.offsets, self.ports)
        with np.errstate(all="ignore"):
            for p in self.primitives:
                for at_size.turn in range(at_size(getattr(p, "turns", 1))):  # noqa: B020
                    for step in primitives.in_order([p]):
                        run.execute(at_size(step))


class Interpreter(LoweringBackend):
    id = "Interpreter"
    last_primitives = ()  # of the workload that was built last

    def compile(self, program, request):
        Interpreter.last_primitives = fuse(program.primitives)
        return Interpreted(Interpreter.last_primitives)


def register(monkeypatch):
    """For one test, so that others see only the installed backends."""
    monkeypatch.setitem(ann.backend.registry._registered, Interpreter.id, lambda: Interpreter)
    return Interpreter.id
