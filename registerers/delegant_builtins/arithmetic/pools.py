"""Pools. Padding takes no part in them, not even in the count that divides an average."""

import numpy as np

from delegant import Node, Shape
from delegant.conventions.fixed_point import divide_half_away
from delegant.conventions.quantization import stored_range
from delegant.conventions.windows import Axis, window
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import QUANTIZED, output_of, require_scales_or_none
from delegant_builtins.arithmetic.values import Array, activated
from delegant_builtins.checks import require_rank, require_same_type

family = FloatFamily()


def _axes(node: Node) -> tuple[Axis, ...]:
    return window(
        node, node.inputs[0].shape[1:3], (node.options["filter_height"], node.options["filter_width"])
    )


def _pool_shape(node: Node) -> list[Shape]:
    x = node.inputs[0]
    require_rank(x, 4)
    require_same_type(x, output_of(node))
    require_scales_or_none(x, output_of(node))
    return [(x.shape[0], *(axis.outputs for axis in _axes(node)), x.shape[3])]


def _pooled(node: Node, x: Array, combine: np.ufunc, start: float) -> Array:
    """Pools down the rows, then along them."""
    for axis in _axes(node):
        result = np.full((len(x), axis.outputs, *x.shape[2:]), start, x.dtype)
        for _, windows, places in axis.overlaps():
            combine(result[:, windows], x[:, places], out=result[:, windows])
        x = result.swapaxes(1, 2)
    return x


def _average(node: Node, x: Array) -> Array:
    counts = np.outer(*(axis.counts() for axis in _axes(node)))[..., None]
    if x.dtype == np.float32:
        return _pooled(node, x, np.add, 0) / counts.astype(np.float32)
    return divide_half_away(_pooled(node, x.astype(np.int64), np.add, 0), counts)


@family.op("AVERAGE_POOL_2D", shapes=_pool_shape, versions=3, types=f"FLOAT32 {QUANTIZED}")
def average_pool_2d(node: Node, x: Array) -> Array:
    return activated(node, _average(node, x))


@family.op("L2_POOL_2D", shapes=_pool_shape, types="FLOAT32")
def l2_pool_2d(node: Node, x: Array) -> Array:
    return activated(node, np.sqrt(_average(node, x * x)))


@family.op("MAX_POOL_2D", shapes=_pool_shape, versions=3, types=f"FLOAT32 {QUANTIZED}")
def max_pool_2d(node: Node, x: Array) -> Array:
    lowest = float(np.finfo(np.float32).min) if x.dtype == np.float32 else stored_range(node.inputs[0])[0]
    return activated(node, _pooled(node, x, np.fmax, lowest))
