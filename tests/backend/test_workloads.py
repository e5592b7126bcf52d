"""Support rules, tensor handles, workloads on their own, and their profiling events."""

import numpy as np
import pytest

import armnn_py as ann
from armnn_py import DataType, InvalidArgumentError, LayerType, TensorInfo, UnaryOperation, UnsupportedError

VECTOR = TensorInfo((4,))
EXP = ann.ElementwiseUnaryDescriptor(UnaryOperation.Exp)


def reasons(backend, layer_type, descriptor, inputs, outputs):
    support = ann.get_backend(backend).is_layer_supported(
        layer_type, descriptor, ann.WorkloadInfo(inputs, outputs)
    )
    assert bool(support) == (not support.reasons)
    return support.reasons


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (VECTOR, TensorInfo((2, 2)), []),
        (VECTOR, TensorInfo((5,)), ["element counts differ"]),
        (VECTOR, TensorInfo((4,), DataType.Float16), ["types differ"]),
        (
            TensorInfo((4,), DataType.Boolean),
            TensorInfo((4,), DataType.Boolean),
            ["input type", "output type"],
        ),
        (
            TensorInfo((4,), DataType.Boolean),
            TensorInfo((5,), DataType.BFloat16),
            ["input type Boolean", "output type BFloat16", "types differ", "element counts differ"],
        ),
    ],
)
def test_each_unary_rule_gives_its_own_reason(backend, x, y, expected):
    found = reasons(backend, LayerType.ElementwiseUnary, EXP, [x], [y])
    assert all(words in reason for words, reason in zip(expected, found, strict=True))
    older = ann.get_backend(backend)
    assert older.is_abs_supported(x, y).reasons == older.is_rsqrt_supported(x, y).reasons == found


def test_shape_and_type_faults_are_reported_together(backend):
    found = reasons(
        backend, LayerType.Comparison, None, [VECTOR, TensorInfo((3,), DataType.Signed32)], [VECTOR]
    )
    expected = ["do not broadcast", "types differ", "output type Float32"]
    assert all(words in reason for words, reason in zip(expected, found, strict=True))


def test_quantized_weights_and_bias_have_their_rules(backend):
    x, y = TensorInfo((1, 2), DataType.QAsymmS8, 0.5), TensorInfo((1, 2), DataType.QAsymmS8)
    weights, bias = (
        TensorInfo((2, 2), DataType.QSymmS8, [1, 2], axis=0),
        TensorInfo((2,), DataType.Signed32, 7),
    )
    found = reasons(backend, LayerType.FullyConnected, None, [x, weights, bias], [y])
    assert ["along axis 1" in found[0], "bias scale" in found[1]] == [True] * len(found)


def workload(backend, layer_type, descriptor, inputs, outputs):
    factory = ann.get_backend(backend).create_workload_factory()
    handles = [
        [factory.create_tensor_handle(i, np.zeros(i.shape, i.dtype)) for i in side]
        for side in (inputs, outputs)
    ]
    return factory.create_workload(layer_type, ann.QueueDescriptor(*handles, descriptor)), *handles


@pytest.mark.parametrize(
    ("layer_type", "inputs", "outputs", "message"),
    [
        (LayerType.ElementwiseUnary, 2, 1, r"takes 1 input\(s\), found 2"),
        (LayerType.ElementwiseUnary, 1, 0, r"gives 1 output\(s\), found 0"),
        (LayerType.Comparison, 1, 2, r"takes 2 input\(s\), found 1; gives 1 output\(s\), found 2"),
        (LayerType.Permute, 0, 1, r"takes 1 input\(s\), found 0"),
    ],
)
def test_a_workload_checks_its_counts(backend, layer_type, inputs, outputs, message):
    with pytest.raises(InvalidArgumentError, match=f"{layer_type.name} workload: {message}"):
        workload(backend, layer_type, None, [VECTOR] * inputs, [VECTOR] * outputs)


def test_a_workload_checks_its_shapes(backend):
    with pytest.raises(UnsupportedError, match=r"shape \(4,\), not \(3,\)"):
        workload(backend, LayerType.Maximum, None, [VECTOR] * 2, [TensorInfo((3,))])


def test_a_workload_does_not_run_in_place(backend):
    factory = ann.get_backend(backend).create_workload_factory()
    handle = factory.create_tensor_handle(VECTOR)
    with pytest.raises(InvalidArgumentError, match="handle of its own"):
        factory.create_workload(LayerType.ElementwiseUnary, ann.QueueDescriptor([handle], [handle], EXP))


def test_a_workload_sees_new_inputs_each_time(backend):
    exp, (x,), (y,) = workload(backend, LayerType.ElementwiseUnary, EXP, [VECTOR], [VECTOR])
    exp.execute()
    first = y.read()
    x.write(np.ones(4, np.float32))
    exp.execute()
    np.testing.assert_allclose([first, y.read()], [[1] * 4, [np.e] * 4], 1e-6)


def test_a_handle_takes_only_its_own_shape_and_type(backend):
    handle = ann.get_backend(backend).create_workload_factory().create_tensor_handle(VECTOR)
    with pytest.raises(InvalidArgumentError, match="shape"):
        handle.write(np.zeros(5, np.float32))
    with pytest.raises(InvalidArgumentError, match="dtype"):
        handle.write(np.zeros(4, np.int32))


def test_profiling_events_are_named_after_backend_and_layer(backend):
    exp = workload(backend, LayerType.ElementwiseUnary, EXP, [VECTOR], [VECTOR])[0]
    equal = workload(backend, LayerType.Comparison, None, [VECTOR] * 2, [TensorInfo((4,), DataType.Boolean)])[
        0
    ]
    with ann.Profiler() as profiler:
        exp.execute()
        equal.execute()
    exp.execute()
    assert [event.name for event in profiler.events] == {
        "CpuRef": ["RefElementwiseUnaryWorkload_Execute", "RefComparisonWorkload_Execute"],
        "CpuAcc": ["NeonExpWorkload_Execute", "NeonComparisonWorkload_Execute"],
        "GpuAcc": ["ClExpWorkload_Execute", "ClComparisonWorkload_Execute"],
    }[backend]
    assert all(event.backend == backend and event.duration >= 0 for event in profiler.events)


def test_log_softmax_keeps_the_digits_of_results_near_zero(backend):
    x = np.full((3, 37), -np.inf)
    x[:, 5], x[:, 30] = 2, [-15, -30, 2]
    network = ann.Network()
    network.add_output(
        "y", network.add(LayerType.LogSoftmax, network.add_input("x", ann.TensorInfo(x.shape)))
    )
    best = ann.load(network, [backend])(x.astype(np.float32))[:, 5]
    np.testing.assert_allclose(best, -np.log1p(np.exp([-17, -32, 0])), 1e-5)
