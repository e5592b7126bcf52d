"""Tokens a second of `Generator` on GpuAcc, beside a CUDA graph of transformers' model with a static cache.

    python bench/gpu_decoding.py MODEL.onnx [MODEL.onnx ...]

The files are exports of one decoder, and its config.json lies beside the first. The peer has seeded float16
weights. Both read a prompt, and then write greedily with each token coming back to the host.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from timing import print_header, print_row, wait_for_quiet

import armnn_py as ann

PROMPT, WRITTEN, ROUNDS = 128, 64, 7


def ours(path, precision):
    generator = ann.Generator(ann.load(path, ["GpuAcc"], precision=precision))

    def conversation():
        generator.rewind(0)
        return generator.generate(np.arange(PROMPT) + 100, WRITTEN + 1, stop=[])

    list(conversation())
    generator.feed([100])  # with the last token that was written
    with ann.Profiler() as profiler:
        generator.feed([100])
    return conversation, len(profiler.events)


def graph_replay(folder, device="cuda"):
    import torch
    import transformers

    config, room = transformers.AutoConfig.from_pretrained(folder), PROMPT + WRITTEN + 1
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config).half().eval()
        ids, position, places = torch.zeros((1, 1), dtype=torch.long), torch.tensor([0]), torch.arange(room)
    cache = transformers.StaticCache(config=config, max_cache_len=room)

    @torch.no_grad()
    def step(given, positions):
        mask = (places <= positions[:, None])[None, None]
        options = {"position_ids": positions[None], "cache_position": positions, "logits_to_keep": 1}
        ids.copy_(model(given, attention_mask=mask, past_key_values=cache, **options).logits.argmax(-1))
        position.copy_(positions[-1:] + 1)

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(ids, position)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(ids, position)

    def conversation():
        cache.reset()
        step(places[None, :PROMPT] + 100, places[:PROMPT])
        yield ids.item()
        for _ in range(WRITTEN):
            graph.replay()
            yield ids.item()

    return conversation


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    first, *others = parser.parse_args().models
    rows = {"PyTorch, float16": (graph_replay(first.parent), 1)}
    for path, precision in [(first, "float16"), *((path, "float32") for path in (first, *others))]:
        rows[f"GpuAcc, {path.parent.name}/{path.name}, {precision}"] = ours(path, precision)
    samples = {name: [] for name in rows}
    wait_for_quiet()
    for _ in range(ROUNDS):
        for name, (conversation, _) in rows.items():
            times = [time.perf_counter(), *(time.perf_counter() for _ in conversation())]
            samples[name].append((PROMPT / (times[1] - times[0]), WRITTEN / (times[-1] - times[1])))
    rates = {name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in samples.items()}
    print_header("Engine", "Kernels a token", "Prompt tokens/s", "Written tokens/s", "Ratio")
    for name, (read, written) in rates.items():
        ratio = written / rates["PyTorch, float16"][1]
        print_row(name, rows[name][1], round(read), round(written), f"{ratio:.2f}")


if __name__ == "__main__":
    main()
