"""GpuAcc beside PyTorch's CUDA graph replay, and its elementwise workloads beside a device copy.

    python bench/gpu.py [--tune] [--compile MODE] [--only TABLE ...] [--json FILE] [--profiles FOLDER]

Needs an NVIDIA GPU, torch, torchvision, timm, transformers and onnxscript. Times are from host array to host
array. PyTorch runs channels-last with cuDNN's autotuner on and tf32 off, and takes the faster of pinned and
pageable transfers. The `dynamo` table has networks as `torch.onnx.export(dynamo=True)` writes them.
The first peer replays the module as it is written, with batch normalization unfolded. The second replays
what `torch.compile` makes of it with frozen weights, which folds that and fuses elementwise layers.

Each row has a process. They compile side by side, and are then timed one after another.
"""

import argparse
import contextlib
import copy
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
from armnn_backends.cl import list_devices
from timing import wait_for_quiet

import armnn_py as ann
from armnn_py.core.accuracy import relative_error

# Network, batch, precision.
ROWS = [
    (name, batch, precision)
    for name, batch in [
        ("MobileNetV2", 1), ("ResNet-50", 1), ("MiniLM", 1), ("ResNet-50", 32), ("EfficientNet-B0", 1),
        ("ConvNeXt-T", 1), ("ViT-B/16", 1), ("ViT-B/16", 16), ("ResNet-18 at 640", 1),
    ]
    for precision in ("float32", "float16")
]  # fmt: skip
DYNAMO_ROWS = [
    (name, 1, precision)
    for name in [
        "Qwen3", "VAE block", "DINOv2-B", "RoBERTa", "Swin-T", "RegNetY-1.6GF", "MobileNetV3", "GPT-2",
        "ModernBERT", "Whisper-tiny encoder",
    ]
    for precision in ("float32", "float16")
]  # fmt: skip
ROUNDS = 10
EXPORTS = Path(tempfile.gettempdir()) / "armnn_py_exports"
PEER_CACHE = Path(tempfile.gettempdir()) / "armnn_py_inductor"


def medians(runs, calls):
    """Each function's median seconds. They take turns, so that a slow spell of the machine reaches all."""
    times = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, seconds in zip(runs, times, strict=True):
            for call in range(-3, calls):
                start = time.perf_counter()
                run()
                if call >= 0:
                    seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]


def forward_of(module, inputs, precision, mode=None):
    """A function of the module on inputs that stay in one place on the device, and those inputs."""
    import torch
    from torch._inductor import config

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    dtype, statics = getattr(torch, precision), [torch.from_numpy(x).cuda() for x in inputs]
    module = copy.deepcopy(module).to("cuda", dtype, memory_format=torch.channels_last)

    def converting(*given):
        forms = [{"memory_format": torch.channels_last} if x.ndim == 4 else {} for x in given]
        return module(
            *(
                x.to(dtype, **form) if x.is_floating_point() else x
                for x, form in zip(given, forms, strict=True)
            )
        ).float()

    if mode:
        config.freezing, config.compile_threads = True, 1
        converting = torch.compile(converting, mode=mode)
    return torch.no_grad()(lambda: converting(*statics)), statics


def graph_replays(forward, statics, inputs):
    """Two functions that replay a graph of `forward`: with pageable transfers, and with pinned ones."""
    import torch

    hosts = [torch.from_numpy(x) for x in inputs]
    pinned = [x.pin_memory() for x in hosts]
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = forward()
    pinned_result = result.cpu().pin_memory()

    def replay_pageable():
        for static, host in zip(statics, hosts, strict=True):
            static.copy_(host)
        graph.replay()
        return result.cpu().numpy()

    def replay_pinned():
        for static, staging, host in zip(statics, pinned, hosts, strict=True):
            static.copy_(staging.copy_(host), non_blocking=True)
        graph.replay()
        return pinned_result.copy_(result).numpy().copy()

    graph.forward = forward  # the graph reads its weights
    return replay_pageable, replay_pinned


