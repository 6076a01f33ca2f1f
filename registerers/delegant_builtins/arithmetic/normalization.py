"""Ops that scale each row of the last axis by something summed along it."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import Multiplier, high_multiply, rescale, shift_right_half_away
from delegant.conventions.quantization import stored_range
from delegant.conventions.softmax import int16_inverses, int16_powers
from delegant.conventions.windows import Axis
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    output_of,
    plain_map,
    quantized_map,
    require_fixed_quantization,
    require_scales,
)
from delegant_builtins.arithmetic.values import Array, centered, saturated, scale_of, stored
from delegant_builtins.checks import require, require_rank, require_type

family = FloatFamily()


def _rows_shape(node: Node) -> list[Shape]:
    require(node.inputs[0].rank, f"{node.inputs[0]} must have rank 1 or more")
    return quantized_map(node)


def _row_sums(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def _below_row_maximum(x: Array) -> Array:
    x = x.astype(np.int32 if x.dtype.kind in "iu" else np.float32, copy=False)
    return x - x.max(axis=-1, keepdims=True) if x.size else x


def _softmax_shape(node: Node) -> list[Shape]:
    x, output, beta = node.inputs[0], output_of(node), node.options["beta"]
    require(x.rank, f"{x} must have rank 1 or more")
    require(np.isfinite(beta), f"beta is {beta}")
    if x.dtype.kind not in "iu":
        return plain_map(node)
    require(beta >= 0, f"beta is {beta}, and must not be negative for quantized values")
    require_type(output, x.type if x.type == "INT16" else f"{x.type} INT16")
    require_scales(x, output)
    if x.type == output.type != "UINT8":
        require_fixed_quantization(output, *((2**-8, -128) if x.type == "INT8" else (2**-15, 0)))
    return [x.shape]


def _exponentials(node: Node, gaps: Array, beta: float) -> tuple[Array, Array, Array]:
    """For 8-bit distances below the row's maximum: those times beta in Q5, their exponentials in Q0, and
    each row's sum of these in Q12. A distance that Q5 cannot hold gets Q5's lowest value, and counts as 0.
    """
    factor = fixed_point.quantize_multiplier(min(beta * scale_of(node.inputs[0]) * 2**26, 2**31 - 1))
    possible = -np.arange(256)
    fits = possible >= -((31 << 26) >> max(int(factor.shift), 0))
    scaled = np.where(fits, rescale(possible * fits, factor), -(2**31))
    powers = (fixed_point.exp_of_negative(scaled, 5) * fits)[-gaps]
    return scaled[-gaps], powers, _row_sums(shift_right_half_away(powers, 12))


def _softmax_int16(node: Node, gaps: Array) -> Array:
    powers = int16_powers(node, gaps)
    sums = _row_sums(powers)
    length = fixed_point.bit_length(sums)
    fraction = fixed_point.shift_right_half_up(sums << 17, length) - (3 << 15)
    scales = int16_inverses(fixed_point.saturate(fraction, 16))
    return fixed_point.shift_right_half_up(powers * scales, length - 1)


@family.op("SOFTMAX", shapes=_softmax_shape, versions=4, types=f"FLOAT32 {QUANTIZED}")
def softmax(node: Node, x: Array) -> Array:
    output, gaps = node.outputs[0], _below_row_maximum(x)
    if x.dtype.kind == "f":
        powers = np.exp(gaps * node.options["beta"])
        return powers / _row_sums(powers)
    if x.dtype == np.int16:
        return saturated(_softmax_int16(node, gaps), output)
    _, powers, sums = _exponentials(node, gaps, node.options["beta"])
    inverse, places = fixed_point.reciprocal(sums, 12)
    steps = shift_right_half_away(high_multiply(powers, inverse), places + 31 - 8 * output.dtype.itemsize)
    return saturated(steps + stored_range(output)[0], output)


def _log_softmax_shape(node: Node) -> list[Shape]:
    shapes = _rows_shape(node)
    if (output := node.outputs[0]).type != "FLOAT32":
        require_fixed_quantization(output, 1 / 16, stored_range(output)[1])
    return shapes


@family.op("LOG_SOFTMAX", shapes=_log_softmax_shape, versions=2, types="FLOAT32 UINT8 INT8")
def log_softmax(node: Node, x: Array) -> Array:
    gaps = _below_row_maximum(x)
    if x.dtype == np.float32:
        return gaps - np.log(_row_sums(np.exp(gaps)))
    scaled, _, sums = _exponentials(node, gaps, 1)
    return stored(node, shift_right_half_away(scaled - fixed_point.log_of_sum(sums), 22))


def _l2_shape(node: Node) -> list[Shape]:
    shapes = _rows_shape(node)
    require(node.options["fused_activation_function"] == "NONE", "it cannot fuse an activation")
    if (output := node.outputs[0]).type != "FLOAT32":
        require_fixed_quantization(output, 1 / 128, stored_range(output)[0] + 128)
    return shapes


@family.op("L2_NORMALIZATION", shapes=_l2_shape, versions=2, types="FLOAT32 UINT8 INT8")
def l2_normalization(node: Node, x: Array) -> Array:
    if x.dtype == np.float32:
        return x / np.maximum(np.sqrt(_row_sums(x * x)), 1e-6)
    steps = centered(x, node.inputs[0])
    inverse = fixed_point.inverse_sqrt(_row_sums(steps * steps))
    if x.dtype == np.uint8:
        return stored(node, rescale(steps << 7, inverse))
    return stored(node, rescale(steps, Multiplier(inverse.mantissa, inverse.shift + 7)))


def _local_response_shape(node: Node) -> list[Shape]:
    require_rank(node.inputs[0], 4)
    require(node.options["radius"] >= 0, f"radius {node.options['radius']} is negative")
    return plain_map(node)


@family.op("LOCAL_RESPONSE_NORMALIZATION", shapes=_local_response_shape, types="FLOAT32")
def local_response_normalization(node: Node, x: Array) -> Array:
    """The window reaches `radius` channels each way. LiteRT's reference kernel alone drops the last one."""
    radius, bias, alpha, beta = (node.options[name] for name in ("radius", "bias", "alpha", "beta"))
    squares, sums, depth = x * x, np.zeros_like(x), x.shape[3]
    for _, windows, places in Axis(depth, 2 * radius + 1, 1, 1, radius, depth).overlaps():
        sums[..., windows] += squares[..., places]
    return x * (bias + alpha * sums) ** -beta
