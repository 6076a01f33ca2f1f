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
    _note_uses(items, spans, itertools.count())
    scratch = {buffer: span for buffer, span in spans.items() if buffer.kind == "scratch"}
    offsets, size = plan_memory([Lifetime(buffer.nbytes, *span) for buffer, span in scratch.items()])
    return dict(zip(scratch, offsets, strict=True)), size


def _note_uses(items: Sequence[Item], spans: dict[Buffer, list[int]], clock: Iterator[int]) -> None:
    def note(buffers: Sequence[Buffer]) -> int:
        now = next(clock)
        for buffer in buffers:
            spans.setdefault(buffer, [now, now])[1] = now
        return now

    for item in items:
        if isinstance(item, Control):
            start = note([item.scalar.buffer])
            for block in item.blocks:
                _note_uses(block, spans, clock)
            # What a loop reads from before it, the next round reads again.
            note([buffer for buffer, (first, last) in spans.items() if first <= start <= last])
        else:
            note(buffers_of([view for stage in stages_in([item]) for view in stage.views()]))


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
