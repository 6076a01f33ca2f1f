"""Ranges and scales of quantized tensors."""

import math

import numpy as np

from delegant.conventions.fixed_point import round_half_away
from delegant.model.graph import Node, Quantization, Tensor
from delegant.model.types import PACKED_BITS, Shape

ACTIVATION_BOUNDS = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def scale_and_zero(tensor: Tensor) -> tuple[float, int]:
    """The single scale and zero point of a tensor that must have them."""
    quantization = tensor.quantization
    if quantization is None or not quantization.is_per_tensor:
        raise ValueError(f"{tensor} must have one scale and one zero point")
    scale, zero = quantization.scale, quantization.zero_point
    if not 0 < scale < math.inf:
        raise ValueError(f"{tensor} has scale {scale}, which must be positive and finite")
    lowest, highest = stored_range(tensor)
    if not lowest <= zero <= highest:
        raise ValueError(f"{tensor} has zero point {zero}, which its type cannot hold")
    return scale, zero


def _checked_parameters(tensor: Tensor) -> Quantization:
    """A scale may be zero: converters give that to a channel of zeros."""
    if (quantization := tensor.quantization) is None:
        raise ValueError(f"{tensor} must have scales and zero points")
    scales, zeros = quantization.scales, quantization.zero_points
    # Some block quantizers give a block the sign of its largest value.
    if not np.isfinite(scales).all() or (not quantization.block_size and (scales < 0).any()):
        raise ValueError(f"{tensor} has a scale that is negative or not finite")
    if ((zeros < -(2**31)) | (zeros >= 2**31)).any():
        raise ValueError(f"{tensor} has a zero point that does not fit 32 bits")
    return quantization


def is_blockwise(tensor: Tensor) -> bool:
    return bool(tensor.quantization and tensor.quantization.block_size)


def block_grid(tensor: Tensor) -> Shape:
    """The shape in which a blockwise constant's scales lie. Along each axis they share it out equally."""
    quantization = _checked_parameters(tensor)
    block = quantization.block_shape or (*(1,) * (tensor.rank - 1), quantization.block_size)
    if tensor.data is None or len(block) != tensor.rank or np.mod(tensor.shape, block).any():
        raise ValueError(f"{tensor} must be a constant that divides into blocks of {list(block)}")
    grid, scales = (
        tuple(size // step for size, step in zip(tensor.shape, block, strict=True)),
        quantization.scales,
    )
    if scales.size == math.prod(grid):
        return grid
    if scales.ndim != len(grid) or any(a not in (1, b) for a, b in zip(scales.shape, grid, strict=True)):
        raise ValueError(f"{scales.size} scales do not fit the {math.prod(grid)} blocks of {tensor}")
    return scales.shape


def scales_and_zeros(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The float32 scales and int32 zero points of any quantized tensor, shaped to broadcast against it."""
    quantization = _checked_parameters(tensor)
    scales, zeros, axis = quantization.scales, quantization.zero_points.astype(np.int32), quantization.axis
    if quantization.block_size:
        grid = block_grid(tensor)
        scales, zeros = scales.reshape(grid), zeros.reshape(grid)
        for axis, (size, count) in enumerate(zip(tensor.shape, grid, strict=True)):
            if size != count:
                scales, zeros = scales.repeat(size // count, axis), zeros.repeat(size // count, axis)
        return scales, zeros
    if quantization.is_per_tensor:
        return scales.reshape(()), zeros.reshape(())
    if not 0 <= axis < tensor.rank or tensor.shape[axis] != scales.size:
        raise ValueError(f"{scales.size} scales do not fit dimension {axis} of {tensor}")
    shape = (-1,) + (1,) * (tensor.rank - 1 - axis)
    return scales.reshape(shape), zeros.reshape(shape)


def stored_range(tensor: Tensor) -> tuple[int, int]:
    """The lowest and highest value of an integer tensor's type."""
    bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize)
    return (0, 2**bits - 1) if tensor.dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def activation_bounds(node: Node) -> tuple[float, float]:
    """The real values to which a node's fused activation clamps. LiteRT ignores those that are no clamp."""
    return ACTIVATION_BOUNDS.get(node.options.get("fused_activation_function", ""), (-math.inf, math.inf))


def quantized_bounds(bounds: tuple[float, float], tensor: Tensor) -> tuple[int, int]:
    """Real bounds as stored values of `tensor`, within its type's range."""
    scale_and_zero(tensor)
    low, high = quantize(np.array(bounds, np.float32), tensor).tolist()
    return low, high


def quantize(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Float32 values as `tensor` stores them: divided in float32, ties away from zero, NaN lowest."""
    scales, zeros = scales_and_zeros(tensor)
    lowest, highest = stored_range(tensor)
    with np.errstate(all="ignore"):
        steps = round_half_away(values / scales) + zeros
    return np.asarray(np.fmin(np.fmax(steps, lowest), highest), tensor.dtype)


def dequantize(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    scales, zeros = scales_and_zeros(tensor)
    return np.asarray((values.astype(np.float32) - zeros.astype(np.float32)) * scales)


def comparison_scales(node: Node) -> tuple[int, tuple[float, float]]:
    """How quantized operands are compared: steps from the zero point, shifted left, times a factor each."""
    first, second = (scale_and_zero(tensor)[0] for tensor in node.inputs)
    if node.inputs[0].type != "INT16":
        return 8, (first, second)
    unit = 2 * max(first, second)
    return 14, (first / unit, second / unit)


def quantize_rows(values: np.ndarray, asymmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """What a dynamic-range op makes of its float32 input: 8 bits, with a scale for each last-axis row.

    Gives the steps, less the row's zero point, and the scales, with the last axis kept. Both are float32.
    """
    low, high = (extreme(values, axis=-1, keepdims=True, initial=0) for extreme in (np.min, np.max))
    if not asymmetric:
        reach = np.where(low == high, np.float32(127), np.maximum(-low, high))
        return np.clip(round_half_away(values * (127 / reach)), -127, 127), reach / 127
    precise = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    nearer_low = 128 - low / precise < 127 + high / precise
    zeros = np.where(nearer_low, -128 - low / precise, 127 - high / precise)
    zeros, scales = np.clip(round_half_away(zeros), -128, 127).astype(np.float32), precise.astype(np.float32)
    return np.clip(round_half_away(values * (1 / scales)), -128 - zeros, 127 - zeros), scales
