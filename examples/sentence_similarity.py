"""Ranks sentences by how close their meaning is to the first one's.

pip install 'armnn-py[hub]'
python examples/sentence_similarity.py "A man is eating." "Stocks fell." "Someone has a meal."
"""

import json
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import armnn_py as ann

REPO = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A man is eating food.", "A monkey plays drums.", "A man is eating a piece of bread."]


def tokenize(sentence: str, vocabulary: dict[str, int]) -> list[int]:
    """BERT's WordPiece: lower case without accents, and each word as its longest known pieces."""
    text = "".join(c for c in unicodedata.normalize("NFD", sentence.lower()) if not unicodedata.combining(c))
    pieces = []
    for word in re.findall(r"[^\W_]+|\S", text):
        prefix = ""
        while word:
            end = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in vocabulary), 0)
            pieces.append(prefix + word[:end] if end else "[UNK]")
            word, prefix = word[end:] if end else "", "##"
    return [vocabulary[piece] for piece in ("[CLS]", *pieces[:254], "[SEP]")]


def embed(sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence."""
    vocabulary = json.loads(Path(hf_hub_download(REPO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    tokens = [tokenize(sentence, vocabulary) for sentence in sentences]
    length = max(map(len, tokens))  # the model takes any
    ids = np.array([row + [0] * (length - len(row)) for row in tokens], np.int64)
    mask = (ids != 0).astype(np.int64)

    model = ann.load(f"hf://{REPO}/onnx/model.onnx")
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    query, *others = sys.argv[1:] or SENTENCES
    vectors = embed([query, *others])
    print(query)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], others, strict=True), reverse=True):
        print(f"{similarity:6.3f} {sentence}")
