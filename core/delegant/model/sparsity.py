"""The format's compressed tensors: a tree with one dense or compressed level for each dimension."""

import math
from typing import NamedTuple

import numpy as np

from delegant.model.types import Shape


class Level(NamedTuple):
    """A dense level has a size. A compressed one lists each parent's children, as CSR does."""

    dense_size: int = 0
    segments: np.ndarray | None = None
    indices: np.ndarray | None = None


class Sparsity(NamedTuple):
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]
    has_block_map: bool = True  # False when the file leaves out an empty one.

    def stored_count(self) -> int:
        count = 1
        for level in self.levels:
            count = count * level.dense_size if level.indices is None else len(level.indices)
        return count

    def densify(self, stored: np.ndarray, shape: Shape) -> np.ndarray:
        sizes, strides = self._extents(shape)
        places = np.zeros(1, np.int64)
        for level, dimension in zip(self.levels, self.traversal_order, strict=True):
            if level.segments is None or level.indices is None:
                if level.dense_size != sizes[dimension]:
                    raise ValueError("a dense level of the sparse tensor does not match its shape")
                places = (places[:, None] + np.arange(level.dense_size) * strides[dimension]).ravel()
                continue
            segments, indices = level.segments.astype(np.int64), level.indices.astype(np.int64)
            counts = segments[1:] - segments[:-1]
            if len(counts) != len(places) or (counts < 0).any() or counts.sum() != len(indices):
                raise ValueError("the sparse tensor's segments do not match its indices")
            if ((indices < 0) | (indices >= sizes[dimension])).any():
                raise ValueError("the sparse tensor has an index outside its shape")
            places = np.repeat(places, counts) + indices * strides[dimension]
        dense = np.zeros(math.prod(shape), stored.dtype)
        dense[places] = stored
        dense.flags.writeable = False
        return dense.reshape(shape)

    def _extents(self, shape: Shape) -> tuple[list[int], list[int]]:
        """The size and dense stride of each dimension, the block dimensions after the tensor's own."""
        rank, count = len(shape), len(shape) + len(self.block_map)
        if sorted(self.traversal_order) != list(range(count)) or len(self.levels) != count:
            raise ValueError("the sparse tensor's levels do not match its rank")
        sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        for block, axis in enumerate(self.block_map):
            size = self.levels[self.traversal_order.index(rank + block)].dense_size
            if not 0 <= axis < rank or size < 1 or sizes[axis] % size:
                raise ValueError("the sparse tensor's blocks do not divide its shape")
            sizes.append(size)
            strides.append(strides[axis])
            sizes[axis] //= size
            strides[axis] *= size
        return sizes, strides
