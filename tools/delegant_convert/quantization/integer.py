"""Writes the integer form of each kind of op."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from delegant_convert.editing import Op, Value
from delegant_convert.quantization import constraints, weights
from delegant_convert.quantization.constraints import Kind, activations, floats, kind_of, weighted_operands
from delegant_convert.quantization.equalization import input_channels
from delegant_convert.quantization.grids import UNBOUNDED, Grid, Range
from delegant_convert.quantization.rewriting import Rewriter
from delegant_convert.quantization.statistics import Statistics

_LSTM_STATE, _LSTM_CELL, _LSTM_BIASES = 18, 19, 11  # The last is the distance from weights to their bias.
_CELL_HEADROOM = 4  # Calibration sees the cell only after the last step.


@dataclass
class Plan:
    """All that was settled before the first integer op is written."""

    type: str
    ranges: dict[Value, Range] = field(default_factory=dict)
    limits: Mapping[Value, Range] = field(default_factory=dict)
    input_grids: Mapping[Value, Grid] = field(default_factory=dict)
    constant_bounds: dict[tuple[Op, Value], Range] = field(default_factory=dict)
    statistics: Mapping[Value, Statistics] = field(default_factory=dict)

    def grid(self, value: Value) -> Grid:
        if value in self.input_grids:
            return self.input_grids[value]
        found = self.ranges.get(value) if value.data is None else Range.of(value.data)
        if found is None:
            raise ValueError(missing_range(value))
        if not found.is_finite:
            raise ValueError(
                f"Tensor {value} holds NaN or infinity, which integers cannot stand for. "
                "Keep the nodes that write and read it in float."
            )
        return Grid.over(found, self.type)


def missing_range(value: Value) -> str:
    return (
        f"Tensor {value} has no range. Give a dataset that reaches it, a fake-quant node after it, "
        "or a default range (default_ranges_stats)."
    )


class IntegerWriter:
    def __init__(self, rewriter: Rewriter, plan: Plan) -> None:
        self._rewriter, self._plan, self._type = rewriter, plan, plan.type
        self._rounded: dict[tuple[Value, int], Value] = {}

    def write(self, op: Op) -> None:
        match kind_of(op):
            case Kind.WEIGHTED:
                self._weighted(op)
            case Kind.MOVES | Kind.BLENDS:
                self._on_one_grid(op)
            case Kind.CLAMPS:
                self._clamp(op)
            case Kind.RANKS:
                self._ranking(op)
            case Kind.RECURS:
                self._lstm(op)
            case _:
                self._rescaling(op)

    def grid(self, value: Value) -> Grid:
        """The grid that the value is on, or the one planned for it if it is float so far."""
        written = self._rewriter.as_written(value)
        is_usable = written.quantization and written.dtype.itemsize == (2 if self._type == "INT16" else 1)
        return Grid.of(written).stored_as(self._type) if is_usable else self._plan.grid(value)

    def _read(self, value: Value, grid: Grid | None = None) -> Value:
        if value is None or value.type != "FLOAT32":
            return value and self._rewriter.as_written(value)
        return self._rewriter.converted(value, grid or self.grid(value))

    def _finish(self, op: Op, inputs: list[Value]) -> Op:
        grid = constraints.fixed_grid(op, self._type)
        grid = grid or self._plan.grid(op.output).at_least(constraints.least_output_scale(op, inputs))
        return self._rewriter.copy(op, inputs, grid)

    def _on_one_grid(self, op: Op) -> None:
        sources = floats(op.inputs)
        grids = {self.grid(value) for value in activations(sources)}
        if len(sources) == 1:
            grid = self.grid(sources[0])
        elif len(grids) == 1 and (activations(sources) == sources or self._fits(op.output, *grids)):
            [grid] = grids
        else:
            grid = self._plan.grid(op.output)
        self._rewriter.copy(op, [self._read(value, grid) for value in op.inputs], grid)

    def _fits(self, value: Value, grid: Grid) -> bool:
        wanted = self._plan.grid(value).range
        return wanted.low >= grid.range.low - grid.scale and wanted.high <= grid.range.high + grid.scale

    def _clamp(self, op: Op) -> None:
        x, grid = op.inputs[0], self._plan.grid(op.output)
        bounds, held = constraints.output_bounds(op), self.grid(x)
        margin = held.scale / 2
        is_idle = (
            held == grid and bounds.low - margin < held.range.low and held.range.high < bounds.high + margin
        )
        if op.name == "FAKE_QUANT" or is_idle:
            self._rewriter.alias(op.output, self._read(x, grid))
        else:
            self._finish(op, [self._read(x)])

    def _ranking(self, op: Op) -> None:
        """Comparisons of int16 values ignore their scales, so both sides get the same."""
        grids = [self.grid(value) for value in floats(op.inputs)]
        grid = (
            grids[0]
            if len(set(grids)) == 1
            else Grid.over(Range.union(*(g.range for g in grids)), self._type)
        )
        self._rewriter.copy(op, [self._read(value, grid) for value in op.inputs])

    def _rescaling(self, op: Op) -> None:
        inputs = [self._operand(op, value) for value in op.inputs]
        written = self._finish(op, inputs)
        if "pot_scale_int16" in written.options:
            written.options["pot_scale_int16"] = False

    def _operand(self, op: Op, value: Value) -> Value:
        if value.type != "FLOAT32" or value.data is None:
            return self._read(value)
        bounds = self._plan.constant_bounds.get((op, value), UNBOUNDED)
        if op.name == "MUL" and (others := activations(op.inputs)):
            # A larger factor saturates the product even at the other operand's first step.
            reach = self._plan.grid(op.output).range.reach / self.grid(others[0]).scale
            bounds = Range(-reach, reach)
        weights.require_finite(value, extent := Range.of(value.data).within(*bounds))
        type = "INT8" if op.name == "PRELU" and self._type == "INT16" else self._type
        is_symmetric = op.name == "BATCH_MATMUL" or type != self._type
        return self._read(value, Grid.over(extent, type, is_symmetric))

    def _weighted(self, op: Op) -> None:
        source, kernel, bias = weighted_operands(op)
        x, inputs = self.grid(source), list(op.inputs)
        for position, value in enumerate(op.inputs):
            if position != 1 and value is not bias:
                inputs[position] = self._read(value)
        shifts = None if bias is None else bias.value.ravel()
        if shifts is not None:
            weights.require_finite(bias or kernel, Range.of(shifts))
        inputs[1] = self._kernel(op, x, shifts)
        if (error := self._rounding_shift(op, inputs[1])) is not None:
            shifts = -error if shifts is None else shifts - error
        if shifts is not None:
            position, name = constraints.bias_position(op), bias.name if bias else f"{kernel.name}_bias"
            inputs[position : position + 1] = [weights.integer_bias(shifts, name, x, inputs[1])]
        written = self._finish(op, inputs)
        if "asymmetric_quantize_inputs" in written.options:
            written.options["asymmetric_quantize_inputs"] = False

    def _kernel(self, op: Op, x: Grid, bias: np.ndarray | None) -> Value:
        kernel, axis = op.inputs[1], constraints.channel_axis(op)
        least = np.abs(np.zeros(1) if bias is None else bias) / x.scale / weights.bias_limit(self._type)
        if self._type == "UINT8":
            return self._read(kernel, self.grid(kernel).at_least(least.max(initial=0)))
        if kernel.data is None:
            grid = Grid.over(self.grid(kernel).range, "INT8", symmetric=True)
            return self._read(kernel, grid.at_least(least.max(initial=0)))
        shared = self._rounded.get((kernel, axis))
        if not (shared and shared.quantization and (shared.quantization.scales >= least).all()):
            shared = self._rounded[kernel, axis] = weights.symmetric(kernel, axis, least)
        return shared

    def _rounding_shift(self, op: Op, rounded: Value) -> np.ndarray | None:
        found = self._plan.statistics.get(op.inputs[0])
        if op.name == "TRANSPOSE_CONV" or rounded.data is None or not found:
            return None
        is_grouped = op.name != "FULLY_CONNECTED" and found.shape[-1] != input_channels(op)
        if is_grouped or len(found.means) != input_channels(op) or not np.isfinite(found.means).all():
            return None
        return weights.rounding_shift(op, rounded, found.means, found.shape)

    def _lstm(self, op: Op) -> None:
        rewriter, inputs = self._rewriter, list(op.inputs)
        inputs[0], x = self._read(op.inputs[0]), self.grid(op.inputs[0])
        for position in filter(op.optional, range(1, 9)):
            bias = op.inputs[position + _LSTM_BIASES] if position <= 4 else None
            least = Range.of(bias.value).reach / x.scale / weights.bias_limit("INT8") if bias else 0
            inputs[position] = weights.symmetric(op.inputs[position], None, least)
            if bias:
                inputs[position + _LSTM_BIASES] = weights.integer_bias(
                    bias.value, bias.name, x, inputs[position]
                )
        grid, cell = self._plan.grid(op.output), op.inputs[_LSTM_CELL]
        reach = _CELL_HEADROOM * self._plan.ranges.get(cell, Range(-2, 2)).reach
        exponent = min(math.ceil(math.log2(max(reach, 1))), 6)
        inputs[_LSTM_STATE] = rewriter.define(op.inputs[_LSTM_STATE], grid)
        inputs[_LSTM_CELL] = rewriter.define(cell, Grid("INT16", 2.0 ** (exponent - 15)))
        gate = Value(
            "INT16", (0,), name=f"{op.output.name}/gate", quantization=Grid("INT16", 2**-12).quantization
        )
        hidden = Value("INT8", (0,), name=f"{op.output.name}/hidden", quantization=grid.quantization)
        written = rewriter.copy(op, inputs, grid)
        written.intermediates = (*(replace(gate) for _ in range(4)), hidden)
        written.options["asymmetric_quantize_inputs"] = False
