"""Many conversations at once on one thread, beside ONNX Runtime GenAI and CTranslate2.

python bench/conversations.py [--decoder FOLDER] [--t5 FOLDER] [--whisper FOLDER] [--rounds 3]

It needs the packages onnxruntime-genai, ctranslate2 and tokenizers. The decoder's FOLDER is what GenAI's
builder writes. The others hold optimum's encoder_model.onnx and decoder_model_merged.onnx, tokenizer.json,
and in ct2/ what ct2-transformers-converter makes of the same model. With `_quantized` twins of the two ONNX
files, int8 is measured too. The ways take turns, and the first round warms up.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import armnn_py as ann

USERS, WRITTEN, BEAMS, HEARD = 8, 64, 5, 32  # the last is the tokens of a transcript
SENTENCES = [
    "The ferry leaves the harbour at six, unless the fog is too thick to see the other shore.",
    "Please put the kettle on before the guests arrive.",
    "Nobody had counted the steps of the tower since the old clock stopped.",
    "It rained all night, and in the morning the river stood higher than the garden wall.",
    "Turn left at the bakery and follow the canal.",
    "She wrote the numbers on a card, folded it twice, and left it under the lamp by the window.",
    "The second train is usually much less crowded than the first.",
    "We will decide tomorrow whether the old bridge can carry the new trucks.",
]


def rates(ways, args):
    """Each way gives how many tokens it wrote. Gives their median rates, with the prompts' time included."""
    samples = [[] for _ in ways]
    for _ in range(1 + args.rounds):
        for way, own in zip(ways, samples, strict=True):
            start = args.clock()
            own.append(way() / (args.clock() - start))
    return [statistics.median(own[1:]) for own in samples]


def load(path, **options):
    return ann.load(path, ["CpuAcc"], threads=1, **options)


def decoder(folder, args):
    import onnxruntime_genai as og

    model, config = load(folder), og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    peer, prompts = og.Model(config), np.random.default_rng(0).integers(3, 500, (USERS, 16))

    def alone(prompt):
        return len(list(ann.Generator(model).generate(prompt, WRITTEN, stop=[])))

    def on_threads():
        with ThreadPoolExecutor(USERS) as pool:
            return sum(pool.map(alone, prompts))

    def genai():
        options, total = og.GeneratorParams(peer), prompts.shape[1] + WRITTEN
        options.set_search_options(batch_size=USERS, max_length=total, min_length=total)
        generator = og.Generator(peer, options)
        generator.append_tokens(prompts.astype(np.int32))
        for _ in range(WRITTEN):
            generator.generate_next_token()
        return USERS * WRITTEN

    def batch():
        return sum(map(len, ann.generate_batch(model, prompts, WRITTEN, stop=[])))

    together, in_turn, threads, other = rates(
        [batch, lambda: sum(map(alone, prompts)), on_threads, genai], args
    )
    yield f"{USERS} conversations, `generate_batch`", together, "the same in turn", in_turn
    yield f"{USERS} conversations, `generate_batch`", together, "GenAI's batch", other
    yield f"{USERS} conversations, a thread each", threads, "the same in turn", in_turn


def slowest_token(folder, args):
    """Of a first conversation after `prepare`, over the median."""
    generator = ann.Generator(load(folder))
    generator.prepare()
    count = min(generator.context_length - 8, 1100)
    times = np.diff([args.clock() for _ in generator.generate([3, 4, 5], count, stop=[])])
    return times.max() / np.median(times), len(times)


def precisions(folder):
    for suffix, kind in (("", "float32"), ("_quantized", "int8")):
        paths = [Path(folder, f"{part}{suffix}.onnx") for part in ("encoder_model", "decoder_model_merged")]
        if paths[0].exists():
            yield kind, load(paths[0], outputs=["last_hidden_state"]), load(paths[1])


def t5(folder, args):
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    texts = [tokenizer.encode(f"translate English to German: {text}") for text in SENTENCES]

    def measured(kind, encoder, decoder):
        peer = ctranslate2.Translator(str(Path(folder, "ct2")), compute_type=kind, intra_threads=1)

        def encoded(text):
            ids, mask = np.array([text.ids]), np.ones((1, len(text.ids)), np.int64)
            (states,) = encoder.run({"input_ids": ids, "attention_mask": mask}).values()
            return {"encoder_hidden_states": states, "encoder_attention_mask": mask}

        def ours():
            inputs = list(map(encoded, texts))
            return sum(map(len, ann.generate_batch(decoder, [[0]] * len(texts), WRITTEN, 1, inputs=inputs)))

        def theirs():
            results = peer.translate_batch(
                [x.tokens for x in texts], beam_size=1, max_decoding_length=WRITTEN
            )
            return sum(len(x.hypotheses[0]) for x in results)

        own, other = rates([ours, theirs], args)
        return f"T5, {len(texts)} sentences, {kind}", own, "CTranslate2", other

    return (measured(*each) for each in precisions(folder))


def whisper(folder, args):
    """On seeded features, with the end of the text ruled out, so that both write as much."""
    import ctranslate2

    added = json.loads(Path(folder, "tokenizer.json").read_bytes())["added_tokens"]
    ids = {token["content"]: token["id"] for token in added}
    prompt, end = [ids["<|startoftranscript|>"], ids["<|notimestamps|>"]], ids["<|endoftext|>"]
    features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 4

    def measured(kind, encoder, decoder):
        peer = ctranslate2.models.Whisper(str(Path(folder, "ct2")), compute_type=kind, intra_threads=1)

        def ours():
            generator = ann.Generator(decoder, {"encoder_hidden_states": encoder(features)})
            return len(
                generator.beam_search(prompt, HEARD, end, beams=BEAMS, logit_bias={end: -np.inf})[0].tokens
            )

        def theirs():  # it writes half of `max_length` at most
            view = ctranslate2.StorageView.from_array(features)
            (result,) = peer.generate(
                view, [prompt], beam_size=BEAMS, max_length=2 * HEARD, suppress_tokens=[end]
            )
            assert len(result.sequences_ids[0]) == HEARD, len(result.sequences_ids[0])
            return HEARD

        own, other = rates([ours, theirs], args)
        return f"Whisper, {BEAMS} beams, {kind}", own, "CTranslate2", other

    return (measured(*each) for each in precisions(folder))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for job in (decoder, t5, whisper):
        parser.add_argument(f"--{job.__name__}", metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cpu-time", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter,
        help="for a machine that is not quiet",
    )  # fmt: skip
    args = parser.parse_args()
    print_header("Job", "Tokens a second", "Beside", "Its tokens a second", "Ratio")
    for job in (decoder, t5, whisper):
        for name, own, peer, other in job(folder, args) if (folder := vars(args)[job.__name__]) else ():
            print_row(name, f"{own:.0f}", peer, f"{other:.0f}", f"**{own / other:.2f}**")
    if args.decoder:
        print(
            "\nAfter `prepare`, the slowest token takes {:.1f} times the median of {}.".format(
                *slowest_token(args.decoder, args)
            )
        )


if __name__ == "__main__":
    main()
