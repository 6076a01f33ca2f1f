"""Operators that add a border, or gaps between values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from delegant import Node, Shape
from delegant.conventions.indexing import Span, pad_widths, stored_zero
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


class Spreading(NamedTuple):
    """How one axis is spaced out. A negative margin crops."""

    before: int
    after: int
    step: int

    def size(self, original: int) -> int:
        return self.before + (original and (original - 1) * self.step + 1) + self.after

    def source_and_target(self, original: int) -> tuple[slice, slice]:
        """The values that are kept, and where they go."""
        first = max(0, -(self.before // self.step))
        stop = max(first, min(original, -((self.before - self.size(original)) // self.step)))
        target = Span(self.before + first * self.step, self.step, stop - first)
        return slice(first, stop), target.as_slice()


def spread_shape(shape: Shape, axes: Sequence[Spreading]) -> Shape:
    require(all(axis.step > 0 for axis in axes), "the distance between neighbours must be at least 1")
    return tuple(axis.size(size) for axis, size in zip(axes, shape, strict=True))


def spread(x: np.ndarray, axes: Sequence[Spreading], fill: np.ndarray) -> np.ndarray:
    result = np.full(spread_shape(x.shape, axes), fill.reshape(()))
    boxes = [axis.source_and_target(size) for axis, size in zip(axes, x.shape, strict=True)]
    result[*(target for _, target in boxes)] = x[*(source for source, _ in boxes)]
    return result


def dilations(node: Node) -> list[Spreading]:
    return [Spreading(0, 0, step) for step in node.inputs[1].value.tolist()]


def dilate_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_shape(node.inputs[1], (source.rank,), "INT32")
    require_single(node.inputs[2], source.type)
    return [spread_shape(source.shape, dilations(node))]


@family.op("DILATE", shapes=dilate_shapes, inputs=3, types=FIXED_SIZE)
def dilate(node: Node, x: np.ndarray, _: np.ndarray, fill: np.ndarray) -> np.ndarray:
    return spread(x, dilations(node), fill)


def stablehlo_paddings(node: Node) -> list[Spreading]:
    vectors = [node.options[name] for name in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    require(
        {*map(len, vectors)} == {node.inputs[0].rank}, "each of its paddings needs one value for each axis"
    )
    return [Spreading(before, after, gap + 1) for before, after, gap in zip(*vectors, strict=True)]


def stablehlo_pad_shapes(node: Node) -> list[Shape]:
    source = moved(node)
    require_single(node.inputs[1], source.type)
    shape = spread_shape(source.shape, stablehlo_paddings(node))
    return [shape if min(shape, default=1) > 0 else (0,) * source.rank]  # LiteRT empties every axis.


@family.op("STABLEHLO_PAD", shapes=stablehlo_pad_shapes, inputs=2, types=FIXED_SIZE)
def stablehlo_pad(node: Node, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    if not node.outputs[0].size:
        return np.empty(node.outputs[0].shape, x.dtype)
    return spread(x, stablehlo_paddings(node), fill)