def network_row(pipe, name, batch, precision, tune, mode, profiles):
    """Says when it has compiled, waits for its turn, and sends its row."""
    # Rows that compile side by side would overwrite each other's record of autotuning.
    stem = re.sub(r"\W", "-", f"{name} {batch}")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(PEER_CACHE / f"{stem}-{precision}")
    import torch
    from filelock import FileLock
    from gpu_networks import export, inputs_for, seeded

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    inputs, module = inputs_for(name, batch), seeded(name)
    EXPORTS.mkdir(exist_ok=True)
    with FileLock(EXPORTS / f"{stem}.lock"):  # both precisions take one export
        if not (file := EXPORTS / f"{stem}.onnx").exists():
            export(name, module, inputs, file)
    model, expected = (
        ann.load(file, ["GpuAcc"], precision=precision),
        forward_of(module, inputs, "float32")[0](),
    )
    peers = [forward_of(module, inputs, precision, x) for x in ([None, mode] if mode else [None])]
    torch.set_num_threads(threads)  # were this to change later, the peer would be compiled again
    torch.backends.cudnn.benchmark = True
    peers[-1][0]()
    pipe.send(True)
    pipe.recv()
    if tune:
        model = ann.load(file, ["GpuAcc"], precision=precision, tune=True)
    # cuDNN keeps a thread's first choice for each layer, so its autotuner needs another thread.
    with ThreadPoolExecutor(1) as pool:
        replays = pool.submit(lambda: [x for peer in peers for x in graph_replays(*peer, inputs)]).result()
    ours, *theirs = medians([lambda: model(*inputs), *replays], 15 if batch == 1 else 2)
    row = {"network": name, "batch": batch, "precision": precision, "GpuAcc ms": round(ours * 1e3, 3)}
    for peer, times in zip(("PyTorch", "compiled"), (theirs[:2], theirs[2:]), strict=True):
        best = min(times, default=np.nan)
        row |= {f"{peer} ms": round(best * 1e3, 3), f"ratio to {peer}": round(best / ours, 2)}
    for engine, result in ("GpuAcc", model(*inputs)), ("PyTorch", replays[1]()):
        row[f"{engine} error"] = f"{relative_error(result, expected.cpu().numpy()):.0e}"
    if profiles:
        with ann.Profiler() as profiler:
            model(*inputs)
        lines = (f"{x.duration * 1e6:.1f} {x.name} {' '.join(x.layers)}\n" for x in profiler.events)
        Path(profiles, f"{stem}-{precision}.txt").write_text("".join(lines), encoding="utf-8")
    pipe.send(row)
    pipe.poll(None)  # until the table is done: ending now would disturb the next


def network_rows(rows, tune, mode, patience, profiles):
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + patience

    def start(row, mode):
        ours, theirs = context.Pipe()
        process = context.Process(target=network_row, args=(theirs, *row, tune, mode, profiles), daemon=True)
        process.start()
        theirs.close()
        return process, ours

    def compiled_in_time(pipe):
        try:
            return pipe.poll(max(deadline - time.monotonic(), 0)) and pipe.recv()
        except EOFError:  # its process has printed why
            return False

    started = {row: start(row, mode) for row in rows}
    late = [row for row, (_, pipe) in started.items() if not compiled_in_time(pipe)]
    for row in late:
        started.pop(row)[0].kill()
        if mode:
            started[row] = start(row, "")
    for row in late if mode else ():
        started[row][1].recv()
    wait_for_quiet()
    for _, pipe in started.values():
        pipe.send(None)
        with contextlib.suppress(EOFError):  # as above
            yield pipe.recv()


