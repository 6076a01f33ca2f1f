"""Convolutions: plain, grouped, depthwise and transposed, in two and three dimensions.

Each adds up one product for every tap of the window, over the places where that tap meets the input. So
padding is never made, however far a window reaches.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from delegant import Node, Shape
from delegant.conventions.weights import operands
from delegant.conventions.windows import Axis, window
from delegant_builtins.arithmetic.half import FloatFamily
from delegant_builtins.arithmetic.rules import output_of
from delegant_builtins.arithmetic.values import Array
from delegant_builtins.arithmetic.weighted import check_quantization, check_types, weighted_sum
from delegant_builtins.checks import require, require_rank, require_same_type, require_type

family = FloatFamily()

_TYPES = "FLOAT32 UINT8 INT8 INT16"
_WEIGHT_TYPES = {
    "FLOAT32": "FLOAT32 INT8 UINT8 INT4",
    "UINT8": "UINT8",
    "INT8": "INT8 INT4",
    "INT16": "INT8 INT4",
}
# Converters leave smaller filters in float between dynamic-range layers, whose rounding turns a last bit's
# difference into a whole step. Larger ones are left to BLAS, for speed.
_SMALL_FILTER = 1024


def _check(node: Node, rank: int) -> None:
    x, weights, _, _ = operands(node)
    require_rank(x, rank)
    require_rank(weights, rank)
    require(weights.size and x.shape[-1], f"neither {weights} nor the channels of {x} may be empty")
    require_same_type(x, output_of(node))
    check_types(node, _WEIGHT_TYPES if rank == 4 else {"FLOAT32": "FLOAT32"})
    check_quantization(node)


def _axes(node: Node, sizes: Shape) -> tuple[Axis, ...]:
    """The window over a tensor of that shape. Filters in three dimensions put their taps first."""
    weights = operands(node).weights
    return window(node, sizes[1:-1], weights.shape[1:3] if weights.rank == 4 else weights.shape[:3])


def _forward_shape(node: Node) -> list[Shape]:
    x, weights, _, axis = operands(node)
    return [(x.shape[0], *(a.outputs for a in _axes(node, x.shape)), weights.shape[axis])]


def _conv_2d_shape(node: Node) -> list[Shape]:
    _check(node, 4)
    x, weights = node.inputs[:2]
    groups, rest = divmod(x.shape[3], weights.shape[3])
    require(not rest and weights.shape[0] % groups == 0, f"the channels of {weights} do not fit those of {x}")
    return _forward_shape(node)


def _depthwise_shape(node: Node) -> list[Shape]:
    _check(node, 4)
    x, weights = node.inputs[:2]
    fits = weights.shape[0] == 1 and weights.shape[3] % x.shape[3] == 0
    require(fits, f"{weights} must be [1, height, width, a multiple of {x.shape[3]}]")
    return _forward_shape(node)


def _conv_3d_shape(node: Node) -> list[Shape]:
    _check(node, 5)
    x, weights = node.inputs[:2]
    require(weights.shape[3] == x.shape[4], f"the channels of {weights} do not fit those of {x}")
    return _forward_shape(node)


def _transposed_shape(node: Node) -> list[Shape]:
    rank = 4 if node.op == "TRANSPOSE_CONV" else 5
    _check(node, rank)
    wanted, (x, weights, _, axis) = node.inputs[0], operands(node)
    require(weights.shape[-1] == x.shape[-1], f"the channels of {weights} do not fit those of {x}")
    require_type(wanted, "INT32")
    require(wanted.shape == (rank,), f"{wanted} must hold {rank} sizes")
    shape = tuple(wanted.value.tolist())
    source = (shape[0], *(a.outputs for a in _axes(node, shape)), x.shape[-1])
    fits = source == x.shape and shape[-1] == weights.shape[axis]
    require(fits, f"an output of shape {list(shape)} does not fit {x} and {weights}")
    return [shape]


def _taps(axes: Sequence[Axis]) -> Iterator[tuple[Shape, tuple[slice, ...], tuple[slice, ...]]]:
    """Each tap, with indices for the windows in which it meets the input and for the places that it meets."""
    for overlaps in itertools.product(*(axis.overlaps() for axis in axes)):
        tap, windows, places = zip(*overlaps, strict=True)
        yield tap, (slice(None), *windows), (slice(None), *places)


def _gather(node: Node, x: Array, product: Callable[[Array, Shape], Array]) -> Array:
    axes = _axes(node, x.shape)
    if all(axis.taps == axis.stride == 1 for axis in axes):
        return product(x, (0,) * len(axes))
    sums = np.zeros(node.outputs[0].shape, x.dtype)
    for tap, windows, places in _taps(axes):
        sums[windows] += product(x[places], tap)
    return sums


def _scatter(node: Node, x: Array, product: Callable[[Array, Shape], Array]) -> Array:
    sums = np.zeros(node.outputs[0].shape, x.dtype)
    for tap, windows, places in _taps(_axes(node, sums.shape)):
        sums[places] += product(x[windows], tap)
    return sums


def _mix(x: Array, matrix: Array) -> Array:
    """Mixes channels by an [outputs, inputs] matrix, in groups if `x` has more channels than that."""
    (outputs, inputs), pixels = matrix.shape, math.prod(x.shape[:-1])
    groups = x.shape[-1] // inputs
    mixed = x.reshape(pixels, groups, inputs).swapaxes(0, 1) @ matrix.reshape(groups, -1, inputs).swapaxes(
        1, 2
    )
    return mixed.swapaxes(0, 1).reshape(*x.shape[:-1], outputs)


def _gather_in_order(node: Node, x: Array, weights: Array) -> Array:
    """A convolution that adds its products one by one, in LiteRT's order, and so rounds exactly alike."""
    (outputs, *_, inputs), sums = weights.shape, np.zeros(node.outputs[0].shape, x.dtype)
    groups = x.shape[3] // inputs
    by_input = [x[..., channel::inputs] for channel in range(inputs)]
    if 1 < groups < outputs:
        by_input = [values.repeat(outputs // groups, 3) for values in by_input]
    for tap, windows, places in _taps(_axes(node, x.shape)):
        for channel, values in enumerate(by_input):
            sums[windows] += values[places] * weights[:, *tap, channel]
    return sums


@family.op("CONV_2D", shapes=_conv_2d_shape, versions=8, inputs=range(2, 4), types=_TYPES)
def conv_2d(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    def contract(x: Array, weights: Array) -> Array:
        if weights.size < _SMALL_FILTER and operands(node).kind == "float":
            return _gather_in_order(node, x, weights)
        return _gather(node, x, lambda part, tap: _mix(part, weights[:, *tap]))

    return weighted_sum(node, x, weights, bias, contract)


@family.op("DEPTHWISE_CONV_2D", shapes=_depthwise_shape, versions=7, inputs=range(2, 4), types=_TYPES)
def depthwise_conv_2d(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    return weighted_sum(node, x, weights, bias, lambda x, w: _gather_in_order(node, x, w.swapaxes(0, 3)))


@family.op("CONV_3D", shapes=_conv_3d_shape, inputs=range(2, 4), types="FLOAT32")
def conv_3d(node: Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    def contract(x: Array, weights: Array) -> Array:
        return _gather(node, x, lambda part, tap: _mix(part, weights[tap].T))

    return weighted_sum(node, x, weights, bias, contract)


@family.op(
    "TRANSPOSE_CONV", shapes=_transposed_shape, versions=5, inputs=range(3, 5), types=_TYPES, typed_input=2
)
def transpose_conv(node: Node, shape: Array, weights: Array, x: Array, bias: Array | None = None) -> Array:
    def contract(x: Array, weights: Array) -> Array:
        return _scatter(node, x, lambda part, tap: _mix(part, weights[:, *tap]))

    return weighted_sum(node, x, weights, bias, contract)


@family.op("CONV_3D_TRANSPOSE", shapes=_transposed_shape, inputs=range(3, 5), types="FLOAT32", typed_input=2)
def conv_3d_transpose(node: Node, shape: Array, weights: Array, x: Array, bias: Array | None = None) -> Array:
    def contract(x: Array, weights: Array) -> Array:
        return _scatter(node, x, lambda part, tap: _mix(part, weights[tap]))

    return weighted_sum(node, x, weights, bias, contract)
