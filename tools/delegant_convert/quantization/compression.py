"""Narrows the weights of ops whose activations stay in float."""

from functools import cache

import numpy as np

from delegant_convert.editing import Op, Value
from delegant_convert.quantization import weights
from delegant_convert.quantization.constraints import floats
from delegant_convert.quantization.grids import Grid, Range
from delegant_convert.quantization.rewriting import Rewriter

_LEAST_WEIGHTS = 1024  # Fewer save less than their scales and their rounding cost.

# Ops that quantize their own input as they run, with the axis of their weights' scales.
_DYNAMIC = {"CONV_2D": 0, "FULLY_CONNECTED": 0, "EMBEDDING_LOOKUP": 0}
# Ops that compute in float on weights that are stored in 8 bits. The dynamic-range form of the first is
# less exact, and that of the last gives results that depend on LiteRT's resolver.
_STORED = {
    "DEPTHWISE_CONV_2D": 3,
    "TRANSPOSE_CONV": 0,
    "CONV_3D": 4,
    "CONV_3D_TRANSPOSE": 3,
    "BATCH_MATMUL": None,
}
_LSTM = (*range(1, 12), 16)
# Recurrent ops take all of these inputs in 8 bits, or none.
_RECURRENT = {
    "LSTM": _LSTM,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM,
    "BIDIRECTIONAL_SEQUENCE_LSTM": (*_LSTM, *(17 + position for position in _LSTM), *range(40, 48)),
    "RNN": (1, 2),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (1, 2),
    "BIDIRECTIONAL_SEQUENCE_RNN": (1, 2, 5, 6, 10, 11),
    "SVDF": (1, 2),
}
_HALF = np.finfo(np.float16)


class Compressor:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        # A constant that several ops read is narrowed once.
        self._symmetric, self._halved = cache(weights.symmetric), cache(_halved)

    def write_float16(self, op: Op) -> None:
        inputs = self._rewriter.float_inputs(op)
        for position, value in enumerate(op.inputs):
            if value and _is_weights([value], 1) and (half := self._halved(value)):
                inputs[position] = self._rewriter.dequantized(half)
        self._rewriter.copy(op, inputs)

    def write_dynamic(self, op: Op) -> None:
        rewriter = self._rewriter
        inputs = rewriter.float_inputs(op)
        if op.name in ("GATHER", "GATHER_ND") and _is_weights(op.inputs[:1]):
            if (extent := Range.of(op.inputs[0].value)).is_finite:
                grid = Grid.over(extent, "INT8")
                inputs[0] = rewriter.converted(op.inputs[0], grid)
                rewriter.copy(op, inputs, grid)
                return
        elif op.name in _STORED and _is_weights(op.inputs[1:2]):
            inputs[1] = rewriter.dequantized(self._symmetric(op.inputs[1], _STORED[op.name]))
        places = _dynamic_places(op)
        for position in places:
            inputs[position] = self._symmetric(op.inputs[position], _DYNAMIC.get(op.name))
        written = rewriter.copy(op, inputs)
        if places and "asymmetric_quantize_inputs" in written.options:
            written.options["asymmetric_quantize_inputs"] = True


def _dynamic_places(op: Op) -> list[int]:
    positions = (1,) if op.name in _DYNAMIC else _RECURRENT.get(op.name, ())
    places = [position for position in positions if op.optional(position)]
    if (
        op.is_custom
        or op.options.get("kernel_type") == "BASIC"
        or op.options.get("diagonal_recurrent_tensors")
    ):
        return []
    return places if _is_weights([op.inputs[position] for position in places]) else []


def _is_weights(values: list[Value], least: int = _LEAST_WEIGHTS) -> bool:
    are_constant = all(value.data is not None and not value.is_variable for value in values)
    return floats(values) == values and are_constant and sum(value.value.size for value in values) >= least


def _halved(constant: Value) -> Value | None:
    """None for a constant that float16 would ruin, such as a mask of -1e9 or an epsilon of 1e-12."""
    if not float(_HALF.smallest_normal) <= (Range.of(constant.value).reach or 1) <= float(_HALF.max):
        return None
    return Value("FLOAT16", constant.shape, constant.value.astype(np.float16), constant.name)
