"""The one native call that runs a job, and what the worker threads do meanwhile.

The caller is thread 0. It deals each step's tasks into one queue a thread. A thread takes its own from the
front, and then others' from the back, so a slow or sleeping thread holds nobody up. Dealing releases and
taking acquires; so do counting a task as done and waiting for the count.
"""

from __future__ import annotations

from ....lowering.view import I32, I64
from ...abi import (
    BEGIN_REGISTER,
    DIVIDE,
    END_REGISTER,
    FIRST_PORT,
    INSTRUCTION,
    JUMP,
    LINE,
    MINIMUM,
    MULTIPLY_ADD,
    POOL_DONE,
    POOL_DRAIN,
    POOL_JOB,
    POOL_QUEUES,
    POOL_THREADS,
    POOL_YIELD,
    READ_WINDOW,
    RETURN,
    SCRATCH,
    SCRATCH_BYTES,
    SCRATCH_START,
    STATUS,
    WORD,
    WRITE_WINDOW,
    Task,
    WalkerJob,
)
from ...specs import DrainSpec, ServeSpec, TasksSpec, WalkSpec
from ..simd import instructions
from ..simd.blocks import block, blocks
from ..simd.flow import Variable, when
from ..simd.formulas import read_header
from ..simd.instructions import add_release, call_native, exchange, load_acquire, store_release
from ..simd.values import Vector, load, load_at, maximum, store_at, where
from .common import Kernel, common_blocks

_NEXT = 1 << 32
_IDLE_SPINS = 1 << 13  # some hundred microseconds: a caller's next run finds the workers awake
_SPINS_BETWEEN_YIELDS = 1 << 10


def _run_tasks(address: Vector, thread: Vector, first: Vector, end: Vector) -> Vector:
    return call_native(read_header(WalkerJob, address).run_tasks, address, thread, first, end)


def _field(at: Vector, index: Vector) -> Vector:
    return load_at(at, index, I32).cast(I64)


def _place(words: Vector, bases: Vector, at: Vector, index: Vector) -> Vector:
    """Of an instruction's operand."""
    operand = _field(at, index)
    return where((operand & 1).eq(0), words, bases - 1) + operand


def _computed(opcode: Vector, a: Vector, b: Vector, c: Vector) -> Vector:
    result = Variable(where(opcode.eq(MULTIPLY_ADD), a * b + c, where(opcode.eq(MINIMUM) ^ (a < b), b, a)))
    with when(opcode.eq(DIVIDE)):
        result.value = a / maximum(b, 1)
    return result.value


def tasks(spec: TasksSpec) -> Kernel:
    (header, _, word), (task_at, _, _) = common_blocks(WalkerJob), common_blocks(Task)
    field, place, computed, put, call = blocks(_field, _place, _computed, store_at, call_native)
    operand = block(lambda *where_from: load(_place(*where_from)))
    task_bytes = len(Task._fields) * WORD

    def kernel(address: int, thread: int, first: int, end: int) -> int:
        job = header(address)
        words, bases, result = job.words, job.bases + thread * job.bases_bytes, 0
        for number in range(first, end):
            task = task_at(job.tasks + number * task_bytes)
            put(bases + BEGIN_REGISTER, 0, task.begin)
            put(bases + END_REGISTER, 0, task.end)
            at = job.code + task.routine
            while field(at, 0) != RETURN:
                opcode = field(at, 0)
                a, b = operand(words, bases, at, 2), operand(words, bases, at, 3)
                if opcode < JUMP:
                    put(place(words, bases, at, 1), 0, computed(opcode, a, b, operand(words, bases, at, 4)))
                elif opcode == JUMP:
                    at += 0 if a < b else field(at, 1)
                elif a < b:
                    put(bases, READ_WINDOW, word(bases, SCRATCH) + operand(words, bases, at, 5))
                    put(bases, WRITE_WINDOW, word(bases, SCRATCH) + operand(words, bases, at, 6))
                    call(operand(words, bases, at, 1), operand(words, bases, at, 4), bases, a, b)
                at += INSTRUCTION
            result = field(at, 1)
        return result

    return kernel


