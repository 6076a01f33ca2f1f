"""Image resizing."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions.fixed_point import round_half_away
from delegant.conventions.resize import bilinear_samples, nearest_samples
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import QUANTIZED, output_of
from delegant_builtins.arithmetic.values import Array
from delegant_builtins.checks import require, require_rank, require_same_type, require_type
from delegant_builtins.family import like_input

family = FloatFamily()


def _resized_shape(node: Node) -> list[Shape]:
    x, size = node.inputs
    require_rank(x, 4)
    require_same_type(x, output_of(node))
    require_type(size, "INT32")
    require(size.shape == (2,), f"{size} must hold a height and a width")
    require(min(x.shape[1:3]), f"{x} has no pixels")
    height, width = size.value.tolist()
    require(min(height, width) > 0, f"the new size {height} by {width} must be positive")
    return [(x.shape[0], height, width, x.shape[3])]


def _bilinear_shape(node: Node) -> list[Shape]:
    both = node.options["align_corners"] and node.options["half_pixel_centers"]
    require(not both, "align_corners and half_pixel_centers exclude each other")
    return _resized_shape(node)


@family.op(
    "RESIZE_NEAREST_NEIGHBOR",
    shapes=_resized_shape,
    versions=4,
    inputs=2,
    types=f"FLOAT32 {QUANTIZED} INT32 BOOL",
    output_types=like_input,
)
def resize_nearest_neighbor(node: Node, x: Array, size: Array) -> Array:
    return x[:, nearest_samples(node, 1)[:, None], nearest_samples(node, 2)]


@family.op(
    "RESIZE_BILINEAR",
    shapes=_bilinear_shape,
    versions=4,
    inputs=2,
    types=f"FLOAT32 {QUANTIZED}",
    output_types=like_input,
)
def resize_bilinear(node: Node, x: Array, size: Array) -> Array:
    """Signed integers blend exactly, in float64. Uint8 blends in float32, so the terms' order counts."""
    rows, columns = bilinear_samples(node, 1), bilinear_samples(node, 2)
    values = x.astype(np.float64 if x.dtype.kind == "i" else np.float32, copy=False)
    down, across = rows.weights[:, None, None], columns.weights[:, None]
    blend: Array = sum(
        values[:, row[:, None], column] * row_weight * column_weight
        for column, column_weight in ((columns.lower, 1 - across), (columns.upper, across))
        for row, row_weight in ((rows.lower, 1 - down), (rows.upper, down))
    )
    if x.dtype == np.float32:
        return blend
    return (blend + 0.5 if x.dtype == np.uint8 else round_half_away(blend)).astype(x.dtype)
