"""STABLEHLO_SCATTER, and the operators that may combine its updates."""

import numpy as np
from tflite_files import Graph

from .registry import case, f32, i32, i64, source

COMBINERS = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]
# The indices, the updates' shape, its window axes, the inserted and the indexed axes, and the index vectors'.
FORMS = {
    "rows": ([[2], [0], [2]], (3, 4, 2), [1, 2], [0], [0], 1),
    "columns": ([[3], [1]], (3, 2, 2), [0, 2], [1], [1], 1),
    "elements": ([[0, 2], [3, 1], [1, 0]], (2,), [], [0, 1, 2], [0, 1, 2], 0),
    "windows": ([[[0, 2], [1, 0], [2, 1]], [[0, 1], [1, 0], [0, 9]]], (2, 3, 2, 2), [2, 3], [0], [1, 0], 2),
    "overhanging": ([[3], [0]], (2, 3, 2, 2), [1, 2, 3], [], [1], 1),
}


def scatter(g, form, combiner=None, dtype=f32):
    indices, shape, windows, inserted, indexed, vector_axis = form
    body = Graph(g.model)
    old, new = (body.input(np.zeros((), dtype)) for _ in range(2))
    body.subgraph.outputs = [body.op(combiner, [old, new]) if combiner else new]
    x, indices = source(g, (3, 4, 2), dtype), g.input(np.array(indices, i64 if dtype is f32 else i32))
    g.op(
        "STABLEHLO_SCATTER", [x, indices, source(g, shape, dtype)],
        options="StablehloScatter", update_window_dims=windows, inserted_window_dims=inserted,
        scatter_dims_to_operand_dims=indexed, index_vector_dim=vector_axis,
        update_computation_subgraph_index=body.index,
    )  # fmt: skip


@case(form=FORMS, combiner=[None, "STABLEHLO_ADD"])
def stablehlo_scatter(g, form, combiner):
    scatter(g, FORMS[form], combiner, f32)


@case(combiner=COMBINERS)
def stablehlo_scatter_of_integers(g, combiner):
    scatter(g, FORMS["rows"], combiner, i32)


@case(name=COMBINERS)
def stablehlo_binary(g, name):
    g.op(name, [source(g, (2, 3), f32), source(g, (2, 3), f32)])
