"""`Generator` on generated decoders, against ONNX Runtime with the cache passed in and out."""

import functools
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import pytest
from conftest import require_backend
from decoders import Conversation, Sizes
from onnx_files import assert_like_peer, floats, load, peer

import armnn_py as ann
from armnn_py import LayerType
from armnn_py.generation.sampling import Controls, Sampler

PROMPT = [3, 14, 15, 9, 26, 53, 58]
SPEECH = {"encoder_hidden_states": floats(1, 11, 64)}
FORMS = {
    "genai": decoders.genai,
    "genai with a window and a cap": lambda: decoders.genai(local_window_size=5, softcap=2.0),
    "optimum": decoders.optimum,
    "optimum with one shared head and a cap": lambda: decoders.optimum(Sizes(shared=1), cap=2.0),
    "optimum without groups": lambda: decoders.optimum(Sizes(shared=4)),
    "merged": decoders.merged,
}


@functools.cache
def loaded(form, backend="CpuRef"):
    file = FORMS[form]()
    return file, load(file, backend)


def both(form, backend="CpuRef"):
    (file, model), extras = loaded(form, backend), SPEECH if form == "merged" else None
    return ann.Generator(model, extras), Conversation(file, peer(file), extras)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize(
    ("form", "backend"),
    [(form, "CpuRef") for form in FORMS]
    + [("genai", "CpuAcc"), ("optimum", "CpuAcc"), ("merged", "CpuAcc"), ("genai", "GpuAcc")],
)
def test_logits_are_the_peers(form, backend):
    ours, theirs = both(form, require_backend(backend))
    assert_close(ours.feed(PROMPT), theirs.feed(PROMPT))
    for token in PROMPT[:3]:
        assert_close(ours.feed([token]), theirs.feed([token]))
    assert_close(ours.feed(PROMPT), [theirs.feed([token]) for token in PROMPT][-1])


@pytest.mark.parametrize("form", FORMS)
def test_a_plain_run_takes_the_cache_in_and_out(form):
    file, model = loaded(form)
    ours = Conversation(file, lambda feeds: list(model.run(feeds).values()), SPEECH)
    assert ours.greedy(PROMPT, 8) == Conversation(file, peer(file), SPEECH).greedy(PROMPT, 8)


@pytest.mark.parametrize("form", FORMS)
def test_a_step_reads_the_past_where_it_lies_and_has_one_row_of_logits(form):
    generator, _ = both(form)
    graph = generator._conversation.steps.single()[0].graph
    held = graph.inputs["past"].shape[0]
    readers = [x for x in graph.layers if any(y.shape[-2:] == (held, 16) for y in x.inputs)]
    assert {x.layer_type for x in readers} == {LayerType.Reshape, LayerType.Attention}
    masked = any(x.descriptor.mask_enabled for x in readers if x.layer_type is LayerType.Attention)
    assert masked == ("window" in form)
    if form == "genai":  # nothing is cleared
        assert all(x.outputs[0].shape[-1] != 16 for x in graph.layers if x.layer_type is LayerType.Select)
    assert {
        y.shape for x in graph.layers for y in x.outputs if y.shape[-1:] == (80,) and y.value is None
    } == {(1, 1, 80)}


def test_attention_is_recognised_only_for_backends_that_have_it(monkeypatch):
    file, model = loaded("optimum")
    assert LayerType.Attention in {layer.layer_type for layer in model._loaded.graph.layers}
    monkeypatch.delitem(type(ann.get_backend("CpuRef")).kernels, LayerType.Attention)
    ours = ann.Generator(load(file))
    assert list(ours.generate(PROMPT, 6)) == Conversation(file, peer(file)).greedy(PROMPT, 6)


def test_a_padded_batch_whose_first_queries_see_no_key():
    file = decoders.optimum()
    feeds = {x.name: floats(2, 2, 0, 16) for x in file.graph.input}
    feeds |= {"input_ids": np.array([PROMPT, PROMPT]), "position_ids": np.tile(np.arange(7), (2, 1))}
    assert_like_peer(
        file, "CpuRef", feeds | {"attention_mask": (np.arange(7) >= [[0], [3]]).astype(np.int64)}
    )


@pytest.mark.parametrize("form", ["genai", "optimum", "merged"])
def test_greedy_text_goes_on_and_back(form):
    ours, theirs = both(form)
    expected = theirs.greedy(PROMPT, 12)
    assert [*ours.generate(PROMPT, 5), *ours.generate([], 7)] == expected
    assert ours.tokens == (*PROMPT, *expected)
    for length in (len(PROMPT) + 4, len(PROMPT), 1, 0):
        ours.rewind(length)
        assert list(ours.generate(PROMPT[length:], 3)) == expected[max(length - len(PROMPT), 0) :][:3]


def test_a_long_prompt_is_read_in_parts():
    ours, theirs = both("genai")
    prompt = np.random.default_rng(0).integers(0, 80, 523)
    assert_close(ours.feed(prompt[None]), theirs.feed(prompt))


def test_the_config_beside_the_model_gives_the_stop_and_the_context(tmp_path):
    file = decoders.genai()
    expected = Conversation(file, peer(file)).greedy(PROMPT, 4)
    assert expected[3] not in expected[:3]
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(file.SerializeToString())
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[3]]}), "utf-8-sig")
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": 0, "max_position_embeddings": 11}))
    model = ann.load(tmp_path / "onnx/model.onnx", ["CpuRef"])
    generator = ann.Generator(pickle.loads(pickle.dumps(model)))
    assert list(generator.generate(PROMPT, 9)) == expected[:3]
    assert generator.tokens == (*PROMPT, *expected)
    generator.rewind(0)
    tokens = generator.generate(PROMPT, 9, stop=[])
    assert [next(tokens) for _ in expected] == expected
    with pytest.raises(ann.InvalidArgumentError, match="holds 11 tokens"):
        next(tokens)
    with pytest.raises(ann.InvalidArgumentError, match="holds 11 tokens"):
        generator.feed([1])
    assert generator.length == 11
    (tmp_path / "onnx/genai_config.json").write_text("{")
    with pytest.raises(ann.ParseError, match=r"genai_config\.json is not JSON"):
        ann.Generator(ann.load(tmp_path / "onnx/model.onnx", ["CpuRef"]))


