"""What Linux tells of the cores that this process may use: which are the big ones, and their caches."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection
from pathlib import Path

from .tuples import NamedTuple

# By MIDR's implementer and part. Qualcomm's are its Kryo cores, which are Arm's designs.
_NAMES = {
    (0x41, 0xD03): "Cortex-A53", (0x41, 0xD04): "Cortex-A35", (0x41, 0xD05): "Cortex-A55",
    (0x41, 0xD07): "Cortex-A57", (0x41, 0xD08): "Cortex-A72", (0x41, 0xD09): "Cortex-A73",
    (0x41, 0xD0A): "Cortex-A75", (0x41, 0xD0B): "Cortex-A76", (0x41, 0xD0C): "Neoverse N1",
    (0x41, 0xD0D): "Cortex-A77", (0x41, 0xD40): "Neoverse V1", (0x41, 0xD41): "Cortex-A78",
    (0x41, 0xD42): "Cortex-A78AE", (0x41, 0xD44): "Cortex-X1", (0x41, 0xD46): "Cortex-A510",
    (0x41, 0xD47): "Cortex-A710", (0x41, 0xD48): "Cortex-X2", (0x41, 0xD49): "Neoverse N2",
    (0x41, 0xD4D): "Cortex-A715", (0x41, 0xD4E): "Cortex-X3", (0x41, 0xD4F): "Neoverse V2",
    (0x41, 0xD80): "Cortex-A520", (0x41, 0xD81): "Cortex-A720", (0x41, 0xD82): "Cortex-X4",
    (0x51, 0x801): "Cortex-A53", (0x51, 0x803): "Cortex-A55", (0x51, 0x805): "Cortex-A55",
}  # fmt: skip
_NARROW_LOADS = {"Cortex-A35", "Cortex-A53", "Cortex-A55"}
_LITTLE = {*_NARROW_LOADS, "Cortex-A510", "Cortex-A520"}
_LITTLE_CAPACITY = 0.6  # of the fastest core's


class Caches(NamedTuple):
    """Bytes of one core's data caches."""

    first: int
    second: int
    sharers: int = 1  # the cores that have the second in common


class Processor(NamedTuple):
    """All but `big` describe the slowest of the big cores, which a step waits for."""

    name: str
    big: frozenset[int]  # the CPUs' numbers; all of them, unless some are far slower
    has_little: bool
    caches: Caches | None

    @property
    def in_order(self) -> bool:
        """Of the kind that the `inorder` targets are for."""
        return self.name in _NARROW_LOADS


def _text(path: Path) -> str:
    """Which files there are depends on the kernel, the firmware and the container."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _names(root: Path) -> dict[int, str]:
    names = {}
    for entry in _text(root / "proc/cpuinfo").split("\n\n"):
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", entry, re.MULTILINE))
        if fields.get("processor", "").isdecimal():
            name = fields.get("model name", "")
            if "CPU part" in fields:
                midr = int(fields.get("CPU implementer", "0"), 16), int(fields["CPU part"], 16)
                name = _NAMES.get(midr, "implementer {:#x}, part {:#x}".format(*midr))
            names[int(fields["processor"])] = name
    return names


def _caches(cpu: Path) -> Caches | None:
    found = {}
    for index in cpu.glob("cache/index*"):
        size = re.fullmatch(r"([1-9]\d*)K", _text(index / "size"))
        if size and _text(index / "type") != "Instruction":
            sharers = int(_text(index / "shared_cpu_map").replace(",", "") or "1", 16).bit_count()
            found[_text(index / "level")] = int(size[1]) << 10, max(sharers, 1)
    return Caches(found["1"][0], *found["2"]) if {"1", "2"} <= found.keys() else None


def described(cpus: Collection[int], root: Path = Path("/")) -> Processor:
    """Little cores are known by their design, or else as the slowest cluster, if that is far slower."""
    folders, known = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in cpus}, _names(root)
    names = {cpu: known.get(cpu, "") for cpu in cpus}
    capacities = {cpu: int(_text(folder / "cpu_capacity") or 1024) for cpu, folder in folders.items()}
    big = {cpu for cpu in cpus if names[cpu] not in _LITTLE} or set(cpus)
    least = min(capacities.values())
    if len(big) == len(cpus) and least < _LITTLE_CAPACITY * max(capacities.values()):
        big = {cpu for cpu in cpus if capacities[cpu] > least}
    slowest = min(sorted(big), key=capacities.__getitem__)
    return Processor(names[slowest], frozenset(big), len(big) < len(cpus), _caches(folders[slowest]))


_described = functools.cache(described)


def this_processor() -> Processor:
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return _described(frozenset(cpus))


def big_cores() -> frozenset[int]:
    """Empty unless there are little ones too. x86's efficient cores are quick enough to be worth a thread."""
    on_arm = hasattr(os, "uname") and os.uname().machine == "aarch64"
    return found.big if on_arm and (found := this_processor()).has_little else frozenset()
