"""Changes of representation: quantizing, dequantizing and casting."""

from dataclasses import replace

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions import quantization
from delegant.conventions.fixed_point import round_half_away
from delegant.conventions.quantization import scale_and_zero, scales_and_zeros, stored_range
from delegant_builtins.arithmetic.rules import QUANTIZED, output_of, plain_map
from delegant_builtins.arithmetic.values import Array, centered, saturated, scale_of, times
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import Family, like_input

family = Family()

_NARROW_FLOATS = "FLOAT16 BFLOAT16 FLOAT8_E4M3FN FLOAT8_E5M2"
_CASTABLE = (
    f"FLOAT32 FLOAT64 {_NARROW_FLOATS} INT64 INT32 UINT32 UINT16 {QUANTIZED} INT4 UINT4 INT2 BOOL COMPLEX64"
)


def _quantize_shape(node: Node) -> list[Shape]:
    x, output = node.inputs[0], output_of(node)
    if x.dtype.kind == "f":
        require_type(output, f"{QUANTIZED} INT4 UINT4")
        scales, _ = scales_and_zeros(replace(output, shape=x.shape))
        require(scales.all(), f"{output} has a scale of zero")
    else:
        require_type(output, f"{QUANTIZED} INT32")
        scale_and_zero(x)
        scale_and_zero(output)
    return [x.shape]


@family.op("QUANTIZE", shapes=_quantize_shape, versions=6, types=f"FLOAT32 FLOAT16 {QUANTIZED} INT32")
def quantize(node: Node, x: Array) -> Array:
    source, output = node.inputs[0], node.outputs[0]
    if x.dtype.kind == "f":
        return quantization.quantize(x.astype(np.float32, copy=False), output)
    scale, zero = scale_and_zero(output)
    return saturated(times(centered(x, source), scale_of(source) / scale) + zero, output)


def _dequantize_shape(node: Node) -> list[Shape]:
    x = node.inputs[0]
    if x.type not in _NARROW_FLOATS.split():
        scales_and_zeros(x)
    return [x.shape]


@family.op(
    "DEQUANTIZE",
    shapes=_dequantize_shape,
    versions=10,
    types=f"{QUANTIZED} INT4 UINT4 INT2 {_NARROW_FLOATS}",
    output_types=lambda _: ["FLOAT32"],
)
def dequantize(node: Node, x: Array) -> Array:
    return quantization.dequantize(x, node.inputs[0]) if x.dtype.kind in "iu" else x.astype(np.float32)


@family.op("DENSIFY", shapes=plain_map, types="FLOAT32 FLOAT16 INT8", output_types=like_input)
def densify(node: Node, x: Array) -> Array:
    """The host hands every kernel its sparse constants already filled in."""
    return x


def _fake_quant_shape(node: Node) -> list[Shape]:
    low, high, bits = (node.options[name] for name in ("min", "max", "num_bits"))
    require(-np.inf < low < high < np.inf, f"[{low}, {high}] is not a range")
    require(2 <= bits <= 16, f"it takes 2 to 16 bits, not {bits}")
    require(not node.options["narrow_range"], "narrow_range is only for weights, before conversion")
    return plain_map(node)


@family.op("FAKE_QUANT", shapes=_fake_quant_shape, versions=2, types="FLOAT32", output_types=like_input)
def fake_quant(node: Node, x: Array) -> Array:
    low, high, top = (
        np.float32(node.options["min"]),
        np.float32(node.options["max"]),
        2 ** node.options["num_bits"] - 1,
    )
    scale = (high - low) / top
    zero = np.clip(round_half_away(-low / scale), 0, top)
    low, high = -zero * scale, (top - zero) * scale
    return round_half_away((np.fmin(np.fmax(x, low), high) - low) * (1 / scale)) * scale + low


def _cast_shape(node: Node) -> list[Shape]:
    require_type(output_of(node), _CASTABLE)
    return [node.inputs[0].shape]


def _truncated(x: Array, output: Tensor) -> Array:
    """Floats as integers, saturating. NaN gives the highest."""
    lowest, highest = stored_range(output)
    x = x.astype(np.float64)
    return np.where(x < highest, np.maximum(x, lowest).astype(output.dtype), output.dtype.type(highest))


@family.op("CAST", shapes=_cast_shape, versions=10, types=_CASTABLE)
def cast(node: Node, x: Array) -> Array:
    output = node.outputs[0]
    if output.type != "COMPLEX64":
        x = x.real if x.dtype.kind == "c" else x
    narrow = _NARROW_FLOATS.split()
    if node.inputs[0].type in narrow or output.type in narrow:
        x = x.astype(np.float32)
    if output.dtype.kind in "iu" and (x.dtype.kind == "f" or output.type in ("INT4", "UINT4", "INT2")):
        return _truncated(x, output)
    return x.astype(output.dtype)
