"""The int8 LSTM cell. A node's five intermediates ask for 16-bit gate sums, and twelve for 8-bit ones."""

from collections.abc import Callable
from functools import cache

import numpy as np

from delegant import Node, Tensor
from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import (
    divide_half_away,
    divide_toward_zero,
    round_half_away,
    saturate,
    shift_right_half_away,
)
from delegant.conventions.quantization import scale_and_zero
from delegant.conventions.recurrent import (
    GATE_INTEGER_BITS,
    GATES,
    Lstm,
    integer_lstm,
    positive_scale,
    product_scale,
    quantized_clip,
)
from delegant_builtins.checks import require
from delegant_builtins.sequence.recurrence import (
    Operands,
    Step,
    clipped,
    exact_product,
    logistic,
    require_zero_points,
    rescaled,
)

_ONE = 2**15 - 1
_GATE_STEPS = 2 ** (15 - GATE_INTEGER_BITS)
_NORM_STEPS = 1024  # Normalized values, and so the bias that is added to them, have ten more bits.


def check_integer_form(node: Node, lstm: Lstm) -> None:
    require_zero_points(node.inputs[0], lstm.output_state)
    if node.op == "LSTM" and len(node.intermediates) == 12:
        is_complete = lstm.gates["output"].norm and lstm.projection_bias
        is_plain = "input" not in lstm.gates and not lstm.gates["output"].peephole
        require(
            is_complete and is_plain,
            "with 8-bit gate sums it needs normalization and a biased projection, "
            "and takes no input gate and no peephole",
        )
        require(positive_scale(lstm.cell_state) == 2.0**-15, f"the scale of {lstm.cell_state} must be 2**-15")
        require_zero_points(*node.intermediates[4::3], *node.intermediates[5::3])
    else:
        require(len(node.intermediates) == 5, "an int8 LSTM must have 5 intermediate tensors")
        require_zero_points(node.intermediates[4])
        integer_lstm(node)
    for gate in lstm.gates.values():
        if gate.norm:
            positive_scale(gate.norm)


def integer_step(operands: Operands, lstm: Lstm) -> Step:
    return (_wide_step if len(operands.node.intermediates) == 5 else _narrow_step)(operands, lstm)


@cache
def _table(function: Callable[[np.ndarray, int], np.ndarray], integer_bits: int) -> np.ndarray:
    """The function at every int16, placed so that a negative argument works as an index too."""
    return function(np.arange(2**16).astype(np.int16), integer_bits).astype(np.int32)


def _updated_cell(
    cell: np.ndarray, kept: np.ndarray, admitted: np.ndarray, news: np.ndarray, exponent: int
) -> np.ndarray:
    added = shift_right_half_away(admitted * news, 30 + exponent)
    return np.asarray(saturate(shift_right_half_away(kept * cell, 15) + added, 16))


def _centred_product(operands: Operands, values: np.ndarray, like: Tensor, weights: Tensor) -> np.ndarray:
    return exact_product(values, operands[weights], scale_and_zero(like)[1])


def _wide_step(operands: Operands, lstm: Lstm) -> Step:
    x, form = operands.node.inputs[0], integer_lstm(operands.node)
    output = operands.state(lstm.output_state, lstm.outputs)
    cell = operands.state(lstm.cell_state, lstm.cells)
    driven = {}
    for name, gate in lstm.gates.items():
        sums = _centred_product(operands, operands.sequence(x), x, gate.input_weights)
        sums = sums if gate.norm else sums + operands[gate.bias]
        driven[name] = saturate(rescaled(sums, form.gates[name].input), 16)

    def opened(name: str, time: int) -> np.ndarray:
        gate, scales = lstm.gates[name], form.gates[name]
        recalled = _centred_product(operands, output, lstm.output_state, gate.recurrent_weights)
        sums = saturate(driven[name][time] + rescaled(recalled, scales.recurrent), 16)
        if gate.peephole:
            seen = _peeped(operands, cell, operands[gate.peephole], lstm.outputs)
            sums = saturate(sums + rescaled(seen, scales.peephole), 16)
        if gate.norm:
            sums = _normalized(sums, operands[gate.norm], positive_scale(gate.norm), operands[gate.bias])
        squash = fixed_point.tanh if name == "cell" else fixed_point.logistic
        return np.asarray(_table(squash, GATE_INTEGER_BITS).take(sums))

    def step(time: int) -> np.ndarray:
        kept = opened("forget", time)
        admitted = opened("input", time) if "input" in lstm.gates else _ONE - kept
        updated = _updated_cell(cell, kept, admitted, opened("cell", time), form.cell_exponent)
        cell[...] = clipped(updated, form.cell_clip)
        squashed = _table(fixed_point.tanh, 15 + form.cell_exponent)[cell]
        hidden = rescaled(opened("output", time) * squashed, form.hidden_scale)
        if lstm.projection:
            # On the way to a projection, the zero point counts with the opposite sign.
            hidden = saturate(hidden - form.hidden_zero, 8) + form.hidden_zero
            output[...] = _projected(operands, lstm, hidden, form.projection_scale)
        else:
            output[...] = saturate(hidden + form.hidden_zero, 8)
        return output

    return step


