"""The types that movement operators take, and the checks on their index and size operands."""

import numpy as np

from delegant import Node, Shape, Tensor
from delegant_builtins.checks import require, require_same_type, require_type

INDEX = "INT32 INT64"
INTEGERS = "INT64 INT32 INT16 INT8 UINT64 UINT32 UINT16 UINT8"
ARITHMETIC = f"FLOAT32 FLOAT64 FLOAT16 {INTEGERS} BOOL"
# Moving a value needs no arithmetic, so one kernel serves more types than LiteRT's lists do.
WHOLE_BYTES = f"{ARITHMETIC} BFLOAT16 FLOAT8_E4M3FN FLOAT8_E5M2 COMPLEX64 COMPLEX128"
FIXED_SIZE = f"{WHOLE_BYTES} INT4 UINT4 INT2"
ANY_VALUE = f"{FIXED_SIZE} STRING"
MANY = 2**31


def moved(node: Node, position: int = 0) -> Tensor:
    """The input whose values go to the outputs, which must be of its type."""
    require_same_type(node.inputs[position], *node.outputs)
    return node.inputs[position]


def require_shape(tensor: Tensor, shape: Shape, types: str = "") -> None:
    if tensor.shape != shape:
        raise ValueError(f"{tensor} must have shape {list(shape)}")
    if types:
        require_type(tensor, types)


def require_single(tensor: Tensor, types: str = "") -> None:
    if tensor.size != 1:
        raise ValueError(f"{tensor} must hold one value")
    if types:
        require_type(tensor, types)


def require_same_quantization(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if affine(other) != affine(first):
            raise ValueError(f"{other} must have the same scale and zero point as {first}")


def affine(tensor: Tensor) -> tuple[float, int]:
    """The scale and zero point of integers that have one pair, and zeros for any other tensor."""
    quantization = tensor.quantization
    if quantization and quantization.is_per_tensor and tensor.dtype.kind in "iu":
        return quantization.scale, quantization.zero_point
    return 0.0, 0


def integer(tensor: Tensor, types: str = INDEX) -> int:
    require_single(tensor, types)
    return int(tensor.value.item())


def sizes(tensor: Tensor) -> Shape:
    """The shape that a vector spells out."""
    require_shape(tensor, (tensor.size,), INDEX)
    require(tensor.size <= 64, f"{tensor} is too long to be a shape")
    return tuple(tensor.value.tolist()) if tensor.size else ()


def with_size(shape: Shape, axis: int, *replacement: int) -> Shape:
    """`shape` with any number of sizes in place of the one at `axis`."""
    return (*shape[:axis], *replacement, *shape[axis + 1 :])


def require_in_range(indices: np.ndarray, limits: int | Shape) -> None:
    """Indices do not count from the end. Several limits apply along the last axis."""
    bounds = np.asarray(limits, np.int64)
    if (outside := (indices < 0) | (indices >= bounds)).any():
        size = np.broadcast_to(bounds, indices.shape)[outside][0]
        raise ValueError(f"index {indices[outside][0]} is out of range for size {size}")
