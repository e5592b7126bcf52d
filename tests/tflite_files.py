"""Builds small .tflite files, and runs them through LiteRT and armnn_py for comparison."""

import copy

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import armnn_py as ann
from armnn_py.core.accuracy import relative_error

OPTIMIZED = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"  # for what the reference kernels lack
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def table(kind, /, **fields):
    """A table of LiteRT's schema, with its fields spelled as in schema.fbs."""
    result = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(result, _camel(name)), f"{kind} has no field {name}"
        setattr(result, _camel(name), value)
    return result


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(content)


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.uniform(-3, 3, shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (-20, 20)
    return np.asarray(rng.integers(low, high + 1, shape), dtype)


class Graph:
    """A subgraph under construction. Tensors are indices; a quantization is (scale, zero point[, axis])."""

    def __init__(self, model=None):
        self.model = model or table(
            "Model", version=3, operator_codes=[], subgraphs=[], buffers=[table("Buffer")], signature_defs=[]
        )
        self.subgraph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.subgraph)
        self.feeds = []  # a value for each input
        self.rng = np.random.default_rng(0)

    def tensor(self, dtype, quantization=None, shape=(), **fields):
        index, tensors = len(self.subgraph.tensors), self.subgraph.tensors
        if quantization:
            scales, zero_points, *axis = quantization
            scales = np.asarray(scales, np.float32).ravel()
            fields["quantization"] = table(
                "QuantizationParameters", scale=scales, quantized_dimension=sum(axis),
                zero_point=np.resize(zero_points, scales.size).astype(np.int64),
            )  # fmt: skip
        code = getattr(schema.TensorType, (dtype if isinstance(dtype, str) else np.dtype(dtype).name).upper())
        tensors.append(table("Tensor", **{"name": f"t{index}", "shape": list(shape), "type": code} | fields))
        return index

    def input(self, value, quantization=None, free=(), **fields):
        """`value` is what tests feed; `free` lists the axes that are marked as free."""
        if free:
            fields["shape_signature"] = [-1 if axis in free else n for axis, n in enumerate(value.shape)]
        self.subgraph.inputs.append(self.tensor(value.dtype, quantization, value.shape, **fields))
        self.feeds.append(value)
        return self.subgraph.inputs[-1]

    def constant(self, value, quantization=None, dtype=None, **fields):
        """Python integers become int32, and Python floats float32."""
        if not isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value)
            value = value.astype({"i": np.int32, "f": np.float32, "b": bool}[value.dtype.kind])
        self.model.buffers.append(table("Buffer", data=np.frombuffer(value.tobytes(), np.uint8)))
        fields = {"shape": value.shape, "buffer": len(self.model.buffers) - 1} | fields
        return self.tensor(dtype or value.dtype, quantization, **fields)

    def random(self, shape, dtype=np.float32):
        return random_values(self.rng, shape, dtype)

    def like(self, index):
        """A new tensor with another's type and quantization."""
        other = self.subgraph.tensors[index]
        self.subgraph.tensors.append(
            table(
                "Tensor",
                name=f"t{len(self.subgraph.tensors)}",
                type=other.type,
                quantization=other.quantization,
                shape=[],
            )
        )
        return len(self.subgraph.tensors) - 1

    def op(self, name, inputs, /, outputs=None, options=None, custom=None, intermediates=None, **fields):
        """Adds an operator and gives its outputs, by default one like its first input.

        An input that is not an index becomes a constant. `fields` fill the table named by `options`.
        """
        inputs = [index if type(index) is int else self.constant(index) for index in inputs]
        outputs = self.like(inputs[0]) if outputs is None else outputs
        code = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
        self.model.operatorCodes.append(
            table(
                "OperatorCode", builtin_code=code, deprecated_builtin_code=min(code, 127),
                custom_code=None if custom is None else name, version=2 if name == "BROADCAST_TO" else 1,
            )
        )  # fmt: skip
        operator = table(
            "Operator", opcode_index=len(self.model.operatorCodes) - 1, inputs=inputs,
            outputs=np.ravel(outputs).tolist(), intermediates=intermediates,
            custom_options=None if custom is None else list(custom),
        )  # fmt: skip
        if options:
            union = (
                "BuiltinOptions" if hasattr(schema.BuiltinOptions, f"{options}Options") else "BuiltinOptions2"
            )
            field = "b" + union[1:]
            setattr(operator, f"{field}Type", getattr(getattr(schema, union), f"{options}Options"))
            setattr(operator, field, table(f"{options}Options", **fields))
        self.subgraph.operators.append(operator)
        return outputs

    def signature(self, key, inputs, outputs):
        inputs, outputs = (
            [table("TensorMap", name=name, tensor_index=index) for name, index in ends.items()]
            for ends in (inputs, outputs)
        )
        self.model.signatureDefs.append(
            table(
                "SignatureDef", signature_key=key, subgraph_index=self.index, inputs=inputs, outputs=outputs
            )
        )

    def finish(self, *outputs):
        """Gives the file. Without outputs, those of the last operator are the subgraph's."""
        self.subgraph.outputs = list(outputs or self.subgraph.outputs or self.subgraph.operators[-1].outputs)
        return pack(self.model)


