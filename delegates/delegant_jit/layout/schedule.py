"""Cuts a program into phases, by the cheapest path through the ways of running each stretch of it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from delegant_jit.fuse.program import Program
from delegant_jit.ir.expressions import constant
from delegant_jit.ir.stages import Control, Item, Phase, Stage, Store, buffers_of, stages_in
from delegant_jit.ir.views import Buffer, View, border
from delegant_jit.layout import costs
from delegant_jit.layout.bands import Group, Strip
from delegant_jit.layout.ways import ALONE, Split, Step, Way, group_ways, input_bytes, single_ways
from delegant_jit.targets import L2_BYTES

_MOST_STAGES = 12  # In a group.


class _Plan(NamedTuple):
    cycles: float
    ways: list[Way]


def _doubted_cycles(plan: _Plan) -> float:
    """Estimates are rough, and threads must never make a model slower."""
    return plan.cycles * (1.2 if any(way.split != ALONE for way in plan.ways) else 1)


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
                    steps.append(Step(Strip(item), self._fills(item), costs.stage_cycles(item, self.target)))
            plans = [self._cheapest(steps, threads) for threads in {1, self.threads}]
            for way in min(plans, key=_doubted_cycles).ways:
                scheduled.append(Phase(tuple(tuple(task) for task in way.tasks() if task)))
        return scheduled

    def _fills(self, stage: Stage) -> list[Strip]:
        """Memory is reused, so a border is filled anew just before the inside is first written."""
        buffer = stage.stores[0].view.buffer
        if not buffer.halo or buffer in self._filled:
            return []
        self._filled.add(buffer)
        return _border_fills(buffer)

    def _cheapest(self, steps: Sequence[Step], threads: int) -> _Plan:
        """What a stretch costs depends on how the one before it left the data among the cores."""
        best: list[dict[Split, tuple[float, int, Split, Way | None]]] = [{ALONE: (0, 0, ALONE, None)}]
        for stop in range(1, len(steps) + 1):
            best.append({})
            reached = best[-1]
            for start, way, inputs in self._ways_to(steps, stop, threads):
                for split, (so_far, *_) in best[start].items():
                    total = so_far + way.cycles + _crossing_cycles(split, way.split, inputs)
                    if way.split not in reached or total < reached[way.split][0]:
                        reached[way.split] = total, start, split, way
        ways, at = [], len(steps)
        results = steps[-1].strip.write.buffer.nbytes if steps else 0
        split = min(best[at], key=lambda s: best[at][s][0] + _crossing_cycles(s, ALONE, results))
        total = best[at][split][0]
        while last := best[at][split][3]:
            ways.append(last)
            _, at, split, _ = best[at][split]
        return _Plan(total, ways[::-1])

    def _ways_to(self, steps: Sequence[Step], stop: int, threads: int) -> Iterator[tuple[int, Way, float]]:
        """The ways to run a stretch that ends there: where it starts, and the bytes that it takes in."""
        last = steps[stop - 1]
        yield from ((stop - 1, way, input_bytes([last.strip], ())) for way in single_ways(last, threads))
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
            if threads == 1 and start < stop - 1 and not costs.missed_share(4 * own.nbytes):
                return
            if linking and all(b.kind == "scratch" and users[b] == self._users[b] for b in linking):
                group = Group(
                    [s for step in steps[start:stop] for s in (*step.fills, step.strip)], [*linking]
                )
                inputs = input_bytes(group.strips, group.inner)
                yield from (
                    (start, way, inputs)
                    for way in group_ways(group, steps[start:stop], threads, self.program)
                )


def _crossing_cycles(before: Split, after: Split, inputs: float) -> float:
    return 0 if before == after else costs.BARRIER / 2 + inputs / 2 * costs.CROSSING_PER_BYTE
