"""ONNX models with branches and loops: for each, the model and the inputs to run it on."""

import numpy as np
from onnx import TensorProto, helper
from onnx_files import floats, graph_of, model_of, node

CASES = {}
TRUE, FALSE = np.array(True), np.array(False)


def case(function):
    CASES[function.__name__] = function
    return function


def f32(*values):
    return np.float32(values)


def branch(*nodes, outputs=None, **constants):
    return graph_of(nodes, {}, constants, outputs or nodes[-1].output[0])


def if_node(condition, then, otherwise, outputs="y"):
    return node("If", condition, outputs, then_branch=then, else_branch=otherwise)


def body(nodes, outputs, counted=True, **types):
    """Its inputs are the step `i`, the condition `go`, and those in `types`."""
    types = ({"i": TensorProto.INT64, "go": TensorProto.BOOL} if counted else {}) | types
    inputs = [
        helper.make_tensor_value_info(name, kind, [] if name in ("i", "go") else None)
        if isinstance(kind, int)
        else helper.make_tensor_sequence_value_info(name, kind[0], None)
        for name, kind in types.items()
    ]
    return helper.make_graph(
        nodes, "body", inputs, list(map(helper.make_empty_tensor_value_info, outputs.split()))
    )


def model(nodes, all_feeds, constants=(), **options):
    return model_of(nodes, all_feeds[0], constants, **options), all_feeds


def size(x, axis, name):
    return [node("Shape", x, f"{name}_all"), node("Constant", "", f"{name}_at", value_int=axis),
            node("Gather", f"{name}_all {name}_at", name)]  # fmt: skip


def squeezed(x, axis, y):
    """As PyTorch writes `squeeze(dim)`."""
    return [
        *size(x, axis, f"{y}_n"),
        node("Constant", "", f"{y}_one", value_int=1),
        node("Equal", f"{y}_n {y}_one", f"{y}_is"),
        if_node(
            f"{y}_is",
            branch(node("Squeeze", f"{x} {y}_axes", f"{y}_a"), **{f"{y}_axes": [axis]}),
            branch(node("Identity", x, f"{y}_b")),
            y,
        ),
    ]


FLOAT = TensorProto.FLOAT
KEEP = node("Identity", "go", "again")


@case
def rate():
    nodes = [
        node("Equal", "rate usual", "c"),
        if_node("c", branch(node("Add", "x x", "a")), branch(node("Neg", "x", "b"))),
    ]
    return model(
        nodes, [{"x": f32(1, 2), "rate": np.array(r)} for r in (16000, 8000, 16000)], {"usual": 16000}
    )


@case
def doubling():
    step = [node("Add", "v v", "w"), node("Less", "w ten", "again")]
    nodes = [node("Less", "x ten", "c"), node("Loop", "most c x", body=body(step, "again w", v=FLOAT))]
    feeds = [{"x": np.array(x, np.float32)} for x in (3, 11, -1)]
    return model(nodes, feeds, {"ten": 10.0, "most": 8})


@case
def free_length():
    step = [KEEP, node("Gather", "x i", "e"), node("Add", "v e", "w")]
    nodes = [*size("x", 0, "n"), node("Loop", "n - zero", body=body(step, "again w", v=FLOAT))]
    return model(nodes, [{"x": f32(1, 2, 3)}, {"x": f32(1, 2)}, {"x": f32()}], {"zero": 0.0}, free=[0])


@case
def nothing_kept():
    nodes = [
        node("Greater", "score half", "high"),
        node("Compress", "x high", "kept", axis=0),
        node("Size", "kept", "n"),
        node("Equal", "n zero", "none"),
        if_node(
            "none",
            branch(node("Identity", "empty", "a"), empty=np.zeros((0, 2), np.float32)),
            branch(node("Identity", "kept", "b")),
        ),
    ]
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    feeds = [{"x": x, "score": score} for score in (f32(1, 0, 1), f32(0, 0, 0))]
    return model(nodes, feeds, {"half": 0.5, "zero": 0})


@case
def sizes_that_differ():
    """What follows uses the result's size without reading the result."""
    nodes = [
        if_node("c", branch(node("Concat", "x x", "a", axis=0)), branch(node("Neg", "x", "b")), "t"),
        node("Shape", "t", "shape"),
        node("Expand", "two shape", "y"),
        node("Add", "t y", "z"),
    ]
    feeds = [{"x": floats(n, 2), "c": c} for n, c in ((3, TRUE), (3, FALSE), (1, TRUE))]
    return model(nodes, feeds, {"two": 2.0}, outputs="y z", free={"x": [0]})


@case
def sizes_from_outside():
    """The branch uses a formula and a measured size of the graph around it, and measures one itself."""
    inner = [node("Range", "zero n one", "r"), node("NonZero", "r", "at"), node("Mul", "at m", "a")]
    nodes = [
        node("NonZero", "x", "found"),
        *size("found", 1, "n"),
        node("Concat", "x x", "xx", axis=0),
        *size("xx", 0, "m"),
        if_node(
            "c", branch(*inner), branch(node("Cast", "xx", "t", to=7), node("Unsqueeze", "t first", "b"))
        ),
    ]
    feeds = [{"x": x, "c": c} for x in (f32(1, 0, 2, 3), f32(0, 0)) for c in (TRUE, FALSE)]
    return model(nodes, feeds, {"zero": 0, "one": 1, "first": [0]}, free={"x": [0]})


