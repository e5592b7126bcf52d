"""Ranks sentences by how close their meaning is to the first one's.

pip install 'armnn-py[hub]' tokenizers
python examples/sentence_similarity.py "A man is eating." "Stocks fell." "Someone has a meal."
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import armnn_py as ann

REPO = "Xenova/all-MiniLM-L6-v2"
SENTENCES = ["A man is eating food.", "A monkey plays drums.", "A man is eating a piece of bread."]


def embed(sentences: list[str]) -> np.ndarray:
    """A unit vector for each sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest sentence: the model takes any length
    encodings = tokenizer.encode_batch(sentences)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)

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
