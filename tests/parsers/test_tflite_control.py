"""TFLite's IF and WHILE where a run decides, against LiteRT."""

import numpy as np
import pytest
from tflite_files import OPTIMIZED, Graph, assert_close, invoke, litert_interpreter, run

import armnn_py as ann

f32, i32 = np.float32, np.int32
X = f32([1, -2, 3])


def doubled(g, x):
    return g.op("CONCATENATION", [x, x], None, "Concatenation", axis=0)


def add_if(g, then, otherwise):
    """Each branch is a function of its subgraph and a float vector."""
    indices = {}
    for role, build in (("then", then), ("else", otherwise)):
        called = Graph(g.model)
        called.finish(build(called, called.input(X)))
        indices[f"{role}_subgraph_index"] = called.index
    return g.op("IF", [g.input(np.array([True])), g.input(X)], g.tensor(f32), "If", **indices)


def add_while(g, step):
    """Takes `step` on a float vector as often as an input says."""
    condition, body = Graph(g.model), Graph(g.model)
    (count, _), (left, x), given = ([s.input(np.array(0, i32)), s.input(X)] for s in (condition, body, g))
    condition.finish(condition.op("GREATER", [count, i32(0)], condition.tensor(bool)))
    body.finish(body.op("SUB", [left, i32(1)]), step(body, x))
    indices = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    return g.op("WHILE", given, [g.tensor(i32), g.tensor(f32)], "While", **indices)


def handle(g):
    return g.op("VAR_HANDLE", [], g.tensor("RESOURCE"), "VarHandle", container="", shared_name="total")


def read(g):
    return g.op("READ_VARIABLE", [handle(g)], g.tensor(f32, shape=X.shape))


def added_to_variable(g, x):
    g.op("ASSIGN_VARIABLE", [handle(g), g.op("ADD", [read(g), x])], [])
    return g.op("NEG", [x])


def with_variable():
    g = Graph()
    start = Graph(g.model)
    start.op("ASSIGN_VARIABLE", [handle(start), np.ones_like(X)], [])
    g.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=start.index)
    return g


def branches_of_different_sizes():
    g = Graph()
    g.op("NEG", [add_if(g, doubled, lambda called, x: called.op("NEG", [x]))])
    return g


def loop_that_grows_its_value():
    g = Graph()
    add_while(g, doubled)
    return g


def branch_that_assigns():
    g = with_variable()
    g.finish(add_if(g, lambda called, x: called.op("NEG", [x]), added_to_variable), read(g))
    return g


def loop_that_assigns():
    g = with_variable()
    g.finish(*add_while(g, added_to_variable), read(g))
    return g


CONDITIONS, COUNTS = ([False], [True], [False]), (i32(3), i32(0), i32(1))
CASES = {
    build.__name__: (build, choices)
    for build, choices in (
        (branches_of_different_sizes, CONDITIONS),
        (loop_that_grows_its_value, COUNTS),
        (branch_that_assigns, CONDITIONS),
        (loop_that_assigns, COUNTS),
    )
}


@pytest.mark.parametrize("name", CASES)
def test_like_litert(backend, name):
    build, choices = CASES[name]
    content = build().finish()
    interpreter, model = litert_interpreter(content, OPTIMIZED), ann.load(content, [backend])
    for choice in choices:
        feeds = [np.asarray(choice), X]
        assert_close(run(model, feeds), invoke(interpreter, feeds))
    assert {entry.backend for entry in model.placement} == {backend}
