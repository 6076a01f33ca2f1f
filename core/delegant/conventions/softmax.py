"""The two table look-ups of a 16-bit SOFTMAX."""

from functools import cache

import numpy as np

from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import Integers
from delegant.conventions.quantization import scale_and_zero
from delegant.model.graph import Node


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """e**x over [-10, 0] and 1 / (1 + x) over [0, 1], both in Q0."""
    return (
        fixed_point.interpolation_table(np.exp, np.float64(-10), 0, 32768),
        fixed_point.interpolation_table(lambda x: 1 / (1 + x), np.float64(0), 1, 32768),
    )


def int16_powers(node: Node, gaps: np.ndarray) -> Integers:
    """The exponentials, in Q0, of inputs that lie `gaps` (0 or less) steps from their row's maximum."""
    factor = scale_and_zero(node.inputs[0])[0] * node.options["beta"] / (10 / 65535)
    places = fixed_point.rescale(gaps, fixed_point.quantize_multiplier(factor)) + 32767
    return fixed_point.interpolate(_tables()[0], fixed_point.saturate(places, 16))


def int16_inverses(fractions: np.ndarray) -> Integers:
    """1 / (1 + x) in Q0, where the range of int16 stands for x from 0 to 1."""
    return fixed_point.interpolate(_tables()[1], fractions)
