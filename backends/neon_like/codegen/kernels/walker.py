"""The one native call that runs a job, and what the worker threads do meanwhile.

The caller is thread 0. It deals each step's tasks into one queue a thread. A thread takes its own from the
front, and then others' from the back, so a slow or sleeping thread holds nobody up. Dealing releases and
taking acquires; so do counting a task as done and waiting for the count.
"""

from __future__ import annotations

from ....lowering.view import I64
from ...specs import (
    FIRST_HANDLE,
    LINE,
    POOL_DONE,
    POOL_DRAIN,
    POOL_JOB,
    POOL_QUEUES,
    POOL_THREADS,
    POOL_YIELD,
    READ_WINDOW,
    SCRATCH,
    STATUS,
    WORD,
    WRITE_WINDOW,
    Call,
    DrainSpec,
    Job,
    ServeSpec,
    WalkSpec,
)
from ..simd import instructions
from ..simd.blocks import blocks
from ..simd.flow import loop, when
from ..simd.formulas import read_header
from ..simd.instructions import add_release, call_native, exchange, load_acquire, store_release
from ..simd.values import Value, load, load_at, store_at
from .common import Kernel, common_blocks

_NEXT = 1 << 32
_IDLE_SPINS = 1 << 13  # some hundred microseconds: a caller's next run finds the workers awake
_SPINS_BETWEEN_YIELDS = 1 << 10


def _run_tasks(job: Job, thread: Value, first: Value, end: Value) -> None:
    bases = thread * job.bases_bytes + job.bases
    scratch = load_at(bases, SCRATCH, I64)
    with loop(*(load_at(job.tasks, task, I64) for task in (first, end))) as index:  # type: ignore[arg-type]
        call = read_header(Call, index * (len(Call._fields) * WORD) + job.calls)
        store_at(bases, READ_WINDOW, scratch + call.read_window)
        store_at(bases, WRITE_WINDOW, scratch + call.write_window)
        call_native(call.kernel, call.params, bases, call.begin, call.end)


def _spin(pool: Value, spins: Value) -> None:
    """Now and then lets another thread have the core: it may be the one that is waited for."""
    instructions.pause()
    with when((spins % _SPINS_BETWEEN_YIELDS).eq(0)):
        call_native(load(pool, POOL_YIELD))


def _drain(pool: Value, thread: Value) -> None:
    call_native(load(pool, POOL_DRAIN), pool, thread, 0, 0)


def walk(spec: WalkSpec) -> Kernel:
    header, _, word = common_blocks(Job)
    run_tasks, spin, drain_queues, clock = blocks(_run_tasks, _spin, _drain, instructions.clock)
    put, acquire, release = blocks(store_at, load_acquire, store_release)

    def kernel(address: int, pool: int, threads: int, times: int) -> int:
        job = header(address)
        for slot in range(job.handle_count):
            for thread in range(threads):
                put(
                    job.bases + thread * job.bases_bytes,
                    FIRST_HANDLE + slot,
                    word(word(job.handles, slot), 0),
                )
        status = word(job.bases, STATUS)
        put(status, 0, 0)
        if threads > 1:
            release(pool + POOL_JOB, address)
            release(pool + POOL_THREADS, threads)
        if times:
            put(times, 0, clock())
        for step in range(job.step_count):
            first, end = word(job.steps, step), word(job.steps, step + 1)
            count = end - first
            if threads == 1 or count == 1:
                run_tasks(job, 0, first, end)
            else:
                release(pool + POOL_DONE, 0)
                for thread in range(threads):
                    start = first + (count * thread + threads - 1) // threads
                    stop = first + (count * (thread + 1) + threads - 1) // threads
                    if start < stop:
                        release(pool + POOL_QUEUES + thread * LINE, start * _NEXT + stop)
                drain_queues(pool, 0)
                spins = 1
                while acquire(pool + POOL_DONE) != count:
                    spin(pool, spins)
                    spins += 1
            if times:
                put(times, step + 1, clock())
            if word(status, 0):
                break
        if threads > 1:
            release(pool + POOL_THREADS, 0)
        return word(status, 0)

    return kernel


def drain(spec: DrainSpec) -> Kernel:
    header, _, _ = common_blocks(Job)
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
                    run_tasks(header(acquire(pool + POOL_JOB)), thread, task, task + 1)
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
