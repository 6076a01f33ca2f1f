"""Arithmetic on two tensors that broadcast together."""

import functools

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.quantization import activation_bounds
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    QUANTIZED,
    broadcast_shape,
    is_quantized,
    output_of,
    plain_broadcast,
    plain_map,
    require_scales,
    require_scales_or_none,
    require_symmetric_int16,
)
from delegant_builtins.arithmetic.values import Array, activated, centered, scale_of, stored, times
from delegant_builtins.checks import require, require_same_type
from delegant_builtins.family import like_input

family = FloatFamily()

_NUMBERS = f"FLOAT32 INT64 INT32 {QUANTIZED}"
_BIT_TYPES = "INT8 UINT8 INT16 UINT16 INT32 UINT32"


def _arithmetic_shape(node: Node) -> list[Shape]:
    require_scales_or_none(*node.inputs, output_of(node))
    require_symmetric_int16(*node.inputs, output_of(node))
    return plain_broadcast(node)


def _on_common_scale(node: Node, a: Array, b: Array, headroom: int) -> tuple[Array, Array, float]:
    """Both inputs in steps of one much finer scale, and that scale."""
    scales = [scale_of(tensor) for tensor in node.inputs]
    common = 2 * max(scales)
    first, second = (
        times(centered(x, tensor) << headroom, scale / common)
        for x, tensor, scale in zip((a, b), node.inputs, scales, strict=True)
    )
    return first, second, common / 2**headroom


def _shifts_to_output(node: Node) -> list[int] | None:
    """For the int16 form whose scales are all powers of two, how far right each input is shifted."""
    if node.inputs[0].type != "INT16" or not node.options["pot_scale_int16"]:
        return None
    first, second, output = (fixed_point.power_of_two(scale_of(t)) for t in (*node.inputs, *node.outputs))
    if first is None or second is None or output is None or max(first, second) != output:
        return None
    return [output - first, output - second]


def _sum_or_difference(node: Node, a: Array, b: Array, combine: np.ufunc) -> Array:
    if not is_quantized(node.outputs[0]):
        return activated(node, combine(a, b))
    if shifts := _shifts_to_output(node):
        return stored(node, combine(*map(fixed_point.shift_right_half_away, (a, b), shifts)))
    a, b, scale = _on_common_scale(node, a, b, 15 if a.dtype == np.int16 else 20)
    return stored(node, times(combine(a, b), scale / scale_of(node.outputs[0])))


@family.op("ADD", shapes=_arithmetic_shape, versions=6, inputs=2, types=_NUMBERS, output_types=like_input)
def add(node: Node, a: Array, b: Array) -> Array:
    return _sum_or_difference(node, a, b, np.add)


@family.op("SUB", shapes=_arithmetic_shape, versions=5, inputs=2, types=_NUMBERS, output_types=like_input)
def sub(node: Node, a: Array, b: Array) -> Array:
    return _sum_or_difference(node, a, b, np.subtract)


def _narrows(node: Node) -> bool:
    return node.inputs[0].type == "INT16" and output_of(node).type in ("INT8", "UINT8")


def _mul_shape(node: Node) -> list[Shape]:
    a, b = node.inputs
    require(
        a.type != "COMPLEX64" or activation_bounds(node)[0] == -np.inf, "complex values cannot be clamped"
    )
    if not _narrows(node):
        return _arithmetic_shape(node)
    require_same_type(a, b)
    require_scales(a, b, output_of(node))
    return [broadcast_shape(a.shape, b.shape)]


@family.op("MUL", shapes=_mul_shape, versions=8, inputs=2, types=f"{_NUMBERS} UINT32 COMPLEX64")
def mul(node: Node, a: Array, b: Array) -> Array:
    (first, second), output = node.inputs, node.outputs[0]
    if not is_quantized(output):
        return activated(node, a * b)
    if _narrows(node):  # A recurrent cell's last product, in which all three tensors span [-1, 1).
        return stored(node, fixed_point.shift_right_half_away(fixed_point.high_multiply(a, b, 16), 8))
    factor = scale_of(first) * scale_of(second) / scale_of(output)
    return stored(node, times(centered(a, first) * centered(b, second), factor))