@case
def nested():
    step = [
        KEEP,
        node("Mod", "i two", "rest"),
        node("Cast", "rest", "odd", to=TensorProto.BOOL),
        if_node("odd", branch(node("Add", "v x", "a")), branch(node("Neg", "v", "b")), "w"),
    ]
    loop = node("Loop", "n - x", "looped", body=body(step, "again w", v=FLOAT))
    nodes = [if_node("c", branch(loop), branch(node("Identity", "x", "same")))]
    feeds = [{"x": floats(2), "c": c, "n": np.array(n)} for c, n in ((TRUE, 5), (FALSE, 5), (TRUE, -1))]
    return model(nodes, feeds, {"two": 2})


@case
def growing_with_rows():
    step = [KEEP, node("Neg", "u", "u2"), node("Concat", "v u", "w", axis=0), node("Add", "u u", "row")]
    nodes = [node("Loop", "n - x x", "y z rows", body=body(step, "again w u2 row", v=FLOAT, u=FLOAT))]
    feeds = [{"x": floats(length), "n": np.array(n)} for length, n in ((2, 3), (1, 1), (3, 2))]
    return model(nodes, feeds, outputs="y z rows", free={"x": [0]})


@case
def scan_of_a_free_length():
    step = [node("Add", "s e", "t"), node("Mul", "t f", "row")]
    orders = {"scan_input_axes": [1, 1], "scan_input_directions": [0, 1], "scan_output_axes": [1]}
    orders["scan_output_directions"] = [1]
    scanned = body(step, "t row", False, s=FLOAT, e=FLOAT, f=FLOAT)
    nodes = [node("Scan", "start x x", "y rows", body=scanned, num_scan_inputs=2, **orders)]
    return model(
        nodes, [{"x": floats(2, n)} for n in (3, 1)], {"start": [1.0, 2.0]}, outputs="y rows", free=[1]
    )


@case
def list_that_a_loop_fills():
    step = [
        KEEP,
        node("SequenceAt", "parts i", "e"),
        node("Neg", "e", "t"),
        node("SequenceInsert", "s t", "s2"),
    ]
    nodes = [
        node("SplitToSequence", "x", "parts", keepdims=0),
        node("SequenceLength", "parts", "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n - none", "filled", body=body(step, "again s2", s=[FLOAT])),
        node("ConcatFromSequence", "filled", "y", axis=1),
        node("ConcatFromSequence", "filled", "z", axis=-1, new_axis=1),
    ]
    return model(nodes, [{"x": floats(n, 2, 3)} for n in (3, 1)], outputs="y z", free=[0])


@case
def unbound_rows():
    """As PyTorch writes `unbind`."""
    nodes = [node("SplitToSequence", "x one", "parts", keepdims=0), node("SequenceAt", "parts at")]
    feeds = [{"x": floats(n, 2), "at": np.array(at)} for n, at in ((3, 1), (2, -1))]
    return model(nodes, feeds, {"one": 1}, free={"x": [0]})


@case
def list_that_some_steps_add_to():
    step = [
        KEEP,
        node("Gather", "x i", "e"),
        node("Gather", "wanted i", "c"),
        if_node(
            "c", branch(node("SequenceInsert", "s e", "longer")), branch(node("Identity", "s", "same")), "s2"
        ),
    ]
    nodes = [
        *size("x", 0, "n"),
        node("SequenceEmpty", "", "none"),
        node("Loop", "n - none", "filled", body=body(step, "again s2", s=[FLOAT])),
        node("ConcatFromSequence", "filled", axis=0, new_axis=1),
    ]
    feeds = [{"x": floats(len(c), 2), "wanted": np.array(c, bool)} for c in ([0, 1, 0, 1], [1])]
    return model(nodes, feeds, free=[0])


@case
def sum_that_starts_as_a_scalar():
    step = [KEEP, node("Gather", "x i", "e"), node("Add", "v e", "w")]
    loop = node("Loop", "n - zero", "total", body=body(step, "again w", v=FLOAT))
    nodes = [*size("x", 0, "n"), loop, node("Neg", "total")]
    return model(nodes, [{"x": floats(n, 2)} for n in (3, 1, 0)], {"zero": 0.0}, free=[0])


@case
def rows_of_a_sum_that_starts_as_a_scalar():
    step = [KEEP, node("Add", "v x", "w"), node("Neg", "w", "row")]
    nodes = [node("Loop", "n - zero", "y rows", body=body(step, "again w row", v=FLOAT))]
    return model(nodes, [{"x": floats(2), "n": np.array(n)} for n in (3, 1)], {"zero": 0.0}, outputs="y rows")


@case
def squeeze_at_the_end():
    nodes = [*squeezed("x", 1, "t"), node("Neg", "t")]
    return model(nodes, [{"x": floats(2, n)} for n in (1, 3, 1)], free=[1])


@case
def squeezes_in_a_branch():
    """The ranks differ inside a branch, and agree again only after it."""
    inner = branch(*squeezed("x", 1, "a"), *squeezed("a", 0, "b"))
    nodes = [
        if_node("c", inner, branch(node("Neg", "x", "minus")), "t"),
        node("Shape", "t", "y"),
        node("Reshape", "t flat", "z"),
    ]
    feeds = [
        {"x": floats(*shape), "c": c} for shape in ((1, 1), (2, 1), (1, 3), (2, 3)) for c in (TRUE, FALSE)
    ]
    return model(nodes, feeds, {"flat": [-1]}, outputs="y z", free={"x": [0, 1]})


@case
def weights_in_both_branches():
    then = branch(node("MatMul", "x w", "a"))
    otherwise = branch(node("Neg", "x", "t"), node("MatMul", "t w", "b"))
    nodes = [node("Transpose", "stored", "w"), if_node("c", then, otherwise)]
    feeds = [{"x": floats(2, 96) / 8, "c": c} for c in (TRUE, FALSE)]
    return model(nodes, feeds, {"stored": floats(128, 96)})
