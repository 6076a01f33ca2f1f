"""Chooses a contraction's register tile from its shape, and packs weights in the order that it reads them."""

import math
from functools import lru_cache

import numpy as np

from delegant_jit.targets import Dot, Target

_MOST_ROWS = 12
_LATENCY = 4  # Cycles before an accumulator can take its next product.


def most_rows(vectors: int, dot: Dot, target: Target) -> int:
    """How many rows of accumulators fit beside the weights, one activation and any product."""
    if target.steps_per_load > 1:  # Each row then keeps its activations in a register.
        return max(1, min(_MOST_ROWS, (target.registers - vectors - 2) // (vectors + 1)))
    spare = target.registers - 1 - (not dot.accumulates)
    return max(1, min(_MOST_ROWS, (spare - vectors) // vectors))


def step_cycles(rows: int, vectors: int, dot: Dot) -> float:
    """One step along the reduction, on a core that starts two multiplies and two loads a cycle."""
    if not rows or not vectors:
        return 0.0
    latency = _LATENCY if dot.accumulates else 1
    return max(rows * vectors / 2, (rows + vectors) / 2, latency) + (rows + 2 * vectors) / 16


def sweep_cycles(count: int, rows: int, vectors: int, dot: Dot) -> float:
    return count // rows * step_cycles(rows, vectors, dot) + step_cycles(count % rows, vectors, dot)


@lru_cache(maxsize=4096)
def panel_width(rows: int, columns: int, dot: Dot, target: Target) -> int:
    """The columns in one panel of packed weights."""
    total = -(-columns // target.lanes)

    def cycles(vectors: int) -> float:
        def sweep(width: int) -> float:
            heights = range(1, min(rows, most_rows(width, dot, target)) + 1)
            return min(sweep_cycles(rows, height, width, dot) for height in heights)

        return total // vectors * sweep(vectors) + (sweep(total % vectors) if total % vectors else 0)

    widest = 8 if rows < 4 else 5
    return min(range(min(total, widest), 0, -1), key=cycles) * target.lanes


def fold_count(columns: int, depth: int, dot: Dot, target: Target) -> int:
    """The lanes for each of few columns. Floats must fill them, since a zero weight does not cancel a NaN."""
    fold = target.lanes >> (columns - 1).bit_length()
    fits = depth % fold == 0 if fold and dot.total == "f32" else depth >= fold * dot.group
    return fold if fold and fits else 1


def packed_shape(shape: tuple[int, ...], depth_axes: int, panel: int, group: int) -> tuple[int, ...]:
    """[*batch, *depth, columns] becomes [*batch, panels, *depth in groups, panel, group]."""
    *batch, columns = shape[: -depth_axes - 1] + shape[-1:]
    *taps, depth = shape[-depth_axes - 1 : -1]
    return (*batch, -(-columns // panel), *taps, -(-depth // group), panel, group)


def pack(weights: np.ndarray, depth_axes: int, packed: np.ndarray) -> None:
    """Fills `packed`, which is zeroed and has the `packed_shape` of `weights`."""
    *_, groups, panel, group = packed.shape
    depth, columns = weights.shape[-2:]
    panels = math.ceil(columns / panel)
    if (depth, columns) != (groups * group, panels * panel):
        whole = np.zeros((*weights.shape[:-2], groups * group, panels * panel), weights.dtype)
        whole[..., :depth, :columns] = weights
        weights = whole
    split = weights.reshape(*weights.shape[:-2], groups, group, panels, panel)
    np.copyto(packed, np.moveaxis(split, -2, -depth_axes - 3).swapaxes(-1, -2), casting="unsafe")
