"""Resident memory over streams of sizes, beside ONNX Runtime's. Each figure comes from a new process.

python bench/stream_memory.py [PATTERN ...]
"""

import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from streams import STREAMS, decoder_inputs, generated, noise, onnx_runtime_by_name, shuffled
from suite import ours
from timing import print_header, print_row


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def sliced_constant():
    nodes = [
        ("Shape", "x", "length", {"start": 1}),
        ("Slice", "table zero length zero", "weights", {}),
        ("MatMul", "x weights", "y", {}),
    ]
    return generated(
        "sliced", nodes, {"x": (8, "length")}, {"table": (2048, 512), "zero": np.zeros(1, np.int64)}
    )


def u_net():
    """Two levels below the full size, with 16, 32 and 64 channels."""
    nodes, weights = [], {"twice": np.array([1, 1, 2, 2], np.float32)}

    def convolve(x, y, channels, filters):
        weights[f"{y}.w"] = filters, channels, 3, 3
        nodes.extend([("Conv", f"{x} {y}.w", f"{y}.sums", {"pads": [1] * 4}), ("Relu", f"{y}.sums", y, {})])

    for level, (x, channels, filters) in enumerate([("x", 3, 16), ("pool0", 16, 32), ("pool1", 32, 64)]):
        convolve(x, f"half{level}", channels, filters)
        convolve(f"half{level}", f"down{level}", filters, filters)
        if level < 2:
            nodes.append(
                ("MaxPool", f"down{level}", f"pool{level}", {"kernel_shape": [2, 2], "strides": [2, 2]})
            )
    for level, x, filters in [(1, "down2", 32), (0, "up1", 16)]:
        nodes.append(("Resize", [x, "", "twice"], f"wide{level}", {}))
        nodes.append(("Concat", f"wide{level} down{level}", f"both{level}", {"axis": 1}))
        convolve(f"both{level}", f"up{level}", 3 * filters, filters)
    convolve("up0", "y", 16, 2)
    return generated("u_net", nodes, {"x": (1, 3, "height", "width")}, weights)


def wide_products():
    nodes = [("MatMul", f"h{n} w{n}", f"h{n + 1}", {}) for n in range(24)]
    return generated(
        "products", nodes, {"h0": ("rows", 4096)}, {f"w{n}": (4096, 4096) for n in range(24)}, ["h24"]
    )


def images_near(height, width, count):
    offsets = shuffled(itertools.product(range(-16, 17, 8), repeat=2), count)
    return ({"x": noise(1, 3, height + down, width + across)} for down, across in offsets)


def peak(requests):
    def measure(run):
        for inputs in requests():
            run(inputs)
        return mebibytes("VmHWM")

    return measure


def idle_after_threads(run):
    with ThreadPoolExecutor(8) as pool:
        for _ in pool.map(lambda inputs: run(inputs) and None, 8 * list(images_near(240, 320, 16))):
            pass
    return mebibytes("VmRSS")


def growth(run):
    """From the 500th of 2,000 different sizes to the last."""
    for number, (batch, length) in enumerate(shuffled(itertools.product(range(1, 21), range(1, 101)), 2000)):
        ids = np.full((batch, length), 2000)
        run({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})
        if number == 500:
            early = mebibytes("VmRSS")
    return f"{early} to {mebibytes('VmRSS')}"


PAGES = STREAMS["pages"]
ROWS = {
    "Pages, 48 sizes": (PAGES.path, peak(lambda: map(PAGES.request, PAGES.sizes[:48]))),
    "A constant cut to the input's length, 400 lengths": (
        sliced_constant,
        peak(lambda: ({"x": noise(8, length)} for length in shuffled(range(1, 2049), 400))),
    ),
    "SmolLM2, a prompt and 20 tokens": (
        STREAMS["tokens"].path,
        peak(lambda: itertools.chain([decoder_inputs(0, 24)], map(decoder_inputs, range(24, 44)))),
    ),
    "U-Net, 20 sizes near 720p": (u_net, peak(lambda: images_near(720, 1280, 20))),
    "U-Net, 16 sizes near 240x320 from 8 threads, when idle again": (u_net, idle_after_threads),
    "1,536 MiB of weights, 32 rows and then 1": (
        wide_products,
        peak(lambda: ({"h0": noise(n, 4096)} for n in (32, 1))),
    ),
    "Quantized queries, 500th to 2,000th size": (STREAMS["quantized queries"].path, growth),
}


def in_new_process(*arguments):
    command = [sys.executable, __file__, "--measure", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main():
    if sys.argv[1:2] == ["--measure"]:
        name, path, engine = sys.argv[2:]
        print(ROWS[name][1](ours(path, 1).run if engine == "ours" else onnx_runtime_by_name(path, 1)))
        return
    print_header("Resident MiB", "CpuAcc", "ONNX Runtime", "Ratio")
    for name, (model, measure) in ROWS.items():
        if all(pattern not in name for pattern in sys.argv[1:] or [""]):
            continue
        if measure is not growth:
            in_new_process(name, model(), "ours")  # fills the kernel cache, since compiling takes memory too
        mine, theirs = (in_new_process(name, model(), engine) for engine in ("ours", "peer"))
        print_row(name, mine, theirs, "" if measure is growth else f"{int(mine) / int(theirs):.2f}")


if __name__ == "__main__":
    main()
