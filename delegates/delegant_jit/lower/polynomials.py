"""The three transforms of Winograd's filtering along one axis."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from delegant_jit.ir.expressions import Expr, fma

# For each count of points, those besides 0 and infinity, which are used with both signs. Pairs of
# reciprocals lose the least precision.
POINTS = {4: (1.0,), 6: (math.sqrt(0.5), math.sqrt(2)), 8: (1.0, 0.5, 2.0)}
EXACT_COUNT = 4  # Its transforms are exact in integers.
MOST_IN_TWO_AXES = 6  # With more, the errors of the two would multiply to more than float32 can spare.


def _finite_points(count: int) -> list[float]:
    return [0.0, *(sign * point for point in POINTS[count] for sign in (1, -1))]


def _combination(terms: Sequence[tuple[float, Expr]]) -> Expr:
    terms = sorted(((round(f, 12), x) for f, x in terms if abs(f) > 1e-9), key=lambda term: term[0] != 1)
    total = terms[0][1] * terms[0][0]
    for factor, x in terms[1:]:
        total = total + x if factor == 1 else total - x if factor == -1 else fma(x, factor, total)
    return total


@cache
def _vanishing(count: int, skipped: tuple[float, ...]) -> list[float]:
    """The coefficients, lowest first, of the polynomial that is zero at every point but those."""
    return list(np.poly([point for point in _finite_points(count) if point not in skipped])[::-1].tolist())


def input_transform(line: Sequence[Expr], outputs: int) -> list[Expr]:
    """It is the same for any number of outputs."""

    def applied(skipped: tuple[float, ...], start: int = 0) -> Expr:
        return _combination(list(zip(_vanishing(len(line), skipped), line[start:], strict=False)))

    found = [applied((0.0,))]
    for point in POINTS[len(line)]:
        even, odd = applied((point, -point), 1), applied((point, -point))
        found += [_combination([(1, even), (sign * point, odd)]) for sign in (1, -1)]
    return [*found, applied(())]


def output_transform(line: Sequence[Expr], outputs: int) -> list[Expr]:
    pairs = [(plus + minus, plus - minus) for plus, minus in zip(line[1:-1:2], line[2::2], strict=True)]
    ends, points = {0: [(1.0, line[0])], outputs - 1: [(1.0, line[-1])]}, POINTS[len(line)]
    return [
        _combination(
            [*ends.get(k, []), *((p**k, pair[k % 2]) for p, pair in zip(points, pairs, strict=True))]
        )
        for k in range(outputs)
    ]


def filter_matrix(count: int, taps: int) -> np.ndarray:
    points = _finite_points(count)
    scales = [math.prod(point - other for other in points if other != point) for point in points]
    return np.vstack([np.vander(points, taps, increasing=True) / np.c_[scales], np.eye(taps)[-1]])
