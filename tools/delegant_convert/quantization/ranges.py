"""Chooses each tensor's range from calibration, by what its readers need of it.

The sweep runs from the outputs back. A tensor that only feeds a RELU needs no negative values; one that is
only moved gets the range of where it goes, so that nothing is rounded twice.
"""

import math
from collections.abc import Container, Mapping

from delegant_convert.editing import Draft, Op, Value
from delegant_convert.quantization import constraints
from delegant_convert.quantization.calibration import Calibration
from delegant_convert.quantization.constraints import Kind, activations, floats, kind_of
from delegant_convert.quantization.grids import UNBOUNDED, Range
from delegant_convert.quantization.placement import passes_through

# The ops for which a rare large input matters no more than its size says.
_TOLERATE_CLIPPING = (
    "ADD", "AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "GELU", "HARD_SWISH",
    "LEAKY_RELU", "LOGISTIC", "MEAN", "MUL", "PRELU", "RESIZE_BILINEAR", "SUB", "TANH", "TRANSPOSE_CONV",
)  # fmt: skip
_SHARING_LIMIT = 2  # Sharing a grid saves a rounding, and is worth up to this much coarser steps.
_WIDE_HEADROOM = 2  # 16 bits can spare one for values past those of the dataset.
# New inputs often pass the extremes of a tensor of which calibration saw fewer values than this. Such
# tensors get headroom, for which the model's rounding noise as a whole may grow by a tenth.
_SCARCE, _NOISE_BUDGET, _MOST_HEADROOM = 30_000, 0.1, 1.3
_DYNAMIC_NOISE = 4  # A dynamic-range layer, most often a recurrent one, counts as this many tensors.


def _computed_by(value: Value) -> Op | None:
    """None for an input, whose range is the user's to know, and for what is joined from several tensors."""
    source = value.producer
    while source and passes_through(source):
        source = floats(source.inputs)[0].producer
    return source if source and kind_of(source) is not Kind.MOVES else None


def affordable_headroom(calibration: Calibration, type: str, dynamic_layers: int) -> float:
    """The more tensors add noise, the less it shows if a few of them add more."""
    if type == "INT16":
        return _WIDE_HEADROOM
    counts = [found.count for found in calibration.statistics.values()]
    sources = len(counts) + _DYNAMIC_NOISE * dynamic_layers
    scarce = sum(count < _SCARCE for count in counts)
    return min(math.sqrt(1 + _NOISE_BUDGET * sources / max(scarce, 1)), _MOST_HEADROOM)


class RangeChooser:
    def __init__(
        self,
        calibration: Calibration,
        integer: Container[Op],
        stated: Mapping[Value, Range],
        type: str,
        headroom: float,
    ) -> None:
        self._statistics, self._lowest_peaks = calibration.statistics, calibration.lowest_peaks
        self._integer, self._stated, self._type = integer, stated, type
        self.ranges: dict[Value, Range] = {}
        self.limits: dict[Value, Range] = {}  # Past these, a tensor saturates at no cost.
        self._headroom = headroom

    def sweep(self, draft: Draft) -> None:
        for value in [*(value for op in reversed(draft.ops) for value in op.outputs), *draft.inputs]:
            if value.type == "FLOAT32" and (found := self._stated.get(value) or self._choose(value, draft)):
                self.ranges[value] = found
                if value.consumers and value not in draft.outputs:
                    self.limits[value] = Range.union(*(self._bounds(value, op) for op in value.consumers))
        for value in (value for op in draft.ops for value in floats(op.inputs) if value.is_variable):
            if value in self._statistics:
                self.ranges[value] = self._statistics[value].extent

    def _choose(self, value: Value, draft: Draft) -> Range | None:
        is_integer = value.producer in self._integer
        readers = [op for op in dict.fromkeys(value.consumers) if op in self._integer]
        others = [
            op for op in value.consumers if op not in readers and op.name not in constraints.SHAPE_READERS
        ]
        is_whole = value in draft.outputs or (is_integer and bool(others)) or not readers
        moved = [op for op in readers if kind_of(op) in (Kind.MOVES, Kind.CLAMPS)]
        needs = [self._needed(value, op) for op in readers if op not in moved]
        needs += [self._own(value, UNBOUNDED, clip=False)] if is_whole else []
        for op in sorted(moved, key=passes_through, reverse=True):
            for onward in filter(None, map(self.ranges.get, op.outputs)):
                own = self._own(value, onward, clip=False)
                is_cheap = not own or not any(needs) or onward.span <= _SHARING_LIMIT * own.span
                needs.append(onward if is_cheap or passes_through(op) else own)
        found = [need for need in needs if need]
        return Range.union(*found) if found else None

    def _bounds(self, value: Value, reader: Op) -> Range:
        """Past these, the value makes no difference to the reader."""
        if reader not in self._integer:
            return UNBOUNDED
        if reader.name == "SOFTMAX":
            return self._logit_bounds(value, reader)
        if reader.name == "ADD":
            return self.term_bounds(value, reader)
        if kind_of(reader) is Kind.MOVES:
            return Range.union(*(self.limits.get(output, UNBOUNDED) for output in reader.outputs))
        return constraints.input_bounds(reader, self._type)

    def _needed(self, value: Value, reader: Op) -> Range | None:
        own = self._own(value, self._bounds(value, reader), reader.name in _TOLERATE_CLIPPING)
        if own and kind_of(reader) is Kind.BLENDS:
            return own.union(*filter(None, map(self.ranges.get, reader.outputs)))
        return own

    def _own(self, value: Value, bounds: Range, clip: bool) -> Range | None:
        if not (statistics := self._statistics.get(value)):
            return None
        source = _computed_by(value)
        if source and (self._type == "INT16" or statistics.count < _SCARCE):
            found = statistics.extent.widened(self._headroom)
            return found.within(*constraints.output_bounds(source)).within(*bounds)
        return statistics.clipped(bounds) if clip and source else statistics.extent.within(*bounds)

    def _logit_bounds(self, value: Value, softmax: Op) -> Range:
        """Far enough below a row's highest logit, all of the row together counts for nothing."""
        peak, beta = self._lowest_peaks.get(value, math.inf), softmax.options["beta"]
        if not math.isfinite(peak) or beta <= 0:
            return UNBOUNDED
        steps = 2**16 if self._type == "INT16" else 2**8
        return Range(peak - math.log(16 * steps * self._statistics[value].shape[-1]) / beta, math.inf)

    def term_bounds(self, term: Value, add: Op) -> Range:
        """Past these, the sum saturates whatever the other term is. It tames a mask of -1e9."""
        other = add.inputs[add.inputs[0] is term]
        statistics, total = self._statistics.get(other), self.ranges.get(add.output)
        extent = Range.of(other.data) if other.data is not None else statistics and statistics.extent
        if not (extent and total):
            return UNBOUNDED
        # The sum's grid reaches zero, and may reach further if it is symmetric.
        total = Range(-total.reach, total.reach) if self._type == "INT16" else total.union(Range(0, 0))
        return Range(min(total.low - extent.high, 0), max(total.high - extent.low, 0))

    def bound_constants(self, draft: Draft) -> dict[tuple[Op, Value], Range]:
        """What matters of each constant that is added to an activation."""
        return {
            (op, term): self.term_bounds(term, op)
            for op in draft.ops
            if op.name == "ADD" and op in self._integer and len(activations(op.inputs)) == 1
            for term in op.inputs
            if term.data is not None
        }