def _require_divisor(divisor: Array) -> None:
    require(divisor.dtype.kind not in "iu" or divisor.all(), "it divides an integer by zero")


@family.op(
    "DIV",
    shapes=_arithmetic_shape,
    versions=2,
    inputs=2,
    types=f"FLOAT32 INT32 {QUANTIZED}",
    output_types=like_input,
)
def div(node: Node, a: Array, b: Array) -> Array:
    (first, second), output = node.inputs, node.outputs[0]
    if not is_quantized(output):
        _require_divisor(b)
        return activated(node, fixed_point.divide_toward_zero(a, b) if a.dtype.kind in "iu" else a / b)
    a, b = centered(a, first), centered(b, second)
    _require_divisor(b)
    factor = fixed_point.quantize_multiplier(scale_of(first) / (scale_of(second) * scale_of(output)))
    return stored(node, fixed_point.rescaled_quotient(a, b, factor))


@family.op(
    "SQUARED_DIFFERENCE",
    shapes=_arithmetic_shape,
    versions=2,
    inputs=2,
    types="FLOAT32 INT32 INT8",
    output_types=like_input,
)
def squared_difference(node: Node, a: Array, b: Array) -> Array:
    if not is_quantized(node.outputs[0]):
        return np.square(a - b)
    a, b, scale = _on_common_scale(node, a, b, 7)
    return stored(node, times(np.square(a - b), scale * scale / scale_of(node.outputs[0])))


@family.op(
    "FLOOR_DIV",
    shapes=plain_broadcast,
    versions=3,
    inputs=2,
    types="FLOAT32 INT32 INT16 INT8",
    output_types=like_input,
)
def floor_div(node: Node, a: Array, b: Array) -> Array:
    _require_divisor(b)
    return np.floor(np.divide(a, b, dtype=np.float64)).astype(a.dtype) if a.dtype.kind == "f" else a // b


@family.op(
    "FLOOR_MOD",
    shapes=plain_broadcast,
    versions=2,
    inputs=2,
    types="FLOAT32 INT64 INT32 INT16 INT8",
    output_types=like_input,
)
def floor_mod(node: Node, a: Array, b: Array) -> Array:
    _require_divisor(b)
    return a % b


@family.op("POW", shapes=plain_broadcast, inputs=2, types="FLOAT32 INT32", output_types=like_input)
def power(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.power(a, b)
    require((b >= 0).all(), "it raises an integer to a negative power")
    return np.power(a, b)


@family.op("ATAN2", shapes=plain_broadcast, inputs=2, types="FLOAT32 FLOAT64")
def atan2(node: Node, y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@family.op("MAXIMUM", shapes=plain_broadcast, versions=4, inputs=2, types=_NUMBERS, output_types=like_input)
def maximum(node: Node, a: Array, b: Array) -> Array:
    """Where either is NaN, LiteRT gives the second."""
    return np.where(a > b, a, b)


@family.op("MINIMUM", shapes=plain_broadcast, versions=4, inputs=2, types=_NUMBERS, output_types=like_input)
def minimum(node: Node, a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


@family.op("BITWISE_XOR", shapes=plain_broadcast, inputs=2, types=_BIT_TYPES, output_types=like_input)
def bitwise_xor(node: Node, a: Array, b: Array) -> Array:
    return a ^ b


@family.op("RIGHT_SHIFT", shapes=plain_broadcast, inputs=2, types=_BIT_TYPES, output_types=like_input)
def right_shift(node: Node, a: Array, b: Array) -> Array:
    return a >> np.clip(b, 0, 8 * a.itemsize - 1)


def _add_n_shape(node: Node) -> list[Shape]:
    first = node.inputs[0]
    for other in node.inputs:
        require(other and other.shape == first.shape, f"every input must have the shape of {first}")
    require_same_type(*node.inputs)
    return plain_map(node)


@family.op(
    "ADD_N", shapes=_add_n_shape, inputs=range(1, 2**31), types="FLOAT32 INT32", output_types=like_input
)
def add_n(node: Node, *terms: Array) -> Array:
    return functools.reduce(np.add, terms)
