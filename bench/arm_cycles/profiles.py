"""From a trace to instructions, cycles and misses by function."""

import bisect
import functools
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np

from .pipelines import cycles_of
from .tools import llvm, output_of

WINDOW, WINDOWS = 1200, 80  # instructions in a sample, and samples


def disassembled(codes, core):
    """Where an x86 instruction crosses a page, qemu also reports its first bytes. Those become a `nop`."""
    source = "\n".join(f"[{' '.join(map(hex, bytes.fromhex(code)))}]" for code in codes)
    command = [llvm("llvm-mc"), "--disassemble", f"-triple={core.architecture}"]
    command += ["-mattr=+all"] * (core.architecture == "aarch64")
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    invalid = {codes[int(line) - 1] for line in re.findall(r":(\d+):\d+: warning: invalid", done.stderr)}
    assert not invalid or core.architecture == "x86_64", done.stderr
    lines = [re.split(r"//|# ", line)[0].split() for line in done.stdout.replace("lock\n", "").splitlines()]
    lines = [" ".join(words) for words in lines if words and words != [".text"]]
    valid = [code for code in codes if code not in invalid]
    return dict.fromkeys(invalid, "nop") | dict(zip(valid, lines, strict=True))


@functools.cache
def _symbols(library):
    return re.findall(r"^(\w+) [tTW] ([^$.].*)", output_of("nm", "-C", library), re.MULTILINE)


def function_names(folder, addresses, entries):
    """By our kernels' symbols, or a library's own; in a stripped library, by the entries of calls."""
    maps, kernels = json.loads((folder / "names").read_text())
    starts, bases = {}, {}
    for line in maps.splitlines():
        span, _, _, _, _, *path = line.split(maxsplit=5)
        low, high = (int(end, 16) for end in span.split("-"))
        name = Path(path[0]).name if path else "?"
        base = bases.setdefault(name, low)
        starts[low] = name
        if re.search("litert|onnxruntime|ncnn", name, re.IGNORECASE) and any(
            low <= a < high for a in addresses
        ):
            inside = {base + int(at, 16): symbol for at, symbol in _symbols(path[0])}
            inside = inside or {entry: f"{name[:11]}+{entry - base:#x}" for entry in entries}
            starts |= {at: symbol for at, symbol in inside.items() if low <= at < high}
    starts |= dict(map(tuple, kernels))
    order = sorted(starts)
    return [starts[order[bisect.bisect(order, address) - 1]] for address in addresses]


class Profile:
    """Of one traced inference. `table` has each function's instructions, cycles and misses of both caches."""

    def __init__(self, folder, number, core):
        rows = [line.split() for line in (folder / "blocks").read_text().splitlines()]
        trace, *misses = np.fromfile(folder / f"trace{number}", np.uint32).reshape(-1, 3).T
        self.core, self.trace, self.counts = core, trace, np.bincount(trace, minlength=len(rows))
        self.used = used = np.flatnonzero(self.counts)
        text = disassembled(sorted({code for block in used for code in rows[block][1:]}), core)
        self.bodies = {block: [text[code] for code in rows[block][1:]] for block in used}
        self.sizes, calls = np.array([len(row) - 1 for row in rows]), np.zeros(len(rows), bool)
        calls[used] = [bool(re.match(r"blr? |call", self.bodies[block][-1])) for block in used]
        entries = [int(rows[block][0], 16) for block in np.unique(trace[1:][calls[trace[:-1]]])]
        names = function_names(folder, [int(rows[block][0], 16) for block in used], entries)
        self.owner = np.zeros(len(rows), np.int32)
        self.names, self.owner[used] = np.unique(names, return_inverse=True)
        instructions, owned = np.bincount(self.owner, self.counts * self.sizes), self.owner[trace]
        cycles = self._rates(instructions, owned) * instructions
        missed = (np.bincount(owned, each, len(self.names)) for each in misses)
        self.table = np.stack([instructions, cycles, *missed], 1)

    def _rates(self, instructions, owned):
        """Cycles an instruction. Each function is sampled in its own part of the trace, by its share."""
        windows, owners = [], []
        for number in np.flatnonzero(instructions > instructions.sum() / 2000):
            own = self.trace[owned == number]
            ends, rng = np.cumsum(self.sizes[own]), np.random.default_rng(0)
            count = max(2, round(WINDOWS * instructions[number] / instructions.sum()))
            for start in (np.arange(count) + rng.random(count)) / count * max(ends[-1] - WINDOW, 0):
                begin, end = np.searchsorted(ends, [start, start + WINDOW])
                windows.append([line for block in own[begin : end + 1] for line in self.bodies[block]])
                owners.append(number)
        # What the first fifth takes alone is taken off, and with it the filling of the pipeline.
        heads = [lines[: len(lines) // 5 + 1] for lines in windows]
        whole, head = np.split(np.array(cycles_of(windows + heads, self.core)), 2)
        rates = (whole - head) / [max(len(a) - len(b), 1) for a, b in zip(windows, heads, strict=True)]
        samples = np.bincount(owners, minlength=len(self.names))
        sampled = np.bincount(owners, rates, len(self.names)) / np.maximum(samples, 1)
        return np.where(samples, sampled, rates.mean())

    def show(self, functions, loops):
        """The hottest functions with their mix of instructions, and the hottest blocks of `loops` of them."""
        table, row = self.table / [1e6, 1e6, 1e3, 1e3], "{:10.3f}{:10.3f}{:10.1f}{:10.1f}  {}"
        print(f"{'M instr.':>10}{'M cycles':>10}{'k L1 miss':>10}{'k LL miss':>10}")
        print(row.format(*table.sum(0), "total"))
        for rank, number in enumerate(np.argsort(-table[:, 1])[:functions]):
            print(row.format(*table[number], self.names[number][:100]))
            blocks, mix = self.used[self.owner[self.used] == number], Counter()
            for block in blocks:
                for line in self.bodies[block]:
                    mix[line.split()[0]] += self.counts[block] / self.table[number, 0]
            print(" " * 42 + ", ".join(f"{name} {share:.0%}" for name, share in mix.most_common(9)))
            hottest = sorted(blocks, key=lambda block: -self.counts[block] * self.sizes[block])
            for block in hottest[: 2 * (rank < loops)]:
                self._show_block(block)

    def _show_block(self, block):
        lines = self.bodies[block]
        if not re.match(r"b\b|br |ret|[ct]bn?z|j", lines[-1]):  # qemu also ends a block with its page
            lines = lines + self.bodies[self.trace[np.argmax(self.trace[:-1] == block) + 1]]
        (each,) = cycles_of([lines], self.core, 20)
        print(f"    {self.counts[block]} times, {len(lines)} instructions, {each:.1f} cycles as a loop:")
        print("".join(f"        {line}\n" for line in lines))
