"""Activation functions as ops of their own."""

import math

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.quantization import ACTIVATION_BOUNDS, quantized_bounds
from delegant_builtins.arithmetic.curves import apply_curve, erfc, precisely
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    broadcast_shape,
    output_of,
    quantized_map,
    require_fixed_quantization,
    require_scales,
    require_symmetric_int16,
)
from delegant_builtins.arithmetic.values import Array, centered, scale_of, stored, times
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import like_input

family = FloatFamily()

_TYPES = f"FLOAT32 {QUANTIZED}"


def _on_output_scale(node: Node, steps: Array, slope: float = 1) -> Array:
    return times(steps, scale_of(node.inputs[0]) * slope / scale_of(node.outputs[0]))


@family.op("RELU", shapes=quantized_map, versions=3, types=_TYPES)
@family.op("RELU6", shapes=quantized_map, versions=3, types=_TYPES)
@family.op("RELU_N1_TO_1", shapes=quantized_map, types=_TYPES)
@family.op("RELU_0_TO_1", shapes=quantized_map, types=_TYPES)
def clamp(node: Node, x: Array) -> Array:
    bounds = ACTIVATION_BOUNDS[node.op]
    if x.dtype == np.float32:
        return np.clip(x, *bounds)
    rescaled = stored(node, _on_output_scale(node, centered(x, node.inputs[0])))
    return np.clip(rescaled, *quantized_bounds(bounds, node.outputs[0]))


def _leaky_shape(node: Node) -> list[Shape]:
    require(math.isfinite(node.options["alpha"]), f"alpha is {node.options['alpha']}")
    return quantized_map(node)


@family.op("LEAKY_RELU", shapes=_leaky_shape, versions=2, types=_TYPES)
def leaky_relu(node: Node, x: Array) -> Array:
    alpha = node.options["alpha"]
    if x.dtype == np.float32:
        return np.where(x > 0, x, x * alpha)
    steps = centered(x, node.inputs[0])
    below = _on_output_scale(node, steps, abs(alpha)) * int(np.sign(alpha))
    return stored(node, np.where(steps >= 0, _on_output_scale(node, steps), below))


def _prelu_shape(node: Node) -> list[Shape]:
    x, alpha = node.inputs
    require_type(alpha, "INT8" if x.type == "INT16" else x.type)
    require_scales(alpha)
    require(broadcast_shape(x.shape, alpha.shape) == x.shape, f"{alpha} must broadcast to {x}")
    return quantized_map(node)


@family.op("PRELU", shapes=_prelu_shape, inputs=2, types=_TYPES, output_types=like_input)
def prelu(node: Node, x: Array, alpha: Array) -> Array:
    if x.dtype == np.float32:
        return np.where(x >= 0, x, x * alpha)
    steps, slopes = centered(x, node.inputs[0]), centered(alpha, node.inputs[1])
    below = _on_output_scale(node, steps * slopes, scale_of(node.inputs[1]))
    return stored(node, np.where(steps >= 0, _on_output_scale(node, steps), below))


@family.op("HARD_SWISH", shapes=quantized_map, types="FLOAT32 UINT8 INT8")
def hard_swish(node: Node, x: Array) -> Array:
    if x.dtype == np.float32:
        return x * np.clip(x + 3, 0, 6) / 6
    source, output = node.inputs[0], node.outputs[0]
    return stored(node, fixed_point.hard_swish(centered(x, source), scale_of(source), scale_of(output)))


def _squashing_shape(node: Node) -> list[Shape]:
    if node.inputs[0].type == "INT16":
        require_symmetric_int16(node.inputs[0])
        require_fixed_quantization(output_of(node), 2**-15, 0)
    return quantized_map(node)


@family.op("LOGISTIC", shapes=_squashing_shape, versions=3, types=_TYPES)
def logistic(node: Node, x: Array) -> Array:
    if x.dtype == np.int16:
        return stored(node, fixed_point.tabulated_logistic(x, scale_of(node.inputs[0])))
    return apply_curve(node, x, lambda x: 1 / (1 + precisely(np.exp, -x)))


@family.op("TANH", shapes=_squashing_shape, versions=3, types=_TYPES)
def tanh(node: Node, x: Array) -> Array:
    if x.dtype == np.int16:
        return stored(node, fixed_point.tabulated_tanh(x, scale_of(node.inputs[0])))
    return apply_curve(node, x, lambda x: precisely(np.tanh, x))


@family.op("ELU", shapes=quantized_map, types="FLOAT32 INT8")
def elu(node: Node, x: Array) -> Array:
    return apply_curve(node, x, lambda x: np.where(x < 0, precisely(np.expm1, x), x))


def _exact_gelu(x: Array) -> Array:
    return 0.5 * x * precisely(erfc, x * -math.sqrt(0.5))


def _approximate_gelu(x: Array) -> Array:
    return 0.5 * x * (1 + precisely(np.tanh, math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@family.op("GELU", shapes=quantized_map, versions=3, types=_TYPES)
def gelu(node: Node, x: Array) -> Array:
    return apply_curve(node, x, _approximate_gelu if node.options["approximate"] else _exact_gelu)
