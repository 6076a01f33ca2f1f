"""Operators that join tensors along an axis, or cut one apart."""

from itertools import accumulate

import numpy as np

from delegant import Node, Shape, Tensor
from delegant.conventions.indexing import split_axis
from delegant_builtins.checks import checked_axis, require, require_same_type
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    ANY_VALUE,
    INDEX,
    MANY,
    affine,
    moved,
    require_same_quantization,
    require_shape,
    require_single,
    with_size,
)

family = Family()


def first_part(node: Node) -> Tensor:
    require(None not in node.inputs, "none of its inputs may be absent")
    require_same_type(moved(node), *node.inputs)
    return node.inputs[0]


def concatenation_shapes(node: Node) -> list[Shape]:
    first, output = first_part(node), node.outputs[0]
    require(node.options["fused_activation_function"] == "NONE", "it cannot have a fused activation")
    if first.type == "INT8":
        require_same_quantization(output, *node.inputs)
    elif first.type == "INT16":
        require(not any(affine(t)[1] for t in (output, *node.inputs)), "INT16 zero points must be 0")
    elif first.type == "UINT8" and not affine(output)[0] > 0:
        require_same_quantization(output, *node.inputs)
    shapes = [part.shape or (1,) for part in node.inputs]  # Scalars are joined into a vector.
    axis = checked_axis(node.options["axis"], len(shapes[0]))
    for part, shape in zip(node.inputs, shapes, strict=True):
        if part.rank != first.rank or with_size(shape, axis) != with_size(shapes[0], axis):
            raise ValueError(f"{part} and {first} may differ only along axis {axis}")
    return [with_size(shapes[0], axis, sum(shape[axis] for shape in shapes))]


def rescaled(x: np.ndarray, source: Tensor, output: Tensor) -> np.ndarray:
    """UINT8 values in the output's quantization, with each step rounded to float32 as in LiteRT."""
    (scale, zero), (output_scale, output_zero) = affine(source), affine(output)
    if (scale, zero) == (output_scale, output_zero):
        return x
    factor = np.float32(scale) * (np.float32(1) / np.float32(output_scale))
    steps = (np.arange(256, dtype=np.float32) * factor + np.float32(-zero) * factor).astype(np.float64)
    table: np.ndarray = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + output_zero, 0, 255)
    return table.astype(np.uint8).take(x)


@family.op("CONCATENATION", shapes=concatenation_shapes, versions=7, inputs=range(1, MANY), types=ANY_VALUE)
def concatenation(node: Node, *parts: np.ndarray) -> np.ndarray:
    if (output := node.outputs[0]).type == "UINT8":
        parts = tuple(rescaled(x, source, output) for x, source in zip(parts, node.inputs, strict=True))
    return np.concatenate([np.atleast_1d(part) for part in parts], node.options["axis"])


def pack_shapes(node: Node) -> list[Shape]:
    first, count = first_part(node), node.options["values_count"]
    require(len(node.inputs) == count, f"it has {len(node.inputs)} inputs, and its options say {count}")
    require_same_quantization(node.outputs[0], *node.inputs)
    for part in node.inputs:
        require_shape(part, first.shape)
    axis = checked_axis(node.options["axis"], first.rank + 1)
    return [(*first.shape[:axis], count, *first.shape[axis:])]


@family.op("PACK", shapes=pack_shapes, versions=5, inputs=range(1, MANY), types=ANY_VALUE)
def pack(node: Node, *parts: np.ndarray) -> np.ndarray:
    return np.stack(parts, node.options["axis"])


def piece_count(node: Node, option: str) -> int:
    count = len(node.outputs)
    require(
        0 < count == node.options[option], f"it has {count} outputs, and {option} is {node.options[option]}"
    )
    return count


def unpack_shapes(node: Node) -> list[Shape]:
    source, count, axis = moved(node), piece_count(node, "num"), split_axis(node)
    require_same_quantization(source, *node.outputs)
    require(source.shape[axis] == count, f"axis {axis} of {source} must have size {count}")
    return [with_size(source.shape, axis)] * count


@family.op("UNPACK", shapes=unpack_shapes, versions=6, types=ANY_VALUE)
def unpack(node: Node, x: np.ndarray) -> list[np.ndarray]:
    return list(np.moveaxis(x, split_axis(node), 0))


def split_shapes(node: Node) -> list[Shape]:
    source, count = moved(node, 1), piece_count(node, "num_splits")
    require_single(node.inputs[0], INDEX)
    axis = split_axis(node)
    require(source.shape[axis] % count == 0, f"axis {axis} of {source} has no {count} equal parts")
    return [with_size(source.shape, axis, source.shape[axis] // count)] * count


@family.op("SPLIT", shapes=split_shapes, versions=5, inputs=2, types=ANY_VALUE, typed_input=1)
def split(node: Node, _: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, len(node.outputs), split_axis(node))


def split_v_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_shape(node.inputs[1], (piece_count(node, "num_splits"),), INDEX)
    require_single(node.inputs[2], INDEX)
    axis, wanted = split_axis(node), node.inputs[1].value.tolist()
    lengths = list(wanted)
    if -1 in wanted:
        lengths[wanted.index(-1)] = source.shape[axis] - (sum(wanted) + 1)
    if min(lengths) < 0 or sum(lengths) != source.shape[axis]:
        raise ValueError(f"axis {axis} of {source} cannot be cut into sizes {wanted}")
    return [with_size(source.shape, axis, length) for length in lengths]


@family.op("SPLIT_V", shapes=split_v_shapes, versions=3, inputs=3, types=ANY_VALUE)
def split_v(node: Node, x: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
    axis = split_axis(node)
    return np.split(x, list(accumulate(piece.shape[axis] for piece in node.outputs[:-1])), axis)
