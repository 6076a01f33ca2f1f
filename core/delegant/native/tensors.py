"""A context's array of TfLiteTensor, and the memory behind each."""

import math
import mmap
from collections.abc import Sequence

import numpy as np

from delegant.model.graph import Quantization, Tensor
from delegant.model.sparsity import Sparsity
from delegant.model.types import PACKED_BITS, Shape, decode_values, dtype_of, encode_values
from delegant.native.abi import TYPE_CODES, CData, address, allocate, c, ffi, ints, new_array, text
from delegant.plugins.errors import PluginError
from delegant.plugins.host import aligned_zeros

# Plugins keep tensors' addresses, so the array can never move. Pages that are not touched cost nothing.
MAX_ADDED_TENSORS = 16384
_OVERREAD = 16  # XNNPACK's kernels read this far past the end of their operands.
_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}
_ON_THE_HEAP = (c.kTfLiteDynamic, c.kTfLitePersistentRo)
_BYTE = np.dtype(np.uint8)


class Tensors:
    """A tensor's memory is a constant, a pinned array of the arena, a buffer of ours, or on libc's heap."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._capacity = len(tensors) + MAX_ADDED_TENSORS
        memory = mmap.mmap(-1, self._capacity * ffi.sizeof("TfLiteTensor"), mmap.MAP_PRIVATE)
        self.array = ffi.from_buffer("TfLiteTensor[]", memory)
        self.count = 0
        self._names = [ffi.new("char[]", tensor.name.encode()) for tensor in tensors]
        self._lent: dict[int, CData] = {}
        self._pinned: set[int] = set()
        self.add(len(tensors))
        for index, tensor in enumerate(tensors):
            self._describe(index, tensor)

    def add(self, count: int) -> int:
        """Appends blank tensors, and returns the index of the first."""
        first = self.count
        if not 0 <= count <= self._capacity - first:
            raise PluginError(f"it cannot add {count} tensors: the limit is {MAX_ADDED_TENSORS} in all")
        self.count += count
        for index in range(first, self.count):
            self.array[index].buffer_handle = c.kTfLiteNullBufferHandle
        return first

    def _describe(self, index: int, tensor: Tensor) -> None:
        entry = self.array[index]
        entry.type, entry.name, entry.dims = (
            TYPE_CODES[tensor.type],
            self._names[index],
            new_array(tensor.shape),
        )
        entry.is_variable = tensor.is_variable
        if tensor.shape_signature:
            entry.dims_signature = new_array(tensor.shape_signature)
        if tensor.quantization:
            _describe_quantization(entry, tensor.quantization)
        if tensor.sparsity:
            entry.sparsity = _new_sparsity(tensor.sparsity)
        if tensor.data is not None and not tensor.is_variable:
            stored = _safe_to_overread(encode_values(tensor.data, tensor.type), tensor.dtype.alignment)
            entry.allocation_type, entry.bytes = c.kTfLiteMmapRo, stored.size
            self._lend(index, stored)
        elif tensor.is_dynamic or tensor.dtype.hasobject:
            entry.allocation_type, entry.bytes = c.kTfLiteDynamic, _size(tensor.type, tensor.shape) or 0
        else:
            entry.allocation_type = c.kTfLiteArenaRwPersistent if tensor.is_variable else c.kTfLiteArenaRw
            entry.bytes = _size(tensor.type, tensor.shape)

    def _lend(self, index: int, array: np.ndarray) -> None:
        self._lent[index] = self.array[index].data.data = ffi.from_buffer(array.reshape(-1).view(_BYTE))

    def _heap_memory(self, index: int) -> CData:
        """What libc may reallocate or free. A plugin can mark a tensor as dynamic and leave our pointer."""
        entry = self.array[index]
        is_heap = entry.allocation_type in _ON_THE_HEAP and entry.data.data != self._lent.get(index, ffi.NULL)
        return entry.data.data if is_heap else ffi.NULL

    def index_of(self, pointer: CData) -> int:
        index, remainder = divmod(address(pointer) - address(self.array), ffi.sizeof("TfLiteTensor"))
        if remainder or not 0 <= index < self.count:
            raise PluginError("it passed a tensor that is not one of the context's")
        return int(index)

    def type(self, index: int) -> str:
        if not 0 <= index < self.count:
            raise PluginError(f"it refers to tensor {index} of {self.count}")
        return _TYPE_NAMES.get(self.array[index].type, "no type")

    def shape(self, index: int) -> Shape:
        return ints(self.array[index].dims)

    def label(self, index: int) -> str:
        return f"tensor {text(self.array[index].name) or index!r}"

    def is_dynamic(self, index: int) -> bool:
        return bool(self.array[index].allocation_type == c.kTfLiteDynamic)

    def can_pin(self, index: int) -> bool:
        """Whether C may work on the NumPy array itself."""
        return self.array[index].allocation_type not in _ON_THE_HEAP and self.type(index) not in PACKED_BITS

    def pin(self, index: int, array: np.ndarray) -> None:
        self._lend(index, array)
        self._pinned.add(index)

    def unpin_all(self) -> None:
        while self._pinned:
            index = self._pinned.pop()
            self.array[index].data.data = self._heap_memory(index)
            del self._lent[index]

    def resize(self, index: int, shape: Shape) -> None:
        entry, type = self.array[index], self.type(index)
        is_same = bool(entry.dims) and shape == ints(entry.dims)
        if min(shape, default=0) < 0 or type not in TYPE_CODES:
            raise PluginError(f"it cannot resize {self.label(index)}, of {type}, to {list(shape)}")
        if index in self._pinned or entry.allocation_type == c.kTfLiteMmapRo:
            if is_same and entry.allocation_type not in _ON_THE_HEAP:
                return
            raise PluginError(
                f"it cannot resize {self.label(index)} from {list(self.shape(index))} to {list(shape)}: "
                "only a tensor that prepare marked as kTfLiteDynamic can change once it has memory"
            )
        if (size := _size(type, shape)) is not None and (size != entry.bytes or not entry.data.data):
            if entry.allocation_type in _ON_THE_HEAP:
                self._reallocate(index, size)
            else:
                entry.data.data, entry.bytes = ffi.NULL, size
        if not is_same:
            old, entry.dims = entry.dims, new_array(shape)
            c.free(old)

    def _reallocate(self, index: int, size: int) -> None:
        if not (memory := c.realloc(self._heap_memory(index), size + _OVERREAD)):
            raise MemoryError(f"no memory for the {size} bytes of {self.label(index)}")
        self.array[index].data.data, self.array[index].bytes = memory, size
        self._lent.pop(index, None)

    def provide(self, index: int) -> None:
        """Gives the tensor memory, unless it has some."""
        entry = self.array[index]
        if self.type(index) == "STRING" or entry.data.data:
            return
        if entry.allocation_type in _ON_THE_HEAP:
            self._reallocate(index, entry.bytes)
        else:
            self._lend(index, aligned_zeros((entry.bytes,), _BYTE))

    def write(self, index: int, values: np.ndarray) -> None:
        if index in self._pinned:
            return  # `values` is the very array that it points to.
        stored = encode_values(values, type := self.type(index))
        if type == "STRING":
            self._reallocate(index, stored.size)
        self.resize(index, values.shape)
        self.provide(index)
        ffi.memmove(self.array[index].data.data, stored, stored.size)

    def read(self, index: int) -> np.ndarray:
        entry, type, shape = self.array[index], self.type(index), self.shape(index)
        if not math.prod(shape):
            return np.empty(shape, dtype_of(type))
        if not entry.data.data:
            raise PluginError(f"it left {self.label(index)} without data")
        return decode_values(
            np.frombuffer(ffi.buffer(entry.data.data, entry.bytes), _BYTE), type, shape
        ).copy()

    def close(self) -> None:
        """Frees what the tensors point to now, which a plugin may have replaced."""
        for index in range(self.count):
            entry = self.array[index]
            for pointer in (self._heap_memory(index), entry.dims, entry.dims_signature, *_parts(entry)):
                c.free(pointer)
        self.count = 0
        self._lent.clear()


def _size(type: str, shape: Shape) -> int | None:
    """In bytes, or None for a type whose size does not follow from its shape."""
    dtype = dtype_of(type)
    return (
        None if dtype.hasobject else (math.prod(shape) * PACKED_BITS.get(type, 8 * dtype.itemsize) + 7) // 8
    )


def _safe_to_overread(stored: np.ndarray, alignment: int) -> np.ndarray:
    """A constant's bytes where they lie, unless they are misaligned or the page after them may be missing."""
    start = stored.__array_interface__["data"][0]
    if not start % alignment and -(start + stored.size) % mmap.PAGESIZE >= _OVERREAD:
        return stored
    copy = aligned_zeros(stored.shape, _BYTE)
    copy[...] = stored
    return copy


