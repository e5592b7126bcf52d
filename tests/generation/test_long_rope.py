"""Decoders whose keys depend on how long the text is. However it is fed, the logits are the whole text's."""

import json

import decoders
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_files import peer

import armnn_py as ann
from armnn_py.ahead_of_time import files

SHORT = 140  # the longest text that takes the first table of angles
TEXT = np.random.default_rng(0).integers(0, 80, 400).tolist()


def long_rope(by_positions=False):
    """As GenAI's builder writes Phi-3, with a free head size; or with a Where on the highest position."""
    file, w = decoders.genai(), decoders.Writer(decoders.Sizes())
    w._names = (f"rope{number}" for number in range(99))
    attentions = [x for x in file.graph.node if x.op_type == "GroupQueryAttention"]
    angles = np.arange(600)[:, None] * 1e4 ** -np.linspace(0, 1, 8, endpoint=False)
    tables = [[w.constant(f(angles / factor)) for f in (np.cos, np.sin)] for factor in (3, 1)]
    if by_positions:
        positions = w.input("position_ids", ["batch", "length"], onnx.TensorProto.INT64)
        is_long = w.Greater(w.Add(w.ReduceMax(positions, keepdims=0), 1), SHORT)
        chosen = [w.Where(is_long, *pair) for pair in zip(*tables, strict=True)]
    else:
        branches = []
        for pair in tables:
            outputs = decoders._declared([w.Identity(x) for x in pair])
            branches.append(helper.make_graph([w.nodes.pop(), w.nodes.pop()], "tables", [], outputs))
        is_long = w.Greater(w.Gather(w.Shape("attention_mask"), 1), SHORT)
        chosen = w.If(is_long, outputs=2, then_branch=branches[0], else_branch=branches[1])
    for attention in attentions:
        attention.input[7:9] = chosen
    graph = file.graph
    graph.node.extend(w.nodes), graph.initializer.extend(w.constants), graph.input.extend(w.inputs)
    run = peer(file)
    free = onnx.load_from_string(file.SerializeToString())
    for entry in free.graph.input:
        if entry.name.startswith("past"):
            entry.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    return free, lambda text: decoders.Conversation(file, run).feed(text)


def written(file, folder):
    onnx.save(file, folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": 16}}}))
    return folder / "model.onnx"


def assert_any_cut_gives_the_whole(model, whole, cuts):
    generator = ann.Generator(model)
    for length in cuts:
        generator.rewind(min(length, generator.length))
        np.testing.assert_allclose(
            generator.feed(TEXT[generator.length : length]), whole(TEXT[:length]), atol=2e-4
        )


@pytest.mark.parametrize("by_positions", [False, True])
def test_prompts_writing_and_rewinding_across_the_switch(backend, tmp_path, by_positions):
    file, whole = long_rope(by_positions)
    model = ann.load(written(file, tmp_path), [backend])
    assert_any_cut_gives_the_whole(model, whole, [400, 401 - SHORT, SHORT, SHORT + 1, SHORT + 2, 90, 300])
    generator, text = ann.Generator(model), TEXT[: SHORT - 2]
    for token in generator.generate(text, 5):
        assert token == whole(text).argmax()
        text.append(token)
    generator.rewind(100)
    np.testing.assert_allclose(generator.feed(TEXT[100:]), whole(TEXT), atol=2e-4)


def test_a_cached_model_and_a_compiled_file_know_the_switch(cli, tmp_path, monkeypatch):
    file, whole = long_rope()
    path = written(file, tmp_path)
    for _ in range(2):
        assert_any_cut_gives_the_whole(ann.load(path), whole, [200])
    monkeypatch.setattr(files, "THREAD_COUNTS", (1,))
    cli(f"compile model.onnx -o out --context-length {SHORT + 20} --most-decided 600")
    monkeypatch.setattr("armnn_backends.neon_like.storing.can_compile", lambda: False)
    assert_any_cut_gives_the_whole(ann.load_compiled("out"), whole, [SHORT + 9, SHORT, SHORT + 1])


def test_a_free_head_size_without_a_config_is_named():
    with pytest.raises(ann.InvalidArgumentError, match=r"head_size.*input_shapes"):
        ann.Generator(ann.load(long_rope()[0].SerializeToString(), ["CpuRef"]))


def test_a_prompt_whose_tokens_are_quantized_together_is_read_whole():
    file, w = decoders.optimum(), decoders.Writer(decoders.Sizes())
    w._names = (f"rounding{number}" for number in range(99))
    head = file.graph.node[-1]
    head.input[0] = w.DequantizeLinear(*w.DynamicQuantizeLinear(head.input[0], outputs=3))
    file.graph.node.extend(w.nodes)
    logits = ann.Generator(ann.load(file.SerializeToString(), ["CpuRef"])).feed(TEXT)
    np.testing.assert_allclose(logits, decoders.Conversation(file, peer(file)).feed(TEXT), atol=1e-3)
