"""Convolutions with fewer multiplications, by Winograd's minimal filtering along one axis or both.

A filter and a tile of the input are evaluated as polynomials at a few points, multiplied there, and turned
back into a tile of outputs. Summed over channels, the multiplications are ordinary matrix products.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from delegant import Shape
from delegant.conventions.windows import Axis
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Sink, Value
from delegant_jit.ir.expressions import Expr, load
from delegant_jit.ir.stages import Stage, Store
from delegant_jit.ir.views import BYTES, DTYPES, View
from delegant_jit.lower import polynomials
from delegant_jit.lower.products import Activations, Weights, product
from delegant_jit.lower.windows import windows
from delegant_jit.targets import Dot

_INTEGER_GAIN = 2  # Along each axis; it clears the halves from a transformed filter.
_MOST_INTEGER_TERMS = 2**31 // (255 * 255 * _INTEGER_GAIN**2)
_MOST_ADDED_BYTES = 4 << 20  # Transformed weights are up to four times as large.
_LEAST_GAIN = 1.15  # Which the loss of a little precision is worth.


class Tiling(NamedTuple):
    """How one axis is covered. With one point it is convolved directly."""

    axis: Axis
    points: int

    @property
    def size(self) -> int:
        """The outputs in a tile."""
        return max(self.points - self.axis.taps + 1, 1)

    @property
    def tiles(self) -> int:
        return -(-self.axis.outputs // self.size)

    @property
    def padded(self) -> Axis:
        return self.axis._replace(outputs=self.tiles * self.size)

    @property
    def remaining(self) -> Axis:
        """The convolution that is left to do over the transformed input."""
        axis = self.axis
        if self.points > 1:
            return Axis(self.tiles, 1, 1, 1, 0, self.tiles)
        return axis._replace(
            size=(axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1, before=0
        )

    def parts(self) -> list[tuple[int, int, int]]:
        """The first tile, how many there are and the outputs in each: of whole tiles, and a partial one."""
        whole, rest = divmod(self.axis.outputs, self.size)
        return [part for part in ((0, whole, self.size), (whole, 1, rest)) if part[1] and part[2]]


def tilings(
    program: Program, dot: Dot, axes: Sequence[Axis], batch: int, channels: int, columns: int
) -> Sequence[Tiling]:
    """The quickest tiling of each axis, or none if the direct method is about as quick."""
    is_float, lanes, taps = dot.total == "f32", program.target.lanes, math.prod(axis.taps for axis in axes)
    if (
        len(axes) != 2
        or BYTES[dot.left] == 1
        or taps == 1
        or not (is_float or taps * channels <= _MOST_INTEGER_TERMS)
    ):
        return ()
    inputs, outputs, tap_bytes = (
        -(-channels // lanes),
        -(-columns // lanes),
        channels * columns * BYTES[dot.right],
    )

    def choices(axis: Axis) -> list[Tiling]:
        counts = polynomials.POINTS if is_float else [polynomials.EXACT_COUNT]
        fitting = [count for count in counts if 1 < axis.taps < count and axis.stride == axis.dilation == 1]
        return [Tiling(axis, count) for count in (1, *fitting)]

    def cycles(both: Sequence[Tiling]) -> float:
        points, terms = math.prod(t.points for t in both), math.prod(t.remaining.taps for t in both)
        tiles, places = (
            batch * math.prod(sizes)
            for sizes in zip(*((t.tiles, t.remaining.size) for t in both), strict=True)
        )
        products = (
            tiles * points * outputs * (terms * channels / dot.group / 2 + 2)
            + points * terms * tap_bytes / 12
        )
        if points == 1:
            return products / _LEAST_GAIN
        is_precise = (
            min(t.points for t in both) == 1 or max(t.points for t in both) <= polynomials.MOST_IN_TWO_AXES
        )
        if not is_precise or (points * terms - taps) * tap_bytes > _MOST_ADDED_BYTES:
            return math.inf
        each = 0.5 + sum(t.points / 5.5 for t in both if t.points > 1)
        return products + each * points * (places * inputs + 0.8 * tiles * outputs)

    best = min(itertools.product(*map(choices, axes)), key=cycles)
    return best if any(tiling.points > 1 for tiling in best) else ()


def _transform_filter(both: Sequence[Tiling], weights: Weights, like: np.ndarray) -> np.ndarray:
    """A few channels at a time, since the process keeps the memory of large temporaries."""
    gain, taps = 1 if like.dtype == np.float32 else _INTEGER_GAIN, weights.centered()
    down, across = (
        polynomials.filter_matrix(t.points, t.axis.taps) * gain if t.points > 1 else np.eye(t.axis.taps)
        for t in both
    )
    sizes = [size for t in both for size in (t.points, t.remaining.taps)]
    matrix = np.kron(down, across).reshape(*sizes, -1).swapaxes(1, 2).astype(np.float32)
    found = np.empty(like.shape, like.dtype)
    for start in range(0, like.shape[-1], 32):
        part, some = (
            found[..., start : start + 32],
            np.ascontiguousarray(taps[..., start : start + 32], np.float32),
        )
        part[...] = np.dot(matrix.reshape(-1, matrix.shape[-1]), some.reshape(matrix.shape[-1], -1)).reshape(
            part.shape
        )
    return found


def _both_ways(
    transform: Callable[[Sequence[Expr], int], list[Expr]], both: Sequence[Tiling], tile: list[list[Expr]]
) -> list[list[Expr]]:
    for tiling in both:
        lines = zip(*tile, strict=True)
        tile = [transform(line, tiling.size) if tiling.points > 1 else list(line) for line in lines]
    return tile


def convolve(
    program: Program,
    activations: Activations,
    shape: Shape,
    weights: Weights,
    both: Sequence[Tiling],
    bias: np.ndarray | None,
) -> Value:
    """Sums of that [batch, height, width, columns] shape. The activations are padded to whole tiles."""
    dot, (down, across), (channels, columns) = activations.dot, both, weights.array.shape[2:]
    points, is_float, rest = down.points * across.points, dot.total == "f32", [t.remaining for t in both]
    places, tiles, steps = (
        (shape[0], rest[0].size, rest[1].size),
        (shape[0], down.tiles, across.tiles),
        (1, down.size, across.size, 1),
    )

    def spectra(dtype: str, grid: Shape, count: int) -> View:
        # One cache line more keeps neighbouring points and tiles out of each other's cache sets.
        line = 64 // BYTES[dtype]
        count += line * (count % (4 * line) == 0)
        tile = program.buffer("scratch", dtype, (*grid, points * count + line))
        return tile.with_strides((*tile.strides[:3], count, 1))

    def at(view: View, y: int, x: int) -> View:
        return view.sliced((0, 0, 0, y * across.points + x)).permuted((0, 1, 2, 4))

    def loaded(view: Callable[[int, int], View]) -> list[list[Expr]]:
        return [[load(view(y, x)) for x in range(across.points)] for y in range(down.points)]

    inputs, products = spectra(dot.left, places, channels), spectra(dot.total, tiles, columns)
    spread = _both_ways(
        polynomials.input_transform, both, loaded(lambda y, x: activations.view.sliced((0, y, x), steps))
    )
    stores = (Store(at(inputs, y, x), expr) for y, row in enumerate(spread) for x, expr in enumerate(row))
    program.items.append(Stage("map", (*places, channels), tuple(stores)))

    like = np.broadcast_to(
        np.zeros((), DTYPES[dot.right]), (points, rest[0].taps, rest[1].taps, channels, columns)
    )
    filters = Weights(like, make=lambda: _transform_filter(both, weights, like))
    left = windows(inputs.permuted((0, 1, 2, 3)), rest)
    left = left.with_strides((*left.strides, 1))
    program.store(product(program, activations, left, (*tiles, points), filters, 3), products)

    sums = _both_ways(polynomials.output_transform, both, loaded(lambda y, x: at(products, y, x)))
    start = None if bias is None else program.spread(program.constant(bias.astype(DTYPES[dot.total])), shape)

    def finished(total: Expr) -> Expr:
        total = total if is_float else total.apply(">>", sum(tiling.points > 1 for tiling in both))
        return total + start if start else total

    def finish(sink: Sink, first: Shape, counts: Shape, outputs: Shape) -> Stage:
        box, stores = (shape[0], *counts, columns), []
        done: dict[Expr, Expr] = {}
        for y, x in itertools.product(*map(range, outputs)):
            part = sink.sliced((0, first[0] * down.size + y, first[1] * across.size + x), box, steps)
            total = sums[y][x].remapped(lambda view: view.sliced((0, *first)), done)
            stores.append(Store(part.view, part.expr.of_result(finished(total))))
        return Stage("map", box, tuple(stores))

    def produce(sink: Sink) -> None:
        for parts in itertools.product(down.parts(), across.parts()):
            program.items.append(finish(sink, *zip(*parts, strict=True)))

    return Value.produced(shape, dot.total, produce)
