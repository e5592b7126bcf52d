import numpy as np
from flatbuffers import flexbuffers
from tflite_files import OPTIMIZED

from .moving import MOVED, exact
from .registry import case, covering, f32, i8, i16, i32, i64, source, u8


def _indices(g, shape, bound, dtype=i32):
    return g.input(np.asarray(g.rng.integers(0, bound, shape), dtype))


@exact(dtype=[*MOVED, bool], index=[i32], layout=[(0, 0, (4,)), (-1, 0, (2, 5)), (1, 0, ()), (2, 1, (3, 4))])
@exact(dtype=[f32], index=[i16, i64], layout=[(1, -1, (3, 4))])
def gather(g, dtype, index, layout):
    axis, batch_dims, shape = layout
    inputs = [source(g, (3, 5, 17), dtype), _indices(g, shape, 3, index)]
    g.op("GATHER", inputs, None, "Gather", axis=axis, batch_dims=batch_dims)


@exact(dtype=MOVED, shape=[(4, 1), (2, 5, 2), (3,)])
def gather_nd(g, dtype, shape):
    g.op("GATHER_ND", [source(g, (3, 5, 17), dtype), _indices(g, shape, 3)])


@case(types=[(f32, f32), (i8, i8), (i8, f32)], scales=[1])
@case(types=[(i8, f32)], scales=[9])
def embedding_lookup(g, types, scales):
    quantization = (np.linspace(0.01, 0.03, scales), 0) if types[0] is i8 else None
    rows = g.constant(g.random((9, 17), types[0]), quantization)
    g.op(
        "EMBEDDING_LOOKUP", [_indices(g, (12,), 9), rows], g.tensor(f32) if types[1] is f32 else g.like(rows)
    )


@case(scales=[[0.5], [0.5, 0.25]])
def embedding_lookup_of_signed_bytes_labelled_unsigned(g, scales):
    rows = g.constant(u8([[0xFF, 0x01], [0x80, 0x7F]]), (scales, 0))
    g.op("EMBEDDING_LOOKUP", [g.input(i32([0, 1, 0])), rows], g.tensor(f32))


@case(dtype=[f32, i32, i64, u8, bool], length=[1, 2])
def scatter_nd(g, dtype, length):
    updates = g.input((abs(g.random((7, 17)[: 3 - length])) * 5 // 3).astype(dtype))
    g.op("SCATTER_ND", [_indices(g, (7, length), 3), updates, [4, 17]], g.like(updates))
    return {"steps": 0}


@exact(dtype=[f32, i32, i8], values=[(), (3,)], indices=[[1, 4, 2], [[0, 1], [2, 2], [4, 0]]])
def sparse_to_dense(g, dtype, values, indices):
    inputs = [
        g.input(np.array(indices, i32)),
        [5] * np.ndim(indices),
        source(g, values, dtype),
        source(g, (), dtype),
    ]
    g.op("SPARSE_TO_DENSE", inputs, g.like(inputs[2]), "SparseToDense")


@case(kind=["SUM", "MAX", "MIN", "PROD"], dtype=[f32, i32])
def unsorted_segments(g, kind, dtype):
    ids = g.input(np.array([2, 0, -1, 2, 3], i32))
    g.op(f"UNSORTED_SEGMENT_{kind}", [source(g, (5, 17), dtype), ids, i32(5)])


@exact(dtype=[f32, i32, bool], axis=[-1, 0, 1])
def one_hot(g, dtype, axis):
    indices = g.input(np.array([[0, 16, 3], [-1, 17, 2]], i32))
    g.op(
        "ONE_HOT",
        [indices, i32(17), np.array(3, dtype), np.array(0, dtype)],
        g.tensor(dtype),
        "OneHot",
        axis=axis,
    )


@exact(dtype=[f32, i8], update=[(2, 1, 17), (1, 2, 3), (2, 5, 17)], start=[[0, 2, 0], [-1, 9, 4]])
def dynamic_update_slice(g, dtype, update, start):
    inputs = [source(g, (2, 5, 17), dtype), source(g, update, dtype), g.input(np.array(start, i32))]
    g.op("DYNAMIC_UPDATE_SLICE", inputs)


@exact(axes=[(1, 0), (0, 2)])
def reverse_sequence(g, axes):
    inputs = [source(g, (4, 4, 4), f32), g.input(np.array([1, 4, 3, 2], i32))]
    g.op("REVERSE_SEQUENCE", inputs, None, "ReverseSequence", seq_dim=axes[0], batch_dim=axes[1])


@exact(dtype=[f32, i32])
def matrix_diag(g, dtype):
    g.op("MATRIX_DIAG", [source(g, (2, 5), dtype)])


@exact(shape=[(3, 3), (3, 5), (5, 3)])
def matrix_set_diag(g, shape):
    g.op("MATRIX_SET_DIAG", [source(g, (2, *shape), f32), source(g, (2, 3), f32)])


@case(dtype=[f32, u8], regular=[False, True], background=[0, 1])
def detection_post_process(g, dtype, regular, background):
    anchors = np.hstack([g.rng.uniform(0.2, 0.8, (40, 2)), g.rng.uniform(0.2, 0.4, (40, 2))])
    scores = g.rng.permutation(256)[: 40 * (3 + background)].reshape(1, 40, -1)
    if dtype is u8:
        scores, anchors = (
            g.input(scores.astype(u8), (1 / 256, 0)),
            g.constant((anchors * 256).astype(u8), (1 / 256, 0)),
        )
    else:
        scores, anchors = g.input((scores / 256).astype(f32)), g.constant(anchors.astype(f32))
    options = {
        "max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular,
        "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0,
        "w_scale": 4.0,
    }  # fmt: skip
    inputs = [g.input(g.random((1, 40, 4), dtype), covering(dtype)), scores, anchors]
    g.op(
        "TFLite_Detection_PostProcess",
        inputs,
        [g.tensor(f32) for _ in range(4)],
        custom=flexbuffers.Dumps(options),
    )
    return {"kernels": OPTIMIZED}


@exact(version=[4, 5], most=[3, 40])
def non_max_suppression(g, version, most):
    corners = g.rng.random((30, 2), f32)
    inputs = [
        g.input(np.hstack([corners, corners + 0.4])),
        g.input(g.rng.random(30, f32)),
        i32(most),
        0.3,
        0.2,
    ]
    outputs = [g.tensor(dtype) for dtype in ((i32, f32, i32) if version == 5 else (i32, i32))]
    g.op(f"NON_MAX_SUPPRESSION_V{version}", inputs + [0.0] * (version - 4), outputs)


@exact(overlap=[0.0, 0.5, 0.51])
def suppression_of_an_overlap_at_the_threshold(g, overlap):
    boxes = g.input(f32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]))
    inputs = [boxes, g.input(f32([0.9, 0.8, 0.7])), i32(3), overlap, 0.2]
    g.op("NON_MAX_SUPPRESSION_V4", inputs, [g.tensor(i32), g.tensor(i32)])
