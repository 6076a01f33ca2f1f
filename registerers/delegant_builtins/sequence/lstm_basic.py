"""The basic LSTM kernel: one step, with all four gates in one matrix, in float32 or uint8."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import high_multiply, power_of_two, saturate, shift_right_half_away
from delegant.conventions.quantization import scale_and_zero
from delegant.conventions.recurrent import GATE_INTEGER_BITS, positive_scale
from delegant_builtins.checks import require, require_rank
from delegant_builtins.sequence.recurrence import (
    batch_size,
    exact_product,
    logistic,
    require_operand,
    require_weights,
)

_CELL_INTEGER_BITS = 4
_ZERO = 128  # The uint8 form reads its input and its output as steps of 1/128 around this.


def basic_shapes(node: Node) -> list[Shape]:
    require(len(node.inputs) == len(node.present_inputs) == 5, "the basic kernel takes 5 inputs")
    x, output, weights, bias, cell = node.inputs
    require(x.type != "INT8", "the basic kernel takes FLOAT32 or UINT8")
    require_rank(output, 2)
    batch, cells = batch_size(node), output.shape[1]
    bias_type, cell_type = ("INT32", "INT16") if x.type == "UINT8" else ("FLOAT32", "FLOAT32")
    require_operand(output, x.type, batch, cells)
    require_operand(cell, cell_type, batch, cells)
    require_weights(weights, x.type, 4 * cells, x.shape[1] + cells)
    require_operand(bias, bias_type, 4 * cells)
    types = [x.type, cell_type] * 2
    require([tensor.type for tensor in node.outputs] == types, f"its outputs must be {', '.join(types)}")
    if x.type == "UINT8":
        positive_scale(bias)
        exponent = power_of_two(positive_scale(node.outputs[1]))
        require(exponent == _CELL_INTEGER_BITS - 15, f"the scale of {node.outputs[1]} must be 2**-11")
    return [output.shape, cell.shape, (batch, weights.shape[1]), (batch, 4 * cells)]


def basic_lstm(node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
    """Gives the output, the cell state, and two intermediate results."""
    x, output, weights, bias, cell = inputs
    joined = np.concatenate((x, output), axis=1)
    if x.dtype == np.float32:
        sums = joined @ weights.T + bias
        admitted, news, kept, shown = np.split(sums, 4, axis=1)
        new_cell = logistic(admitted) * np.tanh(news) + logistic(kept) * cell
        new_output = logistic(shown) * np.tanh(new_cell)
    else:
        centred = weights.astype(np.int64) - scale_and_zero(node.inputs[2])[1]
        scale = positive_scale(node.inputs[3]) * 2 ** (15 - GATE_INTEGER_BITS)
        sums = _gate_sums(exact_product(joined, centred, _ZERO) + bias, scale)
        new_output, new_cell = _integer_update(sums, cell)
    for state, value in ((output, new_output), (cell, new_cell)):
        if state.flags.writeable:
            state[...] = value
    return [new_output, new_cell, joined, sums]


def _gate_sums(products: np.ndarray, scale: float) -> np.ndarray:
    """LiteRT has only an optimized form of this kernel, which on x86 breaks both roundings' ties upward."""
    mantissa, shift = fixed_point.quantize_multiplier(scale)
    raised = high_multiply(fixed_point.shift_left_saturating(products, max(shift, 0)), mantissa)
    return np.asarray(saturate(fixed_point.shift_right_half_up(raised, max(-shift, 0)), 16), np.int16)


def _integer_update(sums: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    admitted, _, kept, shown = np.split(fixed_point.logistic(sums), 4, axis=1)
    news = high_multiply(admitted, fixed_point.tanh(np.split(sums, 4, axis=1)[1]), 16)
    cell = saturate(shift_right_half_away(news, _CELL_INTEGER_BITS) + high_multiply(kept, cell, 16), 16)
    squashed = fixed_point.tanh(saturate(cell << (_CELL_INTEGER_BITS - GATE_INTEGER_BITS), 16))
    output = saturate(shift_right_half_away(high_multiply(shown, squashed, 16), 8), 8) + _ZERO
    return output.astype(np.uint8), cell.astype(np.int16)
