"""Show the CPU target, the OpenCL devices, and what an unavailable backend needs."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from ..backend.options import BackendOptions
from ..backend.registry import backend_ids, get_backend
from ..cache import cache_folder
from ..errors import BackendUnavailableError
from .terminal import Report, amount, table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        nargs="?",
        const="",
        metavar="DEVICE",
        help="compare GpuAcc's kernels with CpuRef and time them, on the default device or on this one",
    )


def backend_problems() -> dict[str, str | None]:
    """Each installed backend, and why it cannot run here."""
    problems: dict[str, str | None] = dict.fromkeys(backend_ids())
    for backend_id in problems:
        try:
            get_backend(backend_id)
        except BackendUnavailableError as error:
            problems[backend_id] = str(error)
    return problems


def execute(args: argparse.Namespace) -> Report:
    problems = backend_problems()
    usable = {key: get_backend(key) for key, problem in problems.items() if problem is None}
    # The core imports no backend, so it reaches these two through their entry points.
    cpu: Any = usable.get("CpuAcc")
    opencl = sys.modules[usable["GpuAcc"].__module__.rpartition(".")[0]] if "GpuAcc" in usable else None
    data: dict[str, Any] = {
        "backends": [{"name": key, "available": not why, "reason": why} for key, why in problems.items()],
        "cpu": {"target": cpu and cpu.target.name, "threads": BackendOptions().thread_count},
        "opencl": [device._asdict() for device in opencl.list_devices()] if opencl else [],
        "cache": str(cache_folder()),
    }
    lines = [f"{key}: {f'not available: {why}' if why else 'available'}" for key, why in problems.items()]
    lines = [*"\n".join(lines).splitlines(), ""]
    lines += [
        f"CPU target: {data['cpu']['target']}, {data['cpu']['threads']} thread(s)",
        f"Cache: {data['cache']}",
    ]
    if data["opencl"]:
        cells = (
            [d["number"], d["kind"], d["name"], d["platform"], d["driver"], amount(d["memory"], "B")]
            for d in data["opencl"]
        )
        lines += ["", "OpenCL devices, the default first:"]
        lines += table([">#", "kind", "name", "platform", "driver", ">memory"], cells)
    if args.check is None:
        return Report(data, lines)
    gpu: Any = get_backend("GpuAcc", BackendOptions(device=args.check or None))
    data["check"] = gpu._check_device()
    failed = not all(case["passed"] for case in data["check"]["cases"])
    return Report(data, [*lines, "", *_check_lines(data["check"])], failed)


def _check_lines(check: dict[str, Any]) -> list[str]:
    cases = check["cases"]
    cells = (
        [x["name"], x["type"], "ok" if x["passed"] else "FAILED"]
        + (["", ""] if x["error"] else [f"{x['difference']:.0e}", f"{x['seconds'] * 1e3:.3f}"])
        for x in cases
    )
    return [
        f"Checked: {check['device']}",
        "Traits: " + ", ".join(f"{key}={value}" for key, value in check["traits"].items()),
        "Extensions: " + " ".join(check["extensions"]),
        "",
        *table(["kernel", "type", "result", ">difference", ">ms"], cells),
        *(
            line
            for x in cases
            if x["error"]
            for line in f"{x['name']}, {x['type']}: {x['error']}".splitlines()
        ),
        "",
        f"{sum(x['passed'] for x in cases)} of {len(cases)} agree with CpuRef.",
    ]
