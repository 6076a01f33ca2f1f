"""A kernel's first and last steps: from stored values to numbers, and back."""

import math
from typing import Any

import numpy as np

from delegant import Node, Tensor
from delegant.conventions import fixed_point
from delegant.conventions.quantization import (
    activation_bounds,
    quantized_bounds,
    scale_and_zero,
    stored_range,
)
from delegant_builtins.arithmetic.rules import is_quantized

Array = Any  # An array, or the scalar that NumPy gives in place of one of rank 0.


def scale_of(tensor: Tensor) -> float:
    return scale_and_zero(tensor)[0]


def centered(values: Array, tensor: Tensor) -> Array:
    """Steps from the zero point, as int32."""
    return values.astype(np.int32) - scale_and_zero(tensor)[1]


def times(steps: Array, factor: Any) -> Array:
    """Steps times a real factor, in fixed point."""
    return fixed_point.rescale(steps, fixed_point.quantize_multiplier(factor))


def saturated(values: Array, tensor: Tensor) -> Array:
    return np.clip(values, *stored_range(tensor)).astype(tensor.dtype)


def activated(node: Node, values: Array) -> Array:
    """Values in the output's own units, clamped by the fused activation and given the output's type."""
    output, bounds = node.outputs[0], activation_bounds(node)
    if is_quantized(output):
        values = np.clip(values, *quantized_bounds(bounds, output))
    elif bounds[0] > -math.inf:
        if output.dtype.kind in "iu":
            lowest, highest = stored_range(output)
            bounds = max(int(bounds[0]), lowest), int(min(bounds[1], highest))
        values = np.clip(values, *bounds)
    return values.astype(output.dtype, copy=False)


def stored(node: Node, steps: Array) -> Array:
    """Whole steps from the output's zero point, as the output holds them after any fused activation."""
    return activated(node, steps + scale_and_zero(node.outputs[0])[1])
