"""How loading scales with a chain's length, what a crowd of threads costs, and whether memory grows.

python bench/robustness.py [chain] [crowd] [memory] [--backends CpuRef CpuAcc GpuAcc] [--model FILE]
"""

import argparse
import gc
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import armnn_py as ann

DEFAULT_MODEL = Path(__file__).parents[2] / "shared" / "models" / "mlperf_ad_autoencoder_int8.tflite"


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


def zeros_for(model: ann.Model) -> list[np.ndarray]:
    return [np.zeros([1 if size is None else size for size in x.shape], x.dtype) for x in model.inputs]


def crowd(backend: str, path: Path) -> None:
    """Runs a second in all, while each caller asks for 64 threads."""
    model = ann.load(path, [backend], threads=64)
    inputs, rates = zeros_for(model), []

    def runs_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            model(*inputs)
            count += 1
        return count

    for callers in (1, 8, 64):
        with ThreadPoolExecutor(callers) as pool:
            sum(pool.map(runs_until, [time.perf_counter() + 3] * callers))  # each caller gets its arena
            start = time.perf_counter()
            runs = sum(pool.map(runs_until, [start + 3] * callers))
            rates.append(f"{runs / (time.perf_counter() - start):.0f} from {callers}")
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


def main() -> None:
    parts = {part.__name__: part for part in (chain, crowd, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"some of: {', '.join(parts)}")
    parser.add_argument("--backends", nargs="+", default=ann.available_backends())
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    for name in arguments.parts:
        for backend in arguments.backends:
            # A process each: memory that an earlier part has freed would hide growth.
            process = multiprocessing.get_context("spawn").Process(
                target=parts[name], args=(backend, arguments.model)
            )
            process.start()
            process.join()


if __name__ == "__main__":
    main()
