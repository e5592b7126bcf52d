"""Other quantizers on the same samples, and their engines. Each writes a file, and runs one."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np


def squares(actual, expected):
    """Of the distance and the norm, for each output of one sample."""
    return [
        (float(np.vdot(a - b, a - b)), float(np.vdot(b, b))) for a, b in zip(actual, expected, strict=True)
    ]


def error(all_squares):
    distances, norms = np.sum(all_squares, 0).T
    return float(np.sqrt(distances / norms).max())


def write_with_onnx_runtime(source, samples, path):
    """As its guide advises: preprocessed, QDQ, a scale for each filter, and unsigned activations for x86."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    stored = {x.name for x in model.graph.initializer}
    inputs = [x for x in model.graph.input if x.name not in stored]
    if model.opset_import[0].version < 13:  # the first with a scale for each filter
        model = onnx.version_converter.convert_version(model, 13)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    feeds = ({x.name: array for x, array in zip(inputs, sample, strict=True)} for sample in samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    # A transformer's mask would ruin the range of any sum that it is in.
    kinds = ["MatMul"] if inputs[0].name == "input_ids" else None
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, given := Path(folder, "given.onnx"))
        quantization.quant_pre_process(given, ready := Path(folder, "ready.onnx"), skip_symbolic_shape=True)
        model = onnx.load(ready)
    biases = {x.input[2] for x in model.graph.node if x.op_type == "Gemm"}
    for bias in (x for x in model.graph.initializer if x.name in biases):
        del bias.dims[:-1]  # it fails on a row
    stale = [x for x in model.graph.value_info if x.name in biases]
    for entry in stale:
        model.graph.value_info.remove(entry)
    quantization.quantize_static(
        model,
        path,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=kinds,
        extra_options={"MatMulConstBOnly": bool(kinds)},
    )


def _openvino():
    sys.modules["openvino_telemetry"], os.environ["NNCF_CI"] = None, "1"  # they then send nothing
    import openvino

    return openvino


def on_openvino(model):
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = _openvino().Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True).to_tuple()


def write_with_nncf(source, samples, budget, path):
    """`quantize`; or with a budget `quantize_with_accuracy_control`, by our measure and our split."""
    ov = _openvino()
    import nncf

    nncf.disable_logging()
    model = ov.Core().read_model(source)
    if samples[0][0].dtype.kind == "i":
        settings = {"model_type": nncf.ModelType.TRANSFORMER}
    else:
        settings = {"preset": nncf.QuantizationPreset.MIXED}
        model.reshape({position: array.shape for position, array in enumerate(samples[0])})
    run, names = on_openvino(model), [x.get_any_name() for x in model.inputs]
    if budget is None:
        everything = nncf.Dataset([dict(zip(names, x, strict=True)) for x in samples])
        return ov.save_model(nncf.quantize(model, everything, **settings), path, compress_to_fp16=False)
    items = [(dict(zip(names, x, strict=True)), run(*x)) for x in samples]

    def score(compiled, data):
        found = [squares(compiled(feed).to_tuple(), expected) for feed, expected in data]
        return 1 - error(found), [1 - error([each]) for each in found]

    calibration, validation = (nncf.Dataset(items[start::2], lambda item: item[0]) for start in (0, 1))
    result = nncf.quantize_with_accuracy_control(
        model, calibration, validation, score, max_drop=budget, **settings
    )
    ov.save_model(result, path, compress_to_fp16=False)
