"""Before a model is timed, its outputs are held to what the tests ask of them."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from suite import litert, onnx_runtime, ours

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def _page_like(x):
    """Two lines of text, as NCHW."""
    page = Image.new("RGB", (x.shape[3], x.shape[2]), "white")
    ImageDraw.Draw(page).text((8, 8), "The quick brown fox\njumps over the lazy dog", "black", font_size=40)
    return np.ascontiguousarray(np.asarray(page, np.float32).transpose(2, 0, 1)[None] / 255)


# On noise from -1 to 1 these give only probabilities so near 0 that the peers disagree with themselves.
_OWN_INPUTS = {"ocr_detection": _page_like, "pose_landmark_full": np.abs}


def _listed(outputs):
    return [outputs] if isinstance(outputs, np.ndarray) else list(outputs)


def _check_quantized_tflite(subject, actual, arrays):
    """Layers magnify a difference in rounding, so LiteRT judges each layer, and CpuRef the whole."""
    from tflite_files import assert_close, cut_into_layers, run

    assert_close(actual, _listed(ours(subject.path, 1, "CpuRef")(*arrays)), 0, 1e-6, "it is not CpuRef's")
    content, feeds, expected = cut_into_layers(Path(subject.path).read_bytes(), arrays)
    for position, pair in enumerate(zip(run(ours(content, 1), feeds), expected, strict=True)):
        steps = 2 if "lstm" in subject.name and position == 0 else 1  # LiteRT interpolates in a table
        assert_close(*([y] for y in pair), steps, what=f"layer {position} is not within {steps} of LiteRT's")


def _check_quantized_onnx(subject, actual, arrays, names):
    """Scales that each run finds magnify a last digit, so only the direction of the result must agree."""
    from onnx_files import peer

    expected = peer(subject.path, optimized=True)(dict(zip(names, arrays, strict=True)))
    for a, b in zip(actual, expected, strict=True):
        cosine = np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
        assert cosine > 0.99, f"its cosine with ONNX Runtime's is {cosine:.3f}"


def _check_floats(subject, actual, arrays, limit):
    source, errors = litert if subject.source_engine == "LiteRT" else onnx_runtime, []
    for a, b in zip(actual, source(subject.path, 1)(*arrays), strict=True):
        error = np.linalg.norm(a.astype(float) - b) / np.linalg.norm(b.astype(float))
        assert a.shape == b.shape and error <= limit, f"it is off by {error:.2g} in relative L2 norm"
        errors.append(error)
    return max(errors)


def check(subject, model, arrays, fast_math=False):
    """`model` must not have run yet, as it may have state. Gives the error of a float one."""
    arrays = list(map(_OWN_INPUTS.get(subject.name, np.asarray), arrays))
    actual = _listed(model(*arrays))
    try:
        if not subject.is_quantized:
            return _check_floats(subject, actual, arrays, 2e-2 if fast_math else 1e-4)
        if subject.source_engine == "LiteRT":
            _check_quantized_tflite(subject, actual, arrays)
        else:
            _check_quantized_onnx(subject, actual, arrays, [spec.name for spec in model.inputs])
    except AssertionError as error:
        raise SystemExit(f"{subject.name}: the output is wrong: {error}") from None
    return None
