"""Makes the cases, hands them to a worker process, and starts another when it dies."""

import collections
import pickle
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from .mutations import mutate_bytes, mutate_fields
from .resizing import change_a_size

GOOD_VERDICTS = ("refused", "run refused", "ran")


class Finding(NamedTuple):
    number: int
    backend: str
    content: bytes
    report: str


class Worker:
    def __init__(self):
        self._process = None

    def verdict(self, content, backend, number):
        if self._process is None:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
            self._process = subprocess.Popen(
                [sys.executable, "-m", "fuzzing.worker"], cwd=Path(__file__).parents[1],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors,
            )  # fmt: skip
        try:
            pickle.dump((content, backend, number), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            status = self._process.wait()
            self._errors.seek(0)
            errors = self._errors.read().decode(errors="replace")
            self.close()
            return f"{errors[-6000:]}\nthe worker died with status {status}"

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._errors.close()
            self._process = None


def make_case(seeds, number):
    """The format and the file. They follow from the number alone."""
    rng = random.Random(number)
    kind = rng.choice(sorted(seeds))
    content = rng.choice(seeds[kind])()
    if (draw := rng.random()) < 0.3:
        return kind, mutate_bytes(rng, content)
    if draw < 0.45:
        return kind, change_a_size(rng, kind, content)
    return kind, mutate_fields(rng, kind, content)


def fuzz(seeds, numbers, shares, counts: collections.Counter):
    """Yields findings, and counts the verdicts by backend and format.

    Every case goes to CpuRef. `shares` gives other backends their part of the cases.
    """
    worker = Worker()
    try:
        for number in numbers:
            kind, content = make_case(seeds, number)
            draw = random.Random(f"backends {number}").random()
            for backend in ["CpuRef", *(name for name, share in shares.items() if draw < share)]:
                verdict = worker.verdict(content, backend, number)
                counts[backend, kind, verdict if verdict in GOOD_VERDICTS else "failed"] += 1
                if verdict not in GOOD_VERDICTS:
                    yield Finding(number, backend, content, verdict)
                    break
    finally:
        worker.close()
