"""Runs neighbouring stages together, a band of rows at a time.

What passes between them then needs only a small window that slides down the buffer and stays in cache. Each
thread takes a share of the rows and has windows of its own; rows that two shares need are computed twice.
Nothing here knows an operator: which rows a stage needs follows from the addresses that its views reach.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from delegant_jit.fuse.program import Program
from delegant_jit.ir.expressions import load
from delegant_jit.ir.stages import Control, Item, Stage, Store
from delegant_jit.ir.views import BYTES, Buffer, View
from delegant_jit.layout.loops import simplified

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
            return 0, count * (self.start < stop and start < self.stop)
        first, end = (start - self.stop) // self.step + 1, -((self.start - stop) // self.step)
        return min(max(first, 0), count), min(max(first, end, 0), count)


class Strip:
    """A stage as rows along one axis: by default, the outermost of what it writes."""

    def __init__(self, stage: Stage, axis: int | None = None) -> None:
        self.stage, written = stage, stage.stores[0].view.strides
        outer = [axis for axis, size in enumerate(stage.shape[:-1]) if size > 1]
        self.axis = max(outer, key=lambda a: abs(written[a]), default=None) if axis is None else axis
        self.volume = math.prod(stage.shape) * len(stage.stores)
        self.rows = 1 if self.axis is None else stage.shape[self.axis]
        self.write = _united([self._reach(view) for view, _ in stage.stores])[0]
        nodes = stage.nodes()
        self.reads = _united(
            [self._reach(node.detail, bool(node.args)) for node in nodes if node.op == "load"]
        )
        # In a loop over bands, only a plain load from a window or any load from elsewhere can move on.
        self.can_repeat = self.axis is None or not any(
            node.op == "index"
            or (node.detail.buffer.kind == "scratch" and not self._reach(node.detail, bool(node.args)).step)
            for node in nodes
            if node.op in ("index", "load") and node.detail.strides[self.axis]
        )

    def _reach(self, view: View, is_indexed: bool = False) -> Reach:
        stage, step = self.stage, 0 if self.axis is None else view.strides[self.axis]
        if is_indexed or view.moves or step < 0:
            return Reach(view.buffer, 0, view.buffer.size, 0)
        sizes = (*stage.shape, *stage.extent)
        spans = [(sizes[axis] - 1) * by for axis, by in enumerate(view.strides) if axis != self.axis]
        width = stage.dot.group * stage.fold if stage.dot and view == stage.operands[0].detail else 1
        below, above = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
        return Reach(view.buffer, view.offset + below, view.offset + above + width, step)

    def part(self, rows: Rows) -> Stage:
        return self.stage if self.axis is None else self.stage.part(self.axis, *rows)

    def beside(self, lead: "Strip", rows: Rows) -> Rows:
        """The rows that lie in the same part of the buffer as those rows of another that writes it."""

        def row_at(row: int) -> int:
            if row in (0, lead.rows):
                return self.rows * bool(row)
            ahead = lead.write.start + row * lead.write.step - self.write.start
            return min(max(-(-ahead // max(self.write.step, 1)), 0), self.rows)

        return rows if lead is self else (row_at(rows[0]), row_at(rows[1]))


def _united(reaches: Sequence[Reach]) -> list[Reach]:
    found: dict[tuple[Buffer, int], Reach] = {}
    for new in reaches:
        old = found.get((new.buffer, new.step), new)
        found[new.buffer, new.step] = new._replace(
            start=min(old.start, new.start), stop=max(old.stop, new.stop)
        )
    return list(found.values())


class _Slide(NamedTuple):
    """A window comes to stand for a buffer's elements from `start` up to `stop`."""

    start: int
    stop: int
    kept: int  # How many it holds already, and must move to its front.
    by: int


class _Band(NamedTuple):
    rows: list[Rows]  # For each strip.
    slides: dict[Buffer, _Slide]


