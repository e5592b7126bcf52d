"""Tokens a second of a 4-bit decoder, beside ONNX Runtime GenAI and llama.cpp. Each figure has a new process.

python bench/language.py FOLDER [--seeded] [--llama-bench PROGRAM] [--peers PYTHON] [--threads 1 2]

FOLDER is what `python -m onnxruntime_genai.models.builder -p int4 -e cpu` writes; with --seeded, a model of
1.1 billion weights is written there first. PYTHON has the packages onnxruntime-genai and gguf. llama.cpp gets
seeded Q4_0 weights of the same shapes. With --scale-bits 16 the seeded float32 scales fit bfloat16, as the
builder's do for a model that was trained in it.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import print_header, print_row

WRITTEN = 64  # tokens after each prompt


def config_of(folder):
    return json.loads(Path(folder, "genai_config.json").read_text())["model"]


def prompt_of(folder, length):
    return np.random.default_rng(0).integers(3, config_of(folder)["vocab_size"], length)


def rates(conversation, length, rounds):
    """`conversation()` yields once after the prompt and once a token. The first round warms up."""
    samples = []
    for _ in range(1 + rounds):
        steps = conversation()
        times = [time.perf_counter(), *(time.perf_counter() for _ in steps)]
        assert len(times) == WRITTEN + 2
        samples.append((length / (times[1] - times[0]), WRITTEN / (times[-1] - times[1])))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    return [*map(statistics.median, zip(*samples[1:], strict=True)), peak]


def ours(folder, threads, length, rounds):
    import armnn_py as ann

    generator = ann.Generator(ann.load(Path(folder, "model.onnx"), ["CpuAcc"], threads=threads))
    prompt = prompt_of(folder, length)

    def conversation():
        generator.rewind(0)
        return generator.generate(prompt, WRITTEN + 1, stop=[])

    return rates(conversation, length, rounds)


def genai(folder, threads, length, rounds):
    import onnxruntime_genai as og

    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model, prompt, total = og.Model(config), prompt_of(folder, length), length + WRITTEN + 2
    options = og.GeneratorParams(model)
    options.set_search_options(max_length=total, min_length=total)

    def steps(generator):
        generator.append_tokens(prompt.astype(np.int32))
        for _ in range(WRITTEN + 1):
            yield generator.generate_next_token()

    return rates(lambda: steps(og.Generator(model, options)), length, rounds)


def write_gguf(folder, path, inner):
    import gguf

    config, random = config_of(folder), np.random.default_rng(0)
    d, tokens, writer = config["decoder"], config["vocab_size"], gguf.GGUFWriter(path, "llama")
    hidden, shared = d["hidden_size"], d["num_key_value_heads"] * d["head_size"]
    for key, value in {
        "block_count": d["num_hidden_layers"], "context_length": config["context_length"],
        "embedding_length": hidden, "feed_forward_length": inner, "head_count": d["num_attention_heads"],
        "head_count_kv": d["num_key_value_heads"], "layer_norm_rms_eps": 1e-5, "tokenizer_model": "none",
        "vocab_size": tokens,
    }.items():  # fmt: skip
        getattr(writer, f"add_{key}")(value)
    shapes = {"token_embd": (tokens, hidden), "output_norm": None}
    for layer in range(d["num_hidden_layers"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in {
            "attn_norm": None, "attn_q": (hidden, hidden), "attn_k": (shared, hidden),
            "attn_v": (shared, hidden), "attn_output": (hidden, hidden), "ffn_norm": None,
            "ffn_gate": (inner, hidden), "ffn_up": (inner, hidden), "ffn_down": (hidden, inner),
        }.items()}  # fmt: skip
    for name, shape in shapes.items():
        if shape is None:
            writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
            continue
        blocks = random.integers(0, 256, (shape[0], shape[1] // 32, 18), np.uint8)  # a half, then 32 codes
        scales = random.choice([-0.2, 0.2], (*blocks.shape[:2], 1)) / shape[1] ** 0.5
        blocks[..., :2] = scales.astype(np.float16).view(np.uint8)
        writer.add_tensor(
            f"{name}.weight", blocks.reshape(shape[0], -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def llama(program, path, threads, length, rounds):
    def rate(*test):
        command = [program, "-m", path, "-t", threads, "-r", rounds, "-o", "json", *test]
        return statistics.median(json.loads(output_of(command))[0]["samples_ts"])

    return rate("-p", length, "-n", 0), rate("-p", 0, "-n", WRITTEN, "-d", length), None


def output_of(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def apart(python, function, *arguments):
    return json.loads(output_of([python, __file__, "--call", function.__name__, json.dumps(arguments)]))


def write_seeded(folder, scale_bits):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import decoders

    sizes = decoders.Sizes(layers=16, heads=32, shared=8, depth=64, inner=8192, tokens=32000, context=2048)
    Path(folder).mkdir(parents=True, exist_ok=True)
    network = decoders.genai(sizes, accuracy_level=4)
    scales = {node.input[2] for node in network.graph.node if node.op_type == "MatMulNBits"}
    for tensor in network.graph.initializer:
        if scale_bits == 16 and tensor.name in scales:
            tensor.raw_data = (np.frombuffer(tensor.raw_data, np.uint32) & 0xFFFF0000).tobytes()
    Path(folder, "model.onnx").write_bytes(network.SerializeToString())
    decoder = {
        "filename": "model.onnx", "head_size": sizes.depth, "hidden_size": sizes.hidden,
        "num_attention_heads": sizes.heads, "num_key_value_heads": sizes.shared,
        "num_hidden_layers": sizes.layers,
    }  # fmt: skip
    ends = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    model = {"type": "llama", "vocab_size": sizes.tokens, "context_length": sizes.context, "decoder": decoder}
    config = {"model": model | ends, "search": {"past_present_share_buffer": True}}
    Path(folder, "genai_config.json").write_text(json.dumps(config))


def products_of(folder):
    """The bytes of their codes and scales in the file, and the greatest depth."""
    import onnx

    nodes = onnx.load(Path(folder, "model.onnx"), load_external_data=False).graph.node
    products = [{a.name: a.i for a in node.attribute} for node in nodes if node.op_type == "MatMulNBits"]
    size = sum(p["K"] * p["N"] * (p["bits"] / 8 + 4 / p["block_size"]) for p in products)
    return size, max(p["K"] for p in products)


def memory_rate(threads):
    """Bytes a second that so many threads read: the best of some passes over 1 GiB."""
    parts, times = np.array_split(np.ones(1 << 27, np.int64), threads), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - start)
    return 2**30 / min(times)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--scale-bits", type=int, choices=[16, 32], default=32)
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="built for this CPU")
    parser.add_argument("--peers", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prompts", type=int, nargs="+", default=[128, 1024])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.seeded and not Path(args.folder, "model.onnx").exists():
        apart(sys.executable, write_seeded, args.folder, args.scale_bits)
    (weights, inner), d = products_of(args.folder), config_of(args.folder)["decoder"]
    position = 2 * 4 * d["num_hidden_layers"] * d["num_key_value_heads"] * d["head_size"]  # bytes of cache
    files = sum(path.stat().st_size for path in Path(args.folder).glob("model.onnx*"))
    print("Tokens a second, reading / writing. The share counts the file's weights and the cache.\n")
    print_header(
        "Threads, prompt", "CpuAcc", "ONNX Runtime GenAI", "llama.cpp", "Ratio", "Memory, GB/s", "Share",
        "Peak, MiB", "GenAI's", "File and cache",
    )  # fmt: skip
    apart(sys.executable, ours, args.folder, 1, 8, 1)  # compiles
    with tempfile.TemporaryDirectory() as scratch:
        if args.llama_bench:
            apart(args.peers, write_gguf, args.folder, path := f"{scratch}/model.gguf", inner)
        for threads in args.threads:
            memory = memory_rate(threads)
            for length in args.prompts:
                case = threads, length, args.rounds
                own, other = (
                    apart(sys.executable, ours, args.folder, *case),
                    apart(args.peers, genai, args.folder, *case),
                )
                third = llama(args.llama_bench, path, *case) if args.llama_bench else None
                ratios = [own[i] / max(peer[i] for peer in (other, third) if peer) for i in (0, 1)]
                share = own[1] * (weights + position * (length + WRITTEN / 2)) / memory
                cells = [f"{x[0]:.0f} / {x[1]:.1f}" if x else "-" for x in (own, other, third)]
                print_row(
                    f"{threads}, {length}", *cells, "**{:.2f} / {:.2f}**".format(*ratios),
                    f"{memory / 1e9:.1f}", f"{share:.0%}", own[2], other[2],
                    (files + position * (length + WRITTEN)) >> 20,
                )  # fmt: skip


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(globals()[sys.argv[2]](*json.loads(sys.argv[3]))))
    else:
        main()
