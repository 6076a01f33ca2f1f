"""From a lowered program to the text of its module."""

from typing import NamedTuple

from delegant_jit.emit.module import Module
from delegant_jit.layout.costs import cycles
from delegant_jit.layout.memory import Places, place_scratch
from delegant_jit.layout.schedule import schedule
from delegant_jit.lower import Lowered

# Waking a worker takes the caller several microseconds, which a shorter program would not win back.
_CYCLES_TO_SHARE = 60_000


class Listing(NamedTuple):
    text: str
    scratch_bytes: int
    uses_threads: bool


def listing(lowered: Lowered, places: Places, threads: int) -> Listing:
    """`places` covers constants and external buffers."""
    program = lowered.program
    is_long = threads > 1 and cycles(program.items, program.target) > _CYCLES_TO_SHARE
    items = schedule(program, threads if is_long else 1)
    scratch, size = place_scratch(items)
    module = Module(program.target, places | scratch, lowered.status, threads)
    return Listing(module.text(items), size, module.uses_threads)