def _describe_quantization(entry: CData, quantization: Quantization) -> None:
    if quantization.block_tensors:
        kind, details = c.kTfLiteBlockwiseQuantization, allocate("TfLiteBlockwiseQuantization")
        details[0] = (*quantization.block_tensors, quantization.block_size, quantization.axis)
    else:
        kind, details = c.kTfLiteAffineQuantization, allocate("TfLiteAffineQuantization")
        zero_points = quantization.zero_points.astype(np.int32).tolist()
        scales = new_array(quantization.scales.tolist(), "TfLiteFloatArray")
        details[0] = (scales, new_array(zero_points), quantization.axis)
        if quantization.is_per_tensor:
            entry.params = (quantization.scale, zero_points[0])
    entry.quantization = (kind, details)


def _new_sparsity(sparsity: Sparsity) -> CData:
    count = len(sparsity.levels)
    levels = allocate("TfLiteDimensionMetadata", count * ffi.sizeof("TfLiteDimensionMetadata"))
    for position, (size, segments, indices) in enumerate(sparsity.levels):
        if segments is None or indices is None:
            levels[position] = (c.kTfLiteDimDense, size)
        else:
            levels[position] = (
                c.kTfLiteDimSparseCSR,
                0,
                new_array(segments.tolist()),
                new_array(indices.tolist()),
            )
    described = allocate("TfLiteSparsity")
    block_map = new_array(sparsity.block_map) if sparsity.block_map else ffi.NULL
    described[0] = (new_array(sparsity.traversal_order), block_map, levels, count)
    return described


def _parts(entry: CData) -> list[CData]:
    """The heap blocks that describe a tensor's quantization and sparsity."""
    parts = [details := entry.quantization.params]
    if details and entry.quantization.type == c.kTfLiteAffineQuantization:
        affine = ffi.cast("TfLiteAffineQuantization*", details)
        parts += [affine.scale, affine.zero_point]
    if sparsity := entry.sparsity:
        parts += [sparsity, sparsity.traversal_order, sparsity.block_map, sparsity.dim_metadata]
        for level in sparsity.dim_metadata[0 : sparsity.dim_metadata_size]:
            parts += [level.array_segments, level.array_indices]
    return parts
