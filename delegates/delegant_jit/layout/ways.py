"""The ways to run one stage or a group of them, alone or on threads, and what each would cost."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from delegant_jit.fuse.program import Program
from delegant_jit.ir.stages import Item, Stage
from delegant_jit.ir.views import BYTES, Buffer
from delegant_jit.layout import costs
from delegant_jit.layout.bands import Group, Strip
from delegant_jit.layout.loops import simplified
from delegant_jit.targets import L2_BYTES

_MOST_BANDS = 256  # Those that differ are spelled out, which costs time to compile.
_LEAST_TASK_CYCLES = 12_000

Split = tuple[str, int]  # Whether threads divide the "rows" or the "columns", and how many they are.
ALONE: Split = ("rows", 1)
Tasks = list[list[Item]]


class Step(NamedTuple):
    """A stage, after the fills of any border that it is the first to write inside."""

    strip: Strip
    fills: list[Strip]
    cycles: float


class Way(NamedTuple):
    cycles: float
    split: Split
    tasks: Callable[[], Tasks]


def _task_counts(cycles: float, threads: int) -> list[int]:
    if threads == 1 or cycles < costs.BARRIER / 2:
        return [1]
    return [1, min(max(int(cycles // _LEAST_TASK_CYCLES), 2), threads)]


def single_ways(step: Step, threads: int) -> Iterator[Way]:
    traffic = _outer_bytes([step.strip], ())
    whole = step.cycles + _traffic_cycles(traffic, 1)
    yield Way(whole, ALONE, lambda: [[simplified(strip.stage) for strip in (*step.fills, step.strip)]])
    for count in _task_counts(whole, threads)[1:]:
        stage = simplified(step.strip.stage)
        last, narrowest = len(stage.shape) - 1, BYTES[stage.stores[0].view.buffer.dtype]
        for axis, size in enumerate(stage.shape):
            # Threads must not write to one cache line, nor cut a panel of weights.
            unit = math.lcm(stage.panel or 1, 64 // narrowest) if axis == last else 1
            cuts = sorted({min(round(size * i / count / unit) * unit, size) for i in range(count)} | {size})
            longest = max(b - a for a, b in itertools.pairwise(cuts)) / size
            cycles = step.cycles * longest + _traffic_cycles(traffic, longest)
            cycles += _sharing_cycles([Strip(stage, axis)], ())
            if stage.dot and not (weights := stage.operands[1].detail).strides[axis]:
                cycles += weights.buffer.nbytes * (1 - longest) * costs.L2_PER_BYTE
            split = "columns" if axis or (stage.dot and not last) else "rows", count
            if longest < 1:
                yield Way(cycles, split, partial(_cut, stage, step.fills, axis, cuts))


def group_ways(group: Group, steps: Sequence[Step], threads: int, program: Program) -> Iterator[Way]:
    cycles = {step.strip: step.cycles for step in steps}
    for count in _task_counts(sum(cycles.values()), threads):
        if count > group.rows:
            continue
        work = max(
            sum(cycles.get(s, 0) * (b - a) / s.rows for s, (a, b) in zip(group.strips, rows, strict=True))
            for rows in (group.needed(group.share(task, count)) for task in {0, count // 2})
        )
        memory, height = _best_band(group, group.share(0, count)[1], work)
        total = work + memory + (_sharing_cycles(group.strips, group.inner) if count > 1 else 0)
        yield Way(total, ("rows", count), partial(_banded, group, count, height, program))


def _banded(group: Group, count: int, height: int, program: Program) -> Tasks:
    return [group.items(group.share(task, count), height, program) for task in range(count)]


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


def input_bytes(strips: Sequence[Strip], inner: Sequence[Buffer]) -> float:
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
    return input_bytes(strips, inner) + sum(
        strip.volume * BYTES[strip.write.buffer.dtype] for strip in outputs
    )


def _traffic_cycles(outer_bytes: float, share: float) -> float:
    return outer_bytes * share * costs.missed_share(outer_bytes * share) * costs.L3_PER_BYTE


def _sharing_cycles(strips: Sequence[Strip], inner: Sequence[Buffer]) -> float:
    """What threads cost wherever the data lies: all read some of it whole, and the caller has its arrays."""
    crossing = {
        reach.buffer: (reach.stop - reach.start + (strip.rows - 1) * reach.step) * BYTES[reach.buffer.dtype]
        for strip in strips
        for reach in (strip.write, *strip.reads)
        if reach.buffer.kind == "external"
        or (reach.buffer.kind == "scratch" and not reach.step and reach.buffer not in inner)
    }
    return costs.BARRIER + sum(crossing.values()) / 2 * costs.CROSSING_PER_BYTE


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
