"""A call of one kernel: its source, its arguments and its size. `kernels/common.cl` is its other half."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armnn_py import UnsupportedError
from armnn_py.core.sizes import Trace, common_factor, same, typical
from armnn_py.core.sizes.dims import Size, ceil_divide, is_fixed
from armnn_py.layers.window import Window

from ..lowering import expr as ex
from ..lowering.expr import Expr
from ..lowering.view import F16, F32, F64, I32, I64, ITEM_SIZE, Buffer, View, collapse
from .formula import C_TYPES, print_formula
from .source import LANES, Source, Traits

WIDEST_ACCESS = 16  # bytes
_BITS = {
    1: "uchar",
    2: "ushort",
    4: "uint",
    8: "uint2",
    16: "uint4",
    32: "uint8",
    64: "uint16",
    128: "ulong16",
}
_EXTREMES = {F32: ("-INFINITY", "INFINITY"), I32: ("INT_MIN", "INT_MAX"), I64: ("LONG_MIN", "LONG_MAX")}
_EXTREMES[F64] = _EXTREMES[F32]


def tiles(size: Size, tile: int) -> Size:
    return ceil_divide(size, tile)


def power_of_two(at_most: Size) -> int:
    """Of a free size, for its example."""
    return 1 << max(int(typical(at_most)), 1).bit_length() - 1


def access_width(views: Sequence[View], most: int) -> int:
    """How many elements of a row, up to a power of two, every view can move in aligned accesses."""
    width = common_factor(most, views[0].shape[-1])
    for view in views:
        if view.strides[-1]:
            width = common_factor(width, view.offset, *view.strides[:-1]) if view.strides[-1] == 1 else 1
    return width


def formula_views(out: View, value: Expr) -> list[View]:
    return [out, *ex.loaded(value)]


class BufferArgument(NamedTuple):
    """A buffer among a kernel's arguments, and the number that tells at which element a view starts."""

    buffer: Buffer
    position: int
    item_size: int
    start: int


