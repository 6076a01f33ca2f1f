"""Fits arrays to the tensors that they feed."""

from typing import Any

import numpy as np

from delegant import Shape, Tensor
from delegant.conventions.quantization import scale_and_zero, stored_range


def declared_shape(tensor: Tensor) -> Shape:
    """The tensor's shape, with -1 for each size that may change."""
    return tensor.shape_signature or tensor.shape


def stored(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Real numbers as `tensor` holds them."""
    if tensor.dtype.kind not in "iu":
        return real.astype(tensor.dtype, copy=False)
    scale, zero = scale_and_zero(tensor) if tensor.quantization else (1.0, 0)
    steps: np.ndarray = np.clip(np.rint(real / scale) + zero, *stored_range(tensor))
    return steps.astype(tensor.dtype)


def real(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The real numbers that a tensor's values stand for."""
    if values.dtype.kind not in "iu" or not (tensor.quantization and tensor.quantization.is_per_tensor):
        return values
    scale, zero = scale_and_zero(tensor)
    return (values.astype(np.float64) - zero) * scale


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