def _spin(pool: Vector, spins: Vector) -> None:
    """Now and then lets another thread have the core: it may be the one that is waited for."""
    instructions.pause()
    with when((spins % _SPINS_BETWEEN_YIELDS).eq(0)):
        call_native(load(pool, POOL_YIELD))


def _drain(pool: Vector, thread: Vector) -> None:
    call_native(load(pool, POOL_DRAIN), pool, thread, 0, 0)


def walk(spec: WalkSpec) -> Kernel:
    header, lesser, word = common_blocks(WalkerJob)
    run_tasks, spin, drain_queues, clock = blocks(_run_tasks, _spin, _drain, instructions.clock)
    put, acquire, release = blocks(store_at, load_acquire, store_release)

    def kernel(address: int, pool: int, threads: int, times: int) -> int:
        job = header(address)
        for thread in range(threads):
            bases = job.bases + thread * job.bases_bytes
            for slot in range(job.port_count):
                put(bases, FIRST_PORT + slot, word(word(job.ports, slot), 0))
            scratch = word(job.words, SCRATCH_START) + thread * word(job.words, SCRATCH_BYTES)
            put(bases, SCRATCH, word(bases, FIRST_PORT) + scratch)
        status = word(job.bases, STATUS)
        if threads > 1:
            release(pool + POOL_JOB, address)
            release(pool + POOL_THREADS, threads)
        step, before = 0, clock() if times else 0
        while step < job.step_count:
            first, end = word(job.steps, step), word(job.steps, step + 1)
            count, jump = end - first, 0
            if threads == 1 or count == 1:
                jump = run_tasks(address, 0, first, end)
            else:
                release(pool + POOL_DONE, 0)
                takers = lesser(threads, count)  # the first threads have the big cores
                for thread in range(takers):
                    start = first + (count * thread + takers - 1) // takers
                    stop = first + (count * (thread + 1) + takers - 1) // takers
                    release(pool + POOL_QUEUES + thread * LINE, start * _NEXT + stop)
                drain_queues(pool, 0)
                spins = 1
                while acquire(pool + POOL_DONE) != count:
                    spin(pool, spins)
                    spins += 1
            if times:
                now = clock()
                put(times, step, word(times, step) + now - before)
                before = now
            if word(status, 0):
                break
            step = jump - 1 if jump else step + 1
        if threads > 1:
            release(pool + POOL_THREADS, 0)
        return word(status, 0)

    return kernel


def drain(spec: DrainSpec) -> Kernel:
    run_tasks, acquire, swap, add = blocks(_run_tasks, load_acquire, exchange, add_release)

    def kernel(pool: int, thread: int, _begin: int, _end: int) -> int:
        owner, done = thread, 0
        while True:
            queue = pool + POOL_QUEUES + owner * LINE
            seen = acquire(queue)
            first, end = seen >> 32, seen & _NEXT - 1
            if first < end:
                task, rest = (first, seen + _NEXT) if owner == thread else (end - 1, seen - 1)
                if swap(queue, seen, rest):
                    run_tasks(acquire(pool + POOL_JOB), thread, task, task + 1)
                    done += 1
                continue
            # An uncounted task holds its step open. Without one, a worker might steal from a later job
            # that has no scratch for it.
            if thread and not done:
                return 0
            owner = owner + 1 if owner + 1 < acquire(pool + POOL_THREADS) else 0
            if owner == thread:
                add(pool + POOL_DONE, done)
                return 0

    return kernel


def serve(spec: ServeSpec) -> Kernel:
    spin, drain_queues, acquire = blocks(_spin, _drain, load_acquire)

    def kernel(pool: int, thread: int, _begin: int, _end: int) -> int:
        spins = 1
        while spins < _IDLE_SPINS or thread < acquire(pool + POOL_THREADS):
            seen = acquire(pool + POOL_QUEUES + thread * LINE)
            if seen >> 32 < seen & _NEXT - 1:
                drain_queues(pool, thread)
                spins = 0
            spins += 1
            spin(pool, spins)
        return 0

    return kernel