class Call(Source):
    """Numbers travel in vectors of ints, because a driver's time for a launch grows with its arguments.

    Setting an argument takes as long as a third of a launch. So where every run may bring other sizes
    (`sizes_in_memory`), kernels read their numbers from one table on the device, which is written once.
    """

    def __init__(self, traits: Traits, *files: str, group: int | None = None) -> None:
        super().__init__(traits, *files, group=group)
        self.pointers: list[BufferArgument] = []
        self.lanes: list[Size] = []  # the numbers
        self.wide: list[int] = []  # those of 64 bits; the next lane gets the upper half
        self.vectors: list[int] = []  # the position of each LANES of them
        self.table: int | None = None  # or the table's, which is followed by that of their place in it
        self.status: int | None = None  # the position of the word that is set when an index is out of range
        self.counter: int | None = None  # and that of a chain's counters
        self.groups: Size = 0
        self.waits = True  # or, in a chain, it starts with the link before it
        self.registers, self.cycles = 48, 3000.0  # roughly: of a work-item, and of a work-group's life
        self._finish_end = self._finish_width = 0  # of the latest `finish`
        self._memories: dict[object, tuple[str, int]] = {}  # the pointers' names and positions
        self._turns: Trace | None = None

    def takes_turns(self, trace: Trace) -> None:
        """From here on, numbers may be linear in a loop's turn. The kernel counts that itself, as TURN."""
        self._turns, self.variables["TURN"] = trace, "int"

    @property
    def argument_bytes(self) -> int:
        return 4 * LANES * len(self.vectors) + 8 * len(self.parameters)

    def fits(self) -> bool:
        """For a kernel whose needs grow with the number of its parts."""
        arguments = self.argument_bytes + 4 * LANES * len(self.vectors)
        return arguments <= self.traits.parameter_bytes and self.local_bytes <= self.traits.local_bytes

    def for_items(self, count: int) -> Call:
        """Launches at least `count` work-items; the kernel leaves out those from ITEMS on."""
        self.numbers(ITEMS=count)
        self.groups = tiles(count, self.group)
        return self

    def numbers(self, **values: float) -> None:
        """Passes ints and floats at run time."""
        for name, value in values.items():
            if isinstance(value, float):
                with np.errstate(over="ignore"):
                    self._pass(name, np.float32(value).view(np.int32).item())
                self.defines[name] = f"as_float({self.defines[name]})"
            elif -(2**31) < value < 2**31:
                self._pass(name, value)
            else:
                raise UnsupportedError(
                    f"GpuAcc indexes with 32 bits, which cannot hold {name.lower()} {value}"
                )

    def constants(self, **values: int) -> None:
        """Sizes that seldom change with a model's input shape. Unless they do, a GPU has them compiled in."""
        for name, value in values.items():
            (self.define if self.traits.gpu and is_fixed(value) else self.numbers)(**{name: value})

    def _declare(self, name: str, type_name: str) -> int:
        self.parameters[name] = type_name
        return len(self.parameters) - 1

    def _lane(self, value: Size) -> str:
        number = len(self.lanes)
        self.lanes.append(value)
        if self.traits.sizes_in_memory:
            if self.table is None:
                self.table = self._declare("NUMBERS", "global const int *")
                self._declare("FIRST_NUMBER", "int")
            return f"(NUMBERS + FIRST_NUMBER)[{number}]"
        if number % LANES == 0:
            self.vectors.append(self._declare(f"NUMBERS{number // LANES}", "int16"))
        return f"NUMBERS{number // LANES}.s{number % LANES:x}"

    def _pass(self, name: str, value: Size, wide: bool = False) -> int:
        value, step = self._turns.by_turn(value) if self._turns else (value, 0)
        number, text = len(self.lanes), self._lane(value)
        if wide:
            self.wide.append(number)
            text = f"(long)((ulong){self._lane(0)} << 32 | (uint){text})"
        self.defines[name] = text if same(step, 0) else f"({text} + TURN * {self._lane(step)})"
        return number

    def reports_errors(self) -> None:
        if self.status is None:
            self.status = self._declare("STATUS", "global int *")

    def _memory(self, name: str, buffer: Buffer, read_only: bool) -> tuple[str, int]:
        """The name and position of a pointer to the buffer.

        Each pointer adds a twentieth to the time of a launch, so on a GPU the tensors in one buffer share
        theirs: one for reading and one for writing. All temporaries lie in one buffer.
        """
        constness = "const " * (read_only or buffer.shared or buffer.value is not None)
        in_workspace = buffer.is_temporary and not buffer.shared
        key = (None if in_workspace else buffer, constness) if self.traits.gpu else name
        if key not in self._memories:
            self._memories[key] = (
                f"{name}_MEMORY",
                self._declare(f"{name}_MEMORY", f"global {constness}uchar *"),
            )
        return self._memories[key]

    def tensor(self, name: str, view: View, width: int = 1) -> None:
        """Only a name that ends in OUT is written."""
        constness, buffer = "" if name.endswith("OUT") else "const ", view.buffer
        memory, position = self._memory(name, buffer, bool(constness) and not self.rereads)
        wide = self.traits.huge_buffers and not (self.traits.gpu and buffer.value is not None)
        start = self._pass(f"{name}_START", view.offset, wide)
        self.pointers.append(BufferArgument(buffer, position, view.item_size, start))
        self.defines[name] = (
            f"((global {constness}{name}_T *){memory} + {'' if wide else '(uint)'}{name}_START)"
        )
        self._elements(name, view.dtype, width)

    def _elements(self, name: str, dtype: str, width: int) -> None:
        element, bits = C_TYPES[dtype], _BITS[width * ITEM_SIZE[dtype]]
        self.defines |= {
            f"{name}_T": element,
            f"{name}_WIDTH": width,
            f"{name}_BITS": bits,
            f"{name}_VALUE(e)": "from_half(e)" if dtype == F16 else "(e)",
        }
        self.generated.append(f"typedef union {{ {bits} bits; {element} at[{width}]; }} {name}_LANES;")

    def computes(self, name: str, value: Expr, width: int) -> None:
        """A tensor that lies nowhere. `compute_x`, say, gives its lanes, and is told the formula's result."""
        self._elements(name, value.dtype, width)
        _, reads, statements = self._formula(f"{name}_", {}, value, width)
        self.defines[f"{name}_COMPUTED"] = 1
        self.generated += [
            f"INLINE {name}_LANES compute_{name.lower()}(PARAMETERS, uint row, int column, float result) {{",
            f"    const float results[] = {{{', '.join(['result'] * width)}}};",
            *_for_lanes(name, reads, statements),
            "    return out;",
            "}",
        ]

    def takes_x(self, x: View, value: Expr | None, width: int) -> None:
        """As X, from memory or from the formula that stands for it."""
        if value:
            self.computes("X", value, width)
        else:
            self.tensor("X", x, width)

    def width_for(self, views: Sequence[View], most: int = WIDEST_ACCESS) -> int:
        """A work-item's share of a row: one access of the widest type."""
        widest = max(view.item_size for view in views if view.strides[-1] or view is views[0])
        return access_width(views, min(most, WIDEST_ACCESS // widest)) if self.traits.gpu else 1

    def accumulates(self, dtype: str, op: str = "sum") -> None:
        lowest, highest = _EXTREMES[dtype]
        self.define(
            ACC=C_TYPES[dtype],
            WRAPPING={F32: "float", F64: "double", I32: "uint", I64: "ulong"}[dtype],
            FLOATING=dtype in (F32, F64),
            COMBINE=f"COMBINE_{op}",
            NEUTRAL={"sum": 0, "prod": 1, "max": lowest, "min": highest}[op],
        )

    def offset_of_x(self, x: View, offset: int) -> None:
        """X_OFFSET, and X_PADDING: a word full of elements that stand for zero."""
        if x.dtype in (F16, F32) or x.item_size > 2:
            self.define(X_OFFSET=0, X_PADDING=0)
        else:
            filled = np.full(4 // x.item_size, offset).astype(x.dtype)
            self.numbers(X_OFFSET=offset, X_PADDING=filled.view(np.int32).item())

    def slides(self, x: View, window: Window, positions: tuple[int, int, int]) -> None:
        """The geometry of a window over x [N, H, W, C]."""
        for axis, size, count, (kernel, stride, dilation, (pad, _)) in zip(
            "YX", x.shape[1:3], positions[1:], zip(*window, strict=True), strict=True
        ):
            stride, dilation = stride if count > 1 else 1, dilation if kernel > 1 else 1
            if pad >= 2**30 or count * stride + kernel * dilation >= 2**30:
                raise UnsupportedError(f"GpuAcc indexes with 32 bits, which cannot hold the window {window}")
            self.numbers(**{f"IN_{axis}": size, f"OUT_{axis}": count, f"PAD_{axis}": pad})
            self.constants(
                **{f"KERNEL_{axis}": kernel, f"STRIDE_{axis}": stride, f"DILATION_{axis}": dilation}
            )

    def index_by(self, macros: dict[str, View]) -> None:
        """Defines, for views of one shape, macros from a flat position to an element's offset."""
        sizes = next(iter(macros.values())).shape
        prefix = next(iter(macros))
        self.numbers(**{f"{prefix}_SIZE{axis}": sizes[axis] for axis in range(1, len(sizes))})
        for name, view in macros.items():
            terms, position = [], "(uint)(i)"
            for axis in reversed(range(len(sizes))):
                size = f"{prefix}_SIZE{axis}"
                if view.strides[axis] or not self.traits.gpu:
                    self.numbers(**{f"{name}_STEP{axis}": view.strides[axis]})
                    terms.append(f"(int)({position}{f' % {size}' if axis else ''}) * {name}_STEP{axis}")
                position += f" / {size}"
            self.defines[f"{name}(i)"] = f"({' + '.join(terms) or 0})"

    def finish_with(self, out: View, value: Expr, width: int, prefix: str = "") -> None:
        """Prints `finish`. Its rows count through all axes but the last."""
        places, reads, statements = self._formula(prefix, {f"{prefix}OUT": out}, value, width)
        sums = self.defines.get("ACC", "void")
        self.generated += [
            f"INLINE void {prefix.lower()}finish(PARAMETERS, uint row, int column, const {sums} *results) {{",
            *_for_lanes(f"{prefix}OUT", reads, statements),
            f"    WRITE({places[f'{prefix}OUT']}) = out.bits;",
            "}",
        ]
        self._finish_end, self._finish_width = len(self.generated) - 1, width

    def also_stores(self, halves: View) -> None:
        """Makes the latest `finish` write its floats as halves too, to a dense tensor."""
        self.generated.insert(self._finish_end, "    STORE_HALVES")
        printed = len(self.generated)
        self.tensor("HALVES_OUT", halves, self._finish_width)
        self.numbers(HALVES_COLUMNS=halves.shape[-1])
        self.generated = self.generated[printed:] + self.generated[:printed]  # its types come first

    def continues_with(self, name: str, value: Expr) -> None:
        """Prints a function that gives what `finish` would store of one float result, as a float."""
        _, reads, statements = self._formula(f"{name.upper()}_", {}, value.cast(F32), 1)
        self.generated += [
            f"INLINE float {name}(PARAMETERS, uint row, int column, float result) {{",
            "    const int lane = 0;",
            "    const float results[1] = {result};",
            *(f"    {line}" for line in reads + statements),
            f"    return v{len(statements) - 1};",
            "}",
        ]

    def _formula(
        self, prefix: str, stores: dict[str, View], value: Expr, width: int
    ) -> tuple[dict[str, str], list[str], list[str]]:
        """Passes a formula's operands. Gives each tensor's place, the reads, and one lane's statements."""
        formula = ex.flatten(value)
        inputs = {f"{prefix}IN{number}": view for number, view in enumerate(formula.loads)}
        places = self._places(stores | inputs, width) if stores or inputs else {}
        for number, table in enumerate(formula.tables):
            self.tensor(f"{prefix}TABLE{number}", table)
            self.numbers(**{f"{prefix}TABLE{number}_LAST": table.size - 1})
        for op, dtype, _, which in formula.code:
            if op == "scalar" and which is not None:
                self._pass(f"{prefix}SCALAR{which}", formula.scalars[which], ITEM_SIZE[dtype] == 8)
            elif op == "check":
                self.reports_errors()
        reads = [f"const {name}_LANES {name.lower()} = {{READ({places[name]})}};" for name in inputs]
        loads = [f"{name.lower()}.at[lane % {name}_WIDTH]" for name in inputs]
        return places, reads, print_formula(formula.code, loads, prefix)

    def _places(self, views: dict[str, View], width: int) -> dict[str, str]:
        """Passes views of one shape. Gives the arguments of READ or WRITE at `row` and `column` of each."""
        leading = in_fewest_axes([without_axes(view, 1) for view in views.values()])
        self.index_by({f"{name}_ROW": view for name, view in zip(views, leading, strict=True)})
        places = {}
        for name, view in views.items():
            step: object = view.strides[-1]
            if step not in (0, 1) or not self.traits.gpu:
                self.numbers(**{(step := f"{name}_STEP"): view.strides[-1]})
            self.tensor(name, view, width if view.strides[-1] else 1)
            places[name] = f"{name}, {name}_ROW(row) + column * {step}"
        return places


def _for_lanes(name: str, reads: list[str], statements: list[str]) -> list[str]:
    """Lines that fill `out`, which has the tensor's lanes."""
    return [
        *(f"    {read}" for read in reads),
        f"    {name}_LANES out;",
        f"    UNROLL for (int lane = 0; lane < {name}_WIDTH; lane++) {{",
        *(f"        {statement}" for statement in statements),
        f"        out.at[lane] = v{len(statements) - 1};",
        "    }",
    ]


def without_axes(view: View, count: int) -> View:
    """The view's leading axes."""
    return view._replace(shape=view.shape[:-count], strides=view.strides[:-count])


def in_fewest_axes(views: Sequence[View]) -> list[View]:
    """As `collapse`, but flat positions keep their meaning."""
    return collapse([View.of(views[0].buffer, views[0].dtype, views[0].shape), *views])[1:]
