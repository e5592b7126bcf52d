"""ONNX Runtime's mixtures of experts. Each token becomes a row for each expert that it chooses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....core.errors import UnsupportedError, require
from ....core.sizes import dims
from ....core.tensor_info import DataType
from ....layers import (
    ActivationFunction,
    ExpertFullyConnectedDescriptor,
    LayerType,
    SoftmaxDescriptor,
    TopKDescriptor,
)
from ...blocks import unpacked
from ...builder import GraphBuilder
from ...values import F32, Value
from ..table import choice, operator
from .linear_attention import sigmoid, silu

Projection = Callable[[Value, Value], Value]  # of the rows and their experts
_INT8_ACCURACY = 4
_LARGEST_BLOCK = 128  # for weights that have one scale a column
_ACTIVATIONS: dict[str, Callable[[Value], Value] | None] = {
    "relu": lambda x: x.activation(ActivationFunction.ReLu),
    "gelu": lambda x: x.activation(ActivationFunction.GeluTanh),
    "silu": silu,
    "identity": lambda x: x,
    "swiglu": None,
    "geglu": None,
}


def _projection(
    weights: list[Value], bias: Value | None, descriptor: ExpertFullyConnectedDescriptor
) -> Projection:
    def project(x: Value, chosen: Value) -> Value:
        y = x.then(LayerType.ExpertFullyConnected, descriptor, chosen, *weights)
        return y + bias.take(chosen).cast(F32) if bias else y

    return project


def _routed(logits: Value, given: Value | None, k: int, normalize: bool) -> tuple[Value, Value]:
    """Each token's experts [tokens, k], and their shares."""
    softmax = functools.partial(Value.then, kind=LayerType.Softmax, descriptor=SoftmaxDescriptor())
    best, chosen = logits.builder.add_layer(
        LayerType.TopK, [logits], TopKDescriptor(k), [None, DataType.Signed32]
    )
    if given is None:
        return chosen, softmax(best) if normalize else softmax(logits).take(chosen, 1, batch_dims=1)
    shares = given.cast(F32).take(chosen, 1, batch_dims=1)
    total = shares.sum([1])
    return chosen, total.eq(0).where(0, shares / total) if normalize else shares


def _mixture(
    x: Value,
    logits: Value,
    given_shares: Value | None,
    up: Projection,
    down: Projection,
    third: Projection | None,
    *,
    k: int = 1,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,  # which ONNX Runtime does not apply on a CPU either
    **unknown: Any,
) -> Value:
    if unknown:
        raise UnsupportedError(f"the attributes {sorted(unknown)} are not supported")
    activate = choice("activation_type", activation_type, _ACTIVATIONS)
    require(x.rank in (2, 3) and logits.rank == 2, f"shapes {x.shape} and {logits.shape} do not fit")
    require(
        k > 0 and dims.may_reach(logits.shape[1], k), f"{k} of {logits.shape[1]} experts cannot be chosen"
    )
    tokens, hidden = math.prod(x.shape[:-1]), x.shape[-1]
    logits = logits.cast(F32).reshape((tokens, logits.shape[1]))
    chosen, shares = _routed(logits, given_shares, k, bool(normalize_routing_weights))
    rows = (
        x.cast(F32).reshape((tokens, 1, hidden)).broadcast((tokens, k, hidden)).reshape((tokens * k, hidden))
    )
    inner = up(rows, chosen := chosen.reshape((tokens * k,)))
    if activate:
        inner = activate(inner) * third(rows, chosen) if third else activate(inner)
    else:
        gate, linear = (inner, third(rows, chosen)) if third else _halves(inner, swiglu_fusion)
        if activation_type == "geglu":
            inner = gate.activation(ActivationFunction.GeluTanh) * linear
        else:
            if swiglu_limit < math.inf:
                gate, linear = gate.minimum(swiglu_limit), linear.clip(-swiglu_limit, swiglu_limit)
            inner = gate * sigmoid(gate * activation_alpha) * (linear + activation_beta)
    results = down(inner, chosen).reshape((tokens, k, hidden))
    return (results * shares.unsqueeze(2)).sum([1]).reshape(x.shape).cast(x.dtype)


