"""Cores, caches and threads, from `/sys` and `/proc` trees that are laid out as these boards' kernels do."""

import os
import types

import numpy as np
import pytest
from armnn_backends.neon_like import targets
from armnn_backends.neon_like.planning import blocking, builder
from armnn_backends.neon_like.targets import TARGETS

from armnn_py.core import cpus, processor
from armnn_py.core.processor import Caches, described

# For each cluster: cores, MIDR's part, capacity, KiB of the first and second level, and if that is shared.
BOARDS = {
    "pi 3": [(4, 0xD03, 1024, 32, 512, True)],
    "pi 4": [(4, 0xD08, 1024, 32, 1024, True)],
    "pi 5": [(4, 0xD0B, 1024, 64, 512, False)],
    "rk3588": [(4, 0xD05, 414, 32, 128, False), (4, 0xD0B, 1024, 64, 512, False)],
    "phone": [
        (4, 0xD05, 325, 32, 128, False),
        (3, 0xD41, 828, 32, 512, False),
        (1, 0xD44, 1024, 64, 1024, False),
    ],
    "unknown cores": [(2, 0x123, 400, 32, 128, False), (2, 0x124, 1024, 64, 256, False)],
    "two clocks": [(4, 0xD03, 740, 32, 512, True), (4, 0xD03, 1024, 32, 512, True)],
}


def board(root, name):
    files, first = {"proc/cpuinfo": ""}, 0
    for count, part, capacity, level1, level2, is_shared in BOARDS[name]:
        for cpu in range(first, first + count):
            files["proc/cpuinfo"] += f"processor\t: {cpu}\nBogoMIPS\t: 48.00\nCPU implementer\t: 0x41\n"
            files["proc/cpuinfo"] += f"CPU architecture: 8\nCPU part\t: {part:#x}\nCPU revision\t: 1\n\n"
            folder, sharers = (
                f"sys/devices/system/cpu/cpu{cpu}",
                (2**count - 1) << first if is_shared else 1 << cpu,
            )
            files[f"{folder}/cpu_capacity"] = f"{capacity}\n"
            caches = (
                (1, "Data", level1, 1 << cpu),
                (1, "Instruction", 48, 1 << cpu),
                (2, "Unified", level2, sharers),
            )
            for index, (level, kind, size, mask) in enumerate(caches):
                values = {"level": level, "type": kind, "size": f"{size}K", "shared_cpu_map": f"{mask:x}"}
                files |= {f"{folder}/cache/index{index}/{key}": f"{x}\n" for key, x in values.items()}
        first += count
    files["proc/cpuinfo"] += f"Revision\t: c03111\nModel\t\t: {name}\n"
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return range(first)


@pytest.fixture
def pretend_board(tmp_path, monkeypatch):
    def pretend(name):
        numbers = board(tmp_path, name)
        monkeypatch.delenv("ARMNN_PY_THREADS", raising=False)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(numbers), raising=False)
        monkeypatch.setattr(os, "uname", lambda: types.SimpleNamespace(machine="aarch64"), raising=False)
        monkeypatch.setattr(cpus, "cpu_quota", lambda: 99)
        monkeypatch.setattr(processor, "_described", lambda each: described(each, tmp_path))

    return pretend


@pytest.mark.parametrize(
    ("name", "core", "big", "caches"),
    [
        ("pi 3", "Cortex-A53", range(4), Caches(32 << 10, 512 << 10, 4)),
        ("pi 4", "Cortex-A72", range(4), Caches(32 << 10, 1 << 20, 4)),
        ("pi 5", "Cortex-A76", range(4), Caches(64 << 10, 512 << 10)),
        ("rk3588", "Cortex-A76", range(4, 8), Caches(64 << 10, 512 << 10)),
        ("phone", "Cortex-A78", range(4, 8), Caches(32 << 10, 512 << 10)),
        ("unknown cores", "implementer 0x41, part 0x124", range(2, 4), Caches(64 << 10, 256 << 10)),
        ("two clocks", "Cortex-A53", range(8), Caches(32 << 10, 512 << 10, 4)),
    ],
)
def test_default_threads_and_blocks_follow_the_big_cores(pretend_board, name, core, big, caches):
    pretend_board(name)
    found = processor.this_processor()
    assert (found.name, found.big, found.caches) == (core, set(big), caches)
    assert cpus.default_threads() == len(big)
    sizes = blocking.blocking_for(TARGETS["neon"], 4)
    assert (sizes.weights, sizes.far_weights) == (caches.first // 2, caches.second // caches.sharers)


def test_a_process_that_is_kept_to_the_little_cores_uses_them(tmp_path):
    board(tmp_path, "rk3588")
    found = described(range(4), tmp_path)
    assert found.big == set(range(4)) and found.in_order and not found.has_little


def test_a_system_that_tells_nothing_has_only_big_cores(tmp_path):
    assert described(range(3), tmp_path) == ("", {0, 1, 2}, False, None)


@pytest.mark.parametrize(("name", "best"), [("pi 3", "neon-inorder"), ("pi 4", "neon")])
def test_the_target_follows_the_core(pretend_board, monkeypatch, name, best):
    pretend_board(name)
    monkeypatch.setattr(targets, "process_architecture", lambda: targets.ARM)
    monkeypatch.setattr(targets, "_host_features", lambda: frozenset({"neon"}))
    assert targets.preferred_targets()[0].name == best


def test_little_cores_get_only_small_shares(pretend_board):
    """Whatever a step's size, it ends no later than on the big cores alone, if those are 4 times as fast."""
    pretend_board("rk3588")
    b = builder.Builder(None, TARGETS["neon-dot"], 8, False)
    for cycles in np.geomspace(1e3, 1e8, 40):
        for units in 3, 6, 12, 1000:
            count = len(b.tasks(builder.Work(units, cycles, lambda *_: None)))
            assert count <= 4 or 4 * cycles / count <= cycles / 4
    assert count > 8
