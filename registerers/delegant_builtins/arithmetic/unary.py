"""Mathematical functions of one tensor."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import Multiplier, rescale
from delegant.conventions.quantization import dequantize, stored_range
from delegant_builtins.arithmetic.curves import apply_curve, precisely
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import (
    is_quantized,
    output_of,
    plain_map,
    quantized_map,
    require_scales_or_none,
    require_symmetric_int16,
)
from delegant_builtins.arithmetic.values import Array, centered, scale_of, stored, times
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import like_input

family = FloatFamily()

_COMPLEX = "COMPLEX64 COMPLEX128"


def _declare(name: str, function: np.ufunc, types: str, versions: int = 1) -> None:
    """An op that is one NumPy function."""
    family.op(name, shapes=plain_map, versions=versions, types=types, output_types=like_input)(
        lambda node, x: function(x)
    )


_declare("CEIL", np.ceil, "FLOAT32")
_declare("COS", np.cos, "FLOAT32", versions=2)
_declare("FLOOR", np.floor, "FLOAT32")
_declare("LOGICAL_NOT", np.logical_not, "BOOL")
_declare("NEG", np.negative, "FLOAT32 INT64 INT32 INT16 INT8")
_declare("ROUND", np.rint, "FLOAT32")
_declare("SIGN", np.sign, "FLOAT32 FLOAT64 INT32", versions=2)
_declare("SIN", np.sin, "FLOAT32", versions=2)
_declare("SQUARE", np.square, "FLOAT32")


def _symmetric_map(node: Node) -> list[Shape]:
    require_symmetric_int16(node.inputs[0], output_of(node))
    return quantized_map(node)


def _abs_shape(node: Node) -> list[Shape]:
    require_scales_or_none(node.inputs[0], output_of(node))
    return plain_map(node)


@family.op("ABS", shapes=_abs_shape, versions=5, types="FLOAT32 INT32 INT16 INT8")
def absolute(node: Node, x: Array) -> Array:
    source = node.inputs[0]
    if not is_quantized(source):
        return np.abs(x)
    return stored(node, times(np.abs(centered(x, source)), scale_of(source) / scale_of(node.outputs[0])))


@family.op("EXP", shapes=_symmetric_map, versions=2, types="FLOAT32 INT8 INT16", output_types=like_input)
def exp(node: Node, x: Array) -> Array:
    return apply_curve(node, x, lambda x: precisely(np.exp, x))


@family.op("LOG", shapes=_symmetric_map, versions=2, types="FLOAT32 INT8 INT16")
def log(node: Node, x: Array) -> Array:
    if x.dtype == np.float32:
        return precisely(np.log, x)
    lowest = dequantize(np.array(stored_range(node.outputs[0])[0]), node.outputs[0])
    return apply_curve(node, x, lambda x: np.where(x > 0, precisely(np.log, x), lowest))


def _radicand(node: Node, x: Array) -> Array:
    steps = centered(x, node.inputs[0])
    require((steps >= 0).all(), "it takes the root of a negative value, and a quantized tensor has no NaN")
    return steps


@family.op("SQRT", shapes=_symmetric_map, versions=2, types="FLOAT32 INT8 INT16")
def sqrt(node: Node, x: Array) -> Array:
    if x.dtype == np.float32:
        return np.sqrt(x)
    roots = np.sqrt(_radicand(node, x).astype(np.float32) * scale_of(node.inputs[0]))
    return stored(node, np.trunc(roots / scale_of(node.outputs[0])))


@family.op("RSQRT", shapes=_symmetric_map, versions=3, types="FLOAT32 INT8 INT16")
def rsqrt(node: Node, x: Array) -> Array:
    if x.dtype == np.float32:
        return 1 / np.sqrt(x)
    steps, output_scale = _radicand(node, x), scale_of(node.outputs[0])
    if x.dtype == np.int16:
        return apply_curve(node, x, lambda x: np.where(x > 0, 1 / np.sqrt(x), 32767 * output_scale))
    extra_bits, root = 20, fixed_point.inverse_sqrt(steps)
    factor = fixed_point.quantize_multiplier(1 / (scale_of(node.inputs[0]) ** 0.5 * output_scale))
    fine = rescale(1, Multiplier(root.mantissa, root.shift + extra_bits))
    return stored(
        node, np.where(steps, rescale(fine, Multiplier(factor.mantissa, factor.shift - extra_bits)), 255)
    )


def _part_shape(node: Node) -> list[Shape]:
    x = node.inputs[0]
    require_type(output_of(node), "FLOAT32" if x.type == "COMPLEX64" else "FLOAT64")
    return [x.shape]


@family.op("REAL", shapes=_part_shape, types=_COMPLEX)
def real(node: Node, x: Array) -> Array:
    return x.real


@family.op("IMAG", shapes=_part_shape, types=_COMPLEX)
def imag(node: Node, x: Array) -> Array:
    return x.imag


@family.op("COMPLEX_ABS", shapes=_part_shape, types=_COMPLEX)
def complex_abs(node: Node, x: Array) -> Array:
    return np.abs(x)