@pytest.mark.parametrize(("form", "length"), [("genai", 600), ("optimum", 600), ("merged", 32768)])
def test_without_a_config_the_table_of_positions_gives_the_context(form, length):
    assert both(form)[0].context_length == length


def test_a_generator_packs_no_weights_that_the_model_has():
    file = decoders.genai(Sizes(layers=1, inner=2048))
    model = load(file, "CpuAcc")
    Conversation(file, lambda feeds: list(model.run(feeds).values())).greedy(PROMPT, 2)
    packed = set(model._loaded.compiled.weights._entries.alive)
    assert list(ann.Generator(model).generate(PROMPT, 2)) == Conversation(file, peer(file)).greedy(PROMPT, 2)
    assert packed and set(model._loaded.compiled.weights._entries.alive) == packed


def test_a_model_whose_mask_fits_no_prompt_after_a_past_reads_that_token_by_token(monkeypatch):
    """GenAI's builder writes such a mask for float16."""

    def among_the_new(w, held, length):
        square = w.LessOrEqual(w.Range(0, length, 1), w.Unsqueeze(w.Range(0, length, 1), [1]))
        return w.Expand(
            square, w.Concat(w.Unsqueeze(length, [0]), w.Unsqueeze(w.Add(held, length), [0]), axis=0)
        )

    theirs = both("optimum")[1]
    monkeypatch.setattr(decoders, "_causal", among_the_new)
    ours = ann.Generator(load(decoders.optimum()))
    for ids in (PROMPT * 20, PROMPT[:3]):
        assert_close(ours.feed(ids), theirs.feed(ids))


def test_generators_share_a_model_across_threads():
    file, model = loaded("genai", "CpuAcc")
    prompts = [PROMPT[start:] for start in range(6)]
    with ThreadPoolExecutor(6) as pool:
        texts = list(pool.map(lambda prompt: list(ann.Generator(model).generate(prompt, 20)), prompts))
    assert texts == [Conversation(file, peer(file)).greedy(prompt, 20) for prompt in prompts]


def test_a_step_that_fails_leaves_the_conversation():
    generator = ann.Generator(loaded("genai")[1], context_length=1000)
    expected = generator.feed(PROMPT)
    with pytest.raises(ann.ArmnnError, match="out of range"):  # the model's table has 600 positions
        generator.feed([1] * 700)
    assert generator.tokens == tuple(PROMPT)
    assert_close(generator.feed([]), expected)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, np.array([1, 16, 4, 9]) / 30),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_k": 9, "top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(options, shares):
    sampler = Sampler(Controls(**{"temperature": 1, "seed": 1} | options))
    logits = np.array([*np.log([0.1, 0.4, 0.2, 0.3]), -np.inf], np.float32)
    counts = np.bincount([sampler(logits) for _ in range(3000)], minlength=5)
    np.testing.assert_allclose(counts / 3000, [*shares, 0], atol=0.03)
    assert (counts == 0).tolist() == [share == 0 for share in (*shares, 0)]


def test_a_seed_repeats_the_text():
    texts = [list(both("genai")[0].generate(PROMPT, 8, temperature=1, seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.feed([]), "cannot start without ids"),
        (lambda g: g.feed([80]), "id 80 is not among the 80 tokens"),
        (lambda g: g.feed([-1]), "id -1"),
        (lambda g: g.feed([1.5]), "must be integers"),
        (lambda g: g.feed("text"), "must be integers"),
        (lambda g: g.feed([[1], [2]]), "one sequence"),
        (lambda g: g.rewind(1), "from 0 to 0"),
        (lambda g: g.generate([1], -1), "max_new_tokens"),
        (lambda g: g.generate([1], 1, stop="end"), "stop must be token ids"),
        (lambda g: g.generate([1], 1, temperature=-1), "temperature"),
        (lambda g: g.generate([1], 1, top_k=0), "top_k"),
        (lambda g: g.generate([1], 1, top_p=0), "top_p"),
        (lambda g: ann.Generator(loaded("merged")[1]), r"\['encoder_hidden_states'\] should be"),
        (lambda g: ann.Generator(loaded("genai")[1], SPEECH), "inputs names"),
        (lambda g: ann.Generator("model.onnx"), "takes the result of load"),
    ],
)
def test_mistakes_are_named(call, message):
    generator = ann.Generator(loaded("genai")[1])
    with pytest.raises(ann.InvalidArgumentError, match=message):
        call(generator)
    assert generator.length == 0


@pytest.mark.parametrize(
    ("old", "message"),
    [
        (b"input_ids", "no input_ids"),
        (b"present.1.key", "no output 'present.1.key'"),
        (b"past_key", "no cache"),
    ],
)
def test_what_is_not_found_is_named(old, message):
    renamed = decoders.genai().SerializeToString().replace(old, old.upper())
    with pytest.raises(ann.InvalidArgumentError, match=message):
        ann.Generator(ann.load(renamed, ["CpuRef"]))


def test_a_closed_model_says_so():
    with load(decoders.genai()) as model:
        generator = ann.Generator(model)
    with pytest.raises(ann.InvalidArgumentError, match="closed"):
        generator.feed([1])
