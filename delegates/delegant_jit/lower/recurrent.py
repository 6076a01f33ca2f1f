"""LSTM and SVDF, with the loop over time in compiled code."""

from collections.abc import Callable
from functools import cache

import numpy as np

from delegant import Host, Node, Shape, Tensor
from delegant.conventions import fixed_point
from delegant.conventions.fixed_point import quantize_multiplier
from delegant.conventions.quantization import activation_bounds
from delegant.conventions.recurrent import (
    GATE_INTEGER_BITS,
    Lstm,
    integer_lstm,
    lstm_operands,
    svdf_operands,
    svdf_scales,
)
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import Expr
from delegant_jit.ir.views import View
from delegant_jit.lower.activations import through_table
from delegant_jit.lower.context import Context, rule
from delegant_jit.lower.products import Weights, float_activations, integer_activations, product
from delegant_jit.lower.quantized import (
    rescaled,
    rescaled_columns,
    saturated,
    scale_of,
    shifted_half_away,
    zero_of,
)

Curve = Callable[[np.ndarray, int], np.ndarray]


def _refuse_operands(node: Node, host: Host) -> str | None:
    if any(tensor.data is None and not tensor.is_variable for tensor in node.present_inputs[1:]):
        return "its weights are not constant"
    if any(tensor.type == "UINT8" for tensor in node.present_inputs):
        return "uint8 weights have no compiled form"
    return (
        "SIGN_BIT has no compiled form" if node.options["fused_activation_function"] == "SIGN_BIT" else None
    )


def _activate(node: Node, x: Expr) -> Expr:
    is_tanh = node.options["fused_activation_function"] == "TANH"
    return x.apply("tanh") if is_tanh else x.clamp(*activation_bounds(node))


def _clipped(x: Expr, clip: float) -> Expr:
    return x.clamp(-clip, clip) if clip else x


def _floats(tensor: Tensor) -> np.ndarray:
    return tensor.value if tensor.type == "FLOAT32" else tensor.value * np.float32(scale_of(tensor))


def _times(program: Program, value: Value, zero: int, matrices: list[Tensor], biases: list[Tensor]) -> Value:
    """The value's rows times [outputs, inputs] matrices, side by side. Floats are not quantized for it."""
    weights, rows = Weights(np.concatenate([matrix.value for matrix in matrices]).T), value.shape[:-1]
    bias = np.concatenate([tensor.value for tensor in biases]) if biases else None
    if value.dtype != "f32":
        activations = integer_activations(program, value, zero, weights, value.shape[-1])
        return product(program, activations, activations.view, rows, weights, 1, bias)
    activations = float_activations(program, value)
    if matrices[0].type == "FLOAT32":
        return product(program, activations, activations.view, rows, weights, 1, bias)
    scales = np.concatenate([np.full(matrix.shape[0], scale_of(matrix), np.float32) for matrix in matrices])
    terms = [program.constant(array) for array in (scales, np.float32(0) if bias is None else bias)]
    return program.map(
        lambda x, s, b: x * s + b, product(program, activations, activations.view, rows, weights, 1), *terms
    )


def _state(context: Context, tensor: Tensor, shape: Shape) -> View:
    return context.states[tensor.index].reshaped(tensor.shape, shape)


def _refuse_lstm(node: Node, host: Host) -> str | None:
    if node.options.get("kernel_type") == "BASIC" or len(node.intermediates) > 5:
        return "this kind of LSTM has no compiled form"
    lstm = lstm_operands(node)
    if any(gate.norm or gate.recurrent_weights.rank == 1 for gate in lstm.gates.values()):
        return "layer normalization and diagonal weights have no compiled form"
    if node.inputs[0].type == "INT8" and (lstm.gates["output"].peephole or lstm.projection):
        return "an int8 peephole or projection has no compiled form"
    return _refuse_operands(node, host)


