"""Cuts a program into phases, by the cheapest path through the ways of running each stretch of it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from delegant_jit.fuse.program import Program
from delegant_jit.ir.expressions import constant
from delegant_jit.ir.stages import Control, Item, Phase, Stage, Store, buffers_of, stages_in
from delegant_jit.ir.views import BYTES, Buffer, View, border
from delegant_jit.layout import costs
from delegant_jit.layout.bands import Group, Strip
from delegant_jit.layout.loops import simplified
from delegant_jit.targets import L2_BYTES

_MOST_STAGES = 12  # In a group.
_MOST_BANDS = 256  # Those that differ are spelled out, which costs time to compile.
_LEAST_TASK_CYCLES = 12_000

Split = tuple[str, int]  # Whether threads divide the "rows" or the "columns", and how many they are.
_ALONE: Split = ("rows", 1)
Tasks = list[list[Item]]


class _Step(NamedTuple):
    """A stage, after the fills of any border that it is the first to write inside."""

    strip: Strip
    fills: list[Strip]
    cycles: float


class _Way(NamedTuple):
    cycles: float
    split: Split
    tasks: Callable[[], Tasks]


def schedule(program: Program, threads: int) -> list[Item]:
    return _Scheduler(program, threads).block(program.items)


def _border_fills(buffer: Buffer) -> list[Strip]:
    assert buffer.halo
    shape, pads, fill, strides = buffer.halo
    whole, value = View(buffer, 0, strides), constant(fill, buffer.dtype)
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    return [
        Strip(Stage("map", box, (Store(whole.sliced(starts), value),)), axis)
        for starts, box in border(shape, pads)
    ]


def _buffers(stage: Stage) -> list[Buffer]:
    return buffers_of(stage.views())


def _scalars(items: Sequence[Item]) -> Iterator[Buffer]:
    for control in (item for item in items if isinstance(item, Control)):
        yield control.scalar.buffer
        yield from _scalars([item for block in control.blocks for item in block])


class _Scheduler:
    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.target, self.threads = program, program.target, threads
        self._filled: set[Buffer] = set()
        self._users = Counter(_scalars(program.items))
        self._written: Counter[Buffer] = Counter()
        self._streams = sum(b.nbytes for b in program.buffers if b.kind == "constant") > L2_BYTES
        for stage in stages_in(program.items):
            self._users.update(_buffers(stage))
            self._written[stage.stores[0].view.buffer] += math.prod(stage.shape) * len(stage.stores)

    def block(self, items: Sequence[Item]) -> list[Item]:
        scheduled: list[Item] = []
        for _, run in itertools.groupby(items, type):
            steps = []
            for item in run:
                if isinstance(item, Control):
                    blocks = tuple(tuple(self.block(block)) for block in item.blocks)
                    scheduled.append(item._replace(blocks=blocks))
                elif isinstance(item, Stage):
                    streams = self._streams and item.dot and item.operands[1].detail.buffer.kind == "constant"
                    item = item._replace(streams=bool(streams))
                    steps.append(_Step(Strip(item), self._fills(item), costs.stage_cycles(item, self.target)))
            for way in self._cheapest(steps):
                scheduled.append(Phase(tuple(tuple(task) for task in way.tasks() if task)))
        return scheduled

    def _fills(self, stage: Stage) -> list[Strip]:
        """Memory is reused, so a border is filled anew just before the inside is first written."""
        buffer = stage.stores[0].view.buffer
        if not buffer.halo or buffer in self._filled:
            return []
        self._filled.add(buffer)
        return _border_fills(buffer)

    def _cheapest(self, steps: Sequence[_Step]) -> list[_Way]:
        """What a stretch costs depends on how the one before it left the data among the cores."""
        best: list[dict[Split, tuple[float, int, Split, _Way | None]]] = [{_ALONE: (0, 0, _ALONE, None)}]
        for stop in range(1, len(steps) + 1):
            best.append({})
            reached = best[-1]
            for start, way, inputs in self._ways_to(steps, stop):
                for split, (so_far, *_) in best[start].items():
                    total = so_far + way.cycles + _crossing_cycles(split, way.split, steps[start], inputs)
                    if way.split not in reached or total < reached[way.split][0]:
                        reached[way.split] = total, start, split, way
        ways, at = [], len(steps)
        results = steps[-1].strip.write.buffer.nbytes if steps else 0
        split = min(best[at], key=lambda s: best[at][s][0] + _crossing_cycles(s, _ALONE, None, results))
        while last := best[at][split][3]:
            ways.append(last)
            _, at, split, _ = best[at][split]
        return ways[::-1]

    def _ways_to(self, steps: Sequence[_Step], stop: int) -> Iterator[tuple[int, _Way, float]]:
        """The ways to run a stretch that ends there: where it starts, and the bytes that it takes in."""
        last = steps[stop - 1]
        yield from ((stop - 1, way, _input_bytes([last.strip], ())) for way in self._single_ways(last))
        users: Counter[Buffer] = Counter()
        read: set[Buffer] = set()
        linking: dict[Buffer, None] = {}  # Written here, and then read here.
        written: set[Buffer] = set()
        for start in range(stop - 1, max(stop - _MOST_STAGES, 0) - 1, -1):
            strip = steps[start].strip
            own, sources = strip.write.buffer, {reach.buffer for reach in strip.reads}
            written.add(own)
            is_in_order = self._written[own] <= own.size and not sources & written
            if not is_in_order or any(view.moves for view in strip.stage.views()):
                return
            if own in read:
                linking[own] = None
            read |= sources
            users.update(_buffers(strip.stage))
            if self.threads == 1 and start < stop - 1 and not costs.missed_share(4 * own.nbytes):
                return
            if linking and all(b.kind == "scratch" and users[b] == self._users[b] for b in linking):
                group = Group(
                    [s for step in steps[start:stop] for s in (*step.fills, step.strip)], [*linking]
                )
                inputs = _input_bytes(group.strips, group.inner)
                yield from ((start, way, inputs) for way in self._group_ways(group, steps[start:stop]))

    def _task_counts(self, cycles: float) -> list[int]:
        if self.threads == 1 or cycles < costs.BARRIER / 2:
            return [1]
        return [1, min(max(int(cycles // _LEAST_TASK_CYCLES), 2), self.threads)]

    def _single_ways(self, step: _Step) -> Iterator[_Way]:
        traffic = _outer_bytes([step.strip], ())
        whole = step.cycles + _traffic_cycles(traffic, 1)
        yield _Way(whole, _ALONE, lambda: [[simplified(strip.stage) for strip in (*step.fills, step.strip)]])
        for count in self._task_counts(whole)[1:]:
            stage = simplified(step.strip.stage)
            last, narrowest = len(stage.shape) - 1, BYTES[stage.stores[0].view.buffer.dtype]
            for axis, size in enumerate(stage.shape):
                # Threads must not write to one cache line, nor cut a panel of weights.
                unit = math.lcm(stage.panel or 1, 64 // narrowest) if axis == last else 1
                cuts = sorted(
                    {min(round(size * i / count / unit) * unit, size) for i in range(count)} | {size}
                )
                longest = max(b - a for a, b in itertools.pairwise(cuts)) / size
                cycles = step.cycles * longest + _traffic_cycles(traffic, longest) + costs.BARRIER
                if stage.dot and not (weights := stage.operands[1].detail).strides[axis]:
                    cycles += weights.buffer.nbytes * (1 - longest) * costs.L2_PER_BYTE
                split = "columns" if axis or (stage.dot and not last) else "rows", count
                if longest < 1:
                    yield _Way(cycles, split, partial(_cut, stage, step.fills, axis, cuts))

    def _group_ways(self, group: Group, steps: Sequence[_Step]) -> Iterator[_Way]:
        cycles = {step.strip: step.cycles for step in steps}
        for count in self._task_counts(sum(cycles.values())):
            if count > group.rows:
                continue
            work = max(
                sum(cycles.get(s, 0) * (b - a) / s.rows for s, (a, b) in zip(group.strips, rows, strict=True))
                for rows in (group.needed(group.share(task, count)) for task in {0, count // 2})
            )
            memory, height = _best_band(group, group.share(0, count)[1], work)
            total = work + memory + costs.BARRIER * (count > 1)
            yield _Way(total, ("rows", count), partial(self._banded, group, count, height))

    def _banded(self, group: Group, count: int, height: int) -> Tasks:
        return [group.items(group.share(task, count), height, self.program) for task in range(count)]


def _cut(stage: Stage, fills: Sequence[Strip], axis: int, cuts: Sequence[int]) -> Tasks:
    lead = Strip(stage, axis)

    def own_fills(start: int, stop: int) -> Iterator[Stage]:
        for fill in fills:
            if axis == len(stage.shape) - 1 and fill.stage.shape[-1] == stage.shape[-1]:
                yield fill.stage.part(len(fill.stage.shape) - 1, start, stop)
            elif (rows := fill.beside(lead, (start, stop)))[0] < rows[1]:
                yield fill.part(rows)

    return [
        [*map(simplified, (*own_fills(a, b), stage.part(axis, a, b)))] for a, b in itertools.pairwise(cuts)
    ]


def _input_bytes(strips: Sequence[Strip], inner: Sequence[Buffer]) -> float:
    """Of the activations that come from outside the strips."""
    spans = {
        reach.buffer: min(reach.stop - reach.start + (strip.rows - 1) * reach.step, reach.buffer.size)
        for strip in strips
        for reach in strip.reads
        if reach.buffer.kind != "constant" and reach.buffer not in inner
    }
    return sum(span * BYTES[buffer.dtype] for buffer, span in spans.items())


def _outer_bytes(strips: Sequence[Strip], inner: Sequence[Buffer]) -> float:
    outputs = (strip for strip in strips if strip.write.buffer not in inner)
    return _input_bytes(strips, inner) + sum(
        strip.volume * BYTES[strip.write.buffer.dtype] for strip in outputs
    )


def _traffic_cycles(outer_bytes: float, share: float) -> float:
    return outer_bytes * share * costs.missed_share(outer_bytes * share) * costs.L3_PER_BYTE


def _crossing_cycles(before: Split, after: Split, step: _Step | None, input_bytes: float) -> float:
    """Each part of a contraction's columns needs all of its input."""
    if before == after and not (after[0] == "columns" and step and step.strip.stage.dot):
        return 0
    return input_bytes / 2 * costs.CROSSING_PER_BYTE


