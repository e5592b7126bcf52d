"""What planning and kernels agree on. This module, unlike the kernels, does not import Numba.

Every kernel is `kernel(params, bases, begin, end)`: it does the units of work from `begin` to `end`.
A *spec* holds what is compiled in, and keys the cache. `params` points at int64 words: a *header* with
sizes and strides (in bytes), then the data of the spec's formula. `bases` is the thread's table of slots.
"""

from typing import NamedTuple

from ..lowering.expr import Instruction
from .abi import Address
from .targets import Arithmetic, Tile

CONSTANT, CONTIGUOUS, STRIDED, ALTERNATE, ALTERNATE_BACKWARDS = range(5)  # the last two: strides of 2 and -2
# From 2**23 to 2**24 a float32's last place is 1, and this is the middle. Adding it rounds a number within
# 2**22 of zero to the nearest integer, ties to even, and the sum's bits are ROUNDER_BITS plus that integer.
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


class FormulaSpec(NamedTuple):
    """Its data: a `Strides` for the output and for each load, the tables' addresses, the scalars' bits."""

    code: tuple[Instruction, ...]
    along_columns: tuple[int, ...]  # CONSTANT, CONTIGUOUS and so on, for the output and each load
    along_rows: tuple[bool, ...]  # False where all rows are the same
    byte_tables: bool  # there are tables, and each has 256 bytes


class Strides(NamedTuple):
    """An operand as [outer, planes, rows, columns]."""

    address: Address
    outer: int
    plane: int
    row: int
    column: int


class MapSpec(NamedTuple):
    """A unit is an element."""

    formula: FormulaSpec


class UfuncSpec(NamedTuple):
    """The kernel has the arguments of a numpy ufunc's loop instead: addresses, a count and strides."""

    code: tuple[Instruction, ...]  # its leaves are literals, and loads of the input with that number
    dtype: str  # of the inputs
    inputs: int


class Extent(NamedTuple):
    planes: int
    rows: int
    columns: int


class TransposeSpec(NamedTuple):
    """Copies from contiguous rows to contiguous columns. A unit is a strip of `tile.rows` rows."""

    formula: FormulaSpec
    tile: Tile
    narrow: str  # "rows" or "columns" if the tile spans all of them, and its side of the copy is dense


class MultiplySpec(NamedTuple):
    """A unit is a row of results.

    `row_terms` names what is taken off the sums of each row. "sums": the row's sum times the weights' offset.
    "crossed": see that microkernel.
    """

    formula: FormulaSpec
    microkernel: str
    arithmetic: Arithmetic
    tile: Tile
    stored_weights: str  # may be narrower than the arithmetic's; for floats, uint16 is their upper half
    narrow: bool  # the output may have fewer columns than the tile
    row_terms: str
    long_sums: bool  # float sums of more than LONGEST_SERIAL_SUM terms
    # The header's `depth` and `x_row`, if they are compiled in. A tile then ends with its line, but reads on.
    # `tap_offsets` then has a second half: what each tap fetches, from the tile's place in `upcoming`.
    short_runs: tuple[int, ...]
    remainders: bool  # see `microkernels.record.Lacking`


class AmxMultiplySpec(NamedTuple):
    """A unit is a row of results. A panel's taps are one run, with zeros up to a whole AMX_STEP."""

    formula: FormulaSpec
    arithmetic: Arithmetic
    row_terms: str  # empty or "sums"


