"""`armnn_py.tflite`: each program runs through LiteRT's Interpreter and through ours."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from parsers.test_tflite_parser import convolution, small_network, two_signatures
from processes import printed_by
from tflite_cases.recurrent import initialize_variable, rnn, variable_handle
from tflite_cases.weighted import densify
from tflite_files import RELU, Graph, assert_close, assert_same_details, invoke

import armnn_py as ann
from armnn_py import tflite

f32 = np.float32
ENGINES = (tflite.Interpreter, litert.Interpreter)


@pytest.fixture(params=ENGINES, ids=["ours", "litert"])
def engine(request):
    return request.param


def doubling(free=()):
    """Tensors 0 to 3: x, -x, the constant -2, and their product."""
    g = Graph()
    g.op("MUL", [g.op("NEG", [g.input(f32([[1, 2]]), free=free)]), [-2.0]])
    return g.finish()


def allocated(engine, content, **options):
    interpreter = engine(model_content=content, **options)
    interpreter.allocate_tensors()
    return interpreter


def sparse():
    g = Graph()
    densify(g, 4, f32)
    return g


@pytest.mark.parametrize("build", [convolution, small_network, sparse])
def test_details_before_and_after_allocation(build):
    g = build()
    ours, theirs = (engine(model_content=g.finish()) for engine in ENGINES)
    assert_same_details(ours.get_tensor_details(), theirs.get_tensor_details())
    assert_close(invoke(ours, g.feeds), invoke(theirs, g.feeds))
    assert_same_details(ours.get_tensor_details(), theirs.get_tensor_details()[: len(g.subgraph.tensors)])


@pytest.mark.parametrize("free", [(), (0, 1, 2)])
def test_resizing_again_and_again(free):
    g = small_network(free)
    ours, theirs = (engine(model_content=g.finish(), num_threads=2) for engine in ENGINES)
    for shape in [(1, 8, 8, 3), (2, 8, 8, 3), (3, 8, 8, 3), (1, 5, 11, 3), (1, 8, 8, 3)]:
        feeds = [g.random(shape)]
        assert_close(invoke(ours, feeds), invoke(theirs, feeds))
        assert_same_details(ours.get_input_details(), theirs.get_input_details())
        assert_same_details(ours.get_output_details(), theirs.get_output_details())


def test_a_resize_may_change_the_rank(engine):
    assert invoke(allocated(engine, doubling()), [f32([1, 2, 3])])[0].tolist() == [2, 4, 6]


def test_a_strict_resize_changes_only_free_dimensions(engine):
    interpreter = allocated(engine, doubling(free=[0]))
    interpreter.resize_tensor_input(0, [3, 2], strict=True)
    assert interpreter.get_input_details()[0]["shape"].tolist() == [3, 2]
    with pytest.raises(RuntimeError):
        interpreter.resize_tensor_input(0, [3, 3], strict=True)


def test_tensor_gives_views_and_get_tensor_copies(engine):
    interpreter = allocated(engine, doubling())
    x, y = interpreter.tensor(0), interpreter.tensor(np.int32(3))
    x()[0] = 3, 4
    interpreter.invoke()
    earlier, value = interpreter.get_tensor(3), f32([[5, 6]])
    interpreter.set_tensor(0, value)
    value[:] = 0
    interpreter.invoke()
    assert (earlier.tolist(), y().tolist()) == ([[6, 8]], [[10, 12]])
    assert interpreter.get_tensor(2).tolist() == [-2]


@pytest.mark.filterwarnings("ignore:.*preserve_all_tensors")
def test_intermediate_tensors_are_kept_on_request(engine):
    interpreter = allocated(engine, doubling(), experimental_preserve_all_tensors=True)
    invoke(interpreter, [f32([[1, 2]])])
    assert interpreter.get_tensor(1).tolist() == [[-1, -2]]


def test_signature_runners():
    ours, theirs = (engine(model_content=two_signatures()) for engine in ENGINES)
    assert_same_details(ours.get_signature_list(), theirs.get_signature_list())
    for key, inputs in {
        "serving_default": {"x": f32([5, 6, 7]), "y": f32([1])},
        "negate": {"x": f32([4])},
    }.items():
        runners = ours.get_signature_runner(key), theirs.get_signature_runner(key)
        assert_same_details(*(runner(**inputs) for runner in runners))
        assert_same_details(*(runner.get_input_details() for runner in runners))
        assert_same_details(*(runner.get_output_details() for runner in runners))


def adder_and_reader():
    g = Graph()
    reader = Graph(g.model)
    for subgraph in (g, reader):
        if subgraph is g:
            initialize_variable(g, f32([10]))
        handle, x = variable_handle(subgraph), subgraph.input(f32([0]))
        total = subgraph.op(
            "ADD", [subgraph.op("READ_VARIABLE", [handle], subgraph.tensor(f32, shape=(1,))), x]
        )
        if subgraph is g:
            g.op("ASSIGN_VARIABLE", [handle, total], [])
        subgraph.signature("add" if subgraph is g else "peek", {"x": x}, {"total": total})
        content = subgraph.finish(total)
    return content


def test_signatures_share_resource_variables(engine):
    interpreter, total = engine(model_content=adder_and_reader()), 10
    for key in np.repeat(["add", "peek"] * 4, [1, 2, 1, 1, 5, 5, 4, 1]).tolist():
        assert interpreter.get_signature_runner(key)(x=f32([1]))["total"].item() == total + 1
        total += key == "add"


def test_a_variable_may_be_read_written_and_reset_at_any_step():
    g, random = Graph(), np.random.default_rng(0)
    rnn(g, RELU)
    variable = g.subgraph.operators[0].inputs[4]
    ours, theirs = interpreters = [allocated(engine, g.finish()) for engine in ENGINES]
    for action in random.integers(16, size=200):
        value = g.random(theirs.get_tensor(variable).shape)
        for interpreter in interpreters:
            if action == 0:
                interpreter.reset_all_variables()
            elif action == 1:
                interpreter.set_tensor(variable, value)
            elif action == 2:
                interpreter.tensor(variable)()[0] = 1
        if action < 4:
            assert_close([ours.get_tensor(variable)], [theirs.get_tensor(variable)])
        feeds = [g.random(x.shape) for x in g.feeds]
        assert_close(invoke(ours, feeds), invoke(theirs, feeds))


def test_a_warm_start_needs_no_parser_and_notices_another_model_in_the_file(tmp_path):
    path, g = tmp_path / "model.tflite", Graph()
    g.op("MUL", [g.op("NEG", [g.input(f32([[1, 2]]))]), [-3.0]])
    code = f"""
        import sys, numpy as np
        from armnn_py.tflite import Interpreter
        interpreter = Interpreter({str(path)!r})
        open({str(path)!r}, "wb").close()
        for rows in (1, 3):
            interpreter.resize_tensor_input(0, [rows, 2])
            interpreter.allocate_tensors()
            interpreter.set_tensor(0, np.ones((rows, 2), np.float32))
            interpreter.invoke()
            print(interpreter.get_tensor(3).sum(), interpreter.get_tensor_details()[1]["shape"], end=" ")
        has_parsed = "armnn_py.parsers" in sys.modules
        print(interpreter.get_tensor(2), has_parsed)
    """
    for content, expected in (
        (doubling(), "4.0 [1 2] 12.0 [3 2] [-2.]"),
        (g.finish(), "6.0 [1 2] 18.0 [3 2] [-3.]"),
        (doubling(), "4.0 [1 2] 12.0 [3 2] [-2.] False"),
    ):
        path.write_bytes(content)
        assert printed_by(code).startswith(expected)


def test_reset_all_variables(engine):
    g = Graph()
    rnn(g, RELU)
    interpreter = allocated(engine, g.finish())
    (first,), (second,) = invoke(interpreter, g.feeds), invoke(interpreter, g.feeds)
    assert not np.allclose(first, second)
    assert np.array_equal(interpreter.get_tensor(g.subgraph.operators[0].inputs[4]), second)
    interpreter.reset_all_variables()
    assert np.array_equal(invoke(interpreter, g.feeds)[0], first)


def test_an_output_may_be_resized_with_its_input(engine):
    interpreter = allocated(engine, doubling())
    interpreter.resize_tensor_input(0, [3, 2])
    interpreter.resize_tensor_input(3, [5, 2])
    assert interpreter.get_output_details()[0]["shape"].tolist() == [5, 2]
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [3, 2]
    assert invoke(interpreter, [np.ones((3, 2), f32)])[0].tolist() == [[2, 2]] * 3


@pytest.mark.parametrize("build", [lambda: small_network().finish(), two_signatures])
def test_operators_and_full_signatures(build):
    ours, theirs = (module.InterpreterWithCustomOps([], model_content=build()) for module in (tflite, litert))
    np.testing.assert_equal(ours._get_ops_details(), theirs._get_ops_details())
    assert ours._get_full_signature_list() == theirs._get_full_signature_list()


def test_a_custom_operator_is_refused_by_name():
    interpreter = tflite.InterpreterWithCustomOps(["RegisterSharpen"], model_content=_unknown_operator())
    with pytest.raises(RuntimeError, match="Sharpen"):
        interpreter.allocate_tensors()


def _invoke_after_resize(interpreter):
    interpreter.resize_tensor_input(0, [2, 2])
    interpreter.invoke()


def _allocate_with_wrong_channels(engine):
    interpreter = engine(model_content=convolution().finish())
    interpreter.resize_tensor_input(0, [1, 4, 4, 5])
    interpreter.allocate_tensors()


def _unknown_operator():
    g = Graph()
    g.op("Sharpen", [g.input(f32([1]))], custom=b"")
    return g.finish()


MISTAKES = [
    (ValueError, lambda engine: engine()),
    (ValueError, lambda engine: engine(model_path="no such file.tflite")),
    (ValueError, lambda engine: engine(model_content=b"not a model")),
    (ValueError, lambda engine: engine(model_content=doubling(), num_threads=0)),
    (ValueError, lambda engine: engine(model_content=doubling()).set_tensor(0, f32([[1, 2]]))),
    (ValueError, lambda engine: engine(model_content=two_signatures()).get_signature_runner()),
    (
        ValueError,
        lambda engine: engine(model_content=two_signatures()).get_signature_runner("negate")(y=f32([1])),
    ),
    (ValueError, lambda engine: allocated(engine, doubling()).set_tensor(0, np.float64([[1, 2]]))),
    (ValueError, lambda engine: allocated(engine, doubling()).set_tensor(0, f32([1, 2]))),
    (ValueError, lambda engine: allocated(engine, doubling()).get_tensor(99)),
    (RuntimeError, lambda engine: engine(model_content=doubling()).invoke()),
    (RuntimeError, lambda engine: _invoke_after_resize(allocated(engine, doubling()))),
    (RuntimeError, lambda engine: allocated(engine, _unknown_operator())),
    (RuntimeError, _allocate_with_wrong_channels),
]


@pytest.mark.parametrize(("kind", "mistake"), MISTAKES)
def test_mistakes_raise_what_litert_raises_and_an_armnn_error(kind, mistake):
    with pytest.raises(kind):
        mistake(litert.Interpreter)
    with pytest.raises(kind) as raised:
        mistake(tflite.Interpreter)
    assert isinstance(raised.value, ann.ArmnnError)


def test_backends_are_chosen_by_keyword_or_by_the_arm_nn_delegate(backend):
    delegate = tflite.load_delegate(
        "/usr/lib/libarmnnDelegate.so", {"backends": backend, "logging-severity": "info"}
    )
    for options in ({"backends": [backend]}, {"experimental_delegates": [delegate]}):
        assert invoke(allocated(tflite.Interpreter, doubling(), **options), [f32([[1, 2]])])[0].tolist() == [
            [2, 4]
        ]


def test_other_backends_and_delegates_are_refused():
    with pytest.raises(ann.ArmnnError, match="NpuAcc"):
        allocated(tflite.Interpreter, doubling(), backends=["NpuAcc"])
    with pytest.raises(ValueError, match="only Arm NN's delegate"):
        tflite.load_delegate("libedgetpu.so.1")


def test_an_output_whose_size_data_decides():
    g = Graph()
    x = g.input(np.float32([1, 0, 2]))
    g.op("GATHER_ND", [x, g.op("WHERE", [g.op("GREATER", [x, 0.0], g.tensor(bool))], g.tensor(np.int64))])
    interpreter = tflite.Interpreter(model_content=g.finish())
    for values in ([1, 0, 2], [0, 0, 0], [3, 4, 5, 0]):
        kept = [value for value in values if value]
        assert invoke(interpreter, [np.float32(values)])[0].tolist() == kept
        assert interpreter.get_output_details()[0]["shape"].tolist() == [len(kept)]