class _FloatCell:
    def __init__(self, program: Program, node: Node, lstm: Lstm) -> None:
        self.program, self.node, self.lstm, self.gates = program, node, lstm, list(lstm.gates.values())

    def driven(self, x: Value) -> Value:
        """What the input adds to the gates' sums. It is worked out for all times at once."""
        matrices, biases = [gate.input_weights for gate in self.gates], [gate.bias for gate in self.gates]
        return _times(self.program, x, zero_of(self.node.inputs[0]), matrices, biases)

    def recalled(self, output: Value) -> Value:
        matrices = [gate.recurrent_weights for gate in self.gates]
        return _times(self.program, output, zero_of(self.lstm.output_state), matrices, [])

    def sums(self, driven: Value, output: Value) -> Value:
        return self.program.map(Expr.__add__, self.recalled(output), driven)

    def opened(self, name: str, sums: Value, cell: Value) -> Value:
        program = self.program
        if peephole := self.lstm.gates[name].peephole:
            sums = program.map(lambda x, c, w: x + c * w, sums, cell, program.constant(_floats(peephole)))
        return program.map(lambda x: _activate(self.node, x) if name == "cell" else x.apply("logistic"), sums)

    def updated(self, cell: Expr, kept: Expr, news: Expr, admitted: Expr | None = None) -> Expr:
        return _clipped(kept * cell + (admitted or -kept + 1) * news, self.node.options["cell_clip"])

    def output(self, shown: Value, cell: Value) -> Value:
        program, lstm = self.program, self.lstm
        hidden = program.map(lambda gate, c: gate * _activate(self.node, c), shown, cell)
        if not lstm.projection:
            return hidden
        biases = [lstm.projection_bias] if lstm.projection_bias else []
        projected = _times(program, hidden, 0, [lstm.projection], biases)
        return program.map(lambda x: _clipped(x, self.node.options["proj_clip"]), projected)


@cache
def _curve(function: Curve, integer_bits: int) -> np.ndarray:
    return function(np.arange(-(2**15), 2**15), integer_bits).astype(np.int16)


class _IntegerCell(_FloatCell):
    """Equal to the reference bit for bit, since a step of error would grow from one time to the next."""

    def __init__(self, program: Program, node: Node, lstm: Lstm) -> None:
        super().__init__(program, node, lstm)
        self.form = integer_lstm(node)
        self._tables: dict[tuple[Curve, int], View] = {}

    def _rescaled(self, sums: Value, scales: list[float]) -> Value:
        return rescaled_columns(self.program, sums, quantize_multiplier(np.repeat(scales, self.lstm.cells)))

    def _squashed(self, function: Curve, bits: int, value: Value) -> Value:
        program = self.program
        if (key := (function, bits)) not in self._tables:
            self._tables[key] = program.packed(
                "i16", (2**16,), lambda memory: np.copyto(memory, _curve(*key))
            )
        return program.map(
            lambda x: x.cast("i32"), through_table(program, self._tables[key], value, -(2**15))
        )

    def driven(self, x: Value) -> Value:
        sums = self._rescaled(super().driven(x), [scales.input for scales in self.form.gates.values()])
        return self.program.map(lambda total: saturated(total, "i16"), sums)

    def sums(self, driven: Value, output: Value) -> Value:
        recalled = self._rescaled(
            self.recalled(output), [gate.recurrent for gate in self.form.gates.values()]
        )
        return self.program.map(lambda a, b: saturated(a + b, "i16"), recalled, driven)

    def opened(self, name: str, sums: Value, cell: Value) -> Value:
        return self._squashed(
            fixed_point.tanh if name == "cell" else fixed_point.logistic, GATE_INTEGER_BITS, sums
        )

    def updated(self, cell: Expr, kept: Expr, news: Expr, admitted: Expr | None = None) -> Expr:
        added = shifted_half_away((admitted or -kept + (2**15 - 1)) * news, 30 + self.form.cell_exponent)
        total = saturated(shifted_half_away(kept * cell.cast("i32"), 15) + added, "i16")
        return _clipped(total, self.form.cell_clip).cast("i16")

    def output(self, shown: Value, cell: Value) -> Value:
        form = self.form

        def hidden(gate: Expr, squashed: Expr) -> Expr:
            steps = rescaled(gate * squashed, quantize_multiplier(form.hidden_scale))
            return saturated(steps + form.hidden_zero, "i8").cast("i8")

        return self.program.map(
            hidden, shown, self._squashed(fixed_point.tanh, 15 + form.cell_exponent, cell)
        )