class MultiplyHeader(NamedTuple):
    planes: int
    rows: int
    columns: int
    x: Address
    x_outer: int
    x_plane: int
    x_row: int
    line_rows: int  # after every so many rows, x skips `line_skip` bytes more
    line_skip: int
    image_rows: int  # likewise
    image_skip: int
    tap_offsets: int  # a row of x is `taps` runs of `depth` bytes
    taps: int
    depth: int
    weights: Address  # [panels, taps, depth / group, tile columns, group]
    weights_outer: int
    weights_plane: int
    initial: int  # [panels, tile columns]: what the sums start from
    initial_plane: int
    first_column: int
    panels: int  # the last one moves left to end with the columns
    panel_bytes: int
    row_mask: int  # picks what counts for a row's term out of a run of x
    kept_terms: Address  # room for those of KEPT_TERMS rows and a tile
    weight_offset: int
    fetches_results: int  # a tile first fetches its place in the output, and what its epilogue loads
    block_panels: int  # so many stay in the cache while the rows go by
    prefetch_step: int  # bytes, for each turn of the inner loop. What it fetches is the next block, or else
    upcoming: Address = Address(0)  # the part of x's source that later rows need: from here on,
    upcoming_row: int = 0  # so many 256ths of a byte for each row
    remainder_bounds: int = 0  # int32 [panels + 1], which count
    remainders: int = 0  # further steps, each of int32: its tap, its bytes into that, and a row of the panel
    # The rest is for AMX, where `upcoming` is the weights of the next product.
    band_rows: int = 0
    strip_rows: int = 0  # the most in one register
    gathered: Address = Address(0)  # a band of x with its taps joined,
    gathered_row: int = 0  # each row in so many bytes, whose last word is its term; 0 leaves x where it is
    finished_a_step: int = 0  # rows of the last tile, with AMX_SHARE_BITS after the point


KEPT_TERMS = 512
AMX_SHARE_BITS = 10


class QuantizeBlocksSpec(NamedTuple):
    """Rounds floats to int8. A unit is a block, and becomes a *record*: a float scale, a term, and its codes.

    The term is minus the codes' sum: times `zero` as an int32 or, if that is 0, as a float.

    With `grouped_rows`, the same block of so many rows becomes a *group* instead: a vector of their scales,
    one of those times -COUNTING_FLOAT, and their codes, eight from each row in turn. A scale has 22 bits
    there, which makes that product exact.
    """

    block_size: int
    zero: int
    grouped_rows: int


class QuantizeBlocksHeader(NamedTuple):
    x: Address
    out: Address
    blocks: int  # of a row


RECORD_HEAD, GROUP_HEAD = 8, 32  # bytes
UNPACKED_HEAD = 64  # the scales of a block that has been made bytes
COUNTING_FLOAT = 96.0  # sums are added to its bits. Times any scale it stays finite.


class BlockProductSpec(NamedTuple):
    """A unit is a panel of weights by a band of rows; the panels of one band follow each other.

    A panel has, for each block, its columns' scales, their zero points, and then rows of int32 words. Byte
    b of a word holds the codes b, b + 4, b + 8 and so on, from its lowest bits up, so that a shift and a mask
    give four neighbours.
    """

    formula: FormulaSpec
    tile: Tile
    bits: int
    block_size: int
    scales: str  # uint16 is the upper half of a float
    zeros: str  # empty if all are 2 ** (bits - 1)
    dot: Arithmetic | None  # x is records; None: floats
    widens: bool  # a unit first makes floats or bytes of its whole panel, which many rows repay
    whole_terms: bool  # the zero points are whole, and a record's term is minus its codes' sum. For Arm.
    grouped_rows: int  # x is groups of so many rows; see QuantizeBlocksSpec
    by_expert: bool = False  # a band has one expert, which says where its panels start


class BlockProductHeader(NamedTuple):
    x: Address
    x_row: int
    rows: int
    band_rows: int
    columns: int
    blocks: int
    weights: Address
    panels: int
    widened: Address  # [depth, tile columns]
    experts: Address  # int32 [bands]; read only `by_expert`


class AttendSpec(NamedTuple):
    """The queries of a head of the keys are rows, position after position. A unit is `tile.columns` rows.

    Those lie along the lanes of vectors, and `tile.rows` keys are taken at a time. With `depths`, the keys'
    and the values', a unit is instead the heads of one position. The depth then lies along the lanes, and
    `tile.rows` vectors of the values are summed at a time.
    """

    tile: Tile
    depths: tuple[int, ...]
    masked: bool
    capped: bool


KEY_BLOCK = 64  # keys between two rescalings of a unit's sums


class Heads(NamedTuple):
    """A tensor [batch, heads, positions, columns].

    Seven follow an AttendHeader: the output, the query, the mask, the keys and values, and the past ones.
    """

    address: Address
    batch: int
    head: int
    position: int
    column: int


