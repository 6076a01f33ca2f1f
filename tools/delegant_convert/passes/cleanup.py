"""Passes that are sound for any model, float or quantized."""

import numpy as np

from delegant_convert.editing import Draft, Op, Value, reference

# A fold must not turn a few numbers into a huge constant, as it would for FILL or TILE.
_GROWTH, _ALLOWANCE = 2, 1 << 16


def folded(op: Op) -> list[Value] | None:
    """The op's results as constants, if its inputs are constants and the results are not much larger."""
    if any(value.type == "RESOURCE" for value in op.outputs):
        return None
    size = 0
    for value in op.present_inputs:
        if value.data is None or value.sparsity:
            return None
        size += value.data.size
    arrays = [None if value is None else value.data for value in op.inputs]
    results = reference.evaluate(op, arrays, _ALLOWANCE + _GROWTH * size)
    if results is None:
        return None
    return [
        Value(value.type, data.shape, data, value.name, value.quantization)
        for value, data in zip(op.outputs, results, strict=True)
    ]


def fold_constants(draft: Draft) -> bool:
    """Runs the nodes whose inputs are all constant, with the reference kernels."""
    return draft.rewrite(lambda _, op: folded(op))


def drop_dead_nodes(draft: Draft) -> bool:
    return draft.prune()


def share_buffers(draft: Draft) -> bool:
    """Makes equal constants one tensor. The writer also shares the bytes of those that differ in shape."""
    seen: dict[object, list[Value]] = {}
    changed = False
    for value in dict.fromkeys(value for op in draft.ops for value in op.present_inputs):
        if value.data is None or value.is_variable or value.sparsity or value.quantization:
            continue
        if value.dtype.hasobject or value in draft.inputs or value in draft.outputs:
            continue
        # The first few elements tell nearly all weights apart, without reading the rest.
        similar = seen.setdefault((value.type, value.shape, value.data.flat[:16].tobytes()), [])
        if twin := next((other for other in similar if _same_bytes(other.value, value.data)), None):
            draft.replace(value, twin)
            changed = True
        else:
            similar.append(value)
    return changed


def _same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    return a.size <= 16 or a.tobytes() == b.tobytes()
