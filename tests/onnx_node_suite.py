"""Runs the node cases that `onnx.backend.test` generates, and counts the outcomes.

python tests/onnx_node_suite.py [--backends CpuAcc CpuRef] [--peer] [--match REGEX]
"""

import argparse
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import armnn_py as ann
from armnn_py import onnx_backend


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return load_model_tests(kind="node")


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def outcome(case, prepare, refusal):
    """ "passed", "refused" or "wrong", with the reason. Results are judged as by ONNX's own runner."""
    try:
        run = prepare(case.model)
        for inputs, expected in case.data_sets:
            results = run(_arrays(inputs))
            Runner.assert_similar_outputs(_arrays(expected), results, case.rtol, case.atol)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    except refusal as error:
        return "refused", " ".join(str(error).split())
    except Exception as error:
        return "wrong", repr(error)
    return "passed", ""


def our_outcome(case, backends):
    return outcome(
        case, lambda model: onnx_backend.prepare(model, backends=backends).run, ann.UnsupportedError
    )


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
    arguments = parser.parse_args()
    cases = [case for case in node_cases() if re.search(arguments.match, case.name)]
    counts = Counter()
    for case in cases:
        verdict, reason = our_outcome(case, arguments.backends)
        counts[verdict] += 1
        if verdict == "wrong" or (reason and arguments.match):
            print(f"{verdict} {case.name}: {reason[:300]}", flush=True)
    print(f"onnx {onnx.__version__}, {len(cases)} cases\n{arguments.backends}: {dict(counts)}")
    if arguments.peer:
        print("ONNX Runtime:", dict(Counter(outcome(case, _prepare_peer, Exception)[0] for case in cases)))
    return bool(counts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
