"""The cycles that a list of instructions takes: by llvm-mca, or by a model of the in-order cores."""

import functools
import re
from collections import Counter
from typing import NamedTuple

from .tools import llvm, output_of


def mca_cycles(windows, core, iterations=1):
    """A call becomes a jump: the trace holds the callee, and llvm-mca would charge 100 cycles for it."""
    source = "".join("# LLVM-MCA-BEGIN\n" + "\n".join(lines) + "\n# LLVM-MCA-END\n" for lines in windows)
    unmodelled = r"^(pac|aut|bti|svc|mrs|msr|rep|vzeroupper).*"
    for old, new in (r"^bl(r?) ", r"b\1 "), (r"^callq ", "jmp "), (unmodelled, "nop"):
        source = re.sub(old, new, source, flags=re.MULTILINE)
    options = [f"-mtriple={core.architecture}", f"-mcpu={core.pipeline}", f"-iterations={iterations}"]
    options += ["-all-views=0", "-summary-view", "-skip-unsupported-instructions=any"]
    report = output_of(llvm("llvm-mca"), *options, text=source)
    cycles = [int(count) / iterations for count in re.findall(r"Total Cycles: +(\d+)", report)]
    assert len(cycles) == len(windows)
    return cycles


class Issue(NamedTuple):
    unit: str  # "integer", "load", "vector load", "store", "insert", "half" (64 bits) or "full" (128)
    cycles: int  # for which it holds its unit
    latency: int
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    forwarded: int = 0  # it needs its accumulator so many cycles after its other operands


@functools.cache
def issue_of(line, pipeline):
    name, _, operands = line.partition(" ")
    found = re.findall(r"\b([xwvqdshb])(\d+)\b(?:\.(\w+))?", operands)
    names = [("x" if kind in "xw" else "v") + number for kind, number, _ in found]
    wide = [kind == "q" or shape in ("16b", "8h", "4s", "2d") for kind, _, shape in found]
    if re.match("ld|st|prf", name):
        count = (
            len(re.findall(r"\b[xwvqdshb](?:\d+|zr)\b", operands[: operands.rindex("[")]))
            if "[" in operands
            else 1
        )
        words = count + sum(wide[:count]) * (not name.endswith("1r"))
        if name.startswith("st"):
            return Issue("store", max(1, words // 2), 1, tuple(names), ())
        unit = "vector load" if any(each[0] == "v" for each in names[:count]) else "load"
        return Issue(unit, max(1, words), 2 + max(1, words), tuple(names[count:]), tuple(names[:count]))
    if not any(each[0] == "v" for each in names):
        count = not re.fullmatch(r"cmp|cmn|tst|ccm.|[ct]bn?z|bl?r?|ret", name)
        latency = 10 if "div" in name else 3 if re.search("mul|madd|msub", name) else 1
        return Issue("integer", 1, latency, tuple(names[count:]), tuple(names[:count]))
    if name == "mov" and re.match(r"v\d+\.\w\[", operands):
        return Issue("insert", 1, 2, tuple(names[1:]), tuple(names[:1]))
    cycles, forwarded = 1, 0
    latency = 4 if re.match("f|.cvtf|sq|uq|.*(mul|ml[as]|dot|ada)", name) else 2
    if accumulates := re.search("ml[as]|dot|ada|sra|tbx|bsl|bi[tf]$", name):
        forwarded = 3 * (latency == 4 and name[0] != "f")
    if pipeline == "a53" and re.match("fml|fn?m(add|sub)", name):
        latency, forwarded = 8, 4
    if re.match("fdiv|fsqrt", name):
        cycles, latency = 10, 13
    elif name in ("tbl", "tbx"):
        cycles = len(names) - 2 + (name == "tbx")
    elif re.fullmatch("mul|ml[as]|sqr?dmulh", name) and ".4s" in operands:
        cycles = 2
    reads = names if accumulates else names[1:]
    return Issue("full" if any(wide) else "half", cycles, latency, tuple(reads), tuple(names[:1]), forwarded)


def in_order_cycles(lines, pipeline):
    """Two instructions a cycle, with 64-bit loads. LLVM's models of these cores lack just that limit.

    A 128-bit operation takes both vector pipes. No vector operation goes beside a wider load, and on the A53
    a full one goes beside no vector load or insert at all. The pairing follows ncnn's notes on these cores
    (docs/developer-guide/arm-a53-a55-dual-issue.md); the latencies are rough.
    """
    clashes = {(a, b) for a in ("load", "vector load", "store") for b in ("load", "vector load", "store")}
    clashes |= {("full", "full"), ("full", "half"), ("insert", "insert")}
    if pipeline == "a53":
        clashes |= {("full", "vector load"), ("full", "insert"), ("full", "store")}
    now, waiting, ready = 0, None, Counter()  # `waiting` began in the cycle before `now`, and has no partner
    for line in lines:
        issue = issue_of(line, pipeline)
        times = [ready[name] for name in issue.reads] or [0]
        times[0] -= issue.forwarded
        pairs = waiting and (waiting, issue.unit) not in clashes and (issue.unit, waiting) not in clashes
        pairs = pairs and (issue.cycles == 1 or waiting == "integer")
        start = max(now - bool(pairs), *times)
        waiting = issue.unit if start >= now and issue.cycles == 1 else None
        now = max(now, start + issue.cycles)
        for name in issue.writes:
            ready[name] = start + issue.latency
    return now


def cycles_of(windows, core, iterations=1):
    if core.pipeline in ("a53", "a55"):
        return [in_order_cycles(lines * iterations, core.pipeline) / iterations for lines in windows]
    return mca_cycles(windows, core, iterations)
