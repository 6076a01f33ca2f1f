"""What every op that sums inputs times weights has in common, in float, dynamic-range and integer form."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from delegant import Node
from delegant.conventions import fixed_point
from delegant.conventions.quantization import (
    block_grid,
    dequantize,
    is_blockwise,
    quantize_rows,
    scale_and_zero,
    scales_and_zeros,
)
from delegant.conventions.weights import (
    effective_scales,
    operands,
    quantizes_asymmetrically,
    rounding,
    weight_scales,
    weight_zero,
)
from delegant_builtins.arithmetic.rules import require_scales, require_symmetric_int16
from delegant_builtins.arithmetic.values import Array, activated, centered, scale_of, stored
from delegant_builtins.checks import require, require_type

Contraction = Callable[[Array, Array], Array]
"""Sums products of inputs and weights of one float type. The output's channels come last."""

_BIAS_TYPES = {"FLOAT32": "FLOAT32", "UINT8": "INT32", "INT8": "INT32", "INT16": "INT32 INT64"}


def _has_blocks(node: Node) -> bool:
    return node.op in ("FULLY_CONNECTED", "BATCH_MATMUL") and is_blockwise(node.inputs[1])


def check_types(node: Node, weight_types: Mapping[str, str]) -> None:
    """`weight_types` gives, for each type of input, those that the weights may have."""
    x, weights, bias, axis = operands(node)
    if _has_blocks(node):
        require_type(x, "FLOAT32 INT8")
    require_type(weights, "INT2 INT4 UINT4 INT8 UINT8 INT16" if _has_blocks(node) else weight_types[x.type])
    if bias:
        require_type(bias, _BIAS_TYPES[x.type])
        require(bias.size == weights.shape[axis], f"{bias} must hold {weights.shape[axis]} values")


def check_quantization(node: Node) -> None:
    parts = operands(node)
    if _has_blocks(node):
        block_grid(parts.weights)
        require_scales(parts.input, node.outputs[0])
        if parts.kind == "integer" and parts.bias:
            scales_and_zeros(parts.bias)
        return
    if parts.kind != "float":
        weight_scales(node)
    if parts.kind == "integer":
        require_scales(parts.input, node.outputs[0])
        require_symmetric_int16(parts.input)
        weight_zero(node)


def weighted_sum(node: Node, x: Array, weights: Array, bias: Array | None, contract: Contraction) -> Array:
    """The node's output. A dynamic-range op quantizes each image of `x`, or each row of a matrix."""
    if _has_blocks(node):
        return _blockwise(node, x, weights, bias, contract)
    kind = operands(node).kind
    if kind == "integer":
        return stored(node, _rescaled(node, _integer_sums(node, x, weights, bias, contract)))
    sums = contract(x, weights) if kind == "float" else _dynamic_sums(node, x, weights, contract)
    return activated(node, sums if bias is None else sums + bias.ravel())


def _blockwise(node: Node, x: Array, weights: Array, bias: Array | None, contract: Contraction) -> Array:
    """The scale changes within each sum, so it is taken over real weights."""
    parts = operands(node)
    reals = dequantize(weights, parts.weights)
    if parts.kind == "dynamic":
        steps, scales = quantize_rows(x, quantizes_asymmetrically(node))
        sums = contract(steps, reals) * scales
        return activated(node, sums if bias is None else sums + bias.ravel())
    sums = contract(centered(x, parts.input) * scale_of(parts.input), reals.astype(np.float64))
    if parts.bias and bias is not None:
        sums += dequantize(bias, parts.bias).ravel()
    return stored(node, fixed_point.round_half_away(sums / scale_of(node.outputs[0])))


def _exact_type(node: Node) -> type[np.floating]:
    """The narrowest float type that holds every sum exactly. NumPy multiplies only floats quickly."""
    x, weights, _, axis = operands(node)
    terms = weights.size // max(weights.shape[axis], 1)
    return np.float32 if x.type != "INT16" and terms * 255 * 255 < 2**24 else np.float64


def _dynamic_sums(node: Node, x: Array, weights: Array, contract: Contraction) -> Array:
    rows = x if node.op == "BATCH_MATMUL" else x.reshape(len(x), math.prod(x.shape[1:]))
    asymmetric, exact = quantizes_asymmetrically(node), _exact_type(node)
    steps, scales = quantize_rows(rows, asymmetric)
    # Early converters labelled these signed weights UINT8.
    sums = contract(steps.reshape(x.shape).astype(exact, copy=False), weights.view(np.int8).astype(exact))
    scales = scales.reshape(scales.shape + (1,) * (x.ndim - rows.ndim))
    sums = sums.astype(np.float32, copy=False)
    # The order of the factors is LiteRT's: the next such op turns a last bit's difference into a whole step.
    if asymmetric and node.op == "CONV_2D":
        return sums * weight_scales(node) * scales
    return sums * (scales * weight_scales(node))


def _integer_sums(node: Node, x: Array, weights: Array, bias: Array | None, contract: Contraction) -> Array:
    tensor, exact = operands(node).input, _exact_type(node)
    steps = np.subtract(x, scale_and_zero(tensor)[1], dtype=exact)
    sums = contract(steps, np.subtract(weights, weight_zero(node), dtype=exact))
    sums = sums.astype(np.int64 if tensor.type == "INT16" else np.int32)
    return sums if bias is None else sums + bias.ravel()


def _rescaled(node: Node, sums: Array) -> Array:
    scales, way = effective_scales(node), rounding(node)
    if way == "real":
        return fixed_point.round_half_away(sums * scales)
    rescale = fixed_point.rescale_wide if way == "wide" else fixed_point.rescale
    return rescale(sums, fixed_point.quantize_multiplier(scales))
