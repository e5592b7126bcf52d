"""Chats with a language model, whose replies appear as they are written. Each line of input is a question.

pip install tokenizers onnxruntime-genai onnx-ir torch transformers
python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2 -p int4 -e cpu
python examples/chat.py smollm2/model.onnx

The model needs its tokenizer.json beside it, and must have been trained on ChatML, as SmolLM2 and Qwen are.
"""

import sys
from pathlib import Path

from tokenizers import Tokenizer

import armnn_py as ann

MOST_TOKENS = 256  # of one reply


def chat(model: ann.Model, tokenizer: Tokenizer) -> None:
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0 on, only a compiled one encodes
        tokenizer = tokenizer.compile()
    conversation, end = ann.Generator(model), tokenizer.token_to_id("<|im_end|>")
    prompt = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>"
    for question in filter(str.strip, sys.stdin):
        prompt += f"\n<|im_start|>user\n{question.strip()}<|im_end|>\n<|im_start|>assistant\n"
        reply, shown = [], 0
        for token in conversation.generate(tokenizer.encode(prompt).ids, MOST_TOKENS, stop=end):
            reply.append(token)
            text = tokenizer.decode(reply).rstrip("\ufffd")  # a character may take several tokens
            print(text[shown:], end="", flush=True)
            shown = max(shown, len(text))
        print(flush=True)
        prompt = "" if conversation.tokens[-1] == end else "<|im_end|>"  # the generator holds the rest


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        tokenizer = Tokenizer.from_str(Path(sys.argv[1]).with_name("tokenizer.json").read_text("utf-8"))
        model = ann.load(sys.argv[1])
        print("Ask a question; end with Ctrl-D.", file=sys.stderr)
        chat(model, tokenizer)
    except (ann.ArmnnError, OSError, ValueError) as error:
        sys.exit(str(error))
