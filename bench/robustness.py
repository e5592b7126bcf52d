"""How a model behaves in a service: as it grows, under many callers, as sizes change, and over time.

python bench/robustness.py [PART ...] [--backends CpuRef CpuAcc GpuAcc] [--model FILE] [--only PATTERN ...]
"""

import argparse
import gc
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import suite
from onnx import TensorProto, helper, numpy_helper
from streams import STREAMS, generated, noise

import armnn_py as ann

sys.path.append(str(Path(__file__).parents[1] / "tests"))
DEFAULT_MODEL = suite.MODELS / "mlperf_ad_autoencoder_int8.tflite"


def chain_file(layers: int) -> bytes:
    """Matrix products, sums and activations in turn, each with a constant of its own."""
    rng, nodes, constants = np.random.default_rng(0), [], []
    for k in range(layers):
        operator, shape = (("MatMul", (8, 8)), ("Add", (8,)), ("Tanh", None))[k % 3]
        if shape:
            constants.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), f"c{k}"))
        nodes.append(helper.make_node(operator, [f"t{k}", f"c{k}"] if shape else [f"t{k}"], [f"t{k + 1}"]))
    x, y = (helper.make_tensor_value_info(f"t{k}", TensorProto.FLOAT, (1, 8)) for k in (0, layers))
    graph = helper.make_graph(nodes, "chain", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()


def load_seconds(content: bytes, backend: str) -> float:
    gc.collect()
    start = time.process_time()
    ann.load(content, [backend])
    return time.process_time() - start


def chain(backend: str, _: Path) -> None:
    """CPU time. A round sets one long load against ten short ones, so both meet as much of any noise."""
    short, long, rounds = chain_file(1_000), chain_file(10_000), []
    load_seconds(short, backend)
    for _round in range(5):
        before = [load_seconds(short, backend) for _ in range(5)]
        seconds = load_seconds(long, backend)
        mean = np.mean(before + [load_seconds(short, backend) for _ in range(5)])
        rounds.append((mean, seconds, seconds / mean))
    mean, seconds, ratio = np.median(rounds, axis=0)
    print(f"{backend}: 1,000 layers {mean:.2f} s, 10,000 layers {seconds:.2f} s, median ratio {ratio:.1f}")


def formulas(backend: str, _: Path) -> None:
    """CPU time of the load and the first run, for chained slices of a free axis."""
    from long_formulas import rolls, wavenet

    for make in (rolls, wavenet):
        seconds = []
        for count in (10, 10, 40, 160):  # the first compiles the kernels
            content, start = make(count).SerializeToString(), time.process_time()
            ann.load(content, [backend], cache=False)(np.zeros((1, 4, 400), np.float32))
            seconds.append(f"{count}: {time.process_time() - start:.2f} s")
        print(f"{backend}: {make.__name__} {', '.join(seconds[1:])}")


def resnet18(backend: str) -> tuple[ann.Model, dict[int, np.ndarray]]:
    """Its convolutions, with an empty cache, and inputs by their batch."""
    os.environ["ARMNN_PY_CACHE"] = CACHE.name
    nodes = [("Conv", "x w", "t0", {"strides": [4, 4], "pads": [3] * 4})]
    weights, channels = {"w": (64, 3, 7, 7)}, 64
    for k, filters in enumerate(np.repeat([64, 128, 256, 512], 4).tolist()):
        fields = {"strides": [filters // channels] * 2, "pads": [1] * 4}
        nodes += [("Conv", f"t{k} w{k}", f"c{k}", fields), ("Relu", f"c{k}", f"t{k + 1}", {})]
        weights[f"w{k}"], channels = (filters, channels, 3, 3), filters
    path = generated("resnet18_convolutions", nodes, {"x": ("batch", 3, 224, 224)}, weights, ["t16"])
    return ann.load(path, [backend]), {batch: noise(batch, 3, 224, 224) for batch in (1, 8)}


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def turns(backend: str, _: Path) -> None:
    """Batches of 1 and 8 in turn, against the same in runs of ten."""
    (model, images), ratios = resnet18(backend), []
    for batch in (1, 8):
        model(images[batch])
    for _round in range(5):
        in_turn, in_runs = (
            sum(timed(model, images[n]) for n in x) for x in ([1, 8] * 10, [1] * 10 + [8] * 10)
        )
        ratios.append(in_turn / in_runs)
    written = sum(file.stat().st_size for file in Path(CACHE.name).glob("plans/*")) >> 20
    print(f"{backend}: batches in turn take {np.median(ratios):.2f} times as long; {written} MiB of plans")


def stall(backend: str, _: Path) -> None:
    """What runs of a planned size wait, while another thread's new size is planned and compiled."""
    model, images = resnet18(backend)
    usual = np.median([timed(model, images[1]) for _ in range(20)])
    with ThreadPoolExecutor(1) as pool:
        planning, times = pool.submit(timed, model, images[8]), []
        while not planning.done():
            times.append(timed(model, images[1]))
    waited = (max(times) - usual) * 1e3
    print(f"{backend}: {len(times)} runs in a plan's {planning.result():.2f} s waited up to {waited:.0f} ms")


def video(backend: str, _: Path) -> None:
    """A detector's frames with an empty cache, and then a black one and noise, for other counts of boxes."""
    os.environ["ARMNN_PY_CACHE"], stream = CACHE.name, STREAMS["video"]
    model, frames = (
        ann.load(stream.path(), [backend]),
        [stream.request(number)["x"] for number in stream.sizes],
    )
    frames += [0 * frames[0], noise(*frames[0].shape)]
    times = [timed(model, frame) for frame in frames][1:]
    print(
        f"{backend}: after the first, frames take up to {max(times) / np.median(times):.1f} times the median"
    )


def rate(run: Callable[..., object], inputs: list[np.ndarray], callers: int, seconds: float) -> float:
    """Runs a second, from all callers together."""

    def runs_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            run(*inputs)
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        sum(pool.map(runs_until, [time.perf_counter() + seconds / 3] * callers))  # each gets its arena
        start = time.perf_counter()
        return sum(pool.map(runs_until, [start + seconds] * callers)) / (time.perf_counter() - start)


def callers(backend: str, _: Path) -> None:
    """Throughput against ONNX Runtime's, with 8 callers, threads and CPUs, or as many as there are."""
    os.sched_setaffinity(0, cpus := sorted(os.sched_getaffinity(0))[:8])
    ratios = []
    for subject in (x for x in suite.subjects(ARGUMENTS.only) if x.path.endswith(".onnx")):
        engines = suite.ours(subject.path, len(cpus), backend), suite.onnx_runtime(subject.path, len(cpus))
        inputs = list(suite.inputs_for(engines[0].inputs, shape=subject.shape).values())
        engines[0](*inputs)
        ours, theirs = np.median(
            [[rate(x, inputs, len(cpus), 0.6) for x in engines] for _ in range(3)], axis=0
        )
        ratios.append(ours / theirs)
        print(f"{backend}: {subject.name}: {ours:.1f} runs a second, {ratios[-1]:.2f}x ONNX Runtime's")
    print(f"{backend}: {len(cpus)} callers: median {np.median(ratios):.2f}x, least {min(ratios):.2f}x")


def zeros_for(model: ann.Model) -> list[np.ndarray]:
    return [np.zeros([1 if size is None else size for size in x.shape], x.dtype) for x in model.inputs]


def crowd(backend: str, path: Path) -> None:
    """Runs a second in all, while each caller asks for 64 threads."""
    model = ann.load(path, [backend], threads=64)
    rates = [f"{rate(model, zeros_for(model), count, 3):.0f} from {count}" for count in (1, 8, 64)]
    print(f"{backend}: runs a second, by calling threads: {', '.join(rates)}")


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def growth(step: Callable[[], object], count: int) -> str:
    for _ in range(count // 50):
        step()
    before = resident_megabytes()
    for _ in range(count):
        step()
    return f"{before:.1f} MB {resident_megabytes() / before - 1:+.2%}"


def memory(backend: str, path: Path) -> None:
    """After a warm-up of a fiftieth as many."""
    model = ann.load(path, [backend])
    inputs = zeros_for(model)

    def cycle() -> None:
        with ann.load(path, [backend]) as another:
            another(*inputs)

    print(
        f"{backend}: 100,000 runs {growth(lambda: model(*inputs), 100_000)}; 500 loads {growth(cycle, 500)}"
    )


PARTS = {x.__name__: x for x in (chain, formulas, turns, stall, video, crowd, callers, memory)}
parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of: {', '.join(PARTS)}")
parser.add_argument("--backends", nargs="+", default=["CpuAcc"])
parser.add_argument("--model", type=Path, default=DEFAULT_MODEL, help="of crowd and memory")
parser.add_argument("--only", nargs="+", default=(), metavar="PATTERN", help="the models of callers")
ARGUMENTS, CACHE = parser.parse_args(), tempfile.TemporaryDirectory()

if __name__ == "__main__":
    for name in ARGUMENTS.parts:
        for backend in ARGUMENTS.backends:
            # A process each: memory that an earlier part has freed would hide growth.
            process = multiprocessing.get_context("spawn").Process(
                target=PARTS[name], args=(backend, ARGUMENTS.model)
            )
            process.start()
            process.join()
