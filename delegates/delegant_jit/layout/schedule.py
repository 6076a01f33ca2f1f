"""Orders a program's stages into phases, fills borders, and shares large stages out among threads."""

import itertools
from collections.abc import Sequence

from delegant_jit.fuse.program import Program
from delegant_jit.ir.expressions import constant
from delegant_jit.ir.stages import Control, Item, Phase, Stage, Store
from delegant_jit.ir.views import Buffer, border, dense
from delegant_jit.layout.costs import stage_cycles
from delegant_jit.layout.loops import simplified

# Handing work over, and then the results back through the shared cache, must be well repaid.
_LEAST_TASK_CYCLES = 12_000


def schedule(program: Program, threads: int) -> list[Item]:
    return _Scheduler(program, threads).block(program.items)


def border_fills(buffer: Buffer) -> list[Stage]:
    assert buffer.halo
    shape, pads, fill = buffer.halo
    whole, value = dense(buffer, shape), constant(fill, buffer.dtype)
    return [Stage("map", box, (Store(whole.sliced(starts), value),)) for starts, box in border(shape, pads)]


class _Scheduler:
    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.target, self.threads = program, program.target, threads
        self._filled: set[Buffer] = set()

    def block(self, items: Sequence[Item]) -> list[Item]:
        scheduled: list[Item] = []
        for item in items:
            if isinstance(item, Control):
                scheduled.append(
                    item._replace(blocks=tuple(tuple(self.block(block)) for block in item.blocks))
                )
            elif isinstance(item, Stage):
                tasks = [[part] for part in self._shared_out(simplified(item))]
                tasks[0][:0] = self._fills(item)
                scheduled.append(Phase(tuple(tuple(map(simplified, task)) for task in tasks)))
        return scheduled

    def _fills(self, stage: Stage) -> list[Stage]:
        """Memory is reused, so a border is filled anew just before the inside is first written."""
        buffers = [
            view.buffer for view, _ in stage.stores if view.buffer.halo and view.buffer not in self._filled
        ]
        self._filled.update(buffers)
        return [fill for buffer in dict.fromkeys(buffers) for fill in border_fills(buffer)]

    def _shared_out(self, stage: Stage) -> list[Stage]:
        count = min(self.threads, int(stage_cycles(stage, self.target) // _LEAST_TASK_CYCLES))
        if count < 2:
            return [stage]
        last = len(stage.shape) - 1
        # Threads must not write to one cache line, nor cut a panel of weights.
        units = [*[1] * last, stage.panel or 64]

        def cost(axis: int) -> float:
            pieces = -(-stage.shape[axis] // units[axis])
            longest = min(-(-pieces // count) * units[axis] / stage.shape[axis], 1)
            if stage.form != "contract":
                return longest * (1 + 0.05 * axis)
            # Each thread reads the whole of the operand that is not cut.
            whole = stage.operands[0 if axis == last else 1].detail
            repeated = whole.buffer.nbytes * (axis == last or not whole.strides[axis])
            return float(longest + repeated / 12 / stage_cycles(stage, self.target))

        axis = min(range(len(stage.shape)), key=cost)
        pieces = -(-stage.shape[axis] // units[axis])
        cuts = sorted(
            {min(-(-pieces * i // count) * units[axis], stage.shape[axis]) for i in range(count + 1)}
        )
        return [stage.part(axis, start, stop) for start, stop in itertools.pairwise(cuts)]
