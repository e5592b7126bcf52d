"""Show the CPU, its target, the OpenCL devices, and what an unavailable backend needs."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from ..backend.registry import backend_ids, get_backend
from ..core.backend_options import BackendOptions
from ..core.cache import cache_folder
from ..core.errors import BackendUnavailableError
from ..core.processor import this_processor
from ..storing.forms import FOR_FILES, form_of
from .terminal import Report, amount, table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        nargs="?",
        const="",
        metavar="DEVICE",
        help="compare CpuAcc's and GpuAcc's kernels with CpuRef and time them; DEVICE is the GPU to use",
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
        "cpu": _cpu(),
        "opencl": [device._asdict() for device in opencl.list_devices()] if opencl else [],
        "cache": None if cache_folder() == Path(os.devnull) else str(cache_folder()),
    }
    lines = [f"{key}: {f'not available: {why}' if why else 'available'}" for key, why in problems.items()]
    lines = [*"\n".join(lines).splitlines(), ""]
    lines += [*_cpu_lines(data["cpu"]), f"Cache: {data['cache'] or 'none'}"]
    if data["opencl"]:
        cells = (
            [d["number"], d["kind"], d["name"], d["platform"], d["driver"], amount(d["memory"], "B")]
            for d in data["opencl"]
        )
        lines += ["", "OpenCL devices, the default first:"]
        lines += table([">#", "kind", "name", "platform", "driver", ">memory"], cells)
    if args.check is None:
        return Report(data, lines)
    gpu: Any = usable.get("GpuAcc")
    if args.check:
        gpu = get_backend("GpuAcc", BackendOptions(device=args.check))
    if not gpu:
        cpu = get_backend("CpuAcc")  # with nothing to check, this says why
    cases = []
    if cpu:
        cases = data["cpu"]["cases"] = cpu._check_kernels()
        lines += ["", f"Checked: CpuAcc with {cpu.target.name}", *_case_lines(cases)]
    if gpu:
        check = data["check"] = gpu._check_device()
        cases = [*cases, *check["cases"]]
        lines += [
            "",
            f"Checked: {check['device']}",
            "Traits: " + ", ".join(f"{key}={value}" for key, value in check["traits"].items()),
            "Extensions: " + " ".join(check["extensions"]),
            *_case_lines(check["cases"]),
        ]
    return Report(data, lines, not all(case["passed"] for case in cases))


def _cpu() -> dict[str, Any]:
    """It needs no compiler: a board asks which target to compile for."""
    found, form = this_processor(), form_of(FOR_FILES)
    try:
        target, targets = form.host(BackendOptions()).target, form.runnable()
    except BackendUnavailableError:
        target, targets = None, []
    return {
        "target": target,
        "compiled_targets": targets,
        "threads": BackendOptions().thread_count,
        "core": found.name or None,
        "big_cores": sorted(found.big) if found.has_little else None,
        "caches": found.caches and found.caches._asdict(),
    }


def _cpu_lines(cpu: dict[str, Any]) -> list[str]:
    lines = [f"CPU target: {cpu['target']}, {cpu['threads']} thread(s)"]
    if cpu["compiled_targets"]:
        lines.append(f"Compiled files run here if they are for: {', '.join(cpu['compiled_targets'])}")
    if cpu["core"]:
        big = f"; the big ones are {cpu['big_cores']}" if cpu["big_cores"] else ""
        lines.append(f"Core: {cpu['core']}{big}")
    if caches := cpu["caches"]:
        sizes = f"{caches['first'] >> 10} KiB, and {caches['second'] >> 10} KiB"
        lines.append(f"Data caches: {sizes} for {caches['sharers']} CPU(s)")
    return lines


def _case_lines(cases: list[dict[str, Any]]) -> list[str]:
    cells = (
        [x["name"], x["type"], "ok" if x["passed"] else "FAILED"]
        + (["", ""] if x["error"] else [f"{x['difference']:.0e}", f"{x['seconds'] * 1e3:.3f}"])
        for x in cases
    )
    return [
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
