"""Tensor element types, and how the format stores their values as bytes."""

import builtins
import math
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]

# Values narrower than a byte are unpacked to one byte each. The file packs them, low bits first.
PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
_STAND_INS = {
    "INT4": "int8", "INT2": "int8", "UINT4": "uint8", "STRING": "object", "RESOURCE": "object",
    "VARIANT": "object",
}  # fmt: skip


@cache
def dtype_of(type: str) -> np.dtype:
    """The NumPy type of arrays that hold a tensor of the format's `type`."""
    if type == "BFLOAT16" or type.startswith("FLOAT8"):
        import ml_dtypes

        scalar: builtins.type[np.generic] = getattr(ml_dtypes, type.lower())
        return np.dtype(scalar)
    return np.dtype(_STAND_INS.get(type, type.lower()))


def type_of(dtype: DTypeLike) -> str:
    """The format's name for a NumPy type. The format's own names pass through."""
    if isinstance(dtype, str) and dtype.isupper() and len(dtype) > 3:
        return dtype
    dtype = np.dtype(dtype)
    return "STRING" if dtype.kind in "OSU" else dtype.name.upper()


def decode_values(stored: np.ndarray, type: str, shape: Shape) -> np.ndarray:
    """The read-only array that `stored` bytes hold, as a view wherever the layouts agree."""
    count = math.prod(shape)
    if type == "STRING":
        values = _decode_strings(stored, count)
    elif dtype_of(type).hasobject:
        raise ValueError(f"a {type} tensor cannot hold stored data")
    else:
        bits = PACKED_BITS.get(type, 8 * dtype_of(type).itemsize)
        if len(stored) < (needed := (count * bits + 7) // 8):
            raise ValueError(
                f"shape {list(shape)} of {type} needs {needed} bytes, and {len(stored)} are stored"
            )
        values = stored[:needed]
        if bits < 8:
            at_top = values[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            values = (at_top.view(dtype_of(type)) >> (8 - bits)).ravel()[:count]
        values = values.view(dtype_of(type))
    values.flags.writeable = False
    return values.reshape(shape)


def _decode_strings(stored: np.ndarray, count: int) -> np.ndarray:
    header = stored[: min(len(stored) // 4, count + 2) * 4].view("<i4").tolist()
    if len(header) != count + 2 or header[0] != count:
        raise ValueError(f"the stored data does not hold {count} strings")
    if header[1] < 0 or header[1:] != sorted(header[1:]) or header[-1] > len(stored):
        raise ValueError("the stored strings have offsets outside their data")
    values = np.empty(count, object)
    values[:] = [stored[start:end].tobytes() for start, end in pairwise(header[1:])]
    return values


def encode_values(values: np.ndarray, type: str) -> np.ndarray:
    """The bytes that the format stores for `values`, as a view wherever the layouts agree."""
    if type == "STRING":
        strings = values.ravel().tolist()
        offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
        return np.frombuffer(
            np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings), np.uint8
        )
    stored = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if bits := PACKED_BITS.get(type):
        groups = np.pad(stored & (2**bits - 1), (0, -len(stored) % (8 // bits))).reshape(-1, 8 // bits)
        stored = np.bitwise_or.reduce(groups << np.arange(0, 8, bits, dtype=np.uint8), axis=1)
    return stored


def as_strings(values: object) -> np.ndarray:
    """Text or bytes, or an array of them, as the object array of `bytes` that a string tensor holds."""
    array = values if isinstance(values, np.ndarray) else np.array(values, object)
    items = array.ravel().tolist()
    if array.dtype.kind == "S" and array.shape == () and array.itemsize > 1:
        items = [array.tobytes()]  # NumPy drops trailing zero bytes, but a lone string's size is known.
    types = {str} if array.dtype.kind == "U" else set(map(type, items))
    if types == {bytes} and array.dtype.hasobject:
        return array
    if not all(issubclass(kind, str | bytes) for kind in types):
        raise ValueError("a string tensor takes only str and bytes")
    encoded = map(str.encode if types == {str} else _as_bytes, items)
    return np.fromiter(items if types == {bytes} else encoded, object, len(items)).reshape(array.shape)


def _as_bytes(item: str | bytes) -> bytes:
    return item.encode() if isinstance(item, str) else bytes(item)
