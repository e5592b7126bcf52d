"""States, vectors, adapters, batches and beams, against ONNX Runtime with the cache passed in and out."""

import functools
import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import onnxruntime
import pytest
from conftest import require_backend
from decoders import Conversation
from onnx import TensorProto, numpy_helper
from onnx_files import floats, load, peer

import armnn_py as ann
import armnn_py.onnxruntime as drop_in
from armnn_py import LayerType
from armnn_py.generation.sharing import Sharing
from armnn_py.generation.stepping import Steps

TEXT = np.random.default_rng(0).integers(0, 80, 300).tolist()
PROMPTS = [TEXT[:1], TEXT[1:8], TEXT[8:40], TEXT[40:43], TEXT[50:59]]
FORMS = {
    "genai": decoders.genai,
    "windowed": lambda: decoders.genai(local_window_size=5, sliding_window_cache=1),
    "optimum": decoders.optimum,
    "merged": decoders.merged,
    "hybrid": decoders.hybrid,
}


@functools.cache
def loaded(form, backend="CpuRef"):
    return (file := FORMS[form]()), load(file, require_backend(backend))


def theirs(form, extras=None):
    file = decoders.genai(local_window_size=5) if form == "windowed" else loaded(form)[0]
    return Conversation(file, peer(file), extras)


def extras_of(form, frames=11):
    return {"encoder_hidden_states": floats(1, frames, 64)} if form == "merged" else None


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=5e-5 * np.abs(expected).max(), rtol=0)


@pytest.fixture
def shared(monkeypatch):
    """How many conversations each shared step has served."""
    counts, run = [], Steps.run_together

    def counted(*arguments):
        counts.append(sum(x is not None for x in results) if (results := run(*arguments)) else 0)
        return results

    monkeypatch.setattr(Steps, "run_together", counted)
    return counts


def test_states_are_carried_through_long_prompts_and_single_tokens(backend):
    ours, reference = ann.Generator(loaded("hybrid", backend)[1]), theirs("hybrid")
    for part in (TEXT[:150], TEXT[150:151], TEXT[151:152]):
        assert_close(ours.feed(part), reference.feed(part))


@pytest.mark.parametrize("length", [0, 5, 100, 101, 199, 200, 202, 203])
def test_rewinding_puts_the_states_back(length):
    ours = ann.Generator(loaded("hybrid")[1])
    for part in (TEXT[:200], *([token] for token in TEXT[200:203])):
        ours.feed(part)
    ours.rewind(length)
    if length:
        assert_close(ours.feed(), theirs("hybrid").feed(TEXT[:length]))
    assert_close(ours.feed([7, 8]), theirs("hybrid").feed([*TEXT[:length], 7, 8]))


