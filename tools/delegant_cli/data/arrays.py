"""Fits arrays to the tensors that they feed."""

from typing import Any

import numpy as np

from delegant import Shape, Tensor
from delegant.conventions.quantization import dequantize, quantize, stored_range


def declared_shape(tensor: Tensor) -> Shape:
    """The tensor's shape, with -1 for each size that may change."""
    return tensor.shape_signature or tensor.shape


def stored(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Real numbers as `tensor` holds them."""
    if tensor.dtype.kind not in "iu":
        return real.astype(tensor.dtype, copy=False)
    if tensor.quantization:
        return quantize(real.astype(np.float32), tensor)
    return np.asarray(np.clip(np.rint(real.astype(float)), *stored_range(tensor)), tensor.dtype)


def real(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The real numbers that a tensor's values stand for."""
    return dequantize(values, tensor) if values.dtype.kind in "iu" and tensor.quantization else values


def fit_array(value: Any, tensor: Tensor) -> np.ndarray:
    """`value` in the tensor's type, and with the leading sizes of 1 that it may have left out."""
    array = np.asarray(value, object if tensor.type == "STRING" else None)
    if array.dtype != tensor.dtype:
        array = _converted(array, tensor)
    if array.shape == tensor.shape or not tensor.has_rank:
        return array
    wanted = declared_shape(tensor)
    shape = (1,) * (len(wanted) - array.ndim) + array.shape
    if len(shape) == len(wanted) and all(
        want in (-1, size) for want, size in zip(wanted, shape, strict=True)
    ):
        return array.reshape(shape)
    if array.ndim == 1 and array.size == tensor.size and -1 not in wanted[1:]:  # As tables store tensors.
        return array.reshape(tensor.shape)
    raise ValueError(f"it has shape {list(array.shape)}, and input {tensor.name!r} takes {list(wanted)}")


def _converted(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    refusal = f"it holds {array.dtype}, and input {tensor.name!r} takes {tensor.type.lower()}"
    if array.dtype.kind not in "biuf" and not array.dtype.kind == tensor.dtype.kind == "c":
        raise ValueError(refusal)
    if tensor.dtype.kind not in "biu":
        return array.astype(tensor.dtype)
    if array.dtype.kind == "f" and tensor.quantization:
        if np.isnan(array).any():
            raise ValueError(f"{refusal}, which has no NaN")
        return stored(array, tensor)
    with np.errstate(invalid="ignore"):
        converted = array.astype(tensor.dtype)
    if not np.array_equal(converted, array):
        raise ValueError(f"{refusal}, which cannot hold its values")
    return converted
