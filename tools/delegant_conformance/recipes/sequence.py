"""Recurrent cells, whose state lasts from one round to the next."""

from typing import Any

import numpy as np

from delegant import Quantization, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import Sketch

_UNIT = (-1.0, 1.0)
_FLOATS = "float32 float32-int8"


def _steps(s: Sketch) -> tuple[Tensor, int, dict[str, Any]]:
    """The input, its batch size, and the options that all cells share."""
    batch, depth = s.size(1, 3), s.pick(3, 8, 17, 32)
    options: dict[str, Any] = {"asymmetric_quantize_inputs": s.chance(), "fused_activation_function": "TANH"}
    shape: tuple[int, ...] = (batch, depth)
    if "SEQUENCE" in s.op:
        options["time_major"] = s.chance()
        shape = (s.size(), batch, depth) if options["time_major"] else (batch, s.size(), depth)
    return s.input(shape, _UNIT), batch, options


def _outputs(s: Sketch, options: dict[str, Any]) -> list[str]:
    if "BIDIRECTIONAL" not in s.op:
        return [s.type]
    options["merge_outputs"] = s.chance()
    return [s.type] * (1 if options["merge_outputs"] else 2)


@recipe("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", _FLOATS)
def _rnn(s: Sketch) -> list[Tensor]:
    (x, batch, options), units = _steps(s), s.pick(4, 7, 16, 19)

    def cell() -> list[Tensor | None]:
        weights = [s.weights((units, terms), 2 * terms) for terms in (x.shape[-1], units)]
        return [*weights, s.constant((units,), _UNIT), s.variable((batch, units))]

    inputs = [x, *cell(), *([*cell(), None, None, None] if "BIDIRECTIONAL" in s.op else [])]
    return s.node(inputs, _outputs(s, options), **options)


def _gates(s: Sketch, x: Tensor, cells: int, width: int) -> list[Tensor | None]:
    """Inputs 1 to 17 of an LSTM. Without an input gate, the forget gate serves for both."""
    coupled, peeps = s.chance(0.3), s.chance(0.3) and not s.is_quantized
    reading = [s.weights((cells, x.shape[-1]), x.shape[-1]) for _ in range(4)]
    recurring = [s.weights((cells, width), 2 * width) for _ in range(4)]
    peepholes = [s.weights((cells,), 8) if peeps else None for _ in range(3)]
    biases = [s.bias(x, weights, cells) for weights in reading]
    groups: list[Any] = [reading, recurring, peepholes, biases]
    gates = [tensor for group in groups for tensor in (None if coupled else group[0], *group[1:])]
    return [*gates, s.weights((width, cells), cells) if width != cells else None, None]


@recipe("BIDIRECTIONAL_SEQUENCE_LSTM", _FLOATS)
@recipe("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", f"{_FLOATS} int8", weight=2)
def _lstm(s: Sketch) -> list[Tensor]:
    (x, batch, options), cells = _steps(s), s.pick(4, 7, 16, 19)
    width = s.pick(cells, cells, 5)
    options["cell_clip"] = s.pick(0.0, 0.0, 0.8)
    if s.is_quantized:
        hidden = Quantization.of(1 / 128, s.size(-3, 3))
        states = [
            s.variable((batch, width), "INT8", hidden),
            s.variable((batch, cells), "INT16", (2**-11, 0)),
        ]
        inner = [s.builder.tensor((0,), "INT16", (2**-12, 0)) for _ in range(4)]
        options["intermediates"] = [*inner, s.builder.tensor((0,), "INT8", hidden)]
        inputs = [x, *_gates(s, x, cells, width), *states, *[None] * 4]
        return s.node(inputs, [s.builder.tensor(x.shape, "INT8", hidden)], **options)
    directions = range(2 if "BIDIRECTIONAL" in s.op else 1)
    inputs = [x, *(tensor for _ in directions for tensor in _gates(s, x, cells, width))]
    inputs += [s.variable((batch, size)) for _ in directions for size in (width, cells)]
    return s.node([*inputs, *[None] * (9 if "BIDIRECTIONAL" in s.op else 4)], _outputs(s, options), **options)


@recipe("SVDF", f"{_FLOATS} int8")
def _svdf(s: Sketch) -> Tensor:
    (x, batch, options), units, rank, memory = _steps(s), s.pick(3, 8, 17), s.size(1, 2), s.size(2, 6)
    features, filters = s.weights((units * rank, x.shape[-1]), x.shape[-1]), (units * rank, memory)
    if s.is_quantized:
        state = s.variable((batch, memory * units * rank), "INT16", (2**-11, 0))
        times = s.builder.constant(s.rng.integers(-(2**13), 2**13, filters, np.int16), None, (2**-14, 0))
    else:
        state, times = s.variable((batch, memory * units * rank)), s.weights(filters, memory)
    bias = s.bias(state, times, units)
    if s.is_quantized:
        bias = s.builder.constant(bias.value, "INT32", bias.quantization)
    options["fused_activation_function"] = "RELU"
    return s.apply(x, features, times, bias, state, span=(-2, 2), rank=rank, **options)
