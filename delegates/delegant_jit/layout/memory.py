"""Gives every scratch buffer and every constant its place."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from delegant import Lifetime, aligned_zeros, plan_memory
from delegant_jit.ir.stages import Control, Item, Stage, buffers_of, stages_in
from delegant_jit.ir.views import DTYPES, Buffer

Places = dict[Buffer, int]
_APART = 4096  # A core's prefetcher reads ahead as far as the end of a page.


def place_scratch(items: Sequence[Item]) -> tuple[Places, int]:
    """Offsets in one arena, and its size. Vector loads may run past a buffer, into whatever lies there.

    Memory that passes from one core to another is slow, so each thread reuses only its own. A buffer that
    threads share reuses one of nearly its size, centre on centre, which they divided in nearly the same way.
    """
    lives = _lifetimes(items)
    owners: dict[Buffer, set[int]] = defaultdict(set)
    for task, buffer in _by_task(items):
        owners[buffer].add(task)
    pools: dict[tuple[bool, int], list[Buffer]] = defaultdict(list)
    for buffer in lives:
        is_shared = len(owners[buffer]) > 1
        pools[
            is_shared, round(math.log(buffer.nbytes, 1.3)) if is_shared else min(owners[buffer], default=0)
        ].append(buffer)
    places, total = {}, 0
    for (is_shared, _), buffers in pools.items():
        slot = max(buffer.nbytes for buffer in buffers)
        sizes = [slot if is_shared else buffer.nbytes for buffer in buffers]
        offsets, size = plan_memory([Lifetime(n, *lives[b]) for b, n in zip(buffers, sizes, strict=True)])
        for buffer, room, offset in zip(buffers, sizes, offsets, strict=True):
            places[buffer] = total + offset + (room - buffer.nbytes) // 128 * 64
        total += -(-size // _APART) * _APART if len(pools) > 1 else size
    return places, total


def _by_task(items: Sequence[Item], task: int = 0) -> Iterator[tuple[int, Buffer]]:
    for item in items:
        if isinstance(item, Stage):
            yield from ((task, buffer) for buffer in buffers_of(item.views()))
        elif isinstance(item, Control):
            yield task, item.scalar.buffer
            yield from _by_task([inner for block in item.blocks for inner in block], task)
        else:
            for number, stages in enumerate(item.tasks):
                yield from _by_task(stages, number)


def _lifetimes(items: Sequence[Item]) -> dict[Buffer, list[int]]:
    spans: dict[Buffer, list[int]] = {}
    loops: list[tuple[int, int, list[Buffer]]] = []
    _note_uses(items, spans, loops, itertools.count())
    # What is used both inside a loop and outside it must last through every round.
    for start, end, buffers in loops:
        for span in (spans[buffer] for buffer in buffers):
            if span[0] <= start or span[1] >= end:
                span[:] = min(span[0], start), max(span[1], end)
    return {buffer: span for buffer, span in spans.items() if buffer.kind == "scratch"}


def _note_uses(
    items: Sequence[Item],
    spans: dict[Buffer, list[int]],
    loops: list[tuple[int, int, list[Buffer]]],
    clock: Iterator[int],
) -> list[Buffer]:
    """Gives the buffers that the items use. Inner loops are listed before outer ones."""
    used: list[Buffer] = []
    for item in items:
        now = next(clock)
        own = [item.scalar.buffer] if isinstance(item, Control) else [b for _, b in _by_task([item])]
        for buffer in own:
            spans.setdefault(buffer, [now, now])[1] = now
        if isinstance(item, Control):
            own += [buffer for block in item.blocks for buffer in _note_uses(block, spans, loops, clock)]
            loops.append((now, next(clock), own))
        used += own
    return used


def place_constants(items: Sequence[Item]) -> tuple[Places, int]:
    """In the order of their first use, so that the hardware's prefetcher runs from one into the next."""
    used = buffers_of([view for stage in stages_in(items) for view in stage.reads()])
    constants = [buffer for buffer in used if buffer.kind == "constant"]
    offsets = [0, *itertools.accumulate(-(-buffer.nbytes // 64) * 64 for buffer in constants)]
    return dict(zip(constants, offsets, strict=False)), offsets[-1]


def packed_constants(places: Places, size: int) -> np.ndarray:
    memory = aligned_zeros((size,), np.dtype(np.uint8))
    for buffer, offset in places.items():
        assert buffer.values
        buffer.values(memory[offset : offset + buffer.nbytes].view(DTYPES[buffer.dtype]))
    return memory
