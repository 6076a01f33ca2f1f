"""Places buffers in one arena so that those alive at the same time never overlap."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from delegant.plugins.host import ALIGNMENT


class Lifetime(NamedTuple):
    """A buffer of `size` bytes, in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan_memory(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Each buffer's offset, a multiple of 64, and the arena's size."""
    sizes = [-(-lifetime.size // ALIGNMENT) * ALIGNMENT for lifetime in lifetimes]
    # At each step the new buffers come first, largest first, and then those that end are freed.
    events = [(life.first, False, -sizes[i], i) for i, life in enumerate(lifetimes) if sizes[i]]
    events += [(life.last, True, 0, i) for i, life in enumerate(lifetimes) if sizes[i]]
    offsets, arena = [0] * len(lifetimes), _Arena()
    for _, ends, _, i in sorted(events):
        if ends:
            arena.free(offsets[i], sizes[i])
        else:
            offsets[i] = arena.take(sizes[i])
    return offsets, arena.size


class _Arena:
    """Best fit over free gaps, which merge with their neighbours."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        position = bisect.bisect_left(self._by_size, (size, 0))
        start = (
            self._by_size[position][1]
            if position < len(self._by_size)
            else self._start_of.get(self.size, self.size)
        )
        if start in self._end_of and (end := self._remove(start)) > start + size:
            self._add(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def free(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        self._end_of[start], self._start_of[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
