"""Which input samples each output of RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR reads, along one axis."""

from typing import NamedTuple

import numpy as np

from delegant.conventions.fixed_point import round_half_away
from delegant.model.graph import Node

WEIGHT_BITS = 10


class Samples(NamedTuple):
    """Output i is `input[lower[i]] * (1 - weights[i]) + input[upper[i]] * weights[i]`."""

    lower: np.ndarray
    upper: np.ndarray
    weights: np.ndarray  # Float32. Before the first sample they are negative, and both indices are 0.


def _ratio(node: Node, axis: int) -> tuple[int, int]:
    size, outputs = node.inputs[0].shape[axis], node.outputs[0].shape[axis]
    return (size - 1, outputs - 1) if node.options["align_corners"] and outputs > 1 else (size, outputs)


def _positions(node: Node, axis: int) -> np.ndarray:
    size, outputs = _ratio(node, axis)
    centers = (
        np.arange(node.outputs[0].shape[axis], dtype=np.float32) + node.options["half_pixel_centers"] / 2
    )
    return np.asarray(centers * (np.float32(size) / np.float32(outputs)))


def nearest_samples(node: Node, axis: int) -> np.ndarray:
    """The input's index for each output along `axis`, which is 1 or 2."""
    rounding = round_half_away if node.options["align_corners"] else np.floor
    indices = rounding(_positions(node, axis)).astype(np.int64)
    return np.asarray(np.minimum(indices, node.inputs[0].shape[axis] - 1))


def bilinear_samples(node: Node, axis: int) -> Samples:
    """For int8 and int16, LiteRT steps through the input in whole multiples of 2 ** -WEIGHT_BITS."""
    half_pixel, one = node.options["half_pixel_centers"], 1 << WEIGHT_BITS
    if node.inputs[0].type in ("INT8", "INT16"):
        size, outputs = _ratio(node, axis)
        step = (size * one + outputs // 2) // outputs
        positions = (
            np.arange(node.outputs[0].shape[axis]) * step + half_pixel * (step // 2 - one // 2)
        ) / one
    else:
        positions = _positions(node, axis) - half_pixel / 2
    last = node.inputs[0].shape[axis] - 1
    lower, upper = (np.clip(side(positions).astype(np.int64), 0, last) for side in (np.floor, np.ceil))
    return Samples(lower, upper, (positions - lower).astype(np.float32))