@pytest.mark.parametrize("branch", [ann.Generator.fork, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_fork_goes_its_own_way(branch):
    first = ann.Generator(loaded("hybrid")[1])
    first.feed(TEXT[:9])
    second = branch(first)
    first.rewind(4)
    assert_close(first.feed([1] * 7), theirs("hybrid").feed(TEXT[:4] + [1] * 7))
    assert_close(second.feed([2]), theirs("hybrid").feed([*TEXT[:9], 2]))


def test_the_config_names_the_roles_and_the_limits(tmp_path):
    content = loaded("hybrid")[0].SerializeToString()
    renamed = {b"input_ids": b"the_words", b"past_key_values": b"earlier_k_and_v", b"past.": b"olds."}
    for old, new in (renamed | {b"present": b"updated", b"logits": b"scores"}).items():
        content = content.replace(old, new)
    (tmp_path / "model.onnx").write_bytes(content)
    inputs, outputs = {"input_ids": "the_words"}, {"logits": "scores"}
    for kind in ("key", "value", "conv", "recurrent"):
        inputs[f"past_{kind}_names"] = (
            f"{'earlier_k_and_v' if kind in ('key', 'value') else 'olds'}.%d.{kind}"
        )
        outputs[f"present_{kind}_names"] = f"updated.%d.{kind}"
    config = {"model": {"decoder": {"inputs": inputs, "outputs": outputs}, "context_length": 12}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    expected = theirs("hybrid").greedy(TEXT[:5], 7)
    assert list(ann.Generator(ann.load(tmp_path, ["CpuRef"])).generate(TEXT[:5])) == expected
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": 3}')
    assert list(ann.Generator(ann.load(tmp_path, ["CpuRef"])).generate(TEXT[:5])) == expected[:3]


def test_vectors_take_the_place_of_ids():
    file = decoders.hybrid(embeds=True)
    model, table = load(file), numpy_helper.to_array(file.graph.initializer[0])
    ours = ann.Generator(model, embed=table.__getitem__)
    assert_close(ours.feed(TEXT[:3], inputs_embeds=table[TEXT[3:9]]), theirs("hybrid").feed(TEXT[:9]))
    assert ours.tokens == (*TEXT[:3], *[-1] * 6)
    ours.rewind(7)
    expected = theirs("hybrid").greedy(TEXT[:7], 5)
    assert list(ours.generate([], 5)) == expected
    assert ann.generate_batch(model, [TEXT[:7]] * 2, 5, embed=table.__getitem__) == [expected] * 2
    with pytest.raises(ann.InvalidArgumentError, match="need the generator's `embed`"):
        ann.Generator(model).feed([1])
    with pytest.raises(ann.InvalidArgumentError, match=r"shape \[length, 64\]"):
        ours.feed(inputs_embeds=floats(3, 5))


def test_an_adapter_changes_its_own_conversation_and_runs(tmp_path):
    file, path = decoders.hybrid(adapted=True), str(tmp_path / "one.onnx_adapter")
    arrays = {"lora_A": floats(64, 2), "lora_B": floats(2, 80)}
    written = onnxruntime.AdapterFormat()
    written.set_parameters({name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()})
    written.export_adapter(path)
    model, each = load(file), [ann.read_adapter(path), {}] * 2
    expected = [Conversation(file, peer(file), x).greedy(TEXT[:5], 6) for x in (arrays, {})]
    assert expected[0] != expected[1]
    assert ann.generate_batch(model, [TEXT[:5]] * 4, 6, inputs=each) == expected * 2
    session = drop_in.InferenceSession(file.SerializeToString())
    adapter, options = drop_in.LoraAdapter(), drop_in.RunOptions()
    adapter.Load(path)
    options.add_active_adapter(adapter)
    assert (
        Conversation(file, lambda feeds: session.run(None, feeds, options)).greedy(TEXT[:5], 2)
        == expected[0][:2]
    )
    whole = (tmp_path / "one.onnx_adapter").read_bytes()
    for content in (b"", whole[:40], whole[:-200]):
        (tmp_path / "cut").write_bytes(content)
        with pytest.raises(ann.ParseError):
            ann.read_adapter(tmp_path / "cut")


@pytest.mark.parametrize(
    ("form", "backend"),
    [(form, "CpuRef") for form in FORMS] + [("genai", "CpuAcc"), ("merged", "CpuAcc"), ("genai", "GpuAcc")],
)
def test_each_of_a_batch_gets_the_text_that_it_gets_alone(form, backend, shared):
    prompts = PROMPTS if backend == "CpuRef" else PROMPTS[:2]
    each = [extras_of(form, 9 + number) for number in range(len(prompts))]
    expected = [theirs(form, x).greedy(prompt, 6) for prompt, x in zip(prompts, each, strict=True)]
    assert ann.generate_batch(loaded(form, backend)[1], prompts, 6, inputs=each) == expected
    assert max(shared) == len(prompts)


def test_sequences_join_and_leave_and_one_plan_serves_all_lengths(shared):
    model, prompts = ann.load(decoders.genai().SerializeToString()), [TEXT[n : 14 * n + 2] for n in range(11)]
    stop = range(0, 80, 20)
    alone = [list(ann.Generator(model).generate(prompt, 14, stop)) for prompt in prompts]
    assert len(set(map(len, alone))) > 2
    assert ann.generate_batch(model, prompts, 14, stop) == alone
    steps = ann.Generator(model)._conversation.steps
    assert max(shared) > 4 and all(len(steps.wide(n).compiled.stages[0].all) == 1 for n in (2, 4, 8))


def test_translations_share_their_second_step(shared):
    each = [extras_of("merged", frames) for frames in (3, 40)]
    expected = [theirs("merged", x).greedy([0], 3) for x in each]
    assert ann.generate_batch(loaded("merged", "CpuAcc")[1], [[0], [0]], 3, inputs=each) == expected
    assert shared == [2, 2]


def test_a_slice_of_the_table_of_positions_keeps_no_product_from_being_shared():
    w = decoders.Writer(decoders.Sizes(shared=1))
    ids, past = (
        w.input("input_ids", ["batch", "length"], TensorProto.INT64),
        w.input("past_0", ["batch", "held", 8]),
    )
    held, count = (w.Gather(w.Shape(x), [1]) for x in (past, ids))
    x = w.Add(w.Gather(w.normal(80, 8), ids), w.Slice(w.normal(20, 8), held, w.Add(held, count), [0]))
    context = w.ReduceMean(w.Concat(past, w.MatMul(x, w.normal(8, 8)), axis=1, outputs=["present_0"]), [1])
    w.MatMul(w.Add(x, context), w.normal(8, 80), outputs=["logits"])
    model = load(file := w.model(["logits", "present_0"]))
    expected = [Conversation(file, peer(file)).greedy(prompt, 4) for prompt in (TEXT[:3], TEXT[:16])]
    assert ann.generate_batch(model, [TEXT[:3], TEXT[:16]], 4, context_length=20) == expected
    graph = ann.Generator(model, context_length=20)._conversation.steps.wide(2).graph
    assert sum(x.layer_type is LayerType.FullyConnected for x in graph.layers) == 2


def test_a_shared_step_has_one_product_for_each_matrix():
    steps = ann.Generator(loaded("genai")[1])._conversation.steps
    counts = [
        sum(x.layer_type is LayerType.BlockFullyConnected for x in network.graph.layers)
        for network in (steps.single()[0], steps.wide(4))
    ]
    assert counts[0] == counts[1] > 0


def test_prompts_that_fail_harm_no_others():
    model, prompts = loaded("genai")[1], [TEXT[:3], [], [80], TEXT[:10], TEXT[:13], TEXT[3:8]]
    with pytest.raises(ann.BatchError, match=r"4 of 6 prompts failed\. Prompt 1: .* without ids") as caught:
        ann.generate_batch(model, prompts, 5, context_length=12)
    counts = [5, 0, 0, 2, 0, 5]
    assert caught.value.results == [
        theirs("genai").greedy(*pair) for pair in zip(prompts, counts, strict=True)
    ]
    reasons = {2: "id 80 is not among", 3: "holds 12 tokens: it has 12", 4: "no room for 13"}
    assert all(text in str(caught.value.errors[number]) for number, text in reasons.items())


def test_a_fault_inside_a_shared_step_stays_with_its_sequence():
    model = load(file := decoders.genai(decoders.Sizes(layers=1, context=12)))
    with pytest.raises(ann.BatchError, match=r"Prompt 0: .*out of range") as caught:
        ann.generate_batch(model, [TEXT[:10], TEXT[:3]], 6, context_length=99)
    assert caught.value.results[1] == Conversation(file, peer(file)).greedy(TEXT[:3], 6)


def test_a_step_that_cannot_be_widened_is_taken_in_turns(monkeypatch, caplog):
    def refuse(*_):
        raise ann.UnsupportedError("too wide")

    monkeypatch.setattr("armnn_py.generation.stepping.together_network", refuse)
    expected = [theirs("genai").greedy(prompt, 3) for prompt in PROMPTS[1:3]]
    assert ann.generate_batch(load(decoders.genai()), PROMPTS[1:3], 3) == expected
    assert caplog.text.count("share no step: too wide") == 1


def test_each_prompt_draws_with_its_own_seed():
    model = loaded("genai")[1]
    alone = [list(ann.Generator(model).generate(TEXT[:4], 5, temperature=1, seed=seed)) for seed in (7, 8)]
    assert ann.generate_batch(model, [TEXT[:4]] * 2, 5, temperature=1, seed=7) == alone


def test_threads_share_steps(shared, monkeypatch):
    monkeypatch.setattr("armnn_py.generation.stepping.usable_cpus", lambda: 1)
    model = load(decoders.genai(), "CpuAcc")
    generators, start = [ann.Generator(model) for _ in PROMPTS], threading.Barrier(len(PROMPTS))
    step = generators[0]._conversation.steps.single()[0]
    monkeypatch.setattr(step, "run", lambda given, run=step.run: time.sleep(0.005) or run(given))

    def talk(generator, prompt):
        generator.feed(prompt)
        start.wait()
        return list(generator.generate([], 40))

    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        assert list(pool.map(talk, generators, PROMPTS)) == [theirs("genai").greedy(x, 40) for x in PROMPTS]
    assert max(shared) > 1


def test_a_leader_that_fails_leaves_the_others_to_go_alone():
    sharing, failed = Sharing(1, 8), []

    def together(given):
        raise RuntimeError

    def alone(number):
        while number == 0 and len(sharing._waiting) < 3:
            time.sleep(0.001)
        return -number

    def run(number):
        while number and not sharing._running:
            time.sleep(0.001)
        try:
            return sharing.run(number, together, alone)
        except RuntimeError:
            failed.append(number)
            return -number

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [0, -1, -2, -3]
    assert len(failed) == 1 and not sharing._running


@pytest.mark.parametrize(
    ("form", "backend"), [("hybrid", "CpuRef"), ("merged", "CpuAcc"), ("genai", "GpuAcc")]
)
def test_each_beams_score_is_that_of_its_text(form, backend, shared):
    generator = ann.Generator(loaded(form, backend)[1], extras_of(form))
    beams = generator.beam_search(TEXT[:3], 7, beams=3, length_penalty=0)
    for beam in beams:
        reference, parts = theirs(form, extras_of(form)), [TEXT[:3], *([token] for token in beam.tokens)]
        logits = np.array([reference.feed(part) for part in parts])
        logprobs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        assert beam.score == pytest.approx(logprobs[range(7), beam.tokens].sum(), abs=1e-3)
        if beam is beams[0]:
            assert_close(generator.feed(), logits[-1])
    assert len({tuple(beam.tokens) for beam in beams}) == 3 == max(shared)
