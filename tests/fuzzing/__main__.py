"""Runs the fuzzer, prints each finding and keeps its file."""

import argparse
import collections
import sys
from pathlib import Path

from .campaign import GOOD_VERDICTS, fuzz
from .seeds import control_seeds, seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cpu-share", type=float, default=0.25, help="of the cases, for CpuAcc")
    parser.add_argument("--gpu-share", type=float, default=0.02, help="of the cases, for GpuAcc")
    parser.add_argument("--keep", type=Path, help="a folder for the files of findings")
    parser.add_argument("--control-flow", action="store_true", help="only files with branches and loops")
    arguments = parser.parse_args()
    numbers = range(arguments.first, arguments.first + arguments.cases)
    shares = {"CpuAcc": arguments.cpu_share, "GpuAcc": arguments.gpu_share}
    counts, failed = collections.Counter(), 0
    files = control_seeds() if arguments.control_flow else seeds(node_suite=True)
    for finding in fuzz(files, numbers, shares, counts):
        failed += 1
        print(f"=== case {finding.number} on {finding.backend}\n{finding.report}", flush=True)
        if arguments.keep:
            (arguments.keep / str(finding.number)).write_bytes(finding.content)
    for backend, kind in sorted({key[:2] for key in counts}):
        tallies = [f"{counts[backend, kind, verdict]} {verdict}" for verdict in (*GOOD_VERDICTS, "failed")]
        print(f"{backend} {kind}: {', '.join(tallies)}")
    print(f"{len(numbers)} cases, {failed} findings")
    return bool(failed)


sys.exit(main())
