"""However a model or a generator is duplicated, the two share no state."""

import copy
import os
import pickle

import decoders
import numpy as np
import pytest
from onnx_files import floats, load, model_of, node, peer
from processes import printed_by
from small_models import counter

import armnn_py as ann

WAYS = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}
X = floats(2, 8)


@pytest.fixture(params=WAYS)
def duplicate(request):
    return WAYS[request.param]


def noise():
    """Its two inputs name their first size alike."""
    file = model_of([node("RandomNormalLike", "a"), node("Neg", "b", "z")], {"a": X, "b": X}, outputs="y z")
    for entry in file.graph.input:
        entry.type.tensor_type.shape.dim[0].dim_param = "rows"
    return file


def test_a_generators_copy_goes_its_own_way(backend, duplicate):
    generator = ann.Generator(load(file := decoders.genai(), backend), context_length=20)
    generator.feed([5, 6])
    generator.stop = (3,)
    twin = duplicate(generator)
    generator.feed([10]), twin.feed([20])
    assert (generator.tokens, twin.tokens) == ((5, 6, 10), (5, 6, 20))
    assert (twin.stop, twin.context_length) == ((3,), 20)
    for each in (generator, twin):
        expected = decoders.Conversation(file, peer(file)).feed([*each.tokens, 7])
        np.testing.assert_allclose(each.feed([7]), expected, atol=1e-4)


def test_a_copy_keeps_what_the_first_step_has_computed(duplicate):
    generator = ann.Generator(load(decoders.merged()), {"encoder_hidden_states": floats(1, 11, 64)})
    generator.feed([5, 6])
    twin = duplicate(generator)
    expected = generator.feed([7])
    generator.rewind(0), generator.feed([1])
    np.testing.assert_array_equal(twin.feed([7]), expected)


def test_a_models_copy_has_its_own_state_and_outlives_it(backend, duplicate):
    model = ann.load(counter(), [backend])
    model([5])
    twin = duplicate(model)
    assert [model([1]), twin([10]), model([1])] == [6, 15, 7]
    model.close()
    assert twin([10]) == 25
    twin.reset_state()
    assert twin([1]) == 1


@pytest.mark.parametrize("reset", [False, True])
def test_copies_without_a_seed_draw_their_own_numbers(backend, duplicate, reset):
    model = load(noise(), backend)
    models = [model, duplicate(model), duplicate(model)]
    for each in models * reset:
        each.reset_state()
    assert len({each(X, X)[0].tobytes() for each in models}) == 3


def test_a_copy_with_a_seed_goes_on_as_its_original(backend, duplicate):
    model = load(noise(), backend, seed=3)
    first, twin = model(X, X)[0], duplicate(model)
    np.testing.assert_array_equal(twin(X, X)[0], model(X, X)[0])
    twin.reset_state()
    np.testing.assert_array_equal(twin(X, X)[0], first)


def test_one_network_loaded_twice_draws_different_numbers():
    optimized, runtime = ann.optimize(ann.parse(noise().SerializeToString()), ["CpuRef"]), ann.Runtime()
    drawn = [ann.Model(optimized)(X, X)[0] for _ in range(2)]
    drawn += [
        runtime.enqueue_workload(runtime.load_network(optimized), {"a": X, "b": X})["y"] for _ in range(2)
    ]
    assert len({x.tobytes() for x in drawn}) == 4


def test_an_unusual_feed_draws_from_the_models_own_sequence():
    model, plain = (load(noise(), seed=3) for _ in range(2))
    for _ in range(2):
        for b in (X, X[:1], X):
            np.testing.assert_array_equal(model(X, b)[0], plain(X, X)[0])
        model.reset_state(), plain.reset_state()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_draw_their_own_numbers_and_keep_their_own_conversations():
    code = """
        import os, signal, armnn_py as ann, decoders
        from api.test_copies import X, load, noise
        unseeded, seeded = load(noise()), load(noise(), seed=1)
        talk, other = (ann.Generator(load(decoders.genai())) for _ in range(2))
        tokens = other.generate([1], 30, temperature=50)
        next(tokens), talk.feed([5, 6]), talk._lock.acquire()
        for token in (10, 20):
            if os.fork() == 0:
                signal.alarm(60)
                talk.rewind(1), talk.feed([token])
                print(unseeded(X, X)[0].sum(), hash(tuple(tokens)), seeded(X, X)[0].sum())
                os._exit(0)
            os.wait()
        talk._lock.release()
        assert abs(talk.feed([7]) - ann.Generator(load(decoders.genai())).feed([5, 6, 7])).max() < 1e-4
    """
    first, second = map(str.split, printed_by(code).splitlines())
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, True]
