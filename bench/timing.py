"""Interleaved timing, and tables."""

import statistics
import time


def wait_for_quiet():
    """Until no thread of this process spins any more."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def medians(runs, rounds=7, seconds=0.08, clock=time.perf_counter):
    """Each function's median seconds a call, by name. They take turns, and each warms up for its turn."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            wait_for_quiet()
            samples, end = [], clock() + seconds
            while len(samples) < 4 or samples[-1][1] < end:
                start = clock()
                run()
                samples.append((start, clock()))
            times[name].append(
                statistics.median(stop - start for start, stop in samples[len(samples) // 4 :])
            )
    return {name: statistics.median(values) for name, values in times.items()}


def milliseconds(seconds):
    return (
        "-"
        if seconds is None
        else f"{seconds * 1e3:#.3g}".rstrip(".")
        if seconds < 1
        else f"{seconds * 1e3:.0f}"
    )


def print_header(*titles):
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
