"""The operators that LiteRT's quantization tools put into a model."""

import numpy as np

from delegant import Node, Registry, Shape
from delegant.conventions.quantization import scale_and_zero
from delegant_customs.checks import count, number, require, require_types

_VERIFIED_TYPES = "INT8 UINT8 INT16 FLOAT16"
_LEAST_ENFORCED_TOLERANCE = 0.1


def register(registry: Registry) -> None:
    registry.op("NumericVerify", shapes=_verify_shapes, types=_VERIFIED_TYPES.split(), pure=True)(verify)
    registry.op("aeq.hadamard_rotation", shapes=_rotation_shapes, types=["FLOAT32"], pure=True)(rotate)


def _verify_shapes(node: Node) -> list[Shape]:
    require_types(node, [_VERIFIED_TYPES, "FLOAT32"], ["FLOAT32"])
    stored, reference = node.inputs
    require(stored.size == reference.size, f"{stored} and {reference} must be of one size")
    return [stored.shape]


def verify(node: Node, stored: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """How far a quantized tensor is from the float one that it stands for."""
    is_quantized = stored.dtype.kind != "f"
    scale, zero = scale_and_zero(node.inputs[0]) if is_quantized else (1.0, 0)
    errors = (stored.astype(np.float32) - zero) * np.float32(scale) - reference.reshape(stored.shape)
    tolerance = number(node, "tolerance", 0)
    if number(node, "log_if_failed", False) and tolerance >= _LEAST_ENFORCED_TOLERANCE:
        allowed = np.float32(tolerance) * np.float32(scale if is_quantized else 0)
        worst = np.fmax.reduce(np.abs(errors), axis=None, initial=0)
        require(worst <= allowed, f"mismatch: {node.inputs[0]} is off by {worst:g}, more than {allowed:g}")
    return np.asarray(errors)


def _rotation_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"], ["FLOAT32"])
    x, size = node.inputs[0], count(node, "hadamard_size")
    require(size.bit_count() == 1, f"hadamard_size {size} must be a power of two")
    require(x.rank and x.shape[-1] % size == 0, f"the rows of {x} must be a multiple of {size} long")
    return [x.shape]


def rotate(node: Node, x: np.ndarray) -> np.ndarray:
    """The Walsh-Hadamard transform of each run of values. LiteRT too ignores `random_binary_vector`."""
    size = count(node, "hadamard_size")
    mixed = x
    for level in range(size.bit_length() - 1):
        pairs = mixed.reshape(-1, 2, 2**level)
        mixed = np.stack((pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]), axis=1)
    return np.asarray(mixed.reshape(x.shape) * np.float32(size**-0.5))
