"""The LSTM operators: their shape rules, and the cell in floats, with float or 8-bit weights."""

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions.recurrent import Lstm, lstm_operands
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.sequence.lstm_basic import basic_lstm, basic_shapes
from delegant_builtins.sequence.lstm_integer import check_integer_form, integer_step
from delegant_builtins.sequence.recurrence import (
    WEIGHT_TYPES,
    Operands,
    Step,
    batch_size,
    clipped,
    direction_inputs,
    logistic,
    output_shapes,
    require_operand,
    require_state,
    require_weights,
)

family = Family()

_NORM_EPSILON = 1e-8


def _check_cell(node: Node, lstm: Lstm, x: Tensor, auxiliary: Tensor | None = None) -> None:
    batch, is_integer, model = batch_size(node), x.type == "INT8", lstm.gates["output"]
    require(node.options["cell_clip"] >= 0 and node.options["proj_clip"] >= 0, "a clip must not be negative")
    require_type(model.input_weights, "INT8" if is_integer else WEIGHT_TYPES)
    for matrix in filter(None, (model.input_weights, lstm.projection)):
        require_rank(matrix, 2)
    weight_type, cells, outputs = model.input_weights.type, lstm.cells, lstm.outputs
    bias_type, cell_type = ("INT32", "INT16") if is_integer else ("FLOAT32", "FLOAT32")
    may_be_diagonal = node.op == "UNIDIRECTIONAL_SEQUENCE_LSTM" and not is_integer and cells == outputs
    for name, gate in lstm.gates.items():
        is_alike = (bool(gate.norm), bool(gate.auxiliary_weights)) == (bool(model.norm), bool(auxiliary))
        require(is_alike, "every gate or none must have normalization weights, and likewise auxiliary ones")
        require(name == "cell" or bool(gate.peephole) == bool(model.peephole), "a peephole is missing")
        require_weights(gate.input_weights, weight_type, cells, x.shape[-1])
        if may_be_diagonal and gate.recurrent_weights.rank == 1:
            require_weights(gate.recurrent_weights, "FLOAT32", cells)
        else:
            require_weights(gate.recurrent_weights, weight_type, cells, outputs)
        if auxiliary:
            require_weights(gate.auxiliary_weights, weight_type, cells, auxiliary.shape[-1])
        require_weights(gate.peephole, "INT16" if is_integer else weight_type, cells)
        require_weights(gate.norm, cell_type, cells)
        require_operand(gate.bias, bias_type, cells)
    require(lstm.projection or not lstm.projection_bias, "a projection bias needs projection weights")
    require_weights(lstm.projection, weight_type, outputs, cells)
    require_operand(lstm.projection_bias, bias_type, outputs)
    require_state(lstm.output_state, x.type, batch, outputs)
    require_state(lstm.cell_state, cell_type, batch, cells)
    require(lstm.output_state is not lstm.cell_state, "its two states must be different tensors")


def _float_step(operands: Operands, lstm: Lstm, x: Tensor, auxiliary: Tensor | None = None) -> Step:
    options = operands.node.options
    output = operands.state(lstm.output_state, lstm.outputs)
    cell = operands.state(lstm.cell_state, lstm.cells)
    driven = {}
    for name, gate in lstm.gates.items():
        driven[name] = operands.product(operands.sequence(x), gate.input_weights)
        if not gate.norm:
            driven[name] += operands[gate.bias]
        if auxiliary and gate.auxiliary_weights:
            driven[name] += operands.product(operands.sequence(auxiliary), gate.auxiliary_weights)

    def total(name: str, time: int) -> np.ndarray:
        gate = lstm.gates[name]
        weights = gate.recurrent_weights
        recalled = output * operands[weights] if weights.rank == 1 else operands.product(output, weights)
        sums: np.ndarray = driven[name][time] + recalled
        if gate.peephole:
            sums += operands.real(gate.peephole) * cell
        if gate.norm:
            sums -= sums.mean(axis=1, keepdims=True)
            sums /= np.sqrt(np.mean(sums * sums, axis=1, keepdims=True) + _NORM_EPSILON)
            sums = sums * operands[gate.norm] + operands[gate.bias]
        return sums

    def step(time: int) -> np.ndarray:
        kept = logistic(total("forget", time))
        admitted = logistic(total("input", time)) if "input" in lstm.gates else 1 - kept
        news = operands.activate(total("cell", time))
        cell[...] = clipped(kept * cell + admitted * news, options["cell_clip"])
        hidden = logistic(total("output", time)) * operands.activate(cell)
        if lstm.projection:
            bias = operands[lstm.projection_bias] if lstm.projection_bias else 0
            hidden = clipped(operands.product(hidden, lstm.projection) + bias, options["proj_clip"])
        output[...] = hidden
        return output

    return step


def _is_basic(node: Node) -> bool:
    return node.options.get("kernel_type") == "BASIC"


def _shapes(node: Node) -> list[Shape]:
    if _is_basic(node):
        return basic_shapes(node)
    require(len(node.inputs) in (20, 24) and len(node.outputs) == 1, "it needs 20 or 24 inputs and 1 output")
    x, lstm = node.inputs[0], lstm_operands(node)
    require_type(x, "FLOAT32 INT8")
    _check_cell(node, lstm, x)
    shapes = output_shapes(node, lstm.outputs)
    if x.type == "INT8":
        check_integer_form(node, lstm)
    return shapes


@family.op("LSTM", shapes=_shapes, versions=4, inputs=range(1, 25), types="FLOAT32 INT8 UINT8", pure=False)
@family.op(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    shapes=_shapes,
    versions=4,
    inputs=range(1, 25),
    types="FLOAT32 INT8",
    pure=False,
)
def forward_lstm(node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
    if _is_basic(node):
        return basic_lstm(node, *inputs)
    operands, x, lstm = Operands(node, inputs), node.inputs[0], lstm_operands(node)
    step = integer_step(operands, lstm) if x.type == "INT8" else _float_step(operands, lstm, x)
    return [operands.unroll(step, lstm.outputs)]


def _directions(node: Node) -> list[tuple[Lstm, Tensor, Tensor | None]]:
    cells = lstm_operands(node), lstm_operands(node, backward=True)
    inputs = direction_inputs(node, node.optional(39), bool(cells[0].gates["output"].auxiliary_weights))
    return [(lstm, *reads) for lstm, reads in zip(cells, inputs, strict=True)]


def _bidirectional_shapes(node: Node) -> list[Shape]:
    directions = _directions(node)
    for direction in directions:
        _check_cell(node, *direction)
    return output_shapes(node, *(lstm.outputs for lstm, _, _ in directions))


@family.op(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    shapes=_bidirectional_shapes,
    versions=3,
    inputs=range(1, 49),
    types="FLOAT32",
    pure=False,
)
def bidirectional_lstm(node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
    operands = Operands(node, inputs)
    outputs = [
        operands.unroll(_float_step(operands, lstm, x, auxiliary), lstm.outputs, backward=bool(side))
        for side, (lstm, x, auxiliary) in enumerate(_directions(node))
    ]
    return operands.joined(outputs)
