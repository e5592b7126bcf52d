"""From a 1080p BGR frame to labelled boxes in its pixels, against OpenCV with LiteRT or ONNX Runtime.

python bench/frames.py [--threads N] [--rounds N] [NAME ...]

The engines take turns on a pan over each of three photos. "Ours" uses OpenCV's filter, as the peer does;
the last time is with the default, antialiased one. "Same boxes" is the share of both sides' boxes that the
other also has. The run fails if that is too low.
"""

import argparse
import statistics
import sys
import time

import cv2
import numpy as np
import onnxruntime
from suite import MODELS, litert
from timing import milliseconds, print_header, print_row, wait_for_quiet
from yolov8 import PHOTOS, SIDE, yolov8n

import armnn_py as ann

HEIGHT, WIDTH, FRAMES_A_PHOTO = 1080, 1920, 8
OVERLAP, PADDING = 0.45, 114
# The engines round 8-bit layers differently, so a box near the least score may be on one side alone.
SCORE_MARGIN, SAME_OVERLAP, LEAST_AGREEMENT = 0.05, 0.8, 0.9


def frames():
    for name in PHOTOS:
        scene = cv2.resize(
            cv2.imread(str(MODELS / name)), (WIDTH + 240, HEIGHT + 120), None, 0, 0, cv2.INTER_CUBIC
        )
        for step in range(FRAMES_A_PHOTO):
            yield scene[15 * step :, 30 * step :][:HEIGHT, :WIDTH].copy()


def ssd_with_litert(path, threads, labels, least):
    run = litert(path, threads)

    def detect(frame):
        pixels = cv2.cvtColor(cv2.resize(frame, (300, 300)), cv2.COLOR_BGR2RGB)
        boxes, classes, scores, count = (output[0] for output in run(pixels[None]))
        kept = np.flatnonzero(scores[: int(count)] >= least)
        corners = boxes[kept][:, [1, 0, 3, 2]].clip(0, 1) * (WIDTH, HEIGHT, WIDTH, HEIGHT)
        return [
            (labels[int(classes[k])], scores[k], box) for k, box in zip(kept, corners.tolist(), strict=True)
        ]

    return detect


def yolo_with_onnx_runtime(path, threads, labels, least):
    """It keeps its letterbox between frames, and filters the candidates in numpy before any loop."""
    options, scale = onnxruntime.SessionOptions(), SIDE / WIDTH
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit sums saturate without VNNI
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    rows = round(HEIGHT * scale)
    top, canvas = (SIDE - rows) // 2, np.full((SIDE, SIDE, 3), PADDING, np.uint8)

    def detect(frame):
        cv2.resize(frame, (SIDE, rows), canvas[top : top + rows])
        head = session.run(None, {"images": cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)})[0][0]
        best = head[4:].max(axis=0)
        passed = np.flatnonzero(best >= least)
        scores, classes, sizes = best[passed], head[4:, passed].argmax(axis=0), head[2:4, passed].T
        starts = head[:2, passed].T - sizes / 2
        kept = list(
            cv2.dnn.NMSBoxesBatched(np.float64(np.hstack([starts, sizes])), scores, classes, 0, OVERLAP)
        )
        corners = (np.hstack([starts, starts + sizes])[kept] - (0, top, 0, top)) / scale
        corners = corners.clip(0, (WIDTH, HEIGHT, WIDTH, HEIGHT))
        return [(labels[classes[k]], scores[k], box) for k, box in zip(kept, corners.tolist(), strict=True)]

    return detect


SUBJECTS = {  # the file, its peer, the fit and the least score
    "ssd_uint8": (lambda: MODELS / "ssd_mobilenet_v1_coco_uint8.tflite", ssd_with_litert, "stretch", 0.5),
    "yolov8n": (yolov8n, yolo_with_onnx_runtime, "letterbox", 0.25),
    "yolov8n_int8": (lambda: yolov8n(quantized=True), yolo_with_onnx_runtime, "letterbox", 0.25),
}


def is_same(one, other):
    (a, b), area = np.reshape([one[2], other[2]], (2, 2, 2)), lambda low, high: (high - low).clip(0).prod()
    shared = area(np.maximum(a[0], b[0]), np.minimum(a[1], b[1]))
    return one[0] == other[0] and shared >= SAME_OVERLAP * (area(*a) + area(*b) - shared)


def agreement(ours, theirs, least):
    """Takes each frame's boxes. Gives, for each clear box of either side, whether the other has it."""
    return [
        any(is_same(box, other) for other in others)
        for boxes, others in (*zip(ours, theirs, strict=True), *zip(theirs, ours, strict=True))
        for box in boxes
        if box[1] >= least + SCORE_MARGIN
    ]


def measure(name, stream, threads, rounds):
    """Prints the row, and gives whether the boxes agree."""
    file, peer, fit, least = SUBJECTS[name]
    engines, path = {}, str(file())
    for kind in ("opencv", "pillow"):
        model = ann.load(path, ["CpuAcc"], threads=threads, picture=ann.Picture(fit, "BGR", filter=kind))
        engines[kind] = ann.Detector(model, min_score=least, max_overlap=OVERLAP)
    engines["peer"] = peer(path, threads, model.labels, least)
    found = {key: list(map(detect, stream)) for key, detect in engines.items()}
    times = {key: [] for key in engines}
    for first in [*range(0, len(stream), FRAMES_A_PHOTO)] * rounds:
        for key, detect in engines.items():
            wait_for_quiet()
            for frame in stream[first : first + FRAMES_A_PHOTO]:
                start = time.perf_counter()
                detect(frame)
                times[key].append(time.perf_counter() - start)
    ours, smooth, theirs = (statistics.median(times[key]) for key in engines)
    same = agreement(found["opencv"], found["peer"], least)
    print_row(
        name, milliseconds(theirs), milliseconds(ours), f"{theirs / ours:.2f}x", milliseconds(smooth),
        f"{theirs / smooth:.2f}x", f"{sum(same)} of {len(same)}",
    )  # fmt: skip
    return bool(same) and np.mean(same) >= LEAST_AGREEMENT


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(SUBJECTS), help=", ".join(SUBJECTS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cv2.setNumThreads(args.threads)
    print_header("Model", "Peer, ms", "Ours, ms", "Speed", "Antialiased, ms", "Speed", "Same boxes")
    stream = list(frames())
    agreed = [measure(name, stream, args.threads, args.rounds) for name in args.names]
    sys.exit(0 if all(agreed) else "the boxes are not the peer's")