class AttendHeader(NamedTuple):
    shared_heads: int
    group: int  # heads of the query for each of those
    queries: int
    past: int
    keys: int  # with the past ones
    depth: int
    width: int  # of the values
    query_offset: int
    ahead: int  # a query sees the keys up to so far after its position,
    behind: int  # and from so far before it
    scale: int  # this and the next are the bits of floats
    soft_cap: int
    buffer: Address


class WindowSpec(NamedTuple):
    """Depthwise convolution ("weighted") and pooling. A unit is a row of the output image.

    A *line* is `taps` window cells in a row; pixel i of a tile reads the line's cells from `i * step` on.
    """

    formula: FormulaSpec
    op: str
    x: str
    weights: str  # int16 for bytes that are multiplied as they are, without their offset taken off
    accumulator: str
    tile: Tile
    taps: int
    step: int
    long_sums: bool  # as in MultiplySpec
    turns: int  # the channels of a group; see planning/groups.py


class SlidingSpec(NamedTuple):
    """Depthwise convolution by a small window, with a `WindowHeader`. A unit is a row of the output image.

    A panel of weights has `passes`, whose products are all summed, of `width` columns of `height` cells. For
    "dots", four cells of a channel follow each other. The other schemes have a cell's channels together.
    """

    formula: FormulaSpec
    x: str
    weights: str
    channels: int  # of a panel
    scheme: str
    passes: int
    height: int
    width: int
    stride: int


def table_cells(spec: WindowSpec) -> int:
    """The pointers kept for each line: its cells, up to a whole vector."""
    return ((spec.tile.rows - 1) * spec.step + spec.taps + 3) // 4 * 4


class WindowHeader(NamedTuple):
    x: Address
    height: int
    row_bytes: int
    ring_rows: int  # row r of the batch of images is kept at r modulo this
    out_height: int
    out_width: int
    channels: int
    stride_y: int
    dilation_y: int
    top: int
    kernel_height: int
    stride_x: int  # this and the next three are bytes
    left: int
    cell_gap: int
    line_gap: int
    lines_across: int
    pixel_gap: int  # between the output pixels of a tile
    padding: int  # one pixel
    x_offset: int
    weights: Address  # [panels, lines, taps, turns, tile columns]
    initial: int
    pointers: Address
    strip: int  # of a sliding window: pixels whose cells stay in the cache for all panels


