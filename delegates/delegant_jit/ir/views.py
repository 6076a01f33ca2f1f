"""Buffers, and strided views of them. A view does not hold its shape: its stage or value does."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from delegant import Shape

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype("float32"), "f16": np.dtype("float16"), "i8": np.dtype("int8"), "u8": np.dtype("uint8"),
    "i16": np.dtype("int16"), "i32": np.dtype("int32"), "i64": np.dtype("int64"), "bool": np.dtype("bool"),
}  # fmt: skip
NAMES = {dtype: name for name, dtype in DTYPES.items()}
BYTES = {name: dtype.itemsize for name, dtype in DTYPES.items()}

Pads = Sequence[tuple[int, int]]


class Halo(NamedTuple):
    """A buffer's border, which holds `fill` so that a window needs no bounds check."""

    shape: Shape  # With the border.
    pads: tuple[tuple[int, int], ...]
    fill: float
    strides: tuple[int, ...]


class Buffer:
    """Memory of one of three kinds: "scratch", "constant", or "external" (the host's)."""

    __slots__ = ("dtype", "halo", "kind", "number", "size", "values")

    def __init__(self, number: int, kind: str, dtype: str, size: int) -> None:
        self.number, self.kind, self.dtype, self.size = number, kind, dtype, size
        self.halo: Halo | None = None
        self.values: Callable[[np.ndarray], object] | None = None  # Fills a constant's zeroed memory.

    @property
    def nbytes(self) -> int:
        return self.size * BYTES[self.dtype]

    def __repr__(self) -> str:
        return f"{self.kind}{self.number}:{self.dtype}"


class View(NamedTuple):
    """Index i is element `offset + i . strides`, moved on by each (i32 scalar, stride) pair in `moves`."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    moves: tuple[tuple["View", int], ...] = ()

    def with_strides(self, strides: Sequence[int], by: int = 0) -> "View":
        return View(self.buffer, self.offset + by, tuple(strides), self.moves)

    def sliced(self, starts: Sequence[int], steps: Sequence[int] = ()) -> "View":
        """Starting at `starts`, which may cover only the leading axes."""
        strides = [a * b for a, b in zip(self.strides, steps, strict=True)] if steps else self.strides
        return self.with_strides(strides, sum(a * b for a, b in zip(starts, self.strides, strict=False)))

    def permuted(self, order: Sequence[int | None]) -> "View":
        """With the axes in that order. None adds an axis along which nothing changes."""
        return self.with_strides([0 if axis is None else self.strides[axis] for axis in order])

    def moved(self, position: "View", axis: int) -> "View":
        """Advanced along `axis` by the value that `position` holds when the stage begins."""
        return View(self.buffer, self.offset, self.strides, (*self.moves, (position, self.strides[axis])))

    def reshaped(self, old: Shape, new: Shape) -> "View":
        """Raises NotAView where axes would have to merge that do not follow one another in memory."""
        runs: list[list[int]] = []  # Sizes and strides, innermost first.
        for size, stride in zip(reversed(old), reversed(self.strides), strict=True):
            if size > 1 and runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size > 1:
                runs.append([size, stride])
        strides = []
        for size in reversed(new):
            strides.append(runs[0][1] if size > 1 else 0)
            if size > 1:
                if runs[0][0] % size:
                    raise NotAView
                runs[:1] = [[runs[0][0] // size, runs[0][1] * size]] if runs[0][0] > size else []
        return self.with_strides(strides[::-1])


class NotAView(Exception):
    pass


def dense_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def dense(buffer: Buffer, shape: Shape) -> View:
    return View(buffer, 0, dense_strides(shape))


def padded_shape(shape: Shape, pads: Pads) -> Shape:
    return tuple(size + before + after for size, (before, after) in zip(shape, pads, strict=True))


def border(shape: Shape, pads: Pads) -> list[tuple[Shape, Shape]]:
    """The starts and shapes of boxes that cover the border of a padded `shape` once."""
    boxes, starts, sizes = [], [0] * len(shape), list(shape)
    for axis, (before, after) in enumerate(pads):
        for start, size in ((0, before), (shape[axis] - after, after)):
            if size:
                starts[axis], sizes[axis] = start, size
                boxes.append((tuple(starts), tuple(sizes)))
        starts[axis], sizes[axis] = before, shape[axis] - before - after
    return [box for box in boxes if all(box[1])]
