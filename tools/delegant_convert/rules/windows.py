"""Convolutions, pools and resizing. The format keeps channels last, so other layouts are transposed."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from delegant_convert.editing import Value
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import builtin as rules
from delegant_convert.sources.graph import SourceNode


def _layout(node: SourceNode) -> list[int]:
    """The order of axes that puts the channels last."""
    layout = node.get("data_format", "NHWC")
    if layout not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise ValueError(f"the data format {layout} is not supported")
    return [0, *range(2, len(layout)), 1] if layout[1] == "C" else list(range(len(layout)))


def channels_last(position: int = 0) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Makes a rule see input `position`, and give its result, with the channels last."""

    def decorate(rule: Callable[..., Value]) -> Callable[..., Value]:
        @wraps(rule)
        def transposing(graph: Emitter, node: SourceNode, *inputs: Value) -> Value:
            order, operands = _layout(node), list(inputs)
            operands[position] = graph.transpose(operands[position], order)
            return graph.transpose(rule(graph, node, *operands), np.argsort(order).tolist())

        return transposing

    return decorate


def _spatial(node: SourceNode, name: str) -> list[int]:
    values = [node[name][axis] for axis in _layout(node)]
    if values[0] != 1 or values[-1] != 1:
        raise ValueError(f"{name} must be 1 along the batch and the channels")
    return values[1:-1]


def _named(pattern: str, values: Sequence[int]) -> dict[str, Any]:
    return {pattern.format(axis): value for axis, value in zip("dhw"[-len(values) :], values, strict=True)}


def _window(node: SourceNode, is_dilated: bool = True) -> dict[str, Any]:
    options = {
        "padding": "SAME" if node["padding"] == "SAME" else "VALID",
        **_named("stride_{}", _spatial(node, "strides")),
    }
    return options | _named("dilation_{}_factor", _spatial(node, "dilations")) if is_dilated else options


def _padded(graph: Emitter, node: SourceNode, x: Value, *filler: float) -> Value:
    if node["padding"] != "EXPLICIT":
        return x
    amounts = np.array(node["explicit_paddings"], np.int32).reshape(-1, 2)[_layout(node)]
    return graph.op("PADV2" if filler else "PAD", x, amounts, *filler)


def _zero_bias(graph: Emitter, channels: int) -> Value:
    if channels < 0:
        raise ValueError("the number of output channels must be known")
    return graph.constant(np.zeros(channels, np.float32))


def _depthwise(graph: Emitter, node: SourceNode, x: Value, kernel: Value, multiplier: int) -> Value:
    weights = graph.reshape(kernel, [1, *graph.sizes(kernel)[:2], -1])
    bias = _zero_bias(graph, weights.dims[3])
    return graph.op("DEPTHWISE_CONV_2D", x, weights, bias, depth_multiplier=multiplier, **_window(node))


