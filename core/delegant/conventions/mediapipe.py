"""MediaPipe's window operators, whose options are stored as C structures."""

import struct
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from delegant.model.enums import ENUMS
from delegant.model.graph import Node, Tensor, frozen
from delegant.model.schema import default_options

_PADDINGS = {1: "SAME", 2: "VALID"}
_ACTIVATIONS = dict(enumerate(ENUMS["ActivationFunctionType"][:4]))


def _fields(node: Node, *names: str) -> dict[str, Any]:
    """The padding, and the positive sizes that follow it."""
    if len(node.raw_options) < 4 * (1 + len(names)):
        raise ValueError(f"its options must hold padding, {', '.join(names)} as 32-bit integers")
    padding, *sizes = struct.unpack_from(f"<{1 + len(names)}i", node.raw_options)
    if padding not in _PADDINGS:
        raise ValueError(f"padding {padding} is neither 1 (SAME) nor 2 (VALID)")
    if min(sizes) < 1:
        raise ValueError(f"{', '.join(names)} must be positive, and are {sizes}")
    return {"padding": _PADDINGS[padding], **dict(zip(names, sizes, strict=True))}


def pool_options(node: Node) -> dict[str, Any]:
    """The options of MaxPoolingWithArgmax2D or MaxUnpooling2D, under MAX_POOL_2D's names."""
    options = _fields(node, "stride_w", "stride_h", "filter_width", "filter_height")
    activation = int.from_bytes(node.raw_options[20:24], "little")
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation {activation} is not supported")
    return options | {"fused_activation_function": _ACTIVATIONS[activation]}


def as_transpose_conv(node: Node) -> Node:
    """The TRANSPOSE_CONV that a Convolution2DTransposeBias stands for. Its sizes have tensor index -1."""
    options = _fields(node, "stride_w", "stride_h")
    (x, weights, bias), (output,) = node.inputs, node.outputs

    def size(axis: int, stride: int) -> int:
        span = 1 if options["padding"] == "SAME" else weights.shape[axis]
        least = (x.shape[axis] - 1) * stride + span
        # Several sizes convolve back to the input's. The file picks one, until the input is resized.
        if output.rank == 4 and least <= output.shape[axis] < least + stride:
            return output.shape[axis]
        return x.shape[axis] * stride if options["padding"] == "SAME" else least

    shape = (x.shape[0], size(1, options["stride_h"]), size(2, options["stride_w"]), weights.shape[0])
    if max(shape) >= 2**31:
        raise ValueError(f"the output's shape {list(shape)} is too large")
    return replace(
        node,
        op="TRANSPOSE_CONV",
        inputs=(Tensor(-1, "output_shape", (4,), "INT32", data=frozen(shape, "int32")), weights, x, bias),
        outputs=(replace(output, shape=shape),),
        options=MappingProxyType(default_options("TRANSPOSE_CONV") | options),
        version=3,
        is_custom=False,
        raw_options=b"",
    )
