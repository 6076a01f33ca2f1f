"""Ranges and scales of quantized tensors."""

import math

import numpy as np

from delegant.model.graph import Node, Tensor
from delegant.model.types import PACKED_BITS

ACTIVATION_BOUNDS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}


def scale_and_zero(tensor: Tensor) -> tuple[float, int]:
    """The single scale and zero point of a tensor that must have them."""
    quantization = tensor.quantization
    if quantization is None or not quantization.is_per_tensor:
        raise ValueError(f"{tensor} must have one scale and one zero point")
    return quantization.scale, quantization.zero_point


def stored_range(tensor: Tensor) -> tuple[int, int]:
    """The lowest and highest value of an integer tensor's type."""
    bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize)
    return (0, 2**bits - 1) if tensor.dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def activation_bounds(node: Node) -> tuple[float, float]:
    """The real values to which a node's fused activation clamps. LiteRT ignores those that are no clamp."""
    return ACTIVATION_BOUNDS.get(node.options.get("fused_activation_function", ""), (-math.inf, math.inf))


def quantized_bounds(bounds: tuple[float, float], tensor: Tensor) -> tuple[int, int]:
    """Real bounds as stored values of `tensor`, within its type's range."""
    scale, zero = scale_and_zero(tensor)
    lowest, highest = stored_range(tensor)

    def stored(bound: float) -> int:
        with np.errstate(all="ignore"):
            steps = float(np.float32(bound) / np.float32(scale))
        rounded = math.copysign(math.floor(abs(steps) + 0.5), steps) if math.isfinite(steps) else steps
        return int(min(highest, max(lowest, rounded + zero)))

    return stored(bounds[0]), stored(bounds[1])
