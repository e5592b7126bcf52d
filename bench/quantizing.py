"""The quantizer beside ONNX Runtime's, NNCF and the GenAI builder: the tables of docs/quantizing.md.

python bench/quantizing.py [PATTERN ...] [--tables models tasks language arm] [--keep FOLDER] [--control-all]

Each quantizer gets the same 48 samples, and is judged on 48 others. Times are the process's CPU time on one
thread, each file on its maker's engine, in turns. Files that are in `--keep` already are not made again.
It needs the package `nncf`; `arm` needs what `arm.py` does, and `language` says how to make its files.
"""

import argparse
import functools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import quantizing_peers as peers
import suite
from quantizing_samples import SUBJECTS, digits, reviews, sentences, tokenizer
from timing import medians, print_header, print_row

import armnn_py as ann

BUDGET, KNOWN, UNSEEN = 0.05, 48, 48
CONTROLLED = "NNCF, accuracy control"
# For the larger models, accuracy control takes minutes of a core. `--control-all` runs it on those too.
controlled = {"ultraface_rfb_320", "mobilenet_v1_0.25_224_float", "mlperf_resnet8_float"}
NNCF_FAILS_ON = {"mnist_cnn", "selfie_segmentation"}  # on reshaped weights, and on MediaPipe's own operator
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def ours(path):
    model = ann.load(path, threads=1)
    names = [x.name for x in model.inputs]
    return lambda *arrays: list(model.run(dict(zip(names, arrays))).values())  # noqa: B905


def quantized(subject, folder, target=None):
    if not (path := folder / f"{subject.name}.{target or 'here'}.safetensors").exists():
        samples, start = subject.samples(0, KNOWN), time.process_time()
        ann.quantize(subject.path, samples, BUDGET, target=target).save(path)
        print(f"{path.name} took {time.process_time() - start:.0f} s of this process", file=sys.stderr)
    return path


def engines(subject, folder):
    """By name, a function and its files. ONNX Runtime reads no .tflite file."""
    path = quantized(subject, folder)
    found = {"float": (ours(subject.path), [Path(subject.path)]), "ours": (ours(path), [path])}
    if subject.path.endswith(".onnx"):
        if not (path := folder / f"{subject.name}.ort.onnx").exists():
            peers.write_with_onnx_runtime(subject.path, subject.samples(0, KNOWN), path)
        found["ORT"] = suite.onnx_runtime(path, 1), [path]
    for name, ending, budget in (("NNCF", "plain", None), (CONTROLLED, "nncf", BUDGET)):
        if not (path := folder / f"{subject.name}.{ending}.xml").exists():
            if subject.name in NNCF_FAILS_ON or (budget and subject.name not in controlled):
                continue
            peers.write_with_nncf(subject.path, subject.samples(0, KNOWN), budget, path)
        found[name] = peers.on_openvino(path), [path, path.with_suffix(".bin")]
    return found


def each(run, samples):
    for sample in samples:
        run(*sample)


def models_table(subjects, folder):
    """A cell has the error on unseen samples, the megabytes, and the speed over our float model's."""
    names, speeds = ["ours", "ORT", "NNCF", CONTROLLED], []
    print_header("Model", "Float: MB, ms", *names)
    for subject in subjects:
        found, samples = engines(subject, folder), subject.samples(1, UNSEEN)
        source = (suite.litert if subject.path.endswith(".tflite") else suite.onnx_runtime)(subject.path, 1)
        squares = {name: [] for name in found.keys() & names}
        for sample in samples:
            expected = source(*sample)
            for name, rows in squares.items():
                rows.append(peers.squares(found[name][0](*sample), expected))
        timed = samples[: 4 if subject.stream is sentences else 1]
        runs = {name: functools.partial(each, run, timed) for name, (run, _) in found.items()}
        times = medians(runs, seconds=0.04, clock=time.process_time)
        sizes = {name: sum(x.stat().st_size for x in files) / 1e6 for name, (_, files) in found.items()}
        cells = [
            f"{peers.error(squares[x]):.3f}, {sizes[x]:#.3g}, {times['float'] / times[x]:.2f}x"
            if x in found
            else "-"
            for x in names
        ]
        print_row(subject.name, f"{sizes['float']:#.3g}, {times['float'] / len(timed) * 1e3:#.3g}", *cells)
        speeds.append(times["float"] / times["ours"])
    print_row("Geometric mean", "", f"{statistics.geometric_mean(speeds):.2f}x", "", "", "")


def digit_accuracy(run):
    return np.mean([run(x)[0].argmax() == label for x, label in digits(1)])


def sentiment_accuracy(run, count=1000):
    """Of a ridge classifier on mean embeddings, fitted to other sentences as this very engine embeds them."""

    def embedded(seed):
        pairs = zip(sentences(seed), reviews(seed)[:count], strict=False)
        rows, labels = zip(*((run(*x)[0][0].mean(0), label) for x, (_, label) in pairs), strict=True)
        return np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True), np.array(labels)

    (known, labels), (unseen, right) = embedded(0), embedded(1)
    weights = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T @ (2 * labels - 1))
    return np.mean((unseen @ weights > 0) == right)


def tasks_table(subjects, folder):
    tasks = {"mnist_cnn": digit_accuracy, "minilm_float": sentiment_accuracy}
    print_header("Accuracy", "Float", "ours", "ORT", "NNCF")
    for subject in (x for x in subjects if x.name in tasks):
        scores = {
            name: f"{tasks[subject.name](run):.1%}" for name, (run, _) in engines(subject, folder).items()
        }
        print_row(subject.name, *(scores.get(name, "-") for name in ("float", "ours", "ORT", "NNCF")))


