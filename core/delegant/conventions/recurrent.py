"""The operands of LSTM and SVDF by name, and the scales and clips of their integer forms.

A scale here is the real factor of one rescaling, rounded as LiteRT rounds it. `quantize_multiplier` makes
it fixed-point. The builtins' shape rules call all of this, so it does not raise on a node that they accept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delegant.conventions.fixed_point import power_of_two
from delegant.conventions.quantization import scale_and_zero
from delegant.model.graph import Node, Tensor

GATES = ("input", "forget", "cell", "output")
GATE_INTEGER_BITS = 3  # An integer gate's sum is an int16 with this many bits before the point.


class Gate(NamedTuple):
    input_weights: Tensor  # [cells, features]
    recurrent_weights: Tensor  # [cells, outputs], or a diagonal of [cells]
    bias: Tensor  # Added after the normalization, where there is one.
    peephole: Tensor | None  # Weighs the cell state: the new one for the output gate, else the old one.
    norm: Tensor | None  # Layer normalization's weights.
    auxiliary_weights: Tensor | None  # Those of a bidirectional LSTM's second input.


class Lstm(NamedTuple):
    gates: dict[str, Gate]  # In the order of GATES. Without "input" (CIFG), that gate is 1 - forget.
    projection: Tensor | None  # [outputs, cells]
    projection_bias: Tensor | None
    output_state: Tensor  # A variable of batch * outputs values, in any shape.
    cell_state: Tensor  # A variable of batch * cells values, in any shape.

    @property
    def cells(self) -> int:
        return self.gates["output"].input_weights.shape[0]

    @property
    def outputs(self) -> int:
        return self.projection.shape[0] if self.projection else self.cells


def lstm_operands(node: Node, backward: bool = False) -> Lstm:
    """Those of a full LSTM, a unidirectional one, or one direction of a bidirectional one."""

    def run(start: int, count: int) -> list[Tensor | None]:
        return [node.optional(position) for position in range(start, start + count)]

    absent = [None] * 4
    if node.op == "BIDIRECTIONAL_SEQUENCE_LSTM":
        side = int(backward)
        return _lstm(run(1 + 17 * side, 17), run(35 + 2 * side, 2), absent, run(40 + 4 * side, 4))
    return _lstm(run(1, 17), run(18, 2), run(20, 4), absent)


def _lstm(*groups: Sequence[Tensor | None]) -> Lstm:
    weights, (output_state, cell_state), norms, auxiliary = groups
    peepholes = (weights[8], weights[9], None, weights[10])
    gates = {}
    for i, name in enumerate(GATES):
        from_input, from_output, bias = weights[i], weights[4 + i], weights[11 + i]
        if from_input and from_output and bias:
            gates[name] = Gate(from_input, from_output, bias, peepholes[i], norms[i], auxiliary[i])
        elif name != "input" or from_input or from_output or bias:
            raise ValueError(f"the {name} gate must have input weights, recurrent weights and a bias")
    if output_state is None or cell_state is None:
        raise ValueError("it must have an output state and a cell state")
    return Lstm(gates, weights[15], weights[16], output_state, cell_state)


def positive_scale(tensor: Tensor) -> float:
    scale = scale_and_zero(tensor)[0]
    if not 0 < scale < math.inf:
        raise ValueError(f"{tensor} must have a positive scale")
    return scale


def _single(value: float) -> float:
    with np.errstate(over="ignore"):
        rounded = float(np.float32(value))
    if not rounded < 2**30:
        raise ValueError(f"its scales are too far apart: their ratio is {value:g}")
    return rounded


def product_scale(first: float, second: float, result: float) -> float:
    """The factor from a product of values of two scales to the result's scale, worked out in float32."""
    return _single(_single(first * second) / result)


def quantized_clip(clip: float, tensor: Tensor) -> int:
    """A clip in whole steps of `tensor`. It applies to stored values, zero point and all; 0 means none."""
    with np.errstate(over="ignore"):
        steps = np.float32(clip) / np.float32(positive_scale(tensor))
    return int(min(float(steps), np.iinfo(tensor.dtype).max))


class GateScales(NamedTuple):
    """Each takes its product to the gate's sum, which saturates to int16 after every term."""

    input: float
    recurrent: float
    peephole: float


class IntegerLstm(NamedTuple):
    """The form with 8-bit inputs, weights and outputs, and 16-bit gates and cells. Gates are Q0.15."""

    gates: dict[str, GateScales]
    cell_exponent: int  # The cell state's scale is 2 to this power, from -15 to -9.
    cell_clip: int
    hidden_scale: float  # From output gate * tanh(cell), in Q0.30, to int8.
    hidden_zero: int
    projection_scale: float
    projection_clip: int


def integer_lstm(node: Node) -> IntegerLstm:
    """For an int8 LSTM with five intermediates: the gates' sums, and the result before projection."""
    lstm = lstm_operands(node)
    input_scale, state_scale = positive_scale(node.inputs[0]), positive_scale(lstm.output_state)
    exponent = power_of_two(positive_scale(lstm.cell_state))
    if exponent is None or not -15 <= exponent <= -9:
        raise ValueError(f"the scale of {lstm.cell_state} must be a power of two from 2**-15 to 2**-9")

    def scales(gate: Gate, total: Tensor) -> GateScales:
        scale = positive_scale(total) if gate.norm else 2.0 ** (GATE_INTEGER_BITS - 15)
        return GateScales(
            product_scale(positive_scale(gate.input_weights), input_scale, scale),
            product_scale(positive_scale(gate.recurrent_weights), state_scale, scale),
            product_scale(positive_scale(gate.peephole), 2.0**exponent, scale) if gate.peephole else 0.0,
        )

    hidden = node.intermediates[4]
    hidden_scale, projection = positive_scale(hidden), lstm.projection
    return IntegerLstm(
        {name: scales(gate, node.intermediates[GATES.index(name)]) for name, gate in lstm.gates.items()},
        exponent,
        quantized_clip(node.options["cell_clip"], lstm.cell_state),
        product_scale(2.0**-15, 2.0**-15, hidden_scale),
        scale_and_zero(hidden)[1],
        product_scale(positive_scale(projection), hidden_scale, state_scale) if projection else 0.0,
        quantized_clip(node.options["proj_clip"], node.outputs[0]),
    )


class Svdf(NamedTuple):
    input: Tensor  # [batch, features]
    feature_weights: Tensor  # [filters, features]; each `rank` neighbouring filters add up to one output.
    time_weights: Tensor  # [filters, memory]
    bias: Tensor | None
    state: Tensor  # A variable of [batch, filters * memory], with each filter's newest value last.


def svdf_operands(node: Node) -> Svdf:
    return Svdf._make(node.inputs)


def svdf_scales(node: Node) -> tuple[float, float]:
    """From the feature product to the int16 state, and from the time product and bias to the int8 output.

    Only the input and the output have zero points. The output only saturates: LiteRT applies no RELU.
    """
    x, features, times, _, state = svdf_operands(node)
    return (
        product_scale(positive_scale(x), positive_scale(features), positive_scale(state)),
        product_scale(positive_scale(state), positive_scale(times), positive_scale(node.outputs[0])),
    )