# By the side of a tile of results. These lose fewer bits than the textbook's 1 and 2.
WINOGRAD_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
# For integers: the transform of a line of weights. Results come out times an odd number, shifted left.
EXACT_WINOGRAD = {
    2: (((-2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 1, 2),
    4: (((6, 0, 0), (-1, -1, -1), (-1, 1, -1), (1, 2, 4), (1, -2, 4), (0, 0, 6)), 9, 6),
}


class WinogradInSpec(NamedTuple):
    """A unit is a tile."""

    side: int
    lanes: int
    dtype: str  # of x and the weights. All between the transforms is float32.


class WinogradOutSpec(NamedTuple):
    formula: FormulaSpec
    side: int
    lanes: int
    dtype: str


class ExactWinogradInSpec(NamedTuple):
    side: int
    lanes: int
    dtype: str


class ExactWinogradOutSpec(NamedTuple):
    formula: FormulaSpec
    side: int
    lanes: int


class WinogradHeader(NamedTuple):
    x: Address
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    columns: int
    top: int
    left: int
    gap_y: int
    gap_x: int
    tiles_down: int
    tiles_across: int
    transformed: Address
    padding: int
    x_offset: int
    weights: Address = Address(0)  # as the model has them, for float tiles that are not finite
    filter_bytes: int = 0
    row_bytes: int = 0
    cell_bytes: int = 0


class ReduceSpec(NamedTuple):
    """A unit is a result."""

    formula: FormulaSpec
    op: str
    x: str
    accumulator: str
    contiguous: bool  # there is one column


class ReduceHeader(NamedTuple):
    x: Address
    length: int
    columns: int


class NormalizeSpec(NamedTuple):
    """A unit is a row."""

    formula: FormulaSpec
    op: str  # "softmax", "log_softmax" or "standardize"
    x: str


class NormalizeHeader(NamedTuple):
    x: Address
    columns: int
    parameter: int  # the bits of beta or of eps
    buffer: Address
    buffer_rows: int


class BilinearSpec(NamedTuple):
    """A unit is a row of the output image."""

    formula: FormulaSpec
    x: str


class BilinearHeader(NamedTuple):
    x: Address
    x_offset: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    runs: int  # the formula sees an output row as so many rows
    run_length: int
    row_low: Address
    row_weight: Address
    column_low: Address
    column_weight: Address
    buffer: Address  # two source rows at the output's width


RESAMPLE_ROWS = 32  # of the source, which are filtered side by side
RESAMPLE_WINDOW = 576  # bytes of each: whole cache lines, also as pixels of three, that fill half of L1
RESAMPLE_LINES = 128  # filtered rows that are kept


class ResampleSpec(NamedTuple):
    """A unit is a row of an output picture. The fields after the formula are the descriptor's."""

    formula: FormulaSpec
    channels: int
    pixel_format: str
    weight_bits: int
    kept_bits: int
    fill: int


class ResampleHeader(NamedTuple):
    x: Address
    length: int  # of a picture
    storage: Address
    rows: Address
    out_height: int
    row_taps: int
    columns: Address
    out_width: int
    column_taps: int
    window: Address  # these three hold a window each: as it is filtered, before its conversion from YUV,
    raw: Address  # and before it is transposed, where a row crosses an end of x
    spare: Address
    filtered: Address  # as many lines as there are rows side by side, transposed
    lines: Address
    line_bytes: int  # rounded up to whole vectors
    sums: Address  # a line of int32


class GatherSpec(NamedTuple):
    """A unit is an index, in each outer position."""

    item: str
    index_type: str


class ScatterSpec(NamedTuple):
    """A unit is a column."""

    formula: FormulaSpec


class IndexHeader(NamedTuple):
    x: Address
    indices: Address
    out: Address
    length: int
    picks: int
    inner: int


class CumSumSpec(NamedTuple):
    """A unit is an outer position."""

    x: str


class Signals(NamedTuple):
    """An operand of a Fourier transform."""

    # "along": a signal's floats are neighbours; "across": so are the points of a vector's worth of signals;
    # "shared": all rows are the same; or "scattered".
    order: str
    points: int
    parts: int


class FourierSpec(NamedTuple):
    """A unit is a row for each lane. The `Strides` of out, x, before and after follow the header."""

    slots: int
    form: str
    x: Signals
    out: Signals
    before: Signals | None
    after: Signals | None


class FourierHeader(NamedTuple):
    planes: int
    rows: int
    scale: int  # the bits of a float
    inputs: Address  # this and the next two are the `FourierTables`
    outputs: Address
    twiddles: Address
    slots: Address


class TopKSpec(NamedTuple):
    """A unit is an outer and inner position."""

    x: str
    largest: bool


class BestOneSpec(NamedTuple):
    """TopKSpec for a k of 1."""

    x: str
    largest: bool


class AxisHeader(NamedTuple):
    x: Address
    out: Address
    length: int
    inner: int
    k: int
    heap: Address


class SuppressSpec(NamedTuple):
    """A unit is a set of candidates."""


class SuppressHeader(NamedTuple):
    boxes: Address
    scores: Address
    out: Address
    length: int
    sets_an_image: int
    most: int
    least: int  # this and the next are the bits of floats
    threshold: int
    heap: Address  # a word for each box
    kept: Address  # five rows of floats, each `most` and a vector long: the kept boxes' corners and areas


class WalkSpec(NamedTuple):
    """`walk(job, pool, threads, times)` runs a job's steps, and gives its status."""


class EntrySpec(NamedTuple):
    """A builtin function whose `self` is an array with an `EntryHeader`, and whose arguments are arrays.

    It holds the GIL throughout. It gives False, and changes none of them, if one does not fit, the gate is
    shut, the first one's first word is not 0, or the walk fails.
    """


class DrainSpec(NamedTuple):
    """`drain(pool, thread)` runs tasks of the current step until none is left."""


class ServeSpec(NamedTuple):
    """`serve(pool, thread)` waits for tasks, and returns when there have been none for a while."""


class TasksSpec(NamedTuple):
    """`tasks(job, thread, first, end)` runs these tasks' routines. It gives what the last one returns."""
