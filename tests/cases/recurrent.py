"""The LSTMs and the GRU, against their equations in float64, one row of the batch at a time."""

import numpy as np
from conformance import F16, F32, I32, Case, encoded, s8, s16, stored, u8

import armnn_py as ann
from armnn_py import ActivationFunction, DataType, ElementType, LayerType

SWITCHES = ("cifg_enabled", "peephole_enabled", "projection_enabled", "layer_norm_enabled")


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def bound(x, threshold):
    return np.clip(x, -threshold, threshold) if threshold else x


def lstm_parameters(rng, types, inputs, units, size, cifg, peephole, projection, norm, constant=True):
    """By role and gate, in the order of the layer's inputs."""
    gates = "fco" if cifg else "ifco"
    shapes = {("w", g): (units, inputs) for g in gates} | {("r", g): (units, size) for g in gates}
    shapes |= {("p", g): (units,) for g in gates if peephole and g != "c"} | {
        ("b", g): (units,) for g in gates
    }
    shapes |= {("proj", ""): (size, units), ("proj_b", ""): (size,)} if projection else {}
    shapes |= {("n", g): (units,) for g in gates if norm}
    parameters = {}
    for key, shape in shapes.items():
        values, element = rng.uniform(-0.5, 0.5, shape), types.get(key[0], types["w"])
        if element.data_type is DataType.Signed32:
            parameters[key] = stored(np.rint(values / element.quantization.scale), element, constant)
        else:
            parameters[key] = encoded(values, element, constant)
    return parameters


def lstm_step(
    parameters, x, h, c, cell_clip=0, output_clip=0, gate_clip=0, functions=(sigmoid, np.tanh, np.tanh)
):
    p = {
        key: data.real * (data.info.scale if data.stored.dtype == np.int32 else 1)
        for key, data in parameters.items()
    }

    def sums(gate, cell):
        z = p["w", gate] @ x + p["r", gate] @ h + p.get(("p", gate), 0) * cell
        if ("n", gate) in p:
            z = (z - z.mean()) / z.std() * p["n", gate]
        return bound(z + p["b", gate], gate_clip)

    f, g = functions[0](sums("f", c)), functions[1](sums("c", c))
    i = functions[0](sums("i", c)) if ("w", "i") in p else 1 - f
    c = bound(f * c + i * g, cell_clip)
    o = functions[0](sums("o", c))
    new_h = o * functions[2](c)
    if ("proj", "") in p:
        new_h = bound(p["proj", ""] @ new_h + p.get(("proj_b", ""), 0), output_clip)
    return new_h, c, np.concatenate([i, f, g, o] if ("w", "i") in p else [f, g, o])


def over_time(step, x, state, lengths=None, reverse=False):
    """x is [B, T, I]. Gives the last state's parts and the sequence."""
    state, sequence = [part.copy() for part in state], np.zeros((*x.shape[:2], state[0].shape[1]))
    for row in range(len(x)):
        for time in range(x.shape[1] if lengths is None else lengths[row])[:: -1 if reverse else 1]:
            for part, value in zip(state, step(x[row, time], *(s[row] for s in state)), strict=False):
                part[row] = value
            sequence[row, time] = state[0][row]
    return [*state, sequence]


def lstm_case(
    name, layer_type, d, types, switches, sizes, *, lengths=None, constant=True, step=None, **limits
):
    rng, (batch, time, inputs, units, size) = np.random.default_rng(7), sizes
    parameters = lstm_parameters(rng, types, inputs, units, size, *switches, constant)
    x, h, c = (
        encoded(rng.uniform(-0.9, 0.9, shape), types.get(role, types["x"]))
        for role, shape in (("x", (batch, time, inputs)), ("h", (batch, size)), ("c", (batch, units)))
    )

    def one(*row):
        return lstm_step(parameters, *row, **step or {})

    new_h, new_c, sequence = over_time(one, x.real, [h.real, c.real], lengths, getattr(d, "reverse", False))
    new_h, new_c, states = encoded(new_h, h.element), encoded(new_c, c.element), [h, c]
    if layer_type is LayerType.UnidirectionalSequenceLstm:
        if d.time_major:
            x, sequence = stored(x.stored.swapaxes(0, 1), x.element), sequence.swapaxes(0, 1)
        expected = [new_h, new_c, encoded(sequence, h.element)]
    else:
        x, expected = stored(x.stored[:, 0], x.element), [new_h, new_c, new_h]
    if layer_type is LayerType.Lstm:
        expected.insert(
            0, encoded([one(*row)[2] for row in zip(x.real, h.real, c.real, strict=True)], h.element)
        )
    if layer_type is LayerType.QuantizedLstm:
        states, expected = [c, h], [new_c, new_h]
    extra = [] if lengths is None else [stored(lengths, I32)]
    return Case(name, layer_type, d, [x, *states, *parameters.values(), *extra], expected, **limits)


def fields(switches):
    return dict(zip(SWITCHES, map(bool, switches), strict=True))