@rule("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", _refuse_lstm)
def _lstm(context: Context, node: Node) -> Value:
    program, lstm, x = context.program, lstm_operands(node), context[node.inputs[0]]
    unit = (_FloatCell if x.dtype == "f32" else _IntegerCell)(program, node, lstm)
    time = 0 if len(x.shape) == 2 or node.options.get("time_major", True) else 1
    x = program.reshape(x, (1, *x.shape)) if len(x.shape) == 2 else x
    batch, cells, names = x.shape[1 - time], lstm.cells, list(lstm.gates)
    output_state = _state(context, lstm.output_state, (batch, lstm.outputs))
    cell_state = _state(context, lstm.cell_state, (batch, cells))
    driven, sequence = (
        program.spill(unit.driven(x)),
        program.buffer("scratch", x.dtype, (*x.shape[:2], lstm.outputs)),
    )
    with program.repeat(x.shape[time]) as step:
        cell, output = Value.at((batch, cells), cell_state), Value.at((batch, lstm.outputs), output_state)
        now = Value.at((batch, len(names) * cells), driven.moved(step, time).permuted((1 - time, 2)))
        sums = program.settle(unit.sums(now, output))

        def gate(name: str) -> Value:
            return unit.opened(
                name, program.slice(sums, (0, names.index(name) * cells), (batch, cells)), cell
            )

        gates = [gate(name) for name in ("forget", "cell", "input") if name in names]
        program.store(program.map(unit.updated, cell, *gates), cell_state)
        program.store(unit.output(gate("output"), cell), output_state)
        program.store(output, sequence.moved(step, time).permuted((1 - time, 2)))
    return Value.at((*x.shape[:2], lstm.outputs), sequence)


@rule("SVDF", _refuse_operands)
def _svdf(context: Context, node: Node) -> Value:
    program, (source, features, times, bias, state) = context.program, svdf_operands(node)
    (batch, units), (filters, memory), is_float = node.outputs[0].shape, times.shape, source.type == "FLOAT32"
    kept = _state(context, state, (batch, filters, memory))
    newest = _times(program, context[source], zero_of(source), [features], [])
    if not is_float:
        to_state, to_output = map(quantize_multiplier, svdf_scales(node))
        newest = program.map(lambda x: saturated(rescaled(x, to_state), "i16").cast("i16"), newest)
    older = [Value.at((batch, filters, memory - 1), kept.sliced((0, 0, 1)))] if memory > 1 else []
    history = program.concatenate([*older, program.reshape(program.settle(newest), (batch, filters, 1))], 2)
    program.commit([(kept, history)])
    weights = program.constant(_floats(times) if is_float else times.value.astype(np.int32))
    terms = program.map(lambda x, w: x.cast(w.dtype) * w, history, weights)
    by_unit = program.reshape(terms, (batch, units, filters * memory // units))
    sums = program.reshape(program.reduce(by_unit, [2], "+"), (batch, units))
    sums = program.map(Expr.__add__, sums, context[bias]) if bias else sums
    if is_float:
        return program.map(lambda x: _activate(node, x), sums)
    zero = zero_of(node.outputs[0])
    return program.map(lambda x: saturated(rescaled(x, to_output) + zero, "i8").cast("i8"), sums)
