"""What the operators that suppress overlapping boxes share."""

import numpy as np


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union of each box of `first` (rows) with each of `second` (columns).

    A box is a column of (top, left, bottom, right). One without area overlaps nothing.
    """
    a, b = np.ascontiguousarray(first)[:, :, None], np.ascontiguousarray(second)[:, None, :]
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.asarray(np.divide(shared, union, out=shared, where=shared != 0))


class Ranked(float):
    """A heap entry that compares by its value alone.

    `heapq` sifts as the GNU C++ library does, so equal entries leave a heap in the order they do in LiteRT.
    """

    __slots__ = ("index",)
    index: int

    def __new__(cls, value: float, index: int) -> "Ranked":
        entry = super().__new__(cls, value)
        entry.index = index
        return entry