@rules.op("Conv2D")
@channels_last()
def conv_2d(graph: Emitter, node: SourceNode, x: Value, kernel: Value) -> Value:
    x, (_, _, depth, filters) = _padded(graph, node, x), kernel.dims
    if depth == 1 and x.shape and x.shape[3] > 1:  # One group for each channel.
        return _depthwise(graph, node, x, kernel, filters // x.shape[3])
    return graph.op(
        "CONV_2D", x, graph.transpose(kernel, [3, 0, 1, 2]), _zero_bias(graph, filters), **_window(node)
    )


@rules.op("DepthwiseConv2dNative")
@channels_last()
def depthwise_conv_2d(graph: Emitter, node: SourceNode, x: Value, kernel: Value) -> Value:
    return _depthwise(graph, node, _padded(graph, node, x), kernel, kernel.dims[3])


@rules.op("Conv3D")
@channels_last()
def conv_3d(graph: Emitter, node: SourceNode, x: Value, kernel: Value) -> Value:
    return graph.op("CONV_3D", x, kernel, _zero_bias(graph, kernel.dims[4]), **_window(node))


def _output_shape(graph: Emitter, node: SourceNode, shape: Value) -> Value:
    if node["padding"] == "EXPLICIT":
        raise ValueError("explicit padding is not supported in a transposed convolution")
    order = _layout(node)
    return graph.int32(shape if order == sorted(order) else graph.op("GATHER", shape, order))


@rules.op("Conv2DBackpropInput")
@channels_last(2)
def transpose_conv(graph: Emitter, node: SourceNode, shape: Value, kernel: Value, x: Value) -> Value:
    if (dilations := _spatial(node, "dilations")) != [1, 1]:
        taps = kernel.value
        spread = np.zeros([*((np.array(taps.shape[:2]) - 1) * dilations + 1), *taps.shape[2:]], taps.dtype)
        spread[:: dilations[0], :: dilations[1]] = taps
        kernel = graph.constant(spread)
    weights = graph.transpose(kernel, [2, 0, 1, 3])
    return graph.op("TRANSPOSE_CONV", _output_shape(graph, node, shape), weights, x, **_window(node, False))


@rules.op("Conv3DBackpropInputV2")
@channels_last(2)
def transpose_conv_3d(graph: Emitter, node: SourceNode, shape: Value, kernel: Value, x: Value) -> Value:
    return graph.op(
        "CONV_3D_TRANSPOSE", _output_shape(graph, node, shape), kernel, x, type=x.type, **_window(node)
    )


def _pool(graph: Emitter, node: SourceNode, x: Value, taps: Sequence[int], strides: Sequence[int]) -> Value:
    name = "MAX_POOL_2D" if node.op.startswith("Max") else "AVERAGE_POOL_2D"
    padding = "SAME" if node["padding"] == "SAME" else "VALID"
    return graph.op(
        name, x, filter_height=taps[0], filter_width=taps[1], padding=padding, **_named("stride_{}", strides)
    )


@rules.op("MaxPool", "AvgPool")
@channels_last()
def pool(graph: Emitter, node: SourceNode, x: Value) -> Value:
    x = _padded(graph, node, x, float(np.finfo(np.float32).min))
    return _pool(graph, node, x, _spatial(node, "ksize"), _spatial(node, "strides"))


@rules.op("MaxPoolV2")
def pool_with_operands(graph: Emitter, node: SourceNode, x: Value, taps: Value, strides: Value) -> Value:
    node.attributes.update(ksize=taps.value.tolist(), strides=strides.value.tolist())
    return pool(graph, node, x)


@rules.op("MaxPool3D", "AvgPool3D")
@channels_last()
def pool_3d(graph: Emitter, node: SourceNode, x: Value) -> Value:
    """Over each plane, and then across the planes."""
    taps, strides = _spatial(node, "ksize"), _spatial(node, "strides")
    batch, depth, height, width, channels = graph.sizes(x)
    planes = _pool(graph, node, graph.reshape(x, [-1, height, width, channels]), taps[1:], strides[1:])
    _, height, width, _ = graph.sizes(planes)
    stacked = graph.reshape(planes, [batch, depth, graph.product([height, width]), channels])
    pooled = _pool(graph, node, stacked, [taps[0], 1], [strides[0], 1])
    return graph.reshape(pooled, [batch, graph.sizes(pooled)[1], height, width, channels])


@rules.op("ResizeBilinear", "ResizeNearestNeighbor")
def resize(graph: Emitter, node: SourceNode, x: Value, size: Value) -> Value:
    options = {name: node[name] for name in ("align_corners", "half_pixel_centers")}
    if node.op == "ResizeBilinear":
        return graph.op("RESIZE_BILINEAR", graph.cast(x, "FLOAT32"), size, **options)
    return graph.op("RESIZE_NEAREST_NEIGHBOR", x, size, **options)


@rules.op("SpaceToDepth")
@channels_last()
def space_to_depth(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("SPACE_TO_DEPTH", x, block_size=node["block_size"])


@rules.op("DepthToSpace")
@channels_last()
def depth_to_space(graph: Emitter, node: SourceNode, x: Value) -> Value:
    return graph.op("DEPTH_TO_SPACE", x, block_size=node["block_size"])


@rules.op("SpaceToBatchND", "BatchToSpaceND")
def space_and_batch(graph: Emitter, node: SourceNode, x: Value, blocks: Value, edges: Value) -> Value:
    name = "SPACE_TO_BATCH_ND" if node.op == "SpaceToBatchND" else "BATCH_TO_SPACE_ND"
    return graph.op(name, x, graph.int32(blocks), graph.int32(edges))


@rules.op("ExtractImagePatches")
def image_patches(graph: Emitter, node: SourceNode, x: Value) -> Value:
    """A depthwise convolution copies each tap to a channel, and a transposition puts the taps first."""
    (height, width), channels = _spatial(node, "ksizes"), x.dims[3]
    if channels < 0:
        raise ValueError("the number of channels must be known")
    taps = height * width
    weights = np.tile(np.eye(taps, dtype=np.float32), channels).reshape(1, height, width, -1)
    options = _window(node, False) | _named("dilation_{}_factor", _spatial(node, "rates"))
    copies = graph.op(
        "DEPTHWISE_CONV_2D", x, weights, _zero_bias(graph, taps * channels), depth_multiplier=taps, **options
    )
    return graph.reshape(
        graph.transpose(graph.reshape(copies, [-1, channels, taps]), [0, 2, 1]), graph.sizes(copies)
    )