class Group:
    """Strips in the program's order. No other stage uses the `inner` buffers, and none here reads the rest
    of what is written.
    """

    def __init__(self, strips: Sequence[Strip], inner: Sequence[Buffer]) -> None:
        self.strips, self.inner = strips, inner
        self._leads = {strip.write.buffer: strip for strip in sorted(strips, key=lambda strip: strip.volume)}
        self.rows = self._leads[strips[-1].write.buffer].rows

    def share(self, task: int, tasks: int) -> Rows:
        return -(-self.rows * task // tasks), -(-self.rows * (task + 1) // tasks)

    def needed(self, rows: Rows) -> list[Rows]:
        """For each strip, the rows that it must compute for these rows of the group's last output."""
        wanted: dict[Buffer, Rows] = {}
        found = []
        for strip in reversed(self.strips):
            if strip.write.buffer not in self.inner:
                lead = self._leads[strip.write.buffer]
                first, stop = (-(-lead.rows * row // self.rows) for row in rows)
                own = strip.beside(lead, (first, stop))
            elif span := wanted.get(strip.write.buffer):
                own = strip.write.rows_touching(*span, strip.rows)
            else:
                own = 0, 0
            found.append(own)
            for reach in strip.reads if own[0] < own[1] else ():
                wanted[reach.buffer] = _hull(reach.over(own), wanted.get(reach.buffer))
        return found[::-1]

    def items(self, share: Rows, height: int, program: Program) -> list[Item]:
        """One thread's work, in bands of `height` rows. Like bands make one loop."""
        windows = {buffer: program.buffer("scratch", buffer.dtype, (0,)).buffer for buffer in self.inner}
        found: list[Item] = []
        for _, run in itertools.groupby(self._bands(share, height), self._pattern):
            band, *repeats = run
            for buffer, (start, stop, _, _) in band.slides.items():
                windows[buffer].size = max(windows[buffer].size, stop - start)
            turn = program.buffer("scratch", "i32", ()) if repeats else None
            stages = tuple(map(simplified, self._stages(band, windows, turn)))
            found += [Control("repeat", turn, (stages,), 1 + len(repeats))] if turn else stages
        return found

    def _bands(self, share: Rows, height: int) -> Iterator[_Band]:
        left, held = self.needed(share), dict.fromkeys(self.inner, (0, 0))
        # Whole cache lines keep their alignment, where the rows have any.
        units = {buffer: 64 // BYTES[buffer.dtype] for buffer in self.inner}
        for reach in (r for strip in self.strips for r in (strip.write, *strip.reads) if r.buffer in units):
            units[reach.buffer] = math.gcd(units[reach.buffer], reach.step)
        for end in [*range(share[0] + height, share[1], height), share[1]]:
            due = self.needed((share[0], end))
            now = [(a, max(a, min(d, b)) if c < d else a) for (a, b), (c, d) in zip(left, due, strict=True)]
            still, touched, slides = self._touched(left), self._touched(now), {}
            for buffer in (buffer for buffer in self.inner if buffer in touched):
                start, (old_start, old_stop) = still[buffer][0] // units[buffer] * units[buffer], held[buffer]
                held[buffer] = start, max(touched[buffer][1], old_stop)
                kept = max(old_stop - start, 0) * (start > old_start)
                slides[buffer] = _Slide(*held[buffer], kept, (start - old_start) * bool(kept))
            yield _Band(now, slides)
            left = [(done, stop) for (_, stop), (_, done) in zip(left, now, strict=True)]

    def _pattern(self, band: _Band) -> object:
        """All that is the same from one round of a loop to the next."""
        places = [
            reach.over(rows)[0] - band.slides[reach.buffer].start
            for strip, rows in zip(self.strips, band.rows, strict=True)
            for reach in (strip.write, *strip.reads)
            if reach.buffer in band.slides and rows[0] < rows[1]
        ]
        slides = [(stop - start, kept, by) for start, stop, kept, by in band.slides.values()]
        starts = [rows[0] for strip, rows in zip(self.strips, band.rows, strict=True) if not strip.can_repeat]
        return [stop - start for start, stop in band.rows], slides, places, starts

    def _stages(self, band: _Band, windows: Mapping[Buffer, Buffer], turn: View | None) -> Iterator[Stage]:
        for buffer, (_, _, kept, by) in band.slides.items():
            if kept:
                front = View(windows[buffer], 0, (1,))
                yield Stage("map", (kept,), (Store(front, load(front.sliced([by]))),))

        def placed(view: View, axis: int | None, count: int) -> View:
            if view.buffer in windows:
                return View(windows[view.buffer], view.offset - band.slides[view.buffer].start, view.strides)
            if turn and axis is not None and view.strides[axis]:
                return view._replace(moves=((turn, view.strides[axis] * count),))
            return view

        for strip, (start, stop) in zip(self.strips, band.rows, strict=True):
            if start < stop:
                stage = strip.part((start, stop))
                yield stage.remapped(partial(placed, axis=strip.axis, count=stop - start), stage.shape)

    def _touched(self, rows: Sequence[Rows]) -> dict[Buffer, Rows]:
        spans: dict[Buffer, Rows] = {}
        for strip, own in zip(self.strips, rows, strict=True):
            for reach in (strip.write, *strip.reads) if own[0] < own[1] else ():
                spans[reach.buffer] = _hull(reach.over(own), spans.get(reach.buffer))
        return spans


def _hull(span: Rows, other: Rows | None) -> Rows:
    return (min(span[0], other[0]), max(span[1], other[1])) if other else span
