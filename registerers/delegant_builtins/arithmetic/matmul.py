"""Matrix products."""

import math

import numpy as np

from delegant import Node, Shape
from delegant.conventions.weights import operands
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import broadcast_shape, output_of
from delegant_builtins.arithmetic.values import Array
from delegant_builtins.arithmetic.weighted import check_quantization, check_types, weighted_sum
from delegant_builtins.checks import require, require_rank, require_same_type, require_type

family = FloatFamily()

_DENSE_WEIGHTS = {
    "FLOAT32": "FLOAT32 INT8 UINT8 INT4 INT2",
    "UINT8": "UINT8",
    "INT8": "INT8 INT4 INT2",
    "INT16": "INT16 INT8 INT4 INT2",
}
_MATMUL_WEIGHTS = {"FLOAT32": "FLOAT32 INT8", "INT8": "INT8", "INT16": "INT16 INT8"}
_CURVED_ACTIVATIONS = {"TANH": np.tanh, "SIGN_BIT": np.signbit}


def _is_shuffled(node: Node) -> bool:
    return bool(node.options["weights_format"] != "DEFAULT")


def _dense_shape(node: Node) -> list[Shape]:
    x, weights = node.inputs[:2]
    require_rank(weights, 2)
    units, depth = weights.shape
    require(not node.options["quant_spec"], "it has a quant_spec, which is not supported")
    check_types(node, _DENSE_WEIGHTS)
    output = node.outputs[0] if _is_shuffled(node) and node.outputs else output_of(node)
    require_type(output, "UINT8 INT16" if x.type == "UINT8" else x.type)
    check_quantization(node)
    is_dynamic_range = operands(node).kind == "dynamic"
    activation = node.options["fused_activation_function"]
    require(is_dynamic_range or activation not in _CURVED_ACTIVATIONS, f"it cannot fuse {activation}")
    if node.options["keep_num_dims"] or not depth:
        require(x.shape[-1:] == (depth,), f"the last size of {x} must be {depth}")
    else:
        require(x.size % depth == 0, f"{x} does not divide into rows of {depth}")
    rows = x.size // depth if depth else math.prod(x.shape[:-1])
    shape = (*x.shape[:-1], units) if node.options["keep_num_dims"] else (rows, units)
    if not _is_shuffled(node):
        return [shape]
    require_type(weights, "UINT8")
    require_type(output, "INT16")
    require(units % 4 == depth % 16 == 0, f"{weights} cannot be shuffled in tiles of 4 by 16")
    return [shape, x.shape]


@family.op(
    "FULLY_CONNECTED", shapes=_dense_shape, versions=18, inputs=range(2, 4), types=" ".join(_DENSE_WEIGHTS)
)
def fully_connected(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    shape, (units, depth) = node.outputs[0].shape, weights.shape
    rows = x.reshape(math.prod(shape[:-1]), depth)
    if _is_shuffled(node):
        weights = weights.reshape(units // 4, depth // 16, 4, 16).swapaxes(1, 2).reshape(units, depth) ^ 0x80
    result = weighted_sum(node, rows, weights, bias, lambda x, weights: x @ weights.T)
    if curve := _CURVED_ACTIVATIONS.get(node.options["fused_activation_function"]):
        result = curve(result).astype(np.float32)
    # The shuffled form's second output is only its scratch space.
    return (result.reshape(shape), x ^ 0x80) if _is_shuffled(node) else result.reshape(shape)


def _gives_raw_sums(node: Node) -> bool:
    return (node.inputs[0].type, output_of(node).type) == ("INT8", "INT32")


def _matmul_shape(node: Node) -> list[Shape]:
    left, right = node.inputs
    require(min(left.rank, right.rank) >= 2, f"{left} and {right} must have rank 2 or more")
    check_types(node, _MATMUL_WEIGHTS)
    if _gives_raw_sums(node):
        has_zeros = any(t.quantization and t.quantization.zero_points.any() for t in node.inputs)
        require(not has_zeros, "with an INT32 output, its inputs must have zero point 0")
    else:
        require_same_type(left, output_of(node))
        check_quantization(node)
    rows, depth = left.shape[-2:][:: -1 if node.options["adj_x"] else 1]
    right_depth, columns = right.shape[-2:][:: -1 if node.options["adj_y"] else 1]
    require(depth == right_depth, f"the matrices of {left} and {right} cannot be multiplied")
    return [(*broadcast_shape(left.shape[:-2], right.shape[:-2]), rows, columns)]


@family.op("BATCH_MATMUL", shapes=_matmul_shape, versions=6, inputs=2, types=" ".join(_MATMUL_WEIGHTS))
def batch_matmul(node: Node, left: Array, right: Array) -> Array:
    def contract(left: Array, right: Array) -> Array:
        return left @ (right.mT if node.options["adj_y"] else right)

    left = left.mT if node.options["adj_x"] else left
    if _gives_raw_sums(node):
        return contract(left.astype(np.float64), right.astype(np.float64)).astype(np.int32)
    return weighted_sum(node, left, right, None, contract)
