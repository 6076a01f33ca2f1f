"""Passes over shapes and data movement."""

import math

import numpy as np

from delegant import Shape
from delegant_convert.editing import Draft, Op, Value, reference, shapes

_ELEMENTWISE = (shapes.UNARY - {"ERF"}) | shapes.ARITHMETIC


def written_shape(shape: Shape | None) -> list[int] | None:
    """The shape as a constant that RESHAPE takes, which has room for one unknown size."""
    if shape is None or (unknown := sum(size < 0 for size in shape)) > 1 or (unknown and 0 in shape):
        return None
    return [max(size, -1) for size in shape]


def reshaped(draft: Draft, x: Value, shape: Shape | None) -> Value | None:
    if shape is not None and x.shape == shape:
        return x
    if (sizes := written_shape(shape)) is None:
        return None
    result = Value(x.type, shape)
    draft.node("RESHAPE", [x, np.array(sizes, np.int32)], [result])
    return result


def _only_reshapes(op: Op) -> bool:
    if op.name in ("EXPAND_DIMS", "SQUEEZE"):
        return True
    if op.name not in ("TRANSPOSE", "PACK", "SLICE", "STRIDED_SLICE", "TILE", "BROADCAST_TO", "PAD"):
        return False
    before, after = op.inputs[0].shape, op.output.shape
    if before is None or after is None or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return False
    if op.name == "TRANSPOSE":
        order = op.inputs[1].data
        return order is not None and (moved := [a for a in order.tolist() if before[a] != 1]) == sorted(moved)
    return op.name != "STRIDED_SLICE" or (op.inputs[3].data is not None and op.inputs[3].data.min() > 0)


def simplify_reshapes(draft: Draft) -> bool:
    """Gives each change of shape one RESHAPE with a constant operand, so no run computes shapes."""

    def simplify(draft: Draft, op: Op) -> Value | None:
        if op.name != "RESHAPE" and not _only_reshapes(op):
            return None
        x = op.inputs[0]
        if earlier := x.made_by("RESHAPE"):
            x = earlier.inputs[0]
        is_same = x.shape is not None and x.shape == op.output.shape
        is_reshape = op.name == "RESHAPE" and not is_same
        if is_reshape and (op.inputs[1].data is not None or written_shape(op.output.shape) is None):
            return draft.redo(op, [x, op.inputs[1]]) if earlier else None
        return reshaped(draft, x, op.output.shape)

    return draft.rewrite(simplify)


def cancel_transposes(draft: Draft) -> bool:
    """Merges transpositions, moving them past elementwise nodes to meet. Channels-first networks need it."""

    def order_of(value: Value) -> list[int] | None:
        op = value.made_by("TRANSPOSE")
        return op.inputs[1].data.tolist() if op and op.inputs[1].data is not None else None

    def source(value: Value) -> Value:
        return value.producer.inputs[0] if value.producer else value

    def cancel(draft: Draft, op: Op) -> Value | None:
        if op.name == "TRANSPOSE":
            if (first := order_of(op.inputs[0])) is None or (second := order_of(op.output)) is None:
                return None
            order, x = [first[axis] for axis in second], source(op.inputs[0])
            return x if order == sorted(order) else draft.op("TRANSPOSE", x, order)
        if op.name not in _ELEMENTWISE or not (moving := [x for x in op.inputs if x.data is None]):
            return None
        if (shared := order_of(moving[0])) is None or any(order_of(x) != shared for x in moving):
            return None
        if any(x.data is not None and x.rank > len(shared) for x in op.inputs):
            return None
        operands = [source(x) if x.data is None else _untransposed(x.data, shared) for x in op.inputs]
        return draft.op("TRANSPOSE", draft.op(op.name, *operands, **op.options), shared)

    return draft.rewrite(cancel)


def _untransposed(values: np.ndarray, order: list[int]) -> np.ndarray:
    full = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
    return full.transpose(np.argsort(order)) if values.ndim else values


def drop_fills(draft: Draft) -> bool:
    """Replaces a FILL of unknown size, such as a recurrent cell's first state, by a small constant."""
    compact: dict[Value, np.ndarray] = {}  # Values that repeat along their unknown axes, with those cut to 1.

    def drop(draft: Draft, op: Op) -> Value | None:
        if not op.outputs or (shape := op.output.shape) is None:
            return None
        small = [max(size, 1) for size in shape]
        if op.name == "FILL" and op.inputs[1].data is not None and math.prod(small) <= 1 << 16:
            compact[op.output] = np.full(small, op.inputs[1].data)
        if compact.keys().isdisjoint(op.inputs):
            return None
        arrays = [None if x is None else compact.get(x, x.data) for x in op.inputs]
        if all(array is not None for array, x in zip(arrays, op.inputs, strict=True) if x):
            if op.name == "RESHAPE" and np.unique(values := compact[op.inputs[0]]).size == 1:
                compact[op.output] = np.full(small, values.flat[0])
            elif op.name in _ELEMENTWISE or op.name in ("FULLY_CONNECTED", "SPLIT", "SPLIT_V"):
                for value, result in zip(op.outputs, reference.evaluate(op, arrays) or (), strict=False):
                    if result.shape == tuple(max(size, 1) for size in value.shape or ()):
                        compact[value] = result
        elif op.name in shapes.ARITHMETIC or op.name == "SELECT_V2":
            operands = [draft.constant(compact[x]) if x in compact else x for x in op.inputs]
            if shapes.broadcast(*(x.shape or () for x in operands)) == shape:
                return draft.redo(op, operands)
        return None

    return draft.rewrite(drop)


def skip_stacking(draft: Draft) -> bool:
    """Takes items straight from where they were stacked, as for the last step of an unrolled loop."""

    def skip(draft: Draft, op: Op) -> Value | list[Value] | None:
        if op.name not in ("UNPACK", "STRIDED_SLICE") or not (pack := op.inputs[0].made_by("PACK")):
            return None
        if op.name == "UNPACK":
            return list(pack.inputs) if op.options["axis"] == pack.options["axis"] else None
        begin, _, strides = (x.data for x in op.inputs[1:])
        if begin is None or strides is None or pack.options["axis"] or (strides != 1).any():
            return None
        others = (1 << begin.size) - 2
        masks = [
            op.options[f"{name}_mask"] for name in ("shrink_axis", "begin", "end", "ellipsis", "new_axis")
        ]
        is_inside = -len(pack.inputs) <= begin[0] < len(pack.inputs)
        return pack.inputs[begin[0]] if masks == [1, others, others, 0, 0] and is_inside else None

    return draft.rewrite(skip)


def separate_outputs(draft: Draft) -> bool:
    """Copies an output that is also an input, a constant or another output, so each has its own name."""
    before = len(draft.ops)
    for place, value in enumerate(draft.outputs):
        is_carried = not draft.output_names and draft.inputs[place : place + 1] == [value]
        if not is_carried and (value.producer is None or value in draft.outputs[:place]):
            sizes = written_shape(value.shape)
            shape = (
                draft.op("SHAPE", value, type="INT32", out_type="INT32")
                if sizes is None
                else np.array(sizes, np.int32)
            )
            draft.outputs[place] = Value(value.type, value.shape, name=value.name)
            draft.node("RESHAPE", [value, shape], [draft.outputs[place]])
    return len(draft.ops) > before
