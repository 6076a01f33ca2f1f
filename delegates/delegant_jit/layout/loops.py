"""Gives each stage the fewest loops that cover it, in the order that suits memory."""

import math
from collections.abc import Sequence

from delegant_jit.ir.stages import Stage
from delegant_jit.ir.views import View


def simplified(stage: Stage) -> Stage:
    """Without axes of size 1, and with neighbouring axes merged wherever every view allows."""
    rank, sizes = len(stage.shape), (*stage.shape, *stage.extent)
    axes = [axis for axis in range(rank) if sizes[axis] > 1]
    columns: list[list[int]] = []
    if stage.form == "contract":
        weights = stage.operands[1].detail.strides
        axes, columns = (
            sorted(set(axes) - {rank - 1}, key=lambda axis: (not weights[axis], axis)),
            [[rank - 1]],
        )
    else:
        written = stage.stores[0].view.strides
        axes.sort(key=lambda axis: -abs(written[axis]))
    inner = [axis for axis in range(rank, len(sizes)) if sizes[axis] > 1]
    outer_runs = (_runs(axes, sizes, stage.views()) + columns) or [[]]
    inner_runs = _runs(inner, sizes, [view for operand in stage.operands for view in operand.views()])
    if stage.operands and not inner_runs:
        inner_runs = [[]]

    def change(view: View) -> View:
        runs = outer_runs + inner_runs if len(view.strides) > rank or not stage.extent else outer_runs
        return view.permuted([run[-1] if run else None for run in runs])

    shape, extent = (
        tuple(math.prod(sizes[a] for a in run) for run in runs) for runs in (outer_runs, inner_runs)
    )
    return stage.remapped(change, shape)._replace(extent=extent)


def _runs(axes: Sequence[int], sizes: Sequence[int], views: Sequence[View]) -> list[list[int]]:
    runs: list[list[int]] = []
    for axis in axes:
        if runs and all(view.strides[runs[-1][-1]] == view.strides[axis] * sizes[axis] for view in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