def _halves(x: Value, fusion: int) -> tuple[Value, Value]:
    """The gates and the linear parts, which alternate or follow each other."""
    rows, half = x.shape[0], x.shape[1] // 2
    axis, shape = choice("swiglu_fusion", fusion, {1: (2, (rows, half, 2)), 2: (1, (rows, 2, half))})
    return x.reshape(shape).at(0, axis), x.reshape(shape).at(1, axis)


@operator("com.microsoft.MoE", unused={"swiglu_limit_after_activation": 0})
def _moe(
    x: Value,
    logits: Value,
    up: Value,
    up_bias: Value | None,
    down: Value,
    down_bias: Value | None = None,
    third: Value | None = None,
    third_bias: Value | None = None,
    **attributes: Any,
) -> Value:
    d = ExpertFullyConnectedDescriptor()
    projections = _projection([up], up_bias, d), _projection([down], down_bias, d)
    return _mixture(
        x, logits, None, *projections, _projection([third], third_bias, d) if third else None, **attributes
    )


def _in_blocks(g: GraphBuilder, codes: Value, scales: Value, zeros: Value | None, bits: int) -> list[Value]:
    """The layer's operands. The shape of the scales tells the size of a block."""
    require(codes.rank == 3 and scales.rank in (2, 3), f"shapes {codes.shape} and {scales.shape} do not fit")
    (experts, columns, size), per_block = codes.shape, [scales.cast(F32)]
    if zeros:
        per_block.append(g.stored(unpacked(zeros.array(), bits)[..., : scales.shape[-1]].astype(np.float32)))
    blocks = scales.shape[2] if scales.rank == 3 else size // math.gcd(size, _LARGEST_BLOCK * bits // 8)
    require(blocks > 0 and size % blocks == 0, f"{blocks} blocks do not divide {size} bytes of codes")
    if scales.rank == 2:
        per_block = [g.stored(x.array()[..., None].repeat(blocks, 2)) for x in per_block]
    return [codes.reshape((experts, columns, blocks, size // blocks)), *per_block]


@operator("com.microsoft.QMoE", unused={"swiglu_limit_after_activation": 0, "quant_type": "int"})
def _quantized_moe(
    g: GraphBuilder,
    x: Value,
    logits: Value,
    *operands: Any,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    accuracy_level: int = 0,
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Value:
    """Each projection has its codes, scales and bias. Then come the zero points and the routing weights."""
    choice("weights_prepacked", weights_prepacked, dict.fromkeys((-1, 0)))
    if any(operands[13:]):
        raise UnsupportedError("scales for weights of 4- and 8-bit floats are not supported")
    operands, projections = (*operands, *[None] * 13), list[Any]()
    for index, own in enumerate([fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits]):
        codes, scales, bias = operands[3 * index : 3 * index + 3]
        choice("expert_weight_bits", bits := own or expert_weight_bits, dict.fromkeys((2, 4, 8)))
        require(scales if codes else index == 2, f"projection {index + 1} lacks its weights or their scales")
        d = ExpertFullyConnectedDescriptor(bits=bits, quantize_input=accuracy_level == _INT8_ACCURACY)
        projections.append(
            codes and _projection(_in_blocks(g, codes, scales, operands[9 + index], bits), bias, d)
        )
    if not operands[12]:  # ONNX Runtime's kernel then takes the softmax of the chosen experts alone
        attributes["normalize_routing_weights"] = 1
    return _mixture(x, logits, operands[12], *projections, **attributes)


@operator("com.microsoft.GatedAdd")
def _gated_add(x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    return x + y * (sigmoid(gate @ gate_weight) if gate_weight else gate)
