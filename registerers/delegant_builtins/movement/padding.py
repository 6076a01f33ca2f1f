"""Operators that add a border."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from delegant import Node, Shape
from delegant.conventions.indexing import pad_widths, stored_zero
from delegant_builtins.checks import require
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import (
    FIXED_SIZE,
    INDEX,
    moved,
    require_same_quantization,
    require_shape,
    require_single,
)

family = Family()


def padded_shape(shape: Shape, widths: Sequence[Sequence[int]]) -> Shape:
    return tuple(size + sum(pair) for size, pair in zip(shape, widths, strict=True))


def padded(x: np.ndarray, widths: Sequence[Sequence[int]], fill: ArrayLike) -> np.ndarray:
    result = np.full(padded_shape(x.shape, widths), fill, x.dtype)
    result[*(slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True))] = x
    return result


def pad_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_shape(node.inputs[1], (source.rank, 2), f"{INDEX} INT16 INT8 BOOL")
    if fill := node.optional(2):
        require_single(fill, source.type)
        if source.type in ("UINT8", "INT8", "INT16"):
            require_same_quantization(node.outputs[0], fill)
    else:
        stored_zero(node)
    return [padded_shape(source.shape, pad_widths(node))]


@family.op("PAD", shapes=pad_shapes, versions=6, inputs=range(2, 4), types=FIXED_SIZE)
@family.op("PADV2", shapes=pad_shapes, versions=6, inputs=range(2, 4), types=FIXED_SIZE)
def pad(node: Node, x: np.ndarray, _: np.ndarray, fill: np.ndarray | None = None) -> np.ndarray:
    return padded(x, pad_widths(node), stored_zero(node) if fill is None else fill.reshape(()))


def mirror_pad_shapes(node: Node) -> list[Shape]:
    source, mode = moved(node), node.options["mode"]
    require(mode in ("REFLECT", "SYMMETRIC"), f"mode {mode} is unknown")
    require_same_quantization(source, *node.outputs)
    require_shape(node.inputs[1], (source.rank, 2), INDEX)
    widths = pad_widths(node)
    for size, pair in zip(source.shape, widths, strict=True):
        if max(pair) > max(size - (mode == "REFLECT"), 0):
            raise ValueError(f"an axis of size {size} is too short to mirror {max(pair)} values")
    return [padded_shape(source.shape, widths)]


@family.op("MIRROR_PAD", shapes=mirror_pad_shapes, versions=3, inputs=2, types=FIXED_SIZE)
def mirror_pad(node: Node, x: np.ndarray, _: np.ndarray) -> np.ndarray:
    if not x.ndim:
        return x
    return np.pad(x, pad_widths(node), "reflect" if node.options["mode"] == "REFLECT" else "symmetric")
