"""From a folder or a repository to a chat."""

import io
import json
from types import SimpleNamespace

import decoders
import pytest
from onnx_files import peer
from tokenizers import Tokenizer
from tokenizers import decoders as spellings
from tokenizers.models import BPE

import armnn_py as ann
from armnn_py.cli import main
from armnn_py.cli.chat_text import Chat
from armnn_py.core.sources import files_of

FAST = ["-c", "CpuRef", "-n", "8"]


@pytest.fixture
def words(tmp_path):
    return decoders.write_chat_folder(tmp_path, ["user", "assistant", "system"])


def expected_reply(words, text):
    file = decoders.genai()
    reply = decoders.Conversation(file, peer(file)).greedy(list(map(words.index, text.split())), 8)
    return " ".join(words[token] for token in reply[: [*reply, 2].index(2)] if token != 1)


def test_each_line_gets_the_greedy_reply_to_the_whole_chat(words, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("w10 w11\n\nw12\n"))
    assert main(["chat", str(tmp_path), "--system", "w9", *FAST]) == 0
    text = "<s> system w9 </s> <s> user w10 w11 </s> <s> assistant"
    first = expected_reply(words, text)
    second = expected_reply(words, f"{text} {first} </s> <s> user w12 </s> <s> assistant")
    printed, notes = capsys.readouterr()
    assert first and printed == f"{first}\n{second}\n" and "read 11 tokens at" in notes


def test_a_stop_string_may_span_tokens(words, tmp_path, capsys):
    whole = expected_reply(words, "<s> user w10 </s> <s> assistant")
    assert main(["chat", str(tmp_path), "-p", "w10", "--stop", whole[9:15], "--json", *FAST]) == 0
    (reply,) = json.loads(capsys.readouterr().out)["replies"]
    assert reply["text"] == whole[: whole.index(whole[9:15])] and reply["tokens_written"] < 8


def test_pieces_are_whole_characters(words, tmp_path):
    tokenizer = Tokenizer(BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    tokenizer.decoder = spellings.ByteFallback()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    chat = Chat(files_of(tmp_path), None)
    assert list(filter(None, chat.pieces("é猫🙂ab".encode(), ["ax"]))) == ["é", "猫", "🙂", "ab"]
    assert "".join(chat.pieces("é猫".encode()[:-1], [])) == "é"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("chat_template.jinja", "{{ messages.__class__.__mro__ }}", "unsafe"),
        ("chat_template.jinja", "{{ raise_exception('no users') }}", "no users"),
        ("chat_template.jinja", "{% if %}", "template cannot be read"),
        ("chat_template.jinja", None, "--template"),
        ("tokenizer.json", '{"model": 1}', "tokenizer.json cannot be read"),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("model.onnx", None, "has no .onnx"),
    ],
)
def test_what_is_wrong_in_the_folder_is_named(words, tmp_path, capsys, name, content, message):
    (tmp_path / name).unlink() if content is None else (tmp_path / name).write_text(content)
    assert main(["chat", str(tmp_path), "-p", "w10", *FAST]) == 3
    assert message in capsys.readouterr().err


def test_a_folder_with_several_models_lists_them(words, tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx" / "small.onnx").write_bytes((tmp_path / "model.onnx").read_bytes())
    with pytest.raises(ann.InvalidArgumentError, match=r"(?s)2 models.*model\.onnx\n.*onnx/small\.onnx"):
        ann.load(tmp_path)
    assert ann.load(tmp_path / "onnx", ["CpuRef"]).inputs[0].name == "input_ids"


def test_a_repository_is_a_folder_too(words, tmp_path, monkeypatch):
    names = ["README.md", "cpu/model.onnx", "cpu/model.onnx.data"]

    def repo_info(repo, **_):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in names])

    monkeypatch.setattr("huggingface_hub.repo_info", repo_info)
    paths = {"cpu/model.onnx": tmp_path / "model.onnx"}
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda repo, name, **_: paths.get(name, tmp_path / "absent")
    )
    assert ann.load("hf://owner/repo", ["CpuRef"]).inputs[0].name == "input_ids"
    names.append("gpu/model.onnx")
    with pytest.raises(ann.InvalidArgumentError, match=r"hf://owner/repo/gpu/model\.onnx"):
        ann.load("hf://owner/repo")
    assert ann.load("hf://owner/repo/cpu", ["CpuRef"]).inputs[0].name == "input_ids"
