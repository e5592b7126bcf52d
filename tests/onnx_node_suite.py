"""Runs the node cases that `onnx.backend.test` generates, and counts the outcomes.

python tests/onnx_node_suite.py [--backends CpuAcc CpuRef] [--peer] [--match REGEX] [--pin]
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import armnn_py as ann
from armnn_py import onnx_backend

PINNED = Path(__file__).parent / "data" / "onnx_node_cases.txt"
# No exact engine passes these. They are checked for what can be known, and counted apart as "unjudged".
_ONE_DRAW = re.compile("test_bernoulli")
_NOISE_FOR_ZEROS = re.compile("test_dft_inverse")  # they expect 1.9e-7, to within 1e-7, where the result is 0


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return load_model_tests(kind="node")


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def _verdict(case, expected, results):
    if _ONE_DRAW.match(case.name):
        assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
        assert all(np.isin(y, (0, 1)).all() for y in results)
        return "unjudged"
    if _NOISE_FOR_ZEROS.match(case.name):
        Runner.assert_similar_outputs(expected, results, case.rtol, 1e-5)
        return "unjudged"
    Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)
    return "passed"


def outcome(case, prepare, refusal):
    """ "passed", "unjudged", "refused" or "wrong", with the reason. The judge is ONNX's own runner."""
    try:
        run = prepare(case.model)
        (verdict,) = {_verdict(case, _arrays(expected), run(_arrays(x))) for x, expected in case.data_sets}
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    except refusal as error:
        return "refused", " ".join(str(error).split())
    except Exception as error:
        return "wrong", repr(error)
    return verdict, ""


def _through_load(model, backends):
    loaded = ann.load(model.SerializeToString(), backends)
    names = [spec.name for spec in loaded.inputs]
    return lambda inputs: list(
        map(onnx_backend.with_bfloats, loaded.run(dict(zip(names, inputs, strict=True))).values())
    )


ENTRIES = {
    "ann.load": _through_load,
    "onnx_backend": lambda model, backends: onnx_backend.prepare(model, backends=backends).run,
}


def our_outcome(case, backends, entry):
    return outcome(case, lambda model: ENTRIES[entry](model, backends), ann.UnsupportedError)


def first_outcome(case, backends):
    """The entry point, with its outcome: `onnx_backend` does more than `ann.load` only where that refuses."""
    for entry in ENTRIES:
        verdict, reason = our_outcome(case, backends, entry)
        if verdict != "refused":
            break
    return entry, verdict, reason


def pinned():
    """The cases that must pass, each with the first entry point that passes it."""
    return dict(line.split() for line in PINNED.read_text().splitlines())


def _prepare_peer(model):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [entry.name for entry in model.graph.input]
    return lambda inputs: session.run(
        None, {name: np.asarray(x) if np.isscalar(x) else x for name, x in zip(names, inputs, strict=True)}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backends", nargs="+", default=["CpuAcc", "CpuRef"])
    parser.add_argument("--peer", action="store_true", help="count ONNX Runtime's outcomes too")
    parser.add_argument("--match", default="", help="only the cases whose names match, with all reasons")
    parser.add_argument("--pin", action="store_true", help="write the cases that pass to the tests' list")
    arguments = parser.parse_args()
    cases = [case for case in node_cases() if re.search(arguments.match, case.name)]
    counts, passed = {entry: Counter() for entry in ENTRIES}, pinned() if arguments.match else {}
    for case in cases:
        first, verdict, reason = first_outcome(case, arguments.backends)
        counts["ann.load"][verdict if first == "ann.load" else "refused"] += 1
        counts["onnx_backend"][verdict] += 1
        if verdict == "passed":
            passed[case.name] = first
        if verdict == "wrong" or (reason and arguments.match):
            print(f"{verdict} {case.name} through {first}: {reason[:300]}", flush=True)
    print(f"onnx {onnx.__version__}, {len(cases)} cases on {arguments.backends}")
    for entry, count in counts.items():
        print(f"{entry}: {dict(count)}")
    if arguments.pin:
        PINNED.write_text("".join(f"{name} {entry}\n" for name, entry in sorted(passed.items())))
    if arguments.peer:
        print("ONNX Runtime:", dict(Counter(outcome(case, _prepare_peer, Exception)[0] for case in cases)))
    return bool(counts["onnx_backend"]["wrong"])


if __name__ == "__main__":
    sys.exit(main())