def float_lstms():
    floats, sequence = {"x": F32, "w": F32}, LayerType.UnidirectionalSequenceLstm

    def over(**options):
        return ann.UnidirectionalSequenceLstmDescriptor(cifg_enabled=False, activation_func=4, **options)

    for switches in ((0, 0, 0, 0), (1, 1, 1, 1)):
        d = ann.LstmDescriptor(
            activation_func=4, clipping_thres_cell=0.6, clipping_thres_proj=0.5, **fields(switches)
        )
        sizes, clips = (2, 1, 5, 17, 6 if switches[2] else 17), {"cell_clip": 0.6, "output_clip": 0.5}
        yield lstm_case(f"step-{switches}", LayerType.Lstm, d, floats, switches, sizes, step=clips)
    relu = {"functions": (sigmoid, *[lambda x: np.maximum(x, 0)] * 2)}
    yield lstm_case(
        "defaults", LayerType.Lstm, ann.LstmDescriptor(), floats, (1, 0, 0, 0), (1, 1, 3, 4, 4), step=relu
    )
    plain, sizes = (0, 0, 0, 0), (3, 4, 5, 9, 9)
    yield lstm_case("sequence", sequence, over(), floats, plain, sizes)
    yield lstm_case("time-major", sequence, over(time_major=True), floats, plain, sizes, constant=False)
    yield lstm_case("no-steps", sequence, over(), floats, plain, (2, 0, 5, 9, 9))
    yield lstm_case("half", sequence, over(), {"x": F16, "w": F16}, plain, sizes)
    yield lstm_case("hybrid", sequence, over(), {"x": F32, "w": s8(0.004), "b": F32}, plain, sizes)
    wide = {"x": s16(2**-15), "c": s16(2**-12), "w": s8(0.004), "b": ElementType(DataType.Signed32, 1e-6)}
    yield lstm_case("16x8", sequence, over(), wide, plain, sizes, steps=1)
    leaky = ann.ActivationDescriptor(ActivationFunction.LeakyReLu, 0.1)
    d = over(
        reverse=True, lengths_enabled=True, peephole_enabled=True, clipping_thres_gate=0.7,
        activations=(ann.ActivationDescriptor(), leaky, leaky),
    )  # fmt: skip
    step = {"gate_clip": 0.7, "functions": (sigmoid, *[lambda x: np.maximum(x, 0.1 * x)] * 2)}
    yield lstm_case("reverse-lengths", sequence, d, floats, (0, 1, 0, 0), sizes, lengths=[4, 0, 2], step=step)


def integer_lstms():
    """The cell state's scale is coarse, so that its steps are comparable to the output's."""

    def bias(scale):
        return ElementType(DataType.Signed32, scale)

    types = {"x": s8(0.008, -5), "h": s8(0.008, 3), "c": s16(2**-9), "w": s8(0.004), "b": bias(0.008 * 0.004)}
    d = ann.UnidirectionalSequenceLstmDescriptor(cifg_enabled=False, activation_func=4)
    yield lstm_case(
        "int8", LayerType.UnidirectionalSequenceLstm, d, types, (0, 0, 0, 0), (2, 3, 5, 17, 17), steps=3
    )
    types |= {"p": s16(2e-5), "n": s16(2e-5), "b": bias(2e-5 / 1024), "proj_b": bias(0.007 * 0.004)}
    scales = {f"{gate}_intermediate_scale": 2e-4 for gate in ("forget", "cell", "output")}
    d = ann.QLstmDescriptor(
        cell_clip=0.75, projection_clip=0.5, hidden_state_scale=0.007, hidden_state_zero_point=2,
        **scales, **fields((1, 1, 1, 1)),
    )  # fmt: skip
    clips = {"cell_clip": 0.75, "output_clip": 0.5}
    yield lstm_case("qlstm", LayerType.QLstm, d, types, (1, 1, 1, 1), (2, 1, 5, 9, 6), step=clips, steps=2)
    types = {"x": u8(2**-7, 128), "c": s16(2**-11), "w": u8(0.004, 120), "b": bias(0.004 / 128)}
    yield lstm_case("uint8", LayerType.QuantizedLstm, None, types, (0, 0, 0, 0), (2, 1, 5, 9, 9), steps=2)


def gru_case(name, d, lengths=None):
    rng, units = np.random.default_rng(3), 9
    shapes = (3, 4, 5), (3, units), (3 * units, 5), (3 * units, units), (3 * units,), (3 * units,)
    inputs = [encoded(rng.uniform(-1, 1, shape), F32, slot > 1) for slot, shape in enumerate(shapes)]
    (wz, wr, wh), (rz, rr, rh), (az, ar, ah), (bz, br, bh) = (np.split(data.real, 3) for data in inputs[2:])

    def step(x, h):
        z, r = sigmoid(wz @ x + rz @ h + az + bz), sigmoid(wr @ x + rr @ h + ar + br)
        remembered = r * (rh @ h + bh) if d.linear_before_reset else rh @ (r * h) + bh
        return [z * h + (1 - z) * np.tanh(wh @ x + ah + remembered)]

    expected = over_time(step, inputs[0].real, [inputs[1].real], lengths, d.reverse)
    inputs += [] if lengths is None else [stored(lengths, I32)]
    return Case(name, LayerType.Gru, d, inputs, [encoded(values) for values in expected])


def cases():
    yield from float_lstms()
    yield from integer_lstms()
    yield gru_case("gru", ann.GruDescriptor())
    d = ann.GruDescriptor(linear_before_reset=True, reverse=True, lengths_enabled=True)
    yield gru_case("gru-linear-reverse-lengths", d, [1, 4, 3])
