"""The plain recurrent cell: one step, a sequence, or a sequence in both directions."""

from typing import NamedTuple

import numpy as np

from delegant import Node, Shape, Tensor
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.sequence.recurrence import (
    WEIGHT_TYPES,
    Operands,
    batch_size,
    direction_inputs,
    output_shapes,
    require_operand,
    require_state,
    require_weights,
)

family = Family()


class _Direction(NamedTuple):
    x: Tensor
    auxiliary: Tensor | None
    auxiliary_weights: Tensor | None
    weights: Tensor
    recurrent_weights: Tensor
    bias: Tensor
    state: Tensor


def _directions(node: Node) -> list[_Direction]:
    if len(node.inputs) == 5:
        return [_Direction(node.inputs[0], None, None, *node.inputs[1:])]
    auxiliary, forward, backward = map(node.optional, (9, 10, 11))
    require(bool(forward) == bool(backward), "both directions or neither must have auxiliary weights")
    inputs = direction_inputs(node, auxiliary, bool(forward))
    return [
        _Direction(*inputs[0], forward, *node.inputs[1:5]),
        _Direction(*inputs[1], backward, *node.inputs[5:9]),
    ]


def _shapes(node: Node) -> list[Shape]:
    batch, type, directions = batch_size(node), node.inputs[1].type, _directions(node)
    require_type(node.inputs[1], WEIGHT_TYPES)
    for x, auxiliary, auxiliary_weights, weights, recurrent_weights, bias, state in directions:
        require_rank(weights, 2)
        units = weights.shape[0]
        require_weights(weights, type, units, x.shape[-1])
        require_weights(recurrent_weights, type, units, units)
        if auxiliary:
            require_weights(auxiliary_weights, type, units, auxiliary.shape[-1])
        require_operand(bias, "FLOAT32", units)
        require_state(state, "FLOAT32", batch, units)
    return output_shapes(node, *(direction.bias.size for direction in directions))


def _run(operands: Operands, cell: _Direction, backward: bool = False) -> np.ndarray:
    driven = operands[cell.bias] + operands.product(operands.sequence(cell.x), cell.weights)
    if cell.auxiliary and cell.auxiliary_weights:
        driven += operands.product(operands.sequence(cell.auxiliary), cell.auxiliary_weights)
    state = operands.state(cell.state, cell.bias.size)

    def step(time: int) -> np.ndarray:
        state[...] = operands.activate(driven[time] + operands.product(state, cell.recurrent_weights))
        return state

    return operands.unroll(step, cell.bias.size, backward)


@family.op("RNN", shapes=_shapes, versions=3, inputs=5, types="FLOAT32", pure=False)
@family.op("UNIDIRECTIONAL_SEQUENCE_RNN", shapes=_shapes, versions=3, inputs=5, types="FLOAT32", pure=False)
def rnn(node: Node, *inputs: np.ndarray) -> np.ndarray:
    return _run(Operands(node, inputs), _directions(node)[0])


@family.op(
    "BIDIRECTIONAL_SEQUENCE_RNN", shapes=_shapes, versions=3, inputs=range(9, 13), types="FLOAT32", pure=False
)
def bidirectional_rnn(node: Node, *inputs: np.ndarray) -> list[np.ndarray]:
    operands, (forward, backward) = Operands(node, inputs), _directions(node)
    # With 8-bit weights and time first, LiteRT goes through the whole sequence once for each of its steps.
    repeats = node.options["time_major"] and forward.weights.type != "FLOAT32" and forward.x.size
    for _ in range(forward.x.shape[0] if repeats else 1):
        directions = [_run(operands, forward), _run(operands, backward, backward=True)]
    return operands.joined(directions)
