"""Label files as people save them give the clean file's names, or an error that names the cause."""

import csv
import io
import json
import pprint
import random
from pathlib import Path

import pytest
import yaml

import armnn_py as ann
from armnn_py.media.labels import read_labels
from cli.test_cli import save_echo

NAMES = ["ant", "big bee, queen", "no", "7 up"]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def forms(names):
    """File names and contents. Where numbers tell the order, the entries are shuffled."""
    pairs = random.Random(0).sample(list(enumerate(names)), len(names))
    by_name = {name: number for number, name in pairs}
    yield "lines.txt", "\n".join(names)
    yield "double_spaced.txt", "\r\r\n".join(names)
    yield "commented.txt", "# the classes\n\n" + "\n".join(names)
    yield "indented.json", json.dumps(names, indent=2)
    yield "one_line.txt", json.dumps(names)
    yield "config.json", json.dumps({"depths": [2, 2], "label2id": {}, "id2label": dict(pairs)}, indent=2)
    yield "keras.json", json.dumps({number: [f"n{number:08}", name] for number, name in pairs})
    yield (
        "coco.json",
        json.dumps({"categories": [{"id": n + 1, "name": name, "group": "x"} for n, name in pairs]}),
    )
    yield "python.txt", pprint.pformat(dict(pairs))
    yield "yolo.yaml", "path: ../data\nnames:\n" + "".join(f"  {n}: {name}\n" for n, name in pairs)
    yield "yolo.txt", f"# old style\nnc: {len(names)}\nnames: {json.dumps(names)}\n"
    yield "list.yml", yaml.dump(names)
    yield (
        "map.pbtxt",
        "".join(f'item {{\n  name: "/m/{n}"\n  id: {n + 1}\n  display_name: "{x}"\n}}\n' for n, x in pairs),
    )
    for delimiter in ",;\t":
        yield "header.csv", table([("id", "name"), *pairs], delimiter=delimiter)
        yield "bare.csv", table(pairs, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        yield "name_first.csv", table([(name, n) for n, name in pairs], delimiter=delimiter)
        yield "other_language.csv", table([("Nr", "Klasse"), *pairs], delimiter=delimiter)
    yield "titled.csv", table([("Our classes", ""), (), ("Class ID", "Label"), *pairs, ("", "")])
    yield "excel.csv", "sep=;\n" + table([("id", "name"), *pairs], delimiter=";")
    yield "pandas.csv", table([("", "label", "name"), *((i, *pair) for i, pair in enumerate(pairs))])
    yield "yamnet.csv", table([("index", "mid", "display_name"), *((n, f"/m/{n}", x) for n, x in pairs)])
    yield "counts.csv", table([("name", "count"), *((name, 10 * n + 5) for n, name in enumerate(names))])
    yield "column.csv", table([("label",), *zip(names)])
    if len(by_name) == len(names):
        yield "class_indices.json", json.dumps(by_name)


def read(tmp_path, name, text, classes, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    labels = read_labels(str(tmp_path / name), classes)
    return [labels.get(number) for number in range(classes)]


@pytest.mark.parametrize(("name", "text"), [*forms(NAMES)], ids=[name for name, _ in forms(NAMES)])
def test_every_form_gives_the_same_names(tmp_path, name, text):
    for encoding in ("utf-8", "utf-8-sig"):
        assert read(tmp_path, name, text, len(NAMES), encoding) == NAMES


@pytest.mark.parametrize("in_file", [0, 1], ids=["file with background", "file without"])
@pytest.mark.parametrize("in_model", [0, 1], ids=["model with background", "model without"])
def test_imagenet_lines_up_in_every_form(tmp_path, models, in_file, in_model):
    names = (models / "imagenet_labels.txt").read_text().splitlines()
    for name, text in forms(names[in_file:]):
        assert read(tmp_path, name, text, 1001 - in_model) == names[in_model:], name


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("10 dollars\n20 dollars\n50 dollars", None),
        ("1 way\n2 ways\n2 lanes", None),
        ("[PAD]\n[UNK]\nthe", None),
        ('#\n,\n"', None),
        ("name\nplace\ndate", None),
        ("0\n1\n2", None),
        ("class 1\nclass 2\nclass 3", None),
        ("cat, feline\ndog, canine\nox, bovine", None),
        ("a\n\nc", None),
        ("???\na\nb\nc", ["a", "b", "c"]),
        ("id,name\n0,cat, feline\n1,dog\n2,ox", ["cat, feline", "dog", "ox"]),
        ("id,label\n0,7\n1,8\n2,9", ["7", "8", "9"]),
        ("0 a\n2 c", ["a", None, "c"]),
        ("1 a\n3 c", ["a", None, "c"]),
    ],
)
def test_names_that_look_like_something_else(tmp_path, text, names):
    assert read(tmp_path, "labels.txt", text, 3) == (names or text.split("\n"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "a\nb", "has 2 labels, but the model has 3"),
        ("a.txt", "Our animals\na\nb\nc", "has 4 labels, but the model has 3"),
        ("a.txt", "0 a\n7 b", "names a class 7"),
        ("a.txt", "0 a\n0 b", "number 0 to both 'a' and 'b'"),
        ("a.txt", "\n \n", "no labels"),
        ("a.xlsx", "PK\3\4\0\0", "save it as UTF-8"),
        ("a.txt", "id name\n0 a\n1 b\n2 c", "only some lines .* are numbered"),
        ("a.txt", "a: 2\nb: 0\nc: 1", "end with numbers"),
        ("a.csv", "a,b,c", "has 1 labels, but the model has 3"),
        ("a.jsonl", '{"name": "a"}\n{"name": "b"}', "not valid JSON"),
        ("a.csv", "id,name\n0,a\nx,b\n2,c", "row 3: 'x'"),
        ("a.json", '["a", "b",\n "c"', "not valid JSON.*line 2"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("config.json", '{"model_type": "vit", "layers": 12}', "no labels.*id2label"),
        ("a.yaml", "names: coco.names", "no labels"),
        ("a.yaml", "names: [a, b", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_unclear_is_an_error(tmp_path, name, text, message):
    with pytest.raises(ann.InvalidArgumentError, match=message):
        read(tmp_path, name, text, 3)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16", "utf-16-le", "utf-32"])
def test_only_utf8_is_read(cli, encoding):
    save_echo(ann.TensorInfo((1, 2)))
    for name, text in forms(["café crème", "thé"]):
        Path(name).write_text(text, "utf-8")
        assert (
            cli(f"run echo -c CpuRef --json --input 2,1 --labels {name}")["top"][0]["label"] == "café crème"
        )
        if not text.isascii():
            Path(name).write_text(text, encoding)
            assert "save it as UTF-8" in cli(f"run echo -c CpuRef --input 2,1 --labels {name}", code=2)


def test_damaged_files_raise_nothing_else(tmp_path):
    rng, outcomes = random.Random(1), set()
    for name, text in [*forms(NAMES)] * 15:
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *'\n,;"[{:#-0', "99"]) + text[at + rng.choice([0, 1, 5, 999]) :]
        try:
            outcomes.add(type(read(tmp_path, name, damaged, 4)))
        except ann.InvalidArgumentError as error:
            outcomes.add(type(error))
    assert outcomes == {list, ann.InvalidArgumentError}
