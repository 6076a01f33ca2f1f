"""Ranges of real values, and the integer grids that cover them."""

import math
from typing import NamedTuple

import numpy as np

from delegant import Quantization, Tensor, dtype_of
from delegant.conventions.quantization import quantize
from delegant_convert.editing import Value

# A bias has the product of two scales, and XNNPACK refuses one that is not a normal float32.
LEAST_SCALE = 2.0**-62


class Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        return cls(float(values.min()), float(values.max())) if values.size else cls(0, 0)

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    @property
    def span(self) -> float:
        """The width of a grid for this range. Every grid includes zero."""
        return max(self.high, 0) - min(self.low, 0)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    def union(self, *others: "Range") -> "Range":
        lows, highs = zip(self, *others, strict=True)
        return Range(min(lows), max(highs))

    def widened(self, factor: float) -> "Range":
        return Range(min(self.low, 0) * factor, max(self.high, 0) * factor)

    def within(self, low: float, high: float) -> "Range":
        return Range(min(max(self.low, low), high), max(min(self.high, high), low))


UNBOUNDED = Range(-math.inf, math.inf)


class Grid(NamedTuple):
    """How a tensor stores real values: as `zero` plus their number of steps of `scale`."""

    type: str
    scale: float
    zero: int = 0

    @classmethod
    def over(cls, values: Range, type: str, symmetric: bool = False) -> "Grid":
        """The finest grid that holds the range and an exact zero. The format wants int16 symmetric."""
        limits = np.iinfo(dtype_of(type))
        if symmetric or type == "INT16":
            return cls(type, _usable(values.reach / limits.max))
        scale = _usable(values.span / (limits.max - limits.min))
        return cls(type, scale, limits.min + math.floor(0.5 - min(values.low, 0) / scale))

    @classmethod
    def of(cls, value: Value) -> "Grid":
        assert value.quantization
        return cls(value.type, value.quantization.scale, value.quantization.zero_point)

    @property
    def range(self) -> Range:
        limits = np.iinfo(dtype_of(self.type))
        return Range((limits.min - self.zero) * self.scale, (limits.max - self.zero) * self.scale)

    @property
    def quantization(self) -> Quantization:
        return Quantization.of(self.scale, self.zero)

    def at_least(self, scale: float) -> "Grid":
        return self if self.scale >= scale else self._replace(scale=_usable(scale))

    def stored_as(self, type: str) -> "Grid":
        """The same real values in the other 8-bit type."""
        shift = np.iinfo(dtype_of(type)).min - np.iinfo(dtype_of(self.type)).min
        return Grid(type, self.scale, self.zero + shift)

    def store(self, values: np.ndarray) -> np.ndarray:
        return quantize(values, Tensor(0, "", values.shape, self.type, self.quantization))


def _usable(scale: float) -> float:
    return float(np.float32(max(scale, LEAST_SCALE)))
