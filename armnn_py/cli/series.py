"""`run` on a video's frames or a sound's windows. One is in memory at a time."""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InvalidArgumentError, require
from ..media.video import is_video, video_writer
from . import options
from .batches import path_for
from .inputs import Job
from .outcome import Outcome, Readers
from .output_files import is_picture, write_arrays, write_files
from .terminal import Report, counted, log

_MOST_VALUES = 16  # of an output that is listed for each frame


def run_series(job: Job, readers: Readers, args: argparse.Namespace) -> Report:
    """State is carried from each to the next. At damage, what came before it is still reported and saved."""
    once = args.iterations > 1 or args.event_based_profiling or args.print_intermediate_layers
    require(not once, "--iterations, -e and -p take one picture or window, not a video or a long sound")
    (name, first), *others = ((name, x) for name, x in job.given.items() if x.series)
    require(not others, "only one input can be a video or a long sound")
    assert first.series
    for path in filter(None, (args.output, args.draw)):
        same = os.path.exists(path) and os.path.samefile(path, first.series.path)
        require(not same, f"a result would replace the input {path}")
    apart = args.output and ("{}" in args.output or is_picture(args.output))
    stacks = (args.output or args.write_outputs_to_file) and not apart
    data: dict[str, Any] = {
        "model": args.model,
        "backends": options.backends_used(readers.model),
        "frames": [],
    }
    data["inputs"] = [{"name": key, "shape": x.array.shape, "from": x.origin} for key, x in job.given.items()]
    lines = [f"input {key}: {given.origin}" for key, given in job.given.items()]
    times, files, kept = list[float](), list[str](), collections.defaultdict(list)
    readers.model.reset_state()
    with contextlib.ExitStack() as stack:
        film = stack.enter_context(video_writer(args.draw)) if args.draw and is_video(args.draw) else None
        parts = iter(counted(first.series.parts(), "frame", args.quiet))
        while True:
            try:
                seconds, given = next(parts)
            except StopIteration:
                break
            except InvalidArgumentError as error:
                data |= {"error": type(error).__name__, "message": str(error)}
                log.error("armnn-py: error: %s", error)
                break
            own, start = job._replace(given=job.given | {name: given}), time.perf_counter()
            outcome = Outcome(own, readers.model.run(own.arrays), readers, args)
            times.append((time.perf_counter() - start) * 1e3)
            shown = outcome.real if args.dequantize_output else outcome.stored
            if not args.do_not_print_output:
                words = _said(outcome, shown, entry := {"time": seconds})
                data["frames"] += [entry] * args.json
                lines.append(f"{seconds:8.3f} s  {words}")
            for key, array in shown.items() if stacks else ():
                kept[key].append(array)
            if film:
                film(seconds, np.asarray(outcome.drawn()))
            files += _write_own(
                shown, outcome, args.output if apart else None, None if film else args.draw, len(times)
            )
    for key, arrays in kept.items():
        require(
            len({x.shape for x in arrays}) == 1, f"{key!r} changes its shape: name files with {{}} in them"
        )
    whole = write_arrays({key: np.stack(x) for key, x in kept.items()}, args) + [args.draw] * bool(film)
    data |= {"files": files + whole, "time_ms": statistics.median(times)}
    lines += [f"wrote {len(files)} file(s), up to {path}" for path in files[-1:]] + [
        f"wrote {x}" for x in whole
    ]
    lines.append(f"{data['time_ms']:.3f} ms on {', '.join(data['backends'])}, median of {len(times)}")
    too_slow = bool(args.threshold_time) and data["time_ms"] > args.threshold_time
    lines += [f"slower than the threshold of {args.threshold_time:g} ms"] if too_slow else []
    return Report(data, lines, too_slow or "error" in data)


def _said(outcome: Outcome, shown: dict[str, np.ndarray], entry: dict[str, Any]) -> str:
    """Adds the answers to `entry`, and gives them as one line."""
    outcome.ranking(entry, only_sure=True)
    if (answers := entry.get("detections", entry.get("top"))) is None:
        entry["outputs"] = {name: x for name, x in shown.items() if x.size <= _MOST_VALUES}
        return "; ".join(
            f"{name}: "
            + (" ".join(map(str, x.ravel())) if x.size <= _MOST_VALUES else f"{x.min()!s} to {x.max()!s}")
            for name, x in shown.items()
        )
    words = (
        f"{x['label'] or x['class']} {x['score']:.2f}"
        + (f" {list(map(round, x['pixels']))}" if "pixels" in x else "")
        for x in answers
    )
    return "; ".join(words) or "nothing"


def _write_own(
    shown: dict[str, np.ndarray], outcome: Outcome, output: str | None, draw: str | None, count: int
) -> list[str]:
    """A frame's own files are named after its number."""
    stem = f"{count - 1:06}"
    paths = {
        "output": path_for(output, stem, ".npz", "--output"),
        "draw": path_for(draw, stem, ".png", "--draw"),
    }
    for path in filter(None, paths.values()):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_files(shown, outcome, argparse.Namespace(**paths, write_outputs_to_file=None))
