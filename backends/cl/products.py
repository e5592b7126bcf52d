"""Matrix products and convolutions, as one implicit product. `kernels/operands.cl` gives the terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from armnn_py.core.sizes import common_factor, typical
from armnn_py.core.sizes.dims import Size, is_fixed

from ..lowering import expr as ex
from ..lowering.feeding import Fed, Reader
from ..lowering.primitives import BlockProduct, Convolution, Map, MatMul, Primitive, Reduce
from ..lowering.program import Program
from ..lowering.view import F16, F32, I16, I32, ITEM_SIZE, U8, View
from . import hopper
from .call import WIDEST_ACCESS, Call, access_width, formula_views, in_fewest_axes, tiles, without_axes
from .source import Traits
from .tilings import STEP_BYTES, Tiling, TilingProblem, cycles_a_turn, is_long, registers

# Puts `make()` on the device, once a model for these constants and this key.
Upload = Callable[[Sequence[View], Hashable, Callable[[], np.ndarray]], View]
_PADDED_BYTES = 4 * STEP_BYTES  # packed weights reach to a multiple of this along K, so reads need no guard
_FEW_ROWS = 8
_MOST_FED_PRODUCTS = 1 << 18  # for each unit: up to here a launch takes longer than computing x again
_MOST_FED_ELEMENTS = 1 << 13  # the same, for a softmax or a normalization, which reads x three times


def feeding_pays(p: Reader, traits: Traits) -> bool:
    if isinstance(p, MatMul | BlockProduct):
        one_row = typical(p.x.size) == typical(p.x.shape[-1])
        return one_row or typical(p.x.size * p.out.shape[-1]) <= _MOST_FED_PRODUCTS * traits.units
    return isinstance(p, Reduce) or typical(p.x.size) <= _MOST_FED_ELEMENTS * traits.units


def with_flat_filters(p: Convolution, program: Program) -> list[Primitive]:
    """One stride must walk a whole filter."""
    w = p.weights
    if w.try_reshape((w.shape[0], w.size // w.shape[0])) is not None:
        return [p]
    if w.is_constant:
        p.weights = program.derived([w], "dense", w.array)
        return [p]
    p.weights = program.empty(w.shape, w.dtype)
    return [Map(p.weights, ex.load(w), layers=p.layers), p]


class ImplicitProduct:
    """What all products do with their tiles, their x and their results. A subclass passes the weights."""

    problem: TilingProblem
    whole_k: Size  # of all parts together
    packed = False
    has_constant_weights = True
    parts = 1  # of K; `problem` then has a matrix for each

    def __init__(
        self, p: MatMul | Convolution | BlockProduct, fed: Fed | None, traits: Traits, upload: Upload
    ):
        self.p, self.fed, self.traits, self._upload = p, fed, traits, upload

    def _x_width(self, depth: int) -> int:
        p, x = self.p, self.p.x
        if isinstance(p, Convolution):
            aligned = common_factor(p.weights.shape[3], x.offset)
        else:
            aligned = common_factor(x.shape[-1], x.offset, *x.strides[:-1])
        width = math.gcd(aligned, depth, WIDEST_ACCESS // x.item_size)
        return access_width([x, *ex.loaded(self.fed.value)], width) if self.fed else width

    def _pass_operands(self, call: Call, run: int) -> ex.Expr:
        """Gives the epilogue."""
        raise NotImplementedError

    def call(self, tiling: Tiling) -> Call:
        p, (matrices, m, n, k, depth, _, mma, *_) = self.p, self.problem
        statistic = self.fed and self.fed.statistic
        files = ["mma"] * mma + ["staging"] * tiling.is_staged + ["team"] * bool(statistic) + ["operands"]
        in_warpgroups = tiling.kernel == "warpgroups"
        files += ["fragments"] * mma + ["warpgroups" if in_warpgroups else "pipeline"] * tiling.is_staged
        kernel = "halves" if self.problem.half_sums and tiling.kernel == "direct" else tiling.kernel
        call = Call(self.traits, *files, f"product_{kernel}", group=tiling.group)
        if kernel == "halves":
            call.define(HALF_SUMS=True)
        if in_warpgroups:
            call.generated.append(hopper.product_function(tiling.tile_n))
        run = 8 if mma else tiling.item_n if tiling.kernel == "direct" else 4
        call.accumulates(p.accumulator)
        call.define(
            **{name.upper(): value for name, value in zip(tiling._fields[1:], tiling[1:], strict=True)}
        )
        call.define(RUN=run, DEPTH=depth, MMA=mma, PACKED=self.packed, CONVOLUTION=isinstance(p, Convolution))
        call.define(LONG_SUMS=p.accumulator == F32 and is_long(k, tiling.slices, mma))
        guarded = tiling.kernel not in ("tiled", "warpgroups") or not is_fixed(k)
        call.define(WHOLE_ROUNDS=not guarded and self.whole_k % tiling.round_of_k(self.problem) == 0)
        call.define(MANY_MATRICES=not is_fixed(matrices) or matrices > 1 or not self.traits.gpu)
        call.define(UNROLL_STORES="UNROLL" if self.traits.gpu else '_Pragma("nounroll")')
        call.define(SIGN_BITS="(int)0x80808080" if self.packed and p.x.dtype == U8 else 0)
        call.define(PARTS=self.parts, PART_K=k if self.parts > 1 else 0)
        call.numbers(M=m, N=n)
        panel = 32 if mma else run
        if self.traits.gpu and p.accumulator == F32 and self.has_constant_weights and n % panel == 0:
            call.define(REPEATED=panel)
        call.takes_x(p.x, self.fed.value if self.fed else None, self._x_width(depth))
        if statistic:
            call.define(TEAM=call.group, SPACING=1)
            call.computes("TERMS", statistic.value, access_width([p.x, *ex.loaded(statistic.value)], 4))
            call.continues_with("statistic", statistic.reader.epilogue)
        if isinstance(p, Convolution):
            call.slides(p.x, p.window, p.positions)
            call.constants(CHANNELS=p.x.shape[3], TAP_DEPTH=p.weights.shape[3])
        elif not self.fed:
            call.numbers(X_STEP=p.x.strides[-2])
            call.index_by({"X_MATRIX": in_fewest_axes([without_axes(p.x, 2)])[0]})
        epilogue = self._pass_operands(call, run)
        width = common_factor(n, access_width(formula_views(p.out, epilogue), run)) if self.traits.gpu else 1
        call.finish_with(p.out, epilogue, min(width, 4) if tiling.slices > 1 else width)
        call.groups = matrices * tiles(m, tiling.tile_m) * tiles(n, tiling.tile_n)
        self._note_needs(call, tiling)
        return call

    def _note_needs(self, call: Call, tiling: Tiling) -> None:
        example, k = TilingProblem(*map(typical, self.problem)), self.problem.k
        call.registers, call.cycles = registers(tiling, example), cycles_a_turn(tiling, example, self.traits)
        if tiling.kernel == "warpgroups":  # a shallow product leaves room for more work-groups
            if is_fixed(k):
                tiling = tiling._replace(steps=min(tiling.steps, tiles(k, tiling.round_of_k(example))))
            call.define(USED_STAGES=tiling.steps)
        call.local_bytes = tiling.local_bytes(example.sum_bytes)


class ProductOfBlocks(ImplicitProduct):
    """Codes are widened as they are read. A few rows take all that a word has at once."""

    p: BlockProduct

    def __init__(self, p: BlockProduct, fed: Fed | None, traits: Traits, upload: Upload) -> None:
        super().__init__(p, fed, traits, upload)
        (m, k), n = p.x.shape, p.out.shape[1]
        self.whole_k = k
        self.problem = TilingProblem(
            1, m, n, k, 8 if typical(m) <= _FEW_ROWS or not traits.gpu else 4, 4, False
        )

    def _pass_operands(self, call: Call, run: int) -> ex.Expr:
        p, (n, blocks, size) = self.p, self.p.codes.shape
        columns = tiles(n, run) * run
        call.define(BITS=p.bits)
        call.constants(K=self.problem.k, BLOCK_WORDS=size // 4, W_COLUMNS=columns)
        call.offset_of_x(p.x, 0)
        words = View.of(p.codes.buffer, I32, (n, blocks * size // 4))
        for name, view in {"W": words, "SCALES": p.scales, "ZEROS": p.zeros}.items():
            if view:

                def by_columns(view: View = view) -> np.ndarray:
                    return np.pad(view.array().reshape(n, -1).T, [(0, 0), (0, columns - n)])

                call.tensor(name, self._upload([view], ("by columns", run), by_columns), run)
        return p.epilogue


class PlainProduct(ImplicitProduct):
    p: MatMul | Convolution

    def __init__(
        self, p: MatMul | Convolution, fed: Fed | None, traits: Traits, upload: Upload, parts: int = 1
    ) -> None:
        super().__init__(p, fed, traits, upload)
        x, w = p.x, p.weights
        if isinstance(p, Convolution):
            filters = w.shape[0] // p.groups
            w = w.reshape((p.groups, filters, w.size // w.shape[0])).transpose((0, 2, 1))
        self.weights, self.has_constant_weights = w, w.is_constant  # [*matrices, K, N]
        self.packed = (
            bool(traits.dot and w.is_constant and x.item_size == w.item_size == 1) and p.accumulator == I32
        )
        mma = traits.mma and (self.packed or x.dtype == w.dtype == F16)
        depth = WIDEST_ACCESS // x.item_size if self.packed or mma else 4 if traits.gpu else 1
        *matrices, k, n = w.shape
        self.whole_k, self.parts = k, parts
        # Staged operands are copied as they lie, at least a word at a time.
        as_they_lie = w.is_constant and not fed and (mma or x.dtype == w.dtype == F32)
        staged = traits.staging and as_they_lie and self._x_width(depth) * x.item_size >= 4
        sizes = math.prod(matrices), p.out.shape[-2] // parts, n, k, depth, ITEM_SIZE[p.accumulator]
        warpgroups = traits.warpgroups and staged and mma and not self.packed
        half_sums = traits.half_sums and not mma and w.is_constant and x.dtype == w.dtype == F16
        self.problem = TilingProblem(*sizes, mma, staged, warpgroups, half_sums).in_parts(parts)

    def _pass_operands(self, call: Call, run: int) -> ex.Expr:
        p, constant = self.p, self.weights.is_constant
        (call.constants if constant else call.numbers)(K=self.whole_k)
        call.offset_of_x(p.x, p.x_offset)
        epilogue = p.epilogue
        if self.packed:
            call.define(DOT=self.traits.dot)
            epilogue = self._settle_offsets(call)
        w = self._pass_constant_weights(call, run) if constant else self._pass_weights(call, run)
        call.index_by({"W_MATRIX": in_fewest_axes([without_axes(w, 2)])[0]})
        return epilogue

    def _pass_weights(self, call: Call, run: int) -> View:
        """Weights that arrive at run time are read where they lie."""
        w = self.weights
        along = w.transpose((*range(len(w.shape) - 2), -1, -2)) if self.problem.mma else w
        width = access_width([along], run) if self.traits.gpu and along.strides[-1] else 1
        call.tensor("W", w, width)
        call.numbers(W_COLUMNS=w.shape[-1], W_STEP_K=w.strides[-2], W_STEP_N=w.strides[-1])
        if self.p.accumulator != F32:
            call.tensor("W_OFFSETS", self._constant("offsets", lambda: self.p.weight_offsets))
        return w

    def _pass_constant_weights(self, call: Call, run: int) -> View:
        mma, matrices = self.problem.mma, self.weights.shape[:-2]
        w = self._constant(
            ("weights", mma, self.packed, run), self._fragments if mma else lambda: self._rows(run)
        )
        call.tensor("W", w, 1 if mma else run)
        if mma:
            call.define(W_IN_FRAGMENTS=True, W_STEP_K=w.shape[-1] * w.item_size // (32 * STEP_BYTES))
            call.numbers(W_COLUMNS=32 * w.shape[-2])
        else:
            call.define(W_STEP_N=1, W_STEP_K="W_COLUMNS")
            call.constants(W_COLUMNS=w.shape[-1])
        return w.broadcast(matrices + w.shape[-2:])

    def _constant(self, what: Hashable, make: Callable[[], np.ndarray]) -> View:
        sources = [self.weights] if self.weights.is_constant else []
        return self._upload(sources, (what, self.p.accumulator, self.p.weight_offsets.tobytes()), make)

    def _values(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights, with repeated matrices taken once, and their offsets. Packed bytes are signed."""
        w = self.weights
        values = w.array()[tuple(slice(None if stride else 1) for stride in w.strides[:-2])]
        offsets = self.p.weight_offsets.reshape(
            (-1, 1, w.shape[-1]) if isinstance(self.p, Convolution) else -1
        )
        if self.packed and w.dtype == U8:
            return (values ^ 0x80).view(np.int8), offsets - 128
        return values, offsets

    def _padded(self, columns: int) -> np.ndarray:
        """With N a multiple of `columns`, and K filled up with weights that stand for zero."""
        values, offsets = self._values()
        *matrices, k, n = values.shape
        if not self.packed and self.p.accumulator != F32:
            values = (values - offsets).astype(I16 if values.itemsize == 1 else self.p.accumulator)
        multiple = _PADDED_BYTES // values.itemsize if self.packed or self.problem.mma else 1
        padded = np.zeros(
            (*matrices, tiles(k, multiple) * multiple, tiles(n, columns) * columns), values.dtype
        )
        padded[..., :k, :n] = values
        if self.packed:
            padded[..., k:, :n] = offsets
        return padded

    def _rows(self, run: int) -> np.ndarray:
        """[*matrices, words of K, N]"""
        padded = self._padded(run)
        if not self.packed:
            return padded
        *matrices, k, n = padded.shape
        return np.ascontiguousarray(padded.reshape(*matrices, k // 4, 4, n).swapaxes(-1, -2)).view(I32)[
            ..., 0
        ]

    def _fragments(self) -> np.ndarray:
        """[*matrices, panels, a panel as `fragments.cl` has it]"""
        padded, depth = self._padded(32), self.problem.depth
        *matrices, k, n = padded.shape
        # K is (step, t, element); a column is (panel, g // 2, instruction, g % 2).
        split = padded.reshape(-1, k // (4 * depth), 4, depth, n // 32, 4, 4, 2)
        return split.transpose(0, 4, 1, 6, 5, 7, 2, 3).reshape(*matrices, n // 32, -1)

    def _settle_offsets(self, call: Call) -> ex.Expr:
        """sum((x - a) * (w - b)) = sum(x * w) - b * sum(x) - a * sum(w - b). The last is known by now."""
        p = self.p
        offsets = p.weight_offsets - (128 if self.weights.dtype == U8 else 0)
        if offsets.any():
            call.tensor("W_OFFSETS", self._constant("signed offsets", lambda: offsets))
        x_offset = p.x_offset - (128 if p.x.dtype == U8 else 0)
        if x_offset == 0:
            return p.epilogue

        def column_terms() -> np.ndarray:
            values, offsets = self._values()
            sums = values.sum(-2, np.int64, keepdims=True) - values.shape[-2] * offsets.astype(np.int64)
            return (x_offset * sums).astype(I32)

        terms = self._constant(("column terms", x_offset), column_terms)
        terms = terms.reshape((terms.size,)) if isinstance(p, Convolution) else terms
        term = ex.load(terms.broadcast(p.out.shape))
        return ex.transform(p.epilogue, lambda node: node - term if node.op == "result" else node)
