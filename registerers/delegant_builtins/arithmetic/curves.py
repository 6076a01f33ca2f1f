"""Smooth functions of one value, for floats and, through tables, for quantized values."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from delegant import Node
from delegant.conventions import fixed_point
from delegant.conventions.quantization import dequantize, scale_and_zero
from delegant_builtins.arithmetic.values import Array, saturated, scale_of

Curve = Callable[[Array], Array]
"""From float32 to float32."""

# The Chebyshev fit of erfc(z) / (t exp(-z**2)) in t = 2 / (2 + z) has this degree, for ten good digits.
_ERFC_DEGREE = 16


def precisely(function: Curve, x: Array) -> Array:
    """Correctly rounded, as C's functions nearly are. NumPy's float32 ones vary with the CPU."""
    return function(x.astype(np.float64)).astype(np.float32)


@cache
def _scaled_erfc() -> Curve:
    def exact(t: float) -> float:
        z = 2 / t - 2
        return math.erfc(z) * math.exp(z * z) / t

    fit: Curve = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), _ERFC_DEGREE, domain=[1 / 8, 1])
    return fit


def erfc(x: Array) -> Array:
    """NumPy has none. Past 14, where the fit ends, the result is far below float32's smallest value."""
    t = 2 / (2 + np.minimum(np.abs(x), 14))
    tail = t * _scaled_erfc()(t) * np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


def apply_curve(node: Node, x: Array, curve: Curve) -> Array:
    if x.dtype == np.float32:
        return curve(x)
    source, output = node.inputs[0], node.outputs[0]
    if x.dtype == np.int16:
        low, high = dequantize(np.array([-32768, 32767]), source)
        output_low, output_high = dequantize(np.array([-32768, 32767]), output)
        table = fixed_point.interpolation_table(curve, low, high, 65536 / (output_high - output_low))
        return fixed_point.interpolate(table, x).astype(np.int16)
    reals = curve(dequantize(np.arange(256, dtype=np.uint8).view(x.dtype), source))
    steps = fixed_point.round_half_away(reals * (1 / np.float32(scale_of(output))))
    return saturated(np.nan_to_num(steps) + scale_and_zero(output)[1], output)[x.view(np.uint8)]