def _best_band(group: Group, rows: int, work: float) -> tuple[float, int]:
    """What memory costs a thread with that many rows, and the height of band that makes it least."""
    reads = [reach for strip in group.strips for reach in strip.reads]
    kept = {
        reach.buffer: (reach.stop - reach.start - reach.step) * BYTES[reach.buffer.dtype]
        for reach in sorted(reads, key=lambda reach: reach.stop - reach.start - reach.step)
    }
    overlap = sum(max(kept[buffer], 0) for buffer in group.inner)
    weights = sum(max(size, 0) for buffer, size in kept.items() if buffer.kind == "constant")
    again = (
        sum(max(size, 0) for size in kept.values()) - overlap - weights
    )  # Of the activations from outside.
    inner, outer = sum(buffer.nbytes for buffer in group.inner), _outer_bytes(group.strips, group.inner)
    share = rows / group.rows

    def cycles(height: int) -> float:
        bands = -(-rows // height)
        missed = costs.missed_share(
            overlap + again + min(weights, L2_BYTES / 4) + (inner + outer) * height / group.rows
        )
        moving = 2 * overlap * costs.L2_PER_BYTE + (overlap + again) * missed * costs.L3_PER_BYTE
        # Weights are prefetched, and so cost little while there is arithmetic to hide behind.
        reading = weights * (costs.L2_PER_BYTE + missed * costs.L3_PER_BYTE)
        reading *= math.sqrt(min(reading * bands / work, 1))
        spilled = 2 * inner * share * missed * costs.L3_PER_BYTE
        return (bands - 1) * (moving + reading + 2 * costs.CALL * len(group.strips)) + spilled

    heights = [rows, *(h for h in (32, 16, 12, 8, 6, 4, 3, 2, 1) if rows / _MOST_BANDS <= h < rows)]
    height = min([*heights, -(-rows // _MOST_BANDS)], key=cycles)
    return cycles(height) + _traffic_cycles(outer, share), height
