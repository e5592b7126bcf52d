"""The commands and Python snippets of the README and the docs run, and their links lead somewhere.

A page's `python` blocks run in order in one namespace, in a new process. Of its `sh` blocks, the lines that
start with `armnn-py` or `python examples/` run. `<!-- not run: reason -->` on the line before a block leaves
it out.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import hub_file, require_backend
from decoders import write_chat_folder
from processes import printed_by

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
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


def statement(step):
    if isinstance(step, str):
        return f"exec({step!r}, namespace)"
    if step[0] == "armnn-py":
        return f"from armnn_py.cli import main; assert main({step[1:]}) == 0, {step}"
    return f"import subprocess, sys; subprocess.run([sys.executable, *{step[1:]}], check=True)"


@pytest.mark.parametrize("page", [page for page in PAGES if any(runnable(page))])
def test_snippets_and_commands_run(page, models, tmp_path):
    for repo, name in re.findall(r"hf://([\w.-]+/[\w.-]+)/([\w./-]+)", str([*runnable(page)])):
        hub_file(repo, name)
    files = {path.name: path for path in models.iterdir()}
    for name, target in (files | {name: models / real for name, real in STAND_INS.items()}).items():
        shutil.copyfile(target, tmp_path / name)
    write_chat_folder(tmp_path / "smollm2")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if any("GpuAcc" in step for step in runnable(page)):
        require_backend("GpuAcc")
    start = f"import os; os.chdir({str(tmp_path)!r}); namespace = {{'__name__': '__main__'}}"
    printed_by("\n".join([start, *map(statement, runnable(page))]), timeout=600)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", BLOCK.sub("", PAGES[page].read_text())):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"
