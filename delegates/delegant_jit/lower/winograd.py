"""3x3 convolutions with fewer multiplications, by Winograd's minimal filtering.

A filter and a tile of the input are evaluated as polynomials at a few points, multiplied there, and turned
back into a tile of outputs. Summed over channels, the multiplications are ordinary matrix products.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from delegant.conventions.windows import Axis
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Sink, Value
from delegant_jit.ir.expressions import Expr, fma, load
from delegant_jit.ir.stages import Stage, Store
from delegant_jit.ir.views import BYTES, View
from delegant_jit.lower.products import Activations, Weights, product
from delegant_jit.targets import Dot

# For each tile size, the points besides 0 and infinity, which are used with both signs. Those for 2 are
# exact in integers. Those for 4 are reciprocals, which loses less precision than the usual 1 and 2.
_POINTS = {2: (1.0,), 4: (math.sqrt(0.5), math.sqrt(2))}
_TRANSFORM_CYCLES = {2: (24, 20), 4: (100, 80)}  # For a vector of channels of one tile: in, and out.
_INTEGER_GAIN = 2  # Along each axis; it clears the halves from a transformed filter.
_MOST_INTEGER_CHANNELS = 2**31 // (9 * 255 * 255 * _INTEGER_GAIN**2)
_MOST_WEIGHT_BYTES = 6 << 20  # Transformed weights are up to four times as large.


class _Span(NamedTuple):
    first: int
    tiles: int
    outputs: int  # In each tile.


def tile_size(
    program: Program, dot: Dot, axes: Sequence[Axis], batch: int, channels: int, columns: int
) -> int:
    """The quickest size of output tile, or 0 if the direct method is quicker."""
    is_float, lanes = dot.total == "f32", program.target.lanes
    if [(axis.taps, axis.stride, axis.dilation) for axis in axes] != [(3, 1, 1)] * 2 or BYTES[dot.left] == 1:
        return 0
    if not is_float and channels > _MOST_INTEGER_CHANNELS:
        return 0
    inputs, outputs = -(-channels // lanes), -(-columns // lanes)

    def cycles(size: int) -> float:
        tiles = batch * math.prod(-(-axis.outputs // max(size, 1)) for axis in axes)
        points: int = (size + 2) ** 2 if size else 9
        weight_bytes = points * channels * columns * BYTES[dot.right]
        if size and weight_bytes > _MOST_WEIGHT_BYTES:
            return math.inf
        into, out = _TRANSFORM_CYCLES.get(size, (0, 0))
        products = points * outputs * (channels / dot.group / 2 + bool(size))
        return tiles * (products + inputs * into + outputs * out) + weight_bytes / 12

    return min((0, 2, 4) if is_float else (0, 2), key=cycles)


def tiled(axis: Axis, size: int) -> Axis:
    """The axis with as many outputs as whole tiles have."""
    return axis._replace(outputs=-(-axis.outputs // size) * size)


def _signed_points(size: int) -> list[float]:
    return [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]


def _combination(terms: Sequence[tuple[float, Expr]]) -> Expr:
    terms = sorted(((round(f, 12), x) for f, x in terms if abs(f) > 1e-9), key=lambda term: term[0] != 1)
    total = terms[0][1] * terms[0][0]
    for factor, x in terms[1:]:
        total = total + x if factor == 1 else total - x if factor == -1 else fma(x, factor, total)
    return total


@cache
def _vanishing(size: int, skipped: tuple[float, ...]) -> list[float]:
    """The coefficients, lowest first, of the polynomial that is zero at every point but those."""
    return list(np.poly([point for point in _signed_points(size) if point not in skipped])[::-1].tolist())


def _transform_input(size: int, line: Sequence[Expr]) -> list[Expr]:
    def applied(skipped: tuple[float, ...], start: int = 0) -> Expr:
        return _combination(list(zip(_vanishing(size, skipped), line[start:], strict=False)))

    found = [applied((0.0,))]
    for point in _POINTS[size]:
        even, odd = applied((point, -point), 1), applied((point, -point))
        found += [_combination([(1, even), (sign * point, odd)]) for sign in (1, -1)]
    return [*found, applied(())]


def _transform_output(size: int, line: Sequence[Expr]) -> list[Expr]:
    pairs = [(plus + minus, plus - minus) for plus, minus in zip(line[1:-1:2], line[2::2], strict=True)]
    ends = {0: [(1.0, line[0])], size - 1: [(1.0, line[-1])]}
    return [
        _combination(
            [*ends.get(k, []), *((p**k, pair[k % 2]) for p, pair in zip(_POINTS[size], pairs, strict=True))]
        )
        for k in range(size)
    ]


def _transform_filter(size: int, weights: Weights, is_float: bool) -> np.ndarray:
    points = _signed_points(size)
    rows = [np.array([1, p, p * p]) / math.prod(p - other for other in points if other != p) for p in points]
    matrix = np.array([*rows, [0, 0, 1]]) * (1 if is_float else _INTEGER_GAIN)
    taps = np.ascontiguousarray(weights.centered(), np.float32).reshape(9, -1)
    return np.asarray(np.kron(matrix, matrix).astype(np.float32) @ taps)


def _both_ways(
    transform: Callable[[int, Sequence[Expr]], list[Expr]], size: int, tile: list[list[Expr]]
) -> list[list[Expr]]:
    columns = [transform(size, column) for column in zip(*tile, strict=True)]
    return [transform(size, row) for row in zip(*columns, strict=True)]


def convolve(
    program: Program,
    activations: Activations,
    shape: tuple[int, ...],
    weights: Weights,
    size: int,
    bias: np.ndarray | None,
) -> Value:
    """Sums of that [batch, height, width, columns] shape. The activations are padded to whole tiles."""
    dot, span, (channels, columns) = activations.dot, size + 2, weights.array.shape[2:]
    tiles, is_float = (shape[0], *(-(-length // size) for length in shape[1:3])), dot.total == "f32"
    corners = [(y, x) for y in range(span) for x in range(span)]

    def spectra(dtype: str, count: int) -> View:
        # One cache line more keeps neighbouring points and tiles out of each other's cache sets.
        line = 64 // BYTES[dtype]
        count += line * (count % (4 * line) == 0)
        tile = program.buffer("scratch", dtype, (*tiles, span * span * count + line))
        return tile.with_strides((*tile.strides[:3], count, 1))

    def at(view: View, y: int, x: int) -> View:
        return view.sliced((0, 0, 0, y * span + x)).permuted((0, 1, 2, 4))

    inputs, products = spectra(dot.left, channels), spectra(dot.total, columns)
    tile = [
        [load(activations.view.sliced((0, y, x), (1, size, size, 1))) for x in range(span)]
        for y in range(span)
    ]
    spread = _both_ways(_transform_input, size, tile)
    program.items.append(
        Stage("map", (*tiles, channels), tuple(Store(at(inputs, y, x), spread[y][x]) for y, x in corners))
    )

    placeholder = np.broadcast_to(
        np.zeros((), np.float32 if is_float else np.int16), (span * span, channels, columns)
    )
    filters = Weights(placeholder, make=lambda: _transform_filter(size, weights, is_float))
    program.store(product(program, activations, inputs, (*tiles, span * span), filters, 1), products)

    sums = _both_ways(
        _transform_output, size, [[load(at(products, y, x)) for x in range(span)] for y in range(span)]
    )
    start = (
        None
        if bias is None
        else program.spread(program.constant(bias.astype(np.float32 if is_float else np.int32)), shape)
    )

    def finished(total: Expr) -> Expr:
        total = total if is_float else total.apply(">>", 2)
        return total + start if start else total

    def finish(sink: Sink, down: _Span, across: _Span) -> Stage:
        box, stores = (shape[0], down.tiles, across.tiles, columns), []
        done: dict[Expr, Expr] = {}
        for y, x in itertools.product(range(down.outputs), range(across.outputs)):
            part = sink.sliced((0, down.first * size + y, across.first * size + x), box, (1, size, size, 1))
            total = sums[y][x].remapped(lambda view: view.sliced((0, down.first, across.first)), done)
            stores.append(Store(part.view, part.expr.of_result(finished(total))))
        return Stage("map", box, tuple(stores))

    def produce(sink: Sink) -> None:
        spans = itertools.product(*(_spans(length, size) for length in shape[1:3]))
        program.items += [finish(sink, down, across) for down, across in spans]

    return Value.produced(shape, dot.total, produce)


def _spans(length: int, size: int) -> list[_Span]:
    """The whole tiles, and a partial one."""
    whole, rest = divmod(length, size)
    return [span for span in (_Span(0, whole, size), _Span(whole, 1, rest)) if span.tiles and span.outputs]
