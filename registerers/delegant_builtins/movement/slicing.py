"""Operators that read or write one box of a tensor."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions.indexing import slice_spans, sliced_shape
from delegant_builtins.checks import require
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
    return x[*box, ...].reshape(node.outputs[0].shape)