def arm_cycles(sources, sample, core):
    """Millions, for each model at the sample's sizes."""
    import arm

    with tempfile.TemporaryDirectory() as temporary:
        work, files = Path(temporary), []
        for number, source in enumerate(sources):
            shapes = {name: x.shape for name, x in zip(ann.parse(source).inputs, sample, strict=True)}
            ann.parse(source, input_shapes=shapes).save(fixed := work / "fixed")
            files.append(arm.compiled(SimpleNamespace(name=number, path=fixed), arm.CORES[core], work, False))
        (traces := work / "traces").mkdir()
        arm.record(traces, files, arm.CORES[core], arm.ARM_ROOT / "system", arm.sites(work))
        return [arm.Profile(traces, n, arm.CORES[core]).table.sum(0)[1] / 1e6 for n in range(len(files))]


def arm_table(subjects, folder, cores=("a53", "a76")):
    """Of those that take pictures: the emulated program knows no tokens."""
    print_header("Millions of cycles, float / quantized", *cores)
    for subject in (x for x in subjects if x.stream is not sentences):
        cells = []
        for core in cores:
            if not (kept := folder / f"{subject.name}.{core}.json").exists():
                sources = subject.path, quantized(subject, folder, core)
                kept.write_text(json.dumps(arm_cycles(sources, subject.samples(1, 1)[0], core)))
            before, after = json.loads(kept.read_text())
            cells.append(f"{before:.3g} / {after:.3g} = {before / after:.2f}x")
        print_row(subject.name, *cells)


def builder_file(precision):
    if not (path := suite.FOLDER / f"smollm2-genai-{precision}" / "model.onnx").exists():
        build = (
            f"python -m onnxruntime_genai.models.builder -m {SMOLLM2} -p {precision} -e cpu -o {path.parent}"
        )
        sys.exit(f"first write {path} with onnxruntime-genai 0.11.4: {build}")
    return path


def prompts(seed, count, model, length=128):
    """The starts of long film reviews, with no past."""
    pasts = {
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in model.inputs if "past" in x.name
    }
    encoded = (tokenizer(SMOLLM2).encode(text).ids for text, _ in reviews(seed, "imdb"))
    for _, ids in zip(range(count), (x for x in encoded if len(x) >= length), strict=False):
        yield {
            "input_ids": np.array([ids[:length]]),
            "attention_mask": np.ones((1, length), np.int64),
            **pasts,
        }


def log_softmax(logits):
    logits = logits - logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def language_table(_, folder):
    exact = ann.load(builder_file("fp32"), threads=1)
    files = {"GenAI's builder": builder_file("int4")}
    for name, count in (("no samples", 0), (f"{KNOWN} samples", KNOWN)):
        files[f"ours, {name}"] = path = folder / f"smollm2.{count}.safetensors"
        if not path.exists():
            ann.quantize(builder_file("fp32"), prompts(0, count, exact) if count else None, weights=4).save(
                path
            )
    models = {name: ann.load(path, threads=1) for name, path in files.items()}
    scores = {name: [] for name in models}
    for feed in prompts(1, 8, exact):
        expected = exact.run(feed)["logits"][0]
        chances = log_softmax(expected)
        for name, model in models.items():
            actual = model.run(feed)["logits"][0]
            divergence = np.sum(np.exp(chances) * (chances - log_softmax(actual))) / len(actual)
            same = np.mean(actual.argmax(-1) == expected.argmax(-1))
            scores[name].append((*peers.squares([actual], [expected])[0], divergence, same))
    ids, generators = feed["input_ids"][0].tolist(), {x: ann.Generator(model) for x, model in models.items()}

    def step(generator, kept, tokens):
        generator.rewind(kept)
        generator.feed(tokens)

    reading, writing = (
        medians(
            {x: functools.partial(step, g, *job) for x, g in generators.items()}, 5, clock=time.process_time
        )
        for job in ((0, ids), (len(ids), ids[:1]))
    )
    print_header("SmolLM2", "Logits' error", "KL divergence", "Same next token", "MB", "Tokens a second")
    for name, path in files.items():
        distance, norm, divergence, same = np.mean(scores[name], 0)
        size = sum(x.stat().st_size for x in path.parent.glob(path.name + "*")) / 1e6
        speed = f"{len(ids) / reading[name]:.0f} / {1 / writing[name]:.0f}"
        print_row(
            name, f"{np.sqrt(distance / norm):.3f}", f"{divergence:.3f}", f"{same:.1%}", f"{size:.0f}", speed
        )


def main():
    tables = {"models": models_table, "tasks": tasks_table, "language": language_table, "arm": arm_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of models' names")
    parser.add_argument("--tables", nargs="+", choices=tables, default=["models", "tasks"])
    parser.add_argument("--keep", type=Path, default=suite.FOLDER / "quantized", help="where the files go")
    parser.add_argument("--control-all", action="store_true", help="NNCF's accuracy control on every model")
    args = parser.parse_args()
    controlled.update(x.name for x in SUBJECTS if args.control_all)
    args.keep.mkdir(parents=True, exist_ok=True)
    for name in args.tables:
        tables[name]([x for x in SUBJECTS if any(part in x.name for part in args.patterns)], args.keep)
        print()


if __name__ == "__main__":
    main()
