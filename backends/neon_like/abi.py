"""What the walker, planning and the runtime agree on.

Compiled files hold walkers. A change to these records, the slots or the pool's words is a new version of that
format.
"""

from typing import NamedTuple, NewType

WORD = 8

# A pointer as it is, with any tag in its top byte (Android, MTE). Or, marked by a bit that no pointer of a
# process has, a slot and an offset from that slot's base.
Address = NewType("Address", int)
RELATIVE, SLOT_SHIFT = 1 << 55, 40
STATUS = 1  # a word that a kernel sets to stop the walk
SCRATCH = 2  # the thread's own memory
READ_WINDOW, WRITE_WINDOW = 3, 4  # set by each call, so that a part of a tensor falls in the scratch
FIRST_PORT = 5  # the workspace, then the inputs and outputs; they may move between runs


def in_slot(slot: int) -> int:
    """The `Address` of its base."""
    return RELATIVE | slot << SLOT_SHIFT


# A routine is instructions of 8 int32: an opcode and its operands. An operand is the byte offset of a
# word of the executable or, plus 1, of a register, which lies before the thread's table of slots.
INSTRUCTION = 32
MULTIPLY_ADD = 0  # target, a, b, c
DIVIDE, MINIMUM, MAXIMUM = 1, 2, 3  # target, a, b. Division truncates, and takes a divisor below 1 as 1.
JUMP = 4  # bytes to skip, a, b: unless a < b
CALL = 5  # kernel, begin, end, params, read window, write window (from the scratch): if begin < end
RETURN = 6  # 0, or 1 more than the number of the step to go on with
BEGIN_REGISTER, END_REGISTER = -WORD, -2 * WORD


class Task(NamedTuple):
    routine: int  # its byte offset in the code
    begin: int  # these two start in the first two registers
    end: int


class WalkerJob(NamedTuple):
    """Steps follow each other. The tasks of a step are independent, and threads share them."""

    step_count: int
    steps: int  # each one's first task, and one more
    tasks: int
    code: int
    words: int
    run_tasks: int  # the kernel of TasksSpec
    port_count: int
    ports: int  # for each, a cell that holds its address
    bases: int  # a table of slots for each thread
    bases_bytes: int


class EntryHeader(NamedTuple):
    gate: int  # a word that must hold this header's address
    argument_count: int
    arguments: int
    array_type: int
    job: int
    walk: int
    copy: int  # memmove
    to_bool: int  # PyBool_FromLong


class EntryArgument(NamedTuple):
    """What a numpy array must be, and the tensors that it is copied to before the walk and from after it."""

    dtype: int
    rank: int
    shape: int
    flags: int  # those that it must have
    size: int  # bytes
    before: int  # or 0
    after: int


# Byte offsets in CPython's objects and numpy's arrays, which all compiled extensions rely on.
OBJECT_TYPE, ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = 8, 16, 24, 32, 56, 64

# The first words of an executable. Each thread's scratch lies in the workspace, after the temporaries.
SCRATCH_START, SCRATCH_BYTES = 0, 1


# The words that a pool's threads share, as byte offsets. Those that change often have a cache line each.
LINE = 128
POOL_JOB, POOL_THREADS, POOL_DRAIN, POOL_YIELD = range(0, 4 * WORD, WORD)
POOL_DONE = LINE
POOL_QUEUES = 2 * LINE  # for each thread `next task << 32 | end`
