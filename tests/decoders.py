"""Seeded decoders in the forms that exporters write, and a loop that runs one with its cache in and out."""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Sizes(NamedTuple):
    layers: int = 2
    heads: int = 4
    shared: int = 2  # heads of the keys and values
    depth: int = 16
    inner: int = 96
    tokens: int = 80
    context: int = 600

    @property
    def hidden(self):
        return self.heads * self.depth


class Writer:
    """`w.Add(a, b)` adds a node and gives its output's name. Operands that are no names become constants."""

    def __init__(self, sizes, seed=0):
        self.sizes, self.random = sizes, np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self._names = (f"t{number}" for number in itertools.count())

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape, np.float32) * np.float32(scale))

    def __getattr__(self, op):
        def add(*inputs, outputs=1, domain="", **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            names = [next(self._names) for _ in range(outputs)] if isinstance(outputs, int) else outputs
            self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
            return names[0] if len(names) == 1 else names

        return add

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def pasts(self, layer, part=""):
        shape = ["batch", self.sizes.shared, f"past{part}", self.sizes.depth]
        return [self.input(f"past_key_values.{layer}{part}.{kind}", shape) for kind in ("key", "value")]

    def model(self, outputs):
        graph = helper.make_graph(self.nodes, "decoder", self.inputs, _declared(outputs), self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def presents(self):
        return [x.name.replace("past_key_values", "present") for x in self.inputs if "past" in x.name]


def _declared(names):
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]


def genai(sizes=Sizes(), accuracy_level=0, packed=True, **attention):  # noqa: B008
    """As ONNX Runtime GenAI's builder writes it, with 4-bit weights. `packed` joins Q, K and V."""
    w, (layers, heads, shared, depth, inner, tokens, context), hidden = Writer(sizes), sizes, sizes.hidden
    ids = w.input("input_ids", ["batch", "length"], TensorProto.INT64)
    mask = w.input("attention_mask", ["batch", "total"], TensorProto.INT64)
    last = w.Cast(w.Sub(w.ReduceSum(mask, [1], keepdims=0), [1]), to=TensorProto.INT32)
    total = w.Cast(w.Gather(w.Shape(mask), 1), to=TensorProto.INT32)
    angles = np.arange(context)[:, None] * 1e4 ** -np.linspace(0, 1, depth // 2, endpoint=False)
    tables = w.constant(np.cos(angles)), w.constant(np.sin(angles))

    def dense(x, k, n, **names):
        codes = w.random.integers(0, 256, (n, k // 32, 16), np.uint8)
        scales = w.normal(n, k // 32, scale=0.2 / k**0.5)
        fields = {"K": k, "N": n, "bits": 4, "block_size": 32, "accuracy_level": accuracy_level}
        return w.MatMulNBits(x, codes, scales, domain="com.microsoft", **fields, **names)

    def add_and_norm(x, skip):
        outputs = [next(w._names), "", "", next(w._names)]
        gain = 1 + 0.1 * w.random.standard_normal(hidden)
        return w.SkipSimplifiedLayerNormalization(x, skip, gain, outputs=outputs, domain="com.microsoft")[::3]

    stream = w.Gather(w.normal(tokens, hidden), ids)
    x = w.SimplifiedLayerNormalization(stream, np.ones(hidden), axis=-1)
    widths = [hidden, shared * depth, shared * depth]
    for layer in range(layers):
        projected = (
            [dense(x, hidden, sum(widths)), "", ""] if packed else [dense(x, hidden, n) for n in widths]
        )
        y, _, _ = w.GroupQueryAttention(
            *projected, *w.pasts(layer), last, total, *tables,
            outputs=[next(w._names), *w.presents()[-2:]], domain="com.microsoft",
            num_heads=heads, kv_num_heads=shared, do_rotary=1, **attention,
        )  # fmt: skip
        x, stream = add_and_norm(stream, dense(y, hidden, hidden))
        gate = dense(x, hidden, inner)
        y = w.Mul(w.Mul(gate, w.Sigmoid(gate)), dense(x, hidden, inner))
        x, stream = add_and_norm(stream, dense(y, inner, hidden))
    dense(x, hidden, tokens, outputs=["logits"])
    return w.model(["logits", *w.presents()])


def hybrid(sizes=Sizes(layers=1), embeds=False, adapted=False):  # noqa: B008
    """A convolution and linear attention with their states, attention with a cache, and a mixture of experts.

    With `adapted` its head takes a LoRA adapter, whose default is empty.
    """
    w, hidden, ours = Writer(sizes), sizes.hidden, {"domain": "com.microsoft"}
    table = w.normal(sizes.tokens, hidden)
    if embeds:
        x = w.input("inputs_embeds", ["batch", "length", hidden])
    else:
        x = w.Gather(table, w.input("input_ids", ["batch", "length"], TensorProto.INT64))
    mask = w.input("attention_mask", ["batch", "total"], TensorProto.INT64)

    def dense(x, n):
        return w.MatMul(x, w.normal(hidden, n, scale=hidden**-0.5))

    def with_presents(*names):
        return {"outputs": [next(w._names), *(f"present.0.{name}" for name in names)], **ours}

    taps, past = w.normal(hidden, 1, 3), w.input("past.0.conv", ["batch", hidden, 2])
    y, _ = w.CausalConvWithState(w.Transpose(x, perm=[0, 2, 1]), taps, "", past, **with_presents("conv"))
    x = _normed(w, w.Add(x, w.Transpose(y, perm=[0, 2, 1])))
    gates = w.LinearAttentionGate(dense(x, 4), np.zeros(4), np.full(4, -0.05), dense(x, 4), outputs=2, **ours)
    y, _ = w.LinearAttention(
        dense(x, 64), w.Mul(dense(x, 64), 0.2), dense(x, hidden),
        w.input("past.0.recurrent", ["batch", 4, 16, 16]), *gates,
        q_num_heads=4, kv_num_heads=4, **with_presents("recurrent"),
    )  # fmt: skip
    x = _normed(w, w.Add(x, y))
    y, _, _ = w.GroupQueryAttention(
        dense(x, hidden + 2 * sizes.shared * sizes.depth), "", "", *w.pasts(0),
        w.Cast(w.Sub(w.ReduceSum(mask, [1], keepdims=0), [1]), to=TensorProto.INT32),
        w.Cast(w.Gather(w.Shape(mask), 1), to=TensorProto.INT32),
        num_heads=sizes.heads, kv_num_heads=sizes.shared, **with_presents("key", "value"),
    )  # fmt: skip
    x = _normed(w, w.Add(x, y))
    experts = w.normal(4, 32, hidden, scale=0.2), "", w.normal(4, hidden, 32, scale=0.2)
    x = w.Add(x, w.MoE(x, w.Reshape(dense(x, 4), [-1, 4]), *experts, k=2, **ours))
    logits = dense(x, sizes.tokens)
    if adapted:
        for name, shape in {"lora_A": (hidden, "rank"), "lora_B": ("rank", sizes.tokens)}.items():
            empty = np.zeros([0 if size == "rank" else size for size in shape], np.float32)
            w.constants.append(numpy_helper.from_array(empty, w.input(name, shape)))
        logits = w.Add(logits, w.MatMul(w.MatMul(x, "lora_A"), "lora_B"))
    w.Identity(logits, outputs=["logits"])
    return w.model(["logits", *(f"present.0.{name}" for name in ("conv", "recurrent", "key", "value"))])


def write_chat_folder(folder, words=()):
    """A tiny model with the files that GenAI's builder writes. Ids 0 to 2 are special, and `words` follow."""
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    special = ["?", "<s>", "</s>"]
    words = [*special, *words, *(f"w{n}" for n in range(len(special) + len(words), 80))]
    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(special[1:])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "model.onnx").write_bytes(genai().SerializeToString())
    (folder / "tokenizer_config.json").write_text('{"bos_token": {"content": "<s>"}, "eos_token": "</s>"}')
    turns = "{% for m in messages %}{{ bos_token }} {{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
    (folder / "chat_template.jinja").write_text(
        turns + "{% if add_generation_prompt %}<s> assistant{% endif %}"
    )
    return words


def _heads(w, x, weights, count):
    return w.Transpose(w.Reshape(w.MatMul(x, weights), [0, 0, count, w.sizes.depth]), perm=[0, 2, 1, 3])


def _attended(w, q, k, v, mask=None, cap=0.0):
    heads, shared, depth = w.sizes[1:4]

    def repeated(x):
        batch, length = (w.Gather(w.Shape(x), [axis]) for axis in (0, 2))
        x = w.Expand(w.Unsqueeze(x, [2]), w.Concat(batch, [shared, heads // shared], length, [depth], axis=0))
        return w.Reshape(x, w.Concat(batch, [heads], length, [depth], axis=0))

    k, v = (k, v) if heads == shared else (repeated(k), repeated(v))
    root = depth**-0.25
    scores = w.MatMul(w.Mul(q, root), w.Mul(w.Transpose(k, perm=[0, 1, 3, 2]), root))
    scores = w.Mul(w.Tanh(w.Div(scores, cap)), cap) if cap else scores
    weights = w.Softmax(w.Add(scores, mask) if mask else scores, axis=-1)
    y = w.MatMul(w.Where(w.IsNaN(weights), 0.0, weights), v)
    return w.Reshape(w.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, w.sizes.hidden])


def _normed(w, x):
    return w.Mul(x, w.Div(1.0, w.Sqrt(w.Add(w.ReduceMean(w.Pow(x, 2.0), [-1]), 1e-5))))


def _causal(w, held, length):
    total = w.Add(held, length)
    return w.LessOrEqual(w.Range(0, total, 1), w.Unsqueeze(w.Range(held, total, 1), [1]))


def optimum(sizes=Sizes(), cap=0.0):  # noqa: B008
    """As PyTorch exports it: float weights, and attention in products and a Softmax."""
    w, hidden = Writer(sizes), sizes.hidden
    ids, mask, positions = (
        w.input(name, ["batch", length], TensorProto.INT64)
        for name, length in (("input_ids", "length"), ("attention_mask", "total"), ("position_ids", "length"))
    )
    pasts = [w.pasts(layer) for layer in range(sizes.layers)]
    visible = _causal(w, w.Gather(w.Shape(pasts[0][0]), 2), w.Gather(w.Shape(ids), 1))
    mask = w.Where(w.And(visible, w.Unsqueeze(w.Cast(mask, to=TensorProto.BOOL), [1, 2])), 0.0, -np.inf)
    x = w.Add(
        w.Gather(w.normal(sizes.tokens, hidden), ids), w.Gather(w.normal(sizes.context, hidden), positions)
    )

    def weights(k, n):
        return w.normal(k, n, scale=k**-0.5)

    for past in pasts:
        y = _normed(w, x)
        q, *new = (
            _heads(w, y, weights(hidden, n * sizes.depth), n) for n in (sizes.heads, *[sizes.shared] * 2)
        )
        k, v = (
            w.Concat(old, part, axis=-2, outputs=[old.replace("past_key_values", "present")])
            for old, part in zip(past, new, strict=True)
        )
        x = w.Add(x, w.MatMul(_attended(w, q, k, v, mask, cap), weights(hidden, hidden)))
        y = w.Relu(w.MatMul(_normed(w, x), weights(hidden, sizes.inner)))
        x = w.Add(x, w.MatMul(y, weights(sizes.inner, hidden)))
    w.MatMul(_normed(w, x), weights(hidden, sizes.tokens), outputs=["logits"])
    return w.model(["logits", *w.presents()])


def merged(sizes=Sizes(layers=1, shared=4)):  # noqa: B008
    """A layer of a decoder for an encoder, with a branch for the first step. The other has no causal mask."""
    w, hidden = Writer(sizes), sizes.hidden
    ids = w.input("input_ids", ["batch", "length"], TensorProto.INT64)
    encoded = w.input("encoder_hidden_states", ["batch", "frames", hidden])
    past, cross = w.pasts(0, ".decoder"), w.pasts(0, ".encoder")
    embedding, head = w.normal(sizes.tokens, hidden), w.normal(hidden, sizes.tokens)
    weights = [w.normal(hidden, hidden, scale=hidden**-0.5) for _ in range(6)]

    def branch(first):
        x = w.Gather(embedding, ids)
        q, *own = (_heads(w, x, matrix, sizes.heads) for matrix in weights[:3])
        if first:
            mask = w.Where(_causal(w, w.constant(0), w.Gather(w.Shape(ids), 1)), 0.0, -np.inf)
            others = given = [_heads(w, encoded, matrix, sizes.heads) for matrix in weights[4:]]
        else:
            mask, own = None, [w.Concat(*pair, axis=2) for pair in zip(past, own, strict=True)]
            others, given = cross, [w.Identity(np.zeros((0, sizes.heads, 1, sizes.depth))) for _ in cross]
        x = w.Add(x, _attended(w, q, *own, mask))
        x = w.Add(x, _attended(w, _heads(w, x, weights[3], sizes.heads), *others))
        outputs = _declared([w.MatMul(x, head), *own, *given])
        nodes, w.nodes = w.nodes, []
        return helper.make_graph(nodes, "branch", [], outputs)

    outputs, condition = ["logits", *w.presents()], w.input("use_cache_branch", [1], TensorProto.BOOL)
    w.If(condition, outputs=outputs, then_branch=branch(False), else_branch=branch(True))
    return w.model(outputs)


class Conversation:
    """`run` is a function from feeds to a list of results, such as `onnx_files.peer` gives."""

    def __init__(self, model, run, extras=None):
        self.names, self.run, self.held = [x.name for x in model.graph.input], run, 0
        self.outputs = [y.name for y in model.graph.output]
        self.feeds = dict(extras or {})
        for x in model.graph.input:
            if x.name.startswith("past"):
                shape = [size.dim_value for size in x.type.tensor_type.shape.dim]
                self.feeds[x.name] = np.zeros((1, *shape[1:]), np.float32)

    def feed(self, ids):
        total = self.held + len(ids)
        self.feeds |= {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.held, total)[None],
            "use_cache_branch": np.array([self.held > 0]),
        }
        logits, *presents = self.run({name: self.feeds[name] for name in self.names if name in self.feeds})
        for name, present in zip(self.outputs[1:], presents, strict=True):
            if not (self.held and "encoder" in name):
                past = name.replace("present", "past")
                self.feeds[past if past in self.names else name.replace("present", "past_key_values")] = (
                    present
                )
        self.held = total
        return logits[0, -1]

    def greedy(self, ids, count):
        tokens = []
        for _ in range(count):
            tokens.append(int(self.feed(tokens[-1:] or ids).argmax()))
        return tokens
