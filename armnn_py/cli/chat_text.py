"""The text of a chat: its template, its tokens, and a reply that grows by whole characters."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from ..core.decoder_config import beside, json_beside
from ..core.errors import InvalidArgumentError, ParseError
from ..core.forking import importing
from ..core.sources import Files

_UNFINISHED = "\ufffd"  # what the first bytes of a character decode to
_MARKS = re.compile(r"(\{%-?\s*)(end|)generation(\s*-?%\})")  # Transformers' own tag, for training


class Chat:
    def __init__(self, files: Files, template: str | None) -> None:
        try:
            with importing():
                import jinja2.sandbox
                import tokenizers
        except ImportError:
            raise InvalidArgumentError(
                "chat needs tokenizers and Jinja: pip install 'armnn-py[chat]'"
            ) from None
        if not (description := json_beside(files, "tokenizer.json")):
            raise ParseError("there is no tokenizer.json beside the model")
        try:
            uncut = json.dumps(description | {"truncation": None, "padding": None})
            tokenizer: Any = tokenizers.Tokenizer.from_str(uncut)
            # From tokenizers 1.0 on, only a compiled one encodes.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # the only type that it raises
            raise ParseError(f"tokenizer.json cannot be read: {error}") from None
        config = json_beside(files, "special_tokens_map.json") | json_beside(files, "tokenizer_config.json")
        named = {key: x.get("content") if isinstance(x, dict) else x for key, x in config.items()}
        self._special = {key: x for key, x in named.items() if key.endswith("_token") and isinstance(x, str)}
        end = self._tokenizer.token_to_id(self._special.get("eos_token", ""))
        self.stop_ids = [] if end is None else [end]
        stated = json_beside(files, "generation_config.json").get("stop_strings")
        self.stop_strings = [
            x for x in (stated if isinstance(stated, list) else [stated]) if isinstance(x, str)
        ]
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **options: json.dumps(x, **{"ensure_ascii": False} | options)
        sandbox.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
        source = _MARKS.sub(r"\1\2with\3", template or _template_of(files, config))
        try:
            self._template = sandbox.from_string(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise ParseError(f"the chat template cannot be read: {error}") from None

    def ids(self, messages: Sequence[dict[str, str]]) -> list[int]:
        """Of the conversation, up to where the next reply begins."""
        try:
            text = self._template.render(messages=messages, add_generation_prompt=True, **self._special)
        except Exception as error:  # a template's expressions raise what Python's do
            raise ParseError(f"the chat template fails: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def pieces(self, tokens: Iterable[int], stops: Sequence[str]) -> Iterator[str]:
        """The text before the first stop string. What may yet become a character or a stop is held back."""
        reply, text, shown = list[int](), "", 0
        for token in tokens:
            reply.append(token)
            text = self._tokenizer.decode(reply)
            whole = text.rstrip(_UNFINISHED)
            if found := [whole.index(stop) for stop in stops if stop in whole]:
                text = whole[: min(found)]
                break
            begun = (n for stop in stops for n in range(len(stop)) if whole.endswith(stop[:n]))
            if (end := len(whole) - max(begun, default=0)) > shown:
                yield whole[shown:end]
                shown = end
        yield text.rstrip(_UNFINISHED)[shown:]


def _template_of(files: Files, config: dict[str, Any]) -> str:
    if (content := beside(files, "chat_template.jinja")) is not None:
        return content.decode("utf-8-sig", "replace")
    template = config.get("chat_template") or json_beside(files, "chat_template.json").get("chat_template")
    if isinstance(template, list):
        named = {x.get("name"): x.get("template") for x in template if isinstance(x, dict)}
        template = named.get("default")
    if not isinstance(template, str):
        raise ParseError("no file beside the model has a chat template: give one with --template")
    return template


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
