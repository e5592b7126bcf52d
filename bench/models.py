"""CpuAcc beside LiteRT, ONNX Runtime and OpenVINO on whole models, as a table and a chart.

python bench/models.py [PATTERN ...] [--threads 1 2] [--fast-math] [--chart docs/performance.svg]
"""

import argparse
import functools
import statistics

import numpy as np
from checking import check
from suite import KEPT_ASIDE, inputs_for, ours, peers, subjects
from timing import medians, milliseconds, print_header, print_row

import armnn_py as ann


def measure(subject, threads, args):
    model = ours(subject.path, threads, fast_math=args.fast_math)
    arrays = list(inputs_for(model.inputs, shape=subject.shape).values())
    engines = {"CpuAcc": model} | peers(subject, threads, arrays, args.fast_math)
    if args.fast_math:
        engines["float32"] = ours(subject.path, threads)
    error = check(subject, model, arrays, args.fast_math)
    runs = {name: functools.partial(run, *arrays) for name, run in engines.items()}
    return medians(runs, args.rounds), error


def summarize(chosen, by_model, threads):
    groups = {"all": chosen, "kept aside": [subject for subject in chosen if subject.name in KEPT_ASIDE]}
    print()
    print_header(f"Ratios, {threads} thread(s)", "Models", "Median", "Geometric mean", "Worst")
    for title, group in groups.items():
        for kind, quantized in (("", (False, True)), (", float", (False,)), (", quantized", (True,))):
            if ratios := {x.name: by_model[x.name] for x in group if x.is_quantized in quantized}:
                worst, values = min(ratios, key=ratios.get), list(ratios.values())
                means = (f"{mean(values):.2f}" for mean in (statistics.median, statistics.geometric_mean))
                print_row(title + kind, len(values), *means, f"{ratios[worst]:.2f} ({worst})")


def draw(ratios, path):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    names = list(next(iter(ratios.values())))
    figure, axes = pyplot.subplots(figsize=(8, 0.36 * len(names) + 1), layout="constrained")
    for position, (threads, by_model) in enumerate(ratios.items()):
        rows = np.arange(len(names)) + 0.8 * (position + 0.5) / len(ratios) - 0.4
        bars = axes.barh(rows, list(by_model.values()), 0.8 / len(ratios), label=f"{threads} thread(s)")
        axes.bar_label(bars, fmt=" %.2f", fontsize=7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("CpuAcc's speed over the fastest peer's")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--fast-math", action="store_true")
    parser.add_argument("--chart", metavar="FILE")
    args = parser.parse_args()
    print(f"Target {ann.get_backend('CpuAcc').target.name}; ms, and the fastest peer's time over ours.")
    chosen = sorted(subjects(args.patterns), key=lambda subject: subject.name in KEPT_ASIDE)
    ratios = {threads: {} for threads in args.threads}
    for threads, by_model in ratios.items():
        print()
        titles = ["CpuAcc", "LiteRT or ONNX Runtime", "OpenVINO", "Ratio"]
        print_header(f"Model, {threads} thread(s)", *titles, *["Over float32", "Error"] * args.fast_math)
        for subject in chosen:
            times, error = measure(subject, threads, args)
            plain = times.pop("float32", None)
            gain = (
                [f"{plain / times['CpuAcc']:.2f}", "-" if error is None else f"{error:.1e}"] if plain else []
            )
            by_model[subject.name] = min(t for name, t in times.items() if name != "CpuAcc") / times["CpuAcc"]
            cells = (milliseconds(times.get(name)) for name in ("CpuAcc", subject.source_engine, "OpenVINO"))
            mark = " (kept aside)" if subject.name in KEPT_ASIDE else ""
            print_row(subject.name + mark, *cells, f"{by_model[subject.name]:.2f}", *gain)
        summarize(chosen, by_model, threads)
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