def litert_interpreter(content, kernels="BUILTIN_REF", **options):
    resolver = getattr(litert.OpResolverType, kernels)
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver, **options)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter, feeds):
    """Runs LiteRT's interpreter or ours, resized to the feeds."""
    inputs = interpreter.get_input_details()
    for details, value in zip(inputs, feeds, strict=True):
        if tuple(details["shape"]) != value.shape:
            interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()
    for details, value in zip(inputs, feeds, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def cut_into_layers(content, inputs):
    """A file in which each operator reads inputs of its own, and LiteRT's values of all its ends."""
    peer = litert_interpreter(content, experimental_preserve_all_tensors=True)
    invoke(peer, inputs)
    model, feeds, expected = unpack(content), [], []
    subgraph, model.signatureDefs = model.subgraphs[0], None
    computed = {*subgraph.inputs, *(i for operator in subgraph.operators for i in operator.outputs)}
    subgraph.inputs, subgraph.outputs = [], []
    for operator in subgraph.operators:
        operator.inputs = list(operator.inputs)
        for slot, index in enumerate(operator.inputs):
            if index in computed:
                feeds.append(peer.get_tensor(index))
                operator.inputs[slot] = len(subgraph.tensors)
                subgraph.inputs.append(len(subgraph.tensors))
                subgraph.tensors.append(copy.copy(subgraph.tensors[index]))
                subgraph.tensors[-1].shape, subgraph.tensors[-1].shapeSignature = feeds[-1].shape, None
        subgraph.outputs += list(operator.outputs)
        expected += map(peer.get_tensor, operator.outputs)
    return pack(model), feeds, expected


def run(model, feeds):
    return list(model.run({spec.name: x for spec, x in zip(model.inputs, feeds, strict=True)}).values())


def assert_close(actual, expected, steps=1, error=1e-5, what=""):
    """Floats in relative L2 norm; 8- and 16-bit values within `steps`; all else exactly."""
    assert [(y.shape, y.dtype) for y in actual] == [(y.shape, y.dtype) for y in expected], what
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype.kind == "f":
            assert relative_error(ours, theirs) <= error, what
        else:
            allowed = steps if ours.dtype.kind in "iu" and ours.dtype.itemsize < 4 else 0
            assert np.abs(ours.astype(np.int64) - theirs).max(initial=0) <= allowed, what


def assert_matches_litert(graph, backend="CpuRef", kernels="BUILTIN_REF", runs=1, **tolerances):
    """More than one run compares the state that is carried over, too."""
    content = graph.finish()
    interpreter, model = litert_interpreter(content, kernels), ann.load(content, [backend])
    for _ in range(runs):
        assert_close(run(model, graph.feeds), invoke(interpreter, graph.feeds), **tolerances)


def assert_same_details(actual, expected):
    """Compares nested dicts and lists of an interpreter, with the types of their values."""
    assert type(actual) is type(expected)
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_details(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
