"""The LSTMs and the GRU.

An LSTM's inputs are x, its two states, and then those of these parameters that its switches call for.
Gates are in the order input (absent with CIFG), forget, cell, output; B, I, U and O are the sizes of the
batch, the input, the cell state and the output state.

    input weights       a gate each     [U, I]
    recurrent weights   a gate each     [U, O]
    peephole weights    not for cell    [U]
    biases              a gate each     [U]
    projection weights                  [O, U]
    projection bias     optional        [O]
    layer norm weights  a gate each     [U]
    lengths                             [B]

With 8-bit x and a 16-bit cell state the arithmetic is in integers (see fixed_point.py), else in float32.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from ..core.errors import require
from ..core.sizes.dims import Size
from ..core.tensor_info import DataType, TensorInfo
from .definition import Descriptor, Infos, define
from .elementwise import ActivationDescriptor, ActivationFunction
from .layer_type import LayerType
from .shapes import require_rank, require_shape
from .type_rules import FLOAT, INTEGER, QUANTIZED, QUANTIZED_8, REAL, matching, one_of, same_type

T = TypeVar("T")
U = TypeVar("U")
SIGMOID = ActivationDescriptor(ActivationFunction.Sigmoid)
TANH = ActivationDescriptor(ActivationFunction.TanH, 1.0, 1.0)
_ACTIVATION_FUNCS = {
    0: ActivationDescriptor(ActivationFunction.Linear, 1.0, 0.0),
    1: ActivationDescriptor(ActivationFunction.ReLu),
    2: ActivationDescriptor(ActivationFunction.BoundedReLu, 1.0, -1.0),
    3: ActivationDescriptor(ActivationFunction.BoundedReLu, 6.0, 0.0),
    4: TANH,
    6: SIGMOID,
}
_MOST_INPUTS = 25


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _GateSwitches(Descriptor):
    cifg_enabled: bool = True  # the input gate is one minus the forget gate
    peephole_enabled: bool = False
    projection_enabled: bool = False
    layer_norm_enabled: bool = False


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _IntegerScales(Descriptor):
    """The gates' scales count only with layer norm, and the hidden state's only with projection."""

    input_intermediate_scale: float = 0.0
    forget_intermediate_scale: float = 0.0
    cell_intermediate_scale: float = 0.0
    output_intermediate_scale: float = 0.0
    hidden_state_zero_point: int = 0
    hidden_state_scale: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Sequence(Descriptor):
    """x is [B, T, I], or [T, B, I] if `time_major`, and the output likewise.

    With `lengths_enabled`, steps from a row's length on leave its state alone and give zeros.
    """

    time_major: bool = False
    reverse: bool = False  # from the last step to the first
    lengths_enabled: bool = False
    clipping_thres_gate: float = 0.0  # bounds what the gates' activations are given
    activations: tuple[ActivationDescriptor, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LstmDescriptor(_GateSwitches):
    """One step: x, h, c give scratch (the gates' values), h', c' and the output. A threshold of 0 is off."""

    activation_func: int = 1  # 0 none, 1 ReLU, 2 ReLU between -1 and 1, 3 ReLU6, 4 tanh, 6 sigmoid
    clipping_thres_cell: float = 0.0
    clipping_thres_proj: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UnidirectionalSequenceLstmDescriptor(LstmDescriptor, _IntegerScales, _Sequence):
    """x, h, c give h', c' and every step's output.

    `activations` may name three functions, for the gates, the cell's input and the cell's output.
    """

    input_forget: bool = False  # CIFG as in ONNX: the first parameters are the input gate's, not the forget's


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class QLstmDescriptor(_GateSwitches, _IntegerScales):
    """One step in integers, with tanh: x, h, c give h', c' and the output."""

    cell_clip: float = 0.0
    projection_clip: float = 0.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GruDescriptor(_Sequence):
    """x and h give h' and every step's output.

    Then come input weights [3U, I], recurrent weights [3U, U], their biases [3U] each, and lengths. Gates are
    in the order update, reset, candidate. `activations` may name two functions, for gates and candidate.
    """

    linear_before_reset: bool = False


@dataclass(eq=False, repr=False)
class LstmInputs(Generic[T]):
    """An LSTM's inputs by role. A role that is switched off has an empty list."""

    x: T
    h: T
    c: T
    input_weights: list[T]
    recurrent_weights: list[T]
    peepholes: list[T]
    biases: list[T]
    projection: list[T]  # the weights, and the bias if there is one
    norm_weights: list[T]
    lengths: list[T]

    def map(self, change: Callable[[T], U]) -> "LstmInputs[U]":
        x, h, c, *groups = vars(self).values()
        return LstmInputs(change(x), change(h), change(c), *([*map(change, group)] for group in groups))


LSTM_TYPES = (LayerType.Lstm, LayerType.UnidirectionalSequenceLstm, LayerType.QLstm, LayerType.QuantizedLstm)


class LstmForm(NamedTuple):
    """An LSTM layer as the most general one."""

    descriptor: UnidirectionalSequenceLstmDescriptor
    outputs: tuple[str, ...]  # of "gates", "h", "c" and "sequence"


def lstm_form(d: LstmDescriptor | QLstmDescriptor | None) -> LstmForm:
    general = UnidirectionalSequenceLstmDescriptor
    if isinstance(d, general):
        return LstmForm(d, ("h", "c", "sequence"))
    if isinstance(d, LstmDescriptor):
        return LstmForm(general(**vars(d)), ("gates", "h", "c", "h"))
    if d is None:
        return LstmForm(general(cifg_enabled=False, activation_func=4), ("c", "h"))
    fields: dict[str, Any] = dict(vars(d), activation_func=4)
    fields["clipping_thres_cell"] = fields.pop("cell_clip")
    fields["clipping_thres_proj"] = fields.pop("projection_clip")
    return LstmForm(general(**fields), ("h", "c", "h"))


def lstm_inputs(layer: LstmDescriptor | QLstmDescriptor | None, inputs: Sequence[T]) -> LstmInputs[T]:
    d = lstm_form(layer).descriptor
    x, h, c, *parameters = inputs
    if layer is None:  # QuantizedLstm takes its cell state first
        h, c = c, h
    gates = 4 - d.cifg_enabled
    counts = [gates, gates, (gates - 1) * d.peephole_enabled, gates, int(d.projection_enabled)]
    counts += [gates * d.layer_norm_enabled, int(d.lengths_enabled)]
    if d.projection_enabled and len(parameters) == sum(counts) + 1:
        counts[4] = 2
    require(
        len(parameters) == sum(counts), f"its switches call for {3 + sum(counts)} inputs, not {len(inputs)}"
    )
    rest = iter(parameters)
    return LstmInputs(x, h, c, *(list(itertools.islice(rest, count)) for count in counts))


def lstm_activations(d: UnidirectionalSequenceLstmDescriptor) -> tuple[ActivationDescriptor, ...]:
    return d.activations or (SIGMOID, *[_ACTIVATION_FUNCS[d.activation_func]] * 2)


def gru_activations(d: GruDescriptor) -> tuple[ActivationDescriptor, ...]:
    return d.activations or (SIGMOID, TANH)


def step_order(d: _Sequence, steps: int) -> range:
    return range(steps)[:: -1 if d.reverse else 1]


def computes_in_integers(x: TensorInfo) -> bool:
    return x.data_type in QUANTIZED_8


def cell_fraction_bits(c: TensorInfo) -> int:
    return round(-math.log2(c.scale))


def gate_scales(d: UnidirectionalSequenceLstmDescriptor) -> list[float]:
    """The scales of the gates' 16-bit sums."""
    names = ("input", "forget", "cell", "output")[d.cifg_enabled :]
    return [getattr(d, f"{name}_intermediate_scale") if d.layer_norm_enabled else 2.0**-12 for name in names]


def _integer_lstm_types(d: UnidirectionalSequenceLstmDescriptor, t: LstmInputs[TensorInfo]) -> Iterator[str]:
    yield from one_of("input", t.x, QUANTIZED_8)
    yield from one_of("output state", t.h, QUANTIZED_8)
    for role, infos, allowed in (
        ("cell state", [t.c], (DataType.QSymmS16,)),
        ("weight", [*t.input_weights, *t.recurrent_weights, *t.projection[:1]], QUANTIZED_8),
        ("peephole or layer norm weight", [*t.peepholes, *t.norm_weights], QUANTIZED),
        ("bias", [*t.biases, *t.projection[1:]], (DataType.Signed32,)),
    ):
        yield from dict.fromkeys(reason for info in infos for reason in one_of(role, info, allowed))
    for info in (*t.input_weights, *t.recurrent_weights):
        yield from matching("one weight", t.input_weights[0], "another weight", info)
    bits = cell_fraction_bits(t.c)
    if not (9 <= bits <= 15 and abs(t.c.scale * 2**bits - 1) < 1e-3 and t.c.offset == 0):
        yield f"the cell state needs offset 0 and a scale of 2**-15, 2**-14 ... 2**-9, found {t.c.element}"
    if (
        lstm_activations(d) != (SIGMOID, TANH, TANH)
        or d.clipping_thres_gate
        or d.lengths_enabled
        or d.input_forget
    ):
        yield "an 8-bit LSTM takes only sigmoid and tanh, without gate clipping or lengths"
    scales = gate_scales(d) + [d.hidden_state_scale] * d.projection_enabled
    if not all(1e-30 < scale < 1e30 for scale in scales) or not -128 <= d.hidden_state_zero_point <= 127:
        yield "layer norm needs the intermediate scales, and projection an 8-bit hidden state's quantization"


def _lstm_types(layer: Any, inputs: Infos, outputs: Infos) -> Iterator[str]:
    (d, roles), t = lstm_form(layer), lstm_inputs(layer, inputs)
    integer = not isinstance(layer, LstmDescriptor) or ("gates" not in roles and computes_in_integers(t.x))
    if integer:
        yield from _integer_lstm_types(d, t)
    else:
        yield from same_type((*FLOAT, DataType.QSymmS16))(d, [t.x, t.h], ())
        yield from one_of("cell state", t.c, REAL)
        for slot, info in enumerate(inputs[3 : len(inputs) - len(t.lengths)], 3):
            if not info.quantization:  # a bias may be an integer with a scale
                yield from one_of(f"input {slot}", info, REAL)
    for info in t.lengths:
        yield from one_of("lengths", info, INTEGER)
    for role, info in zip(roles, outputs, strict=True):
        state = t.c if role == "c" else t.h
        yield from matching("state", state, "output", info)
        if integer and role == "c" and info.quantization != state.quantization:
            yield "the new cell state must be quantized as the old one"
    if any(info.axis for info in inputs):
        yield "weight scales must run along axis 0"


def _check_sequence(d: _Sequence, x: TensorInfo, lengths: Infos, activations: int) -> Size:
    """Gives the batch size."""
    require_rank("the input", x, 3)
    named = [isinstance(activation, ActivationDescriptor) for activation in d.activations]
    require(named in ([], [True] * activations), f"activations must be {activations} ActivationDescriptors")
    require(d.clipping_thres_gate >= 0, f"clipping_thres_gate is {d.clipping_thres_gate}")
    for info in lengths:
        require_shape("lengths", info, (x.shape[d.time_major],))
    return x.shape[d.time_major]


def _define_lstm(layer_type: LayerType, descriptor_type: type[Descriptor] | None, outputs: int) -> Any:
    return define(
        layer_type, descriptor_type, inputs=(12, _MOST_INPUTS), outputs=outputs, types=_lstm_types,
        per_axis_inputs=range(3, _MOST_INPUTS),
    )  # fmt: skip


@_define_lstm(LayerType.Lstm, LstmDescriptor, 4)
@_define_lstm(LayerType.UnidirectionalSequenceLstm, UnidirectionalSequenceLstmDescriptor, 3)
@_define_lstm(LayerType.QLstm, QLstmDescriptor, 3)
@_define_lstm(LayerType.QuantizedLstm, None, 2)
def _lstm(layer: Any, *inputs: TensorInfo) -> Infos:
    (d, roles), t = lstm_form(layer), lstm_inputs(layer, inputs)
    if "sequence" in roles:
        batch = _check_sequence(d, t.x, t.lengths, 3)
    else:
        require_rank("the input", t.x, 2)
        batch = t.x.shape[0]
    require(d.activation_func in _ACTIVATION_FUNCS, f"activation_func {d.activation_func} is not known")
    require(d.clipping_thres_cell >= 0 and d.clipping_thres_proj >= 0, "a clipping threshold is negative")
    require_rank("the recurrent weights", t.recurrent_weights[0], 2)
    units, size = t.recurrent_weights[0].shape
    require(0 not in (units, size), f"the recurrent weights {(units, size)} are empty")
    for role, infos, shape in (
        ("the output state", [t.h], (batch, size)),
        ("the cell state", [t.c], (batch, units)),
        ("the input weights", t.input_weights, (units, t.x.shape[-1])),
        ("the recurrent weights", t.recurrent_weights, (units, size if t.projection else units)),
        ("biases, peephole and layer norm weights", [*t.biases, *t.peepholes, *t.norm_weights], (units,)),
        ("the projection weights", t.projection[:1], (size, units)),
        ("the projection bias", t.projection[1:], (size,)),
    ):
        for info in infos:
            require_shape(role, info, shape)
    results = {
        "gates": t.h.with_shape((batch, len(t.biases) * units)),
        "h": t.h,
        "c": t.c,
        "sequence": t.h.with_shape((*t.x.shape[:-1], size)),
    }
    return [results[role] for role in roles]


def _gru_types(d: GruDescriptor, inputs: Infos, outputs: Infos) -> Iterator[str]:
    return iter(same_type(FLOAT, (6,) if d.lengths_enabled else ())(d, inputs, outputs))


@define(LayerType.Gru, GruDescriptor, inputs=(6, 7), outputs=2, types=_gru_types)
def _gru(d: GruDescriptor, x: TensorInfo, h: TensorInfo, *parameters: TensorInfo) -> Infos:
    input_weights, recurrent_weights, input_bias, recurrent_bias, *lengths = parameters
    require(len(lengths) == d.lengths_enabled, f"lengths_enabled is {d.lengths_enabled}, with {len(lengths)}")
    batch = _check_sequence(d, x, lengths, 2)
    require_rank("the recurrent weights", recurrent_weights, 2)
    units = recurrent_weights.shape[1]
    require_shape("the state", h, (batch, units))
    require_shape("the input weights", input_weights, (3 * units, x.shape[2]))
    require_shape("the recurrent weights", recurrent_weights, (3 * units, units))
    for bias in (input_bias, recurrent_bias):
        require_shape("a bias", bias, (3 * units,))
    return h, x.with_shape((*x.shape[:2], units))
