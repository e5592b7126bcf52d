"""CpuAcc on the models of `models.py`, beside another checkout's. Two processes take turns.

git worktree add ../before COMMIT && python bench/against_checkout.py ../before [PATTERN ...] [--threads 1]
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

from suite import inputs_for, ours, subjects
from timing import milliseconds, print_header, print_row

TURN_SECONDS = 0.05


def serve(packages, subject, threads, pipe):
    """Answers each message with a turn's median time."""
    sys.path.insert(0, packages)
    model = ours(subject.path, threads)
    assert sys.modules["armnn_backends"].__path__[0].startswith(packages)
    arrays = list(inputs_for(model.inputs, shape=subject.shape).values())
    while pipe.recv():
        times, end = [], time.perf_counter() + TURN_SECONDS
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            model(*arrays)
            times.append(time.perf_counter() - start)
        time.sleep(0.005)  # for its workers to stop spinning
        pipe.send(statistics.median(times))


def importable(checkout, folder):
    folder.mkdir()
    (folder / "armnn_py").symlink_to(checkout.resolve() / "armnn_py")
    (folder / "armnn_backends").symlink_to(checkout.resolve() / "backends")
    return str(folder)


def turns(sides, subject, threads, rounds):
    spawning, pipes = multiprocessing.get_context("spawn"), []
    for packages in sides:
        near, far = spawning.Pipe()
        spawning.Process(target=serve, args=(packages, subject, threads, far), daemon=True).start()
        pipes.append(near)
    times = [[pipe.send(True) or pipe.recv() for pipe in pipes] for _ in range(rounds + 1)]
    for pipe in pipes:
        pipe.send(False)
    return times[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    print_header("Model", "This checkout, ms", "The other, ms", "Our speed")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        checkouts = {"this": Path(__file__).parents[1], "other": args.checkout}
        sides = [importable(checkout, Path(folder, name)) for name, checkout in checkouts.items()]
        for subject in subjects(args.patterns):
            times = turns(sides, subject, args.threads, args.rounds)
            ratios.append(statistics.median(other / this for this, other in times))
            cells = (milliseconds(statistics.median(side)) for side in zip(*times, strict=True))
            print_row(subject.name, *cells, f"{ratios[-1]:.2f}")
    print_row("geometric mean", "", "", f"**{statistics.geometric_mean(ratios):.3f}**")


if __name__ == "__main__":
    main()