def _peeped(operands: Operands, cell: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
    """The weighted cell state.

    Where a projection narrows the output, LiteRT takes the rows of the cells that it steps together to be
    as short as the output's, and the cells past those rows get nothing.
    """
    rows = cell.reshape(1, -1) if operands.node.options.get("time_major", True) else cell
    used = np.tile(weights[:outputs].astype(np.int64), rows.shape[1] // len(weights))
    return np.asarray(rows * np.pad(used, (0, rows.shape[1] - len(used)))).reshape(cell.shape)


def _projected(
    operands: Operands, lstm: Lstm, hidden: np.ndarray, scale: float, is_wide: bool = False
) -> np.ndarray:
    assert lstm.projection
    sums = exact_product(hidden, operands[lstm.projection])
    if lstm.projection_bias:
        sums += operands[lstm.projection_bias]
    rescale = fixed_point.rescale_wide if is_wide else fixed_point.rescale
    steps = rescale(sums, fixed_point.quantize_multiplier(scale)) + scale_and_zero(lstm.output_state)[1]
    clip = quantized_clip(operands.node.options["proj_clip"], operands.node.outputs[0])
    return clipped(saturate(steps, 8), clip)


def _normalized(sums: np.ndarray, weights: np.ndarray, scale: float, bias: np.ndarray) -> np.ndarray:
    cells, squared_steps = sums.shape[1], _NORM_STEPS**2
    mean = divide_toward_zero(sums.sum(axis=1, keepdims=True) * _NORM_STEPS, cells)
    mean_square = (sums * sums).sum(axis=1, keepdims=True) * (squared_steps // cells)
    variance = (mean_square - mean * mean) // squared_steps
    variance[variance < 1] = min(max(1, int(10000 * np.float32(scale))), 2**31 - 1)
    standard = fixed_point.rescale(sums * _NORM_STEPS - mean, fixed_point.inverse_sqrt(variance))
    weighted = divide_half_away((standard * weights + bias).astype(np.int32), _NORM_STEPS)
    return np.asarray(saturate(rescaled(weighted, scale * _GATE_STEPS), 16))


def _narrow_step(operands: Operands, lstm: Lstm) -> Step:
    """Each gate has three intermediates: its sum, and the int8 terms from the input and the output."""
    node, x = operands.node, operands.node.inputs[0]
    output = operands.state(lstm.output_state, lstm.outputs)
    cell = operands.state(lstm.cell_state, lstm.cells)

    def term(values: np.ndarray, like: Tensor, weights: Tensor, place: Tensor, total: Tensor) -> np.ndarray:
        scale = product_scale(positive_scale(weights), positive_scale(like), positive_scale(place))
        zero = scale_and_zero(place)[1]
        steps = saturate(rescaled(_centred_product(operands, values, like, weights), scale) + zero, 8) - zero
        return rescaled(steps, product_scale(positive_scale(place), 1, positive_scale(total)))

    def opened(name: str) -> np.ndarray:
        gate, (total, first, second) = lstm.gates[name], node.intermediates[3 * GATES.index(name) :][:3]
        sums = term(operands[x], x, gate.input_weights, first, total)
        if name != "output":  # LiteRT scales that gate's recurrent term to nothing.
            sums += term(output, lstm.output_state, gate.recurrent_weights, second, total)
        assert gate.norm
        weights, bias = operands[gate.norm], operands[gate.bias]
        sums = _float_normalized(saturate(sums, 16), weights, positive_scale(gate.norm), bias)
        return _truncated((np.tanh if name == "cell" else logistic)(sums / _GATE_STEPS))

    def step(time: int) -> np.ndarray:
        kept, clip = opened("forget"), node.options["cell_clip"]
        updated = _updated_cell(cell, kept, _ONE - kept, opened("cell"), -15)
        cell[...] = clipped(updated, quantized_clip(clip, lstm.cell_state) if clip < 1 else 0)
        hidden = shift_right_half_away(opened("output") * _truncated(np.tanh(cell / 2**15)), 15)
        assert lstm.projection
        scale = product_scale(positive_scale(lstm.projection), 2.0**-15, positive_scale(lstm.output_state))
        output[...] = _projected(operands, lstm, hidden, scale, is_wide=True)
        return output

    return step


def _truncated(values: np.ndarray) -> np.ndarray:
    """Floats as Q0."""
    return np.asarray(saturate(values.astype(np.float32) * 2**15, 16))


def _float_normalized(sums: np.ndarray, weights: np.ndarray, scale: float, bias: np.ndarray) -> np.ndarray:
    values = sums.astype(np.float32)
    # A running sum rounds as a plain loop does, and `mean` does not.
    mean, mean_square = (terms.cumsum(axis=1)[:, -1:] / sums.shape[1] for terms in (values, values * values))
    variance = mean_square - mean * mean
    standard = (values - mean) * (1 / np.sqrt(np.where(variance == 0, 1e-8, variance)))
    real = standard * weights * scale + bias.astype(np.float32) * (scale / _NORM_STEPS)
    return np.asarray(saturate(round_half_away(real * _GATE_STEPS), 16))
