"""Operators that read or write one box of a tensor."""

import operator

import numpy as np

from delegant import Node, Shape
from delegant.conventions.indexing import slice_spans, sliced_shape
from delegant_builtins.checks import require, require_same_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import ANY_VALUE, INDEX, moved, require_shape

family = Family()


def slice_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    for operand in node.inputs[1:]:
        require_shape(operand, (source.rank,), INDEX)
    return [sliced_shape(node)]


def strided_slice_shapes(node: Node) -> list[Shape]:
    moved(node)
    entries = node.inputs[1].size
    require(entries < 32, f"the masks have no room for {entries} entries")
    for operand in node.inputs[1:]:
        require_shape(operand, (entries,), "INT32")
    return [sliced_shape(node)]


@family.op("SLICE", shapes=slice_shapes, versions=8, inputs=3, types=ANY_VALUE)
@family.op("STRIDED_SLICE", shapes=strided_slice_shapes, versions=8, inputs=4, types=ANY_VALUE)
def take_slice(node: Node, x: np.ndarray, *operands: np.ndarray) -> np.ndarray:
    box = [span.as_slice() for span in slice_spans(node, *operands)]
    return np.asarray(x[tuple(box)], x.dtype).reshape(node.outputs[0].shape)


def update_slice_shapes(node: Node) -> list[Shape]:
    source, update, starts = moved(node), *node.inputs[1:]
    require_same_type(source, update)
    require_shape(starts, (source.rank,), INDEX)
    fits = update.rank == source.rank and all(map(operator.le, update.shape, source.shape))
    require(fits, f"{update} does not fit into {source}")
    return [source.shape]


@family.op("DYNAMIC_UPDATE_SLICE", shapes=update_slice_shapes, versions=6, inputs=3, types=ANY_VALUE)
def update_slice(node: Node, x: np.ndarray, update: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A box that sticks out is no error: the operator defines it to move back inside."""
    starts = starts.clip(0, np.subtract(x.shape, update.shape, dtype=np.int64, casting="unsafe"))
    result = x.copy()
    result[*(slice(at, at + size) for at, size in zip(starts, update.shape, strict=True))] = update[()]
    return result
