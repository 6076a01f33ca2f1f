"""Runs neighbouring stages together, a band of rows at a time.

What passes between them then needs only a small window that slides down the buffer and stays in cache. Each
thread takes a share of the rows and has windows of its own; rows that two shares need are computed twice.
Nothing here knows an operator: which rows a stage needs follows from the addresses that its views reach.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from delegant_jit.ir.expressions import load
from delegant_jit.ir.stages import Stage, Store
from delegant_jit.ir.views import BYTES, Buffer, View

Rows = tuple[int, int]


class Reach(NamedTuple):
    """Row r touches nothing outside the elements from `start + r * step` up to `stop + r * step`."""

    buffer: Buffer
    start: int
    stop: int
    step: int

    def over(self, rows: Rows) -> Rows:
        return self.start + rows[0] * self.step, self.stop + (rows[1] - 1) * self.step

    def rows_touching(self, start: int, stop: int, count: int) -> Rows:
        if not self.step:
            return 0, count
        return max((start - self.stop) // self.step + 1, 0), min(-((self.start - stop) // self.step), count)


class Strip:
    """A stage as rows along one axis: by default, the outermost of what it writes."""

    def __init__(self, stage: Stage, fill_axis: int | None = None) -> None:
        self.stage, self.is_fill, written = stage, fill_axis is not None, stage.stores[0].view.strides
        outer = [axis for axis, size in enumerate(stage.shape[:-1]) if size > 1]
        self.axis = fill_axis if self.is_fill else max(outer, key=lambda a: abs(written[a]), default=None)
        self.rows = 1 if self.axis is None else stage.shape[self.axis]
        self.write = _united([self._reach(view) for view, _ in stage.stores])[0]
        loads = [node for expr in stage.expressions() for node in expr.nodes() if node.op == "load"]
        self.reads = _united([self._reach(node.detail, bool(node.args)) for node in loads])

    def _reach(self, view: View, is_indexed: bool = False) -> Reach:
        stage, step = self.stage, 0 if self.axis is None else view.strides[self.axis]
        if is_indexed or view.moves or step < 0:
            return Reach(view.buffer, 0, view.buffer.size, 0)
        sizes = (*stage.shape, *stage.extent)
        spans = [(sizes[axis] - 1) * by for axis, by in enumerate(view.strides) if axis != self.axis]
        width = stage.dot.group if stage.dot and view == stage.operands[0].detail else 1
        below, above = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
        return Reach(view.buffer, view.offset + below, view.offset + above + width, step)

    def part(self, rows: Rows) -> Stage:
        return self.stage if self.axis is None else self.stage.part(self.axis, *rows)

    def row_at(self, done: int, total: int) -> int:
        """Where that fraction of the work ends. A border goes with the part of the buffer that it is in."""
        if not self.is_fill or done in (0, total):
            return -(-self.rows * done // total)
        place = self.write.buffer.size * done // total - self.write.start
        return min(max(-(-place // max(self.write.step, 1)), 0), self.rows)


def _united(reaches: Sequence[Reach]) -> list[Reach]:
    found: dict[tuple[Buffer, int], Reach] = {}
    for new in reaches:
        old = found.get((new.buffer, new.step), new)
        found[new.buffer, new.step] = new._replace(
            start=min(old.start, new.start), stop=max(old.stop, new.stop)
        )
    return list(found.values())


class Group:
    """Strips in the program's order. No other stage uses the `inner` buffers, and none here reads the rest
    of what is written.
    """

    def __init__(self, strips: Sequence[Strip], inner: Sequence[Buffer]) -> None:
        self.strips, self.inner, self.rows = strips, inner, strips[-1].rows

    def share(self, task: int, tasks: int) -> Rows:
        return -(-self.rows * task // tasks), -(-self.rows * (task + 1) // tasks)

    def needed(self, rows: Rows) -> list[Rows]:
        """For each strip, the rows that it must compute for these rows of the last."""
        wanted: dict[Buffer, Rows] = {}
        found = []
        for strip in reversed(self.strips):
            if strip.write.buffer not in self.inner:
                own = strip.row_at(rows[0], self.rows), strip.row_at(rows[1], self.rows)
            elif span := wanted.get(strip.write.buffer):
                own = strip.write.rows_touching(*span, strip.rows)
            else:
                own = 0, 0
            found.append(own)
            for reach in strip.reads if own[0] < own[1] else ():
                wanted[reach.buffer] = _hull(reach.over(own), wanted.get(reach.buffer))
        return found[::-1]

    def stages(self, share: Rows, height: int, new_buffer: Callable[[str], Buffer]) -> list[Stage]:
        """One thread's work, in bands of `height` rows of the last strip."""
        windows = {buffer: _Window(new_buffer(buffer.dtype)) for buffer in self.inner}
        left, found = self.needed(share), []
        for stop in [*range(share[0] + height, share[1], height), share[1]]:
            due = self.needed((share[0], stop))
            now = [(a, min(d, b) if c < d else a) for (a, b), (c, d) in zip(left, due, strict=True)]
            still, touched = self._touched(left), self._touched(now)
            for buffer, window in windows.items():
                if buffer in touched:
                    found += window.cover(still[buffer][0], touched[buffer][1])
            found += [
                _in_windows(strip.part(rows), windows)
                for strip, rows in zip(self.strips, now, strict=True)
                if rows[0] < rows[1]
            ]
            left = [(max(a, done), b) for (a, b), (_, done) in zip(left, now, strict=True)]
        return found

    def _touched(self, rows: Sequence[Rows]) -> dict[Buffer, Rows]:
        spans: dict[Buffer, Rows] = {}
        for strip, own in zip(self.strips, rows, strict=True):
            for reach in (strip.write, *strip.reads) if own[0] < own[1] else ():
                spans[reach.buffer] = _hull(reach.over(own), spans.get(reach.buffer))
        return spans


def _hull(span: Rows, other: Rows | None) -> Rows:
    return (min(span[0], other[0]), max(span[1], other[1])) if other else span


class _Window:
    """Stands for the elements of a larger buffer from `start` up to `stop`."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.start, self.stop = buffer, 0, 0

    def cover(self, start: int, stop: int) -> list[Stage]:
        """Slides on, and gives the stage that moves what it keeps to the front."""
        start -= start % (64 // BYTES[self.buffer.dtype])
        kept, by = self.stop - start, start - self.start
        self.start, self.stop = start, max(stop, self.stop)
        self.buffer.size = max(self.buffer.size, self.stop - start)
        move = Store(View(self.buffer, 0, (1,)), load(View(self.buffer, by, (1,))))
        return [Stage("map", (kept,), (move,))] if kept > 0 and by else []


def _in_windows(stage: Stage, windows: Mapping[Buffer, _Window]) -> Stage:
    def moved(view: View) -> View:
        window = windows.get(view.buffer)
        return View(window.buffer, view.offset - window.start, view.strides) if window else view

    return stage.remapped(moved, stage.shape)
