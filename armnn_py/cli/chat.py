"""Chat with a language model. Each line of input is a message."""

from __future__ import annotations

import argparse
import io
import itertools
import sys
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import require
from ..core.sources import files_of
from ..generation import Generator, read_adapter
from ..generation.sampling import Controls
from . import options
from .chat_text import Chat
from .terminal import Report, log

_CONTROLS = {
    "temperature": float, "top_k": int, "top_p": float, "min_p": float, "repetition_penalty": float,
    "presence_penalty": float, "frequency_penalty": float, "seed": int,
}  # fmt: skip


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a decoder's folder, file or hf:// address")
    parser.add_argument("-p", "--prompt", action="append", help="a message, in place of the input's lines")
    parser.add_argument("--system", metavar="TEXT", help="the system's message")
    parser.add_argument("--stop", action="append", default=[], metavar="TEXT", help="a reply ends before it")
    parser.add_argument("-n", "--max-new-tokens", type=options.positive, metavar="N", help="of one reply")
    parser.add_argument("--context-length", type=options.positive, metavar="N")
    parser.add_argument("--adapter", metavar="FILE", help="a LoRA adapter, as an .onnx_adapter file")
    parser.add_argument("--template", metavar="FILE", help="a Jinja chat template, in place of the model's")
    group = parser.add_argument_group("controls", "By default each token is the likeliest.")
    for name, kind in _CONTROLS.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N")
    options.add_backend_arguments(parser, "in order of preference (default: CpuAcc CpuRef)")
    options.add_engine_arguments(parser)


def execute(args: argparse.Namespace) -> Report:
    controls = {name: value for name in _CONTROLS if (value := getattr(args, name)) is not None}
    Controls(**controls)  # before the long wait
    require(all(args.stop), "--stop needs a text")
    files = files_of(args.model)
    chat = Chat(files, args.template and Path(args.template).read_text("utf-8-sig", "replace"))
    adapter = read_adapter(args.adapter) if args.adapter else None
    model = options.load_model(files, options.backends_of(args), args)
    generator = Generator(model, adapter, context_length=args.context_length)
    generator.stop = (*generator.stop, *chat.stop_ids)
    log.info("making plans")
    generator.prepare()
    messages, replies = [{"role": "system", "content": args.system}] if args.system else [], []
    for message in args.prompt or _typed():
        messages.append({"role": "user", "content": message.encode(errors="replace").decode()})
        replies.append(_reply(generator, chat, chat.ids(messages), controls, args))
        messages.append({"role": "assistant", "content": replies[-1]["text"]})
    return Report({"model": args.model, "replies": replies}, [])


def _typed() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        log.warning("Write a message; end with Ctrl-D.")
    return filter(None, map(str.strip, sys.stdin))


def _reply(
    generator: Generator, chat: Chat, ids: list[int], controls: dict[str, Any], args: argparse.Namespace
) -> dict[str, Any]:
    """A template may rewrite earlier turns, so the generator keeps only as much as agrees with the ids."""
    room = generator.context_length - len(ids)
    require(room > 0, f"the context holds {generator.context_length} tokens, and the chat has {len(ids)}")
    kept = len(list(itertools.takewhile(bool, map(int.__eq__, generator.tokens, ids[:-1]))))
    generator.rewind(kept)
    most, start, times = args.max_new_tokens and min(args.max_new_tokens, room), time.perf_counter(), []

    def timed() -> Iterator[int]:
        for token in generator.generate(ids[kept:], most, **controls):
            times.append(time.perf_counter())
            yield token

    text = ""
    for piece in chat.pieces(timed(), [*filter(None, chat.stop_strings), *args.stop]):
        text += piece
        if not args.json:  # a model must not steer the terminal
            print(
                "".join(x for x in piece if x in "\n\t" or unicodedata.category(x) != "Cc"),
                end="",
                flush=True,
            )
    if not args.json:
        print(flush=True)
    reading = (len(ids) - kept) / max((times[0] if times else time.perf_counter()) - start, 1e-9)
    writing = (len(times) - 1) / max(times[-1] - times[0], 1e-9) if times[1:] else None
    rate = f" at {writing:.1f} a second" if writing else ""
    log.warning("read %d tokens at %.0f a second, wrote %d%s", len(ids) - kept, reading, len(times), rate)
    return {
        "text": text, "tokens_read": len(ids) - kept, "tokens_written": len(times),
        "read_per_second": reading, "written_per_second": writing,
    }  # fmt: skip