def bandwidth_rows():
    """Bytes read plus written, over the time of 20 launches in a row."""
    images, photos = (16, 64, 256, 256), (96, 3, 512, 512)
    layer = ann.LayerType
    to_nhwc, to_nchw = ann.PermuteDescriptor((0, 3, 1, 2)), ann.PermuteDescriptor((0, 2, 3, 1))
    workloads = [
        ("Exp", layer.ElementwiseUnary, ann.ElementwiseUnaryDescriptor(ann.UnaryOperation.Exp), [images]),
        ("Maximum", layer.Maximum, None, [images] * 2),
        (
            "Comparison",
            layer.Comparison,
            ann.ComparisonDescriptor(ann.ComparisonOperation.Greater),
            [images] * 2,
        ),
    ]
    for n, c, h, w in (images, photos):
        workloads.append(("Permute to NHWC", layer.Permute, to_nhwc, [(n, c, h, w)]))
        workloads.append(("Permute to NCHW", layer.Permute, to_nchw, [(n, h, w, c)]))
    values = np.random.default_rng(0).random(max(map(np.prod, (images, photos))), np.float32)
    for name, layer_type, descriptor, shapes in workloads:
        yield {"workload": name, "input": shapes[0]} | bandwidth(layer_type, descriptor, shapes, values)


def bandwidth(layer_type, descriptor, shapes, values, launches=20):
    network, factory = ann.Network(), ann.get_backend("GpuAcc").create_workload_factory()
    info = ann.TensorInfo(shapes[0], ann.DataType.Float32)
    result = network.add(
        layer_type, [network.add_input(str(i), info) for i in range(len(shapes))], descriptor
    )
    inputs = [factory.create_tensor_handle(info, values[: info.num_elements].reshape(s)) for s in shapes]
    output = factory.create_tensor_handle(result.info)
    workload = factory.create_workload(layer_type, ann.QueueDescriptor(inputs, [output], descriptor))
    queue = factory.memory.queue
    target = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, info.num_bytes)

    def repeated(launch):
        def run():
            for _ in range(launches):
                launch()
            queue.finish()

        return run

    copying = repeated(lambda: cl.enqueue_copy(queue, target, inputs[0].region.buffer))
    seconds, copy_seconds = medians([repeated(workload.execute), copying], 2)
    rate = launches * sum(handle.info.num_bytes for handle in [*inputs, output]) / seconds
    copy_rate = launches * 2 * info.num_bytes / copy_seconds
    return {
        "GB/s": round(rate / 1e9),
        "copy GB/s": round(copy_rate / 1e9),
        "share": f"{rate / copy_rate:.0%}",
    }


def print_table(rows):
    printed = []
    for row in rows:
        if not printed:
            print("\n| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
        printed.append(row)
    return printed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tune", action="store_true", help="run the tuner first")
    parser.add_argument(
        "--compile",
        default="max-autotune-no-cudagraphs",
        metavar="MODE",
        help="of torch.compile, without its own graphs; the default takes many minutes, and '' leaves it out",
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=3600,
        help="seconds to wait for torch.compile, after which a row goes without it",
    )
    parser.add_argument("--only", choices=["networks", "dynamo", "bandwidth"], nargs="+")
    parser.add_argument("--profiles", metavar="FOLDER", help="write each row's kernel times there")
    parser.add_argument("--json", help="also write the rows to this file")
    arguments = parser.parse_args()
    device = list_devices()[0]
    print(f"{device.name}, driver {device.driver}")
    rest = arguments.patience, arguments.profiles
    tables = {
        "networks": network_rows(ROWS, arguments.tune, arguments.compile, *rest),
        "dynamo": network_rows(DYNAMO_ROWS, arguments.tune, "", *rest),
        "bandwidth": bandwidth_rows(),
    }
    results = {name: print_table(tables[name]) for name in arguments.only or tables}
    if arguments.json:
        with open(arguments.json, "w", encoding="utf-8") as file:
            json.dump({"device": device._asdict()} | results, file, indent=1)


if __name__ == "__main__":
    main()
