"""Shape rules and checks that the arithmetic families share."""

from itertools import zip_longest

from delegant import Node, Shape, Tensor
from delegant.conventions.quantization import scale_and_zero
from delegant_builtins.checks import require, require_same_type

QUANTIZED = "UINT8 INT8 INT16"


def output_of(node: Node) -> Tensor:
    require(len(node.outputs) == 1, f"it has {len(node.outputs)} outputs, and should have 1")
    return node.outputs[0]


def is_quantized(tensor: Tensor) -> bool:
    """Small integers without a scale are plain numbers, and so are wider ones with or without."""
    return tensor.quantization is not None and tensor.type in ("UINT8", "INT8", "INT16")


def require_scales(*tensors: Tensor) -> None:
    """Each 8- or 16-bit integer tensor has one usable scale and zero point."""
    for tensor in tensors:
        if tensor.type in QUANTIZED.split():
            scale_and_zero(tensor)


def require_scales_or_none(*tensors: Tensor) -> None:
    if any(map(is_quantized, tensors)):
        require_scales(*tensors)


def require_symmetric_int16(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.type == "INT16" and is_quantized(tensor):
            require(scale_and_zero(tensor)[1] == 0, f"{tensor} must have zero point 0")


def require_fixed_quantization(tensor: Tensor, scale: float, zero: int) -> None:
    actual_scale, actual_zero = scale_and_zero(tensor)
    fits = abs(actual_scale - scale) <= 1e-3 * scale and actual_zero == zero
    require(fits, f"{tensor} must have scale {scale} and zero point {zero}")


def broadcast_shape(first: Shape, second: Shape) -> Shape:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))
    fits = all(a == b or 1 in (a, b) for a, b in pairs)
    require(fits, f"shapes {list(first)} and {list(second)} cannot be broadcast together")
    return tuple(b if a == 1 else a for a, b in reversed(pairs))


def plain_map(node: Node) -> list[Shape]:
    """One input and an output like it. Any quantization is ignored."""
    require_same_type(node.inputs[0], output_of(node))
    return [node.inputs[0].shape]


def quantized_map(node: Node) -> list[Shape]:
    """One input and an output like it, where small integers need scales."""
    require_scales(node.inputs[0], output_of(node))
    return plain_map(node)


def plain_broadcast(node: Node) -> list[Shape]:
    """Two inputs and an output of one type. Any quantization is ignored."""
    require_same_type(*node.inputs, output_of(node))
    return [broadcast_shape(node.inputs[0].shape, node.inputs[1].shape)]
