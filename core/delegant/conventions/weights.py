"""How the convolutions, FULLY_CONNECTED and BATCH_MATMUL combine the types and scales of their operands."""

from typing import Literal, NamedTuple

import numpy as np

from delegant.conventions.fixed_point import quantize_multiplier, wide_factor
from delegant.conventions.quantization import is_blockwise, scale_and_zero, scales_and_zeros
from delegant.model.graph import Node, Tensor


class Operands(NamedTuple):
    input: Tensor
    weights: Tensor
    bias: Tensor | None
    channel_axis: int  # The axis of the weights that runs over the output's channels.

    @property
    def kind(self) -> Literal["float", "dynamic", "integer"]:
        """A "dynamic" op has integer weights, and quantizes its float input at each run."""
        if self.input.dtype.kind in "iu":
            return "integer"
        return "dynamic" if self.weights.dtype.kind in "iu" else "float"


def operands(node: Node) -> Operands:
    if node.op in ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"):
        return Operands(
            node.inputs[2], node.inputs[1], node.optional(3), 0 if node.op == "TRANSPOSE_CONV" else 3
        )
    axis = {"DEPTHWISE_CONV_2D": 3, "CONV_3D": 4}.get(node.op, 0)
    if node.op == "BATCH_MATMUL":
        axis = node.inputs[1].rank - (2 if node.options["adj_y"] else 1)
    return Operands(node.inputs[0], node.inputs[1], node.optional(2), axis)


def weight_scales(node: Node) -> np.ndarray:
    """The weights' float32 scales, flat: a single one, or one for each output channel."""
    _, weights, _, axis = operands(node)
    if is_blockwise(weights):
        raise ValueError(f"{weights} cannot be quantized in blocks here")
    scales = scales_and_zeros(weights)[0]
    if scales.size != 1 and scales.ndim != weights.rank - axis:
        raise ValueError(f"the scales of {weights} must run along dimension {axis}")
    return scales.ravel()


def weight_zero(node: Node) -> int:
    """What to take from each weight. Most of LiteRT's kernels assume zero, whatever the file says."""
    x, weights, _, _ = operands(node)
    quantization = weights.quantization
    if x.type == "FLOAT32" or quantization is None or not quantization.is_per_tensor:
        return 0
    is_read = x.type == "UINT8" or node.op in ("FULLY_CONNECTED", "BATCH_MATMUL")
    return scale_and_zero(weights)[1] if is_read and quantization.zero_point else 0


def effective_scales(node: Node) -> np.ndarray:
    """The float64 factors from an integer op's sums to its output's steps, one or one for each channel."""
    x, scales = operands(node).input, weight_scales(node)
    input_scale, output_scale = scale_and_zero(x)[0], scale_and_zero(node.outputs[0])[0]
    if node.op == "BATCH_MATMUL":
        return np.asarray(np.float32(input_scale) * scales, np.float64) / output_scale
    return input_scale * scales.astype(np.float64) / output_scale


def rounding(node: Node) -> Literal["real", "wide", "double"]:
    """How an integer op rescales its sums: in floats, by `rescale_wide` or by `rescale`."""
    x, weights, bias, _ = operands(node)
    if weights.type == "INT16":
        return "wide"
    if node.options.get("weights_format") == "DEFAULT":
        return "real"
    has_narrow_sums = (bias.type if bias else node.options.get("quantized_bias_type")) == "INT32"
    return "wide" if x.type == "INT16" and not has_narrow_sums else "double"


def applied_scales(node: Node) -> np.ndarray:
    """`effective_scales`, with only the 16 bits that a wide rescaling keeps where that is the op's way."""
    scales = effective_scales(node)
    return wide_factor(quantize_multiplier(scales)) if rounding(node) == "wide" else scales


def quantizes_asymmetrically(node: Node) -> bool:
    """Whether a dynamic op gives its input a zero point. See `quantize_rows`.

    A convolution quantizes each image of the batch as one row.
    """
    x, weights, _, _ = operands(node)
    if node.op == "CONV_2D":
        scales = weight_scales(node)
        return x.shape[3] != weights.shape[3] or bool((scales != scales[0]).any())
    # Of the two blockwise forms, the one without a block shape ignores the option.
    is_forced = weights.quantization and is_blockwise(weights) and not weights.quantization.block_shape
    return bool(is_forced) or bool(node.options.get("asymmetric_quantize_inputs", True))
