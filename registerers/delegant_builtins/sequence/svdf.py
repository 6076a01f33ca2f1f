"""SVDF: a layer over a window of time, factored into a filter over features and one over time."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions.fixed_point import saturate
from delegant.conventions.quantization import scale_and_zero
from delegant.conventions.recurrent import svdf_operands, svdf_scales
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.sequence.recurrence import (
    WEIGHT_TYPES,
    Operands,
    batch_size,
    exact_product,
    output_shapes,
    require_operand,
    require_state,
    require_weights,
    require_zero_points,
    rescaled,
)

family = Family()


def _shapes(node: Node) -> list[Shape]:
    require(len(node.inputs) == 5 and len(node.outputs) == 1, "it must have 5 inputs and 1 output")
    x, features, times, bias, state = svdf_operands(node)
    batch, rank, is_integer = batch_size(node), node.options["rank"], x.type == "INT8"
    require_type(features, "INT8" if is_integer else WEIGHT_TYPES)
    require_rank(times, 2)
    filters, memory = times.shape
    require(rank > 0 and filters % rank == 0, f"rank {rank} must divide the {filters} filters")
    require_weights(features, features.type, filters, x.shape[1])
    require_weights(times, "INT16" if is_integer else features.type, filters, memory)
    require_operand(bias, "INT32" if is_integer else "FLOAT32", filters // rank)
    require_state(state, "INT16" if is_integer else "FLOAT32", batch, filters * memory)
    shapes = output_shapes(node, filters // rank)
    if is_integer:
        require(node.options["fused_activation_function"] == "RELU", "an int8 SVDF's activation must be RELU")
        require_zero_points(x, *node.outputs)
        svdf_scales(node)
    return shapes


@family.op("SVDF", shapes=_shapes, versions=4, inputs=range(3, 6), types="FLOAT32 INT8", pure=False)
def svdf(node: Node, *inputs: np.ndarray) -> np.ndarray:
    operands, (x, features, times, bias, state) = Operands(node, inputs), svdf_operands(node)
    history, output = operands[state].reshape(-1, *times.shape), node.outputs[0]

    def filtered(newest: np.ndarray, weights: np.ndarray) -> np.ndarray:
        history[..., :-1] = history[..., 1:]
        history[..., -1] = newest
        sums = (history * weights).sum(axis=2).reshape(*output.shape, node.options["rank"]).sum(axis=2)
        return np.asarray(sums + operands[bias] if bias else sums)

    if x.type == "FLOAT32":
        return operands.activate(filtered(operands.product(operands[x], features), operands.real(times)))
    to_state, to_output = svdf_scales(node)
    newest = rescaled(exact_product(operands[x], operands[features], scale_and_zero(x)[1]), to_state)
    sums = filtered(saturate(newest, 16), operands[times].astype(np.int64))
    return np.asarray(saturate(rescaled(sums, to_output) + scale_and_zero(output)[1], 8), np.int8)
