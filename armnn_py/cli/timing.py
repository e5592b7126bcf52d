"""Timing engines side by side, and checking that they agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .layerwise import difference, difference_text
from .terminal import log, table

Runner: TypeAlias = Callable[[], Sequence[np.ndarray]]
_ROUNDS = 3


def race(
    engines: Mapping[str, Callable[[], Runner]],
    seconds: float,
    iterations: int | None,
    tolerated: Mapping[str, type[Exception]],
    requests: int = 1,
) -> list[dict[str, Any]]:
    """Loads each engine and times it in alternating rounds. Results are compared with the first engine's.

    An engine that raises its `tolerated` error gets a row with the message. Times are for one of a run's
    `requests`.
    """
    rows: dict[str, dict[str, Any]] = {name: {"name": name} for name in engines}
    runners, reference = {}, None
    for name, load in engines.items():
        start = time.perf_counter()
        try:
            runner = load()
            results = runner()
        except tolerated.get(name, ()) as error:
            rows[name]["error"] = str(error)
            continue
        runners[name] = runner
        rows[name]["load_s"] = time.perf_counter() - start
        reference = reference or results
        differences = [difference(*pair) for pair in zip(results, reference, strict=False)]
        rows[name]["difference"], rows[name]["unit"] = max(differences, default=(0, "relative"))
    times: dict[str, list[float]] = {name: [] for name in runners}
    for number in range(_ROUNDS):
        log.info("timing, round %d of %d", number + 1, _ROUNDS)
        for name, runner in runners.items():
            count = None if iterations is None else (iterations + number) // _ROUNDS
            times[name] += _time(runner, seconds / _ROUNDS, count)
    for name, spent in times.items():
        rows[name] |= {
            "median_ms": statistics.median(spent) * 1e3 / requests,
            "min_ms": min(spent) * 1e3 / requests,
            "runs": len(spent),
        }
    return list(rows.values())


def _time(runner: Runner, seconds: float, count: int | None) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (not times or time.perf_counter() < end) if count is None else len(times) < count:
        start = time.perf_counter()
        runner()
        times.append(time.perf_counter() - start)
    return times


def race_table(rows: Sequence[dict[str, Any]]) -> list[str]:
    timed = [row for row in rows if "error" not in row]
    fastest = min((row["median_ms"] for row in timed), default=0)
    cells = (
        [
            row["name"],
            f"{row['median_ms']:.3f}",
            f"{row['min_ms']:.3f}",
            f"{row['median_ms'] / fastest:.2f}x",
            row["runs"],
            f"{row['load_s']:.2f}",
            "(reference)" if row is timed[0] else difference_text(row["difference"], row["unit"]),
        ]
        for row in timed
    )
    header = ["engine", ">median ms", ">min ms", ">time", ">runs", ">load s", "difference"]
    failures = [f"{row['name']}: {row['error']}" for row in rows if "error" in row]
    return table(header, cells) + [line for failure in failures for line in failure.splitlines()]
