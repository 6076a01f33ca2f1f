"""What calibration remembers of one tensor, in a fixed amount of memory.

A histogram would cost more than running the model. So the tensor's values are dealt round a ring of slots,
each of which keeps its lowest value, its highest and its sum. A slot always gets the same channel, and
neighbours go to different slots, so the slots' extremes are the tails of each channel's distribution.
"""

import math

import numpy as np

from delegant import Shape
from delegant_convert.quantization.grids import Range

_SLOTS, _LEAST_ROWS = 1 << 14, 8
_CUTS = np.linspace(1, 0.25, 31, dtype=np.float32)
# Rounding errors average out in later layers. Those of clipping have one sign and lie side by side.
_CLIPPING_COST = 8


class Tally:
    def __init__(self, channels: int, may_be_negative: bool) -> None:
        self._channels, self._size = channels, channels * max(_SLOTS // channels, _LEAST_ROWS)
        self._combiners = (np.maximum, np.add, np.minimum)[: 3 if may_be_negative else 2]
        self._slots: list[np.ndarray] = []
        self._pending: list[np.ndarray] = []
        self._pending_size = self._count = 0
        self._shape: Shape | None = None

    def add(self, array: np.ndarray) -> None:
        flat, self._shape = array.reshape(-1), array.shape
        self._count += flat.size
        rest = self._deal(flat) if flat.size >= self._size else flat
        self._pending.append(rest.copy())
        self._pending_size += rest.size
        if self._pending_size >= self._size:
            self._pending = [self._deal(np.concatenate(self._pending)).copy()]
            self._pending_size -= self._size

    def _deal(self, flat: np.ndarray) -> np.ndarray:
        """Takes in whole rounds, and gives back the rest."""
        end = flat.size - flat.size % self._size
        self._merge(flat[:end].reshape(-1, self._size))
        return flat[end:]

    def _merge(self, rounds: np.ndarray) -> None:
        for place, combine in enumerate(self._combiners):
            found = combine.reduce(rounds) if len(rounds) > 1 else rounds[0]
            if place == len(self._slots):
                self._slots.append(found.copy())
            else:
                slots = self._slots[place][: found.size]
                combine(slots, found, out=slots)

    def finish(self) -> "Statistics | None":
        """None if the tensor's subgraph never ran."""
        if self._shape is None:
            return None
        if not self._count:
            self.add(np.zeros(self._channels, np.float32))
        self._merge(np.concatenate(self._pending)[None])
        highs, sums, *rest = (slots.reshape(-1, self._channels) for slots in self._slots)
        lows = rest[0] if rest else np.zeros_like(highs[:1])
        means = sums.sum(axis=0, dtype=np.float64) / (self._count // self._channels)
        return Statistics(lows, highs, means.astype(np.float32), self._count, self._shape)


class Statistics:
    def __init__(self, lows: np.ndarray, highs: np.ndarray, means: np.ndarray, count: int, shape: Shape):
        self.lows, self.highs = lows, highs  # [slots, channels]
        self.means, self.count, self.shape = means, count, shape

    @property
    def extent(self) -> Range:
        return Range(float(self.lows.min()), float(self.highs.max()))

    def scale_channels(self, gains: np.ndarray) -> None:
        self.lows, self.highs, self.means = self.lows * gains, self.highs * gains, self.means * gains

    def clipped(self, bounds: Range) -> Range:
        """The range within `bounds` for which rounding to 8 bits and clipping cost least together."""
        low, high = self.extent.within(*bounds)
        if not 0 < high - low < math.inf:
            return Range(low, high)
        unit = max(-low, high)  # Squares of the raw values might not fit float32.
        ends = [max(end / unit, 0) for end in (-low, high)]
        below = self._clipping_errors(self.lows / -unit, ends[0])
        above = self._clipping_errors(self.highs / unit, ends[1])
        steps = np.add.outer(ends[0] * _CUTS, ends[1] * _CUTS) / 255
        costs = self.count * steps**2 / 12 + _CLIPPING_COST * np.add.outer(below, above)
        first, second = divmod(int(costs.argmin()), len(_CUTS))
        return Range(min(low * float(_CUTS[first]), 0), max(high * float(_CUTS[second]), 0))

    @staticmethod
    def _clipping_errors(peaks: np.ndarray, end: float) -> np.ndarray:
        """The summed squared error of cutting at each fraction of `end`."""
        if not end:
            return np.zeros(len(_CUTS))
        rows = len(peaks)
        peaks = np.sort(np.minimum(peaks.T, end, order="C"), axis=1)
        # A slot hides all but its highest value. The k-th lowest peak stands for rows / k values.
        weights = np.broadcast_to(rows / np.arange(1, rows + 1), peaks.shape)
        is_near = peaks > end * _CUTS[-1]
        peaks, weights = peaks[is_near].astype(np.float64), weights[is_near]
        cuts = end * _CUTS.astype(np.float64)
        bins = np.minimum((end - peaks) / (cuts[0] - cuts[1]) + 1, len(cuts) - 1).astype(np.intp)
        count, total, squares = (
            np.bincount(bins, weights * peaks**power, len(cuts)).cumsum() for power in range(3)
        )
        return np.asarray(squares - 2 * cuts * total + cuts**2 * count)
