"""Gives every scratch buffer and every constant its place."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from delegant import Lifetime, aligned_zeros, plan_memory
from delegant_jit.ir.stages import Control, Item, buffers_of, stages_in
from delegant_jit.ir.views import DTYPES, Buffer

Places = dict[Buffer, int]


def place_scratch(items: Sequence[Item]) -> tuple[Places, int]:
    """Offsets in one arena, and its size. Vector loads may run past a buffer, into whatever lies there."""
    spans: dict[Buffer, list[int]] = {}
    loops: list[tuple[int, int, list[Buffer]]] = []
    _note_uses(items, spans, loops, itertools.count())
    # What is used both inside a loop and outside it must last through every round.
    for start, end, buffers in loops:
        for first_and_last in (spans[buffer] for buffer in buffers):
            if first_and_last[0] <= start or first_and_last[1] >= end:
                first_and_last[:] = min(first_and_last[0], start), max(first_and_last[1], end)
    scratch = {buffer: span for buffer, span in spans.items() if buffer.kind == "scratch"}
    offsets, size = plan_memory([Lifetime(buffer.nbytes, *span) for buffer, span in scratch.items()])
    return dict(zip(scratch, offsets, strict=True)), size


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
        own = buffers_of([item.scalar] if isinstance(item, Control) else [v for stage in stages_in([item]) for v in stage.views()])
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
