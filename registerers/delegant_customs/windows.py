"""MediaPipe's transposed convolution, and its pair of a max pool and the inverse.

The pool tells where each maximum lay in its window as MediaPipe defines it: a float that counts along rows,
plus 0.1. LiteRT's default delegate passes the bits of an integer between the two, which mean nothing outside.
"""

import numpy as np

from delegant import Host, Node, Registry, Shape
from delegant.conventions.mediapipe import as_transpose_conv, pool_options
from delegant.conventions.quantization import ACTIVATION_BOUNDS
from delegant.conventions.windows import Axis, slide
from delegant_customs.checks import require, require_rank, require_types

_MOST_TAPS = 1 << 16


def register(registry: Registry) -> None:
    for name, shapes, kernel in (
        ("Convolution2DTransposeBias", _transpose_shapes, TransposeConv),
        ("MaxPoolingWithArgmax2D", _pool_shapes, max_pool),
        ("MaxUnpooling2D", _unpool_shapes, max_unpool),
    ):
        uses_host = kernel is TransposeConv
        registry.op(name, shapes=shapes, types=["FLOAT32"], pure=True, uses_host=uses_host)(kernel)


def _transpose_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"] * 3, ["FLOAT32"])
    x, weights, bias = node.inputs
    require_rank(x, 4)
    require_rank(weights, 4)
    require(weights.size and min(x.shape[1:3]), f"neither {weights} nor an image of {x} may be empty")
    require(weights.shape[3] == x.shape[3], f"{weights} must take the channels of {x}")
    require(bias.shape == weights.shape[:1], f"{bias} must have one value for each filter of {weights}")
    return [as_transpose_conv(node).outputs[0].shape]


class TransposeConv:
    def __init__(self, node: Node, host: Host) -> None:
        self._host = host

    def __call__(self, node: Node, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        builtin = as_transpose_conv(node)
        return self._host.evaluate(builtin, builtin.inputs[0].data, weights, x, bias)


def _axes(node: Node, height: int, width: int, padding: str | None = None) -> tuple[Axis, Axis]:
    options = pool_options(node)
    taps = options["filter_height"], options["filter_width"]
    require(taps[0] * taps[1] <= _MOST_TAPS, f"a window of {list(taps)} is past the limit of 2**16 values")
    return (
        slide(height, taps[0], options["stride_h"], 1, padding or options["padding"]),
        slide(width, taps[1], options["stride_w"], 1, padding or options["padding"]),
    )


def _pool_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"], ["FLOAT32"] * 2)
    require_rank(node.inputs[0], 4)
    batch, height, width, channels = node.inputs[0].shape
    rows, columns = _axes(node, height, width)
    return [(batch, rows.outputs, columns.outputs, channels)] * 2


def max_pool(node: Node, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = _axes(node, *x.shape[1:3])
    margins = [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
    padded, shape = np.pad(x, margins, constant_values=-np.inf), node.outputs[0].shape
    best, places = np.full(shape, np.finfo(np.float32).min), np.zeros(shape, np.int32)
    for place in range(rows.taps * columns.taps):
        row, column = divmod(place, columns.taps)
        values = padded[:, row :: rows.stride, column :: columns.stride][:, : shape[1], : shape[2]]
        np.maximum(places, (values > best) * np.int32(place), out=places)
        np.fmax(best, values, out=best)
    if bounds := ACTIVATION_BOUNDS.get(pool_options(node)["fused_activation_function"]):
        best = np.clip(best, *bounds)
    return best, places.astype(np.float32) + 0.1


def _unpool_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"] * 2, ["FLOAT32"])
    x, indices = node.inputs
    require_rank(x, 4)
    require(indices.shape == x.shape, f"{indices} must have the shape of {x}")
    rows, columns = _axes(node, 0, 0, "SAME")
    require(
        (rows.stride, columns.stride) == (rows.taps, columns.taps), "its strides must be the window's sizes"
    )
    return [(x.shape[0], x.shape[1] * rows.taps, x.shape[2] * columns.taps, x.shape[3])]


def max_unpool(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    height, width = (axis.taps for axis in _axes(node, 0, 0, "SAME"))
    is_inside = (indices > -1) & (indices < height * width)
    require(is_inside.all(), f"an index is out of range for a window of {height} by {width}")
    places = np.arange(height * width, dtype=np.int32).reshape(height, width)
    is_hit = indices.astype(np.int32)[:, :, None, :, None] == places[:, None, :, None]
    return np.where(is_hit, x[:, :, None, :, None], 0).reshape(node.outputs[0].shape)
