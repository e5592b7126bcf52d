"""The commands and Python snippets of the README and the docs run, and their links lead somewhere.

A page's `python` blocks run in order in one namespace. Of its `sh` blocks, the lines that start with
`armnn-py` or `python examples/` run. `<!-- not run: reason -->` on the line before a block leaves it out.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import require_backend

from armnn_py.backend import registry
from armnn_py.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
STAND_INS = {
    "model.tflite": "mobilenet_v1_0.25_224_float.tflite",
    "model.onnx": "mnist_cnn.onnx",
    "net.tflite": "mobilenet_v1_0.25_224_float.tflite",
    "net.onnx": "mnist_cnn.onnx",
    "photo.png": "chelsea.png",
    "labels.txt": "imagenet_labels.txt",
}
BLOCK = re.compile(r"^(<!-- not run.*\n+)?```(\w*)\n((?s:.*?))^```", re.MULTILINE)


def runnable(page):
    """The page's snippets as text and its commands as lists of words, in order."""
    for skipped, language, text in BLOCK.findall(PAGES[page].read_text()):
        if language == "python" and not skipped:
            yield text
        elif language in ("sh", "bash") and not skipped:
            for line in text.replace("\\\n", " ").splitlines():
                if (line := line.removeprefix("uv run --no-dev ")).startswith(
                    ("armnn-py", "python examples/")
                ):
                    yield shlex.split(line, comments=True)


@pytest.mark.parametrize("page", [page for page in PAGES if any(runnable(page))])
def test_snippets_and_commands_run(page, models, tmp_path, monkeypatch):
    files = {path.name: path for path in models.iterdir()}
    for name, target in (files | {name: models / real for name, real in STAND_INS.items()}).items():
        shutil.copyfile(target, tmp_path / name)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    namespace = {"__name__": "__main__"}
    for step in runnable(page):
        if "GpuAcc" in step:
            require_backend("GpuAcc")
        if isinstance(step, str):
            exec(compile(step, page, "exec"), namespace)
        elif step[0] == "armnn-py":
            assert main(step[1:]) == 0, step
        else:
            subprocess.run([sys.executable, *step[1:]], check=True)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", PAGES[page].read_text()))
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
